import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { resourceOf } from "../../api/object.ts";
import { flags } from "../../cli/sandbox/run.ts";
import { configMaps } from "../../kube/built-in.ts";
import { renderChart } from "../../scripts/chart.ts";
import { scratchDirectory } from "../support/clean-up.ts";
import { agentAccount, startControlPlane, systemNamespace } from "../support/control-plane.ts";
import { runReplica, startService } from "../support/replicas.ts";
import { eventually } from "../support/wait.ts";
import { timed } from "./support/measure.ts";
import { benchmark, figure, progress } from "./support/report.ts";
import { startWatchingFleet } from "./support/watching-fleet.ts";

// What a fleet does to an API server that is killed and comes back: at once, and after longer than the Lease lasts.
// Requests are counted in the API server's audit log, and connections by the kernel.

const size = Number(process.env.BENCH_NODES ?? 500);
const absences = (process.env.BENCH_AWAY_SECONDS ?? "0,30").split(",").map(Number);
assert.ok(
  size > 0 && absences.every((seconds) => seconds >= 0),
  "BENCH_NODES takes one number, BENCH_AWAY_SECONDS some",
);
const patience = { timeoutMs: 300_000, pauseMs: 250 };

/** Gives the API server's flags, and the function that reads when each of the agents' requests came in. */
async function auditAgents() {
  const dir = await scratchDirectory();
  const [policyFile, logFile] = [join(dir, "policy.json"), join(dir, "audit.log")];
  const users = [`system:serviceaccount:${systemNamespace}:${agentAccount}`];
  const rules = [{ level: "Metadata", users, omitStages: ["ResponseStarted", "ResponseComplete"] }];
  writeFileSync(policyFile, JSON.stringify({ apiVersion: "audit.k8s.io/v1", kind: "Policy", rules }));
  return {
    apiServerFlags: flags({ "audit-policy-file": policyFile, "audit-log-path": logFile, "audit-log-maxsize": 10_000 }),
    requestsSince: (sinceMs: number) =>
      [...readFileSync(logFile, "utf8").matchAll(/"requestReceivedTimestamp":"([^"]+)"/g)]
        .map(([, time]) => Date.parse(time))
        .filter((atMs) => atMs >= sinceMs),
  };
}

/** The most that fall within any one second. */
function peakRate(timesMs: number[]): number {
  const sorted = timesMs.toSorted((a, b) => a - b);
  let [first, peak] = [0, 0];
  for (const [last, atMs] of sorted.entries()) {
    while (sorted[first] <= atMs - 1000) first++;
    peak = Math.max(peak, last - first + 1);
  }
  return peak;
}

/** The established ones, from whichever process. */
function connectionsTo(server: string): number {
  const port = Number(new URL(server).port).toString(16).toUpperCase().padStart(4, "0");
  return readFileSync("/proc/net/tcp", "utf8").split(`:${port} 01 `).length - 1;
}

await benchmark(async () => {
  const { apiServerFlags, requestsSince } = await auditAgents();
  const plane = await startControlPlane({ apiServerFlags });
  // It would follow every object, on the cores that are being measured, and nothing here needs it.
  await plane.daemons["kube-controller-manager"].kill();
  for (const object of await renderChart()) {
    if (object.apiVersion.startsWith("flowcontrol.")) await plane.client.create(resourceOf(object, false), object);
  }
  const service = await startService(plane);
  const replicas = [await runReplica(plane, "hub-0"), await runReplica(plane, "hub-1")];
  const said = (msg: string) => replicas.flatMap((replica) => replica.logged(msg)).length;
  await eventually(() => assert.equal(said("hub serving"), 1));

  progress(`starting ${size} agents`);
  const others = connectionsTo(plane.server);
  const fleet = await startWatchingFleet(plane, service.address, size);
  const perAgent = (count: number) => ({ detail: `${(count / size).toFixed(2)} for each of ${size} agents` });
  const connections = () => connectionsTo(plane.server) - others;
  figure("Watches at rest", fleet.watches(), "watches", perAgent(fleet.watches()));
  figure("Connections at rest", connections(), "connections", perAgent(connections()));

  for (const [round, awaySeconds] of absences.entries()) {
    const title = awaySeconds === 0 ? "Restart" : `Away for ${awaySeconds} s`;
    progress(`${title}: resting`);
    // After 30 s every back-off starts afresh.
    await sleep(round === 0 ? 2000 : 31_000);
    const before = { atMs: Date.now(), lost: said("leadership lost"), streams: fleet.streams() };
    let peakConnections = 0;
    const sampling = setInterval(() => {
      peakConnections = Math.max(peakConnections, connections());
    }, 1000).unref();

    progress(`${title}: killing the API server`);
    const awayMs = await timed(async () => {
      await plane.stopApiServer();
      await sleep(awaySeconds * 1000);
      await plane.startApiServer();
    });
    figure(`${title}: from the kill until the API server is ready`, awayMs / 1000, "s");
    const returnMs = await timed(() => eventually(() => assert.equal(fleet.brokenWatches(), 0), patience));
    figure(`${title}: from then until every watch follows`, returnMs / 1000, "s");
    await eventually(() => assert.equal(said("hub serving") - said("leadership lost"), 1), patience);
    const lost = said("leadership lost") - before.lost;
    if (lost > 0)
      await eventually(() => assert.ok(fleet.streams() - before.streams >= size, "streams are missing"), patience);

    // The watches are real only if the agents act on them.
    for (const { spec } of [fleet.works[0], fleet.works.at(-1)]) {
      const { metadata } = spec.workload.manifests[0];
      await plane.client.delete(configMaps, metadata);
      await eventually(async () => assert.ok(await plane.client.get(configMaps, metadata), "not repaired"), patience);
    }
    clearInterval(sampling);
    peakConnections = Math.max(peakConnections, connections());

    const requests = requestsSince(before.atMs);
    const peak = peakRate(requests);
    figure(`${title}: the agents' requests`, requests.length, "requests", perAgent(requests.length));
    figure(`${title}: their peak rate`, peak, "a second", perAgent(peak));
    figure(`${title}: the most connections`, peakConnections, "connections", perAgent(peakConnections));
    const detail = lost === 0 ? "the leader stayed" : "the leader stopped, as it must 10 s after its last renewal";
    figure(`${title}: terms of a leader that ended`, lost, "terms", { detail, ...(awaySeconds === 0 && { limit: 0 }) });
    figure(`${title}: streams to the hub that were opened anew`, fleet.streams() - before.streams, "streams");
  }
});
