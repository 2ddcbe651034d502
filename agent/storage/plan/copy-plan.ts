/**
 * Volumes that do not hold their data yet. One that is filled from outside only waits. A thick clone or snapshot is
 * copied from a classic snapshot of its source, which is then dropped: one that stayed would slow every write, and be lost
 * when it overflowed. Each step is recorded in tags, so a copy goes on after a kill or a power cut.
 */

import { formatQuantity } from "../../../api/quantity.ts";
import { externalSource, storageAnnotations } from "../../../api/storage-names.ts";
import { snapshotKind } from "../../../proto/stream.ts";
import type { CopyJob } from "../jobs/copy.ts";
import * as lvm from "../lvm/commands.ts";
import type { Volume } from "../lvm/state.ts";
import { ownerOf, type Tags, tagOf } from "../lvm/tags.ts";
import { exclusive, flushOf, type Operation, operationOf, type VolumeDecision, type VolumeReason } from "./decision.ts";
import { extension } from "./mirror-space.ts";
import { mirrorGrowth } from "./mirror-volume-plan.ts";
import { classicSizeFor, describeOverflow, leastClassicSize, temporaryTags } from "./temporary-plan.ts";
import type { MatchedVolume, VolumeContext } from "./volume-match.ts";
import { observedReport } from "./volume-report.ts";

interface Copy {
  context: VolumeContext;
  target: Volume;
}

function copiedPercent(volume: Volume): number | undefined {
  const percent = /^copy:(\d{1,2})$/.exec(tagOf(volume, "incomplete") ?? "")?.[1];
  return percent === undefined ? undefined : Number(percent);
}

function isCopy({ spec }: VolumeContext): boolean {
  return spec.source !== undefined && spec.source.kind !== externalSource;
}

/** Notes in their contexts the copies whose sources have been cut. Gives the UUIDs of those whose objects want no copy. */
export function noteCopies(matched: Iterable<MatchedVolume>): string[] {
  return [...matched].flatMap(({ context, match }) => {
    if (!("volume" in match) || copiedPercent(match.volume) === undefined) return [];
    const { volume } = match;
    if (!isCopy(context) || context.item.intent === "Delete") return [volume.uuid];
    const sourceUuid = tagOf(volume, "copyOf");
    const isCut = tagOf(volume, "cutAt") ?? cutFor({ context, target: volume });
    if (sourceUuid !== undefined && isCut) context.copies.add(sourceUuid, volume);
    return [];
  });
}

function cutFor({ context, target }: Copy): Volume | undefined {
  return context.group.volumes.find((each) => tagOf(each, "copyFor") === target.uuid);
}

function pending({ context, target }: Copy, reason: VolumeReason, message: string): VolumeDecision {
  return { report: observedReport(context, target, ["Pending", reason, message]) };
}

function failed({ context, target }: Copy, reason: VolumeReason, message: string): VolumeDecision {
  return { report: observedReport(context, target, ["Failed", reason, message]) };
}

function record({ context, target }: Copy, tags: Tags): Operation<VolumeReason> {
  return operationOf("CopyFailed", lvm.retag(context.group, target, tags));
}

function cutting(copy: Copy, source: Volume, operation?: Operation<VolumeReason>): VolumeDecision {
  return { ...pending(copy, "Creating", `waiting for LVM to cut ${source.name}`), operation };
}

function planClassicSnapshot(copy: Copy, source: Volume): VolumeDecision {
  const { group } = copy.context;
  const sizeBytes = classicSizeFor(group, source, group.freeBytes);
  if (sizeBytes === undefined) {
    const needed = formatQuantity(leastClassicSize(group, source));
    const message = `volume group ${group.name} needs ${needed} free while ${source.name} is copied; it goes ahead when there is room`;
    return pending(copy, "NotEnoughSpace", message);
  }
  const name = `cut_${copy.target.uuid.replaceAll("-", "").slice(0, 8)}`;
  const snapshot = { name, sizeBytes, tags: { ...temporaryTags(source), copyFor: copy.target.uuid } };
  const space = { on: `space ${group.uuid}`, amount: sizeBytes, available: group.freeBytes };
  const operation = operationOf("CopyFailed", ...flushOf(source), lvm.createClassicSnapshot(group, snapshot, source));
  return cutting(copy, source, { ...operation, reservations: [space, exclusive(source.uuid)] });
}

/** A snapshot does not change, and without device-mapper nothing can write to a volume. */
function isReadDirectly({ context }: Copy, source: Volume): boolean {
  return ownerOf(source)?.kind === snapshotKind || !context.input.scan.canActivate;
}

function planCatchingUp(copy: Copy, source: Volume): VolumeDecision {
  const { context, target } = copy;
  const step = mirrorGrowth(context.group, target, source.sizeBytes);
  if (Array.isArray(step)) return pending(copy, ...step);
  return cutting(copy, source, operationOf("CopyFailed", extension(context.group, target, source.sizeBytes, step)));
}

