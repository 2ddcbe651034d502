import { once } from "node:events";
import { join, resolve } from "node:path";
import { parseGracePeriod } from "../api/duration.ts";
import { shellWord } from "../api/printable.ts";
import { silentScope } from "../cli/client.ts";
import { resolveConnection } from "../cli/connection.ts";
import { waitFor } from "../cli/poll.ts";
import { removeSandbox, type Sandbox } from "../cli/sandbox/directory.ts";
import type { SandboxContext } from "../cli/sandbox/members.ts";
import { startSandbox } from "../cli/sandbox/up.ts";
import { interruption } from "../cli/terminal.ts";
import { startUi } from "../cli/ui/ui.ts";
import { KubeClient } from "../kube/client.ts";
import { loadCredentials } from "../kube/credentials.ts";
import { messageOf } from "../kube/log.ts";
import { kubectl, tourSteps } from "./tour.ts";

// `npm start`: brings up a sandbox and shows the tour. On a terminal it then stays up, with its page, until Ctrl-C.

const dir = resolve(process.env.NODEWARD_DIR || ".sandbox");
const signal = interruption();
const scope = silentScope();

/** The tour waits for an eviction, so the variable can shorten its grace period but not lengthen it. */
function tourGracePeriod(): string {
  const longest = "10s";
  const asked = process.env.NODEWARD_EVICTION_GRACE_PERIOD || longest;
  if (parseGracePeriod(asked) <= parseGracePeriod(longest)) return asked;
  console.log(`The tour waits for an eviction, so its grace period is ${longest}, not ${asked}.`);
  return longest;
}

async function demonstrate(sandbox: Sandbox, args: string[]): Promise<void> {
  console.log(`   $ kubectl ${args.map(shellWord).join(" ")}`);
  console.log((await kubectl(sandbox, args)).trimEnd().replace(/^/gm, "   "));
}

async function showTour(sandbox: Sandbox, evictionGracePeriod: string): Promise<void> {
  const client = KubeClient.open(scope, loadCredentials(sandbox.kubeconfig), "nodeward-tour");
  console.log(`\nThree nodes have enrolled. Their eviction grace period is ${evictionGracePeriod}.`);
  await demonstrate(sandbox, ["get", "nodeagents"]);
  for (const [index, step] of tourSteps(sandbox, client).entries()) {
    console.log(`\n${index + 1}. ${step.title}`);
    for (const command of step.commands) await demonstrate(sandbox, command);
    const giveUp = (): void => signal.throwIfAborted();
    console.log(`   ${await waitFor(`step ${index + 1} to take effect`, () => step.outcome(), { giveUp })}`);
    await demonstrate(sandbox, step.show);
  }
}

function suggestCommands({ kubeconfig, nodes }: Sandbox): void {
  const nodeward = (command: string): string => `node dist/nodeward.js ${command} --dir ${shellWord(dir)}`;
  const kinds = nodes[0]?.volumeGroup ? "nodeagents,lvmvolumegroups,lvmlogicalvolumes" : "nodeagents";
  console.log(`
That was the tour. While the sandbox is up, try these in another terminal:

  export KUBECONFIG=${shellWord(kubeconfig)} PATH=${shellWord(join(dir, "bin"))}:"$PATH"
  kubectl get ${kinds}
  kubectl apply -f manifests/examples/work.yaml
  kubectl describe manifestwork hello -n node-1
  ${nodeward("status")}
  ${nodeward("sandbox stop node-1")}
  kubectl delete -f manifests/examples/work.yaml --wait=false    # stays until the agent has answered
  ${nodeward("sandbox start node-1")}
`);
}

async function stayUp(): Promise<void> {
  const address = await startUi(scope, await resolveConnection({ dir }, process.env), { dir }, "dist");
  console.log(`Press Ctrl-C to remove the sandbox. Until then, see it in a browser:\n\n  ${address}`);
  if (!signal.aborted) await once(signal, "abort");
}

try {
  const self: SandboxContext["self"] = [process.execPath, resolve("dist/nodeward.js")];
  const context = { dir, self, env: process.env, progress: console.log, signal };
  const evictionGracePeriod = tourGracePeriod();
  const sandbox = await startSandbox(context, { nodes: 3, evictionGracePeriod });
  try {
    await showTour(sandbox, evictionGracePeriod);
    suggestCommands(sandbox);
    if (process.stdin.isTTY && process.stdout.isTTY) await stayUp();
    else console.log("There is no terminal, so the sandbox ends here.");
  } finally {
    await scope.close();
    await removeSandbox(dir);
    console.log("\nThe sandbox is removed.");
  }
} catch (error) {
  if (!signal.aborted) console.error(messageOf(error));
  process.exitCode = signal.aborted ? 130 : 1;
}
