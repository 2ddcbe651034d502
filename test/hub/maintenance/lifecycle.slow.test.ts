import assert from "node:assert/strict";
import { findCondition } from "../../../api/conditions.ts";
import { maintenanceFinalizer, maintenanceAnnotations as noted } from "../../../api/maintenance.ts";
import { nodeMaintenances } from "../../../api/resources.ts";
import { nodes } from "../../../kube/nodes.ts";
import { eventually } from "../../support/wait.ts";
import { useRig } from "./rig.ts";

describe("a maintenance's life", () => {
  const rig = useRig();

  it("visits every phase, and gives the node back as it was", async () => {
    const node = await rig.node();
    const before = await rig.client.get(nodes, { name: node });
    await rig.request(node, { drainSpec: {}, waitForPodCompletion: {} });
    const { metadata, status } = await rig.reaches(node, "Ready");
    assert.equal(await rig.isCordoned(node), true);
    assert.deepEqual(metadata.finalizers, [maintenanceFinalizer]);
    assert.deepEqual(metadata.ownerReferences, [
      { apiVersion: "v1", kind: "Node", name: node, uid: before.metadata.uid },
    ]);
    assert.equal(metadata.annotations[noted.wasUnschedulable], "false");
    assert.match(metadata.annotations[noted.readyTime], /^\d{4}-.*Z$/);
    assert.deepEqual(
      rig.callsTo(/\/pods$/).filter(({ isWatch, url }) => isWatch && url.search.includes(node)),
      [],
    );
    assert.deepEqual(status.drain, { totalPods: 0, evictionPods: 0, drainProgress: 100 });
    const { status: isReady, observedGeneration } = findCondition(status.conditions, "Ready");
    assert.deepEqual([isReady, observedGeneration], ["True", 1]);
    await eventually(async () =>
      assert.deepEqual(
        (await rig.eventsOf(node)).map(({ reason, message }) => [reason, message]),
        ["Pending", "Scheduled", "Cordon", "WaitForPodCompletion", "Draining", "Ready"].map((each) => [
          "ConditionChanged",
          each,
        ]),
      ),
    );
    await rig.finish(node);
    const after = await rig.client.get(nodes, { name: node });
    assert.deepEqual([after.spec, after.metadata.annotations?.[noted.cordonedBy]], [before.spec, undefined]);
  });

  it("is silent while a node is Ready and another waits, and watches no pods", async () => {
    const [first, second] = await rig.nodes(2);
    await rig.request(first, { drainSpec: {} });
    await rig.reaches(first, "Ready");
    await rig.request(second);
    await rig.reaches(second, "Pending", /held by/);
    await eventually(async () =>
      assert.deepEqual([(await rig.eventsOf(first)).length, (await rig.eventsOf(second)).length], [6, 1]),
    );
    const calls = rig.proxy.calls.length;
    rig.skip(30_000);
    // The hub has been through its timers by the time that it has answered something else.
    await rig.configure({ logLevel: "debug" });
    await eventually(() => assert.equal(rig.callsTo(/default\/status$/).length, 1));
    const others = rig.proxy.calls
      .slice(calls)
      .filter(({ url, isWatch }) => !isWatch && !/default\/status$|leases/.test(url.pathname));
    assert.deepEqual(
      others.map(({ url }) => url.pathname),
      [],
    );
    await eventually(() =>
      assert.ok(rig.callsTo(/\/pods$/).every(({ isWatch, response }) => !isWatch || response.closed)),
    );
  });

  it("can be deleted while it is queued, waits for pods or drains", async () => {
    const [node, queued] = await rig.nodes(2);
    const pod = await rig.pod(node, { labels: { app: "db" } });
    await rig.disruptionBudget({ app: "db" }, 1, 1);
    for (const [phase, spec] of Object.entries({
      WaitForPodCompletion: { waitForPodCompletion: {} },
      Draining: { drainSpec: {} },
    })) {
      await rig.request(node, spec);
      await rig.reaches(node, phase, new RegExp(pod));
      await rig.request(queued);
      await rig.reaches(queued, "Pending", /held by/);
      await rig.finish(queued);
      await rig.finish(node);
      assert.deepEqual([await rig.isCordoned(node), await rig.isUntouched(pod)], [false, true]);
    }
  });

  it("uncordons once and for all when another's finalizer keeps the request", async () => {
    const [node, next] = await rig.nodes(2);
    await rig.request(node, {}, { finalizers: ["example.com/theirs"] });
    await rig.reaches(node, "Ready");
    await rig.remove(node);
    await eventually(async () => assert.deepEqual((await rig.read(node)).metadata.finalizers, ["example.com/theirs"]));
    await rig.edit(node, { metadata: { labels: { touched: "again" } } });
    await rig.request(next);
    await rig.reaches(next, "Ready");
    assert.equal(await rig.isCordoned(node), false);
    assert.equal(findCondition((await rig.read(node)).status.conditions, "Ready"), undefined);
  });

  it("leaves an admin's earlier cordon and taint", async () => {
    const node = await rig.node();
    const spec = { unschedulable: true, taints: [{ key: "broken-fan", effect: "NoSchedule" }] };
    await rig.client.patch(nodes, { name: node }, { spec });
    await rig.request(node, { drainSpec: {} });
    assert.equal((await rig.reaches(node, "Ready")).metadata.annotations[noted.wasUnschedulable], "true");
    await rig.finish(node);
    assert.deepEqual((await rig.client.get(nodes, { name: node })).spec, spec);
  });

  it("uncordons although the request's annotations were copied from another, or lost", async () => {
    const node = await rig.node();
    const found = async () => (await rig.read(node)).metadata.annotations?.[noted.wasUnschedulable];
    await rig.request(node, {}, { annotations: { [noted.wasUnschedulable]: "true" } });
    await rig.reaches(node, "Ready");
    assert.equal(await found(), "false");
    await rig.edit(node, { metadata: { annotations: null } });
    await eventually(async () => assert.ok(await found()));
    await rig.finish(node);
    assert.equal(await rig.isCordoned(node), false);
  });

  it("drains again a Node that was replaced unseen by one of the same name", async () => {
    const node = await rig.node();
    const { ownerReferences } = (await rig.readPod(await rig.pod("elsewhere"))).metadata;
    await rig.request(node, { drainSpec: {} }, { ownerReferences });
    await rig.reaches(node, "Ready");
    await rig.hub.stop();
    await rig.client.delete(nodes, { name: node });
    const [pod] = await Promise.all([rig.pod(node), rig.node(node)]);
    await rig.hub.restart();
    await rig.evicted(pod);
  });

  it("takes off the cordon that upstream's operator made, and not one that another request has marked", async () => {
    const metadata = { finalizers: [maintenanceFinalizer], annotations: { [noted.wasUnschedulable]: "false" } };
    await rig.configure({ maxParallelOperations: 0 });
    await eventually(() => assert.notEqual(rig.callsTo(/default\/status$/).length, 0));
    for (const mark of [undefined, "default/another"]) {
      const name = await rig.node();
      const cordoned = { metadata: { annotations: { [noted.cordonedBy]: mark } }, spec: { unschedulable: true } };
      await Promise.all([rig.client.patch(nodes, { name }, cordoned), rig.request(name, {}, metadata)]);
      await rig.finish(name);
      assert.equal(await rig.isCordoned(name), mark !== undefined);
    }
  });

  it("leaves a cordon that an admin claims meanwhile", async () => {
    const applied = (name) =>
      rig.client.apply(nodes, { metadata: { name }, spec: { unschedulable: true } }, { fieldManager: "admin" });
    const unmarked = (name) => rig.plane.kubectl("annotate", "node", name, `${noted.cordonedBy}-`);
    for (const claim of [applied, unmarked]) {
      const node = await rig.node();
      await rig.request(node);
      await rig.reaches(node, "Ready");
      await claim(node);
      await rig.finish(node);
      assert.equal(await rig.isCordoned(node), true);
    }
  });

  it("cordons again what is uncordoned, and follows edits of spec.cordon", async () => {
    const node = await rig.node();
    const becomes = (cordoned) => eventually(async () => assert.equal(await rig.isCordoned(node), cordoned));
    await rig.request(node, { cordon: false, drainSpec: { timeoutSeconds: 0 } });
    const { spec } = await rig.reaches(node, "Ready");
    assert.deepEqual([spec.cordon, spec.drainSpec.timeoutSeconds, await rig.isCordoned(node)], [false, 0, false]);
    await rig.edit(node, { spec: { cordon: true } });
    await becomes(true);
    await rig.setCordon(node, false);
    await becomes(true);
    await rig.edit(node, { spec: { cordon: false } });
    await becomes(false);
  });

  it("takes off its own cordon when the one it found was lifted meanwhile", async () => {
    const node = await rig.node();
    await rig.setCordon(node, true);
    await rig.request(node);
    await rig.reaches(node, "Ready");
    await rig.setCordon(node, false);
    await eventually(async () => assert.equal(await rig.isCordoned(node), true));
    await rig.finish(node);
    assert.equal(await rig.isCordoned(node), false);
  });

  it("does not cordon again for a request whose end its cache has yet to show", async () => {
    const node = await rig.node();
    await rig.request(node);
    await rig.reaches(node, "Ready");
    const thaw = await rig.freezeWatches("nodemaintenances");
    // As a retirement does that ends and is then cancelled.
    const ended = await rig.edit(node, { metadata: { annotations: { [noted.wasUnschedulable]: "true" } } });
    await rig.client.delete(nodeMaintenances, ended.metadata);
    const asked = () => rig.callsTo(new RegExp(`/${node}$`)).length;
    const before = asked();
    await rig.setCordon(node, false);
    // The hub's first call reads the Node, and its second shows what it decided.
    await eventually(() => assert.ok(asked() >= before + 2));
    thaw();
    await rig.gone(node);
    assert.equal(await rig.isCordoned(node), false);
  });

  it("ends as it began when the hub dies after each of its writes", async () => {
    const node = await rig.node();
    let [deaths, restarting] = [0, Promise.resolve()];
    rig.proxy.fault = ({ method, url }, forward) => {
      if (method === "GET" || !/\/(nodes|nodemaintenances)\//.test(url.pathname)) return false;
      const { scope } = rig.hub;
      forward(() => {
        if (scope.signal.aborted) return false;
        deaths++;
        scope.abort();
        // No time that the next hub writes is the same as the last one's.
        rig.clock.jump(1000);
        restarting = restarting.then(() => rig.hub.restart());
        return false;
      });
      return true;
    };
    await rig.request(node, { drainSpec: {} });
    // Each start of a hub gets a deadline of its own, as ten of them can take long on a busy machine.
    for (let writes = 1; writes <= 10; writes++)
      await eventually(() => assert.ok(deaths >= writes, `${deaths} deaths`));
    await rig.reaches(node, "Ready");
    assert.equal(await rig.isCordoned(node), true);
    await rig.finish(node);
    await eventually(() => assert.ok(deaths >= 12, `${deaths} deaths`));
    await restarting;
    assert.equal(await rig.isCordoned(node), false);
  });

  it("says that a node does not exist, holds nothing for it, and lets the request be deleted", async () => {
    const node = await rig.node();
    await rig.request("mistyped");
    await rig.reaches("mistyped", "Pending", /node mistyped does not exist/);
    await rig.request(node);
    await rig.reaches(node, "Ready");
    await rig.finish("mistyped");
  });

  it("frees the slot of a Node that is deleted during the drain", async () => {
    const [owned, doomed, next] = await rig.nodes(3);
    const { ownerReferences } = (await rig.readPod(await rig.pod(next))).metadata;
    for (const [node, metadata] of [
      [doomed, {}],
      [owned, { ownerReferences }],
    ]) {
      await rig.pod(node);
      await rig.request(node, { drainSpec: {} }, metadata);
      await rig.reaches(node, "Draining", /terminating/);
      await rig.client.delete(nodes, { name: node });
    }
    await rig.gone(doomed);
    await rig.reaches(owned, "Pending", /does not exist/);
    await rig.request(next);
    await rig.reaches(next, "Ready");
    assert.equal((await rig.read(owned)).status.drain, undefined);
    await rig.finish(owned);
  });

  it("goes on for additional requestors when its owner deletes it in the queue or during the drain", async () => {
    const [node, queued] = await rig.nodes(2);
    const pod = await rig.pod(node);
    const spec = { drainSpec: {}, additionalRequestors: ["nic.example.com"] };
    await rig.request(node, spec);
    await rig.evicted(pod);
    await rig.request(queued, spec);
    await rig.reaches(queued, "Pending", /held by/);
    await Promise.all([rig.remove(node), rig.remove(queued)]);
    await rig.reap(pod);
    for (const name of [node, queued]) {
      const { status } = await rig.reaches(name, "Ready");
      assert.match(findCondition(status.conditions, "nodeward.dev/Released").message, /nic\.example\.com/);
      assert.equal(await rig.isCordoned(name), true);
      await rig.edit(name, { spec: { additionalRequestors: [] } });
      await rig.gone(name);
      assert.equal(await rig.isCordoned(name), false);
    }
  });

  it("names the error when the node cannot be cordoned, and goes on when it can", async () => {
    const node = await rig.node();
    rig.proxy.fault = ({ method, url, response }) =>
      method === "PATCH" &&
      url.pathname.endsWith(`/nodes/${node}`) &&
      !!response.writeHead(403).end('{"message":"not allowed"}');
    await rig.request(node);
    await rig.reaches(node, "Cordon", /keeps trying after an error: not allowed/);
    rig.proxy.fault = undefined;
    await rig.skipUntil(500, async () => assert.deepEqual(await rig.phases(), ["Ready"]));
  });

  it("is found by node and requestor, and shows a failure in its columns", async () => {
    const [node, other] = await rig.nodes(2);
    await rig.request(node, { requestorID: "Driver.example.com" });
    await rig.reaches(node, "Ready");
    await rig.request(other);
    await rig.setFailed(node, true);
    await rig.reaches(node, "RequestorFailed", /the firmware did not flash/);
    const fieldSelector = `spec.nodeName=${node},spec.requestorID=Driver.example.com`;
    const table = await rig.plane.kubectl("get", nodeMaintenances.plural, "-A", "--field-selector", fieldSelector);
    assert.match(
      table,
      /NODE +REQUESTOR +READY +PHASE +FAILED +AGE +REASON\n.* Driver.example.com +False +RequestorFailed +True .*\n$/,
    );
    await rig.setFailed(node, false);
    await rig.reaches(node, "Ready");
  });
});
