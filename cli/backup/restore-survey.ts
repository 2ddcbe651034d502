/** What `backup restore` and `retire --restore-claims` read of the cluster before they plan. */

import { replacedFor } from "../../api/claim-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { claimConditions } from "../../api/reasons/storage.ts";
import { lvmLogicalVolumes, volumeBackups } from "../../api/resources.ts";
import { type RequestedClaim, type RestoreRequest, restoreRequestOf } from "../../api/restore-request.ts";
import { type ClassOptions, classNameOf, optionsOf } from "../../hub/claims/class-options.ts";
import { keptBy, planSource } from "../../hub/claims/in-place-plan.ts";
import { volumeNameIn } from "../../hub/inventory/inventory.ts";
import { claimsUsedBy } from "../../hub/inventory/node-claims.ts";
import { ignoring } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { type Claim, type PersistentVolume, persistentVolumes, storageClasses } from "../../kube/volume-kinds.ts";
import { isFinished, type Pod, pods } from "../../kube/workload-kinds.ts";

/** What a namespace has now. */
export interface NamespaceSurvey {
  namespace: string;
  backups: VolumeBackup[];
  pods: Pod[];
  /** Of any claim. */
  replaced: LvmLogicalVolume[];
}

export async function replacedVolumes(client: KubeClient): Promise<LvmLogicalVolume[]> {
  const { items } = await client.list(lvmLogicalVolumes, {}, (each) => (replacedFor(each) ? [each] : []));
  return keptBy(items.flat());
}

export async function surveyNamespace(
  client: KubeClient,
  namespace: string,
  replaced: LvmLogicalVolume[],
): Promise<NamespaceSurvey> {
  const [backups, found] = await Promise.all([
    ignoring([404], client.list(volumeBackups, { namespace })),
    client.list(pods, { namespace }),
  ]);
  return { namespace, backups: backups?.items ?? [], pods: found.items.filter((pod) => !isFinished(pod)), replaced };
}

export function podsUsing({ namespace, pods: all }: NamespaceSurvey, name: string): Pod[] {
  return all.filter((pod) => claimsUsedBy(pod).includes(objectKey({ namespace, name })));
}

/** The request that the hub is at work on for the claim. One that has failed does not count. */
export function runningRequestOf(claim: Claim): RestoreRequest | undefined {
  const request = restoreRequestOf(claim);
  const reason = claimConditions.restoring.find(claim.status?.conditions)?.reason;
  return request === "invalid" || reason === "RestoreFailed" || reason === "CannotRestore" ? undefined : request;
}

/** Undefined for a class that is gone, or another driver's. */
export async function optionsNamed(
  client: KubeClient,
  name: string | undefined,
): Promise<ClassOptions | string | undefined> {
  const storageClass = name ? await client.get(storageClasses, { name }) : undefined;
  return storageClass?.provisioner === csiDriverName ? optionsOf(storageClass) : undefined;
}

/** Its PersistentVolume and the volume behind that, or why it has none that can be replaced. */
async function boundTo(client: KubeClient, claim: Claim): Promise<{ pv: PersistentVolume; replaces: string } | string> {
  const key = objectKey(claim.metadata);
  const { volumeName } = claim.spec;
  const pv = volumeName ? await client.get(persistentVolumes, { name: volumeName }) : undefined;
  if (isDeleting(claim)) return `claim ${key} is being deleted`;
  if (!pv || pv.spec.claimRef?.uid !== claim.metadata.uid)
    return `claim ${key} exists, but is not bound; delete it, or name another with --claim`;
  const replaces = volumeNameIn(pv);
  return replaces ? { pv, replaces } : `the volume of claim ${key} is another driver's; name a new claim with --claim`;
}

/** What a claim is restored from: one or the other. */
export interface Origin {
  backup?: VolumeBackup;
  volume?: LvmLogicalVolume;
}

/** Asks what the hub will ask. Gives the request's entry and the present volume, or why the hub would refuse. */
export async function checkReplacing(
  client: KubeClient,
  survey: NamespaceSurvey,
  claim: Claim,
  { backup, volume: target }: Origin,
): Promise<{ wanted: RequestedClaim; replaces: string } | string> {
  const key = objectKey(claim.metadata);
  const [bound, options] = await Promise.all([boundTo(client, claim), optionsNamed(client, classNameOf(claim))]);
  if (typeof bound === "string") return bound;
  if (typeof options === "string") return options;
  const { pv, replaces } = bound;
  const from = backup ? { backup: backup.metadata.name } : { volume: target?.metadata.name };
  const wanted = { name: claim.metadata.name, pv: pv.metadata.uid ?? "", ...from };
  const replaced = survey.replaced.filter((each) => replacedFor(each) === key).map(({ metadata }) => metadata.name);
  const source = planSource(
    { wanted, claim, pv, backup, target, former: undefined, fsType: options?.fsType, replaced },
    false,
  );
  return source !== "replaced" && "why" in source ? `claim ${key}: ${source.why}` : { wanted, replaces };
}
