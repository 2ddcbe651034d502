import assert from "node:assert/strict";
import { findCondition } from "../../../api/conditions.ts";
import { changed, configured, identifierOf, worksLab } from "../../support/works.ts";

const strategy = (manifest, type, serverSideApply?) =>
  configured(manifest, { updateStrategy: { type, serverSideApply } });
const hashOf = (object) => object.metadata.annotations["open-cluster-management.io/config-spec-hash"];
const container = (deployment, at = 0) => deployment.spec.template.spec.containers[at];
const withImage = (deployment, image) => changed(deployment, (copy) => Object.assign(container(copy), { image }));

describe("the other update strategies", () => {
  const lab = worksLab();

  it("CreateOnly never changes content, and creates again what was deleted", async () => {
    const manifest = lab.objects.configMap();
    const work = await lab.apply([manifest], strategy(manifest, "CreateOnly"));
    await lab.objects.edit(manifest, { data: { key: "edited" } });
    await work.setManifests([{ ...manifest, data: { key: "new" } }]);
    await work.applied();
    assert.equal((await lab.objects.read(manifest)).data.key, "edited");
    await lab.objects.delete(manifest);
    await lab.objects.becomes(manifest, (live) => assert.equal(live.data.key, "new"));
    await work.remove();
    assert.equal(await lab.objects.read(manifest), undefined);
  });

  it("ReadOnly follows an object by name, and never writes or deletes it", async () => {
    const manifest = lab.objects.configMap();
    const feedbackRules = [{ type: "JSONPaths", jsonPaths: [{ name: "key", path: ".data.key" }] }];
    const spec = configured(manifest, { updateStrategy: { type: "ReadOnly" }, feedbackRules });
    const work = await lab.apply([{ ...manifest, data: undefined }], spec);
    await work.reaches("Available", "False");
    const { resourceVersion } = (await lab.objects.create(manifest)).metadata;
    const { manifests } = await work.reaches("Available", "True");
    assert.deepEqual(manifests[0].statusFeedback.values, [
      { name: "key", fieldValue: { type: "String", string: "value" } },
    ]);
    await work.remove();
    assert.equal((await lab.objects.read(manifest)).metadata.resourceVersion, resourceVersion);
  });

  it("an object switched to ReadOnly loses its owner and outlives the work", async () => {
    const manifest = lab.objects.configMap();
    const work = await lab.apply([manifest]);
    await work.patch({ spec: strategy(manifest, "ReadOnly") });
    await lab.objects.becomes(manifest, ({ metadata }) => assert.equal(metadata.ownerReferences, undefined));
    await work.remove();
    await lab.roundTrip();
    assert.ok(await lab.objects.read(manifest));
  });

  for (const fieldManager of ["work-agent", "work-agent-shop"]) {
    it(`ServerSideApply as ${fieldManager} has no conflict with what Update wrote, and still has with others`, async () => {
      const manifest = lab.objects.deployment();
      const work = await lab.apply([manifest]);
      const having = (type, image) =>
        changed(withImage(manifest, image), (copy) => Object.assign(copy.spec, { strategy: { type } }));
      await work.setManifests([having("Recreate", "demo:2")]);
      await work.applied();
      await work.setManifests(
        [having("RollingUpdate", "demo:3")],
        strategy(manifest, "ServerSideApply", { fieldManager }),
      );
      await work.applied();
      const live = await lab.objects.read(manifest);
      assert.deepEqual([live.spec.strategy.type, container(live).image], ["RollingUpdate", "demo:3"]);
      await lab.objects.edit(manifest, { spec: { replicas: 1, paused: true } });
      await work.reaches("Applied", "False", /conflict with "someone"/);
    });
  }

  it("ServerSideApply removes what Update had to write without an apply", async () => {
    const env = ["A", "A", "SKIP_AUTH"].map((name) => ({ name, value: "1" }));
    const manifest = changed(lab.objects.deployment(), (copy) => Object.assign(container(copy), { env }));
    const work = await lab.apply([manifest]);
    const next = changed(manifest, (copy) => Object.assign(container(copy), { env: [env[0]] }));
    await work.setManifests([next], strategy(manifest, "ServerSideApply"));
    await work.applied();
    assert.deepEqual(container(await lab.objects.read(manifest)).env, [env[0]]);
  });

  it("takes each option from the first config that sets it, with globs", async () => {
    const manifest = lab.objects.configMap();
    const all = { ...identifierOf(manifest), namespace: "*", name: "config*" };
    const manifestConfigs = [
      {
        resourceIdentifier: all,
        feedbackRules: [{ type: "JSONPaths", jsonPaths: [{ name: "key", path: ".data.key" }] }],
      },
      {
        resourceIdentifier: all,
        updateStrategy: { type: "ServerSideApply", serverSideApply: { fieldManager: "work-agent-x" } },
      },
      { resourceIdentifier: identifierOf(manifest), updateStrategy: { type: "ReadOnly" } },
    ];
    const work = await lab.apply([manifest], { manifestConfigs });
    assert.equal((await work.applied()).manifests[0].statusFeedback.values.length, 1);
    assert.equal((await lab.objects.read(manifest)).metadata.managedFields[0].manager, "work-agent-x");
  });

  it("ServerSideApply reports a field of another manager, and takes it with force", async () => {
    const manifest = lab.objects.configMap();
    await lab.objects.create({ ...manifest, data: { key: "theirs" } });
    const work = await lab.work().create([manifest], strategy(manifest, "ServerSideApply"));
    await work.reaches("Applied", "False", /\.data\.key.*conflict with "someone"/);
    assert.equal((await lab.objects.read(manifest)).data.key, "theirs");
    await work.patch({ spec: strategy(manifest, "ServerSideApply", { force: true }) });
    await work.applied();
    assert.equal((await lab.objects.read(manifest)).data.key, "value");
  });

  it("lets two works with their own field managers each keep a part of one object", async () => {
    const whole = lab.objects.configMap({ a: "1" });
    const part = { ...whole, data: { b: "2" } };
    const first = await lab.apply([whole], strategy(whole, "ServerSideApply"));
    const second = await lab.apply(
      [part],
      strategy(part, "ServerSideApply", { fieldManager: "work-agent-b", force: true }),
    );
    await first.setManifests([{ ...whole, data: { a: "changed" } }]);
    await first.applied();
    await lab.objects.edit(whole, { data: { b: "edited" } });
    await lab.objects.becomes(whole, (live) => assert.deepEqual(live.data, { a: "changed", b: "2" }));
    await second.applied();
  });

  const ways = {
    jsonPaths: [".spec.replicas"],
    jsonPointers: ["/spec/replicas", "/spec/absent"],
    jqPathExpressions: [".spec.replicas"],
  };
  for (const [way, paths] of Object.entries(ways)) {
    it(`keeps the live value of a field ignored by ${way}, and still repairs the rest`, async () => {
      const manifest = lab.objects.deployment({ replicas: 1, paused: true });
      const ignoreFields = [{ condition: "OnSpokePresent", [way]: paths }];
      const work = await lab.apply([manifest], strategy(manifest, "ServerSideApply", { force: true, ignoreFields }));
      const created = await lab.objects.read(manifest);
      assert.deepEqual([created.spec.replicas, created.metadata.ownerReferences.length], [1, 1]);
      assert.match(hashOf(created), /^[0-9a-f]{32}$/);
      const state = (live) => [live.spec.replicas, container(live).image];
      await lab.objects.edit(manifest, {
        spec: { replicas: 3, template: withImage(manifest, "edited").spec.template },
      });
      await lab.objects.becomes(manifest, (live) => assert.deepEqual(state(live), [3, "demo:1"]));
      await work.setManifests([withImage(manifest, "demo:2")]);
      await work.applied();
      const updated = await lab.objects.read(manifest);
      assert.deepEqual(state(updated), [3, "demo:2"]);
      assert.notEqual(hashOf(updated), hashOf(created));
      await work.patch({ spec: { deleteOption: { propagationPolicy: "Orphan" } } });
      await lab.objects.becomes(manifest, ({ metadata }) => assert.equal(metadata.ownerReferences, undefined));
    });
  }

  it("keeps an OnSpokeChange field until the manifest itself changes", async () => {
    const manifest = lab.objects.configMap({ tuned: "1", fixed: "1" });
    const ignoreFields = [{ condition: "OnSpokeChange", jsonPaths: [".data.tuned"] }];
    const work = await lab.apply([manifest], strategy(manifest, "ServerSideApply", { force: true, ignoreFields }));
    await lab.objects.edit(manifest, { data: { tuned: "live", fixed: "live" } });
    await lab.objects.becomes(manifest, (live) => assert.deepEqual(live.data, { tuned: "live", fixed: "1" }));
    await work.setManifests([{ ...manifest, data: { tuned: "1", fixed: "2" } }]);
    await lab.objects.becomes(manifest, (live) => assert.deepEqual(live.data, { tuned: "1", fixed: "2" }));
  });

  it("finds an ignored field in a list entry that has moved", async () => {
    const manifest = lab.objects.deployment();
    const ignoreFields = [
      { jqPathExpressions: ['.spec.template.spec.containers[] | select(.name == "main") | .image'] },
    ];
    const work = await lab.apply([manifest], strategy(manifest, "ServerSideApply", { force: true, ignoreFields }));
    const containers = [
      { name: "sidecar", image: "proxy" },
      { name: "main", image: "live" },
    ];
    await lab.objects.edit(manifest, { spec: { template: { spec: { containers } } } });
    await work.setManifests([changed(manifest, (copy) => Object.assign(copy.spec, { minReadySeconds: 5 }))]);
    await work.applied();
    const live = (await lab.objects.read(manifest)).spec.template.spec.containers;
    assert.deepEqual(
      live.map(({ name, image }) => ({ name, image })),
      containers,
    );
  });

  it("reports an ignore expression that is wrong or endless, and goes on with other works", async () => {
    for (const expression of [".data | nonsense(", "last(repeat(.))"]) {
      const manifest = lab.objects.configMap();
      const spec = strategy(manifest, "ServerSideApply", { ignoreFields: [{ jqPathExpressions: [expression] }] });
      const work = await lab.work().create([manifest], spec);
      await lab.apply([lab.objects.configMap()]);
      const { manifests } = await work.reaches("Applied", "False");
      assert.equal(findCondition(manifests[0].conditions, "Applied").reason, "AppliedManifestSSAIgnoreFieldError");
      await work.remove();
    }
  });
});
