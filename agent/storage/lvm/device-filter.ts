/** The rules in the node's own lvm.conf, each with its quotes. */
export interface HostFilters {
  filter: string[];
  globalFilter: string[];
}

/** Kernel paths, as the agent's flags and files resolve at the moment. */
export interface DeviceAccess {
  /** If set, nothing else is seen. */
  only: string[] | undefined;
  extra: string[];
  excluded: string[];
  /** The loop devices of our own files. */
  files: string[];
}

/** Reads what `lvmconfig` prints. A rule that accepts all is dropped: it would let a rejected device in by a symlink. */
export function parseHostFilters(config: string): HostFilters {
  const rulesOf = (key: string): string[] => {
    const line = new RegExp(`^\\s*${key}=(.*)$`, "m").exec(config)?.[1] ?? "";
    return (line.match(/"(?:[^"\\]|\\.)*"/g) ?? []).filter((rule) => !/^"a.\.\*\/?."$/.test(rule));
  };
  return { filter: rulesOf("filter"), globalFilter: rulesOf("global_filter") };
}

function rules(verdict: "a" | "r", paths: readonly string[]): string[] {
  return paths.map((path) => `"${verdict}|^${path.replace(/[^\w/-]/g, ".")}$|"`);
}

/**
 * Settings that keep LVM from what tenants write. Their volumes reach the node as logical volumes, as network block
 * devices, and as the loop devices that the kubelet puts over raw block volumes, and any of them may hold a group with
 * our name and tags. Where the node's global_filter lists what to accept and rejects the rest, it is trusted.
 */
export function filterSettings(host: HostFilters, access: DeviceAccess): string[] {
  const hostLists = host.globalFilter.some((rule) => /^"r.\.\*\/?."$/.test(rule));
  const tenants = hostLists ? [] : ["loop", "rbd", "nbd", "drbd"].map((prefix) => `"r|^/dev/${prefix}|"`);
  const filter = [
    ...rules("r", access.excluded),
    ...rules(
      "a",
      [...access.files, ...access.extra, ...(access.only ?? [])].filter((path) => !access.excluded.includes(path)),
    ),
    ...(access.only ? ['"r|.*|"'] : [...tenants, ...host.filter]),
  ];
  const globalFilter = [...rules("a", access.files), ...host.globalFilter];
  return [
    "devices/scan_lvs=0",
    ...(filter.length > 0 ? [`devices/filter=[${filter.join(",")}]`] : []),
    ...(access.files.length > 0 ? [`devices/global_filter=[${globalFilter.join(",")}]`] : []),
  ];
}
