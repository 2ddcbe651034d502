import assert from "node:assert/strict";
import { integerOf } from "../../api/json.ts";
import { crdNameOf, hasFinalizer, isDeleting, objectKey, timestamp } from "../../api/object.ts";
import { formatQuantity } from "../../api/quantity.ts";
import { ignoring } from "../../kube/api-error.ts";
import { customResourceDefinitions } from "../../kube/built-in.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Informer } from "../../kube/informer.ts";
import { snapshotClasses, snapshotContents, snapshotNames, volumeSnapshots } from "../../kube/snapshot-kinds.ts";
import { claims, persistentVolumes } from "../../kube/volume-kinds.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import { loggedScope } from "./rig.ts";
import { eventually } from "./wait.ts";

const boundFinalizer = "snapshot.storage.kubernetes.io/volumesnapshot-bound-protection";

/** The three kinds, with no schema beyond the integer that does not fit a double. */
export async function installSnapshotCrds(client: KubeClient) {
  const open = { type: "object", "x-kubernetes-preserve-unknown-fields": true };
  for (const resource of [snapshotClasses, snapshotContents, volumeSnapshots]) {
    const { group, version, kind, plural, namespaced } = resource;
    const status = { ...open, properties: { creationTime: { type: "integer", format: "int64" } } };
    const schema = { openAPIV3Schema: resource === snapshotContents ? { ...open, properties: { status } } : open };
    const versions = [{ name: version, served: true, storage: true, schema, subresources: { status: {} } }];
    const metadata = {
      name: crdNameOf(resource),
      annotations: { "api-approved.kubernetes.io": "unapproved, a test's" },
    };
    const spec = { group, scope: namespaced ? "Namespaced" : "Cluster", names: { kind, plural }, versions };
    await ignoring([409], client.create(customResourceDefinitions, { metadata, spec }));
    await eventually(() => client.list(resource));
  }
}

function statusFrom({ metadata, status = {} }) {
  const [nanoseconds, bytes] = [status.creationTime, status.restoreSize].map(integerOf);
  return {
    boundVolumeSnapshotContentName: metadata.name,
    readyToUse: status.readyToUse ?? false,
    creationTime: nanoseconds ? timestamp(Number(nanoseconds / 1_000_000n)) : null,
    restoreSize: bytes ? formatQuantity(bytes) : null,
    error: status.error ?? null,
  };
}

/**
 * Stands in for the cluster's snapshot-controller, which no package has. It does what version 8.6 does towards a
 * driver: makes or binds the content, copies its status, and marks and deletes it when the VolumeSnapshot goes.
 */
