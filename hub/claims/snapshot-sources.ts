import { protectedAnnotation } from "../../api/claim-names.ts";
import { hasFinalizer, isDeleting, objectKey } from "../../api/object.ts";
import { groupOfSnapshot } from "../../api/storage-names.ts";
import { ignoring } from "../../kube/api-error.ts";
import type { Informer } from "../../kube/informer.ts";
import { Listeners } from "../../kube/listeners.ts";
import {
  snapshotContents,
  snapshotNames,
  type VolumeSnapshot,
  type VolumeSnapshotContent,
  volumeSnapshots,
} from "../../kube/snapshot-kinds.ts";
import { bytesOf, type Claim } from "../../kube/volume-kinds.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import type { HubContext } from "../context.ts";
import { sourceKeyOf } from "./origin.ts";
import type { SnapshotSource } from "./source-plans.ts";

const { sourceFinalizer } = snapshotNames;

/** Finds what is behind a VolumeSnapshot, and keeps that from being deleted until the claims that name it are bound. */
export class SnapshotSources {
  readonly #context: HubContext;
  readonly #snapshots: Informer<VolumeSnapshot>;
  readonly #contents: Informer<VolumeSnapshotContent>;
  readonly #pendingOn: (snapshot: string) => Claim[];
  /** With the key of each unbound claim whose source may have changed. */
  readonly changed: Listeners<[claim: string]>;

  constructor(context: HubContext) {
    const { scope, informers, inventory } = context;
    this.changed = new Listeners(scope.log);
    this.#context = context;
    this.#snapshots = informers.of(volumeSnapshots);
    this.#contents = informers.of(snapshotContents);
    this.#pendingOn = inventory.claims.index((claim) =>
      claim.spec.volumeName || isDeleting(claim) ? [] : [sourceKeyOf(claim, "snapshot")],
    );
    const after = inventory.claims.whenSynced;
    const queue = new WorkQueue(scope, { name: "sources", workers: 4, after, handle: (key) => this.#release(key) });
    const changed = (key: string | undefined): void => {
      if (key === undefined) return;
      for (const { metadata } of this.#pendingOn(key)) this.changed.emit(objectKey(metadata));
      if (this.#snapshots.get(key)?.metadata.annotations?.[protectedAnnotation]) queue.add(key);
    };
    const contentChanged = (content: VolumeSnapshotContent | undefined): void =>
      changed(content && objectKey(content.spec.volumeSnapshotRef));
    const contentsOf = this.#contents.index(({ status }) => [status?.snapshotHandle]);
    scope.defer(this.#snapshots.onChange(changed));
    scope.defer(this.#contents.onChange((_, now, before) => contentChanged(now ?? before)));
    scope.defer(inventory.snapshots.onChange((name) => contentsOf(name).forEach(contentChanged)));
    scope.defer(
      inventory.claims.onChange((_, now, before) => {
        const hasStoppedWaiting = before && (!now || now.spec.volumeName || isDeleting(now));
        if (hasStoppedWaiting) changed(sourceKeyOf(before, "snapshot"));
      }),
    );
  }

  /** For a claim whose origin is a snapshot. */
  of(claim: Claim): SnapshotSource & { node?: string } {
    const snapshot = this.#snapshots.get(sourceKeyOf(claim, "snapshot"));
    const content = this.#contents.get(snapshot?.status?.boundVolumeSnapshotContentName);
    return { name: claim.spec.dataSourceRef?.name ?? "", snapshot, content, ...this.#cutOf(content) };
  }

  #cutOf(content: VolumeSnapshotContent | undefined): Pick<SnapshotSource, "cut" | "extentBytes"> & { node?: string } {
    const { snapshots, groups } = this.#context.inventory;
    const cut = snapshots.get(content?.status?.snapshotHandle);
    const group = cut && groups.get(groupOfSnapshot(cut));
    if (!group) return { cut };
    return { cut, extentBytes: bytesOf(group.status?.extentSize) || undefined, node: group.spec.local.nodeName };
  }

  /** It fails with 409 unless the VolumeSnapshot is as it was seen. */
  async protect(snapshot: VolumeSnapshot): Promise<void> {
    if (hasFinalizer(snapshot, sourceFinalizer)) return;
    const finalizers = [...(snapshot.metadata.finalizers ?? []), sourceFinalizer];
    const metadata = { finalizers, annotations: { [protectedAnnotation]: "true" } };
    this.#snapshots.wrote(await this.#context.client.patchSeen(volumeSnapshots, snapshot, { metadata }));
  }

  async #release(key: string): Promise<void> {
    const snapshot = this.#snapshots.get(key);
    if (!snapshot?.metadata.annotations?.[protectedAnnotation] || this.#pendingOn(key).length > 0) return;
    const finalizers = snapshot.metadata.finalizers?.filter((name) => name !== sourceFinalizer);
    const metadata = { finalizers, annotations: { [protectedAnnotation]: null } };
    await ignoring([404], this.#context.client.patchSeen(volumeSnapshots, snapshot, { metadata }));
  }
}
