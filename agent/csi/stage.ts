import { rm } from "node:fs/promises";
import type { StageRequest, UnstageRequest } from "../../proto/generated/csi.ts";
import { format } from "../mkfs.ts";
import { type Content, describeFence, type FsType } from "../node-volumes.ts";
import { type Access, accessOf, isFsType, mountFlagsOf } from "./access.ts";
import { type Call, type Staging, stagedDeviceOf, termsOf, volumeNameOf } from "./call.ts";
import { CsiError } from "./csi-error.ts";
import { examine, grow } from "./filesystem.ts";
import { planFormat } from "./format-plan.ts";
import { assertPlain, closeLuks, holdTop, openLuks } from "./luks-layer.ts";
import { hasShutDown, mountChecked, mountFilesystem, noteCheck, noteShutdown } from "./mount-filesystem.ts";
import { detachReadOnly, makeMountPoint, mount, mountAt, removeMount, unmount, type VolumeMount } from "./mounts.ts";

export async function stagedAt(path: string): Promise<VolumeMount | undefined> {
  return (await mountAt(path)) ?? mountAt(stagedDeviceOf(path));
}

/** How the mount differs in kind from what is asked for. */
export function kindMismatch(found: VolumeMount, { block, fsType }: Access): string | undefined {
  if (found.block) return block ? undefined : "as a raw block device";
  return block || found.fsType !== (fsType ?? found.fsType) ? `as ${found.fsType}` : undefined;
}

export function flagMismatch({ flags, block }: VolumeMount, access: Access): string | undefined {
  if (block) return undefined;
  if (flags.includes("ro") && !access.readOnly) return "read-only";
  const lacking = mountFlagsOf(access).find((flag) => !flags.includes(flag));
  return lacking && `without the option ${lacking}`;
}

/**
 * The tag goes on before anyone can write. LVM takes no tags while a group lacks a disk, which need not keep a volume
 * from being used if nothing would ever format it.
 */
async function recordUse({ volume, mayFormat, log }: Staging, content: Content): Promise<void> {
  if (volume.content === content) return;
  await volume.record(content).catch((err: unknown) => {
    if (mayFormat && (volume.content ?? "formatting") === "formatting") throw err;
    log.warn({ err }, "cannot record what the volume holds");
  });
}

async function stageDevice(staging: Staging): Promise<void> {
  const { runner, volume, path } = staging;
  await makeMountPoint(stagedDeviceOf(path), "file");
  await recordUse(staging, "block");
  await mount(runner, ["--bind"], volume.devicePath, stagedDeviceOf(path));
}

async function prepareFilesystem(staging: Staging): Promise<{ action: "mount" | "format"; fsType: FsType }> {
  const { id, runner, volume, access, mayFormat, log } = staging;
  const found = await examine(runner, id, volume);
  // What was never written decrypts to noise, in which a signature of two bytes turns up now and then.
  if (volume.beneath && volume.content === "formatting") found.signatures = found.signatures.filter(isFsType);
  const plan = planFormat({ ...found, ...volume, ...access, mayFormat });
  if (plan.action === "refuse") {
    const hasLostSuperblock = isFsType(volume.content) && found.signatures.length === 0;
    if (hasLostSuperblock) await noteCheck(staging, "failed");
    throw new CsiError("FAILED_PRECONDITION", `volume ${id} ${plan.why}`);
  }
  if (plan.action === "format") {
    // So that what a crash leaves of the format can be told from data.
    await recordUse(staging, "formatting");
    log.info({ fsType: plan.fsType }, "formatting volume");
    await format(runner, volume, plan.fsType);
  }
  await recordUse(staging, plan.fsType);
  return plan;
}

