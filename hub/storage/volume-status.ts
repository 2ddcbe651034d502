import { aside, type Finding } from "../../api/conditions.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { LvmLogicalVolumeSnapshot } from "../../api/kinds/lvm-logical-volume-snapshot.ts";
import { mirrorMark } from "../../api/mirrors.ts";
import { hasFinalizer } from "../../api/object.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { volumeConditions } from "../../api/reasons/storage.ts";
import { storageAnnotations, storageFinalizer, volumeOutages } from "../../api/storage-names.ts";
import { eventsOf } from "../../diagnosis/events.ts";
import type { Outcome } from "../../kube/controller.ts";
import type { VolumeStatus } from "../../proto/generated/agent.ts";
import type { Observed, snapshotKind, volumeKind } from "../../proto/stream.ts";
import { sizeOf } from "./group-status.ts";

export type VolumeOrSnapshot = LvmLogicalVolume | LvmLogicalVolumeSnapshot;

type VolumeReport = Observed<typeof volumeKind | typeof snapshotKind>;

/** The part of an outcome that volumes and snapshots share. */
interface SharedOutcome<Phase> extends Omit<Outcome<VolumeOrSnapshot>, "status"> {
  status?: { phase?: Phase; reason?: string; observedGeneration?: number };
}

const { ready, active, sizeApplied, filesystemHealthy, unlocked, stageable, redundant, delivered } = volumeConditions;

/** Only trouble and its end are events: one per healthy volume would double the cost of a burst. */
function recovery({ reason }: Finding, before: Finding | undefined): string | false {
  return reason === "Created" && before !== undefined && volumeOutages.includes(before.reason) && "Recovered";
}

/** The volume in the report, if there is one and it is not another than the recorded one. */
function seenIn(
  { metadata }: VolumeOrSnapshot,
  { status: volume }: VolumeReport,
): VolumeStatus | "outdated" | undefined {
  if (!volume?.uuid) return undefined;
  if ((metadata.annotations?.[storageAnnotations.uuid] || volume.uuid) !== volume.uuid) return "outdated";
  return volume.sizeBytes === "0" ? undefined : volume;
}

/** The controller writes the annotation before the status, so whoever sees Created can count on the UUID being kept. */
function sharedOutcome(
  object: VolumeOrSnapshot,
  report: VolumeReport,
): SharedOutcome<Exclude<VolumeStatus["phase"], "">> {
  const { conditions, status: volume } = report;
  const { uuid, phase, mirrored } = volume ?? {};
  const unmet = conditions.find(({ type, status }) => status !== "True" && type !== active.type);
  return {
    annotations: uuid ? { [storageAnnotations.uuid]: uuid, ...mirrorMark(mirrored) } : undefined,
    status: {
      phase: phase || (object.status?.phase ?? "Pending"),
      reason: unmet?.message,
      observedGeneration: object.metadata.generation,
    },
    conditions,
    removeConditions: phase
      ? [active.type, sizeApplied.type, filesystemHealthy.type, unlocked.type, stageable.type, redundant.type]
      : [],
    // When a whole node cannot be read, its groups say so.
    events: volume && eventsOf("volume", object.status?.conditions, conditions, recovery),
  };
}

export function volumeOutcome(object: LvmLogicalVolume, report: VolumeReport | undefined): Outcome<LvmLogicalVolume> {
  const seen = report && seenIn(object, report);
  if (!report || seen === "outdated") return {};
  const shared = sharedOutcome(object, report);
  const figures = seen && { actualSize: sizeOf(seen.sizeBytes), contiguous: seen.contiguous || undefined };
  return { ...shared, status: { ...shared.status, ...figures } };
}

function snapshotAnnotations({ cutAt, thinPool }: VolumeStatus): Record<string, string> {
  const time = new Date(Number(cutAt) * 1000);
  return {
    ...(time.getTime() > 0 && { [storageAnnotations.cutAt]: time.toISOString().replace(".000", "") }),
    ...(thinPool && { [storageAnnotations.thinPool]: thinPool }),
  };
}

export function snapshotOutcome(
  object: LvmLogicalVolumeSnapshot,
  report: VolumeReport | undefined,
  nodeName: string | undefined,
): Outcome<LvmLogicalVolumeSnapshot> {
  const seen = report && seenIn(object, report);
  if (!report || seen === "outdated") return {};
  const shared = sharedOutcome(object, report);
  const phase = shared.status?.phase;
  const figures = seen && {
    actualVGNameOnTheNode: seen.vgName,
    size: sizeOf(seen.sizeBytes),
    usedSize: sizeOf(seen.usedBytes),
    // LVM forgets the origin's name when the origin is removed.
    ...(seen.originLvName && { actualLVNameOnTheNode: seen.originLvName }),
  };
  const shown = phase === "Created" || phase === "Failed" ? phase : "Pending";
  const annotations = seen ? { ...shared.annotations, ...snapshotAnnotations(seen) } : shared.annotations;
  return { ...shared, annotations, status: { ...shared.status, ...figures, nodeName, phase: shown } };
}

/** For an object that is for no node. One that was never sent gets no Ready condition, which would pass for an answer. */
export function unplacedOutcome(
  object: VolumeOrSnapshot,
  reason: ReasonOf<typeof ready> & ReasonOf<typeof delivered>,
  message: string,
): SharedOutcome<"Pending"> {
  const unknown = hasFinalizer(object, storageFinalizer) ? [ready.make("Unknown", reason, message)] : [];
  return {
    status: { phase: "Pending", reason: message },
    conditions: [aside(delivered.make(false, reason, message)), ...unknown],
    events: [{ type: "Warning", reason, message }],
  };
}
