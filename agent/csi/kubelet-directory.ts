import { realpath } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { csiDriverName } from "../../api/csi-names.ts";
import { sha256 } from "../../api/names.ts";
import { CsiError, required } from "./csi-error.ts";

/** Follows links in the part of the path that exists. */
async function resolveLinks(path: string): Promise<string> {
  return realpath(path).catch(async (error: NodeJS.ErrnoException) => {
    if (error.code !== "ENOENT") throw error;
    return join(await resolveLinks(dirname(path)), basename(path));
  });
}

/** The one tree in which the driver mounts, makes and removes anything. */
export class KubeletDirectory {
  readonly driverSocket: string;
  readonly registrationSocket: string;
  /** With links followed, as the mount table has it. */
  readonly #real: string;

  private constructor(given: string, real: string) {
    this.driverSocket = join(given, "plugins", csiDriverName, "csi.sock");
    this.registrationSocket = join(given, "plugins_registry", `${csiDriverName}-reg.sock`);
    this.#real = real;
  }

  static async open(path: string): Promise<KubeletDirectory> {
    const real = await realpath(path).catch((cause: NodeJS.ErrnoException) => {
      throw new Error(`--kubelet-directory ${path} cannot be opened: ${cause.code}`);
    });
    return new KubeletDirectory(path, real);
  }

  contains(realPath: string): boolean {
    return realPath.startsWith(`${this.#real}/`);
  }

  /** Checks a request's path, and gives it as the mount table would. Its last part may be a dead mount, so is not looked at. */
  async confine(path: string, field: string): Promise<string> {
    required(path, field);
    const isPlain = path.startsWith("/") && !/\0|\/\.\.(\/|$)/.test(path);
    const real = isPlain ? join(await resolveLinks(dirname(resolve(path))), basename(resolve(path))) : "";
    if (this.contains(real)) return real;
    throw new CsiError("INVALID_ARGUMENT", `${field} must be an absolute path inside ${this.#real}`);
  }

  /** Where the volume is mounted for a moment, to set flags or replay a log. No pod is served from there. */
  scratchPathOf(volumeId: string): string {
    return join(this.#real, "plugins", csiDriverName, sha256(volumeId));
  }

  /** A file that is there while the kubelet holds a volume to be staged which the driver has unstaged by itself. */
  withdrawalPathOf(volumeId: string): string {
    return `${this.scratchPathOf(volumeId)}.withdrawn`;
  }
}
