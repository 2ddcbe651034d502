import assert from "node:assert/strict";
import { findCondition } from "../../api/conditions.ts";
import { parseQuantity } from "../../api/quantity.ts";
import { appliedManifestWorks, lvmLogicalVolumes } from "../../api/resources.ts";
import { recordStates } from "../support/storage-rig.ts";
import { workHandle } from "../support/works.ts";
import { appNamespace, named, sharedInstallation } from "./support/installation.ts";
import { nodeNames } from "./support/kubernetes-node.ts";
import { claim, claimSpec, pod, statefulSet, workObject } from "./support/workloads.ts";

const mebibyte = 2 ** 20;
const [nodeName] = nodeNames;
const node = named("v1", "Node", nodeName);

const database = statefulSet(
  "db",
  {
    container: {
      volumeMounts: ["tables", "logs"].map((name) => ({ name, mountPath: `/${name}` })),
      volumeDevices: [{ name: "raw", devicePath: "/raw" }],
    },
    spec: { nodeSelector: { "kubernetes.io/hostname": nodeName } },
  },
  [
    { metadata: { name: "tables" }, spec: claimSpec("thin-xfs", "320Mi") },
    { metadata: { name: "logs" }, spec: claimSpec("thick", "32Mi") },
    { metadata: { name: "raw" }, spec: claimSpec("thick", "8Mi", { volumeMode: "Block" }) },
  ],
);
const maintenance = {
  ...named("maintenance.nvidia.com/v1alpha1", "NodeMaintenance", "kernel", appNamespace),
  spec: { nodeName, requestorID: "ops.example.com", drainSpec: {} },
};
const db = named("v1", "Pod", "db-0", appNamespace);
/** A work applies it, so it belongs to the node and a drain leaves it there. */
const copy = pod("copy", {
  container: { volumeMounts: ["tables", "origin"].map((name) => ({ name, mountPath: `/${name}` })) },
  spec: {
    volumes: [
      { name: "tables", persistentVolumeClaim: { claimName: "copy" } },
      { name: "origin", persistentVolumeClaim: { claimName: "tables-db-0", readOnly: true } },
    ],
  },
});

