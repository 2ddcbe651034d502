import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import type { Programs } from "../programs.ts";
import { ChangeSignal } from "./change-signal.ts";
import { markBoundAsOpen } from "./devices/bound.ts";
import { type Device, describeDevices, diskOfPartition, isVisible, membershipOf } from "./devices/describe.ts";
import { type DeviceFile, listFiles } from "./devices/files.ts";
import { type KernelDevice, lsblkArguments, otherPathsOf, parseLsblk, withDescendants } from "./devices/lsblk.ts";
import { unmappedOn } from "./devices/mapper.ts";
import { addSignatures, addSysfsFacts, disksOfPartitions, linksTo, resolveDevices } from "./devices/probe.ts";
import { type Stacked, stackedOn } from "./devices/stacked.ts";
import { readTrimmed } from "./devices/sysfs.ts";
import type { DeviceAccess } from "./lvm/device-filter.ts";
import type { Group, Inventory } from "./lvm/inventory.ts";
import type { Lvm } from "./lvm/lvm.ts";
import { type Host, isManaged, otherNodeOf } from "./lvm/tags.ts";
import type { StorageOptions } from "./options.ts";

/** The node's storage at one moment. */
export interface View extends Inventory, Host {
  canActivate: boolean;
  /** Undefined when they could not be listed, and then `devicesProblem` says why. */
  devices: Device[] | undefined;
  devicesProblem?: string;
  files: DeviceFile[];
  /** The UUIDs of the active volumes, and parts of pools, that the kernel has not mapped onto their disks. */
  unmapped: ReadonlySet<string>;
  /** By the UUID of our volume, a tenant's own volumes that are active on it. */
  stacked: ReadonlyMap<string, Stacked>;
}

/** Catches what the change signal cannot see, such as a mount. */
const fullScanEveryMs = 60_000;

/** Reads the node's storage, and knows whether what it last read still holds. */
export class Scanner {
  readonly #scope: Scope;
  readonly #programs: Programs;
  readonly #options: StorageOptions & { nodeName: string };
  readonly #lvm: Lvm;
  readonly #signal: ChangeSignal;
  #last: { view: View; digest: string | undefined } | undefined;
  #fullScanDueAt = 0;

  constructor(scope: Scope, tools: { programs: Programs; lvm: Lvm }, options: StorageOptions & { nodeName: string }) {
    this.#scope = scope;
    this.#programs = tools.programs;
    this.#lvm = tools.lvm;
    this.#options = options;
    this.#signal = new ChangeSignal(scope, tools.programs);
  }

  get fullScanIsDue(): boolean {
    return this.#scope.clock.elapsed() >= this.#fullScanDueAt;
  }

