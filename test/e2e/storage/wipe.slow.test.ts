import assert from "node:assert/strict";
import { chmod, open, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { findExecutable, pathDirectories } from "../../../cli/sandbox/run.ts";
import { sharedControlPlane, uniqueName } from "../../support/control-plane.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { runHub } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { startStorageNode, storageObjects, thick } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";

const marker = Buffer.from("a tenant's secret");

describe("volumeCleanup, and zeros for new volumes", () => {
  needsRoot();
  const clock = skippingClock();
  let plane, hub, node, volumes, name;

  async function onDisk(action) {
    const handle = await open(node.disks[0].path, "r+");
    return action(handle).finally(() => handle.close());
  }

  /** Makes a volume with the marker at its very start and its very end, and gives a way to look for both. */
  async function marked(as: string, size: string, more = {}) {
    await volumes.create(as, thick(node.group.name, as, size, more));
    await volumes.phase(as, "Created");
    return mark(as);
  }

  async function mark(as: string) {
    const columns = [
      "--units=b",
      "--nosuffix",
      "--noheadings",
      "-o",
      "pe_start,pvseg_start,lv_size",
      `--select=lv_name=${as}`,
    ];
    const [dataStart, extent, sizeBytes] = (await node.group.lvm("pvs", ...columns)).trim().split(/\s+/).map(Number);
    const start = dataStart + extent * 4 * 2 ** 20;
    const places = [start, start + sizeBytes - marker.length];
    await onDisk(async (disk) => {
      for (const at of places) await disk.write(marker, 0, marker.length, at);
      await disk.sync();
    });
    const isAt = async (disk, at) =>
      (await disk.read(Buffer.alloc(marker.length), 0, marker.length, at)).buffer.equals(marker);
    return () => onDisk((disk) => Promise.all(places.map((at) => isAt(disk, at))));
  }

  /** Has the agent run this shell text before each real blkdiscard. */
  async function beforeDiscard(shell: string) {
    const path = join(node.group.dir, "bin", "blkdiscard");
    await writeFile(
      path,
      `#!/bin/sh\n${shell}\nexec ${findExecutable("blkdiscard", pathDirectories(process.env))} "$@"\n`,
    );
    await chmod(path, 0o755);
    return () => rm(path);
  }

  before(async () => {
    plane = await sharedControlPlane();
    ({ volumes } = storageObjects(plane.client));
    hub = await runHub(plane);
    node = await startStorageNode(plane, hub, { agentOptions: { clock, lvmTimeoutMs: 3_600_000 } });
  });
  beforeEach(() => {
    name = uniqueName("vol");
  });
  after(async () => {
    await node?.stop();
    await hub?.stop();
  });

  it("wipes a volume from end to end by each method, and not a byte of its neighbours", async () => {
    const methods = [
      undefined,
      "RandomFillSinglePass",
      undefined,
      "RandomFillThreePass",
      undefined,
      "Discard",
      undefined,
    ];
    const names = methods.map((_, at) => `${name}-${at}`);
    const looks = [];
    for (const [at, volumeCleanup] of methods.entries()) looks.push(await marked(names[at], "8Mi", { volumeCleanup }));
    await Promise.all(names.map(volumes.delete));
    for (const each of names) await volumes.gone(each);
    for (const [at, method] of methods.entries())
      assert.deepEqual(await looks[at](), [!method, !method], `${at}: ${method}`);
  });

  it("shows progress, keeps the space and holds up no other volume while it runs, and resumes after a restart", async () => {
    const [log, gate] = ["discards", "gate"].map((file) => join(node.group.dir, file));
    const look = await marked(name, "8Gi", { volumeCleanup: "Discard" });
    const offsets = async () => (await readFile(log, "utf8")).trim().split("\n");
    // Each piece waits until the gate's number has reached it.
    await writeFile(gate, "1");
    const restore = await beforeDiscard(
      `echo "$2" >> ${log}; until [ "$(wc -l < ${log})" -le "$(cat ${gate})" ] 2>/dev/null; do sleep 0.02; done`,
    );
    await volumes.delete(name);
    await eventually(async () => assert.equal((await offsets()).length, 2));
    clock.skip(1000);
    await writeFile(gate, "2");
    await volumes.until(name, ({ phase, reason }) => phase === "Cleaning" && reason === "Discard: 25% done");
    assert.deepEqual(await look(), [false, true]);

    await volumes.create(`${name}-small`, thick(node.group.name, `${name}-small`, "8Mi"));
    await volumes.create(`${name}-large`, thick(node.group.name, `${name}-large`, "4Gi"));
    await volumes.phase(`${name}-small`, "Created");
    await volumes.reason(`${name}-large`, "NotEnoughSpace");

    await node.agent.stop();
    const interruptedAt = (await offsets())[2];
    await rm(log);
    await writeFile(gate, "100");
    await node.agent.restart();
    await volumes.gone(name);
    assert.deepEqual([(await offsets())[0], (await offsets()).length], [interruptedAt, 6]);
    assert.deepEqual(await look(), [false, false]);
    await volumes.phase(`${name}-large`, "Created");
    await restore();
  });

  it("zeroes a new volume before it is Created, resumes that after a restart, and zeroes only what it then grows by", async () => {
    const [log, gate] = ["zeroings", "zero-gate"].map((file) => join(node.group.dir, file));
    const zero = { annotations: { "nodeward.dev/zero": "true" } };
    const pieces = async () => (await readFile(log, "utf8")).trim().split("\n");
    // Each lies where the next volume, or its growth, will.
    const looks = [await marked(`${name}-a`, "512Mi"), await marked(`${name}-b`, "64Mi")];
    for (const each of ["a", "b"]) await volumes.delete(`${name}-${each}`).then(() => volumes.gone(`${name}-${each}`));
    await writeFile(gate, "1");
    const restore = await beforeDiscard(
      `echo "$2" >> ${log}; until [ "$(wc -l < ${log})" -le "$(cat ${gate})" ] 2>/dev/null; do sleep 0.02; done`,
    );
    await volumes.create(name, thick(node.group.name, name, "512Mi"), zero);
    await eventually(async () => assert.equal((await pieces()).length, 2));
    clock.skip(1000);
    await writeFile(gate, "2");
    await volumes.until(
      name,
      ({ phase, reason }) => phase === "Pending" && reason === "zeroing the new volume: 50% done",
    );
    await volumes.reason(name, "Zeroing");
    assert.deepEqual(await looks[0](), [false, true]);

    await node.agent.stop();
    await rm(log);
    await writeFile(gate, "100");
    await node.agent.restart();
    await volumes.phase(name, "Created");
    assert.deepEqual([(await pieces()).length, await looks[0](), await looks[1]()], [2, [false, false], [true, true]]);

    const lookAtOwn = await mark(name);
    await volumes.patch(name, { spec: { size: "576Mi" } });
    assert.equal((await volumes.phase(name, "Created")).status.actualSize, "576Mi");
    assert.deepEqual(
      [await lookAtOwn(), await looks[1]()],
      [
        [true, true],
        [false, false],
      ],
    );
    assert.doesNotMatch(JSON.stringify(await node.lvs()), /growth|nodeward.dev\/zero/);
    await restore();
    await volumes.delete(name);
    await volumes.gone(name);
  });

  it("keeps a volume whose wipe fails, until another method is chosen", async () => {
    const look = await marked(name, "8Mi", { volumeCleanup: "Discard" });
    const restore = await beforeDiscard('echo "Operation not supported" >&2; exit 1');
    await volumes.delete(name);
    assert.match((await volumes.reason(name, "WipeFailed")).message, /Operation not supported/);
    assert.deepEqual(await look(), [true, true]);
    await volumes.patch(name, { spec: { volumeCleanup: "RandomFillSinglePass" } });
    await volumes.gone(name);
    assert.deepEqual(await look(), [false, false]);
    await restore();
  });

  it("says Lost for an object that is restored onto a half-wiped volume", async () => {
    await marked(name, "8Mi", { volumeCleanup: "Discard" });
    const restore = await beforeDiscard("exit 1");
    await volumes.delete(name);
    await volumes.reason(name, "WipeFailed");
    await volumes.patch(name, { metadata: { finalizers: null } });
    await volumes.create(name, thick(node.group.name, name, "8Mi"));
    assert.match((await volumes.reason(name, "Lost")).message, /its wipe has begun/);
    await restore();
  });
});
