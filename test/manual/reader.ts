import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, symlink, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { removeSandbox } from "../../cli/sandbox/directory.ts";
import { findPrograms, sandboxPrograms } from "../../cli/sandbox/programs.ts";
import { findExecutable, pathDirectories } from "../../cli/sandbox/run.ts";
import { atEnd, scratchDirectory } from "../support/clean-up.ts";
import { debianProgram } from "../support/debian-program.ts";
import { builtCommand } from "../support/sandbox.ts";

export type Reader = Awaited<ReturnType<typeof seatReader>>;

export const quoted = (...words: string[]) => words.map((word) => `'${word.replaceAll("'", `'\\''`)}'`).join(" ");
export const onPath = (name: string) => findExecutable(name, pathDirectories(process.env)) ?? name;

/** Each program that an example may call, as a line of shell. */
async function launchers(home: string): Promise<Record<string, string>> {
  const search = { env: process.env, progress: console.error };
  const { kubectl, grpcurl, helm } = await findPrograms([...sandboxPrograms, "grpcurl", "helm"], search);
  const exec = (...words: string[]) => `exec ${quoted(...words)} "$@"`;
  const { PATH, KUBEBUILDER_ASSETS = "", XDG_CACHE_HOME = join(homedir(), ".cache") } = process.env;
  const forSandbox = Object.entries({ PATH, KUBEBUILDER_ASSETS, XDG_CACHE_HOME }).map((pair) => pair.join("="));
  const lvm = (name: string) => `case $LVM_SYSTEM_DIR in ${quoted(home)}/.sandbox/*) ${exec(onPath(name))} ;; esac
    echo "LVM_SYSTEM_DIR is not the sandbox's" >&2; exit 1`;
  return {
    kubectl: exec(kubectl),
    grpcurl: exec(grpcurl),
    helm: exec(helm),
    jq: exec(await debianProgram("jq", "jq")),
    ...Object.fromEntries(["sed", "openssl", "sleep", "gzip", "gunzip"].map((name) => [name, exec(onPath(name))])),
    // Started by hand, an agent would look at this machine's disks, and a hub would listen on all its addresses.
    nodeward: `case "$*" in *--help) ;; agent* | hub*) echo "only the sandbox may start the $1" >&2; exit 1 ;; esac
      ${exec(onPath("env"), ...forSandbox, process.execPath, await builtCommand())}`,
    lvs: lvm("lvs"),
    lvchange: lvm("lvchange"),
  };
}

/**
 * A shell like that of a reader in a checkout, but in a directory of its own. It has none of our environment, no kubeconfig
 * but that of `./.sandbox`, and on its PATH only the programs above.
 */
export async function seatReader() {
  const home = await scratchDirectory();
  const bin = join(home, "bin");
  await mkdir(bin);
  await symlink(resolve("manifests"), join(home, "manifests"));
  for (const [name, line] of Object.entries(await launchers(home))) {
    await writeFile(join(bin, name), `#!/bin/sh\n${line}\n`, { mode: 0o755 });
  }
  const sandbox = join(home, ".sandbox");
  const env = { HOME: home, PATH: bin, KUBECONFIG: join(sandbox, "kubeconfig") };
  const leave = atEnd(() => removeSandbox(sandbox));

  /** Gives what the script printed, and throws if a line fails. A script that never ends is ended once `until` shows. */
  async function sh(script: string, { input = "", until }: { input?: string; until?: RegExp } = {}): Promise<string> {
    const args = ["--norc", "-euo", "pipefail", "-c", script];
    const shell = spawn(onPath("bash"), args, { cwd: home, env, detached: true });
    const end = atEnd(() => {
      if (shell.pid && shell.exitCode === null && shell.signalCode === null) process.kill(-shell.pid, "SIGKILL");
    });
    const deadline = setTimeout(() => void end(), 170_000);
    let output = "";
    const collect = (chunk) => {
      output += chunk;
      if (until?.test(output)) void end();
    };
    shell.stdout.on("data", collect);
    shell.stderr.on("data", collect);
    // A script need not read its input.
    shell.stdin.on("error", () => {}).end(input);
    const [code, signal] = await once(shell, "close");
    clearTimeout(deadline);
    await end();
    if (until ? until.test(output) : code === 0) return output;
    throw new Error(`${script}\nended with ${code ?? signal}:\n${output}`);
  }

  return { sh, leave, sandbox, write: (name: string, text: string) => writeFile(join(home, name), text) };
}
