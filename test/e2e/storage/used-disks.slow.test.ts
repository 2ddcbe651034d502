import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { constants, existsSync } from "node:fs";
import { appendFile, open, readFile, rm, stat, symlink, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { findCondition } from "../../../api/conditions.ts";
import { blockDevices, nodeAgents } from "../../../api/resources.ts";
import { run } from "../../../cli/sandbox/run.ts";
import { nodes } from "../../../kube/nodes.ts";
import { sharedControlPlane, uniqueName } from "../../support/control-plane.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { runAgent, runHub } from "../../support/rig.ts";
import { nodeward } from "../../support/sandbox.ts";
import { groupSpec, objectsOf, startStorageNode, storageObjects, thick } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";

const [mebibyte, gibibyte] = [2 ** 20, 2 ** 30];
const applied = "VGConfigurationApplied";

async function onDisk(path, action, flags = constants.O_RDWR) {
  const handle = await open(path, flags);
  return action(handle).finally(() => handle.close());
}

const writeAt = (path, at, bytes) =>
  onDisk(path, (disk) => disk.write(bytes, 0, bytes.length, at).then(() => disk.sync()));
const readAt = (path, at, length) =>
  onDisk(path, async (disk) => (await disk.read(Buffer.alloc(length), 0, length, at)).buffer);

describe("disks with a past, and hosts with an LVM of their own", () => {
  needsRoot();
  let plane, hub, node, groups, volumes, devices, name, vgName, paths, cleanUps;
  const wipe = (args, input = "") =>
    nodeward(["disk", "wipe", ...args, "--kubeconfig", plane.kubeconfig], {}, { input });
  const create = (layout = { blockDeviceSelector: {} }) =>
    groups.create(name, groupSpec(node.agent.node, vgName, layout));
  const volume = async (suffix, more = {}) => {
    await volumes.create(`${name}-${suffix}`, thick(name, suffix, "8Mi", more));
    return (await volumes.phase(`${name}-${suffix}`, "Created")).metadata.name;
  };
  const listed = async (on = node.agent.node) =>
    (await plane.client.list(blockDevices, { labelSelector: `kubernetes.io/hostname=${on}` })).items;
  const deviceAt = (path, reason, on?) =>
    eventually(async () => {
      const { metadata, status } = (await listed(on)).find((each) => each.status.path === path);
      assert.equal(findCondition(status.conditions, "Consumable").reason, reason);
      return metadata.name;
    });
  /** The agent's first look comes after the change. */
  const whileStopped = async (change, options = {}) => {
    await node.agent.stop();
    await change();
    await node.agent.restart(options);
  };
  const configure = (text) => appendFile(join(node.group.lvmSystemDir, "lvmlocal.conf"), `${text}\n`);
  const secondAgent = async () => {
    const { storage, storageEnv, devices: seen } = node.agent.options;
    const agent = await runAgent(plane, hub, { storage, storageEnv, devices: seen });
    cleanUps.push(() => agent.stop());
    return agent;
  };

  before(async () => {
    plane = await sharedControlPlane();
    ({ groups, volumes } = storageObjects(plane.client));
    devices = objectsOf(plane.client, blockDevices);
    hub = await runHub(plane);
  });
  beforeEach(async () => {
    [name, vgName, cleanUps] = [uniqueName("group"), uniqueName("vg"), []];
    node = await startStorageNode(plane, hub, { blank: true, disks: 2, sizeBytes: 2 * gibibyte });
    paths = node.group.devices;
  });
  afterEach(async () => {
    await node?.agent.stop();
    for (const cleanUp of cleanUps) await cleanUp();
    await node?.stop();
  });
  after(() => hub?.stop());

  it("takes no stray partition of a Ceph disk, also when only the partition is named, until the disk is wiped", async () => {
    const partition = `${paths[0]}p1`;
    const label = Buffer.from("bluestore block device\n");
    await whileStopped(
      async () => {
        await writeAt(paths[0], 0, label);
        await run("addpart", [paths[0], "1", String(gibibyte / 512), String(gibibyte / 512)]);
        cleanUps.push(() => run("delpart", [paths[0], "1"]).catch(() => {}));
        // In a container the kernel adds no node.
        if (existsSync(partition)) return;
        const numbers = await readFile(`/sys/class/block/${basename(partition)}/dev`, "utf8");
        await run("mknod", [partition, "b", ...numbers.trim().split(":")]);
        cleanUps.push(() => rm(partition, { force: true }));
      },
      { devices: [partition] },
    );
    const stray = await deviceAt(partition, "StrayPartition");
    await create();
    assert.match(
      (await groups.reason(name, "ValidationFailed", applied)).message,
      /carries a ceph_bluestore signature/,
    );
    assert.match((await wipe([stray, "--yes"])).stderr, /is not wiped: it lies on/);

    await node.agent.restart({ devices: [paths[0]] });
    const { code, stdout, stderr } = await wipe([await deviceAt(paths[0], "HasFilesystem"), "--yes"]);
    assert.equal(code, 0, stderr);
    assert.match(stdout, /ceph_bluestore/);
    assert.deepEqual(
      (await groups.phase(name, "Ready")).status.nodes[0].devices.map(({ path }) => path),
      [paths[0]],
    );
  });

  it("takes no disk with bytes at either end, and wipes one only when told to, as it was shown, and while unused", async () => {
    const noise = randomBytes(4096);
    await whileStopped(() =>
      Promise.all([writeAt(paths[0], 8192, noise), writeAt(paths[1], 2 * gibibyte - 4096, noise)]),
    );
    const [first, second] = [await deviceAt(paths[0], "NotBlank"), await deviceAt(paths[1], "NotBlank")];
    await create();
    assert.match((await groups.reason(name, "ValidationFailed", applied)).message, /nodeward disk wipe/);

    const declined = await wipe([first], "n\n");
    assert.deepEqual([declined.code, /holds data at its start or end/.test(declined.stdout)], [1, true]);
    const busy = await onDisk(paths[0], () => wipe([first, "--yes"]), constants.O_RDONLY | constants.O_EXCL);
    assert.match(busy.stderr, /the wipe failed: .*busy/);
    await devices.annotate(first, { "nodeward.dev/wipe": "what-it-once-held:1" });
    await devices.until(first, ({ conditions }) =>
      /has changed/.test(findCondition(conditions, "nodeward.dev/Wiped").message),
    );
    assert.equal((await devices.get(first)).metadata.annotations["nodeward.dev/wipe"], undefined);

    assert.equal((await wipe([second], "y\n")).code, 0);
    await groups.phase(name, "Ready");
    await deviceAt(paths[1], "InVolumeGroup");
    assert.match((await wipe([second, "--yes"])).stderr, /belongs to volume group/);
    assert.deepEqual(await readAt(paths[0], 8192, 4096), noise);
  });

  it("leaves a deleted group's disks blank, also if the agent dies just after the vgremove", async () => {
    await create();
    await groups.phase(name, "Ready");
    await writeAt(paths[1], 2 * gibibyte - 4096, randomBytes(4096));
    const removal = await node.wrapper.fault("vgremove", 'lvm "$@"; hold');
    await groups.delete(name);
    await removal.reached();
    await whileStopped(removal.lift);
    await groups.gone(name);
    for (const path of paths) await deviceAt(path, "Available");
    assert.ok((await readAt(paths[0], 0, mebibyte)).every((byte) => byte === 0));
  });

  it("goes on from the label that its own vgcreate left, and works beside another's spare disk", async () => {
    await whileStopped(async () => {
      await node.group.lvm("pvcreate", "--metadatasize=32m", paths[0]);
      await node.group.lvm("pvcreate", paths[1]);
    });
    await create();
    await volume("beside");
    await deviceAt(paths[0], "InVolumeGroup");
    await deviceAt(paths[1], "HasFilesystem");
  });

  it("serves its groups while LVM fails over another", async () => {
    await create();
    await node.wrapper.fault("fullreport", 'lvm "$@"; echo "  Cannot process volume group odd" >&2; exit 5');
    await volume("beside");
    await eventually(async () =>
      assert.equal(findCondition((await node.status()).conditions, "StorageReady").reason, "PartlyRead"),
    );
  });

  it("explains disks of two sector sizes, and writes to neither", async () => {
    await whileStopped(() => run("losetup", ["--sector-size=4096", paths[1]]));
    cleanUps.push(() => run("losetup", ["--sector-size=512", paths[1]]));
    await Promise.all(paths.map((path) => deviceAt(path, "Available")));
    await create();
    assert.match((await groups.reason(name, "ValidationFailed", applied)).message, /one sector size.*4096/);
    assert.deepEqual(await node.wrapper.calls("vgcreate"), []);
  });

  it("works whatever the host's lvm.conf says of output, system IDs and a devices file", async () => {
    await whileStopped(async () => {
      await configure(
        'report { binary_values_as_numeric=1 compact_output=1 list_item_separator=";" mark_hidden_devices=0 output_format="json" }',
      );
      await configure('log { prefix="lvm: " command_names=1 indent=1 report_command_log=1 silent=1 }');
      await configure(
        'global { system_id_source="lvmlocal" } local { system_id="first" } devices { use_devicesfile=1 }',
      );
      await run("mkdir", [join(node.group.lvmSystemDir, "devices")]);
      await writeFile(join(node.group.lvmSystemDir, "devices/system.devices"), "VERSION=1.1.1\n");
    });
    await create();
    const before = await volume("before");
    const path = join(node.group.lvmSystemDir, "lvmlocal.conf");
    await whileStopped(async () => writeFile(path, (await readFile(path, "utf8")).replace("first", "renamed")));
    await volume("after");
    await volumes.delete(before);
    await volumes.gone(before);
    await rm(path);
    assert.match(await node.group.lvm("vgs", "--foreign", "-o", "vg_systemid,lv_count"), /first +1/);
  });

  it("keeps an excluded disk from LVM although the host's filter accepts a link to it", async () => {
    const links = paths.map((path) => `/dev/${name}-${basename(path)}`);
    const tagged = async (at) => {
      const tags = ["enabled=true", `lvmVolumeGroupName=${name}-${at}`].map(
        (tag) => `--addtag=storage.deckhouse.io/${tag}`,
      );
      await node.group.lvm("vgcreate", ...tags, `${vgName}${at}`, paths[at]);
      await symlink(paths[at], links[at]);
      cleanUps.push(() => rm(links[at]));
    };
    // The rig's global_filter keeps LVM to the two loop devices, and the list of devices is cut to them.
    const lsblk = `#!/bin/sh\nPATH=\${PATH#*:} exec lsblk "$@" ${paths.join(" ")}\n`;
    await whileStopped(
      async () => {
        for (const at of [0, 1]) await tagged(at);
        await configure(`devices { filter=["a|^/dev/${name}-|", "r|.*|"] }`);
        await writeFile(join(node.group.dir, "bin/lsblk"), lsblk, { mode: 0o755 });
      },
      { devices: undefined, excludeDevices: [paths[1]] },
    );
    assert.equal((await groups.phase(`${name}-0`, "Ready")).status.nodes[0].devices[0].path, paths[0]);
    await deviceAt(paths[0], "InVolumeGroup");
    assert.equal(await groups.get(`${name}-1`), undefined);
  });

  it("reports no disk that was pulled after lsblk had listed it", async () => {
    const pulled = JSON.stringify({ name: `/dev/${name}`, kname: `/dev/${name}`, type: "disk", size: 2 * gibibyte });
    const lsblk = `#!/bin/sh\nPATH=\${PATH#*:} lsblk "$@" ${paths.join(" ")} | sed 's|"blockdevices": \\[|&${pulled},|'\n`;
    await writeFile(join(node.group.dir, "bin/lsblk"), lsblk, { mode: 0o755 });
    const { storage, storageEnv } = node.agent.options;
    const agent = await runAgent(plane, hub, { storage, storageEnv, extraDevices: paths });
    cleanUps.push(() => agent.stop());
    for (const path of paths) await deviceAt(path, "Available", agent.node);
    assert.deepEqual((await listed(agent.node)).map(({ status }) => status.path).sort(), paths.toSorted());
  });

  it("keeps the space of a file, through a volume's Discard and a discard of its device", async () => {
    await create({ fileDevices: [{ name: "one", size: "1Gi" }] });
    const discarded = await volume("discarded", { volumeCleanup: "Discard" });
    const [{ filePath, loopDevice }] = (await groups.get(name)).status.nodes[0].fileDevices;
    const isWhole = async () => assert.ok((await stat(filePath)).blocks * 512 >= gibibyte);
    await writeAt(loopDevice, 34 * mebibyte, Buffer.from("secret"));
    await volumes.delete(discarded);
    await volumes.gone(discarded);
    await isWhole();
    assert.deepEqual(await readAt(loopDevice, 34 * mebibyte, 6), Buffer.alloc(6));
    await run("blkdiscard", ["--force", "--offset=512M", loopDevice]);
    await eventually(isWhole);
  });

  it("leaves a group to its node while that may be alive, and takes it over once the Node is deleted", async () => {
    await create();
    await volume("data");
    const { vgUUID } = (await groups.get(name)).status;
    const metadataVersion = () => node.group.lvm("vgs", "--noheadings", "--options=vg_name,vg_seqno");
    const untouched = await metadataVersion();
    const other = await secondAgent();
    await deviceAt(paths[0], "InVolumeGroup", other.node);
    const rival = `${name}-rival`;
    await groups.create(rival, groupSpec(other.node, vgName, { blockDeviceSelector: {} }), {
      annotations: { "nodeward.dev/adopt": "true" },
    });
    await node.agent.stop();
    assert.match(
      (await groups.reason(rival, "NotOurs", "VGReady")).message,
      new RegExp(`belongs to node ${node.agent.node}`),
    );
    await groups.delete(rival);
    await groups.gone(rival);

    // With no object at all, the tag alone keeps the other node off.
    await groups.vanish(name);
    await other.restart();
    await groups.create(rival, groupSpec(other.node, "probe", { blockDeviceSelector: {} }));
    await groups.reason(rival, "ValidationFailed", applied);
    assert.deepEqual([await groups.get(name), await metadataVersion()], [undefined, untouched]);

    await plane.client.delete(nodes, { name: node.agent.node });
    const { spec, status } = await groups.phase(name, "Ready");
    assert.deepEqual([spec.local.nodeName, status.vgUUID], [other.node, vgUUID]);
    assert.notEqual(await metadataVersion(), untouched);
    await volume("later");
    assert.deepEqual(Object.keys(await node.lvs()), ["data", "later"]);
  });

  it("leaves a group that has no node's tag yet to the node of its object, until that object is gone", async () => {
    await create();
    await groups.phase(name, "Ready");
    await node.agent.stop();
    await node.group.lvm("vgchange", `--deltag=nodeward.dev/node=${node.agent.node}`, vgName);
    const other = await secondAgent();
    const rival = `${name}-rival`;
    await groups.create(rival, groupSpec(other.node, vgName, { blockDeviceSelector: {} }));
    await groups.until(rival, ({ conditions }) => /another node/.test(findCondition(conditions, applied)?.message));
    await deviceAt(paths[0], "InVolumeGroup", other.node);
    assert.match(await node.group.lvm("vgs", "-o", "vg_tags"), new RegExp(`GroupName=${name}(?!-)`));
    await groups.vanish(name);
    await groups.phase(rival, "Ready");
  });

  it("leaves a group whose node this cluster never knew, until a person says that this node replaces it", async () => {
    const tags = [
      "storage.deckhouse.io/enabled=true",
      `storage.deckhouse.io/lvmVolumeGroupName=${name}`,
      "nodeward.dev/node=stranger",
    ];
    // As from a backup, ahead of its node.
    await plane.client.create(nodeAgents, { metadata: { name: "stranger" }, spec: {} });
    await whileStopped(() => node.group.lvm("vgcreate", ...tags.map((tag) => `--addtag=${tag}`), vgName, paths[0]));
    const { status } = await devices.get(await deviceAt(paths[0], "InVolumeGroup"));
    assert.match(
      findCondition(status.conditions, "Consumable").message,
      /of node stranger.*nodeward.dev\/replaces=stranger$/,
    );
    // A later import shows that the hub has passed over the first group.
    await node.group.lvm("vgcreate", `--addtag=${tags[0]}`, `--addtag=${tags[1]}-later`, `${vgName}2`, paths[1]);
    await groups.phase(`${name}-later`, "Ready");
    assert.equal(await groups.get(name), undefined);

    await objectsOf(plane.client, nodeAgents).annotate(node.agent.node, { "nodeward.dev/replaces": "old, stranger" });
    await groups.phase(name, "Ready");
    await plane.client.delete(nodeAgents, { name: "stranger" });
  });

  it("recovers a moved group that lost a disk on the way, and tags one that has no node yet", async () => {
    await create();
    await volume("kept");
    const before = await node.lvs();
    const tagsOfGroup = () => node.group.lvm("vgs", "--noheadings", "-o", "vg_tags");
    await whileStopped(() => node.group.lvm("vgchange", `--deltag=nodeward.dev/node=${node.agent.node}`, vgName));
    await eventually(async () => assert.match(await tagsOfGroup(), new RegExp(`node=${node.agent.node}`)));

    await node.agent.stop();
    await node.disks[1].pull();
    await groups.vanish(name);
    await plane.client.delete(nodes, { name: node.agent.node });
    const other = await secondAgent();
    await groups.reason(name, "DiskMissing", "VGReady");
    await volumes.reason(`${name}-kept`, "Created");
    assert.match(await tagsOfGroup(), new RegExp(`node=${other.node}`));
    assert.deepEqual(await node.lvs(), before);
  });

  it("gives a blank disk that two nodes see to one of them", async () => {
    const lsblk = `#!/bin/sh\nPATH=\${PATH#*:} lsblk "$@" | sed 's/"wwn": null/"wwn": "${name}"/'\n`;
    node.agent.options.devices = [paths[0]];
    await whileStopped(() => writeFile(join(node.group.dir, "bin/lsblk"), lsblk, { mode: 0o755 }));
    const other = await secondAgent();
    for (const on of [node.agent.node, other.node])
      await eventually(async () =>
        assert.deepEqual(
          (await listed(on)).map(({ status }) => status.wwn),
          [name],
        ),
      );
    const creation = await node.wrapper.fault("vgcreate", 'hold; lvm "$@"');
    await create();
    await creation.reached();
    await groups.create(`${name}-late`, groupSpec(other.node, "late", { blockDeviceSelector: {} }));
    assert.match(
      (await groups.reason(`${name}-late`, "ValidationFailed", applied)).message,
      /another node sees the same disk/,
    );
    await creation.lift();
    await groups.phase(name, "Ready");
    await groups.until(`${name}-late`, ({ conditions }) =>
      /belongs to volume group/.test(findCondition(conditions, applied).message),
    );
    assert.equal((await node.wrapper.calls("vgcreate")).length, 1);
  });
});
