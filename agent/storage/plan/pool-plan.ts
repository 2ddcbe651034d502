import { formatQuantity, percentOf, resolveSize, roundDown, roundUp } from "../../../api/quantity.ts";
import { storageAnnotations } from "../../../api/storage-names.ts";
import { poolWarnsAt } from "../../../api/thin-pools.ts";
import type { GroupSpec, GroupSpecThinPool } from "../../../proto/generated/agent.ts";
import {
  createPool,
  extend,
  extendPoolMetadata,
  type LvmCommand,
  type NewPool,
  nameProblem,
  retagGroup,
} from "../lvm/commands.ts";
import { type Group, poolsOf, type Volume } from "../lvm/state.ts";
import { ownerOf, tagOf, tagsOf } from "../lvm/tags.ts";
import {
  type AppliedReason,
  type GroupItem,
  hasExisted,
  namesOf,
  type Operation,
  operationOf,
  type PlanInput,
} from "./decision.ts";
import { type Drift, liesOnFiles } from "./disk-plan.ts";

const mebibyte = 2n ** 20n;
/** device-mapper cannot address more. */
const maxMetadataBytes = 16_128n * mebibyte;

const least = (left: bigint, right: bigint): bigint => (left < right ? left : right);
const most = (left: bigint, right: bigint): bigint => (left > right ? left : right);

/** 64 bytes for each block of 64 KiB. */
function metadataFor(sizeBytes: bigint, { extentBytes }: Group): bigint {
  return roundUp(least(most(sizeBytes / 1024n, 8n * mebibyte), maxMetadataBytes), extentBytes);
}

/** LVM keeps a spare as large as the largest metadata volume, for repairs. */
function costOfMetadata(group: Group, fromBytes: bigint, toBytes: bigint): bigint {
  const spareBytes = group.volumes.find(({ name }) => name.endsWith("_pmspare]"))?.sizeBytes ?? 0n;
  return most(toBytes - fromBytes, 0n) + most(toBytes - spareBytes, 0n);
}

function targetOf({ size }: GroupSpecThinPool, group: Group): bigint {
  const round = percentOf(size) === undefined ? roundUp : roundDown;
  return round(resolveSize(size, group.sizeBytes), group.extentBytes);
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

function invalid({ name }: GroupSpecThinPool, problem: string): Drift {
  return { reason: "ValidationFailed", message: `spec.thinPools[${name}]${problem}` };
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

/**
 * On its way to a pool, lvcreate records plain volumes of the metadata's size: one with the pool's name and, for the spare,
 * one that it names itself. Neither can be tagged, so the group says which they are for as long as the command runs.
 */
function poolCreation(group: Group, pool: NewPool): Operation<AppliedReason> {
  const numbers = group.volumes.map(({ name }) => Number(/^\[?lvol(\d+)/.exec(name)?.[1] ?? -1));
  const spare = `lvol${numbers.reduce((highest, number) => Math.max(highest, number), -1) + 1}`;
  const note = { newPool: `${pool.metadataBytes}:${pool.name}:${spare}` };
  return {
    ...operationOf("ThinPoolCreationFailed", retagGroup(group, note), createPool(group, pool)),
    afterwards: { type: "lvm", command: retagGroup({ ...group, tags: tagsOf(note) }, { newPool: undefined }) },
  };
}

/** What the lvcreate of a pool has left that was cut off. */
export function leftoversOfNewPool(group: Group): Volume[] {
  const [bytes, ...names] = tagOf(group, "newPool")?.split(":") ?? [];
  return group.volumes.filter(
    ({ name, type, sizeBytes, tags, open }) =>
      names.includes(name) && type === "thick" && String(sizeBytes) === bytes && tags.length === 0 && !open,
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
  const sizeBytes = reachable(wanted, group, undefined);
  if (sizeBytes === undefined) return noRoom(wanted, group);
  const metadataBytes = metadataFor(targetOf(wanted, group), group);
  const pool = { name: wanted.name, sizeBytes, metadataBytes, keepsSpace: liesOnFiles(group, input.scan) };
  return { reason: "Updating", message: `creating thin pool ${wanted.name}`, operation: poolCreation(group, pool) };
}

function resizing(wanted: GroupSpecThinPool, group: Group, pool: Volume, growsOnUse: boolean): Drift | undefined {
  const target = targetOf(wanted, group);
  if (target <= pool.sizeBytes) {
    const shrinks = target + group.extentBytes < pool.sizeBytes && !growsOnUse && percentOf(wanted.size) === undefined;
    return shrinks
      ? invalid(wanted, `.size: the pool has ${formatQuantity(pool.sizeBytes)}, and never shrinks`)
      : undefined;
  }
  const sizeBytes = reachable(wanted, group, pool);
  if (sizeBytes === undefined) return noRoom(wanted, group);
  return sizeBytes > pool.sizeBytes ? growth(group, pool, sizeBytes, metadataFor(target, group)) : undefined;
}

/** What the specs of the group's thick volumes and pools still ask for. A size that is no quantity asks for nothing. */
function requestsIn(item: GroupItem, spec: GroupSpec, group: Group, input: PlanInput): bigint[] {
  const sizes = new Map(group.volumes.map(({ name, sizeBytes }) => [name, sizeBytes]));
  const volumes = input.desired.volumes.flatMap((each) => {
    const { spec: volume, intent } = each;
    if (volume?.group !== item.name || volume.thinPool || intent === "Delete") return [];
    const isLost = !sizes.has(volume.lvName) && hasExisted(each, input);
    return isLost ? [] : [{ name: volume.lvName, size: volume.size }];
  });
  return [...spec.thinPools, ...volumes].flatMap(({ name, size }) => {
    try {
      return [roundUp(resolveSize(size, group.sizeBytes), group.extentBytes) - (sizes.get(name) ?? 0n)];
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

/** Grows what is nearly full, data by a fifth and metadata by half, as far as there is room. Metadata comes first. */
function growthOnUse(group: Group, pool: Volume, roomBytes: bigint): Drift | undefined {
  const grown = (bytes: bigint, divisor: bigint): bigint => roundUp(bytes + bytes / divisor, group.extentBytes);
  const sizeBytes = pool.dataPercent >= poolWarnsAt ? grown(pool.sizeBytes, 5n) : pool.sizeBytes;
  const forUse = pool.metadataPercent >= poolWarnsAt ? least(grown(pool.metadataBytes, 2n), maxMetadataBytes) : 0n;
  const forSize = sizeBytes > pool.sizeBytes ? metadataFor(sizeBytes, group) : 0n;
  const costOf = (bytes: bigint): bigint =>
    bytes > pool.metadataBytes ? costOfMetadata(group, pool.metadataBytes, bytes) : 0n;
  const choices = [most(forUse, forSize), forUse, least(forUse, pool.metadataBytes + group.extentBytes)];
  const metadataBytes = choices.find((bytes) => costOf(bytes) <= roomBytes) ?? 0n;
  return growth(group, pool, least(sizeBytes, pool.sizeBytes + roomBytes - costOf(metadataBytes)), metadataBytes);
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
  return [...byUse, ...bySpec].filter((drift) => drift !== undefined);
}
