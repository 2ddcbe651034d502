import assert from "node:assert/strict";
import { blockDevices, manifestWorks, nodeAgents, nodePools } from "../../../api/resources.ts";
import { nodes } from "../../../kube/nodes.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { configMapWork } from "../../support/scripted-agent.ts";
import { startStorageNode } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";
import { useRetirementRig } from "./rig.ts";

describe("the volumes of a node that leaves", () => {
  needsRoot();
  const rig = useRetirementRig();
  const listed = ({ leftovers }) => leftovers.map(({ kind, madeFor }) => `${kind} ${madeFor}`).sort();
  const devicesOf = async (node) =>
    (await rig.client.list(blockDevices, { labelSelector: `kubernetes.io/hostname=${node}` })).items;

  it("are kept by default, and not destroyed by a Delete that a restore brings back", async () => {
    const machine = await rig.storageNode();
    const { node } = machine.agent;
    const volume = await rig.addVolume(machine);
    await rig.retire(node, { skipDrain: true });
    const status = await rig.reaches(node, "Acknowledged");
    assert.deepEqual(listed(status), [`Volume ${volume}`, `VolumeGroup ${machine.group.name}`]);
    await rig.cancel(node);
    const { metadata } = await rig.isEnrolled(node);
    await rig.groups.phase(machine.group.name, "Ready");

    const spec = { desiredState: "Delete", volumePolicy: "Delete", skipDrain: true };
    const ofAnother = { "nodeward.dev/machine": `${crypto.randomUUID()}/` };
    await machine.agent.stop();
    for (const [annotations, reason] of [
      [ofAnother, "MachineChanged"],
      [metadata.annotations, "MachineUnknown"],
    ]) {
      await rig.agents.reason(node, "Disconnected", "Connected");
      await rig.agents.delete(node);
      await rig.client.create(nodeAgents, { metadata: { name: node, annotations }, spec });
      await machine.agent.restart();
      await rig.agents.reason(node, "Connected", "Connected");
      await rig.reaches(node, reason, /nothing is done/);
      await machine.agent.stop();
    }
    assert.equal((await rig.volumes.get(volume)).metadata.deletionTimestamp, undefined);
    assert.deepEqual(Object.keys(await machine.lvs()), [volume]);
  });

  it("are destroyed by volumePolicy Delete, with a group that its pool does not make again", async () => {
    const machine = rig.kept(await startStorageNode(rig.plane, rig.hub, { blank: true }));
    const { node } = machine.agent;
    const selected = { matchLabels: { "kubernetes.io/hostname": node } };
    await rig.client.patch(nodes, { name: node }, { metadata: { labels: selected.matchLabels } });
    const volumeGroups = [{ name: node, blockDeviceSelector: selected }];
    await rig.client.create(nodePools, { metadata: { name: node }, spec: { nodeSelector: selected, volumeGroups } });
    const group = { name: `${node}.${node}` };
    await rig.groups.phase(group.name, "Ready");
    const volume = await rig.addVolume({ group });

    await rig.retire(node, { skipDrain: true, volumePolicy: "Delete" });
    assert.equal((await rig.reaches(node, "Acknowledged")).leftovers, undefined);
    assert.equal(await machine.group.lvm("vgs", "--noheadings"), "");
    assert.deepEqual(
      [await rig.volumes.get(volume), await rig.groups.get(group.name), await devicesOf(node)],
      [undefined, undefined, []],
    );
    await rig.client.delete(nodePools, { name: node });
  });

  it("stay on the list of leftovers when their objects are deleted and the node is then forced out", async () => {
    const machine = await rig.storageNode();
    const { node } = machine.agent;
    const volume = await rig.addVolume(machine);
    await rig.retire(node, { skipDrain: true });
    const status = await rig.reaches(node, "Acknowledged");
    await machine.agent.stop();
    await rig.volumes.delete(volume);
    await rig.volumes.gone(volume);
    await rig.client.delete(nodes, { name: node });
    await rig.retire(node, { force: true });
    assert.deepEqual(listed(await rig.skipsTo(node, "Forced")), listed(status));
  });

  it("wait for an agent that is away, survive force, and are reported when it returns", async () => {
    const machine = await rig.storageNode();
    const { node } = machine.agent;
    const [volume] = await Promise.all([rig.addVolume(machine), rig.addWork(node, "left")]);
    await machine.agent.stop();
    await rig.agents.reason(node, "Disconnected", "Connected");
    await rig.retire(node, { volumePolicy: "Delete" });
    await rig.reaches(node, "AgentDisconnected", /--force/);

    await rig.retire(node, { force: true });
    const status = await rig.skipsTo(node, "Forced");
    assert.deepEqual(listed(status), ["Record left", `Volume ${volume}`, `VolumeGroup ${machine.group.name}`]);
    assert.equal(status.observedState, "Deleting");
    const gone = [rig.work(node, "left"), rig.volumes.get(volume), rig.groups.get(machine.group.name)];
    assert.deepEqual(await Promise.all(gone), [undefined, undefined, undefined]);
    assert.deepEqual(
      (await rig.records(node)).map(({ finalizers }) => finalizers),
      [undefined],
    );
    await eventually(async () => assert.equal(await rig.request(node), undefined));

    await rig.client.create(manifestWorks, configMapWork(node, "late"));
    await machine.agent.restart();
    const returned = await rig.agents.until(node, (now) => now.observedState === "Deleted" && now.orphanCount === 1);
    assert.deepEqual(listed(returned.status), listed(status));
    assert.deepEqual(
      [await rig.object(node, "late"), await rig.groups.get(machine.group.name)],
      [undefined, undefined],
    );
    assert.ok(await rig.object(node, "left"));
    assert.deepEqual(Object.keys(await machine.lvs()), [volume]);
  });

  it("keep a deleted Node's records until an admin decides", async () => {
    const machine = await rig.storageNode({ evictionGracePeriodMs: 1000 });
    const { node } = machine.agent;
    const [volume] = await Promise.all([rig.addVolume(machine), rig.addWork(node, "waits")]);
    await machine.agent.stop();
    await rig.client.delete(nodes, { name: node });
    await rig.departs(node, "HoldsVolumes", new RegExp(`${volume}.*nodeward retire ${node} --force`));
    rig.clock.skip(10_000);
    await rig.agents.reason(node, "Disconnected", "Connected");
    assert.ok((await rig.work(node, "waits")) && (await rig.volumes.get(volume)));

    await rig.retire(node, { force: true });
    await rig.skipsTo(node, "Forced");
    rig.clock.skip(3000);
    assert.deepEqual(listed(await rig.departs(node, "ListsLeftovers")), [
      `Volume ${volume}`,
      `VolumeGroup ${machine.group.name}`,
    ]);
    assert.deepEqual([await rig.records(node), await devicesOf(node)], [[], []]);
    assert.deepEqual(Object.keys(await machine.lvs()), [volume]);
  });
});
