import { field, isJsonMap } from "./json.ts";
import type { NodeMaintenance } from "./kinds/node-maintenance.ts";
import { labelValueFor } from "./names.ts";
import type { KubeObject } from "./object.ts";

/** What the hub, its rollouts and the command line agree on about reboots. All of it is stored in users' clusters. */

/** A request of this requestor, in the hub's namespace, has its node rebooted once it is drained. */
export const rebootRequestor = "reboot.nodeward.dev";

export const defaultRebootFile = "/var/run/reboot-required";
export const defaultRebootTimeout = "20m";

export const rebootAnnotations = {
  /** On a request that the hub made: the MaintenancePolicy that asked for it. */
  policy: "nodeward.dev/reboot-policy",
  /** On a request for a reboot: the node's boot ID when it was first admitted. A restore keeps it. */
  admittedIn: "nodeward.dev/admitted-in-boot",
  /** On a rollout's request: a token, a colon and a path. The node is rebooted if it has that file. */
  ifExists: "nodeward.dev/reboot-if-exists",
  /** The hub's answer where it has not: the same value. */
  notNeeded: "nodeward.dev/reboot-not-needed",
  /** On a Node: a `RebootRecord`, from just before the order until the node and its pinned pods are back. */
  record: "nodeward.dev/reboot",
  /**
   * On a Node: the files that were still there after its last reboot, each with the time of its last change,
   * and that reboot's `backAt` and `repeats`.
   */
  survivors: "nodeward.dev/rebooted-for",
} as const;

export interface RebootRecord {
  /** The `rebootIdOf` the request. */
  request: string;
  /** Before the reboot. */
  bootID: string;
  orderedAt: string;
  deadline: string;
  /** The claims whose pods can run only on this node. */
  pinned: string[];
  /** How many reboots in a row, this one included, were for a file that came soon after the one before. */
  repeats?: number;
  /** When the node was seen Ready with another boot ID. */
  backAt?: string;
}

export function rebootRequestName(node: string): string {
  return `${labelValueFor(node)}.${rebootRequestor}`;
}

export function isRebootRequest({ spec }: NodeMaintenance): boolean {
  return spec.requestorID === rebootRequestor;
}

/** Stands for one reboot. A rollout may ask for several under one request. */
export function rebootIdOf({ metadata: { uid, annotations } }: NodeMaintenance): string {
  return [uid, annotations?.[rebootAnnotations.ifExists]].filter(Boolean).join("/");
}

function jsonOn(node: KubeObject | undefined, annotation: string): unknown {
  const text = node?.metadata.annotations?.[annotation];
  try {
    return text && JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** One that cannot be read counts as none. */
export function rebootRecordOn(node: KubeObject | undefined): RebootRecord | undefined {
  const record = jsonOn(node, rebootAnnotations.record);
  if (!isJsonMap(record) || !Array.isArray(record.pinned)) return undefined;
  const isWhole = ["request", "bootID", "orderedAt", "deadline"].every((key) => typeof record[key] === "string");
  return isWhole ? (record as unknown as RebootRecord) : undefined;
}

/** A file that comes this soon after a reboot may be one that each boot makes. */
const soonAfterMs = 3_600_000;
const maxRepeats = 2;

/** The `repeats` of a reboot for a file of this age. */
export function repeatsFor(node: KubeObject, changedAt: string | undefined): number {
  const last = jsonOn(node, rebootAnnotations.survivors);
  const isSoon = Date.parse(String(changedAt)) < Date.parse(String(field(last, "backAt"))) + soonAfterMs;
  return isSoon ? Number(field(last, "repeats")) + 1 : 0;
}

/** Whether the node has been rebooted with this very file in place, or keeps making it, and would gain nothing. */
export function hasSurvived(node: KubeObject, path: string, changedAt: string): boolean {
  return (
    field(jsonOn(node, rebootAnnotations.survivors), path) === changedAt || repeatsFor(node, changedAt) > maxRepeats
  );
}
