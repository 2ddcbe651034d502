/**
 * The next step for one volume or snapshot. Begin with `planVolume`. A wanted one goes through `planPresence` to
 * `planNew` or `planExisting`, and a deleted one to deletion-plan.ts.
 */

import { annotations } from "../../../api/names.ts";
import { formatQuantity, formatRoundedDown, percentOf, resolveSize, roundUp } from "../../../api/quantity.ts";
import { volumeConditions } from "../../../api/reasons/storage.ts";
import { storageAnnotations } from "../../../api/storage-names.ts";
import type { VolumeSpec } from "../../../proto/generated/agent.ts";
import { snapshotKind } from "../../../proto/stream.ts";
import * as lvm from "../lvm/commands.ts";
import { isMirror } from "../lvm/mirrors.ts";
import type { Volume } from "../lvm/state.ts";
import { isFenceId, noTags, ownerTags, type Tags, tagOf, tagOptions } from "../lvm/tags.ts";
import { planIncomplete } from "./copy-plan.ts";
import {
  type Action,
  exclusive,
  exclusiveIn,
  flushOf,
  hasExisted,
  operationOf,
  type PlanInput,
  type Reservation,
  type VolumeDecision,
  type VolumeItem,
  type VolumeReason,
  wantsAdoption,
} from "./decision.ts";
import { isUnused, planDeletion, planDeletionWithoutGroup } from "./deletion-plan.ts";
import type { GroupMatch } from "./group-match.ts";
import { groupTrouble, type PoolSpace } from "./group-report.ts";
import { extension } from "./mirror-space.ts";
import { asksForMirror, mirrorGrowth, mirrorProblem, thickLayout } from "./mirror-volume-plan.ts";
import { couldGrow, leastClassicSize, readersOf } from "./temporary-plan.ts";
import { isBeingWiped, type MatchedVolume, type Origin, type VolumeContext, type VolumeMatch } from "./volume-match.ts";
import { lostReport, missingDisksOf, observedReport, outageReport, reportOf } from "./volume-report.ts";
import { growsOntoZeros, planZeroedGrowth, planZeroing, startZeroedGrowth } from "./wipe-plan.ts";

/** For a volume or snapshot whose group is on the node. */
export function planVolume({ context, match }: MatchedVolume, origin: Origin): VolumeDecision {
  const { intent } = context.item;
  // A deletion that overtakes the disowning must not take the data.
  if (intent === "Delete")
    return (match.is === "ours" && planDisowning(context, match.volume)) || planDeletion(context, match);
  if (isBeingWiped(match)) return {};
  const decision = planPresence(context, match, origin);
  if (intent === "Create") return { ...decision, polls: isClosing(match) };
  // A held volume is still watched.
  return match.is === "ours" || match.is === "lost" ? { report: decision.report } : {};
}

/** The change detector does not see a fenced volume being closed. */
function isClosing(match: VolumeMatch): boolean {
  return match.is === "ours" && match.volume.open && tagOf(match.volume, "fence") !== undefined;
}

function isUncounted({ item }: VolumeContext): boolean {
  return item.annotations[storageAnnotations.temporary] === "true";
}

/** A move sets its fence with no annotation, so only one that names a fence lifts it. */
function fenceFor({ item }: VolumeContext, present: string | undefined): string | undefined {
  const { [storageAnnotations.fence]: wanted, [storageAnnotations.unfence]: lifted } = item.annotations;
  return [present, wanted].find((id) => id !== undefined && id !== lifted && isFenceId(id));
}

function tagsFor(context: VolumeContext, volume?: Volume): Tags {
  const { item } = context;
  return {
    ...ownerTags(item, item.annotations[storageAnnotations.claim]),
    uncounted: isUncounted(context) ? "true" : undefined,
    fence: fenceFor(context, volume && tagOf(volume, "fence")),
  };
}

function targetOf({ spec, group }: VolumeContext, pool: PoolSpace | undefined): bigint {
  return roundUp(resolveSize(spec.size, pool?.limitBytes ?? group.sizeBytes), group.extentBytes);
}

/** The reservation of the space, or the reason and message of its refusal. */
function reserveSpace(
  context: VolumeContext,
  pool: PoolSpace | undefined,
  amount: bigint,
): Reservation | [VolumeReason, string] {
  const { group } = context;
  const trouble = groupTrouble(group);
  if (trouble) return ["GroupNotReady", trouble.message];
  if (pool?.refusal) return ["ThinPoolNotReady", `thin pool ${pool.pool.name} takes no more: ${pool.refusal}`];
  if (pool && isUncounted(context)) return { on: `uncounted ${context.item.uid}`, amount, available: amount };
  return reserveFree(context, pool, amount);
}

