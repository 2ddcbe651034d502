import { messageOf } from "../../kube/log.ts";
import type { FsType, HeldVolume, Runner } from "../node-volumes.ts";
import { ProgramError } from "../programs.ts";
import { CsiError } from "./csi-error.ts";
import type { Probe } from "./format-plan.ts";

/** The programs that examine, check and grow a filesystem. */

const headBytes = 4096;
/** Signatures lie within this distance of a device's start or end. */
const edgeBytes = 2n ** 20n;

/** Every read is made by a child process, which a dead disk can hold up without holding up the agent. */
async function probe(runner: Runner, { devicePath, sizeBytes }: HeldVolume): Promise<Probe> {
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

export function examine(runner: Runner, id: string, volume: HeldVolume): Promise<Probe> {
  return probe(runner, volume).catch((error: unknown) => {
    throw new CsiError("INTERNAL", `volume ${id} cannot be examined, and is left as it is: ${messageOf(error)}`);
  });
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

/** "unchecked" means that the program could not open the filesystem, or gave up. */
type Verdict = "undamaged" | "repaired" | "damaged" | "unchecked";

/** Bits of e2fsck's exit code. */
const e2fsck = { corrected: 1 | 2, uncorrected: 4 };
const xfsCorrupt = 1;

/** A check that was killed, or never began, says nothing of the filesystem, and throws. */
async function exitCodeOf(running: Promise<unknown>): Promise<number> {
  try {
    await running;
    return 0;
  } catch (error) {
    if (error instanceof ProgramError && error.exitCode !== null) return error.exitCode;
    throw error;
  }
}

/**
 * For a filesystem that is not mounted. It makes no repair that needs a decision.
 *
 * As at a boot, e2fsck replays the journal, reads a filesystem through only if it has recorded errors or `force` is
 * set, and repairs only what has one right answer. xfs_repair has no such safe subset, so it only looks. It misjudges
 * a log that has not been replayed.
 */
export async function check(
  runner: Runner,
  { devicePath }: HeldVolume,
  fsType: FsType,
  force: boolean,
): Promise<Verdict> {
  if (fsType === "xfs") {
    const code = await exitCodeOf(runner.run("xfs_repair", ["-n", devicePath]));
    if (code === 0) return "undamaged";
    return code === xfsCorrupt ? "damaged" : "unchecked";
  }
  const code = await exitCodeOf(runner.run("e2fsck", ["-p", ...(force ? ["-f"] : []), devicePath], { writes: true }));
  if (code & e2fsck.uncorrected) return "damaged";
  if (code & ~e2fsck.corrected) return "unchecked";
  return code === 0 ? "undamaged" : "repaired";
}
