/** Thin pools whose data and metadata are each a mirror. One is made small, on two disks, and then grows step by step. */

import { formatQuantity, percentOf, roundDown } from "../../../api/quantity.ts";
import type { GroupSpecThinPool } from "../../../proto/generated/agent.ts";
import { extendPoolMetadata } from "../lvm/commands.ts";
import { createMirror, joinAsPool, type Mirror } from "../lvm/mirrors.ts";
import type { Group } from "../lvm/state.ts";
import { operationOf } from "./decision.ts";
import type { Drift } from "./disk-plan.ts";
import { extension, growthRoom, growthStep, legOverheadIn, pairForNew, stepOn } from "./mirror-space.ts";
import { invalid, least, metadataFor, most, nextUnnamed, poolCreation, sizesForUse, targetOf } from "./pool-size.ts";

function noRoom(wanted: GroupSpecThinPool, group: Group): Drift {
  const size = formatQuantity(targetOf(wanted, group, 2n));
  return invalid(wanted, `.size: ${size} and its metadata do not fit twice, with each copy on disks of its own`);
}

/** A percentage gives way to what the disks can mirror. */
function mustFit({ size }: GroupSpecThinPool): boolean {
  return percentOf(size) === undefined;
}

/** LVM would choose it for the size that the pool starts with. Each chunk takes 64 bytes of metadata. */
function chunkFor(sizeBytes: bigint, metadataBytes: bigint): bigint {
  let chunkBytes = 65_536n;
  while ((sizeBytes / chunkBytes) * 64n > metadataBytes) chunkBytes *= 2n;
  return chunkBytes;
}

export function mirroredCreation(wanted: GroupSpecThinPool, group: Group, keepsSpace: boolean): Drift {
  const pair = pairForNew(group);
  if (!pair) return invalid(wanted, ": a mirror needs two disks, and the group lies on one");
  const { name } = wanted;
  const target = targetOf(wanted, group, 2n);
  const [sizeBytes, overhead] = [metadataFor(target, group), legOverheadIn(group)];
  const legs = pair.disks.map(({ uuid }) => ({ diskUuids: [uuid] }));
  const isTooLarge = mustFit(wanted) && target + sizeBytes + 2n * overhead > growthRoom(group, legs);
  const { runs, bytes } = stepOn(group, pair, 2n * (sizeBytes + overhead));
  if (isTooLarge || bytes < 2n * (sizeBytes + overhead)) return noRoom(wanted, group);
  const metadataName = nextUnnamed(group);
  const parts = [name, metadataName].map((each) => createMirror(group, { name: each, sizeBytes, tags: {} }, runs));
  const join = joinAsPool(group, { name, metadataName, chunkBytes: chunkFor(target, sizeBytes), keepsSpace });
  return poolCreation(group, name, sizeBytes, ...parts, join);
}

/** Metadata comes first. */
function stepTowards(group: Group, pool: Mirror, sizeBytes: bigint, metadataBytes: bigint): Drift | undefined {
  const [data, metadata] = pool.raids;
  const forMetadata = metadata && growthStep(group, metadata.legs, metadataBytes - pool.metadataBytes);
  const step = forMetadata ?? (data && growthStep(group, data.legs, sizeBytes - pool.sizeBytes));
  if (!step) return undefined;
  const command = forMetadata
    ? extendPoolMetadata(group, pool, pool.metadataBytes + step.bytes, step.runs)
    : extension(group, pool, sizeBytes, step);
  const operation = operationOf("ThinPoolReconcileFailed", command);
  return { reason: "Updating", message: `growing thin pool ${pool.name}`, operation };
}

/** For a pool that is smaller than its spec. */
export function mirroredResizing(wanted: GroupSpecThinPool, group: Group, pool: Mirror): Drift | undefined {
  const target = targetOf(wanted, group, 2n);
  const metadataBytes = most(metadataFor(target, group), pool.metadataBytes);
  const neededBytes = target - pool.sizeBytes + metadataBytes - pool.metadataBytes;
  if (mustFit(wanted) && neededBytes > growthRoom(group, pool.raids[0]?.legs ?? [])) return noRoom(wanted, group);
  return stepTowards(group, pool, target, metadataBytes);
}

/** `roomBytes` is what both legs may take together. */
export function mirroredGrowthOnUse(group: Group, pool: Mirror, roomBytes: bigint): Drift | undefined {
  const legRoom = roundDown(roomBytes / 2n, group.extentBytes);
  const forUse = sizesForUse(group, pool);
  const sizeBytes = least(forUse.sizeBytes, pool.sizeBytes + legRoom);
  const metadataBytes = most(forUse.metadataBytes, metadataFor(sizeBytes, group));
  return stepTowards(group, pool, sizeBytes, least(metadataBytes, pool.metadataBytes + legRoom));
}
