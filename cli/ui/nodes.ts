import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { LvmLogicalVolumeSnapshot } from "../../api/kinds/lvm-logical-volume-snapshot.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import { labelValueFor } from "../../api/names.ts";
import { bytesOrZero } from "../../api/quantity.ts";
import { deviceConditions } from "../../api/reasons/storage.ts";
import { blockDevices, lvmLogicalVolumeSnapshots, lvmLogicalVolumes, lvmVolumeGroups } from "../../api/resources.ts";
import { groupOfSnapshot, storageAnnotations } from "../../api/storage-names.ts";
import { fillOf, percentOf, totalOf } from "../../diagnosis/capacity.ts";
import { lossOf } from "../../diagnosis/protection.ts";
import { worstOf } from "../../diagnosis/standing.ts";
import type { Volume } from "../../proto/generated/status.ts";
import type { Block, GroupLayout, Known, LossRow, NodeRow, NodeView } from "../../proto/page.ts";
import type { StatusKind } from "../../proto/status-service.ts";
import { failuresOf } from "../status/fleet.ts";
import { claimsOf } from "./claims.ts";
import { groupedBy, type Listing, type Model, perModel, reasonsIn } from "./model.ts";

const zoneLabel = "topology.kubernetes.io/zone";
/** A bar with more would have blocks too thin to see. */
const maxBlocks = 40;
/** Those whose problems count as their node's. */
const kindsOnNodes: StatusKind[] = [
  "Node",
  "Group",
  "Volume",
  "Snapshot",
  "Claim",
  "Backup",
  "Move",
  "Work",
  "Eviction",
  "Maintenance",
];

function bytes(quantity: string | number | undefined): number {
  return Number(bytesOrZero(quantity));
}

const volumesByNode = perModel(({ fleet }) => groupedBy(fleet.items.Volume, ({ node }) => node));

export const nodesOf = perModel((model): Listing<NodeRow> => {
  const { items, gaps } = model.fleet;
  const nodes = new Map(items.Node.map((node) => [node.name, node]));
  const groups = groupedBy(items.Group, ({ node }) => node);
  const requests = new Map(
    items.Maintenance.filter(({ phase }) => phase !== "Pending").map((each) => [each.node, each]),
  );
  const isSeen = failuresOf(model.fleet, kindsOnNodes).length === 0;
  const volumes = volumesByNode(model);
  const rows = items.Agent.map((agent): NodeRow => {
    const { name, pool, version } = agent;
    const node = nodes.get(name);
    const fill = totalOf((groups.get(name) ?? []).map(fillOf));
    return {
      key: name,
      ...model.standings.ofNode({ agent, node, request: requests.get(name), isSeen }),
      pool,
      version,
      zone: gaps.Node ? null : (node?.labels[zoneLabel] ?? ""),
      volumes: gaps.Volume ? null : (volumes.get(name) ?? []).length,
      ...(gaps.Group
        ? { allocated: null, sizeBytes: null }
        : { allocated: percentOf(fill), sizeBytes: Number(fill.sizeBytes) }),
    };
  });
  return { rows, unknown: model.gapsIn("Agent") };
});

/** A volume goes by its claim for as long as that has it. */
function subjectOf({
  name,
  claim,
  released,
}: Pick<Volume, "name" | "claim" | "released">): Pick<Block, "name" | "object"> {
  return claim && !released ? { name: claim, object: `claim/${claim}` } : { name, object: `volume/${name}` };
}

/** Only claims are backed up, so a volume that has none would be lost whole. */
export function lossesOn(model: Model, node: string): Listing<LossRow> {
  const claims = claimsOf(model);
  const rows = (volumesByNode(model).get(node) ?? []).map((volume): LossRow => {
    const { name: key, object } = subjectOf(volume);
    const { backup, backupAt = "" } = claims.byVolume.get(volume.name) ?? {
      backup: claims.unknown.length > 0 ? null : "none",
    };
    return { key, object, node, ...lossOf(backup), backupAt, sizeBytes: bytes(volume.actualSize) };
  });
  return { rows, unknown: model.gapsIn("Volume") };
}

function lossIn(model: Model, node: string): NodeView["loss"] {
  const { rows, unknown } = lossesOn(model, node);
  if (unknown.length > 0 || rows.some(({ level }) => level === "unknown")) return { unknown: unknown[0] };
  const whole = rows.filter(({ backupAt }) => !backupAt);
  const { items, gaps } = model.fleet;
  const snapshots = gaps.Snapshot ? null : items.Snapshot.filter((each) => each.node === node).length;
  const wholeBytes = whole.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
  return { value: { whole: whole.length, wholeBytes, partly: rows.length - whole.length, snapshots } };
}

function largestOf(blocks: Block[]): Block[] {
  const rest = blocks.sort((left, right) => right.sizeBytes - left.sizeBytes).slice(maxBlocks);
  const worst = worstOf(rest);
  if (!worst) return blocks;
  const sizeBytes = rest.reduce((sum, each) => sum + each.sizeBytes, 0);
  return [...blocks.slice(0, maxBlocks), { ...worst, name: `${rest.length} more`, object: "", sizeBytes }];
}

