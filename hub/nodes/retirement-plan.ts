import { replacedFor } from "../../api/claim-names.ts";
import { type Finding, findCondition } from "../../api/conditions.ts";
import type { NodeAgent, Retirement } from "../../api/kinds/node-agent.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import type { VolumeMove } from "../../api/kinds/volume-move.ts";
import { moveMarkedOn } from "../../api/move-names.ts";
import { isDeleting, type KubeObject, objectKey, type Resource } from "../../api/object.ts";
import { maintenanceConditions, nodeConditions } from "../../api/reasons/nodes.ts";
import { deliveryConditions, type ReasonOf } from "../../api/reasons/reasons.ts";
import {
  appliedManifestWorks,
  lvmLogicalVolumeSnapshots,
  lvmLogicalVolumes,
  lvmVolumeGroups,
  manifestWorks,
} from "../../api/resources.ts";
import { retirementAnnotations } from "../../api/retirement.ts";
import { someOf } from "../../api/wording.ts";
import { planDestruction } from "../../diagnosis/forecast-retirement.ts";
import type { Outcome, StatusObject } from "../../kube/controller.ts";
import type { PersistentVolume } from "../../kube/volume-kinds.ts";
import type { Hello } from "../../proto/generated/agent.ts";
import type { Observed, retirementKind } from "../../proto/stream.ts";
import { differsIn, type Machine, recordedMachine } from "./machine.ts";
import type { LeftoverStatus, NodeObjects } from "./node-objects.ts";

/** What is known of a node whose retirement has yet to end. */
export interface RetirementFacts {
  agent: NodeAgent;
  hasNode: boolean;
  /** That of the agent's live stream. */
  hello: Hello | undefined;
  /** What `volumePolicy: Move` still waits for. */
  evacuation: Wait | undefined;
  request: NodeMaintenance | undefined;
  onNode: NodeObjects;
  /** The names of records that the agent keeps for works that are missing. */
  strayRecords: string[];
  /** The LVM names of the groups that hold orphans. Undefined until the agent has listed those on its stream. */
  groupsWithOrphans: ReadonlySet<string> | undefined;
  /** The agent's answer to this very retirement. */
  answer: Observed<typeof retirementKind> | undefined;
}

export interface Wait {
  step: Exclude<Retirement["step"], "Done">;
  /** Default: the step. */
  reason?: RetiredReason[0];
  message: string;
  /** To be deleted, once the status shows the step. */
  deletions?: { resource: Resource<KubeObject>; objects: KubeObject[] };
  /** To be made, likewise. */
  moves?: VolumeMove[];
  /** For a wait whose end no watch tells of. */
  recheckMs?: number;
}

/** A restore from a backup, like a manifest, makes an object with no status. */
function destroysUnseen({ spec, status }: NodeAgent): boolean {
  return spec?.volumePolicy === "Delete" && status?.observedState === undefined;
}

/** Why a Delete may have been meant for another machine. */
export function doubtAbout(agent: NodeAgent, present: Machine, isResumed: boolean): RetiredReason | undefined {
  const recorded = recordedMachine(agent);
  const fix = "so nothing is done; set desiredState: Create, and then Delete again if this machine is to go";
  // The machine's id is known only while its agent is connected, so the doubt must outlast the stream.
  const wasChanged = nodeConditions.retired.find(agent.status?.conditions)?.reason === "MachineChanged";
  if (wasChanged || differsIn("nodeUid", recorded, present) || differsIn("id", recorded, present)) {
    return ["MachineChanged", `another Node or machine had this name when the retirement was asked for, ${fix}`];
  }
  if (isResumed || !destroysUnseen(agent)) return undefined;
  return ["MachineUnknown", `this NodeAgent said Delete before it had seen the machine, as after a restore, ${fix}`];
}

