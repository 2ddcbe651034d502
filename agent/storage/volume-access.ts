import { stat } from "node:fs/promises";
import { messageOf } from "../../kube/log.ts";
import { volumeKind } from "../../proto/stream.ts";
import { sysfsBeneath } from "../luks.ts";
import { deviceNumberOf } from "../mount-info.ts";
import { type HeldVolume, type NodeVolumes, VolumeError, type VolumeName } from "../node-volumes.ts";
import { isDeviceOf, mapperUuidOf } from "./devices/mapper.ts";
import { readMapperUuid, readTrimmed, sysfsOfNumber } from "./devices/sysfs.ts";
import { retag, setActive } from "./lvm/commands.ts";
import { mirrorUnder } from "./lvm/mirrors.ts";
import type { Located, LvmState, Volume } from "./lvm/state.ts";
import { type Host, otherNodeOf, ownerOf, type Tags, tagOf, tagOptions } from "./lvm/tags.ts";
import { describeFailure, failedPools } from "./plan/repair-plan.ts";
import { missingDisksOf } from "./plan/volume-report.ts";
import type { LockedLvm, Reconciler } from "./reconciler.ts";

type NodeLvmState = LvmState & Pick<Host, "nodeName">;

function volumesOf(state: NodeLvmState, id: string): Located[] {
  const groups = state.groups.filter((group) => !otherNodeOf(group, state));
  const isOwn = (volume: Volume): boolean => {
    const owner = ownerOf(volume);
    return owner?.kind === volumeKind && owner.name === id;
  };
  return groups.flatMap((group) => group.volumes.filter(isOwn).map((volume) => ({ group, volume })));
}

export function obstacleTo({ group, volume }: Located): string | undefined {
  if (group.ambiguous) return `several volume groups on the node are named ${group.name}`;
  if (tagOf(volume, "wipe") !== undefined) return `volume ${volume.name} was deleted, and its wipe has begun`;
  const zeroed = tagOf(volume, "zero");
  if (zeroed !== undefined) return `volume ${volume.name} is still being zeroed: ${zeroed}% done`;
  if (tagOf(volume, "unfinished") !== undefined) return `volume ${volume.name} is still being made`;
  // Only the planner has the hub's record of which leg is stale.
  if (volume.degraded && !mirrorUnder(group, volume)?.raids.every(({ active }) => active))
    return `the mirror under volume ${volume.name} lacks a disk, and the agent has not found it safe to start yet`;
  const failed = failedPools(group).get(volume.pool);
  return missingDisksOf(group, volume) ?? (failed && describeFailure(failed));
}

function absence({ unread }: LvmState, id: string, unmatchedUuid: string | undefined): VolumeError {
  if (unread) return new VolumeError("Unknown", `volume ${id} is in no group that LVM can read: ${unread}`);
  const other = unmatchedUuid ? `: the one of that name does not have the UUID ${unmatchedUuid}` : "";
  return new VolumeError("NotFound", `volume ${id} is not on this node${other}`);
}

function incompleteness({ volume }: Located): string | undefined {
  return tagOf(volume, "incomplete") && `volume ${volume.name} is incomplete: it does not hold all of its data yet`;
}

/** Goes by tags and the UUID, so it needs no hub. Throws unless there is exactly one such volume. */
export function find(state: NodeLvmState, { id, uuid }: VolumeName): Located {
  const named = volumesOf(state, id);
  const [found, second] = named.filter(({ volume }) => uuid === undefined || volume.uuid === uuid);
  if (!found) throw absence(state, id, named.length > 0 ? uuid : undefined);
  if (second) throw new VolumeError("Unusable", `several volumes on this node are tagged as ${id}`);
  return found;
}

/** Finds a volume that is whole. */
export function locate(state: NodeLvmState, name: VolumeName): Located {
  const found = find(state, name);
  const obstacle = obstacleTo(found) ?? incompleteness(found);
  if (obstacle) throw new VolumeError("Unusable", obstacle);
  return found;
}

/** In a pool that does not zero its blocks, LVM itself writes to the start of each new volume. */
export function historyOf({ origin, type, zeroes, dataPercent }: Volume): HeldVolume["history"] {
  if (origin !== "") return "copied";
  return type === "thin" && zeroes && dataPercent > 0 ? "written" : undefined;
}

function isThin(state: NodeLvmState, id: string): boolean {
  const named = volumesOf(state, id);
  return named.length > 0 && named.every(({ volume }) => volume.type === "thin");
}

export function troubleOf(state: NodeLvmState, id: string): string | undefined {
  const named = volumesOf(state, id);
  const found = named.find(({ volume }) => volume.open) ?? named[0];
  if (!found) return state.unread ?? `volume ${id} is no longer in LVM`;
  const pool = found.group.volumes.find(({ name }) => name === found.volume.pool);
  return obstacleTo(found) ?? (pool?.health ? `thin pool ${pool.name} reports ${pool.health}` : undefined);
}