function reserveFree(
  { group }: VolumeContext,
  pool: PoolSpace | undefined,
  amount: bigint,
): Reservation | [VolumeReason, string] {
  const available = pool?.availableBytes ?? group.freeBytes;
  if (amount <= available) return { on: pool?.pool.uuid ?? `space ${group.uuid}`, amount, available };
  const place = pool ? `thin pool ${pool.pool.name} at its allocationLimit` : `volume group ${group.name}`;
  return [
    "NotEnoughSpace",
    `not enough space in ${place} for ${formatQuantity(amount)} more, as ${formatRoundedDown(available)} is free; it goes ahead when there is room`,
  ];
}

function invalid(message: string): VolumeDecision {
  return { report: reportOf("Failed", "ValidationFailed", message) };
}

function withoutRoom({ groupIsBusy, item }: VolumeContext, refusal: [VolumeReason, string]): VolumeDecision {
  const waits = groupIsBusy || refusal[0] === "GroupNotReady" || item.kind === snapshotKind;
  return { report: reportOf(waits ? "Pending" : "Failed", ...refusal) };
}

/** `besideBytes` must be free as well. */
function createThick(
  context: VolumeContext,
  volume: lvm.NewVolume,
  mirrored: boolean,
  besideBytes = 0n,
): VolumeDecision {
  const layout = thickLayout(context, volume.sizeBytes, mirrored);
  if (Array.isArray(layout))
    return layout[0] === "ValidationFailed" ? invalid(layout[1]) : withoutRoom(context, layout);
  const commands = creation(context, volume, layout.commands);
  const { report, operation } = create(context, undefined, layout.bytes + besideBytes, commands);
  // A mirror is planned from the very extents that are free.
  return { report, operation: operation && mirrored ? exclusiveIn(context.group, operation) : operation };
}

function create(
  context: VolumeContext,
  pool: PoolSpace | undefined,
  sizeBytes: bigint,
  commands: (lvm.LvmCommand | Action)[],
): VolumeDecision {
  const problem = mirrorProblem(context, pool?.pool);
  if (problem) return invalid(problem);
  const space = reserveSpace(context, pool, sizeBytes);
  if (Array.isArray(space)) return withoutRoom(context, space);
  const reservations = [space, exclusive(`name ${context.group.uuid}/${context.spec.lvName}`)];
  return {
    report: reportOf("Pending", "Creating", "waiting for LVM to create the volume"),
    // A copy is of whatever has the source's name, so that must have just been read.
    operation: { ...operationOf("CreationFailed", ...commands), reservations, creates: !context.spec.source },
  };
}

function tooSmallFor(source: Volume): VolumeDecision {
  return invalid(`spec.size is less than the source's ${formatQuantity(source.sizeBytes)}`);
}

/** Makes the volume that copy-plan.ts then copies the source to. */
function planThickCopy(context: VolumeContext, source: Volume): VolumeDecision {
  const { item, spec, group, input } = context;
  if (spec.thinPool) return invalid("spec.type must be the source's, Thick");
  const sizeBytes = item.kind === snapshotKind ? source.sizeBytes : targetOf(context, undefined);
  if (sizeBytes < source.sizeBytes) return tooSmallFor(source);
  const copy = {
    name: spec.lvName,
    sizeBytes,
    tags: { ...tagsFor(context), incomplete: "copy:0", copyOf: source.uuid },
  };
  const mirrored = item.kind === snapshotKind ? isMirror(source) : asksForMirror(context);
  const isCut = input.scan.canActivate && spec.source?.kind !== snapshotKind;
  return createThick(context, copy, mirrored, isCut ? leastClassicSize(group, source) : 0n);
}

function planCopy(context: VolumeContext, source: Volume): VolumeDecision {
  const { item, spec, group, pools } = context;
  const pool = pools.find((each) => each.pool.name === source.pool);
  if (!pool) return planThickCopy(context, source);
  const copy = { name: spec.lvName, sizeBytes: source.sizeBytes, tags: tagsFor(context) };
  const copying = (permission: "r" | "rw"): (lvm.LvmCommand | Action)[] => [
    ...flushOf(source),
    ...creation(context, copy, (each) => lvm.createCopy(group, each, source, permission)),
  ];
  if (item.kind === snapshotKind) return create(context, pool, source.sizeBytes, copying("r"));
  if (!spec.thinPool) return invalid("spec.type must be the source's, Thin");
  if (source.pool !== spec.thinPool) return invalid(`spec.thin.poolName must be the source's pool, ${source.pool}`);
  const target = targetOf(context, pool);
  if (target < source.sizeBytes) return tooSmallFor(source);
  return create(context, pool, target, copying("rw"));
}

/**
 * lvcreate records a volume first. Only then does it erase a thick one's old signatures, or tell the kernel of a thin one,
 * which until then cannot be activated. So the volume is tagged as unfinished until the command is known to have ended.
 */
