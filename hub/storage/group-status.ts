import type { Finding } from "../../api/conditions.ts";
import type { LvmVolumeGroup, LvmVolumeGroupStatus } from "../../api/kinds/lvm-volume-group.ts";
import { mirrorAnnotations, untrackedRoom } from "../../api/mirrors.ts";
import { isDeleting } from "../../api/object.ts";
import { formatQuantity } from "../../api/quantity.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { groupConditions } from "../../api/reasons/storage.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { eventsOf } from "../../diagnosis/events.ts";
import type { Outcome } from "../../kube/controller.ts";
import type { EventNote } from "../../kube/events.ts";
import type { GroupStatus, GroupStatusDisk } from "../../proto/generated/agent.ts";
import type { groupKind, Observed } from "../../proto/stream.ts";

type GroupNode = NonNullable<LvmVolumeGroupStatus["nodes"]>[number];

const { applied, vgReady, agentReady, poolsHealthy, metadataSpace, redundant, ready } = groupConditions;

export function sizeOf(bytes: string | bigint): string {
  return formatQuantity(BigInt(bytes));
}

/** Undefined until one is recorded. */
export function uuidOf({ metadata, status }: LvmVolumeGroup): string | undefined {
  return (metadata.annotations?.[storageAnnotations.uuid] ?? status?.vgUUID) || undefined;
}

/** LVM knows only the UUID of a missing disk, so its name is carried over from the earlier status. */
function nodeOf(
  name: string,
  disks: readonly GroupStatusDisk[],
  { devices = [], fileDevices = [] }: Partial<GroupNode> = {},
): GroupNode {
  const fileOf = ({ fileName, filePath, pvUuid }: GroupStatusDisk): { name: string } | undefined =>
    fileName ? { name: fileName, ...(filePath && { filePath }) } : fileDevices.find(({ pvUUID }) => pvUUID === pvUuid);
  return {
    name,
    devices: disks
      .filter((disk) => !fileOf(disk))
      .map(({ blockDevice, pvUuid, path, sizeBytes, deviceBytes }) => ({
        blockDevice: blockDevice || (devices.find(({ pvUUID }) => pvUUID === pvUuid)?.blockDevice ?? ""),
        pvUUID: pvUuid,
        path,
        pvSize: sizeOf(sizeBytes),
        devSize: sizeOf(deviceBytes),
      })),
    fileDevices: disks.flatMap((disk) => {
      const file = fileOf(disk);
      return file ? [{ ...file, pvUUID: disk.pvUuid, loopDevice: disk.path, size: sizeOf(disk.deviceBytes) }] : [];
    }),
  };
}

function figuresOf(group: LvmVolumeGroup, seen: GroupStatus): LvmVolumeGroupStatus {
  return {
    vgUUID: seen.uuid,
    vgSize: sizeOf(seen.sizeBytes),
    vgFree: sizeOf(seen.freeBytes),
    allocatedSize: sizeOf(BigInt(seen.sizeBytes) - BigInt(seen.freeBytes)),
    extentSize: sizeOf(seen.extentBytes),
    thinPoolReady: `${seen.thinPools.filter(({ ready }) => ready).length}/${seen.thinPools.length}`,
    thinPools: seen.thinPools.map(({ name, allocationLimit, ready, message, ...pool }) => ({
      name,
      allocationLimit,
      ready,
      message,
      actualSize: sizeOf(pool.sizeBytes),
      usedSize: sizeOf(pool.usedBytes),
      allocatedSize: sizeOf(pool.allocatedBytes),
      availableSpace: sizeOf(pool.availableBytes),
    })),
    nodes: [nodeOf(group.spec.local.nodeName, seen.disks, group.status?.nodes?.[0])],
  };
}

/** A spec that cannot be applied in full leaves the group Ready: what it has, it still serves. */
function summaryOf(group: LvmVolumeGroup, known: readonly Finding[]): [LvmVolumeGroupStatus["phase"], Finding] {
  const notReady = (reason: ReasonOf<typeof ready>, message: string): Finding => ready.make(false, reason, message);
  if (isDeleting(group)) return ["Terminating", notReady("Terminating", "the object is being deleted")];
  const health = vgReady.find(known);
  if (!health) return ["Pending", notReady("Pending", "waiting for the node's agent to read the group")];
  const configuration = applied.find(known) ?? health;
  // Whoever waits for a new group to be Ready expects its pools.
  const building = configuration.reason === "Updating" && (group.status?.phase ?? "Pending") === "Pending";
  if (building || health.reason === "NotCreated") return ["Pending", notReady("Pending", configuration.message)];
  const bad = [agentReady.find(known), health].find((each) => each?.status !== "True");
  if (bad) return ["NotReady", notReady("InvalidConditionStates", `${bad.reason}: ${bad.message}`)];
  return ["Ready", ready.make(true, "ValidConditionStates", "the group takes volumes")];
}

/** A report about another group than the recorded one is out of date, unless the user gave that one up. */
function isCurrent(group: LvmVolumeGroup, { status: seen }: Observed<typeof groupKind>): boolean {
  const recorded = uuidOf(group);
  return !seen || recorded === undefined || recorded === seen.uuid || seen.dropped.split(",").includes(recorded);
}

