import { type Finding, finding } from "../../../api/conditions.ts";
import { annotations } from "../../../api/names.ts";
import { storageAnnotations, storageConditions } from "../../../api/storage-names.ts";
import { someOf } from "../../../api/wording.ts";
import type { Desired } from "../../../proto/messages.ts";
import type { GroupSpec } from "../../../proto/storage-messages.ts";
import type { Report } from "../../stream/reporter.ts";
import * as lvm from "../lvm/commands.ts";
import { type Disk, type Group, poolsOf } from "../lvm/inventory.ts";
import { type Tags, tagOf } from "../lvm/tags.ts";
import { type Action, aloneIn, lvmStep, type Situation, type Step, sole, type Verdict } from "./decision.ts";
import { chooseDisks, filesOf, type Gap, takeDisks } from "./disk-plan.ts";
import { droppedUuids, type GroupMatch, wantsAdoption } from "./group-match.ts";
import { groupStatus, groupTrouble, healthFindings } from "./group-report.ts";
import { poolGaps } from "./pool-plan.ts";
import { poolSpaces } from "./pool-space.ts";

interface Subject {
  item: Desired;
  spec: GroupSpec;
  situation: Situation;
}

function tagsFor({ item, situation }: Subject): Tags {
  return { managed: "true", group: item.name, node: situation.view.nodeName };
}

function notApplied(reason: string, message: string): Finding {
  return finding(storageConditions.applied, false, reason, message);
}

function absent({ reason, message, step }: Gap, readiness: string = "VGNotFound"): Verdict {
  return {
    step,
    report: {
      conditions: [notApplied(reason, message), finding(storageConditions.groupReady, false, readiness, message)],
    },
  };
}

function observed({ item, spec, situation }: Subject, group: Group, applied: Finding): Report {
  const pools = poolSpaces(group, spec.thinPools);
  const toDrop = group.disks.some((disk) => disk.path === "" && droppedUuids(item).includes(disk.uuid));
  const dropped = toDrop ? "" : (item.annotations[storageAnnotations.dropDisks] ?? "");
  return {
    state: "Created",
    conditions: [applied, ...healthFindings(group, pools)],
    group: { ...groupStatus(group, pools, situation.view), dropped },
  };
}

function planNew(subject: Subject): Verdict {
  const { item, spec, situation } = subject;
  const problem = lvm.nameProblem(spec.vgName);
  if (problem)
    return absent({ reason: "ValidationFailed", message: `spec.actualVGNameOnTheNode ${problem}` }, "NotCreated");
  const { paths, gaps, skipped } = chooseDisks(item, spec, undefined, situation);
  const gap = gaps.find(({ step }) => !step) ?? gaps[0];
  if (gap) return absent(gap.step ? { ...gap, reason: "Creating" } : gap, "NotCreated");
  if (paths.length === 0) {
    const refused = skipped.length > 0 ? `; refused ${someOf(skipped)}` : "";
    const message = `spec.blockDeviceSelector matches no consumable device on the node${refused}`;
    return absent({ reason: "ValidationFailed", message }, "NotCreated");
  }
  const step = takeDisks("VGCreationFailed", paths, lvm.createGroup(spec.vgName, paths, tagsFor(subject)));
  if (spec.uuid && situation.view.canActivate)
    step.actions.unshift({ type: "unmapGroup", uuid: spec.uuid, name: spec.vgName });
  step.claims?.push(sole(`group name ${spec.vgName}`));
  return absent({ reason: "Creating", message: `creating the group on ${someOf(paths, 5)}`, step }, "NotCreated");
}

/** LVM can only drop all missing disks at once, so each of them must have been named. */
function dropGap({ item }: Subject, group: Group): Gap | undefined {
  const missing = group.disks.filter((disk) => disk.missing);
  const confirmed = missing.every(({ uuid, path }) => path === "" && droppedUuids(item).includes(uuid));
  if (group.ambiguous || missing.length === 0 || !confirmed) return undefined;
  const message = `dropping disk ${someOf(
    missing.map(({ uuid }) => uuid),
    5,
  )}`;
  return { reason: "Updating", message, step: lvmStep("VGUpdateFailed", lvm.dropMissingDisks(group)) };
}

