/**
 * All use of LVM. Begin with the class Lvm, which starts it: report.ts turns what it prints into the LvmState of state.ts,
 * commands.ts holds each command that writes, and tags.ts what is recorded on groups and volumes.
 */
import { realpath } from "node:fs/promises";
import type { Logger } from "../../../kube/log.ts";
import { ProgramError, type Programs, type RunOptions } from "../../programs.ts";
import { assertSharedLocks, imageSettings, lockDirectory, lockDirectoryIn, systemIdBesideHost } from "./beside-host.ts";
import type { LvmCommand } from "./commands.ts";
import { type DeviceAccess, filterSettings, type HostFilters, parseHostFilters } from "./device-filter.ts";
import { parseReport, reportArguments } from "./report.ts";
import type { LvmState } from "./state.ts";
import { SystemDirectory } from "./system-directory.ts";

/** By default LVM archives the whole metadata at each change for 30 days, which a busy group turns into gigabytes. */
const archiveSettings = ["backup/retain_min=100", "backup/retain_days=0"];

/** The node's lvm.conf may shape LVM's output for people. These give it the shape that we read. */
const outputSettings = [
  'log/prefix="  "',
  "log/command_names=0",
  "log/indent=1",
  "log/silent=0",
  "log/verbose=0",
  "log/report_command_log=0",
  'report/output_format="basic"',
  "report/binary_values_as_numeric=0",
  "report/buffered=1",
  "report/compact_output=0",
  'report/compact_output_cols=""',
  'report/list_item_separator=","',
  "report/mark_hidden_devices=1",
  'report/time_format="%s"',
  // The names that lsblk has.
  'devices/preferred_names=["^/dev/mapper/","^/dev/[^/]+$"]',
];

const behaviourSettings = [
  // It would switch our filter off. And its format differs between releases: a node that cannot read it does not boot.
  "devices/use_devicesfile=0",
  // Debian's default leaves the flag, and the pool then stays read-only however often it passes the check.
  'global/thin_check_options=["-q","--clear-needs-check-flag"]',
];

function systemIdSettings(systemId: string): string[] {
  return systemId
    ? ['global/system_id_source="lvmlocal"', `local/system_id="${systemId}"`]
    : ['global/system_id_source="none"'];
}

/** By default these lie in LVM_SYSTEM_DIR, and must not follow it to ours. `config` is what `lvmconfig` prints. */
function backupSettings(config: string): string[] {
  return (config.match(/^(backup|archive)_dir=.*$/gm) ?? []).map((setting) => `backup/${setting}`);
}

interface HostLvm {
  filters: HostFilters;
  /** False where the kernel has no device-mapper, or lvm.conf turns activation off. */
  canActivate: boolean;
  systemId: string;
  /** Those of every command. */
  settings: string[];
  /** Whether LVM can turn a group's autoactivation off, as it can from 2.03.12 on. */
  hasAutoactivation: boolean;
}

/** Starts LVM, always with the same view of the node's devices. */
export class Lvm {
  readonly host: HostLvm;
  readonly #programs: Programs;
  readonly #directory: SystemDirectory;
  #filterSettings: string[];

  private constructor(programs: Programs, host: HostLvm, directory: SystemDirectory) {
    this.#directory = directory;
    this.host = host;
    this.#programs = programs;
    this.#filterSettings = filterSettings(host.filters, { only: [], extra: [], excluded: [], files: [] });
  }

  static async open(programs: Programs, log: Logger, hostRoot?: string): Promise<Lvm> {
    const ask = (name: string, ...args: string[]): Promise<string> =>
      programs.run("lvm", [name, `--config=${outputSettings.join(" ")}`, ...args]);
    const [listing, version, identity] = await Promise.all([
      ask("lvmconfig", "--typeconfig=full", "devices", "global", "backup"),
      ask("version"),
      ask("systemid"),
    ]);
    const config = listing.replace(/^\s+/gm, "");
    if (hostRoot !== undefined) await assertSharedLocks(config, hostRoot);
    const besideHost = hostRoot === undefined ? undefined : await systemIdBesideHost(config, hostRoot);
    const canActivate = /^activation=1/m.test(config) && /Driver version/.test(version);
    const [paths, locks] =
      hostRoot === undefined ? [backupSettings(config), lockDirectoryIn(config)] : [imageSettings, lockDirectory];
    const host = {
      filters: parseHostFilters(config),
      canActivate,
      systemId: besideHost ?? /system ID: (\S+)/.exec(identity)?.[1] ?? "",
      settings: [...outputSettings, ...behaviourSettings, ...(canActivate ? [] : ["global/activation=0"]), ...paths],
      hasAutoactivation: !/LVM version:\s*2\.03\.(0\d|1[01])\b/.test(version),
    };
    return new Lvm(programs, host, new SystemDirectory(log, programs.env.LVM_SYSTEM_DIR || "/etc/lvm", locks));
  }

  /** Until the first call, LVM sees no device. */
  see(access: DeviceAccess): void {
    this.#filterSettings = filterSettings(this.host.filters, access);
  }

  async read(): Promise<LvmState> {
    const state = await this.#report();
    // LVM prefers a link such as /dev/xvdb to the disk's own name. A disk that goes by another name than lsblk's would
    // seem to be in no group, and could be wiped.
    for (const disk of [...state.groups.flatMap(({ disks }) => disks), ...state.looseDisks]) {
      if (disk.path !== "" && !disk.path.startsWith("/dev/mapper/"))
        disk.path = await realpath(disk.path).catch(() => disk.path);
    }
    return state;
  }

  async #report(): Promise<LvmState> {
    // Hints could hide a disk that has come back.
    const config = this.#config('devices/hints="none"', ...systemIdSettings(this.host.systemId));
    try {
      return parseReport(await this.#run(["fullreport", config, ...reportArguments]));
    } catch (error) {
      // LVM reports the groups that it can read, and then fails over the one that it cannot.
      if (!(error instanceof ProgramError) || !error.stdout.endsWith("\n  }\n")) throw error;
      return parseReport(error.stdout, error.message);
    }
  }

  /** Whether it fails or not, only the next `read` says what it did. */
  async write({ name, options, operands, systemId = this.host.systemId, settings = [] }: LvmCommand): Promise<void> {
    const known = options.filter((option) => this.host.hasAutoactivation || !option.startsWith("--setautoactivation"));
    const args = [
      name,
      this.#config(...archiveSettings, ...systemIdSettings(systemId), ...settings),
      ...known,
      "--",
      ...operands,
    ];
    await this.#run(args, { writes: true, mustFinish: true });
  }

  async #run(args: readonly string[], options: RunOptions = {}): Promise<string> {
    return this.#programs.run("lvm", args, { ...options, env: { LVM_SYSTEM_DIR: await this.#directory.current() } });
  }

  #config(...settings: string[]): string {
    return `--config=${[...this.#filterSettings, ...this.host.settings, ...settings].join(" ")}`;
  }
}
