import assert from "node:assert/strict";
import { integerOf } from "../../../api/json.ts";
import { crdNameOf } from "../../../api/object.ts";
import { volumeConditions } from "../../../api/reasons/storage.ts";
import { lvmLogicalVolumeSnapshots } from "../../../api/resources.ts";
import { customResourceDefinitions } from "../../../kube/built-in.ts";
import { snapshotContents, snapshotNames, volumeSnapshots } from "../../../kube/snapshot-kinds.ts";
import { startApiProxy } from "../../support/api-proxy.ts";
import { hubAccount, startControlPlane } from "../../support/control-plane.ts";
import { runHub } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { startSnapshotController, volumeSnapshotsIn } from "../../support/snapshot-controller.ts";
import { eventually } from "../../support/wait.ts";
import { claimsRig } from "../claims/rig.ts";
import { thinNode } from "../claims/thin-node.ts";

describe("a VolumeSnapshot", () => {
  const clock = skippingClock();
  let plane, proxy, hub, rig, node, snapshots, controller;
  const contentOf = (name) => plane.client.get(snapshotContents, { name });
  const contentGone = ({ metadata }) => eventually(async () => assert.equal(await contentOf(metadata.name), undefined));
  const errorOf = async (name) => (await snapshots.until(name, ({ error }) => error)).status.error.message;
  const isKept = async (handle) =>
    assert.equal((await rig.snapshots.get(handle)).metadata.deletionTimestamp, undefined);
  /** The node answers this of every snapshot, until it is called with nothing. */
  const hold = (...answer) => {
    node.held = (item) => (item.kind === lvmLogicalVolumeSnapshots.kind && answer.length > 0 ? answer : undefined);
    node.report();
  };

  before(async () => {
    plane = await startControlPlane();
    proxy = await startApiProxy(plane);
    const kubeconfig = await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount }), proxy.server);
    [hub, rig] = await Promise.all([runHub(plane, { kubeconfig, clock }), claimsRig(plane)]);
    node = await thinNode(plane, hub, rig);
    snapshots = volumeSnapshotsIn(plane.client, rig.namespace);
    await rig.create("data", await rig.addClass({ thinPool: "pool", "csi.storage.k8s.io/fstype": "xfs" }), {
      node: node.name,
      size: "320Mi",
    });
  });

  after(async () => {
    await Promise.all([controller?.stop(), node?.stop(), hub?.stop()]);
    await proxy?.stop();
    await plane?.stop();
  });

  it("is not asked for while its CRDs are absent, and is served once they come", async () => {
    await rig.bound("data");
    const lists = () => proxy.calls.filter(({ url }) => url.pathname.endsWith(`/v1/${snapshotContents.plural}`)).length;
    assert.equal(lists(), 1);
    controller = await startSnapshotController(plane.client);
    await Promise.all([snapshots.addClass("delete"), snapshots.addClass("retain", "Retain")]);

    const { metadata } = await snapshots.cut("first", "data", "delete");
    const content = await snapshots.ready("first");
    const snapshot = await rig.snapshots.get(`snap-${metadata.uid}`);
    const cutAt = snapshot.metadata.annotations["nodeward.dev/cut-at"];
    assert.equal(content.status.snapshotHandle, snapshot.metadata.name);
    assert.equal(content.status.restoreSize, 320 * 2 ** 20);
    assert.equal(integerOf(content.status.creationTime), BigInt(Date.parse(cutAt)) * 1_000_000n);
    assert.equal(content.metadata.annotations[snapshotNames.beingCreated], undefined);
    assert.equal(snapshot.metadata.annotations["nodeward.dev/content"], "xfs");

    await snapshots.delete("first");
    await Promise.all([contentGone(content), rig.snapshots.gone(snapshot.metadata.name)]);
  });

  it("tells of a wait in an Event, with neither an error nor a time, and can be deleted meanwhile", async () => {
    hold("NotEnoughSpace", "the pool has no room");
    const made = await snapshots.cut("waiting", "data", "delete");
    const handle = `snap-${made.metadata.uid}`;
    await rig.snapshots.reason(handle, "NotEnoughSpace");
    // Past the time that a brief wait goes untold, and short of the deadline for writing the Event.
    let skips = 3;
    await eventually(async () => {
      if (skips-- > 0) clock.skip(3000);
      assert.match((await rig.eventsOf(made)).map(({ message }) => message).join(), /the pool has no room/);
    });
    const content = await contentOf(`snapcontent-${made.metadata.uid}`);
    assert.deepEqual(content.status ?? {}, {});
    assert.equal(content.metadata.annotations[snapshotNames.beingCreated], "yes");

    await snapshots.delete("waiting");
    await rig.snapshots.gone(handle);
    hold();
  });

  it("has the time of its cut while a thick one is still being copied, and is ready only afterwards", async () => {
    hold("Copying", "40% is copied");
    await snapshots.cut("copied", "data", "delete");
    const { status } = await snapshots.until("copied", ({ creationTime }) => creationTime);
    assert.deepEqual([status.readyToUse, status.error], [false, undefined]);
    hold();
    await snapshots.until("copied", (now) => now.readyToUse && now.creationTime === status.creationTime);
    await snapshots.delete("copied");
  });

  it("is kept under Retain, and serves a pre-provisioned content later", async () => {
    await snapshots.cut("kept", "data", "retain");
    const content = await snapshots.ready("kept");
    await snapshots.delete("kept");
    await plane.client.delete(snapshotContents, { name: content.metadata.name });
    await contentGone(content);

    await snapshots.preProvision("again", content.status.snapshotHandle);
    assert.deepEqual((await snapshots.ready("again")).status, content.status);
    await snapshots.delete("again");
    await rig.snapshots.gone(content.status.snapshotHandle);
  });

  it("passes to a second content, as Velero's data mover has it", async () => {
    await snapshots.cut("original", "data", "delete", { "velero.io/backup-name": "nightly" });
    const first = await snapshots.ready("original");
    const handle = first.status.snapshotHandle;
    assert.equal((await rig.snapshots.get(handle)).metadata.annotations["nodeward.dev/temporary"], "true");
    await snapshots.preProvision("exposed", handle);
    await plane.client.patch(snapshotContents, first.metadata, { spec: { deletionPolicy: "Retain" } });
    await snapshots.delete("original");
    await plane.client.delete(snapshotContents, { name: first.metadata.name });
    await contentGone(first);
    await snapshots.ready("exposed");
    await isKept(handle);
    await snapshots.delete("exposed");
    await rig.snapshots.gone(handle);
  });

  it("keeps data that another content still names, or whose content alone was deleted", async () => {
    await snapshots.cut("one", "data", "delete");
    const handle = (await snapshots.ready("one")).status.snapshotHandle;
    await snapshots.preProvision("two", handle);
    const second = await snapshots.ready("two");
    await plane.client.delete(snapshotContents, { name: second.metadata.name });
    await snapshots.delete("one");
    await isKept(handle);
    assert.equal((await contentOf(second.metadata.name)).status.readyToUse, true);
    await snapshots.delete("two");
    await rig.snapshots.gone(handle);
  });

  it("names a handle that does not exist, and a parameter of its class", async () => {
    await snapshots.preProvision("typo", "no-such");
    assert.match(await errorOf("typo"), /LVMLogicalVolumeSnapshot no-such does not exist/);
    await snapshots.cut("odd", "data", await snapshots.addClass("odd", "Delete", { parameters: { size: "5%" } }));
    assert.match(await errorOf("odd"), /VolumeSnapshotClass odd has the parameter size/);
    await Promise.all([snapshots.delete("typo"), snapshots.delete("odd")]);
  });

  it("shows a loss and its end, and is never cut a second time, even if its status is lost", async () => {
    await snapshots.cut("lost", "data", "delete");
    const content = await snapshots.ready("lost");
    const handle = content.status.snapshotHandle;
    hold("Lost", "its disk is missing", "Failed");
    assert.match(await errorOf("lost"), /its disk is missing/);
    hold();
    await snapshots.until("lost", ({ readyToUse, error }) => readyToUse && !error);

    await rig.snapshots.vanish(handle);
    await errorOf("lost");
    await plane.client.patch(snapshotContents, content.metadata, { status: null }, { subresource: "status" });
    await eventually(async () =>
      assert.match((await contentOf(content.metadata.name)).status.error.message, /not exist/),
    );
    assert.equal(await rig.snapshots.get(handle), undefined);

    // Another snapshot under its name is neither handed out nor deleted.
    await rig.snapshots.create(handle, { lvmLogicalVolumeName: content.spec.source.volumeHandle });
    await snapshots.until("lost", ({ error }) => /is not the snapshot/.test(error?.message));
    await snapshots.delete("lost");
    await isKept(handle);
  });

  it("keeps its data when the CRD is deleted", async () => {
    await snapshots.cut("last", "data", "delete");
    const content = await snapshots.ready("last");
    await plane.client.delete(customResourceDefinitions, { name: crdNameOf(volumeSnapshots) });
    await contentGone(content);
    await isKept(content.status.snapshotHandle);
    assert.ok(
      volumeConditions.ready.isTrue((await rig.snapshots.get(content.status.snapshotHandle)).status.conditions),
    );
  });
});
