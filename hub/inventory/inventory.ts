/**
 * The hub's one indexed model of what lies where: node, volume group, volume, PersistentVolume, claim and pod.
 * Features read it through `context.inventory`, and keep only those indexes that nobody else has a use for.
 *
 * Begin with `Inventory`. Only Pending pods are cached, so `node-claims.ts` joins the others to claims from live reads.
 */

import { replacedFor } from "../../api/claim-names.ts";
import { csiDriverName, volumeAttributes } from "../../api/csi-names.ts";
import type { BlockDevice } from "../../api/kinds/block-device.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { LvmLogicalVolumeSnapshot } from "../../api/kinds/lvm-logical-volume-snapshot.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { workNamespaceFor } from "../../api/names.ts";
import { type KubeObject, objectKey, type Resource } from "../../api/object.ts";
import {
  blockDevices,
  lvmLogicalVolumeSnapshots,
  lvmLogicalVolumes,
  lvmVolumeGroups,
  manifestWorks,
  nodeAgents,
} from "../../api/resources.ts";
import { restoreFor } from "../../api/restore-request.ts";
import { groupOfSnapshot, storageAnnotations } from "../../api/storage-names.ts";
import type { Informer } from "../../kube/informer.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import type { SharedInformers } from "../../kube/shared-informers.ts";
import {
  type Claim,
  claims,
  handleOf,
  type PersistentVolume,
  persistentVolumes,
  type StorageClass,
  storageClasses,
} from "../../kube/volume-kinds.ts";
import type { Switches } from "../switches.ts";
import { type SwapRecord, swapOf } from "../volume-swap.ts";
import { PendingPods } from "./pending-pods.ts";

/** An absent key has no objects. */
type Lookup<T> = (key: string | undefined) => T[];

/** The namespace and name of the claim that the volume was made for, or was last bound to. */
export function claimKeyOf(volume: LvmLogicalVolume | undefined): string | undefined {
  return volume?.metadata.annotations?.[storageAnnotations.claim] || undefined;
}

/** The namespace and name of the claim that it is, or was, bound to. */
export function boundKeyOf(pv: PersistentVolume | undefined): string | undefined {
  return pv?.spec.claimRef && objectKey(pv.spec.claimRef);
}

/** The name of its LVMLogicalVolume. Undefined for another driver's. */
export function volumeNameIn(pv: PersistentVolume | undefined): string | undefined {
  return pv && handleOf(pv, csiDriverName);
}

export function uuidOfVolume({ metadata }: LvmLogicalVolume): string | undefined {
  return metadata.annotations?.[storageAnnotations.uuid];
}

export function uuidOfPv({ spec }: PersistentVolume): string | undefined {
  return spec.csi?.volumeAttributes?.[volumeAttributes.uuid];
}

/** A name can pass to another volume, so this goes by LVM's UUID. */
export function holdsDataOf(volume: LvmLogicalVolume, pv: PersistentVolume): boolean {
  return uuidOfVolume(volume) === uuidOfPv(pv);
}

/**
 * Here a volume is an LVMLogicalVolume, and a PV a PersistentVolume. A watch opens and an index is built at its first
 * use, so a feature that is switched off costs neither. Absence means nothing until the kind's informer has synced.
 */
export class Inventory {
  readonly #informers: SharedInformers;
  readonly #switches: Switches;
  #pendingPods: PendingPods | undefined;

  readonly groupsOn = this.#index(lvmVolumeGroups, ({ spec }) => spec.local?.nodeName);
  readonly devicesOn = this.#index(blockDevices, ({ status }) => status?.nodeName);
  /** By the group's name. */
  readonly volumesIn = this.#index(lvmLogicalVolumes, ({ spec }) => spec.lvmVolumeGroupName);
  readonly snapshotsIn = this.#index(lvmLogicalVolumeSnapshots, groupOfSnapshot);
  /** By the volume's name. */
  readonly pvsOf = this.#index(persistentVolumes, volumeNameIn);
  /** By a claim's namespace and name, whatever its UID was. */
  readonly volumesFor = this.#index(lvmLogicalVolumes, claimKeyOf);
  /** The same, and of any driver. */
  readonly pvsFor = this.#index(persistentVolumes, boundKeyOf);
  /** By a claim's namespace and name: the volumes that it had until a swap gave it another. */
  readonly replacedVolumesFor = this.#index(lvmLogicalVolumes, replacedFor);
  /** The same: the volume that a restore in place is about to give it. */
  readonly comingVolumesFor = this.#index(lvmLogicalVolumes, restoreFor);
  readonly #swappingInto = this.#index(lvmLogicalVolumes, (volume) => swapOf(volume)?.pv.metadata.name);
  /** By a node's work namespace. */
  readonly worksIn = this.#index(manifestWorks, ({ metadata }) => metadata.namespace);
  readonly agentsOfNamespace = this.#index(nodeAgents, ({ metadata }) => workNamespaceFor(metadata.name));

