import type { KubeObject, Resource } from "../api/object.ts";
import type { KubeClient } from "./client.ts";
import { Informer } from "./informer.ts";
import type { Scope } from "./scope.ts";

/** One cluster-wide informer per kind, started on first use and shared by all features. */
export class SharedInformers {
  readonly #scope: Scope;
  readonly #client: KubeClient;
  readonly #informers = new Map<string, unknown>();

  constructor(scope: Scope, client: KubeClient) {
    this.#scope = scope;
    this.#client = client;
  }

  of<T extends KubeObject>(resource: Resource<T>): Informer<T> {
    const key = `${resource.plural}.${resource.group}`;
    if (!this.#informers.has(key)) this.#informers.set(key, new Informer(this.#scope, this.#client, resource));
    return this.#informers.get(key) as Informer<T>;
  }
}
