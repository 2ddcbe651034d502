import { randomUUID } from "node:crypto";
import { backupAnnotations, newestFirst } from "../../api/backup-names.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { backupConditions } from "../../api/reasons/backups.ts";
import { volumeBackups } from "../../api/resources.ts";
import type { KubeClient } from "../../kube/client.ts";
import { eachAtOnce } from "../../kube/each-at-once.ts";
import { documentOf, troubleExitCode } from "../output.ts";
import { findNamed, followBackups, say } from "./objects.ts";
import { ProgressBar } from "./progress.ts";

export interface VerifyFlags {
  namespace?: string;
  store?: string;
  claim?: string;
  dryRun?: boolean;
  wait: boolean;
  timeout?: number;
  output?: "json" | "yaml";
}

const { ready, verified } = backupConditions;

function isStored(backup: VolumeBackup): boolean {
  return backup.status?.phase === "Succeeded" && !isDeleting(backup);
}

function repositoryOf({ spec, status }: VolumeBackup): string {
  return `${spec.storeName} ${status?.repository}`;
}

async function chooseBackups(client: KubeClient, names: string[], flags: VerifyFlags): Promise<VolumeBackup[]> {
  const { namespace, store, claim } = flags;
  const named = await Promise.all(names.map((name) => findNamed(client, volumeBackups, name, namespace)));
  const all = names.length > 0 ? named : (await client.list(volumeBackups, { namespace })).items.filter(isStored);
  const chosen = all.filter(
    ({ spec }) => (store ?? spec.storeName) === spec.storeName && (claim ?? spec.claimName) === spec.claimName,
  );
  if (chosen.length === 0) throw new Error("there is no such backup to verify");
  for (const backup of chosen) {
    const { status, message } = ready.find(backup.status?.conditions) ?? {};
    if (isStored(backup) && status !== "Unknown") continue;
    throw new Error(`${objectKey(backup.metadata)} cannot be verified: ${message ?? "it has not begun"}`);
  }
  return chosen.sort((a, b) => repositoryOf(a).localeCompare(repositoryOf(b)) || newestFirst(a, b));
}

function verdictOf({ status }: VolumeBackup): { isWhole: boolean; text: string } {
  if (status?.missing) return { isWhole: false, text: "Missing: the store does not have its snapshot" };
  const check = verified.find(status?.conditions);
  return { isWhole: check?.status === "True", text: `${check?.reason}: ${check?.message}` };
}

async function awaitChecks(client: KubeClient, asking: VolumeBackup[], timeoutMs: number | undefined): Promise<void> {
  const bar = new ProgressBar();
  await followBackups(client, asking, timeoutMs, (current) => {
    const open = current.filter(
      ({ metadata, status }) => status?.check?.request !== metadata.annotations?.[backupAnnotations.verify],
    );
    const { metadata, spec, status } = open.find((each) => each.status?.check?.totalBytes !== undefined) ?? {};
    const { doneBytes = 0, totalBytes = 0 } = status?.check ?? {};
    const label = `${metadata?.namespace}/${spec?.claimName} (${current.length - open.length + 1} of ${current.length})`;
    if (metadata) bar.show(label, doneBytes, totalBytes);
    return open.length === 0;
  }).finally(() => bar.end());
}

/** The hub reads back all of each repository that holds one of the backups. Gives the exit code. */
export async function verifyBackups(client: KubeClient, names: string[], flags: VerifyFlags): Promise<number> {
  const chosen = await chooseBackups(client, names, flags);
  // One request has the whole repository checked, and the hub answers it last.
  const asking = chosen.filter(
    (each, at) => at === 0 || repositoryOf(each) !== repositoryOf(chosen[at - 1] as VolumeBackup),
  );
  const verb = flags.dryRun ? "Would read" : "The hub reads";
  for (const { spec, status } of flags.output ? [] : asking)
    say(`${verb} back ${status?.repository} from ${spec.storeName}.`);
  const patch = { metadata: { annotations: { [backupAnnotations.verify]: randomUUID() } } };
  await eachAtOnce(asking, async ({ metadata }) => {
    await client.patch(volumeBackups, metadata, patch, { dryRun: flags.dryRun });
  });
  if (flags.dryRun || !flags.wait) return report(flags.output ? chosen : [], flags.output, false);
  await awaitChecks(client, asking, flags.timeout);
  const checked = await Promise.all(chosen.map(({ metadata }) => client.get(volumeBackups, metadata)));
  return report(
    checked.filter((each) => each !== undefined),
    flags.output,
    true,
  );
}

function report(backups: VolumeBackup[], output: VerifyFlags["output"], areChecked: boolean): number {
  if (output) console.log(documentOf({ items: backups }, output));
  else for (const backup of backups) say(`${objectKey(backup.metadata)}: ${verdictOf(backup).text}`);
  if (!areChecked || backups.every((each) => verdictOf(each).isWhole)) return 0;
  const isUnwell = ({ status }: VolumeBackup): boolean =>
    status?.missing === true || verified.find(status?.conditions)?.status === "False";
  return backups.some(isUnwell) ? troubleExitCode : 1;
}
