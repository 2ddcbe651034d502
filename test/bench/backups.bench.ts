import { rm, writeFile } from "node:fs/promises";
import { whyNoLoopGroups } from "../../cli/sandbox/loop-group.ts";
import { run } from "../../cli/sandbox/run.ts";
import { mebibyte, startBackupRig } from "../agent/backups/rig.ts";
import { guestWithBackups } from "../node/backup-rig.ts";
import { median, residentMiB, timed } from "./support/measure.ts";
import { benchmark, figure, progress, ratio } from "./support/report.ts";

// The agent's backups against bare restic, on the same data and store. docs/performance.md has the method.

const dataMiB = Number(process.env.BENCH_MIB ?? 600);
const rounds = Number(process.env.BENCH_ROUNDS ?? 4);
const fileKiB = 512;
const unlimited = { backupBytesPerSecond: Number.POSITIVE_INFINITY, restoreBytesPerSecond: Number.POSITIVE_INFINITY };

/** Text that compresses to three quarters, and never repeats. */
const noise = (bytes: number) => `base64 -w0 /dev/urandom | head -c ${bytes}`;

async function makeTree(rig, name: string, mebibytes: number) {
  await rig.volumes.make(name, (mebibytes * 1.25 + 64) * mebibyte, { content: "ext4" });
  const folders = Math.ceil(mebibytes / 25);
  const files = `${noise(Math.floor((mebibytes * mebibyte) / folders))} | split -b ${fileKiB}K`;
  await rig.volumes.inside(name, `for n in $(seq ${folders}); do mkdir $n; (cd $n; ${files}); done`);
}

/** Bare restic's environment, as shell text. */
function exportsFor(rig, repository) {
  const env = { ...rig.envFor(repository), RESTIC_CACHE_DIR: `${rig.dir}/cache` };
  return `export ${Object.entries(env)
    .map(([name, value]) => `${name}='${String(value)}'`)
    .join(" ")}`;
}

async function discard(rig, ...repositories) {
  for (const { id } of repositories)
    for (const { key } of await rig.bucket.list(`${id}/`)) await rig.bucket.remove(key);
}

/** Both sides mount, format and sync within their time, and start with no cache of restic's. */
const ways = {
  files: {
    backUp: (rig, env) => rig.volumes.inside("files", `${env}; restic -q backup .`),
    async restore(rig, env, sizeBytes) {
      await rig.volumes.make("bare", sizeBytes, { content: "ext4" });
      await rig.volumes.inside("bare", `${env}; restic -q restore latest --sparse --target .; sync -f .`);
    },
  },
  device: {
    backUp: (rig, env) => rig.volumes.onDevice("device", `${env}; restic -q backup --stdin < "$0"`),
    async restore(rig, env, sizeBytes) {
      await rig.volumes.make("bare", sizeBytes);
      await rig.volumes.onDevice("bare", `${env}; restic dump latest /stdin > "$0"; sync "$0"`);
    },
  },
};

async function compare(rig, name: keyof typeof ways) {
  const times = { backup: [], bareBackup: [], restore: [], bareRestore: [] };
  const block = name === "device";
  const settled = async (action) => {
    await rm(`${rig.dir}/cache`, { recursive: true, force: true });
    await run("sync", ["--file-system", rig.dir], { timeoutMs: 600_000 });
    return timed(action);
  };
  for (let round = 0; round < rounds; round++) {
    progress(`${name}, round ${round + 1} of ${rounds}`);
    const [ours, bare] = [await rig.repository(), await rig.repository()];
    const env = exportsFor(rig, bare);
    let backup;
    // Whichever goes second meets the memory that the first has used.
    const inTurn = async (...steps) => {
      for (const step of round % 2 ? steps.toReversed() : steps) await step();
    };
    await inTurn(
      async () => times.bareBackup.push(await settled(() => ways[name].backUp(rig, env))),
      async () => times.backup.push(await settled(async () => (backup = await rig.backUp(name, ours, { block })))),
    );
    const sizeBytes = Number(backup.volumeBytes);
    await inTurn(
      async () => {
        times.bareRestore.push(await settled(() => ways[name].restore(rig, env, sizeBytes)));
        await rm(rig.volumes.fileOf("bare"));
      },
      async () => {
        const target = await rig.volumes.make(`${name}-${round}`, sizeBytes, { incomplete: true, thin: true });
        times.restore.push(await settled(() => rig.restore(target, backup)));
        await assertSame(rig, name, target);
        await rm(rig.volumes.fileOf(target));
      },
    );
    await discard(rig, ours, bare);
  }
  const row = (what: string, ...sides: number[][]) => {
    const title = `${what} of ${dataMiB} MiB, as ${name === "files" ? "files" : "a raw device"}`;
    const seconds = sides.map((side) => median(side) / 1000);
    ratio(title, seconds, "s", { limit: 1.25 });
  };
  row("First backup", times.backup, times.bareBackup);
  row("Restore", times.restore, times.bareRestore);
}

