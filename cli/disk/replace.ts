import type { Finding } from "../../api/conditions.ts";
import { mergePatch } from "../../api/json.ts";
import type { BlockDevice } from "../../api/kinds/block-device.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import { type LabelSelector, matchesSelector } from "../../api/label-selector.ts";
import { isDeleting } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { groupConditions, volumeConditions } from "../../api/reasons/storage.ts";
import { blockDevices, lvmLogicalVolumeSnapshots, lvmLogicalVolumes, lvmVolumeGroups } from "../../api/resources.ts";
import { deviceNameLabel, storageAnnotations } from "../../api/storage-names.ts";
import type { KubeClient } from "../../kube/client.ts";
import { type OutputFlags, printNote, printResult } from "../output.ts";
import { waitFor } from "../poll.ts";
import { type Columns, formatTable } from "../table.ts";
import { confirm } from "../terminal.ts";

export interface ReplaceOptions extends OutputFlags {
  with?: string[];
  yes?: boolean;
  dryRun?: boolean;
  /** In milliseconds. */
  timeout: number;
}

interface Loss {
  /** All of the group is gone, so it is made anew. */
  whole: boolean;
  /** What the drop-disks annotation must name. */
  uuids: string[];
  /** BlockDevices, or files. */
  disks: string[];
  /** The agent's words, which also name volumes that have no object. */
  message: string;
}

async function findGroup(client: KubeClient, name: string): Promise<LvmVolumeGroup> {
  const named = await client.get(lvmVolumeGroups, { name });
  if (named) return named;
  const owner = (await client.get(blockDevices, { name }))?.status?.lvmVolumeGroupName;
  const group = owner ? await client.get(lvmVolumeGroups, { name: owner }) : undefined;
  if (!group) throw new Error(`${printable(name)} is neither an LVMVolumeGroup nor the BlockDevice of a group's disk`);
  return group;
}

function disksOf({ status }: LvmVolumeGroup): { name: string; uuid: string; present: boolean }[] {
  const { devices = [], fileDevices = [] } = status?.nodes?.[0] ?? {};
  return [
    ...devices.map(({ blockDevice, pvUUID = "", path }) => ({
      name: blockDevice || pvUUID,
      uuid: pvUUID,
      present: Boolean(path),
    })),
    ...fileDevices.map(({ name, pvUUID = "", loopDevice }) => ({ name, uuid: pvUUID, present: Boolean(loopDevice) })),
  ];
}

/** Only a connected agent that has read LVM can say that a disk is missing. */
function lossOf(group: LvmVolumeGroup): Loss {
  const { conditions, vgUUID } = group.status ?? {};
  const { reason, message = "it has no status yet" } = groupConditions.vgReady.find(conditions) ?? {};
  const { name, annotations = {} } = group.metadata;
  if (!groupConditions.agentReady.isTrue(conditions)) throw new Error(`the agent of ${name}'s node is not connected`);
  if (reason !== "DiskMissing" && reason !== "VGNotFound")
    throw new Error(`no disk of ${name} is known to be missing: ${printable(message)}`);
  const whole = reason === "VGNotFound";
  const missing = disksOf(group).filter(({ present }) => whole || !present);
  const uuids = whole ? [String(annotations[storageAnnotations.uuid] ?? vgUUID)] : missing.map(({ uuid }) => uuid);
  return { whole, uuids, disks: missing.map((disk) => disk.name), message };
}

interface LostVolume {
  kind?: string;
  name: string;
  size?: string | number;
  claim?: string;
}

async function lostVolumes(client: KubeClient, group: string): Promise<LostVolume[]> {
  const [volumes, snapshots] = await Promise.all([
    client.list(lvmLogicalVolumes),
    client.list(lvmLogicalVolumeSnapshots),
  ]);
  const rows = [
    ...volumes.items
      .filter(({ spec }) => spec.lvmVolumeGroupName === group)
      .map((volume) => ({ ...volume, size: volume.status?.actualSize })),
    ...snapshots.items
      .filter(({ metadata }) => metadata.annotations?.[storageAnnotations.volumeGroup] === group)
      .map((snapshot) => ({ ...snapshot, size: snapshot.status?.size })),
  ].filter(({ status }) => {
    const reason = volumeConditions.ready.find(status?.conditions)?.reason;
    return reason === "Lost" || reason === "WipeBlocked";
  });
  return rows.map(({ kind, metadata: { name, annotations }, size }) => ({
    kind,
    name,
    size,
    claim: annotations?.[storageAnnotations.claim],
  }));
}

const columns: Columns<LostVolume> = {
  KIND: ({ kind }) => kind,
  NAME: ({ name }) => name,
  SIZE: ({ size }) => size,
  CLAIM: ({ claim }) => claim,
};

interface Replacement {
  group: string;
  node: string;
  isMadeAnew: boolean;
  missing: string[];
  /** By BlockDevice, of the missing disks that have one. */
  serials: Record<string, string>;
  rebuildsMirrors: boolean;
  message: string;
  lost: LostVolume[];
  /** The blank disks that the group takes afterwards. */
  takes: string[];
}

function describe({ group, node, missing, serials, rebuildsMirrors, message, lost, takes }: Replacement): string {
  const lines = [
    printable(`LVMVolumeGroup ${group} on ${node} lacks ${missing.join(", ")}: ${message}`),
    ...Object.entries(serials).map(([disk, serial]) => printable(`${disk} has the serial number ${serial}.`)),
    rebuildsMirrors && "Its mirrors get new legs first, so it is dropped only once another disk has room for them.",
    lost.length === 0
      ? "No LVMLogicalVolume or snapshot is lost with it."
      : `These are lost for good once it is dropped:\n${formatTable(columns, lost)}`,
    takes.length > 0 && `The group then takes ${takes.join(", ")}.`,
  ];
  return lines.filter(Boolean).join("\n");
}

