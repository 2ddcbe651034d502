import { boundAsAnnotation, replacedFor, swapAnnotations, wasBoundHere } from "../../api/claim-names.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { lvmLogicalVolumes } from "../../api/resources.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { ignoring } from "../../kube/api-error.ts";
import { recordEvent } from "../../kube/events.ts";
import { claims, type PersistentVolume, persistentVolumes } from "../../kube/volume-kinds.ts";
import type { HubContext } from "../context.ts";
import { boundKeyOf } from "../inventory/inventory.ts";
import { advanceSwap, type SwapRecord, swapOf } from "../volume-swap.ts";

/** Also a void one, which is to be removed. */
export function hasSwapRecord(volume: LvmLogicalVolume | undefined): boolean {
  return volume?.metadata.annotations?.[swapAnnotations.record] !== undefined;
}

async function annotate(
  { client, inventory }: HubContext,
  { metadata }: LvmLogicalVolume,
  annotations: Record<string, string | null | undefined>,
): Promise<void> {
  const patch = { metadata: { uid: metadata.uid, annotations } };
  const written = await ignoring([404], client.patch(lvmLogicalVolumes, metadata, patch));
  if (written) inventory.volumes.wrote(written);
}

function tell(context: HubContext, { pv }: SwapRecord, note: Parameters<typeof recordEvent>[3]): Promise<void> {
  return recordEvent(context, claims, { metadata: pv.spec.claimRef ?? pv.metadata }, note);
}

/** It stands for one that had the claim. So if the claim went meanwhile, the reclaim policy is followed. */
async function markBound({ client, inventory }: HubContext, pv: PersistentVolume): Promise<void> {
  const { name, uid } = pv.metadata;
  const mark = { metadata: { uid, annotations: { [boundAsAnnotation]: uid } } };
  inventory.pvs.wrote(wasBoundHere(pv) ? pv : await client.patch(persistentVolumes, { name }, mark));
}

/** Takes a committed swap as far as it goes now. The record goes last, and until then reclaim leaves both volumes alone. */
export async function carryOutSwap(context: HubContext, volume: LvmLogicalVolume): Promise<void> {
  const { client, inventory } = context;
  const record = swapOf(volume);
  if (!record) return annotate(context, volume, { [swapAnnotations.record]: null });
  const step = await advanceSwap(client, record);
  if (step.do === "wait") return;
  if (step.do === "blocked")
    return tell(context, record, { type: "Warning", reason: "SwapBlocked", message: step.why });
  await markBound(context, step.pv);
  const former = inventory.volumes.get(record.formerVolume);
  const replaced = { [storageAnnotations.claim]: "", [swapAnnotations.replaced]: boundKeyOf(record.pv) };
  if (former && former.metadata.name !== volume.metadata.name && !replacedFor(former))
    await annotate(context, former, replaced);
  await annotate(context, volume, { [swapAnnotations.record]: null });
  const message = `the claim now has LVMLogicalVolume ${volume.metadata.name} on node ${record.node}; an Event ClaimLost just before is part of that change, and no data is lost`;
  await tell(context, record, { type: "Normal", reason: "VolumeSwapped", message });
}
