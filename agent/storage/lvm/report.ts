import { field } from "../../../api/json.ts";
import { MultiMap } from "../../../kube/multi-map.ts";
import { legName, noteMirrors, type RaidRow } from "./mirrors.ts";
import type { Disk, Extents, Group, LvmState, Volume } from "./state.ts";

const columns = {
  vg: "vg_uuid,vg_name,vg_systemid,vg_tags,vg_size,vg_free,vg_extent_size,vg_mda_size,vg_mda_free,lv_count,pv_count",
  pv: "pv_uuid,pv_name,pv_missing,pv_in_use,pv_size,dev_size,pe_start,pv_mda_count,pv_mda_size",
  lv: "lv_uuid,lv_name,lv_attr,lv_size,lv_tags,pool_lv,origin,lv_health_status,data_percent,metadata_percent,lv_metadata_size,lv_dm_path,lv_time,raid_sync_action,sync_percent,raid_mismatch_count",
  pvseg: "pv_uuid,lv_uuid,pvseg_start,pvseg_size,seg_start_pe",
  seg: "lv_uuid,thin_id,segtype,chunk_size",
};

/** One command reads each group under one lock, so its disks and volumes are of the same moment. */
export const reportArguments: string[] = [
  "--all",
  "--foreign",
  "--units=b",
  "--nosuffix",
  "--reportformat=json",
  ...Object.entries(columns).flatMap(([report, names]) => ["--configreport", report, "-o", names]),
];

class GarbledReport extends Error {
  override readonly name = "GarbledReport";

  constructor(problem: string) {
    super(`LVM's report is garbled: ${problem}`);
  }
}

function text(row: unknown, column: string): string {
  const value = field(row, column);
  if (typeof value !== "string") throw new GarbledReport(`a row lacks ${column}`);
  return value;
}

function integer(row: unknown, column: string): bigint {
  const value = text(row, column);
  if (!/^\d*$/.test(value)) throw new GarbledReport(`${column} is not a whole number`);
  return BigInt(value);
}

function percent(row: unknown, column: string): number {
  const value = Number(text(row, column).replace(",", "."));
  if (Number.isNaN(value)) throw new GarbledReport(`${column} is not a number`);
  return value;
}

function list(row: unknown, column: string): string[] {
  return text(row, column).split(",").filter(Boolean);
}

function rows(section: unknown, name: string): unknown[] {
  const value = field(section, name);
  if (!Array.isArray(value)) throw new GarbledReport(`it has no list named ${name}`);
  return value;
}

function diskOf(row: unknown): Disk {
  const name = text(row, "pv_name");
  return {
    uuid: text(row, "pv_uuid"),
    path: name.startsWith("/") ? name : "",
    missing: text(row, "pv_missing") !== "" || !name.startsWith("/"),
    inUse: text(row, "pv_in_use") !== "",
    sizeBytes: integer(row, "pv_size"),
    deviceBytes: integer(row, "dev_size"),
    dataOffset: integer(row, "pe_start"),
    trailerBytes: integer(row, "pv_mda_count") > 1n ? integer(row, "pv_mda_size") : 0n,
  };
}

interface Segment {
  type: string;
  thinId: string;
  chunkBytes: bigint;
}

const typeByLetter: Record<string, Volume["type"]> = {
  "-": "thick",
  o: "thick",
  r: "thick",
  s: "classic",
  V: "thin",
  t: "pool",
};

function volumeOf(row: unknown, segments: MultiMap<Segment>, extents: MultiMap<Extents>): Volume {
  const [uuid, name, attributes] = [text(row, "lv_uuid"), text(row, "lv_name"), text(row, "lv_attr")];
  if (uuid === "" || attributes.length < 10) throw new GarbledReport("a volume lacks its UUID or attributes");
  const state = attributes.charAt(4);
  const [{ thinId, chunkBytes } = { thinId: "", chunkBytes: 0n }] = segments.get(uuid);
  const health = "cC".includes(state) ? "needs_check" : text(row, "lv_health_status");
  return {
    uuid,
    name,
    type: name.startsWith("[") ? "part" : (typeByLetter[attributes.charAt(0)] ?? "other"),
    sizeBytes: integer(row, "lv_size"),
    // lvcreate copies a mirror's tags to its legs, where they then stay as they were.
    tags: legName.test(name) ? [] : list(row, "lv_tags"),
    pool: text(row, "pool_lv"),
    createdAt: Number(integer(row, "lv_time")),
    thinId,
    chunkBytes,
    linear: [...segments.get(uuid)].every(({ type }) => type === "linear"),
    origin: text(row, "origin"),
    active: !"-X".includes(state),
    suspended: "sSCMdi".includes(state),
    open: attributes.charAt(5) === "o",
    zeroes: attributes.charAt(7) === "z",
    contiguous: attributes.charAt(2).toLowerCase() === "c",
    hasThickSnapshots: attributes.startsWith("o"),
    overflowed: "IS".includes(state),
    partial: attributes.charAt(8) === "p",
    health: health === "partial" ? "" : health,
    dataPercent: percent(row, "data_percent"),
    metadataPercent: percent(row, "metadata_percent"),
    metadataBytes: integer(row, "lv_metadata_size"),
    devicePath: text(row, "lv_dm_path"),
    extents: [...extents.get(uuid)],
  };
}

