import assert from "node:assert/strict";
import { maintenanceFinalizer, maintenanceAnnotations as noted } from "../../../api/maintenance.ts";
import { lvmVolumeGroups, nodeMaintenances } from "../../../api/resources.ts";
import { rolloutAnnotations, rolloutLabel } from "../../../api/rollout.ts";
import { nodes } from "../../../kube/nodes.ts";
import { scriptedAgent } from "../../support/scripted-agent.ts";
import { eventually } from "../../support/wait.ts";
import { releaseSteps } from "./release-steps.ts";
import { useRig } from "./rig.ts";

describe("a maintenance that is replaced or restored", () => {
  const rig = useRig();
  const { readyWithOneQueued, isHeld, reportGroup, groupOn } = releaseSteps(rig);
  const copyOn = async (name) => (await rig.client.get(nodes, { name })).metadata.annotations?.[noted.copy];
  const dropCopy = (name) => rig.client.patch(nodes, { name }, { metadata: { annotations: { [noted.copy]: null } } });
  const isGuarded = (name) =>
    eventually(async () => assert.deepEqual((await rig.read(name)).metadata.finalizers, [maintenanceFinalizer]));

  async function replace(name, changes = {}) {
    const { apiVersion, kind, spec } = await rig.read(name);
    const manifest = { apiVersion, kind, metadata: rig.at(name), spec: { ...spec, ...changes } };
    await rig.plane.kubectl("replace", "-f", await rig.plane.writeFile(JSON.stringify(manifest)));
  }

  async function readyWithGroups() {
    const [node, next] = await rig.nodes(2);
    const agent = await scriptedAgent(rig.plane, rig.hub, node);
    const [group, broken] = [await groupOn(agent, "data", true), await groupOn(agent, "old", false)];
    await rig.request(node);
    await rig.reaches(node, "Ready");
    await rig.request(next);
    return { node, next, agent, group, broken };
  }

  it("still waits for the groups that were Ready, and for no other", async () => {
    const { node, next, agent, group } = await readyWithGroups();
    await reportGroup(agent, group, false);
    await replace(node);
    await isGuarded(node);
    await rig.remove(node);
    await isHeld(node, next, `${group} was Ready and no longer is`);
    await reportGroup(agent, group, true);
    await rig.reaches(next, "Ready");
    assert.deepEqual([await rig.isCordoned(node), await copyOn(node)], [false, undefined]);
  });

  it("gets back all that the hub noted, also if it was stored before Nodes had a copy", async () => {
    const node = await rig.node();
    await rig.pod(node, { labels: { app: "db" }, spec: await rig.volumeOn(node) });
    const budget = await rig.disruptionBudget({ app: "db" }, 0, 1);
    const given = { [noted.neverExpire]: "true", [rolloutAnnotations.state]: '{"pinned":["shop/db"]}' };
    await rig.request(node, {}, { annotations: given, labels: { [rolloutLabel]: "kernel" } });
    const { annotations, labels, ownerReferences } = (await rig.reaches(node, "Ready")).metadata;
    assert.equal(annotations[noted.pinnedBudgets], rig.key(budget));
    await rig.hub.stop();
    await dropCopy(node);
    await rig.hub.restart();
    await eventually(async () => assert.ok(await copyOn(node)));
    await rig.hub.stop();
    await replace(node);
    await rig.hub.restart();
    await isGuarded(node);
    const after = (await rig.read(node)).metadata;
    assert.deepEqual([after.annotations, after.labels, after.ownerReferences], [annotations, labels, ownerReferences]);
    await rig.edit(node, { metadata: { annotations: { [noted.neverExpire]: null } } });
    await rig.reaches(node, "Ready", /expires at/);
  });

  it("is drained again if the replace changed its drainSpec", async () => {
    const node = await rig.node();
    const pod = await rig.pod(node);
    await rig.request(node);
    await rig.reaches(node, "Ready");
    await replace(node, { drainSpec: {} });
    await rig.evicted(pod);
  });

  it("waits for every group if no record of them is left", async () => {
    const { node, next, group, broken } = await readyWithGroups();
    await rig.hub.stop();
    await Promise.all([dropCopy(node), replace(node)]);
    await rig.hub.restart();
    const agent = await scriptedAgent(rig.plane, rig.hub, node);
    await Promise.all([reportGroup(agent, group, true), reportGroup(agent, broken, false), isGuarded(node)]);
    await rig.remove(node);
    await isHeld(node, next, `${broken} is not Ready`);
  });

  it("drains a Node that took the place of the one with the copy", async () => {
    const node = await rig.node();
    const { ownerReferences } = (await rig.readPod(await rig.pod("elsewhere"))).metadata;
    await rig.request(node, { drainSpec: {} }, { ownerReferences });
    await rig.reaches(node, "Ready");
    await rig.hub.stop();
    await replace(node);
    // Times are written in whole seconds.
    const second = Math.floor(Date.now() / 1000);
    await eventually(() => assert.ok(Date.now() / 1000 >= second + 1));
    await rig.client.delete(nodes, { name: node });
    const [pod] = await Promise.all([rig.pod(node), rig.node(node)]);
    await rig.hub.restart();
    await rig.evicted(pod);
  });

  it("leaves its slot with the node if it goes without its finalizer, until that is uncordoned", async () => {
    const [node, next] = await readyWithOneQueued();
    await rig.setReady(node, false);
    await rig.remove(node);
    await isHeld(node, next, "is not Ready");
    await replace(node);
    await rig.gone(node);
    await rig.reaches(next, "Pending", new RegExp(`removed before the node was checked.*kubectl uncordon ${node}`));
    await rig.setCordon(node, false);
    await rig.reaches(next, "Ready");
    await eventually(async () => assert.equal(await copyOn(node), undefined));
  });

  it("hands that slot, and the groups to wait for, to the next request for the same node", async () => {
    const { node, next, agent, group } = await readyWithGroups();
    await reportGroup(agent, group, false);
    await rig.remove(node);
    await isHeld(node, next, "no longer is");
    await replace(node);
    await rig.gone(node);
    await rig.request(node);
    await rig.reaches(node, "Ready");
    await rig.remove(node);
    await isHeld(node, next, `${group} was Ready and no longer is`);
    await reportGroup(agent, group, true);
    await rig.reaches(next, "Ready");
    assert.equal(await rig.isCordoned(node), false);
  });

  it("is still failed when it comes back from a backup without its status", async () => {
    const [node, next] = await readyWithOneQueued();
    await rig.setFailed(node, true);
    const { metadata, spec } = await rig.reaches(node, "RequestorFailed");
    await rig.hub.stop();
    await rig.edit(node, { metadata: { finalizers: null } });
    await rig.remove(node);
    await rig.client.create(nodeMaintenances, {
      metadata: { ...metadata, uid: undefined, resourceVersion: undefined },
      spec,
    });
    await rig.hub.restart();
    await rig.reaches(node, "RequestorFailed", /the firmware did not flash/);
    await rig.remove(node);
    await isHeld(node, next, "the firmware did not flash");
  });

  it("remembers a group that was well when its agent was last heard", async () => {
    const [node] = await rig.nodes(1);
    const agent = await scriptedAgent(rig.plane, rig.hub, node);
    const name = await groupOn(agent, "data", true);
    await agent.stop();
    await eventually(async () =>
      assert.equal((await rig.client.get(lvmVolumeGroups, { name })).status.phase, "NotReady"),
    );
    await rig.request(node);
    assert.equal((await rig.reaches(node, "Ready")).metadata.annotations[noted.readyGroups], name);
  });
});
