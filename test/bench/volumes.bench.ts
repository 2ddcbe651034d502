import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { claimConditions } from "../../api/reasons/storage.ts";
import { encrypted, patiently, podUnder, startClaimNode } from "../node/support/claim-node.ts";
import { installPackages, prepareHost } from "../node/support/host.ts";
import { eventually } from "../support/wait.ts";
import { median } from "./support/measure.ts";
import { benchmark, figure, progress } from "./support/report.ts";

// fio on raw claims in a guest: whether limits hold, and what encryption and mirrors cost beside a plain volume and
// beside the same stacks made by hand. docs/performance.md has the method.

const [turns, limitSeconds] = process.env.BENCH_TRIAL === undefined ? [25, 4] : [1, 1];
const withinATenth = { least: 0.9, limit: 1.1 };
const stacks = { plain: {}, encrypted, mirrored: { raid: "raid1" } };

const loads = [
  { title: "4 KiB random reads", rw: "randread", blockKiB: 4, parameter: "readIops", limit: 150 },
  { title: "4 KiB random writes", rw: "randwrite", blockKiB: 4, parameter: "writeIops", limit: 80 },
  { title: "64 KiB reads in order", rw: "read", blockKiB: 64, parameter: "readBytesPerSecond", limit: 2 * 2 ** 20 },
  { title: "64 KiB writes in order", rw: "write", blockKiB: 64, parameter: "writeBytesPerSecond", limit: 2 ** 20 },
];
type Load = (typeof loads)[number];

const countsOperations = ({ parameter }: Load) => parameter.endsWith("Iops");
const shown = (load: Load, rate: number) =>
  countsOperations(load) ? `${rate.toFixed(0)} IOPS` : `${(rate / 2 ** 20).toFixed(2)} MiB/s`;

interface Job {
  load: Load;
  stack: string;
  /** It runs beside the job before it. */
  isBeside?: boolean;
}

/** One fio for all the jobs, since its start takes seconds under emulation. Gives each job with its rate. */
async function runFio(node, devices, jobs: Job[], { settings, cgroup = "/sys/fs/cgroup" }) {
  const common = ["thread", "direct=1", "ioengine=libaio", "iodepth=4", "size=16M", "gtod_reduce=1", "disk_util=0"];
  const sections = jobs.flatMap(({ load, stack, isBeside }, at) => [
    `[${at}]\nfilename=${devices[stack]}\nrw=${load.rw}\nbs=${load.blockKiB}k`,
    ...(isBeside ? [] : ["stonewall"]),
  ]);
  const file = join(node.guest.sharedDir, "jobs.fio");
  await writeFile(file, `${["[global]", ...common, ...settings, ...sections].join("\n")}\n`);
  const output = await node.sh(`echo $$ >${cgroup}/cgroup.procs; fio --minimal --eta=never ${file}`);
  const rows = output.match(/^3;.*/gm).map((line) => line.split(";").map(Number));
  assert.equal(rows.length, jobs.length);
  return rows.map((row) => {
    const job = jobs[row[2]];
    const [kibibytes, , , tookMs] = row.slice(job.load.rw.endsWith("read") ? 5 : 46);
    const amount = countsOperations(job.load) ? kibibytes / job.load.blockKiB : kibibytes * 1024;
    return { ...job, rate: (amount / tookMs) * 1000 };
  });
}

/** With each tool's defaults, but for a cheap derivation of the key, which is no part of the data's path. */
async function makeByHand(node) {
  await node.sh(`lvcreate -qyn luks -L 48M data; lvcreate -qyn mirror -L 32M --type raid1 -m 1 data
    echo passphrase >/run/key; crypt="cryptsetup --batch-mode --disable-locks --key-file /run/key"
    $crypt luksFormat --type luks2 --pbkdf pbkdf2 --pbkdf-force-iterations 1000 /dev/data/luks
    $crypt open /dev/data/luks by-hand`);
  return { "encrypted by hand": "/dev/mapper/by-hand", "mirrored by hand": "/dev/data/mirror" };
}

async function measureLimits(node, devices, { cgroup }) {
  const names = Object.keys(stacks);
  const jobs = loads.flatMap((load) => names.map((stack, at) => ({ load, stack, isBeside: at > 0 })));
  const settings = ["time_based", "ramp_time=1", `runtime=${limitSeconds}`];
  const results = await runFio(node, devices, jobs, { settings, cgroup: `${cgroup}/container` });
  for (const { load, stack, rate } of results) {
    const detail = `${shown(load, rate)} against ${shown(load, load.limit)}`;
    figure(`${stack}, ${load.title}, over ${load.parameter}`, rate / load.limit, "times", { ...withinATenth, detail });
  }
}

/** Each turn has a pair side by side, and the next has them the other way round, so that the machine's drift cancels. */
async function measureStacks(node, devices) {
  const order = ["encrypted by hand", "encrypted", "plain", "mirrored", "mirrored by hand"];
  const jobs = loads.flatMap((load) =>
    Array.from({ length: turns }, (_, turn) => (turn % 2 ? order.toReversed() : order))
      .flat()
      .map((stack) => ({ load, stack })),
  );
  const results = await runFio(node, devices, jobs, { settings: ["time_based", "runtime=150ms"] });
  const rates = (load, stack) =>
    results.filter((each) => each.load === load && each.stack === stack).map(({ rate }) => rate);
  for (const stack of ["encrypted", "mirrored"]) {
    for (const load of loads) {
      for (const [other, goal] of Object.entries({ [`${stack} by hand`]: withinATenth, plain: {} })) {
        const ratios = rates(load, stack).map((rate, turn) => rate / rates(load, other)[turn]);
        const detail = [stack, other].map((each) => shown(load, median(rates(load, each)))).join(" against ");
        figure(`${stack}, ${load.title}, against ${other}`, median(ratios), "times", { ...goal, detail });
      }
    }
  }
}

async function report() {
  await installPackages({ fio: "fio" });
  progress(`booting a guest with ${(await prepareHost()).accelerator}`);
  const [node, pod] = [await startClaimNode(2), podUnder("systemd")];
  const limits = Object.fromEntries(loads.map(({ parameter, limit }) => [parameter, String(limit)]));
  const devices = {};
  await node.makeCgroups(pod);
  const make = async ([name, parameters]) => {
    const pv = await node.claim(name, { ...parameters, ...limits }, { size: "32Mi", volumeMode: "Block" });
    devices[name] = await node.attach(pv, pod);
    await node.rig.until(name, ({ status }) => claimConditions.limited.find(status.conditions)?.reason === "Enforced");
  };
  await Promise.all(Object.entries(stacks).map(make));
  // It is no part of the data's path, and would take turns with fio on the guest's one core.
  await node.agent.kill();
  Object.assign(devices, await makeByHand(node));
  await eventually(async () => {
    assert.equal((await node.sh("dmsetup status --target raid")).match(/ AA (\d+)\/\1 idle/g)?.length, 2);
  }, patiently);
  // So that the disks' sparse files have their blocks.
  const filling = Object.keys(devices).map((stack) => ({ load: loads.at(-1), stack }));
  await runFio(node, devices, filling, { settings: [] });

  progress("running fio under the limits");
  await measureLimits(node, devices, pod);
  progress("running fio on each stack in turn");
  await measureStacks(node, devices);
}

await benchmark(report);
