import { jsonEqual } from "../../api/json.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import type { LayoutEntry } from "../../api/kinds/node-pool.ts";
import {
  type LabelRequirement,
  type LabelSelector,
  matchesSelector,
  requirementsOf,
} from "../../api/label-selector.ts";
import { mirrorAnnotations } from "../../api/mirrors.ts";
import { annotations, labelValueFor } from "../../api/names.ts";
import { isDeleting } from "../../api/object.ts";
import { groupNameFor, poolLabels } from "../../api/pool-names.ts";
import { groupConditions } from "../../api/reasons/storage.ts";
import { deviceNameLabel } from "../../api/storage-names.ts";

type LayoutPool = NonNullable<LayoutEntry["thinPools"]>[number];

const opposites = { In: "NotIn", NotIn: "In", Exists: "DoesNotExist", DoesNotExist: "Exists" } as const;
/** No label has this value, so it stands for all the values that a selector does not name. */
const anyOtherValue = "\0";

function negated(requirement: LabelRequirement): LabelRequirement {
  return { ...requirement, operator: opposites[requirement.operator] };
}

/** Whether some set of labels meets all the requirements. Keys are independent, so each is tried by itself. */
function isSatisfiable(requirements: readonly LabelRequirement[]): boolean {
  return [...new Set(requirements.map(({ key }) => key))].every((key) => {
    const matchExpressions = requirements.filter((requirement) => requirement.key === key);
    const candidates = [anyOtherValue, ...matchExpressions.flatMap(({ values = [] }) => values)];
    return (
      matchesSelector({ matchExpressions }, {}) ||
      candidates.some((value) => matchesSelector({ matchExpressions }, { [key]: value }))
    );
  });
}

/**
 * The selector that matches what `selector` does and `other` does not. "nothing" if no disk could be left, and
 * "inexpressible" if it would take an "or", which selectors lack.
 */
function subtractSelector(selector: LabelSelector, other: LabelSelector): LabelSelector | "nothing" | "inexpressible" {
  const own = requirementsOf(selector);
  const theirs = requirementsOf(other);
  if (!isSatisfiable([...own, ...theirs])) return selector;
  const exits = theirs.map(negated).filter((exit) => isSatisfiable([...own, exit]));
  // A disk that the other lists by name is meant for it, whatever else it asks of the disk.
  const byName = exits.find(({ key, operator }) => key === deviceNameLabel && operator === "NotIn");
  const exit = exits.length === 1 ? exits[0] : byName;
  if (exit) return { ...selector, matchExpressions: [...(selector.matchExpressions ?? []), exit] };
  return exits.length === 0 ? "nothing" : "inexpressible";
}

interface MemberView {
  pool: string;
  node: string;
  entries: readonly LayoutEntry[];
  /** All the groups of the node, whoever made them. */
  groups: readonly LvmVolumeGroup[];
  /** Whether a group of any node has the name. */
  isTaken: (name: string) => boolean;
}

export interface Shortfall {
  reason: "NameTaken" | "SelectorsOverlap" | "WriteFailed" | "NotReady" | "Paused" | "NotEnrolled" | "Pending";
  message: string;
}

export interface GroupWrite {
  wanted: LvmVolumeGroup;
  existing?: LvmVolumeGroup;
}

/** An entry with no shortfall is Ready. */
export interface EntryPlan {
  shortfall?: Shortfall;
  write?: GroupWrite;
}

interface DiskOwner {
  name: string;
  selector: LabelSelector;
}

function short(reason: Shortfall["reason"], message: string): EntryPlan {
  return { shortfall: { reason, message } };
}

/**
 * The label of any pool counts: a group goes with its node to a new pool that has an entry of its name. One that is
 * imported again, as after a retirement, has lost its labels but still has the name that a pool gave it.
 */
function groupOf({ name }: LayoutEntry, { node, groups }: MemberView): LvmVolumeGroup | undefined {
  return groups.find(({ metadata: { labels = {}, ...metadata }, spec }) => {
    const isImported = metadata.name === groupNameFor(node, name) && !labels[poolLabels.volumeGroup];
    return spec.actualVGNameOnTheNode === name && (labels[poolLabels.pool] || isImported);
  });
}

function nameProblem({ name }: LayoutEntry, { pool, node, groups, isTaken }: MemberView): string | undefined {
  const other = groups.find(({ spec }) => spec.actualVGNameOnTheNode === name)?.metadata.name;
  if (other) {
    const fix = `kubectl label lvg ${other} ${poolLabels.pool}=${labelValueFor(pool)} --overwrite`;
    return `LVMVolumeGroup ${other} has the name ${name} on ${node} and is no pool's; to hand it over, run: ${fix}`;
  }
  const wanted = groupNameFor(node, name);
  return isTaken(wanted) ? `LVMVolumeGroup ${wanted} exists and describes another group; rename the entry` : undefined;
}

/** Those who come before the entry in the choice of disks: earlier entries, and the groups outside the layout. */
function ownersBefore(entry: LayoutEntry, view: MemberView): DiskOwner[] {
  const { entries, groups } = view;
  const inLayout = new Set(entries.map((each) => groupOf(each, view)));
  const earlier = entries.slice(0, entries.indexOf(entry));
  const outside = groups
    .filter((group) => !inLayout.has(group))
    .sort((left, right) => left.metadata.name.localeCompare(right.metadata.name));
  return [
    ...earlier.map(({ name, blockDeviceSelector }) => ({ name: `entry ${name}`, selector: blockDeviceSelector })),
    ...outside.flatMap(({ metadata, spec: { blockDeviceSelector: selector } }) =>
      selector ? [{ name: `LVMVolumeGroup ${metadata.name}`, selector }] : [],
    ),
  ];
}

