import { existsSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { waitFor } from "../../../cli/poll.ts";
import { run } from "../../../cli/sandbox/run.ts";
import type { Machine } from "./machine.ts";

export interface DiskSpec {
  /** Default: 1 GiB. The file is sparse, and a discard frees its blocks. */
  sizeBytes?: number;
  /** At most 20 characters. Default: none, but NVMe demands one and gets one. */
  serial?: string;
  /** Default: virtio. */
  bus?: "virtio" | "nvme";
}

/** The slots below it are the machine's own. */
const firstSlot = 8;

/** A disk keeps its PCI slot for life, by which it is found whatever the kernel calls it. */
export class Disk {
  /** The disk's content, on the host. */
  readonly file: string;
  readonly serial: string | undefined;
  readonly #bus: "virtio" | "nvme";
  readonly #id: string;
  readonly #slot: string;
  readonly #machine: () => Machine | undefined;
  /** It exists while the disk is out, so that every process knows. */
  readonly #pulledFile: string;

  constructor(spec: DiskSpec, place: { dir: string; index: number; machine: () => Machine | undefined }) {
    this.#id = `disk${place.index}`;
    this.#slot = (firstSlot + place.index).toString(16).padStart(2, "0");
    this.#machine = place.machine;
    this.#bus = spec.bus ?? "virtio";
    this.serial = spec.serial ?? (this.#bus === "nvme" ? this.#id : undefined);
    this.file = join(place.dir, `${this.#id}.img`);
    this.#pulledFile = join(place.dir, `${this.#id}.pulled`);
    if (existsSync(this.file)) return;
    writeFileSync(this.file, "");
    truncateSync(this.file, spec.sizeBytes ?? 2 ** 30);
  }

  get plugged(): boolean {
    return !existsSync(this.#pulledFile);
  }

  /** Its present name in the guest, such as /dev/vdb. */
  path(): Promise<string> {
    const names = this.#bus === "nvme" ? "nvme/*/nvme*n1" : "virtio*/block/*";
    const script = `set -- /sys/bus/pci/devices/0000:00:${this.#slot}.0/${names}; p=/dev/\${1##*/}; [ -b "$p" ] && echo "$p"`;
    const giveUp = () => {
      if (!this.plugged || !this.#machine()) throw new Error(`${this.#id} is not in a running guest`);
    };
    const find = async () => (await this.#machine().jobs.exec(["sh", "-c", script])).stdout.trim();
    return waitFor(`${this.#id} to appear`, find, { giveUp });
  }

  /** Takes it out, in use or not. While the power is off, this leaves it out of the next boot. */
  async pull(): Promise<void> {
    await this.#machine()?.monitor.unplug(this.#id);
    await this.#machine()?.monitor.send("blockdev-del", { "node-name": this.#id });
    writeFileSync(this.#pulledFile, "");
  }

  /** Puts it back. It gets a new name if a volume still holds the old one, or another disk has taken it. */
  async plug(): Promise<void> {
    const machine = this.#machine();
    await machine?.monitor.send("blockdev-add", this.#backend());
    await machine?.monitor.send("device_add", this.#device());
    rmSync(this.#pulledFile, { force: true });
    if (machine) await this.path();
  }

  /** Returns when the guest sees the new size. */
  async grow(sizeBytes: number): Promise<void> {
    if (sizeBytes <= statSync(this.file).size) throw new Error(`${this.#id} already has ${sizeBytes} bytes or more`);
    const machine = this.#machine();
    if (!machine || !this.plugged) return truncateSync(this.file, sizeBytes);
    if (this.#bus === "nvme") throw new Error("QEMU cannot grow an NVMe disk that is plugged in: pull it first");
    await machine.monitor.send("block_resize", { "node-name": this.#id, size: sizeBytes });
    const command = ["blockdev", "--getsize64", await this.path()];
    await waitFor(`${this.#id} to grow`, async () => Number((await machine.jobs.exec(command)).stdout) === sizeBytes);
  }

  /** Whether the text is anywhere on it, as the host sees it. */
  holds(text: string): Promise<boolean> {
    // With lines that end at a zero, grep passes over the file's holes.
    return run("grep", ["--quiet", "--null-data", "--text", "--fixed-strings", text, this.file], {
      timeoutMs: 180_000,
    }).then(
      () => true,
      (error) => (error.cause.code === 1 ? false : Promise.reject(error)),
    );
  }

  qemuArguments(): string[] {
    if (!this.plugged) return [];
    return ["-blockdev", JSON.stringify(this.#backend()), "-device", JSON.stringify(this.#device())];
  }

  #backend() {
    // What QEMU has written outlives QEMU in the host's page cache, so a flush would only cost time.
    const file = { driver: "file", filename: this.file, discard: "unmap", cache: { "no-flush": true } };
    return { driver: "raw", "node-name": this.#id, discard: "unmap", file };
  }

  #device() {
    const driver = this.#bus === "nvme" ? "nvme" : "virtio-blk-pci";
    return { driver, id: this.#id, drive: this.#id, addr: `${this.#slot}.0`, serial: this.serial };
  }
}
