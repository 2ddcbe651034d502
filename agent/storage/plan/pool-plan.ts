import { listedIn, mirrorAnnotations, wantsMirror } from "../../../api/mirrors.ts";
import { formatQuantity, percentOf, resolveSize, roundUp } from "../../../api/quantity.ts";
import { storageAnnotations } from "../../../api/storage-names.ts";
import { poolWarnsAt } from "../../../api/thin-pools.ts";
import type { GroupSpec, GroupSpecThinPool } from "../../../proto/generated/agent.ts";
import { createPool, extend, extendPoolMetadata, type LvmCommand, nameProblem } from "../lvm/commands.ts";
import { isMirror, mirrorsOf } from "../lvm/mirrors.ts";
import { type Group, poolsOf, type Volume } from "../lvm/state.ts";
import { ownerOf, tagOf } from "../lvm/tags.ts";
import { type GroupItem, hasExisted, namesOf, operationOf, type PlanInput } from "./decision.ts";
import { type Drift, liesOnFiles } from "./disk-plan.ts";
import { mirroredCreation, mirroredGrowthOnUse, mirroredResizing } from "./mirror-pool-plan.ts";
import { invalid, least, metadataFor, most, poolCreation, sizesForUse, targetOf } from "./pool-size.ts";

function asksForMirror(item: GroupItem, { name }: GroupSpecThinPool): boolean {
  return listedIn(item.annotations[mirrorAnnotations.thinPools]).includes(name);
}

/** LVM keeps a spare as large as the largest metadata volume, for repairs. */
function costOfMetadata(group: Group, fromBytes: bigint, toBytes: bigint): bigint {
  const spareBytes = group.volumes.find(({ name }) => name.endsWith("_pmspare]"))?.sizeBytes ?? 0n;
  return most(toBytes - fromBytes, 0n) + most(toBytes - spareBytes, 0n);
}

/** The size that the pool can be given now. Percentages may add up to 100, so they give way to the pools' metadata. */
function reachable(wanted: GroupSpecThinPool, group: Group, pool: Volume | undefined): bigint | undefined {
  const target = targetOf(wanted, group);
  const metadataCost = costOfMetadata(group, pool?.metadataBytes ?? 0n, metadataFor(target, group));
  const room = (pool?.sizeBytes ?? 0n) + group.freeBytes - metadataCost;
  if (target <= room) return target;
  const metadata = group.volumes.filter(({ name }) => /_(tmeta|pmspare)\]$/.test(name));
  const overhead = metadata.reduce((sum, { sizeBytes }) => sum + sizeBytes, metadataCost);
  return percentOf(wanted.size) !== undefined && room > 0n && target - room <= overhead ? room : undefined;
}

function noRoom(wanted: GroupSpecThinPool, group: Group): Drift {
  const sizes = `${formatQuantity(targetOf(wanted, group))} and its metadata do not fit; ${formatQuantity(group.freeBytes)} is free`;
  return invalid(wanted, `.size: ${sizes}`);
}

function growth(group: Group, pool: Volume, sizeBytes: bigint, metadataBytes: bigint): Drift | undefined {
  const commands: LvmCommand[] = [
    ...(metadataBytes > pool.metadataBytes ? [extendPoolMetadata(group, pool, metadataBytes)] : []),
    ...(sizeBytes > pool.sizeBytes ? [extend(group, pool, sizeBytes)] : []),
  ];
  if (commands.length === 0) return undefined;
  const operation = operationOf("ThinPoolReconcileFailed", ...commands);
  return { reason: "Updating", message: `growing thin pool ${pool.name}`, operation };
}

/** What the lvcreate of a pool has left that was cut off. */
export function leftoversOfNewPool(group: Group): Volume[] {
  const [bytes, ...names] = tagOf(group, "newPool")?.split(":") ?? [];
  return group.volumes.filter(
    ({ name, type, sizeBytes, tags, open }) =>
      names.includes(name) &&
      type === "thick" &&
      [bytes, "0"].includes(String(sizeBytes)) &&
      tags.length === 0 &&
      !open,
  );
}

