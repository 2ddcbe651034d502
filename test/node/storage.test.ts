import assert from "node:assert/strict";
import { join } from "node:path";
import { findCondition, isTrue } from "../../api/conditions.ts";
import { parseQuantity } from "../../api/quantity.ts";
import { blockDevices } from "../../api/resources.ts";
import { run } from "../../cli/sandbox/run.ts";
import { sharedControlPlane, uniqueName } from "../support/control-plane.ts";
import { runHub } from "../support/rig.ts";
import { groupSpec, storageObjects, thick } from "../support/storage-rig.ts";
import { eventually } from "../support/wait.ts";
import { agentPorts, runGuestAgent } from "./support/agent.ts";
import { bootGuest, checkout } from "./support/guest.ts";

const gibibyte = 2 ** 30;
const patiently = { timeoutMs: 180_000 };
const quiet = ["--filesystem-interval", "off"];
const label = "status.blockdevice.storage.deckhouse.io/";

describe("storage on a real kernel", () => {
  let plane, hub, guest, agent, groups, volumes, snapshots, group, vg;
  const thin = (name, size, more = {}) => ({
    ...thick(group, name, size, more),
    type: "Thin",
    thin: { poolName: "pool" },
  });
  const make = async (spec) => {
    await volumes.create(spec.actualLVNameOnTheNode, spec);
    return volumes.phase(spec.actualLVNameOnTheNode, "Created");
  };
  const remove = async (...names) => {
    await Promise.all(names.map(volumes.delete));
    for (const name of names) await volumes.gone(name);
  };
  // Without a flush, a thin pool records new blocks only once a second, and a pulled disk loses the rest.
  const fill = (name, mebibytes) =>
    guest.run(
      `head -c ${mebibytes}M /dev/urandom | dd of=/dev/${vg}/${name} bs=1M iflag=fullblock oflag=direct conv=fsync`,
      patiently,
    );
  const checksum = (name, mebibytes = 4) =>
    guest.run(`dd if=/dev/${vg}/${name} bs=1M count=${mebibytes} iflag=direct status=none | sha256sum`, patiently);
  const usable = (name) =>
    volumes.until(name, ({ conditions }) => ["Ready", "nodeward.dev/Active"].every((type) => isTrue(conditions, type)));
  const devices = async () =>
    (await plane.client.list(blockDevices, { labelSelector: `kubernetes.io/hostname=${agent.node}` })).items;
  const poolIs = (check) => groups.until(group, ({ thinPools }) => thinPools?.length > 0 && check(thinPools[0]));

  before(async () => {
    plane = await sharedControlPlane();
    ({ groups, volumes, snapshots } = storageObjects(plane.client, patiently));
    hub = await runHub(plane);
  });
  after(() => hub?.stop());

  // These share one boot, and the group that the second makes: each LVM command takes a second under emulation.
  describe("with udev", () => {
    let namesBefore;

    before(async () => {
      const disks = [{ serial: "data" }, { bus: "nvme" }, { sizeBytes: 3 * gibibyte }];
      guest = await bootGuest({ udev: true, disks, ports: agentPorts(plane, hub) });
      await guest.run(`printf ',1G\\n,\\n' | sfdisk --label gpt ${await guest.disks[2].path()}; udevadm settle`);
      agent = await runGuestAgent(plane, hub, guest, { flags: quiet });
      [group, vg] = [uniqueName("group"), "data"];
    });
    after(() => guest?.stop());

    it("finds virtio and NVMe disks, a disk with no serial, and its partitions", async () => {
      const found = await eventually(async () => {
        const items = await devices();
        const reasons = items.map(
          ({ status }) => `${status.path} ${findCondition(status.conditions, "Consumable").reason}`,
        );
        assert.deepEqual(reasons.sort(), [
          "/dev/nvme0n1 Available",
          "/dev/vda Available",
          "/dev/vdb HasPartitions",
          "/dev/vdb1 Available",
          "/dev/vdb2 Available",
        ]);
        return items;
      }, patiently);
      namesBefore = found.map(({ metadata }) => metadata.name);
    });

    it("goes from a bare disk to a group with a thin pool", async () => {
      const thinPools = [{ name: "pool", size: "128Mi", allocationLimit: "400%" }];
      await groups.create(
        group,
        groupSpec(agent.node, vg, { blockDeviceSelector: { matchLabels: { [`${label}serial`]: "data" } }, thinPools }),
      );
      const { status } = await groups.phase(group, "Ready");
      const { actualSize, availableSpace, ready } = status.thinPools[0];
      assert.deepEqual([actualSize, availableSpace, ready, status.thinPoolReady], ["128Mi", "512Mi", true, "1/1"]);
    });

    it("restores what a snapshot holds after the origin is overwritten, and clones a volume", async () => {
      await make(thin("origin", "16Mi"));
      await fill("origin", 4);
      const written = await checksum("origin");
      await snapshots.create("before", { lvmLogicalVolumeName: "origin" });
      const { status } = await snapshots.phase("before", "Created");
      assert.deepEqual(
        [status.nodeName, status.actualLVNameOnTheNode, status.size, status.usedSize],
        [agent.node, "origin", "16Mi", "4Mi"],
      );
      await fill("origin", 4);
      const overwritten = await checksum("origin");
      assert.notEqual(overwritten, written);
      await make(thin("clone", "16Mi", { source: { kind: "LVMLogicalVolume", name: "origin" } }));
      assert.equal(await checksum("clone"), overwritten);

      await remove("origin");
      const restored = await make(
        thin("restored", "32Mi", { source: { kind: "LVMLogicalVolumeSnapshot", name: "before" } }),
      );
      assert.equal(restored.status.actualSize, "32Mi");
      assert.equal(await checksum("restored"), written);
      await snapshots.delete("before");
      await snapshots.gone("before");
      await remove("clone");
      assert.equal(await checksum("restored"), written);
      await remove("restored");
    });

    it("grows a mounted volume, and does not remove it until it is unmounted", async () => {
      await make(thick(group, "mounted", "32Mi"));
      const device = `/dev/${vg}/mounted`;
      const written = await guest.run(
        `mkfs.ext4 -q ${device}; mkdir -p /run/m; mount ${device} /run/m; head -c 2M /dev/urandom | tee /run/m/file | sha256sum`,
      );
      await volumes.patch("mounted", { spec: { size: "96Mi" } });
      await volumes.phase("mounted", "Created");
      await guest.run(`resize2fs ${device}; dd if=/dev/zero of=/run/m/big bs=1M count=48 conv=fsync`, patiently);
      await volumes.delete("mounted");
      await volumes.reason("mounted", "InUse");
      assert.equal(await guest.run("dd if=/run/m/file iflag=direct bs=1M status=none | sha256sum"), written);
      await guest.run("umount /run/m");
      await volumes.gone("mounted");
    });

    it("leaves no marker on the disk after a wipe, and does without one", async () => {
      const specs = [
        thick(group, "unwiped", "8Mi"),
        thick(group, "three-pass", "8Mi", { volumeCleanup: "RandomFillThreePass" }),
        thick(group, "discarded", "8Mi", { volumeCleanup: "Discard" }),
        thin("thin-wiped", "256Mi", { volumeCleanup: "RandomFillSinglePass" }),
      ];
      const names = specs.map((spec) => spec.actualLVNameOnTheNode);
      await Promise.all(specs.map(make));
      // They lie where the mounted volume's filesystem was.
      assert.equal(await guest.run(["wipefs", ...names.map((name) => `/dev/${vg}/${name}`)]), "");
      const found = () => Promise.all(names.map((name) => guest.disks[0].holds(`secret of ${name}`)));
      await guest.run(
        names.map((name) => `echo secret of ${name} | dd of=/dev/${vg}/${name} bs=1M seek=7 conv=fsync`).join("\n"),
      );
      assert.deepEqual(await found(), [true, true, true, true]);
      await remove(...names);
      assert.deepEqual(await found(), [true, false, false, false]);
    });

    it("warns as a thin pool fills, refuses new volumes, and grows it unless told not to", async () => {
      await groups.annotate(group, { "nodeward.dev/grow-thin-pools": "false" });
      await make(thin("filler", "128Mi"));
      const write = (from, count) =>
        guest.run(`dd if=/dev/zero of=/dev/${vg}/filler bs=1M seek=${from} count=${count} oflag=direct`, patiently);
      await write(0, 106);
      await groups.reason(group, "NearlyFull", "nodeward.dev/ThinPoolsHealthy");
      await write(106, 12);
      const { status } = await poolIs(({ ready }) => !ready);
      assert.ok(parseQuantity(status.thinPools[0].usedSize) > 115n * 2n ** 20n);
      await volumes.create("latecomer", thin("latecomer", "8Mi"));
      assert.match((await volumes.reason("latecomer", "ThinPoolNotReady")).message, /data space is at least 90% full/);
      await groups.annotate(group, { "nodeward.dev/grow-thin-pools": null });
      await volumes.phase("latecomer", "Created");
      await poolIs(({ actualSize, ready }) => actualSize === "156Mi" && ready);
      await remove("filler", "latecomer");
    });

    it("does not take a tenant's LVM inside a volume for the node's", async () => {
      await make(thick(group, "tenant", "16Mi"));
      // As the kubelet does for a raw block volume.
      const loop = await guest.run(`losetup --find --show /dev/${vg}/tenant`);
      const tags =
        "--addtag storage.deckhouse.io/enabled=true --addtag storage.deckhouse.io/lvmVolumeGroupName=impostor";
      // In its own container, the tenant would not have the node's /dev/data in its way.
      await guest.run(
        `mv /dev/${vg} /dev/away; vgcreate --devices ${loop} ${tags} ${vg} ${loop}; mv /dev/away /dev/${vg}`,
      );
      await make(thick(group, "beside", "8Mi"));
      assert.equal(await groups.get("impostor"), undefined);
      await groups.reason(group, "Updated", "VGReady");
      assert.equal((await devices()).length, namesBefore.length);
      await guest.run(`wipefs --all ${loop}; losetup --detach ${loop}`);
      await remove("tenant", "beside");
    });

    it("reports the volumes of a pulled disk as lost, and has them back when it returns under another name", async () => {
      const [disk] = guest.disks;
      await Promise.all([make(thick(group, "plain", "8Mi")), make(thin("pooled", "8Mi"))]);
      await Promise.all([fill("plain", 4), fill("pooled", 4)]);
      const [path, ...written] = [await disk.path(), await checksum("plain"), await checksum("pooled")];
      const user = guest.start(["sh", "-c", `exec 3</dev/${vg}/plain; echo open; sleep 1000`]);
      await eventually(() => assert.equal(user.log(), "open\n"), patiently);
      await disk.pull();
      for (const name of ["plain", "pooled"]) await volumes.reason(name, "Lost");
      await groups.phase(group, "NotReady");
      await disk.plug();
      const newPath = await disk.path();
      assert.notEqual(newPath, path);
      for (const name of ["plain", "pooled"]) await usable(name);
      assert.deepEqual([await checksum("plain"), await checksum("pooled")], written);
      const member = (await devices()).find(({ status }) => status.serial === "data");
      assert.deepEqual([member.status.path, namesBefore.includes(member.metadata.name)], [newPath, true]);
      await fill("pooled", 1);
      await user.kill();
    });

    it("says that a pool has failed under a volume in use, and restarts it once that is closed", async () => {
      const [disk] = guest.disks;
      await make(thin("held", "8Mi"));
      await fill("held", 4);
      const written = [await checksum("held"), await checksum("pooled")];
      const user = guest.start(["sh", "-c", `exec 3</dev/${vg}/held; echo open; sleep 1000`]);
      await eventually(() => assert.equal(user.log(), "open\n"), patiently);
      await disk.pull();
      // A new block changes the pool's metadata, and asking for its status makes it write that.
      await guest.sh(`dd if=/dev/zero of=/dev/${vg}/held bs=1M seek=6 count=1 oflag=direct conv=fsync`);
      await eventually(() => guest.run(`dmsetup status ${vg}-pool-tpool | grep Fail`), patiently);
      await volumes.reason("held", "Lost");
      await disk.plug();
      for (const name of ["held", "pooled"]) {
        await volumes.until(name, ({ reason }) => reason?.endsWith("restarted once nothing uses held"));
        await volumes.reason(name, "ThinPoolFailed");
      }
      await usable("plain");

      await user.kill();
      for (const name of ["held", "pooled"]) await usable(name);
      assert.deepEqual([await checksum("held"), await checksum("pooled")], written);
      await remove("held");
    });

    it("remaps one volume that is left on another device, and fails one that cannot be activated", async () => {
      const written = await checksum("plain");
      const elsewhere = `dmsetup reload ${vg}-plain --table "0 16384 linear /dev/vdb1 0"; dmsetup resume ${vg}-plain`;
      // A change of LVM's metadata brings the next scan forward.
      await guest.run(`${elsewhere}; lvchange --addtag scan ${vg}/plain`);
      await eventually(async () => assert.equal(await checksum("plain"), written), patiently);

      // Another's device takes its name.
      await agent.kill();
      await guest.run(`lvchange -an ${vg}/plain; dmsetup create ${vg}-plain --table "0 8 error"`);
      await agent.restart();
      await volumes.phase("plain", "Failed");
      assert.match((await volumes.reason("plain", "ActivationFailed")).message, /busy/);
      await guest.run(`dmsetup remove --retry ${vg}-plain`);
      await usable("plain");
      assert.equal(await checksum("plain"), written);
    });

    it("has all that was synced after a power cut in mid-write, with the hub away", async () => {
      await make(thin("journalled", "64Mi"));
      const mount = `mkdir -p /run/m; mount /dev/${vg}/journalled /run/m`;
      const written = await guest.run(
        `mkfs.ext4 -q /dev/${vg}/journalled; ${mount}; head -c 2M /dev/urandom | tee /run/m/file | sha256sum; sync`,
      );
      const writer = guest.start([
        "sh",
        "-c",
        "while dd if=/dev/urandom of=/run/m/busy bs=64k count=16 conv=fsync; do :; done",
      ]);
      const burst = ["cut-1", "cut-2", "cut-3", "cut-4"];
      await eventually(() => assert.match(writer.log(), /records out/), patiently);
      await Promise.all(burst.map((name) => volumes.create(name, thin(name, "8Mi"))));
      await eventually(
        () => assert.ok(agent.logged("running LVM").filter(({ name }) => burst.includes(name)).length >= 2),
        patiently,
      );
      await guest.cutPower();
      await hub.stop();
      await guest.boot();
      await agent.restart({ connect: false });
      await eventually(() => guest.run(`test -b /dev/${vg}/journalled -a -b /dev/${vg}/plain`), patiently);
      assert.equal(await guest.run(`${mount}; sha256sum < /run/m/file; umount /run/m`), written);

      await hub.restart();
      for (const name of burst) await volumes.phase(name, "Created");
      const inLvm = await guest.run(`lvs --noheadings -o lv_name ${vg}`);
      assert.deepEqual(inLvm.split(/\s+/), [...burst, "journalled", "plain", "pool", "pooled"]);
      assert.deepEqual(
        (await devices()).map(({ metadata }) => metadata.name),
        namesBefore,
      );
    });

    it("replaces a dead disk under a thin pool, and then the only disk of the group", async () => {
      const [first, nvme] = guest.disks;
      const nameOf = async (path) => (await devices()).find(({ status }) => status.path === path).metadata.name;
      const [old, second, third] = await Promise.all(
        [first.path(), nvme.path(), "/dev/vdb2"].map(async (path) => nameOf(await path)),
      );
      const replace = (...flags) =>
        run(
          process.execPath,
          [
            join(checkout, "dist/nodeward.js"),
            "disk",
            "replace",
            group,
            "--yes",
            "--kubeconfig",
            plane.kubeconfig,
            ...flags,
          ],
          patiently,
        );
      const matchExpressions = [{ key: "kubernetes.io/metadata.name", operator: "In", values: [old, second] }];
      await make(thin("doomed", "8Mi"));
      await groups.patch(group, { spec: { blockDeviceSelector: { matchLabels: null, matchExpressions } } });
      await groups.until(group, ({ nodes }) => nodes[0].devices.length === 2);
      await make(thick(group, "survivor", "900Mi", { thick: { contiguous: true } }));
      await fill("survivor", 4);
      const written = await checksum("survivor");

      await first.pull();
      await volumes.reason("doomed", "Lost");
      await groups.reason(group, "DiskMissing", "VGReady");
      assert.match(await replace(), /doomed/);
      assert.equal(await guest.run(`lvs --noheadings -o lv_name ${vg}`), "survivor");
      assert.equal(await checksum("survivor"), written);

      await nvme.pull();
      await groups.reason(group, "VGNotFound", "VGReady");
      await replace("--with", third);
      await make(thick(group, "newcomer", "8Mi"));
      assert.equal(await guest.run("dmsetup ls | cut -f 1"), `${vg}-newcomer`);
    });
  });

  describe("without udev", () => {
    before(async () => {
      guest = await bootGuest({ disks: [{}, { sizeBytes: 2 * gibibyte }], ports: agentPorts(plane, hub) });
      await guest.run(
        `mkfs.ext4 -q ${await guest.disks[1].path()}; mkdir /run/files; mount ${await guest.disks[1].path()} /run/files`,
        patiently,
      );
      agent = await runGuestAgent(plane, hub, guest, { flags: [...quiet, "--file-device-directory", "/run/files"] });
      [group, vg] = [uniqueName("group"), "with-dashes"];
    });
    after(() => guest?.stop());

    it("gives a pool all of a disk and a file, follows the disk's growth, and takes it all apart again", async () => {
      const layout = {
        blockDeviceSelector: {},
        fileDevices: [{ name: "one", size: "1Gi" }],
        thinPools: [{ name: "pool", size: "100%" }],
      };
      await groups.create(group, groupSpec(agent.node, vg, layout));
      assert.match(
        (await groups.reason(group, "Applied", "VGConfigurationApplied")).message,
        /left alone \/dev\/vdb.*mounted/,
      );
      const { status } = await groups.get(group);
      assert.deepEqual(
        [status.vgFree, status.nodes[0].fileDevices[0].filePath],
        ["0", join("/run/files", `nodeward_${group}_one.img`)],
      );

      const half = await make(thin("half", "50%", { volumeCleanup: "RandomFillSinglePass" }));
      await fill("half", 4);
      const written = await checksum("half");
      await guest.disks[0].grow(10 * gibibyte);
      await volumes.until(
        "half",
        ({ actualSize }) => parseQuantity(actualSize) > 4n * parseQuantity(half.status.actualSize),
      );
      await groups.until(
        group,
        ({ vgFree, configurationApplied }) => vgFree === "0" && configurationApplied === "True",
      );
      assert.equal(await checksum("half"), written);

      await groups.delete(group);
      assert.match((await groups.reason(group, "Terminating", "VGConfigurationApplied")).message, /half/);
      await remove("half");
      await groups.gone(group);
      assert.equal(await guest.run("pvs; losetup; ls /run/files"), "lost+found");
    });
  });
});
