import assert from "node:assert/strict";
import { csiDriverName } from "../../../api/csi-names.ts";
import { Inventory } from "../../../hub/inventory/inventory.ts";
import { loggedScope } from "../../support/rig.ts";
import { offlineContext } from "../offline-context.ts";

const group = (name, nodeName) => ({ metadata: { name }, spec: { local: { nodeName } } });
const volume = (name, lvmVolumeGroupName) => ({ metadata: { name }, spec: { lvmVolumeGroupName } });
const pv = (name, volumeHandle, driver = csiDriverName) => ({
  metadata: { name },
  spec: { csi: { driver, volumeHandle }, claimRef: { namespace: "shop", name: "db", uid: "owner" } },
});
const names = (objects) => objects.map(({ metadata }) => metadata.name);

describe("the hub's inventory", () => {
  const { scope, stop } = loggedScope("hub");
  after(stop);

  it("leads from a node to its volumes and our PersistentVolumes, whichever came first", () => {
    const { inventory } = offlineContext(scope);
    const changed = [];
    inventory.onStorageChange((node) => changed.push(node));
    for (const each of [pv("ours", "data"), pv("foreign", "data", "other.example")]) inventory.pvs.set(each);
    for (const each of [volume("data", "near"), volume("elsewhere", "far")]) inventory.volumes.set(each);
    assert.deepEqual([inventory.pvsOn("a"), changed], [[], []]);

    for (const each of [group("near", "a"), group("far", "b")]) inventory.groups.set(each);
    assert.deepEqual([inventory.volumesOn("a"), inventory.pvsOn("a")].map(names), [["data"], ["ours"]]);
    inventory.pvs.delete("ours");
    assert.deepEqual([inventory.pvsOn("a"), changed], [[], ["a", "b", "a"]]);
  });

  it("does not give a claim the PersistentVolume that it only names", () => {
    const { inventory } = offlineContext(scope);
    inventory.pvs.set(pv("ours", "data"));
    const boundTo = (uid) => inventory.pvBoundTo({ metadata: { uid }, spec: { volumeName: "ours" } })?.metadata.name;
    assert.deepEqual(["owner", "other"].map(boundTo), ["ours", undefined]);
  });

  it("opens no watch of claims or PersistentVolumes for a hub whose storage is off", async () => {
    const { informers } = offlineContext(scope);
    const opened = new Set();
    const of = (resource) => opened.add(resource.kind) && informers.of(resource);
    const inventory = new Inventory({ of }, { storage: false });
    inventory.onStorageChange(() => {});
    await inventory.whenStorageSynced();
    assert.deepEqual([inventory.pvsOn("a"), [...opened]], [[], ["LVMVolumeGroup"]]);
  });
});
