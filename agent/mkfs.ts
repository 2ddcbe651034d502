/** Makes filesystems, for the CSI driver and for restores. */

import { release } from "node:os";
import type { FsType, Runner } from "./node-volumes.ts";

/** By the first kernel that mounts them. The profiles that xfsprogs ships for this are ones that its 6.1 cannot parse. */
const xfsFeatures = [
  { since: "5.10", off: ["-m", "bigtime=0,inobtcount=0"] },
  { since: "5.19", off: ["-i", "nrext64=0"] },
  { since: "6.10", off: ["-i", "exchange=0", "-n", "parent=0"] },
  { since: "6.13", off: ["-m", "metadir=0"] },
];

function hasReached(text: string, version: string): boolean {
  return (/\d+\.\d+/.exec(text)?.[0] ?? "").localeCompare(version, "en", { numeric: true }) >= 0;
}

/**
 * mkfs.xfs comes with the image, so its defaults may be too new for the node. These options turn off what the kernel
 * cannot mount. xfsprogs has the kernel's version numbers, and refuses an option from after its own time.
 */
export function xfsOptionsFor(kernel: string, mkfsVersion: string): string[] {
  return xfsFeatures
    .filter(({ since }) => !hasReached(kernel, since) && hasReached(mkfsVersion, since))
    .flatMap(({ off }) => off);
}

async function xfsOptions(runner: Runner): Promise<string[]> {
  return ["-f", "-K", ...xfsOptionsFor(release(), await runner.run("mkfs.xfs", ["-V"]))];
}

/** Both programs refuse a device that is mounted or being formatted. A discard would only cost time. */
export async function format(runner: Runner, { devicePath }: { devicePath: string }, fsType: FsType): Promise<void> {
  const options = fsType === "xfs" ? await xfsOptions(runner) : ["-m0", "-Enodiscard"];
  await runner.run(`mkfs.${fsType}`, ["-q", ...options, devicePath], { writes: true });
}
