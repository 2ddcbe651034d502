/**
 * Pure planning, from one scan and the hub's desired state to what to report and to do. Begin with planNode. A group goes
 * through group-match.ts to group-plan.ts, which asks disk-plan.ts and pool-plan.ts. A volume goes through
 * volume-match.ts to volume-plan.ts, which leaves deleting to deletion-plan.ts, overwriting to wipe-plan.ts and
 * incomplete volumes to copy-plan.ts. The two report files word what was seen. repair-plan.ts and temporary-plan.ts plan
 * what no object asks for. The mirror-*.ts files lay out RAID1, and rebuild-plan.ts, stale-legs.ts and scrub-plan.ts look
 * after it.
 */

import type { ConditionType } from "../../../api/reasons/reasons.ts";
import { groupConditions, volumeConditions } from "../../../api/reasons/storage.ts";
import { MultiMap } from "../../../kube/multi-map.ts";
import type { OrphanStatus } from "../../../proto/generated/agent.ts";
import type { Desired } from "../../../proto/stream.ts";
import type { Group, Volume } from "../lvm/state.ts";
import { isManaged, type Owner, otherNodeOf, ownerOf, tagOf } from "../lvm/tags.ts";
import { noteCopies } from "./copy-plan.ts";
import type { Decision, ItemKind, KeyedDecision, PlanInput } from "./decision.ts";
import { type GroupMatch, matchGroup } from "./group-match.ts";
import { planGroup } from "./group-plan.ts";
import { poolSpaces } from "./group-report.ts";
import { failedPools, planRepairs, suspendedIn, wronglyMapped } from "./repair-plan.ts";
import { planScrubs } from "./scrub-plan.ts";
import { withStaleRecords } from "./stale-legs.ts";
import { planTemporaries } from "./temporary-plan.ts";
import { itemKey, type MatchedVolume, originOf, type VolumeContext, VolumeMatcher } from "./volume-match.ts";
import { planVolume, planWithoutGroup } from "./volume-plan.ts";
import { growthsIn } from "./wipe-plan.ts";

export interface NodePlan {
  /** For groups and repair. An operation here changes what volumes can do, so it goes first. */
  layout: KeyedDecision[];
  volumes: KeyedDecision[];
  /** By UUID. Undefined while the hub's list, or LVM's, is not complete. */
  orphans: Map<string, OrphanStatus> | undefined;
}

/** An LVMVolumeGroup, as its volumes see it. */
interface MatchedGroup {
  match: GroupMatch;
  present?: Omit<VolumeContext, "item" | "spec"> & { matcher: VolumeMatcher };
}

/** A size that another's CRD let through is a mistake in one object, and must not stop the planning of the rest. */
function orInvalid(condition: Pick<ConditionType<"ValidationFailed">, "make">, plan: () => Decision[]): Decision[] {
  try {
    return plan();
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    return [{ report: { conditions: [condition.make(false, "ValidationFailed", `spec: ${error.message}`)] } }];
  }
}

function decisionsOf(item: Desired<ItemKind>, planned: Decision[]): KeyedDecision[] {
  return planned.map((decision, at) => ({ ...decision, item, key: `${item.uid} ${at}` }));
}

/** By the volume's UUID. */
function repairsByVolume(repairs: readonly KeyedDecision[]): Map<string, KeyedDecision> {
  return new Map(repairs.flatMap((decision) => (decision.neededBy ?? []).map(({ uuid }) => [uuid, decision])));
}

function orphanStatus(group: Group, volume: Volume, owner: Owner): OrphanStatus {
  const state = tagOf(volume, "incomplete") ? "Incomplete" : tagOf(volume, "fence") ? "Fenced" : "";
  return {
    vgName: group.name,
    lvName: volume.name,
    sizeBytes: String(volume.sizeBytes),
    ownerKind: owner.kind,
    ownerName: owner.name,
    // A swap takes the claim's tag off a fenced volume. One that still has it may be the only whole copy.
    claim: state === "Incomplete" ? "" : (tagOf(volume, "claim") ?? ""),
    thinPool: volume.pool,
    state,
  };
}

