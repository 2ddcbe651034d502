import { someOf } from "../../../api/wording.ts";
import { type LvmCommand, refresh, remove, restoreDisks, retagGroup, setActive } from "../lvm/commands.ts";
import { mirrorsOf } from "../lvm/mirrors.ts";
import { type Group, partsOf, poolsOf, type Volume } from "../lvm/state.ts";
import { otherNodeOf, ownerOf, tagOf } from "../lvm/tags.ts";
import type { Scan } from "../scanner.ts";
import { type Action, type Decision, exclusiveIn, type KeyedDecision, operationOf } from "./decision.ts";
import { claimOrName } from "./group-report.ts";
import { leftoversOfNewPool } from "./pool-plan.ts";
import { leftoversOfMirrors, planResyncs } from "./rebuild-plan.ts";
import { awaitsRecord } from "./stale-legs.ts";

/** Volumes that are whole in LVM's metadata, and that the kernel cannot serve. */

export interface FailedPool {
  pool: Volume;
  /** Its active volumes, which must all stop before it can. */
  active: Volume[];
  /** Those of them that are open, or are not ours to stop. */
  busy: Volume[];
}

/** A disk that was pulled comes back as another kernel device, while its volumes are still mapped onto the old one. */
export function wronglyMapped(group: Group, { unmapped }: Scan): Set<Volume> {
  const direct = group.volumes.filter(({ uuid }) => unmapped.has(uuid));
  const pools = poolsOf(group).filter(({ name }) => partsOf(group, name).some((part) => direct.includes(part)));
  const inPools = group.volumes.filter((volume) => pools.some(({ name }) => name === volume.pool));
  return new Set([...direct, ...pools, ...inPools].filter(({ active }) => active));
}

/** Those that are suspended themselves, or lie in a pool of which any part is. */
export function suspendedIn(group: Group): Set<Volume> {
  const isHeld = (pool: Volume): boolean => [pool, ...partsOf(group, pool.name)].some(({ suspended }) => suspended);
  const pools = poolsOf(group).filter((pool) => pool.active && isHeld(pool));
  const waits = (volume: Volume): boolean => volume.suspended || pools.some(({ name }) => name === volume.pool);
  return new Set([...pools, ...group.volumes.filter((volume) => volume.active && waits(volume))]);
}

function isBusy(volume: Volume): boolean {
  return volume.open || !ownerOf(volume);
}

/**
 * By name. A pool that once could not reach its metadata fails all I/O until it is stopped and started. One that
 * could not write it takes no new blocks until it has passed the check that comes with a start.
 */
export function failedPools(group: Group): Map<string, FailedPool> {
  const failed = poolsOf(group).filter(({ health, partial }) => ["failed", "needs_check"].includes(health) && !partial);
  return new Map(
    failed.map((pool) => {
      const active = group.volumes.filter((volume) => volume.active && volume.pool === pool.name);
      return [pool.name, { pool, active, busy: active.filter(isBusy) }];
    }),
  );
}

export function describeFailure({ pool, busy }: FailedPool): string {
  const names = busy.map(claimOrName);
  const next =
    names.length > 0
      ? `it is restarted once nothing uses ${someOf(names, 5)}`
      : "the agent is restarting it, and its log says why if that fails";
  const state =
    pool.health === "failed" ? "has failed and serves no reads or writes" : "needs a check and takes no new data";
  return `thin pool ${pool.name} ${state}; ${next}`;
}

/** Keeps a command line short, and each command well within its deadline. */
const volumesPerCommand = 100;

function inBatches(volumes: readonly Volume[]): Volume[][] {
  const count = Math.ceil(volumes.length / volumesPerCommand);
  return Array.from({ length: count }, (_, at) => volumes.slice(at * volumesPerCommand, (at + 1) * volumesPerCommand));
}

function isKeptActive(volume: Volume): boolean {
  const isOurs = ownerOf(volume) !== undefined || tagOf(volume, "growthOf") !== undefined;
  return !volume.partial && (volume.type === "pool" || isOurs);
}

/**
 * LVM holds the group's lock for as long as it has a device suspended, so a read finds only those that were left so. Each
 * gets its table anew from the metadata: the one that was loaded may be of a change that was never committed.
 */
function resumeSuspended(group: Group): Decision | undefined {
  const neededBy = [...suspendedIn(group)].filter(isKeptActive);
  const stuck = neededBy.filter(({ suspended, type }) => suspended || type === "pool").slice(0, volumesPerCommand);
  if (stuck.length === 0) return undefined;
  const clear: Action = { type: "clearInactiveTables", groupUuid: group.uuid };
  const reload: Action = { type: "lvm", command: refresh(group, stuck), mayFail: true };
  const operation = operationOf("ActivationFailed", clear, reload, setActive(group, stuck, true));
  return { operation: exclusiveIn(group, operation), neededBy };
}

/** What was made on the way to something else, and is of no use now. None of it has ever held data. */
function removeLeftovers(group: Group): KeyedDecision[] {
  const uuids = new Set(group.volumes.map(({ uuid }) => uuid));
  const growths = group.volumes.filter((volume) => !uuids.has(tagOf(volume, "growthOf") ?? volume.uuid));
  const leftovers = new Set([...growths, ...leftoversOfNewPool(group), ...leftoversOfMirrors(group)]);
  const commands = [...leftovers].map((volume) => remove(group, volume));
  if (tagOf(group, "newPool") !== undefined) commands.push(retagGroup(group, { newPool: undefined }));
  if (commands.length === 0) return [];
  return [{ key: `tidy ${group.uuid}`, operation: exclusiveIn(group, operationOf("VGUpdateFailed", ...commands)) }];
}

