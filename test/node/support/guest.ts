import { readFileSync, writeFileSync } from "node:fs";
import { mkdir, realpath, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { Daemon } from "../../../cli/sandbox/daemon.ts";
import { atEnd, scratchDirectory } from "../../support/clean-up.ts";
import { Disk, type DiskSpec } from "./disk.ts";
import { showOnFailure } from "./failure-logs.ts";
import { cache, prepareHost } from "./host.ts";
import { buildInitramfs } from "./initramfs.ts";
import type { ExecOptions, StartOptions } from "./jobs.ts";
import { type Link, type MachineSpec, machineIn, relayAddress, startMachine } from "./machine.ts";

export const checkout = fileURLToPath(new URL("../../..", import.meta.url));

export interface GuestOptions {
  disks?: DiskSpec[];
  /** Ports of the host's 127.0.0.1, which the guest finds on its own 127.0.0.1. It reaches nothing else. */
  ports?: number[];
  /** Ports of the guest, which the host finds on its own 127.0.0.1. */
  servedPorts?: number[];
  /** Whether device-mapper's modules are loaded at boot. Default: true. */
  deviceMapper?: boolean;
  /** Whether udev runs. Default: false. */
  udev?: boolean;
  /** Default: 2048. */
  memoryMiB?: number;
  /** Added to the kernel's command line. */
  kernelOptions?: string[];
  /** A cable from its eth1 to another guest's. Default: none. */
  link?: Link;
  /** Whether it outlives this process, and comes up again when it reboots. Default: false. */
  lasting?: boolean;
}

export type Guest = ReturnType<typeof openGuest>;

const optionsFile = (dir: string) => join(dir, "guest.json");

async function prepareMachine(dir: string, options: GuestOptions): Promise<MachineSpec> {
  const { udev = false, deviceMapper = true, memoryMiB = 2048, servedPorts = [], kernelOptions = [] } = options;
  const { link, lasting = false } = options;
  const ports = [...new Set(options.ports)];
  const host = await prepareHost();
  const sharedDir = join(dir, "shared");
  const nodeDir = dirname(process.execPath);
  const needed = ["/dev/shm", tmpdir(), checkout, dirname(nodeDir), cache];
  const initramfs = await buildInitramfs(dir, host.kernel, {
    shared: sharedDir,
    host_directories: (await Promise.all(needed.map((path) => realpath(path)))).sort().join("\n"),
    module_root: await realpath(host.kernel.moduleRoot),
    path: `/run/guest/shells:/usr/sbin:/usr/bin:/sbin:/bin:${nodeDir}`,
    relay: relayAddress,
    ports: ports.join(" "),
    udev: String(udev),
    device_mapper: String(deviceMapper),
  });
  return { ...host, dir, sharedDir, initramfs, ports, servedPorts, memoryMiB, kernelOptions, link, lasting };
}

/** Makes a guest in `dir`, with its power off. */
export async function createGuest(dir: string, options: GuestOptions): Promise<Guest> {
  await mkdir(join(dir, "shared"), { recursive: true });
  writeFileSync(optionsFile(dir), JSON.stringify(options));
  return openGuest(dir);
}

/** All that is known of a guest is in its directory, so any process may open it, and several at once. */
export function openGuest(dir: string) {
  const options: GuestOptions = JSON.parse(readFileSync(optionsFile(dir), "utf8"));
  options.disks ??= [];
  const qemu = new Daemon(dir, "qemu");
  const sharedDir = join(dir, "shared");
  const handles = machineIn(qemu, { dir, sharedDir });
  const machine = () => (qemu.pid === undefined ? undefined : handles);
  const newDisk = (disk: DiskSpec, index: number) => new Disk(disk, { dir, index, machine });
  const disks = options.disks.map(newDisk);
  const { jobs } = handles;

  const guest = {
    disks,
    ports: options.ports ?? [],
    /** The same path on both sides, uncached and writable. Other host files must not change once the guest has looked. */
    sharedDir,
    /** By title, the logs whose ends are printed when a test fails. */
    logs: new Map([["the guest's console", () => qemu.log()]]),

    hasPower: () => qemu.pid !== undefined,
    /** The kernel's boot ID, or undefined while the guest is off, starting or shutting down. */
    bootID: () => jobs.bootID(),
    /** Runs a program as root, whatever its exit code. */
    exec: (argv: string[], given?: ExecOptions) => jobs.exec(argv, given),
    /** Runs a bash script, which ends at the first command that fails. */
    sh: (script: string, given?: ExecOptions) => guest.exec(["bash", "-euo", "pipefail", "-c", script], given),
    /** Gives the trimmed output of a script or a program, and throws if it fails. */
    async run(command: string | string[], given?: ExecOptions) {
      const isScript = typeof command === "string";
      const { code, stdout, stderr } = await (isScript ? guest.sh(command, given) : guest.exec(command, given));
      if (code !== 0) throw new Error(`${[command].flat().join(" ")}: exit code ${code}\n${stdout}${stderr}`);
      return stdout.trim();
    },
    /** Starts a program in the background. */
    start: (argv: string[], given?: StartOptions) => jobs.start(argv, given),

    /** Hot-plugs a new, blank disk. */
    async addDisk(given: DiskSpec = {}) {
      const disk = newDisk(given, disks.length);
      disks.push(disk);
      options.disks.push(given);
      writeFileSync(optionsFile(dir), JSON.stringify(options));
      await disk.plug();
      return disk;
    },
    /** Kills QEMU, so what the guest had not yet written to its disks is lost. */
    cutPower: () => qemu.kill(),
    /** Boots with the disks that are plugged in. No volume is active and no agent runs. */
    async boot(changes?: Pick<GuestOptions, "udev" | "deviceMapper">) {
      if (guest.hasPower()) throw new Error("the guest is already running");
      Object.assign(options, changes);
      const diskArguments = disks.flatMap((disk) => disk.qemuArguments());
      await startMachine(qemu, await prepareMachine(dir, options), diskArguments);
      await Promise.all(disks.filter((disk) => disk.plugged).map((disk) => disk.path()));
    },
    /** Ends the guest and removes its disks. */
    stop: async () => {
      await guest.cutPower();
      await rm(dir, { recursive: true, force: true });
    },
  };
  return guest;
}

/**
 * A node with a real kernel, which is stopped at the end of the run. It sees the host's files, but what it writes lasts
 * only on its disks and in `sharedDir`.
 */
export async function bootGuest(options: GuestOptions = {}): Promise<Guest> {
  const guest = await createGuest(await scratchDirectory(), options);
  const stopShowing = showOnFailure(guest.logs);
  const { stop } = guest;
  guest.stop = atEnd(() => {
    stopShowing();
    return stop();
  });
  await guest.boot().catch(async (error) => {
    await guest.stop();
    throw error;
  });
  return guest;
}
