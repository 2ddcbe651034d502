import { keySecretAnnotation, luksHeaderBytes } from "../../api/encryption.ts";
import { integerValue } from "../../api/json.ts";
import type { LvmLogicalVolumeSnapshot } from "../../api/kinds/lvm-logical-volume-snapshot.ts";
import { epochMsOf, isDeleting, type KubeObject } from "../../api/object.ts";
import { snapshotNameFor } from "../../api/snapshot-names.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import type { Outcome } from "../../kube/controller.ts";
import { snapshotNames, type VolumeSnapshotContent } from "../../kube/snapshot-kinds.ts";
import { bytesOf } from "../../kube/volume-kinds.ts";

export type ContentOutcome = Outcome<VolumeSnapshotContent>;

/** A snapshot belongs to its handle, which several contents may share. A dynamic content's is known before the cut. */
export function handleOf({ spec }: VolumeSnapshotContent): string | undefined {
  const { uid } = spec.volumeSnapshotRef;
  return spec.source.snapshotHandle ?? (uid && snapshotNameFor(uid));
}

function uuidOf({ metadata }: KubeObject): string | undefined {
  return metadata.annotations?.[storageAnnotations.uuid];
}

/** A name can pass to another snapshot, so this goes by LVM's UUID where both know it. */
export function isReplaced(content: VolumeSnapshotContent, snapshot: LvmLogicalVolumeSnapshot): boolean {
  const [recorded, present] = [uuidOf(content), uuidOf(snapshot)];
  return recorded !== undefined && present !== undefined && recorded !== present;
}

/** A content that is deleted under a living VolumeSnapshot, or one that a pending claim names, is not due yet. */
export function isDue(content: VolumeSnapshotContent): boolean {
  const { source, volumeSnapshotRef } = content.spec;
  const isUnbound = source.snapshotHandle !== undefined && !volumeSnapshotRef.uid;
  return isDeleting(content) && (isUnbound || content.metadata.annotations?.[snapshotNames.beingDeleted] === "yes");
}

export function asksForDeletion(content: VolumeSnapshotContent): boolean {
  return isDue(content) && content.spec.deletionPolicy === "Delete";
}

/** One that once had its snapshot never gets another, which would hold later data. The annotation outlasts a restore. */
export function needsCut(content: VolumeSnapshotContent): boolean {
  return content.spec.source.volumeHandle !== undefined && !uuidOf(content) && !content.status?.snapshotHandle;
}

/** Backup tools take an error for the end, so a mere wait is never one. */
export function failed({ status }: VolumeSnapshotContent, message: string, now: string): ContentOutcome {
  return {
    annotations: { [snapshotNames.beingCreated]: null },
    status: { readyToUse: false, error: status?.error?.message === message ? status.error : { message, time: now } },
    events: [{ type: "Warning", reason: "SnapshotFailed", message }],
  };
}

type ContentState = { outcome: ContentOutcome; wait?: string };

/** What a content says of its LVMLogicalVolumeSnapshot. */
export function describe(
  content: VolumeSnapshotContent,
  snapshot: LvmLogicalVolumeSnapshot | undefined,
  now: string,
): ContentState {
  const object = `LVMLogicalVolumeSnapshot ${handleOf(content)}`;
  const failure = (why: string): ContentState => ({ outcome: failed(content, `${object} ${why}`, now) });
  if (!snapshot) return failure("does not exist; if its data is still on a node, `nodeward orphans` lists it");
  if (isDeleting(snapshot)) return failure("is being deleted");
  if (isReplaced(content, snapshot)) return failure("is not the snapshot that this content was made for");
  const { phase, reason = "its node has not answered yet" } = snapshot.status ?? {};
  if (phase === "Failed") return failure(`has failed: ${reason}`);
  const outcome = cutOf(snapshot) ?? { status: { error: undefined } };
  return { outcome, ...(phase !== "Created" && { wait: `waiting for ${object}: ${reason}` }) };
}

function headerBytesIn({ metadata }: LvmLogicalVolumeSnapshot): bigint {
  return metadata.annotations?.[keySecretAnnotation] ? luksHeaderBytes : 0n;
}

/** A thick snapshot is cut long before it has been copied out, and a database may leave its backup mode by then. */
function cutOf(snapshot: LvmLogicalVolumeSnapshot): ContentOutcome | undefined {
  const { name, annotations } = snapshot.metadata;
  const { phase, size } = snapshot.status ?? {};
  const uuid = uuidOf(snapshot);
  // An agent of an earlier release does not say when.
  const cutAtMs = epochMsOf(annotations?.[storageAnnotations.cutAt]);
  if (!size || (phase !== "Created" && !cutAtMs)) return undefined;
  return {
    annotations: { [snapshotNames.beingCreated]: null, ...(uuid && { [storageAnnotations.uuid]: uuid }) },
    status: {
      snapshotHandle: name,
      readyToUse: phase === "Created",
      restoreSize: integerValue(String(bytesOf(size) - headerBytesIn(snapshot))),
      ...(cutAtMs && { creationTime: integerValue(`${cutAtMs}000000`) }),
      error: undefined,
    },
  };
}