function creation(
  context: VolumeContext,
  volume: lvm.NewVolume,
  lvcreate: (volume: lvm.NewVolume) => lvm.LvmCommand | lvm.LvmCommand[],
): lvm.LvmCommand[] {
  const { group, input } = context;
  // Without device-mapper, recording is all that it does. One that is zeroed needs no erasing, but a mirror's legs do.
  if (!input.scan.canActivate || (volume.tags.zero !== undefined && !asksForMirror(context)))
    return [lvcreate(volume)].flat();
  return [
    lvcreate({ ...volume, tags: { ...volume.tags, unfinished: "true" } }),
    lvm.markFinished(group, volume),
  ].flat();
}

/** Unless it was ever reported or in use, a volume whose lvcreate was cut off is made again. */
function planUnfinished(context: VolumeContext, volume: Volume): VolumeDecision | undefined {
  const { group } = context;
  if (tagOf(volume, "unfinished") === undefined) return undefined;
  const wasUsed = !isUnused(context, volume);
  const command = wasUsed ? lvm.retag(group, volume, { unfinished: undefined }) : lvm.remove(group, volume);
  return {
    report: reportOf(wasUsed ? "" : "Pending", "Creating", "waiting for LVM to create the volume"),
    operation: operationOf("CreationFailed", command),
    mayRecur: true,
  };
}

function planBlank(context: VolumeContext, isFilled: boolean): VolumeDecision {
  const { spec, group, pools } = context;
  const pool = pools.find((each) => each.pool.name === spec.thinPool);
  if (spec.thinPool && !pool) {
    const message = `spec.thin.poolName: LVMVolumeGroup ${spec.group} has no thin pool ${spec.thinPool} yet`;
    return { report: reportOf("Pending", "ThinPoolNotFound", message) };
  }
  const volume = { name: spec.lvName, sizeBytes: targetOf(context, pool), tags: tagsFor(context) };
  if (volume.sizeBytes === 0n) return invalid("spec.size must not be zero");
  if (isFilled) volume.tags.incomplete = "fill";
  else if (!pool && context.item.annotations[storageAnnotations.zero] === "true") volume.tags.zero = "0";
  if (!pool) return createThick(context, volume, asksForMirror(context));
  const commands = creation(context, volume, (each) => lvm.createThin(group, each, pool.pool));
  return create(context, pool, volume.sizeBytes, commands);
}

function planFromOrigin(context: VolumeContext, origin: Origin): VolumeDecision {
  switch (origin.type) {
    case "blank":
    case "external":
      return planBlank(context, origin.type === "external");
    case "copy":
      return planCopy(context, origin.of);
    case "notReady":
      return { report: reportOf("Pending", "SourceNotReady", origin.why) };
    case "unsupported":
      return invalid(`spec.source.kind: the node's agent cannot make a volume from a ${origin.kind}`);
  }
}

function planNew(context: VolumeContext, origin: Origin): VolumeDecision {
  const { item, spec, group, groupItem } = context;
  const problem = lvm.nameProblem(group.name, spec.lvName);
  const field = item.kind === snapshotKind ? "actualSnapshotNameOnTheNode" : "actualLVNameOnTheNode";
  if (problem) return invalid(`spec.${field} ${problem}`);
  if (wantsAdoption(item)) {
    const message = `volume group ${group.name} has no volume ${spec.lvName} to adopt; check spec.${field}, or remove the annotation ${annotations.adopt} to have a new one made`;
    return { report: reportOf("Failed", "NothingToAdopt", message) };
  }
  if (groupItem.intent === "Delete") {
    return { report: reportOf("Pending", "GroupNotReady", `LVMVolumeGroup ${spec.group} is being deleted`) };
  }
  return planFromOrigin(context, origin);
}

function planSize(context: VolumeContext, volume: Volume): VolumeDecision {
  const { item, spec, pools } = context;
  const pool = pools.find((each) => each.pool.name === volume.pool);
  const target = item.kind === snapshotKind ? volume.sizeBytes : targetOf(context, pool);
  const readers = couldGrow(context, volume, target) ? readersOf(context, volume, "grow") : undefined;
  if (readers)
    return { report: observedReport(context, volume, ["Resizing", "Resizing", readers.why]), recalls: readers.recalls };
  const growth = context.growths.get(volume.uuid);
  if (growth) return planZeroedGrowth(context, volume, growth, target);
  if (target <= volume.sizeBytes) {
    const report = observedReport(context, volume, ["Created", "Created", "the volume was read back from LVM"]);
    if (target < volume.sizeBytes && percentOf(spec.size) === undefined) {
      const message = `spec.size is ${spec.size}, but a volume never shrinks: it stays at ${formatQuantity(volume.sizeBytes)}`;
      report.conditions?.push(volumeConditions.sizeApplied.make(false, "ShrinkRefused", message));
    }
    return { report };
  }
  return planGrowth(context, volume, pool, target);
}

