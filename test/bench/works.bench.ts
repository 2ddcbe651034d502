import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { manifestWorks } from "../../api/resources.ts";
import { run } from "../../cli/sandbox/run.ts";
import { Informer } from "../../kube/informer.ts";
import { testPrograms } from "../support/control-plane.ts";
import { loggedScope } from "../support/rig.ts";
import { upSandbox } from "../support/sandbox.ts";
import { median, residentMiB, slowest, timed } from "./support/measure.ts";
import { benchmark, figure, progress, ratio } from "./support/report.ts";
import { configMaps, inLanes, newWork, watchApplied, writeFloor } from "./support/work-load.ts";

// Works against the floor, on a one-node sandbox. docs/performance.md gives the method.

const singles = 200;
const burst = 1000;
const largest = Number(process.env.BENCH_WORKS ?? 10_000);
const restSeconds = 30;

async function openLab() {
  const sandbox = await upSandbox(["--nodes", "1"]);
  const { scope, stop } = loggedScope("bench");
  const [{ workNamespace, pidFile }] = sandbox.nodes;
  const { client } = sandbox;
  const whenApplied = await watchApplied(scope, client, workNamespace);
  const works = (count: number) => Array.from({ length: count }, () => newWork(workNamespace));
  return {
    sandbox,
    scope,
    client,
    agentMiB: () => residentMiB(Number.parseInt(readFileSync(pidFile, "utf8"), 10)),
    close: () => stop().then(() => sandbox.command("down")),
    /** Creates the works, 16 at a time, and gives the time until all are seen Applied. */
    apply(count: number, write = (work) => client.create(manifestWorks, work)) {
      const batch = works(count);
      return timed(() => Promise.all([...batch.map(whenApplied), inLanes(batch, write)]));
    },
    /** Only the hub and the agent use service accounts here, so this counts their requests, watches included. */
    async requests() {
      const metrics = await run((await testPrograms()).kubectl, [
        "--kubeconfig",
        sandbox.kubeconfig,
        "get",
        "--raw",
        "/metrics",
      ]);
      return Number(
        /^apiserver_flowcontrol_dispatched_requests_total\{flow_schema="service-accounts".* (\S+)$/m.exec(metrics)[1],
      );
    },
  };
}

/** The median of works made one at a time, after as many again to warm up. */
async function oneAtATime(apply: () => Promise<number>) {
  const times = [];
  for (let count = 0; count < 2 * singles; count++) {
    times.push(await apply());
    await sleep(20);
  }
  return median(times.slice(singles));
}

async function driftRepairs({ scope, client, sandbox }) {
  const { items } = await client.list(manifestWorks, { namespace: sandbox.nodes[0].workNamespace });
  const times = [];
  for (const work of items.slice(0, 50)) {
    const [{ metadata, data }] = work.spec.workload.manifests;
    const watching = scope.child();
    const selection = { namespace: "default", fieldSelector: `metadata.name=${metadata.name}` };
    const informer = new Informer(watching, client, configMaps, { selection });
    await informer.whenSynced;
    const repaired = new Promise((resolve) => {
      informer.onChange((_, now, before) => before && now.data.payload === data.payload && resolve(undefined));
    });
    times.push(
      await timed(() => Promise.all([repaired, client.patch(configMaps, metadata, { data: { payload: "drift" } })])),
    );
    await watching.close();
  }
  return times;
}

/** The hub and the agent are stopped, so that they take nothing from the floor. */
async function measureFloor() {
  const lab = await openLab();
  await Promise.all(["hub", "node-1"].map((name) => lab.sandbox.command("stop", name)));
  const burstMs = await lab.apply(burst, (work) => writeFloor(lab.client, work, false));
  const singleMs = await oneAtATime(() => lab.apply(1, (work) => writeFloor(lab.client, work, true)));
  await lab.close();
  return { burstMs, singleMs };
}

await benchmark(async () => {
  progress("timing the floor");
  const floor = await measureFloor();
  const lab = await openLab();
  await sleep(5000);
  figure("Agent RSS, empty", lab.agentMiB(), "MiB", { limit: 75, headline: "Agent RSS, empty" });

  const before = await lab.requests();
  const seconds = [await lab.apply(burst), floor.burstMs].map((ms) => ms / 1000);
  ratio("1,000 works at once", seconds, "s", { limit: 1.6, headline: "1,000 works, over the floor" });
  figure("Agent RSS as the burst ends", lab.agentMiB(), "MiB", {
    limit: 105,
    headline: "Agent RSS as that burst ends",
  });
  await sleep(2000);
  const after = await lab.requests();
  figure("API requests per work, its creation included", (after - before) / burst + 1, "");
  await sleep(restSeconds * 1000);
  figure(`API requests in ${restSeconds} s at rest`, (await lab.requests()) - after, "");
  figure("Agent RSS at rest with those works", lab.agentMiB(), "MiB");
  const singleMs = await oneAtATime(() => lab.apply(1));
  ratio("One work, median", [singleMs, floor.singleMs], "ms", { limit: 1.5, headline: "One work, over the floor" });
  const repairs = await driftRepairs(lab);
  figure("Drift repair, median of 50", median(repairs), "ms", { detail: slowest(repairs, "ms") });
  await lab.close();

  if (largest > 0) {
    const large = await openLab();
    progress(`applying ${largest} works`);
    const ms = await large.apply(largest);
    const detail = `agent RSS ${large.agentMiB().toFixed(0)} MiB`;
    figure(`${largest.toLocaleString("en")} works at once`, ms / 1000, "s", { detail });
  }
});