function drainWait({ agent, hasNode, request }: RetirementFacts): Wait | undefined {
  if (agent.spec?.skipDrain || !hasNode) return undefined;
  if (!request) return { step: "Draining", message: "asking for a NodeMaintenance" };
  const about = `NodeMaintenance ${objectKey(request.metadata)}`;
  if (isDeleting(request)) return { step: "Draining", message: `waiting for the earlier ${about} to go` };
  const ready = maintenanceConditions.ready.find(request.status?.conditions);
  if (ready?.status === "True") return undefined;
  const state = ready ? `is in phase ${ready.reason}: ${ready.message}` : "has yet to be taken up by an operator";
  return { step: "Draining", message: `${about} ${state}` };
}

/** What a deleted object says that it waits for. */
function holdup({ metadata, status }: StatusObject): string {
  const isTelling = ({ type, status }: Finding): boolean => (type === "Deleting") === (status === "True");
  const cause = [deliveryConditions.delivered.type, "Deleting", "Ready"]
    .map((type) => findCondition(status?.conditions, type))
    .find((condition) => condition && isTelling(condition));
  return cause ? `${metadata.name} (${cause.message})` : metadata.name;
}

function removal(step: Wait["step"], resource: Resource<KubeObject>, objects: StatusObject[]): Wait | undefined {
  if (objects.length === 0) return undefined;
  const message = `waiting for each ${resource.kind} to go: ${someOf(objects.map(holdup), 3, "; ")}`;
  return { step, message, deletions: { resource, objects: objects.filter((object) => !isDeleting(object)) } };
}

function worksWait({ onNode, strayRecords, hello }: RetirementFacts): Wait | undefined {
  const step = "WithdrawingWorks";
  if (onNode.works.length > 0) return removal(step, manifestWorks, onNode.works);
  const wait = removal(
    step,
    appliedManifestWorks,
    strayRecords.map((name) => ({ metadata: { name } })),
  );
  // The agent sees a record's deletion by itself, so the stream cannot hold that back as it does a work's.
  if (!wait || hello?.keepsData) return wait;
  return { step, message: `upgrade the agent, which would destroy the data of missing works; ${wait.message}` };
}

function describeUse(pv: PersistentVolume): string {
  const claim = pv.status?.phase === "Bound" && pv.spec.claimRef;
  return claim ? `claim ${objectKey(claim)}` : `PersistentVolume ${pv.metadata.name}`;
}

function volumesWait({ agent, onNode, groupsWithOrphans }: RetirementFacts): Wait | undefined {
  const step = "RemovingVolumes";
  const doomed = planDestruction(agent.spec?.volumePolicy, onNode, groupsWithOrphans);
  const first =
    removal(step, lvmLogicalVolumeSnapshots, doomed.snapshots) ?? removal(step, lvmLogicalVolumes, doomed.volumes);
  if (first) return first;
  if (doomed.persistentVolumes.length > 0) {
    const users = someOf(doomed.persistentVolumes.map(describeUse), 8, "; ");
    const message = `volumes are still in use; delete these, which destroys their data, or set volumePolicy: Retain: ${users}`;
    return { step, reason: "VolumesInUse", message };
  }
  if (groupsWithOrphans || doomed.groups.length === 0) return removal(step, lvmVolumeGroups, doomed.groups);
  const message =
    "waiting for the agent to list its volumes; see the condition StorageReady, or set volumePolicy: Retain";
  return { step, reason: "OrphansUnknown", message };
}

/** A revoked agent could neither end its part in a move, nor remove what a cancelled one has left. */
function movesWait({ evacuation, onNode }: RetirementFacts): Wait | undefined {
  if (evacuation) return evacuation;
  const marks = onNode.volumes.flatMap(
    (volume) =>
      moveMarkedOn(volume, "target") ?? (replacedFor(volume) ? undefined : moveMarkedOn(volume, "source")) ?? [],
  );
  const message = `waiting for each VolumeMove to end, or to be deleted: ${someOf([...new Set(marks.map(objectKey))])}`;
  return marks.length > 0 ? { step: "MovingVolumes", message } : undefined;
}

