import assert from "node:assert/strict";
import { mkdir, readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { attachLoopFile, loopDevicesUnder, releaseLoopDevices } from "../../../cli/sandbox/loop-devices.ts";
import { run } from "../../../cli/sandbox/run.ts";
import { atEnd, scratchDirectory } from "../../support/clean-up.ts";
import { startLoopGroup } from "../../support/loop-group.ts";
import { needsRoot } from "../../support/needs-root.ts";

async function loopDirectory() {
  const dir = await scratchDirectory();
  atEnd(() => releaseLoopDevices(dir));
  return dir;
}

describe("volume groups on loop files", () => {
  needsRoot();

  it("shows LVM only the group's own disks", async () => {
    const groups = await Promise.all([startLoopGroup("one"), startLoopGroup("two", { disks: 2 })]);
    for (const group of groups) {
      const report = JSON.parse(await group.lvm("pvs", "--all", "--reportformat=json", "-o", "pv_name,vg_name"));
      const seen = report.report[0].pv.map((pv) => `${pv.pv_name} ${pv.vg_name}`);
      assert.deepEqual(seen.sort(), group.devices.map((device) => `${device} ${group.vgName}`).sort());
    }
    for (const group of groups) await group.remove();
  });

  it("attaches more files at once than a container has device nodes for", async () => {
    const dir = await loopDirectory();
    const devices = await Promise.all(Array.from({ length: 10 }, (_, n) => attachLoopFile(join(dir, `${n}`), 2 ** 20)));
    assert.equal(new Set(devices).size, 10);
    assert.deepEqual((await loopDevicesUnder(dir)).sort(), devices.sort());
    await releaseLoopDevices(dir);
  });

  it("releases a directory's devices, mounted or with their file deleted, and no neighbour's", async () => {
    const parent = await loopDirectory();
    const [dir, neighbour, mountPoint] = ["a", "ab", "mount point"].map((name) => join(parent, name));
    for (const path of [dir, neighbour, mountPoint]) await mkdir(path);
    const kept = await attachLoopFile(join(neighbour, "disk"), 2 ** 20);
    const mounted = await attachLoopFile(join(dir, "mounted"), 2 ** 24);
    await run("mkfs.ext4", ["-q", mounted]);
    await run("mount", [mounted, mountPoint]);
    await attachLoopFile(join(dir, "deleted"), 2 ** 20);
    await rm(join(dir, "deleted"));

    await releaseLoopDevices(dir);
    assert.deepEqual(await loopDevicesUnder(parent), [kept]);
    assert.ok(!(await readFile("/proc/self/mountinfo", "utf8")).includes(parent));
    await releaseLoopDevices(parent);
  });
});
