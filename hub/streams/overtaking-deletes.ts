import { type KubeObject, type Resource, timestamp } from "../../api/object.ts";
import { isSweptAway } from "../../kube/built-in.ts";
import type { Kind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import type { FeedItem } from "./fleet.ts";

const raceWindowMs = 2000;
const answerTimeoutMs = 60_000;

/**
 * The API server does not look for finalizers a second time: a delete that began before we added ours goes through,
 * after the item has been sent. Such a delete was said like all others, so it is passed on as Delete. If that
 * fails, the item is simply missing.
 */
export class OvertakingDeletes<K extends Kind> {
  readonly #context: HubContext;
  readonly #kind: K;
  readonly #resource: Resource<KubeObject>;
  /** By UID and in order, when we added the finalizer. */
  readonly #guardedAt = new Map<string | undefined, number>();
  readonly #items = new Map<string, FeedItem<K>>();

  constructor(context: HubContext, kind: K, resource: Resource<KubeObject>) {
    this.#context = context;
    this.#kind = kind;
    this.#resource = resource;
    const reports = context.fleet.reports(kind);
    context.scope.defer(
      reports.onChange((node, name) => {
        const report = reports.of(node).get(name);
        if (report?.state === "Deleted" && report.uid === this.item(node, name)?.uid) this.drop(node, name);
      }),
    );
  }

  item(node: string, name: string): FeedItem<K> | undefined {
    return this.#items.get(`${node}/${name}`);
  }

  drop(node: string, name: string): void {
    if (this.#items.delete(`${node}/${name}`)) this.#context.fleet.changed(this.#kind, node, name);
  }

  noteGuarding({ metadata }: KubeObject): void {
    const now = this.#context.scope.clock.elapsed();
    for (const [uid, at] of this.#guardedAt) {
      if (now - at < raceWindowMs) break;
      this.#guardedAt.delete(uid);
    }
    this.#guardedAt.set(metadata.uid, now);
  }

  /** For an object that went with our finalizer still on it, and before any answer was written. */
  noteGone<T extends KubeObject>(node: string, last: T, asDelete: (deleting: T) => FeedItem<K> | undefined): void {
    const { scope, client, fleet } = this.#context;
    const { uid, name, namespace } = last.metadata;
    if (!(scope.clock.elapsed() - (this.#guardedAt.get(uid) ?? Number.NaN) < raceWindowMs)) return;
    scope.spawn("overtaking delete", async () => {
      if (await isSweptAway(client, this.#resource, namespace)) return;
      const item = asDelete({
        ...last,
        metadata: { ...last.metadata, deletionTimestamp: timestamp(scope.clock.now()) },
      });
      if (!item) return;
      this.#items.set(`${node}/${name}`, item);
      fleet.changed(this.#kind, node, name);
      await scope.sleep(answerTimeoutMs);
      if (this.item(node, name) === item) this.drop(node, name);
    });
  }
}
