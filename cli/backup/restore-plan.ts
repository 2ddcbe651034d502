/** Decides what `nodeward backup restore` does for each claim: make it, or have its volume replaced. */

import { backupAnnotations, restoreAnnotations } from "../../api/backup-names.ts";
import { newVolumeAnnotation, provisioningAnnotations, replacedFor, selectedNodeOf } from "../../api/claim-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { fieldAt, jsonEqual } from "../../api/json.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { formatQuantity } from "../../api/quantity.ts";
import { backupConditions } from "../../api/reasons/backups.ts";
import { volumeBackups } from "../../api/resources.ts";
import { type RequestedClaim, type RestoreRequest, restoreRequestOf } from "../../api/restore-request.ts";
import { neededBytes, waitsForConsumer } from "../../hub/claims/class-options.ts";
import { sourceKeyOf } from "../../hub/claims/origin.ts";
import { planFromBackup } from "../../hub/claims/source-plans.ts";
import { hasCode, ignoring } from "../../kube/api-error.ts";
import { namespaces } from "../../kube/built-in.ts";
import type { KubeClient } from "../../kube/client.ts";
import { nodes } from "../../kube/nodes.ts";
import { bytesOf, type Claim, claims, volumeAttributesClasses } from "../../kube/volume-kinds.ts";
import { controllerOf } from "../../kube/workload-kinds.ts";
import { type ChosenBackup, lastBackupsOf } from "./last-backups.ts";
import {
  checkReplacing,
  type NamespaceSurvey,
  type Origin,
  optionsNamed,
  podsUsing,
  replacedVolumes,
  runningRequestOf,
  surveyNamespace,
} from "./restore-survey.ts";

export interface RestoreFlags {
  latest?: boolean;
  claim?: string;
  storageClass?: string;
  size?: bigint;
  node?: string;
  salvage?: boolean;
  cancel?: boolean;
  undo?: boolean;
  discard?: boolean;
  volume?: string;
  dryRun?: boolean;
  output?: "json" | "yaml";
  yes?: boolean;
  wait?: boolean;
  timeout?: number;
}

/** What becomes of one claim. `-o json` prints it. */
export interface ClaimRestore {
  claim: string;
  action: "Create" | "Replace" | "Undo";
  /** A VolumeBackup, or for Undo an LVMLogicalVolume. */
  from: string;
  cutAt?: string;
  /** The LVMLogicalVolume that it has now, which is kept. */
  replaces?: string;
  /** Those that are evicted. */
  pods: string[];
  notes: string[];
}

export interface RestorePlan {
  namespace: string;
  claims: ClaimRestore[];
  /** The claims that have yet to be made. */
  create: Claim[];
  /** For those that exist. */
  request?: RestoreRequest;
}

function newClaimFor({ metadata, status }: VolumeBackup, name: string, flags: RestoreFlags): Claim {
  const { storageClassName, size, accessModes = ["ReadWriteOnce"], volumeMode, labels } = status?.claim ?? {};
  const annotations = {
    // The backup was asked for by name, so what an earlier claim of this name has left does not hold it up.
    [newVolumeAnnotation]: "true",
    ...(flags.node && { [provisioningAnnotations.selectedNode]: flags.node }),
    ...(flags.salvage && { [restoreAnnotations.salvage]: "true" }),
  };
  return {
    metadata: { name, namespace: metadata.namespace, labels, annotations },
    spec: {
      storageClassName: flags.storageClass ?? storageClassName,
      volumeMode,
      accessModes,
      resources: { requests: { storage: formatQuantity(flags.size ?? bytesOf(size)) } },
      dataSourceRef: { apiGroup: volumeBackups.group, kind: volumeBackups.kind, name: metadata.name },
    },
  };
}

/** A claim would wait for an attributes class that this cluster lacks, and a recovery should not. */
async function withAttributesOf(
  client: KubeClient,
  { status }: VolumeBackup,
  claim: Claim,
): Promise<{ create: Claim; notes: string[] }> {
  const name = status?.claim?.volumeAttributesClassName;
  if (!name) return { create: claim, notes: [] };
  // Most users may name one, but not read it.
  const isAbsent = await client.get(volumeAttributesClasses, { name }).then(
    (found) => !found,
    (error: unknown) => (hasCode(error, 403) ? false : Promise.reject(error)),
  );
  if (!isAbsent) return { create: { ...claim, spec: { ...claim.spec, volumeAttributesClassName: name } }, notes: [] };
  const note = `there is no VolumeAttributesClass ${name}, so claim ${claim.metadata.name} gets only its StorageClass's limits`;
  return { create: claim, notes: [note] };
}