/** Only once the kubelet is done with the volume: until then, a tenant may be using what it activated itself. */
function releaseFromTenants({ volumes }: Group, { tenantVolumes }: Scan): KeyedDecision[] {
  return volumes.flatMap(({ uuid }) => {
    const { names = [], holdsUpDetach } = tenantVolumes.get(uuid) ?? {};
    const operation = operationOf("RemovalFailed", { type: "unmap", names });
    return holdsUpDetach ? [{ key: `release ${uuid}`, operation }] : [];
  });
}

/** Volumes in use are given a new map. The others are stopped, which also clears a pool's errors, and then started again. */
function remapVolumes(group: Group, scan: Scan): Decision | undefined {
  const all = [...wronglyMapped(group, scan)];
  const busyPools = new Set(all.filter(isBusy).map(({ pool }) => pool));
  const isInUse = ({ type, name, open }: Volume): boolean => (type === "pool" ? busyPools.has(name) : open);
  const stale = all.filter(isKeptActive);
  if (stale.length === 0) return undefined;
  const [inUse, idle] = [stale.filter(isInUse), stale.filter((volume) => !isInUse(volume))];
  const actions: Action[] = [];
  if (idle.length > 0) actions.push({ type: "lvm", command: setActive(group, idle, false), mayFail: true });
  if (inUse.length > 0) actions.push({ type: "lvm", command: refresh(group, inUse) });
  return { operation: exclusiveIn(group, operationOf("ActivationFailed", ...actions)), neededBy: stale };
}

function restoreReturnedDisks(group: Group): Decision | undefined {
  const returned = group.disks.filter(({ missing, path }) => missing && path !== "").map(({ path }) => path);
  if (returned.length === 0) return undefined;
  return { operation: exclusiveIn(group, operationOf("VGUpdateFailed", restoreDisks(group, returned))) };
}

/** Stops the pool. `groupRepairs` then finds it inactive, and starts it like any other. */
function restart(group: Group, { pool, active, busy }: FailedPool): KeyedDecision {
  const key = `restart ${pool.uuid}`;
  if (busy.length > 0) return { key, polls: true };
  const stops = inBatches([...active, pool]).map((batch) => setActive(group, batch, false));
  return { key, operation: operationOf("ActivationFailed", ...stops), mayRecur: true };
}

function activation(group: Group, neededBy: Volume[], at: number): KeyedDecision {
  const operation = operationOf("ActivationFailed", setActive(group, neededBy, true));
  if (poolsOf(group).some(({ active }) => !active))
    operation.actions.unshift({ type: "unmapPoolParts", groupUuid: group.uuid });
  return { key: `activate ${group.uuid} ${at}`, operation, neededBy };
}

/**
 * What was activated here while another node wrote to the disks is out of date, a pool's metadata in the kernel above
 * all. So what is active of another node's group is stopped, at the latest as it is taken over. What is in use stays.
 */
export function stopStale(group: Group, scan: Scan): LvmCommand[] {
  if (!otherNodeOf(group, scan)) return [];
  const active = group.volumes.filter((volume) => volume.active);
  const idlePools = poolsOf(group).filter(
    ({ name }) => !active.some((volume) => volume.pool === name && (volume.open || !ownerOf(volume))),
  );
  const stale = [
    ...active.filter((volume) => ownerOf(volume) && !volume.open),
    ...idlePools.filter((pool) => pool.active),
  ];
  return stale.length > 0 ? [setActive(group, stale, false)] : [];
}

function stopOtherNodes(group: Group, scan: Scan): KeyedDecision[] {
  const commands = group.ambiguous ? [] : stopStale(group, scan);
  const operation = exclusiveIn(group, operationOf("ActivationFailed", ...commands));
  return commands.length > 0 ? [{ key: `stop ${group.uuid}`, operation }] : [];
}

function groupRepairs(group: Group, scan: Scan): KeyedDecision[] {
  const failed = failedPools(group);
  const mustStart = (volume: Volume): boolean =>
    !volume.active && isKeptActive(volume) && !failed.has(volume.pool) && tagOf(volume, "unfinished") === undefined;
  const inactive = scan.canActivate
    ? group.volumes.filter((each) => mustStart(each) && !awaitsRecord(group, each))
    : [];
  const first = restoreReturnedDisks(group) ?? remapVolumes(group, scan) ?? resumeSuspended(group);
  const decisions: KeyedDecision[] = first
    ? [{ key: `repair ${group.uuid}`, ...first }]
    : [
        ...planResyncs(group, mirrorsOf(group).filter(isKeptActive), scan),
        ...[...failed.values()].map((each) => restart(group, each)),
      ];
  const activations = inBatches(inactive).map((batch, at) => activation(group, batch, at));
  return [...decisions, ...removeLeftovers(group), ...activations, ...releaseFromTenants(group, scan)];
}

/** What brings a node's volumes back after a reboot or a disk's return. `groups` are those of this node. */
export function planRepairs(scan: Scan, groups: readonly Group[]): KeyedDecision[] {
  const onFile = (key: string, action: Action): KeyedDecision => ({
    key,
    operation: operationOf("FileDeviceNotApplied", action),
    scanIsPartial: action.type === "attachFile",
  });
  const detached = scan.files.filter(({ loopDevice, sizeBytes }) => loopDevice === "" && sizeBytes > 0n);
  const punched = scan.files.filter(({ hasHoles }) => hasHoles);
  return [
    ...detached.map((file) => onFile(`attach ${file.path}`, { type: "attachFile", file })),
    ...punched.map(({ path, sizeBytes }) => onFile(`refill ${path}`, { type: "allocateFile", path, sizeBytes })),
    ...scan.groups.flatMap((group) => stopOtherNodes(group, scan)),
    ...groups.filter((group) => !group.ambiguous).flatMap((group) => groupRepairs(group, scan)),
  ];
}