export async function startSnapshotController(client: KubeClient) {
  await installSnapshotCrds(client);
  const { scope, stop } = loggedScope("snapshot-controller");
  const [snapshots, contents, claimCache] = [volumeSnapshots, snapshotContents, claims].map(
    (resource) => new Informer(scope, client, resource),
  );
  const contentNameOf = ({ metadata, spec }) => spec.source.volumeSnapshotContentName ?? `snapcontent-${metadata.uid}`;

  async function makeContent(snapshot) {
    const { name, namespace, uid } = snapshot.metadata;
    const { source, volumeSnapshotClassName } = snapshot.spec;
    const claim = await client.get(claims, { namespace, name: source.persistentVolumeClaimName });
    const { spec: pv } = await client.get(persistentVolumes, { name: claim.spec.volumeName });
    const { driver, deletionPolicy } = await client.get(snapshotClasses, { name: volumeSnapshotClassName });
    await client.create(snapshotContents, {
      metadata: { name: contentNameOf(snapshot), finalizers: [snapshotNames.contentFinalizer] },
      spec: {
        driver,
        deletionPolicy,
        volumeSnapshotClassName,
        source: { volumeHandle: pv.csi.volumeHandle },
        sourceVolumeMode: pv.volumeMode,
        volumeSnapshotRef: { name, namespace, uid },
      },
    });
  }

  async function release(snapshot, content) {
    const { name, namespace, finalizers = [] } = snapshot.metadata;
    const restores = ({ metadata, spec, status }) =>
      metadata.namespace === namespace && spec.dataSourceRef?.name === name && status.phase === "Pending";
    if ([...claimCache.values()].some(restores)) return;
    if (content?.spec.volumeSnapshotRef.uid === snapshot.metadata.uid) {
      const annotations = { [snapshotNames.beingDeleted]: "yes" };
      await client.patch(snapshotContents, content.metadata, { metadata: { annotations } });
      if (content.spec.deletionPolicy === "Delete")
        return client.delete(snapshotContents, { name: content.metadata.name });
    }
    const metadata = { finalizers: finalizers.filter((each) => each !== boundFinalizer) };
    await ignoring([404], client.patchSeen(volumeSnapshots, snapshot, { metadata }));
  }

  async function handle(key: string) {
    const snapshot = snapshots.get(key);
    if (!snapshot) return;
    const content = await client.get(snapshotContents, { name: contentNameOf(snapshot) });
    if (isDeleting(snapshot)) return release(snapshot, content);
    if (!hasFinalizer(snapshot, boundFinalizer)) {
      const finalizers = [...(snapshot.metadata.finalizers ?? []), boundFinalizer];
      await client.patchSeen(volumeSnapshots, snapshot, { metadata: { finalizers } });
      return;
    }
    if (!content) return snapshot.spec.source.persistentVolumeClaimName ? makeContent(snapshot) : undefined;
    assert.equal(objectKey(content.spec.volumeSnapshotRef), key);
    if (!content.spec.volumeSnapshotRef.uid) {
      const spec = { volumeSnapshotRef: { uid: snapshot.metadata.uid } };
      await client.patchSeen(snapshotContents, content, {
        metadata: { finalizers: [snapshotNames.contentFinalizer] },
        spec,
      });
    }
    await client.patch(volumeSnapshots, snapshot.metadata, { status: statusFrom(content) }, { subresource: "status" });
  }

  const after = Promise.all([snapshots, contents, claimCache].map(({ whenSynced }) => whenSynced));
  const queue = new WorkQueue(scope, {
    name: "snapshots",
    workers: 4,
    backoff: { baseMs: 10, maxMs: 500 },
    after,
    handle,
  });
  snapshots.onChange((key) => queue.add(key));
  contents.onChange((_, now, before) => queue.add(objectKey((now ?? before).spec.volumeSnapshotRef)));
  claimCache.onChange(() =>
    [...snapshots.values()].filter(isDeleting).forEach(({ metadata }) => queue.add(objectKey(metadata))),
  );
  await after;
  return { stop };
}

/** Short ways to cut, follow and delete the VolumeSnapshots of one namespace. */
export function volumeSnapshotsIn(client: KubeClient, namespace: string, waiting = {}) {
  const get = (name: string) => client.get(volumeSnapshots, { namespace, name });
  const until = (name: string, check) =>
    eventually(async () => {
      const snapshot = await get(name);
      assert.ok(snapshot?.status && check(snapshot.status), `${name}: ${JSON.stringify(snapshot?.status)}`);
      return snapshot;
    }, waiting);
  return {
    get,
    until,
    async addClass(name: string, deletionPolicy = "Delete", more = {}) {
      await client.create(snapshotClasses, { metadata: { name }, driver: "csi.nodeward.dev", deletionPolicy, ...more });
      return name;
    },
    cut: (name: string, claim: string, volumeSnapshotClassName: string, labels = {}) =>
      client.create(volumeSnapshots, {
        metadata: { name, namespace, labels },
        spec: { source: { persistentVolumeClaimName: claim }, volumeSnapshotClassName },
      }),
    /** A second pair for a snapshot that exists, as Velero's data mover makes it. The content is `namespace-name`. */
    async preProvision(name: string, snapshotHandle: string, deletionPolicy = "Delete", more = {}) {
      const volumeSnapshotRef = { name, namespace };
      const spec = {
        driver: "csi.nodeward.dev",
        deletionPolicy,
        source: { snapshotHandle },
        volumeSnapshotRef,
        ...more,
      };
      const { metadata } = await client.create(snapshotContents, { metadata: { name: `${namespace}-${name}` }, spec });
      const source = { volumeSnapshotContentName: metadata.name };
      return client.create(volumeSnapshots, { metadata: { name, namespace }, spec: { source } });
    },
    /** Gives the content, once the VolumeSnapshot can be used. */
    async ready(name: string) {
      const { status } = await until(name, ({ readyToUse }) => readyToUse);
      return client.get(snapshotContents, { name: status.boundVolumeSnapshotContentName });
    },
    async delete(name: string) {
      await client.delete(volumeSnapshots, { namespace, name });
      await eventually(async () => assert.equal(await get(name), undefined), waiting);
    },
  };
}
