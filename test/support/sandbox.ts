import { type ChildProcess, execFile } from "node:child_process";
import { join, resolve } from "node:path";
import { silentScope } from "../../cli/client.ts";
import { readSandbox, removeSandbox } from "../../cli/sandbox/directory.ts";
import { run } from "../../cli/sandbox/run.ts";
import { KubeClient } from "../../kube/client.ts";
import { loadCredentials } from "../../kube/credentials.ts";
import { atEnd, scratchDirectory } from "./clean-up.ts";

export type TestSandbox = Awaited<ReturnType<typeof upSandbox>>;

let building: Promise<string> | undefined;

/** The path of the bundled command. The npm scripts build it first; under a bare mocha, it is built once in a run. */
export async function builtCommand(): Promise<string> {
  if (!process.env.TEST_BUILT) building ??= run(process.execPath, ["--import=tsx", "scripts/build.ts"]);
  await building;
  return resolve("dist/nodeward.js");
}

interface Setting {
  /** What the user types. */
  input?: string;
  /** Runs it in this home directory, with no variable but those in `env`, so that it finds no other kubeconfig. */
  home?: string;
}

/** Starts the bundled command as a user does. `env` is laid over ours, and `output` grows while it runs. */
export async function startNodeward(args: string[], env: NodeJS.ProcessEnv = {}, { input, home }: Setting = {}) {
  const command = [await builtCommand(), ...args];
  const options = { cwd: home, env: { ...(home ? { HOME: home } : process.env), ...env } };
  let output = "";
  let child: ChildProcess;
  const ended = new Promise<{ code: unknown; stdout: string; stderr: string }>((resolve) => {
    child = execFile(process.execPath, command, options, (error, stdout, stderr) =>
      resolve({ code: error ? error.code : 0, stdout, stderr }),
    );
    atEnd(() => child.kill());
    child.stdout.on("data", (chunk) => (output += chunk));
    // It may end without reading.
    child.stdin.on("error", () => {}).end(input);
  });
  return { ended, output: () => output, child };
}

export async function nodeward(...given: Parameters<typeof startNodeward>) {
  return (await startNodeward(...given)).ended;
}

/** A path with nothing at it yet. A sandbox that is still there at the end of the run is removed. */
export async function sandboxDirectory(): Promise<string> {
  const dir = join(await scratchDirectory(), "a sandbox");
  atEnd(() => removeSandbox(dir));
  return dir;
}

/** Runs `nodeward sandbox up` with the flags, and gives sandbox.json's content and ways to act on the sandbox. */
export async function upSandbox(flags: string[], options: { dir?: string; env?: NodeJS.ProcessEnv } = {}) {
  const dir = options.dir ?? (await sandboxDirectory());
  /** Runs a subcommand, which must succeed, and gives its output. */
  const command = async (...args: string[]) =>
    run(process.execPath, [await builtCommand(), "sandbox", ...args, "--dir", dir], {
      env: { ...process.env, ...options.env },
      timeoutMs: 170_000,
    });
  const output = await command("up", ...flags);
  const described = await readSandbox(dir);
  const scope = silentScope();
  atEnd(() => scope.close());
  const client = KubeClient.open(scope, loadCredentials(described.kubeconfig), "nodeward-test");
  return { ...described, dir, output, client, command };
}
