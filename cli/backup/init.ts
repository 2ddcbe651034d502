import { randomBytes, randomUUID } from "node:crypto";
import { readFile, writeFile } from "node:fs/promises";
import { backupAnnotations, prefixOf, secretKeys } from "../../api/backup-names.ts";
import type { Finding } from "../../api/conditions.ts";
import type { BackupStore, BackupStoreSpec } from "../../api/kinds/backup-store.ts";
import { printable, shellWord } from "../../api/printable.ts";
import { storeConditions } from "../../api/reasons/backups.ts";
import { backupStores } from "../../api/resources.ts";
import { OpenStore } from "../../hub/backups/open-store.ts";
import { StoreError } from "../../hub/backups/s3.ts";
import { hasCode } from "../../kube/api-error.ts";
import { type DataObject, secrets } from "../../kube/built-in.ts";
import type { KubeClient } from "../../kube/client.ts";
import { follow } from "../follow.ts";
import { type OutputFlags, printNote, printResult } from "../output.ts";

export interface InitFlags extends OutputFlags {
  endpoint: string;
  bucket: string;
  prefix?: string;
  region?: string;
  caFile?: string;
  keyFile?: string;
  secretName?: string;
  readOnly?: boolean;
  check: boolean;
  wait: boolean;
  dryRun?: boolean;
  timeout: number;
}

/** The key, and whether it is in the Secret or the file already. */
interface Key {
  text: string;
  isInSecret: boolean;
  isInFile: boolean;
}

function locationOf(spec: BackupStoreSpec): string {
  return `${spec.s3.endpoint.replace(/\/$/, "")}/${spec.s3.bucket}/${prefixOf(spec)}`;
}

function valueIn(secret: DataObject | undefined, name: string): string | undefined {
  return (
    Buffer.from(secret?.data?.[name] ?? "", "base64")
      .toString()
      .trim() || undefined
  );
}

/** A key that is in the Secret is never replaced: it may be the only copy. */
async function keyFor(secret: DataObject | undefined, keyFile: string | undefined): Promise<Key> {
  const inSecret = valueIn(secret, secretKeys.backupKey);
  const unlessAbsent = (error: NodeJS.ErrnoException): undefined => {
    if (error.code !== "ENOENT") throw error;
  };
  const inFile = keyFile && (await readFile(keyFile, "utf8").catch(unlessAbsent))?.trim();
  if (inFile === "") throw new Error(`${keyFile} is empty: put the key in it, or remove it to have a new one made`);
  if (inSecret && inFile && inSecret !== inFile) {
    const advice = "give another --secret-name, or delete the Secret once its key is safe elsewhere";
    throw new Error(`the Secret ${secret?.metadata.name} holds another key than ${keyFile}; ${advice}`);
  }
  return { text: inSecret ?? inFile ?? randomBytes(32).toString("hex"), isInSecret: !!inSecret, isInFile: !!inFile };
}

function credentialsFor(secret: DataObject | undefined, env: NodeJS.ProcessEnv): Record<string, string | undefined> {
  const names = [secretKeys.accessKeyId, secretKeys.secretAccessKey];
  const given = names.every((name) => env[name])
    ? names.map((name) => env[name])
    : names.map((name) => valueIn(secret, name));
  if (given.includes(undefined)) throw new Error(`set ${names.join(" and ")} to the bucket's credentials`);
  return Object.fromEntries(names.map((name, at) => [name, given[at]]));
}

function isNew(key: Key): boolean {
  return !key.isInSecret && !key.isInFile;
}

async function checkBucket(store: OpenStore, flags: InitFlags): Promise<void> {
  const location = locationOf(store.spec);
  const isBegun = await store.checkKey();
  if (!isBegun && store.spec.readOnly)
    throw new Error(`${location} holds no backups of Nodeward's; check --bucket and --prefix`);
  const writes = !store.spec.readOnly && !flags.dryRun;
  if (writes) await store.tryWriting();
  const can = writes ? "listed, written, read and deleted from" : "listed";
  printNote(flags, `${location} can be ${can}${isBegun ? ", and the key fits" : ""}.`);
}

/** The store's own message speaks of a Secret that may not be there yet. */
function inTermsOfFlags(error: unknown, location: string, key: Key, { keyFile }: InitFlags): unknown {
  if (!(error instanceof StoreError)) return error;
  if (error.reason === "EndpointUnreachable")
    return new Error(`${error.message}; if only the cluster reaches it, give --no-check`);
  if (error.reason !== "WrongKey" || key.isInSecret) return error;
  if (isNew(key)) return new Error(`${location} has a key already; give a file that holds it with --key-file`);
  return new Error(`the key in ${keyFile} is wrong: ${location} was begun with another`);
}

/** Also has the API server judge it, before anything is written anywhere. */
async function storeFor(
  client: KubeClient,
  name: string,
  flags: InitFlags,
): Promise<{ store: BackupStore; exists: boolean }> {
  const { endpoint, bucket, prefix, region, caFile, readOnly } = flags;
  const present = await client.get(backupStores, { name });
  const caBundle = caFile && (await readFile(caFile, "utf8"));
  const given = JSON.parse(JSON.stringify({ endpoint, bucket, prefix, region, caBundle }));
  const secretName = flags.secretName ?? present?.spec.secretName ?? name;
  const spec: BackupStoreSpec = {
    ...present?.spec,
    s3: { ...present?.spec.s3, ...given },
    secretName,
    ...(readOnly && { readOnly }),
  };
  if (present && locationOf(present.spec) !== locationOf({ ...spec, s3: given })) {
    throw new Error(`the BackupStore ${name} exists, at ${locationOf(present.spec)}; choose another name, or edit it`);
  }
  const store = { metadata: { name, annotations: { [backupAnnotations.list]: randomUUID() } }, spec };
  await write(client, store, present !== undefined, true).catch((error: unknown) => {
    throw hasCode(error, 404)
      ? new Error("the cluster has no kind BackupStore; install or upgrade Nodeward's CRDs")
      : error;
  });
  return { store, exists: present !== undefined };
}

