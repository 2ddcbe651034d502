import { finding } from "../../../api/conditions.ts";
import { annotations } from "../../../api/names.ts";
import { formatQuantity, percentOf, resolveSize, roundUp } from "../../../api/quantity.ts";
import { storageAnnotations, storageConditions } from "../../../api/storage-names.ts";
import { snapshotKind } from "../../../proto/storage-messages.ts";
import * as lvm from "../lvm/commands.ts";
import type { Volume } from "../lvm/inventory.ts";
import { ownerTags, type Tags, tagOf, tagOptions } from "../lvm/tags.ts";
import { type Claim, lvmStep, sole, type Verdict } from "./decision.ts";
import { wantsAdoption } from "./group-match.ts";
import { groupTrouble } from "./group-report.ts";
import type { PoolSpace } from "./pool-space.ts";
import { hasExisted, type VolumeMatch } from "./volume-match.ts";
import { lostReport, missingDisksOf, observedReport, outageReport, reportOf, type Subject } from "./volume-report.ts";
import { planZeroedGrowth, planZeroing, startZeroedGrowth, wantsZeros } from "./zero-plan.ts";

/** The volume that a source names, if it is sound and in the same group, or else why not. */
export type SourceFinder = (subject: Subject) => Volume | string;

function tagsFor({ item }: Subject): Tags {
  return ownerTags(item, item.annotations[storageAnnotations.claim]);
}

function targetOf({ spec, group }: Subject, pool: PoolSpace | undefined): bigint {
  return roundUp(resolveSize(spec.size, pool?.limitBytes ?? group.sizeBytes), group.extentBytes);
}

/** The claim on the space, or the reason and message of its refusal. */
function claimSpace({ group }: Subject, pool: PoolSpace | undefined, amount: bigint): Claim | [string, string] {
  const trouble = groupTrouble(group);
  if (trouble) return ["GroupNotReady", trouble.message];
  if (pool?.refusal) return ["ThinPoolNotReady", `thin pool ${pool.pool.name} takes no more: ${pool.refusal}`];
  const available = pool?.availableBytes ?? group.freeBytes;
  if (amount <= available) return { on: pool?.pool.uuid ?? `space ${group.uuid}`, amount, available };
  // Without what is free, which would rewrite every waiting volume's status at each change.
  const place = pool ? `thin pool ${pool.pool.name} at its allocationLimit` : `volume group ${group.name}`;
  return [
    "NotEnoughSpace",
    `not enough space in ${place} for ${formatQuantity(amount)} more; it goes ahead when there is room`,
  ];
}

function invalid(message: string): Verdict {
  return { report: reportOf("Failed", "ValidationFailed", message) };
}

function create(subject: Subject, pool: PoolSpace | undefined, sizeBytes: bigint, commands: lvm.LvmCommand[]): Verdict {
  const claim = claimSpace(subject, pool, sizeBytes);
  if (Array.isArray(claim)) {
    const waits = subject.groupIsBusy || claim[0] === "GroupNotReady" || subject.item.kind === snapshotKind;
    return { report: reportOf(waits ? "Pending" : "Failed", ...claim) };
  }
  const claims = [claim, sole(`name ${subject.group.uuid}/${subject.spec.lvName}`)];
  return {
    report: reportOf("Pending", "Creating", "waiting for LVM to create the volume"),
    // A copy is of whatever has the source's name, so that must have just been read.
    step: { ...lvmStep("CreationFailed", ...commands), claims, creates: !subject.spec.source },
  };
}

function planCopy(subject: Subject, source: Volume | string): Verdict {
  const { item, spec, group, pools } = subject;
  if (typeof source === "string") return { report: reportOf("Pending", "SourceNotReady", source) };
  const pool = pools.find((each) => each.pool.name === source.pool);
  if (!pool) return invalid("only a Thin volume can be copied, and the source is Thick");
  const copy = { name: spec.lvName, sizeBytes: source.sizeBytes, tags: tagsFor(subject) };
  if (item.kind === snapshotKind)
    return create(subject, pool, source.sizeBytes, [lvm.createCopy(group, copy, source, "r")]);
  if (source.pool !== spec.thinPool) return invalid(`spec.thin.poolName must be the source's pool, ${source.pool}`);
  const target = targetOf(subject, pool);
  if (target < source.sizeBytes)
    return invalid(`spec.size is less than the source's ${formatQuantity(source.sizeBytes)}`);
  return create(subject, pool, target, [lvm.createCopy(group, copy, source, "rw")]);
}

/** LVM records a volume first, and then erases the signatures that it finds there. Without device-mapper it erases none. */
function thickCreation({ item, spec, group, situation }: Subject, volume: lvm.NewVolume): lvm.LvmCommand[] {
  const tagged = (tags: Tags): lvm.LvmCommand =>
    lvm.createThick(group, { ...volume, tags: { ...volume.tags, ...tags } }, spec.contiguous);
  if (wantsZeros(item)) return [tagged({ zero: "0" })];
  return situation.view.canActivate ? [tagged({ unfinished: "true" }), lvm.markFinished(group, volume)] : [tagged({})];
}

