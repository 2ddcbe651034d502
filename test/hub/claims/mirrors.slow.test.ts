import assert from "node:assert/strict";
import { mirrorAnnotations } from "../../../api/mirrors.ts";
import { maintenanceConditions } from "../../../api/reasons/nodes.ts";
import { groupConditions } from "../../../api/reasons/storage.ts";
import { nodeMaintenances } from "../../../api/resources.ts";
import { startControlPlane } from "../../support/control-plane.ts";
import { runHub } from "../../support/rig.ts";
import { eventually } from "../../support/wait.ts";
import { claimsRig, mebibytes } from "./rig.ts";
import { thinNode } from "./thin-node.ts";

describe("mirrors, as the hub sees them", () => {
  let plane, hub, rig, node, mirrored;
  const report = (figures, conditions = []) => {
    Object.assign(node, { figures, conditions });
    node.report();
  };
  const recordIs = (expected) =>
    rig.groups.until(node.name, (_, { metadata }) => metadata.annotations[mirrorAnnotations.staleDisks] === expected);

  before(async () => {
    plane = await startControlPlane();
    [hub, rig] = await Promise.all([runHub(plane), claimsRig(plane)]);
    node = await thinNode(plane, hub, rig);
  });
  after(async () => {
    await Promise.all([node?.stop(), hub?.stop()]);
    await plane?.stop();
  });

  it("records a group's room for mirrors only once a class asks for one", async () => {
    const roomIs = (expected) =>
      rig.groups.until(node.name, (_, { metadata }) => metadata.annotations[mirrorAnnotations.room] === expected);
    report({ mirrorRoomBytes: String(mebibytes(300)) });
    await roomIs("untracked");
    await rig.addClass({ raid: "raid1" });
    await roomIs("300Mi");
    report({});
    await roomIs(undefined);
  });

  it("refuses by name another level, a group on one disk, and a pool that is no mirror", async () => {
    mirrored = await rig.addClass({ raid: "raid1" });
    await rig.create("level", await rig.addClass({ raid: "raid5" }));
    await rig.create("pool", await rig.addClass({ raid: "raid1", thinPool: "pool" }));
    await rig.create("disk", mirrored);
    assert.match(await rig.waits("level", "InvalidParameter"), /parameter raid: "raid5" is none of raid1/);
    assert.match(await rig.waits("pool", "NoRoom"), /thin pool pool of .* is no mirror/);
    assert.match(await rig.waits("disk", "NoRoom"), /does not lie on two disks/);
    await rig.capacityIs(mirrored, {});
  });

  it("tells the scheduler a mirror's room, and takes both legs of a promised one from the plain room", async () => {
    const plain = await rig.addClass();
    report({ mirrorRoomBytes: String(mebibytes(300)) });
    await rig.capacityIs(mirrored, { [node.name]: "300Mi" });
    await rig.capacityIs(plain, { [node.name]: "1Gi" });
    // An agent that does not answer has yet to make it.
    node.silentOn = () => true;
    const { metadata } = await rig.create("data", mirrored, { node: node.name, size: "100Mi" });
    assert.equal((await rig.volumeOf(metadata)).metadata.annotations[mirrorAnnotations.raid], "raid1");
    await rig.capacityIs(mirrored, { [node.name]: "196Mi" });
    await rig.capacityIs(plain, { [node.name]: "816Mi" });
  });

  it("keeps the record of stale disks until the agent clears it", async () => {
    report({ staleDisks: "one" });
    await recordIs("one");
    report({ mirrorRoomBytes: "0" });
    await rig.groups.until(node.name, (_, { metadata }) => metadata.annotations[mirrorAnnotations.room] === "0");
    await recordIs("one");
    report({ staleDisks: "" });
    await recordIs(undefined);
  });

  it("warns a maintenance of a degraded mirror for as long as that lasts, and does not hold it up", async () => {
    const { redundant } = groupConditions;
    const metadata = { name: "swap", namespace: rig.namespace };
    const warningIs = (pattern) =>
      eventually(async () => {
        const { conditions } = (await plane.client.get(nodeMaintenances, metadata)).status;
        assert.ok(maintenanceConditions.ready.isTrue(conditions));
        assert.match(maintenanceConditions.degradedMirrors.find(conditions)?.message ?? "", pattern);
      });
    report({}, [redundant.make(false, "Degraded", "one copy")]);
    await plane.client.create(nodeMaintenances, { metadata, spec: { nodeName: node.name, requestorID: "test" } });
    await warningIs(/a mirror of LVMVolumeGroup \S+ is degraded/);
    report({}, [redundant.make(true, "InSync", "two copies")]);
    await warningIs(/^$/);
  });
});
