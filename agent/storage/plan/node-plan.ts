import { finding } from "../../../api/conditions.ts";
import { storageConditions } from "../../../api/storage-names.ts";
import type { Desired } from "../../../proto/messages.ts";
import type { OrphanStatus, VolumeSpec } from "../../../proto/storage-messages.ts";
import type { Group, Volume } from "../lvm/inventory.ts";
import { isManaged, otherNodeOf, ownerOf, tagOf } from "../lvm/tags.ts";
import type { Decision, Situation, Verdict } from "./decision.ts";
import { type GroupMatch, matchGroup } from "./group-match.ts";
import { planGroup } from "./group-plan.ts";
import { failedPools, suspendedIn, wronglyMapped } from "./outages.ts";
import { poolSpaces } from "./pool-space.ts";
import { planRemoval } from "./removal-plan.ts";
import { planUpkeep } from "./upkeep-plan.ts";
import { hasExisted, itemKey, type VolumeMatch, VolumeMatcher } from "./volume-match.ts";
import { planVolume } from "./volume-plan.ts";
import { lostReport, reportOf, type Subject } from "./volume-report.ts";
import { growthsIn } from "./zero-plan.ts";

export interface NodePlan {
  /** For groups and upkeep. A step here changes what volumes can do, so it goes first. */
  layout: Decision[];
  volumes: Decision[];
  /** By UUID. Undefined while the hub's list, or LVM's, is not complete. */
  orphans: Map<string, OrphanStatus> | undefined;
}

/** An LVMVolumeGroup, as its volumes see it. */
interface Home {
  match: GroupMatch;
  present?: Omit<Subject, "item" | "spec"> & { matcher: VolumeMatcher };
}

interface Placed {
  subject: Subject;
  match: VolumeMatch;
}

/** A size that another's CRD let through is a mistake in one object, and must not stop the planning of the rest. */
function orInvalid(conditionType: string, plan: () => Verdict[]): Verdict[] {
  try {
    return plan();
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    return [{ report: { conditions: [finding(conditionType, false, "ValidationFailed", `spec: ${error.message}`)] } }];
  }
}

function decisionsOf(item: Desired, verdicts: Verdict[]): Decision[] {
  return verdicts.map((verdict, at) => ({ ...verdict, item, key: `${item.uid} ${at}` }));
}

/** With its group out of sight, nobody can say that a volume is gone. */
function planHomelessRemoval({ group }: VolumeSpec, mayExist: boolean): Verdict {
  if (!mayExist) return { report: { state: "Deleted" } };
  const message = `the volume group of LVMVolumeGroup ${group} is not ready; bring it back, run nodeward disk replace, or delete that object`;
  return { report: reportOf("", "GroupNotReady", message) };
}

function planHomeless(item: Desired, spec: VolumeSpec, match: GroupMatch | undefined, situation: Situation): Verdict {
  if (match?.is === "unknown")
    return { report: { conditions: [finding("Ready", "Unknown", "ScanFailed", match.why)] } };
  const existed = hasExisted(item, situation);
  if (item.intent === "Delete") return planHomelessRemoval(spec, existed || match?.is === "claimable");
  const group = `the volume group of LVMVolumeGroup ${spec.group}`;
  if (existed && !situation.view.unread && isAbsent(match)) {
    return { report: lostReport(`${group} is not on the node`, "The volume comes back when the group does") };
  }
  return item.intent === "Create" ? { report: reportOf("Pending", "GroupNotReady", `${group} is not ready`) } : {};
}

function isAbsent(match: GroupMatch | undefined): boolean {
  return match?.is === "lost" || match?.is === "new";
}

/** A hub that has just started holds a deleted item for a moment, so the intent alone does not tell. */
function isBeingWiped(match: VolumeMatch): boolean {
  return match.is === "ours" && tagOf(match.volume, "wipe") !== undefined;
}

function findSource({ spec, group }: Subject, placed: ReadonlyMap<string, Placed>): Volume | string {
  const { kind = "", name = "" } = spec.source ?? {};
  const source = placed.get(itemKey({ kind, name }));
  if (source?.subject.group !== group) return `waiting for ${kind} ${name} to exist in LVMVolumeGroup ${spec.group}`;
  if (source.subject.item.intent === "Delete" || isBeingWiped(source.match)) return `${kind} ${name} is being deleted`;
  return source.match.is === "ours" ? source.match.volume : `waiting for ${kind} ${name} to have a volume`;
}

