import assert from "node:assert/strict";
import { blockDevices, lvmLogicalVolumeSnapshots, lvmLogicalVolumes, lvmVolumeGroups } from "../../../api/resources.ts";
import { sharedControlPlane, startControlPlane, uniqueName } from "../../support/control-plane.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { runHub } from "../../support/rig.ts";
import { startStorageNode, storageObjects, thick } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";

const uuidKey = "nodeward.dev/uuid";
const adopt = { annotations: { "nodeward.dev/adopt": "true" } };

describe("whose a volume is", () => {
  needsRoot();
  let plane, hub, node, groups, volumes, snapshots, name;
  const create = (as = name, { lv = as, size = "16Mi", ...metadata } = {}) =>
    volumes.create(as, thick(node.group.name, lv, size), metadata);
  const made = async (...given) => volumes.phase((await create(...given)).metadata.name, "Created");
  const byHand = (lv) => node.group.lvm("lvcreate", "--yes", `--name=${lv}`, "--size=16m", node.group.vgName);
  const removeByHand = () => node.group.lvm("lvremove", "--yes", `${node.group.vgName}/${name}`);
  const uuidInLvm = async () => (await node.lvs())[name]?.lv_uuid;
  const orphan = async () => (await node.status()).orphans?.find((each) => each.name === name);
  const remove = async (as = name) => {
    await volumes.delete(as);
    await volumes.gone(as);
  };

  before(async () => {
    plane = await sharedControlPlane();
    ({ groups, volumes, snapshots } = storageObjects(plane.client));
    hub = await runHub(plane);
    node = await startStorageNode(plane, hub);
  });
  beforeEach(() => {
    name = uniqueName("vol");
  });
  after(async () => {
    await node?.stop();
    await hub?.stop();
  });

  it("says Lost, with an event, when a volume is removed behind its back, and never makes it again", async () => {
    await made();
    await removeByHand();
    await volumes.reason(name, "Lost");
    await eventually(async () =>
      assert.match(
        await plane.kubectl("get", "events", "--field-selector", `involvedObject.name=${name}`),
        /Warning +Lost/,
      ),
    );
    await node.agent.restart();
    await volumes.patch(name, { spec: { size: "32Mi" } });
    await volumes.phase(name, "Failed");
    assert.equal(await uuidInLvm(), undefined);
    await remove();
  });

  it("does not take another volume of the same name for one that was removed while the agent was down", async () => {
    await made();
    await node.agent.stop();
    await removeByHand();
    await byHand(name);
    await node.agent.restart();
    await volumes.reason(name, "Lost");
    await remove();
    assert.ok(await uuidInLvm());
  });

  it("says Lost from the status alone when the annotation is gone too", async () => {
    await made();
    await node.agent.stop();
    await removeByHand();
    await volumes.annotate(name, { [uuidKey]: null });
    await node.agent.restart();
    await volumes.reason(name, "Lost");
    assert.equal(await uuidInLvm(), undefined);
  });

  for (const keepsAnnotation of [true, false]) {
    it(`lists an orphan, and gives it to an object restored ${keepsAnnotation ? "with" : "without"} its UUID and a smaller size`, async () => {
      const claim = { "nodeward.dev/claim": "shop/data-db-0" };
      const { metadata } = await made(name, { annotations: claim });
      const uuid = metadata.annotations[uuidKey];
      await volumes.vanish(name);
      const expected = {
        name,
        uuid,
        size: "16Mi",
        volumeGroup: node.group.vgName,
        ownerName: name,
        ownerKind: "LVMLogicalVolume",
        claim: "shop/data-db-0",
      };
      await eventually(async () => assert.deepEqual(await orphan(), expected));

      const restored = await made(name, { size: "8Mi", annotations: keepsAnnotation ? metadata.annotations : {} });
      assert.deepEqual([restored.metadata.annotations[uuidKey], restored.status.actualSize], [uuid, "16Mi"]);
      const { lv_tags } = (await node.lvs())[name];
      assert.deepEqual([lv_tags.includes(restored.metadata.uid), lv_tags.includes(metadata.uid)], [true, false]);
      await eventually(async () => assert.equal(await orphan(), undefined));
      await remove();
      assert.equal(await uuidInLvm(), undefined);
    });
  }

  it("says Lost for a restored object whose volume is gone", async () => {
    const { metadata } = await made();
    await remove();
    await create(name, { annotations: metadata.annotations });
    await volumes.reason(name, "Lost");
    assert.equal(await uuidInLvm(), undefined);
  });

  it("neither resizes nor removes a volume without our tag, until it is adopted", async () => {
    await byHand(name);
    const before = (await node.lvs())[name];
    await create(name, { size: "32Mi" });
    assert.match((await volumes.reason(name, "NotOurs")).message, /nodeward.dev\/adopt=true/);
    await remove();
    assert.deepEqual((await node.lvs())[name], before);

    const { metadata, status } = await made(name, { size: "32Mi", ...adopt });
    assert.deepEqual([metadata.annotations[uuidKey], status.actualSize], [before.lv_uuid, "32Mi"]);
    await remove();
    assert.equal(await uuidInLvm(), undefined);
  });

  it("makes no volume for an adoption with a mistyped name", async () => {
    await create(name, { lv: `${name}-typo`, ...adopt });
    await volumes.reason(name, "NothingToAdopt");
    assert.equal((await node.lvs())[`${name}-typo`], undefined);
  });

  it("never lets two objects share a volume, whatever their annotations say", async () => {
    const { metadata } = await made();
    const rivals = {
      plain: {},
      adopting: adopt,
      copied: { annotations: { ...metadata.annotations, ...adopt.annotations } },
    };
    for (const [how, marks] of Object.entries(rivals))
      await create(`${name}-${how}`, { lv: name, size: "64Mi", ...marks });
    for (const how of Object.keys(rivals)) {
      await volumes.reason(`${name}-${how}`, "NameTaken");
      await remove(`${name}-${how}`);
    }
    const { lv_uuid, lv_size } = (await node.lvs())[name];
    assert.deepEqual([lv_uuid, Number(lv_size)], [metadata.annotations[uuidKey], 16 * 2 ** 20]);
  });

  for (const race of ["create", "adopt"]) {
    it(`gives a volume to only one of two objects that ${race} it at once`, async () => {
      await node.agent.stop();
      if (race === "adopt") await byHand(name);
      const names = [`${name}-a`, `${name}-b`];
      for (const each of names) await create(each, { lv: name, ...(race === "adopt" && adopt) });
      for (const each of names) await volumes.reason(each, "AgentDisconnected", "nodeward.dev/Delivered");
      await node.agent.restart();
      const settled = await Promise.all(
        names.map((each) => volumes.until(each, ({ phase }) => ["Created", "Failed"].includes(phase))),
      );
      assert.deepEqual(new Set(settled.map(({ status }) => status.phase)), new Set(["Created", "Failed"]));
    });
  }

  it("does not remove a volume whose tags were taken off between the read and the lvremove", async () => {
    await made();
    const removal = await node.wrapper.fault("lvremove", 'hold; lvm "$@"');
    await volumes.delete(name);
    await removal.reached();
    await node.group.lvm("lvchange", `--deltag=nodeward.dev/volume=${name}`, `${node.group.vgName}/${name}`);
    await removal.lift();
    await volumes.gone(name);
    assert.ok(await uuidInLvm());
  });

  it("waits for a group that does not exist yet, and releases a volume whose group is gone", async () => {
    await made();
    await node.agent.stop();
    await groups.vanish(node.group.name);
    await volumes.reason(name, "GroupNotFound");
    await remove();
    await create(`${name}-early`);
    assert.match(
      (await volumes.until(`${name}-early`, ({ phase }) => phase === "Pending")).status.reason,
      /waiting for LVMVolumeGroup/,
    );
    await node.agent.restart();
    const { metadata } = await volumes.phase(`${name}-early`, "Created");
    assert.deepEqual(metadata.finalizers, ["storage.deckhouse.io/sds-node-configurator"]);
    await eventually(async () => assert.ok(await orphan()));
  });

  it("says why there is no snapshot of a volume that is absent, and cuts it once it is there", async () => {
    await snapshots.create(name, { lvmLogicalVolumeName: name, actualSnapshotNameOnTheNode: `${name}-cut` });
    await snapshots.reason(name, "SourceNotReady", "nodeward.dev/Delivered");
    await made();
    await snapshots.phase(name, "Created");
  });
});

