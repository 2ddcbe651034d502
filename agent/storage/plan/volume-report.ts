import type { Finding } from "../../../api/conditions.ts";
import { volumeConditions } from "../../../api/reasons/storage.ts";
import type { VolumeStatus } from "../../../proto/generated/agent.ts";
import { type Report, snapshotKind } from "../../../proto/stream.ts";
import { damageAdvice } from "../../node-volumes.ts";
import { disksUnder, type Group, type Volume } from "../lvm/state.ts";
import { tagOf } from "../lvm/tags.ts";
import { uuidsOf, type VolumeKind, type VolumeReason } from "./decision.ts";
import { usedBytesOf } from "./group-report.ts";
import { describeFailure } from "./repair-plan.ts";
import type { VolumeContext } from "./volume-match.ts";

type VolumePhase = VolumeStatus["phase"];

const unseen = { uuid: "", sizeBytes: "0", contiguous: false, vgName: "", usedBytes: "0", originLvName: "" };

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
  return `disk ${uuidsOf(missing)} under volume ${volume.name} is missing`;
}

function activity({ input, group }: VolumeContext, volume: Volume): Finding {
  const { active } = volumeConditions;
  if (volume.active) return active.make(true, "Active", `the device is /dev/${group.name}/${volume.name}`);
  return input.scan.canActivate
    ? active.make(false, "Inactive", "the agent is activating the volume; its log says why if that fails")
    : active.make(false, "NoDeviceMapper", "the volume is allocated but not active: the node has no device-mapper");
}

function damage({ group }: VolumeContext, volume: Volume): Finding[] {
  if (tagOf(volume, "check") !== "failed") return [];
  const message = damageAdvice(tagOf(volume, "content"), `/dev/${group.name}/${volume.name}`);
  return [volumeConditions.filesystemHealthy.make(false, "FilesystemDamaged", message)];
}

/** For a volume that was read from LVM. `state` is the phase, and the reason and message of the Ready condition. */
export function observedReport(
  context: VolumeContext,
  volume: Volume,
  state: [VolumePhase, VolumeReason, string],
): Report<VolumeKind> {
  const [phase, reason, message] = state;
  const status: VolumeStatus = {
    ...unseen,
    phase,
    uuid: volume.uuid,
    sizeBytes: String(volume.sizeBytes),
    contiguous: volume.contiguous,
    vgName: context.group.name,
    ...(context.item.kind === snapshotKind && { usedBytes: String(usedBytesOf(volume)), originLvName: volume.origin }),
  };
  return {
    state: phase === "Created" ? "Created" : "Pending",
    conditions: [
      volumeConditions.ready.make(phase === "Created", reason, message),
      activity(context, volume),
      ...damage(context, volume),
    ],
    status,
  };
}
