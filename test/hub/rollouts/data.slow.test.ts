import assert from "node:assert/strict";
import { annotations, labels } from "../../../api/names.ts";
import { resourceOf } from "../../../api/object.ts";
import { manifestWorks, nodePools, nodeRollouts } from "../../../api/resources.ts";
import { Informer } from "../../../kube/informer.ts";
import { claims } from "../../../kube/volume-kinds.ts";
import { loggedScope } from "../../support/rig.ts";
import { eventually } from "../../support/wait.ts";
import { a, b, c, useRollouts } from "./rig.ts";

describe("a NodeRollout with a claim for each node", () => {
  const rig = useRollouts();
  const all = [a, b, c];
  const claimOf = (key: string) => rig.client.get(claims, rig.on(key));
  const keepsData = async (node: string) => (await rig.work(node)).metadata.annotations[annotations.keepData];
  const isGone = (key: string) => eventually(async () => assert.equal(await claimOf(key), undefined));

  /** The UIDs of claims that are there to stay, and are labelled as kept or are not. */
  const uidsOf = (keys: string[], kept: boolean) =>
    eventually(async () => {
      const found = (await Promise.all(keys.map(claimOf))).map((claim) => claim.metadata);
      for (const { deletionTimestamp, labels: its = {} } of found)
        assert.deepEqual([deletionTimestamp, labels.kept in its], [undefined, kept]);
      return found.map(({ uid }) => uid);
    });

  /** No claim is ever bound here, so the nodes begin at once. They then leave one at a time. */
  async function rollOut(members: string[], spec = {}) {
    await rig.pool("db", ...members);
    await rig.create([rig.claim(), rig.configMap()], { poolName: "db", strategy: { maxConcurrency: 3 }, ...spec });
    const uids = await uidsOf(members, false);
    await rig.edit({ strategy: { maxConcurrency: 1 } });
    await rig.reaches("Progressing");
    return uids;
  }

  /** Gives a function that says how many works were being deleted at once, at most. */
  async function watchDeletions() {
    const { scope, stop } = loggedScope("observer");
    const works = new Informer(scope, rig.client, manifestWorks);
    let most = 0;
    works.onChange(() => {
      most = Math.max(most, [...works.values()].filter(({ metadata }) => metadata.deletionTimestamp).length);
    });
    await works.whenSynced;
    return () => stop().then(() => most);
  }

  /** Kills the hub when it has annotated a work, as it is about to delete it. */
  async function killBeforeDelete(trigger: () => Promise<unknown>) {
    rig.proxy.fault = ({ method, url, response }) => {
      if (method !== "DELETE" || !url.pathname.includes("manifestworks")) return false;
      rig.hub.scope.abort();
      response.destroy();
      return true;
    };
    await trigger();
    await eventually(() => assert.ok(rig.hub.scope.signal.aborted));
    rig.proxy.fault = undefined;
  }
  /** The agents start anew too, as their pause before they reconnect grows with each restart of the hub. */
  async function restartHub() {
    await rig.hub.restart();
    await Promise.all(Object.values(rig.agents).map((agent) => agent.restart()));
  }

  it("keeps the claims through a typo in its pool's selector, leaves in turn, says so, and takes them back", async () => {
    const uids = await rollOut(all);
    const mostAtOnce = await watchDeletions();
    const selectTier = (tier) =>
      rig.client.patch(nodePools, { name: "db" }, { spec: { nodeSelector: { matchLabels: { tier } } } });
    await selectTier("bd");
    await rig.isOn();
    assert.equal(await mostAtOnce(), 1);
    assert.deepEqual([await uidsOf(all, true), await rig.dataOn(a)], [uids, undefined]);
    assert.match((await claimOf(a)).metadata.annotations[annotations.keptBecause], /not in pool db/);

    await restartHub();
    const { status } = await rig.reaches("NoNodes", /lost all its nodes; what holds data stays/);
    assert.equal(status.conditions[0].status, "False");
    const hubFlags = ["--hub-address", rig.hub.address, "--hub-ca-file", rig.plane.caFile];
    assert.match(await rig.nodeward(2, "status", "--check", ...hubFlags), /lost all its nodes/);
    assert.match(await rig.nodeward(0, "why", `rollout/${rig.id.name}`), /lost all its nodes/);
    assert.match(await rig.nodeward(1, "rollout", "status", rig.id.name, "--wait"), /not rolled out: NoNodes/);

    await rig.edit({ strategy: { maxConcurrency: 3 } });
    await selectTier("db");
    assert.deepEqual(await uidsOf(all, false), uids);
    await rig.client.delete(nodeRollouts, rig.id);
    await Promise.all(all.map(isGone));
  });

  it("keeps the claims of a deleted pool, and leaves in turn", async () => {
    const uids = await rollOut(all);
    const mostAtOnce = await watchDeletions();
    await killBeforeDelete(() => rig.client.delete(nodePools, { name: "db" }));
    await restartHub();
    await rig.isOn();
    assert.deepEqual([await mostAtOnce(), await uidsOf(all, true)], [1, uids]);
    assert.equal((await rig.reaches("PoolNotFound")).status.counts, undefined);
  });

  it("stops keeping the data of a node that has come back while the hub was dead", async () => {
    await rollOut([a]);
    const { uid } = (await rig.work(a)).metadata;
    await killBeforeDelete(() => rig.select("web", a));
    assert.match(await keepsData(a), /not in pool db/);
    await rig.select("db", a);
    await restartHub();
    await eventually(async () => assert.equal(await keepsData(a), undefined));
    assert.equal((await rig.work(a)).metadata.uid, uid);
    await rig.setManifests(rig.configMap());
    await isGone(a);
  });

  it("deletes the data with the rollout, also of a node that was about to leave, unless an admin keeps it", async () => {
    const [, uid] = await rollOut([a, b]);
    const metadata = { annotations: { [annotations.keepData]: "audit" } };
    await rig.client.patch(manifestWorks, { ...rig.id, namespace: b }, { metadata });
    await killBeforeDelete(() => rig.select("web", a));
    await rig.client.delete(nodeRollouts, rig.id);
    await restartHub();
    await isGone(a);
    assert.deepEqual(await uidsOf([b], true), [uid]);
  });

  it("keeps a claim that a label has renamed, and takes it back", async () => {
    await rig.label(a, { rack: "r1" });
    const claim = { ...rig.claim(), metadata: rig.on("${{ node.labels.rack }}") };
    await rig.create([claim], { nodeSelector: await rig.select("db", a) });
    const uids = await uidsOf(["r1"], false);
    await rig.edit({ strategy: { maxConcurrency: 1 } });
    await rig.label(a, { rack: "r2" });
    assert.deepEqual(await uidsOf(["r1"], true), uids);
    await rig.label(a, { rack: "r1" });
    assert.deepEqual(await uidsOf(["r1"], false), uids);
    await eventually(async () => assert.equal(await keepsData(a), undefined));
  });

  it("refuses an undo that would delete a claim, until that is asked for", async () => {
    await rig.create([rig.configMap()], { nodeSelector: await rig.select("db", a) });
    await rig.reaches("Complete");
    await rig.setManifests(rig.configMap(), rig.claim());
    await uidsOf([a], false);
    assert.match(await rig.nodeward(1, "rollout", "undo", rig.id.name), /lacks PersistentVolumeClaim .*--delete-data/);
    await rig.nodeward(0, "rollout", "undo", rig.id.name, "--delete-data");
    await isGone(a);
  });

  it("refuses --cascade=orphan, and keeps all objects by the patch that it advises", async () => {
    const { kubectl } = rig.plane;
    const uids = await rollOut([a, b]);
    await assert.rejects(kubectl("delete", "nodepool", "db", "--cascade=orphan"), /would not keep the works/);
    const orphan = () => kubectl("delete", "noderollout", rig.id.name, "--cascade=orphan");
    const [patch] = /(?<=-p ').*(?=')/.exec((await orphan().catch((error) => error)).message);
    await kubectl("patch", "noderollout", rig.id.name, "--type", "merge", "-p", patch);
    await rig.client.delete(nodeRollouts, rig.id);
    await eventually(async () => assert.equal(await rig.read(), undefined));
    assert.deepEqual(await uidsOf([a, b], false), uids);
    assert.ok(await rig.client.get(resourceOf(rig.configMap()), rig.on(b)));
  });

  it("keeps all objects at --cascade=orphan in a cluster without the policy", async () => {
    const uids = await rollOut([a]);
    const kind = "ValidatingAdmissionPolicyBinding";
    const bindings = resourceOf({ apiVersion: "admissionregistration.k8s.io/v1", kind }, false);
    const { spec, metadata } = await rig.client.get(bindings, { name: "delete.noderollouts.nodeward.dev" });
    await rig.client.delete(bindings, metadata);
    try {
      await eventually(() => rig.client.delete(nodeRollouts, rig.id, { propagationPolicy: "Orphan" }));
      await rig.isOn();
      assert.deepEqual(await uidsOf([a], false), uids);
    } finally {
      await rig.client.create(bindings, { metadata: { name: metadata.name }, spec });
    }
  });
});
