import { csiDriverName } from "../../api/csi-names.ts";
import { nodePools } from "../../api/resources.ts";
import { namespaces } from "../../kube/built-in.ts";
import { nodes } from "../../kube/nodes.ts";
import { claims, persistentVolumes } from "../../kube/volume-kinds.ts";
import { startChromium, startPage } from "../support/browser.ts";
import { itemsPerNode, startLightFleet } from "./support/light-fleet.ts";
import { cpuSeconds, median, residentMiB, timed } from "./support/measure.ts";
import { benchmark, figure, progress } from "./support/report.ts";
import { inLanes } from "./support/work-load.ts";

// `nodeward ui` and Chromium beside a hub with a large fleet of light agents. docs/performance.md gives the method.

const size = Number(process.env.BENCH_NODES ?? 5000);
const goals = { paintMs: 2000, changeMs: 1000 };
const [loads, changes] = [5, 10];
const pools = ["databases", "general"];

const fleet = await startLightFleet({ withWorks: false });
const { plane } = fleet;
const { client } = plane;

function timesRow(name: string, times: number[], limit: number, headline?: string) {
  figure(`${name}, slowest`, Math.max(...times), "ms", {
    limit,
    detail: `median ${median(times).toFixed(0)} ms`,
    ...(headline && size === 5000 && { headline: `5,000 nodes: ${headline}` }),
  });
}

/** As the hub and the controller manager would leave them. */
async function bindClaim(name: string) {
  const [capacity, accessModes] = [{ storage: "1Gi" }, ["ReadWriteOnce"]];
  const { metadata } = await client.create(claims, {
    metadata: { namespace: "shop", name: `data-${name}` },
    spec: { accessModes, resources: { requests: capacity }, volumeName: name },
  });
  const claimRef = { namespace: "shop", name: metadata.name, uid: metadata.uid };
  const csi = { driver: csiDriverName, volumeHandle: name };
  await client.create(persistentVolumes, { metadata: { name }, spec: { accessModes, capacity, claimRef, csi } });
  await client.patch(claims, metadata, { status: { phase: "Bound", capacity } }, { subresource: "status" });
}

async function setUp() {
  for (const tier of pools)
    await client.create(nodePools, { metadata: { name: tier }, spec: { nodeSelector: { matchLabels: { tier } } } });
  await fleet.growTo(size, (node) => {
    const number = Number(node.slice("node-".length));
    return { tier: pools[number % 2], "topology.kubernetes.io/zone": `zone-${number % 3}` };
  });
  await client.create(namespaces, { metadata: { name: "shop" } });
  const volumes = [...fleet.agents.keys()].flatMap((node) =>
    Array.from({ length: itemsPerNode }, (_, at) => `${node}-${at}`),
  );
  progress(`binding ${volumes.length} claims`);
  await inLanes(volumes, bindClaim);
  await fleet.settled();
  fleet.agents.get("node-1").stop();
}

/** Until a frame with the text has been drawn. */
async function painted(page, pattern: RegExp) {
  await page.evaluate(`new Promise((drawn, failed) => {
    setTimeout(() => failed(new Error("the page has only: " + document.body.textContent.slice(0, 2000))), 120000);
    const look = () => (${pattern}.test(document.body?.textContent) ? setTimeout(drawn) : requestAnimationFrame(look));
    requestAnimationFrame(look);
  })`);
}

const total = (count: number) => count.toLocaleString("en");
/** The problem, the nodes' count, and the map. */
const useful = new RegExp(`of ${total(size)} nodes.*node-1.*Disconnected.*Pool databases`);
const whole = new RegExp(`Free space \\d.*of ${total(size * itemsPerNode)} claims`);

function setReady(name: string, status: string) {
  const conditions = [{ type: "Ready", status, lastTransitionTime: new Date().toISOString() }];
  return client.patch(nodes, { name }, { status: { conditions } }, { subresource: "status" });
}

/** From before the write is sent to the API server. Each fault is mended again, which is a change too. */
async function changeTimes(page, whileBroken: (node: string) => RegExp, whileWell: RegExp) {
  const times = [];
  for (let at = 0; at < changes / 2; at++) {
    const node = `node-${2 + ((at * 7919) % (size - 1))}`;
    times.push(await timed(() => setReady(node, "False").then(() => painted(page, whileBroken(node)))));
    times.push(await timed(() => setReady(node, "True").then(() => painted(page, whileWell))));
  }
  return times;
}

await benchmark(async () => {
  figure(`Set-up of ${size} nodes`, (await timed(setUp)) / 1000, "s");
  const { browser } = await startChromium();
  const newPage = () => browser.newPage({ viewport: { width: 1440, height: 900 } });
  let page = await newPage();

  const startedAt = performance.now();
  const sinceStart = () => (performance.now() - startedAt) / 1000;
  const ui = await startPage([
    "--kubeconfig",
    plane.kubeconfig,
    "--hub-address",
    fleet.address,
    "--hub-ca-file",
    plane.caFile,
  ]);
  await page.goto(ui.address);
  await painted(page, useful);
  figure("From the command's start to the first useful paint", sinceStart(), "s");
  await painted(page, whole);
  figure("From the command's start until capacity and claims are there too", sinceStart(), "s");

  async function loadTimes(path: string, ...patterns: RegExp[]) {
    const times = [];
    for (let at = 0; at < loads; at++) {
      await page.close();
      page = await newPage();
      const load = async () => {
        await page.goto(ui.address + path, { waitUntil: "commit" });
        for (const pattern of patterns) await painted(page, pattern);
      };
      times.push(await timed(load));
    }
    return times;
  }

  const mended = /^(?!.*NodeNotReady)/s;
  timesRow(
    "First useful paint of the overview",
    await loadTimes("", useful, whole),
    goals.paintMs,
    "the page's first useful paint",
  );
  const onOverview = await changeTimes(page, (node) => new RegExp(`node ${node}NodeNotReady`), mended);
  timesRow("A change on the overview", onOverview, goals.changeMs, "a change on the page");
  const allClaims = new RegExp(`${total(size * itemsPerNode)} rows`);
  timesRow("First useful paint of the claims", await loadTimes("claims", allClaims), goals.paintMs);
  const onClaims = await changeTimes(page, (node) => new RegExp(`data-${node}-0NodeNotReady`), mended);
  timesRow("A change among the claims", onClaims, goals.changeMs);
  const { pid } = ui.child;
  figure("The command's peak RSS", residentMiB(pid, "VmHWM"), "MiB");
  figure("Its CPU time in all", cpuSeconds(pid), "s");
});
