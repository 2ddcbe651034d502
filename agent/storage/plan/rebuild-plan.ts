/** What makes a degraded mirror whole: a leg that has come back is resynced, and one that is missing is made anew. */

import { formatQuantity } from "../../../api/quantity.ts";
import { someOf } from "../../../api/wording.ts";
import type { GroupSpec } from "../../../proto/generated/agent.ts";
import { extendGroup, type LvmCommand, refresh, remove, retagGroup } from "../lvm/commands.ts";
import { disksOfLegs, dropEmptyMissingDisks, legName, type Mirror, mirrorsOf, replaceLeg } from "../lvm/mirrors.ts";
import type { Disk, Group, Raid, Volume } from "../lvm/state.ts";
import { tagOf } from "../lvm/tags.ts";
import type { Scan } from "../scanner.ts";
import { exclusiveIn, type GroupItem, type KeyedDecision, operationOf, type PlanInput, uuidsOf } from "./decision.ts";
import { chooseDisks, type Drift, takeDisks } from "./disk-plan.ts";
import { droppedUuids } from "./group-match.ts";
import { replaceCommand } from "./group-report.ts";
import { freeBytesOn, legOverheadIn, sharesDrive, usableDisks } from "./mirror-space.ts";
import { isUnmapped } from "./stale-legs.ts";

/** A refresh has the kernel take the leg back, and copy to it what it missed. It reads from it only after that. */
export function planResyncs(group: Group, mirrors: readonly Mirror[], scan: Scan): KeyedDecision[] {
  const hasReturned = ({ active, legs }: Raid): boolean =>
    active && legs.some((leg) => !leg.missing && (leg.failed || isUnmapped(leg, scan)));
  return mirrors
    .filter(({ raids }) => raids.some(hasReturned))
    .map((mirror) => ({
      key: `resync ${mirror.uuid}`,
      operation: exclusiveIn(group, operationOf("ActivationFailed", refresh(group, [mirror]))),
      // A disk that is failing is thrown out again.
      mayRecur: true,
    }));
}

/** What a rebuild that was cut off has left of old and new legs, and the growth of a mirror onto a disk that is gone. */
export function leftoversOfMirrors(group: Group): Volume[] {
  const mirrors = mirrorsOf(group);
  const names = new Set(mirrors.flatMap(({ raids }) => raids.map(({ name }) => name)));
  return (mirrors.length > 0 ? group.volumes : []).filter((volume) => {
    if (volume.type !== "thick" || volume.open) return false;
    if (names.has(legName.exec(volume.name)?.[1] ?? "")) return true;
    return volume.partial && mirrors.some(({ uuid }) => uuid === tagOf(volume, "growthOf"));
  });
}

/** A forced vgreduce would strip a lost mirror of its missing leg, and leave a stale one to pass for the whole. */
export function removalsOfLostMirrors(group: Group): LvmCommand[] {
  return mirrorsOf(group)
    .filter(({ partial }) => partial)
    .map((mirror) => remove(group, mirror))
    .map((command) => ({ ...command, options: [...command.options, "--force", "--force"] }));
}

function isEmpty(group: Group, disk: Disk): boolean {
  return freeBytesOn(group, disk) === disk.sizeBytes;
}

function updating(message: string, ...commands: LvmCommand[]): Drift {
  return { reason: "Updating", message, operation: operationOf("VGUpdateFailed", ...commands) };
}

function waiting(message: string): Drift {
  return { reason: "VGCheckFailed", message };
}

/** `isDecided` says that the missing disks are given up. Until then, only a disk that holds nothing starts a rebuild. */
function rebuild(group: Group, raid: Raid, missing: readonly Disk[], isDecided: boolean): Drift {
  const kept = raid.legs.filter((leg) => !leg.missing);
  const targets = usableDisks(group).filter((disk) => !sharesDrive(disk, disksOfLegs(group, kept)));
  const neededBytes = raid.sizeBytes + legOverheadIn(group);
  if (targets.reduce((sum, disk) => sum + freeBytesOn(group, disk), 0n) < neededBytes)
    return waiting(`mirror ${raid.name} needs ${formatQuantity(neededBytes)} on another disk; put in a blank one`);
  if (!isDecided && !targets.some((disk) => isEmpty(group, disk)))
    return waiting(`to rebuild mirror ${raid.name} on the disks that are left, run: ${replaceCommand(group)}`);
  if (!raid.active) return waiting(`mirror ${raid.name} is rebuilt once it is active`);
  const note = missing.map(({ uuid }) => uuid).join(":");
  const record = note === "" || tagOf(group, "replacing") === note ? [] : [retagGroup(group, { replacing: note })];
  const roomy = targets.filter((disk) => freeBytesOn(group, disk) > 0n);
  return updating(`giving mirror ${raid.name} a new leg`, ...record, replaceLeg(group, raid, roomy));
}

/** The steps for the mirrors that lack a leg. The last drops a disk that they were rebuilt from, if it holds nothing else. */
export function rebuildDrifts(item: GroupItem, spec: GroupSpec, group: Group, input: PlanInput): Drift[] {
  const missing = group.disks.filter((disk) => disk.missing);
  // One that has a path is back, and about to be restored.
  if (group.ambiguous || missing.some(({ path }) => path !== "")) return [];
  const replacing = tagOf(group, "replacing")?.split(":");
  const broken = mirrorsOf(group)
    .flatMap(({ raids, partial }) => (partial ? [] : raids))
    .filter(({ legs }) => legs.some((leg) => leg.missing));
  if (broken.length === 0) {
    if (!replacing) return [];
    if (missing.length === 0) return [updating("ending the rebuild", retagGroup(group, { replacing: undefined }))];
    const isDone = missing.every((disk) => replacing.includes(disk.uuid) && isEmpty(group, disk));
    return isDone ? [updating(`dropping disk ${uuidsOf(missing)}`, dropEmptyMissingDisks(group))] : [];
  }
  const { paths, drifts } = chooseDisks(item, spec, group, input);
  if (paths.length > 0) {
    const operation = takeDisks("VGExtendFailed", paths, extendGroup(group, paths));
    return [{ reason: "Updating", message: `adding ${someOf(paths, 5)}`, operation }];
  }
  const isDecided = missing.every(({ uuid }) => replacing?.includes(uuid) || droppedUuids(item).includes(uuid));
  const refusals = drifts.filter(({ reason }) => reason === "ValidationFailed");
  const steps = broken.map((raid) => rebuild(group, raid, missing, isDecided));
  return [
    ...steps.filter((step) => step.operation),
    ...steps.filter((step) => !step.operation).slice(0, 1),
    ...refusals,
  ];
}