function planGrowth(
  context: VolumeContext,
  volume: Volume,
  pool: PoolSpace | undefined,
  target: bigint,
): VolumeDecision {
  const { group } = context;
  const step = mirrorGrowth(group, volume, target);
  if (Array.isArray(step)) return { report: observedReport(context, volume, ["Resizing", ...step]) };
  const space = reserveSpace(context, pool, step ? 2n * step.bytes : target - volume.sizeBytes);
  if (Array.isArray(space)) return { report: observedReport(context, volume, ["Resizing", ...space]) };
  const operation = growsOntoZeros(context, volume)
    ? startZeroedGrowth(context, volume, space, step)
    : { ...operationOf("ResizeFailed", extension(group, volume, target, step)), reservations: [space] };
  return {
    report: observedReport(context, volume, ["Resizing", "Resizing", `growing to ${formatQuantity(target)}`]),
    // A step is planned from the very extents that are free.
    operation: step ? exclusiveIn(group, operation) : operation,
  };
}

function planOwned(context: VolumeContext, volume: Volume): VolumeDecision {
  const unfinished = planUnfinished(context, volume);
  if (unfinished) return unfinished;
  const outage = outageReport(context, volume);
  if (outage) return { report: outage };
  return planIncomplete(context, volume) ?? planZeroing(context, volume) ?? planSize(context, volume);
}

function planExisting(context: VolumeContext, volume: Volume, proven: boolean): VolumeDecision {
  const { group } = context;
  const missing = missingDisksOf(group, volume);
  if (missing) return { report: lostReport(missing, "The volume comes back when the disk does") };
  if (tagOptions(tagsFor(context, volume), volume.tags).length === 0) return planOwned(context, volume);
  const trouble = groupTrouble(group);
  if (trouble)
    return proven ? planOwned(context, volume) : { report: reportOf("Pending", "GroupNotReady", trouble.message) };
  // What is adopted is taken as it is: it is neither zeroed nor made again, whatever was begun for its former owner.
  const adopted = !proven && wantsAdoption(context.item);
  const tags = { ...tagsFor(context, volume), ...(adopted && { zero: undefined, unfinished: undefined }) };
  return {
    report: reportOf(proven ? "" : "Pending", "Tagging", "writing the owner's tags on the existing volume"),
    operation: {
      ...operationOf("TaggingFailed", lvm.retag(group, volume, tags)),
      reservations: [exclusive(volume.uuid)],
    },
  };
}

function planPresence(context: VolumeContext, match: VolumeMatch, origin: Origin): VolumeDecision {
  if (match.is === "new") return planNew(context, origin);
  if (match.is === "undecided") return {};
  if (match.is === "foreign") return { report: reportOf("Failed", match.reason, match.why) };
  if (match.is === "lost") {
    const hope = `It is not made again: for an empty one, delete this object and create it without the ${storageAnnotations.uuid} annotation`;
    return { report: lostReport(match.why, hope, match.uuid) };
  }
  return planDisowning(context, match.volume) ?? planExisting(context, match.volume, match.is === "ours");
}

/** The next scan finds the volume NotOurs. */
function planDisowning({ item, group }: VolumeContext, volume: Volume): VolumeDecision | undefined {
  if (item.annotations[storageAnnotations.disown] !== "true" || wantsAdoption(item)) return undefined;
  const operation = operationOf("TaggingFailed", lvm.retag(group, volume, noTags));
  return {
    report: reportOf("", "Tagging", "taking our tags off the volume"),
    operation: { ...operation, reservations: [exclusive(volume.uuid)] },
  };
}

export function planWithoutGroup(
  item: VolumeItem,
  spec: VolumeSpec,
  match: GroupMatch | undefined,
  input: PlanInput,
): VolumeDecision {
  if (match?.is === "unknown")
    return { report: { conditions: [volumeConditions.ready.make("Unknown", "ScanFailed", match.why)] } };
  const existed = hasExisted(item, input);
  const group = `the volume group of LVMVolumeGroup ${spec.group}`;
  if (item.intent === "Delete") return planDeletionWithoutGroup(spec.group, existed || match?.is === "claimable");
  if (existed && !input.scan.unread && isAbsent(match)) {
    return { report: lostReport(`${group} is not on the node`, "The volume comes back when the group does") };
  }
  return item.intent === "Create" ? { report: reportOf("Pending", "GroupNotReady", `${group} is not ready`) } : {};
}

function isAbsent(match: GroupMatch | undefined): boolean {
  return match?.is === "lost" || match?.is === "new";
}
