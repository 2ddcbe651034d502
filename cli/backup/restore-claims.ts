/** What `nodeward retire --force --restore-claims` does for the claims of a node that is lost. */

import { objectKey } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import type { RequestedClaim, RestoreRequest } from "../../api/restore-request.ts";
import { counted } from "../../api/wording.ts";
import { claimsOn } from "../../hub/inventory/node-claims.ts";
import type { KubeClient } from "../../kube/client.ts";
import { type Claim, claims } from "../../kube/volume-kinds.ts";
import { type OutputFlags, printNote } from "../output.ts";
import { type Columns, formatTable } from "../table.ts";
import { groupsOf, lastBackupsOf } from "./last-backups.ts";
import { ageOf, askFor } from "./restore.ts";
import {
  checkReplacing,
  type NamespaceSurvey,
  replacedVolumes,
  runningRequestOf,
  surveyNamespace,
} from "./restore-survey.ts";
import { awaitRestores } from "./restore-wait.ts";

interface LostClaim {
  /** Its namespace and name. */
  claim: string;
  /** Absent for one that is not restored. `note` then says why. */
  backup?: string;
  cutAt?: string;
  note?: string;
}

export interface ClaimRestorePlan {
  claims: LostClaim[];
  requests: { namespace: string; request: RestoreRequest }[];
}

/** One request, so that the claims come to lie on one node. */
async function planGroup(
  client: KubeClient,
  survey: NamespaceSurvey,
  group: readonly Claim[],
): Promise<ClaimRestorePlan> {
  const backups = lastBackupsOf(
    survey,
    group.map(({ metadata }) => metadata),
  );
  const rows: LostClaim[] = [];
  const wanted: RequestedClaim[] = [];
  for (const [at, claim] of group.entries()) {
    const key = objectKey(claim.metadata);
    const { backup, note } = backups[at] ?? {};
    const checked = backup ? await checkReplacing(client, survey, claim, { backup }) : "it has no backup";
    if (typeof checked === "string") rows.push({ claim: key, note: checked });
    else if (backup) {
      rows.push({ claim: key, backup: backup.metadata.name, cutAt: backup.status?.cutAt, note });
      wanted.push(checked.wanted);
    }
  }
  const request = { id: crypto.randomUUID(), claims: wanted, ifNodeLost: true };
  return { claims: rows, requests: wanted.length > 0 ? [{ namespace: survey.namespace, request }] : [] };
}

/** A run that was cut short is taken up: its requests stand, and are also given to the claims that they have not reached. */
function planResumed({ namespace, backups }: NamespaceSurvey, lost: readonly Claim[]): ClaimRestorePlan {
  const running = new Map(lost.flatMap((claim) => runningRequestOf(claim) ?? []).map((each) => [each.id, each]));
  const rows = [...running.values()]
    .flatMap((request) => request.claims)
    .map(({ name, backup, volume }) => ({
      claim: objectKey({ namespace, name }),
      backup: backup ?? volume,
      cutAt: backups.find(({ metadata }) => metadata.name === backup)?.status?.cutAt,
      note: "asked for already",
    }));
  return { claims: rows, requests: [...running.values()].map((request) => ({ namespace, request })) };
}

/** Reads only. A node that has been retired already still has its claims, by their PersistentVolumes. */
export async function planClaimRestores(client: KubeClient, node: string): Promise<ClaimRestorePlan> {
  const lost: Claim[] = [];
  for (const { volume } of await claimsOn(client, node, [])) {
    const { claimRef } = volume.spec;
    const claim = claimRef && (await client.get(claims, claimRef));
    if (claim && claim.metadata.uid === claimRef?.uid) lost.push(claim);
  }
  const replaced = lost.length > 0 ? await replacedVolumes(client) : [];
  const parts: ClaimRestorePlan[] = [];
  for (const namespace of new Set(lost.map(({ metadata }) => metadata.namespace ?? ""))) {
    const survey = await surveyNamespace(client, namespace, replaced);
    const here = lost.filter(({ metadata }) => metadata.namespace === namespace);
    const resumed = planResumed(survey, here);
    const fresh = here.filter(({ metadata }) => !resumed.claims.some(({ claim }) => claim === objectKey(metadata)));
    parts.push(resumed);
    const wanted = fresh.map((claim) => ({ ...claim.metadata, claim }));
    const groups = groupsOf(survey, wanted).map((group) => group.map(({ claim }) => claim));
    for (const group of groups) parts.push(await planGroup(client, survey, group));
  }
  return {
    claims: parts.flatMap((part) => part.claims).sort((one, other) => one.claim.localeCompare(other.claim)),
    requests: parts.flatMap((part) => part.requests),
  };
}

export function describeClaimRestores({ claims: all }: ClaimRestorePlan, nowMs: number): string[] {
  const columns: Columns<LostClaim> = {
    CLAIM: ({ claim }) => claim,
    "RESTORED FROM": ({ backup }) => backup,
    AGE: ({ cutAt }) => ageOf(cutAt, nowMs),
    NOTE: ({ note }) => note,
  };
  const [restored, left] = [all.filter(({ backup }) => backup), all.filter(({ backup }) => !backup)];
  if (all.length === 0) return ["The node has no claim to restore."];
  return [
    ...(restored.length > 0
      ? [...formatTable(columns, restored).split("\n"), "What was written to these claims since then is lost."]
      : []),
    ...(left.length > 0 ? [`NOT restored, and left on the node: ${counted(left.length, "claim")}`] : []),
    ...left.map(({ claim, note }) => printable(`  ${claim}: ${note}`)),
  ];
}

/** The hub fills the new volumes at once, and gives them to the claims only when the node has been forced out. */
export async function startClaimRestores(client: KubeClient, { requests }: ClaimRestorePlan): Promise<void> {
  for (const { namespace, request } of requests) await askFor(client, namespace, request);
}

export function awaitClaimRestores(
  client: KubeClient,
  { requests }: ClaimRestorePlan,
  options: OutputFlags & { timeoutMs?: number },
): Promise<void> {
  const awaited = requests.flatMap(({ namespace, request }) =>
    request.claims.map(({ name }) => ({ namespace, name, request })),
  );
  return awaitRestores(client, awaited, { timeoutMs: options.timeoutMs, say: (text) => printNote(options, text) });
}
