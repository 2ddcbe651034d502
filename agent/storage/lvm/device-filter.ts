import { mappingPrefix } from "../../luks.ts";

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
  /** By kernel path, the links to each device that is no logical volume. Needed if the node `acceptsByName`. */
  links?: ReadonlyMap<string, readonly string[]>;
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

function isAccepting(rule: string): boolean {
  return rule.startsWith('"a');
}

export function acceptsByName({ filter, globalFilter }: HostFilters): boolean {
  return [...filter, ...globalFilter].some(isAccepting);
}

/** As LVM judges: each name by the first rule that matches it, and one accepted name outweighs all rejected ones. */
function passes(filter: readonly string[], names: readonly string[]): boolean {
  const patternOf = (rule: string): RegExp => new RegExp(rule.slice(3, -2).replace(/\\(["\\])/g, "$1"));
  const deciding = names.flatMap((name) => filter.find((rule) => patternOf(rule).test(name)) ?? []);
  return deciding.length === 0 || deciding.some(isAccepting);
}

export const mappingPaths = `/dev/mapper/${mappingPrefix}`;
const tenantPrefixes = ["/dev/loop", "/dev/rbd", "/dev/nbd", "/dev/drbd", mappingPaths];

/**
 * What is left of the node's rules after ours. One of them that accepts a link would undo our rejection of that device,
 * so such rules are applied here, and LVM is told only the kernel paths that come through.
 */
function hostRules({ filter, globalFilter }: HostFilters, { links = new Map() }: DeviceAccess): string[] {
  const hostLists = globalFilter.some((rule) => /^"r.\.\*\/?."$/.test(rule));
  const isListedTenant = (path: string): boolean =>
    hostLists && tenantPrefixes.some((prefix) => path.startsWith(prefix)) && passes(globalFilter, [path]);
  const passing = [...links].filter(([path, names]) => passes(filter, [path, ...names])).map(([path]) => path);
  return [
    ...rules("a", passing.filter(isListedTenant)),
    ...tenantPrefixes.map((prefix) => `"r|^${prefix}|"`),
    ...(filter.some(isAccepting) ? [...rules("a", passing), '"r|.*|"'] : filter),
  ];
}

/**
 * Settings that keep LVM from what tenants write. Their volumes reach the node as logical volumes, as the mappings of
 * encrypted ones, as network block devices, and as the loop devices that the kubelet puts over raw block volumes, and any
 * of them may hold a group with our name and tags. Such a device is seen only if the node's global_filter accepts its
 * kernel path and rejects the rest.
 */
export function filterSettings(host: HostFilters, access: DeviceAccess): string[] {
  const filter = [
    ...rules("r", access.excluded),
    ...rules("a", [...access.files, ...access.extra, ...(access.only ?? [])]),
    ...(access.only ? ['"r|.*|"'] : hostRules(host, access)),
  ];
  const globalFilter = [...rules("a", access.files), ...host.globalFilter];
  return [
    "devices/scan_lvs=0",
    `devices/filter=[${filter.join(",")}]`,
    ...(access.files.length > 0 ? [`devices/global_filter=[${globalFilter.join(",")}]`] : []),
  ];
}
