import { objectKey } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { claimConditions, volumeConditions } from "../../api/reasons/storage.ts";
import { lvmLogicalVolumes } from "../../api/resources.ts";
import { uuidOfPv } from "../../hub/inventory/inventory.ts";
import type { KubeClient } from "../../kube/client.ts";
import { messageOf } from "../../kube/log.ts";
import { type Claim, claims } from "../../kube/volume-kinds.ts";
import { silentScope } from "../client.ts";
import { qualifiedName } from "../flags.ts";
import { type OutputFlags, printNote, printResult } from "../output.ts";
import { waitFor } from "../poll.ts";
import { type Adoption, planAdoption } from "./adoption-plan.ts";
import { type LiveSurvey, type Survey, watchSurvey } from "./survey.ts";

/** Half of what a NodeAgent lists, so that the hub has listed further orphans before those run out. */
const batchSize = 50;

export interface AdoptOptions extends OutputFlags {
  all?: boolean;
  namespace?: string;
  dryRun?: boolean;
  timeout: number;
}

function waitsForOldData({ status }: Claim): boolean {
  return claimConditions.waiting.find(status?.conditions)?.reason === "OldDataFound";
}

/** Also the claims that were restored with their PersistentVolumes, but without their LVMLogicalVolumes. */
function allInNeed(found: Survey, namespace: string | undefined): string[] {
  const orphans = new Set<string | undefined>(found.orphans.map(({ uuid }) => uuid));
  const isChosen = (name?: { namespace?: string }): boolean => namespace === undefined || name?.namespace === namespace;
  const bound = found.pvs.filter(
    (pv) => pv.status?.phase === "Bound" && orphans.has(uuidOfPv(pv)) && isChosen(pv.spec.claimRef),
  );
  const waiting = [...found.claims].filter(([, claim]) => waitsForOldData(claim) && isChosen(claim.metadata));
  return [...waiting.map(([key]) => key), ...bound.flatMap((pv) => uuidOfPv(pv) ?? [])];
}

function refusalOf(claim: Claim | undefined): string | undefined {
  const waiting = claimConditions.waiting.find(claim?.status?.conditions);
  return waiting?.reason === "Unsupported" ? waiting.message : undefined;
}

async function adopt(client: KubeClient, adoption: Adoption, options: AdoptOptions): Promise<void> {
  const { claim, uuid } = adoption;
  const key = objectKey(claim.metadata);
  if (options.dryRun) return printNote(options, `Claim ${key} would be bound to its old data, volume ${uuid}.`);
  // If this is interrupted, the volume is an orphan, which the same command adopts.
  if ("replaces" in adoption && adoption.replaces)
    await client.patchSeen(lvmLogicalVolumes, adoption.replaces, { metadata: { finalizers: null } });
  const { metadata } =
    "create" in adoption
      ? await client.create(lvmLogicalVolumes, adoption.create)
      : await client.patch(lvmLogicalVolumes, adoption.annotate.metadata, {
          metadata: { uid: adoption.annotate.metadata.uid, annotations: adoption.annotations },
        });
  let refusal: string | undefined;
  async function isBound(): Promise<boolean> {
    const [volume, now] = await Promise.all([
      client.get(lvmLogicalVolumes, metadata),
      client.get(claims, claim.metadata),
    ]);
    refusal = refusalOf(now) ?? refusal;
    const { conditions, reason = "it is not Ready yet" } = volume?.status ?? {};
    if (!volumeConditions.ready.isTrue(conditions)) throw new Error(`LVMLogicalVolume ${metadata.name}: ${reason}`);
    return now?.status?.phase === "Bound";
  }
  const giveUp = (): void => {
    if (refusal) throw new Error(`claim ${key}: ${refusal}`);
  };
  await waitFor(`claim ${key} to be bound`, isBound, { timeoutMs: options.timeout, giveUp });
  printNote(options, `Claim ${key} is bound to its old data, volume ${uuid}.`);
  const fence = volumeConditions.stageable.find((await client.get(lvmLogicalVolumes, metadata))?.status?.conditions);
  if (fence) throw new Error(`no pod can mount claim ${key} yet. LVMLogicalVolume ${metadata.name}: ${fence.message}`);
}

/** One claim that cannot be helped does not hold up the others. */
async function adoptInRounds(
  client: KubeClient,
  live: LiveSurvey,
  wanted: () => string[],
  options: AdoptOptions,
): Promise<{ adoptions: { claim: string; uuid: string }[]; failures: string[] }> {
  const adoptions: { claim: string; uuid: string }[] = [];
  const failures = new Set<string>();
  const fail = (error: unknown): void => void failures.add(printable(messageOf(error)));
  const tried = new Set<string>();
  const taken = new Set<string>();
  async function one(name: string): Promise<void> {
    tried.add(name);
    const adoption = planAdoption(live.about(name), name);
    const key = objectKey(adoption.claim.metadata);
    if (taken.has(key)) throw new Error(`${name} is left out, since claim ${key} was named before`);
    taken.add(key);
    // Until the statuses catch up, it may still seem in need under its other name.
    tried.add(key).add(adoption.uuid);
    await adopt(client, adoption, options);
    adoptions.push({ claim: key, uuid: adoption.uuid });
  }
  const untried = (): string[] => wanted().filter((name) => !tried.has(name));
  // An adoption lets further orphans into its node's list, so a name that is not known yet gets its turn last.
  for (let left = untried(); left.length > 0; left = untried()) {
    const known = left.filter((name) => live.knows(name));
    const round = known.length > 0 ? known : left;
    for (let at = 0; at < round.length; at += batchSize)
      await Promise.all(round.slice(at, at + batchSize).map((name) => one(name).catch(fail)));
  }
  if (tried.size === 0) printNote(options, "No claim waits for its old data.");
  return { adoptions, failures: [...failures] };
}

export async function adoptOrphans(client: KubeClient, given: string[], options: AdoptOptions): Promise<void> {
  const { all, namespace } = options;
  if (Boolean(all) === given.length > 0) throw new Error("name the claims, or give --all");
  const names = given.map((each) => qualifiedName(each, namespace));
  const scope = silentScope();
  try {
    const live = await watchSurvey(scope, client);
    const result = await adoptInRounds(client, live, () => (all ? allInNeed(live.whole(), namespace) : names), options);
    // People have been told of each as it ended.
    printResult(options, result, () => "");
    if (result.failures.length > 0) throw new Error(result.failures.join("\n"));
  } finally {
    await scope.close();
  }
}
