import assert from "node:assert/strict";
import { findCondition } from "../../api/conditions.ts";
import { resourceOf as resourceOfKind } from "../../api/object.ts";
import { appliedManifestWorks, manifestWorks } from "../../api/resources.ts";
import { namespaces } from "../../kube/built-in.ts";
import { sharedControlPlane, type TestControlPlane, uniqueName } from "./control-plane.ts";
import { runAgent, runHub, type TestAgent, type TestHub } from "./rig.ts";
import { eventually } from "./wait.ts";

export function resourceOf(manifest) {
  return resourceOfKind(manifest, manifest.metadata.namespace !== undefined);
}

/** The `resourceIdentifier` of a manifest. */
export function identifierOf(manifest) {
  const { group, plural } = resourceOf(manifest);
  return { group, resource: plural, namespace: manifest.metadata.namespace, name: manifest.metadata.name };
}

/** A work's spec that gives one manifest these options. */
export function configured(manifest, options) {
  return { manifestConfigs: [{ resourceIdentifier: identifierOf(manifest), ...options }] };
}

/** One ManifestWork, as its author sees it. */
export function workHandle({ client }: TestControlPlane, namespace: string, name = uniqueName("work")) {
  const id = { namespace, name };
  const work = {
    ...id,
    get: () => client.get(manifestWorks, id),
    async create(manifests, spec = {}, metadata = {}) {
      await client.create(manifestWorks, {
        metadata: { ...id, ...metadata },
        spec: { workload: { manifests }, ...spec },
      });
      return work;
    },
    patch: (patch) => client.patch(manifestWorks, id, patch),
    setManifests: (manifests, spec = {}) => work.patch({ spec: { workload: { manifests }, ...spec } }),
    annotate: (annotations) => work.patch({ metadata: { annotations } }),
    /** Waits for a condition of the present generation, and gives it with the work's status. */
    reaches: (type: string, status: string, message = /^/) =>
      eventually(async () => {
        const { metadata, status: whole } = await work.get();
        const condition = findCondition(whole?.conditions, type);
        const isAside = type === "nodeward.dev/Delivered";
        const seen = [condition?.status, isAside ? metadata.generation : condition?.observedGeneration];
        assert.deepEqual(seen, [status, metadata.generation], `${type}: ${JSON.stringify(whole?.conditions)}`);
        assert.match(condition.message, message);
        return { ...condition, manifests: whole.resourceStatus?.manifests, conditions: whole.conditions };
      }),
    applied: () => work.reaches("Applied", "True"),
    delete: () => client.delete(manifestWorks, id),
    gone: () => eventually(async () => assert.equal(await work.get(), undefined)),
    async remove() {
      await work.delete();
      await work.gone();
    },
    /** Takes the work away without a Delete, as a bad restore would. */
    async vanish() {
      // The hub sends no Delete for a paused work, and would put back the finalizer of one that it has not applied.
      if ((await work.get()).metadata.annotations?.["nodeward.dev/paused"]) await work.delete();
      await work.patch({ metadata: { finalizers: null } });
      await work.remove();
    },
    async records() {
      const { items } = await client.list(appliedManifestWorks, { labelSelector: `nodeward.dev/node=${namespace}` });
      return items.filter(({ spec }) => spec.manifestWorkName === name);
    },
    record: async () => (await work.records())[0],
  };
  return work;
}

