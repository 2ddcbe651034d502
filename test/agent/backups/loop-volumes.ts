import { existsSync } from "node:fs";
import { link, mkdir, readFile, rename, rm, stat, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { VolumeError } from "../../../agent/node-volumes.ts";
import { loopDevicesUnder, makeNextDeviceNode, releaseLoopDevices } from "../../../cli/sandbox/loop-devices.ts";
import { run } from "../../../cli/sandbox/run.ts";

async function attach(file: string, attempts = 10): Promise<string> {
  try {
    await makeNextDeviceNode();
    return (await run("losetup", ["--find", "--show", file])).trim();
  } catch (error) {
    // Another process can take the free device first.
    if (attempts === 1) throw error;
    return attach(file, attempts - 1);
  }
}

const mkfs = { ext4: ["-q", "-F", "-m0", "-Enodiscard"], xfs: ["-q", "-f", "-K"] };

/**
 * Storage's side of VolumeData for a machine without device-mapper. A volume is a file, and a lent device is a loop
 * device on it. No test writes to a volume while it is cut, so a snapshot is the file itself.
 */
export class LoopVolumes {
  readonly dir: string;
  /** By volume: what `assertWhole` throws. */
  readonly lost = new Map<string, VolumeError>();
  /** By volume, of the devices that are lent now. */
  readonly lent = new Map<string, { devicePath: string; recall(reason: VolumeError): void }>();
  /** By volume: changes to what a cut gives. */
  readonly faults = new Map<string, object>();
  cuts = 0;

  constructor(dir: string) {
    this.dir = dir;
  }

  fileOf(id: string) {
    return join(this.dir, `${id}.img`);
  }

  async factsOf(id: string) {
    if (!existsSync(this.fileOf(id))) throw new VolumeError("NotFound", `volume ${id} is not on this node`);
    return JSON.parse(await readFile(join(this.dir, `${id}.json`), "utf8"));
  }

  /** After an interrupted run's clean-up, that number may be another's. */
  async #detach(device: string) {
    if ((await loopDevicesUnder(this.dir)).includes(device)) await run("losetup", ["--detach", device]);
  }

  #record(id: string, facts: object) {
    return writeFile(join(this.dir, `${id}.json`), JSON.stringify(facts));
  }

  async make(id: string, sizeBytes: number, facts: { content?: string; incomplete?: boolean; thin?: boolean } = {}) {
    await this.#record(id, facts);
    // It is there only once it has its size.
    const draft = `${this.fileOf(id)}.new`;
    await writeFile(draft, "");
    await truncate(draft, sizeBytes);
    await rename(draft, this.fileOf(id));
    if (facts.content in mkfs) await run(`mkfs.${facts.content}`, [...mkfs[facts.content], this.fileOf(id)]);
    return id;
  }

  /** Runs a shell script that has the volume's device in $0. */
  async onDevice(id: string, script: string) {
    const device = await attach(this.fileOf(id));
    return run("bash", ["-ec", script, device], { timeoutMs: 600_000 }).finally(() => this.#detach(device));
  }

  /**
   * Runs a shell script in the volume's filesystem, as a pod would. Removing the mount point also ends the mount's copy
   * in any namespace that another process has made meanwhile, which would keep the last writes from the file.
   */
  async inside(id: string, script: string) {
    const directory = join(this.dir, `${id}.pod`);
    await mkdir(directory, { recursive: true });
    return this.onDevice(
      id,
      `mount "$0" ${directory}; trap 'cd /; umount ${directory}; rmdir ${directory}' EXIT; cd ${directory}; ${script}`,
    );
  }

  /** As storage does when the agent starts. */
  async sweep() {
    await releaseLoopDevices(join(this.dir, "lent"));
    await rm(join(this.dir, "lent"), { recursive: true, force: true });
  }

  async #lend(scope, id: string) {
    const facts = await this.factsOf(id);
    const file = join(this.dir, "lent", id);
    await mkdir(join(this.dir, "lent"), { recursive: true });
    await link(this.fileOf(id), file);
    const devicePath = await attach(file);
    const recall = new AbortController();
    this.lent.set(id, { devicePath, recall: (reason) => recall.abort(reason) });
    let mountPoint: string | undefined;
    let released: Promise<void> | undefined;
    const giveBack = async () => {
      if (mountPoint) await run("umount", [mountPoint]);
      await this.#detach(devicePath);
      await rm(file);
      this.lent.delete(id);
    };
    const release = () => (released ??= giveBack());
    scope.defer(release);
    return {
      ...facts,
      volume: { id, uuid: id },
      devicePath,
      thin: facts.thin ? { zeroes: true } : undefined,
      sizeBytes: BigInt((await stat(file)).size),
      signal: recall.signal,
      release,
      assertWhole: async () => {
        if (this.lost.has(id)) throw this.lost.get(id);
      },
      mount: async (directory: string, fsType: string, mode = "ro") => {
        await mkdir(directory);
        await run("mount", ["-t", fsType, "-o", fsType === "xfs" ? `${mode},nouuid` : mode, devicePath, directory]);
        mountPoint = directory;
      },
    };
  }

  async cut(scope, names) {
    this.cuts++;
    const [cutAt, snapshots] = [new Date(), []];
    for (const { id } of names) snapshots.push({ ...(await this.#lend(scope, id)), cutAt, ...this.faults.get(id) });
    return snapshots;
  }

  async fill(scope, { id }) {
    if (!(await this.factsOf(id)).incomplete) throw new VolumeError("Complete", `volume ${id} is complete`);
    const device = await this.#lend(scope, id);
    const blank = () => (device.thin ? run("blkdiscard", ["--force", device.devicePath]) : undefined);
    return {
      ...device,
      blank,
      makeFilesystem: async (directory: string, fsType: string) => {
        await blank();
        await run(`mkfs.${fsType}`, [...mkfs[fsType], device.devicePath]);
        await device.mount(directory, fsType, "rw");
      },
      finish: async ({ content }) => {
        await device.release();
        await this.#record(id, { thin: Boolean(device.thin), content: content === "none" ? undefined : content });
      },
    };
  }
}
