import assert from "node:assert/strict";
import {
  newVolumeAnnotation,
  noVolumesLabel,
  provisioningAnnotations,
  wasBoundHere,
} from "../../../api/claim-names.ts";
import { lvmLogicalVolumes, nodeAgents } from "../../../api/resources.ts";
import { nodes } from "../../../kube/nodes.ts";
import { claims, persistentVolumes } from "../../../kube/volume-kinds.ts";
import { sharedControlPlane } from "../../support/control-plane.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { runAgent, runHub } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";
import { backedUp, claimsRig, orphansCommand, removeNodes, uuidIn } from "./rig.ts";

describe("a claim whose name has old data", () => {
  const clock = skippingClock();
  let plane, hub, rig, node, diskless, usual;
  needsRoot();

  const orphans = (args: string[], input?: string) => orphansCommand(plane, args, input);
  const keyOf = (name: string) => `${rig.namespace}/${name}`;
  const create = (name: string, more = {}) => rig.create(name, usual, { node: node.name, ...more });
  const listed = (pv) =>
    eventually(async () => assert.ok((await node.status()).orphans?.some(({ uuid }) => uuid === uuidIn(pv))));
  async function orphaned(name: string) {
    await create(name);
    const pv = await rig.lose(name);
    await listed(pv);
    return pv;
  }
  async function succeeds(args: string[], input?: string) {
    const { code, stdout, stderr } = await orphans(args, input);
    assert.equal(code, 0, stderr);
    return stdout;
  }
  async function fails(args: string[], message: RegExp, input?: string) {
    const { code, stderr } = await orphans(args, input);
    assert.match(stderr, message);
    assert.equal(code, 1);
  }

  before(async () => {
    plane = await sharedControlPlane();
    await removeNodes(plane);
    [hub, rig] = await Promise.all([runHub(plane, { clock }), claimsRig(plane)]);
    [node, diskless, usual] = await Promise.all([rig.addNode(hub), runAgent(plane, hub), rig.addClass()]);
  });

  after(async () => {
    await Promise.all([node?.stop(), diskless?.stop(), hub?.stop()]);
    if (plane) await removeNodes(plane);
  });

  it("waits, and is bound to it by adopt, at its new size and never to be formatted", async () => {
    const old = await orphaned("db");
    const { metadata } = await create("db", { size: "16Mi" });
    assert.match(await rig.waits("db", "OldDataFound"), new RegExp(`nodeward orphans adopt ${keyOf("db")}`));
    assert.equal(await rig.volumes.get(`pvc-${metadata.uid}`), undefined);
    assert.match(
      await succeeds([]),
      new RegExp(`${node.name} .* ${uuidIn(old)} +8Mi +${keyOf("db")} +its claim waits`),
    );

    assert.match(await succeeds(["adopt", keyOf("db")]), /is bound to its old data/);
    const pv = await rig.bound("db");
    assert.deepEqual(pv.spec.csi.volumeAttributes, { "nodeward.dev/uuid": uuidIn(old) });
    assert.deepEqual([pv.spec.capacity.storage, pv.spec.csi.fsType], ["16Mi", undefined]);
    assert.deepEqual(Object.keys(await node.lvs()), [old.metadata.name]);

    await rig.pvs.until(pv.metadata.name, (_, now) => wasBoundHere(now));
    await rig.delete("db");
    await rig.freed(node, pv.metadata.name);
    assert.deepEqual(await node.lvs(), {});
  });

  it("gets an empty volume if it asks for one, or once the orphan is removed", async () => {
    const [kept, removed] = await Promise.all([orphaned("asks"), orphaned("waits")]);
    await Promise.all([create("asks", { annotations: { [newVolumeAnnotation]: "true" } }), create("waits")]);
    const [fresh] = await Promise.all([rig.bound("asks"), rig.waits("waits", "OldDataFound")]);
    assert.notEqual(uuidIn(fresh), uuidIn(kept));
    await Promise.all([
      fails(["adopt", uuidIn(kept)], /has another volume/),
      fails(["remove", uuidIn(fresh), "--yes"], /is no orphan/),
      fails(["remove", uuidIn(removed)], /nothing was changed/, "n\n"),
    ]);
    assert.ok((await node.lvs())[removed.metadata.name]);

    assert.match(await succeeds(["remove", uuidIn(removed)], "y\n"), /will then get an empty volume.*is removed/s);
    assert.notEqual(uuidIn(await rig.bound("waits")), uuidIn(removed));
    const left = await node.lvs();
    assert.deepEqual([removed.metadata.name in left, kept.metadata.name in left], [false, true]);
  });

  it("is not given its own old volume for an empty one, as after etcd was set back", async () => {
    const name = `pvc-${(await rig.create("same", usual)).metadata.uid}`;
    await plane.client.create(lvmLogicalVolumes, {
      metadata: { name, annotations: { "nodeward.dev/claim": keyOf("same") } },
      spec: { lvmVolumeGroupName: node.group.name, actualLVNameOnTheNode: name, size: "8Mi", type: "Thick" },
    });
    const { metadata } = await rig.volumes.phase(name, "Created");
    await rig.volumes.vanish(name);
    const annotations = { [newVolumeAnnotation]: "true", [provisioningAnnotations.selectedNode]: node.name };
    await rig.patch("same", { metadata: { annotations } });
    await rig.until("same", ({ status }) => /^an orphan .* delete this claim/.test(status.conditions[0].message));
    await rig.delete("same");
    await create("same", { annotations });
    assert.notEqual(uuidIn(await rig.bound("same")), metadata.annotations["nodeward.dev/uuid"]);
    assert.ok((await node.lvs())[name]);
  });

  it("loses nothing in whatever order its objects are restored, whichever are missing", async () => {
    const orders = ["cpv", "cvp", "pcv", "pvc", "vcp", "vpc", "cp", "cv", "c"];
    const pvs = await Promise.all(
      orders.map(async (order) => {
        await create(order);
        const pv = await rig.bound(order);
        const parts = {
          c: [claims, await rig.get(order)],
          p: [persistentVolumes, pv],
          v: [lvmLogicalVolumes, await rig.volumes.get(pv.metadata.name)],
        };
        await listed(await rig.lose(order));
        for (const letter of order) {
          const [resource, object] = parts[letter];
          await plane.client.create(resource, backedUp(object));
          // It still names the old claim's UID, which looks just like a deleted claim.
          if (letter === "p") await rig.pvs.until(pv.metadata.name, ({ phase }) => phase === "Released");
        }
        await rig.waits(order, "OldDataFound");
        return pv;
      }),
    );
    await succeeds(["adopt", "--all"]);
    const lvs = await node.lvs();
    for (const [at, old] of pvs.entries()) {
      const { metadata, spec } = await rig.bound(orders[at]);
      assert.deepEqual(
        [metadata.name, spec.csi.volumeAttributes],
        [old.metadata.name, { "nodeward.dev/uuid": uuidIn(old) }],
      );
      assert.equal(lvs[metadata.name].lv_uuid, uuidIn(old));
    }
  });

  it("binds by itself to a PersistentVolume restored without the old UID, whose volume adopt --all takes back", async () => {
    await create("tool");
    const old = await rig.bound("tool");
    const claim = backedUp(await rig.get("tool"));
    await listed(await rig.lose("tool"));
    const { uid: _, ...claimRef } = old.spec.claimRef;
    await plane.client.create(persistentVolumes, { ...backedUp(old), spec: { ...old.spec, claimRef } });
    await plane.client.create(claims, { ...claim, metadata: { name: "tool", namespace: rig.namespace } });
    await rig.until("tool", ({ status }) => status.phase === "Bound");
    await fails(["remove", uuidIn(old), "--yes"], /uses volume/);
    await succeeds(["adopt", "--all"]);
    const { metadata } = await rig.volumes.phase(old.metadata.name, "Created");
    assert.equal(metadata.annotations["nodeward.dev/uuid"], uuidIn(old));
  });

  it("waits for what the policy Retain kept, and keeps that policy", async () => {
    await rig.create("kept", await rig.addClass({}, { reclaimPolicy: "Retain" }), { node: node.name });
    const old = await rig.bound("kept");
    await rig.delete("kept");
    await create("kept");
    assert.match(await rig.waits("kept", "OldDataFound"), new RegExp(`PersistentVolume ${old.metadata.name}`));
    await Promise.all([
      succeeds(["adopt", keyOf("kept")]),
      fails(["adopt", "no/such"], /no node has reported a volume for no\/such/),
    ]);
    const pv = await rig.bound("kept");
    assert.deepEqual([uuidIn(pv), pv.spec.persistentVolumeReclaimPolicy], [uuidIn(old), "Retain"]);
  });

  it("is told that its volume is being deleted, and keeps it by the advised command, bound or not", async () => {
    const retained = await rig.addClass({ volumeCleanup: "Discard" }, { reclaimPolicy: "Retain" });
    await rig.create("doomed", retained, { node: node.name });
    const old = await rig.bound("doomed");
    const { name } = old.metadata;
    const advises = ({ status }) =>
      status.conditions?.some(({ message }) => message.includes(`run: nodeward orphans adopt ${keyOf("doomed")}`));
    await rig.volumes.delete(name);
    await rig.until("doomed", advises);
    await rig.waits("doomed", "VolumeBeingDeleted", "nodeward.dev/VolumeHealthy");
    await rig.resize("doomed", "16Mi");
    assert.match(await rig.waits("doomed", "VolumeResizeFailed", "ControllerResizeError"), /is being deleted/);
    await succeeds(["adopt", keyOf("doomed")]);
    await rig.until(
      "doomed",
      ({ status }) => status.conditions.map(({ type }) => type).join() === "FileSystemResizePending",
    );

    await rig.volumes.delete(name);
    await rig.delete("doomed");
    await create("doomed");
    await rig.until("doomed", advises);
    await succeeds(["adopt", keyOf("doomed")]);
    assert.equal(uuidIn(await rig.bound("doomed")), uuidIn(old));
    const { metadata, spec } = await rig.volumes.get(name);
    assert.deepEqual([metadata.deletionTimestamp, spec.volumeCleanup], [undefined, "Discard"]);
    assert.equal((await node.lvs())[name].lv_uuid, uuidIn(old));
  });

  it("is not advised to adopt a PersistentVolume that has nothing behind it", async () => {
    await create("hollow");
    const old = await rig.bound("hollow");
    await rig.delete("hollow");
    await rig.freed(node, old.metadata.name);
    await plane.client.create(persistentVolumes, backedUp(old));
    await rig.pvs.until(old.metadata.name, ({ phase }) => phase === "Released");
    await create("hollow");
    assert.match(await rig.waits("hollow", "OldDataFound"), /cannot be adopted while it has no LVMLogicalVolume/);
    await rig.patch("hollow", { metadata: { annotations: { [newVolumeAnnotation]: "true" } } });
    await rig.bound("hollow");
  });

  it("waits for a node that has yet to say what it holds, unless that is labelled", async () => {
    // In this order, so that no hub sees the agent leave.
    await hub.stop();
    await diskless.stop();
    await hub.restart();
    await create("early");
    // Past the time that a brief wait goes untold, and far short of the 30 seconds for which agents are awaited.
    let skips = 6;
    await eventually(async () => {
      if (skips-- > 0) clock.skip(1000);
      const [{ reason, message }] = (await rig.get("early")).status.conditions;
      assert.match(`${reason} ${message}`, new RegExp(`^OrphansUnknown node ${diskless.node} `));
    });
    await plane.client.patch(nodes, { name: diskless.node }, { metadata: { labels: { [noVolumesLabel]: "true" } } });
    await rig.bound("early");
  });

  it("stops waiting for data on a retiring node only when that is forced", async () => {
    const old = await orphaned("stranded");
    // Forced retirement leaves a PersistentVolume with no LVMLogicalVolume behind it.
    await plane.client.create(persistentVolumes, backedUp(old));
    const retire = (spec: object) => plane.client.patch(nodeAgents, { name: node.name }, { spec });
    await retire({ desiredState: "Delete" });
    await rig.capacityIs(usual, {});
    await create("stranded");
    await rig.waits("stranded", "OldDataFound");
    await node.agent.stop();
    await retire({ force: true });
    await eventually(async () => {
      clock.skip(5000);
      assert.ok((await node.status()).retirement.ending);
    });
    assert.match(await rig.waits("stranded", "Rescheduling"), /is being retired/);
    assert.ok((await node.lvs())[old.metadata.name]);
  });
});
