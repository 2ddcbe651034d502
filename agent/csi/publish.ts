import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { basename, dirname } from "node:path";
import type { PublishRequest, UnpublishRequest } from "../../proto/generated/csi.ts";
import { readMountInfo } from "../mount-info.ts";
import type { HeldVolume } from "../node-volumes.ts";
import { accessOf, mountFlagsOf } from "./access.ts";
import { type Call, type Staging, termsOf, volumeNameOf } from "./call.ts";
import { CsiError } from "./csi-error.ts";
import { closeLuks, topOf } from "./luks-layer.ts";
import {
  attachReadOnly,
  makeMountPoint,
  mount,
  mountAt,
  mountsOf,
  readOnlyDevices,
  readOnlyNumbers,
  removeMount,
  type VolumeMount,
} from "./mounts.ts";
import { fenceRefusal, flagMismatch, kindMismatch, stageAnew, stagedAt, unstageAt } from "./stage.ts";

interface Publishing extends Omit<Staging, "path" | "mayFormat" | "secrets"> {
  staged: VolumeMount;
  target: string;
}

async function assertSame({ id, runner, volume, access, target }: Publishing, found: VolumeMount): Promise<void> {
  const isDirect = found.deviceNumber === volume.deviceNumber;
  if (!isDirect && !(await readOnlyNumbers(runner, volume.devicePath)).includes(found.deviceNumber))
    throw new CsiError("ALREADY_EXISTS", `${target} holds another volume`);
  const mismatch = kindMismatch(found, access) ?? flagMismatch(found, access);
  if (mismatch) throw new CsiError("ALREADY_EXISTS", `volume ${id} is already published ${mismatch}`);
  if (found.block && isDirect === access.readOnly)
    throw new CsiError("ALREADY_EXISTS", `volume ${id} is already published ${isDirect ? "writable" : "read-only"}`);
}

/**
 * Unstages a fenced volume that no pod has. The kubelet would not, for as long as a new pod waits for it on this node.
 * Nor does it stage the volume again when the fence is lifted, so a file tells `publish` to.
 */
async function withdraw(call: Call, id: string, volume: HeldVolume): Promise<void> {
  if (volume.fence === undefined) return;
  const [staged, ...others] = await mountsOf(call, await topOf(volume));
  if (!staged) return closeLuks(call, id);
  if (others.some(({ mountPoint }) => mountPoint !== staged.mountPoint)) return;
  await writeFile(call.directory.withdrawalPathOf(id), "", { mode: 0o600 });
  await unstageAt(call, id, staged.block ? dirname(staged.mountPoint) : staged.mountPoint);
  call.log.info({ volume: id }, "unstaged fenced volume");
}

async function assertUnshared({ id, runner, directory, volume, staged }: Publishing): Promise<void> {
  const mounts = (await readMountInfo()).filter(({ mountPoint }) => directory.contains(mountPoint));
  const readers = staged.block ? await readOnlyDevices(runner, volume.devicePath) : [];
  const own = mounts.findLast(({ mountPoint }) => mountPoint === staged.mountPoint);
  const roots = [own?.root, ...readers.map((loop) => `/${basename(loop)}`)];
  const other = mounts.find(
    ({ deviceNumber, root, mountPoint }) =>
      deviceNumber === own?.deviceNumber && roots.includes(root) && mountPoint !== own.mountPoint,
  );
  if (other) throw new CsiError("FAILED_PRECONDITION", `volume ${id} is for one pod, and is at ${other.mountPoint}`);
}

async function publishDevice({ runner, volume, access, target }: Publishing): Promise<void> {
  await makeMountPoint(target, "file");
  const source = access.readOnly ? await attachReadOnly(runner, volume.devicePath) : volume.devicePath;
  await mount(runner, ["--bind"], source, target);
}

/**
 * A new mount spreads from the agent's container to the host, but a later change to its flags does not. So the flags
 * are set on a mount in between, and the target has them from its first moment.
 */
async function publishFilesystem({ id, runner, directory, access, staged, target }: Publishing): Promise<void> {
  await makeMountPoint(target, "directory");
  const added = mountFlagsOf(access).filter((flag) => !staged.flags.includes(flag));
  if (added.length === 0) return mount(runner, ["--bind"], staged.mountPoint, target);
  const scratch = directory.scratchPathOf(id);
  await makeMountPoint(scratch, "directory");
  try {
    await mount(runner, ["--bind"], staged.mountPoint, scratch);
    await mount(runner, [`--options=remount,bind,${[...staged.flags, ...added].join(",")}`], "none", scratch);
    await mount(runner, ["--bind"], scratch, target);
  } finally {
    await removeMount(runner, scratch);
  }
}

async function publishStaged(publishing: Publishing): Promise<void> {
  const { id, access, staged, target, log } = publishing;
  const found = await mountAt(target);
  if (found) return assertSame(publishing, found);
  const isTooStrict = !staged.block && staged.flags.includes("ro") && !access.readOnly;
  const mismatch = kindMismatch(staged, access) ?? (isTooStrict ? "read-only" : undefined);
  if (mismatch) throw new CsiError("FAILED_PRECONDITION", `volume ${id} is staged ${mismatch}`);
  if (!access.shared) await assertUnshared(publishing);
  await (access.block ? publishDevice(publishing) : publishFilesystem(publishing));
  log.info({ target }, "published volume");
}

export async function publish(call: Call, request: PublishRequest): Promise<void> {
  const { directory, runner, volumes } = call;
  const { volumeId: id, stagingTargetPath } = request;
  const target = await directory.confine(request.targetPath, "target_path");
  const asked = accessOf(request.volumeCapability);
  const access = { ...asked, readOnly: asked.readOnly || request.readonly };
  if (!stagingTargetPath) throw new CsiError("FAILED_PRECONDITION", "staging_target_path is required");
  const stagingPath = await directory.confine(stagingTargetPath, "staging_target_path");
  await volumes.hold(volumeNameOf(request), async (held) => {
    if (held.fence !== undefined && !(await mountAt(target))) {
      await withdraw(call, id, held);
      throw fenceRefusal(id, held.fence);
    }
    if (existsSync(directory.withdrawalPathOf(id)) && !(await stagedAt(stagingPath)))
      await stageAnew({ ...call, id, volume: held, access: asked, path: stagingPath, ...termsOf(request) });
    const volume = await topOf(held);
    // Binding the bare directory would have the pod write to the node's own disk.
    const staged = await stagedAt(stagingPath);
    if (staged?.deviceNumber !== volume.deviceNumber)
      throw new CsiError("FAILED_PRECONDITION", `volume ${id} is not staged at ${stagingPath}`);
    await removeMount(runner, directory.scratchPathOf(id));
    await publishStaged({ ...call, id, volume, access, staged, target });
    await volume.recordPublished?.().catch((err: unknown) => call.log.warn({ err }, "cannot record the publishing"));
  });
}

export async function unpublish(call: Call, request: UnpublishRequest): Promise<void> {
  const { runner, directory, volumes, log } = call;
  const id = request.volumeId;
  const target = await directory.confine(request.targetPath, "target_path");
  // A killed agent may have left this one, and the kubelet does not unstage a volume that has another mount.
  await removeMount(runner, directory.scratchPathOf(id));
  await removeMount(runner, target);
  if (!volumes.isFenced(id)) return;
  await volumes
    .hold({ id }, (volume) => withdraw(call, id, volume))
    .catch((err: unknown) => log.warn({ err, volume: id }, "cannot unstage fenced volume"));
}
