import assert from "node:assert/strict";
import { type AgentOptions, startAgent } from "../../agent/main.ts";
import { findCondition } from "../../api/conditions.ts";
import { tokenAudience, workNamespaceFor } from "../../api/names.ts";
import { nodeAgents } from "../../api/resources.ts";
import { type HubOptions, startHub } from "../../hub/main.ts";
import { type Clock, systemClock } from "../../kube/clock.ts";
import { createLogger } from "../../kube/log.ts";
import type { Meter } from "../../kube/meter.ts";
import { Scope } from "../../kube/scope.ts";
import { atEnd } from "./clean-up.ts";
import { agentAccount, hubAccount, systemNamespace, type TestControlPlane, uniqueName } from "./control-plane.ts";
import { eventually } from "./wait.ts";

export type TestHub = Awaited<ReturnType<typeof runHub>>;
export type TestAgent = Awaited<ReturnType<typeof runAgent>>;

/** A scope whose log lines are kept, parsed, in `logs`. Set TEST_LOG=1 to see them too. */
export function loggedScope(name: string, clock: Clock = systemClock, meter?: Meter) {
  const logs = [];
  const write = (line: string) => {
    logs.push(JSON.parse(line));
    if (process.env.TEST_LOG) process.stderr.write(`${name} ${line}`);
  };
  const scope = new Scope(createLogger("debug", { write }), clock, meter);
  const logged = (msg: string) => logs.filter((line) => line.msg === msg);
  return { scope, logs, logged, stop: atEnd(() => scope.close()) };
}

/** The real hub, in this process. Only one may run on a control plane at a time. `restart` keeps its address. */
export async function runHub(
  plane: TestControlPlane,
  given: Partial<HubOptions> & { clock?: Clock; meter?: Meter } = {},
) {
  const { certFile, keyFile } = await plane.issueCertificate();
  const options: HubOptions = {
    kubeconfig: await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount })),
    listen: "127.0.0.1:0",
    tlsCertFile: certFile,
    tlsKeyFile: keyFile,
    namespace: systemNamespace,
    agentServiceAccount: agentAccount,
    evictionBrakeWorks: 20,
    evictionBrakePercent: 50,
    ...given,
  };
  /** One that advertises an address opens its port only after it has done so. */
  async function whenServing() {
    if (options.advertiseAddress) await eventually(() => assert.notEqual(hub.logged("hub serving").length, 0));
  }
  const hub = {
    ...loggedScope("hub", given.clock, given.meter),
    address: "",
    async restart(changes: Partial<HubOptions> = {}) {
      await hub.stop();
      Object.assign(hub, loggedScope("hub", given.clock, given.meter));
      await startHub(hub.scope, { ...options, ...changes, listen: hub.address });
      await whenServing();
    },
  };
  hub.address = `127.0.0.1:${await startHub(hub.scope, options)}`;
  await whenServing();
  return hub;
}

/** The real agent of a new Node, in this process. It returns once the node is enrolled. Storage is off by default. */
export async function runAgent(
  plane: TestControlPlane,
  hub: { address: string },
  given: Partial<AgentOptions> & { clock?: Clock; apiServer?: string } = {},
) {
  const node = given.nodeName ?? uniqueName("node");
  await plane.createNode(node);
  const options: AgentOptions = {
    kubeconfig: await plane.kubeconfigFor(await plane.issueToken({ node }), given.apiServer),
    nodeName: node,
    hubAddress: hub.address,
    hubCaFile: plane.caFile,
    hubTokenFile: await plane.writeFile(await plane.issueToken({ node, audience: tokenAudience })),
    evictionGracePeriodMs: 3_600_000,
    rawFeedbackJson: false,
    storage: "off",
    ...given,
  };
  const start = async (changes: Partial<AgentOptions>) => {
    await startAgent(agent.scope, { ...options, ...changes });
    await eventually(() => assert.notEqual(agent.logged("connected to hub").length, 0, JSON.stringify(agent.logs)));
  };
  const agent = {
    ...loggedScope(node, given.clock),
    node,
    options,
    workNamespace: workNamespaceFor(node),
    async restart(changes: Partial<AgentOptions> = {}) {
      await agent.stop();
      Object.assign(agent, loggedScope(node, given.clock));
      await start(changes);
    },
  };
  await start({});
  await eventually(async () => {
    const conditions = (await plane.client.get(nodeAgents, { name: node }))?.status?.conditions;
    assert.equal(findCondition(conditions, "Connected")?.status, "True");
    assert.notEqual(findCondition(conditions, "WorkNamespaceReady")?.reason, "Absent");
  });
  return agent;
}