  /** The last view, if there is no sign of a change since it was read. */
  async current(): Promise<View | undefined> {
    const last = this.#last;
    return last?.digest !== undefined && last.digest === (await this.#signal.read()) ? last.view : undefined;
  }

  /** Must be called before anything is written: what was read until now says nothing about the time after. */
  discard(): void {
    this.#last = undefined;
  }

  /** Reads only LVM. The devices are looked at again once things are quiet. */
  async readVolumes(before: View): Promise<View> {
    this.discard();
    const digest = await this.#signal.read();
    const inventory = await this.#lvm.read(before);
    const view = { ...before, ...inventory, ...(await this.#mappings(inventory)) };
    this.#fullScanDueAt = 0;
    this.#last = { view, digest };
    return view;
  }

  async scan(): Promise<View> {
    this.discard();
    // First, so that a change in the course of the scan prompts another.
    const digest = await this.#signal.read();
    const files = await listFiles(this.#programs, this.#options.fileDeviceDirectory);
    const given = await this.#access(files);
    const all = await this.#list(given).catch((error: unknown) => {
      // Only the list says what a flag or a rule covers. Without it LVM would miss a group, or see an excluded one.
      if (given.only || given.extra.length + given.excluded.length > 0 || this.#lvm.needsLinks) throw error;
      return messageOf(error);
    });
    const access = typeof all === "string" ? given : await this.#widen(given, all);
    this.#lvm.see(access);
    const inventory = await this.#lvm.read();
    const view: View = {
      ...inventory,
      ...(await this.#mappings(inventory)),
      ...(typeof all === "string"
        ? { devices: undefined, devicesProblem: all }
        : { devices: await this.#describe(all, access, inventory) }),
      nodeName: this.#options.nodeName,
      systemId: this.#lvm.systemId,
      canActivate: this.#lvm.canActivate,
      files,
    };
    const filePaths = files.map(({ path }) => path);
    this.#signal.watch(pathsToWatch(view), { ...inventory, groups: this.#ownGroups(inventory) }, filePaths);
    this.#fullScanDueAt = this.#scope.clock.elapsed() + fullScanEveryMs;
    this.#last = { view, digest };
    return view;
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
    const devices = [...all.values()].filter(({ type }) => type !== "lvm");
    const otherPaths = devices.flatMap((each) => (excluded.includes(each.kernelPath) ? otherPathsOf(each, all) : []));
    const pathsOf = (some: KernelDevice[]): string[] => some.map(({ kernelPath }) => kernelPath);
    return {
      only: only && withDescendants(only, all),
      extra: withDescendants(extra, all),
      excluded: withDescendants([...excluded, ...pathsOf(otherPaths)], all),
      files,
      links: this.#lvm.needsLinks && !only ? await linksTo(pathsOf(devices)) : undefined,
    };
  }

  async #describe(all: Map<string, KernelDevice>, access: DeviceAccess, inventory: Inventory): Promise<Device[]> {
    const isMember = (device: KernelDevice): boolean =>
      device.type !== "lvm" && Boolean(membershipOf(device, inventory)?.group);
    const shown = [...all.values()].filter((device) => isMember(device) || isVisible(device, { all, access }));
    // A partition is judged with its disk, and a disk with its partitions, even where those are not shown.
    const relatives = [...all.values()].flatMap((device) => {
      const disk = diskOfPartition(device, all);
      return disk && (shown.includes(device) || shown.includes(disk)) ? [disk, device] : [];
    });
    for (const device of new Set([...shown, ...relatives])) {
      await addSysfsFacts(device);
      // Only udev knows that a disk is one path of several.
      if (isMember(device) || device.fsType === "mpath_member" || access.excluded.includes(device.kernelPath)) continue;
      await addSignatures(this.#programs, device);
    }
    const { nodeName } = this.#options;
    const allowHotPlug = this.#options.hotPlug === "allow";
    const machineId = await readTrimmed("/etc/machine-id");
    return describeDevices({ nodeName, machineId, allowHotPlug, access, all, inventory });
  }

  #ownGroups({ groups }: Inventory): Group[] {
    return groups.filter((group) => isManaged(group) && !otherNodeOf(group, this.#options));
  }

  /** What the kernel knows of the volumes, and LVM does not. */
  async #mappings(inventory: Inventory): Promise<Pick<View, "unmapped" | "stacked">> {
    await markBoundAsOpen(inventory);
    const groups = this.#lvm.canActivate ? this.#ownGroups(inventory) : [];
    const unmapped = new Set<string>();
    for (const group of groups) {
      for (const disk of group.disks) for (const uuid of await unmappedOn(group, disk)) unmapped.add(uuid);
    }
    return { unmapped, stacked: await stackedOn(this.#programs, groups) };
  }
}

/** LVM's disks and the blank ones. The start of any other changes with the data on it. */
function pathsToWatch({ groups, looseDisks, devices = [] }: View): string[] {
  const disks = [...groups.flatMap((group) => group.disks), ...looseDisks];
  const blank = devices.filter(({ consumable }) => consumable.status === "True").map(({ status }) => status);
  return [...disks, ...blank].map(({ path }) => path).filter(Boolean);
}
