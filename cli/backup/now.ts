import { randomBytes } from "node:crypto";
import { backupAnnotations } from "../../api/backup-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import type { BackupStore } from "../../api/kinds/backup-store.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { fitName } from "../../api/names.ts";
import { hasEnded, objectKey, timestamp } from "../../api/object.ts";
import { backupConditions } from "../../api/reasons/backups.ts";
import { backupPolicies, backupStores, volumeBackups } from "../../api/resources.ts";
import { someOf } from "../../api/wording.ts";
import { ignoring } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { type Claim, claims, handleOf, persistentVolumes } from "../../kube/volume-kinds.ts";
import { documentOf } from "../output.ts";
import { roughSize } from "../status/columns.ts";
import { findNamed, followBackups, say } from "./objects.ts";
import { ProgressBar } from "./progress.ts";

export interface NowFlags {
  namespace?: string;
  store?: string;
  name?: string;
  dryRun?: boolean;
  wait?: boolean;
  timeout?: number;
  output?: "json" | "yaml";
}

/** A tenant may not list stores, and then its policies tell. */
async function chooseStore(
  client: KubeClient,
  namespace: string | undefined,
  given: string | undefined,
): Promise<string> {
  const stores = (await ignoring([403], client.list(backupStores)))?.items;
  if (given) return stores ? checked(given, stores) : given;
  const writable = stores?.filter(({ spec }) => !spec.readOnly).map(({ metadata }) => metadata.name);
  if (writable?.length === 0)
    throw new Error("there is no BackupStore that takes backups; nodeward backup init makes one");
  return onlyOf(writable) ?? storeOfPolicies(client, namespace, writable);
}

function checked(name: string, stores: BackupStore[]): string {
  const store = stores.find(({ metadata }) => metadata.name === name);
  if (!store) throw new Error(`there is no BackupStore ${name}`);
  if (store.spec.readOnly) throw new Error(`the BackupStore ${name} is read-only`);
  return name;
}

function onlyOf(names: string[] = []): string | undefined {
  return new Set(names).size === 1 ? names[0] : undefined;
}

async function storeOfPolicies(
  client: KubeClient,
  namespace: string | undefined,
  writable?: string[],
): Promise<string> {
  const policies = await ignoring([403], client.list(backupPolicies, { namespace }));
  const only = onlyOf(policies?.items.map(({ spec }) => spec.storeName));
  if (only) return only;
  throw new Error(`give --store${writable ? `, as one of ${someOf(writable, 10)}` : ""}`);
}

async function checkClaim(client: KubeClient, { metadata, spec: { volumeName } }: Claim): Promise<void> {
  if (!volumeName)
    throw new Error(`the claim ${objectKey(metadata)} has no volume yet, so there is nothing to back up`);
  const pv = await ignoring([403], client.get(persistentVolumes, { name: volumeName }));
  if (pv && !handleOf(pv, csiDriverName))
    throw new Error(`the claim ${objectKey(metadata)} has a volume of another driver`);
}

async function findClaims(client: KubeClient, names: string[], namespace: string | undefined): Promise<Claim[]> {
  const found: Claim[] = [];
  for (const name of new Set(names))
    found.push(await findNamed(client, claims, name, namespace ?? found[0]?.metadata.namespace));
  for (const claim of found) await checkClaim(client, claim);
  return found;
}

function backupsOf(found: Claim[], storeName: string, given: string | undefined): VolumeBackup[] {
  const suffix = `${timestamp(Date.now())
    .replace(/-|:|\d\dZ$/g, "")
    .replace("T", "-")}-${randomBytes(3).toString("hex").slice(1)}`;
  const nameFor = ({ metadata: { name } }: Claim): string => {
    if (given === undefined) return `${fitName(name, 230)}-${suffix}`;
    return found.length === 1 ? given : fitName(`${given}-${name}`, 253);
  };
  const annotations = found.length > 1 ? { [backupAnnotations.cutWith]: found.map(nameFor).join() } : undefined;
  return found.map((claim) => ({
    metadata: { namespace: claim.metadata.namespace, name: nameFor(claim), annotations },
    spec: { storeName, claimName: claim.metadata.name },
  }));
}

function showProgress(bar: ProgressBar, backups: VolumeBackup[]): void {
  const sum = (bytesOf: (backup: VolumeBackup) => number | undefined): number =>
    backups.reduce((total, backup) => total + (bytesOf(backup) ?? 0), 0);
  const conditions = backups
    .filter((each) => !hasEnded(each))
    .map(({ status }) => backupConditions.ready.find(status?.conditions));
  const wait = conditions.find((each) => each?.reason !== "Running");
  if (wait) return bar.say(wait.message);
  const label = someOf(backups.map(({ spec }) => spec.claimName));
  if (conditions.includes(undefined)) return;
  bar.show(
    label,
    sum(({ status }) => status?.doneBytes ?? status?.sizeBytes),
    sum(({ status }) => status?.sizeBytes),
  );
}

function sayResults(backups: VolumeBackup[]): void {
  for (const { metadata, status: { phase, sizeBytes = 0, addedBytes = 0, cutAt } = {} } of backups) {
    const [size, added] = [sizeBytes, addedBytes].map((bytes) => roughSize(BigInt(bytes)));
    if (phase === "Succeeded")
      say(`${objectKey(metadata)} succeeded: ${size} as it was at ${cutAt}, which added ${added} to the store.`);
  }
}

async function awaitEnd(
  client: KubeClient,
  backups: VolumeBackup[],
  timeoutMs: number | undefined,
): Promise<VolumeBackup[]> {
  const bar = new ProgressBar();
  return followBackups(client, backups, timeoutMs, (current) => {
    if (!current.some(({ status }) => status?.phase === "Failed")) showProgress(bar, current);
    return current.every(hasEnded);
  }).finally(() => bar.end());
}

/** Claims that are named together and lie on one node are cut at one instant. It changes nothing. */
export async function planBackups(client: KubeClient, claimNames: string[], flags: NowFlags): Promise<VolumeBackup[]> {
  const found = await findClaims(client, claimNames, flags.namespace);
  const planned = backupsOf(found, await chooseStore(client, found[0]?.metadata.namespace, flags.store), flags.name);
  // So that one refusal leaves none of them.
  await Promise.all(planned.map((backup) => client.create(volumeBackups, backup, { dryRun: true })));
  return planned;
}

export function describeBackup({ metadata, spec }: VolumeBackup, dryRun?: boolean): string {
  return `${dryRun ? "Would back" : "Backing"} up ${spec.claimName} to ${spec.storeName}, as the VolumeBackup ${objectKey(metadata)}.`;
}

export async function backUpNow(client: KubeClient, claimNames: string[], flags: NowFlags): Promise<void> {
  const { dryRun, output } = flags;
  const planned = await planBackups(client, claimNames, flags);
  let backups = dryRun ? planned : await Promise.all(planned.map((backup) => client.create(volumeBackups, backup)));
  for (const backup of output ? [] : backups) say(describeBackup(backup, dryRun));
  if (flags.wait && !dryRun) backups = await awaitEnd(client, backups, flags.timeout);
  report(backups, output);
}

function report(backups: VolumeBackup[], output: NowFlags["output"]): void {
  if (output) console.log(documentOf({ items: backups }, output));
  else sayResults(backups);
  const failures = backups
    .filter(({ status }) => status?.phase === "Failed")
    .map(
      ({ metadata, status }) =>
        `${objectKey(metadata)} failed: ${backupConditions.ready.find(status?.conditions)?.message}`,
    );
  if (failures.length > 0) throw new Error(failures.join("\n"));
}
