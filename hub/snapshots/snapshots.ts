/**
 * The driver's part of the standard VolumeSnapshot API, which other drivers leave to a sidecar. The cluster's
 * snapshot-controller owns VolumeSnapshots and makes a VolumeSnapshotContent for each. This gives every content of our
 * driver an LVMLogicalVolumeSnapshot, and says what became of it. Restoring is in hub/claims/.
 */

import type { Stamp } from "../../api/conditions.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { hasFinalizer } from "../../api/object.ts";
import { lvmLogicalVolumeSnapshots } from "../../api/resources.ts";
import { snapshotContentAnnotation } from "../../api/snapshot-names.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { ignoring } from "../../kube/api-error.ts";
import { isSweptAway } from "../../kube/built-in.ts";
import { Controller } from "../../kube/controller.ts";
import { type EventNote, recordEvent } from "../../kube/events.ts";
import {
  snapshotClasses,
  snapshotContents,
  snapshotNames,
  type VolumeSnapshotContent,
  volumeSnapshots,
} from "../../kube/snapshot-kinds.ts";
import type { HubContext } from "../context.ts";
import { holdsDataOf } from "../inventory/inventory.ts";
import {
  asksForDeletion,
  type ContentOutcome,
  describe,
  failed,
  handleOf,
  isDue,
  isReplaced,
  needsCut,
} from "./content-plan.ts";

/** A shorter wait is not worth an Event. */
const briefMs = 3000;
const veleroBackupLabel = "velero.io/backup-name";

function isOurs({ spec }: VolumeSnapshotContent): boolean {
  return spec.driver === csiDriverName;
}

/** People look at the VolumeSnapshot, and may have no right to see its content. */
function tell(context: HubContext, { spec }: VolumeSnapshotContent, note: EventNote): Promise<void> {
  return recordEvent(context, volumeSnapshots, { metadata: spec.volumeSnapshotRef }, note);
}

async function refusalOf(context: HubContext, { spec }: VolumeSnapshotContent): Promise<string | undefined> {
  const { volumeHandle = "" } = spec.source;
  const volume = context.inventory.volumes.get(volumeHandle);
  if (volume && context.inventory.pvsOf(volumeHandle).some((pv) => !holdsDataOf(volume, pv)))
    return `LVMLogicalVolume ${volumeHandle} does not hold the claim's data`;
  const name = spec.volumeSnapshotClassName;
  const parameters = name ? (await context.client.get(snapshotClasses, { name }))?.parameters : undefined;
  const [unknown] = Object.keys(parameters ?? {});
  return unknown && `VolumeSnapshotClass ${name} has the parameter ${unknown}, and this driver takes none`;
}

async function cut(context: HubContext, content: VolumeSnapshotContent, name: string): Promise<void> {
  const { client, inventory } = context;
  const { volumeHandle = "" } = content.spec.source;
  const [held] = inventory
    .pvsOf(volumeHandle)
    .map(({ spec }) => (spec.volumeMode === "Block" ? "block" : spec.csi?.fsType));
  const asked = await client.get(volumeSnapshots, content.spec.volumeSnapshotRef);
  const annotations = {
    ...(held && { [snapshotContentAnnotation]: held }),
    // Or no volume of more than half its pool could be backed up, as the data mover adds a claim of the same size.
    ...(asked?.metadata.labels?.[veleroBackupLabel] && { [storageAnnotations.temporary]: "true" }),
  };
  const snapshot = { metadata: { name, annotations }, spec: { lvmLogicalVolumeName: volumeHandle } };
  const made = await ignoring([409], client.create(lvmLogicalVolumeSnapshots, snapshot));
  if (made) inventory.snapshots.wrote(made);
}

/** Removing the CRDs deletes every VolumeSnapshot as a person would, and must take no data along. */
async function reclaim({ client, scope }: HubContext, content: VolumeSnapshotContent, name: string): Promise<void> {
  const swept = await Promise.all([snapshotContents, volumeSnapshots].map((kind) => isSweptAway(client, kind, "")));
  // A create whose answer was lost may have gone through, so the cache will not do.
  const snapshot = await client.get(lvmLogicalVolumeSnapshots, { name });
  if (swept.includes(true) || !snapshot || isReplaced(content, snapshot)) return;
  scope.log.info({ name, content: content.metadata.name }, "deleting the snapshot of a deleted content");
  await client.delete(lvmLogicalVolumeSnapshots, snapshot.metadata);
}

export function startVolumeSnapshots(context: HubContext): void {
  const { scope, client, inventory } = context;
  const contents = context.informers.of(snapshotContents);
  const contentsOf = contents.index((content) => {
    const handle = isOurs(content) && handleOf(content);
    return handle ? [handle] : [];
  });
  const waits = new Map<string, { sinceMs: number; told?: string }>();

  async function explain(content: VolumeSnapshotContent, message: string): Promise<ContentOutcome> {
    const wait = waits.get(content.metadata.name) ?? { sinceMs: scope.clock.elapsed() };
    waits.set(content.metadata.name, wait);
    const untoldMs = wait.sinceMs + briefMs - scope.clock.elapsed();
    if (untoldMs > 0) return { requeueAfterMs: untoldMs };
    // Progress alone is no news.
    const gist = message.replace(/\d+%/, "");
    if (wait.told !== gist) await tell(context, content, { type: "Normal", reason: "SnapshotWaiting", message });
    wait.told = gist;
    return {};
  }

  async function release(content: VolumeSnapshotContent, handle: string | undefined): Promise<ContentOutcome> {
    if (!hasFinalizer(content, snapshotNames.contentFinalizer)) return {};
    if (handle && contentsOf(handle).every(asksForDeletion)) await reclaim(context, content, handle);
    return { finalizer: "remove" };
  }

  async function begin(content: VolumeSnapshotContent, handle: string, now: string): Promise<ContentOutcome> {
    const refusal = await refusalOf(context, content);
    if (refusal) return failed(content, refusal, now);
    if (!content.metadata.annotations?.[snapshotNames.beingCreated])
      return { annotations: { [snapshotNames.beingCreated]: "yes" } };
    await cut(context, content, handle);
    return {};
  }

  async function reconcile(content: VolumeSnapshotContent, { now }: Stamp): Promise<ContentOutcome> {
    if (!isOurs(content)) return {};
    const handle = handleOf(content);
    if (isDue(content)) return release(content, handle);
    if (!handle) return failed(content, "a content that names a volume needs its VolumeSnapshot's UID", now);
    const snapshot = inventory.snapshots.get(handle);
    if (!snapshot && needsCut(content)) return begin(content, handle, now);
    const { outcome, wait } = describe(content, snapshot, now);
    if (!wait) waits.delete(content.metadata.name);
    return { ...outcome, ...(wait && (await explain(content, wait))) };
  }

  const controller = new Controller(scope, client, {
    informer: contents,
    finalizer: snapshotNames.contentFinalizer,
    after: inventory.whenStorageSynced(),
    record: (content, note) => tell(context, content, note),
    reconcile,
  });
  scope.defer(contents.onChange((name, now) => now ?? waits.delete(name)));
  scope.defer(
    inventory.snapshots.onChange((name) =>
      contentsOf(name).forEach(({ metadata }) => controller.enqueue(metadata.name)),
    ),
  );
}