function obstacleToPool(wanted: GroupSpecThinPool, group: Group, input: PlanInput): Drift | undefined {
  const problem = nameProblem(group.name, wanted.name);
  if (problem) return invalid(wanted, `.name ${problem}`);
  if (tagOf(group, "newPool") !== undefined)
    return { reason: "Updating", message: "removing what is left of a thin pool whose creation was cut off" };
  if (group.volumes.some(({ name }) => name === wanted.name)) return invalid(wanted, ".name is taken by a volume");
  if (targetOf(wanted, group) === 0n) return invalid(wanted, ".size must not be zero");
  if (!input.scan.canActivate) return invalid(wanted, ": thin pools need device-mapper, which this node lacks");
  return undefined;
}

function creation(item: GroupItem, wanted: GroupSpecThinPool, group: Group, input: PlanInput): Drift {
  const obstacle = obstacleToPool(wanted, group, input);
  if (obstacle) return obstacle;
  // A new pool would overwrite the extents from which the old one might still be recovered.
  const lost = input.desired.volumes.filter(
    (each) => each.spec?.group === item.name && each.spec.thinPool === wanted.name && hasExisted(each, input),
  );
  if (lost.length > 0) {
    const message = `thin pool ${wanted.name} is gone, and is made again once its lost volumes are deleted: ${namesOf(lost)}`;
    return { reason: "ThinPoolLost", message };
  }
  const waiting = `thin pool ${wanted.name} is made once the hub has listed the node's volumes`;
  if (!input.desired.complete) return { reason: "Updating", message: waiting };
  const keepsSpace = liesOnFiles(group, input.scan);
  if (asksForMirror(item, wanted)) return mirroredCreation(wanted, group, keepsSpace);
  const sizeBytes = reachable(wanted, group, undefined);
  if (sizeBytes === undefined) return noRoom(wanted, group);
  const metadataBytes = metadataFor(targetOf(wanted, group), group);
  const pool = { name: wanted.name, sizeBytes, metadataBytes, keepsSpace };
  return poolCreation(group, wanted.name, metadataBytes, createPool(group, pool));
}

function resizing(wanted: GroupSpecThinPool, group: Group, pool: Volume, growsOnUse: boolean): Drift | undefined {
  const target = targetOf(wanted, group, isMirror(pool) ? 2n : 1n);
  if (target <= pool.sizeBytes) {
    const shrinks = target + group.extentBytes < pool.sizeBytes && !growsOnUse && percentOf(wanted.size) === undefined;
    return shrinks
      ? invalid(wanted, `.size: the pool has ${formatQuantity(pool.sizeBytes)}, and never shrinks`)
      : undefined;
  }
  if (isMirror(pool)) return mirroredResizing(wanted, group, pool);
  const sizeBytes = reachable(wanted, group, pool);
  if (sizeBytes === undefined) return noRoom(wanted, group);
  return sizeBytes > pool.sizeBytes ? growth(group, pool, sizeBytes, metadataFor(target, group)) : undefined;
}

/** What the specs of the group's thick volumes and pools still ask for. A size that is no quantity asks for nothing. */
function requestsIn(item: GroupItem, spec: GroupSpec, group: Group, input: PlanInput): bigint[] {
  const sizes = new Map(group.volumes.map(({ name, sizeBytes }) => [name, sizeBytes]));
  const mirrors = new Set(mirrorsOf(group).map(({ name }) => name));
  const volumes = input.desired.volumes.flatMap((each) => {
    const { spec: volume, intent } = each;
    if (volume?.group !== item.name || volume.thinPool || intent === "Delete") return [];
    const isLost = !sizes.has(volume.lvName) && hasExisted(each, input);
    const legs = wantsMirror({ metadata: each }) ? 2n : 1n;
    return isLost ? [] : [{ name: volume.lvName, size: volume.size, legs, isOfBothLegs: false }];
  });
  const pools = spec.thinPools.map((pool) => {
    const mirrored = asksForMirror(item, pool) || mirrors.has(pool.name);
    return { ...pool, legs: mirrored ? 2n : 1n, isOfBothLegs: percentOf(pool.size) !== undefined };
  });
  return [...pools, ...volumes].flatMap(({ name, size, legs, isOfBothLegs }) => {
    try {
      const bytes = roundUp(resolveSize(size, group.sizeBytes), group.extentBytes);
      return [(isOfBothLegs ? bytes : legs * bytes) - legs * (sizes.get(name) ?? 0n)];
    } catch (error) {
      if (error instanceof RangeError) return [];
      throw error;
    }
  });
}