export async function deviceOf({ group, volume }: Located): Promise<Pick<HeldVolume, "deviceNumber" | "sizeBytes">> {
  const { rdev } = await stat(volume.devicePath, { bigint: true });
  if (!(await isDeviceOf(group, volume, rdev)))
    throw new VolumeError("Unusable", `${volume.devicePath} is not the device of volume ${volume.name}`);
  const sizeBytes = BigInt(await readTrimmed(`${sysfsOfNumber(rdev)}/size`)) * 512n;
  return { deviceNumber: deviceNumberOf(rdev), sizeBytes };
}

async function activate(lvm: LockedLvm, name: VolumeName): Promise<Located> {
  const scan = await lvm.read();
  const { group, volume } = locate(scan, name);
  if (!scan.canActivate)
    throw new VolumeError("Unusable", `volume ${name.id} cannot be activated: the node has no device-mapper`);
  if (!volume.active) return locate(await lvm.write(setActive(group, [volume], true)), name);
  // Writes to a thin volume do not prompt a scan, and one that has no tag yet may be about to be formatted.
  const mayBeStale = volume.type === "thin" && tagOf(volume, "content") === undefined;
  return mayBeStale ? locate(await lvm.reread(), name) : { group, volume };
}

/** Returns once the tags have been read back. */
export async function record(lvm: LockedLvm, name: VolumeName, tags: Tags): Promise<void> {
  const { group, volume } = find(await lvm.read(), name);
  if (tagOptions(tags, volume.tags).length === 0) return;
  if (group.ambiguous) throw new VolumeError("Unusable", `several volume groups on the node are named ${group.name}`);
  const after = find(await lvm.write(retag(group, volume, tags)), name);
  if (tagOptions(tags, after.volume.tags).length > 0) throw new Error(`the tag on volume ${name.id} was not written`);
}

/** The CSI driver's way to the volumes. All that it does in LVM happens under the reconciler's lock. */
export class VolumeAccess implements NodeVolumes {
  #reconciler: Reconciler | undefined;
  #failure: string | undefined;
  #markStarted = (): void => {};
  /** The first pass attaches the files that groups lie on. */
  readonly #started = new Promise<void>((resolve) => {
    this.#markStarted = resolve;
  });

  readonly #hasNoCleanup: (id: string) => boolean;

  constructor(hasNoCleanup: (id: string) => boolean) {
    this.#hasNoCleanup = hasNoCleanup;
  }

  /** To be told how each pass ended. */
  note(reconciler: Reconciler | undefined, failure?: string): void {
    this.#reconciler = reconciler;
    this.#failure = failure;
    this.#markStarted();
  }

  async hold<T>(given: VolumeName, task: (volume: HeldVolume) => Promise<T>): Promise<T> {
    const { volume, device, release } = await this.withLock(async (lvm) => {
      const found = await activate(lvm, given);
      return { volume: found.volume, device: await deviceOf(found), release: lvm.hold(found.volume.uuid) };
    });
    const name = { id: given.id, uuid: volume.uuid };
    const write = (tags: Tags): Promise<void> => this.withLock((lvm) => record(lvm, name, tags));
    try {
      return await task({
        ...device,
        devicePath: volume.devicePath,
        content: tagOf(volume, "content"),
        history: historyOf(volume),
        record: (content) => write({ content }),
        check: tagOf(volume, "check"),
        recordCheck: (check) => write({ check }),
        key: tagOf(volume, "key"),
        recordKey: (key) => write({ key }),
        fence: tagOf(volume, "fence"),
        recordPublished: tagOf(volume, "unpublished") ? () => write({ unpublished: undefined }) : undefined,
      });
    } finally {
      release();
    }
  }

  troubleOf(id: string): string | undefined {
    const scan = this.#reconciler?.lastScan;
    if (scan && this.#failure === undefined) return troubleOf(scan, id);
    return this.#failure && `the state of the node's storage is unknown: ${this.#failure}`;
  }

  isFenced(id: string): boolean {
    const scan = this.#reconciler?.lastScan;
    return scan !== undefined && volumesOf(scan, id).some(({ volume }) => tagOf(volume, "fence") !== undefined);
  }

  mayTrim(id: string): boolean {
    const scan = this.#reconciler?.lastScan;
    return scan !== undefined && isThin(scan, id) && this.#hasNoCleanup(id);
  }

  async idOfDevice(deviceNumber: string): Promise<string | undefined> {
    const mapperUuid = await readMapperUuid(await sysfsBeneath(deviceNumber));
    for (const group of this.#reconciler?.lastScan?.groups ?? []) {
      const volume = group.volumes.find(({ uuid }) => mapperUuidOf(group.uuid, uuid) === mapperUuid);
      if (volume) return ownerOf(volume)?.name;
    }
    return undefined;
  }

  async withLock<T>(task: (lvm: LockedLvm) => Promise<T>): Promise<T> {
    await this.#started;
    if (!this.#reconciler) throw new VolumeError("Unknown", `LVM cannot be used: ${this.#failure}`);
    return this.#reconciler.withLock(task).catch((error: unknown) => {
      throw error instanceof VolumeError ? error : new VolumeError("Unknown", messageOf(error));
    });
  }
}
