import assert from "node:assert/strict";
import { lvmLogicalVolumes, lvmVolumeGroups } from "../../../api/resources.ts";
import { sharedControlPlane, uniqueName } from "../../support/control-plane.ts";
import { groupSpec, storageObjects, thick } from "../../support/storage-rig.ts";

describe("storage specs at kubectl apply", () => {
  let client;
  const tryOut = (resource, spec) =>
    client.create(resource, { metadata: { name: uniqueName("dry") }, spec }, { dryRun: true });

  before(async () => {
    ({ client } = await sharedControlPlane());
  });

  it("refuses a volume that could not be honoured", async () => {
    const thin = { type: "Thin", thin: { poolName: "pool" } };
    const bad: [object, RegExp][] = [
      [{ size: "1100%" }, /spec.size/],
      [{ actualLVNameOnTheNode: "--force" }, /actualLVNameOnTheNode/],
      [{ type: "Thin" }, /needs thin.poolName/],
      [{ ...thin, thin: { poolName: "-y" } }, /poolName/],
      [{ ...thin, thick: {} }, /takes no thick/],
      [{ ...thin, volumeCleanup: "Discard" }, /Thick volumes only/],
      [{ source: { kind: "External", name: "other" } }, /source.kind/],
    ];
    for (const [more, message] of bad)
      await assert.rejects(tryOut(lvmLogicalVolumes, thick("group", "lv", "1Gi", more)), message);
    await tryOut(lvmLogicalVolumes, thick("group", "lv", "100%", thin));
  });

  it("refuses a group that could not be honoured", async () => {
    const bad: [object, RegExp][] = [
      [{}, /needs a blockDeviceSelector or fileDevices/],
      [{ blockDeviceSelector: {}, actualVGNameOnTheNode: "-ff" }, /actualVGNameOnTheNode/],
      [{ blockDeviceSelector: { matchExpressions: [{ key: "a", operator: "NotIn" }] } }, /need values/],
      [{ blockDeviceSelector: {}, thinPools: [{ name: "p", size: "1Gi", allocationLimit: "50%" }] }, /allocationLimit/],
      [{ fileDevices: [{ name: "f", size: "100Mi" }] }, /at least 1Gi/],
    ];
    for (const [layout, message] of bad)
      await assert.rejects(tryOut(lvmVolumeGroups, groupSpec("node", "vg", layout)), message);
  });

  it("lets only a volume's size and cleanup change", async () => {
    const { volumes } = storageObjects(client);
    const name = uniqueName("vol");
    await volumes.create(name, thick("absent", name, "1Gi"));
    for (const spec of [{ actualLVNameOnTheNode: "x" }, { lvmVolumeGroupName: "x" }, { thick: { contiguous: true } }]) {
      await assert.rejects(volumes.patch(name, { spec }), /cannot be changed/);
    }
    await volumes.patch(name, { spec: { size: "2Gi", volumeCleanup: "Discard" } });
    await volumes.delete(name);
  });
});
