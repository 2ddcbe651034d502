import { stat } from "node:fs/promises";
import { messageOf } from "../../kube/log.ts";
import { deviceNumberOf } from "../mount-info.ts";
import { type HeldVolume, type NodeVolumes, VolumeError, type VolumeName } from "../node-volumes.ts";
import { mapperUuidOf } from "./devices/mapper.ts";
import { readTrimmed } from "./devices/sysfs.ts";
import { retag, setActive } from "./lvm/commands.ts";
import { ownerOf, type Tags, tagOf } from "./lvm/tags.ts";
import { historyOf, isThin, type Located, locate, troubleOf } from "./plan/use-plan.ts";
import type { Interlude, Rounds } from "./rounds.ts";

/** Asks the kernel whether the path leads to that very volume. */
async function deviceOf({ group, volume }: Located): Promise<Pick<HeldVolume, "deviceNumber" | "sizeBytes">> {
  const deviceNumber = deviceNumberOf((await stat(volume.devicePath, { bigint: true })).rdev);
  const sysfs = `/sys/dev/block/${deviceNumber}`;
  if ((await readTrimmed(`${sysfs}/dm/uuid`)) !== mapperUuidOf(group.uuid, volume.uuid))
    throw new VolumeError("Unusable", `${volume.devicePath} is not the device of volume ${volume.name}`);
  return { deviceNumber, sizeBytes: BigInt(await readTrimmed(`${sysfs}/size`)) * 512n };
}

async function activate(lvm: Interlude, name: VolumeName): Promise<Located> {
  const view = await lvm.read();
  const { group, volume } = locate(view, name);
  if (!view.canActivate)
    throw new VolumeError("Unusable", `volume ${name.id} cannot be activated: the node has no device-mapper`);
  if (!volume.active) return locate(await lvm.write(setActive(group, [volume], true)), name);
  // Writes to a thin volume do not prompt a scan, and one that has no tag yet may be about to be formatted.
  const mayBeStale = volume.type === "thin" && tagOf(volume, "content") === undefined;
  return mayBeStale ? locate(await lvm.reread(), name) : { group, volume };
}

async function record(lvm: Interlude, name: VolumeName, key: keyof Tags, value?: string): Promise<void> {
  const { group, volume } = locate(await lvm.read(), name);
  const after = locate(await lvm.write(retag(group, volume, { [key]: value })), name);
  if (tagOf(after.volume, key) !== value) throw new Error(`the tag on volume ${name.id} was not written`);
}

/** Lends volumes to the CSI driver. All that it does in LVM happens between two rounds. */
export class Lender implements NodeVolumes {
  #rounds: Rounds | undefined;
  #failure: string | undefined;
  #markStarted = (): void => {};
  /** The first round attaches the files that groups lie on. */
  readonly #started = new Promise<void>((resolve) => {
    this.#markStarted = resolve;
  });

  readonly #hasNoCleanup: (id: string) => boolean;

  constructor(hasNoCleanup: (id: string) => boolean) {
    this.#hasNoCleanup = hasNoCleanup;
  }

  /** To be told how each round ended. */
  note(rounds: Rounds | undefined, failure?: string): void {
    this.#rounds = rounds;
    this.#failure = failure;
    this.#markStarted();
  }

  async hold<T>(given: VolumeName, task: (volume: HeldVolume) => Promise<T>): Promise<T> {
    const { volume, device, release } = await this.betweenRounds(async (lvm) => {
      const found = await activate(lvm, given);
      return { volume: found.volume, device: await deviceOf(found), release: lvm.hold(found.volume.uuid) };
    });
    const name = { id: given.id, uuid: volume.uuid };
    try {
      return await task({
        ...device,
        devicePath: volume.devicePath,
        content: tagOf(volume, "content"),
        history: historyOf(volume),
        record: (content) => this.betweenRounds((lvm) => record(lvm, name, "content", content)),
        check: tagOf(volume, "check"),
        recordCheck: (check) => this.betweenRounds((lvm) => record(lvm, name, "check", check)),
      });
    } finally {
      release();
    }
  }

  troubleOf(id: string): string | undefined {
    const view = this.#rounds?.lastView;
    if (view && this.#failure === undefined) return troubleOf(view, id);
    return this.#failure && `the state of the node's storage is unknown: ${this.#failure}`;
  }

  mayTrim(id: string): boolean {
    const view = this.#rounds?.lastView;
    return view !== undefined && isThin(view, id) && this.#hasNoCleanup(id);
  }

  async idOfDevice(deviceNumber: string): Promise<string | undefined> {
    const mapperUuid = await readTrimmed(`/sys/dev/block/${deviceNumber}/dm/uuid`);
    for (const group of this.#rounds?.lastView?.groups ?? []) {
      const volume = group.volumes.find(({ uuid }) => mapperUuidOf(group.uuid, uuid) === mapperUuid);
      if (volume) return ownerOf(volume)?.name;
    }
    return undefined;
  }

  async betweenRounds<T>(task: (lvm: Interlude) => Promise<T>): Promise<T> {
    await this.#started;
    if (!this.#rounds) throw new VolumeError("Unknown", `LVM cannot be used: ${this.#failure}`);
    return this.#rounds.between(task).catch((error: unknown) => {
      throw error instanceof VolumeError ? error : new VolumeError("Unknown", messageOf(error));
    });
  }
}
