/**
 * Changes the driver of claims whose pods may be running. A kubelet cannot follow that under a running pod, and a
 * controller replaces an evicted pod at once. So the former PersistentVolume goes first, which running pods do not notice
 * and which keeps new ones waiting. Then the pods are evicted, and only then does the coming one appear.
 */
import { setTimeout as sleep } from "node:timers/promises";
import { isDeleting, objectKey } from "../../api/object.ts";
import { someOf } from "../../api/wording.ts";
import { budgetHoldup } from "../../diagnosis/forecast-drain.ts";
import { advanceSwap } from "../../hub/volume-swap.ts";
import { hasCode, ignoring } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { evictPod } from "../../kube/eviction.ts";
import { messageOf } from "../../kube/log.ts";
import { claims, type PersistentVolume, persistentVolumes } from "../../kube/volume-kinds.ts";
import {
  controllerOf,
  covers,
  type DisruptionBudget,
  disruptionBudgets,
  type Pod,
  pods,
} from "../../kube/workload-kinds.ts";
import type { Change } from "./marks.ts";
import { claimKeysOf, listPods } from "./survey.ts";

export interface Session {
  client: KubeClient;
  /** Of each wait. */
  timeoutMs: number;
  evict: boolean;
  /** Aborts at Ctrl-C. */
  interrupted: AbortSignal;
  say(line: string): void;
}

/** Polls until `check` gives nothing. Otherwise it gives what is awaited, which is shown once it has lasted. */
export async function until(session: Session, check: () => Promise<string | undefined>): Promise<void> {
  const startedAt = performance.now();
  let shown: string | undefined;
  for (let pauseMs = 20; ; pauseMs = Math.min(2000, pauseMs * 1.5)) {
    const awaited = await check();
    if (awaited === undefined) return;
    const waitedMs = performance.now() - startedAt;
    if (waitedMs > session.timeoutMs) throw new Error(`waited ${session.timeoutMs / 1000} s for ${awaited}`);
    if (waitedMs > 3000 && awaited !== shown) {
      shown = awaited;
      session.say(`Waiting for ${awaited}`);
    }
    await sleep(pauseMs);
    session.interrupted.throwIfAborted();
  }
}

export async function podsOf({ client }: Session, claimKeys: readonly string[]): Promise<Pod[]> {
  const namespaces = new Set(claimKeys.map((key) => key.split("/")[0]));
  const found = await Promise.all([...namespaces].map((namespace) => listPods(client, namespace)));
  return found.flat().filter((pod) => claimKeysOf(pod).some((key) => claimKeys.includes(key)));
}

/** Gives what holds the eviction up. */
async function evict({ client, evict: mayEvict }: Session, pod: Pod, dryRun: boolean): Promise<string | undefined> {
  if (isDeleting(pod)) return undefined;
  if (!mayEvict || (controllerOf(pod)?.kind ?? "Job") === "Job")
    throw new Error(`pod ${objectKey(pod.metadata)} has the claim now, and is not evicted`);
  try {
    await ignoring([409], evictPod(client, pod, { dryRun }));
    return undefined;
  } catch (error) {
    if (!hasCode(error, 429)) throw error;
    return `the disruption budget of pod ${objectKey(pod.metadata)} to allow its eviction`;
  }
}

/** All of them at once, since none can start again until the last has stopped. */
export function untilEvictable(session: Session, claimKeys: readonly string[]): Promise<void> {
  return until(session, async () => {
    const running = (await podsOf(session, claimKeys)).filter((pod) => !isDeleting(pod));
    const namespace = running[0]?.metadata.namespace;
    const budgets = namespace ? (await session.client.list(disruptionBudgets, { namespace })).items : [];
    const used = new Map<DisruptionBudget, number>();
    for (const pod of running) {
      const own = budgets.filter((budget) => covers(budget, pod));
      const holdup = budgetHoldup(pod, own, used);
      const awaited = holdup
        ? `the disruption budget of pod ${objectKey(pod.metadata)}: ${holdup.reason}`
        : await evict(session, pod, true);
      if (awaited) return awaited;
    }
    return undefined;
  });
}

function stopPods(session: Session, running: readonly Pod[]): Promise<void> {
  return until(session, async () => {
    const left: string[] = [];
    for (const { metadata } of running) {
      const pod = await session.client.get(pods, metadata);
      if (!pod || pod.metadata.uid !== metadata.uid) continue;
      left.push((await evict(session, pod, false)) ?? `pod ${objectKey(metadata)} to stop`);
    }
    return left[0];
  });
}

/** Gives the PersistentVolume that has taken its place, if one has. */
async function removeFormer({ client }: Session, { former, formerUid }: Change): Promise<PersistentVolume | undefined> {
  for (;;) {
    const pv = await client.get(persistentVolumes, former.metadata);
    if (pv?.metadata.uid !== formerUid) return pv;
    const { name, uid, resourceVersion } = pv.metadata;
    // Under the policy Delete, its provisioner would take the data. Each write is to the version that was seen.
    const write: Promise<unknown> =
      pv.spec.persistentVolumeReclaimPolicy !== "Retain"
        ? client.patchSeen(persistentVolumes, pv, { spec: { persistentVolumeReclaimPolicy: "Retain" } })
        : isDeleting(pv)
          ? client.patchSeen(persistentVolumes, pv, { metadata: { finalizers: null } })
          : client.delete(persistentVolumes, { name, uid, resourceVersion });
    await ignoring([404, 409], write);
  }
}

/** It is not interrupted, since the claim has no volume until it ends. */
function bind(session: Session, { formerUid, node }: Change, pv: PersistentVolume): Promise<void> {
  const { claimRef = { name: "" } } = pv.spec;
  return until({ ...session, interrupted: new AbortController().signal, timeoutMs: 120_000 }, async () => {
    const step = await advanceSwap(session.client, { formerUid, pv, node });
    if (step.do === "blocked") throw new Error(step.why);
    const claim = await session.client.get(claims, claimRef);
    const isBound = !claim || claim.metadata.uid !== claimRef.uid || claim.status?.phase === "Bound";
    return step.do === "finish" && isBound ? undefined : `claim ${objectKey(claimRef)} to be bound`;
  });
}

export class HandedBack extends Error {}

/**
 * Carries out changes that are on record, from wherever an earlier run has left them. If the pods cannot be stopped, it
 * puts the former PersistentVolumes back and throws HandedBack.
 */
export async function handOver(session: Session, changes: readonly Change[]): Promise<void> {
  const [open, takenBack]: [Change[], Change[]] = [[], []];
  for (const change of changes) {
    const successor = await removeFormer(session, change);
    if (!successor) open.push(change);
    else if (successor.spec.csi?.driver === change.former.spec.csi?.driver) takenBack.push(change);
  }
  const claimKeys = open.map(({ coming }) => objectKey(coming.spec.claimRef ?? { name: "" }));
  const end = async (isBack: (change: Change) => boolean): Promise<void> => {
    await Promise.all(changes.map((change) => bind(session, change, isBack(change) ? change.former : change.coming)));
  };
  try {
    // A pod that is given a node after this cannot have read the former PersistentVolume.
    await stopPods(session, await podsOf(session, claimKeys));
  } catch (cause) {
    await end((change) => open.includes(change) || takenBack.includes(change));
    throw new HandedBack(`${messageOf(cause)}; ${someOf(claimKeys)} stays with its driver`, { cause });
  }
  await end((change) => takenBack.includes(change));
}

export function countReady(all: readonly Pod[]): number {
  return all.filter(
    (pod) =>
      !isDeleting(pod) && pod.status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True"),
  ).length;
}
