import assert from "node:assert/strict";
import { phaseOf } from "../../api/maintenance.ts";
import { timestamp } from "../../api/object.ts";
import { maintenanceOperatorConfigs, maintenancePolicies, nodeMaintenances } from "../../api/resources.ts";
import { systemNamespace } from "../../cli/sandbox/cluster.ts";
import { Daemon } from "../../cli/sandbox/daemon.ts";
import { planAdmissions } from "../../hub/maintenance/admission-plan.ts";
import { PolicyIndex } from "../../hub/maintenance/policies/policy-index.ts";
import { Informer } from "../../kube/informer.ts";
import { nodes as nodeKind } from "../../kube/nodes.ts";
import { windowAround } from "../hub/maintenance/wall-clock.ts";
import { loggedScope } from "../support/rig.ts";
import { upSandbox } from "../support/sandbox.ts";
import { eventually } from "../support/wait.ts";
import { median, timed } from "./support/measure.ts";
import { benchmark, progress, ratio } from "./support/report.ts";
import { inLanes } from "./support/work-load.ts";

// What 20 MaintenancePolicies add to an admission among 5,000 nodes. docs/performance.md gives the method.

const nodeCount = Number(process.env.BENCH_NODES ?? 5000);
const [warmUps, runs, limit] = [30, 50, 2];
const names = Array.from({ length: nodeCount }, (_, at) => `spare-${at}`);
const labelsOf = (at: number) => ({ zone: `z${at % 5}`, rack: `r${at % 125}` });

/** Each selects every node, is open now, and has a freeze and two spreads. */
const policies = Array.from({ length: 20 }, (_, at) => ({
  metadata: { name: `policy-${at}` },
  spec: {
    windows: [
      windowAround(Date.now(), -60 - at, 240),
      { days: ["Sun"], start: "01:00", end: "03:00", timeZone: "Europe/Berlin" },
    ],
    freezes: [{ start: "2099-12-24", end: "2099-12-31" }],
    spread: [
      { topologyKey: "zone", maxUnavailable: "10%", maxDomains: 2 },
      { topologyKey: "rack", maxUnavailable: 21 - at },
    ],
  },
}));

/** The admitter's decision alone, which no request to the API server hides. Of one zone, one node in 100 is down. */
function decision(queued: number, maxParallelOperations: number) {
  const isDown = (at: number) => at % 5 === 0 && at >= nodeCount * 0.99;
  const nodes = names.map((name, at) => ({
    metadata: { name, labels: labelsOf(at) },
    spec: { unschedulable: isDown(at) },
  }));
  const input = {
    nodes: new Map(nodes.map((node) => [node.metadata.name, node])),
    queued: names.slice(0, queued).map((name) => ({
      metadata: { name, namespace: "default", creationTimestamp: timestamp(0) },
      spec: { nodeName: name, requestorID: "bench.nodeward.dev" },
    })),
    holders: [],
    clusterLimit: { name: "cluster", maxParallelOperations },
    limits: [],
    pinnedBudgetsOf: () => [],
    problemOf: () => undefined,
  };
  const index = new PolicyIndex(policies, nodes);
  const once = (given) => {
    const startedAt = performance.now();
    assert.notEqual(planAdmissions({ ...input, policies: given }).admit.length, 0);
    return performance.now() - startedAt;
  };
  const pairs = Array.from({ length: warmUps + runs }, () => [
    once(undefined),
    once({ index, now: Date.now(), holdOn: () => undefined }),
  ]);
  const [without, withPolicies] = [0, 1].map((side) => median(pairs.slice(warmUps).map((pair) => pair[side])));
  ratio(`One decision, ${queued} queued, ${maxParallelOperations} at a time`, [withPolicies, without], "ms", { limit });
}

async function onSandbox() {
  const { client, dir } = await upSandbox(["--nodes", "1"]);
  // It would annotate the new Nodes for minutes, and so slow the first measurement more than the second.
  await new Daemon(dir, "kube-controller-manager").kill();
  progress("making the nodes");
  await inLanes([...names.keys()], (at) =>
    client.create(nodeKind, { metadata: { name: names[at], labels: labelsOf(at) } }),
  );
  const config = { metadata: { namespace: systemNamespace, name: "default" }, spec: { maxParallelOperations: 10 } };
  await client.create(maintenanceOperatorConfigs, config);
  const requests = new Informer(loggedScope("bench").scope, client, nodeMaintenances);
  await requests.whenSynced;
  let made = 0;

  /** Follows the watch, as polling would blur the time. */
  function until(what: string, check: (all) => boolean) {
    return new Promise<void>((resolve, reject) => {
      const giveUp = () => reject(new Error(`not ${what} within a minute: ${JSON.stringify([...requests.values()])}`));
      const timer = setTimeout(giveUp, 60_000).unref();
      const stop = requests.onChange(() => {
        if (!check([...requests.values()])) return;
        stop();
        clearTimeout(timer);
        resolve();
      });
    });
  }

  /** The newest nodes go first, so that the warm-up waits until the hub has seen them all. */
  async function untilAdmitted() {
    const metadata = { namespace: "default", name: `request-${made}` };
    const spec = { nodeName: names.at(-1 - (made++ % nodeCount)), requestorID: "bench.nodeward.dev" };
    const admitted = until("admitted", (all) => all.some((request) => phaseOf(request) !== "Pending"));
    const ms = await timed(() => Promise.all([admitted, client.create(nodeMaintenances, { metadata, spec })]));
    await Promise.all([until("given back", (all) => all.length === 0), client.delete(nodeMaintenances, metadata)]);
    return ms;
  }
  async function measure() {
    const times = [];
    for (let run = 0; run < warmUps + runs; run++) times.push(await untilAdmitted());
    return median(times.slice(warmUps));
  }

  progress("admitting with no policy");
  const without = await measure();
  progress("making the policies");
  await inLanes(policies, (policy) => client.create(maintenancePolicies, policy));
  await eventually(async () => {
    const { items } = await client.list(maintenancePolicies);
    assert.ok(items.every(({ status }) => status?.nodes === nodeCount + 1 && status.closesAt));
  });
  progress("admitting with the policies");
  ratio("From a request to its admission", [await measure(), without], "ms", { limit });
}

await benchmark(async () => {
  progress(`medians among ${nodeCount} nodes, with 20 policies against none`);
  decision(1, 1);
  decision(nodeCount, 1);
  decision(nodeCount, 100);
  decision(nodeCount, nodeCount);
  if (!process.env.BENCH_NO_SANDBOX) await onSandbox();
});