/** Selectors are kept apart whatever disks there are now, so that one plugged in later has one taker too. */
function selectorOrProblem(entry: LayoutEntry, view: MemberView): LabelSelector | string {
  const field = `spec.volumeGroups[${entry.name}].blockDeviceSelector`;
  let selector = entry.blockDeviceSelector;
  for (const owner of ownersBefore(entry, view)) {
    const rest = subtractSelector(selector, owner.selector);
    if (rest === "nothing") return `${field} selects only disks that go to ${owner.name}; change either selector`;
    if (rest === "inexpressible") {
      return `${field} and ${owner.name} could select the same disk; make them differ in the value of one label`;
    }
    selector = rest;
  }
  return selector;
}

export function mirroredPoolsOf({ metadata }: Pick<LvmVolumeGroup, "metadata">): string | undefined {
  return metadata.annotations?.[mirrorAnnotations.thinPools];
}

function isAsWanted({ metadata, spec }: LvmVolumeGroup, wanted: LvmVolumeGroup): boolean {
  return (
    jsonEqual(metadata.labels, { ...metadata.labels, ...wanted.metadata.labels }) &&
    mirroredPoolsOf({ metadata }) === mirroredPoolsOf(wanted) &&
    jsonEqual(spec.blockDeviceSelector, wanted.spec.blockDeviceSelector) &&
    jsonEqual(spec.thinPools ?? [], wanted.spec.thinPools ?? [])
  );
}

function readinessOf({ metadata, status = {} }: LvmVolumeGroup): EntryPlan {
  const about = `LVMVolumeGroup ${metadata.name}`;
  const [ready, applied] = [
    groupConditions.ready.find(status.conditions),
    groupConditions.applied.find(status.conditions),
  ];
  const unmet = [ready, applied].find((condition) => condition && condition.status !== "True");
  if (unmet) {
    const isUnderWay = !applied || applied.reason === "Creating" || applied.reason === "Updating";
    return short(isUnderWay ? "Pending" : "NotReady", `${about}: ${unmet.message}`);
  }
  const isAnswered = ready && status.observedGeneration === metadata.generation;
  return isAnswered ? {} : short("Pending", `${about}: waiting for the node's agent`);
}

function planExisting(existing: LvmVolumeGroup, wanted: LvmVolumeGroup): EntryPlan {
  const about = `LVMVolumeGroup ${existing.metadata.name}`;
  if (isDeleting(existing)) return short("NotReady", `${about} is being deleted, and will then be made again`);
  if (isAsWanted(existing, wanted)) return readinessOf(existing);
  if (existing.metadata.annotations?.[annotations.paused] === "true") {
    return short("Paused", `${about} is not changed while it has the annotation ${annotations.paused}`);
  }
  return { ...short("Pending", `${about} is to be changed`), write: { wanted, existing } };
}

/** An LVMVolumeGroup has no such field. */
function withoutRaid(pool: LayoutPool): Omit<LayoutPool, "raid"> {
  const { raid: _, ...fields } = pool;
  return fields;
}

function planEntry(entry: LayoutEntry, view: MemberView): EntryPlan {
  const { pool, node } = view;
  const existing = groupOf(entry, view);
  const taken = existing ? undefined : nameProblem(entry, view);
  if (taken) return short("NameTaken", taken);
  const selector = selectorOrProblem(entry, view);
  if (typeof selector === "string") return short("SelectorsOverlap", selector);
  const name = groupNameFor(node, entry.name);
  const mirrored = entry.thinPools?.flatMap((each) => (each.raid ? [each.name] : [])).join(",");
  const wanted: LvmVolumeGroup = {
    metadata: {
      name,
      labels: { [poolLabels.pool]: labelValueFor(pool), [poolLabels.volumeGroup]: entry.name },
      ...(mirrored && { annotations: { [mirrorAnnotations.thinPools]: mirrored } }),
    },
    spec: {
      type: "Local",
      local: { nodeName: node },
      actualVGNameOnTheNode: entry.name,
      blockDeviceSelector: selector,
      thinPools: entry.thinPools?.map(withoutRaid),
    },
  };
  if (existing) return planExisting(existing, wanted);
  return { ...short("Pending", `LVMVolumeGroup ${name} is to be made`), write: { wanted } };
}

/** One plan per entry, for one member. It makes and changes groups, and never deletes one. */
export function planLayout(view: MemberView): EntryPlan[] {
  const planned = view.entries.map((entry) => ({ entry, plan: planEntry(entry, view) }));
  // A group that cannot be given its new selector keeps the old one, which the others' new ones might overlap.
  const isStuck = planned.some(
    ({ entry, plan: { shortfall } }) =>
      groupOf(entry, view) && (shortfall?.reason === "SelectorsOverlap" || shortfall?.reason === "Paused"),
  );
  return planned.map(({ plan }) => (isStuck ? { shortfall: plan.shortfall } : plan));
}
