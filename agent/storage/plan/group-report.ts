import type { Finding } from "../../../api/conditions.ts";
import { percentOf, roundDown } from "../../../api/quantity.ts";
import { groupConditions } from "../../../api/reasons/storage.ts";
import { defaultAllocationLimit } from "../../../api/storage-names.ts";
import { poolRefusesAt, poolWarnsAt } from "../../../api/thin-pools.ts";
import { someOf } from "../../../api/wording.ts";
import type {
  GroupSpecThinPool,
  GroupStatus,
  GroupStatusDisk,
  GroupStatusThinPool,
} from "../../../proto/generated/agent.ts";
import { isMirror } from "../lvm/mirrors.ts";
import { type Disk, type Group, poolsOf, type Volume } from "../lvm/state.ts";
import { tagOf } from "../lvm/tags.ts";
import type { Scan } from "../scanner.ts";
import { pairForNew } from "./mirror-space.ts";

export interface PoolSpace {
  pool: Volume;
  allocationLimit: string;
  /** What the sizes of its volumes may add up to. */
  limitBytes: bigint;
  allocatedBytes: bigint;
  availableBytes: bigint;
  /** Why it takes no new volumes. */
  refusal?: string;
  warning?: string;
}

/** Names only the threshold, so that the status is not written again for each percent. */
export function fullness({ dataPercent, metadataPercent }: Volume, threshold: number): string | undefined {
  const full = [dataPercent >= threshold && "data", metadataPercent >= threshold && "metadata"].filter(Boolean);
  return full.length > 0 ? `its ${full.join(" and ")} space is at least ${threshold}% full` : undefined;
}

export function refusalOf(pool: Volume): string | undefined {
  if (pool.partial) return "a disk under it is missing";
  return fullness(pool, poolRefusesAt) ?? (pool.health ? `LVM reports it as ${pool.health}` : undefined);
}

/** What is there only for a while is held to the pool's real room, or a volume of half its pool could have no backup. */
function isCounted(volume: Volume): boolean {
  return tagOf(volume, "temporary") === undefined && tagOf(volume, "uncounted") === undefined;
}

export function poolSpaces(group: Group, specs: readonly GroupSpecThinPool[]): PoolSpace[] {
  return poolsOf(group).map((pool) => {
    const wanted = specs.find(({ name }) => name === pool.name)?.allocationLimit;
    const allocationLimit = wanted && percentOf(wanted) !== undefined ? wanted : defaultAllocationLimit;
    const limitBytes = roundDown((pool.sizeBytes * (percentOf(allocationLimit) ?? 0n)) / 100n, group.extentBytes);
    const allocatedBytes = group.volumes.reduce(
      (sum, each) => sum + (each.pool === pool.name && isCounted(each) ? each.sizeBytes : 0n),
      0n,
    );
    const availableBytes = limitBytes > allocatedBytes ? limitBytes - allocatedBytes : 0n;
    const state = { refusal: refusalOf(pool), warning: fullness(pool, poolWarnsAt) };
    return { pool, allocationLimit, limitBytes, allocatedBytes, availableBytes, ...state };
  });
}

/** In operations of one percent, so that writes to a volume do not become writes to the API server. */
export function usedBytesOf({ sizeBytes, dataPercent }: Volume): bigint {
  return roundDown((sizeBytes * BigInt(Math.floor(dataPercent))) / 100n, 1024n);
}

function poolStatus({ pool, refusal, warning, ...space }: PoolSpace): GroupStatusThinPool {
  return {
    name: pool.name,
    sizeBytes: String(pool.sizeBytes),
    usedBytes: String(usedBytesOf(pool)),
    metadataBytes: String(pool.metadataBytes),
    allocatedBytes: String(space.allocatedBytes),
    availableBytes: String(refusal ? 0n : space.availableBytes),
    allocationLimit: space.allocationLimit,
    ready: refusal === undefined,
    message: refusal ? `${refusal}, so it takes no new volumes` : (warning ?? ""),
    ...(isMirror(pool) && { mirrored: true }),
  };
}

const { vgReady, poolsHealthy, metadataSpace } = groupConditions;
const metadataWarnsAt = 80;

function diskStatus({ uuid, path, sizeBytes, deviceBytes }: Disk, { devices = [], files }: Scan): GroupStatusDisk {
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

export function groupStatus(group: Group, pools: readonly PoolSpace[], scan: Scan): GroupStatus {
  const pair = pairForNew(group);
  return {
    uuid: group.uuid,
    vgName: group.name,
    owner: tagOf(group, "group") ?? "",
    sizeBytes: String(group.sizeBytes),
    freeBytes: String(group.freeBytes),
    extentBytes: String(group.extentBytes),
    disks: group.disks.map((disk) => diskStatus(disk, scan)),
    thinPools: pools.map(poolStatus),
    dropped: "",
    node: tagOf(group, "node") ?? "",
    ...(pair && { mirrorRoomBytes: String(pair.bytes) }),
  };
}

/** People know a volume by its claim. */
export function claimOrName(volume: Volume): string {
  const claim = tagOf(volume, "claim");
  return claim ? `claim ${claim}` : volume.name;
}

/** The command goes by the group's object, which the tag names. */
export function replaceCommand(group: Group): string {
  return `nodeward disk replace ${tagOf(group, "group") ?? group.name}`;
}

/** Why nothing new can be made in the group. */
export function groupTrouble(group: Group): { reason: "AmbiguousName" | "DiskMissing"; message: string } | undefined {
  if (group.ambiguous) {
    const message = `several volume groups on the node are named ${group.name}; nothing is written until the other is renamed or hidden`;
    return { reason: "AmbiguousName", message };
  }
  const missing = group.disks.filter((disk) => disk.missing).map(({ uuid }) => uuid);
  if (missing.length === 0) return undefined;
  const lost = group.volumes.filter(({ partial, type }) => partial && type !== "part").map(claimOrName);
  const loss = lost.length > 0 ? `, and with it ${lost.length} in LVM: ${someOf(lost, 10)}` : "";
  return {
    reason: "DiskMissing",
    message: `disk ${someOf(missing, 5)} is missing${loss}; put it back, or run: ${replaceCommand(group)}`,
  };
}

function poolsFinding(pools: readonly PoolSpace[]): Finding {
  const troubled = pools.map(poolStatus).filter(({ message }) => message !== "");
  if (troubled.length === 0) return poolsHealthy.make(true, "Healthy", "all thin pools have room");
  const message = troubled.map((pool) => `thin pool ${pool.name}: ${pool.message}`).join("; ");
  return poolsHealthy.make(false, troubled.every(({ ready }) => ready) ? "NearlyFull" : "Refusing", message);
}

export function healthFindings(group: Group, pools: readonly PoolSpace[]): Finding[] {
  const trouble = groupTrouble(group);
  const { reason, message } = trouble ?? { reason: "Updated" as const, message: "the group was read from LVM" };
  const use = `LVM's metadata area is ${Math.floor(group.metadataPercent / 10) * 10}% full or more`;
  return [
    vgReady.make(!trouble, reason, message),
    group.metadataPercent < metadataWarnsAt
      ? metadataSpace.make(true, "Enough", `LVM's metadata area is under ${metadataWarnsAt}% full`)
      : metadataSpace.make(false, "NearlyFull", `${use}; when it is full, no volume can be made`),
    ...(pools.length > 0 ? [poolsFinding(pools)] : []),
  ];
}
