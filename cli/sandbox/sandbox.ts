// `nodeward sandbox`: a real control plane, a hub and agents as processes of this machine, with loop devices for disks.
// This file has what each subcommand does. Begin with up.ts, which starts it all; directory.ts takes it down again.
// Subcommands that need the kinds' schemas or certificates load them only when they run.

import { join, resolve } from "node:path";
import { shellWord } from "../../api/printable.ts";
import { KubeClient } from "../../kube/client.ts";
import { systemClock } from "../../kube/clock.ts";
import { loadCredentials } from "../../kube/credentials.ts";
import { createLogger } from "../../kube/log.ts";
import { Scope } from "../../kube/scope.ts";
import { interruption } from "../terminal.ts";
import { removeSandbox } from "./directory.ts";
import { type SandboxContext, startMember, stopMember } from "./members.ts";
import type { UpOptions } from "./up.ts";

function contextFor(dir: string): SandboxContext {
  const self: SandboxContext["self"] = [process.execPath, ...process.execArgv, ...process.argv.slice(1, 2)];
  return { dir: resolve(dir), self, env: process.env, progress: console.log };
}

export async function up({ dir, ...options }: UpOptions & { dir: string }): Promise<void> {
  const { startSandbox } = await import("./up.ts");
  const context = { ...contextFor(dir), signal: interruption() };
  const { kubeconfig } = await startSandbox(context, { ...options, scheduler: true });
  console.log(`The sandbox is up, as ${join(context.dir, "sandbox.json")} describes. To use it:

  export KUBECONFIG=${shellWord(kubeconfig)} PATH=${shellWord(join(context.dir, "bin"))}:"$PATH"
  ${options.demo ? `nodeward ui --dir ${shellWord(context.dir)}` : "kubectl get nodeagents"}
`);
}

export async function down(dir: string): Promise<void> {
  console.log(
    (await removeSandbox(resolve(dir))) ? "The sandbox is removed" : `There is no sandbox in ${resolve(dir)}`,
  );
}

export function stop(dir: string, name: string): Promise<void> {
  return stopMember(contextFor(dir), name);
}

export function start(dir: string, name: string): Promise<void> {
  return startMember(contextFor(dir), name);
}

export async function standIn(kubeconfig: string, nodes: string[]): Promise<void> {
  const { standInForKubelets } = await import("./stand-in.ts");
  const scope = new Scope(createLogger("info"), systemClock);
  await standInForKubelets(scope, KubeClient.open(scope, loadCredentials(kubeconfig), "nodeward-stand-in"), nodes);
}