async function assertSame(rig, name: string, target: string) {
  const sumOf = (id: string) =>
    name === "files"
      ? rig.volumes.inside(id, "find . -type f | sort | xargs cat | cksum")
      : run("sh", ["-c", 'cksum < "$0"', rig.volumes.fileOf(id)], { timeoutMs: 600_000 });
  if ((await sumOf(name)) !== (await sumOf(target))) throw new Error(`the restore of ${name} differs from it`);
}

/** Counts what the store gains, and not what restic reports. */
async function smallChange(rig) {
  const repository = await rig.repository();
  const stored = async () =>
    (await rig.bucket.list(`${repository.id}/`)).reduce((sum, each) => sum + each.sizeBytes, 0);
  await rig.backUp("files", repository);
  const first = await stored();
  const rewrite = `while read -r file; do ${noise(fileKiB * 1024)} > "$file"; done`;
  await rig.volumes.inside("files", `find . -type f | sort | awk 'NR % 100 == 1' | ${rewrite}`);
  await rig.backUp("files", repository);
  const added = (await stored()) - first;
  await discard(rig, repository);
  const detail = `${(added / mebibyte).toFixed(1)} of ${(first / mebibyte).toFixed(0)} MiB`;
  figure("Sent after 1% of the files changed", (100 * added) / first, "%", { limit: 3, detail });
}

async function memory(rig) {
  await makeTree(rig, "tenth", dataMiB / 10);
  const peaks = [];
  for (const name of ["tenth", "files"]) {
    const { pid } = await rig.forkAgent(unlimited);
    // Resets the peak, which so far is that of compiling the sources.
    await writeFile(`/proc/${pid}/clear_refs`, "5");
    const repository = await rig.repository();
    for (const block of [false, true]) {
      const backup = await rig.backUp(name, repository, { block });
      const target = `${name}-${backup.content}`;
      await rig.restore(await rig.volumes.make(target, Number(backup.volumeBytes), { incomplete: true }), backup);
      await rm(rig.volumes.fileOf(target));
    }
    peaks.push(residentMiB(pid, "VmHWM"));
    rig.hub.withdrawAll();
    await discard(rig, repository);
  }
  ratio("The agent's peak RSS, against a tenth of the data", peaks.toReversed(), "MiB", { limit: 1.2 });
}

/** Writes and syncs without a break, and prints the longest that one round took. */
const writer = `
  const fs = require("node:fs"), [, path, stop] = process.argv, file = fs.openSync(path, "w"), block = Buffer.alloc(8192, 1);
  let longest = 0;
  console.log("writing");
  for (let round = 0; !fs.existsSync(stop); round++) {
    const startedAt = performance.now();
    fs.writeSync(file, block, 0, block.length, (round % 64) * block.length);
    fs.fdatasyncSync(file);
    longest = Math.max(longest, performance.now() - startedAt);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
  }
  console.log(longest);`;

async function pauses() {
  progress("booting a guest");
  const rig = await guestWithBackups();
  for (const [name, parameters] of Object.entries({ thin: { thinPool: "pool" }, thick: {} })) {
    await rig.addClaim(name, parameters, { size: "64Mi" });
    const { path } = await rig.attach(name);
    const writing = rig.guest.start([process.execPath, "-e", writer, `${path}/log`, `/run/stop-${name}`]);
    await rig.until(() => writing.log().includes("writing") || Promise.reject(new Error(writing.log())));
    await rig.startBackup(name, name);
    await rig.succeeded(name);
    await rig.sh(`touch /run/stop-${name}`);
    await writing.ended;
    const longestMs = Number(writing.log().trim().split("\n").at(-1));
    figure(`Longest write during a backup, ${name}, in QEMU`, longestMs, "ms", { limit: 1000 });
  }
}

async function onHost() {
  const rig = await startBackupRig({ timeoutMs: 3_600_000 });
  progress("making the data");
  await makeTree(rig, "files", dataMiB);
  await rig.volumes.onDevice(
    await rig.volumes.make("device", dataMiB * mebibyte),
    `${noise(dataMiB * mebibyte)} > "$0"`,
  );
  await memory(rig);
  await rig.forkAgent(unlimited);
  await compare(rig, "files");
  await compare(rig, "device");
  await smallChange(rig);
  await rig.stopAgent();
}

await benchmark(async () => {
  const obstacle = whyNoLoopGroups(process.env);
  if (obstacle) throw new Error(obstacle);
  if (dataMiB > 0) await onHost();
  if (process.env.BENCH_GUEST !== "0") await pauses();
});
