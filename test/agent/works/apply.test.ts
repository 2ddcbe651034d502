import assert from "node:assert/strict";
import { findCondition } from "../../../api/conditions.ts";
import { parseJson, stringifyJson } from "../../../api/json.ts";
import { manifestWorks, nodeAgents } from "../../../api/resources.ts";
import { uniqueName } from "../../support/control-plane.ts";
import { eventually } from "../../support/wait.ts";
import { changed, worksLab } from "../../support/works.ts";

const reasons = (conditions) => Object.fromEntries(conditions.map(({ type, reason }) => [type, reason]));

describe("applying a work", () => {
  const lab = worksLab();
  const eventsOf = ({ namespace, name }) =>
    lab.plane.kubectl("get", "events", "-n", namespace, "--field-selector", `involvedObject.name=${name}`);

  it("applies the manifests, keeps the record and writes upstream's conditions", async () => {
    const manifest = lab.objects.configMap();
    const work = await lab
      .work()
      .create([manifest], {}, { labels: { team: "db", "app.kubernetes.io/instance": "gitops" } });
    const { conditions, manifests } = await work.applied();
    assert.deepEqual(reasons(conditions), {
      Applied: "AppliedManifestWorkComplete",
      Available: "ResourcesAvailable",
      "nodeward.dev/Healthy": "Healthy",
    });
    const address = { group: "", version: "v1", resource: "configmaps", ...manifest.metadata };
    assert.deepEqual(manifests[0].resourceMeta, { ordinal: 0, kind: "ConfigMap", ...address });
    assert.deepEqual(reasons(manifests[0].conditions), {
      Applied: "AppliedManifestComplete",
      Available: "ResourceAvailable",
      StatusFeedbackSynced: "NoStatusFeedbackSynced",
    });
    assert.deepEqual((await work.get()).metadata.finalizers, [
      "cluster.open-cluster-management.io/manifest-work-cleanup",
    ]);

    const live = await lab.objects.read(manifest);
    const { hubHash } = (await lab.plane.client.get(nodeAgents, { name: lab.agent.node })).status;
    const record = await eventually(async () => {
      const found = await work.record();
      assert.deepEqual(found.status?.appliedResources, [{ ...address, uid: live.metadata.uid }]);
      return found;
    });
    assert.equal(record.metadata.name, `${work.namespace}.${hubHash}-${work.name}`);
    assert.deepEqual(record.metadata.labels, { team: "db", "nodeward.dev/node": lab.agent.node });
    assert.deepEqual(record.spec, { agentID: lab.agent.node, hubHash, manifestWorkName: work.name });
    const { name, uid } = record.metadata;
    const reference = { apiVersion: "work.open-cluster-management.io/v1", kind: "AppliedManifestWork", name, uid };
    assert.deepEqual(live.metadata.ownerReferences, [reference]);
    assert.equal(live.metadata.annotations, undefined);
    assert.deepEqual(
      live.metadata.managedFields.map(({ manager }) => manager),
      ["work-agent"],
    );
  });

  it("prunes what leaves the spec", async () => {
    const [stays, leaves] = [lab.objects.configMap(), lab.objects.configMap()];
    const work = await lab.apply([stays, leaves]);
    await work.setManifests([stays]);
    await lab.objects.gone(leaves);
    assert.equal((await work.applied()).manifests.length, 1);
    await eventually(async () => assert.equal((await work.record()).status.appliedResources.length, 1));
  });

  it("serves a work with the longest name", async () => {
    const work = await lab.work(uniqueName("w".repeat(244))).create([lab.objects.configMap()]);
    await work.applied();
    await work.remove();
    assert.deepEqual(await work.records(), []);
  });

  it("sends fields and names exactly as written", async () => {
    const ingress = [
      { from: [{ podSelector: { matchLabels: { app: "web" } } }], ports: [{ port: 80, protocol: "TCP" }] },
    ];
    const policy = lab.objects.manifest("networking.k8s.io/v1", "NetworkPolicy", {
      spec: { podSelector: {}, ingress },
    });
    const role = lab.objects.manifest(
      "rbac.authorization.k8s.io/v1",
      "Role",
      { rules: [] },
      { name: "My Role:a?b#c&d=é" },
    );
    const work = await lab.apply([policy, role]);
    assert.deepEqual((await lab.objects.read(policy)).spec.ingress, ingress);
    assert.ok(await lab.objects.read(role));
    await work.remove();
    assert.equal(await lab.objects.read(role), undefined);
  });

  it("applies a namespace, a CRD and its first object in one work, with any field and every digit", async () => {
    const group = `${uniqueName("g")}.example.com`;
    const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
    const crd = {
      apiVersion: "apiextensions.k8s.io/v1",
      kind: "CustomResourceDefinition",
      metadata: { name: `widgets.${group}` },
      spec: {
        group,
        scope: "Namespaced",
        names: { kind: "Widget", plural: "widgets" },
        versions: [{ name: "v1", served: true, storage: true, schema }],
      },
    };
    const namespace = { apiVersion: "v1", kind: "Namespace", metadata: { name: uniqueName("made") } };
    const text = '{"__proto__":{"a":1},"big":9223372036854775807,"constructor":"x","default":true}';
    const widget = lab.objects.manifest(
      `${group}/v1`,
      "Widget",
      { spec: parseJson(text) },
      { namespace: namespace.metadata.name },
    );
    const work = lab.work();
    const selection = { namespace: work.namespace, fieldSelector: `metadata.name=${work.name}` };
    const { resourceVersion } = await lab.plane.client.list(manifestWorks, selection);
    await work.create([widget, crd, namespace]);
    for await (const { object } of lab.plane.client.watch(manifestWorks, { ...selection, resourceVersion })) {
      const first = findCondition(object.status?.conditions, "Applied");
      if (!first) continue;
      assert.equal(first.status, "True", first.message);
      break;
    }
    assert.equal(stringifyJson((await lab.objects.read(widget)).spec), text);
    for (const holdsData of [crd, namespace])
      assert.equal((await lab.objects.read(holdsData)).metadata.ownerReferences, undefined);

    const versions = [
      { name: "v1", served: false, storage: false, schema },
      { name: "v2", served: true, storage: true, schema },
    ];
    await work.setManifests([widget, changed(crd, (copy) => Object.assign(copy.spec, { versions })), namespace]);
    await work.reaches("Available", "Unknown", /Widget/);
    await work.setManifests([namespace]);
    await lab.objects.gone(crd);
  });

  it("takes what Go clients and the Kubernetes docs write, and what only a plain create accepts", async () => {
    const rbac = "rbac.authorization.k8s.io/v1";
    const labels = { [uniqueName("aggregate")]: "true" };
    const rules = [{ apiGroups: [""], resources: ["pods"], verbs: ["get"] }];
    await lab.objects.create({
      apiVersion: rbac,
      kind: "ClusterRole",
      metadata: { name: uniqueName("part"), labels },
      rules,
    });
    const aggregationRule = { clusterRoleSelectors: [{ matchLabels: labels }] };
    const role = {
      apiVersion: rbac,
      kind: "ClusterRole",
      metadata: { name: uniqueName("sum") },
      aggregationRule,
      rules: [],
    };
    const withEnv = (manifest, ...values) =>
      changed(manifest, ({ spec: { template } }) => {
        template.metadata.creationTimestamp = null;
        template.spec.containers[0].env = values.map((value) => ({ name: "TWICE", value }));
      });
    const deployment = { ...lab.objects.deployment(), status: {} };
    const secret = lab.objects.manifest(
      "v1",
      "Secret",
      { data: { empty: null } },
      { creationTimestamp: null, uid: "old" },
    );
    const work = await lab.apply([role, withEnv(deployment, "1", "2"), secret]);
    assert.deepEqual((await lab.objects.read(secret)).data, { empty: "" });
    const { resourceVersion } = (await lab.objects.becomes(role, (live) => assert.deepEqual(live.rules, rules)))
      .metadata;
    await work.setManifests([role, withEnv(deployment, "1", "3"), secret]);
    await work.applied();
    assert.equal((await lab.objects.read(deployment)).spec.template.spec.containers[0].env[1].value, "3");
    assert.equal((await lab.objects.read(role)).metadata.resourceVersion, resourceVersion);
    await work.remove();
    assert.equal(await lab.objects.read(deployment), undefined);
  });

  it("lets one bad manifest block neither the others nor pruning", async () => {
    const [old, good] = [lab.objects.configMap(), lab.objects.configMap()];
    const work = await lab.apply([old]);
    const unknown = lab.objects.manifest("example.com/v1", "Nothing");
    const homeless = lab.objects.configMap({}, { namespace: undefined });
    const misspelt = lab.objects.manifest("v1", "ConfigMap", { date: {} });
    await work.setManifests([unknown, homeless, misspelt, good]);
    const { manifests, reason } = await work.reaches("Applied", "False", /and 2 more.*serves no kind Nothing/);
    assert.equal(reason, "AppliedManifestWorkFailed");
    const applied = manifests.map(({ conditions }) => findCondition(conditions, "Applied"));
    assert.deepEqual(
      applied.map(({ status }) => status),
      ["False", "False", "False", "True"],
    );
    assert.match(applied[1].message, /set metadata.namespace/);
    assert.match(applied[2].message, /\.date: field not declared/);
    assert.equal(manifests[0].resourceMeta.resource, "");
    assert.equal(findCondition(manifests[0].conditions, "Available").reason, "IncompleteResourceMeta");
    assert.equal(findCondition(manifests[2].conditions, "Available").reason, "ResourceNotAvailable");
    assert.equal(await lab.objects.read(old), undefined);
    await work.remove();
  });

  it("does not take a typing mistake for the object having left the spec", async () => {
    const manifest = lab.objects.configMap();
    const work = await lab.apply([manifest]);
    const { uid } = (await lab.objects.read(manifest)).metadata;
    for (const typo of [{ kind: "ConfigMop" }, { apiVersion: "core/v1" }]) {
      await work.setManifests([{ ...manifest, ...typo }]);
      await work.reaches("Applied", "False");
      assert.equal((await lab.objects.read(manifest)).metadata.uid, uid);
    }
    await work.remove();
    assert.equal(await lab.objects.read(manifest), undefined);
  });

  it("applies a manifest once its namespace appears", async () => {
    const namespace = uniqueName("late");
    const work = await lab.work().create([lab.objects.configMap({}, { namespace })]);
    await work.reaches("Applied", "False", /not found/);
    await lab.plane.kubectl("create", "namespace", namespace);
    await work.applied();
    await eventually(async () => {
      const events = await eventsOf(work);
      assert.match(events, /Warning +AppliedManifestWorkFailed/);
      assert.match(events, /Normal +AppliedManifestWorkComplete/);
    });
  });

  it("keeps Secret data and env values out of status, events and logs", async () => {
    const env = [{ name: "PASSWORD", value: "env-hunter2" }];
    const job = changed(lab.objects.job(), (copy) => Object.assign(copy.spec.template.spec.containers[0], { env }));
    const secret = lab.objects.manifest("v1", "Secret", { immutable: true, stringData: { password: "old-hunter2" } });
    const work = await lab.apply([job, secret]);
    const broken = [
      changed(job, (copy) => Object.assign(copy.spec.template.spec.containers[0].env[0], { value: "new-hunter2" })),
      { ...secret, stringData: { password: "new-hunter2" } },
      lab.objects.manifest("v1", "Secret", { stringData: { pin: 4242424242 } }),
      lab.objects.manifest("v1", "Secret", { data: { password: "not base64 hunter2" } }),
      lab.objects.manifest("v1", "Secret", { stringData: { password: "hunter2" }, immutable: "yes" }),
      lab.objects.manifest("v1", "Secret", {
        type: "kubernetes.io/dockerconfigjson",
        stringData: { ".dockerconfigjson": "hunter2" },
      }),
      changed(lab.objects.job(), (copy) =>
        Object.assign(copy.spec.template.spec.containers[0], { env: [{ name: "PIN", value: 4242424242 }] }),
      ),
    ];
    await work.setManifests(broken);
    const { manifests } = await work.reaches("Applied", "False", /and 6 more/);
    const events = await eventually(async () => {
      const text = await eventsOf(work);
      assert.match(text, /Warning/);
      return text;
    });
    const told = JSON.stringify([manifests, events, lab.agent.logs, lab.hub.logs]);
    assert.doesNotMatch(told, /hunter2|aHVudGVy|h1bnRlcj|odW50ZXI|4242424242/);
    await work.remove();
  });

  it("refuses a work past a limit by name, and leaves its objects alone", async () => {
    const manifest = lab.objects.configMap();
    const work = await lab.apply([manifest]);
    // Admission counts characters, so only the hub sees that these are too many bytes.
    await work.setManifests([lab.objects.configMap({ a: "é".repeat(260_000) })]);
    await work.reaches("Applied", "False", /past the limit of 512000/);
    const file = await lab.plane.writeFile(
      JSON.stringify({ spec: { workload: { manifests: [{ ...manifest, spec: "DEEP" }] } } }).replace(
        '"DEEP"',
        `${'{"a":'.repeat(6000)}1${"}".repeat(6000)}`,
      ),
    );
    await lab.plane.kubectl(
      "patch",
      "manifestwork",
      work.name,
      "-n",
      work.namespace,
      "--type=merge",
      "--patch-file",
      file,
    );
    await work.reaches("Applied", "False", /limit of 100 levels/);
    assert.ok(await lab.objects.read(manifest));
    await work.remove();
    assert.equal(await lab.objects.read(manifest), undefined);
  });

  it("shows a generation only once it is applied, and says that it waits for the agent", async () => {
    const manifest = lab.objects.configMap();
    const work = await lab.apply([manifest]);
    await lab.agent.stop();
    await work.setManifests([{ ...manifest, data: { key: "new" } }]);
    const { conditions } = await work.reaches("nodeward.dev/Delivered", "False", /waiting for the agent/);
    assert.deepEqual(
      conditions.map(({ observedGeneration }) => observedGeneration),
      [1, 1, 1, undefined],
    );
    await lab.agent.restart();
    assert.equal(findCondition((await work.applied()).conditions, "nodeward.dev/Delivered"), undefined);
    assert.equal((await lab.objects.read(manifest)).data.key, "new");
  });

  it("leaves works in other namespaces untouched", async () => {
    const foreign = await lab
      .work(undefined, { workNamespace: lab.objects.namespace })
      .create([lab.objects.configMap()]);
    const { resourceVersion } = (await foreign.get()).metadata;
    await lab.roundTrip();
    assert.equal((await foreign.get()).metadata.resourceVersion, resourceVersion);
  });
});
