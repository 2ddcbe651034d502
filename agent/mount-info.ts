import { readFile } from "node:fs/promises";

export interface MountInfo {
  /** `major:minor` of the filesystem. For a bound device node, that is the filesystem of /dev. */
  deviceNumber: string;
  /** What part of the filesystem is mounted. */
  root: string;
  mountPoint: string;
  /** Of this one mount. */
  flags: string[];
  fsType: string;
  /** Of the filesystem, wherever it is mounted. */
  fsOptions: string[];
}

/** For mount and umount: no helper programs, no bookkeeping outside the kernel, and paths taken as they are. */
export const plainMounting: readonly string[] = ["--internal-only", "--no-mtab", "--no-canonicalize"];

/** The kernel writes white space and backslashes in its mount tables as octal escapes. */
export function unescapeMountField(text: string): string {
  return text.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(Number.parseInt(octal, 8)));
}

export function parseMountInfo(text: string): MountInfo[] {
  const lines = text.split("\n").filter(Boolean);
  return lines.map((line) => {
    const fields = line.split(" ").map(unescapeMountField);
    const [deviceNumber = "", root = "", mountPoint = "", flags = ""] = fields.slice(2);
    const [fsType = "", , fsOptions = ""] = fields.slice(fields.indexOf("-", 6) + 1);
    return { deviceNumber, root, mountPoint, flags: flags.split(","), fsType, fsOptions: fsOptions.split(",") };
  });
}

/** The mounts that the agent sees, lower ones first. Reading them touches no disk, so it cannot hang on one. */
export async function readMountInfo(): Promise<MountInfo[]> {
  return parseMountInfo(await readFile("/proc/self/mountinfo", "utf8"));
}

/** `major:minor`, from the `rdev` of a device node. */
export function deviceNumberOf(rdev: bigint): string {
  return `${(rdev >> 8n) & 0xfffn}:${(rdev & 0xffn) | ((rdev >> 12n) & 0xfff00n)}`;
}
