import assert from "node:assert/strict";
import { xfsOptionsFor } from "../../agent/mkfs.ts";
import { csiDriverName, volumeAttributes } from "../../api/csi-names.ts";
import { claimConditions, volumeConditions } from "../../api/reasons/storage.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { claims, persistentVolumes } from "../../kube/volume-kinds.ts";
import { sharedControlPlane, uniqueName } from "../support/control-plane.ts";
import { asDevice, asFilesystem, refused, volumeCalls } from "../support/csi-client.ts";
import { runHub } from "../support/rig.ts";
import { groupSpec, storageObjects, thick } from "../support/storage-rig.ts";
import { eventually } from "../support/wait.ts";
import { agentPorts, runGuestAgent } from "./support/agent.ts";
import { bootGuest } from "./support/guest.ts";
import { socketRelay } from "./support/socket-relay.ts";

const mebibyte = 2 ** 20;
const patiently = { timeoutMs: 240_000 };
const kubelet = "/run/kubelet";
const flags = ["--filesystem-interval", "off", "--works", "off", "--lvm-timeout", "4m", "--kubelet-directory", kubelet];
const capabilities = {
  files: asFilesystem("", ["noatime,commit=7", "nosuid"]),
  origin: asFilesystem("xfs"),
  clone: asFilesystem("xfs"),
  raw: asDevice,
  other: asFilesystem("ext4"),
};

