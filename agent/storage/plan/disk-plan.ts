import { join, resolve } from "node:path";
import { labelValueFor } from "../../../api/names.ts";
import { parseQuantity } from "../../../api/quantity.ts";
import { someOf } from "../../../api/wording.ts";
import type { GroupSpec, GroupSpecFileDevice } from "../../../proto/generated/agent.ts";
import type { Device } from "../devices/devices.ts";
import { type DeviceFile, fileNameFor } from "../devices/files.ts";
import type { LvmCommand } from "../lvm/commands.ts";
import type { Group } from "../lvm/state.ts";
import type { Scan } from "../scanner.ts";
import {
  type AppliedReason,
  exclusive,
  type GroupItem,
  type Operation,
  operationOf,
  type PlanInput,
} from "./decision.ts";

/** One part of a group's spec that is not so yet: an operation towards it, or the reason why there is none. */
export interface Drift {
  reason: AppliedReason;
  message: string;
  operation?: Operation<AppliedReason>;
}

interface DiskChoice {
  /** Blank devices for the group to take. */
  paths: string[];
  drifts: Drift[];
  /** Devices that a broad selector matches and that are left alone, with the reason. */
  skipped: string[];
}

export function filesOf(item: GroupItem, { scan }: PlanInput): DeviceFile[] {
  return scan.files.filter((file) => file.group === labelValueFor(item.name));
}

export function liesOnFiles({ disks }: Group, { files }: Scan): boolean {
  return files.some(({ loopDevice }) => disks.some(({ path }) => path !== "" && path === loopDevice));
}

function refusalOf({ name, consumable }: Device, { contestedDevices }: GroupSpec): string | undefined {
  if (consumable.status !== "True") return consumable.message;
  return contestedDevices.includes(name)
    ? "another node sees the same disk, and a group there is taking it"
    : undefined;
}

function chooseDevices(spec: GroupSpec, group: Group | undefined, { scan }: PlanInput): DiskChoice {
  const { selectedDevices, namedDevices } = spec;
  if (!scan.devices) {
    const unknown: Drift = { reason: "ScanFailed", message: `the node's devices are unknown: ${scan.devicesProblem}` };
    return { paths: [], skipped: [], drifts: selectedDevices.length > 0 ? [unknown] : [] };
  }
  const selected = scan.devices.filter(
    ({ name, status }) => selectedDevices.includes(name) && status.vgUuid !== group?.uuid,
  );
  const refused = selected.filter((device) => refusalOf(device, spec) !== undefined);
  const skipped = refused.map((device) => `${device.status.path} (${device.name}): ${refusalOf(device, spec)}`);
  const absent = namedDevices.filter((name) => !scan.devices?.some((device) => device.name === name));
  const drifts: Drift[] = [];
  if (absent.length > 0) {
    drifts.push({
      reason: "BlockDeviceNotFound",
      message: `spec.blockDeviceSelector names ${someOf(absent, 5)}, which the node lacks`,
    });
  }
  if (refused.some(({ name }) => namedDevices.includes(name))) {
    drifts.push({ reason: "ValidationFailed", message: `spec.blockDeviceSelector: refused ${someOf(skipped)}` });
  }
  return {
    paths: selected.filter((device) => !refused.includes(device)).map(({ status }) => status.path),
    drifts,
    skipped,
  };
}

function fileDrift(item: GroupItem, wanted: GroupSpecFileDevice, input: PlanInput): Drift | undefined {
  const { fileDeviceDirectory: base } = input;
  const field = `spec.fileDevices[${wanted.name}]`;
  const directory = resolve(wanted.directory || (base ?? "/"));
  if (
    base === undefined ||
    !`${directory}/`.startsWith(`${resolve(base)}/`) ||
    !/^[a-z0-9-]{1,63}$/.test(wanted.name)
  ) {
    const message = `${field} must have a plain name and lie under the agent's --file-device-directory (${base ?? "not set"})`;
    return { reason: "ValidationFailed", message };
  }
  const file = filesOf(item, input).find(({ name }) => name === wanted.name);
  return fileSizeDrift(field, parseQuantity(wanted.size), file ?? join(directory, fileNameFor(item.name, wanted.name)));
}

function fileSizeDrift(field: string, sizeBytes: bigint, file: DeviceFile | string): Drift | undefined {
  if (typeof file === "string" || file.sizeBytes < sizeBytes) {
    const [path, failure] =
      typeof file === "string"
        ? ([file, "FileDeviceNotApplied"] as const)
        : ([file.path, "FileDeviceGrowFailed"] as const);
    const operation = operationOf(failure, { type: "allocateFile", path, sizeBytes });
    return { reason: "Updating", message: `allocating ${path}`, operation };
  }
  if (file.sizeBytes > sizeBytes) return { reason: "FileDeviceDrift", message: `${field}.size: a file never shrinks` };
  if (file.loopDevice) return undefined;
  const operation = operationOf("FileDeviceNotApplied", { type: "attachFile", file });
  return { reason: "Updating", message: `attaching ${file.path}`, operation };
}

/** LVM refuses disks of two logical block sizes in one group, but only after it has labelled them. */
function withOneSectorSize(choice: DiskChoice, group: Group | undefined, { devices = [] }: Scan): DiskChoice {
  // A file's loop device is no BlockDevice.
  const sizeOf = (path: string): number => devices.find(({ status }) => status.path === path)?.sectorBytes ?? 512;
  const first = group?.disks.find(({ path }) => path !== "")?.path ?? choice.paths[0];
  if (first === undefined) return choice;
  const odd = choice.paths.filter((path) => sizeOf(path) !== sizeOf(first));
  if (odd.length === 0) return choice;
  const sizes = `${first} has sectors of ${sizeOf(first)} bytes, and ${someOf(odd.map((path) => `${path} of ${sizeOf(path)}`))}`;
  const message = `the disks of a group must have one sector size, but ${sizes}; select only disks of one size`;
  const paths = choice.paths.filter((path) => !odd.includes(path));
  return { ...choice, paths, drifts: [...choice.drifts, { reason: "ValidationFailed", message }] };
}

/** The devices and files that the spec asks for and the group does not have. A member is never dropped. */
export function chooseDisks(item: GroupItem, spec: GroupSpec, group: Group | undefined, input: PlanInput): DiskChoice {
  const choice = chooseDevices(spec, group, input);
  choice.drifts.push(...spec.fileDevices.flatMap((wanted) => fileDrift(item, wanted, input) ?? []));
  for (const { name, loopDevice } of filesOf(item, input)) {
    const member = group?.disks.some(({ path }) => path === loopDevice);
    const wanted = spec.fileDevices.some((each) => each.name === name);
    if (wanted && loopDevice && !member) choice.paths.push(loopDevice);
    if (member && !wanted) {
      choice.drifts.push({
        reason: "FileDeviceDrift",
        message: `spec.fileDevices lacks ${name}, which stays in the group`,
      });
    }
  }
  return withOneSectorSize(choice, group, input.scan);
}

/** `command` labels the disks, each of which is looked at once more just before. */
export function takeDisks(failure: AppliedReason, paths: string[], command: LvmCommand): Operation<AppliedReason> {
  const checks = paths.map((path) => ({ type: "assertBlank" as const, path }));
  return { ...operationOf(failure, ...checks, command), reservations: paths.map(exclusive) };
}
