import { copyFile, mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { findCondition } from "../../../api/conditions.ts";
import { tokenAudience, workNamespaceFor } from "../../../api/names.ts";
import { nodeAgents } from "../../../api/resources.ts";
import { waitFor } from "../../../cli/poll.ts";
import { writeKubeconfig } from "../../../cli/sandbox/cluster.ts";
import { type TestControlPlane, uniqueName } from "../../support/control-plane.ts";
import { checkout, type Guest } from "./guest.ts";
import type { GuestProcess } from "./jobs.ts";

export interface GuestAgentOptions {
  /** Default: a new name. */
  nodeName?: string;
  /** Added to the command line. */
  flags?: string[];
  env?: Record<string, string>;
}

/** The ports that a guest needs for its agent. */
export function agentPorts(plane: TestControlPlane, hub: { address: string }): number[] {
  return [plane.server, `https://${hub.address}`].map((url) => Number(new URL(url).port));
}

/** Writes the node's credentials into `dir`, and gives the flags that name them. */
async function credentialFlags(plane: TestControlPlane, node: string, dir: string): Promise<string[]> {
  const [kubeconfig, caFile, tokenFile] = ["kubeconfig", "ca.crt", "hub-token"].map((name) => join(dir, name));
  await mkdir(dir, { recursive: true });
  await copyFile(plane.caFile, caFile);
  await writeKubeconfig(kubeconfig, { server: plane.server, caFile, token: await plane.issueToken({ node }) });
  await writeFile(tokenFile, await plane.issueToken({ node, audience: tokenAudience }), { mode: 0o600 });
  return ["--kubeconfig", kubeconfig, "--hub-ca-file", caFile, "--hub-token-file", tokenFile];
}

/** The built agent of a new Node, in the guest. It returns once the node is enrolled. */
export async function runGuestAgent(
  plane: TestControlPlane,
  hub: { address: string },
  guest: Guest,
  given: GuestAgentOptions = {},
) {
  if (!agentPorts(plane, hub).every((port) => guest.ports.includes(port)))
    throw new Error("boot the guest with `ports: agentPorts(plane, hub)`");
  const node = given.nodeName ?? uniqueName("node");
  await plane.createNode(node);
  const command = [
    [process.execPath, join(checkout, "dist/nodeward.js"), "agent"],
    ["--node-name", node, "--hub-address", hub.address, "--log-level", "debug"],
    await credentialFlags(plane, node, join(guest.sharedDir, node)),
  ].flat();
  const runs: GuestProcess[] = [];
  const giveUp = () => {
    if (!runs.at(-1).running()) throw new Error(`the agent has ended:\n${agent.log()}`);
  };
  const isConnected = async () => {
    if (agent.logged("connected to hub").length === 0) return false;
    const conditions = (await plane.client.get(nodeAgents, { name: node }))?.status?.conditions;
    return findCondition(conditions, "Connected")?.status === "True";
  };

  const agent = {
    node,
    workNamespace: workNamespaceFor(node),
    /** What it has printed since its last start. */
    log: () => runs.at(-1).log(),
    /** Its parsed log lines with this message, since its last start. */
    logged: (msg: string) =>
      (agent.log().match(/^\{.*\}$/gm) ?? []).map((line) => JSON.parse(line)).filter((line) => line.msg === msg),
    /** Ends it and the commands it runs, by default with SIGKILL. */
    kill: (signal?: NodeJS.Signals) => runs.at(-1).kill(signal),
    /** Kills it if it runs, and starts it. Pass `connect: false` not to wait for the hub. */
    async restart({ flags = given.flags ?? [], env = given.env, connect = true } = {}) {
      await runs.at(-1)?.kill();
      runs.push(guest.start([...command, ...flags], { env }));
      if (connect) await waitFor("the agent to connect", isConnected, { timeoutMs: 600_000, giveUp });
    },
  };
  guest.logs.set(`the log of ${node}'s agent`, () => runs.map((run) => run.log()).join("(started again)\n"));
  await agent.restart();
  return agent;
}
