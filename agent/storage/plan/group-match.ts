import { annotations } from "../../../api/names.ts";
import { storageAnnotations } from "../../../api/storage-names.ts";
import type { GroupSpec } from "../../../proto/generated/agent.ts";
import type { Group } from "../lvm/state.ts";
import { describeOtherNode, hasOtherSystemId, isManaged, otherNodeOf, tagOf } from "../lvm/tags.ts";
import { type GroupItem, type PlanInput, wantsAdoption } from "./decision.ts";

export type GroupMatch =
  /** "claimable" becomes "ours" by tagging. */
  | { is: "ours" | "claimable"; group: Group }
  | { is: "new" }
  | { is: "lost"; uuid: string }
  /** It is not among the groups that LVM could read. */
  | { is: "unknown"; why: string }
  | { is: "foreign"; why: string };

export function droppedUuids(item: GroupItem): string[] {
  return item.annotations[storageAnnotations.dropDisks]?.split(",") ?? [];
}

/** Why the group is another machine's, which may see the same disks and be writing to them. */
function otherHostOf(group: Group, item: GroupItem, { scan }: PlanInput): string | undefined {
  const { departedNode, uuid } = item.spec ?? {};
  const node = otherNodeOf(group, scan);
  if (node && node !== departedNode) return `volume group ${group.name} belongs to ${describeOtherNode(node, scan)}`;
  // An object that has the UUID was this node's before groups were tagged with their node.
  if (!hasOtherSystemId(group, scan) || uuid === group.uuid || wantsAdoption(item)) return undefined;
  return `volume group ${group.name} has the system ID ${group.systemId}; if no such host uses it, annotate this object ${annotations.adopt}=true`;
}

function ownershipOf(group: Group, item: GroupItem, input: PlanInput): GroupMatch {
  const why = otherHostOf(group, item, input);
  if (why) return { is: "foreign", why };
  const match = ownershipOnNode(group, item, input);
  return match.is === "ours" && otherNodeOf(group, input.scan) ? { is: "claimable", group } : match;
}

function ownershipOnNode(group: Group, item: GroupItem, { desired }: PlanInput): GroupMatch {
  if (!isManaged(group)) {
    if (wantsAdoption(item)) return { is: "claimable", group };
    const why = `volume group ${group.name} exists and lacks our tag; to take it over, annotate this object ${annotations.adopt}=true`;
    return { is: "foreign", why };
  }
  const owner = tagOf(group, "group");
  if (owner === item.name) return { is: "ours", group };
  const rival = desired.groups.find(({ name }) => name === owner);
  const taken = rival ? rival.spec?.vgName === group.name || rival.spec?.uuid === group.uuid : !desired.complete;
  if (taken) return { is: "foreign", why: `volume group ${group.name} belongs to LVMVolumeGroup ${owner}` };
  return isVacant(group, item)
    ? { is: "claimable", group }
    : {
        is: "foreign",
        why: `volume group ${group.name} is tagged for LVMVolumeGroup ${owner}, which another node that sees the same disks may be using`,
      };
}

/** Until a group has its node's tag, only the hub knows whether the object that it names is another node's. */
function isVacant(group: Group, item: GroupItem): boolean {
  const { uuid, vacantUuid } = item.spec ?? {};
  return tagOf(group, "node") !== undefined || wantsAdoption(item) || [uuid, vacantUuid].includes(group.uuid);
}

export function matchGroup(item: GroupItem, spec: GroupSpec, input: PlanInput): GroupMatch {
  const match = matchAmongRead(item, spec, input);
  const { unread } = input.scan;
  // A group that never existed is made on blank disks only, and LVM itself refuses a name that is taken.
  const isAbsent = match.is === "lost" || (match.is === "new" && (item.intent !== "Create" || spec.uuid !== ""));
  return unread && isAbsent
    ? { is: "unknown", why: `the state of volume group ${spec.vgName} is unknown: ${unread}` }
    : match;
}

/** Once a group has existed, only its UUID finds it. */
function matchAmongRead(item: GroupItem, spec: GroupSpec, input: PlanInput): GroupMatch {
  const { groups } = input.scan;
  const known = [spec.uuid, input.seen.get(item.uid)].flatMap((uuid) => uuid || []);
  const uuid = known.find((each) => groups.some((group) => group.uuid === each) || !droppedUuids(item).includes(each));
  if (uuid) {
    const group = groups.find((each) => each.uuid === uuid);
    return group ? ownershipOf(group, item, input) : { is: "lost", uuid };
  }
  const sameName = groups.filter(({ name }) => name === spec.vgName);
  const [group = sameName[0], twin] = sameName.filter((each) => !hasOtherSystemId(each, input.scan));
  if (twin) return { is: "foreign", why: `several volume groups on the node are named ${spec.vgName}` };
  return group ? ownershipOf(group, item, input) : { is: "new" };
}