function resizeGap({ situation }: Subject, group: Group, disk: Disk): Gap[] {
  const file = situation.view.files.find(({ loopDevice }) => loopDevice === disk.path);
  const grown = file && file.sizeBytes > disk.deviceBytes;
  const unusedBytes = disk.deviceBytes - disk.dataOffset - disk.trailerBytes - disk.sizeBytes;
  if (!grown && unusedBytes <= group.extentBytes) return [];
  const step = lvmStep("PVResizeFailed", lvm.resizeDisk(group, disk.path));
  if (grown) step.actions.unshift({ type: "attachFile", file });
  return [{ reason: "Updating", message: `following the growth of ${disk.path}`, step }];
}

function gapsOf(subject: Subject, group: Group): { gaps: Gap[]; skipped: string[] } {
  const { item, spec, situation } = subject;
  const trouble = groupTrouble(group);
  if (trouble) return { gaps: [dropGap(subject, group) ?? { ...trouble, reason: "VGCheckFailed" }], skipped: [] };
  const { paths, gaps, skipped } = chooseDisks(item, spec, group, situation);
  // A group from an earlier release, or made by hand, is served while it lacks the tag: LVM takes none with a disk missing.
  if (tagOf(group, "node") !== situation.view.nodeName) {
    const step = lvmStep("VGUpdateFailed", lvm.retagGroup(group, tagsFor(subject)));
    gaps.unshift({ reason: "Updating", message: "tagging the group with its node", step });
  }
  if (paths.length > 0) {
    const step = takeDisks("VGExtendFailed", paths, lvm.extendGroup(group, paths));
    gaps.push({ reason: "Updating", message: `adding ${someOf(paths, 5)}`, step });
  }
  const resizes = group.disks.flatMap((disk) => resizeGap(subject, group, disk));
  return { gaps: [...resizes, ...gaps, ...poolGaps(item, spec, group, situation)], skipped };
}

/** The first verdict is the group's own. The others are further steps, so that one that keeps failing holds up none. */
function planExisting(subject: Subject, group: Group): Verdict[] {
  const { gaps, skipped } = gapsOf(subject, group);
  const [first, ...rest] = gaps.filter(({ step }) => step);
  const shown = first ?? (gaps[0] && { reason: gaps[0].reason, message: gaps.map((gap) => gap.message).join("; ") });
  const note = skipped.length > 0 ? `; left alone ${someOf(skipped)}` : "";
  const applied = shown
    ? notApplied(shown.reason, shown.message)
    : finding(storageConditions.applied, true, "Applied", `the group is as its spec says${note}`);
  // Each is planned from the same free space, so only one may run before the next scan.
  return [
    { report: observed(subject, group, applied), step: first?.step && aloneIn(group, first.step) },
    ...rest.map(({ step }) => ({ step: step && aloneIn(group, step) })),
  ];
}

function removalOf(group: Group): Step {
  const [pool] = poolsOf(group);
  if (pool) return lvmStep("VGUpdateFailed", lvm.setActive(group, [pool], false), lvm.removeEmptyPool(group, pool));
  const step = lvmStep("VGUpdateFailed", lvm.removeEmptyGroup(group));
  step.actions.push({ type: "releaseDisks", pvUuids: group.disks.map(({ uuid }) => uuid) });
  return step;
}

function planRemoval(subject: Subject, group: Group): Verdict {
  const inSpec = (name: string): boolean => subject.spec.thinPools.some((pool) => pool.name === name);
  const left = group.volumes.filter(({ type, name }) => type !== "part" && !(type === "pool" && inSpec(name)));
  const held =
    left.length > 0
      ? `the group is kept until its volumes are gone: ${someOf(
          left.map(({ name }) => name),
          5,
        )}`
      : undefined;
  const wait = held ?? groupTrouble(group)?.message;
  const report = observed(subject, group, notApplied("Terminating", wait ?? "removing the group"));
  return { report, step: dropGap(subject, group)?.step ?? (wait ? undefined : removalOf(group)) };
}

