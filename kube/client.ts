// kube/ is what any controller needs, and knows none of our kinds. Begin here, with the client. An Informer caches a kind,
// a WorkQueue runs passes over its keys, and a Controller writes what a pass decides. Each lives as long as its Scope.
// Only claim-owners.ts names a kind of ours: hub, agent and commands all need it, and it does I/O.

import type { OutgoingHttpHeaders } from "node:http";
import { parseJson } from "../api/json.ts";
import { apiVersionOf, type KubeObject, type ObjectName, type Resource } from "../api/object.ts";
import { ApiError, type FailureStatus, ignoring } from "./api-error.ts";
import { backoffMs } from "./clock.ts";
import type { Credentials } from "./credentials.ts";
import type { Scope } from "./scope.ts";
import { type ApiRequest, Transport } from "./transport.ts";

export interface Selection {
  namespace?: string;
  labelSelector?: string;
  fieldSelector?: string;
}

export interface WriteOptions {
  subresource?: string;
  dryRun?: boolean;
  fieldManager?: string;
  force?: boolean;
  /** Refuse unknown fields, as an apply always does. */
  strict?: boolean;
  headers?: OutgoingHttpHeaders;
  onWarning?: ApiRequest["onWarning"];
}

export interface Listing<T> {
  items: T[];
  resourceVersion: string;
}

export interface WatchEvent<T> {
  type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK";
  object: T;
}

/** How informers go on after a watch has broken. */
interface Recovery {
  /** After so many lists or watches in a row have failed. */
  pauseMs(failures: number): number;
  /** Whether to try the API server's watch cache before a consistent list. */
  triesCache: boolean;
}

const brisk: Recovery = {
  pauseMs: (failures) => backoffMs({ baseMs: 100, maxMs: 10_000 }, failures),
  triesCache: false,
};

interface Page<T> {
  items: T[] | null;
  metadata: { resourceVersion: string; continue?: string };
}

