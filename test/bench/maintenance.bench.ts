import assert from "node:assert/strict";
import { phaseOf } from "../../api/maintenance.ts";
import { isDeleting } from "../../api/object.ts";
import { maintenanceOperatorConfigs, nodeMaintenances } from "../../api/resources.ts";
import { createNode, systemNamespace } from "../../cli/sandbox/cluster.ts";
import { Informer } from "../../kube/informer.ts";
import { loggedScope } from "../support/rig.ts";
import { upSandbox } from "../support/sandbox.ts";
import { eventually } from "../support/wait.ts";
import { median, percentile } from "./support/measure.ts";
import { benchmark, figure, progress } from "./support/report.ts";
import { inLanes } from "./support/work-load.ts";

// How soon a requestor sees Ready, on a one-node sandbox. docs/performance.md gives the method.

const warmUps = 5;
const runs = 50;
const longQueue = 200;
const limitMs = { idleMedian: 100, slowest: 500 };
const namespace = "default";

async function openLab() {
  const { client, nodes } = await upSandbox(["--nodes", "1"]);
  const spare = Array.from({ length: longQueue + 1 }, (_, at) => `spare-${at}`);
  await inLanes(spare, (name) => createNode(client, name));
  const requests = new Informer(loggedScope("bench").scope, client, nodeMaintenances);
  await requests.whenSynced;
  let made = 0;
  const lab = {
    enrolled: nodes[0].name,
    spare,
    allow: (maxParallelOperations: number) =>
      client.apply(
        maintenanceOperatorConfigs,
        { metadata: { namespace: systemNamespace, name: "default" }, spec: { maxParallelOperations } },
        { fieldManager: "bench" },
      ),
    request: (nodeName: string) =>
      client.create(nodeMaintenances, {
        metadata: { namespace, name: `request-${made++}` },
        spec: { nodeName, requestorID: "bench.nodeward.dev", drainSpec: {} },
      }),
    remove: ({ metadata: { name } }) => client.delete(nodeMaintenances, { namespace, name }),
    /** Returns when there are this many requests, and the hub has answered each. */
    settled: (count: number) =>
      eventually(() =>
        assert.deepEqual(
          [...requests.values()].map(({ status }) => !!status),
          Array(count).fill(true),
        ),
      ),
    /** Gives the next request that turns Ready, and how long after the start of `act` the watch showed that. */
    async nextReady(act: () => Promise<unknown>) {
      let stop = () => {};
      const ready = new Promise((resolve) => {
        stop = requests.onChange((_, now, before) => {
          if (now && before && !isDeleting(now) && phaseOf(now) === "Ready" && phaseOf(before) !== "Ready")
            resolve(now);
        });
      });
      const startedAt = performance.now();
      const [request] = await Promise.all([ready, act()]);
      stop();
      return { request, ms: performance.now() - startedAt };
    },
    async clear() {
      const all = [...requests.values()];
      await inLanes(
        all.filter((each) => phaseOf(each) === "Pending"),
        lab.remove,
      );
      await inLanes(all, lab.remove);
      await lab.settled(0);
    },
  };
  return lab;
}

async function repeated(once: () => Promise<number>) {
  const times: number[] = [];
  for (let run = 0; run < warmUps + runs; run++) times.push(await once());
  return times.slice(warmUps);
}

/** There is a free slot. The queued requests are all for another node, which a first request holds. */
async function idleNode(lab, queued: number) {
  await lab.allow(2);
  await lab.nextReady(() => lab.request(lab.spare[0]));
  await inLanes(Array(queued).fill(lab.spare[0]), lab.request);
  const times = await repeated(async () => {
    await lab.settled(queued + 1);
    const { request, ms } = await lab.nextReady(() => lab.request(lab.enrolled));
    await lab.remove(request);
    return ms;
  });
  await lab.clear();
  return times;
}

/** There is one slot, each request is for a node of its own, and a node that is given back is asked for again. */
async function freedSlot(lab, queued: number) {
  await lab.allow(1);
  let { request: holder } = await lab.nextReady(() => lab.request(lab.enrolled));
  await inLanes(lab.spare.slice(0, queued), lab.request);
  const times = await repeated(async () => {
    await lab.settled(queued + 1);
    const { request, ms } = await lab.nextReady(() => lab.remove(holder));
    await lab.request(holder.spec.nodeName);
    holder = request;
    return ms;
  });
  await lab.settled(queued + 1);
  await lab.clear();
  return times;
}

await benchmark(async () => {
  const lab = await openLab();
  const cases = [
    ["A request for an idle node", idleNode, 0],
    ["A request for an idle node", idleNode, longQueue],
    ["The deletion of the slot's holder", freedSlot, 1],
    ["The deletion of the slot's holder", freedSlot, longQueue],
  ] as const;
  for (const [title, measure, queued] of cases) {
    const name = `${title}, with ${queued} queued`;
    progress(name);
    const times = await measure(lab, queued);
    const goal = queued === 0 && { limit: limitMs.idleMedian, headline: "Idle node to maintenance Ready" };
    figure(`${name}: median`, median(times), "ms", { ...goal });
    figure(`${name}: 95th percentile`, percentile(times, 95), "ms");
    figure(`${name}: slowest`, Math.max(...times), "ms", { limit: limitMs.slowest });
  }
});
