/**
 * `nodeward backup restore`. It makes a claim with a `dataSourceRef`, or annotates those that exist, and the hub does
 * all the rest. `restore-plan.ts` decides which, and `restore-wait.ts` follows it.
 */

import { replacedFor } from "../../api/claim-names.ts";
import { formatDuration } from "../../api/duration.ts";
import { jsonEqual } from "../../api/json.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { type KubeObject, objectKey } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { claimConditions } from "../../api/reasons/storage.ts";
import { lvmLogicalVolumes, volumeBackups } from "../../api/resources.ts";
import {
  type RestoreRequest,
  restoreFor,
  restoreRequestAnnotation,
  restoreRequestOf,
} from "../../api/restore-request.ts";
import { counted } from "../../api/wording.ts";
import { retryOnConflict } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { type Claim, claims, persistentVolumes } from "../../kube/volume-kinds.ts";
import { documentOf } from "../output.ts";
import { waitFor } from "../poll.ts";
import { type Columns, formatTable } from "../table.ts";
import { agrees } from "../terminal.ts";
import { findNamed } from "./objects.ts";
import { type ClaimRestore, keptFor, planRestore, type RestoreFlags, type RestorePlan } from "./restore-plan.ts";
import { replacedVolumes } from "./restore-survey.ts";
import { awaitRestores } from "./restore-wait.ts";

const dayMs = 86_400_000;

/** To the second while it is young, and in days once it is old. */
export function ageOf(cutAt: string | undefined, nowMs: number): string | undefined {
  if (cutAt === undefined) return undefined;
  const ageMs = Math.max(1000, nowMs - Date.parse(cutAt));
  return ageMs < 2 * dayMs ? formatDuration(ageMs) : counted(Math.floor(ageMs / dayMs), "day");
}

const columns: Columns<ClaimRestore> = {
  CLAIM: ({ claim }) => claim,
  ACTION: ({ action }) => action,
  FROM: ({ from }) => from,
  AGE: ({ cutAt }) => ageOf(cutAt, Date.now()),
  KEEPS: ({ replaces }) => replaces,
  EVICTS: ({ pods }) => pods.join(","),
};

export async function namespaceOf(client: KubeClient, [name = ""]: string[], flags: RestoreFlags): Promise<string> {
  const namesClaims = flags.latest || flags.cancel || flags.undo || flags.discard;
  const { metadata } = await findNamed<KubeObject>(client, namesClaims ? claims : volumeBackups, name, undefined);
  return metadata.namespace ?? "";
}

/** With `-o`, standard output has the document alone. */
function sayerFor({ output }: RestoreFlags): (text: string) => void {
  return (text) => (output ? console.error : console.log)(printable(text));
}

async function isConfirmed(question: string, flags: RestoreFlags): Promise<boolean> {
  if (flags.dryRun) sayerFor(flags)("This was a dry run, and nothing was changed.");
  else if (!flags.yes && flags.output) throw new Error("with --output, give --yes or --dry-run");
  else if (!flags.yes && !(await agrees(question))) throw new Error("nothing was changed");
  return !flags.dryRun;
}

function setRequest(client: KubeClient, { metadata }: Claim, request: RestoreRequest | undefined): Promise<Claim> {
  const annotations = { [restoreRequestAnnotation]: request ? JSON.stringify(request) : null };
  return client.patch(claims, metadata, { metadata: { uid: metadata.uid, annotations } });
}

/** The hub starts once each of the claims has the request, so this may be cut short and repeated. */
export async function askFor(client: KubeClient, namespace: string, request: RestoreRequest): Promise<void> {
  for (const { name, pv: uid } of request.claims) {
    const claim = await client.get(claims, { namespace, name });
    if (!claim?.spec.volumeName) throw new Error(`claim ${objectKey({ namespace, name })} has gone in the meantime`);
    if (jsonEqual(restoreRequestOf(claim), request)) continue;
    const pv = await client.get(persistentVolumes, { name: claim.spec.volumeName });
    // It has been restored by now, or the hub will say why it cannot be.
    if (pv?.metadata.uid !== uid && request.claims.length > 1) continue;
    if (restoreRequestOf(claim)) await setRequest(client, claim, undefined);
    // What the hub said of an earlier request must not pass for its answer to this one.
    const isClear = async (): Promise<boolean> =>
      !claimConditions.restoring.find((await client.get(claims, claim.metadata))?.status?.conditions);
    await waitFor(`the hub to end the earlier restore of claim ${name}`, isClear);
    await setRequest(client, claim, request);
  }
}

export function describeRestore({ claims: planned }: RestorePlan): string {
  const notes = planned.flatMap(({ notes }) => notes).map((note) => printable(`Note: ${note}.`));
  return [formatTable(columns, planned), ...notes].join("\n");
}

function show(plan: RestorePlan, { output }: RestoreFlags): void {
  const { namespace, claims: planned } = plan;
  console.log(output ? documentOf({ namespace, claims: planned }, output) : `${describeRestore(plan)}\n`);
}

