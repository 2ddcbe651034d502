import assert from "node:assert/strict";
import { constants } from "node:fs";
import { open, readdir, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { findCondition } from "../../../api/conditions.ts";
import { parseQuantity } from "../../../api/quantity.ts";
import { blockDevices, lvmVolumeGroups } from "../../../api/resources.ts";
import { loopDevicesUnder } from "../../../cli/sandbox/loop-devices.ts";
import { run } from "../../../cli/sandbox/run.ts";
import { sharedControlPlane, uniqueName } from "../../support/control-plane.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { runHub } from "../../support/rig.ts";
import { nodeward } from "../../support/sandbox.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import {
  groupSpec,
  objectsOf,
  recordStates,
  startStorageNode,
  storageObjects,
  thick,
} from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";

const gibibyte = 2 ** 30;
const applied = "VGConfigurationApplied";

describe("disks and volume groups", () => {
  needsRoot();
  const clock = skippingClock();
  let plane, hub, node, groups, volumes, devices, deviceNames, name, vgName, hurry;
  const named = (...numbers) => ({
    blockDeviceSelector: {
      matchExpressions: [
        { key: "kubernetes.io/metadata.name", operator: "In", values: numbers.map((at) => deviceNames[at]) },
      ],
    },
  });
  const create = (layout, metadata = {}) => groups.create(name, groupSpec(node.agent.node, vgName, layout), metadata);
  const ready = async (layout, metadata = {}) => groups.phase((await create(layout, metadata)).metadata.name, "Ready");
  const volume = async (suffix, size) => {
    await volumes.create(`${name}-${suffix}`, thick(name, suffix, size));
    return (await volumes.phase(`${name}-${suffix}`, "Created")).metadata.name;
  };
  const signatureOn = async (at) =>
    (await run("wipefs", ["--noheadings", "--output=TYPE", node.disks[at].path])).trim();
  const disk = (args, input = "") => nodeward(["disk", ...args, "--kubeconfig", plane.kubeconfig], {}, { input });

  before(async () => {
    plane = await sharedControlPlane();
    ({ groups, volumes } = storageObjects(plane.client));
    devices = objectsOf(plane.client, blockDevices);
    hub = await runHub(plane);
  });
  beforeEach(async () => {
    [name, vgName] = [uniqueName("group"), uniqueName("vg")];
    const agentOptions = { clock, lvmTimeoutMs: 3_600_000 };
    node = await startStorageNode(plane, hub, { blank: true, disks: 3, sizeBytes: gibibyte, agentOptions });
    deviceNames = await eventually(async () => {
      const { items } = await plane.client.list(blockDevices, {
        labelSelector: `kubernetes.io/hostname=${node.agent.node}`,
      });
      assert.equal(items.length, 3);
      return node.disks.map(({ path }) => items.find(({ status }) => status.path === path).metadata.name);
    });
    // The agent looks for changes every second and a half.
    hurry = setInterval(() => clock.skip(400), 100);
  });
  afterEach(async () => {
    clearInterval(hurry);
    await node?.stop();
  });
  after(() => hub?.stop());

  it("keeps a BlockDevice for each disk, with its reason and a user's labels, and plans without writing", async () => {
    await plane.client.patch(blockDevices, { name: deviceNames[0] }, { metadata: { labels: { tier: "fast" } } });
    await run("mkswap", [node.disks[0].path]);
    assert.match((await devices.reason(deviceNames[0], "HasFilesystem", "Consumable")).message, /swap signature/);
    const { metadata, status } = await devices.get(deviceNames[0]);
    assert.deepEqual([status.consumable, status.size, metadata.labels.tier], [false, "1Gi", "fast"]);
    assert.equal(metadata.labels["status.blockdevice.storage.deckhouse.io/fstype"], "swap");
    await node.disks[2].pull();
    await devices.gone(deviceNames[2]);

    const file = await plane.writeFile(
      JSON.stringify({
        kind: "LVMVolumeGroup",
        metadata: { name },
        spec: groupSpec(node.agent.node, vgName, named(1)),
      }),
    );
    const [all, fromFile, bad] = await Promise.all([
      disk(["plan", "-l", `kubernetes.io/hostname=${node.agent.node}`]),
      disk(["plan", "-f", file]),
      disk(["plan", "-l", "tier in fast"]),
    ]);
    assert.match(all.stdout, new RegExp(`${deviceNames[0]} +leave: it carries a swap signature`));
    assert.match(all.stdout, new RegExp(`${deviceNames[1]} +take`));
    assert.match(all.stdout, /take 1 of 2, with 1Gi in all/);
    assert.match(fromFile.stdout, /take 1 of 1/);
    assert.deepEqual([bad.code, /is not like key=value/.test(bad.stderr)], [1, true]);
    assert.equal(await signatureOn(1), "");
  });

  it("creates a group from a selector, extends it, and follows a grown disk, as does a percentage volume", async () => {
    assert.equal((await ready(named(0))).status.vgSize, "988Mi");
    assert.ok(
      Number(await node.group.lvm("vgs", "--noheadings", "--units=b", "--nosuffix", "-o", "vg_mda_size")) >=
        32 * 2 ** 20,
    );
    await devices.until(deviceNames[0], (status) => status.lvmVolumeGroupName === name && !status.consumable);
    const most = await volume("most", "90%");
    await groups.patch(name, { spec: named(0, 1) });
    await groups.until(
      name,
      ({ vgSize, nodes }) => vgSize === "1976Mi" && nodes[0].devices[1]?.blockDevice === deviceNames[1],
    );
    await node.disks[1].resize(2 * gibibyte);
    await groups.until(name, ({ vgSize }) => vgSize === "3000Mi");
    await volumes.until(most, ({ phase, actualSize }) => phase === "Created" && actualSize === "2700Mi");

    await groups.patch(name, { spec: named(1) });
    assert.equal((await groups.phase(name, "Ready")).status.nodes[0].devices.length, 2);
    assert.equal(await signatureOn(2), "");
  });

  it("refuses a disk that has a signature or is in use, also one that got it after the last scan", async () => {
    await run("mkswap", [node.disks[0].path]);
    const inUse = await open(node.disks[1].path, constants.O_RDONLY | constants.O_EXCL);
    await create(named(0));
    assert.match((await groups.reason(name, "ValidationFailed", applied)).message, /swap signature/);
    await groups.patch(name, { spec: named(1) });
    assert.match(
      (await groups.reason(name, "VGCreationFailed", applied).finally(() => inUse.close())).message,
      /is in use/,
    );
    await groups.phase(name, "Ready");

    // A scan, whose look at the disk follows an LVM report, is told that it is blank. Any further look gets the truth.
    const liar = join(node.group.dir, "bin", "wipefs");
    const script = `#!/bin/sh
case "$*" in *${node.disks[2].path}) cmp -s "\${0%/*}/calls" "$0.seen" || exec cp "\${0%/*}/calls" "$0.seen";; esac
PATH=\${PATH#*:} exec wipefs "$@"
`;
    await node.agent.stop();
    await writeFile(liar, script, { mode: 0o755 });
    // LUKS's second header, which lies too deep for the look at the disk's ends.
    const [header, offset] = [Buffer.alloc(512), 4 * 2 ** 20];
    header.write("SKUL\xba\xbe\x00\x02", "latin1");
    header.writeBigUInt64BE(BigInt(offset), 256);
    const disk = await open(node.disks[2].path, "r+");
    await disk.write(header, 0, header.length, offset).finally(() => disk.close());
    await groups.patch(name, { spec: named(1, 2) });
    await node.agent.restart();
    await eventually(() =>
      assert.match(node.agent.logged("storage operation failed")[0].err.message, /carries a crypto_LUKS signature/),
    );
    await rm(liar);
    assert.deepEqual(await node.wrapper.calls("vgextend"), []);
    assert.deepEqual([await signatureOn(0), await signatureOn(2)], ["swap", "crypto_LUKS"]);
  });

  it("removes a group only when it is unprotected and has no volumes, and frees its disk", async () => {
    await ready(named(0), { annotations: { "storage.deckhouse.io/deletion-protection": "" } });
    await groups.delete(name);
    await groups.reason(name, "DeletionProtected", "nodeward.dev/Delivered");
    await node.group.lvm("lvcreate", "--yes", "--name=handmade", "--size=4m", vgName);
    await groups.annotate(name, { "storage.deckhouse.io/deletion-protection": null });
    assert.match((await groups.reason(name, "Terminating", applied)).message, /handmade/);
    await node.group.lvm("lvremove", "--yes", `${vgName}/handmade`);
    await groups.gone(name);
    await devices.reason(deviceNames[0], "Available", "Consumable");
    assert.equal(await groups.get(name), undefined);
  });

  it("takes over an untagged group only when told to, and writes nothing while its name is ambiguous", async () => {
    await node.group.lvm("vgcreate", vgName, node.disks[0].path);
    await create(named(0));
    await groups.reason(name, "NotOurs", "VGReady");
    await groups.annotate(name, { "nodeward.dev/adopt": "true" });
    await groups.phase(name, "Ready");
    const kept = await volume("kept", "4Mi");

    await node.group.lvm("vgcreate", "--devices", node.disks[1].path, vgName, node.disks[1].path);
    await groups.reason(name, "AmbiguousName", "VGReady");
    await volumes.delete(kept);
    await volumes.reason(kept, "GroupNotReady");
    assert.deepEqual(await node.wrapper.calls("lvremove"), []);
    await run("wipefs", ["--all", node.disks[1].path]);
    await volumes.gone(kept);
  });

  it("reports only the volumes of a missing disk as lost, and has them back when it returns", async () => {
    await ready(named(0));
    const [safe, spare] = [await volume("safe", "900Mi"), await volume("spare", "88Mi")];
    await groups.patch(name, { spec: named(0, 1) });
    const exposed = await volume("exposed", "100Mi");
    await node.disks[1].pull();
    await volumes.reason(exposed, "Lost");
    await groups.reason(name, "DiskMissing", "VGReady");
    await devices.reason(deviceNames[1], "Missing", "Consumable");
    // A write while the disk is away has LVM flag it as missing until it is told otherwise.
    await volumes.delete(spare);
    await volumes.gone(spare);
    await volumes.phase(safe, "Created");
    await node.disks[1].plug();
    await volumes.phase(exposed, "Created");
    await groups.phase(name, "Ready");
    await volume("afterwards", "4Mi");
  });

  it("replaces a dead disk after listing what is lost and asking", async () => {
    await ready(named(0));
    const safe = await volume("safe", "988Mi");
    await groups.patch(name, { spec: named(0, 1) });
    const exposed = await volume("exposed", "100Mi");
    assert.match((await disk(["replace", name, "--yes"])).stderr, /no disk of .* is known to be missing/);
    await node.disks[1].pull();
    await volumes.reason(exposed, "Lost");
    await groups.reason(name, "DiskMissing", "VGReady");

    const declined = await disk(["replace", deviceNames[1]], "n\n");
    assert.deepEqual(
      [declined.code, declined.stdout.includes(exposed), declined.stdout.includes(safe)],
      [1, true, false],
    );
    assert.ok((await node.lvs()).exposed);

    const { code, stderr } = await disk(["replace", name, "--with", deviceNames[2]], "y\n");
    assert.equal(code, 0, stderr);
    const { status, metadata } = await groups.get(name);
    assert.deepEqual(
      status.nodes[0].devices.map(({ blockDevice }) => blockDevice),
      [deviceNames[0], deviceNames[2]],
    );
    assert.deepEqual(
      [status.phase, status.configurationApplied, metadata.annotations["nodeward.dev/drop-disks"]],
      ["Ready", "True", undefined],
    );
    assert.deepEqual(Object.keys(await node.lvs()), ["safe"]);
    await volumes.reason(exposed, "Lost");
    await devices.gone(deviceNames[1]);
  });

  it("does not make a group again whose only disk is gone, until the disk is replaced", async () => {
    const { status } = await ready(named(0));
    const exposed = await volume("exposed", "4Mi");
    await node.disks[0].pull();
    await volumes.reason(exposed, "Lost");
    await volumes.delete(exposed);
    await volumes.reason(exposed, "GroupNotReady");
    await groups.patch(name, { spec: named(1) });
    await groups.phase(name, "NotReady");
    assert.equal(await signatureOn(1), "");

    const { code, stderr } = await disk(["replace", name, "--yes"]);
    assert.equal(code, 0, stderr);
    assert.notEqual((await groups.get(name)).status.vgUUID, status.vgUUID);
    await volumes.gone(exposed);
  });

  it("keeps a group on a file, attaches it again with no hub, grows it, and removes it", async () => {
    const directory = join(node.group.dir, "files");
    await create({ fileDevices: [{ name: "one", size: "1Gi", directory: join(directory, "..", "elsewhere") }] });
    assert.match((await groups.reason(name, "ValidationFailed", applied)).message, /--file-device-directory/);
    await groups.patch(name, { spec: { fileDevices: [{ name: "one", size: "1Gi" }] } });
    const [{ loopDevice }] = (await groups.phase(name, "Ready")).status.nodes[0].fileDevices;
    assert.deepEqual(await loopDevicesUnder(directory), [loopDevice]);

    await Promise.all([node.agent.stop(), hub.stop()]);
    await run("losetup", ["--detach", loopDevice]);
    const restarted = node.agent.restart();
    await eventually(async () => assert.equal((await loopDevicesUnder(directory)).length, 1));
    await hub.restart();
    await restarted;

    // Now the hub's wishes are there before the first scan, which finds the file detached.
    await node.agent.stop();
    await run("losetup", ["--detach", ...(await loopDevicesUnder(directory))]);
    await eventually(async () => assert.deepEqual(await loopDevicesUnder(directory), []));
    await groups.patch(name, { spec: { fileDevices: [{ name: "one", size: "1200Mi" }] } });
    const states = await recordStates(plane.client, lvmVolumeGroups);
    const start = await node.wrapper.fault("lvmconfig", 'hold; lvm "$@"');
    await node.agent.restart();
    await start.lift();
    const { metadata } = await groups.until(
      name,
      ({ vgSize, conditions }) =>
        parseQuantity(vgSize) > gibibyte && findCondition(conditions, applied).status === "True",
    );
    await states.stop();
    const readiness = ({ status }) => findCondition(status.conditions, "VGReady").reason;
    assert.deepEqual([...new Set(states.of(metadata.uid).map(readiness))], ["Updated"]);
    await groups.delete(name);
    await groups.gone(name);
    assert.deepEqual(await readdir(directory), []);
    await eventually(async () => assert.deepEqual(await loopDevicesUnder(directory), []));
  });
});
