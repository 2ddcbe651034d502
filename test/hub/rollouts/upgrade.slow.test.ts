import assert from "node:assert/strict";
import { findCondition } from "../../../api/conditions.ts";
import { maintenanceAnnotations, phaseOf } from "../../../api/maintenance.ts";
import { nodeAgents, nodeRollouts } from "../../../api/resources.ts";
import { rolloutAnnotations } from "../../../api/rollout.ts";
import { Informer } from "../../../kube/informer.ts";
import { nodes } from "../../../kube/nodes.ts";
import { loggedScope } from "../../support/rig.ts";
import { eventually } from "../../support/wait.ts";
import { a, b, c, jobs, useRollouts } from "./rig.ts";

describe("a NodeRollout with maintenance", () => {
  const rig = useRollouts();
  const cordons = () => Promise.all([a, b, c].map(rig.cluster.isCordoned));

  it("runs a Job that reboots its node, and waits for the drain, the reboot and the pinned pod", async () => {
    const { cluster } = rig;
    await rig.label(a, { "kubernetes.io/hostname": a });
    const volume = await cluster.volumeOn(a);
    const database = await cluster.pod(a, { spec: volume });
    await rig.pool("db", a, b);
    const resourceIdentifier = { group: "batch", resource: "jobs", namespace: "*", name: "*" };
    const conditionRules = [{ type: "WellKnownConditions", condition: "Complete" }];
    const spec = {
      poolName: "db",
      once: true,
      strategy: { minSuccessTime: "2m" },
      maintenance: { expectReboot: true },
    };
    await rig.create([rig.job()], spec, { manifestConfigs: [{ resourceIdentifier, conditionRules }] });

    await cluster.evicted(database);
    await rig.nodeIs(a, "Draining", new RegExp(database));
    await rig.select("db", c);
    assert.deepEqual([await cordons(), await rig.holders()], [[true, false, false], []]);
    assert.equal((await rig.requests())[0].metadata.annotations[maintenanceAnnotations.neverExpire], "true");
    await cluster.reap(database);

    const pod = await rig.setPod(a, "Succeeded");
    assert.deepEqual(pod.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms, [
      { matchFields: [{ key: "metadata.name", operator: "In", values: [a] }] },
    ]);
    await rig.nodeIs(a, "Progressing", /^waiting for the node to reboot$/);
    await cluster.configure({ maxNodeMaintenanceTimeSeconds: 0 });
    await cluster.caughtUp();
    assert.deepEqual([await cordons(), (await rig.requests()).map(phaseOf)], [[true, false, false], ["Ready"]]);
    await rig.reboot(a);
    await rig.nodeIs(a, "Releasing", /pinned claim/);
    assert.deepEqual([await cordons(), await rig.requests()], [[false, false, false], []]);
    await cluster.pod(a, { spec: volume });
    await rig.nodeIs(a, "Soaking");
    rig.clock.skip(120_000);
    await rig.reaches("Progressing", /1 of 2/);

    await rig.nodeIs(b, "Progressing", /Job to complete/);
    await rig.reboot(b);
    await rig.nodeIs(b, "Progressing", /Job to complete$/);
    await rig.setPod(b, "Succeeded");
    await rig.nodeIs(b, "Soaking");
    rig.clock.skip(120_000);
    await rig.reaches("Complete", /2 of 2/);
    assert.deepEqual(
      [rig.runs(), await cordons()],
      [
        [a, b],
        [false, false, false],
      ],
    );
  });

  it("takes a reboot for the end of a Job that it cut short, and keeps that Job from trying again", async () => {
    await rig.agents[a].stop();
    await rig.create([rig.job()], { nodeSelector: await rig.select("db", a), maintenance: { expectReboot: true } });
    await rig.nodeIs(a, "Draining", /gets the work once its agent is no longer offline/);
    // The start of a node that was down is not the reboot.
    await rig.reboot(a);
    await rig.caughtUp();
    await rig.agents[a].restart();
    await rig.nodeIs(a, "Progressing", /Job to complete; waiting for the node to reboot/);
    await rig.reboot(a);
    await rig.reaches("Complete");
    assert.equal((await rig.client.get(jobs, rig.on(a))).spec.suspend, true);
    assert.deepEqual([rig.runs(), await rig.requests()], [[a], []]);
  });

  it("keeps a failed node cordoned until a new template mends it or an admin skips it", async () => {
    await rig.create([rig.job()], { nodeSelector: await rig.select("db", a, b), once: true, maintenance: {} });
    await rig.setPod(a, "Failed");
    await rig.reaches("Halted", /Job failed.*stays cordoned/);
    await eventually(async () => assert.deepEqual((await rig.requests()).map(phaseOf), ["RequestorFailed"]));
    assert.deepEqual(await cordons(), [true, false, false]);
    await rig.setManifests(rig.job("mended"));
    await rig.setPod(a, "Succeeded");
    await rig.setPod(b, "Failed");
    await rig.reaches("Halted", /1 of 2.*node-b/);
    await rig.annotate({ [rolloutAnnotations.skipNodes]: b });
    await rig.reaches("Complete", /1 skipped/);
    await eventually(async () => assert.deepEqual(await cordons(), [false, false, false]));
    assert.deepEqual(rig.runs(), [a, a, b]);
  });

  it("ends an upgrade before the node's retirement has its turn, and hands a failed node over cordoned", async () => {
    const { client } = rig;
    const retire = (desiredState) => client.patch(nodeAgents, { name: a }, { spec: { desiredState } });
    const retired = async () => findCondition((await client.get(nodeAgents, { name: a })).status.conditions, "Retired");
    await rig.create([rig.job()], { nodeSelector: await rig.select("db", a), once: true, maintenance: {} });
    await rig.nodeIs(a, "Progressing", /Job to complete/);
    const uncordons = [];
    const { scope, stop } = loggedScope("observer");
    const watched = new Informer(scope, client, nodes, { selection: { fieldSelector: `metadata.name=${a}` } });
    watched.onChange((_, node) => node.spec.unschedulable || uncordons.push(node.metadata.resourceVersion));
    await watched.whenSynced;
    await retire("Delete");
    try {
      await eventually(async () => assert.match((await retired()).message, /node-a is held by .*rollout-/));
      await rig.nodeIs(a, "Progressing", /Job to complete/);
      await rig.setPod(a, "Failed");
      await eventually(async () => assert.equal((await retired()).reason, "Acknowledged"));
      await rig.reaches("NoNodes");
      assert.deepEqual([await rig.requests(), await rig.holders(), uncordons], [[], [], []]);
    } finally {
      await stop();
      await client.delete(nodeRollouts, rig.id);
      await retire("Create");
      await eventually(async () => assert.equal(await retired(), undefined));
      await client.patch(nodes, { name: a }, { spec: { unschedulable: null } });
      await rig.agents[a].restart();
    }
  });

  it("drains within the budget, and gives back a node that was drained for a template since undone", async () => {
    const [first, second] = [rig.configMap({ version: "1" }), rig.configMap({ version: "2" })];
    await rig.create([first], { nodeSelector: await rig.select("db", a, b), strategy: { maxConcurrency: 2 } });
    await rig.reaches("Complete");
    const slow = await Promise.all([a, b].map((node) => rig.cluster.pod(node)));
    await rig.edit({ maintenance: {}, template: { workload: { manifests: [second] } } });
    await eventually(async () => assert.deepEqual((await rig.requests()).map(phaseOf).sort(), ["Draining", "Pending"]));
    await eventually(async () =>
      assert.equal((await Promise.all(slow.map(rig.cluster.isUntouched))).filter(Boolean).length, 1),
    );
    await rig.setManifests(first);
    await rig.reaches("Complete");
    assert.deepEqual([await rig.requests(), await cordons()], [[], [false, false, false]]);
    assert.equal((await rig.work(a)).metadata.generation, 1);
  });
});
