import { holderFor } from "../../agent/works/objects/marks.ts";
import { Remover } from "../../agent/works/objects/removal.ts";
import { recordedIn } from "../../agent/works/records/ledger.ts";
import { type BorrowedApi, borrowedApis } from "../../api/borrowed-apis.ts";
import { kinds } from "../../api/kinds/index.ts";
import { maintenanceFinalizer } from "../../api/maintenance.ts";
import { annotations, finalizers, isWorkNamespace, labels, labelValueFor } from "../../api/names.ts";
import { objectKey } from "../../api/object.ts";
import { appliedManifestWorks, nodeAgents } from "../../api/resources.ts";
import { storageFinalizer } from "../../api/storage-names.ts";
import { ignoring, retryOnConflict } from "../../kube/api-error.ts";
import { namespaces } from "../../kube/built-in.ts";
import type { KubeClient } from "../../kube/client.ts";
import { systemClock } from "../../kube/clock.ts";
import { Discovery } from "../../kube/discovery.ts";
import { eachAtOnce } from "../../kube/each-at-once.ts";
import { createLogger, messageOf } from "../../kube/log.ts";
import { nodes } from "../../kube/nodes.ts";
import { persistentVolumes } from "../../kube/volume-kinds.ts";
import { type Found, findAll } from "./installed.ts";

/** Takes our finalizers off, in such a way that the garbage collector can then delete nothing that a work applied. */

export interface Held extends Found {
  ours: string[];
}

export function describe({ resource, metadata }: Found): string {
  return `${resource.kind} ${objectKey(metadata)}`;
}

function isOurRecord({ resource, metadata }: Found): boolean {
  const isMarked = labels.node in (metadata.labels ?? {}) || annotations.ledger in (metadata.annotations ?? {});
  return resource === appliedManifestWorks && isMarked;
}

/** Every object with a finalizer of ours, and every record of ours, since objects may refer to it. */
export async function findHeld(client: KubeClient, apis: readonly BorrowedApi[]): Promise<Held[]> {
  const all = await findAll(client, [...kinds.map(({ resource }) => resource), persistentVolumes, nodes, namespaces]);
  const workNamespaces = new Set<string | undefined>(
    all.filter((each) => each.resource === namespaces && isWorkNamespace(each)).map(({ metadata }) => metadata.name),
  );
  const isOurs = (finalizer: string, found: Found): boolean => {
    const isServed = apis.some((api) => borrowedApis[api] === found.resource.group);
    if (finalizer === finalizers.record) return isOurRecord(found);
    if (finalizer === finalizers.work) return isServed && workNamespaces.has(found.metadata.namespace);
    if (finalizer === storageFinalizer || finalizer === maintenanceFinalizer) return isServed;
    return /^([^/]+\.)?nodeward\.dev\//.test(finalizer);
  };
  return all
    .map((found) => ({ ...found, ours: found.metadata.finalizers?.filter((name) => isOurs(name, found)) ?? [] }))
    .filter((held) => held.ours.length > 0 || isOurRecord(held));
}

async function removeFinalizers(client: KubeClient, { resource, metadata, ours }: Held): Promise<void> {
  if (ours.length === 0) return;
  const live = await client.get(resource, metadata);
  if (!live || live.metadata.uid !== metadata.uid) return;
  const rest = live.metadata.finalizers?.filter((name) => !ours.includes(name));
  await ignoring([404], client.patchSeen(resource, live, { metadata: { finalizers: rest } }));
}

/** Returns a line for each object that could not be released. One of those does not hold up the others. */
export async function release(client: KubeClient, held: readonly Held[]): Promise<string[]> {
  const remover = new Remover(client, new Discovery(client), { log: createLogger("silent"), clock: systemClock });
  const nodeNames = (await findAll(client, [nodes, nodeAgents])).map(({ metadata }) => metadata.name);
  const nodeByLabel = new Map(nodeNames.map((name) => [labelValueFor(name), name]));

  /** The labels that take the references' place are the agent's own, so that a reinstall owns the objects again. */
  async function detachObjects({ metadata }: Found): Promise<void> {
    const record = await client.get(appliedManifestWorks, metadata);
    if (!record) return;
    const label = record.metadata.labels?.[labels.node] ?? record.spec.agentID ?? "";
    const holder = holderFor(nodeByLabel.get(label) ?? label, record);
    await remover.detach(holder, [...recordedIn(record).objects.values()]);
  }

  const failures: string[] = [];
  await eachAtOnce(held, async (each) => {
    try {
      if (isOurRecord(each)) await retryOnConflict(() => detachObjects(each));
      await retryOnConflict(() => removeFinalizers(client, each));
    } catch (error) {
      failures.push(`${describe(each)}: ${messageOf(error)}`);
    }
  });
  return failures.sort();
}