// One database's life, so these run in order.
describe("a database on a real kubelet", function () {
  this.bail(true);
  let lab, machine, emptyGroup, written, work;
  const sh = (where, script) => lab.exec(where, "sh", "-ec", script);
  /** Read from the disk, not from the page cache. */
  const checksums = async (where, ...files) =>
    (await sh(where, `for f in ${files.join(" ")}; do dd if=$f iflag=direct bs=1M count=4 | sha256sum; done`)).split(
      "\n",
    );
  const databaseChecksums = () => checksums(db, "/tables/data", "/logs/data", "/raw");
  const containerOf = async (object) => (await lab.get(object)).status.containerStatuses[0].containerID;
  const freeSpace = async () => {
    const { pool } = await machine.volumes();
    return { group: pool.vg_free, poolUsed: pool.data_percent };
  };
  const offeredToScheduler = async () => {
    const path = "/apis/storage.k8s.io/v1/csistoragecapacities";
    const { items } = await lab.plane.client.request({ method: "GET", path });
    const isOwn = ({ nodeTopology }) => Object.values(nodeTopology.matchLabels).includes(nodeName);
    return parseQuantity(items.find((item) => item.storageClassName === "thick" && isOwn(item)).capacity);
  };

  before(async function () {
    lab = await sharedInstallation(this, "pod");
    machine = lab.node(nodeName);
    emptyGroup = await freeSpace();
  });

  it("gives a StatefulSet xfs, ext4 and a raw device, to which it writes as an ordinary user", async () => {
    await lab.create(database);
    await lab.ready(db);
    const mounts = await sh(db, `awk '$2 ~ /^.(tables|logs)$/ { print $2, $3 }' /proc/mounts | sort`);
    assert.equal(mounts, "/logs ext4\n/tables xfs");
    await sh(db, "for f in /tables/data /logs/data /raw; do head -c 4194304 /dev/urandom >$f; done; sync");
    written = await databaseChecksums();
    assert.equal(new Set(written).size, 3);
    await lab.patiently(async () =>
      assert.equal(await offeredToScheduler(), BigInt(emptyGroup.group) - BigInt(40 * mebibyte)),
    );
  });

  it("grows the claims while they are mounted", async () => {
    const sizes = async () =>
      (await sh(db, "df -m /tables /logs | awk '/%/ && !/Use/ { print $(NF-4) }'; blockdev --getsize64 /raw"))
        .split("\n")
        .map(Number);
    const [container, before] = [await containerOf(db), await sizes()];
    const wanted = Object.entries({ "tables-db-0": "640Mi", "logs-db-0": "96Mi", "raw-db-0": "16Mi" });
    for (const [name, storage] of wanted)
      await lab.patch(claim(name), { spec: { resources: { requests: { storage } } } });
    for (const [name, storage] of wanted) await lab.until(claim(name), ({ capacity }) => capacity.storage === storage);

    const [tables, logs, raw] = await sizes();
    assert.ok(tables >= before[0] + 300 && logs >= before[1] + 50, `${before.join()} became ${tables},${logs} MiB`);
    assert.equal(raw, 16 * mebibyte);
    assert.equal(await containerOf(db), container);
  });

  it("mounts a clone beside its origin, with the same data and a life of its own", async () => {
    const dataSource = { kind: "PersistentVolumeClaim", name: "tables-db-0" };
    await lab.create({ ...claim("copy"), spec: claimSpec("thin-xfs", "640Mi", { dataSource }) });
    work = await workHandle(lab.plane, nodeName, "copy").create([copy]);
    await lab.ready(copy);
    assert.deepEqual(await checksums(copy, "/tables/data"), [written[0]]);
    const script = "echo changed >/tables/note; cat /tables/note; ls /origin";
    assert.equal(await sh(copy, script), "changed\ndata");
  });

  it("refuses writes to a claim that is mounted read-only", async () => {
    assert.match(await sh(copy, "touch /origin/new 2>&1 || :"), /Read-only file system/);
  });

  it("keeps its mounts through a rolling restart of both programs, which starts no eviction clock", async () => {
    const programs = async () => [...(await lab.podsOf("hub")), ...(await lab.podsOf("agent"))];
    const containers = () => Promise.all([db, copy].map(containerOf));
    const [old, running] = [await programs(), await containers()];
    const records = await recordStates(lab.plane.client, appliedManifestWorks);
    await Promise.all([lab.restart("hub"), lab.restart("agent")]);

    // Only the new hub and the new agent can apply this.
    await work.setManifests([copy, named("v1", "ConfigMap", "greeting", appNamespace)]);
    await lab.until(workObject(work), ({ conditions }, { metadata }) => {
      const { status, observedGeneration } = findCondition(conditions, "Applied");
      return status === "True" && observedGeneration === metadata.generation;
    });
    const all = [...old, ...(await programs())];
    assert.equal(new Set(all.map(({ metadata }) => metadata.uid)).size, 6);
    assert.deepEqual(
      all.map(({ status }) => status.containerStatuses[0].restartCount),
      [0, 0, 0, 0, 0, 0],
    );
    await records.stop();
    const record = await work.record();
    assert.ok([record, ...records.of(record.metadata.uid)].every(({ status }) => !status.evictionStartTime));

    await sh(db, "echo later | tee /tables/note >/logs/note; sync");
    assert.deepEqual(await containers(), running);
  });

  it("is drained for maintenance, while the leading hub, the agent and the work's pod stay", async () => {
    // The hub may run only on this node, so it has nowhere else to go.
    const staying = async () =>
      [await lab.leaderPod(), ...(await lab.podsOf("agent")), await lab.get(copy)].map(
        ({ metadata }) => `${metadata.uid} ${metadata.deletionTimestamp}`,
      );
    const before = await staying();
    await lab.create(maintenance);
    await lab.ready(maintenance);
    assert.equal((await lab.get(node)).spec.unschedulable, true);
    assert.equal((await lab.get(db))?.spec.nodeName, undefined);
    assert.deepEqual(await staying(), before);

    const stillUsed = await Promise.all(["copy", "tables-db-0"].map((name) => lab.get(claim(name))));
    await lab.patiently(async () => {
      const open = Object.values(await machine.volumes()).filter(({ lv_attr }) => /^[V-]....o/.test(lv_attr));
      assert.deepEqual(
        new Set(open.map(({ lv_name }) => lv_name)),
        new Set(stillUsed.map(({ spec }) => spec.volumeName)),
      );
    });
  });

  it("has its volumes mounted again after a reboot, with no udev and while the hub is down", async () => {
    const container = await containerOf(copy);
    await lab.upgrade({ hub: { replicas: 0 } });
    await lab.rolledOut("hub");
    await machine.guest.run(["sync"]);
    await machine.cut();
    await machine.boot({ udev: false });

    await lab.until(copy, ({ containerStatuses: [now] }) => now.state.running && now.containerID !== container);
    assert.deepEqual(await checksums(copy, "/tables/data", "/origin/data"), [written[0], written[0]]);
    assert.equal(await sh(copy, "cat /tables/note /origin/note"), "changed\nlater");
    assert.deepEqual(await lab.podsOf("hub"), []);
  });

  it("comes back when the maintenance ends, and its checksums still match", async () => {
    // Its own node is cordoned.
    await lab.placeHub("host");
    await lab.remove(maintenance);
    await lab.gone(maintenance);
    assert.ok(!(await lab.get(node)).spec.unschedulable);
    await lab.ready(db);
    assert.deepEqual(await databaseChecksums(), written);
  });

  it("frees the space when the claims are deleted", async () => {
    assert.notDeepEqual(await freeSpace(), emptyGroup);
    for (const object of [database, workObject(work), ...["tables-db-0", "logs-db-0", "raw-db-0", "copy"].map(claim)])
      await lab.remove(object);
    await lab.patiently(async () => {
      const { items } = await lab.plane.client.request({ method: "GET", path: "/api/v1/persistentvolumes" });
      assert.deepEqual([...items, ...(await lab.plane.client.list(lvmLogicalVolumes)).items], []);
    });
    assert.deepEqual(Object.keys(await machine.volumes()), ["pool"]);
    assert.deepEqual(await freeSpace(), emptyGroup);
    assert.doesNotMatch(await machine.guest.run(["find", "/dev"]), /pvc-/);
    const volumeGroup = named("storage.deckhouse.io/v1alpha1", "LVMVolumeGroup", machine.volumeGroup);
    await lab.until(volumeGroup, ({ vgFree }) => parseQuantity(vgFree) === BigInt(emptyGroup.group));
    await lab.patiently(async () => assert.equal(await offeredToScheduler(), BigInt(emptyGroup.group)));
  });
});
