import { setTimeout as sleep } from "node:timers/promises";
import { restoreAnnotations, restoreProgressOn } from "../../api/backup-names.ts";
import { volumeNameFor } from "../../api/claim-names.ts";
import { formatDuration } from "../../api/duration.ts";
import { fieldAt } from "../../api/json.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { objectKey } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { restoreConditions } from "../../api/reasons/backups.ts";
import { claimConditions } from "../../api/reasons/storage.ts";
import { lvmLogicalVolumes } from "../../api/resources.ts";
import { type RestoreRequest, restoredVolumeName, restoreRequestOf } from "../../api/restore-request.ts";
import { counted } from "../../api/wording.ts";
import { volumeNameIn } from "../../hub/inventory/inventory.ts";
import { swapOf } from "../../hub/volume-swap.ts";
import { hasCode, ignoring } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { eachAtOnce } from "../../kube/each-at-once.ts";
import { messageOf } from "../../kube/log.ts";
import { type Claim, claims, persistentVolumes } from "../../kube/volume-kinds.ts";
import { troubleExitCode } from "../output.ts";
import { ProgressBar } from "./progress.ts";

/** Without a request, it is a new claim. */
export interface AwaitedClaim {
  namespace: string;
  name: string;
  request: RestoreRequest | undefined;
}

interface Sight {
  state: "running" | "done" | "failed";
  message?: string;
  volume?: LvmLogicalVolume;
  /** It waits for this failed claim of its request, and so for ever. */
  needsOthers?: boolean;
}

const pollMs = 250;
const finalReasons: (string | undefined)[] = ["RestoreFailed", "CannotRestore", "Unsupported", "InvalidParameter"];

function sightOf(found: { reason: string; message: string } | undefined, volume: LvmLogicalVolume | undefined): Sight {
  // The bar has the percentage.
  const message = found?.message.replace(/, \d+% done/, "");
  return {
    state: finalReasons.includes(found?.reason) ? "failed" : "running",
    message,
    volume,
    needsOthers: found?.reason === "WaitingForOthers",
  };
}

async function lookInPlace(client: KubeClient, claim: Claim, request: RestoreRequest): Promise<Sight> {
  const wanted = request.claims.find(({ name }) => name === claim.metadata.name);
  const name = wanted ? restoredVolumeName(request, wanted, claim.metadata.uid) : claim.metadata.name;
  const volume = await client.get(lvmLogicalVolumes, { name });
  if (fieldAt(restoreRequestOf(claim), "id") === request.id)
    return sightOf(claimConditions.restoring.find(claim.status?.conditions), volume);
  if (swapOf(volume)) return { state: "running", volume };
  const pv = await client.get(persistentVolumes, { name: claim.spec.volumeName ?? name });
  if (volumeNameIn(pv) === name) return { state: "done", volume };
  return {
    state: "failed",
    message: "the restore was cancelled, or its node answered after all; the claim keeps its volume",
  };
}

async function look(client: KubeClient, { namespace, name, request }: AwaitedClaim): Promise<Sight> {
  const claim = await client.get(claims, { namespace, name });
  if (!claim) return { state: "failed", message: "it has been deleted" };
  if (request) return lookInPlace(client, claim, request);
  // A tenant can do without the volume's progress, but not without its word on what was salvaged.
  const spared = claim.metadata.annotations?.[restoreAnnotations.salvage] ? [] : [403];
  const volume = await ignoring(spared, client.get(lvmLogicalVolumes, { name: volumeNameFor(claim.metadata.uid) }));
  if (claim.status?.phase === "Bound") return { state: "done", volume };
  return sightOf(claimConditions.waiting.find(claim.status?.conditions), volume);
}

function endingOf(key: string, { volume }: Sight, keepsFormer: boolean): string {
  const restored = restoreConditions.restored.find(volume?.status?.conditions);
  if (restored?.reason === "Salvaged") process.exitCode = troubleExitCode;
  const how = restored?.reason === "Salvaged" ? `in part: ${restored.message}` : "";
  const kept = keepsFormer ? ` Its former volume is kept until you run: nodeward backup restore --discard ${key}` : "";
  return `${`Claim ${key} is restored ${how}`.trim()}.${kept}`;
}

/** Shows progress until each claim has its data or has failed, and then throws for those that have. */
export async function awaitRestores(
  client: KubeClient,
  awaited: readonly AwaitedClaim[],
  { timeoutMs = Number.POSITIVE_INFINITY, say }: { timeoutMs?: number; say: (text: string) => void },
): Promise<void> {
  const bar = new ProgressBar();
  const sights = new Map<AwaitedClaim, Sight>();
  const figures = new Map<AwaitedClaim, { doneBytes: number; totalBytes: number }>();
  const withState = (state: Sight["state"]): AwaitedClaim[] =>
    awaited.filter((each) => (sights.get(each)?.state ?? "running") === state);
  const isDoomed = (each: AwaitedClaim): boolean =>
    sights.get(each)?.needsOthers === true &&
    withState("failed").some(({ request }) => request?.id === each.request?.id);

  async function update(each: AwaitedClaim): Promise<void> {
    const sight = await look(client, each).catch((error: unknown): Sight => {
      if (hasCode(error, 401, 403)) throw error;
      return { state: "running", message: messageOf(error) };
    });
    if (sight.state === "running" && sight.message && sight.message !== sights.get(each)?.message)
      bar.say(printable(`${objectKey(each)}: ${sight.message}`));
    sights.set(each, sight);
    const progress = (sight.volume && restoreProgressOn(sight.volume)) ?? figures.get(each);
    if (progress)
      figures.set(each, sight.state === "done" ? { ...progress, doneBytes: progress.totalBytes } : progress);
  }

  const deadline = performance.now() + timeoutMs;
  const sum = (field: "doneBytes" | "totalBytes"): number =>
    [...figures.values()].reduce((all, each) => all + each[field], 0);
  try {
    for (;;) {
      await eachAtOnce(withState("running"), update);
      if (figures.size > 0)
        bar.show(`restoring ${counted(awaited.length, "claim")}`, sum("doneBytes"), sum("totalBytes"));
      if (withState("running").every(isDoomed) || performance.now() > deadline) break;
      await sleep(pollMs * Math.ceil(awaited.length / 8));
    }
  } finally {
    bar.end();
  }
  for (const [each, sight] of sights)
    if (sight.state === "done")
      say(endingOf(objectKey(each), sight, each.request !== undefined && !each.request.ifNodeLost));
  const failures = withState("failed").map((each) => `claim ${objectKey(each)}: ${sights.get(each)?.message}`);
  const unfinished = withState("running").map((each) =>
    isDoomed(each)
      ? `claim ${objectKey(each)}: ${sights.get(each)?.message}`
      : `gave up waiting for claim ${objectKey(each)} after ${formatDuration(timeoutMs)}; its restore goes on`,
  );
  if (failures.length + unfinished.length > 0) throw new Error([...failures, ...unfinished].map(printable).join("\n"));
}
