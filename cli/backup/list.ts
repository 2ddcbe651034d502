import { backupAnnotations, newestFirst } from "../../api/backup-names.ts";
import type { BackupStore } from "../../api/kinds/backup-store.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { isDeleting } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { backupConditions, storeConditions } from "../../api/reasons/backups.ts";
import { backupStores, volumeBackups } from "../../api/resources.ts";
import { someOf } from "../../api/wording.ts";
import { ignoring } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { documentOf } from "../output.ts";
import { waitFor } from "../poll.ts";
import { age, roughSize } from "../status/columns.ts";
import { type Columns, formatTable } from "../table.ts";
import { awaitListing } from "./init.ts";
import { say } from "./objects.ts";

export interface ListFlags {
  namespace?: string;
  store?: string;
  refresh?: boolean;
  timeout: number;
  output?: "json" | "yaml";
}

function stateOf({ status }: VolumeBackup): string {
  const { reason = "Pending" } = backupConditions.ready.find(status?.conditions) ?? {};
  if (status?.phase === "Failed") return `Failed (${reason})`;
  if (reason === "Running") return `Running (${status?.progress})`;
  return reason === "Stored" ? "Succeeded" : reason;
}

function columnsAt(nowMs: number): Columns<VolumeBackup> {
  const size = (bytes: number | undefined): string | undefined =>
    bytes === undefined ? bytes : roughSize(BigInt(bytes));
  const ago = (time: string | undefined): string | undefined => time && `${age(time, nowMs)} ago`;
  return {
    NAMESPACE: ({ metadata }) => metadata.namespace,
    NAME: ({ metadata }) => metadata.name,
    CLAIM: (backup) => (isAway(backup) ? `${backup.status?.claim?.namespace}/` : "") + backup.spec.claimName,
    STORE: ({ spec }) => spec.storeName,
    STATE: stateOf,
    CUT: ({ status }) => ago(status?.cutAt),
    SIZE: ({ status }) => size(status?.sizeBytes),
    ADDED: ({ status }) => size(status?.addedBytes),
    VERIFIED: ({ status }) =>
      backupConditions.verified.isTrue(status?.conditions) ? ago(status?.check?.at) : undefined,
  };
}

function isAway({ metadata, status }: VolumeBackup): boolean {
  return status?.claim !== undefined && status.claim.namespace !== metadata.namespace;
}

/** A list that may lack something says so. */
function warningOf({ metadata, status }: BackupStore): string | undefined {
  const [ready, listed] = [
    storeConditions.ready.find(status?.conditions),
    storeConditions.listed.find(status?.conditions),
  ];
  const { message = "the hub has not listed it yet" } = (ready?.status === "False" ? ready : listed) ?? {};
  return listed?.status === "True" ? undefined : `The BackupStore ${metadata.name} may hold more: ${message}`;
}

async function readBackups(
  client: KubeClient,
  claimName: string | undefined,
  { namespace, store }: ListFlags,
): Promise<VolumeBackup[]> {
  const list = async (): Promise<VolumeBackup[]> => {
    // An admin's search of a namespace that does not exist yet finds what waits for it in the hub's.
    const all =
      (await ignoring(namespace ? [403] : [], client.list(volumeBackups))) ??
      (await client.list(volumeBackups, { namespace }));
    const own = all.items.filter(({ metadata }) => !namespace || metadata.namespace === namespace);
    return own.length > 0 ? own : all.items.filter(({ status }) => status?.claim?.namespace === namespace);
  };
  const isBeingRead = (backup: VolumeBackup): boolean =>
    !backup.status && !isDeleting(backup) && backup.metadata.annotations?.[backupAnnotations.storedAs] !== undefined;
  let backups = await list();
  const isRead = async (): Promise<boolean> => !(backups = await list()).some(isBeingRead);
  if (backups.some(isBeingRead)) await waitFor("the hub", isRead, { timeoutMs: 5000 }).catch(() => {});
  return backups.filter(
    ({ spec }) => (store ?? spec.storeName) === spec.storeName && (claimName ?? spec.claimName) === spec.claimName,
  );
}

/** Lists the VolumeBackups by claim, the newest first. */
export async function listBackups(client: KubeClient, claimName: string | undefined, flags: ListFlags): Promise<void> {
  const readStores = async (): Promise<BackupStore[] | undefined> =>
    (await ignoring(flags.refresh ? [] : [403], client.list(backupStores)))?.items.filter(
      ({ metadata: { name } }) => (flags.store ?? name) === name,
    );
  let stores = await readStores();
  if (flags.store && stores?.length === 0) throw new Error(`there is no BackupStore ${flags.store}`);
  if (flags.refresh) {
    await Promise.all((stores ?? []).map(({ metadata }) => awaitListing(client, metadata.name, flags.timeout)));
    stores = await readStores();
  }
  const claimOf = ({ metadata, spec }: VolumeBackup): string => `${metadata.namespace} ${spec.claimName}`;
  const backups = (await readBackups(client, claimName, flags)).sort(
    (a, b) => claimOf(a).localeCompare(claimOf(b)) || newestFirst(a, b),
  );
  if (flags.output) console.log(documentOf({ items: backups }, flags.output));
  else printTable(backups, stores ?? []);
  for (const warning of (stores ?? []).flatMap((store) => warningOf(store) ?? [])) console.error(printable(warning));
}

function printTable(backups: VolumeBackup[], stores: BackupStore[]): void {
  if (backups.length === 0) return say("There are no backups.");
  console.log(formatTable(columnsAt(Date.now()), backups));
  const isShared = ({ metadata }: VolumeBackup): boolean =>
    stores.some(({ spec }) => spec.sharing?.some(({ toNamespace }) => toNamespace === metadata.namespace));
  const homeless = stores.length > 0 ? backups.filter((each) => isAway(each) && !isShared(each)) : [];
  const absent = [...new Set(homeless.map(({ status }) => status?.claim?.namespace ?? ""))];
  if (absent.length > 0)
    say(`These namespaces do not exist: ${someOf(absent, 10)}. Create one, and its backups move there.`);
}
