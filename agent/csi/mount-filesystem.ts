import { constants, open } from "node:fs/promises";
import { messageOf } from "../../kube/log.ts";
import { type CheckState, damageAdvice, type FsType } from "../node-volumes.ts";
import type { Call, Staging } from "./call.ts";
import { CsiError } from "./csi-error.ts";
import { check } from "./filesystem.ts";
import { assertAnswers, makeMountPoint, mount, removeMount, type VolumeMount } from "./mounts.ts";

/** Mounts a volume's filesystem where it is staged, and decides when it is checked first. */

function mountWith({ runner, volume, path }: Staging, fsType: FsType, given: string[]): Promise<void> {
  // A clone has its origin's UUID, and xfs would refuse to mount both.
  const options = [...given, ...(fsType === "xfs" ? ["nouuid"] : [])];
  return mount(runner, [`--types=${fsType}`, `--options=${options.join(",")}`], volume.devicePath, path);
}

export async function mountFilesystem(staging: Staging, fsType: FsType): Promise<void> {
  const { id, access } = staging;
  await mountWith(staging, fsType, [access.readOnly ? "ro" : "rw", ...access.options]).catch((error: unknown) => {
    // The kernel says which option it refuses only in its log.
    const names = access.options.map((option) => option.split("=")[0]).join(", ");
    const how = names ? `${fsType} with the options ${names}` : fsType;
    throw new CsiError("INTERNAL", `volume ${id} cannot be mounted as ${how}: ${messageOf(error)}`);
  });
}

/** Whether it mounts without the user's options. That replays its log, in a place from which no pod is served. */
async function mountsPlainly(staging: Staging, fsType: FsType): Promise<boolean> {
  const path = staging.directory.scratchPathOf(staging.id);
  await makeMountPoint(path, "directory");
  const isMounted = await mountWith({ ...staging, path }, fsType, ["ro"]).then(
    () => true,
    () => false,
  );
  await removeMount(staging.runner, path);
  return isMounted;
}

/** LVM takes no tags while a group lacks a disk, which is no reason to withhold a sound filesystem. */
export async function noteCheck({ volume, log }: Staging, state: CheckState | undefined): Promise<void> {
  if (volume.check === state) return;
  await volume.recordCheck(state).catch((err: unknown) => log.warn({ err }, "cannot record the filesystem's check"));
}

/** Whether it is mounted in any namespace, is being repaired by hand, or has another device on top. */
async function isClaimed({ volume }: Staging): Promise<boolean> {
  return open(volume.devicePath, constants.O_RDONLY | constants.O_EXCL).then(
    (device) => device.close().then(() => false),
    (error: NodeJS.ErrnoException) => error.code === "EBUSY",
  );
}

/** A filesystem that is suspect must be seen to be sound. Of any other the kernel has the last word. */
async function assertSound(staging: Staging, fsType: FsType, isSuspect: boolean): Promise<void> {
  const { id, runner, volume, log } = staging;
  const unchecked = (why: string): CsiError =>
    new CsiError("INTERNAL", `volume ${id} cannot be checked, and is not mounted: ${why}`);
  const verdict = await check(runner, volume, fsType, isSuspect).catch((error: unknown) => {
    throw unchecked(messageOf(error));
  });
  if (verdict === "repaired") log.warn({ volume: id }, "repaired filesystem");
  if (verdict !== "damaged" && !(verdict === "unchecked" && isSuspect)) return;
  // Both programs end with the same code for a device that is busy as for one that is damaged.
  if (await isClaimed(staging)) throw unchecked(`something else on the node is using ${volume.devicePath}`);
  await noteCheck(staging, "failed");
  const { beneath } = volume;
  const advice = beneath ? damageAdvice(`luks:${fsType}`, beneath.devicePath) : damageAdvice(fsType, volume.devicePath);
  throw new CsiError("FAILED_PRECONDITION", `volume ${id}: ${advice}`);
}

/** ext4 records its errors, so asking e2fsck costs little. xfs does not, and is read through only on suspicion. */
export async function mountChecked(staging: Staging, fsType: FsType): Promise<void> {
  const { id, volume, volumes } = staging;
  const isSuspect = volume.check !== undefined;
  if (fsType === "xfs" && isSuspect) await mountsPlainly(staging, fsType);
  if (fsType === "ext4" || isSuspect) await assertSound(staging, fsType, isSuspect);
  try {
    await mountFilesystem(staging, fsType);
  } catch (error) {
    // A full pool or a wrong option is no fault of the filesystem.
    if (!volumes.troubleOf(id) && !(await mountsPlainly(staging, fsType))) await assertSound(staging, fsType, true);
    throw error;
  }
  await noteCheck(staging, undefined);
}

/** It is how xfs answers corruption, and nothing on the disk remembers it. */
export async function hasShutDown({ runner }: Call, { fsType, mountPoint }: VolumeMount): Promise<boolean> {
  if (fsType !== "xfs") return false;
  return assertAnswers(runner, mountPoint).then(
    () => false,
    () => true,
  );
}

/** Unstaging must work without LVM, so a failure is only logged. */
export async function noteShutdown({ volumes, log }: Call, id: string): Promise<void> {
  await volumes
    .hold({ id }, (volume) => volume.recordCheck("due"))
    .catch((err: unknown) => log.warn({ err }, "cannot record the filesystem's check"));
}
