import type { AppliedManifestWork } from "../../api/kinds/applied-manifest-work.ts";
import type { BlockDevice } from "../../api/kinds/block-device.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import type { Leftover, NodeAgentStatus } from "../../api/kinds/node-agent.ts";
import { isWorkNamespace, workNamespaceFor } from "../../api/names.ts";
import { groupOfSnapshot, storageAnnotations } from "../../api/storage-names.ts";
import type { NodeStorage } from "../../diagnosis/forecast-retirement.ts";
import { namespaces } from "../../kube/built-in.ts";
import type { OrphanStatus } from "../../proto/generated/agent.ts";
import type { HubContext } from "../context.ts";

/** The objects that are for one node. A kind whose controllers are switched off has none. */
export interface NodeObjects extends NodeStorage {
  works: ManifestWork[];
  devices: BlockDevice[];
}

export function objectsOn({ informers, inventory, switches }: HubContext, node: string): NodeObjects {
  const namespace = informers.of(namespaces).get(workNamespaceFor(node));
  return {
    // Works in a namespace without the label may be another hub's.
    works: namespace && isWorkNamespace(namespace) ? inventory.worksIn(namespace.metadata.name) : [],
    snapshots: inventory.snapshotsOn(node),
    volumes: inventory.volumesOn(node),
    groups: inventory.groupsOn(node),
    devices: inventory.devicesOn(node),
    persistentVolumes: switches.storage ? inventory.pvsOn(node) : [],
  };
}

export type LeftoverStatus = Pick<NodeAgentStatus, "leftovers" | "leftoverCount">;

const listed = 100;

function volume(name: string, madeFor: string, claim?: string): Leftover {
  return { kind: "Volume", name, madeFor, ...(claim && { claim }) };
}

/** Volumes come last, so that a node with many of them does not push the other kinds off the list. */
function summary(others: Leftover[], volumes: Leftover[], unlisted = 0): LeftoverStatus {
  const byName = (left: Leftover, right: Leftover): number => left.name.localeCompare(right.name);
  const shownVolumes = volumes.toSorted(byName).slice(0, Math.max(listed / 2, listed - others.length));
  const shown = [...others.toSorted(byName).slice(0, listed - shownVolumes.length), ...shownVolumes];
  const count = others.length + volumes.length + unlisted;
  return count > 0 ? { leftovers: shown, leftoverCount: count } : { leftovers: undefined, leftoverCount: undefined };
}

/** What stays behind, by the objects that are left and the orphans that the agent last reported. */
export function leftoversOf(
  { groups, volumes, snapshots }: NodeObjects,
  { records, data }: { records: readonly AppliedManifestWork[]; data: readonly Leftover[] },
  { orphans = [], orphanCount = 0 }: NodeAgentStatus = {},
): LeftoverStatus {
  const vgNames = new Map(groups.map(({ metadata, spec }) => [metadata.name, spec.actualVGNameOnTheNode]));
  const others: Leftover[] = [
    ...data,
    ...[...vgNames].map(([madeFor, name]): Leftover => ({ kind: "VolumeGroup", name, madeFor })),
    ...records.map(
      ({ metadata, spec }): Leftover => ({ kind: "Record", name: metadata.name, madeFor: spec.manifestWorkName }),
    ),
  ];
  const onDisk = [
    ...volumes.map(({ metadata, spec }) =>
      volume(
        `${vgNames.get(spec.lvmVolumeGroupName)}/${spec.actualLVNameOnTheNode}`,
        metadata.name,
        metadata.annotations?.[storageAnnotations.claim],
      ),
    ),
    ...snapshots.map((each) => {
      const { name } = each.metadata;
      return volume(`${vgNames.get(groupOfSnapshot(each))}/${each.spec.actualSnapshotNameOnTheNode || name}`, name);
    }),
    ...orphans.map(({ volumeGroup, name, ownerName, claim }) => volume(`${volumeGroup}/${name}`, ownerName, claim)),
  ];
  return summary(others, onDisk, orphanCount - orphans.length);
}

/** The volumes that a returned agent sees take the place of those that the hub expected. */
export function withReported({ leftovers = [] }: LeftoverStatus, orphans: readonly OrphanStatus[]): LeftoverStatus {
  return summary(
    leftovers.filter(({ kind }) => kind !== "Volume"),
    orphans.map(({ vgName, lvName, ownerName, claim }) => volume(`${vgName}/${lvName}`, ownerName, claim)),
  );
}

/** The list once the records have gone. `data` is what they hold now, which outlives them. */
export function withoutRecords(
  { leftovers = [], leftoverCount = 0 }: LeftoverStatus,
  data: readonly Leftover[],
): LeftoverStatus {
  const keyOf = ({ kind, resource, name }: Leftover): string => `${kind} ${resource} ${name}`;
  const rest = [...new Map([...leftovers, ...data].map((each) => [keyOf(each), each])).values()].filter(
    ({ kind }) => kind !== "Record",
  );
  return summary(
    rest.filter(({ kind }) => kind !== "Volume"),
    rest.filter(({ kind }) => kind === "Volume"),
    leftoverCount - leftovers.length,
  );
}
