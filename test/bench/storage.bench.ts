import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { lvmLogicalVolumes } from "../../api/resources.ts";
import { whyNoLoopGroups } from "../../cli/sandbox/loop-group.ts";
import { run } from "../../cli/sandbox/run.ts";
import { Informer } from "../../kube/informer.ts";
import { startLoopGroup } from "../support/loop-group.ts";
import { loggedScope } from "../support/rig.ts";
import { upSandbox } from "../support/sandbox.ts";
import { thick } from "../support/storage-rig.ts";
import { cpuSeconds, median, residentMiB, timed } from "./support/measure.ts";
import { benchmark, figure, progress, ratio } from "./support/report.ts";

// Volumes through a sandbox, against bare lvcreate calls on a like group. docs/performance.md has the method.

const [warmUps, singles, burst, atRest, losses] = [10, 40, 500, 1000, 5];
const restSeconds = 120;

const numbered = (prefix: string, count: number) => Array.from({ length: count }, (_, at) => `${prefix}-${at}`);

async function prepare() {
  const sandbox = await upSandbox(["--nodes", "1"]);
  const [node] = sandbox.nodes;
  const like = await startLoopGroup("like");
  const informer = new Informer(loggedScope("bench").scope, sandbox.client, lvmLogicalVolumes);
  await informer.whenSynced;
  const waiting = new Map<string, () => void>();
  informer.onChange((name, volume) => waiting.get(`${name} ${volume?.status?.phase}`)?.());
  const reaches = (name: string, phase: string) =>
    new Promise<void>((resolve) => waiting.set(`${name} ${phase}`, resolve));
  return {
    node,
    reaches,
    create: async (name: string) => {
      const spec = thick(node.volumeGroup, name, "4Mi");
      await Promise.all([
        reaches(name, "Created"),
        sandbox.client.create(lvmLogicalVolumes, { metadata: { name }, spec }),
      ]);
    },
    bare: (name: string) => {
      const tags = [`volume=${name}`, `uid=${randomUUID()}`].map((tag) => `--addtag=nodeward.dev/${tag}`);
      return like.lvm("lvcreate", "--yes", `--name=${name}`, "--size=4m", ...tags, like.vgName);
    },
  };
}

async function measure() {
  const { node, reaches, create, bare } = await prepare();
  progress("making one volume at a time");
  const [ours, theirs] = [[], []];
  for (const name of numbered("single", warmUps + singles)) {
    theirs.push(await timed(() => bare(name)));
    ours.push(await timed(() => create(name)));
  }
  const medians = [ours, theirs].map((times) => median(times.slice(warmUps)));
  ratio("One volume, create to Created", medians, "ms", { limit: 2 });

  const names = numbered("burst", burst);
  const allBare = await timed(async () => {
    for (const name of names) await bare(name);
  });
  const all = await timed(() => Promise.all(names.map(create)));
  ratio(`${burst} volumes at once`, [all / 1000, allBare / 1000], "s", { limit: 1.2 });

  await Promise.all(numbered("rest", atRest - burst - warmUps - singles).map(create));
  progress(`resting with ${atRest} volumes`);
  await sleep(10_000);
  const pid = Number.parseInt(readFileSync(node.pidFile, "utf8"), 10);
  const before = cpuSeconds(pid);
  await sleep(restSeconds * 1000);
  const used = cpuSeconds(pid) - before;
  const detail = `${residentMiB(pid).toFixed(0)} MiB`;
  figure(`The agent at rest with ${atRest} volumes`, (100 * used) / restSeconds, "% of a core", { limit: 2, detail });

  const noticed = [];
  for (const name of names.slice(0, losses)) {
    const lost = reaches(name, "Failed");
    const env = { ...process.env, LVM_SYSTEM_DIR: node.lvmSystemDir };
    noticed.push(
      await timed(() => Promise.all([lost, run("lvm", ["lvremove", "--yes", `${node.vgName}/${name}`], { env })])),
    );
  }
  figure(`From lvremove to Lost, slowest of ${losses}`, Math.max(...noticed) / 1000, "s", { limit: 5 });
}

await benchmark(async () => {
  const obstacle = whyNoLoopGroups(process.env);
  if (obstacle) throw new Error(obstacle);
  await measure();
});
