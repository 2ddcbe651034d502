import { readFile, readlink } from "node:fs/promises";
import { basename } from "node:path";
import { messageOf } from "../../kube/log.ts";
import type { Stats, StatsRequest, StatsUsage } from "../../proto/generated/csi.ts";
import type { Runner } from "../node-volumes.ts";
import type { Call } from "./call.ts";
import { CsiError, required } from "./csi-error.ts";
import { assertAnswers, sizeOfDevice, type VolumeMount } from "./mounts.ts";
import { stagedAt } from "./stage.ts";

/** The path may be where the volume is staged or where it is published. No volume is at one that we would refuse. */
export async function mountOfVolume(
  { directory, volumes }: Call,
  { volumeId, volumePath }: StatsRequest,
): Promise<VolumeMount> {
  const found = await directory
    .confine(required(volumePath, "volume_path"), "volume_path")
    .then(stagedAt)
    .catch((error: unknown) => {
      if (!(error instanceof CsiError)) throw error;
    });
  // A device that LVM no longer knows is taken for the volume, so that its loss can be reported.
  if (found && ((await volumes.idOfDevice(found.deviceNumber)) ?? volumeId) === volumeId) return found;
  throw new CsiError("NOT_FOUND", `volume ${volumeId} is not at ${volumePath}`);
}

/** What of a raw device is used is unknown. On the wire, zero is the same as unset. */
async function deviceUsage({ deviceNumber }: VolumeMount): Promise<StatsUsage[]> {
  return [{ unit: "BYTES", total: String(await sizeOfDevice(deviceNumber)), used: "0", available: "0" }];
}

/** In a child process: a call that hangs in the kernel would hold one of the agent's four I/O threads for good. */
async function filesystemUsage(runner: Runner, { mountPoint, fsType }: VolumeMount): Promise<StatsUsage[]> {
  if (fsType === "xfs") await assertAnswers(runner, mountPoint);
  const output = await runner.run("stat", ["--file-system", "--format=%S %b %f %a %c %d", "--", mountPoint]);
  const [unit = 0n, blocks = 0n, free = 0n, available = 0n, inodes = 0n, freeInodes = 0n] = output
    .split(" ")
    .map(BigInt);
  const bytes = (count: bigint): string => String(count * unit);
  return [
    { unit: "BYTES", total: bytes(blocks), used: bytes(blocks - free), available: bytes(available) },
    { unit: "INODES", total: String(inodes), used: String(inodes - freeInodes), available: String(freeInodes) },
  ];
}

async function filesystemTrouble({ fsType, flags, fsOptions, deviceNumber }: VolumeMount): Promise<string | undefined> {
  if (fsOptions.includes("shutdown")) return "the filesystem has shut down";
  if (fsOptions.includes("emergency_ro") || (flags.includes("rw") && fsOptions.includes("ro")))
    return "the filesystem has turned read-only";
  if (fsType !== "ext4") return undefined;
  const device = basename(await readlink(`/sys/dev/block/${deviceNumber}`));
  const errors = Number(await readFile(`/sys/fs/ext4/${device}/errors_count`, "utf8"));
  return errors > 0
    ? "the filesystem has recorded errors; it is checked when it is next mounted, once all its pods have stopped"
    : undefined;
}

/** Waits neither for LVM nor for other calls. */
export async function stats(call: Call, request: StatsRequest): Promise<Stats> {
  const found = await mountOfVolume(call, request);
  const troubles = [call.volumes.troubleOf(request.volumeId)];
  let usage: StatsUsage[] = [];
  try {
    usage = await (found.block ? deviceUsage(found) : filesystemUsage(call.runner, found));
    if (!found.block) troubles.push(await filesystemTrouble(found));
  } catch (error) {
    troubles.push(`the volume does not answer: ${messageOf(error)}`);
  }
  const message = troubles.filter(Boolean).join("; ");
  return { usage, volumeCondition: { abnormal: message !== "", message: message || "no fault was found" } };
}