describe("deleting the storage CRDs", () => {
  needsRoot();

  it("destroys no volume and no group", async () => {
    const plane = await startControlPlane();
    const { groups, volumes } = storageObjects(plane.client);
    const hub = await runHub(plane);
    const node = await startStorageNode(plane, hub);
    const dropCrds = (...resources) =>
      plane.kubectl("delete", "crd", "--wait=false", ...resources.map(({ plural, group }) => `${plural}.${group}`));
    await volumes.create("kept", thick(node.group.name, "kept", "8Mi", { volumeCleanup: "RandomFillSinglePass" }));
    await volumes.phase("kept", "Created");
    const before = await node.lvs();

    await dropCrds(lvmLogicalVolumes);
    await eventually(async () => assert.equal((await node.status()).orphans?.[0].name, "kept"));
    assert.deepEqual(await node.lvs(), before);

    // An empty group is the one that a Delete would remove.
    await node.group.lvm("lvremove", "--yes", `${node.group.vgName}/kept`);
    await dropCrds(lvmVolumeGroups, lvmLogicalVolumeSnapshots, blockDevices);
    await groups.gone(node.group.name);
    await eventually(async () => assert.equal((await node.status()).orphans, undefined));
    await node.agent.stop();
    assert.equal((await node.group.lvm("vgs", "--noheadings", "-o", "vg_name")).trim(), node.group.vgName);
    assert.deepEqual(await node.wrapper.calls("", "remove"), []);
    for (const part of [node, hub, plane]) await part.stop();
  });
});
