import type { Command, Option } from "commander";
import { defaultLimits, type LimitOptions } from "../agent/backups/limits.ts";
import { formatQuantity, parseQuantity } from "../api/quantity.ts";
import { flag, integerBetween, parsedBy } from "./flags.ts";

export interface BackupFlags {
  backupBandwidth: number;
  restoreBandwidth: number;
  backupMemory: number;
}

function atLeast(least: string, text: string): number {
  if (parseQuantity(text) < parseQuantity(least)) throw new RangeError(`It must be at least ${least}.`);
  return Number(parseQuantity(text));
}

function sizeFlag(name: string, description: string, usual: number, parse: (text: string) => number): Option {
  return flag(`--${name} <size>`, description)
    .argParser(parsedBy(parse))
    .default(usual, formatQuantity(BigInt(usual)));
}

export function addBackupFlags(command: Command): Command {
  const { backupJobs, backupBytesPerSecond, restoreBytesPerSecond, backupMemoryBytes } = defaultLimits;
  const rate = (text: string): number => (text === "off" ? Number.POSITIVE_INFINITY : atLeast("64Ki", text));
  return command
    .addOption(
      flag("--backup-jobs <count>", "how many backups run at once, and how many restores")
        .argParser(integerBetween(1, 32))
        .default(backupJobs),
    )
    .addOption(sizeFlag("backup-bandwidth", "bytes a second for all backups, or off", backupBytesPerSecond, rate))
    .addOption(sizeFlag("restore-bandwidth", "bytes a second for all restores, or off", restoreBytesPerSecond, rate))
    .addOption(
      sizeFlag("backup-memory", "the most for each restic", backupMemoryBytes, (text) => atLeast("256Mi", text)),
    );
}

export function backupOptionsOf(flags: BackupFlags): Partial<LimitOptions> {
  return {
    backupBytesPerSecond: flags.backupBandwidth,
    restoreBytesPerSecond: flags.restoreBandwidth,
    backupMemoryBytes: flags.backupMemory,
  };
}
