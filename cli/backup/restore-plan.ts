import { backupAnnotations, lastGoodBackup, restoreAnnotations } from "../../api/backup-names.ts";
import { newVolumeAnnotation, provisioningAnnotations, replacedFor, selectedNodeOf } from "../../api/claim-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { fieldAt, jsonEqual } from "../../api/json.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { formatQuantity } from "../../api/quantity.ts";
import { backupConditions } from "../../api/reasons/backups.ts";
import { claimConditions } from "../../api/reasons/storage.ts";
import { lvmLogicalVolumes, volumeBackups } from "../../api/resources.ts";
import { type RequestedClaim, type RestoreRequest, restoreRequestOf } from "../../api/restore-request.ts";
import {
  type ClassOptions,
  classNameOf,
  neededBytes,
  optionsOf,
  waitsForConsumer,
} from "../../hub/claims/class-options.ts";
import { keptBy, planSource } from "../../hub/claims/in-place-plan.ts";
import { sourceKeyOf } from "../../hub/claims/origin.ts";
import { planFromBackup } from "../../hub/claims/source-plans.ts";
import { volumeNameIn } from "../../hub/inventory/inventory.ts";
import { claimsUsedBy } from "../../hub/inventory/node-claims.ts";
import { ignoring } from "../../kube/api-error.ts";
import { namespaces } from "../../kube/built-in.ts";
import type { KubeClient } from "../../kube/client.ts";
import { nodes } from "../../kube/nodes.ts";
import {
  bytesOf,
  type Claim,
  claims,
  type PersistentVolume,
  persistentVolumes,
  requestedBytes,
  storageClasses,
} from "../../kube/volume-kinds.ts";
import { controllerOf, isFinished, type Pod, pods } from "../../kube/workload-kinds.ts";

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

/** The same for backups that were cut at one instant. One that was found in its store has only its time. */
export function runOf({ status }: VolumeBackup): string | undefined {
  return status?.runID ?? status?.cutAt;
}

/**
 * The last good backup of each claim. Those of one pod must agree, so the newest that were cut at one instant win over
 * newer ones that were not.
 */
export function lastBackupsOf(
  { namespace, backups }: NamespaceSurvey,
  wanted: readonly { name: string; uid?: string }[],
): (VolumeBackup | undefined)[] {
  const lastIn = (among: readonly VolumeBackup[]): (VolumeBackup | undefined)[] =>
    wanted.map((each) => lastGoodBackup(among, { namespace, ...each }));
  const last = lastIn(backups);
  const owners = new Set(last.map((each) => each?.status?.claim?.uid));
  const own = backups.filter(({ status }) => owners.has(status?.claim?.uid));
  const runs = [...new Set(own.map(runOf))]
    .map((id) => lastIn(own.filter((each) => runOf(each) === id)))
    .filter((run) => run.every((each, at) => Boolean(each) === Boolean(last[at])));
  const cutAt = (run: (VolumeBackup | undefined)[]): string => run.find(Boolean)?.status?.cutAt ?? "";
  return last.filter(Boolean).length > 1
    ? (runs.sort((one, other) => cutAt(other).localeCompare(cutAt(one)))[0] ?? last)
    : last;
}

/** Undefined for a class that is gone, or another driver's. */
async function optionsNamed(client: KubeClient, name: string | undefined): Promise<ClassOptions | string | undefined> {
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
interface Origin {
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

/** Throws where the hub would refuse the claim, and otherwise gives what there is to note. */
async function checkNew(client: KubeClient, claim: Claim, backup: VolumeBackup): Promise<string[]> {
  const { storageClassName, volumeMode } = claim.spec;
  const options = await optionsNamed(client, storageClassName);
  if (typeof options === "string") throw new Error(options);
  const sizeBytes = options ? neededBytes(claim, options) : requestedBytes(claim);
  const fill = planFromBackup(backup.metadata.name, backup, {
    volumeMode,
    fsType: options?.fsType,
    sizeBytes,
    salvage: false,
  });
  if ("why" in fill) throw new Error(fill.why);
  if (!options)
    throw new Error(`there is no StorageClass ${storageClassName} of ${csiDriverName}; name one with --storage-class`);
  const waits = waitsForConsumer(options.storageClass) && !selectedNodeOf(claim);
  return waits ? [`claim ${claim.metadata.name} is filled once a pod uses it; with --node it is filled now`] : [];
}

function notesOn(backup: VolumeBackup, named: readonly VolumeBackup[], { salvage }: RestoreFlags): string[] {
  const { metadata, status } = backup;
  const ready = backupConditions.ready.find(status?.conditions);
  const left = (metadata.annotations?.[backupAnnotations.cutWith]?.split(",") ?? []).filter(
    (name) => !named.some((each) => each.metadata.name === name),
  );
  return [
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
): Promise<VolumeBackup[]> {
  const { namespace, backups } = survey;
  const identify = async (name: string) => ({
    name,
    uid: (await client.get(claims, { namespace, name }))?.metadata.uid,
  });
  const found = latest
    ? lastBackupsOf(survey, await Promise.all(names.map(identify)))
    : names.map((name) => backups.find(({ metadata }) => metadata.name === name));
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
    const create = newClaimFor(backup, name, flags);
    return { shown: { ...rowFor(name, "Create", from), notes: await checkNew(client, create, backup) }, create };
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
  const survey = await surveyNamespace(client, namespace, await replacedVolumes(client));
  const backups = flags.undo ? [] : await backupsNamed(client, survey, names, flags);
  const sources = flags.undo
    ? names.map((name) => ({ name, volume: toUndo(survey, name, flags) }))
    : backups.map((backup) => ({ name: flags.claim ?? backup.spec.claimName, backup }));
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
