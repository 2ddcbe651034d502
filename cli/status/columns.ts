import { findCondition, truncate } from "../../api/conditions.ts";
import { formatDuration } from "../../api/duration.ts";
import type { Agent, Eviction, ServedCondition, Volume, Work } from "../../proto/status-messages.ts";
import type { Columns } from "../table.ts";

const messageLength = 160;
const secondsPer = { d: 86_400, h: 3600, m: 60 };

export function age(since: string, nowMs: number): string {
  const seconds = Math.max(0, (nowMs - Date.parse(since)) / 1000);
  const [unit, length] = Object.entries(secondsPer).find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${Math.floor(seconds / length)}${unit}`;
}

function statusOf(conditions: readonly ServedCondition[], type: string): string {
  const condition = findCondition(conditions, type);
  return condition ? `${condition.status}${condition.outdated ? " (old spec)" : ""}` : "";
}

/** The message of the first of these conditions that has the status given for it. */
function trouble(conditions: readonly ServedCondition[], bad: Record<string, string>): string {
  const found = Object.entries(bad).flatMap(([type, status]) =>
    conditions.filter((each) => each.type === type && each.status === status),
  );
  return truncate(found[0]?.message ?? "", messageLength);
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

function agentNote({ conditions, orphanCount }: Agent): string {
  const orphans = orphanCount > 0 ? `${orphanCount} orphan volume${orphanCount === 1 ? "" : "s"}` : "";
  const problem = trouble(conditions, { WorkNamespaceReady: "False", EvictionsHeld: "True" });
  return [orphans, problem].filter(Boolean).join("; ");
}

export function agentColumns(nowMs: number): Columns<Agent> {
  return {
    NODE: ({ name }) => name,
    CONNECTED: ({ connected }) => (connected ? "yes" : "no"),
    VERSION: ({ version }) => version,
    "WORK NAMESPACE": ({ workNamespace }) => workNamespace,
    "FULLEST FILESYSTEM": fullestFilesystem,
    AGE: ({ createdAt }) => age(createdAt, nowMs),
    NOTE: agentNote,
  };
}

const undelivered = { "nodeward.dev/Delivered": "False" };
const workTrouble = {
  ...undelivered,
  Deleting: "True",
  Applied: "False",
  Available: "False",
  "nodeward.dev/Healthy": "False",
};

export function workColumns(nowMs: number): Columns<Work> {
  return {
    NODE: ({ node, namespace }) => node || `(namespace ${namespace})`,
    WORK: ({ name }) => name,
    MANIFESTS: ({ manifestCount }) => manifestCount,
    APPLIED: ({ conditions }) => statusOf(conditions, "Applied"),
    AVAILABLE: ({ conditions }) => statusOf(conditions, "Available"),
    AGE: ({ createdAt }) => age(createdAt, nowMs),
    NOTE: ({ conditions }) => trouble(conditions, workTrouble),
  };
}

export function volumeColumns(nowMs: number): Columns<Volume> {
  return {
    NODE: ({ node }) => node,
    VOLUME: ({ name }) => name,
    GROUP: ({ volumeGroup }) => volumeGroup,
    TYPE: ({ type }) => type,
    REQUESTED: ({ size }) => size,
    SIZE: ({ actualSize }) => actualSize,
    PHASE: ({ phase, deleting }) => (deleting ? "Deleting" : phase),
    AGE: ({ createdAt }) => age(createdAt, nowMs),
    NOTE: ({ conditions, reason }) => trouble(conditions, undelivered) || truncate(reason, messageLength),
  };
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