/** In a selector that lists its disks by name, the new ones take the place of those that are gone. */
function selectorAfter(selector: LabelSelector, gone: readonly string[], added: readonly string[]): LabelSelector {
  const renamed = (names: readonly string[]): string[] => {
    const after = [...new Set([...names.filter((name) => !gone.includes(name)), ...added])];
    return after.length > 0 ? after : [...names];
  };
  const matchExpressions = selector.matchExpressions?.map((each) =>
    each.key === deviceNameLabel && each.operator === "In" ? { ...each, values: renamed(each.values ?? []) } : each,
  );
  const { [deviceNameLabel]: single, ...matchLabels } = selector.matchLabels ?? {};
  if (single === undefined) return { ...selector, matchExpressions };
  return {
    matchLabels,
    matchExpressions: [
      ...(matchExpressions ?? []),
      { key: deviceNameLabel, operator: "In", values: renamed([single]) },
    ],
  };
}

/** For whoever stands at the machine. A missing disk's BlockDevice keeps what was last seen of it. */
function serialsOf(names: readonly string[], devices: readonly BlockDevice[]): Record<string, string> {
  const missing = devices.filter(({ metadata }) => names.includes(metadata.name));
  return Object.fromEntries(
    missing.flatMap(({ metadata, status }) => (status?.serial ? [[metadata.name, status.serial]] : [])),
  );
}

function mirrorsOf(group: LvmVolumeGroup | undefined): Finding | undefined {
  return groupConditions.redundant.find(group?.status?.conditions);
}

function newSelector(
  devices: readonly BlockDevice[],
  group: LvmVolumeGroup,
  loss: Loss,
  added: string[],
): { selector?: LabelSelector; taken: string[] } {
  const { blockDeviceSelector, local, fileDevices = [] } = group.spec;
  const blank = devices.filter(({ status }) => status?.nodeName === local.nodeName && status.consumable);
  // A new disk with no serial has the name of the one whose slot it is in.
  const gone = loss.disks.filter((name) => !blank.some(({ metadata }) => metadata.name === name));
  const selector = blockDeviceSelector && selectorAfter(blockDeviceSelector, gone, added);
  const taken = blank
    .filter(({ metadata }: BlockDevice) => matchesSelector(selector, metadata.labels))
    .map(({ metadata }) => metadata.name);
  const refused = added.find((name) => !taken.includes(name));
  if (refused !== undefined) {
    throw new Error(
      `${printable(refused)} is not a consumable BlockDevice of node ${local.nodeName} that the group's selector can take`,
    );
  }
  if (loss.whole && taken.length + fileDevices.length === 0) {
    throw new Error(
      "the group has no disk left, and its selector matches no blank one: put one in, or name it with --with",
    );
  }
  return { selector, taken };
}

function isDone(group: LvmVolumeGroup | undefined): boolean {
  if (!group) return true;
  const { metadata, status = {} } = group;
  if (metadata.annotations?.[storageAnnotations.dropDisks] !== undefined) return false;
  const busy = groupConditions.applied.find(status.conditions)?.reason === "Updating";
  return isDeleting(group) || (status.phase === "Ready" && status.observedGeneration === metadata.generation && !busy);
}

async function awaitReplacement(client: KubeClient, name: string, options: ReplaceOptions): Promise<void> {
  const done = async (): Promise<boolean> => isDone(await client.get(lvmVolumeGroups, { name }));
  await waitFor(`the group to be Ready (kubectl describe lvg ${name} says why it is not)`, done, {
    timeoutMs: options.timeout,
  });
  printNote(options, `${name} has no missing disk any more. Lost volumes keep their objects until you delete them.`);
  const mirrors = mirrorsOf(await client.get(lvmVolumeGroups, { name }));
  if (mirrors?.reason === "Rebuilding") printNote(options, printable(`Leave the other disks in: ${mirrors.message}.`));
}

export async function replaceDisk(client: KubeClient, named: string, options: ReplaceOptions): Promise<void> {
  const group = await findGroup(client, named);
  const { name, uid } = group.metadata;
  const loss = lossOf(group);
  if (named !== name && !loss.disks.includes(named))
    throw new Error(`${named} is not missing from ${name}; ${loss.disks.join(", ")} is`);
  const { items: devices } = await client.list(blockDevices);
  const { selector, taken } = newSelector(devices, group, loss, options.with ?? []);
  const plan: Replacement = {
    group: name,
    node: group.spec.local.nodeName,
    isMadeAnew: loss.whole,
    missing: loss.disks,
    serials: serialsOf(loss.disks, devices),
    rebuildsMirrors: !loss.whole && mirrorsOf(group)?.reason === "Degraded",
    message: loss.message,
    lost: await lostVolumes(client, name),
    takes: taken,
  };
  printResult(options, plan, describe);
  if (options.dryRun) return printNote(options, "This was a dry run, and nothing was changed.");
  await confirm(loss.whole ? "Give the group up, and make it anew?" : "Drop it from the group?", options);
  // The annotation names what was shown, so a disk that fails while the user thinks is not dropped with it.
  const metadata = { uid, annotations: { [storageAnnotations.dropDisks]: loss.uuids.join(",") } };
  await client.patch(
    lvmVolumeGroups,
    { name },
    { metadata, spec: { blockDeviceSelector: mergePatch(group.spec.blockDeviceSelector, selector) ?? undefined } },
  );
  await awaitReplacement(client, name, options);
}
