import { ProgramError, type Programs } from "../../programs.ts";
import { assertSharedLocks, imageSettings, systemIdBesideHost } from "./beside-host.ts";
import type { LvmCommand } from "./commands.ts";
import {
  acceptsByName,
  type DeviceAccess,
  filterSettings,
  type HostFilters,
  parseHostFilters,
} from "./device-filter.ts";
import type { Inventory } from "./inventory.ts";
import { parseReport, reportArguments } from "./report.ts";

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

interface HostLvm {
  filters: HostFilters;
  canActivate: boolean;
  systemId: string;
  inImage: boolean;
}

function uuidsOf({ groups }: Inventory): string[] {
  return groups.flatMap((group) => [group, ...group.disks, ...group.volumes].map(({ uuid }) => uuid));
}

function reportWithAllOf(earlier: Inventory, output: string): Inventory | undefined {
  if (!output.endsWith("\n  }\n")) return undefined;
  try {
    const inventory = parseReport(output);
    if (earlier.unread !== undefined) return undefined;
    const present = new Set(uuidsOf(inventory));
    return uuidsOf(earlier).every((uuid) => present.has(uuid)) ? inventory : undefined;
  } catch {
    return undefined;
  }
}

/** Starts LVM, always with the same view of the node's devices. */
export class Lvm {
  /** False where the kernel has no device-mapper, or lvm.conf turns activation off. */
  readonly canActivate: boolean;
  readonly systemId: string;
  /** Whether `see` must be given the links to the devices. */
  readonly needsLinks: boolean;
  readonly #programs: Programs;
  readonly #host: HostFilters;
  readonly #fixedSettings: string[];
  #filterSettings: string[];

  private constructor(programs: Programs, { filters, canActivate, systemId, inImage }: HostLvm) {
    this.#programs = programs;
    this.#host = filters;
    this.canActivate = canActivate;
    this.systemId = systemId;
    this.needsLinks = acceptsByName(filters);
    this.#fixedSettings = [
      ...outputSettings,
      ...behaviourSettings,
      ...(canActivate ? [] : ["global/activation=0"]),
      ...(inImage ? imageSettings : []),
    ];
    this.#filterSettings = filterSettings(filters, { only: [], extra: [], excluded: [], files: [] });
  }

  static async open(programs: Programs, hostRoot?: string): Promise<Lvm> {
    const ask = (name: string, ...args: string[]): Promise<string> =>
      programs.run("lvm", [name, `--config=${outputSettings.join(" ")}`, ...args]);
    const [listing, version, identity] = await Promise.all([
      ask("lvmconfig", "--typeconfig=full", "devices", "global"),
      ask("version"),
      ask("systemid"),
    ]);
    const config = listing.replace(/^\s+/gm, "");
    if (hostRoot !== undefined) await assertSharedLocks(config, hostRoot);
    const besideHost = hostRoot === undefined ? undefined : await systemIdBesideHost(config, hostRoot);
    return new Lvm(programs, {
      filters: parseHostFilters(config),
      canActivate: /^activation=1/m.test(config) && /Driver version/.test(version),
      systemId: besideHost ?? /system ID: (\S+)/.exec(identity)?.[1] ?? "",
      inImage: hostRoot !== undefined,
    });
  }

  /** Until the first call, LVM sees no device. */
  see(access: DeviceAccess): void {
    this.#filterSettings = filterSettings(this.#host, access);
  }

  /**
   * A report that still shows all that the `earlier` one did is taken as soon as it is printed. That something is
   * absent is believed only from a command that ended well.
   */
  async read(earlier?: Inventory): Promise<Inventory> {
    let early: Inventory | undefined;
    const answered = (stdout: string): boolean => {
      early = earlier && reportWithAllOf(earlier, stdout);
      return early !== undefined;
    };
    // Hints could hide a disk that has come back.
    const config = this.#config('devices/hints="none"', ...systemIdSettings(this.systemId));
    try {
      const output = await this.#programs.run("lvm", ["fullreport", config, ...reportArguments], { answered });
      return early ?? parseReport(output);
    } catch (error) {
      // LVM reports the groups that it can read, and then fails over the one that it cannot.
      if (!(error instanceof ProgramError) || !error.stdout.endsWith("\n  }\n")) throw error;
      return parseReport(error.stdout, error.message);
    }
  }

  /** Whether it fails or not, only the next `read` says what it did. */
  async write({ name, options, operands, systemId = this.systemId }: LvmCommand): Promise<void> {
    const answered = (stdout: string): boolean => name === "lvcreate" && stdout.endsWith('" created.\n');
    const args = [name, this.#config(...archiveSettings, ...systemIdSettings(systemId)), ...options, "--", ...operands];
    await this.#programs.run("lvm", args, { writes: true, mustFinish: true, answered });
  }

  #config(...settings: string[]): string {
    return `--config=${[...this.#filterSettings, ...this.#fixedSettings, ...settings].join(" ")}`;
  }
}
