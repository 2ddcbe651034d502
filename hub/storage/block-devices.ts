import { type Finding, mergeConditions } from "../../api/conditions.ts";
import { jsonEqual, mergePatch } from "../../api/json.ts";
import type { BlockDevice, BlockDeviceStatus } from "../../api/kinds/block-device.ts";
import { labelValueFor } from "../../api/names.ts";
import { timestamp } from "../../api/object.ts";
import { deviceConditions } from "../../api/reasons/storage.ts";
import { blockDevices } from "../../api/resources.ts";
import { deviceLabelPrefix, deviceNameLabel, storageAnnotations } from "../../api/storage-names.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import type { DeviceStatus } from "../../proto/generated/agent.ts";
import { deviceKind, diskWipeKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { sizeOf } from "./group-status.ts";

const labelled = [
  "type",
  "fsType",
  "pvUUID",
  "vgUUID",
  "partUUID",
  "lvmVolumeGroupName",
  "actualVGNameOnTheNode",
  "wwn",
  "serial",
  "size",
  "model",
  "rota",
  "hotPlug",
  "machineId",
] as (keyof Omit<BlockDeviceStatus, "conditions">)[];

function slug(text: string): string {
  return text
    .replace(/[^\w.-]+/g, "-")
    .slice(0, 63)
    .replace(/^[_.-]+|[_.-]+$/g, "");
}

function labelsOf(name: string, status: BlockDeviceStatus): Record<string, string> {
  return {
    [deviceNameLabel]: name,
    "kubernetes.io/hostname": labelValueFor(status.nodeName),
    ...Object.fromEntries(
      labelled.map((key) => [`${deviceLabelPrefix}${key.toLowerCase()}`, slug(String(status[key] ?? ""))]),
    ),
  };
}

function statusOf(nodeName: string, device: DeviceStatus): Seen {
  const { path, type, rota, hotPlug, machineId, fsType, model, serial, wwn } = device;
  const ids = { partUUID: device.partUuid, pvUUID: device.pvUuid, vgUUID: device.vgUuid };
  const optional = {
    fsType,
    model,
    serial,
    wwn,
    ...ids,
    actualVGNameOnTheNode: device.vgName,
    lvmVolumeGroupName: device.group,
  };
  return {
    nodeName,
    machineId,
    path,
    type,
    rota,
    hotPlug,
    size: sizeOf(device.sizeBytes),
    ...Object.fromEntries(Object.entries(optional).filter(([, value]) => value !== "")),
  };
}

type Seen = Omit<BlockDeviceStatus, "consumable">;

function metadataOf(
  before: BlockDevice | undefined,
  labels: Record<string, string>,
  contents: string,
  isWipeOver: boolean,
): Record<"labels" | "annotations", Record<string, string>> {
  const { [storageAnnotations.contents]: _, ...annotations } = before?.metadata.annotations ?? {};
  if (contents) annotations[storageAnnotations.contents] = contents;
  if (isWipeOver) delete annotations[storageAnnotations.wipe];
  return { labels: { ...before?.metadata.labels, ...labels }, annotations };
}

function wipeAskedOf(device: BlockDevice | undefined): string | undefined {
  return device?.metadata.annotations?.[storageAnnotations.wipe];
}

/** Sends each node the wipes that its BlockDevices ask for. The agent checks that the disk is still as it was shown. */
function serveDiskWipes({ scope, inventory, fleet }: HubContext): void {
  const { devices } = inventory;
  fleet.serve({
    kind: diskWipeKind,
    whenSynced: devices.whenSynced,
    names: (node) =>
      inventory
        .devicesOn(node)
        .filter(wipeAskedOf)
        .map(({ metadata }) => metadata.name),
    item(node, name) {
      const device = devices.get(name);
      const revision = wipeAskedOf(device);
      if (!revision || device?.status?.nodeName !== node) return undefined;
      return { uid: device.metadata.uid, revision, intent: "Create" };
    },
  });
  scope.defer(
    devices.onChange((name, after, before) => {
      const node = (after ?? before)?.status?.nodeName;
      if (node && wipeAskedOf(after) !== wipeAskedOf(before)) fleet.changed(diskWipeKind, node, name);
    }),
  );
}

/** Keeps a BlockDevice for each device that an agent reports. Labels that users add are kept. */
export function startBlockDevices(context: HubContext): void {
  const { scope, client, inventory, fleet } = context;
  const { devices, groups } = inventory;
  const groupsWith = groups.index(
    ({ status }) => status?.nodes?.[0]?.devices?.map(({ blockDevice = "" }) => blockDevice) ?? [],
  );
  const reports = fleet.reports(deviceKind);

  const wipes = fleet.reports(diskWipeKind);
  serveDiskWipes(context);

  /** The agent's answer to the wipe that the object asks for. */
  function wipeOutcome(device: BlockDevice | undefined): Finding[] {
    const answer = device?.status && wipes.of(device.status.nodeName).get(device.metadata.name);
    if (!answer || answer.revision !== wipeAskedOf(device)) return [];
    return answer.conditions.filter(({ type }) => type === deviceConditions.wiped.type);
  }

  async function write(name: string, seen: Seen, consumable: Finding, contents: string = ""): Promise<void> {
    const before = devices.get(name);
    const stamp = { now: timestamp(scope.clock.now()), generation: undefined };
    const wiped = wipeOutcome(before);
    const conditions = mergeConditions(before?.status?.conditions ?? [], { findings: [consumable, ...wiped] }, stamp);
    const status = { ...seen, consumable: consumable.status === "True", conditions };
    const metadata = metadataOf(before, labelsOf(name, status), contents, wiped.length > 0);
    if (!before)
      return void devices.wrote(await client.create(blockDevices, { metadata: { name, ...metadata }, status }));
    const { labels, annotations = {} } = before.metadata;
    if (jsonEqual([{ labels, annotations }, before.status], [metadata, status])) return;
    const patch = mergePatch({ metadata: { labels, annotations }, status: before.status }, { metadata, status });
    devices.wrote(await client.patchSeen(blockDevices, before, patch as object));
  }

  /** A disk that its group still counts on stays, so that the user can see which one it was. */
  function vanished({ metadata, status }: BlockDevice): Promise<void> {
    // Not by the device's own status: a scan in the middle of which the disk went shows it in no group.
    const [group] = groupsWith(metadata.name);
    if (!status || !group) return client.delete(blockDevices, metadata);
    const missing = deviceConditions.consumable.make(false, "Missing", "the node no longer has it");
    return write(metadata.name, { ...status, lvmVolumeGroupName: group.metadata.name }, missing);
  }

  async function reconcile(node: string): Promise<void> {
    if (!reports.isComplete(node)) return;
    const present = reports.of(node);
    const writes = [...present.values()].map(async ({ name, status: device, conditions: [consumable] }) => {
      const owner = devices.get(name)?.status?.nodeName ?? node;
      if (owner !== node)
        scope.log.warn({ node, kind: deviceKind, name, refusal: "the item belongs to another node" }, "report refused");
      else if (consumable) await write(name, statusOf(node, device), consumable, device.contents);
    });
    const gone = inventory.devicesOn(node).filter(({ metadata }) => !present.has(metadata.name));
    for (const result of await Promise.allSettled([...writes, ...gone.map(vanished)])) {
      if (result.status === "rejected") throw result.reason;
    }
  }

  const after = Promise.all([devices.whenSynced, groups.whenSynced]);
  const queue = new WorkQueue(scope, { name: blockDevices.plural, workers: 8, after, handle: reconcile });
  scope.defer(reports.onChange((node) => queue.add(node)));
  scope.defer(wipes.onChange((node) => queue.add(node)));
  scope.defer(reports.onComplete((node) => queue.add(node)));
  const enqueue = (node: string | undefined): void => (node ? queue.add(node) : undefined);
  scope.defer(devices.onChange((_, now, before) => enqueue((now ?? before)?.status?.nodeName)));
  scope.defer(groups.onChange((_, now, before) => enqueue((now ?? before)?.spec.local.nodeName)));
}