  constructor(informers: SharedInformers, switches: Switches) {
    this.#informers = informers;
    this.#switches = switches;
  }

  get nodes(): Informer<Node> {
    return this.#informers.of(nodes);
  }

  get agents(): Informer<NodeAgent> {
    return this.#informers.of(nodeAgents);
  }

  get devices(): Informer<BlockDevice> {
    return this.#informers.of(blockDevices);
  }

  get groups(): Informer<LvmVolumeGroup> {
    return this.#informers.of(lvmVolumeGroups);
  }

  get volumes(): Informer<LvmLogicalVolume> {
    return this.#informers.of(lvmLogicalVolumes);
  }

  get snapshots(): Informer<LvmLogicalVolumeSnapshot> {
    return this.#informers.of(lvmLogicalVolumeSnapshots);
  }

  get pvs(): Informer<PersistentVolume> {
    return this.#informers.of(persistentVolumes);
  }

  get claims(): Informer<Claim> {
    return this.#informers.of(claims);
  }

  get classes(): Informer<StorageClass> {
    return this.#informers.of(storageClasses);
  }

  get pendingPods(): PendingPods {
    this.#pendingPods ??= new PendingPods(this.#informers);
    return this.#pendingPods;
  }

  nodeOfGroup(group: string | undefined): string | undefined {
    return this.groups.get(group)?.spec.local?.nodeName;
  }

  /** Undefined while its group has no object. */
  nodeOf(volume: LvmLogicalVolume | undefined): string | undefined {
    return this.nodeOfGroup(volume?.spec.lvmVolumeGroupName);
  }

  volumeOf(pv: PersistentVolume | undefined): LvmLogicalVolume | undefined {
    return this.volumes.get(volumeNameIn(pv));
  }

  /** A claim can name any PV, so this is the one that also names the claim. */
  pvBoundTo(claim: Claim | undefined): PersistentVolume | undefined {
    const pv = this.pvs.get(claim?.spec.volumeName);
    return pv?.spec.claimRef?.uid === claim?.metadata.uid ? pv : undefined;
  }

  /** While there is one, the PV of that name may be absent, Released or about to go, and none of that means anything. */
  swapOfPv(name: string | undefined): SwapRecord | undefined {
    return swapOf(this.#swappingInto(name)[0]);
  }

  volumesOn(node: string): LvmLogicalVolume[] {
    return this.groupsOn(node).flatMap(({ metadata }) => this.volumesIn(metadata.name));
  }

  snapshotsOn(node: string): LvmLogicalVolumeSnapshot[] {
    return this.groupsOn(node).flatMap(({ metadata }) => this.snapshotsIn(metadata.name));
  }

  /** Those that name one of the node's volumes. */
  pvsOn(node: string): PersistentVolume[] {
    return this.volumesOn(node).flatMap(({ metadata }) => this.pvsOf(metadata.name));
  }

  /** Resolves once devices, groups, volumes, snapshots and PVs have been listed. At once if storage is off. */
  whenStorageSynced(): Promise<unknown> {
    const kinds = this.#switches.storage ? [this.devices, this.groups, this.volumes, this.snapshots, this.pvs] : [];
    return Promise.all(kinds.map(({ whenSynced }) => whenSynced));
  }

  /** The same, and nodes, agents, claims and classes: all that a claim is decided from. */
  whenClaimsSynced(): Promise<unknown> {
    const kinds = [this.nodes, this.agents, this.claims, this.classes];
    return Promise.all([this.whenStorageSynced(), ...kinds.map(({ whenSynced }) => whenSynced)]);
  }

  /** Calls back with the node of each device, group, volume, snapshot and PV, now and as it changes, until ended. */
  onStorageChange(listener: (node: string) => void): () => void {
    if (!this.#switches.storage) return () => {};
    const follow = <T extends KubeObject>(informer: Informer<T>, nodeOf: (object: T) => string | undefined) =>
      informer.onChange((_, now, before) => {
        const node = nodeOf((now ?? before) as T);
        if (node) listener(node);
      });
    const stops = [
      follow(this.devices, ({ status }) => status?.nodeName),
      follow(this.groups, ({ spec }) => spec.local?.nodeName),
      follow(this.volumes, (volume) => this.nodeOf(volume)),
      follow(this.snapshots, (snapshot) => this.nodeOfGroup(groupOfSnapshot(snapshot))),
      follow(this.pvs, (pv) => this.nodeOf(this.volumeOf(pv))),
    ];
    return () => stops.forEach((stop) => stop());
  }

  #index<T extends KubeObject>(resource: Resource<T>, keyOf: (object: T) => string | undefined): Lookup<T> {
    let lookup: Lookup<T> | undefined;
    return (key) => {
      lookup ??= this.#informers.of(resource).index((object) => [keyOf(object) || undefined]);
      return lookup(key);
    };
  }
}
