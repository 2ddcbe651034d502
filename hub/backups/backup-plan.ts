import { backupAnnotations, backupLabels, isContent, isResticId, repositoryPath } from "../../api/backup-names.ts";
import type { Finding } from "../../api/conditions.ts";
import { keySecretOf } from "../../api/encryption.ts";
import type { BackupStore } from "../../api/kinds/backup-store.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { VolumeBackup, VolumeBackupStatus } from "../../api/kinds/volume-backup.ts";
import { epochMsOf, isDeleting, timestamp } from "../../api/object.ts";
import { backupConditions } from "../../api/reasons/backups.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import type { Outcome } from "../../kube/controller.ts";
import type { Claim, PersistentVolume } from "../../kube/volume-kinds.ts";
import type { BackupStatus } from "../../proto/generated/agent.ts";
import { holdsDataOf, uuidOfPv, uuidOfVolume, volumeNameIn } from "../inventory/inventory.ts";
import type { BackupRecord } from "./open-store.ts";

const { ready, verified } = backupConditions;

type BackupReason = ReasonOf<typeof ready>;

/** Why a backup does not go on: for now, or with `isFinal` for good. */
export interface Obstacle {
  reason: BackupReason;
  message: string;
  isFinal?: boolean;
  retryAfterMs?: number;
}

/** What stands behind a backup's claim. */
export interface Source {
  claim: Claim | undefined;
  pv: PersistentVolume | undefined;
  volume: LvmLogicalVolume | undefined;
  nodeName: string | undefined;
}

export type BackupStep = Outcome<VolumeBackup> | Obstacle;

export function fails(reason: BackupReason, message: string): Obstacle {
  return { reason, message, isFinal: true };
}

export function disconnected(node: string): Obstacle {
  return { reason: "AgentDisconnected", message: `waiting for the agent of node ${node} to connect` };
}

export function outcomeOf({ metadata, status }: VolumeBackup, step: BackupStep, nowMs: number): Outcome<VolumeBackup> {
  const observedGeneration = metadata.generation;
  if (!("reason" in step)) return step.conditions ? { ...step, status: { ...step.status, observedGeneration } } : step;
  const { reason, message, isFinal, retryAfterMs } = step;
  const conditions = [ready.make(false, reason, message)];
  if (!isFinal)
    return {
      status: { phase: status?.phase ?? "Pending", observedGeneration },
      conditions,
      requeueAfterMs: retryAfterMs,
    };
  return {
    status: { phase: "Failed", completedAt: timestamp(nowMs), doneBytes: undefined, observedGeneration },
    conditions,
    events: [{ type: "Warning", reason, message }],
  };
}

function obstacleOfClaim({ metadata, spec: { claimName } }: VolumeBackup, { claim, pv }: Source): Obstacle | undefined {
  if (!claim) {
    // A person may apply the claim next, or it may come back from this very backup. A policy's has had its claim.
    const isFinal = metadata.labels?.[backupLabels.policy] !== undefined;
    return { reason: "ClaimNotFound", message: `the namespace has no claim ${claimName}`, isFinal };
  }
  if (!pv) return { reason: "ClaimNotBound", message: `waiting for the claim ${claimName} to be bound to a volume` };
  return volumeNameIn(pv) ? undefined : fails("NotOurVolume", `the claim ${claimName} has a volume of another driver`);
}

function obstacleOfVolume({ pv, volume, nodeName }: Source): Obstacle | undefined {
  const name = `the LVMLogicalVolume ${volumeNameIn(pv)}`;
  if (!pv || !volume || !nodeName || !uuidOfVolume(volume))
    return fails("VolumeUnavailable", `${name} or its group does not exist`);
  return uuidOfPv(pv) && !holdsDataOf(volume, pv)
    ? fails("VolumeUnavailable", `${name} does not hold the claim's data`)
    : undefined;
}

/** The status with which a backup begins to run, but for its run and its time. */
export function planStart(
  backup: VolumeBackup,
  store: BackupStore,
  source: Source,
  nowMs: number,
): Obstacle | VolumeBackupStatus {
  // One without a claim may yet be found in the store.
  if (store.spec.readOnly && source.pv)
    return fails("StoreReadOnly", `the BackupStore ${store.metadata.name} is read-only`);
  const startMs = epochMsOf(backup.metadata.annotations?.[backupAnnotations.notBefore]) ?? 0;
  if (startMs > nowMs) {
    const message = `it starts at ${timestamp(startMs)}, so that a policy's backups do not all start at once`;
    return { reason: "Queued", message, retryAfterMs: startMs - nowMs };
  }
  const obstacle = obstacleOfClaim(backup, source) ?? obstacleOfVolume(source);
  return obstacle ?? startOf(store, source.claim as Claim, source.pv as PersistentVolume, source.nodeName);
}