export async function restore(
  client: KubeClient,
  namespace: string,
  names: string[],
  flags: RestoreFlags,
): Promise<void> {
  const plan = await planRestore(client, namespace, names, flags);
  const { create, request } = plan;
  // Quotas and admission have their say before anything is changed.
  for (const claim of create) await client.create(claims, claim, { dryRun: true });
  show(plan, flags);
  const question = `Replace the data of ${request?.claims.map(({ name }) => name).join(", ")}? The present volumes are kept.`;
  if (!(await isConfirmed(question, { ...flags, yes: flags.yes || !request }))) return;
  for (const claim of create) await client.create(claims, claim);
  if (request) await askFor(client, namespace, request);
  const say = sayerFor(flags);
  if (!flags.wait && flags.timeout === undefined)
    return say(
      `The restore has been asked for. To follow it, run: nodeward why -n ${namespace} pvc/${plan.claims[0]?.claim}`,
    );
  const awaited = plan.claims.map(({ claim, action }) => ({
    namespace,
    name: claim,
    request: action === "Create" ? undefined : request,
  }));
  await awaitRestores(client, awaited, { timeoutMs: flags.timeout, say });
}

/** The claim if it is being restored, and the others of its request, which would wait for it for ever. */
async function restoredWith(client: KubeClient, namespace: string, name: string): Promise<Claim[]> {
  const claim = await client.get(claims, { namespace, name });
  if (!claim) throw new Error(`there is no claim ${objectKey({ namespace, name })}`);
  const request = restoreRequestOf(claim);
  if (request === undefined) return [];
  if (request === "invalid") return [claim];
  const all = await Promise.all(request.claims.map((each) => client.get(claims, { namespace, name: each.name })));
  return all.filter((each): each is Claim => jsonEqual(restoreRequestOf(each), request));
}

export async function cancel(
  client: KubeClient,
  namespace: string,
  names: string[],
  flags: RestoreFlags,
): Promise<void> {
  const groups = await Promise.all(names.map((name) => restoredWith(client, namespace, name)));
  const found = new Map(groups.flat().map((claim) => [claim.metadata.name, claim]));
  const late = groups
    .flat()
    .find(({ status }) => claimConditions.restoring.find(status?.conditions)?.reason === "Switching");
  if (late)
    throw new Error(`claim ${late.metadata.name} is being given its new volume; wait for that, and then use --undo`);
  const say = sayerFor(flags);
  if (flags.output) console.log(documentOf({ namespace, cancels: [...found.keys()] }, flags.output));
  if (found.size === 0) say("No restore into these claims has been asked for.");
  for (const claim of found.values()) {
    if (!flags.dryRun) await setRequest(client, claim, undefined);
    say(`The restore into claim ${objectKey(claim.metadata)} ${flags.dryRun ? "would be" : "is"} cancelled.`);
  }
}

async function destroy(
  client: KubeClient,
  { metadata: { name, uid } }: LvmLogicalVolume,
  flags: RestoreFlags,
): Promise<void> {
  // It may have been given back while the question stood, and the hub may still be writing to it.
  await retryOnConflict(async () => {
    const live = await client.get(lvmLogicalVolumes, { name });
    if (!live) return;
    if (live.metadata.uid !== uid || restoreFor(live) || !replacedFor(live))
      throw new Error(`${name} is no longer a replaced volume, and is kept`);
    await client.delete(lvmLogicalVolumes, live.metadata);
  });
  const isGone = async (): Promise<boolean> => (await client.get(lvmLogicalVolumes, { name })) === undefined;
  const waits = flags.wait || flags.timeout !== undefined;
  if (waits)
    await waitFor(`LVMLogicalVolume ${name} to go`, isGone, { timeoutMs: flags.timeout ?? Number.POSITIVE_INFINITY });
  sayerFor(flags)(`LVMLogicalVolume ${name} is ${waits ? "destroyed" : "being destroyed"}.`);
}

export async function discard(
  client: KubeClient,
  namespace: string,
  names: string[],
  flags: RestoreFlags,
): Promise<void> {
  const replaced = await replacedVolumes(client);
  const doomed = names.flatMap((claim) =>
    keptFor(replaced, objectKey({ namespace, name: claim }), flags.volume).map((volume) => ({ claim, volume })),
  );
  const returning = doomed.find(({ volume }) => restoreFor(volume));
  if (returning) throw new Error(`${returning.volume.metadata.name} is being given back to claim ${returning.claim}`);
  const rows = doomed.map(({ claim, volume: { metadata, status } }) => ({
    claim,
    volume: metadata.name,
    size: status?.actualSize,
    createdAt: metadata.creationTimestamp,
  }));
  const shown: Columns<(typeof rows)[number]> = {
    CLAIM: ({ claim }) => claim,
    "REPLACED VOLUME": ({ volume }) => volume,
    SIZE: ({ size }) => size,
    CREATED: ({ createdAt }) => createdAt,
  };
  console.log(flags.output ? documentOf({ namespace, volumes: rows }, flags.output) : `${formatTable(shown, rows)}\n`);
  if (!(await isConfirmed(`Destroy ${counted(rows.length, "volume")} for good?`, flags))) return;
  for (const { volume } of doomed) await destroy(client, volume, flags);
}
