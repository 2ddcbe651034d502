import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { provisioningAnnotations } from "../../api/claim-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { parseQuantity } from "../../api/quantity.ts";
import { claimConditions } from "../../api/reasons/storage.ts";
import { lvmLogicalVolumes, lvmVolumeGroups } from "../../api/resources.ts";
import { whyNoLoopGroups } from "../../cli/sandbox/loop-group.ts";
import { run } from "../../cli/sandbox/run.ts";
import { Informer } from "../../kube/informer.ts";
import { nodes as nodeObjects } from "../../kube/nodes.ts";
import { claims, persistentVolumes, storageClasses } from "../../kube/volume-kinds.ts";
import { startLoopGroup } from "../support/loop-group.ts";
import { loggedScope } from "../support/rig.ts";
import { upSandbox } from "../support/sandbox.ts";
import { groupSpec, thick } from "../support/storage-rig.ts";
import { eventually } from "../support/wait.ts";
import { median, timed } from "./support/measure.ts";
import { benchmark, figure, progress, ratio } from "./support/report.ts";
import { inLanes } from "./support/work-load.ts";

// Claims through a sandbox, against bare lvcreate calls on a like group. The benchmark plays the scheduler's part.

const singles = Number(process.env.BENCH_SINGLES ?? 40);
const burst = Number(process.env.BENCH_CLAIMS ?? 200);
const warmUps = Math.ceil(singles / 4);
const limits = { alone: 1.75, beside: 3 };
const stranded = 1000;
const patience = { timeoutMs: 180_000 };
const [namespace, extentBytes] = ["default", 4 * 2 ** 20];

const numbered = (prefix: string, count: number) => Array.from({ length: count }, (_, at) => `${prefix}-${at}`);

async function prepare() {
  const { client, nodes } = await upSandbox(["--nodes", "1"]);
  const [node] = nodes;
  const { scope } = loggedScope("bench");
  const [allClaims, pvs, volumes] = [claims, persistentVolumes, lvmLogicalVolumes].map(
    (resource) => new Informer(scope, client, resource),
  );
  await Promise.all([allClaims, pvs, volumes].map(({ whenSynced }) => whenSynced));
  const storageClass = { provisioner: csiDriverName, volumeBindingMode: "WaitForFirstConsumer" };
  await client.create(storageClasses, { metadata: { name: "bench" }, ...storageClass });

  const waiting = new Map<string, (outcome: string) => void>();
  const everMade = new Set<string>();
  volumes.onChange((name) => everMade.add(name));
  pvs.onChange((_, pv) => waiting.get(pv?.spec.claimRef.name)?.("made"));
  allClaims.onChange((_, claim) => {
    if (claimConditions.waiting.find(claim?.status?.conditions)?.reason === "Rescheduling")
      waiting.get(claim.metadata.name)?.("handed back");
  });
  return {
    node,
    client,
    volumes,
    everMade,
    freeBytes: async () =>
      Number(parseQuantity((await client.get(lvmVolumeGroups, { name: node.volumeGroup })).status.vgFree)),
    create(name: string, bytes: number) {
      const resources = { requests: { storage: String(bytes) } };
      const spec = { storageClassName: "bench", accessModes: ["ReadWriteOnce"], resources };
      return client.create(claims, { metadata: { namespace, name }, spec });
    },
    /** Chooses the node, and says what came of it. */
    async choose(name: string) {
      const outcome = new Promise<string>((resolve) => waiting.set(name, resolve));
      const annotations = { [provisioningAnnotations.selectedNode]: node.name };
      await client.patch(claims, { namespace, name }, { metadata: { annotations } });
      return outcome;
    },
    bound: (name: string) =>
      eventually(() => assert.equal(allClaims.get(`${namespace}/${name}`)?.status?.phase, "Bound")),
  };
}

async function measureSingles({ create, choose, bound }, prefix: string) {
  const like = await startLoopGroup(prefix);
  const [ours, theirs] = [[], []];
  for (const name of numbered(prefix, warmUps + singles)) {
    const tags = [`volume=${name}`, `uid=${randomUUID()}`].map((tag) => `--addtag=nodeward.dev/${tag}`);
    await create(name, extentBytes);
    theirs.push(await timed(() => like.lvm("lvcreate", "--yes", `--name=${name}`, "--size=4m", ...tags, like.vgName)));
    ours.push(await timed(async () => assert.equal(await choose(name), "made")));
    await bound(name);
  }
  return [ours, theirs].map((times) => median(times.slice(warmUps)));
}

/** Its volumes must neither slow the living, nor stay once they are deleted. */
async function measureBesideDeletedNode(bench) {
  const { client, volumes } = bench;
  const [name, names] = ["deleted", numbered("stranded", stranded)];
  const guarded = () => names.filter((each) => volumes.get(each)?.metadata.finalizers).length;
  await client.create(nodeObjects, { metadata: { name } });
  const blockDeviceSelector = { matchLabels: { use: "data" } };
  await client.create(lvmVolumeGroups, { metadata: { name }, spec: groupSpec(name, name, { blockDeviceSelector }) });
  await inLanes(names, (each) =>
    client.create(lvmLogicalVolumes, { metadata: { name: each }, spec: thick(name, each, "4Mi") }),
  );
  await eventually(() => assert.equal(guarded(), stranded), patience);
  await client.delete(nodeObjects, { name });
  const result = await measureSingles(bench, "beside");
  await inLanes(names, (each) => client.delete(lvmLogicalVolumes, { name: each }));
  await eventually(() => assert.equal(guarded(), 0), patience);
  return result;
}

/** The claims ask for about a third more than there is. Exactly those that fit must get a volume, or even an object. */
async function measureBurst({ node, everMade, freeBytes, create, choose }) {
  const [free, earlier] = [await freeBytes(), everMade.size];
  const bytes = Math.floor(free / (0.75 * burst) / extentBytes) * extentBytes;
  const fitting = Math.min(burst, Math.floor(free / bytes));
  const names = numbered("burst", burst);
  await Promise.all(names.map((name) => create(name, bytes)));
  let outcomes = [];
  const ms = await timed(async () => {
    outcomes = await Promise.all(names.map(choose));
  });
  const env = { ...process.env, LVM_SYSTEM_DIR: node.lvmSystemDir };
  const inLvm = (await run("lvm", ["lvs", "--noheadings", "-o", "lv_name"], { env })).trim().split("\n").length;
  const made = outcomes.filter((outcome) => outcome === "made").length;
  assert.deepEqual([made, inLvm - 2 * (warmUps + singles)], [fitting, fitting]);
  figure(`${burst} claims at once`, ms / 1000, "s", { detail: `${made} made, ${burst - made} handed back` });
  figure("Of those, overbooked", everMade.size - earlier - fitting, "", { limit: 0, least: 0 });
}

await benchmark(async () => {
  const obstacle = whyNoLoopGroups(process.env);
  if (obstacle) throw new Error(obstacle);
  const bench = await prepare();
  progress("making one claim at a time");
  const headline = "One claim, over a bare lvcreate";
  ratio("One claim, median", await measureSingles(bench, "single"), "ms", { limit: limits.alone, headline });
  const beside = await measureBesideDeletedNode(bench);
  ratio(`The same, beside a deleted Node's ${stranded} volumes`, beside, "ms", { limit: limits.beside });
  await measureBurst(bench);
});
