import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { open } from "node:fs/promises";
import { findCondition } from "../../../api/conditions.ts";
import { annotations } from "../../../api/names.ts";
import { storageAnnotations } from "../../../api/storage-names.ts";
import { sharedControlPlane, uniqueName } from "../../support/control-plane.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { runHub } from "../../support/rig.ts";
import { startStorageNode, storageObjects, thick } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";

const extentBytes = 4 * 2 ** 20;

// What needs device-mapper, a cut above all, is in test/node/snapshots.test.ts.
describe("thick copies, incomplete volumes and fences", () => {
  needsRoot();
  let hub, node, volumes, snapshots, name;

  /** Reads the volume's extents from the disk, after writing `data` to them if that is given. */
  async function contents(lvName: string, data?: Buffer) {
    const options = ["--units=b", "--nosuffix", "--noheadings", "--sort=seg_start_pe", `--select=lv_name=${lvName}`];
    const rows = await node.group.lvm("pvs", ...options, "-o", "pe_start,pvseg_start,pvseg_size,seg_start_pe");
    const disk = await open(node.disks[0].path, "r+");
    const parts = [];
    for (const row of rows.trim().split("\n")) {
      const [dataStart, first, count, place] = row.trim().split(/\s+/).map(Number);
      const [at, length] = [dataStart + first * extentBytes, count * extentBytes];
      if (data) await disk.write(data, place * extentBytes, length, at);
      parts.push((await disk.read(Buffer.alloc(length), 0, length, at)).buffer);
    }
    await disk.sync();
    await disk.close();
    return Buffer.concat(parts);
  }
  const create = (as, size, more = {}, given = {}) =>
    volumes.create(as, thick(node.group.name, as, size, more), { annotations: given });
  const made = (as, ...rest) => create(as, ...rest).then(() => volumes.phase(as, "Created"));
  const orphan = () =>
    eventually(async () => {
      const found = (await node.status()).orphans?.find((each) => each.name === name);
      assert.ok(found);
      return found;
    });

  before(async () => {
    const plane = await sharedControlPlane();
    ({ volumes, snapshots } = storageObjects(plane.client));
    hub = await runHub(plane);
    node = await startStorageNode(plane, hub);
  });
  beforeEach(() => {
    name = uniqueName("vol");
  });
  after(async () => {
    await node?.stop();
    await hub?.stop();
  });

  it("keeps a snapshot beyond its origin, and restores it into a larger volume whose rest is zeros", async () => {
    // The origin's second extent lies before its first, and the free space holds a former tenant's bytes.
    await made(`${name}-gap`, "4Mi");
    await made(name, "4Mi");
    await made(`${name}-former`, "24Mi");
    await contents(`${name}-former`, randomBytes(6 * extentBytes));
    await volumes.delete(`${name}-gap`).then(() => volumes.gone(`${name}-gap`));
    await node.group.lvm("lvextend", "--extents=+1", `${node.group.vgName}/${name}`, `${node.disks[0].path}:0-0`);
    await volumes.delete(`${name}-former`).then(() => volumes.gone(`${name}-former`));
    const data = await contents(name, randomBytes(2 * extentBytes));

    const startedAt = Date.now();
    await snapshots.create(`${name}-monday`, { lvmLogicalVolumeName: name });
    const { metadata, status } = await snapshots.phase(`${name}-monday`, "Created");
    const cutAt = Date.parse(metadata.annotations[storageAnnotations.cutAt]);
    assert.ok(cutAt > startedAt - 1000 && cutAt <= Date.now(), metadata.annotations[storageAnnotations.cutAt]);
    assert.deepEqual([status.size, status.actualLVNameOnTheNode], ["8Mi", name]);
    assert.match((await node.lvs())[`${name}-monday`].lv_attr, /^-r/);

    await volumes.delete(name).then(() => volumes.gone(name));
    await made(`${name}-back`, "16Mi", { source: { kind: "LVMLogicalVolumeSnapshot", name: `${name}-monday` } });
    assert.ok((await contents(`${name}-back`)).equals(Buffer.concat([data, Buffer.alloc(2 * extentBytes)])));
  });

  it("finishes a clone that its agent was stopped in, before the source's deletion goes ahead", async () => {
    await made(name, "8Mi");
    const data = await contents(name, randomBytes(2 * extentBytes));
    const fault = await node.wrapper.fault(
      "lvchange",
      'case "$*" in *deltag=nodeward.dev/incomplete*) exit 5;; esac; lvm "$@"',
    );
    await create(`${name}-clone`, "8Mi", { source: { kind: "LVMLogicalVolume", name } });
    await volumes.reason(`${name}-clone`, "CopyFailed");
    await volumes.delete(name);
    assert.match((await volumes.reason(name, "Deleting")).message, /until it has been copied to .*-clone/);
    await node.agent.stop();
    await contents(`${name}-clone`, Buffer.alloc(2 * extentBytes));
    await fault.lift();
    await node.agent.restart();
    await volumes.phase(`${name}-clone`, "Created");
    await volumes.gone(name);
    assert.ok((await contents(`${name}-clone`)).equals(data));
  });

  it("never takes a volume that was not filled for whole, nor for a claim's data", async () => {
    const claim = { [storageAnnotations.claim]: "shop/data" };
    await create(name, "4Mi", {}, { ...claim, [storageAnnotations.filledBy]: "VolumeBackup shop/monday" });
    assert.match((await volumes.reason(name, "Filling")).message, /waiting for VolumeBackup shop\/monday/);
    await snapshots.create(`${name}-monday`, { lvmLogicalVolumeName: name });
    await snapshots.reason(`${name}-monday`, "SourceNotReady");

    await volumes.vanish(name);
    assert.equal((await orphan()).claim, undefined);
    await create(name, "4Mi", {}, { ...claim, [annotations.adopt]: "true" });
    await volumes.reason(name, "Incomplete");
    await volumes.delete(name).then(() => volumes.gone(name));
    assert.equal((await node.lvs())[name], undefined);
  });

  it("does not make a volume incomplete that holds its data", async () => {
    await made(name, "4Mi");
    await volumes.annotate(name, { [storageAnnotations.filledBy]: "VolumeMove shop/stale" });
    await volumes.patch(name, { spec: { size: "8Mi" } });
    assert.equal((await volumes.phase(name, "Created")).status.actualSize, "8Mi");
  });

  it("keeps a fence through the loss of its object, until it is lifted by name", async () => {
    const stageable = "nodeward.dev/Stageable";
    await made(name, "4Mi", {}, { [storageAnnotations.claim]: "shop/data" });
    await volumes.annotate(name, { [storageAnnotations.fence]: "move-1" });
    assert.match((await volumes.reason(name, "Fenced", stageable)).message, /move-1/);
    await volumes.vanish(name);
    assert.equal((await orphan()).claim, "shop/data");

    await create(name, "4Mi", {}, { [annotations.adopt]: "true", [storageAnnotations.unfence]: "move-2" });
    await volumes.reason(name, "Fenced", stageable);
    await volumes.annotate(name, { [storageAnnotations.unfence]: "move-1", [storageAnnotations.claim]: "" });
    await volumes.until(name, ({ conditions }) => !findCondition(conditions, stageable));
    assert.doesNotMatch((await node.lvs())[name].lv_tags, /fence|claim/);
  });
});
