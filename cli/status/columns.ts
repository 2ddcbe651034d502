import { truncate } from "../../api/conditions.ts";
import { formatDuration } from "../../api/duration.ts";
import { maintenanceConditions, nodeConditions, poolConditions, rolloutConditions } from "../../api/reasons/nodes.ts";
import type { ConditionType } from "../../api/reasons/reasons.ts";
import { workConditions } from "../../api/reasons/works.ts";
import { counted } from "../../api/wording.ts";
import { type Capacity, type Fill, fillOf, percentOf } from "../../diagnosis/capacity.ts";
import { troublesOf } from "../../diagnosis/diagnosis.ts";
import { isRetired } from "../../diagnosis/nodes.ts";
import type { Problem } from "../../diagnosis/problems.ts";
import type { JudgedKind } from "../../diagnosis/rules.ts";
import type {
  Agent,
  Eviction,
  Group,
  Maintenance,
  Node,
  Pool,
  Rollout,
  Condition as ServedCondition,
  Snapshot,
  Volume,
  Work,
} from "../../proto/generated/status.ts";
import type { Columns } from "../table.ts";

const messageLength = 160;
const secondsPer = { d: 86_400, h: 3600, m: 60 };

export function age(since: string, nowMs: number): string {
  if (!since) return "";
  const seconds = Math.max(0, (nowMs - Date.parse(since)) / 1000);
  const [unit, length] = Object.entries(secondsPer).find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${Math.floor(seconds / length)}${unit}`;
}

export function bar(fill: Fill, width = 20): string {
  const percent = percentOf(fill);
  const filled = "#".repeat(Math.min(width, Math.round((percent * width) / 100)));
  return `[${filled.padEnd(width, "-")}] ${String(percent).padStart(3)}%`;
}

/** To about three digits. */
export function roughSize(bytes: bigint): string {
  const units = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
  const power = Math.max(
    0,
    units.findLastIndex((_, at) => bytes >= 1024n ** BigInt(at)),
  );
  const amount = Number(bytes) / 1024 ** power;
  return `${Number(amount.toFixed(amount < 100 ? 1 : 0))}${units[power]}`;
}

function statusOf(conditions: readonly ServedCondition[], type: ConditionType): string {
  const condition = type.find(conditions);
  return condition ? `${condition.status}${condition.outdated ? " (old spec)" : ""}` : "";
}

export function noteOf(kind: JudgedKind, conditions: readonly ServedCondition[]): string {
  return truncate(troublesOf(kind, conditions)[0]?.message ?? "", messageLength);
}

export function problemColumns(nowMs: number, isWide: boolean): Columns<Problem & { alike?: number }> {
  return {
    LEVEL: ({ severity }) => severity,
    OBJECT: ({ object, alike }) => `${object}${alike ? ` and ${alike} more` : ""}`,
    ...(isWide && { NODE: ({ node }) => node }),
    REASON: ({ reason }) => reason,
    FOR: ({ since }) => age(since, nowMs),
    MESSAGE: ({ message }) => (isWide ? message : truncate(message, messageLength)),
  };
}

/** As df has it: of the space that ordinary users can have. */
function fullestFilesystem({ filesystems, filesystemsUnknown }: Agent): string {
  if (filesystemsUnknown) return "unknown";
  const shares = filesystems.map(({ mountPoint, usedBytes, availableBytes }) => ({
    mountPoint,
    percent: Math.ceil((100 * Number(usedBytes)) / (Number(usedBytes) + Number(availableBytes) || 1)),
  }));
  const [fullest] = shares.sort((left, right) => right.percent - left.percent);
  return fullest ? `${fullest.percent}% ${fullest.mountPoint}` : "";
}

function agentNote({ conditions, orphanCount, desiredState }: Agent): string {
  const retirement = desiredState === "Delete" && (isRetired({ conditions }) ? "retired" : "retiring");
  const beside = conditions.filter(({ type }) => type !== nodeConditions.connected.type);
  return [retirement, orphanCount > 0 && counted(orphanCount, "orphan volume"), noteOf("node", beside)]
    .filter(Boolean)
    .join("; ");
}

function nodeState(node: Node | undefined): string {
  const readiness = node?.ready && (node.ready === "True" ? "Ready" : "NotReady");
  return [readiness, node?.unschedulable && "cordoned"].filter(Boolean).join(",");
}

/** The Nodes are given for the wide form. */
export function agentColumns(nowMs: number, nodes?: ReadonlyMap<string, Node>): Columns<Agent> {
  return {
    NODE: ({ name }) => name,
    CONNECTED: ({ connected }) => (connected ? "yes" : "no"),
    VERSION: ({ version }) => version,
    "WORK NAMESPACE": ({ workNamespace }) => workNamespace,
    ...(nodes && { POOL: ({ pool }) => pool, STATE: ({ name }) => nodeState(nodes.get(name)) }),
    "FULLEST FILESYSTEM": fullestFilesystem,
    AGE: ({ createdAt }) => age(createdAt, nowMs),
    NOTE: agentNote,
  };
}

export const capacityColumns: Columns<Capacity> = {
  "GROUP/THIN POOL": ({ name }) => name,
  NODES: ({ count }) => count,
  USE: (capacity) => bar(capacity),
  USED: ({ usedBytes }) => roughSize(usedBytes),
  SIZE: ({ sizeBytes }) => roughSize(sizeBytes),
  FULLEST: ({ fullest }) => `${percentOf(fullest)}% ${fullest.node}`,
};

export function groupColumns(nowMs: number): Columns<Group> {
  return {
    NODE: ({ node }) => node,
    GROUP: ({ name }) => name,
    ALLOCATED: (group) => (group.sizeBytes === "0" ? "" : bar(fillOf(group))),
    SIZE: ({ sizeBytes }) => (sizeBytes === "0" ? "" : roughSize(BigInt(sizeBytes))),
    PHASE: ({ phase }) => phase,
    AGE: ({ createdAt }) => age(createdAt, nowMs),
    NOTE: ({ conditions }) => noteOf("group", conditions),
  };
}

export function workColumns(nowMs: number, isWide: boolean): Columns<Work> {
  return {
    NODE: ({ node, namespace }) => node || `(namespace ${namespace})`,
    WORK: ({ name }) => name,
    MANIFESTS: ({ manifestCount }) => manifestCount,
    APPLIED: ({ conditions }) => statusOf(conditions, workConditions.applied),
    AVAILABLE: ({ conditions }) => statusOf(conditions, workConditions.available),
    ...(isWide && {
      HEALTHY: ({ conditions }) => statusOf(conditions, workConditions.healthy),
      ROLLOUT: ({ rollout }) => rollout,
    }),
    AGE: ({ createdAt }) => age(createdAt, nowMs),
    NOTE: ({ conditions }) => noteOf("work", conditions),
  };
}

function claimOf(volume: Volume | undefined): string | undefined {
  return volume?.released ? `${volume.claim} (released)` : volume?.claim;
}

export function volumeColumns(nowMs: number): Columns<Volume> {
  return {
    NODE: ({ node }) => node,
    CLAIM: claimOf,
    VOLUME: ({ name }) => name,
    GROUP: ({ volumeGroup }) => volumeGroup,
    TYPE: ({ type }) => type,
    REQUESTED: ({ size }) => size,
    SIZE: ({ actualSize }) => actualSize,
    PHASE: ({ phase, deleting }) => (deleting ? "Deleting" : phase),
    AGE: ({ createdAt }) => age(createdAt, nowMs),
    NOTE: ({ conditions, reason }) => noteOf("volume", conditions) || truncate(reason, messageLength),
  };
}

export function snapshotColumns(nowMs: number, volumes: readonly Volume[]): Columns<Snapshot> {
  const byName = new Map(volumes.map((volume) => [volume.name, volume]));
  return {
    NODE: ({ node }) => node,
    SNAPSHOT: ({ name }) => name,
    CLAIM: ({ volume }) => claimOf(byName.get(volume)),
    VOLUME: ({ volume }) => volume,
    PHASE: ({ phase, deleting }) => (deleting ? "Deleting" : phase),
    AGE: ({ createdAt }) => age(createdAt, nowMs),
    NOTE: ({ conditions }) => noteOf("snapshot", conditions),
  };
}

export const poolColumns: Columns<Pool> = {
  POOL: ({ name }) => name,
  STATE: ({ conditions }) => poolConditions.running.find(conditions)?.reason,
  "READY NODES": ({ nodes, readyNodes }) => `${readyNodes}/${nodes}`,
  "READY GROUPS": ({ volumeGroups, readyVolumeGroups }) => `${readyVolumeGroups}/${volumeGroups}`,
  NOTE: ({ conditions }) => noteOf("pool", conditions),
};

export function rolloutState({ conditions, deleting }: Rollout): string {
  return deleting ? "Deleting" : (rolloutConditions.rolledOut.find(conditions)?.reason ?? "Pending");
}

export function rolloutColumns(nowMs: number): Columns<Rollout> {
  return {
    ROLLOUT: ({ name }) => name,
    STATE: rolloutState,
    PROGRESS: ({ succeeded, total }) => bar({ usedBytes: BigInt(succeeded), sizeBytes: BigInt(total) }, 10),
    DONE: ({ succeeded, total }) => `${succeeded}/${total}`,
    "IN FLIGHT": ({ inFlight }) => inFlight,
    FAILED: ({ failed }) => failed,
    AGE: ({ createdAt }) => age(createdAt, nowMs),
  };
}

export function maintenanceColumns(nowMs: number): Columns<Maintenance> {
  return {
    NODE: ({ node }) => node,
    REQUEST: ({ namespace, name }) => `${namespace}/${name}`,
    REQUESTORS: ({ requestorId, additionalRequestors }) => [requestorId, ...additionalRequestors].join(","),
    PHASE: ({ phase, deleting }) => (deleting ? `${phase} (finishing)` : phase),
    AGE: ({ createdAt }) => age(createdAt, nowMs),
    REASON: ({ reason, urgent }) => [urgent && "urgent", truncate(reason, 40)].filter(Boolean).join(": "),
    NOTE: ({ conditions }) => maintenanceConditions.ready.find(conditions)?.message,
  };
}

export function queuedLast(left: Maintenance, right: Maintenance): number {
  const isQueued = ({ phase }: Maintenance): number => Number(phase === "Pending");
  return isQueued(left) - isQueued(right) || left.createdAt.localeCompare(right.createdAt);
}

export function soonestFirst(left: Eviction, right: Eviction): number {
  return left.deadline.localeCompare(right.deadline);
}

function due(deadline: string, nowMs: number): string {
  const leftMs = Date.parse(deadline) - nowMs;
  if (Number.isNaN(leftMs)) return "";
  return leftMs > 0 ? `in ${formatDuration(Math.max(1000, leftMs))}` : "now";
}

export function evictionColumns(nowMs: number): Columns<Eviction> {
  return {
    NODE: ({ node }) => node,
    WORK: ({ work }) => work,
    REASON: ({ reason }) => reason,
    DUE: ({ deadline }) => due(deadline, nowMs),
    DELETES: ({ deletesObjects }) => (deletesObjects ? "objects" : "the record only"),
    HELD: ({ held }) => (held ? "yes" : "no"),
    NOTE: ({ message }) => truncate(message, messageLength),
  };
}
