import { csiDriverName, topologyKey } from "../../api/csi-names.ts";
import { labels, labelValueFor, sha256 } from "../../api/names.ts";
import { formatQuantity } from "../../api/quantity.ts";
import { Informer } from "../../kube/informer.ts";
import { bytesOf, type StorageCapacity, type StorageClass, storageCapacities } from "../../kube/volume-kinds.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import type { HubContext } from "../context.ts";
import { optionsOf, smallestFilesystemBytes, waitsForConsumer } from "./class-options.ts";
import { headerBytesFor } from "./key-secret.ts";
import type { NodeChanges } from "./node-changes.ts";
import { isCandidate, type Offer, type Space, soonestRecheckMs } from "./space.ts";

type Figures = Pick<StorageCapacity, "capacity" | "maximumVolumeSize">;

const ours = { "csi.storage.k8s.io/drivername": csiDriverName, "csi.storage.k8s.io/managed-by": "nodeward" };

/** The scheduler goes by `maximumVolumeSize`, since a volume cannot span groups. No figures means no object. */
function figuresOf(offers: readonly Offer[]): Figures | "unknown" | undefined {
  const free = offers.filter(isCandidate).map(({ freeBytes }) => freeBytes);
  const largest = free.reduce((most, each) => (each > most ? each : most), 0n);
  if (largest === 0n) return offers.some((offer) => !isCandidate(offer) && offer.unsure) ? "unknown" : undefined;
  const sum = free.reduce((total, each) => total + each);
  return { capacity: formatQuantity(sum), maximumVolumeSize: formatQuantity(largest) };
}

function shows(object: StorageCapacity, figures: Figures): boolean {
  return (["capacity", "maximumVolumeSize"] as const).every((name) => bytesOf(object[name]) === bytesOf(figures[name]));
}

function nodeOf(object: StorageCapacity | undefined): string | undefined {
  return object?.metadata.annotations?.[labels.node];
}

function isScheduled(storageClass: StorageClass | undefined): storageClass is StorageClass {
  return storageClass?.provisioner === csiDriverName && waitsForConsumer(storageClass);
}

/** Keeps a CSIStorageCapacity for each node and WaitForFirstConsumer class that has room. */
export function startCapacity(context: HubContext, space: Space, changes: NodeChanges): void {
  const { scope, client, namespace, inventory } = context;
  const labelSelector = Object.entries(ours)
    .map((pair) => pair.join("="))
    .join(",");
  const published = new Informer(scope, client, storageCapacities, { selection: { namespace, labelSelector } });
  const publishedFor = published.index((object) => [nodeOf(object)]);
  const scheduledClasses = inventory.classes.index((each) => (isScheduled(each) ? [""] : []));

  async function publish(node: string, storageClassName: string, figures: Figures | undefined): Promise<void> {
    const name = `nodeward-${sha256(`${node}/${storageClassName}`).slice(0, 32)}`;
    const present = published.get(`${namespace}/${name}`);
    if (!figures) return present && client.delete(storageCapacities, present.metadata);
    if (present && shows(present, figures)) return;
    const metadata = { name, namespace, labels: ours, annotations: { [labels.node]: node } };
    const nodeTopology = { matchLabels: { [topologyKey]: labelValueFor(node) } };
    published.wrote(
      present
        ? await client.patch(storageCapacities, metadata, figures)
        : await client.create(storageCapacities, { metadata, storageClassName, nodeTopology, ...figures }),
    );
  }

  function offersOf(node: string, className: string): Offer[] {
    const storageClass = inventory.classes.get(className);
    const options = isScheduled(storageClass) ? optionsOf(storageClass) : "";
    if (typeof options === "string") return [];
    // The scheduler goes by the request, and would choose a room that is too small for the filesystem again and again.
    const least = smallestFilesystemBytes(options);
    const forClaim = (offer: Offer): Offer =>
      isCandidate(offer) ? { ...offer, freeBytes: offer.freeBytes - headerBytesFor(options) } : offer;
    return space
      .offersOn(node, options)
      .map(forClaim)
      .filter((offer) => !isCandidate(offer) || offer.freeBytes >= least);
  }

  async function update(node: string): Promise<number | undefined> {
    const wanted = scheduledClasses("").map(({ metadata }) => metadata.name);
    const all: Offer[] = [];
    for (const className of new Set([...wanted, ...publishedFor(node).map((each) => each.storageClassName)])) {
      const offers = offersOf(node, className);
      const figures = figuresOf(offers);
      all.push(...offers);
      // So a hub that starts writes nothing for the agents that have yet to find it.
      if (figures !== "unknown") await publish(node, className, figures);
    }
    return soonestRecheckMs(all);
  }

  const after = Promise.all([inventory.whenClaimsSynced(), published.whenSynced]);
  const queue = new WorkQueue(scope, { name: "capacity", workers: 4, after, handle: update });
  changes.gathered.add((nodes) => nodes.forEach((node) => queue.add(node)));
  scope.defer(published.onChange((_, now, before) => changes.add(nodeOf(now ?? before))));
  scope.defer(
    inventory.classes.onChange((_, now, before) => {
      if (isScheduled(now ?? before)) for (const node of inventory.nodes.keys()) changes.add(node);
    }),
  );
}
