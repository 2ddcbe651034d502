import { backupLabels, newestFirst } from "../../api/backup-names.ts";
import { labelValueFor } from "../../api/names.ts";
import { backupConditions, backupPolicyConditions, storeConditions } from "../../api/reasons/backups.ts";
import { moveConditions } from "../../api/reasons/moves.ts";
import { backupPolicies, backupStores, volumeBackups, volumeMoves } from "../../api/resources.ts";
import { objectTroubles } from "../../diagnosis/diagnosis.ts";
import { fanOut, type Inspection, nodeRef, type Ref, troubledAmong } from "./link.ts";
import type { Reader } from "./reader.ts";

export async function explainStore(reader: Reader, ref: Ref): Promise<Inspection | undefined> {
  const store = await reader.get(backupStores, ref);
  return (
    store && { state: store.spec.s3.endpoint, troubles: objectTroubles("store", store, { location: store.spec.s3 }) }
  );
}

function storeRef(name: string): Ref {
  return { kind: "store", name, only: [storeConditions.ready.type] };
}

export async function explainBackupPolicy(reader: Reader, ref: Ref): Promise<Inspection | undefined> {
  const policy = await reader.get(backupPolicies, ref);
  if (!policy) return undefined;
  const labelSelector = `${backupLabels.policy}=${labelValueFor(ref.name)}`;
  const made = await reader.lookFor(volumeBackups, { namespace: ref.namespace, labelSelector });
  // Of each claim's, the last one stays in the map.
  const newest = new Map(made.toSorted((a, b) => newestFirst(b, a)).map((backup) => [backup.spec.claimName, backup]));
  return {
    state: backupPolicyConditions.upToDate.find(policy.status?.conditions)?.reason ?? "Pending",
    troubles: objectTroubles("backuppolicy", policy),
    next: [storeRef(policy.spec.storeName), ...troubledAmong("backup", [...newest.values()])],
  };
}

export async function explainBackup(reader: Reader, ref: Ref): Promise<Inspection | undefined> {
  const backup = await reader.get(volumeBackups, ref);
  if (!backup) return undefined;
  const { phase = "Pending", nodeName, conditions } = backup.status ?? {};
  const claim: Ref = { kind: "claim", namespace: ref.namespace, name: backup.spec.claimName };
  // What ended it is in its own message. The state of things now says nothing of that.
  const isOpen = phase === "Pending" || phase === "Running";
  const awaitsClaim = ["ClaimNotBound", "ClaimNotFound"].includes(`${backupConditions.ready.find(conditions)?.reason}`);
  const next = [storeRef(backup.spec.storeName), ...(awaitsClaim ? [claim] : nodeRef(nodeName))];
  return { state: phase, troubles: objectTroubles("backup", backup), next: isOpen ? next : [] };
}

export async function explainMove(reader: Reader, ref: Ref): Promise<Inspection | undefined> {
  const move = await reader.get(volumeMoves, ref);
  if (!move) return undefined;
  const { phase = "Pending", fromNode, toNode, volumes = [], pods = [], conditions } = move.status ?? {};
  const behind: Partial<Record<string, Ref[]>> = {
    VolumeNotReady: volumes.flatMap(({ source, target }) => [source, target].map((name) => ({ kind: "volume", name }))),
    EvictionRefused: pods.slice(0, fanOut).map((name) => ({ kind: "pod", namespace: ref.namespace, name })),
    AgentDisconnected: [...nodeRef(fromNode), ...nodeRef(toNode)],
  };
  const reason = moveConditions.ready.find(conditions)?.reason;
  return {
    state: toNode ? `${phase}, from ${fromNode} to ${toNode}` : phase,
    troubles: objectTroubles("move", move),
    next: moveConditions.ready.declares(reason) ? behind[reason] : [],
  };
}
