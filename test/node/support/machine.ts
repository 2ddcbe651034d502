import { rm } from "node:fs/promises";
import { waitFor } from "../../../cli/poll.ts";
import type { Daemon } from "../../../cli/sandbox/daemon.ts";
import { run } from "../../../cli/sandbox/run.ts";
import { type Host, hostProgram } from "./host.ts";
import { Jobs } from "./jobs.ts";
import { Monitor, monitorSocket } from "./monitor.ts";

/** Where, on QEMU's private network, the forwarded ports are. */
export const relayAddress = "10.0.2.100";
const guestAddress = "10.0.2.15";

const kernelOptions = [
  "console=ttyS0 quiet panic=-1 net.ifnames=0 mitigations=off cryptomgr.notests",
  // On a busy host the kernel's checks of its timer and its clock can fail by chance.
  "no_timer_check tsc=reliable",
  // QEMU keeps translated code by its address, so a program that loads where it did before starts three times as fast.
  "norandmaps",
];

export interface Link {
  /** The other guest's directory, from this one's. */
  peerDir: string;
  mac: string;
}

export interface MachineSpec extends Host {
  dir: string;
  sharedDir: string;
  initramfs: string;
  ports: number[];
  servedPorts: number[];
  memoryMiB: number;
  kernelOptions: string[];
  link: Link | undefined;
  lasting: boolean;
}

export interface Machine {
  jobs: Jobs;
  monitor: Monitor;
}

/** QEMU reads a single comma as the end of a value. */
function optionValue(text: string): string {
  return text.replaceAll(",", ",,");
}

/** Each frame is a datagram between two unix sockets, and is dropped while the other guest is off. */
function linkArguments({ peerDir, mac }: Link): string[] {
  const ends = `local.type=unix,local.path=link,remote.type=unix,remote.path=${optionValue(peerDir)}/link`;
  return ["-netdev", `dgram,id=link,${ends}`, "-device", `virtio-net-pci,netdev=link,mac=${mac},romfile=`];
}

function qemuArguments(spec: MachineSpec, pipe: string): string[] {
  const { kernel, accelerator, sharedDir, initramfs, ports, servedPorts, memoryMiB } = spec;
  const forwards = [
    ...ports.map((port) => `guestfwd=tcp:${relayAddress}:${port}-cmd:socat - TCP:127.0.0.1:${port},nodelay`),
    ...servedPorts.map((port) => `hostfwd=tcp:127.0.0.1:${port}-${guestAddress}:${port}`),
  ];
  const export9p = "security_model=none,multidevs=remap";
  return [
    ["-nodefaults", "-no-user-config", "-display", "none", "-m", String(memoryMiB)],
    spec.lasting ? [] : ["-no-reboot"],
    // This board hot-plugs PCI devices through ACPI, with none of the pauses of PCI Express.
    ["-machine", "pc", "-accel", accelerator],
    accelerator === "kvm" ? ["-cpu", "host", "-smp", "2"] : ["-cpu", "Nehalem,+rdrand", "-smp", "1"],
    ["-kernel", kernel.image, "-initrd", initramfs, "-serial", "stdio"],
    ["-append", [...kernelOptions, ...spec.kernelOptions].join(" ")],
    ["-virtfs", `local,path=/,mount_tag=host,readonly=on,${export9p}`],
    ["-virtfs", `local,path=${optionValue(sharedDir)},mount_tag=shared,${export9p}`],
    ["-netdev", ["user,id=net,restrict=on,ipv6=off", ...forwards.map(optionValue)].join(",")],
    ["-device", "virtio-net-pci,netdev=net,romfile="],
    spec.link ? linkArguments(spec.link) : [],
    ["-chardev", `pipe,id=jobs,path=${optionValue(pipe)}`],
    ["-chardev", `socket,id=monitor,path=${monitorSocket},server=on,wait=off`],
    ["-mon", "chardev=monitor,mode=control"],
    ["-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=jobs"],
  ].flat();
}

export function machineIn(daemon: Daemon, place: { dir: string; sharedDir: string }): Machine {
  return { jobs: new Jobs(daemon, place), monitor: new Monitor(daemon) };
}

/** Starts QEMU as `daemon`, whose log is then the guest's console, and returns when the guest takes commands. */
export async function startMachine(daemon: Daemon, spec: MachineSpec, diskArguments: string[]): Promise<void> {
  const { jobs } = machineIn(daemon, spec);
  for (const file of [jobs.pipe, jobs.bootFile]) await rm(file, { force: true });
  await run("mkfifo", ["--mode=600", jobs.pipe]);
  // With setpriv, QEMU ends with this process even if that is killed outright.
  const tie = spec.lasting ? [] : [hostProgram("setpriv"), "--pdeathsig", "KILL"];
  const [program, ...args] = [...tie, hostProgram("qemu-system-x86_64"), ...qemuArguments(spec, jobs.pipe)];
  try {
    await daemon.start({ program, args: [...args, ...diskArguments], cwd: spec.dir });
    const giveUp = () => daemon.assertRunning();
    await waitFor("the guest to boot", () => jobs.bootID(), { timeoutMs: 900_000, giveUp });
  } catch (error) {
    await daemon.kill();
    throw new Error(`the guest did not boot. Its console:\n${daemon.log()}`, { cause: error });
  }
}
