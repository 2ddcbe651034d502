import { awaitedBy, canUndoDeletion, handoverAnnotations, volumeNameFor, wasBoundHere } from "../../api/claim-names.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { annotations as names } from "../../api/names.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { claimKeyOf, uuidOfPv, uuidOfVolume, volumeNameIn } from "../../hub/inventory/inventory.ts";
import type { Claim, PersistentVolume } from "../../kube/volume-kinds.ts";
import { type Orphan, type Survey, volumeFor } from "./survey.ts";

/** Data that a claim of some name has left: with an object, as an orphan, or for a moment both. */
interface OldVolume {
  uuid: string;
  claim: string | undefined;
  volume?: LvmLogicalVolume;
  orphan?: Orphan;
  pv?: PersistentVolume;
}

/** One write to an LVMLogicalVolume, after a deleted one that it `replaces` has been let go. The hub does the rest. */
export type Adoption = { claim: Claim; uuid: string } & (
  | { create: LvmLogicalVolume; replaces?: LvmLogicalVolume }
  | { annotate: LvmLogicalVolume; annotations: Record<string, string | null> }
);

function oldVolumesIn({ volumes, orphans, pvs }: Survey): OldVolume[] {
  const byUuid = new Map<string | undefined, OldVolume>();
  for (const orphan of orphans) byUuid.set(orphan.uuid, { uuid: orphan.uuid, claim: orphan.claim, orphan });
  for (const volume of volumes) {
    const uuid = uuidOfVolume(volume);
    if (uuid) byUuid.set(uuid, { uuid, claim: claimKeyOf(volume), volume });
  }
  for (const pv of pvs) {
    const old = byUuid.get(uuidOfPv(pv));
    if (old) Object.assign(old, { pv }, pv.spec.claimRef && { claim: objectKey(pv.spec.claimRef) });
  }
  return [...byUuid.values()];
}

function isLeaving({ volume, pv }: OldVolume, claim: Claim | undefined): boolean {
  if (!volume) return false;
  if (isDeleting(volume) && !(pv && canUndoDeletion(volume))) return true;
  const hasLostClaim = pv !== undefined && wasBoundHere(pv) && pv.spec.claimRef?.uid !== claim?.metadata.uid;
  return hasLostClaim && pv.spec.persistentVolumeReclaimPolicy === "Delete";
}

function pick(found: Survey, name: string): OldVolume {
  const named = oldVolumesIn(found).filter(({ uuid, claim }) => uuid === name || claim === name);
  const usable = named.filter((each) => !isLeaving(each, each.claim ? found.claims.get(each.claim) : undefined));
  const [old, another] = usable;
  if (another) {
    const uuids = usable.map(({ uuid }) => uuid).join(", ");
    throw new Error(`several volumes were made for ${name}; give the UUID of one: ${uuids}`);
  }
  if (old) return old;
  if (named.length > 0) throw new Error(`the volume of ${name} is being deleted`);
  throw new Error(`no node has reported a volume for ${name}; give NAMESPACE/NAME or a UUID from nodeward orphans`);
}

function claimFor(found: Survey, { uuid, claim: key }: OldVolume): Claim {
  if (!key) throw new Error(`volume ${uuid} was not made for a claim; create its LVMLogicalVolume again instead`);
  const claim = found.claims.get(key);
  if (!claim || isDeleting(claim))
    throw new Error(`there is no claim ${key}; create it first, and it will wait for its data`);
  const { uid } = claim.metadata;
  const pv = found.pvs.find(
    ({ metadata, spec }) => spec.claimRef?.uid === uid || metadata.name === claim.spec.volumeName,
  );
  const coming = found.volumes.find((volume) => awaitedBy(volume) === uid);
  const other = (pv && uuidOfPv(pv) !== uuid && pv) || (coming && uuidOfVolume(coming) !== uuid && coming);
  if (other)
    throw new Error(`claim ${key} has another volume, ${other.metadata.name}; delete the claim and create it again`);
  return claim;
}

/** Undefined where the old PersistentVolume is the claim's own already. */
function handoverFor({ pv, uuid }: OldVolume, { metadata: { uid = "" } }: Claim): Record<string, string> | undefined {
  if (pv?.spec.claimRef?.uid === uid) return undefined;
  if (pv?.status?.phase === "Bound")
    throw new Error(`volume ${uuid} is bound through PersistentVolume ${pv.metadata.name}`);
  const retains = pv?.spec.persistentVolumeReclaimPolicy === "Retain";
  return { [handoverAnnotations.awaitedBy]: uid, ...(retains && { [handoverAnnotations.retain]: "true" }) };
}

/** A deletion cannot be taken back, but the object can go without its node being asked, and a new one take its place. */
function successorOf({ metadata, spec }: LvmLogicalVolume, marks: Record<string, string>): LvmLogicalVolume {
  const { name, labels, finalizers } = metadata;
  const { [handoverAnnotations.unused]: _, ...kept } = metadata.annotations ?? {};
  // It holds data by now. A class's choice not to zero it, as it grows, stands.
  if (kept[storageAnnotations.zero] === "true") delete kept[storageAnnotations.zero];
  return { metadata: { name, labels, finalizers, annotations: { ...kept, [names.adopt]: "true", ...marks } }, spec };
}

/** `name` is a claim's namespace and name, or a volume's UUID. Throws where it cannot be done. */
export function planAdoption(found: Survey, name: string): Adoption {
  const old = pick(found, name);
  const { uuid, volume, orphan, pv } = old;
  const claim = claimFor(found, old);
  const handover = handoverFor(old, claim);
  const marks = { ...handover, [storageAnnotations.claim]: objectKey(claim.metadata) };
  if (volume && isDeleting(volume)) return { claim, uuid, create: successorOf(volume, marks), replaces: volume };
  if (volume) {
    const annotations = { ...marks, ...(handover && { [handoverAnnotations.unused]: null }) };
    return { claim, uuid, annotate: volume, annotations };
  }
  const volumeName = volumeNameIn(pv) ?? volumeNameFor(claim.metadata.uid);
  return { claim, uuid, create: volumeFor(found, orphan as Orphan, volumeName, marks) };
}
