import assert from "node:assert/strict";
import { moveAnnotations } from "../../../api/move-names.ts";
import { resourceOf } from "../../../api/object.ts";
import { moveConditions } from "../../../api/reasons/moves.ts";
import { nodeAgents, volumeMoves } from "../../../api/resources.ts";
import { nodes } from "../../../kube/nodes.ts";
import { pods } from "../../../kube/workload-kinds.ts";
import { eventually } from "../../support/wait.ts";
import { statefulSets, useMoveRig } from "./rig.ts";

const { sourceRemoved } = moveConditions;

describe("a VolumeMove", () => {
  const rig = useMoveRig();

  /** A database on the first node, whose move to the second stands still at that phase of its sender. */
  async function midway(pauseAt = "Copying", reason = "Copying") {
    const stage = await rig.stage();
    const [from, to] = stage.nodes;
    const pod = await stage.database("db", from);
    from.pauseAt = pauseAt;
    await stage.move("off", "data-db-0");
    await stage.says("off", reason, /^copying|closed/);
    const resume = () => {
      from.pauseAt = "";
      stage.fleet.settle();
    };
    return { stage, from, to, pod, resume };
  }
  /** Lets the time run out for which stopped pods are kept waiting. */
  async function losePatience(stage, reason: string, message: RegExp, attempt: number) {
    await eventually(async () => {
      const status = await stage.says("off", reason, message);
      assert.deepEqual([status.attempt, status.phase === "Copying"], [attempt, false]);
    });
    rig.clock.skip(61_000);
  }

  it("takes all of a pod's claims to the emptiest node, copies while it runs, and removes the source once mounted", async () => {
    const stage = await rig.stage({ sizes: [256, 128, 192] });
    const [from, , to] = stage.nodes;
    const pod = await stage.database("db", from, { claims: ["data", "wal"] });
    const before = await stage.get("data-db-0");
    from.pauseAt = "Copying";
    await stage.move("off", "wal-db-0", { bandwidthLimit: "2Mi" });
    const copying = await eventually(async () => {
      const status = await stage.says("off", "Copying");
      assert.deepEqual([status.progress, status.bytesPerSecond, status.totalBytes], ["25%", 2 ** 21, 2 ** 24]);
      return status;
    });
    assert.deepEqual([copying.fromNode, copying.toNode, copying.pods], [from.name, to.name, ["db-0"]]);
    const senders = from.items("MoveSender");
    assert.deepEqual(
      senders.map(({ move }) => move.bandwidthLimit),
      ["1048576", "1048576"],
    );
    assert.equal(new Set(senders.map(({ move }) => move.ticket.key)).size, 2);
    assert.equal((await stage.runsOn("db-0", from)).metadata.uid, pod.metadata.uid);

    from.pauseAt = "";
    const done = await stage.says("off", "Moved");
    assert.deepEqual([done.phase, done.progress], ["Succeeded", "100%"]);
    assert.match(done.downtime, /^\d+m?s$/);
    await stage.runsOn("db-0", to);
    await stage.holds({ "data-db-0": to, "wal-db-0": to });
    await stage.says("off", "Removed", /./, sourceRemoved);
    const after = await stage.get("data-db-0");
    assert.deepEqual([after.metadata.uid, after.spec], [before.metadata.uid, before.spec]);
    assert.deepEqual(
      [...to.volumes.values()].map(({ content }) => content),
      ["filesystem", "filesystem"],
    );
    const told = (await stage.eventsOf(await stage.getMove("off"))).map(({ reason }) => reason);
    for (const reason of ["Copying", "StoppingPods", "Switching", "Moved"]) assert.ok(told.includes(reason), reason);
    const stored = JSON.stringify([await stage.getMove("off"), rig.hub.logs]);
    assert.ok(senders.every(({ move }) => !stored.includes(move.ticket.key)));
    assert.equal(stage.nodes[1].items("MoveReceiver").length, 0);
  });

  it("moves a thin, raw claim between the groups of one node, and leaves its snapshot and the pod's other claim", async () => {
    const stage = await rig.stage({ sizes: [256] });
    const [node] = stage.nodes;
    const className = await stage.addClass({ thinPool: "pool" });
    await stage.database("db", node, { claims: ["data", "wal"], className, volumeMode: "Block" });
    const [data, wal] = await Promise.all([stage.bound("data-db-0"), stage.bound("wal-db-0")]);
    const [toGroup, snapshot] = [`${node.name}-b`, `${node.name}-snapshot`];
    await stage.addGroup(node.name, toGroup);
    await stage.snapshots.create(snapshot, { lvmLogicalVolumeName: data.spec.csi.volumeHandle });
    await stage.snapshots.phase(snapshot, "Created");
    await stage.move("over", "data-db-0", { toGroup });
    const { volumes, snapshots } = await stage.says("over", "Moved");
    await stage.runsOn("db-0", node);
    await stage.holds({ "data-db-0": node, "wal-db-0": node });
    const { group, pool } = node.volumes.get(volumes[0].target);
    assert.deepEqual([volumes.length, group, pool, snapshots], [1, toGroup, "pool", [snapshot]]);
    assert.equal((await stage.bound("data-db-0")).spec.volumeMode, "Block");
    assert.equal((await stage.bound("wal-db-0")).metadata.uid, wal.metadata.uid);
    assert.equal((await stage.snapshots.get(snapshot)).metadata.deletionTimestamp, undefined);
  });

  it("keeps the source of a claim with no pod until it is mounted, told, or the claim is deleted", async () => {
    const stage = await rig.stage();
    const [from, to] = stage.nodes;
    await stage.database("db", from, { claims: ["data", "wal"], replicas: 0 });
    await Promise.all(["told", "doomed"].map((name) => stage.claim(name, from)));
    const sources = {};
    for (const name of ["data-db-0", "told", "doomed"]) await stage.move(name, name);
    for (const name of ["data-db-0", "told", "doomed"])
      sources[name] = (await stage.says(name, "NoPod", /kubectl delete llv/, sourceRemoved)).volumes[0].source;
    assert.deepEqual(
      [...from.volumes.values()].map(({ fence }) => fence !== ""),
      [true, true, true, true],
    );
    await stage.cancel("data-db-0");
    await stage.volumes.delete(sources.told);
    await stage.says("told", "Removed", /./, sourceRemoved);
    await stage.delete("doomed");
    await stage.volumes.gone(sources.doomed);
    assert.equal(from.volumes.size, 2);
    await stage.client.patch(statefulSets, { namespace: stage.namespace, name: "db" }, { spec: { replicas: 1 } });
    await stage.runsOn("db-0", to);
    await stage.holds({ "data-db-0": to, "wal-db-0": to, told: to });
  });

  it("neither fences nor evicts while the disruption budget refuses, or the target is cordoned", async () => {
    const { stage, from, to, pod, resume } = await midway();
    const allow = await stage.budget("db", 0);
    const isUntouched = async () => {
      assert.equal((await stage.runsOn("db-0", from)).metadata.uid, pod.metadata.uid);
      assert.equal((await stage.getMove("off")).status.attempt, 0);
    };
    resume();
    await stage.says("off", "EvictionRefused", /disruption budget .*\/db allows 0/);
    await isUntouched();
    await stage.client.patch(nodes, to, { spec: { unschedulable: true } });
    await allow(1);
    await stage.says("off", "NoTarget", /is cordoned/);
    await isUntouched();
    await stage.client.patch(nodes, to, { spec: { unschedulable: false } });
    await stage.runsOn("db-0", to);
    await stage.holds({ "data-db-0": to });
  });

  for (const [pauseAt, reason] of [
    ["Copying", "Copying"],
    ["AwaitingClose", "StoppingPods"],
  ]) {
    it(`is cancelled cleanly by its deletion at ${reason}`, async () => {
      const { stage, from } = await midway(pauseAt, reason);
      await stage.cancel("off");
      await stage.runsOn("db-0", from);
      await stage.holds({ "data-db-0": from });
    });
  }

  it("leaves nothing if its finalizer is taken off while the pod is stopped", async () => {
    const { stage, from } = await midway("AwaitingClose", "StoppingPods");
    await rig.hub.stop();
    await stage.client.patch(
      volumeMoves,
      { namespace: stage.namespace, name: "off" },
      { metadata: { finalizers: null } },
    );
    await stage.cancel("off");
    await rig.hub.restart();
    await stage.runsOn("db-0", from);
    await stage.holds({ "data-db-0": from });
  });

  it("fails and leaves nothing when the claim is deleted midway", async () => {
    const { stage } = await midway();
    await stage.client.delete(statefulSets, { namespace: stage.namespace, name: "db" });
    await stage.delete("data-db-0");
    assert.equal((await stage.says("off", "ClaimDeleted")).phase, "Failed");
    await stage.holds({});
  });

  it("holds a growth until it has ended, and renews its tickets meanwhile", async () => {
    const { stage, from, to, resume } = await midway();
    await stage.resize("data-db-0", "32Mi");
    await stage.until("data-db-0", ({ status }) => /VolumeMove/.test(JSON.stringify(status.conditions)));
    const keyOf = (node, kind) => node.items(kind)[0].move.ticket.key;
    const first = keyOf(from, "MoveSender");
    rig.clock.skip(240_000);
    await eventually(() => assert.notEqual(keyOf(from, "MoveSender"), first));
    await eventually(() => assert.equal(keyOf(to, "MoveReceiver"), keyOf(from, "MoveSender")));
    assert.deepEqual(
      stage.fleet.volumes().map(({ sizeBytes }) => sizeBytes),
      [2 ** 23, 2 ** 23],
    );
    resume();
    await stage.holds({ "data-db-0": to });
    await eventually(() =>
      assert.deepEqual(
        stage.fleet.volumes().map(({ sizeBytes }) => sizeBytes),
        [2 ** 25],
      ),
    );
  });

  it("names a blocked port, and fails with the claim where it was when the target fills up", async () => {
    const { stage, from, to, pod } = await midway();
    to.port++;
    to.stop();
    await stage.says("off", "AgentDisconnected", new RegExp(to.name));
    to.start();
    from.problem = { reason: "Unreachable", message: `nothing answers at port ${to.port}` };
    await stage.says("off", "Unreachable", new RegExp(`port ${to.port}`));
    from.problem = { reason: "TargetFull", message: "thin pool pool is nearly full" };
    assert.equal((await stage.says("off", "TargetFull", /nearly full/)).phase, "Failed");
    assert.equal(to.volumes.size, 0);
    await stage.holds({ "data-db-0": from });
    assert.equal((await stage.pod("db-0")).metadata.uid, pod.metadata.uid);
  });

  it("lets the pod back on the source while the target's node is away or the copy falls back, and then ends", async () => {
    const { stage, from, to, pod, resume } = await midway("AwaitingClose", "StoppingPods");
    await eventually(async () => assert.notEqual((await stage.pod("db-0"))?.metadata.uid, pod.metadata.uid));
    to.stop();
    await losePatience(stage, "AgentDisconnected", /./, 1);
    await stage.runsOn("db-0", from);
    to.start();
    await stage.says("off", "StoppingPods");
    from.pauseAt = "Copying";
    stage.fleet.settle();
    await losePatience(stage, "Copying", /compared again/, 2);
    await stage.says("off", "Copying", /^copying/);
    await stage.runsOn("db-0", from);
    resume();
    assert.equal((await stage.says("off", "Moved")).attempt, 3);
    await stage.holds({ "data-db-0": to });
  });

  it("lets the pod back when something else keeps the source open", async () => {
    const { stage, from } = await midway("AwaitingClose", "StoppingPods");
    await losePatience(stage, "StoppingPods", /something else has them open/, 1);
    await eventually(async () => assert.equal((await stage.getMove("off")).status.attempt, 2));
    await stage.cancel("off");
    await stage.runsOn("db-0", from);
    await stage.holds({ "data-db-0": from });
  });

  it("never switches to a copy whose digest differs, and gives up after three stops", async () => {
    const { stage, from, to, resume } = await midway();
    to.corrupts = true;
    resume();
    for (const attempt of [1, 2, 3]) await losePatience(stage, "TransferFailed", /differ/, attempt);
    assert.equal((await stage.says("off", "TargetFailed", /differ/)).attempt, 3);
    await stage.runsOn("db-0", from);
    await stage.holds({ "data-db-0": from });
  });

  it("takes the stop back when an eviction is refused only in earnest, and not for ever", async () => {
    const { stage, from, resume } = await midway();
    const volumes = [{ name: "data", persistentVolumeClaim: { claimName: "data-db-0" } }];
    const spec = { containers: [{ name: "main", image: "none" }], volumes, nodeName: from.name };
    await stage.client.create(pods, { metadata: { namespace: stage.namespace, name: "reader" }, spec });
    await stage.runsOn("reader", from);
    rig.proxy.fault = ({ url, response }) => {
      if (!url.pathname.endsWith("/reader/eviction") || url.searchParams.has("dryRun")) return false;
      response.writeHead(403).end(JSON.stringify({ code: 403, message: "a webhook says no" }));
      return true;
    };
    resume();
    await stage.says("off", "EvictionRefused", /a webhook says no/);
    assert.equal((await stage.says("off", "NotMovable", /in 3 tries/)).attempt, 3);
    await stage.runsOn("db-0", from);
    assert.deepEqual(
      stage.fleet.volumes().map(({ fence }) => fence),
      [""],
    );
  });

  it("turns back if the target is not completed, and keeps one that its node says was mounted", async () => {
    const { stage, from, to, resume } = await midway();
    to.isStuck = true;
    resume();
    await losePatience(stage, "Switching", /to complete/, 1);
    await stage.says("off", "TargetFailed", /to complete/);
    await stage.holds({ "data-db-0": from });

    from.pauseAt = "Copying";
    await stage.move("again", "data-db-0");
    const { volumes } = await stage.says("again", "Copying", /^copying/);
    to.volumes.get(volumes[0].target).mounted = true;
    stage.fleet.settle();
    await stage.client.delete(volumeMoves, { namespace: stage.namespace, name: "again" });
    await stage.says("again", "Cancelling", /has been mounted/);
    assert.equal(to.volumes.size, 1);
    await stage.volumes.delete(volumes[0].target);
    await stage.cancel("again");
    await stage.holds({ "data-db-0": from });
  });

  it("goes on with a verified target when the source's node is lost", async () => {
    const { stage, from, to, resume } = await midway();
    to.isStuck = true;
    resume();
    const { volumes } = await stage.says("off", "Switching", /to complete/);
    from.stop();
    await stage.agents.reason(from.name, "Disconnected", "Connected");
    await stage.client.patch(nodeAgents, from, { spec: { desiredState: "Delete", force: true } });
    await losePatience(stage, "Switching", /to complete/, 1);
    await stage.volumes.gone(volumes[0].source);
    from.volumes.clear();
    await stage.client.patch(nodeAgents, to, { spec: { desiredState: "Delete" } });
    await stage.agents.reason(to.name, "MovingVolumes", "Retired");
    await stage.client.patch(nodeAgents, to, { spec: { desiredState: "Create" } });
    to.isStuck = false;
    stage.fleet.settle();
    await stage.runsOn("db-0", to);
    await stage.holds({ "data-db-0": to });
  });

  it("fails when the claim's pod has gained another claim, or the target's node is retired", async () => {
    const stage = await rig.stage();
    const [from, to] = stage.nodes;
    await Promise.all(["one", "two"].map((name) => stage.claim(name, from)));
    from.pauseAt = "Copying";
    await stage.move("off", "one");
    await stage.says("off", "Copying", /^copying/);
    const volumes = ["one", "two"].map((name) => ({ name, persistentVolumeClaim: { claimName: name } }));
    const spec = {
      containers: [{ name: "main", image: "none" }],
      volumes,
      schedulingGates: [{ name: "test.dev/wait" }],
    };
    await eventually(() => stage.client.create(pods, { metadata: { namespace: stage.namespace, name: "both" }, spec }));
    from.pauseAt = "";
    stage.fleet.settle();
    await stage.says("off", "PodsChanged", /claim two/);
    from.pauseAt = "Copying";
    await stage.move("again", "one");
    await stage.says("again", "Copying", /^copying/);
    await stage.client.patch(nodeAgents, to, {
      spec: { desiredState: "Delete", volumePolicy: "Move", skipDrain: true },
    });
    await stage.says("again", "TargetFailed", /is being retired/);
    await stage.agents.reason(to.name, "Acknowledged", "Retired");
    assert.deepEqual([from.volumes.size, to.volumes.size], [2, 0]);
  });

  it("says why it cannot start, and is refused where its spec is wrong or its author no admin", async () => {
    const stage = await rig.stage({ sizes: [256, 16] });
    const [from, to] = stage.nodes;
    await Promise.all([stage.claim("large", from, { size: "32Mi" }), stage.create("unbound", stage.className)]);
    const cases = {
      absent: ["none", {}, "ClaimNotFound", /no claim none/],
      unbound: ["unbound", {}, "NotMovable", /has no volume yet/],
      nowhere: ["large", { toNode: "none" }, "TargetNotFound", /no node none/],
      crossed: ["large", { toNode: from.name, toGroup: to.name }, "TargetNotFound", /is on node/],
      here: ["large", { toNode: from.name }, "AlreadyThere", /already/],
      cramped: ["large", {}, "NoTarget", /has no room for the 32Mi of claim large/],
    };
    for (const [name, [claim, spec, reason, message]] of Object.entries(cases)) {
      await stage.move(name, claim, spec);
      await stage.says(name, reason, message);
    }
    await stage.move("restored", "large", {}, { annotations: { [moveAnnotations.startedAs]: "another" } });
    await stage.says("restored", "NotMovable", /after a restore/);
    for (const bandwidthLimit of [0, "1Ki", "fast", -5])
      await assert.rejects(stage.move("bad", "large", { bandwidthLimit }), /bandwidthLimit/);
    const change = (spec) => stage.client.patch(volumeMoves, { namespace: stage.namespace, name: "cramped" }, { spec });
    await assert.rejects(change({ claimName: "other" }), /cannot be changed/);
    await assert.rejects(change({ toNode: to.name }), /cannot be added/);
    await change({ bandwidthLimit: 100_000 });

    const roleRef = { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name: "admin" };
    const binding = {
      metadata: { namespace: stage.namespace, name: "tenant" },
      roleRef,
      subjects: [{ kind: "User", name: "tenant" }],
    };
    await stage.client.create(resourceOf({ apiVersion: "rbac.authorization.k8s.io/v1", kind: "RoleBinding" }), binding);
    const headers = { "impersonate-user": "tenant" };
    const move = { metadata: { namespace: stage.namespace, name: "own" }, spec: { claimName: "large" } };
    await assert.rejects(stage.client.create(volumeMoves, move, { headers }), { code: 403 });

    to.sizeBytes = 2 ** 26;
    stage.fleet.settle();
    await stage.groups.until(to.name, ({ vgFree }) => vgFree === "64Mi");
    rig.clock.skip(5000);
    await stage.says("cramped", "Moved");
  });
});
