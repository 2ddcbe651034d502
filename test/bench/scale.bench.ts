import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { manifestWorks } from "../../api/resources.ts";
import { run } from "../../cli/sandbox/run.ts";
import { statusCaller } from "../support/status-caller.ts";
import { itemsPerNode, startLightFleet } from "./support/light-fleet.ts";
import { cpuSeconds, median, percentile, residentMiB, stolenSeconds, timed, timedInTurn } from "./support/measure.ts";
import { benchmark, figure, progress } from "./support/report.ts";

// One hub with a large fleet of light agents. docs/performance.md gives the method.

const sizes = (process.env.BENCH_NODES ?? "500,5000").split(",").map(Number);
const restSeconds = 60;
const [warmUps, samples] = [50, 500];
const goals = { rssMiB: 750, cpuPercent: 5, restartSeconds: 45, changeMs: 50, queryRatio: 1.3, floodPerSecond: 500 };

const fleet = await startLightFleet();
const { plane, hub, agents } = fleet;
/** Spread over the fleet, and never the first two, which are the ones that misbehave. */
const sampledNodes = () =>
  Array.from({ length: warmUps + samples }, (_, sample) => `node-${3 + ((sample * 7919) % (agents.size - 2))}`);

function row(measure: string, value: number, unit: string, { headline = "", ...more } = {}) {
  const size = `${agents.size.toLocaleString("en")} nodes`;
  figure(`${size}: ${measure}`, value, unit, {
    ...more,
    ...(headline && agents.size === 5000 && { headline: `${size}: ${headline}` }),
  });
}

/** Gives the p99. */
function latencyRow(name: string, all: number[], limit?: number) {
  const times = all.slice(warmUps);
  row(`${name}, p99`, percentile(times, 99), "ms", { limit, detail: `median ${median(times).toFixed(1)} ms` });
  return percentile(times, 99);
}

const keyExchange = () => agents.get("node-1").keyExchange;
let changes = 0;

function annotate(node: string, change: string) {
  return plane.client.patch(
    manifestWorks,
    { name: "work-0", namespace: node },
    { metadata: { annotations: { change } } },
  );
}

/** The hub cannot have seen the change before it was sent, so this is an upper bound on the hub's share. */
function change(node: string) {
  const value = String(++changes);
  let deadline: NodeJS.Timeout;
  return new Promise((resolve, reject) => {
    deadline = setTimeout(() => reject(new Error(`a change never reached ${node}`)), 60_000);
    agents.get(node).onItem = ({ annotations }) => annotations.change === value && resolve(undefined);
    annotate(node, value).catch(reject);
  }).finally(() => clearTimeout(deadline));
}

const changeTimes = () => timedInTurn(sampledNodes().map((node) => () => change(node)));

async function measureRest() {
  progress("resting");
  await sleep(15_000);
  const [writesBefore, streams, cpu] = [await fleet.writes(), fleet.streams(), cpuSeconds(hub.pid)];
  await sleep(restSeconds * 1000);
  const cpuPercent = ((cpuSeconds(hub.pid) - cpu) / restSeconds) * 100;
  assert.equal(fleet.streams(), streams, "an agent lost its stream at rest");
  row("CPU at rest", cpuPercent, "% of a core", { limit: goals.cpuPercent });
  row("API writes at rest", (await fleet.writes()) - writesBefore, "", { limit: 0 });
  const peak = residentMiB(hub.pid, "VmHWM");
  const detail = `${residentMiB(hub.pid).toFixed(0)} MiB at rest`;
  row("peak RSS", peak, "MiB", { limit: goals.rssMiB, detail, headline: "the hub's peak RSS" });
  return { "CPU at rest": cpuPercent, "peak RSS": peak };
}

async function restart(goal = {}) {
  progress("restarting the hub");
  await fleet.killHub();
  const seconds = (await timed(() => fleet.startHub().then(fleet.settled))) / 1000;
  const cpu = cpuSeconds(hub.pid);
  const detail = `${cpu.toFixed(0)} s of the hub's CPU, with ${keyExchange()}`;
  row(`from a hub's start until all are in sync, with ${keyExchange()}`, seconds, "s", { ...goal, detail });
  return { seconds, cpu };
}

