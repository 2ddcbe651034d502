import assert from "node:assert/strict";
import { status as grpc } from "@grpc/grpc-js";
import { maintenanceAnnotations } from "../../../api/maintenance.ts";
import { manifestWorks, nodeAgents, nodeMaintenances } from "../../../api/resources.ts";
import { events } from "../../../kube/built-in.ts";
import { nodes } from "../../../kube/nodes.ts";
import { configMaps } from "../../support/proxied-client.ts";
import { configMapWork, scriptedAgent } from "../../support/scripted-agent.ts";
import { eventually } from "../../support/wait.ts";
import { useRetirementRig } from "./rig.ts";

describe("a retirement", () => {
  const rig = useRetirementRig();

  it("stops placement, drains within budget, withdraws the works, and revokes the agent last", async () => {
    const { client, cluster } = rig;
    const agent = await rig.agent();
    const { node } = agent;
    await Promise.all([rig.addWork(node, "slow"), rig.addWork(node, "missing")]);
    const at = (name) => ({ namespace: node, name });
    await client.patch(configMaps, at("slow"), { metadata: { finalizers: ["example.com/hold"] } });
    await client.patch(manifestWorks, at("missing"), { metadata: { finalizers: null } });
    await client.delete(manifestWorks, at("missing"));
    const pod = await cluster.pod(node, { metadata: { ownerReferences: [] } });
    await cluster.configure({ maxParallelOperations: 0 });

    await rig.retire(node);
    assert.equal((await rig.reaches(node, "Draining", /phase Pending.*maxParallel/)).observedState, "Deleting");
    await client.create(manifestWorks, configMapWork(node, "late"));
    await rig.workSays(node, "late", "nodeward.dev/Delivered", "NodeRetired");
    assert.deepEqual([await cluster.isUntouched(pod), await rig.object(node, "late")], [true, undefined]);

    await cluster.configure({ maxParallelOperations: 100 });
    await cluster.evicted(pod);
    assert.equal((await rig.work(node, "slow")).metadata.deletionTimestamp, undefined);
    await cluster.reap(pod);
    await rig.reaches(node, "WithdrawingWorks", /slow .*example.com\/hold/);
    const streams = agent.logged("connected to hub").length;

    await client.patch(configMaps, at("slow"), { metadata: { finalizers: null } });
    const status = await rig.reaches(node, "Acknowledged");
    assert.deepEqual([status.observedState, status.retirement.step, status.leftovers], ["Deleted", "Done", undefined]);
    assert.deepEqual([await rig.records(node), await rig.object(node, "missing")], [[], undefined]);
    await rig.agents.reason(node, "Revoked", "Connected");
    await eventually(() => assert.equal(agent.logged("connected to hub").length, streams + 1));
    assert.match(agent.logged("no stream to the hub").at(-1).err.message, /PERMISSION_DENIED: the node is retired/);
    await eventually(async () => assert.equal(await rig.request(node), undefined));
    assert.equal(await cluster.isCordoned(node), true);
    const { items } = await client.list(events, { fieldSelector: `involvedObject.name=${node}` });
    assert.ok(
      ["Draining", "WithdrawingWorks", "Revoking"].every((step) => items.some(({ reason }) => reason === step)),
    );
  });

  it("is acknowledged with nothing to remove, outlasts its NodeAgent, and ends with Create", async () => {
    const { node } = await rig.agent();
    const { metadata } = await rig.retire(node);
    await rig.reaches(node, "Acknowledged");
    await rig.agents.delete(node);
    await rig.agents.until(node, (_, again) => again.metadata.uid !== metadata.uid);
    assert.equal((await rig.reaches(node, "Acknowledged")).observedState, "Deleted");
    await rig.client.create(manifestWorks, configMapWork(node, "waits"));
    await rig.workSays(node, "waits", "nodeward.dev/Delivered", "NodeRetired");

    await rig.cancel(node);
    await rig.isEnrolled(node);
    await rig.workSays(node, "waits", "Applied", "AppliedManifestWorkComplete");
    const live = await rig.client.get(nodes, { name: node });
    assert.deepEqual(
      [live.spec.unschedulable, live.metadata.annotations?.["nodeward.dev/retirement"]],
      [undefined, undefined],
    );
  });

  it("is cancelled by Create, and is not what deleting a NodeAgent means", async () => {
    const { node } = await rig.agent();
    await rig.addWork(node, "stays");
    await rig.agents.delete(node);
    await rig.isEnrolled(node);
    await rig.cluster.pod(node, { metadata: { ownerReferences: [] } });
    await rig.retire(node, { drainSpec: {} });
    await rig.reaches(node, "Draining", /no controller would make it again/);
    assert.equal(await rig.cluster.isCordoned(node), true);
    await rig.cancel(node);
    await rig.isEnrolled(node);
    await eventually(async () =>
      assert.deepEqual([await rig.request(node), await rig.cluster.isCordoned(node)], [undefined, false]),
    );
    assert.equal((await rig.work(node, "stays")).metadata.deletionTimestamp, undefined);
  });

  it("leaves an admin's earlier cordon when the node is enrolled anew", async () => {
    const { node } = await rig.agent();
    await rig.cluster.setCordon(node, true);
    await rig.retire(node, { skipDrain: true });
    await rig.reaches(node, "Acknowledged");
    await rig.cancel(node);
    await rig.isEnrolled(node);
    assert.equal(await rig.cluster.isCordoned(node), true);
  });

  it("waits for an agent that does not acknowledge, and ignores force while it is connected", async () => {
    const silent = await scriptedAgent(rig.plane, rig.hub);
    await rig.retire(silent.node, { skipDrain: true, force: true });
    rig.clock.skip(10_000);
    const status = await rig.reaches(silent.node, "Acknowledging", /force is ignored.*acknowledgement/);
    assert.equal(status.observedState, "Deleting");
    await rig.cancel(silent.node);
    await rig.agent({ nodeName: silent.node });
    await rig.retire(silent.node);
    await rig.reaches(silent.node, "Acknowledged");
    assert.equal((await silent.ended).code, grpc.ABORTED);
  });

  it("frees the slot of a maintenance from which a forced-out node never came back", async () => {
    const { cluster } = rig;
    const agent = await rig.agent();
    const { node } = agent;
    await cluster.request(node);
    await cluster.reaches(node, "Ready");
    await agent.stop();
    await cluster.setReady(node, false);
    await cluster.remove(node);
    await cluster.reaches(node, "Ready", /to give the node back/);
    await rig.retire(node, { force: true });
    await rig.skipsTo(node, "Forced");
    await cluster.gone(node);
    assert.equal(await cluster.isCordoned(node), true);
  });

  it("enrols a reimaged machine under the same name, also after kubectl replace", async () => {
    const agent = await rig.agent({ hostRoot: await rig.image() });
    await rig.retire(agent.node, { skipDrain: true });
    await rig.reaches(agent.node, "Acknowledged");
    await replace(agent.node);
    await agent.restart({ hostRoot: await rig.image() });
    assert.equal((await rig.isEnrolled(agent.node)).spec.desiredState, "Create");
    await rig.addWork(agent.node, "fresh");
  });

  it("leaves that to the admin if a manifest may say volumePolicy: Delete again", async () => {
    const agent = await rig.agent({ hostRoot: await rig.image() });
    await rig.retire(agent.node, { skipDrain: true, volumePolicy: "Delete" });
    await rig.reaches(agent.node, "Acknowledged");
    await agent.restart({ hostRoot: await rig.image() });
    await rig.reaches(agent.node, "Acknowledged", /the other machine that now has this name/);
    assert.equal((await rig.client.get(nodeAgents, { name: agent.node })).spec.desiredState, "Delete");
  });

  async function replace(name: string) {
    const { apiVersion, kind, spec } = await rig.agents.get(name);
    const manifest = JSON.stringify({ apiVersion, kind, metadata: { name }, spec });
    await rig.plane.kubectl("replace", "-f", await rig.plane.writeFile(manifest));
    await rig.agents.until(name, (_, { metadata }) => metadata.annotations);
  }

  it("still knows its machine after kubectl replace, also when the Node and its copy are gone", async () => {
    const agent = await rig.agent({ hostRoot: await rig.image() });
    const { node } = agent;
    await agent.stop();
    await rig.agents.reason(node, "Disconnected", "Connected");
    await rig.retire(node, { skipDrain: true, volumePolicy: "Delete" });
    await rig.reaches(node, "AgentDisconnected");
    await rig.client.delete(nodes, { name: node });
    await rig.departs(node, "GracePeriod");
    await replace(node);
    await rig.agent({ nodeName: node, hostRoot: await rig.image() });
    await rig.reaches(node, "MachineChanged");
  });

  it("does not go on against another machine, also once that one is away", async () => {
    const agent = await rig.agent({ hostRoot: await rig.image() });
    const { node } = agent;
    await rig.addWork(node, "stays");
    await agent.stop();
    await rig.agents.reason(node, "Disconnected", "Connected");
    await rig.retire(node, { skipDrain: true, volumePolicy: "Delete" });
    await rig.reaches(node, "AgentDisconnected");
    await agent.restart({ hostRoot: await rig.image() });
    await rig.reaches(node, "MachineChanged");
    await agent.stop();
    await rig.agents.reason(node, "Disconnected", "Connected");
    rig.clock.skip(10_000);
    const { metadata } = await rig.retire(node, { force: true });
    await rig.agents.until(node, ({ conditions }) =>
      conditions.some(
        ({ reason, observedGeneration }) => reason === "MachineChanged" && observedGeneration === metadata.generation,
      ),
    );
    assert.equal((await rig.work(node, "stays")).metadata.deletionTimestamp, undefined);
  });
});