/** A request that cannot be met has been promised nothing. */
function unpromisedBytes(requests: readonly bigint[], { freeBytes }: Group): bigint {
  return requests.reduce((left, bytes) => (bytes > 0n && bytes <= left ? left - bytes : left), freeBytes);
}

/** Grows what is nearly full, as far as there is room. Metadata comes first. */
function growthOnUse(group: Group, pool: Volume, roomBytes: bigint): Drift | undefined {
  if (isMirror(pool)) return mirroredGrowthOnUse(group, pool, roomBytes);
  const { sizeBytes, metadataBytes: forUse } = sizesForUse(group, pool);
  const forSize = sizeBytes > pool.sizeBytes ? metadataFor(sizeBytes, group) : 0n;
  const costOf = (bytes: bigint): bigint =>
    bytes > pool.metadataBytes ? costOfMetadata(group, pool.metadataBytes, bytes) : 0n;
  const choices = [most(forUse, forSize), forUse, least(forUse, pool.metadataBytes + group.extentBytes)];
  const metadataBytes = choices.find((bytes) => costOf(bytes) <= roomBytes) ?? 0n;
  return growth(group, pool, least(sizeBytes, pool.sizeBytes + roomBytes - costOf(metadataBytes)), metadataBytes);
}

function unmirrored(item: GroupItem, spec: GroupSpec, pools: readonly Volume[]): Drift[] {
  return listedIn(item.annotations[mirrorAnnotations.thinPools]).flatMap((name): Drift[] => {
    const wanted = spec.thinPools.find((each) => each.name === name);
    const message = `annotation ${mirrorAnnotations.thinPools} names ${name}, which spec.thinPools lacks`;
    if (!wanted) return [{ reason: "ValidationFailed", message }];
    const isPlain = pools.some((pool) => pool.name === name && !isMirror(pool));
    return isPlain ? [invalid(wanted, ": it was made as no mirror, and is not turned into one; add another pool")] : [];
  });
}

/** A pool is never shrunk, and one that leaves the spec stays. */
export function poolDrifts(item: GroupItem, spec: GroupSpec, group: Group, input: PlanInput): Drift[] {
  const setting = item.annotations[storageAnnotations.growThinPools];
  const growsOnUse = setting?.toLowerCase() !== "false";
  const pools = poolsOf(group);
  const bySpec = spec.thinPools.map((wanted) => {
    const pool = pools.find(({ name }) => name === wanted.name);
    return pool ? resizing(wanted, group, pool, growsOnUse) : creation(item, wanted, group, input);
  });
  const isOurs = ({ name }: Volume): boolean =>
    setting === "true" ||
    spec.thinPools.some((wanted) => wanted.name === name) ||
    group.volumes.some((volume) => volume.pool === name && ownerOf(volume));
  const filling = pools.filter(
    (pool) => Math.max(pool.dataPercent, pool.metadataPercent) >= poolWarnsAt && isOurs(pool),
  );
  const byUse = (growsOnUse ? filling : []).map((pool) =>
    growthOnUse(group, pool, unpromisedBytes(requestsIn(item, spec, group, input), group)),
  );
  return [...byUse, ...bySpec, ...unmirrored(item, spec, pools)].filter((drift) => drift !== undefined);
}