/** Escapes users' text so that it stays one segment of a path. */
export function pathSegment(text: string): string {
  // The API server undoes the escaping before it splits the path, so `a%2Fstatus` would reach a subresource.
  if (/^\.{0,2}$|\//.test(text)) throw new RangeError(`${JSON.stringify(text)} is not a valid name`);
  return encodeURIComponent(text);
}

export function apiPath({ group, version }: { group: string; version: string }): string {
  return `${group ? `/apis/${pathSegment(group)}` : "/api"}/${pathSegment(version)}`;
}

function collectionPath(resource: Resource<KubeObject>, namespace: string | undefined): string {
  const scope = resource.namespaced && namespace ? `/namespaces/${pathSegment(namespace)}` : "";
  return `${apiPath(resource)}${scope}/${pathSegment(resource.plural)}`;
}

function objectPath(resource: Resource<KubeObject>, { name, namespace }: ObjectName, subresource?: string): string {
  return `${collectionPath(resource, namespace)}/${pathSegment(name)}${subresource ? `/${subresource}` : ""}`;
}

function writeQuery({ dryRun, fieldManager, force, strict }: WriteOptions): ApiRequest["query"] {
  return {
    dryRun: dryRun ? "All" : undefined,
    fieldManager,
    force: force ? "true" : undefined,
    fieldValidation: strict ? "Strict" : undefined,
  };
}

/** Sends and returns objects as plain JSON, every field as written. It refuses all calls once its scope has ended. */
export class KubeClient {
  readonly recovery: Recovery;
  readonly #transport: Transport;
  readonly #signal: AbortSignal;

  private constructor(transport: Transport, signal: AbortSignal, recovery: Recovery) {
    this.recovery = recovery;
    this.#transport = transport;
    this.#signal = signal;
  }

  /** `maySend` is asked at the last moment before each request leaves, also those of nested scopes. */
  static open(scope: Scope, credentials: Credentials, userAgent: string, maySend?: () => boolean): KubeClient {
    const transport = new Transport(credentials, userAgent, scope.clock, maySend);
    scope.defer(() => transport.close());
    return new KubeClient(transport, scope.signal, brisk);
  }

  /** The same connections, for a nested scope. */
  within(scope: Scope): KubeClient {
    return new KubeClient(this.#transport, scope.signal, this.recovery);
  }

  /** The same connections. The usual recovery is brisk, and suits only a program of which few copies run. */
  withRecovery(recovery: Recovery): KubeClient {
    return new KubeClient(this.#transport, this.#signal, recovery);
  }

  request<T>(call: ApiRequest): Promise<T> {
    return this.#transport.json(call, this.#signal) as Promise<T>;
  }

  /** A live read. Undefined means the API server said that there is no such object. */
  async get<T extends KubeObject>(resource: Resource<T>, name: ObjectName): Promise<T | undefined> {
    return ignoring([404], this.request<T>({ method: "GET", path: objectPath(resource, name) }));
  }

  /** As `get`, for an object whose body is large and of no interest. */
  async getMetadata(resource: Resource<KubeObject>, name: ObjectName): Promise<KubeObject | undefined> {
    const headers = { accept: "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1" };
    return ignoring([404], this.request<KubeObject>({ method: "GET", path: objectPath(resource, name), headers }));
  }

  /**
   * Reads all pages. `each` maps every object as its page arrives, so that whole objects need not pile up. Version "0"
   * takes whatever the API server's watch cache holds, however old, and in one page.
   */
  async list<T extends KubeObject, Kept = T>(
    resource: Resource<T>,
    { namespace, pageSize = 500, ...selectors }: Selection & { pageSize?: number; resourceVersion?: "0" } = {},
    each: (object: T) => Kept = (object) => object as unknown as Kept,
  ): Promise<Listing<Kept>> {
    const path = collectionPath(resource, namespace);
    // Items of built-in kinds come without these, unlike the same objects in a watch.
    const type = { apiVersion: apiVersionOf(resource), kind: resource.kind };
    const items: Kept[] = [];
    for (let next: string | undefined; ; ) {
      const query = { ...selectors, limit: String(pageSize), continue: next };
      const page: Page<T> = await this.request({ method: "GET", path, query, timeoutMs: 60_000 });
      for (const item of page.items ?? []) items.push(each({ ...type, ...item }));
      next = page.metadata.continue;
      if (!next) return { items, resourceVersion: page.metadata.resourceVersion };
    }
  }

  /** The API server sends only the metadata, which for a large cluster's Nodes is a small part. */
  async listNames(resource: Resource<KubeObject>, namespace?: string): Promise<ObjectName[]> {
    const headers = { accept: "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1" };
    const path = collectionPath(resource, namespace);
    const { items } = await this.request<Page<KubeObject>>({ method: "GET", path, headers });
    return (items ?? []).map(({ metadata }) => ({ namespace: metadata.namespace, name: metadata.name }));
  }

  async *watch<T extends KubeObject>(
    resource: Resource<T>,
    { namespace, ...options }: Selection & { resourceVersion: string; timeoutSeconds: string },
  ): AsyncGenerator<WatchEvent<T>> {
    const path = collectionPath(resource, namespace);
    const query = { ...options, watch: "true", allowWatchBookmarks: "true" };
    for await (const line of this.#transport.lines({ method: "GET", path, query }, this.#signal)) {
      const event = parseJson(line) as WatchEvent<T> | { type: "ERROR"; object: FailureStatus };
      if (event.type === "ERROR") throw new ApiError(`WATCH ${path}`, event.object.code ?? 500, event.object);
      yield event;
    }
  }

  /** The end of a container's log. */
  logOf(
    pod: ObjectName,
    query: { container: string; previous: string; tailLines: string },
    timeoutMs: number,
  ): AsyncGenerator<string> {
    const path = `/api/v1/namespaces/${pathSegment(pod.namespace ?? "")}/pods/${pathSegment(pod.name)}/log`;
    return this.#transport.lines(
      { method: "GET", path, query },
      AbortSignal.any([this.#signal, AbortSignal.timeout(timeoutMs)]),
    );
  }

  async create<T extends KubeObject>(resource: Resource<T>, object: T, options: WriteOptions = {}): Promise<T> {
    return this.request({
      method: "POST",
      path: collectionPath(resource, object.metadata.namespace),
      query: writeQuery(options),
      onWarning: options.onWarning,
      headers: options.headers,
      body: { apiVersion: apiVersionOf(resource), kind: resource.kind, ...object },
    });
  }

  /** Server-side apply. */
  async apply<T extends KubeObject>(resource: Resource<T>, object: T, options: WriteOptions): Promise<T> {
    return this.request({
      method: "PATCH",
      path: objectPath(resource, object.metadata, options.subresource),
      query: writeQuery(options),
      onWarning: options.onWarning,
      headers: { ...options.headers, "content-type": "application/apply-patch+yaml" },
      body: { apiVersion: apiVersionOf(resource), kind: resource.kind, ...object },
    });
  }

  /** A JSON merge patch, or a JSON patch when `patch` is an array. */
  async patch<T extends KubeObject>(
    resource: Resource<T>,
    name: ObjectName,
    patch: object,
    options: WriteOptions = {},
  ): Promise<T> {
    return this.request({
      method: "PATCH",
      path: objectPath(resource, name, options.subresource),
      query: writeQuery(options),
      onWarning: options.onWarning,
      headers: { "content-type": `application/${Array.isArray(patch) ? "json" : "merge"}-patch+json` },
      body: patch,
    });
  }

  /** A merge patch that fails with 409 unless the object is still exactly as it was seen. */
  patchSeen<T extends KubeObject>(
    resource: Resource<T>,
    seen: KubeObject,
    patch: { metadata?: object; spec?: unknown; status?: unknown },
    options?: WriteOptions,
  ): Promise<T> {
    const { uid, resourceVersion } = seen.metadata;
    const metadata = { ...patch.metadata, uid, resourceVersion };
    return this.patch(resource, seen.metadata, { ...patch, metadata }, options);
  }

  /** The UID and resource version in `target`, where given, are preconditions. An object already gone is no error. */
  async delete(
    resource: Resource<KubeObject>,
    target: ObjectName & { uid?: string; resourceVersion?: string },
    options: { propagationPolicy?: "Background" | "Foreground" | "Orphan"; gracePeriodSeconds?: number } = {},
  ): Promise<void> {
    const preconditions = { uid: target.uid, resourceVersion: target.resourceVersion };
    const body = { propagationPolicy: "Background", ...options, preconditions };
    await ignoring([404], this.request({ method: "DELETE", path: objectPath(resource, target), body }));
  }
}