function volumesOf(section: unknown): Volume[] {
  const segments = new MultiMap<Segment>();
  for (const row of rows(section, "seg"))
    segments.add(text(row, "lv_uuid"), {
      type: text(row, "segtype"),
      thinId: text(row, "thin_id"),
      chunkBytes: integer(row, "chunk_size"),
    });
  const extents = new MultiMap<Extents>();
  const placeOf = (row: unknown): number => Number(integer(row, "seg_start_pe"));
  for (const row of [...rows(section, "pvseg")].sort((left, right) => placeOf(left) - placeOf(right))) {
    const run = {
      diskUuid: text(row, "pv_uuid"),
      first: integer(row, "pvseg_start"),
      count: integer(row, "pvseg_size"),
    };
    extents.add(text(row, "lv_uuid"), run);
  }
  return rows(section, "lv").map((row) => volumeOf(row, segments, extents));
}

function addMirrors(group: Group, section: unknown): Group {
  const segments = rows(section, "seg").filter((row) => text(row, "segtype") === "raid1");
  if (segments.length === 0) return group;
  const uuids = new Set(segments.map((row) => text(row, "lv_uuid")));
  const [raids, imagesInSync] = [new Map<string, RaidRow>(), new Set<string>()];
  for (const row of rows(section, "lv")) {
    const uuid = text(row, "lv_uuid");
    if (text(row, "lv_attr").startsWith("i")) imagesInSync.add(uuid);
    if (!uuids.has(uuid)) continue;
    const mismatches = Number(integer(row, "raid_mismatch_count"));
    raids.set(uuid, { action: text(row, "raid_sync_action"), percent: percent(row, "sync_percent"), mismatches });
  }
  noteMirrors(group, raids, imagesInSync);
  return group;
}

function groupOf(section: unknown, row: unknown): Group {
  const volumes = volumesOf(section);
  const disks = rows(section, "pv").map(diskOf);
  // A row that went missing must not pass for a volume that did.
  const listed = volumes.filter(({ type }) => type !== "part").length;
  if (listed < integer(row, "lv_count") || disks.length < integer(row, "pv_count")) {
    throw new GarbledReport("it lists fewer volumes or disks than it counts");
  }
  // The area must hold the old and the new metadata at once, and LVM counts free space within one half.
  const usable = Number(integer(row, "vg_mda_size")) / 2;
  return {
    uuid: text(row, "vg_uuid"),
    name: text(row, "vg_name"),
    ambiguous: false,
    systemId: text(row, "vg_systemid"),
    tags: list(row, "vg_tags"),
    sizeBytes: integer(row, "vg_size"),
    freeBytes: integer(row, "vg_free"),
    extentBytes: integer(row, "vg_extent_size"),
    metadataPercent: usable > 0 ? Math.max(0, 100 - (100 * Number(integer(row, "vg_mda_free"))) / usable) : 0,
    disks,
    volumes,
  };
}

/** LVM prints advice in the middle of its JSON, and does not escape backslashes. */
function parseLeniently(output: string): unknown {
  const json = output
    .replace(/^[ \t]*[A-Za-z].*$/gm, "")
    .replace(/\\(["\\])?/g, (pair, next) => (next ? pair : "\\\\"));
  try {
    return JSON.parse(json);
  } catch {
    throw new GarbledReport("it is not JSON");
  }
}

/** The disks that are in no group have a section of their own, with no list of groups or volumes. */
function addSection(state: LvmState, section: unknown): void {
  const listed = (name: string): unknown[] => (field(section, name) === undefined ? [] : rows(section, name));
  const [row] = listed("vg");
  if (row !== undefined && text(row, "vg_name") !== "") state.groups.push(addMirrors(groupOf(section, row), section));
  else if (listed("lv").length > 0) throw new GarbledReport("it lists volumes without their group");
  else state.looseDisks.push(...rows(section, "pv").map(diskOf));
}

/** A command names a group, and is given its system ID. LVM then passes over those that have another. */
function isMistakenFor(other: Group, group: Group): boolean {
  return other !== group && other.name === group.name && ["", group.systemId].includes(other.systemId);
}

/**
 * Gives only groups that it can vouch for. A garbled one costs no other, and is noted as `unread`, as is the `complaint`
 * of a command that failed. A report that is garbled throughout throws: it means unknown, never empty.
 */
export function parseReport(output: string, complaint?: string): LvmState {
  const state: LvmState = { groups: [], looseDisks: [], unread: complaint };
  for (const section of rows(parseLeniently(output), "report")) {
    try {
      addSection(state, section);
    } catch (error) {
      if (!(error instanceof GarbledReport)) throw error;
      state.unread ??= error.message;
    }
  }
  const isGarbled = state.unread !== undefined && complaint === undefined;
  if (isGarbled && state.groups.length === 0) throw new Error(state.unread);
  for (const group of state.groups) group.ambiguous = state.groups.some((other) => isMistakenFor(other, group));
  return state;
}
