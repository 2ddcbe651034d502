import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import type { Programs } from "../programs.ts";
import { ChangeDetector } from "./change-detector.ts";
import { type Device, describeDevices, diskOfPartition, isVisible, membershipOf } from "./devices/devices.ts";
import { noteDrives } from "./devices/drives.ts";
import { type DeviceFile, listFiles } from "./devices/files.ts";
import { type KernelDevice, lsblkArguments, otherPathsOf, parseLsblk, withDescendants } from "./devices/lsblk.ts";
import { markBoundAsOpen, noteIdleMappings, unmappedOn } from "./devices/mapper.ts";
import { addSignatures, addSysfsFacts, disksOfPartitions, isGone, linksTo, resolveDevices } from "./devices/probe.ts";
import { readTrimmed } from "./devices/sysfs.ts";
import { type TenantVolumes, tenantVolumesByUuid } from "./devices/tenant-volumes.ts";
import { acceptsByName, type DeviceAccess, mappingPaths } from "./lvm/device-filter.ts";
import type { Lvm } from "./lvm/lvm.ts";
import type { Group, LvmState } from "./lvm/state.ts";
import { type Host, isManaged, otherNodeOf } from "./lvm/tags.ts";

export interface StorageOptions {
  /** The environment of lvm and the other programs. It carries PATH and LVM_SYSTEM_DIR. */
  storageEnv: NodeJS.ProcessEnv;
  /** In a container, where the node's root is mounted. */
  hostRoot?: string;
  /** Paths, with `*` in the last part. If given, the agent and its LVM commands see these devices and no others. */
  devices?: string[];
  /** Devices to see although their type or size would hide them. */
  extraDevices?: string[];
  excludeDevices?: string[];
  /** Whether removable and hot-plug disks are consumable. Default "refuse". */
  hotPlug?: "allow" | "refuse";
  /** Where the files of `fileDevices` may lie. Without it there are none. */
  fileDeviceDirectory?: string;
  /** The deadline of each command. Default 60 s. */
  lvmTimeoutMs?: number;
}

/** The node's storage at one moment. */
export interface Scan extends LvmState, Host {
  canActivate: boolean;
  bootId: string;
  /** Undefined when they could not be listed, and then `devicesProblem` says why. */
  devices: Device[] | undefined;
  devicesProblem?: string;
  files: DeviceFile[];
  /** The UUIDs of the active volumes, and parts of pools, that the kernel has not mapped onto their disks. */
  unmapped: ReadonlySet<string>;
  /** By the UUID of our volume, a tenant's own volumes that are active on it. */
  tenantVolumes: ReadonlyMap<string, TenantVolumes>;
}

/** Catches what the change detector cannot see, such as a mount. */
const fullScanEveryMs = 60_000;

/** Reads the node's storage, and knows whether what it last read still holds. */
export class Scanner {
  readonly #scope: Scope;
  readonly #programs: Programs;
  readonly #options: StorageOptions & { nodeName: string };
  readonly #lvm: Lvm;
  readonly #changes: ChangeDetector;
  #last: { scan: Scan; digest: string | undefined } | undefined;
  #fullScanDueAt = 0;

  constructor(scope: Scope, tools: { programs: Programs; lvm: Lvm }, options: StorageOptions & { nodeName: string }) {
    this.#scope = scope;
    this.#programs = tools.programs;
    this.#lvm = tools.lvm;
    this.#options = options;
    this.#changes = new ChangeDetector(scope, tools.programs);
  }

  get #needsLinks(): boolean {
    return acceptsByName(this.#lvm.host.filters);
  }

  get fullScanIsDue(): boolean {
    return this.#scope.clock.elapsed() >= this.#fullScanDueAt;
  }

