import type { HeldVolume, Runner } from "../node-volumes.ts";
import { ProgramError } from "../programs.ts";
import type { FsType } from "./access.ts";

/** Checks of a filesystem that is not mounted. None makes a repair that needs a decision. */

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
 * As at a boot: e2fsck replays the journal, reads a filesystem through only if it has recorded errors or `force` is set,
 * and repairs only what has one right answer. If it cannot even open the filesystem, the kernel has the last word.
 */
async function checkExt4(runner: Runner, { devicePath }: HeldVolume, force: boolean): Promise<Verdict> {
  const code = await exitCodeOf(runner.run("e2fsck", ["-p", ...(force ? ["-f"] : []), devicePath], { writes: true }));
  if (code & e2fsck.uncorrected) return "damaged";
  return code & e2fsck.corrected ? "repaired" : "undamaged";
}

/** xfs_repair has no safe subset of its repairs, so it only looks. It misjudges a log that has not been replayed. */
async function checkXfs(runner: Runner, { devicePath }: HeldVolume): Promise<Verdict> {
  return (await exitCodeOf(runner.run("xfs_repair", ["-n", devicePath]))) === xfsCorrupt ? "damaged" : "undamaged";
}

export type Verdict = "undamaged" | "repaired" | "damaged";

export function checkFilesystem(runner: Runner, volume: HeldVolume, fsType: FsType, force: boolean): Promise<Verdict> {
  return fsType === "xfs" ? checkXfs(runner, volume) : checkExt4(runner, volume, force);
}