/** Throws where the hub would refuse the claim, and otherwise gives what there is to note. */
async function checkNew(client: KubeClient, claim: Claim, backup: VolumeBackup): Promise<string[]> {
  const { storageClassName, volumeMode } = claim.spec;
  const options = await optionsNamed(client, storageClassName).catch((error: unknown) => {
    if (hasCode(error, 403)) return null;
    throw error;
  });
  if (options === null)
    return [`you may not read the class ${storageClassName}, so the claim will say if the backup does not fit it`];
  if (typeof options === "string") throw new Error(options);
  if (!options)
    throw new Error(`there is no StorageClass ${storageClassName} of ${csiDriverName}; name one with --storage-class`);
  const fill = planFromBackup(backup.metadata.name, backup, {
    volumeMode,
    fsType: options.fsType,
    sizeBytes: neededBytes(claim, options),
    isEncrypted: options.keySecret !== undefined,
    salvage: false,
  });
  if ("why" in fill) throw new Error(fill.why);
  const waits = waitsForConsumer(options.storageClass) && !selectedNodeOf(claim);
  return waits ? [`claim ${claim.metadata.name} is filled once a pod uses it; with --node it is filled now`] : [];
}

function notesOn(
  { backup, note: doubt }: ChosenBackup,
  named: readonly ChosenBackup[],
  { salvage }: RestoreFlags,
): string[] {
  const { metadata, status } = backup;
  const ready = backupConditions.ready.find(status?.conditions);
  const left = (metadata.annotations?.[backupAnnotations.cutWith]?.split(",") ?? []).filter(
    (name) => !named.some((each) => each.backup.metadata.name === name),
  );
  return [
    doubt !== undefined && `${metadata.name} is ${doubt}`,
    ready?.reason === "Damaged" && !salvage && `${metadata.name} is damaged, and may need --salvage: ${ready.message}`,
    left.length > 0 &&
      `${metadata.name} was cut together with ${left.join(", ")}; name those too, if their data must agree`,
  ].filter((note) => note !== false);
}

async function backupsNamed(
  client: KubeClient,
  survey: NamespaceSurvey,
  names: readonly string[],
  { latest }: RestoreFlags,
): Promise<ChosenBackup[]> {
  const { namespace, backups } = survey;
  const identify = async (name: string) => ({
    name,
    uid: (await client.get(claims, { namespace, name }))?.metadata.uid,
  });
  const found = latest
    ? lastBackupsOf(survey, await Promise.all(names.map(identify)))
    : names.map((name) => backups.find(({ metadata }) => metadata.name === name)).map((backup) => backup && { backup });
  const missing = names.find((_, at) => !found[at]);
  if (missing === undefined) return found.filter((each) => each !== undefined);
  if (!(await client.get(namespaces, { name: namespace })))
    throw new Error(`there is no namespace ${namespace}; create it, and its backups appear there`);
  const key = objectKey({ namespace, name: missing });
  const isClaim = backups.some(({ spec }) => spec.claimName === missing);
  const advice = isClaim && !latest ? "for that claim's last one, add --latest" : "see nodeward backup list";
  throw new Error(`${latest ? `claim ${key} has no good backup` : `there is no VolumeBackup ${key}`}; ${advice}`);
}

export function keptFor(
  replaced: readonly LvmLogicalVolume[],
  claim: string,
  only: string | undefined,
): LvmLogicalVolume[] {
  const kept = replaced.filter(
    (each) => replacedFor(each) === claim && each.metadata.name === (only ?? each.metadata.name),
  );
  if (kept.length === 0) throw new Error(`no replaced volume${only ? ` ${only}` : ""} is kept for claim ${claim}`);
  return kept;
}

function toUndo({ namespace, replaced }: NamespaceSurvey, name: string, { volume }: RestoreFlags): LvmLogicalVolume {
  const kept = keptFor(replaced, objectKey({ namespace, name }), volume);
  const [only, other] = kept;
  if (only && !other) return only;
  const listed = kept.map(({ metadata }) => `${metadata.name} (made ${metadata.creationTimestamp})`).join(", ");
  throw new Error(`several replaced volumes are kept for claim ${name}; name one with --volume: ${listed}`);
}

/** The same request again takes up the one that runs, so a command that was killed can simply be repeated. */
function requestFor(
  existing: readonly Claim[],
  wanted: RequestedClaim[],
  { node, salvage }: RestoreFlags,
): RestoreRequest {
  const request = { id: crypto.randomUUID(), claims: wanted, ...(node && { node }), ...(salvage && { salvage }) };
  const hasFailed = (id: string): boolean =>
    existing.some((claim) => !runningRequestOf(claim) && fieldAt(restoreRequestOf(claim), "id") === id);
  let id: string = request.id;
  for (const claim of existing) {
    const running = runningRequestOf(claim);
    if (!running || hasFailed(running.id)) continue;
    const key = objectKey(claim.metadata);
    if (!jsonEqual({ ...running, id }, { ...request, id }))
      throw new Error(
        `claim ${key} is being restored already; wait for that, or run: nodeward backup restore --cancel ${key}`,
      );
    id = running.id;
  }
  return { ...request, id };
}