function write(client: KubeClient, store: BackupStore, exists: boolean, dryRun = false): Promise<BackupStore> {
  return exists
    ? client.patch(backupStores, store.metadata, store, { dryRun })
    : client.create(backupStores, store, { dryRun });
}

/** Asks the hub to open and list the store, unless `request` has been made. Throws if it cannot. */
export async function awaitListing(
  client: KubeClient,
  name: string,
  timeoutMs: number,
  request?: string,
): Promise<void> {
  const asked = request ?? randomUUID();
  if (!request)
    await client.patch(backupStores, { name }, { metadata: { annotations: { [backupAnnotations.list]: asked } } });
  const following = {
    timeoutMs,
    afterTimeout: `no hub has listed the BackupStore ${name} yet, and nodeward doctor says whether one runs`,
    linesOf: () => [],
    resultOf(store: BackupStore | undefined): boolean {
      if (!store) throw new Error(`the BackupStore ${name} was deleted`);
      const { listRequest, conditions } = store.status ?? {};
      const isAnswered =
        listRequest !== undefined && listRequest === store.metadata.annotations?.[backupAnnotations.list];
      const isTrouble = ({ type, status, reason }: Finding): boolean =>
        reason === "ListFailed" || (type === storeConditions.ready.type && status === "False");
      const trouble = isAnswered && conditions?.find(isTrouble);
      if (trouble) throw new Error(`the hub cannot use the BackupStore ${name}: ${trouble.message}`);
      return isAnswered && storeConditions.listed.find(conditions) !== undefined;
    },
  };
  await follow(client, backupStores, { name }, following);
}

function sayWhereTheKeyIs({ namespace, name }: DataObject["metadata"], flags: InitFlags): void {
  printNote(
    flags,
    "Keep the key outside the cluster, as in a password manager. Without it, nobody can restore these backups.",
  );
  if (flags.keyFile) return printNote(flags, `It is in ${flags.keyFile}.`);
  const get = `kubectl -n ${shellWord(namespace ?? "")} get secret ${shellWord(name)}`;
  printNote(flags, `This prints it: ${get} -o jsonpath='{.data.${secretKeys.backupKey}}' | base64 -d`);
}

/** It can be run again, as with new credentials. The key is saved before the hub can begin to use it. */
export async function initStore(
  client: KubeClient,
  at: { name: string; namespace: string },
  flags: InitFlags,
): Promise<void> {
  const { store, exists } = await storeFor(client, at.name, flags);
  const metadata = { namespace: at.namespace, name: store.spec.secretName };
  const secret = await client.get(secrets, metadata);
  const key = await keyFor(secret, flags.keyFile);
  if (store.spec.readOnly && isNew(key))
    throw new Error("a read-only store needs the key that it has: give --key-file");
  const values = { ...credentialsFor(secret, process.env), [secretKeys.backupKey]: key.text };
  const opened = new OpenStore(store.spec, values);
  const refuse = (error: unknown): Promise<never> =>
    Promise.reject(inTermsOfFlags(error, locationOf(store.spec), key, flags));
  if (flags.check) await checkBucket(opened, flags).catch(refuse);
  const what = `the Secret ${at.namespace}/${metadata.name}${isNew(key) ? ", with a new key," : ""} and the BackupStore ${at.name}`;
  const result = { store: at.name, location: locationOf(store.spec), secret: metadata, isKeyNew: isNew(key) };
  if (flags.dryRun) return printResult(flags, result, () => printable(`Would write ${what}.`));
  await save(client, { metadata, secret, values }, key.isInFile ? undefined : flags.keyFile);
  await write(client, store, exists);
  printResult(flags, result, () => printable(`Wrote ${what}.`));
  sayWhereTheKeyIs(metadata, flags);
  if (!flags.wait) return;
  await awaitListing(client, at.name, flags.timeout, store.metadata.annotations?.[backupAnnotations.list]);
  printNote(flags, `The BackupStore ${at.name} is Ready.`);
}

async function save(
  client: KubeClient,
  {
    metadata,
    secret,
    values,
  }: { metadata: DataObject["metadata"]; secret?: DataObject; values: Record<string, string | undefined> },
  newKeyFile: string | undefined,
): Promise<void> {
  if (newKeyFile) await writeFile(newKeyFile, `${values[secretKeys.backupKey]}\n`, { mode: 0o600, flag: "wx" });
  const data = Object.fromEntries(
    Object.entries(values).map(([name, value = ""]) => [name, Buffer.from(value).toString("base64")]),
  );
  const { uid, resourceVersion } = secret?.metadata ?? {};
  if (secret) await client.patch(secrets, metadata, { metadata: { uid, resourceVersion }, data });
  else await client.create(secrets, { metadata, data });
}
