/** What plain and mirrored thin pools share. */

import { percentOf, resolveSize, roundDown, roundUp } from "../../../api/quantity.ts";
import { poolWarnsAt } from "../../../api/thin-pools.ts";
import type { GroupSpecThinPool } from "../../../proto/generated/agent.ts";
import { type LvmCommand, retagGroup } from "../lvm/commands.ts";
import type { Group, Volume } from "../lvm/state.ts";
import { tagsOf } from "../lvm/tags.ts";
import { operationOf } from "./decision.ts";
import type { Drift } from "./disk-plan.ts";

const mebibyte = 2n ** 20n;
/** device-mapper cannot address more. */
const maxMetadataBytes = 16_128n * mebibyte;

export const least = (left: bigint, right: bigint): bigint => (left < right ? left : right);
export const most = (left: bigint, right: bigint): bigint => (left > right ? left : right);

/** 64 bytes for each block of 64 KiB. */
export function metadataFor(sizeBytes: bigint, { extentBytes }: Group): bigint {
  return roundUp(least(most(sizeBytes / 1024n, 8n * mebibyte), maxMetadataBytes), extentBytes);
}

/** A percentage is of the group's space, of which a mirror gives half to each of its `legs`. */
export function targetOf({ size }: GroupSpecThinPool, group: Group, legs: bigint = 1n): bigint {
  const bytes = resolveSize(size, group.sizeBytes);
  return percentOf(size) === undefined ? roundUp(bytes, group.extentBytes) : roundDown(bytes / legs, group.extentBytes);
}

/** What is nearly full grows, data by a fifth and metadata by half. Metadata that is not is given as 0. */
export function sizesForUse(group: Group, pool: Volume): { sizeBytes: bigint; metadataBytes: bigint } {
  const grown = (bytes: bigint, divisor: bigint): bigint => roundUp(bytes + bytes / divisor, group.extentBytes);
  return {
    sizeBytes: pool.dataPercent >= poolWarnsAt ? grown(pool.sizeBytes, 5n) : pool.sizeBytes,
    metadataBytes: pool.metadataPercent >= poolWarnsAt ? least(grown(pool.metadataBytes, 2n), maxMetadataBytes) : 0n,
  };
}

export function invalid({ name }: GroupSpecThinPool, problem: string): Drift {
  return { reason: "ValidationFailed", message: `spec.thinPools[${name}]${problem}` };
}

/** The name that LVM would give the next volume that has none. */
export function nextUnnamed({ volumes }: Group): string {
  const numbers = volumes.map(({ name }) => Number(/^\[?lvol(\d+)/.exec(name)?.[1] ?? -1));
  return `lvol${numbers.reduce((highest, number) => Math.max(highest, number), -1) + 1}`;
}

/**
 * On the way to a pool there are plain volumes of the metadata's size: one with the pool's name, and one unnamed. LVM's
 * own cannot be tagged, so the group says which they are for as long as the commands run.
 */
export function poolCreation(group: Group, name: string, metadataBytes: bigint, ...commands: LvmCommand[]): Drift {
  const note = { newPool: `${metadataBytes}:${name}:${nextUnnamed(group)}` };
  const operation = operationOf("ThinPoolCreationFailed", retagGroup(group, note), ...commands);
  operation.afterwards = { type: "lvm", command: retagGroup({ ...group, tags: tagsOf(note) }, { newPool: undefined }) };
  return { reason: "Updating", message: `creating thin pool ${name}`, operation };
}
