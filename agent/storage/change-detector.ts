import { createHash } from "node:crypto";
import { constants } from "node:fs";
import { open } from "node:fs/promises";
import type { Scope } from "../../kube/scope.ts";
import { alignedBuffer } from "../aligned-buffer.ts";
import type { Programs } from "../programs.ts";
import { hasHoles } from "./devices/files.ts";
import { mapperNameOf, poolMapperNameOf } from "./devices/mapper.ts";
import { readTrimmed } from "./devices/sysfs.ts";
import { detachingLoops } from "./devices/tenant-volumes.ts";
import { type LvmState, poolsOf } from "./lvm/state.ts";

/** Covers the usual signatures, LVM's label, and its metadata header, which lies at 4 or 64 KiB. */
const headBytes = 68 * 1024;
const deadlineMs = 10_000;

/** The device-mapper names of what fills up as volumes are written: the pools that are in use, and classic snapshots. */
function fillingDevices({ groups }: LvmState): string[] {
  return groups.flatMap((group) => [
    ...poolsOf(group)
      .filter((pool) => pool.active && group.volumes.some((volume) => volume.pool === pool.name && volume.active))
      .map(poolMapperNameOf),
    ...group.volumes.filter(({ type, active }) => type === "classic" && active).map(mapperNameOf),
  ]);
}

/** Turns the used/total block counts in `dmsetup status` into whole percents, and drops the count that ends a snapshot's. */
function inPercents(status: string): string {
  return status.replace(/(\d+)\/(\d+)( \d+$)?/gm, (_, used, total) => String(Math.floor((100 * used) / total)));
}

/**
 * A cheap digest that changes whenever a scan would show something new, at a cost that does not grow with the number
 * of volumes. Every LVM command that changes a group rewrites the metadata header on its disks, and the kernel lists
 * every device that comes, goes or grows. The digest only ever prompts a scan: nothing is concluded from it.
 */
export class ChangeDetector {
  readonly #scope: Scope;
  readonly #programs: Programs;
  #buffer: Buffer | undefined;
  #disks: string[] = [];
  #filling: string[] = [];
  #hasMirrors = false;
  #files: readonly string[] = [];
  #reading: Promise<string> | undefined;

  constructor(scope: Scope, programs: Programs) {
    this.#scope = scope;
    this.#programs = programs;
  }

  watch(disks: readonly string[], state: LvmState, files: readonly string[]): void {
    this.#files = files;
    this.#disks = [...new Set(disks)].sort();
    this.#filling = fillingDevices(state);
    this.#hasMirrors = state.groups.some(({ volumes }) => volumes.some(({ raids, active }) => raids && active));
  }

  /** Undefined when a disk does not answer. Only one read is ever under way, so a dead disk ties up one thread. */
  read(): Promise<string | undefined> {
    if (this.#reading) return Promise.resolve(undefined);
    const reading = this.#digest();
    this.#reading = reading;
    return new Promise((resolve) => {
      const cancel = this.#scope.clock.after(deadlineMs, () => resolve(undefined));
      void reading.then((digest) => {
        this.#reading = undefined;
        cancel();
        resolve(digest);
      });
    });
  }

  async #digest(): Promise<string> {
    const partitions = await readTrimmed("/proc/partitions");
    const hash = createHash("sha1").update([partitions, ...(await detachingLoops(partitions))].join());
    for (const path of this.#files) hash.update(await hasHoles(path).then(String, () => "absent"));
    for (const path of this.#disks) hash.update(path).update(await this.#head(path).catch(() => "unreadable"));
    // No dmeventd tells of a leg that fails, or of the end of a rebuild.
    const mirrors = this.#hasMirrors ? [["--target=raid"]] : [];
    for (const which of [...this.#filling.map((name) => ["--", name]), ...mirrors]) {
      const status = this.#programs.run("dmsetup", ["status", "--noflush", ...which]);
      hash.update(await status.then(inPercents, () => "absent"));
    }
    return hash.digest("hex");
  }

  async #head(path: string): Promise<Buffer> {
    this.#buffer ??= alignedBuffer(headBytes);
    const handle = await open(path, constants.O_RDONLY | constants.O_DIRECT);
    try {
      return this.#buffer.subarray(0, (await handle.read(this.#buffer, 0, headBytes, 0)).bytesRead);
    } finally {
      await handle.close();
    }
  }
}