describe("a retirement with the hub's other controllers off", () => {
  const rig = useRetirementRig({ works: "off", storage: "off", maintenance: "off" });

  it("goes on destroying for a NodeAgent that is made again only if the hub saw it go", async () => {
    const { node } = await rig.agent();
    const { metadata } = await rig.retire(node, { volumePolicy: "Delete" });
    await rig.reaches(node, "Draining");
    await rig.agents.delete(node);
    await rig.agents.until(node, (_, again) => again.metadata.uid !== metadata.uid);
    await rig.reaches(node, "Draining");

    await rig.hub.stop();
    await rig.cancel(node);
    await rig.agents.delete(node);
    await rig.hub.restart();
    await rig.reaches(node, "MachineUnknown");
  });

  it("follows another operator's NodeMaintenance, and has it keep the cordon", async () => {
    const { client } = rig;
    const { node } = await rig.agent();
    await rig.retire(node, { volumePolicy: "Delete" });
    await rig.reaches(node, "Draining", /has yet to be taken up by an operator/);
    const name = rig.requestName(node);
    const { wasUnschedulable } = maintenanceAnnotations;
    const metadata = { finalizers: ["example.com/operator"], annotations: { [wasUnschedulable]: "false" } };
    await client.patch(nodeMaintenances, name, { metadata });
    await rig.cluster.setCordon(node, true);
    await rig.cluster.declareReady(name);

    await rig.reaches(node, "Acknowledged");
    const { deletionTimestamp, annotations } = (await rig.request(node)).metadata;
    assert.deepEqual([Boolean(deletionTimestamp), annotations[wasUnschedulable]], [true, "true"]);
    await client.patch(nodeMaintenances, name, { metadata: { finalizers: null } });
    await rig.cancel(node);
    await rig.isEnrolled(node);
    assert.equal(await rig.cluster.isCordoned(node), false);
  });
});
