import assert from "node:assert/strict";
import { parseGracePeriod } from "../../api/duration.ts";
import { limits } from "../../api/limits.ts";
import { annotations, finalizers } from "../../api/names.ts";
import { resourceOf } from "../../api/object.ts";
import { manifestWorks } from "../../api/resources.ts";
import { workPolicy } from "../../api/work-policy.ts";
import { namespaces } from "../../kube/built-in.ts";
import { sharedControlPlane, type TestControlPlane, uniqueName } from "../support/control-plane.ts";
import { eventually } from "../support/wait.ts";

describe("the admission policy for works", () => {
  const namespace = uniqueName("policy");
  let client: TestControlPlane["client"];

  const configMap = (name: string, rest = {}) => ({ apiVersion: "v1", kind: "ConfigMap", metadata: { name }, ...rest });
  const workOf = (manifests: object[], spec = {}, metadata = {}) => ({
    metadata: { name: uniqueName("work"), namespace, ...metadata },
    spec: { workload: { manifests }, ...spec },
  });
  const submit = (work, options = {}) => client.create(manifestWorks, work, { dryRun: true, ...options });
  const refuses = (work, message: RegExp) => assert.rejects(submit(work), { code: 422, message });
  const create = (object) => client.create(resourceOf(object), object);

  before(async () => {
    ({ client } = await sharedControlPlane());
    await client.create(namespaces, { metadata: { name: namespace } });
  });

  it("refuses a work without manifests", async () => {
    await refuses(workOf([]), /must not be empty/);
    await refuses({ ...workOf([]), spec: {} }, /must not be empty/);
  });

  it("refuses an orphaning rule that can match nothing", async () => {
    const rule = { resource: "persistentvolumeclaims", namespace: "shop", name: "data" };
    const keeping = (change, policy: object = { propagationPolicy: "SelectivelyOrphan" }) =>
      workOf([configMap("a")], {
        deleteOption: { ...policy, selectivelyOrphans: { orphaningRules: [rule, { ...rule, ...change }] } },
      });
    await submit(keeping({ group: "rbac.authorization.k8s.io", resource: "clusterroles", name: "system:A" }));
    await submit(keeping({}, { propagationPolicy: "Orphan" }));
    await refuses(keeping({}, {}), /count only with spec.deleteOption.propagationPolicy: SelectivelyOrphan/);
    for (const change of [{ name: "*" }, { name: "data-*" }, { namespace: "*" }, { name: "" }, { name: "shop/data" }]) {
      await refuses(keeping(change), /must be exact/);
    }
    for (const resource of ["PersistentVolumeClaim", "*", "statefulsets.apps", ""]) {
      await refuses(keeping({ resource }), /plural in lower case/);
    }
    for (const group of ["apps/v1", "v1", "core", "*"]) await refuses(keeping({ group }), /group must have no version/);
  });

  it("refuses a manifest without a name, or with generateName", async () => {
    await refuses(workOf([configMap("a"), { apiVersion: "v1", kind: "ConfigMap" }]), /needs metadata.name/);
    await refuses(workOf([configMap("")]), /needs metadata.name/);
    await refuses(workOf([configMap("", { metadata: { name: "a", generateName: "a-" } })]), /generateName/);
  });

  it("refuses two manifests for one object, in any version, and names it", async () => {
    const widget = (apiVersion: string, kind = "Widget", namespace = "shop") => ({
      apiVersion,
      kind,
      metadata: { name: "a", namespace },
    });
    await refuses(workOf([widget("a.dev/v1"), widget("a.dev/v2")]), /same object, Widget\.a\.dev shop\/a$/);
    const others = [widget("b.dev/v1"), widget("v1"), widget("a.dev/v1", "Gadget"), widget("a.dev/v1", "Widget", "x")];
    await submit(workOf([widget("a.dev/v1"), ...others]));
  });

  it("finds a duplicate anywhere among 500 manifests with the longest names", async () => {
    const manifests = Array.from({ length: limits.manifestsPerWork }, (_, at) => ({
      apiVersion: `${"g".repeat(60)}.dev/v1`,
      kind: "K".repeat(63),
      metadata: { name: String(at).padStart(253, "n"), namespace: "s".repeat(63) },
    }));
    await submit(workOf(manifests));
    await refuses(workOf(manifests.with(499, manifests[0])), /same object, .*n0$/);
    await refuses(workOf(manifests.with(499, manifests[498])), /same object, .*n498$/);
  });

  it("refuses a 501st manifest, and names the limit", async () => {
    const manifests = Array.from({ length: 501 }, (_, at) => configMap(`m${at}`));
    await refuses(workOf(manifests), /spec.workload.manifests: Too many: 501: must have at most 500 items/);
  });

  it("accepts 500 KiB of manifests and refuses a byte more", async () => {
    const sized = (bytes: number) => {
      const other = configMap("b", { spec: { list: [1, true, null, { text: 'a "line"\n' }], empty: {} } });
      const overhead = JSON.stringify(configMap("a", { data: { x: "" } })).length + JSON.stringify(other).length;
      return workOf([configMap("a", { data: { x: "x".repeat(bytes - overhead) } }), other]);
    };
    await submit(sized(limits.workBytes));
    await refuses(sized(limits.workBytes + 1), /past the limit of 512000 bytes/);
  });

  it("accepts the grace periods that the agent can read, and no others", async () => {
    const withPeriod = (text: string) =>
      workOf([configMap("a")], {}, { annotations: { [annotations.evictionGracePeriod]: text } });
    for (const text of ["off", "0", "90s", "1h30m", "1.5h", ".5s", "1.s", "10µs"]) {
      assert.ok(parseGracePeriod(text) >= 0);
      await submit(withPeriod(text));
    }
    for (const text of ["", "soon", "10", "-1s", "1d", "1h ", "1s\n", "Off"]) {
      assert.throws(() => parseGracePeriod(text));
      await refuses(withPeriod(text), /eviction-grace-period must be off, or a duration/);
    }
  });

  it("checks edits too", async () => {
    const { metadata } = await client.create(manifestWorks, workOf([configMap("a")]));
    const edit = (patch: object) => client.patch(manifestWorks, metadata, patch);
    await assert.rejects(edit({ spec: { workload: { manifests: [] } } }), /must not be empty/);
    await assert.rejects(edit({ metadata: { annotations: { [annotations.evictionGracePeriod]: "x" } } }), /duration/);
  });

  it("asks for execute-as when the executor is new or changed, and only then", async () => {
    const apiVersion = "rbac.authorization.k8s.io/v1";
    const metadata = { name: "author", namespace };
    const onWorks = { apiGroups: [manifestWorks.group], resources: [manifestWorks.plural] };
    const rules = [
      { ...onWorks, verbs: ["create", "patch"] },
      { ...onWorks, verbs: ["execute-as"], resourceNames: ["system:serviceaccount:shop:mine"] },
    ];
    await create({ apiVersion, kind: "Role", metadata, rules });
    const binding = { roleRef: { kind: "Role", name: "author" }, subjects: [{ kind: "User", name: "author" }] };
    await create({ apiVersion, kind: "RoleBinding", metadata, ...binding });
    const headers = { "impersonate-user": "author" };
    const as = (name: string) => ({
      executor: { subject: { type: "ServiceAccount", serviceAccount: { namespace: "shop", name } } },
    });
    const denied = { code: 403, message: /author needs the verb execute-as .* system:serviceaccount:shop:(theirs|x)/ };

    await eventually(() => submit(workOf([configMap("a")], as("mine")), { headers }));
    await submit(workOf([configMap("a")]), { headers });
    await assert.rejects(submit(workOf([configMap("a")], as("theirs")), { headers }), denied);

    const { name } = (await client.create(manifestWorks, workOf([configMap("a")], as("theirs")))).metadata;
    const edit = (spec: object) =>
      client.request({
        method: "PATCH",
        path: `/apis/${manifestWorks.group}/v1/namespaces/${namespace}/manifestworks/${name}`,
        headers: { ...headers, "content-type": "application/merge-patch+json" },
        body: { spec },
      });
    await edit({ workload: { manifests: [configMap("b")] } });
    await assert.rejects(edit(as("x")), denied);
  });

  it("lets a work that was stored before the policy change what the policy does not object to", async () => {
    const [, binding] = workPolicy();
    const exempt = (matchResources: object | null) =>
      client.patch(resourceOf(binding), binding.metadata, { spec: { matchResources } });
    const others = { key: "kubernetes.io/metadata.name", operator: "NotIn", values: [namespace] };
    const bad = workOf(
      [configMap("a"), configMap("a")],
      {},
      { annotations: { [annotations.evictionGracePeriod]: "x" } },
    );
    await exempt({ namespaceSelector: { matchExpressions: [others] } });
    try {
      await eventually(() => client.create(manifestWorks, bad));
    } finally {
      await exempt(null);
    }
    await eventually(() => refuses(workOf([]), /must not be empty/));

    await client.patch(manifestWorks, bad.metadata, { metadata: { finalizers: [finalizers.work] } });
    await client.patch(manifestWorks, bad.metadata, { spec: { deleteOption: { propagationPolicy: "Orphan" } } });
    await client.delete(manifestWorks, bad.metadata);
    await client.patch(manifestWorks, bad.metadata, { metadata: { finalizers: null } });
    assert.equal(await client.get(manifestWorks, bad.metadata), undefined);
  });
});
