/** LUKS2 through cryptsetup, for the CSI driver and for changes of passphrase. Passphrases go to its standard input. */

import { readdir } from "node:fs/promises";
import { luksHeaderBytes, type Passphrases } from "../api/encryption.ts";
import { labelValueFor } from "../api/names.ts";
import type { Runner } from "./node-volumes.ts";
import { ProgramError } from "./programs.ts";
import { readTrimmed, tenantVolumesOn } from "./storage/devices/sysfs.ts";

/** The dm-crypt device on top of a volume. */
export interface Mapping {
  name: string;
  devicePath: string;
  deviceNumber: string;
}

/** Of the names in /dev/mapper. */
export const mappingPrefix = "nodeward_luks_";

/** It follows from the volume's name alone, so that a mapping can be closed when LVM is gone. */
export function mappingNameOf(volumeId: string): string {
  return `${mappingPrefix}${labelValueFor(volumeId)}`;
}

/** Undefined unless the device is a mapping of ours. A pod can open LUKS on a plain raw volume too. */
export async function mappingAt(sysfs: string): Promise<Mapping | undefined> {
  const name = await readTrimmed(`${sysfs}/dm/name`);
  if (!name.startsWith(mappingPrefix) || !(await readTrimmed(`${sysfs}/dm/uuid`)).startsWith("CRYPT-"))
    return undefined;
  return { name, devicePath: `/dev/mapper/${name}`, deviceNumber: await readTrimmed(`${sysfs}/dev`) };
}

/** Takes the `major:minor` of a volume. */
export async function mappingOn(deviceNumber: string): Promise<Mapping | undefined> {
  const holders = `/sys/dev/block/${deviceNumber}/holders`;
  const [holder] = await readdir(holders).catch(() => []);
  return holder === undefined ? undefined : mappingAt(`${holders}/${holder}`);
}

/** The sysfs folder of the volume under a mapping, or that of the device itself if it is none. */
export async function sysfsBeneath(deviceNumber: string): Promise<string> {
  const sysfs = `/sys/dev/block/${deviceNumber}`;
  const [lower] = (await mappingAt(sysfs)) ? await readdir(`${sysfs}/slaves`).catch(() => []) : [];
  return lower === undefined ? sysfs : `${sysfs}/slaves/${lower}`;
}

export class WrongPassphraseError extends Error {
  override readonly name = "WrongPassphraseError";
}

interface Keyslot {
  number: number;
  memoryKiB: number;
}

/** A keyslot, and the passphrase that has opened it. */
interface Unlocked {
  slot: number;
  passphrase: string;
}

/** The usual settings take seconds and up to 1 GiB for each try, to protect passphrases that can be guessed. */
const derivationKiB = 32_768;
const derivation = [
  "--pbkdf=argon2id",
  `--pbkdf-memory=${derivationKiB}`,
  "--pbkdf-force-iterations=4",
  "--pbkdf-parallel=1",
];
/** A keyslot that a person has added with the usual settings is never tried. */
const mostKiB = 2 * derivationKiB;
const layout = [
  "--type=luks2",
  "--cipher=aes-xts-plain64",
  "--key-size=512",
  `--offset=${luksHeaderBytes / 512n}`,
  // Room for eight. It is filled with random bytes, which every copy and backup carries.
  "--luks2-keyslots-size=2m",
];
const exitCodes = { notLuks: 1, wrongPassphrase: 2 };

function hasExitCode(error: unknown, code: number): boolean {
  return error instanceof ProgramError && error.exitCode === code;
}

/** Whatever derives a key or writes a header takes turns. That bounds the memory, and stands in for cryptsetup's locks. */
export class Luks {
  readonly #newRunner: () => Runner;
  #queue: Promise<unknown> = Promise.resolve();

  constructor(newRunner: () => Runner) {
    this.#newRunner = newRunner;
  }

