import { type Finding, finding } from "../../../api/conditions.ts";
import { storageConditions } from "../../../api/storage-names.ts";
import { someOf } from "../../../api/wording.ts";
import type { DiskStatus, GroupStatus } from "../../../proto/storage-messages.ts";
import type { Disk, Group } from "../lvm/inventory.ts";
import { tagOf } from "../lvm/tags.ts";
import type { View } from "../scanner.ts";
import { type PoolSpace, poolStatus } from "./pool-space.ts";

const metadataWarnsAt = 80;

function diskStatus({ uuid, path, sizeBytes, deviceBytes }: Disk, { devices = [], files }: View): DiskStatus {
  const file = files.find(({ loopDevice }) => path !== "" && loopDevice === path);
  return {
    pvUuid: uuid,
    path,
    blockDevice: devices.find(({ status }) => status.pvUuid === uuid)?.name ?? "",
    sizeBytes: String(sizeBytes),
    deviceBytes: String(deviceBytes),
    fileName: file?.name ?? "",
    filePath: file?.path ?? "",
  };
}

export function groupStatus(group: Group, pools: readonly PoolSpace[], view: View): GroupStatus {
  return {
    uuid: group.uuid,
    vgName: group.name,
    owner: tagOf(group, "group") ?? "",
    sizeBytes: String(group.sizeBytes),
    freeBytes: String(group.freeBytes),
    extentBytes: String(group.extentBytes),
    disks: group.disks.map((disk) => diskStatus(disk, view)),
    thinPools: pools.map(poolStatus),
    dropped: "",
    node: tagOf(group, "node") ?? "",
  };
}

/** Why nothing new can be made in the group. */
export function groupTrouble(group: Group): { reason: string; message: string } | undefined {
  if (group.ambiguous) {
    const message = `several volume groups on the node are named ${group.name}; nothing is written until the other is renamed or hidden`;
    return { reason: "AmbiguousName", message };
  }
  const missing = group.disks.filter((disk) => disk.missing).map(({ uuid }) => uuid);
  if (missing.length === 0) return undefined;
  const lost = group.volumes.filter(({ partial, type }) => partial && type !== "part").map(({ name }) => name);
  const loss = lost.length > 0 ? `, and with it ${lost.length} in LVM: ${someOf(lost, 10)}` : "";
  return {
    reason: "DiskMissing",
    message: `disk ${someOf(missing, 5)} is missing${loss}; put it back, or run nodeward disk replace`,
  };
}

function poolsFinding(pools: readonly PoolSpace[]): Finding {
  const troubled = pools.map(poolStatus).filter(({ message }) => message !== "");
  if (troubled.length === 0)
    return finding(storageConditions.poolsHealthy, true, "Healthy", "all thin pools have room");
  const message = troubled.map((pool) => `thin pool ${pool.name}: ${pool.message}`).join("; ");
  return finding(
    storageConditions.poolsHealthy,
    false,
    troubled.every(({ ready }) => ready) ? "NearlyFull" : "Refusing",
    message,
  );
}

export function healthFindings(group: Group, pools: readonly PoolSpace[]): Finding[] {
  const trouble = groupTrouble(group);
  const { reason, message } = trouble ?? { reason: "Updated", message: "the group was read from LVM" };
  const roomy = group.metadataPercent < metadataWarnsAt;
  const use = `LVM's metadata area is ${Math.floor(group.metadataPercent / 10) * 10}% full or more`;
  return [
    finding(storageConditions.groupReady, !trouble, reason, message),
    roomy
      ? finding(
          storageConditions.metadataSpace,
          true,
          "Enough",
          `LVM's metadata area is under ${metadataWarnsAt}% full`,
        )
      : finding(storageConditions.metadataSpace, false, "NearlyFull", `${use}; when it is full, no volume can be made`),
    ...(pools.length > 0 ? [poolsFinding(pools)] : []),
  ];
}
