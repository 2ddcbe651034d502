import assert from "node:assert/strict";
import { storageAnnotations } from "../../../api/storage-names.ts";
import { snapshotContents, snapshotNames, volumeSnapshots } from "../../../kube/snapshot-kinds.ts";
import { claims, persistentVolumes } from "../../../kube/volume-kinds.ts";
import { pods } from "../../../kube/workload-kinds.ts";
import { sharedControlPlane, uniqueName } from "../../support/control-plane.ts";
import { runHub } from "../../support/rig.ts";
import { startSnapshotController, volumeSnapshotsIn } from "../../support/snapshot-controller.ts";
import { eventually } from "../../support/wait.ts";
import { backedUp, claimsRig, removeNodes } from "./rig.ts";
import { thinNode } from "./thin-node.ts";

const from = (name: string) => ({ dataSource: { apiGroup: "snapshot.storage.k8s.io", kind: "VolumeSnapshot", name } });

describe("a claim whose source is a VolumeSnapshot", () => {
  let plane, hub, rig, home, other, thin, thick, controller, snapshots, snapshotClass, content;

  async function cut(name: string, className: string, spec = {}) {
    await rig.create(`${name}-source`, className, { node: home.name, size: "10Mi", ...spec });
    await rig.bound(`${name}-source`);
    await snapshots.cut(name, `${name}-source`, snapshotClass);
    return snapshots.ready(name);
  }
  const isProtected = async (name: string) =>
    (await snapshots.get(name)).metadata.finalizers.includes(snapshotNames.sourceFinalizer);

  before(async () => {
    plane = await sharedControlPlane();
    await removeNodes(plane);
    [hub, rig] = await Promise.all([runHub(plane), claimsRig(plane)]);
    [home, other] = await Promise.all([thinNode(plane, hub, rig), thinNode(plane, hub, rig)]);
    [thin, thick] = await Promise.all([rig.addClass({ thinPool: "pool" }), rig.addClass()]);
    // The claim is there before its source, and on a new control plane before that kind is.
    await rig.create("early", thin, { size: "10Mi", ...from("nightly") });
    controller = await startSnapshotController(plane.client);
    snapshots = volumeSnapshotsIn(plane.client, rig.namespace);
    snapshotClass = await snapshots.addClass(rig.namespace);
    content = await cut("nightly", thin);
  });

  after(async () => {
    await Promise.all([home?.stop(), other?.stop(), controller?.stop(), hub?.stop()]);
    if (plane) await removeNodes(plane);
  });

  it("is bound at once on the snapshot's node, at its source's size or larger, and is never formatted", async () => {
    await rig.create("larger", thin, { size: "20Mi", node: other.name, ...from("nightly") });
    for (const [name, size] of [
      ["early", "12Mi"],
      ["larger", "20Mi"],
    ]) {
      const { spec } = await rig.bound(name);
      const volume = await rig.volumes.get(spec.csi.volumeHandle);
      assert.deepEqual(volume.spec.source, { kind: "LVMLogicalVolumeSnapshot", name: content.status.snapshotHandle });
      assert.deepEqual([volume.spec.lvmVolumeGroupName, spec.capacity.storage], [home.name, size]);
      assert.deepEqual(Object.keys(spec.csi.volumeAttributes), ["nodeward.dev/uuid"]);
    }
    await eventually(async () => assert.equal(await isProtected("nightly"), false));
  });

  it("is refused by name where it does not suit, and gets no volume", async () => {
    const xfs = await rig.addClass({ thinPool: "pool", "csi.storage.k8s.io/fstype": "xfs" });
    const cases: [RegExp, string, object][] = [
      [/has 12Mi, and the claim cannot ask for less/, thin, { size: "8Mi" }],
      [/has volumeMode Filesystem.*allow-volume-mode-change=true/, thin, { volumeMode: "Block" }],
      [/holds ext4, and the StorageClass asks for xfs/, xfs, {}],
      [/is in thin pool pool/, thick, {}],
    ];
    for (const [at, [message, className, spec]] of cases.entries()) {
      const { metadata } = await rig.create(`bad-${at}`, className, { size: "12Mi", ...from("nightly"), ...spec });
      assert.match(await rig.waits(`bad-${at}`, "CannotRestore"), message);
      assert.equal(await rig.volumes.get(`pvc-${metadata.uid}`), undefined);
    }
    const annotations = { [snapshotNames.allowVolumeModeChange]: "true" };
    await plane.client.patch(snapshotContents, content.metadata, { metadata: { annotations } });
    assert.equal((await rig.bound("bad-1")).spec.volumeMode, "Block");
    await Promise.all([0, 2, 3].map((at) => rig.delete(`bad-${at}`)));
  });

  it("gets nothing from another namespace's content, whatever its own VolumeSnapshot says", async () => {
    const theirs = await claimsRig(plane);
    const name = content.metadata.name;
    const metadata = { name: "borrowed", namespace: theirs.namespace };
    await plane.client.create(volumeSnapshots, { metadata, spec: { source: { volumeSnapshotContentName: name } } });
    const status = { boundVolumeSnapshotContentName: name, readyToUse: true };
    await plane.client.patch(volumeSnapshots, metadata, { status }, { subresource: "status" });
    await theirs.create("data", thin, { size: "12Mi", ...from("borrowed") });
    assert.match(await theirs.waits("data", "CannotRestore"), /belongs to another VolumeSnapshot/);
  });

  it("of a thick volume is bound only once it is copied, and keeps a deleted snapshot until then", async () => {
    await cut("weekly", thick);
    home.held = ({ kind, volume }) =>
      kind === "LVMLogicalVolume" && volume.source?.name ? ["Copying", "40% is copied"] : undefined;
    await rig.create("copied", thick, { size: "10Mi", ...from("weekly") });
    await rig.create("cloned", thick, {
      size: "10Mi",
      dataSource: { kind: "PersistentVolumeClaim", name: "weekly-source" },
    });
    for (const name of ["copied", "cloned"]) assert.match(await rig.waits(name, "Copying"), /40% is copied/);
    assert.equal(await isProtected("weekly"), true);
    await plane.client.delete(volumeSnapshots, { namespace: rig.namespace, name: "weekly" });
    home.held = () => undefined;
    home.report();
    for (const name of ["copied", "cloned"]) {
      const { spec } = await rig.volumes.get((await rig.bound(name)).spec.csi.volumeHandle);
      assert.deepEqual([spec.type, spec.lvmVolumeGroupName], ["Thick", home.name]);
    }
    await eventually(async () => assert.equal(await snapshots.get("weekly"), undefined));
  });

  it("takes its pod's other claim along, though the scheduler chose another node for that", async () => {
    const volumes = ["main", "scratch"].map((name) => ({ name, persistentVolumeClaim: { claimName: name } }));
    const pod = {
      metadata: { name: "both", namespace: rig.namespace },
      spec: { containers: [{ name: "main", image: "none" }], volumes },
    };
    await rig.create("main", thin, { size: "10Mi", ...from("nightly") });
    await rig.volumeOf((await rig.get("main")).metadata);
    await eventually(() => plane.client.create(pods, pod));
    const { metadata } = await rig.create("scratch", thick, { node: other.name });
    assert.equal((await rig.volumeOf(metadata)).spec.lvmVolumeGroupName, home.name);
  });

  it("for Velero's data mover needs no room under the pool's limit, unlike any other", async () => {
    home.availableBytes = "0";
    home.report();
    await rig.capacityIs(thin, { [other.name]: "1Gi" });
    const { spec } = await rig.create("plain", thin, { size: "10Mi", ...from("nightly") });
    await rig.waits("plain", "NoRoom");
    const ownerReferences = [
      { apiVersion: "velero.io/v2alpha1", kind: "DataUpload", name: "up", uid: crypto.randomUUID() },
    ];
    await plane.client.create(claims, {
      metadata: { name: "upload", namespace: rig.namespace, ownerReferences },
      spec,
    });
    const { metadata } = await rig.volumes.get((await rig.bound("upload")).spec.csi.volumeHandle);
    assert.equal(metadata.annotations[storageAnnotations.temporary], "true");
    assert.equal((await rig.get("plain")).status.phase, "Pending");
  });

  for (const way of ["rebinds its PersistentVolume", "makes another PersistentVolume"]) {
    it(`with Velero's selector gets no volume of its own, and the claim tag follows when Velero ${way}`, async () => {
      const [filled, wanted] = [uniqueName("download"), uniqueName("target")];
      const labels = { "velero.io/dynamic-pv-restore": `${rig.namespace}.${wanted}` };
      const claim = await rig.create(wanted, thin, { node: other.name, selector: { matchLabels: labels } });
      assert.match(await rig.waits(wanted, "WaitingForPopulator"), /Velero/);
      await rig.create(filled, thin, { node: other.name });
      const pv = await rig.bound(filled);
      const { name } = pv.metadata;
      await rig.pvs.patch(name, { spec: { persistentVolumeReclaimPolicy: "Retain" } });
      await rig.delete(filled);
      await rig.pvs.until(name, ({ phase }) => phase === "Released");
      const claimRef = { namespace: rig.namespace, name: wanted };
      if (way.startsWith("rebinds")) {
        await rig.pvs.patch(name, {
          metadata: { labels },
          spec: { claimRef: { ...claimRef, uid: null, resourceVersion: null } },
        });
      } else {
        const { metadata, spec } = backedUp(await rig.pvs.get(name));
        await plane.client.create(persistentVolumes, {
          metadata: { ...metadata, name: wanted, labels },
          spec: { ...spec, claimRef },
        });
        await rig.pvs.delete(name);
      }
      // The controller manager would otherwise look at the claim only at its next round.
      await eventually(async () => {
        await rig.patch(wanted, { metadata: { annotations: { nudge: uniqueName("at") } } });
        assert.equal((await rig.get(wanted)).status.phase, "Bound");
      });
      await rig.volumes.until(
        name,
        (_, { metadata }) => metadata.annotations[storageAnnotations.claim] === `${rig.namespace}/${wanted}`,
      );
      assert.equal(await rig.volumes.get(`pvc-${claim.metadata.uid}`), undefined);
      await rig.pvs.patch((await rig.get(wanted)).spec.volumeName, {
        spec: { persistentVolumeReclaimPolicy: "Delete" },
      });
      await rig.delete(wanted);
      await rig.volumes.gone(name);
    });
  }
});
