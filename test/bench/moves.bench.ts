import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { provisioningAnnotations } from "../../api/claim-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { volumeMoves } from "../../api/resources.ts";
import { whyNoLoopGroups } from "../../cli/sandbox/loop-group.ts";
import { freePort } from "../../cli/sandbox/ports.ts";
import { run } from "../../cli/sandbox/run.ts";
import { claims, storageClasses } from "../../kube/volume-kinds.ts";
import { startTwoAgents } from "../node/moves/two-agents.ts";
import { scratchDirectory } from "../support/clean-up.ts";
import { upSandbox } from "../support/sandbox.ts";
import { eventually } from "../support/wait.ts";
import { median, residentMiB, timed } from "./support/measure.ts";
import { benchmark, progress, ratio } from "./support/report.ts";

// Thick moves between a sandbox's two agents, against dd through a TLS pipe between the same disks. Then the stop of thin
// moves in a guest, since thin pools need device-mapper. docs/performance.md has the method.

const isTrial = process.env.BENCH_TRIAL !== undefined;
const [thickMiB, thinMiB, samples] = isTrial ? [160, 20, 1] : [2000, 320, 3];
const patiently = { timeoutMs: 600_000 };
const inSeconds = (...times: number[]) => times.map((ms) => ms / 1000);

const bash = (script: string) => run("bash", ["-euo", "pipefail", "-c", script], patiently);

/** Where a plain volume lies on its one disk, as dd's operands in bytes. */
async function placeOf({ vgName, lvmSystemDir }, lvName: string) {
  const columns = "pv_name,pe_start,pvseg_start,vg_extent_size,lv_name";
  const args = [
    "pvs",
    "--segments",
    "--noheadings",
    "--nosuffix",
    "--units=b",
    "-o",
    columns,
    `--select=vg_name=${vgName}`,
  ];
  const rows = (await run("lvm", args, { env: { ...process.env, LVM_SYSTEM_DIR: lvmSystemDir } })).split("\n");
  const [[disk, start, extent, extentBytes], another] = rows
    .map((row) => row.trim().split(/\s+/))
    .filter((row) => row[4] === lvName);
  assert.equal(another, undefined, "the volume is in several pieces");
  return { disk, offset: Number(start) + Number(extent) * Number(extentBytes) };
}

/** With the same cipher, block size and direct I/O as a move. It ends when the last byte is written. */
async function timePipe(dir: string, from, to, mebibytes: number) {
  const port = await freePort();
  const tls = `cert=${dir}/pipe.pem,cafile=${dir}/pipe.pem,commonname=pipe`;
  const socat = `OPENSSL_CONF=${dir}/openssl.cnf socat -b 1048576 -u`;
  const taking = bash(`${socat} OPENSSL-LISTEN:${port},bind=127.0.0.1,reuseaddr,${tls} - |
    dd of=${to.disk} bs=1M seek=${to.offset} iflag=fullblock oflag=direct,seek_bytes conv=notrunc status=none`);
  const listening = new RegExp(`:${port.toString(16).toUpperCase().padStart(4, "0")} \\S+ 0A `);
  await eventually(() => assert.match(readFileSync("/proc/net/tcp", "utf8"), listening));
  const giving = `dd if=${from.disk} bs=1M skip=${from.offset} count=${mebibytes} iflag=direct,skip_bytes status=none |
    ${socat} - OPENSSL:127.0.0.1:${port},${tls}`;
  return timed(() => Promise.all([bash(giving), taking]));
}