  /** The last scan, if there is no sign of a change since it was read. */
  async current(): Promise<Scan | undefined> {
    const last = this.#last;
    return last?.digest !== undefined && last.digest === (await this.#changes.read()) ? last.scan : undefined;
  }

  /** Must be called before anything is written: what was read until now says nothing about the time after. */
  discard(): void {
    this.#last = undefined;
  }

  /** Reads only LVM. The devices are looked at again once things are quiet. */
  async readVolumes(before: Scan): Promise<Scan> {
    this.discard();
    const digest = await this.#changes.read();
    const state = await this.#lvm.read();
    const scan = { ...before, ...state, ...(await this.#mappings(state, before.files)) };
    this.#fullScanDueAt = 0;
    this.#last = { scan, digest };
    return scan;
  }

  async scan(): Promise<Scan> {
    this.discard();
    // First, so that a change in the course of the scan prompts another.
    const digest = await this.#changes.read();
    const files = await listFiles(this.#programs, this.#options.fileDeviceDirectory);
    const given = await this.#access(files);
    const all = await this.#list(given).catch((error: unknown) => {
      // Only the list says what a flag or a rule covers. Without it LVM would miss a group, or see an excluded one.
      if (given.only || given.extra.length + given.excluded.length > 0 || this.#needsLinks) throw error;
      return messageOf(error);
    });
    const access = typeof all === "string" ? given : await this.#widen(given, all);
    this.#lvm.see(access);
    const state = await this.#lvm.read();
    const scan: Scan = {
      ...state,
      ...(await this.#mappings(state, files)),
      ...(typeof all === "string"
        ? { devices: undefined, devicesProblem: all }
        : { devices: await this.#describe(all, access, state) }),
      nodeName: this.#options.nodeName,
      systemId: this.#lvm.host.systemId,
      canActivate: this.#lvm.host.canActivate,
      bootId: await readTrimmed("/proc/sys/kernel/random/boot_id"),
      files,
    };
    const filePaths = files.map(({ path }) => path);
    this.#changes.watch(pathsToWatch(scan), { ...state, groups: this.#ownGroups(state) }, filePaths);
    this.#fullScanDueAt = this.#scope.clock.elapsed() + fullScanEveryMs;
    this.#last = { scan, digest };
    return scan;
  }

  async #access(files: readonly DeviceFile[]): Promise<DeviceAccess> {
    const { devices, extraDevices, excludeDevices } = this.#options;
    return {
      only: devices && (await resolveDevices(devices)),
      extra: await resolveDevices(extraDevices),
      excluded: await resolveDevices(excludeDevices),
      files: files.map((file) => file.loopDevice).filter(Boolean),
    };
  }

  async #list({ only, extra }: DeviceAccess): Promise<Map<string, KernelDevice>> {
    const named = only ? [...only, ...extra] : [];
    if (only && named.length === 0) return new Map();
    const paths = [...named, ...(await disksOfPartitions(named))];
    return parseLsblk(await this.#programs.run("lsblk", [...lsblkArguments, "--", ...paths]));
  }

  /** A flag that names a disk covers its partitions and what is built on it, and an exclusion its other paths too. */
  async #widen({ only, extra, excluded, files }: DeviceAccess, all: Map<string, KernelDevice>): Promise<DeviceAccess> {
    const devices = [...all.values()].filter(({ type, path }) => type !== "lvm" && !path.startsWith(mappingPaths));
    const otherPaths = devices.flatMap((each) => (excluded.includes(each.kernelPath) ? otherPathsOf(each, all) : []));
    const pathsOf = (some: KernelDevice[]): string[] => some.map(({ kernelPath }) => kernelPath);
    return {
      only: only && withDescendants(only, all),
      extra: withDescendants(extra, all),
      excluded: withDescendants([...excluded, ...pathsOf(otherPaths)], all),
      files,
      links: this.#needsLinks && !only ? await linksTo(pathsOf(devices)) : undefined,
    };
  }

  async #describe(all: Map<string, KernelDevice>, access: DeviceAccess, state: LvmState): Promise<Device[]> {
    const isMember = (device: KernelDevice): boolean =>
      device.type !== "lvm" && Boolean(membershipOf(device, state)?.group);
    const shown = [...all.values()].filter((device) => isMember(device) || isVisible(device, { all, access }));
    // A partition is judged with its disk, and a disk with its partitions, even where those are not shown.
    const relatives = [...all.values()].flatMap((device) => {
      const disk = diskOfPartition(device, all);
      return disk && (shown.includes(device) || shown.includes(disk)) ? [disk, device] : [];
    });
    for (const device of new Set([...shown, ...relatives])) {
      await addSysfsFacts(device);
      if (isGone(device)) {
        all.delete(device.kernelPath);
        continue;
      }
      // Only udev knows that a disk is one path of several.
      if (isMember(device) || device.fsType === "mpath_member" || access.excluded.includes(device.kernelPath)) continue;
      await addSignatures(this.#programs, device);
    }
    const { nodeName } = this.#options;
    const allowHotPlug = this.#options.hotPlug === "allow";
    const machineId = await readTrimmed("/etc/machine-id");
    return describeDevices({ nodeName, machineId, allowHotPlug, access, all, state });
  }

  #ownGroups({ groups }: LvmState): Group[] {
    return groups.filter((group) => isManaged(group) && !otherNodeOf(group, this.#options));
  }

  /** What the kernel knows of the volumes, and LVM does not. */
  async #mappings(state: LvmState, files: readonly DeviceFile[]): Promise<Pick<Scan, "unmapped" | "tenantVolumes">> {
    await markBoundAsOpen(state);
    const groups = this.#lvm.host.canActivate ? this.#ownGroups(state) : [];
    await noteDrives(groups, files);
    await noteIdleMappings(groups);
    const unmapped = new Set<string>();
    for (const group of groups) {
      for (const disk of group.disks) for (const uuid of await unmappedOn(group, disk)) unmapped.add(uuid);
    }
    return { unmapped, tenantVolumes: await tenantVolumesByUuid(this.#programs, groups) };
  }
}

/** LVM's disks and the blank ones. The start of any other changes with the data on it. */
function pathsToWatch({ groups, looseDisks, devices = [] }: Scan): string[] {
  const disks = [...groups.flatMap((group) => group.disks), ...looseDisks];
  const blank = devices.filter(({ consumable }) => consumable.status === "True").map(({ status }) => status);
  return [...disks, ...blank].map(({ path }) => path).filter(Boolean);
}
