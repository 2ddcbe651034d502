import { type Finding, findCondition, mergeConditions } from "../../api/conditions.ts";
import { jsonEqual, mergePatch } from "../../api/json.ts";
import type { VolumeBackup, VolumeBackupStatus } from "../../api/kinds/volume-backup.ts";
import { objectKey, timestamp } from "../../api/object.ts";
import { volumeBackups } from "../../api/resources.ts";
import { ignoring, retryOnConflict } from "../../kube/api-error.ts";
import { recordEvent } from "../../kube/events.ts";
import type { Informer } from "../../kube/informer.ts";
import type { HubContext } from "../context.ts";

/** Neither a store's name nor a repository's path has a space. */
export function repositoryKey(storeName: string, repository: string): string {
  return `${storeName} ${repository}`;
}

export function repositoryKeyOf({ spec, status }: VolumeBackup): string | undefined {
  return status?.repository && repositoryKey(spec.storeName, status.repository);
}

export function claimKeyOfBackup({ metadata, spec }: VolumeBackup): string {
  return objectKey({ namespace: metadata.namespace, name: spec.claimName });
}

export function isRunning({ status }: VolumeBackup): boolean {
  return status?.phase === "Running";
}

export function hasSucceeded({ status }: VolumeBackup): boolean {
  return status?.phase === "Succeeded";
}

/** The VolumeBackups, by what the parts of this feature ask of them. */
export class BackupIndex {
  readonly informer: Informer<VolumeBackup>;
  readonly ofStore: (name: string) => VolumeBackup[];
  /** By `repositoryKey`. */
  readonly inRepository: (key: string) => VolumeBackup[];
  /** By the claim's namespace and name, whatever its UID was. */
  readonly ofClaim: (key: string) => VolumeBackup[];
  readonly inNamespace: (name: string) => VolumeBackup[];
  readonly runningOn: (node: string) => VolumeBackup[];
  readonly #context: HubContext;

  constructor(context: HubContext) {
    const informer = context.informers.of(volumeBackups);
    const by = (keyOf: (backup: VolumeBackup) => string | false | undefined): ((key: string) => VolumeBackup[]) =>
      informer.index((backup) => [keyOf(backup) || []].flat());
    this.#context = context;
    this.informer = informer;
    this.ofStore = by(({ spec }) => spec.storeName);
    this.inRepository = by(repositoryKeyOf);
    this.ofClaim = by(claimKeyOfBackup);
    this.inNamespace = by(({ metadata }) => metadata.namespace);
    this.runningOn = by((backup) => isRunning(backup) && backup.status?.nodeName);
  }

  /** For what a listing or a check has seen. A new trouble is also an Event. */
  async amend(seen: VolumeBackup, fields: Partial<VolumeBackupStatus>, finding?: Finding): Promise<void> {
    const write = async (isRetry: boolean): Promise<void> => {
      const { client } = this.#context;
      const backup = isRetry
        ? await client.get(volumeBackups, seen.metadata)
        : this.informer.get(objectKey(seen.metadata));
      if (backup && backup.metadata.uid === seen.metadata.uid)
        await this.#write(backup, fields, finding ? [finding] : []);
    };
    await ignoring([404], retryOnConflict(write));
  }

  async #write(backup: VolumeBackup, fields: Partial<VolumeBackupStatus>, findings: Finding[]): Promise<void> {
    const { client, scope } = this.#context;
    const { status: before = {}, metadata } = backup;
    const stamp = { now: timestamp(scope.clock.now()), generation: metadata.generation };
    const after = { ...before, ...fields, conditions: mergeConditions(before.conditions ?? [], { findings }, stamp) };
    if (jsonEqual(before, after)) return;
    const patch = { status: mergePatch(before, after) };
    this.informer.wrote(await client.patchSeen(volumeBackups, backup, patch, { subresource: "status" }));
    for (const { type, status, reason, message } of findings) {
      if (status === "True" || findCondition(before.conditions, type)?.reason === reason) continue;
      await recordEvent(this.#context, volumeBackups, backup, { type: "Warning", reason, message });
    }
  }
}