function answerWait({ hello, answer }: RetirementFacts): Wait | undefined {
  const step = "Acknowledging";
  if (hello && answer?.state === "Deleted") return undefined;
  const cause = answer?.conditions[0]?.message;
  return { step, message: `waiting for the agent's acknowledgement${cause ? `: ${cause}` : ""}` };
}

/**
 * The first step that is not done, or undefined once the agent has acknowledged. It follows from what exists, so a
 * new hub finds the same. Nothing is deleted while the agent is away: only its stream shows which machine this is.
 */
export function planRetirement(facts: RetirementFacts): Wait | undefined {
  const wait = movesWait(facts) ?? drainWait(facts) ?? worksWait(facts) ?? volumesWait(facts) ?? answerWait(facts);
  if (!wait) return undefined;
  const { step, message } = wait;
  if (facts.hello) {
    return facts.agent.spec?.force
      ? { ...wait, message: `force is ignored while the agent is connected; ${message}` }
      : wait;
  }
  const absent = `waiting for the agent to connect; if it is gone for good, run: nodeward retire ${facts.agent.metadata.name} --force`;
  return step === "Draining"
    ? { step, message: `${message}; also ${absent}` }
    : { step, reason: "AgentDisconnected", message: absent };
}

export type NodeOutcome = Outcome<NodeAgent>;

const { retired } = nodeConditions;

/** A reason of the condition Retired, and its message. */
export type RetiredReason = [reason: ReasonOf<typeof retired>, message: string];

/** Sets the condition, with an event if its reason is new. */
export function retiredAs(agent: NodeAgent, [reason, message]: RetiredReason, isRetired = false): NodeOutcome {
  const isNews = retired.find(agent.status?.conditions)?.reason !== reason;
  return {
    conditions: [retired.make(isRetired, reason, message)],
    events: isNews ? [{ type: reason === "Forced" ? "Warning" : "Normal", reason, message }] : [],
  };
}

/** The time stays for as long as the step does. */
export function atStep({ status }: NodeAgent, step: Retirement["step"], now: string): Retirement {
  const before = status?.retirement;
  return { ...before, step, since: before?.step === step ? before.since : now };
}

/** This one write revokes the agent, and records the leftovers before any of their objects goes. */
export function ending(
  agent: NodeAgent,
  how: NonNullable<Retirement["ending"]>,
  left: LeftoverStatus,
  now: string,
): NodeOutcome {
  const isAcknowledged = how === "Acknowledged" || agent.status?.observedState === "Deleted";
  return {
    ...retiredAs(agent, ["Revoking", "revoking the agent, and letting go of what the node held"]),
    status: {
      ...left,
      observedState: isAcknowledged ? "Deleted" : "Deleting",
      retirement: { step: "Revoking", since: now, ending: how },
      evictions: undefined,
      evictionCounts: undefined,
    },
  };
}

export function endedMessage({ status = {} }: NodeAgent, isReplaced: boolean): string {
  const { retirement, observedState, leftoverCount = 0 } = status;
  const forced = `the node was forced out, and its agent has ${observedState === "Deleted" ? "also" : "not"} acknowledged that`;
  return [
    retirement?.ending === "Forced" ? forced : "the agent has acknowledged the retirement, and is revoked",
    leftoverCount > 0 && `status.leftovers lists what was left behind (${leftoverCount})`,
    `to enrol ${isReplaced ? "the other machine that now has this name" : "the node anew"}, set desiredState: Create`,
  ]
    .filter(Boolean)
    .join("; ");
}

export function cancelled({ status }: NodeAgent): NodeOutcome {
  const hadEnded = status?.retirement?.ending !== undefined;
  const [reason, message] = hadEnded
    ? ["EnrolledAnew", "the node's agent is served again"]
    : ["RetirementCancelled", "the node stays; what was already deleted does not come back"];
  return {
    annotations: { [retirementAnnotations.byCommand]: null },
    status: {
      observedState: hadEnded || !status?.agentID ? undefined : "Created",
      retirement: undefined,
      leftovers: undefined,
      leftoverCount: undefined,
    },
    removeConditions: [retired.type],
    events: [{ type: "Normal", reason, message }],
  };
}
