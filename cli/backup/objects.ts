import { formatDuration } from "../../api/duration.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { type KubeObject, objectKey, type Resource } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { volumeBackups } from "../../api/resources.ts";
import { someOf } from "../../api/wording.ts";
import { hasCode, ignoring } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Informer } from "../../kube/informer.ts";
import { messageOf } from "../../kube/log.ts";
import { silentScope } from "../client.ts";

/** How the subcommands find and follow objects. */

export function say(line: string): void {
  console.log(printable(line));
}

/** Without a namespace, the name is looked for in all, as `nodeward why` does. */
export async function findNamed<T extends KubeObject>(
  client: KubeClient,
  resource: Resource<T>,
  name: string,
  namespace: string | undefined,
): Promise<T> {
  const fieldSelector = `metadata.name=${name.replace(/[\\,=]/g, "\\$&")}`;
  const listing = await ignoring(namespace ? [] : [403], client.list(resource, { namespace, fieldSelector }));
  if (!listing) throw new Error(`you may not look for ${resource.plural} in all namespaces: give --namespace`);
  const [found, ...others] = listing.items;
  const where = namespace ? `the namespace ${namespace} has no` : "no namespace has a";
  if (!found) throw new Error(`${where} ${resource.kind} named ${name}`);
  if (others.length === 0) return found;
  const namespaces = listing.items.map(({ metadata }) => metadata.namespace ?? "");
  throw new Error(`there is a ${resource.kind} ${name} in ${someOf(namespaces)}: give --namespace`);
}

/**
 * Watches VolumeBackups through the API server, so that the wait outlasts the hub's restart. `isOver` is given them
 * after each change, and they are returned once it says so.
 */
export function followBackups(
  client: KubeClient,
  backups: readonly VolumeBackup[],
  timeoutMs: number | undefined,
  isOver: (current: VolumeBackup[]) => boolean,
): Promise<VolumeBackup[]> {
  const scope = silentScope();
  const [namespace, ...others] = new Set(backups.map(({ metadata }) => metadata.namespace));
  return new Promise<VolumeBackup[]>((resolve, reject) => {
    const informer = new Informer(scope, client, volumeBackups, {
      selection: others.length === 0 ? { namespace } : {},
      onError: (error) => (hasCode(error, 401, 403) ? reject(error) : console.error(printable(messageOf(error)))),
    });
    const look = (): void => {
      if (!informer.synced) return;
      const gone = backups.find(({ metadata }) => informer.get(objectKey(metadata))?.metadata.uid !== metadata.uid);
      if (gone) return reject(new Error(`the VolumeBackup ${objectKey(gone.metadata)} was deleted`));
      const current = backups.flatMap(({ metadata }) => informer.get(objectKey(metadata)) ?? []);
      if (isOver(current)) resolve(current);
    };
    informer.onChange(look);
    void informer.whenSynced.then(look);
    if (timeoutMs === undefined) return;
    const timedOut = (): void =>
      reject(new Error(`gave up waiting after ${formatDuration(timeoutMs)}; the hub goes on`));
    scope.defer(scope.clock.after(timeoutMs, timedOut));
  }).finally(() => scope.close());
}
