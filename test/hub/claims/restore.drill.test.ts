import assert from "node:assert/strict";
import { selectedNodeOf } from "../../../api/claim-names.ts";
import { lvmLogicalVolumes, nodeAgents } from "../../../api/resources.ts";
import { nodes } from "../../../kube/nodes.ts";
import { startControlPlane } from "../../support/control-plane.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { runAgent, runHub } from "../../support/rig.ts";
import { eventually } from "../../support/wait.ts";
import { backedUp, claimsRig, orphansCommand, uuidIn } from "./rig.ts";

describe("claims after the loss of etcd", () => {
  let plane, hub, rig, node, usual, returned;
  needsRoot();

  before(async () => {
    plane = await startControlPlane();
    [hub, rig] = await Promise.all([runHub(plane), claimsRig(plane)]);
    [node, usual] = await Promise.all([rig.addNode(hub), rig.addClass()]);
  });

  after(async () => {
    await returned?.stop();
    await Promise.all([node?.stop(), hub?.stop()]);
    await plane?.stop();
  });

  const uuids = async () => new Set(Object.values(await node.lvs()).map(({ lv_uuid }) => lv_uuid));
  async function adoptAll() {
    const { code, stderr } = await orphansCommand(plane, ["adopt", "--all"]);
    assert.equal(code, 0, stderr);
  }

  it("get no blank volume from an older etcd, under a hub and an agent that ran on", async () => {
    await Promise.all([rig.create("deleted", usual, { node: node.name }), rig.create("pending", usual)]);
    const deleted = (await rig.bound("deleted")).metadata.name;
    const snapshot = await plane.snapshotEtcd();
    const choose = { metadata: { annotations: { "volume.kubernetes.io/selected-node": node.name } } };
    await Promise.all([rig.patch("pending", choose), rig.create("later", usual, { node: node.name })]);
    const before = await Promise.all([rig.bound("pending"), rig.bound("later"), rig.delete("deleted")]);
    await rig.freed(node, deleted);

    await plane.restoreEtcd(snapshot);
    assert.equal(selectedNodeOf(await rig.get("pending")), undefined);
    await Promise.all([rig.patch("pending", choose), rig.create("later", usual, { node: node.name })]);
    await Promise.all([rig.waits("pending", "OldDataFound"), rig.waits("later", "OldDataFound")]);
    await rig.volumes.reason(deleted, "Lost");
    await eventually(async () => assert.equal((await node.status()).orphanCount, 2));
    await adoptAll();
    const after = await Promise.all([rig.bound("pending"), rig.bound("later")]);
    assert.deepEqual(after.map(uuidIn), before.slice(0, 2).map(uuidIn));
    assert.deepEqual(await uuids(), new Set(after.map(uuidIn)));
  });

  it("wait in a rebuilt cluster for a node whose agent comes late, and a backup from mid-provisioning deletes nothing", async () => {
    const fault = await node.wrapper.fault("lvcreate", 'hold; lvm "$@"');
    const unfinished = backedUp(await rig.volumeOf((await rig.create("caught", usual, { node: node.name })).metadata));
    await fault.lift();
    const caught = await rig.bound("caught");
    unfinished.metadata.annotations["nodeward.dev/uuid"] = uuidIn(caught);
    const [before, later] = [await uuids(), await rig.bound("later")];
    await node.agent.stop();
    await Promise.all(["caught", "later", "pending"].map((name) => rig.lose(name)));
    await hub.stop();
    await rig.groups.vanish(node.group.name);
    await plane.client.delete(nodes, { name: node.name });
    await plane.client.patch(nodeAgents, { name: node.name }, { metadata: { finalizers: null } });
    await plane.client.delete(nodeAgents, { name: node.name });

    await plane.createNode(node.name);
    await hub.restart();
    const anyGroup = await rig.addClass({ volumeGroupSelector: "" }, { volumeBindingMode: "Immediate" });
    await rig.create("later", anyGroup);
    assert.match(await rig.waits("later", "OrphansUnknown"), new RegExp(`node ${node.name} has never had an agent`));
    const { nodeName, storage, storageEnv, devices } = node.agent.options;
    returned = await runAgent(plane, hub, { nodeName, storage, storageEnv, devices });
    await Promise.all([rig.waits("later", "OldDataFound"), rig.groups.phase(node.group.name, "Ready")]);
    await eventually(async () => assert.equal((await node.status()).orphanCount, 3));
    await adoptAll();
    assert.equal(uuidIn(await rig.bound("later")), uuidIn(later));

    await plane.client.create(lvmLogicalVolumes, unfinished);
    await rig.volumes.until(
      unfinished.metadata.name,
      ({ phase }, { metadata }) => phase === "Created" && !metadata.annotations["nodeward.dev/unused"],
    );
    await rig.create("caught", anyGroup);
    assert.match(await rig.waits("caught", "OldDataFound"), new RegExp(`LVMLogicalVolume ${unfinished.metadata.name}`));
    assert.deepEqual(await uuids(), before);
  });
});