// The tests share one boot and build on one another: each LVM command takes a second under emulation.
// What needs no device-mapper is in test/agent/csi/mounts.test.ts.
describe("the CSI driver on a real kernel", () => {
  let plane, hub, guest, agent, relay, groups, volumes, group;
  const uuids = {};
  const sums = {};

  const sh = (script) => guest.run(script, patiently);
  const staging = (id) => `${kubelet}/staging/${id}`;
  const target = (id, pod = "a") => `${kubelet}/pods/${pod}/${id}`;
  const { stage, publish, unpublish, unstage, expand, stats, attach, detach } = volumeCalls(
    () => relay.path,
    (id) => ({
      stagingTargetPath: staging(id),
      targetPath: target(id),
      volumePath: target(id),
      volumeCapability: capabilities[id],
      // Even for the clone, so that only what the node itself knows stands between data and mkfs.
      volumeContext: { [volumeAttributes.uuid]: uuids[id], [volumeAttributes.mayFormat]: "true" },
    }),
  );
  const totalMebibytes = async (id, more?) => Number((await stats(id, more)).usage[0].total) / mebibyte;
  const mountsAt = async (path) => (await sh(`grep ' ${path} ' /proc/mounts || true`)).split("\n").filter(Boolean);
  const write = (file) => sh(`head -c 1M /dev/urandom | tee ${file} | md5sum; sync ${file}`);
  const read = (file) => sh(`head -c 1M ${file} | md5sum`);

  const thin = (name, size, more = {}) =>
    thick(group, name, size, { type: "Thin", thin: { poolName: "pool" }, ...more });
  async function made(name) {
    uuids[name] = (await volumes.phase(name, "Created")).metadata.annotations[storageAnnotations.uuid];
  }
  async function make(spec) {
    await volumes.create(spec.actualLVNameOnTheNode, spec);
    await made(spec.actualLVNameOnTheNode);
  }
  async function resize(name, size) {
    await volumes.patch(name, { spec: { size } });
    await volumes.phase(name, "Created");
  }

  before(async () => {
    plane = await sharedControlPlane();
    ({ groups, volumes } = storageObjects(plane.client, patiently));
    [hub, relay] = await Promise.all([runHub(plane), socketRelay()]);
    guest = await bootGuest({
      disks: [{ serial: "data" }],
      ports: [...agentPorts(plane, hub), relay.port],
    });
    await sh(`mkdir ${kubelet}`);
    relay.attach(guest, `${kubelet}/plugins/${csiDriverName}/csi.sock`);
    agent = await runGuestAgent(plane, hub, guest, { flags });
    group = uniqueName("group");
    const blockDeviceSelector = { matchLabels: { "status.blockdevice.storage.deckhouse.io/serial": "data" } };
    const thinPools = [{ name: "pool", size: "512Mi", allocationLimit: "400%" }];
    await groups.create(group, groupSpec(agent.node, "data", { blockDeviceSelector, thinPools }));
    await groups.phase(group, "Ready");
    // The first volume gets the extents of a former tenant's filesystem.
    await sh(
      "lvcreate -qn former -L 32M data; mkfs.ext4 -q -d /etc/default /dev/data/former; lvremove -qy data/former",
    );
    await make(thick(group, "files", "32Mi"));
    await Promise.all([thick(group, "raw", "8Mi"), thin("origin", "300Mi"), thin("other", "16Mi")].map(make));
  });
  after(() => Promise.all([guest?.stop(), hub?.stop(), relay?.stop()]));

  it("neither formats nor mounts a volume that it cannot read", async () => {
    const [table, before] = (await sh("dmsetup table data-files; head -c 1M /dev/data/files | md5sum")).split("\n");
    const [, , , device, offset] = table.split(" ");
    // Its start reads as blank, and its end not at all.
    await sh(
      `printf '0 32768 linear ${device} ${offset}\\n32768 32768 error\\n' | dmsetup load data-files; dmsetup resume data-files`,
    );
    await refused(stage("files"), "INTERNAL", /files cannot be examined.*Input\/output error/);
    await sh(`dmsetup load data-files --table '${table}'; dmsetup resume data-files`);
    assert.equal(await read("/dev/data/files"), before);
  });

  it("formats a new volume once, as ext4 by default, and mounts it with its options", async () => {
    await sh("grep -q lost+found /dev/data/files");
    await attach("files");
    sums.files = await write(`${target("files")}/file`);
    const mounts = await mountsAt(`\\(${staging("files")}\\|${target("files")}\\)`);
    assert.equal(mounts.length, 2);
    assert.equal(await sh(`ls ${target("files")}`), "file\nlost+found");
    for (const mount of mounts) assert.match(mount, / ext4 rw,nosuid,noatime,commit=7/);
    assert.equal(agent.logged("formatting volume").length, 1);
  });

  it("does not take one volume's mount for another's", async () => {
    await refused(stats("other", { volumePath: target("files") }), "NOT_FOUND", /is not at/);
  });

  it("hands out a raw device, to a writer and to a reader", async () => {
    const reader = { targetPath: target("raw", "reader"), readonly: true };
    await attach("raw");
    // Beyond the start, so that the volume looks blank.
    await sh(`echo precious | dd of=${target("raw")} bs=1M seek=4 conv=fsync status=none`);
    await publish("raw", reader);
    assert.equal(await sh(`dd if=${reader.targetPath} bs=8 skip=512K count=1 status=none`), "precious");
  });

  it("mounts an xfs clone beside its origin, and grows it to the clone's size, though a crash came between", async () => {
    await attach("origin");
    sums.origin = await write(`${target("origin")}/file`);
    // The first directory on the guest's PATH.
    const wrapper = "/run/guest/shells/lvm";
    const killsAgent = '[ "$1" = lvextend ] && kill -9 $PPID && exec rm "$0"; exec /usr/sbin/lvm "$@"';
    await guest.run(["install", "-D", "/dev/stdin", wrapper], { stdin: `#!/bin/sh\n${killsAgent}\n` });
    await volumes.create("clone", thin("clone", "400Mi", { source: { kind: "LVMLogicalVolume", name: "origin" } }));
    await sh(`while [ -e ${wrapper} ]; do sleep 1; done`);
    assert.equal(await sh("lvs --noheadings -o lv_size data/clone"), "300.00m");
    assert.notEqual((await volumes.get("clone")).status?.phase, "Created");
    await agent.restart();
    await made("clone");
    await attach("clone");
    assert.equal(await read(`${target("clone")}/file`), sums.origin);
    assert.equal(Math.round((await totalMebibytes("clone")) - (await totalMebibytes("origin"))), 100);
    const [first, second] = (await sh("blkid -p -s UUID -o value /dev/data/{origin,clone}")).split("\n");
    assert.equal(first, second);
  });

  it("grows ext4, xfs and a raw device while they are in use", async () => {
    const capacityRange = { requiredBytes: 63 * mebibyte };
    const before = await totalMebibytes("origin");
    await Promise.all([resize("files", "63Mi"), resize("origin", "340Mi"), resize("raw", "16Mi")]);
    const grown = [await expand("files", { capacityRange }), await expand("origin"), await expand("raw")];
    assert.deepEqual(
      grown.map(({ capacityBytes }) => capacityBytes / mebibyte),
      [64, 340, 16],
    );
    assert.deepEqual(await expand("files", { capacityRange }), grown[0]);
    assert.ok((await totalMebibytes("files")) > 50);
    assert.equal(Math.round((await totalMebibytes("origin")) - before), 40);
    assert.equal(await totalMebibytes("raw", { volumePath: target("raw", "reader") }), 16);
    await unpublish("raw", { targetPath: target("raw", "reader") });
  });

  it("gives a thin pool back the blocks of deleted files, unless the volume is to be wiped", async () => {
    const usedPercent = async (name) => Number(await sh(`lvs --noheadings -o data_percent data/${name}`));
    await volumes.patch("clone", { spec: { volumeCleanup: "RandomFillSinglePass" } });
    await sh(`for dir in ${target("origin")} ${target("clone")}; do
      dd if=/dev/zero of=$dir/big bs=1M count=30 conv=fsync status=none; rm $dir/big; sync -f $dir; done`);
    const [origin, clone] = [await usedPercent("origin"), await usedPercent("clone")];
    await agent.restart({ flags: [...flags, "--trim-interval", "5s"] });
    await eventually(async () => assert.ok((await usedPercent("origin")) < origin - 8), {
      ...patiently,
      pauseMs: 2000,
    });
    // By then a whole pass has gone by the clone.
    const passes = agent.logged("trimmed volume").length;
    await eventually(() => assert.ok(agent.logged("trimmed volume").length >= passes + 2), patiently);
    assert.ok((await usedPercent("clone")) >= clone);
    assert.equal(await read(`${target("origin")}/file`), sums.origin);
    await volumes.patch("clone", { spec: { volumeCleanup: null } });
  });

  it("can make and mount an xfs with the options for an old kernel", async () => {
    const options = xfsOptionsFor("5.4.0", await sh("mkfs.xfs -V")).join(" ");
    const info = await sh(`truncate -s 300M /run/old; mkfs.xfs -q ${options} /run/old; mkdir /run/old.d
      mount -o loop /run/old /run/old.d; xfs_info /run/old.d; umount /run/old.d; rm /run/old`);
    assert.match(info, /bigtime=0 inobtcount=0/);
  });

  it("reports a filesystem that has shut down, and still unmounts it", async () => {
    await sh(`xfs_io -x -c shutdown ${target("clone")}`);
    const { volumeCondition } = await stats("clone");
    assert.equal(volumeCondition.abnormal, true);
    assert.match(volumeCondition.message, /Input\/output error/);
    await detach("clone");
  });

  it("checks an xfs that had shut down, and tells its claim while it needs a person", async () => {
    const size = { storage: "400Mi" };
    const shared = { accessModes: ["ReadWriteOnce"], storageClassName: "" };
    const metadata = { name: uniqueName("damaged"), namespace: "default" };
    await plane.client.create(persistentVolumes, {
      metadata: { name: metadata.name },
      spec: { ...shared, capacity: size, csi: { driver: csiDriverName, volumeHandle: "clone" } },
    });
    const spec = { ...shared, volumeName: metadata.name, resources: { requests: size } };
    await plane.client.create(claims, { metadata, spec });
    const claimSays = (reason) =>
      eventually(async () => {
        const { status } = await plane.client.get(claims, metadata);
        assert.equal(claimConditions.volumeHealthy.find(status.conditions)?.reason, reason);
      }, patiently);

    // Damage that the kernel would mount without a word.
    await sh(`mkdir /run/replay; mount -o nouuid /dev/data/clone /run/replay; umount /run/replay
      xfs_db -x -c 'path /file' -c 'write core.nlinkv2 7' /dev/data/clone`);
    await refused(stage("clone"), "FAILED_PRECONDITION", /run on the node: xfs_repair \/dev\/mapper\/data-clone$/);
    await claimSays("FilesystemDamaged");
    await sh("xfs_repair /dev/data/clone 2>&1");
    await stage("clone");
    assert.equal(await read(`${staging("clone")}/file`), sums.origin);
    await claimSays(undefined);
    await unstage("clone");
    await plane.client.delete(claims, metadata);
    await plane.client.delete(persistentVolumes, { name: metadata.name });
  });

  it("does not format data that has no signature", async () => {
    await detach("raw");
    const asFiles = { volumeCapability: asFilesystem() };
    await refused(stage("raw", asFiles), "FAILED_PRECONDITION", /has been used as a raw block device/);
    await sh(`echo precious | dd of=/dev/data/other bs=1M seek=4 conv=fsync status=none
      dd if=/dev/zero of=/dev/data/clone bs=4K count=1 conv=fsync status=none`);
    await refused(stage("other"), "FAILED_PRECONDITION", /something has been written to it/);
    await refused(stage("clone"), "FAILED_PRECONDITION", /is a copy of another volume/);
    const left = "for lv in raw other; do dd if=/dev/data/$lv bs=9 skip=4M iflag=skip_bytes count=1 status=none; done";
    assert.equal(await sh(`${left}; losetup --list`), "precious\nprecious");
    assert.equal(await sh("wipefs /dev/data/{raw,other,clone}"), "");
    await volumes.reason("clone", "FilesystemDamaged", volumeConditions.filesystemHealthy.type);
  });

  it("keeps a deleted volume while it is mounted or bound, and then removes it", async () => {
    await stage("raw");
    await volumes.patch("raw", { spec: { volumeCleanup: "RandomFillSinglePass" } });
    // Where udev runs, the node that is bound is /dev/dm-N.
    await sh(": >/run/bound; mount --bind /dev/dm-$(dmsetup info -c --noheadings -o minor data-clone) /run/bound");
    const names = ["raw", "origin", "clone"];
    await Promise.all(names.map(volumes.delete));
    for (const name of names) await volumes.reason(name, "InUse");
    assert.equal(await read(`${target("origin")}/file`), sums.origin);
    assert.equal(await sh(`dd if=${staging("raw")}/device bs=8 skip=512K count=1 status=none`), "precious");
    await Promise.all([unstage("raw"), detach("origin"), sh("umount /run/bound")]);
    for (const name of names) await volumes.gone(name);
  });

  it("mounts nothing in place of a volume that was lost, not even a namesake", async () => {
    await sh("lvremove -qy data/other; lvcreate -qyn other -L 8M --addtag nodeward.dev/volume=other data");
    await refused(stage("other"), "NOT_FOUND", /does not have the UUID/);
    await refused(stage("origin"), "NOT_FOUND", /is not on this node$/);
  });

  it("keeps its mounts when it is killed, and mounts again from LVM's tags while the hub is down", async () => {
    await hub.stop();
    await agent.kill();
    assert.equal(await read(`${target("files")}/file`), sums.files);

    // What a reboot leaves: the mount points, and volumes that are not active.
    await sh(`umount ${target("files")} ${staging("files")}; vgchange -an data`);
    await agent.restart({ connect: false });
    await eventually(() => assert.equal(agent.logged("serving CSI").length, 1), patiently);
    await attach("files");
    assert.equal(await read(`${target("files")}/file`), sums.files);
  });

  it("reports errors in ext4 and a disk that is gone, and lets go of the volume", async () => {
    await sh("echo test > /sys/fs/ext4/dm-$(dmsetup info -c --noheadings -o minor data-files)/trigger_fs_error");
    const shows = (text) =>
      eventually(async () => assert.match((await stats("files")).volumeCondition.message, text), patiently);
    await shows(/has recorded errors/);
    await guest.disks[0].pull();
    await shows(/no longer in LVM/);
    await detach("files");
    assert.deepEqual(await mountsAt(`${kubelet}/.*`), []);
  });
});
