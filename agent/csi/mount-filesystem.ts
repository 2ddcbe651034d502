import { messageOf } from "../../kube/log.ts";
import { type CheckState, damageAdvice } from "../node-volumes.ts";
import type { FsType } from "./access.ts";
import type { Call, Staging } from "./call.ts";
import { CsiError } from "./csi-error.ts";
import { checkFilesystem } from "./filesystem-check.ts";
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
  const path = staging.directory.workbenchOf(staging.id);
  await makeMountPoint(path, "directory");
  const isMounted = await mountWith({ ...staging, path }, fsType, ["ro"]).then(
    () => true,
    () => false,
  );
  await removeMount(staging.runner, path);
  return isMounted;
}

/** LVM takes no tags while a group lacks a disk, which is no reason to withhold a sound filesystem. */
async function note({ volume, log }: Staging, state: CheckState | undefined): Promise<void> {
  if (volume.check === state) return;
  await volume.recordCheck(state).catch((err: unknown) => log.warn({ err }, "cannot record the filesystem's check"));
}

async function check(staging: Staging, fsType: FsType, force: boolean): Promise<void> {
  const { id, runner, volume, log } = staging;
  const verdict = await checkFilesystem(runner, volume, fsType, force).catch((error: unknown) => {
    throw new CsiError("INTERNAL", `volume ${id} cannot be checked, and is not mounted: ${messageOf(error)}`);
  });
  if (verdict === "repaired") log.warn({ volume: id }, "repaired filesystem");
  if (verdict !== "damaged") return;
  await note(staging, "failed");
  throw new CsiError("FAILED_PRECONDITION", `volume ${id}: ${damageAdvice(fsType, volume.devicePath)}`);
}

/** ext4 records its errors, so asking e2fsck costs little. xfs does not, and is read through only on suspicion. */
export async function mountChecked(staging: Staging, fsType: FsType): Promise<void> {
  const { id, volume, volumes } = staging;
  const isSuspect = volume.check !== undefined;
  if (fsType === "xfs" && isSuspect) await mountsPlainly(staging, fsType);
  if (fsType === "ext4" || isSuspect) await check(staging, fsType, isSuspect);
  try {
    await mountFilesystem(staging, fsType);
  } catch (error) {
    // A full pool or a wrong option is no fault of the filesystem.
    if (!volumes.troubleOf(id) && !(await mountsPlainly(staging, fsType))) await check(staging, fsType, true);
    throw error;
  }
  await note(staging, undefined);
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
