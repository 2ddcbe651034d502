import type { Finding } from "../../../api/conditions.ts";
import { annotations } from "../../../api/names.ts";
import type { ReasonOf } from "../../../api/reasons/reasons.ts";
import { groupConditions } from "../../../api/reasons/storage.ts";
import { storageAnnotations } from "../../../api/storage-names.ts";
import { someOf } from "../../../api/wording.ts";
import type { GroupSpec } from "../../../proto/generated/agent.ts";
import type { groupKind, Report } from "../../../proto/stream.ts";
import * as lvm from "../lvm/commands.ts";
import { type Disk, type Group, poolsOf, type Volume } from "../lvm/state.ts";
import { type Tags, tagOf } from "../lvm/tags.ts";
import {
  type Action,
  type AppliedReason,
  exclusive,
  exclusiveIn,
  type GroupDecision,
  type GroupItem,
  namesOf,
  type Operation,
  operationOf,
  type PlanInput,
  uuidsOf,
  wantsAdoption,
} from "./decision.ts";
import { chooseDisks, type Drift, filesOf, takeDisks } from "./disk-plan.ts";
import { droppedUuids, type GroupMatch } from "./group-match.ts";
import { groupStatus, groupTrouble, healthFindings, poolSpaces } from "./group-report.ts";
import { groupRedundancy } from "./mirror-report.ts";
import { poolDrifts } from "./pool-plan.ts";
import { rebuildDrifts, removalsOfLostMirrors } from "./rebuild-plan.ts";
import { stopStale } from "./repair-plan.ts";
import { scheduleDrifts } from "./scrub-plan.ts";
import { staleDisksOf } from "./stale-legs.ts";

interface GroupContext {
  item: GroupItem;
  spec: GroupSpec;
  input: PlanInput;
}

function tagsFor({ item, input }: GroupContext): Tags {
  return { managed: "true", group: item.name, node: input.scan.nodeName };
}

function notApplied(reason: AppliedReason, message: string): Finding {
  return groupConditions.applied.make(false, reason, message);
}

function absent(
  { reason, message, operation }: Drift,
  readiness: ReasonOf<typeof groupConditions.vgReady> = "VGNotFound",
): GroupDecision {
  const conditions = [notApplied(reason, message), groupConditions.vgReady.make(false, readiness, message)];
  return { operation, report: { conditions } };
}

function observed({ item, spec, input }: GroupContext, group: Group, applied: Finding): Report<typeof groupKind> {
  const pools = poolSpaces(group, spec.thinPools);
  const toDrop = group.disks.some((disk) => disk.path === "" && droppedUuids(item).includes(disk.uuid));
  const dropped = toDrop ? "" : (item.annotations[storageAnnotations.dropDisks] ?? "");
  // Until the hub has the group's UUID, the planner has not been given its record.
  const record = group.staleDisks && { staleDisks: staleDisksOf(group, input.scan).join(",") };
  return {
    state: "Created",
    conditions: [applied, ...healthFindings(group, pools), ...groupRedundancy(group, input.scan)],
    status: { ...groupStatus(group, pools, input.scan), dropped, ...record },
  };
}

function planNew(context: GroupContext): GroupDecision {
  const { item, spec, input } = context;
  const problem = lvm.nameProblem(spec.vgName);
  if (problem)
    return absent({ reason: "ValidationFailed", message: `spec.actualVGNameOnTheNode ${problem}` }, "NotCreated");
  const { paths, drifts, skipped } = chooseDisks(item, spec, undefined, input);
  const drift = drifts.find(({ operation }) => !operation) ?? drifts[0];
  if (drift) return absent(drift.operation ? { ...drift, reason: "Creating" } : drift, "NotCreated");
  if (paths.length === 0) {
    const refused = skipped.length > 0 ? `; refused ${someOf(skipped)}` : "";
    const message = `spec.blockDeviceSelector matches no consumable device on the node${refused}`;
    return absent({ reason: "ValidationFailed", message }, "NotCreated");
  }
  const operation = takeDisks("VGCreationFailed", paths, lvm.createGroup(spec.vgName, paths, tagsFor(context)));
  if (spec.uuid && input.scan.canActivate)
    operation.actions.unshift({ type: "unmapGroup", uuid: spec.uuid, name: spec.vgName });
  operation.reservations?.push(exclusive(`group name ${spec.vgName}`));
  return absent({ reason: "Creating", message: `creating the group on ${someOf(paths, 5)}`, operation }, "NotCreated");
}

