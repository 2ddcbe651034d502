import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { cp, readFile, writeFile } from "node:fs/promises";
import { delimiter, dirname, join } from "node:path";
import { version } from "../../api/version.ts";
import { readSandbox } from "../../cli/sandbox/directory.ts";
import { findConda } from "../../cli/sandbox/programs.ts";
import { pathDirectories, run } from "../../cli/sandbox/run.ts";
import { scratchDirectory } from "../support/clean-up.ts";
import { testPrograms } from "../support/control-plane.ts";
import { sandboxDirectory } from "../support/sandbox.ts";

const timeoutMs = 500_000;
/** Without what `npm test` adds, which would lead npm and the shell back to the checkout. */
const userEnv = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^npm_(?!config_(registry|cache)$)/.test(name)),
  ),
  PATH: pathDirectories(process.env)
    .filter((directory) => !directory.includes("node_modules"))
    .join(delimiter),
};
const withPath = (...directories: string[]) => ({ ...userEnv, PATH: [...directories, userEnv.PATH].join(delimiter) });
const runIn = (dir: string, env, ...argv: string[]) => run("env", ["-C", dir, ...argv], { env, timeoutMs });
const quietly = ["--prefer-offline", "--no-audit", "--no-fund"];

/** A repository with the files as they are now, and so with neither dist nor node_modules. */
async function freshRepository(): Promise<string> {
  const dir = await scratchDirectory();
  const files = await run("git", ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
  await Promise.all(
    files
      .split("\0")
      .filter(existsSync)
      .map((file) => cp(file, join(dir, file))),
  );
  return commitAll(dir);
}

async function commitAll(dir: string): Promise<string> {
  const git = (...args: string[]) => runIn(dir, userEnv, "git", "-c", "user.name=test", "-c", "user.email=", ...args);
  await git("init", "-q");
  await git("add", ".");
  await git("commit", "-q", "--no-gpg-sign", "-m", "All files");
  return dir;
}

/** The folder of a Node.js 24: this one, or conda-forge's. */
async function node24(): Promise<string> {
  if (process.versions.node.startsWith("24.")) return dirname(process.execPath);
  const conda = findConda(userEnv);
  assert.ok(conda, "run this test on Node.js 24, or install micromamba");
  const prefix = join(await scratchDirectory(), "node");
  await run(conda, ["create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", "nodejs=24"], {
    timeoutMs,
  });
  return join(prefix, "bin");
}

/** The work's CEL rule needs the evaluator's own entry point, and the status table the .proto files. */
async function assertSandboxWorks(env, packageDir: string) {
  const [cwd, dir, { kubectl }] = await Promise.all([scratchDirectory(), sandboxDirectory(), testPrograms()]);
  await runIn(cwd, env, "nodeward", "sandbox", "up", "--nodes", "1", "--dir", dir);
  const { kubeconfig, hub } = await readSandbox(dir);
  const inSandbox = (...args: string[]) => runIn(cwd, { ...env, HOME: cwd, KUBECONFIG: kubeconfig }, kubectl, ...args);
  await inSandbox("apply", "-f", join(packageDir, "manifests/examples/work.yaml"));
  const rule = { type: "CEL", condition: "Seen", celExpressions: ["has(object.metadata.uid)"] };
  const manifestConfigs = [
    { resourceIdentifier: { resource: "configmaps", namespace: "default", name: "probe" }, conditionRules: [rule] },
  ];
  const manifests = [{ apiVersion: "v1", kind: "ConfigMap", metadata: { name: "probe", namespace: "default" } }];
  const work = (await inSandbox("get", "manifestworks", "-n", "node-1", "-o", "name")).split("\n")[0];
  const patch = JSON.stringify({ spec: { workload: { manifests }, manifestConfigs } });
  await inSandbox("patch", work, "-n", "node-1", "--type=merge", "-p", patch);
  await inSandbox("wait", work, "-n", "node-1", "--for=condition=Seen", "--timeout=2m");
  assert.match(await inSandbox("nodeward", "status", "--dir", dir), /node-1/);
  assert.equal((await inSandbox("nodeward", "--version")).trim(), version);
  assert.match(await inSandbox("nodeward", "--help"), /^Usage: kubectl nodeward /);
  const hubCommand = await readFile(`/proc/${(await readFile(hub.pidFile, "utf8")).trim()}/cmdline`, "utf8");
  await runIn(cwd, env, "nodeward", "sandbox", "down", "--dir", dir);
  return hubCommand.split("\0")[0];
}

describe("the package, outside the checkout", function () {
  this.timeout(900_000);

  it("installs globally from npm pack, and runs a sandbox on Node.js 24", async () => {
    const [dir, bin] = await Promise.all([scratchDirectory(), node24()]);
    const [{ filename }] = JSON.parse(await runIn(".", userEnv, "npm", "pack", "--json", "--pack-destination", dir));
    const env = withPath(join(dir, "bin"), bin);
    await runIn(dir, env, "npm", "install", "--global", "--prefix", dir, ...quietly, join(dir, filename));
    const hubProgram = await assertSandboxWorks(env, join(dir, "lib/node_modules/nodeward"));
    assert.match(await run(hubProgram, ["--version"]), /^v24\./);
  });

  it("installs from a git URL, and runs a sandbox", async () => {
    const [dir, repository] = await Promise.all([scratchDirectory(), freshRepository()]);
    const source = `git+file://${repository}`;
    await runIn(dir, userEnv, "npm", "install", "--prefix", dir, ...quietly, source);
    await assertSandboxWorks(withPath(join(dir, "node_modules/.bin")), join(dir, "node_modules/nodeward"));
  });

  it("says what to do in place of a global install from git, which npm cannot do", async () => {
    const [dir, repository] = await Promise.all([scratchDirectory(), scratchDirectory()]);
    // Without the dependencies, which npm would fetch first.
    const { name, scripts } = JSON.parse(await readFile("package.json", "utf8"));
    await writeFile(join(repository, "package.json"), JSON.stringify({ name, version, scripts }));
    await cp("scripts/prepare.js", join(repository, "scripts/prepare.js"));
    const source = `git+file://${await commitAll(repository)}`;
    const install = runIn(dir, userEnv, "npm", "install", "--global", "--prefix", dir, ...quietly, source);
    await assert.rejects(install, /cannot install a git URL with --global/);
  });
});
