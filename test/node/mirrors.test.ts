import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { open, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { findCondition, isTrue } from "../../api/conditions.ts";
import { mirrorAnnotations } from "../../api/mirrors.ts";
import { timestamp } from "../../api/object.ts";
import { parseQuantity } from "../../api/quantity.ts";
import { startControlPlane, uniqueName } from "../support/control-plane.ts";
import { runHub } from "../support/rig.ts";
import { groupSpec, storageObjects, thick } from "../support/storage-rig.ts";
import { eventually } from "../support/wait.ts";
import { agentPorts, runGuestAgent } from "./support/agent.ts";
import { bootGuest } from "./support/guest.ts";

const mebibyte = 2 ** 20;
const patiently = { timeoutMs: 240_000 };
const redundant = "nodeward.dev/Redundant";
const mirrored = { [mirrorAnnotations.raid]: "raid1" };

// These share one guest, and build on one another. The first disk has two partitions, each larger than the second disk.
describe("mirrors on a real kernel", function () {
  this.bail(true);
  const written = ["thick", "thin"];
  let plane, hub, guest, agent, groups, volumes, snapshots, group, first, second, records, stopFile;
  const sh = (script: string) => guest.run(script, patiently);
  const make = async (spec, annotations = {}) => {
    await volumes.create(spec.actualLVNameOnTheNode, spec, { annotations: { ...mirrored, ...annotations } });
    return volumes.phase(spec.actualLVNameOnTheNode, "Created");
  };
  const allAre = (reason: string) => Promise.all(written.map((name) => volumes.reason(name, reason, redundant)));
  const staleDisksAre = (count: number) =>
    groups.until(
      group,
      (_, { metadata }) => (metadata.annotations[mirrorAnnotations.staleDisks]?.split(",").length ?? 0) === count,
    );
  const readBytes = (device: string, bytes: number) =>
    `dd if=/dev/mapper/data-${device} bs=1M count=${bytes} iflag=direct,count_bytes status=none`;

  /** As a former tenant leaves it, but for the ends of each partition, which are what makes it blank. */
  async function soil(disk, ...atMebibytes: number[]) {
    const file = await open(disk.file, "r+");
    for (const at of atMebibytes) await file.write(Buffer.alloc(200 * mebibyte, 0xa5), 0, undefined, at * mebibyte);
    await file.close();
  }

  /** Appends random blocks to both volumes, and to `records` once both have synced them. It ends at the first error. */
  async function whileWriting(task: (wroteMore: () => Promise<void>) => Promise<void>) {
    await rm(stopFile, { force: true });
    const script = `n=$(($(stat -c %s ${records}) / 4096))
      while [ ! -e ${stopFile} ]; do
        head -c 4096 /dev/urandom >/run/block
        for name in ${written.join(" ")}; do
          dd if=/run/block of=/dev/data/$name bs=4096 seek=$n oflag=direct conv=fsync,nocreat status=none
        done
        cat /run/block >>${records}; n=$((n + 1)); sleep 1
      done; echo stopped`;
    const writer = guest.start(["bash", "-ec", script]);
    const wroteMore = async () => {
      const { length } = await readFile(records);
      await eventually(
        async () => assert.ok((await readFile(records)).length > length + 4096, writer.log()),
        patiently,
      );
    };
    await wroteMore();
    await task(wroteMore);
    await writeFile(stopFile, "");
    await writer.ended;
    assert.equal(writer.log().trim(), "stopped");
  }

  async function assertHoldRecords(...devices: string[]) {
    const expected = await readFile(records);
    const sums = await sh(devices.map((each) => `${readBytes(each, expected.length)} | sha256sum`).join("\n"));
    const sum = `${createHash("sha256").update(expected).digest("hex")}  -`;
    assert.deepEqual(
      sums.split("\n"),
      devices.map(() => sum),
    );
  }

  before(async () => {
    // Of its own, since its volumes have plain names and are left behind.
    plane = await startControlPlane();
    ({ groups, volumes, snapshots } = storageObjects(plane.client, patiently));
    hub = await runHub(plane);
    const disks = [{ serial: "first", sizeBytes: 4096 * mebibyte }, { serial: "second" }];
    guest = await bootGuest({ disks, ports: agentPorts(plane, hub) });
    [first, second] = guest.disks;
    [records, stopFile] = ["records", "stop"].map((name) => join(guest.sharedDir, name));
    await Promise.all([soil(first, 8, 2056), soil(second, 8), writeFile(records, "")]);
    await sh(`printf ',2G\\n,\\n' | sfdisk --label gpt ${await first.path()}`);
    const flags = ["--filesystem-interval", "off", "--works", "off"];
    agent = await runGuestAgent(plane, hub, guest, { flags });
    group = uniqueName("group");
  });
  after(async () => {
    await guest?.stop();
    await hub?.stop();
    await plane?.stop();
  });

  it("makes a mirrored pool and volumes, with no two legs on the partitions of one disk", async () => {
    const thinPools = [{ name: "pool", size: "16Mi", allocationLimit: "400%" }];
    const annotations = { [mirrorAnnotations.thinPools]: "pool" };
    await groups.create(group, groupSpec(agent.node, "data", { blockDeviceSelector: {}, thinPools }), { annotations });
    await groups.until(group, ({ phase, thinPools }) => phase === "Ready" && thinPools?.[0]?.actualSize === "16Mi");
    await Promise.all([
      make(thick(group, "thick", "8Mi")),
      make(thick(group, "raw", "4Mi"), { "nodeward.dev/zero": "true" }),
      make({ ...thick(group, "thin", "16Mi"), type: "Thin", thin: { poolName: "pool" } }),
    ]);
    await allAre("InSync");
    const onSecond = await sh(`lvs --all --noheadings -o lv_name,devices data | grep ${await second.path()}`);
    const names = new Set(onSecond.match(/\w+(?=_rimage)/g));
    assert.deepEqual(names, new Set(["pool_tdata", "pool_tmeta", "raw", "thick"]));
    const free = await sh(`pvs --noheadings --units=b --nosuffix -o pv_free ${await second.path()}`);
    await groups.until(group, (_, { metadata }) => {
      return parseQuantity(metadata.annotations[mirrorAnnotations.room]) === BigInt(free) - BigInt(4 * mebibyte);
    });
  });

  it("shows only zeros in both legs of a raw mirror, also where it has grown", async () => {
    await volumes.patch("raw", { spec: { size: "12Mi" } });
    await volumes.until("raw", ({ phase, actualSize }) => phase === "Created" && actualSize === "12Mi");
    await volumes.reason("raw", "InSync", redundant);
    for (const leg of [0, 1]) await sh(`${readBytes(`raw_rimage_${leg}`, 12 * mebibyte)} | cmp -n 12M - /dev/zero`);
  });

  it("reports the mismatches that a scrub finds, and only there", async () => {
    await sh("dd if=/dev/urandom of=/dev/mapper/data-raw_rimage_1 bs=4096 count=1 oflag=direct conv=fsync status=none");
    // The guest's clock may be a little behind.
    await groups.annotate(group, { [mirrorAnnotations.scrubAfter]: timestamp(Date.now() - 3000) });
    assert.match((await groups.reason(group, "Mismatches", redundant)).message, /^volume raw has legs that differ/);
    for (const name of written)
      await volumes.until(name, ({ conditions }) =>
        /found no mismatches/.test(findCondition(conditions, redundant).message),
      );
    await volumes.delete("raw");
    await volumes.gone("raw");
  });

  it("takes writes while a disk is out, and resyncs the disk when it returns", async () => {
    await whileWriting(async (wroteMore) => {
      await second.pull();
      await allAre("Degraded");
      await wroteMore();
      for (const name of written) assert.ok(isTrue((await volumes.get(name)).status.conditions, "Ready"), name);
      await staleDisksAre(1);
      await second.plug();
      await allAre("InSync");
      await staleDisksAre(0);
    });
    await assertHoldRecords(...written, "thick_rimage_0", "thick_rimage_1");
  });

  it("makes the snapshot of a mirror a mirror", async () => {
    await snapshots.create("copy", { lvmLogicalVolumeName: "thick" });
    await snapshots.phase("copy", "Created");
    await snapshots.reason("copy", "InSync", redundant);
    await assertHoldRecords("copy_rimage_0", "copy_rimage_1");
    await snapshots.delete("copy");
    await snapshots.gone("copy");
  });

  it("never starts on a leg that has missed writes, and starts on the other alone, after a power cut", async () => {
    await second.pull();
    await whileWriting(() => staleDisksAre(1));
    await guest.cutPower();
    await first.pull();
    await second.plug();
    await guest.boot();
    await agent.restart();
    for (const name of written) assert.match((await volumes.reason(name, "Lost")).message, /has missed writes/);
    assert.equal(await sh("dmsetup ls"), "No devices found");

    await second.pull();
    await first.plug();
    for (const name of written)
      await volumes.until(name, ({ conditions }) =>
        ["Ready", "nodeward.dev/Active"].every((type) => isTrue(conditions, type)),
      );
    await allAre("Degraded");
    await assertHoldRecords(...written);
  });

  it("rebuilds onto a new disk by itself under a writer, and that disk alone then has every record", async () => {
    await whileWriting(async (wroteMore) => {
      await guest.addDisk({ serial: "third" });
      await groups.phase(group, "Ready");
      await groups.reason(group, "InSync", redundant);
      await wroteMore();
    });
    await first.pull();
    await allAre("Degraded");
    await assertHoldRecords(...written);
  });
});