async function stageFilesystem(staging: Staging): Promise<void> {
  const { runner, volume, access, path } = staging;
  const { action, fsType } = await prepareFilesystem(staging);
  await (action === "format" || access.readOnly ? mountFilesystem : mountChecked)(staging, fsType);
  if (action === "format" || access.readOnly) return;
  await grow(runner, volume, { fsType, mountPoint: path }).catch(async (error: unknown) => {
    // The kubelet does not unstage after a failure.
    await unmount(runner, path);
    throw error;
  });
}

async function stageAgain({ id, runner, volume, access, path }: Staging, found: VolumeMount): Promise<void> {
  if (found.deviceNumber !== volume.deviceNumber) throw new CsiError("ALREADY_EXISTS", `${path} holds another volume`);
  const mismatch = kindMismatch(found, access) ?? flagMismatch(found, access);
  if (mismatch) throw new CsiError("ALREADY_EXISTS", `volume ${id} is already staged ${mismatch}`);
  // The agent may have been killed between mounting and growing.
  if (!found.block && !access.readOnly) await grow(runner, volume, found);
}

export function fenceRefusal(id: string, fence: string): CsiError {
  return new CsiError("FAILED_PRECONDITION", describeFence(id, fence));
}

function stageTop(staging: Staging): Promise<void> {
  return staging.access.block ? stageDevice(staging) : stageFilesystem(staging);
}

async function stageLayers(staging: Staging): Promise<void> {
  const { id, secrets, log } = staging;
  if (!secrets) {
    assertPlain(staging);
    return stageTop(staging);
  }
  try {
    await stageTop(await openLuks(staging, secrets));
  } catch (error) {
    // The kubelet does not unstage after a failure.
    await closeLuks(staging, id).catch((err: unknown) => log.warn({ err }, "cannot close the encrypted volume"));
    throw error;
  }
}

export async function stageAnew(staging: Staging): Promise<void> {
  const { id, runner, directory, path, log } = staging;
  // A crash may have left it mounted there, which would fail its check.
  await removeMount(runner, directory.scratchPathOf(id));
  await makeMountPoint(path, "directory");
  await stageLayers(staging);
  await rm(directory.withdrawalPathOf(id), { force: true });
  log.info("staged volume");
}

export async function stage(call: Call, request: StageRequest): Promise<void> {
  const path = await call.directory.confine(request.stagingTargetPath, "staging_target_path");
  const access = accessOf(request.volumeCapability);
  await holdTop(call, volumeNameOf(request), async (volume) => {
    const staging = { ...call, id: request.volumeId, volume, access, path, ...termsOf(request) };
    const found = await stagedAt(path);
    if (found) return stageAgain(staging, found);
    if (volume.fence === undefined) return stageAnew(staging);
    // What a killed agent left open would hold up the move.
    await closeLuks(call, request.volumeId);
    throw fenceRefusal(request.volumeId, volume.fence);
  });
}

/** Goes by the mount table alone, so it works when the volume or LVM is gone. The directory is the kubelet's to remove. */
export async function unstage(call: Call, request: UnstageRequest): Promise<void> {
  const { directory } = call;
  const path = await directory.confine(request.stagingTargetPath, "staging_target_path");
  await rm(directory.withdrawalPathOf(request.volumeId), { force: true });
  await unstageAt(call, request.volumeId, path);
}

export async function unstageAt(call: Call, id: string, path: string): Promise<void> {
  await unstageTop(call, id, path);
  await closeLuks(call, id);
}

async function unstageTop(call: Call, id: string, path: string): Promise<void> {
  const { runner, directory } = call;
  await removeMount(runner, directory.scratchPathOf(id));
  const found = await mountAt(path);
  if (found) {
    const needsCheck = await hasShutDown(call, found);
    await unmount(runner, path);
    return needsCheck ? noteShutdown(call, id) : undefined;
  }
  // Refuses a link, through which the device's path could lead out of the kubelet's directory.
  const device = await directory.confine(stagedDeviceOf(path), "staging_target_path");
  if (await mountAt(device)) await detachReadOnly(runner, device);
  await removeMount(runner, device);
}
