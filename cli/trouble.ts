import { apiAccessCondition } from "../api/api-access.ts";
import { volumeHealthyCondition, waitingCondition } from "../api/claim-names.ts";
import { type Condition, type Finding, isTrue } from "../api/conditions.ts";
import { dataKeptCondition } from "../api/holds-data.ts";
import { maintenanceConditions as maintenance } from "../api/maintenance.ts";
import { conditionTypes } from "../api/names.ts";
import { poolConditions as pool } from "../api/pool-names.ts";
import { retirementConditions as retirement } from "../api/retirement.ts";
import { rolledOut } from "../api/rollout.ts";
import { storageConditions as storage } from "../api/storage-names.ts";

/** What each kind's conditions say is amiss. `status`, `why` and `doctor` judge alike by it. */

/** A `wait` should pass by itself, and soon. What is `intended` was asked for, or may rightly take any time. */
export type Gravity = "error" | "warning" | "wait" | "intended";

export interface Trouble {
  /** The condition that says so, where one does. */
  type?: string;
  gravity: Gravity;
  reason: string;
  message: string;
  /** RFC 3339. Absent or empty if it is not known. */
  since?: string;
}

type Rule = [type: string, well: "True" | "False", gravity?: Gravity];

const delivered: Rule = [conditionTypes.delivered, "True"];
const guarded: Rule = ["nodeward.dev/Guarded", "True", "warning"];
const volume: Rule[] = [
  delivered,
  ["Ready", "True"],
  [storage.filesystemHealthy, "True"],
  [storage.sizeApplied, "True", "warning"],
  guarded,
];

/** A cause comes before what follows from it. */
const rules = {
  node: [
    [retirement.nodeDeleted, "False", "warning"],
    ["Connected", "True"],
    [apiAccessCondition, "True"],
    ["EvictionsHeld", "False"],
    [storage.storageReady, "True"],
    ["WorkNamespaceReady", "True"],
    [retirement.retired, "True", "wait"],
    ["FilesystemsKnown", "True", "warning"],
    [dataKeptCondition, "False", "warning"],
  ],
  work: [
    delivered,
    ["Deleting", "False", "wait"],
    ["Applied", "True"],
    ["Available", "True"],
    [conditionTypes.healthy, "True"],
    [conditionTypes.pruned, "True", "wait"],
    guarded,
  ],
  volume,
  snapshot: volume,
  group: [
    [storage.agentReady, "True"],
    delivered,
    [storage.groupReady, "True"],
    [storage.applied, "True"],
    [storage.poolsHealthy, "True"],
    [storage.metadataSpace, "True", "warning"],
    ["Ready", "True"],
    guarded,
  ],
  claim: [
    [waitingCondition, "False"],
    [volumeHealthyCondition, "True"],
    ["ControllerResizeError", "False"],
    ["NodeResizeError", "False"],
    ["Resizing", "False", "wait"],
    ["FileSystemResizePending", "False", "intended"],
  ],
  pool: [
    [pool.running, "True"],
    [pool.volumeGroups, "True"],
    [pool.conflict, "False", "warning"],
    [pool.maintenance, "True", "warning"],
  ],
  rollout: [[rolledOut, "True"]],
  maintenance: [
    [maintenance.requestorFailed, "False"],
    [maintenance.released, "True", "wait"],
    [maintenance.ready, "True", "wait"],
  ],
} satisfies Record<string, Rule[]>;

export type JudgedKind = keyof typeof rules;

function all(gravity: Gravity, reasons: string): [string, Gravity][] {
  return reasons.split(" ").map((reason) => [reason, gravity]);
}

/** These win over the rule's gravity. `kind/Reason` holds for that kind only. */
const gravityOfReason = new Map([
  ...all("wait", "Pending Creating Updating NotCreated Tagging Resizing Cleaning Deleting Terminating Progressing"),
  ...all("wait", "Starting Restarting Stopped NotEnrolled WaitingForDependency SourceNotReady OtherFinalizers"),
  ...all("wait", "OrphansUnknown Rescheduling WaitingForClone"),
  ...all("intended", "WaitingForPopulator claim/Zeroing"),
  ...all("error", "node/HoldsVolumes node/NeverSeen node/MachineChanged node/MachineUnknown node/StepFailed"),
  ...all("error", "node/VolumesInUse node/AgentTooOld node/GracePeriodUnknown node/ManyNodesMissing"),
  ...all("warning", "NearlyFull"),
  ...all("intended", "Paused PoolPaused Shared rollout/Progressing"),
  ...all("intended", "maintenance/Pending maintenance/WaitForPodCompletion"),
]);

/** It only repeats another condition of the group. */
const summaryReason = "InvalidConditionStates";
/** A wait that has lasted this long is worth a warning. */
const patienceMs = 5 * 60_000;

export function troublesOf(kind: JudgedKind, conditions: readonly Partial<Condition>[] = []): Trouble[] {
  // What is unknown of an item that is kept from its agent is unknown for that reason.
  const isWithheld = conditions.some(({ type, status }) => type === delivered[0] && status === "False");
  const telling = conditions.filter(({ status }) => !isWithheld || status !== "Unknown");
  return rules[kind].flatMap(([type, well, usual = "error"]: Rule) => {
    const found = telling.find((each) => each.type === type);
    if (!found || found.status === well || found.reason === summaryReason) return [];
    const { reason = type, message = "", lastTransitionTime: since } = found;
    const gravity = gravityOfReason.get(`${kind}/${reason}`) ?? gravityOfReason.get(reason) ?? usual;
    return [{ type, gravity, reason, message, since }];
  });
}

/** For a Pending request, whose conditions have the reason of one that only awaits its turn. */
export function nodeNotFound(node: string, since: string | undefined): Trouble {
  const message = `node ${node} does not exist; delete the request, unless that node is yet to join`;
  return { gravity: "error", reason: "NodeNotFound", message, since };
}

/** A forced retirement ends without the agent's word, and so without the observed state Deleted. */
export function isRetired({ conditions }: { conditions?: readonly Finding[] } = {}): boolean {
  return isTrue(conditions, retirement.retired);
}

/** Undefined for what needs nobody's attention, or not yet. */
export function severityOf({ gravity, since = "" }: Trouble, nowMs: number): "error" | "warning" | undefined {
  if (gravity === "wait") return nowMs - Date.parse(since) >= patienceMs ? "warning" : undefined;
  return gravity === "intended" ? undefined : gravity;
}
