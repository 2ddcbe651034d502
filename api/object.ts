/** The parts that all Kubernetes objects share. Objects stay plain JSON, with timestamps as strings. */

export interface OwnerReference {
  apiVersion: string;
  kind: string;
  name: string;
  uid: string;
  controller?: boolean;
}

export interface ManagedFieldsEntry {
  manager?: string;
  operation?: string;
  apiVersion?: string;
  subresource?: string;
  time?: string;
  fieldsV1?: Record<string, unknown>;
}

export interface ObjectMeta {
  name: string;
  namespace?: string;
  uid?: string;
  resourceVersion?: string;
  generation?: number;
  creationTimestamp?: string;
  deletionTimestamp?: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  finalizers?: string[];
  ownerReferences?: OwnerReference[];
  managedFields?: ManagedFieldsEntry[];
}

export interface KubeObject {
  apiVersion?: string;
  kind?: string;
  metadata: ObjectMeta;
}

/** An object of a kind we have no type for. */
export type AnyObject = KubeObject & Record<string, unknown>;

/** Where a kind is served. `T` is the type of its objects. */
export interface Resource<T extends KubeObject = AnyObject> {
  group: string;
  version: string;
  plural: string;
  kind: string;
  namespaced: boolean;
  /** A cluster may lack its CRD. An informer then counts as synced and empty, until the CRD comes. */
  optional?: boolean;
  /** What an informer keeps of each object, where that is less than all of it. */
  trim?(this: void, object: T): T;
  /** Never set: it only carries `T`. */
  objectType?: T;
}

export interface ObjectName {
  name: string;
  namespace?: string;
}

export function apiVersionOf(resource: { group: string; version: string }): string {
  return resource.group ? `${resource.group}/${resource.version}` : resource.version;
}

/** As kubectl takes it, such as statefulsets.apps. */
export function qualifiedResource({ group, resource }: { group?: string; resource: string }): string {
  return group ? `${resource}.${group}` : resource;
}

export function crdNameOf({ group, plural }: { group: string; plural: string }): string {
  return `${plural}.${group}`;
}

export function objectKey({ namespace, name }: ObjectName): string {
  return namespace ? `${namespace}/${name}` : name;
}

export function isDeleting(object: KubeObject): boolean {
  return object.metadata.deletionTimestamp !== undefined;
}

export function hasFinalizer(object: KubeObject, finalizer: string): boolean {
  return object.metadata.finalizers?.includes(finalizer) ?? false;
}

/** RFC 3339 in whole seconds, the form in which the API server stores times. */
export function timestamp(epochMs: number): string {
  return new Date(epochMs).toISOString().replace(/\.\d+Z$/, "Z");
}

/** The inverse of `timestamp`. */
export function epochMsOf(time: string | undefined): number | undefined {
  const epochMs = time === undefined ? Number.NaN : Date.parse(time);
  return Number.isNaN(epochMs) ? undefined : epochMs;
}

/** Where a kind is served, without asking the API server. Good for kinds whose plurals are regular. */
export function resourceOf<T extends KubeObject = AnyObject>(
  { apiVersion = "", kind = "" }: { apiVersion?: string; kind?: string },
  namespaced = true,
): Resource<T> {
  const [version = "", group = ""] = apiVersion.split("/").reverse();
  const plural = `${kind.toLowerCase().replace(/y$/, "ie").replace(/ss$/, "sse")}s`;
  return { group, version, kind, plural, namespaced };
}

/** For the kinds that run once. */
export function hasEnded({ status }: { status?: { phase?: string } }): boolean {
  return status?.phase === "Succeeded" || status?.phase === "Failed";
}
