import assert from "node:assert/strict";
import { finalizers } from "../../../api/names.ts";
import { timestamp } from "../../../api/object.ts";
import { appliedManifestWorks, nodeAgents } from "../../../api/resources.ts";
import { namespaces } from "../../../kube/built-in.ts";
import { startApiProxy } from "../../support/api-proxy.ts";
import { hubAccount, uniqueName } from "../../support/control-plane.ts";
import { runAgent } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";
import { changed, configured, identifierOf, worksLab } from "../../support/works.ts";

const minute = 60_000;

describe("eviction", () => {
  const lab = worksLab();
  let clock, manifest, work, uid;

  const clockStarted = (of = work) =>
    eventually(
      async () =>
        (await of.records()).map(({ status }) => status?.evictionStartTime).find(Boolean) ??
        assert.fail("no clock runs"),
    );
  const evicted = (of = work) => eventually(async () => assert.deepEqual(await of.records(), []));
  const waitsFor = (message) =>
    eventually(async () => {
      const { status } = await lab.plane.client.get(nodeAgents, { name: lab.agent.node });
      assert.match(status.evictions?.[0].message ?? "", message);
      return status.evictions[0];
    });
  async function assertIntact() {
    await lab.roundTrip();
    assert.equal((await lab.objects.read(manifest))?.metadata.uid, uid);
  }

  beforeEach(async () => {
    await lab.agent.stop();
    clock = skippingClock();
    lab.agent = await runAgent(lab.plane, lab.hub, { clock });
    manifest = lab.objects.configMap();
    work = await lab.apply([manifest]);
    uid = (await lab.objects.read(manifest)).metadata.uid;
  });

  it("deletes a missing work's objects at start + grace, and not before", async () => {
    await work.vanish();
    const startTime = await clockStarted();
    const deadline = Date.parse(startTime) + 60 * minute;
    const { reason, deletesObjects, ...shown } = await waitsFor(/grace period/);
    assert.deepEqual([reason, deletesObjects, shown.deadline], ["WorkMissing", true, timestamp(deadline)]);
    assert.equal((await work.record()).status.appliedResources.length, 1);
    await lab.objects.edit(manifest, { data: { key: "edited" } });
    clock.skip(59 * minute);
    await assertIntact();
    assert.equal((await lab.objects.read(manifest)).data.key, "edited", "a missing work is no longer applied");
    clock.skip(deadline - clock.now());
    await evicted();
    assert.equal(await lab.objects.read(manifest), undefined);
    await eventually(async () =>
      assert.equal((await lab.plane.client.get(nodeAgents, { name: lab.agent.node })).status.evictions, undefined),
    );
  });

  it("is cancelled by the work's return, with a new UID and no status", async () => {
    await work.vanish();
    await clockStarted();
    await work.create([manifest]);
    await work.applied();
    assert.equal((await work.record()).status.evictionStartTime, undefined);
    clock.skip(120 * minute);
    await assertIntact();
  });

  it("keeps the clock over restarts, and waits for a minute in sync after a long absence", async () => {
    await work.vanish();
    const startTime = await clockStarted();
    await lab.agent.stop();
    await lab.hub.restart();
    clock.skip(7 * 24 * 60 * minute);
    await lab.agent.restart();
    assert.equal((await waitsFor(/in sync for 1m/)).startTime, startTime);
    await assertIntact();
    clock.skip(minute);
    await evicted();
  });

  it("is not hurried by a jump of the wall clock", async () => {
    await work.vanish();
    await waitsFor(/grace period/);
    clock.skip(2 * minute);
    clock.jump(24 * 60 * minute);
    await lab.plane.client.patch(appliedManifestWorks, (await work.record()).metadata, {
      metadata: { labels: { poke: "x" } },
    });
    await assertIntact();
    clock.skip(58 * minute);
    await evicted();
  });

  it("starts and deletes nothing while the connection is lost or the snapshot incomplete", async () => {
    const overdue = await lab.apply([lab.objects.configMap()]);
    await overdue.vanish();
    await clockStarted(overdue);
    await lab.hub.stop();
    await work.vanish();
    await eventually(() => assert.notEqual(lab.agent.logged("no stream to the hub").length, 0));
    clock.skip(120 * minute);

    const proxy = await startApiProxy(lab.plane);
    let release;
    const released = new Promise((resolve) => (release = resolve));
    proxy.fault = async ({ url }) => url.pathname.endsWith("/manifestworks") && released.then(() => false);
    await lab.hub.restart({
      kubeconfig: await lab.plane.kubeconfigFor(await lab.plane.issueToken({ account: hubAccount }), proxy.server),
    });
    await eventually(() => assert.equal(lab.agent.logged("connected to hub").length, 2));
    await lab.agent.restart();
    clock.skip(120 * minute);
    await eventually(() => assert.equal(lab.hub.logged("agent connected").length, 2));
    assert.equal((await work.record()).status.evictionStartTime, undefined);
    assert.equal((await overdue.record()).metadata.deletionTimestamp, undefined);

    release();
    await clockStarted();
    await assertIntact();
    await lab.hub.restart();
    await proxy.stop();
  });

  it("takes the grace period from the work's annotation, and `off` from either place", async () => {
    const annotated = (period) => ({ annotations: { "nodeward.dev/eviction-grace-period": period } });
    const [quick, never] = [
      await lab.apply([lab.objects.configMap()], {}, annotated("2m")),
      await lab.apply([lab.objects.configMap()], {}, annotated("off")),
    ];
    for (const each of [never, work, quick]) await each.vanish();
    await clockStarted();
    await clockStarted(quick);
    clock.skip(2 * minute);
    await evicted(quick);
    await lab.agent.restart({ evictionGracePeriodMs: Number.POSITIVE_INFINITY });
    await eventually(async () => assert.equal((await work.record()).status.evictionStartTime, undefined));
    clock.skip(600 * minute);
    await assertIntact();
    assert.equal((await never.record()).status.evictionStartTime, undefined);
  });

  it("leaves found and orphaned objects", async () => {
    const [found, orphaned] = [lab.objects.configMap(), lab.objects.configMap()];
    await lab.objects.create(found);
    const selectivelyOrphans = { orphaningRules: [identifierOf(orphaned)] };
    await work.setManifests([manifest, found, orphaned], {
      deleteOption: { propagationPolicy: "SelectivelyOrphan", selectivelyOrphans },
    });
    await work.applied();
    await work.vanish();
    await waitsFor(/grace period/);
    clock.skip(60 * minute);
    await evicted();
    await lab.roundTrip();
    const exist = await Promise.all(
      [manifest, found, orphaned].map(async (each) => (await lab.objects.read(each)) !== undefined),
    );
    assert.deepEqual(exist, [false, true, true]);
  });

  it("goes by a policy that was set while the work was paused, and spares a namespace that a live work uses", async () => {
    const namespace = { apiVersion: "v1", kind: "Namespace", metadata: { name: uniqueName("shared") } };
    const owner = await lab.apply([namespace]);
    await lab.apply([lab.objects.configMap({}, { namespace: namespace.metadata.name })]);
    await work.annotate({ "nodeward.dev/paused": "true" });
    await work.patch({ spec: { deleteOption: { propagationPolicy: "Orphan" } } });
    await lab.roundTrip();
    for (const each of [work, owner]) await each.vanish();
    for (const each of [work, owner]) await clockStarted(each);
    clock.skip(60 * minute);
    for (const each of [work, owner]) await evicted(each);
    await assertIntact();
    assert.equal((await lab.objects.read(namespace)).metadata.deletionTimestamp, undefined);
  });

  it("after a hub change, lets the new works' word stand over the old records", async () => {
    const [orphaned, deleted] = [lab.objects.configMap(), lab.objects.configMap()];
    const job = lab.objects.job({ annotations: { "nodeward.dev/recreate": "true" } });
    const [orphaning, deleting, replacing] = [
      await lab.apply([orphaned]),
      await lab.apply([deleted]),
      await lab.apply([job]),
    ];
    await lab.hub.stop();
    await work.patch({ spec: configured(manifest, { updateStrategy: { type: "ReadOnly" } }) });
    await orphaning.patch({ spec: { deleteOption: { propagationPolicy: "Orphan" } } });
    await replacing.setManifests([changed(job, ({ spec }) => Object.assign(spec.template.spec, { hostname: "new" }))]);
    await lab.hub.restart({ hubId: "another hub" });
    for (const each of [work, orphaning, replacing]) await each.applied();
    for (const each of [orphaning, deleting]) await each.remove();
    assert.equal(await lab.objects.read(deleted), undefined);
    for (const each of [work, orphaning]) await clockStarted(each);
    clock.skip(60 * minute);
    await evicted(orphaning);
    await eventually(async () => assert.equal((await work.records()).length, 1));
    await assertIntact();
    assert.ok(await lab.objects.read(orphaned));
    await lab.agent.stop();
    await lab.hub.restart();
  });

  it("leaves another agent's record, and takes it over only while its work exists", async () => {
    const living = await lab.apply([lab.objects.configMap()]);
    await lab.agent.stop();
    await work.vanish();
    const { resourceVersion, finalizers: held } = (await work.record()).metadata;
    await lab.agent.restart({ agentId: "successor" });
    await eventually(async () => assert.equal((await living.record()).spec.agentID, "successor"));
    clock.skip(120 * minute);
    await assertIntact();
    assert.deepEqual([(await work.record()).metadata.resourceVersion, held], [resourceVersion, [finalizers.record]]);
  });

  it("after a hub change, drops the old record only once the new work has applied, and keeps what both name", async () => {
    const [onlyOld, namespace] = [lab.objects.configMap(), uniqueName("late")];
    await work.setManifests([manifest, onlyOld]);
    await work.applied();
    const old = await work.record();
    await lab.hub.stop();
    await work.setManifests([manifest, lab.objects.configMap({}, { namespace })]);
    await lab.hub.restart({ hubId: "another hub" });
    assert.equal((await waitsFor(/grace period/)).reason, "HubChanged");
    clock.skip(60 * minute);
    await waitsFor(/work of this name is applied/);
    assert.ok(await lab.objects.read(onlyOld));

    await lab.plane.client.create(namespaces, { metadata: { name: namespace } });
    await eventually(async () => assert.equal((await work.records()).length, 1));
    assert.notEqual((await work.record()).spec.hubHash, old.spec.hubHash);
    assert.equal(await lab.objects.read(onlyOld), undefined);
    await assertIntact();
    await lab.agent.stop();
    await lab.hub.restart();
  });

  it("after a hub change, gives a new grace period when the awaited work goes missing too", async () => {
    await work.annotate({ "nodeward.dev/paused": "true" });
    await lab.hub.restart({ hubId: "another hub" });
    await waitsFor(/grace period/);
    clock.skip(120 * minute);
    await waitsFor(/work of this name is applied/);
    await work.vanish();
    await waitsFor(/grace period/);
    await assertIntact();
    await lab.agent.stop();
    await lab.hub.restart();
  });

  it("counts the works of a deleted namespace as missing, not as deleted", async () => {
    const retired = await runAgent(lab.plane, lab.hub);
    const left = await lab.work(undefined, retired).create([lab.objects.configMap()]);
    await left.applied();
    await retired.stop();
    await lab.hub.stop();
    await lab.plane.client.delete(nodeAgents, { name: retired.node });
    await lab.hub.restart();
    await left.reaches("nodeward.dev/Delivered", "False", /no node has enrolled/);
    await lab.plane.client.delete(namespaces, { name: left.namespace });
    await lab.plane.client.delete(namespaces, { name: work.namespace });
    await Promise.all([work.gone(), left.gone()]);
    await clockStarted();
    assert.equal((await lab.objects.read(manifest)).metadata.uid, uid);
    await eventually(() => work.create([manifest]));
    await work.applied();
    await assertIntact();
  });

  it("holds a node's works when its namespace loses the label", async () => {
    const record = await eventually(async () => {
      const present = await work.record();
      assert.ok(present.status.appliedResources);
      return present;
    });
    await lab.plane.kubectl("label", "namespace", work.namespace, "nodeward.dev/work-namespace-");
    await eventually(async () =>
      assert.match(await lab.plane.kubectl("get", "nodeagent", lab.agent.node, "-o", "json"), /NotLabelled/),
    );
    await work.reaches("nodeward.dev/Delivered", "False", /is labelled/);
    const unsent = await lab.work().create([lab.objects.configMap()]);
    await lab.agent.restart();
    clock.skip(120 * minute);
    assert.equal((await unsent.get()).metadata.finalizers, undefined);
    await lab.plane.kubectl("label", "namespace", work.namespace, "nodeward.dev/work-namespace=true");
    await unsent.applied();
    assert.deepEqual(await work.record(), record, "a clock that started and stopped would have changed its version");
  });
});