function mirrorRecordOf(seen: GroupStatus, tracksRoom: boolean): Record<string, string | null> {
  const { thinPools, mirrorRoomBytes, staleDisks } = seen;
  const room = mirrorRoomBytes && (tracksRoom ? sizeOf(mirrorRoomBytes) : untrackedRoom);
  return {
    [mirrorAnnotations.room]: room || null,
    [mirrorAnnotations.mirroredPools]: mirroredPoolsIn(thinPools) || null,
    // A report that says nothing of them must not clear the record.
    ...(typeof staleDisks === "string" && { [mirrorAnnotations.staleDisks]: staleDisks || null }),
  };
}

/**
 * For a group that is new to the hub, as after a disaster. If it lacks a disk, the lost record may have named any of the
 * others. The agent takes each off again whose legs it sees to be current.
 */
export function firstStaleRecordOf({ disks }: GroupStatus): Record<string, string> {
  const present = disks.flatMap(({ path, pvUuid }) => (path === "" ? [] : [pvUuid]));
  return present.length < disks.length && present.length > 0
    ? { [mirrorAnnotations.staleDisks]: present.join(",") }
    : {};
}

export function mirroredPoolsIn(thinPools: GroupStatus["thinPools"]): string {
  return thinPools.flatMap(({ name, mirrored }) => (mirrored ? [name] : [])).join(",");
}

function annotationsOf(group: LvmVolumeGroup, seen: GroupStatus, tracksRoom: boolean): Record<string, string | null> {
  const done = group.metadata.annotations?.[storageAnnotations.dropDisks] === seen.dropped;
  const poolMetadata = seen.thinPools.map(({ name, metadataBytes }) => `${name}=${sizeOf(metadataBytes)}`).join(",");
  return {
    [storageAnnotations.uuid]: seen.uuid,
    [storageAnnotations.poolMetadata]: poolMetadata || null,
    ...mirrorRecordOf(seen, tracksRoom),
    ...(uuidOf(group) === undefined && firstStaleRecordOf(seen)),
    ...(done && { [storageAnnotations.dropDisks]: null }),
  };
}

function growthEvents({ metadata, status }: LvmVolumeGroup, seen: GroupStatus): EventNote[] {
  const recorded = metadata.annotations?.[storageAnnotations.poolMetadata]?.split(",") ?? [];
  const metadataSizes = new Map(recorded.map((entry) => entry.split("=") as [string, string]));
  const growth = (what: string, from: string | number | undefined, toBytes: string): EventNote[] =>
    // An agent that has yet to be upgraded reports no metadata.
    [undefined, "0", sizeOf(toBytes)].includes(from?.toString()) || toBytes === "0"
      ? []
      : [{ type: "Normal", reason: "ThinPoolGrown", message: `${what} has grown from ${from} to ${sizeOf(toBytes)}` }];
  return seen.thinPools.flatMap(({ name, sizeBytes, metadataBytes }) => [
    ...growth(`thin pool ${name}`, status?.thinPools?.find((pool) => pool.name === name)?.actualSize, sizeBytes),
    ...growth(`the metadata of thin pool ${name}`, metadataSizes.get(name), metadataBytes),
  ]);
}

function summary(group: LvmVolumeGroup, reported: readonly Finding[], connected: boolean): Outcome<LvmVolumeGroup> {
  const agent = connected
    ? agentReady.make(true, "Connected", "the node's agent is connected")
    : agentReady.make(false, "AgentDisconnected", `the agent of node ${group.spec.local.nodeName} is not connected`);
  const known = [agent, ...reported, ...(group.status?.conditions ?? [])];
  const [phase, readiness] = summaryOf(group, known);
  return {
    status: { phase, configurationApplied: applied.find(known)?.status },
    conditions: [...reported, agent, readiness],
    events: eventsOf("group", group.status?.conditions, reported),
  };
}

/** What was last seen of pools and mirrors stands while LVM cannot be read, but not once the disks are all gone. */
function outdatedBy({ status, conditions }: Observed<typeof groupKind>): string[] | undefined {
  const isGone = vgReady.find(conditions)?.reason === "VGNotFound";
  return status || isGone ? [poolsHealthy.type, metadataSpace.type, redundant.type] : undefined;
}

export function groupOutcome(
  group: LvmVolumeGroup,
  report: Observed<typeof groupKind> | undefined,
  connected: boolean,
  mirrorsAreUsed: boolean,
): Outcome<LvmVolumeGroup> {
  if (!report || !isCurrent(group, report)) {
    // Conditions carry the generation, so none is written for a spec that the agent is about to answer.
    return connected && !isDeleting(group) ? {} : summary(group, [], connected);
  }
  const { status, ...outcome } = summary(group, report.conditions, connected);
  const { status: seen } = report;
  return {
    ...outcome,
    events: [...(outcome.events ?? []), ...(seen ? growthEvents(group, seen) : [])],
    annotations: seen && annotationsOf(group, seen, mirrorsAreUsed),
    status: { ...status, ...(seen && figuresOf(group, seen)), observedGeneration: group.metadata.generation },
    removeConditions: outdatedBy(report),
  };
}
