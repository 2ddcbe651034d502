import assert from "node:assert/strict";
import { findCondition } from "../../../api/conditions.ts";
import { Informer } from "../../../kube/informer.ts";
import { loggedScope, runAgent } from "../../support/rig.ts";
import { eventually } from "../../support/wait.ts";
import { changed, resourceOf, worksLab } from "../../support/works.ts";

const container = (deployment) => deployment.spec.template.spec.containers[0];

describe("the Update strategy", () => {
  const lab = worksLab();
  const hasData = (manifest, data) => lab.objects.becomes(manifest, (live) => assert.deepEqual(live.data, data));

  it("repairs an edit, a removed field, stripped marks and a deletion, and leaves what others added", async () => {
    const manifest = lab.objects.configMap({ a: "1", b: "2" });
    const work = await lab.apply([manifest]);
    const { labels, ownerReferences } = (await lab.objects.read(manifest)).metadata;
    await lab.objects.edit(manifest, { data: { a: "edited", b: null, theirs: "3" } });
    await hasData(manifest, { a: "1", b: "2", theirs: "3" });
    await lab.objects.edit(manifest, { metadata: { labels: null, ownerReferences: null } });
    await lab.objects.becomes(manifest, ({ metadata }) =>
      assert.deepEqual([metadata.labels, metadata.ownerReferences], [labels, ownerReferences]),
    );
    await lab.objects.delete(manifest);
    await hasData(manifest, { a: "1", b: "2" });
    await work.applied();
  });

  it("repairs an entry added to an atomic list", async () => {
    const subjects = [{ apiGroup: "rbac.authorization.k8s.io", kind: "User", name: "allowed" }];
    const roleRef = { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name: "view" };
    const binding = lab.objects.manifest("rbac.authorization.k8s.io/v1", "RoleBinding", { subjects, roleRef });
    await lab.apply([binding]);
    await lab.objects.edit(binding, { subjects: [...subjects, { ...subjects[0], name: "added" }] });
    await lab.objects.becomes(binding, (live) => assert.deepEqual(live.subjects, subjects));
  });

  it("goes on repairing while the hub is away", async () => {
    const manifest = lab.objects.configMap();
    await lab.apply([manifest]);
    await lab.hub.stop();
    await eventually(() => assert.notEqual(lab.agent.logged("no stream to the hub").length, 0));
    await lab.objects.edit(manifest, { data: { key: "edited" } });
    await hasData(manifest, manifest.data);
    await lab.hub.restart();
  });

  it("removes what the manifest stops naming, whoever wrote it last", async () => {
    const secret = lab.objects.manifest("v1", "Secret", { stringData: { kept: "1", dropped: "2" } });
    const found = lab.objects.configMap({ kept: "1", dropped: "2" }, { labels: { dropped: "x" } });
    const env = [
      { name: "KEPT", value: "1" },
      { name: "DROPPED", value: "2" },
    ];
    const livenessProbe = { httpGet: { port: 80 } };
    const deployment = changed(lab.objects.deployment(), (copy) =>
      Object.assign(container(copy), { env, livenessProbe }),
    );
    await lab.objects.create({ ...found, data: { ...found.data, theirs: "3" } });
    await lab.objects.create(deployment);
    const work = await lab.apply([secret, found, deployment]);
    await lab.agent.stop();
    await lab.objects.edit(secret, { data: { dropped: "ZWRpdGVk" } });
    await work.setManifests([
      { ...secret, stringData: { kept: "1" } },
      changed(found, (copy) =>
        Object.assign(copy, { data: { kept: "1" }, metadata: { ...copy.metadata, labels: undefined } }),
      ),
      changed(deployment, (copy) => Object.assign(container(copy), { env: [env[0]], livenessProbe: undefined })),
    ]);
    await lab.agent.restart();
    await work.applied();
    assert.deepEqual((await lab.objects.read(secret)).data, { kept: "MQ==" });
    const { data, metadata } = await lab.objects.read(found);
    assert.deepEqual([data, metadata.labels.dropped], [{ kept: "1", theirs: "3" }, undefined]);
    const live = container(await lab.objects.read(deployment));
    assert.deepEqual([live.env, live.livenessProbe], [[env[0]], undefined]);
  });

  for (const origin of ["made", "found"]) {
    it(`removes what leaves a list that repeats a name, from an object that was ${origin}`, async () => {
      const env = [
        { name: "A", value: "x" },
        { name: "A", value: "y" },
        { name: "SKIP_AUTH", value: "true" },
      ];
      const volumeMounts = ["/a", "/b"].map((mountPath) => ({ name: "scratch", mountPath }));
      const deployment = changed(lab.objects.deployment(), (copy) => {
        copy.spec.template.spec.volumes = [{ name: "scratch", emptyDir: {} }];
        Object.assign(container(copy), { env, volumeMounts });
      });
      if (origin === "found") await lab.objects.create(deployment);
      const work = await lab.apply([deployment]);
      const fewer = { env: [env[0]], volumeMounts: [volumeMounts[1]] };
      await work.setManifests([changed(deployment, (copy) => Object.assign(container(copy), fewer))]);
      await work.applied();
      const live = container(await lab.objects.read(deployment));
      assert.deepEqual({ env: live.env, volumeMounts: live.volumeMounts }, fewer);
    });
  }

  it("shows the API server's warnings without env values, until a write has none", async () => {
    const env = ["hunter2", "other"].map((value) => ({ name: "hunter2", value }));
    const deployment = changed(lab.objects.deployment(), (copy) => Object.assign(container(copy), { env }));
    const work = await lab.apply([deployment]);
    const applied = async () => findCondition((await work.applied()).manifests[0].conditions, "Applied");
    assert.match((await applied()).message, /applied; the API server warned: .*env\[1\]: hides .*"\[redacted\]"/);
    await work.setManifests([changed(deployment, (copy) => container(copy).env.pop())]);
    assert.equal((await applied()).message, "the manifest is applied");
  });

  it("does not fight an autoscaler, the server's defaults or its spelling of values", async () => {
    const deployment = changed(lab.objects.deployment({ replicas: undefined, paused: true }), (copy) => {
      container(copy).resources = { requests: { cpu: 0.5 } };
    });
    const job = lab.objects.job();
    const work = await lab.apply([deployment, job]);
    const { generation } = (await lab.objects.edit(deployment, { spec: { replicas: 3 } })).metadata;
    await lab.objects.finishJob(job);
    await lab.agent.restart();
    await work.patch({ spec: { deleteOption: { propagationPolicy: "Foreground" } } });
    await work.applied();
    const live = await lab.objects.read(deployment);
    assert.deepEqual([live.spec.replicas, live.metadata.generation], [3, generation]);
  });

  it("changes a Deployment to Recreate, and updates kinds whole that upstream updates in part", async () => {
    const [deployment, account] = [lab.objects.deployment(), lab.objects.manifest("v1", "ServiceAccount")];
    const work = await lab.apply([deployment, account]);
    await work.setManifests([
      changed(deployment, (copy) => Object.assign(copy.spec, { strategy: { type: "Recreate" } })),
      { ...account, automountServiceAccountToken: false },
    ]);
    await work.applied();
    assert.deepEqual((await lab.objects.read(deployment)).spec.strategy, { type: "Recreate" });
    assert.equal((await lab.objects.read(account)).automountServiceAccountToken, false);
  });

  it("swaps a port or a probe's handler that another manager also owns, and repairs an edit to either", async () => {
    const service = lab.objects.manifest("v1", "Service", { spec: { ports: [{ name: "http", port: 80 }] } });
    const probed = (base, livenessProbe) => changed(base, (copy) => Object.assign(container(copy), { livenessProbe }));
    const deployment = probed(lab.objects.deployment(), { httpGet: { port: 80 } });
    const { uid } = (await lab.objects.create(service)).metadata;
    await lab.objects.create(deployment);
    const work = await lab.apply([service, deployment]);
    const isChanged = async () => {
      await lab.objects.becomes(service, ({ spec }) =>
        assert.deepEqual(
          spec.ports.map(({ port }) => port),
          [8080],
        ),
      );
      await lab.objects.becomes(deployment, (live) => assert.ok(container(live).livenessProbe.tcpSocket));
      await work.applied();
    };
    await work.setManifests([
      { ...service, spec: { ports: [{ name: "http", port: 8080 }] } },
      probed(deployment, { tcpSocket: { port: 80 } }),
    ]);
    await isChanged();
    for (const manifest of [service, deployment]) await lab.objects.edit(manifest, { spec: manifest.spec });
    await isChanged();
    assert.equal((await lab.objects.read(service)).metadata.uid, uid);
  });

  it("replaces a shared object once all its works agree, and a found one stays found", async () => {
    const recreate = { annotations: { "nodeward.dev/recreate": "true" } };
    const job = lab.objects.job(recreate);
    const next = (of) => [changed(of, (copy) => Object.assign(container(copy), { image: "demo:2" }))];
    const works = [await lab.apply([job]), await lab.apply([job])];
    await works[0].setManifests(next(job));
    await works[0].reaches("Applied", "False", /every work that holds it/);
    await works[1].setManifests(next(job));
    for (const work of works) await work.applied();
    assert.equal(container(await lab.objects.read(job)).image, "demo:2");

    const found = lab.objects.job(recreate);
    await lab.objects.create(found);
    await (await lab.apply(next(found))).remove();
    assert.equal(container(await lab.objects.read(found)).image, "demo:2");
  });

  it("reports a change to an immutable field, and replaces the object only when the manifest allows", async () => {
    const job = lab.objects.job();
    const work = await lab.apply([job]);
    const { uid } = (await lab.objects.read(job)).metadata;
    const next = changed(job, (copy) => Object.assign(container(copy), { image: "demo:2" }));
    await work.setManifests([next]);
    await work.reaches("Applied", "False", /spec.template.*immutable.*nodeward.dev\/recreate/);
    const allowed = changed(next, (copy) =>
      Object.assign(copy.metadata, { annotations: { "nodeward.dev/recreate": "true" } }),
    );
    await work.setManifests([changed(allowed, (copy) => Object.assign(container(copy), { image: "" }))]);
    await work.reaches("Applied", "False", /image/);
    assert.equal((await lab.objects.read(job)).metadata.uid, uid, "an invalid manifest replaces nothing");
    await work.setManifests([allowed]);
    await work.applied();
    const live = await lab.objects.read(job);
    assert.equal(container(live).image, "demo:2");
    assert.notEqual(live.metadata.uid, uid);
  });

  it("does not put back a finalizer that someone removed, on an object or on the work", async () => {
    const manifest = lab.objects.configMap({ key: "value" }, { finalizers: ["example.com/hold"] });
    const work = await lab.apply([manifest]);
    assert.deepEqual((await lab.objects.read(manifest)).metadata.finalizers, ["example.com/hold"]);
    await work.patch({ metadata: { finalizers: null } });
    await lab.objects.edit(manifest, { metadata: { finalizers: null }, data: { key: "edited" } });
    assert.equal((await hasData(manifest, manifest.data)).metadata.finalizers, undefined);
    await lab.roundTrip();
    const { metadata, status } = await work.get();
    assert.deepEqual(
      [metadata.finalizers, findCondition(status.conditions, "nodeward.dev/Guarded")?.status],
      [undefined, "False"],
    );
  });

  for (const where of ["one node", "two nodes"]) {
    it(`lets the latest change stand between works on ${where}, and the other reports a conflict`, async () => {
      const other = where === "one node" ? lab.agent : await runAgent(lab.plane, lab.hub);
      const manifest = lab.objects.configMap({ key: "first" });
      const saying = (key) => [{ ...manifest, data: { key } }];
      const first = await lab.apply([manifest]);
      const second = await lab.work(undefined, other).create(saying("second"));
      await second.applied();
      const { manifests } = await first.reaches("Applied", "False", new RegExp(`conflict.*${second.name}`));
      assert.equal(findCondition(manifests[0].conditions, "Applied").reason, "ApplyConflict");
      const { resourceVersion } = (await hasData(manifest, { key: "second" })).metadata;
      await lab.agent.restart();
      await lab.roundTrip();
      assert.equal((await lab.objects.read(manifest)).metadata.resourceVersion, resourceVersion);

      await first.setManifests(saying("third"));
      await first.applied();
      await second.reaches("Applied", "False", /conflict/);
      await lab.objects.edit(manifest, { data: { key: "edited" } });
      await hasData(manifest, { key: "third" });
      await first.remove();
      await second.applied();
      await hasData(manifest, { key: "second" });
      if (other !== lab.agent) await other.stop();
    });
  }

  for (const [deed, more] of Object.entries({
    "edits a field": {},
    "also replaces the labels": { metadata: { labels: null } },
  })) {
    it(`backs off from a foreign controller that ${deed}, and names it`, async () => {
      const manifest = lab.objects.configMap();
      const work = await lab.apply([manifest]);
      const rival = loggedScope("rival");
      const selection = { namespace: lab.objects.namespace, fieldSelector: `metadata.name=${manifest.metadata.name}` };
      let edits = 0;
      new Informer(rival.scope, lab.plane.client, resourceOf(manifest), { selection }).onChange((_, live) => {
        if (live.data.key === "theirs") return;
        edits++;
        rival.scope.spawn("edit", () =>
          lab.objects.edit(manifest, { ...more, data: { key: "theirs" } }, { fieldManager: "rival-operator" }),
        );
      });
      await work.reaches("Applied", "False", /field manager rival-operator keeps changing/);
      await rival.stop();
      assert.ok(edits < 20, `${edits} edits`);
      await hasData(manifest, manifest.data);
      await work.applied();
    });
  }
});