/** LVM can only drop all missing disks at once, so each of them must have been named. */
function disksToDrop({ item }: GroupContext, group: Group): Drift | undefined {
  const missing = group.disks.filter((disk) => disk.missing);
  const confirmed = missing.every(({ uuid, path }) => path === "" && droppedUuids(item).includes(uuid));
  if (group.ambiguous || missing.length === 0 || !confirmed) return undefined;
  // LVM would remove a pool whose mirror lacks a leg, with its volumes. So mirrors are rebuilt first.
  const isWanted = ({ type }: Volume): boolean => type !== "pool" || item.intent !== "Delete";
  if (group.volumes.some((volume) => volume.degraded && isWanted(volume))) return undefined;
  const operation = operationOf("VGUpdateFailed", ...removalsOfLostMirrors(group), lvm.dropMissingDisks(group));
  return { reason: "Updating", message: `dropping disk ${uuidsOf(missing)}`, operation };
}

function diskGrowth({ input }: GroupContext, group: Group, disk: Disk): Drift[] {
  const file = input.scan.files.find(({ loopDevice }) => loopDevice === disk.path);
  const grown = file && file.sizeBytes > disk.deviceBytes;
  const unusedBytes = disk.deviceBytes - disk.dataOffset - disk.trailerBytes - disk.sizeBytes;
  if (!grown && unusedBytes <= group.extentBytes) return [];
  const operation = operationOf("PVResizeFailed", lvm.resizeDisk(group, disk.path));
  if (grown) operation.actions.unshift({ type: "attachFile", file });
  return [{ reason: "Updating", message: `following the growth of ${disk.path}`, operation }];
}

function driftsOf(context: GroupContext, group: Group): { drifts: Drift[]; skipped: string[] } {
  const { item, spec, input } = context;
  const trouble = groupTrouble(group);
  const rebuilds = rebuildDrifts(item, spec, group, input);
  if (trouble) {
    const drift = disksToDrop(context, group) ?? { ...trouble, reason: "VGCheckFailed" };
    return { drifts: [drift, ...rebuilds], skipped: [] };
  }
  const { paths, drifts, skipped } = chooseDisks(item, spec, group, input);
  // A group from an earlier release, or made by hand, is served while it lacks the tag.
  if (tagOf(group, "node") !== input.scan.nodeName) {
    const operation = operationOf("VGUpdateFailed", lvm.retagGroup(group, tagsFor(context)));
    drifts.unshift({ reason: "Updating", message: "tagging the group with its node", operation });
  }
  if (paths.length > 0) {
    const operation = takeDisks("VGExtendFailed", paths, lvm.extendGroup(group, paths));
    drifts.push({ reason: "Updating", message: `adding ${someOf(paths, 5)}`, operation });
  }
  const pools = poolDrifts(item, spec, group, input);
  const resizes = group.disks.flatMap((disk) => diskGrowth(context, group, disk));
  return { drifts: [...resizes, ...drifts, ...rebuilds, ...pools, ...scheduleDrifts(item)], skipped };
}

/** The first decision is the group's own. The others are further operations, so that one that keeps failing holds up none. */
function planExisting(context: GroupContext, group: Group): GroupDecision[] {
  const { drifts, skipped } = driftsOf(context, group);
  const [first, ...rest] = drifts.filter(({ operation }) => operation);
  const shown =
    first ?? (drifts[0] && { reason: drifts[0].reason, message: drifts.map((drift) => drift.message).join("; ") });
  const note = skipped.length > 0 ? `; left alone ${someOf(skipped)}` : "";
  const applied = shown
    ? notApplied(shown.reason, shown.message)
    : groupConditions.applied.make(true, "Applied", `the group is as its spec says${note}`);
  // Each is planned from the same free space, so only one may run before the next scan.
  return [
    { report: observed(context, group, applied), operation: first?.operation && exclusiveIn(group, first.operation) },
    ...rest.map(({ operation }) => ({ operation: operation && exclusiveIn(group, operation) })),
  ];
}

function removalOf(group: Group): Operation<AppliedReason> {
  const [pool] = poolsOf(group);
  if (pool) return operationOf("VGUpdateFailed", lvm.setActive(group, [pool], false), lvm.removeEmptyPool(group, pool));
  const pvUuids = group.disks.map(({ uuid }) => uuid);
  return operationOf("VGUpdateFailed", lvm.removeEmptyGroup(group), { type: "releaseDisks", pvUuids });
}