function startOf(
  store: BackupStore,
  { metadata, spec }: Claim,
  pv: PersistentVolume,
  nodeName?: string,
): VolumeBackupStatus {
  const { namespace = "", name, uid = "", labels } = metadata;
  const { storageClassName, volumeMode = "Filesystem", accessModes } = spec;
  return {
    repository: repositoryPath(store.spec, { namespace, name, uid }),
    nodeName,
    volumeName: volumeNameIn(pv),
    claim: {
      namespace,
      uid,
      storageClassName,
      volumeAttributesClassName: pv.spec.volumeAttributesClassName,
      volumeMode,
      accessModes,
      size: String(pv.spec.capacity?.storage),
      keySecret: keySecretOf(pv),
      labels,
    },
  };
}

/** A node's reason is only its word, and may be a later release's. */
function reasonFrom(reported: string, otherwise: BackupReason): BackupReason {
  return ready.declares(reported) && reported !== "Stored" ? reported : otherwise;
}

export function planProgress({ status = {} }: VolumeBackup, reported: BackupStatus | undefined): BackupStep {
  const progress = reported?.volumes.find(({ name }) => name === status.volumeName)?.progress;
  if (!progress)
    return {
      reason: "Running",
      message: `waiting for the agent of node ${status.nodeName} to begin, which one of an earlier release never does`,
    };
  const bytesOf = (text: string): number => Math.min(Number(text), Number.MAX_SAFE_INTEGER);
  const [doneBytes, sizeBytes] = [bytesOf(progress.doneBytes), bytesOf(progress.totalBytes)];
  const percent = sizeBytes > 0 ? Math.min(99, Math.floor((100 * doneBytes) / sizeBytes)) : 0;
  const message = progress.message || `node ${status.nodeName} is sending it`;
  return {
    status: { doneBytes, sizeBytes, progress: `${percent}%` },
    conditions: [ready.make(false, reasonFrom(progress.reason, "Running"), message)],
  };
}

/** Retention goes by the time of the cut, so a node's wrong clock must not move that out of the run. */
function withinRun(cutAt: string, startedAt: string | undefined, nowMs: number): string {
  return timestamp(Math.min(nowMs, Math.max(epochMsOf(startedAt) ?? 0, epochMsOf(cutAt) ?? 0)));
}

/** What a node's last word on a volume adds to the status, or why the backup has failed. */
export function planResult(
  { status = {} }: VolumeBackup,
  { volumes, cutAt }: BackupStatus,
  nowMs: number,
): Obstacle | (VolumeBackupStatus & { snapshotID: string }) {
  const result = volumes.find(({ name }) => name === status.volumeName);
  if (!result?.progress) return fails("VolumeUnavailable", "the backups that it was to be cut with began without it");
  const { progress, snapshotId, content } = result;
  if (progress.phase !== "Succeeded") return fails(reasonFrom(progress.reason, "ResticFailed"), progress.message);
  const [sizeBytes, addedBytes, volumeBytes] = [progress.totalBytes, result.addedBytes, result.volumeBytes].map(Number);
  const isSound =
    isResticId(snapshotId) && isContent(content) && [sizeBytes, addedBytes, volumeBytes].every(Number.isSafeInteger);
  if (!isSound || !volumeBytes)
    return fails("ResticFailed", `node ${status.nodeName} reported a result that makes no sense`);
  return {
    snapshotID: snapshotId,
    content,
    sizeBytes,
    addedBytes,
    volumeBytes,
    cutAt: withinRun(cutAt, status.startedAt, nowMs),
    completedAt: timestamp(nowMs),
  };
}

export function recordOf(
  { metadata: { name, uid = "", labels, annotations } }: VolumeBackup,
  status: VolumeBackupStatus,
): BackupRecord {
  const [policyName, policyUid] = [labels?.[backupLabels.policy], annotations?.[backupAnnotations.policyUid]];
  const { startedAt, cutAt, completedAt, sizeBytes, addedBytes, content, volumeBytes, claim, nodeName } = status;
  return {
    version: 1,
    name,
    uid,
    ...(policyName && policyUid && { policy: { name: policyName, uid: policyUid } }),
    status: { startedAt, cutAt, completedAt, sizeBytes, addedBytes, content, volumeBytes, claim, nodeName },
  };
}

/** Ready, for a backup that has succeeded. */
export function readinessOf({ spec, status }: VolumeBackup, store: BackupStore | undefined): Finding {
  if (!store || isDeleting(store)) {
    return ready.make(
      "Unknown",
      "StoreNotReady",
      `there is no BackupStore ${spec.storeName}; the backup was left where it was`,
    );
  }
  if (status?.missing) {
    return ready.make(
      false,
      "Missing",
      `the BackupStore ${spec.storeName} does not have its snapshot; if that is as it should be, delete this object`,
    );
  }
  const check = verified.find(status?.conditions);
  return check?.reason === "Damaged"
    ? ready.make(false, "Damaged", check.message)
    : ready.make(true, "Stored", "all of it is in the store");
}
