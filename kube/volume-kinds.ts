import type { Condition } from "../api/conditions.ts";
import type { SecretReference } from "../api/encryption.ts";
import { fieldAt } from "../api/json.ts";
import type { LabelRequirement, LabelSelector } from "../api/label-selector.ts";
import type { KubeObject, ManagedFieldsEntry, ObjectMeta, Resource } from "../api/object.ts";
import { parseQuantity, roundUp } from "../api/quantity.ts";

/** Kubernetes' own storage kinds, with the fields that a provisioner reads and writes. */

interface Amount {
  storage?: string;
}

export interface Claim extends KubeObject {
  /**
   * Only in an informer's copy: its author wrote a data source, and it has none. The API server silently drops a
   * `dataSourceRef` with a namespace, and a `dataSource` that is of a kind that it does not know or is empty.
   */
  droppedSource?: "Named" | "NamedOrEmpty";
  spec: {
    accessModes?: string[];
    resources?: { requests?: Amount; limits?: Amount };
    selector?: LabelSelector;
    storageClassName?: string;
    volumeAttributesClassName?: string;
    volumeMode?: "Filesystem" | "Block";
    volumeName?: string;
    /** The API server copies `dataSource` into it. */
    dataSourceRef?: { apiGroup?: string | null; kind: string; name: string; namespace?: string };
  };
  status?: {
    phase?: "Pending" | "Bound" | "Lost";
    capacity?: Amount;
    allocatedResources?: Amount;
    allocatedResourceStatuses?: Amount;
    currentVolumeAttributesClassName?: string;
    modifyVolumeStatus?: { status: "Pending" | "InProgress" | "Infeasible"; targetVolumeAttributesClassName?: string };
    conditions?: Condition[];
  };
}

export interface NodeRequirement {
  key: string;
  operator: LabelRequirement["operator"] | "Gt" | "Lt";
  values?: string[];
}

export interface PersistentVolume extends KubeObject {
  spec: {
    accessModes?: string[];
    capacity?: Amount;
    claimRef?: { apiVersion?: string; kind?: string; namespace?: string; name: string; uid?: string };
    csi?: {
      driver: string;
      volumeHandle: string;
      fsType?: string;
      volumeAttributes?: Record<string, string>;
      nodeStageSecretRef?: SecretReference;
      nodePublishSecretRef?: SecretReference;
      nodeExpandSecretRef?: SecretReference;
    };
    mountOptions?: string[];
    nodeAffinity?: {
      required?: { nodeSelectorTerms: { matchExpressions?: NodeRequirement[]; matchFields?: NodeRequirement[] }[] };
    };
    persistentVolumeReclaimPolicy?: string;
    storageClassName?: string;
    volumeAttributesClassName?: string;
    volumeMode?: "Filesystem" | "Block";
  };
  status?: { phase?: "Pending" | "Available" | "Bound" | "Released" | "Failed" };
}

export interface StorageClass extends KubeObject {
  provisioner: string;
  parameters?: Record<string, string>;
  reclaimPolicy?: string;
  mountOptions?: string[];
  volumeBindingMode?: "Immediate" | "WaitForFirstConsumer";
  allowedTopologies?: { matchLabelExpressions?: { key: string; values: string[] }[] }[];
}

export interface VolumeAttributesClass extends KubeObject {
  driverName: string;
  parameters?: Record<string, string>;
}

export interface StorageCapacity extends KubeObject {
  storageClassName: string;
  nodeTopology?: LabelSelector;
  capacity?: string;
  maximumVolumeSize?: string;
}

const core = { group: "", version: "v1" };
const storage = { group: "storage.k8s.io", version: "v1" };

/** The record of who wrote which field does not look into `dataSource`. Only `kubectl apply` leaves a copy of that. */
function droppedSourceOf({ annotations }: ObjectMeta, managed: ManagedFieldsEntry[]): Claim["droppedSource"] {
  const wasGiven = (...path: string[]): boolean =>
    managed.some(({ fieldsV1 }) => fieldAt(fieldsV1, "f:spec", ...path) !== undefined);
  if (wasGiven("f:dataSourceRef", "f:name")) return "Named";
  if (!wasGiven("f:dataSource")) return undefined;
  try {
    const applied: unknown = JSON.parse(annotations?.["kubectl.kubernetes.io/last-applied-configuration"] ?? "");
    return fieldAt(applied, "spec", "dataSource", "name") ? "Named" : undefined;
  } catch {
    return "NamedOrEmpty";
  }
}

export const claims: Resource<Claim> = {
  ...core,
  plural: "persistentvolumeclaims",
  kind: "PersistentVolumeClaim",
  namespaced: true,
  // The API server adds `lastProbeTime: null` to each condition, which would then never equal what we wrote.
  trim({ metadata: whole, spec, status }) {
    const { managedFields = [], ...metadata } = whole;
    const droppedSource = spec.dataSourceRef ? undefined : droppedSourceOf(metadata, managedFields);
    const conditions = status?.conditions?.map(
      (each) => Object.fromEntries(Object.entries(each).filter(([, value]) => value !== null)) as typeof each,
    );
    const dropped = droppedSource && { droppedSource };
    return { ...dropped, metadata, spec, status: { ...status, ...(conditions && { conditions }) } };
  },
};

export const persistentVolumes: Resource<PersistentVolume> = {
  ...core,
  plural: "persistentvolumes",
  kind: "PersistentVolume",
  namespaced: false,
};

export const storageClasses: Resource<StorageClass> = {
  ...storage,
  plural: "storageclasses",
  kind: "StorageClass",
  namespaced: false,
};

/** Kubernetes serves this version from 1.34 on. */
export const volumeAttributesClasses: Resource<VolumeAttributesClass> = {
  ...storage,
  plural: "volumeattributesclasses",
  kind: "VolumeAttributesClass",
  namespaced: false,
  optional: true,
};

export const storageCapacities: Resource<StorageCapacity> = {
  ...storage,
  plural: "csistoragecapacities",
  kind: "CSIStorageCapacity",
  namespaced: true,
};

/** The volume's handle, if it is that driver's. */
export function handleOf({ spec }: PersistentVolume, driver: string): string | undefined {
  return spec.csi?.driver === driver ? spec.csi.volumeHandle : undefined;
}

/** Whether its claim is gone and its policy says that the data goes too. */
export function isReclaimable({ spec, status }: PersistentVolume): boolean {
  return status?.phase === "Released" && spec.persistentVolumeReclaimPolicy === "Delete";
}

/** For a size that the API server has accepted. It writes one like 1.1Gi, with a fraction of a byte, in small units. */
export function bytesOf(quantity: string | number | undefined): bigint {
  const [, digits, unit = ""] = /^(\d+)([mun])$/.exec(String(quantity)) ?? [];
  if (digits === undefined) return parseQuantity(quantity ?? 0);
  const scale = 1000n ** BigInt("mun".indexOf(unit) + 1);
  return roundUp(BigInt(digits), scale) / scale;
}

export function requestedBytes({ spec }: Claim): bigint {
  return bytesOf(spec.resources?.requests?.storage);
}