function planRemoval(context: GroupContext, group: Group): GroupDecision {
  const inSpec = (name: string): boolean => context.spec.thinPools.some((pool) => pool.name === name);
  const left = group.volumes.filter(({ type, name }) => type !== "part" && !(type === "pool" && inSpec(name)));
  const held = left.length > 0 ? `the group is kept until its volumes are gone: ${namesOf(left)}` : undefined;
  const wait = held ?? groupTrouble(group)?.message;
  const report = observed(context, group, notApplied("Terminating", wait ?? "removing the group"));
  return { report, operation: disksToDrop(context, group)?.operation ?? (wait ? undefined : removalOf(group)) };
}

/** For an agent that was stopped between removing the group and erasing its disks. */
function planRelease({ spec, input }: GroupContext): GroupDecision | undefined {
  const left = input.scan.looseDisks.filter(({ uuid, inUse }) => !inUse && spec.pvUuids.includes(uuid));
  if (left.length === 0) return undefined;
  const operation = operationOf("VGUpdateFailed", { type: "releaseDisks", pvUuids: spec.pvUuids });
  return absent({ reason: "Terminating", message: `erasing ${someOf(left.map(({ path }) => path))}`, operation });
}

/** A file goes only if LVM has it in no group, and nothing else is found on it. */
function planFileRemoval({ item, input }: GroupContext): GroupDecision {
  const { groups, looseDisks } = input.scan;
  const inGroup = (path: string): boolean => groups.some(({ disks }) => disks.some((disk) => disk.path === path));
  const file = filesOf(item, input).find(({ loopDevice }) => !loopDevice || !inGroup(loopDevice));
  if (!file) return { report: { state: "Deleted" } };
  const { path, loopDevice } = file;
  const labelled = looseDisks.find((disk) => loopDevice !== "" && disk.path === loopDevice);
  const actions: Action[] = labelled
    ? [{ type: "releaseDisks", pvUuids: [labelled.uuid] }]
    : [
        { type: "assertNoSignature", path: loopDevice || path },
        { type: "removeFile", path },
      ];
  const operation = operationOf("VGUpdateFailed", ...actions);
  return absent({ reason: "Terminating", message: `removing ${path}`, operation });
}

/** An object with a UUID was adopted once, and its group has since been given up. */
function nothingToAdopt({ item, spec }: GroupContext): GroupDecision | undefined {
  if (!wantsAdoption(item) || spec.uuid) return undefined;
  const message = `the node has no volume group ${spec.vgName} to adopt; check spec.actualVGNameOnTheNode, or remove the annotation ${annotations.adopt} to have a new one made`;
  return absent({ reason: "NothingToAdopt", message }, "NotCreated");
}

function planUnowned(context: GroupContext, match: Exclude<GroupMatch, { is: "unknown" }>): GroupDecision {
  if (match.is === "new") return nothingToAdopt(context) ?? planNew(context);
  if (match.is === "foreign") return absent({ reason: "VGCheckFailed", message: match.why }, "NotOurs");
  if (match.is === "lost") {
    const message = `volume group ${match.uuid} is not on the node, and is not made again; put its disks back, or run: nodeward disk replace ${context.item.name}`;
    return absent({ reason: "VGNotFound", message });
  }
  const operation = operationOf(
    "VGUpdateFailed",
    ...stopStale(match.group, context.input.scan),
    lvm.retagGroup(match.group, tagsFor(context)),
  );
  operation.reservations = [exclusive(match.group.uuid)];
  return absent({ reason: "Creating", message: "tagging the group", operation }, "NotOurs");
}

export function planGroup(item: GroupItem, spec: GroupSpec, match: GroupMatch, input: PlanInput): GroupDecision[] {
  const context = { item, spec, input };
  if (match.is === "unknown")
    return [{ report: { conditions: [groupConditions.vgReady.make("Unknown", "ScanFailed", match.why)] } }];
  if (match.is === "ours") {
    if (item.intent === "Delete") return [planRemoval(context, match.group)];
    const decisions = planExisting(context, match.group);
    return item.intent === "Create" ? decisions : [{ report: decisions[0]?.report }];
  }
  if (item.intent === "Delete") return [planRelease(context) ?? planFileRemoval(context)];
  if (item.intent === "Create") return [planUnowned(context, match)];
  return [match.is === "lost" ? planUnowned(context, match) : {}];
}
