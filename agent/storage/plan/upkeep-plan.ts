import { refresh, remove, restoreDisks, retagGroup, setActive } from "../lvm/commands.ts";
import { type Group, poolsOf, type Volume } from "../lvm/inventory.ts";
import { ownerOf, tagOf } from "../lvm/tags.ts";
import type { View } from "../scanner.ts";
import { type Action, aloneIn, type Decision, lvmStep, type Verdict } from "./decision.ts";
import { type FailedPool, failedPools, isBusy, suspendedIn, wronglyMapped } from "./outages.ts";
import { leftoversOfNewPool } from "./pool-plan.ts";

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
function resuming(group: Group): Verdict | undefined {
  const serves = [...suspendedIn(group)].filter(isKeptActive);
  const stuck = serves.filter(({ suspended, type }) => suspended || type === "pool").slice(0, volumesPerCommand);
  if (stuck.length === 0) return undefined;
  const actions: Action[] = [
    { type: "lvm", command: refresh(group, stuck), mayFail: true },
    { type: "lvm", command: setActive(group, stuck, true) },
  ];
  return { step: aloneIn(group, { failure: "ActivationFailed", actions }), serves };
}

/** What was made on the way to something else, and is of no use now. None of it has ever held data. */
function tidying(group: Group): Decision[] {
  const uuids = new Set(group.volumes.map(({ uuid }) => uuid));
  const growths = group.volumes.filter((volume) => !uuids.has(tagOf(volume, "growthOf") ?? volume.uuid));
  const commands = [...growths, ...leftoversOfNewPool(group)].map((volume) => remove(group, volume));
  if (tagOf(group, "newPool") !== undefined) commands.push(retagGroup(group, { newPool: undefined }));
  if (commands.length === 0) return [];
  return [{ key: `tidy ${group.uuid}`, step: aloneIn(group, lvmStep("VGUpdateFailed", ...commands)) }];
}

/** Only once the kubelet is done with the volume: until then, a tenant may be using what it activated itself. */
function unstacking({ volumes }: Group, { stacked }: View): Decision[] {
  return volumes.flatMap(({ uuid }): Decision[] => {
    const { names = [], holdsUpDetach } = stacked.get(uuid) ?? {};
    if (!holdsUpDetach) return [];
    return [{ key: `unstack ${uuid}`, step: { failure: "RemovalFailed", actions: [{ type: "unmap", names }] } }];
  });
}

/** Volumes in use are given a new map. The others are stopped, which also clears a pool's errors, and then started again. */
function remapping(group: Group, view: View): Verdict | undefined {
  const all = [...wronglyMapped(group, view)];
  const busyPools = new Set(all.filter(isBusy).map(({ pool }) => pool));
  const isInUse = ({ type, name, open }: Volume): boolean => (type === "pool" ? busyPools.has(name) : open);
  const stale = all.filter(isKeptActive);
  if (stale.length === 0) return undefined;
  const [inUse, idle] = [stale.filter(isInUse), stale.filter((volume) => !isInUse(volume))];
  const actions: Action[] = [];
  if (idle.length > 0) actions.push({ type: "lvm", command: setActive(group, idle, false), mayFail: true });
  if (inUse.length > 0) actions.push({ type: "lvm", command: refresh(group, inUse) });
  return { step: aloneIn(group, { failure: "ActivationFailed", actions }), serves: stale };
}

function restoring(group: Group): Verdict | undefined {
  const returned = group.disks.filter(({ missing, path }) => missing && path !== "").map(({ path }) => path);
  if (returned.length === 0) return undefined;
  return { step: aloneIn(group, lvmStep("VGUpdateFailed", restoreDisks(group, returned))) };
}

/** Stops the pool. `groupUpkeep` then finds it inactive, and starts it like any other. */
function restart(group: Group, { pool, active, busy }: FailedPool): Decision {
  const key = `restart ${pool.uuid}`;
  if (busy.length > 0) return { key, recheck: true };
  const stops = inBatches([...active, pool]).map((batch) => setActive(group, batch, false));
  return { key, step: lvmStep("ActivationFailed", ...stops), recurs: true };
}

function activation(group: Group, serves: Volume[], at: number): Decision {
  const step = lvmStep("ActivationFailed", setActive(group, serves, true));
  if (poolsOf(group).some(({ active }) => !active))
    step.actions.unshift({ type: "unmapPoolParts", groupUuid: group.uuid });
  return { key: `activate ${group.uuid} ${at}`, step, serves };
}

function groupUpkeep(group: Group, view: View): Decision[] {
  const failed = failedPools(group);
  const mustStart = (volume: Volume): boolean => !volume.active && isKeptActive(volume) && !failed.has(volume.pool);
  const inactive = view.canActivate ? group.volumes.filter(mustStart) : [];
  const repair = restoring(group) ?? remapping(group, view) ?? resuming(group);
  const decisions: Decision[] = repair
    ? [{ key: `repair ${group.uuid}`, ...repair }]
    : [...failed.values()].map((each) => restart(group, each));
  const activations = inBatches(inactive).map((batch, at) => activation(group, batch, at));
  return [...decisions, ...tidying(group), ...activations, ...unstacking(group, view)];
}

/** What brings a node's volumes back after a reboot or a disk's return. `groups` are those of this node. */
export function planUpkeep(view: View, groups: readonly Group[]): Decision[] {
  const detached = view.files.filter(({ loopDevice, sizeBytes }) => loopDevice === "" && sizeBytes > 0n);
  return [
    ...detached.map(
      (file): Decision => ({
        key: `attach ${file.path}`,
        reveals: true,
        step: { failure: "FileDeviceNotApplied", actions: [{ type: "attachFile", file }] },
      }),
    ),
    ...view.files
      .filter(({ hasHoles }) => hasHoles)
      .map(
        ({ path, sizeBytes }): Decision => ({
          key: `refill ${path}`,
          step: { failure: "FileDeviceNotApplied", actions: [{ type: "allocateFile", path, sizeBytes }] },
        }),
      ),
    ...groups.filter((group) => !group.ambiguous).flatMap((group) => groupUpkeep(group, view)),
  ];
}
