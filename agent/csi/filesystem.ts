import { readdir } from "node:fs/promises";
import { release } from "node:os";
import { join } from "node:path";
import type { HeldVolume, Runner } from "../node-volumes.ts";
import type { FsType } from "./access.ts";
import type { Probe } from "./format-plan.ts";

const headBytes = 4096;
/** Signatures lie within this distance of a device's start or end. */
const edgeBytes = 2n ** 20n;

/** xfsprogs ships the features that were the default when each long-term kernel came out. */
const xfsProfiles = "/usr/share/xfsprogs/mkfs";

/** Every read is made by a child process, which a dead disk can hold up without holding up the agent. */
export async function probe(runner: Runner, { devicePath, sizeBytes }: HeldVolume): Promise<Probe> {
  const listing = await runner.run("wipefs", ["--no-act", "--noheadings", "--output=TYPE", "--", devicePath]);
  const signatures = [...new Set(listing.split("\n").map((line) => line.trim()))].filter(Boolean);
  // wipefs takes a place that it cannot read for one that holds nothing.
  for (const offset of signatures.length > 0 ? [] : [0n, sizeBytes > edgeBytes ? sizeBytes - edgeBytes : 0n]) {
    const range = [`bs=${edgeBytes}`, "count=1", `skip=${offset}`, "iflag=skip_bytes,fullblock"];
    await runner.run("dd", [`if=${devicePath}`, "of=/dev/null", "status=none", ...range]);
  }
  const hex = await runner.run("od", ["-An", "-v", "-tx1", `-N${headBytes}`, "--", devicePath]);
  const head = Buffer.from(hex.replace(/\s/g, ""), "hex");
  if (head.length !== headBytes) throw new Error(`only ${head.length} bytes could be read from ${devicePath}`);
  return { signatures, head };
}

/** The newest profile that the kernel is not older than, or else the oldest. */
export function xfsProfileFor(kernel: string, files: readonly string[]): string | undefined {
  const versionOf = (text: string): string => /\d+\.\d+/.exec(text)?.[0] ?? "";
  const order = (left: string, right: string): number =>
    versionOf(left).localeCompare(versionOf(right), "en", { numeric: true });
  const profiles = files.filter((name) => /^lts_\d+\.\d+\.conf$/.test(name)).sort(order);
  return profiles.findLast((name) => order(name, kernel) <= 0) ?? profiles[0];
}

/** mkfs.xfs comes with the image, and its defaults may be too new for the node. One without profiles is old itself. */
async function xfsOptions(): Promise<string[]> {
  const profile = xfsProfileFor(release(), await readdir(xfsProfiles).catch(() => []));
  return ["-f", "-K", ...(profile ? ["-c", `options=${join(xfsProfiles, profile)}`] : [])];
}

/** Both programs refuse a device that is mounted or being formatted. A discard would only cost time. */
export async function format(runner: Runner, { devicePath }: HeldVolume, fsType: FsType): Promise<void> {
  const options = fsType === "xfs" ? await xfsOptions() : ["-m0", "-Enodiscard"];
  await runner.run(`mkfs.${fsType}`, ["-q", ...options, devicePath], { writes: true });
}

/** Grows a mounted filesystem to its device's size. Both programs do nothing if it has that already. */
export async function grow(
  runner: Runner,
  { devicePath }: HeldVolume,
  { fsType, mountPoint }: { fsType: string; mountPoint: string },
): Promise<void> {
  if (fsType === "xfs") await runner.run("xfs_growfs", ["-d", mountPoint], { writes: true });
  else await runner.run("resize2fs", [devicePath], { writes: true });
}