/** The source may have changed since the target was made for it. */
function planCut(copy: Copy, source: Volume): VolumeDecision {
  const { target } = copy;
  const cut = isReadDirectly(copy, source) ? target : cutFor(copy);
  if (source.sizeBytes > target.sizeBytes) return planCatchingUp(copy, source);
  if (cut === target || cut?.type === "classic")
    return cutting(copy, source, record(copy, { cutAt: String(cut.createdAt) }));
  if (tagOf(source, "fence") !== undefined) return pending(copy, "SourceNotReady", `${source.name} is fenced`);
  // What a cut-off lvcreate left is swept first.
  return cut ? cutting(copy, source) : planClassicSnapshot(copy, source);
}

/** A filesystem never shows a block that it has not written. */
function zeroesRest({ item }: VolumeContext, content: string | undefined): boolean {
  return item.annotations[storageAnnotations.zero] === "true" || !(content === "ext4" || content === "xfs");
}

function planTransfer(copy: Copy, source: Volume, fromPercent: number): VolumeDecision {
  const { context, target } = copy;
  const { item, group, input } = context;
  const [content, check, mapped] = [tagOf(source, "content"), tagOf(source, "check"), input.scan.canActivate];
  const id = `copy ${target.name} ${target.uuid} ${source.uuid}`;
  const job: CopyJob = {
    id,
    group,
    source,
    target,
    fromPercent,
    mapped,
    awaitsStop: !mapped,
    zeroesRest: zeroesRest(context, content),
  };
  const { percent = fromPercent, error } = input.jobs.get(id) ?? {};
  const decision = error
    ? pending(copy, "CopyFailed", `copying failed and is tried again: ${error}`)
    : pending(copy, "Copying", `copying the data: ${fromPercent}% done`);
  if (percent < 100)
    return {
      ...decision,
      job,
      operation: percent > fromPercent ? record(copy, { incomplete: `copy:${percent}` }) : undefined,
    };
  const finish = item.kind === snapshotKind ? lvm.retagReadOnly : lvm.retag;
  const operation = operationOf("CopyFailed", finish(group, target, { incomplete: undefined, content, check }));
  return { ...decision, job, operation };
}

/** A snapshot has promised the time of its cut. A clone has not, and starts again. */
function planLostCut(copy: Copy, source: Volume | undefined): VolumeDecision {
  const { context, target } = copy;
  const name = source?.name ?? "its source";
  const hasOverflowed = tagOf(target, "incomplete") === "overflowed";
  const why = hasOverflowed ? describeOverflow(name) : `what was cut of ${name} was removed before it had been copied`;
  if (context.item.kind === snapshotKind || !source) return failed(copy, "SnapshotLost", `${why}; delete this object`);
  return {
    ...pending(copy, "CopyFailed", `${why}; it is cut again`),
    operation: cutFor(copy) ? undefined : record(copy, { incomplete: "copy:0", cutAt: undefined }),
    mayRecur: true,
  };
}

/** The tag keeps the cause, has the cut swept, and lets the source go. */
function giveUp(copy: Copy, cause: "overflowed" | "lost"): VolumeDecision {
  return { ...pending(copy, "Copying", "the copy cannot go on"), operation: record(copy, { incomplete: cause }) };
}

function planCopy(copy: Copy): VolumeDecision {
  const { context, target } = copy;
  const [percent, sourceUuid] = [copiedPercent(target), tagOf(target, "copyOf")];
  const source = context.group.volumes.find((each) => each.uuid === sourceUuid && tagOf(each, "wipe") === undefined);
  if (percent === undefined) return planLostCut(copy, source);
  if (!source) return giveUp(copy, "lost");
  if (tagOf(target, "cutAt") === undefined) return planCut(copy, source);
  const cut = cutFor(copy) ?? (isReadDirectly(copy, source) ? source : undefined);
  // Also at 100%: a read that ran into the overflow may have been given the origin's new data.
  if (cut && !cut.overflowed) return planTransfer(copy, { ...cut, sizeBytes: source.sizeBytes }, percent);
  return giveUp(copy, cut ? "overflowed" : "lost");
}

/** Goes by the tag alone, which nothing but the last step of a copy or a filler takes off. */
export function planIncomplete(context: VolumeContext, target: Volume): VolumeDecision | undefined {
  const state = tagOf(target, "incomplete");
  if (state === undefined) return undefined;
  const { source } = context.spec;
  const copy = { context, target };
  if (state === "fill" && source?.kind === externalSource)
    return pending(copy, "Filling", `waiting for ${source.name || "a restore or a move"} to fill the volume`);
  if (state !== "fill" && isCopy(context)) return planCopy(copy);
  return failed(copy, "Incomplete", `volume ${target.name} never got all of its data, and can only be deleted`);
}
