import assert from "node:assert/strict";
import { maintenanceAnnotations as noted } from "../../../api/maintenance.ts";
import { lvmVolumeGroups, nodeAgents } from "../../../api/resources.ts";
import { scriptedAgent } from "../../support/scripted-agent.ts";
import { eventually } from "../../support/wait.ts";
import { releaseSteps } from "./release-steps.ts";
import { useRig } from "./rig.ts";

describe("the end of a maintenance", () => {
  const rig = useRig();
  const isDeleted = async (name) => (await rig.read(name)).metadata.deletionTimestamp !== undefined;
  const { readyWithOneQueued, isHeld, reportGroup, groupOn } = releaseSteps(rig);

  it("waits for the node, its agent, and the groups that were Ready before", async () => {
    const [node, next] = await rig.nodes(2);
    const agent = await scriptedAgent(rig.plane, rig.hub, node);
    const [group, brokenBefore] = [await groupOn(agent, "data", true), await groupOn(agent, "old", false)];
    await rig.request(node);
    await rig.reaches(node, "Ready");
    await rig.request(next);
    await Promise.all([agent.stop(), rig.setReady(node, false)]);
    await eventually(async () =>
      assert.equal((await rig.client.get(lvmVolumeGroups, { name: group })).status.phase, "NotReady"),
    );
    await rig.remove(node);
    await isHeld(node, next, "is not Ready; the agent .* is not connected");
    await rig.setReady(node, true);
    await isHeld(node, next, "back: the agent .* is not connected");
    const rebooted = await scriptedAgent(rig.plane, rig.hub, node);
    await isHeld(node, next, `has not yet read volume group ${group}`);
    await reportGroup(rebooted, group, false);
    await reportGroup(rebooted, brokenBefore, false);
    await isHeld(node, next, `${group} was Ready and no longer is \\(a disk is missing\\); to override`);
    await reportGroup(rebooted, group, true);
    await rig.reaches(next, "Ready");
    assert.deepEqual([await rig.read(node), await rig.isCordoned(node)], [undefined, false]);
    await rebooted.stop();
  });

  it("stops waiting for an agent whose NodeAgent is deleted", async () => {
    const [node, next] = await readyWithOneQueued();
    await rig.client.create(nodeAgents, { metadata: { name: node } });
    await eventually(async () => assert.ok((await rig.client.get(nodeAgents, { name: node })).status));
    await rig.remove(node);
    await isHeld(node, next, "is not connected");
    await rig.client.delete(nodeAgents, { name: node });
    await rig.reaches(next, "Ready");
  });

  it("keeps a node that is down although the cache does not show it yet", async () => {
    const [node, next] = await readyWithOneQueued();
    const thaw = await rig.freezeWatches("nodes");
    await rig.setReady(node, false);
    await rig.remove(node);
    await isHeld(node, next, "is not Ready").finally(thaw);
  });

  it("does not wait for the health of a node that was never handed over", async () => {
    const node = await rig.node();
    await Promise.all([rig.setReady(node, false), rig.pod(node)]);
    await rig.request(node, { drainSpec: {} });
    await rig.reaches(node, "Draining", /terminating/);
    await rig.finish(node);
    assert.equal(await rig.isCordoned(node), false);
  });

  it("expires a forgotten request, and not one that is exempt or has failed", async () => {
    const [forgotten, exempt, failed] = await rig.nodes(3);
    await rig.configure({ maxParallelOperations: 3, maxNodeMaintenanceTimeSeconds: 60 });
    const annotations = { [noted.neverExpire]: "true" };
    await Promise.all([rig.request(forgotten), rig.request(exempt, {}, { annotations }), rig.request(failed)]);
    await rig.reaches(forgotten, "Ready", /expires at 20/);
    await Promise.all([rig.reaches(exempt, "Ready"), rig.reaches(failed, "Ready")]);
    await rig.setFailed(failed, true);
    await rig.reaches(failed, "RequestorFailed");
    rig.skip(30_000);
    await rig.caughtUp();
    assert.equal(await isDeleted(forgotten), false);
    rig.skip(31_000);
    await rig.gone(forgotten);
    await rig.caughtUp();
    assert.deepEqual(await Promise.all([forgotten, exempt, failed].map(rig.isCordoned)), [false, true, true]);
    assert.deepEqual(await Promise.all([exempt, failed].map(isDeleted)), [false, false]);
    await eventually(async () => assert.ok((await rig.eventsOf(forgotten)).some(({ reason }) => reason === "Expired")));
  });

  it("does not expire a request whose failure the cache does not show yet", async () => {
    const [node] = await readyWithOneQueued();
    const thaw = await rig.freezeWatches("nodemaintenances");
    await rig.setFailed(node, true);
    await rig.configure({ maxNodeMaintenanceTimeSeconds: 0 });
    await eventually(() =>
      assert.ok(rig.proxy.calls.some(({ method, response }) => method === "DELETE" && response.statusCode === 409)),
    );
    thaw();
    await rig.reaches(node, "RequestorFailed");
    assert.equal(await isDeleted(node), false);
  });

  it("keeps the slot and the cordon of an expired request whose node never came back, until forced", async () => {
    const [node, next] = await readyWithOneQueued();
    await rig.setReady(node, false);
    await rig.caughtUp();
    await rig.configure({ maxNodeMaintenanceTimeSeconds: 0 });
    await isHeld(node, next, "is not Ready");
    await rig.configure({});
    await rig.edit(node, { metadata: { annotations: { [noted.forceFinish]: "true" } } });
    await rig.gone(node);
    assert.equal(await rig.isCordoned(node), false);
  });

  it("waits for a failure to be cleared", async () => {
    const [node, next] = await readyWithOneQueued();
    await rig.setFailed(node, true);
    await rig.remove(node);
    await isHeld(node, next, "the firmware did not flash");
    await rig.setFailed(node, false);
    await rig.reaches(next, "Ready");
  });
});