/** For an agent that was stopped between removing the group and erasing its disks. */
function planRelease({ spec, situation }: Subject): Verdict | undefined {
  const left = situation.view.looseDisks.filter(({ uuid, inUse }) => !inUse && spec.pvUuids.includes(uuid));
  if (left.length === 0) return undefined;
  const step: Step = { failure: "VGUpdateFailed", actions: [{ type: "releaseDisks", pvUuids: spec.pvUuids }] };
  return absent({ reason: "Terminating", message: `erasing ${someOf(left.map(({ path }) => path))}`, step });
}

/** A file goes only if LVM has it in no group, and nothing else is found on it. */
function planFileRemoval({ item, situation }: Subject): Verdict {
  const { groups, looseDisks } = situation.view;
  const inGroup = (path: string): boolean => groups.some(({ disks }) => disks.some((disk) => disk.path === path));
  const file = filesOf(item, situation).find(({ loopDevice }) => !loopDevice || !inGroup(loopDevice));
  if (!file) return { report: { state: "Deleted" } };
  const { path, loopDevice } = file;
  const labelled = looseDisks.find((disk) => loopDevice !== "" && disk.path === loopDevice);
  const actions: Action[] = labelled
    ? [{ type: "releaseDisks", pvUuids: [labelled.uuid] }]
    : [
        { type: "assertNoSignature", path: loopDevice || path },
        { type: "removeFile", path },
      ];
  return absent({ reason: "Terminating", message: `removing ${path}`, step: { failure: "VGUpdateFailed", actions } });
}

/** An object with a UUID was adopted once, and its group has since been given up. */
function nothingToAdopt({ item, spec }: Subject): Verdict | undefined {
  if (!wantsAdoption(item) || spec.uuid) return undefined;
  const message = `the node has no volume group ${spec.vgName} to adopt; check spec.actualVGNameOnTheNode, or remove the annotation ${annotations.adopt} to have a new one made`;
  return absent({ reason: "NothingToAdopt", message }, "NotCreated");
}

function planUnowned(subject: Subject, match: Exclude<GroupMatch, { is: "unknown" }>): Verdict {
  if (match.is === "new") return nothingToAdopt(subject) ?? planNew(subject);
  if (match.is === "foreign") return absent({ reason: "VGCheckFailed", message: match.why }, "NotOurs");
  if (match.is === "lost") {
    const message = `volume group ${match.uuid} is not on the node, and is not made again; put its disks back, or run nodeward disk replace`;
    return absent({ reason: "VGNotFound", message });
  }
  const step = lvmStep("VGUpdateFailed", lvm.retagGroup(match.group, tagsFor(subject)));
  return absent(
    { reason: "Creating", message: "tagging the group", step: { ...step, claims: [sole(match.group.uuid)] } },
    "NotOurs",
  );
}

export function planGroup(item: Desired, spec: GroupSpec, match: GroupMatch, situation: Situation): Verdict[] {
  const subject = { item, spec, situation };
  if (match.is === "unknown")
    return [{ report: { conditions: [finding(storageConditions.groupReady, "Unknown", "ScanFailed", match.why)] } }];
  if (match.is === "ours") {
    if (item.intent === "Delete") return [planRemoval(subject, match.group)];
    const verdicts = planExisting(subject, match.group);
    return item.intent === "Create" ? verdicts : [{ report: verdicts[0]?.report }];
  }
  if (item.intent === "Delete") return [planRelease(subject) ?? planFileRemoval(subject)];
  if (item.intent === "Create") return [planUnowned(subject, match)];
  return [match.is === "lost" ? planUnowned(subject, match) : {}];
}