async function measureThick() {
  const sandbox = await upSandbox(["--nodes", "2"]);
  const { client } = sandbox;
  const [from, to] = sandbox.nodes;
  const [namespace, dir] = ["default", await scratchDirectory()];
  await bash(`cd ${dir}; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=pipe -keyout key -out cert 2>&1
    cat key cert > pipe.pem
    printf 'openssl_conf=a\\n[a]\\nssl_conf=b\\n[b]\\nsystem_default=c\\n[c]\\nCiphersuites=TLS_AES_128_GCM_SHA256\\n' > openssl.cnf`);
  const thick = { provisioner: csiDriverName, volumeBindingMode: "WaitForFirstConsumer" };
  await client.create(storageClasses, { metadata: { name: "bench" }, ...thick });

  async function once(name: string, mebibytes: number) {
    progress(`a thick volume of ${mebibytes} MiB`);
    const claim = await client.create(claims, {
      metadata: { namespace, name, annotations: { [provisioningAnnotations.selectedNode]: from.name } },
      spec: {
        storageClassName: "bench",
        accessModes: ["ReadWriteOnce"],
        resources: { requests: { storage: `${mebibytes}Mi` } },
      },
    });
    await eventually(async () => assert.equal((await client.get(claims, claim.metadata)).status.phase, "Bound"));
    const source = await placeOf(from, `pvc-${claim.metadata.uid}`);
    await bash(
      `openssl rand ${mebibytes * 2 ** 20} | dd of=${source.disk} bs=1M seek=${source.offset} oflag=seek_bytes conv=notrunc,fsync status=none`,
    );
    // The pipe goes to the extents that the move will get. Its first run makes the disk's file take those blocks.
    const lvm = (...args: string[]) => run("lvm", args, { env: { ...process.env, LVM_SYSTEM_DIR: to.lvmSystemDir } });
    await lvm("lvcreate", "--yes", "--name=pipe", `--size=${mebibytes}m`, to.vgName);
    const target = await placeOf(to, "pipe");
    let pipeMs = 0;
    for (let turn = 0; turn < 2; turn++) {
      pipeMs = await timePipe(dir, source, target, mebibytes);
      await bash(
        `dd if=/dev/zero of=${target.disk} bs=1M seek=${target.offset} count=${mebibytes} oflag=seek_bytes conv=notrunc,fsync status=none`,
      );
    }
    await lvm("lvremove", "--yes", `${to.vgName}/pipe`);

    await client.create(volumeMoves, { metadata: { namespace, name }, spec: { claimName: name, toNode: to.name } });
    await eventually(
      async () => assert.equal((await client.get(volumeMoves, { namespace, name })).status?.phase, "Succeeded"),
      patiently,
    );
    const log = readFileSync(join(sandbox.dir, "logs", `${from.name}.log`), "utf8");
    const passes = log.match(/^\{.*"pass over a moving volume".*$/gm).map((line) => JSON.parse(line));
    const [copy, compare] = passes.slice(
      passes.findLastIndex(({ phase, round }) => phase === "Copying" && round === 1),
    );
    assert.equal(copy.bytes, mebibytes * 2 ** 20);
    const peakMiB = Math.max(
      ...[from, to].map(({ pidFile }) => residentMiB(Number.parseInt(readFileSync(pidFile, "utf8"), 10), "VmHWM")),
    );
    await client.delete(claims, { namespace, name });
    await eventually(async () => assert.equal((await lvm("lvs", "--noheadings", to.vgName)).trim(), ""), patiently);
    return { pipeMs, copyMs: copy.tookMs, compareMs: compare.tookMs, peakMiB };
  }

  const small = await once("small", thickMiB / 10);
  const large = [];
  for (let at = 0; at < samples; at++) large.push(await once(`large-${at}`, thickMiB));
  await sandbox.command("down");
  const [pipeMs, copyMs, compareMs] = ["pipeMs", "copyMs", "compareMs"].map((name) =>
    median(large.map((each) => each[name])),
  );
  ratio(`The bulk copy of ${thickMiB} MiB, against the pipe`, inSeconds(copyMs, pipeMs), "s", { limit: 1.25 });
  ratio("With the comparison that follows it", inSeconds(copyMs + compareMs, pipeMs), "s");
  const peaks = [large.at(-1).peakMiB, small.peakMiB];
  ratio("An agent's most memory, against a tenth of the data", peaks, "MiB", { limit: 1.25 });
}

async function measureThin() {
  const lab = await startTwoAgents({ poolSize: "3Gi" });
  /** From the pod's close of the volume, with 1 MiB unsent, until the move has bound the claim to its whole target. */
  async function stopOf(name: string, mebibytes: number) {
    progress(`a thin volume with ${mebibytes} MiB`);
    const device = await lab.claim(name, "thin", lab.left, { size: `${2 * mebibytes}Mi`, volumeMode: "Block" });
    const write = (count: number, text: string) =>
      lab.run(`dd if=<(yes ${text}) of=${device} bs=1M count=${count} iflag=fullblock oflag=direct status=none`);
    await write(mebibytes, "early");
    const pod = lab.guest.start(["sh", "-c", `exec sleep 100000 < ${device}`]);
    const move = await lab.move(name, lab.right);
    await move.until(({ conditions }) => conditions.some(({ reason }) => reason === "StoppingPods"));
    await write(1, "late");
    return timed(() => Promise.all([pod.kill(), move.reaches("Succeeded")]));
  }
  const [small, large] = [[], []];
  for (let at = 0; at < samples; at++) {
    small.push(await stopOf(`small-${at}`, thinMiB / 10));
    large.push(await stopOf(`large-${at}`, thinMiB));
  }
  const stops = inSeconds(median(large), median(small));
  ratio(`The stop of a thin volume with ${thinMiB} MiB, against a tenth`, stops, "s", { limit: 1.5 });
}

async function report() {
  const obstacle = whyNoLoopGroups(process.env);
  if (obstacle) throw new Error(obstacle);
  const parts = { thick: measureThick, thin: measureThin };
  for (const part of process.env.BENCH_PART ? [parts[process.env.BENCH_PART]] : Object.values(parts)) await part();
}

await benchmark(report);