/** One whose lvcreate was cut off may still show an earlier volume's filesystem. Unless it was ever in use, it is made again. */
function planUnfinished({ item, group, situation }: Subject, volume: Volume): Verdict | undefined {
  if (tagOf(volume, "unfinished") === undefined) return undefined;
  const wasUsed = hasExisted(item, situation) || tagOf(volume, "content") !== undefined;
  const command = wasUsed ? lvm.retag(group, volume, { unfinished: undefined }) : lvm.remove(group, volume);
  return {
    report: reportOf(wasUsed ? "" : "Pending", "Creating", "waiting for LVM to create the volume"),
    step: lvmStep("CreationFailed", command),
    recurs: true,
  };
}

function planBlank(subject: Subject): Verdict {
  const { spec, group, pools } = subject;
  const pool = pools.find((each) => each.pool.name === spec.thinPool);
  if (spec.thinPool && !pool) {
    const message = `spec.thin.poolName: LVMVolumeGroup ${spec.group} has no thin pool ${spec.thinPool} yet`;
    return { report: reportOf("Pending", "ThinPoolNotFound", message) };
  }
  const volume = { name: spec.lvName, sizeBytes: targetOf(subject, pool), tags: tagsFor(subject) };
  if (volume.sizeBytes === 0n) return invalid("spec.size must not be zero");
  const commands = pool ? [lvm.createThin(group, volume, pool.pool)] : thickCreation(subject, volume);
  return create(subject, pool, volume.sizeBytes, commands);
}

function planNew(subject: Subject, findSource: SourceFinder): Verdict {
  const { item, spec, group, groupItem } = subject;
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
  return spec.source ? planCopy(subject, findSource(subject)) : planBlank(subject);
}

function planSize(subject: Subject, volume: Volume): Verdict {
  const { item, spec, pools } = subject;
  const pool = pools.find((each) => each.pool.name === volume.pool);
  const target = item.kind === snapshotKind ? volume.sizeBytes : targetOf(subject, pool);
  const growth = subject.growths.get(volume.uuid);
  if (growth) return planZeroedGrowth(subject, volume, growth, target);
  if (target <= volume.sizeBytes) {
    const report = observedReport(subject, volume, ["Created", "Created", "the volume was read back from LVM"]);
    if (target < volume.sizeBytes && percentOf(spec.size) === undefined) {
      const message = `spec.size is ${spec.size}, but a volume never shrinks: it stays at ${formatQuantity(volume.sizeBytes)}`;
      report.conditions?.push(finding(storageConditions.sizeApplied, false, "ShrinkRefused", message));
    }
    return { report };
  }
  return planGrowth(subject, volume, pool, target);
}

function planGrowth(subject: Subject, volume: Volume, pool: PoolSpace | undefined, target: bigint): Verdict {
  const claim = claimSpace(subject, pool, target - volume.sizeBytes);
  if (Array.isArray(claim)) return { report: observedReport(subject, volume, ["Resizing", ...claim]) };
  return {
    report: observedReport(subject, volume, ["Resizing", "Resizing", `growing to ${formatQuantity(target)}`]),
    step:
      !pool && wantsZeros(subject.item)
        ? startZeroedGrowth(subject, volume, claim)
        : { ...lvmStep("ResizeFailed", lvm.extend(subject.group, volume, target)), claims: [claim] },
  };
}

function planOwned(subject: Subject, volume: Volume): Verdict {
  const unfinished = planUnfinished(subject, volume);
  if (unfinished) return unfinished;
  const outage = outageReport(subject, volume);
  return outage ? { report: outage } : (planZeroing(subject, volume) ?? planSize(subject, volume));
}

function planExisting(subject: Subject, volume: Volume, proven: boolean): Verdict {
  const { group } = subject;
  const missing = missingDisksOf(group, volume);
  if (missing) return { report: lostReport(missing, "The volume comes back when the disk does") };
  if (tagOptions(tagsFor(subject), volume.tags).length === 0) return planOwned(subject, volume);
  const trouble = groupTrouble(group);
  if (trouble)
    return proven ? planOwned(subject, volume) : { report: reportOf("Pending", "GroupNotReady", trouble.message) };
  return {
    report: reportOf(proven ? "" : "Pending", "Tagging", "writing the owner's tags on the existing volume"),
    step: { ...lvmStep("TaggingFailed", lvm.retag(group, volume, tagsFor(subject))), claims: [sole(volume.uuid)] },
  };
}

/** For an item that should exist. */
export function planVolume(subject: Subject, match: VolumeMatch, findSource: SourceFinder): Verdict {
  if (match.is === "new") return planNew(subject, findSource);
  if (match.is === "undecided") return {};
  if (match.is === "foreign") return { report: reportOf("Failed", match.reason, match.why) };
  if (match.is === "lost") {
    const hope = `It is not made again: for an empty one, delete this object and create it without the ${storageAnnotations.uuid} annotation`;
    return { report: lostReport(match.why, hope, match.uuid) };
  }
  return planExisting(subject, match.volume, match.is === "ours");
}
