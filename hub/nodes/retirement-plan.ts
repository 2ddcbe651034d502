import { type Finding, findCondition, isTrue } from "../../api/conditions.ts";
import type { NodeAgent, Retirement } from "../../api/kinds/node-agent.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { maintenanceConditions } from "../../api/maintenance.ts";
import { conditionTypes } from "../../api/names.ts";
import { isDeleting, type KubeObject, objectKey, type Resource } from "../../api/object.ts";
import {
  appliedManifestWorks,
  lvmLogicalVolumeSnapshots,
  lvmLogicalVolumes,
  lvmVolumeGroups,
  manifestWorks,
} from "../../api/resources.ts";
import { doubtReasons, retirementConditions } from "../../api/retirement.ts";
import { someOf } from "../../api/wording.ts";
import type { StatusObject } from "../../kube/controller.ts";
import type { PersistentVolume } from "../../kube/volume-kinds.ts";
import type { Hello, Observed } from "../../proto/messages.ts";
import { planDestruction } from "./destruction-plan.ts";
import type { Holdings } from "./holdings.ts";
import { differsIn, type Machine, recordedMachine } from "./machine.ts";

/** What is known of a node whose retirement has yet to end. */
export interface RetirementFacts {
  agent: NodeAgent;
  hasNode: boolean;
  /** That of the agent's live stream. */
  hello: Hello | undefined;
  request: NodeMaintenance | undefined;
  holdings: Holdings;
  /** The names of records that the agent keeps for works that are missing. */
  strayRecords: string[];
  /** The LVM names of the groups that hold orphans. Undefined until the agent has listed those on its stream. */
  groupsWithOrphans: ReadonlySet<string> | undefined;
  /** The agent's answer to this very retirement. */
  answer: Observed | undefined;
}

export interface Wait {
  step: Retirement["step"];
  /** Default: the step. */
  reason?: string;
  message: string;
  /** To be deleted, once the status shows the step. */
  deletions?: { resource: Resource<KubeObject>; objects: KubeObject[] };
}

/** A restore from a backup, like a manifest, makes an object with no status. */
function destroysUnseen({ spec, status }: NodeAgent): boolean {
  return spec?.volumePolicy === "Delete" && status?.observedState === undefined;
}

/** Why a Delete may have been meant for another machine, as its reason and message. */
export function doubtAbout(agent: NodeAgent, present: Machine, isResumed: boolean): [string, string] | undefined {
  const recorded = recordedMachine(agent);
  const fix = "so nothing is done; set desiredState: Create, and then Delete again if this machine is to go";
  // The machine's id is known only while its agent is connected, so the doubt must outlast the stream.
  const wasChanged =
    findCondition(agent.status?.conditions, retirementConditions.retired)?.reason === doubtReasons.changed;
  if (wasChanged || differsIn("nodeUid", recorded, present) || differsIn("id", recorded, present)) {
    return [doubtReasons.changed, `another Node or machine had this name when the retirement was asked for, ${fix}`];
  }
  if (isResumed || !destroysUnseen(agent)) return undefined;
  return [
    doubtReasons.unknown,
    `this NodeAgent said Delete before it had seen the machine, as after a restore, ${fix}`,
  ];
}

function drainWait({ agent, hasNode, request }: RetirementFacts): Wait | undefined {
  if (agent.spec?.skipDrain || !hasNode) return undefined;
  if (!request) return { step: "Draining", message: "asking for a NodeMaintenance" };
  const about = `NodeMaintenance ${objectKey(request.metadata)}`;
  if (isDeleting(request)) return { step: "Draining", message: `waiting for the earlier ${about} to go` };
  if (isTrue(request.status?.conditions, maintenanceConditions.ready)) return undefined;
  const ready = findCondition(request.status?.conditions, maintenanceConditions.ready);
  const state = ready ? `is in phase ${ready.reason}: ${ready.message}` : "has yet to be taken up by an operator";
  return { step: "Draining", message: `${about} ${state}` };
}

/** What a deleted object says that it waits for. */
function holdup({ metadata, status }: StatusObject): string {
  const isTelling = ({ type, status }: Finding): boolean => (type === "Deleting") === (status === "True");
  const cause = [conditionTypes.delivered, "Deleting", "Ready"]
    .map((type) => findCondition(status?.conditions, type))
    .find((condition) => condition && isTelling(condition));
  return cause ? `${metadata.name} (${cause.message})` : metadata.name;
}

function removal(step: Wait["step"], resource: Resource<KubeObject>, objects: StatusObject[]): Wait | undefined {
  if (objects.length === 0) return undefined;
  const message = `waiting for each ${resource.kind} to go: ${someOf(objects.map(holdup), 3, "; ")}`;
  return { step, message, deletions: { resource, objects: objects.filter((object) => !isDeleting(object)) } };
}

function worksWait({ holdings, strayRecords }: RetirementFacts): Wait | undefined {
  const records = strayRecords.map((name) => ({ metadata: { name } }));
  return (
    removal("WithdrawingWorks", manifestWorks, holdings.works) ??
    removal("WithdrawingWorks", appliedManifestWorks, records)
  );
}

function describeUse(pv: PersistentVolume): string {
  const claim = pv.status?.phase === "Bound" && pv.spec.claimRef;
  return claim ? `claim ${objectKey(claim)}` : `PersistentVolume ${pv.metadata.name}`;
}

function volumesWait({ agent, holdings, groupsWithOrphans }: RetirementFacts): Wait | undefined {
  const step = "RemovingVolumes";
  const doomed = planDestruction(agent.spec?.volumePolicy, holdings, groupsWithOrphans);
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
  const wait = drainWait(facts) ?? worksWait(facts) ?? volumesWait(facts) ?? answerWait(facts);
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
