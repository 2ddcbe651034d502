import assert from "node:assert/strict";
import { findCondition } from "../../../api/conditions.ts";
import { nodeAgents } from "../../../api/resources.ts";
import { hasDeviceMapper } from "../../../cli/sandbox/loop-group.ts";
import { sharedControlPlane, uniqueName } from "../../support/control-plane.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { runHub } from "../../support/rig.ts";
import { startStorageNode, storageObjects, thick } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";

describe("thick volumes", () => {
  needsRoot();
  let plane, hub, node, group, groups, volumes, name;
  const create = (size, more = {}, as = name) => volumes.create(as, thick(group.name, as, size, more));
  const remove = async (...names) => {
    await Promise.all(names.map(volumes.delete));
    for (const each of names) await volumes.gone(each);
  };

  before(async () => {
    plane = await sharedControlPlane();
    ({ groups, volumes } = storageObjects(plane.client));
    hub = await runHub(plane);
    node = await startStorageNode(plane, hub);
    group = node.group;
  });
  beforeEach(() => {
    name = uniqueName("vol");
  });
  after(async () => {
    await node?.stop();
    await hub?.stop();
  });

  it("imports a tagged group and reports it", async () => {
    const { spec, status, metadata } = await groups.get(group.name);
    assert.deepEqual([spec.local.nodeName, spec.actualVGNameOnTheNode], [node.agent.node, group.vgName]);
    assert.equal(status.vgUUID, (await group.lvm("vgs", "--noheadings", "-o", "vg_uuid")).trim());
    assert.equal(metadata.annotations["nodeward.dev/uuid"], status.vgUUID);
    assert.deepEqual([status.vgSize, status.vgFree, status.extentSize], ["10204Mi", "10204Mi", "4Mi"]);
    assert.equal(status.nodes[0].devices[0].path, group.devices[0]);
    await groups.reason(group.name, "Applied", "VGConfigurationApplied");
  });

  it("creates, grows and deletes a volume, tagged in the lvcreate itself", async () => {
    const { metadata } = await create(221920847);
    const created = await volumes.phase(name, "Created");
    assert.equal(created.status.actualSize, "212Mi");
    assert.equal(created.metadata.annotations["nodeward.dev/uuid"], (await node.lvs())[name].lv_uuid);
    assert.equal((await node.wrapper.calls("lvcreate", `--addtag=nodeward.dev/uid=${metadata.uid}`)).length, 1);
    await groups.until(group.name, (status) => status.allocatedSize === "212Mi");

    await volumes.patch(name, { spec: { size: "303Mi" } });
    assert.equal((await volumes.phase(name, "Created")).status.actualSize, "304Mi");
    assert.equal((await node.lvs())[name].lv_size, String(304 * 2 ** 20));
    assert.equal((await node.wrapper.calls("lvextend", name)).length, 1);

    await remove(name);
    assert.equal((await node.lvs())[name], undefined);
  });

  it("says whether volumes are active or only allocated", async () => {
    await create("4Mi");
    await volumes.reason(name, hasDeviceMapper() ? "Active" : "NoDeviceMapper", "nodeward.dev/Active");
    await eventually(async () => {
      const { status } = await plane.client.get(nodeAgents, { name: node.agent.node });
      assert.match(
        findCondition(status.conditions, "StorageReady").message,
        hasDeviceMapper() ? /\bwork/ : /allocated but not active/,
      );
    });
    await remove(name);
  });

  it("refuses a shrink with a message, and leaves the volume as it is", async () => {
    await create("64Mi");
    await volumes.phase(name, "Created");
    await volumes.patch(name, { spec: { size: "32Mi" } });
    await volumes.reason(name, "ShrinkRefused", "nodeward.dev/SizeApplied");
    const { status } = await volumes.phase(name, "Created");
    assert.match(status.reason, /never shrinks: it stays at 64Mi/);
    await volumes.patch(name, { spec: { size: "64Mi" } });
    await volumes.until(
      name,
      ({ reason, conditions }) => !reason && !findCondition(conditions, "nodeward.dev/SizeApplied"),
    );
    await remove(name);
  });

  it("makes a contiguous volume of a percentage of the group", async () => {
    await create("10%", { thick: { contiguous: true } });
    const { status } = await volumes.phase(name, "Created");
    assert.deepEqual([status.actualSize, status.contiguous], ["1Gi", true]);
    assert.equal((await node.lvs())[name].lv_attr[2], "c");
    await remove(name);
  });

  it("gives three of five racing 3Gi requests their volumes, and the others theirs when there is room", async () => {
    const names = [1, 2, 3, 4, 5].map((number) => `${name}-${number}`);
    await Promise.all(names.map((each) => create("3Gi", {}, each)));
    const settled = await Promise.all(
      names.map((each) => volumes.until(each, ({ phase }) => ["Created", "Failed"].includes(phase))),
    );
    const [won, lost] = ["Created", "Failed"].map((phase) =>
      settled.filter(({ status }) => status.phase === phase).map(({ metadata }) => metadata.name),
    );
    assert.equal(won.length, 3);
    assert.equal((await node.wrapper.calls("lvcreate", name)).length, 3);
    assert.match((await volumes.reason(lost[0], "NotEnoughSpace")).message, /not enough space/);
    await remove(won[0], won[1]);
    for (const each of lost) await volumes.phase(each, "Created");
    await volumes.patch(won[2], { spec: { size: "5Gi" } });
    await volumes.reason(won[2], "NotEnoughSpace");
    await remove(...lost);
    assert.equal((await volumes.phase(won[2], "Created")).status.actualSize, "5Gi");
    await remove(won[2]);
  });

  it("names the field of a spec that LVM would not take", async () => {
    const specs = {
      zero: thick(group.name, name, 0),
      reserved: thick(group.name, "pvmove0", "4Mi"),
      long: thick(group.name, "x".repeat(200), "4Mi"),
    };
    for (const [label, spec] of Object.entries(specs)) await volumes.create(`${name}-${label}`, spec);
    assert.match((await volumes.phase(`${name}-zero`, "Failed")).status.reason, /spec.size/);
    assert.match((await volumes.phase(`${name}-reserved`, "Failed")).status.reason, /actualLVNameOnTheNode.*reserves/);
    assert.match((await volumes.phase(`${name}-long`, "Failed")).status.reason, /actualLVNameOnTheNode is too long/);
    await remove(...Object.keys(specs).map((label) => `${name}-${label}`));
  });

  it("keeps a deleted volume while another's finalizer is on it", async () => {
    await volumes.create(name, thick(group.name, name, "4Mi"), { finalizers: ["example.com/in-use"] });
    await volumes.phase(name, "Created");
    await volumes.delete(name);
    await volumes.reason(name, "OtherFinalizers", "nodeward.dev/Delivered");
    const { metadata } = await volumes.phase(name, "Created");
    assert.ok((await node.lvs())[name]);
    await volumes.patch(name, {
      metadata: { finalizers: metadata.finalizers.filter((each) => each !== "example.com/in-use") },
    });
    await volumes.gone(name);
    assert.equal((await node.lvs())[name], undefined);
  });

  it("removes a volume that was deleted while its agent was away", async () => {
    await create("4Mi");
    await volumes.phase(name, "Created");
    await node.agent.stop();
    await volumes.delete(name);
    await volumes.reason(name, "AgentDisconnected", "nodeward.dev/Delivered");
    await groups.phase(group.name, "NotReady");
    await node.agent.restart();
    await volumes.gone(name);
    assert.equal((await node.lvs())[name], undefined);
    await groups.phase(group.name, "Ready");
  });
});
