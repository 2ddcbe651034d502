import { annotations } from "../../../api/names.ts";
import { storageAnnotations } from "../../../api/storage-names.ts";
import type { Desired } from "../../../proto/messages.ts";
import type { GroupSpec } from "../../../proto/storage-messages.ts";
import type { Group } from "../lvm/inventory.ts";
import { isManaged, tagOf } from "../lvm/tags.ts";
import type { Situation } from "./decision.ts";

export type GroupMatch =
  /** "claimable" becomes "ours" by tagging. */
  | { is: "ours" | "claimable"; group: Group }
  | { is: "new" }
  | { is: "lost"; uuid: string }
  | { is: "foreign"; why: string };

export function wantsAdoption(item: Desired): boolean {
  return item.annotations[annotations.adopt] === "true";
}

export function droppedUuids(item: Desired): string[] {
  return item.annotations[storageAnnotations.dropDisks]?.split(",") ?? [];
}

function ownershipOf(group: Group, item: Desired, { wishes }: Situation): GroupMatch {
  if (!isManaged(group)) {
    if (wantsAdoption(item)) return { is: "claimable", group };
    const why = `volume group ${group.name} exists and lacks our tag; to take it over, annotate this object ${annotations.adopt}=true`;
    return { is: "foreign", why };
  }
  const owner = tagOf(group, "group");
  if (owner === item.name) return { is: "ours", group };
  const rival = wishes.groups.find(({ name }) => name === owner);
  const taken = rival ? rival.group?.vgName === group.name || rival.group?.uuid === group.uuid : !wishes.complete;
  if (taken) return { is: "foreign", why: `volume group ${group.name} belongs to LVMVolumeGroup ${owner}` };
  return { is: "claimable", group };
}

/** Once a group has existed, only its UUID finds it. */
export function matchGroup(item: Desired, spec: GroupSpec, situation: Situation): GroupMatch {
  const { groups } = situation.view;
  const known = [spec.uuid, situation.seen.get(item.uid)].filter((uuid) => uuid !== undefined && uuid !== "");
  const uuid = known.find(
    (each) => groups.some((group) => group.uuid === each) || !droppedUuids(item).includes(each ?? ""),
  );
  if (uuid) {
    const group = groups.find((each) => each.uuid === uuid);
    return group ? ownershipOf(group, item, situation) : { is: "lost", uuid };
  }
  const [group, twin] = groups.filter(({ name }) => name === spec.vgName);
  if (twin) return { is: "foreign", why: `several volume groups on the node are named ${spec.vgName}` };
  return group ? ownershipOf(group, item, situation) : { is: "new" };
}