async function measureRestart() {
  const writesBefore = await fleet.writes();
  const headline = "from a killed hub's start to all in sync";
  const { seconds, cpu } = await restart({ limit: goals.restartSeconds, headline });
  // Long enough for the hub to get the Lease, and then to give up waiting for agents.
  await sleep(Math.max(5, Math.max(30, agents.size * 0.04) + 20 - seconds) * 1000);
  row("API writes because of the restart", (await fleet.writes()) - writesBefore, "", { limit: 0 });
  return { "CPU of a restart": cpu };
}

async function measureLatency() {
  latencyRow("a change reaches its agent", await changeTimes(), goals.changeMs);
  const question = {
    plane: { caFile: plane.caFile, token: plane.token },
    hub: { address: fleet.address },
    certificate: await plane.issueCertificate(),
    nodes: sampledNodes(),
    expected: itemsPerNode,
  };
  const program = fileURLToPath(new URL("support/query-times.ts", import.meta.url));
  const args = ["--import=tsx", program, await plane.writeFile(JSON.stringify(question))];
  const [queries, floor] = JSON.parse(await run(process.execPath, args, { timeoutMs: 120_000 }));
  const [ours, idle] = [latencyRow("one node's works", queries), latencyRow("a server that does nothing", floor)];
  row("the query's p99 over that server's", ours / idle, "times", {
    limit: goals.queryRatio,
    detail: `${ours.toFixed(1)} ms against ${idle.toFixed(1)} ms`,
    headline: "a query's p99, over an idle server's",
  });
}

/** The agent is sent 50 MiB, and the watcher the whole fleet and then all that the flood changes. */
async function measureBadNeighbours() {
  const status = await statusCaller(plane, fleet);
  const flooding = new AbortController();
  const before = residentMiB(hub.pid);
  agents.get("node-2").stall();
  status.watch().call.pause();
  for (let count = 0; count < 500; count++) await annotate("node-2", String(count).padEnd(100 * 1024, "."));
  row("items kept for a stalled agent after 500 changes", await fleet.unsentItems(), "", { least: 1, limit: 1 });
  latencyRow("a change, beside that agent and a stalled watcher", await changeTimes(), goals.changeMs);

  const sent = agents.get("node-1").flood(flooding.signal);
  latencyRow("a change, beside those two and an agent that floods", await changeTimes());
  const [sentBefore, seconds] = [sent(), 10];
  await sleep(seconds * 1000);
  const rate = (sent() - sentBefore) / seconds;
  row("the flood's messages after its burst", rate, "a second", { limit: goals.floodPerSecond });
  const rss = residentMiB(hub.pid);
  row("RSS beside all three", rss, "MiB", { limit: goals.rssMiB, detail: `${(rss - before).toFixed(0)} MiB more` });
  flooding.abort();
  await status.stop();
}

await benchmark(async () => {
  const stolenBefore = stolenSeconds();
  let first: { size: number; costs: Record<string, number> };
  for (const size of sizes) {
    const setUpMs = await timed(() => fleet.growTo(size));
    row("set-up", setUpMs / 1000, "s", { detail: `peak RSS ${residentMiB(hub.pid, "VmHWM").toFixed(0)} MiB` });
    const costs = { ...(await measureRestart()), ...(await measureRest()) };
    await measureLatency();
    for (const [name, earlier] of Object.entries(first?.costs ?? {})) {
      row(`growth of ${name} from ${first.size}`, costs[name] / earlier, "times", { limit: size / first.size });
    }
    first ??= { size, costs };
  }
  await measureBadNeighbours();
  // The images have OpenSSL's own default, which a host's configuration may replace with a costlier group.
  if (keyExchange() !== "X25519") {
    fleet.offerOnly("X25519");
    await restart();
    row("peak RSS in that restart", residentMiB(hub.pid, "VmHWM"), "MiB");
  }
  row("CPU time that the hypervisor withheld during the run", stolenSeconds() - stolenBefore, "s");
});