function disksOf({ status }: LvmVolumeGroup): Block[] {
  return (status?.nodes ?? []).flatMap(({ devices = [], fileDevices = [] }): Block[] => [
    ...devices.map(({ blockDevice, path, pvSize, pvUUID = "" }): Block => {
      const seen = path ? ({ level: "ok", state: "" } as const) : ({ level: "error", state: "Missing" } as const);
      const object = blockDevice ? `device/${blockDevice}` : "";
      return { name: path || `Missing ${pvUUID}`, object, sizeBytes: bytes(pvSize), ...seen };
    }),
    ...fileDevices.map(
      ({ name, size }): Block => ({ name, object: "", sizeBytes: bytes(size), level: "ok", state: "" }),
    ),
  ]);
}

/** A volume or a snapshot, and its thin pool if it has one. */
type Placed = Block & { group: string; pool: string };

function layoutOf(model: Model, group: LvmVolumeGroup, all: Placed[]): GroupLayout {
  const { metadata, spec, status = {} } = group;
  const within = (pool: string): Block[] =>
    largestOf(all.filter((each) => each.group === metadata.name && each.pool === pool));
  return {
    name: metadata.name,
    vgName: spec.actualVGNameOnTheNode,
    ...model.standings.of("group", metadata.name, status.conditions, status.phase ?? "Pending"),
    sizeBytes: bytes(status.vgSize),
    freeBytes: bytes(status.vgFree),
    disks: disksOf(group),
    volumes: within(""),
    pools: (status.thinPools ?? []).map(({ name, actualSize, usedSize, allocatedSize }) => ({
      name,
      sizeBytes: bytes(actualSize),
      usedBytes: bytes(usedSize),
      promisedBytes: bytes(allocatedSize),
      volumes: within(name),
    })),
  };
}

function placedVolume(model: Model, volume: Volume, object: LvmLogicalVolume | undefined): Placed {
  const subject = subjectOf(volume);
  const { level, state } = model.standings.of("volume", volume.name, volume.conditions, "");
  const pool = object?.spec.thin?.poolName ?? "";
  return { ...subject, level, state, sizeBytes: bytes(volume.actualSize), group: volume.volumeGroup, pool };
}

function placedSnapshot(model: Model, snapshot: LvmLogicalVolumeSnapshot): Placed {
  const { name, annotations = {} } = snapshot.metadata;
  const { level, state } = model.standings.of("snapshot", name, snapshot.status?.conditions, "");
  const place = { group: groupOfSnapshot(snapshot), pool: annotations[storageAnnotations.thinPool] ?? "" };
  return {
    name: `Snapshot ${name}`,
    object: `snapshot/${name}`,
    level,
    state,
    sizeBytes: bytes(snapshot.status?.size),
    ...place,
  };
}

function groupsOn(model: Model, node: string): Known<GroupLayout[]> {
  const { sources } = model;
  const [groups, volumes] = [sources.objects(lvmVolumeGroups), sources.objects(lvmLogicalVolumes)];
  const snapshots = sources.objects(lvmLogicalVolumeSnapshots);
  const [unknown] = [...reasonsIn(groups, volumes, snapshots), ...model.gapsIn("Volume")];
  if (!groups.value || !volumes.value || !snapshots.value || unknown) return { unknown };
  const placed = (volumesByNode(model).get(node) ?? []).map((each) =>
    placedVolume(model, each, volumes.value?.get(each.name)),
  );
  for (const snapshot of snapshots.value.values())
    if (snapshot.status?.nodeName === node) placed.push(placedSnapshot(model, snapshot));
  const own = [...groups.value.values()].filter(({ spec }) => spec.local.nodeName === node);
  return { value: own.map((group) => layoutOf(model, group, placed)) };
}

function sparesOn({ sources, standings }: Model, node: string): NodeView["spares"] {
  const { value, unknown } = sources.objects(blockDevices, {
    labelSelector: `kubernetes.io/hostname=${labelValueFor(node)}`,
  });
  if (!value) return { unknown };
  return {
    value: [...value.values()].flatMap(({ metadata: { name }, status }) => {
      if (!status || status.lvmVolumeGroupName) return [];
      const { level, state } = standings.of("device", name, status.conditions, "");
      const note = status.consumable ? "Blank" : (deviceConditions.consumable.find(status.conditions)?.reason ?? "");
      return { name: status.path, object: `device/${name}`, sizeBytes: bytes(status.size), level, state, note };
    }),
  };
}

export function nodeView(model: Model, name: string): Known<NodeView> {
  const { rows, unknown } = nodesOf(model);
  const row = rows.find(({ key }) => key === name);
  if (!row) return { unknown: unknown[0] };
  return { value: { row, groups: groupsOn(model, name), spares: sparesOn(model, name), loss: lossIn(model, name) } };
}
