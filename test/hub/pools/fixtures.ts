import assert from "node:assert/strict";
import { findCondition } from "../../../api/conditions.ts";
import { lvmVolumeGroups, nodeAgents, nodePools } from "../../../api/resources.ts";
import { createContext } from "../../../hub/context.ts";
import { startPools } from "../../../hub/pools/pools.ts";
import { switchesOf } from "../../../hub/switches.ts";
import { ignoring } from "../../../kube/api-error.ts";
import { events } from "../../../kube/built-in.ts";
import { KubeClient } from "../../../kube/client.ts";
import { loadCredentials } from "../../../kube/credentials.ts";
import { nodes } from "../../../kube/nodes.ts";
import { hubAccount, systemNamespace, type TestControlPlane, uniqueName } from "../../support/control-plane.ts";
import { objectsOf } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";

/** The label by which a test's pool selects its nodes. A node can have several pools' at once. */
const labelOf = (pool: string) => `test.nodeward.dev/${pool}`;

/** The hub's pools alone, with the test's own features. */
export async function runPools(plane: TestControlPlane, scope, features, server = plane.server) {
  const kubeconfig = await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount }), server);
  const client = KubeClient.open(scope, loadCredentials(kubeconfig), "nodeward-test");
  const given = { scope, client, switches: switchesOf({}), namespace: systemNamespace, hubHash: "test" };
  const context = createContext(given);
  const directory = startPools(context, features);
  return { ...context, directory };
}

/** Ways to make and follow pools and their nodes. `clear` removes them all, with or without a hub. */
export function poolObjects({ client }: TestControlPlane) {
  const pools = objectsOf(client, nodePools);
  const made = { pools: [], nodes: [] };
  const groupsOn = async (node: string) =>
    (await client.list(lvmVolumeGroups)).items.filter(({ spec }) => spec.local.nodeName === node);
  async function drop(resource, name: string) {
    await client.delete(resource, { name });
    await ignoring([404], client.patch(resource, { name }, { metadata: { finalizers: null } }));
  }
  return {
    ...pools,
    groupsOn,
    async add(spec = {}, metadata = {}) {
      const { name = uniqueName("pool") } = metadata;
      made.pools.push(name);
      await pools.create(name, { nodeSelector: { matchLabels: { [labelOf(name)]: "yes" } }, ...spec }, metadata);
      return name;
    },
    /** Waits until the condition has the reason for the present spec, and gives the pool. */
    says: (name: string, type: string, reason: string, message = /./) =>
      pools.until(name, ({ conditions }, { metadata }) => {
        const found = findCondition(conditions, type);
        return (
          found?.reason === reason && found.observedGeneration === metadata.generation && message.test(found.message)
        );
      }),
    /** A Ready Node and its NodeAgent, with no agent running. */
    async node(inPools: string[] = [], { enrolled = true } = {}) {
      const name = uniqueName("node");
      made.nodes.push(name);
      const labels = Object.fromEntries(inPools.map((pool) => [labelOf(pool), "yes"]));
      const status = { conditions: [{ type: "Ready", status: "True" }] };
      await client.create(nodes, { metadata: { name, labels }, status });
      if (enrolled) await client.create(nodeAgents, { metadata: { name }, spec: {} });
      return name;
    },
    label: (node: string, pool: string, value: string | null = "yes") =>
      client.patch(nodes, { name: node }, { metadata: { labels: { [labelOf(pool)]: value } } }),
    recorded: (node: string, pool: string | undefined) =>
      eventually(async () => assert.equal((await client.get(nodeAgents, { name: node })).status?.pool, pool)),
    hasEvent: (name: string, reason: string, type = "Normal") =>
      eventually(async () => {
        const fieldSelector = `involvedObject.name=${name},reason=${reason},type=${type}`;
        assert.notEqual((await client.list(events, { fieldSelector })).items.length, 0, `no Event ${reason}`);
      }),
    async clear() {
      await Promise.all([...new Set(made.pools.splice(0))].map((name) => drop(nodePools, name)));
      await Promise.all(
        made.nodes.splice(0).map(async (node) => {
          await drop(nodes, node);
          for (const { metadata } of await groupsOn(node)) await drop(lvmVolumeGroups, metadata.name);
          await drop(nodeAgents, node);
        }),
      );
    },
  };
}

/** A feature that notes what it is asked, and does what the test has set for a pool. */
export function scriptedFeature() {
  const feature = {
    name: "scripted",
    starts: [],
    withdrawals: [],
    onStart: new Map(),
    onWithdraw: new Map(),
    owning: new Set(),
    startsOf: (pool: string | undefined) => feature.starts.filter(({ name }) => name === pool),
    start(pool) {
      feature.starts.push(pool);
      return feature.onStart.get(pool.name)?.(pool);
    },
    owns: (pool: string) => feature.owning.has(pool),
    async withdraw(pool: string) {
      feature.withdrawals.push(pool);
      return feature.onWithdraw.get(pool)?.();
    },
  };
  return feature;
}

export function gate() {
  let open = () => {};
  const opened = new Promise<void>((resolve) => {
    open = resolve;
  });
  return { open, opened };
}