function planPlaced({ subject, match }: Placed, placed: ReadonlyMap<string, Placed>): Verdict {
  if (subject.item.intent === "Delete") return planRemoval(subject, match);
  if (isBeingWiped(match)) return {};
  const verdict = planVolume(subject, match, () => findSource(subject, placed));
  if (subject.item.intent === "Create") return verdict;
  // A held volume is still watched.
  return match.is === "ours" || match.is === "lost" ? { report: verdict.report } : {};
}

/** By the volume's UUID. */
function upkeepByVolume(upkeep: readonly Decision[]): Map<string, Decision> {
  return new Map(upkeep.flatMap((decision) => (decision.serves ?? []).map(({ uuid }) => [uuid, decision])));
}

function orphansOf({ view, wishes }: Situation, placed: ReadonlyMap<string, Placed>): Map<string, OrphanStatus> {
  const wanted = new Set([...placed.values()].map(({ match }) => ("volume" in match ? match.volume : undefined)));
  const undecided = new Set(wishes.volumes.map(itemKey).filter((key) => !placed.has(key)));
  const orphans = new Map<string, OrphanStatus>();
  for (const group of view.groups.filter((each) => !otherNodeOf(each, view))) {
    for (const volume of group.volumes) {
      const owner = ownerOf(volume);
      if (!owner || wanted.has(volume) || undecided.has(itemKey(owner))) continue;
      const where = { vgName: group.name, lvName: volume.name, sizeBytes: String(volume.sizeBytes) };
      orphans.set(volume.uuid, {
        ...where,
        ownerKind: owner.kind,
        ownerName: owner.name,
        claim: tagOf(volume, "claim") ?? "",
        thinPool: volume.pool,
      });
    }
  }
  return orphans;
}

function planGroups(situation: Situation): { decisions: Decision[]; homes: Map<string, Home> } {
  const itemKeys = new Set(situation.wishes.volumes.map(itemKey));
  const decisions: Decision[] = [];
  const homes = new Map<string, Home>();
  for (const groupItem of situation.wishes.groups) {
    const spec = groupItem.group;
    if (!spec) continue;
    const match = matchGroup(groupItem, spec, situation);
    const verdicts = orInvalid(storageConditions.applied, () => planGroup(groupItem, spec, match, situation));
    decisions.push(...decisionsOf(groupItem, verdicts));
    const home: Home = { match };
    homes.set(groupItem.name, home);
    if (match.is !== "ours") continue;
    const { group } = match;
    const matcher = new VolumeMatcher(group, situation, itemKeys);
    const groupIsBusy = verdicts.some(({ step }) => step);
    const pools = poolSpaces(group, spec.thinPools);
    const outages = {
      wronglyMapped: wronglyMapped(group, situation.view),
      suspended: suspendedIn(group),
      failedPools: failedPools(group),
    };
    home.present = { group, groupItem, groupIsBusy, situation, matcher, pools, growths: growthsIn(group), ...outages };
  }
  return { decisions, homes };
}

/** Those with this node's tag need no hub. One with no node's tag may be in use on another, until the hub says otherwise. */
function ownGroups({ view }: Situation, homes: ReadonlyMap<string, Home>): Group[] {
  const given = new Set([...homes.values()].map(({ present }) => present?.group));
  return view.groups.filter(
    (group) => given.has(group) || (isManaged(group) && tagOf(group, "node") === view.nodeName),
  );
}

/** Compares all that the hub wants with one view of the node. */
export function planNode(situation: Situation): NodePlan {
  const { wishes, view } = situation;
  const { decisions, homes } = planGroups(situation);
  const placed = new Map<string, Placed>();
  for (const item of wishes.volumes) {
    const { volume: spec } = item;
    const home = spec && homes.get(spec.group)?.present;
    if (home) placed.set(itemKey(item), { subject: { ...home, item, spec }, match: home.matcher.match(item, spec) });
  }
  const upkeep = planUpkeep(view, ownGroups(situation, homes));
  const awaited = upkeepByVolume(upkeep);
  const volumes = wishes.volumes.flatMap((item) => {
    const { volume: spec } = item;
    const found = placed.get(itemKey(item));
    if (found) {
      const { match } = found;
      const awaits = match.is === "ours" && item.intent !== "Delete" ? awaited.get(match.volume.uuid) : undefined;
      const verdicts = orInvalid("Ready", () => [{ ...planPlaced(found, placed), awaits }]);
      return decisionsOf(item, verdicts);
    }
    // An item may arrive before its group does.
    const home = spec && homes.get(spec.group);
    return spec && (home || wishes.complete)
      ? decisionsOf(item, [planHomeless(item, spec, home?.match, situation)])
      : [];
  });
  const orphans = wishes.complete && !view.unread ? orphansOf(situation, placed) : undefined;
  return { layout: [...upkeep, ...decisions], volumes, orphans };
}
