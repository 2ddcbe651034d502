import type { Finding } from "../../../api/conditions.ts";
import { volumeConditions } from "../../../api/reasons/storage.ts";
import type { VolumeStatus } from "../../../proto/generated/agent.ts";
import { type Report, snapshotKind } from "../../../proto/stream.ts";
import { damageAdvice, describeFence, describeKeyFault } from "../../node-volumes.ts";
import { isMirror, mirrorUnder } from "../lvm/mirrors.ts";
import { disksUnder, type Group, type Volume } from "../lvm/state.ts";
import { tagOf } from "../lvm/tags.ts";
import { uuidsOf, type VolumeKind, type VolumeReason } from "./decision.ts";
import { usedBytesOf } from "./group-report.ts";
import { volumeRedundancy } from "./mirror-report.ts";
import { describeFailure } from "./repair-plan.ts";
import { awaitsRecord, hasOnlyStaleLeg } from "./stale-legs.ts";
import type { VolumeContext } from "./volume-match.ts";

type VolumePhase = VolumeStatus["phase"];

const unseen = {
  uuid: "",
  sizeBytes: "0",
  contiguous: false,
  vgName: "",
  usedBytes: "0",
  originLvName: "",
  cutAt: "0",
  thinPool: "",
  incomplete: false,
  fence: "",
  mounted: false,
  content: "",
};

/** For an item that has no volume to show. */
export function reportOf(
  phase: VolumePhase,
  reason: VolumeReason,
  message: string,
  uuid: string = "",
): Report<VolumeKind> {
  return { conditions: [volumeConditions.ready.make(false, reason, message)], status: { ...unseen, phase, uuid } };
}

/** With the UUID, the hub records a volume that was lost before it could be reported as made. */
export function lostReport(why: string, hope: string, uuid: string = ""): Report<VolumeKind> {
  return reportOf("Failed", "Lost", `${why}. ${hope}`, uuid);
}

export function outageReport(
  { wronglyMapped, suspended, failedPools }: VolumeContext,
  volume: Volume,
): Report<VolumeKind> | undefined {
  // The phase stays: this is read from LVM and then from the kernel, and a volume stopped in between looks the same.
  if (wronglyMapped.has(volume)) {
    const message = `volume ${volume.name} is being mapped onto its disk, which has come back as another device`;
    return reportOf("", "Remapping", message, volume.uuid);
  }
  if (suspended.has(volume)) {
    const message = `volume ${volume.name} was left suspended, and its reads and writes wait until the agent has resumed it`;
    return reportOf("", "Suspended", message, volume.uuid);
  }
  const failed = failedPools.get(volume.pool);
  return failed && reportOf("Failed", "ThinPoolFailed", describeFailure(failed), volume.uuid);
}

export function missingDisksOf(group: Group, volume: Volume): string | undefined {
  if (!volume.partial) return undefined;
  const missing = disksUnder(group, volume).filter((disk) => disk.missing);
  const mirror = mirrorUnder(group, volume);
  const stale = mirror && hasOnlyStaleLeg(group, mirror) ? ", and the leg that is left has missed writes" : "";
  return `disk ${uuidsOf(missing)} under volume ${volume.name} is missing${stale}`;
}

function activity({ input, group }: VolumeContext, volume: Volume): Finding {
  const { active } = volumeConditions;
  if (volume.active) return active.make(true, "Active", `the device is /dev/${group.name}/${volume.name}`);
  if (awaitsRecord(group, volume))
    return active.make(false, "Inactive", "its mirror is started once the hub has recorded which leg is missing");
  return input.scan.canActivate
    ? active.make(false, "Inactive", "the agent is activating the volume; its log says why if that fails")
    : active.make(false, "NoDeviceMapper", "the volume is allocated but not active: the node has no device-mapper");
}

function damage({ group }: VolumeContext, volume: Volume): Finding[] {
  if (tagOf(volume, "check") !== "failed") return [];
  const message = damageAdvice(tagOf(volume, "content"), `/dev/${group.name}/${volume.name}`);
  return [volumeConditions.filesystemHealthy.make(false, "FilesystemDamaged", message)];
}

function locking(volume: Volume): Finding[] {
  const fault = tagOf(volume, "key");
  if (fault !== "missing" && fault !== "wrong") return [];
  return [
    volumeConditions.unlocked.make(false, fault === "wrong" ? "WrongKey" : "KeyMissing", describeKeyFault(fault)),
  ];
}

function fencing(volume: Volume): Finding[] {
  const fence = tagOf(volume, "fence");
  if (fence === undefined) return [];
  const [reason, state] = volume.open ? (["Fencing", "still open"] as const) : (["Fenced", "closed"] as const);
  return [volumeConditions.stageable.make(false, reason, `${describeFence(volume.name, fence)}; it is ${state}`)];
}

function snapshotFigures({ group }: VolumeContext, volume: Volume): Partial<VolumeStatus> {
  if (volume.type === "thin")
    return { usedBytes: String(usedBytesOf(volume)), originLvName: volume.origin, cutAt: String(volume.createdAt) };
  const [sourceUuid, cutAt = ""] = [tagOf(volume, "copyOf"), tagOf(volume, "cutAt")];
  const originLvName = group.volumes.find(({ uuid }) => uuid === sourceUuid)?.name ?? "";
  return { usedBytes: String(volume.sizeBytes), originLvName, cutAt: /^\d{1,11}$/.test(cutAt) ? cutAt : "0" };
}

/** For a volume that was read from LVM. `state` is the phase, and the reason and message of the Ready condition. */
export function observedReport(
  context: VolumeContext,
  volume: Volume,
  state: [VolumePhase, VolumeReason, string],
): Report<VolumeKind> {
  const [phase, reason, message] = state;
  const incomplete = tagOf(volume, "incomplete") !== undefined;
  const status: VolumeStatus = {
    ...unseen,
    phase,
    uuid: volume.uuid,
    sizeBytes: String(volume.sizeBytes),
    contiguous: volume.contiguous,
    vgName: context.group.name,
    thinPool: volume.pool,
    incomplete,
    fence: tagOf(volume, "fence") ?? "",
    mounted: !incomplete && tagOf(volume, "unpublished") === undefined,
    content: tagOf(volume, "content") ?? "",
    ...(isMirror(volume) && { mirrored: true }),
    ...(context.item.kind === snapshotKind && snapshotFigures(context, volume)),
  };
  return {
    state: phase === "Created" ? "Created" : "Pending",
    conditions: [
      volumeConditions.ready.make(phase === "Created", reason, message),
      activity(context, volume),
      ...damage(context, volume),
      ...locking(volume),
      ...fencing(volume),
      ...volumeRedundancy(context, volume),
    ],
    status,
  };
}