function orphansOf(
  { scan, desired }: PlanInput,
  matched: ReadonlyMap<string, MatchedVolume>,
): Map<string, OrphanStatus> {
  const wanted = new Set([...matched.values()].map(({ match }) => ("volume" in match ? match.volume : undefined)));
  const undecided = new Set(desired.volumes.map(itemKey).filter((key) => !matched.has(key)));
  const orphans = new Map<string, OrphanStatus>();
  for (const group of scan.groups.filter((each) => !otherNodeOf(each, scan))) {
    for (const volume of group.volumes) {
      const owner = ownerOf(volume);
      if (!owner || wanted.has(volume) || undecided.has(itemKey(owner))) continue;
      orphans.set(volume.uuid, orphanStatus(group, volume, owner));
    }
  }
  return orphans;
}

function planGroups(input: PlanInput): { decisions: KeyedDecision[]; groups: Map<string, MatchedGroup> } {
  const itemKeys = new Set(input.desired.volumes.map(itemKey));
  const decisions: KeyedDecision[] = [];
  const groups = new Map<string, MatchedGroup>();
  for (const groupItem of input.desired.groups) {
    const spec = groupItem.spec;
    if (!spec) continue;
    const match = matchGroup(groupItem, spec, input);
    const planned = orInvalid(groupConditions.applied, () => planGroup(groupItem, spec, match, input));
    decisions.push(...decisionsOf(groupItem, planned));
    const parent: MatchedGroup = { match };
    groups.set(groupItem.name, parent);
    if (match.is !== "ours") continue;
    const { group } = match;
    const matcher = new VolumeMatcher(group, input, itemKeys);
    const groupIsBusy = planned.some(({ operation }) => operation);
    const pools = poolSpaces(group, spec.thinPools);
    const outages = {
      wronglyMapped: wronglyMapped(group, input.scan),
      suspended: suspendedIn(group),
      failedPools: failedPools(group),
    };
    const underWay = { growths: growthsIn(group), copies: new MultiMap<Volume>() };
    parent.present = { group, groupItem, groupIsBusy, input, matcher, pools, ...underWay, ...outages };
  }
  return { decisions, groups };
}

/** Those with this node's tag need no hub. One with no node's tag may be in use on another, until the hub says otherwise. */
function groupsOfThisNode({ scan }: PlanInput, groups: ReadonlyMap<string, MatchedGroup>): Group[] {
  const given = new Set([...groups.values()].map(({ present }) => present?.group));
  return scan.groups.filter(
    (group) => given.has(group) || (isManaged(group) && tagOf(group, "node") === scan.nodeName),
  );
}

/** Compares all that the hub wants with one scan of the node. */
export function planNode(given: PlanInput): NodePlan {
  const input = withStaleRecords(given);
  const { desired, scan } = input;
  const { decisions, groups } = planGroups(input);
  const matched = new Map<string, MatchedVolume>();
  for (const item of desired.volumes) {
    const { spec } = item;
    const parent = spec && groups.get(spec.group)?.present;
    if (parent)
      matched.set(itemKey(item), { context: { ...parent, item, spec }, match: parent.matcher.match(item, spec) });
  }
  const orphans = desired.complete && !scan.unread ? orphansOf(input, matched) : undefined;
  const abandoned = new Set([...(orphans?.keys() ?? []), ...noteCopies(matched.values())]);
  const changing = new Set([...groups.values()].map(({ present }) => present?.groupIsBusy && present.group));
  const ownGroups = groupsOfThisNode(input, groups);
  const repairs = [
    ...planRepairs(scan, ownGroups),
    ...ownGroups.flatMap((group) => planTemporaries({ group, input, abandoned, groupIsBusy: changing.has(group) })),
    ...[...groups.values()].flatMap(({ present }) =>
      present?.groupItem.intent === "Create" ? planScrubs(present.groupItem, present.group, input) : [],
    ),
  ];
  const awaited = repairsByVolume(repairs);
  const volumes = desired.volumes.flatMap((item) => {
    const { spec } = item;
    const found = matched.get(itemKey(item));
    if (found) {
      const { match } = found;
      const awaitedRepair =
        match.is === "ours" && item.intent !== "Delete" ? awaited.get(match.volume.uuid) : undefined;
      const planned = orInvalid(volumeConditions.ready, () => [
        { ...planVolume(found, originOf(found.context, matched)), awaitedRepair },
      ]);
      return decisionsOf(item, planned);
    }
    // An item may arrive before its group does.
    const parent = spec && groups.get(spec.group);
    return spec && (parent || desired.complete)
      ? decisionsOf(item, [planWithoutGroup(item, spec, parent?.match, input)])
      : [];
  });
  return { layout: [...repairs, ...decisions], volumes, orphans };
}