/** Manifests for one namespace, and ways to look at their objects. */
export function objectsIn({ client }: TestControlPlane, namespace: string) {
  const manifest = (apiVersion: string, kind: string, content = {}, metadata = {}) => ({
    apiVersion,
    kind,
    metadata: { name: uniqueName(kind.toLowerCase()), namespace, ...metadata },
    ...content,
  });
  const podTemplate = (more = {}) => ({
    metadata: { labels: { app: "demo" } },
    spec: { containers: [{ name: "main", image: "demo:1" }], ...more },
  });
  const claimSpec = {
    accessModes: ["ReadWriteOnce"],
    storageClassName: "",
    resources: { requests: { storage: "8Mi" } },
  };
  const objects = {
    namespace,
    manifest,
    configMap: (data: object = { key: "value" }, metadata = {}) => manifest("v1", "ConfigMap", { data }, metadata),
    deployment: (spec = {}) =>
      manifest("apps/v1", "Deployment", {
        spec: { replicas: 0, selector: { matchLabels: { app: "demo" } }, template: podTemplate(), ...spec },
      }),
    /** No controller touches it, so the test writes its status. */
    job: (metadata = {}) =>
      manifest(
        "batch/v1",
        "Job",
        { spec: { managedBy: "example.com/test", template: podTemplate({ restartPolicy: "Never" }) } },
        metadata,
      ),
    /** No class serves it, so it stays Pending. */
    claim: (metadata = {}) => manifest("v1", "PersistentVolumeClaim", { spec: claimSpec }, metadata),
    /** Its one claim, `data-NAME-0`, is deleted with it. */
    claimOwner: (metadata = {}) =>
      manifest(
        "apps/v1",
        "StatefulSet",
        {
          spec: {
            selector: { matchLabels: { app: "demo" } },
            template: podTemplate(),
            persistentVolumeClaimRetentionPolicy: { whenDeleted: "Delete" },
            volumeClaimTemplates: [{ metadata: { name: "data" }, spec: claimSpec }],
          },
        },
        metadata,
      ),
    /** Waits for the claim of a `claimOwner` to be owned, and gives it. */
    ownedClaim: (owner) =>
      objects.becomes(objects.claim({ name: `data-${owner.metadata.name}-0` }), ({ metadata }) =>
        assert.equal(metadata.ownerReferences?.[0].kind, "StatefulSet"),
      ),
    /** The UID of each object that exists and is not being deleted. */
    uids: (all) =>
      Promise.all(
        all.map(async (of) => {
          const { uid, deletionTimestamp } = (await objects.read(of))?.metadata ?? {};
          return deletionTimestamp ? undefined : uid;
        }),
      ),
    read: (of) => client.get(resourceOf(of), of.metadata),
    create: (of) => client.create(resourceOf(of), of, { fieldManager: "someone" }),
    edit: (of, patch, options = {}) =>
      client.patch(resourceOf(of), of.metadata, patch, { fieldManager: "someone", ...options }),
    delete: (of) => client.delete(resourceOf(of), { name: of.metadata.name, namespace: of.metadata.namespace }),
    /** Waits until the object exists and passes the check. */
    becomes: (of, check = (_live) => {}) =>
      eventually(async () => {
        const live = await objects.read(of);
        assert.ok(live, `${of.kind} ${of.metadata.name} does not exist`);
        check(live);
        return live;
      }),
    gone: (of) => eventually(async () => assert.equal(await objects.read(of), undefined)),
    async finishJob(job) {
      const now = new Date().toISOString().replace(/\.\d+/, "");
      const conditions = ["SuccessCriteriaMet", "Complete"].map((type) => ({ type, status: "True" }));
      const status = { startTime: now, completionTime: now, succeeded: 1, conditions };
      await objects.edit(job, { status }, { subresource: "status" });
    },
  };
  return objects;
}

export function changed(manifest, change) {
  const copy = structuredClone(manifest);
  change(copy);
  return copy;
}

/** A hub, an agent and a namespace for objects, for the tests of one `describe`. */
export function worksLab({
  plane: getPlane = sharedControlPlane,
  hub: hubOptions = {},
  agent: agentOptions = async (_plane) => ({}),
} = {}) {
  const lab = {
    plane: undefined as TestControlPlane,
    hub: undefined as TestHub,
    agent: undefined as TestAgent,
    objects: undefined as ReturnType<typeof objectsIn>,
    work: (name?: string, agent = lab.agent) => workHandle(lab.plane, agent.workNamespace, name),
    async apply(manifests, spec = {}, metadata = {}) {
      const work = await lab.work().create(manifests, spec, metadata);
      await work.applied();
      return work;
    },
    /** Has a new work applied and removed. What the agent and the garbage collector had queued is done by then. */
    async roundTrip() {
      await (await lab.apply([lab.objects.configMap()])).remove();
      const owner = await lab.objects.create(lab.objects.configMap());
      const { name, uid } = owner.metadata;
      const dependent = lab.objects.configMap(
        {},
        { ownerReferences: [{ apiVersion: "v1", kind: "ConfigMap", name, uid }] },
      );
      await lab.objects.create(dependent);
      await lab.objects.delete(owner);
      await lab.objects.gone(dependent);
    },
  };
  before(async () => {
    lab.plane = await getPlane();
    lab.hub = await runHub(lab.plane, hubOptions);
    lab.agent = await runAgent(lab.plane, lab.hub, await agentOptions(lab.plane));
    lab.objects = objectsIn(lab.plane, uniqueName("apps"));
    await lab.plane.client.create(namespaces, { metadata: { name: lab.objects.namespace } });
  });
  after(async () => {
    await lab.agent?.stop();
    await lab.hub?.stop();
  });
  return lab;
}
