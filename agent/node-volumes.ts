/** Where the CSI driver meets storage: storage provides these, and the driver uses them. */

import { isLuks, passphraseKeys } from "../api/encryption.ts";

export type FsType = "ext4" | "xfs";

/**
 * What a volume has been used for. It is kept in an LVM tag, and a volume that was never used has none. An encrypted one
 * has `luks`, and once it has been opened also what is inside, as in `luks:ext4`.
 */
export type Content = "formatting" | FsType | "block" | "luks" | `luks:${string}`;

/** Why an encrypted volume did not open at the last try. Kept in an LVM tag. */
export type KeyFault = "missing" | "wrong";

/** Where its filesystem stands: a check is due after a shutdown, and one that failed needs a person. Kept in an LVM tag. */
export type CheckState = "due" | "failed";

export interface VolumeName {
  /** The LVMLogicalVolume's name. */
  id: string;
  uuid?: string;
}

export interface HeldVolume {
  devicePath: string;
  /** `major:minor`. */
  deviceNumber: string;
  sizeBytes: bigint;
  /** A later release may write values that this one does not know. */
  content: string | undefined;
  /** What LVM knows that speaks against its being blank. */
  history: "copied" | "written" | undefined;
  /** Returns once the tag has been read back. */
  record(content: Content): Promise<void>;
  check: string | undefined;
  /** Undefined takes the tag off. */
  recordCheck(check: CheckState | undefined): Promise<void>;
  key: string | undefined;
  /** Undefined takes the tag off. */
  recordKey(fault: KeyFault | undefined): Promise<void>;
  /** Present if this is the open mapping of an encrypted volume: that volume. */
  beneath?: HeldVolume;
  /** The UID of what keeps it from being staged or published anywhere new. */
  fence: string | undefined;
  /** Present until a pod has had a volume that was filled from outside. A move keeps its source until then. */
  recordPublished?: () => Promise<void>;
}

export function describeFence(name: string, fence: string): string {
  return `volume ${name} is fenced by the move or restore with the UID ${fence}, and is mounted nowhere new`;
}

/** The same words go to the pod, the volume and its claim. */
export function damageAdvice(content: string | undefined, devicePath: string): string {
  const repair = content?.endsWith("xfs") ? "xfs_repair" : "e2fsck -f";
  const command = isLuks(content)
    ? `cryptsetup open ${devicePath} repair && ${repair} /dev/mapper/repair; cryptsetup close repair`
    : `${repair} ${devicePath}`;
  return `its filesystem has errors whose repair may lose data, so it is not mounted. Stop its pods, copy the device if you can, and run on the node: ${command}`;
}

export function describeKeyFault(fault: KeyFault): string {
  const { current } = passphraseKeys;
  return fault === "missing"
    ? `the Secret has no ${current}, or an empty one, so the volume is left as it is; put the passphrase there`
    : `no passphrase in the Secret opens the volume, which is left as it is; put the right one in ${current}, and mind that a newline at its end counts`;
}

export class VolumeError extends Error {
  override readonly name = "VolumeError";
  /** "Unknown" means that LVM gave no answer. Those after it are explained in volume-data.ts. */
  readonly reason: "NotFound" | "Unusable" | "Unknown" | "Complete" | "NoRoom" | "Overflowed" | "PoolFull" | "Recalled";

  constructor(reason: VolumeError["reason"], message: string) {
    super(message);
    this.reason = reason;
  }
}

export interface NodeVolumes {
  /** Finds the volume in LVM and activates it. It is neither wiped nor removed until the task has ended. */
  hold<T>(name: VolumeName, task: (volume: HeldVolume) => Promise<T>): Promise<T>;
  /** What the last look at LVM showed to be wrong with the volume. It does no I/O. */
  troubleOf(id: string): string | undefined;
  /** As of the last look at LVM. It does no I/O. */
  isFenced(id: string): boolean;
  /** Which volume the device is, if the last look at LVM showed it. */
  idOfDevice(deviceNumber: string): Promise<string | undefined>;
  /** Whether it is thin, and known to have no `volumeCleanup`: a wipe cannot reach blocks that the pool took back. */
  mayTrim(id: string): boolean;
}

export interface Runner {
  /** Gives the standard output. A program that `writes` is left to finish when the agent stops. Secrets go in `stdin`. */
  run(program: string, args: readonly string[], options?: { writes?: boolean; stdin?: string }): Promise<string>;
}