  /** False also for a header whose making was cut off. It takes no turn, so a dead disk holds up only its own caller. */
  async hasKeyslots(device: string): Promise<boolean> {
    return (await this.#keyslots(device)).length > 0;
  }

  /** Overwrites whatever the device holds. */
  async format(device: string, passphrase: string, sectorBytes: number): Promise<void> {
    const options = [...layout, ...derivation, `--sector-size=${sectorBytes}`, "--key-file=-"];
    await this.#inTurn(() => this.#run(["luksFormat", ...options, "--", device], passphrase));
  }

  /** Discards are passed on, or a thin pool would get nothing back. */
  async open(device: string, passphrases: Passphrases, name: string): Promise<void> {
    await this.#inTurn(() => this.#unlock(device, passphrases, ["open", "--allow-discards", "--", device, name]));
  }

  /** Grows the mapping to its device. The kernel keeps the volume's key to itself, so this needs a passphrase too. */
  grow(device: string, passphrases: Passphrases, name: string): Promise<void> {
    return this.#inTurn(async () => {
      const { slot, passphrase } = await this.#unlock(device, passphrases, trial(device));
      // A resize cannot be told which keyslot to try, and must not begin with a costly one.
      if ((await this.#keyslots(device)).length > 1)
        await this.#run(["config", "--priority=prefer", `--key-slot=${slot}`, "--", device]);
      await this.#run(["resize", "--key-file=-", "--", name], passphrase);
    });
  }

  /** The node's own LVM may have activated a group that a pod has made inside a raw volume. */
  async close({ name, deviceNumber }: Mapping): Promise<void> {
    const tenants = await tenantVolumesOn(`/sys/dev/block/${deviceNumber}`);
    const removal = ["remove", "--retry", "--", ...new Set(tenants)];
    if (tenants.length > 0) await this.#newRunner().run("dmsetup", removal, { writes: true });
    await this.#run(["close", "--", name]);
  }

  /**
   * Leaves the current passphrase as the only one of these that opens the device, and says whether that changed
   * anything. A former one goes only once the current one has been seen to work, so this can be cut off anywhere.
   */
  rekey(device: string, passphrases: Passphrases): Promise<boolean> {
    const [current, ...former] = passphrases;
    return this.#inTurn(async () => {
      const before = await this.#keyslots(device);
      const first = await this.#unlock(device, passphrases, trial(device));
      const kept = first.passphrase === current ? first.slot : await this.#add(device, first, current, before);
      const stale = first.slot === kept ? [] : [first.slot];
      for (const slot of affordable(before).filter((each) => each !== first.slot))
        if (await this.#tryEach([slot], former, trial(device))) stale.push(slot);
      for (const slot of stale) await this.#run(["luksKillSlot", "--", device, String(slot)]);
      return stale.length > 0;
    });
  }

  /** Gives the new keyslot. */
  async #add(device: string, known: Unlocked, passphrase: string, taken: readonly Keyslot[]): Promise<number> {
    let slot = 0;
    while (taken.some(({ number }) => number === slot)) slot++;
    const old = [`--key-slot=${known.slot}`, "--key-file=-", `--keyfile-size=${Buffer.byteLength(known.passphrase)}`];
    const added = [`--new-key-slot=${slot}`, "--new-keyfile=-", ...derivation];
    await this.#run(["luksAddKey", ...old, ...added, "--", device], known.passphrase + passphrase);
    if (await this.#tryEach([slot], [passphrase], trial(device))) return slot;
    throw new Error(`the new passphrase does not open ${device}, so the old one is kept`);
  }

  async #unlock(device: string, passphrases: readonly string[], command: readonly string[]): Promise<Unlocked> {
    const slots = affordable(await this.#keyslots(device));
    if (slots.length === 0)
      throw new Error(`${device} has no LUKS2 keyslot that opens within ${mostKiB} KiB of memory`);
    const unlocked = await this.#tryEach(slots, passphrases, command);
    if (!unlocked) throw new WrongPassphraseError("no passphrase in the Secret opens the volume");
    return unlocked;
  }

  async #tryEach(
    slots: readonly number[],
    passphrases: readonly string[],
    [action = "", ...rest]: readonly string[],
  ): Promise<Unlocked | undefined> {
    for (const tried of passphrases.flatMap((passphrase) => slots.map((slot) => ({ slot, passphrase })))) {
      try {
        await this.#run([action, `--key-slot=${tried.slot}`, "--key-file=-", ...rest], tried.passphrase);
        return tried;
      } catch (error) {
        if (!hasExitCode(error, exitCodes.wrongPassphrase)) throw error;
      }
    }
    return undefined;
  }

  async #keyslots(device: string): Promise<Keyslot[]> {
    const dump = await this.#run(["luksDump", "--dump-json-metadata", "--", device]).catch((error: unknown) => {
      if (hasExitCode(error, exitCodes.notLuks)) return "{}";
      throw error;
    });
    const { keyslots = {} } = JSON.parse(dump) as { keyslots?: Record<string, { kdf?: { memory?: number } }> };
    return Object.entries(keyslots).map(([number, { kdf }]) => ({
      number: Number(number),
      memoryKiB: kdf?.memory ?? 0,
    }));
  }

  #inTurn<T>(task: () => Promise<T>): Promise<T> {
    const result = this.#queue.then(task);
    this.#queue = Promise.allSettled([result]);
    return result;
  }

  /** Its locks would lie in /run, which is read-only in the agent's container. */
  #run(args: readonly string[], stdin?: string): Promise<string> {
    return this.#newRunner().run("cryptsetup", ["--batch-mode", "--disable-locks", ...args], { writes: true, stdin });
  }
}

function trial(device: string): string[] {
  return ["open", "--test-passphrase", "--", device];
}

function affordable(slots: readonly Keyslot[]): number[] {
  return slots.filter(({ memoryKiB }) => memoryKiB <= mostKiB).map(({ number }) => number);
}