interface Entry {
  shown: ClaimRestore;
  create?: Claim;
  existing?: { claim: Claim; wanted: RequestedClaim };
}

function rowFor(name: string, action: ClaimRestore["action"], { backup, volume }: Origin): ClaimRestore {
  return {
    claim: name,
    action,
    from: (backup ?? volume)?.metadata.name ?? "",
    cutAt: backup?.status?.cutAt,
    pods: [],
    notes: [],
  };
}

async function planReplacing(client: KubeClient, survey: NamespaceSurvey, claim: Claim, from: Origin): Promise<Entry> {
  const { name } = claim.metadata;
  const checked = await checkReplacing(client, survey, claim, from);
  if (typeof checked === "string") throw new Error(checked);
  const users = podsUsing(survey, name);
  const notes = users
    .filter((pod) => !controllerOf(pod))
    .map(({ metadata }) => `pod ${metadata.name} has no controller, and will not come back`);
  const { replaces, wanted } = checked;
  const row = rowFor(name, from.backup ? "Replace" : "Undo", from);
  return {
    shown: { ...row, replaces, pods: users.map(({ metadata }) => metadata.name), notes },
    existing: { claim, wanted },
  };
}

function isBeingFilled(claim: Claim, { metadata }: VolumeBackup): boolean {
  return !claim.spec.volumeName && !isDeleting(claim) && sourceKeyOf(claim, "backup") === objectKey(metadata);
}

async function planClaim(
  client: KubeClient,
  survey: NamespaceSurvey,
  from: Origin & { name: string },
  flags: RestoreFlags,
): Promise<Entry> {
  const { name, backup } = from;
  const key = objectKey({ namespace: survey.namespace, name });
  const claim = await client.get(claims, { namespace: survey.namespace, name });
  if (!claim) {
    if (!backup) throw new Error(`there is no claim ${key}`);
    const { create, notes } = await withAttributesOf(client, backup, newClaimFor(backup, name, flags));
    notes.push(...(await checkNew(client, create, backup)));
    return { shown: { ...rowFor(name, "Create", from), notes }, create };
  }
  if (backup && isBeingFilled(claim, backup))
    return { shown: { ...rowFor(name, "Create", from), notes: [`claim ${name} has been made already`] } };
  if (flags.storageClass ?? flags.size)
    throw new Error(`claim ${key} exists and keeps its class and size; name a new one with --claim`);
  return planReplacing(client, survey, claim, from);
}

/** Reads only. Throws where the hub would refuse. */
export async function planRestore(
  client: KubeClient,
  namespace: string,
  names: readonly string[],
  flags: RestoreFlags,
): Promise<RestorePlan> {
  if (flags.node && !(await client.get(nodes, { name: flags.node }))) throw new Error(`there is no node ${flags.node}`);
  // A new claim replaces nothing, so a tenant, who may not list volumes, can still make one.
  const replaced = await ignoring(flags.undo ? [] : [403], replacedVolumes(client));
  const survey = await surveyNamespace(client, namespace, replaced ?? []);
  const backups = flags.undo ? [] : await backupsNamed(client, survey, names, flags);
  const sources = flags.undo
    ? names.map((name) => ({ name, volume: toUndo(survey, name, flags) }))
    : backups.map(({ backup }) => ({ name: flags.claim ?? backup.spec.claimName, backup }));
  const twice = sources.find(({ name }, at) => sources.findIndex((each) => each.name === name) !== at);
  if (twice) throw new Error(`two of the backups are of claim ${twice.name}`);
  const entries = await Promise.all(sources.map((source) => planClaim(client, survey, source, flags)));
  const existing = entries.flatMap((entry) => entry.existing ?? []);
  const notesAt = (at: number): string[] => (backups[at] ? notesOn(backups[at], backups, flags) : []);
  return {
    namespace,
    claims: entries.map(({ shown }, at) => ({ ...shown, notes: [...shown.notes, ...notesAt(at)] })),
    create: entries.flatMap(({ create }) => create ?? []),
    request:
      existing.length > 0
        ? requestFor(
            existing.map(({ claim }) => claim),
            existing.map(({ wanted }) => wanted),
            flags,
          )
        : undefined,
  };
}
