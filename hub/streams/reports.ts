import { Listeners } from "../../kube/listeners.ts";
import type { Logger } from "../../kube/log.ts";
import { Inbox } from "../../proto/inbox.ts";
import type { Kind, Observed } from "../../proto/stream.ts";

const none = new Map<string, never>();

/** The last thing each node said about each item of one kind. It is kept while the node is away. */
export class Reports<K extends Kind = Kind> {
  readonly #inboxes = new Map<string, Inbox<Observed<K>>>();
  readonly #changeListeners: Listeners<[node: string, name: string]>;
  readonly #completeListeners: Listeners<[node: string]>;

  constructor(log: Logger) {
    this.#changeListeners = new Listeners(log);
    this.#completeListeners = new Listeners(log);
  }

  of(node: string): ReadonlyMap<string, Observed<K>> {
    return this.#inboxes.get(node)?.items ?? none;
  }

  /** Whether the node is connected and has reported the kind in full on that stream. */
  isComplete(node: string): boolean {
    return this.#inboxes.get(node)?.synced ?? false;
  }

  onChange(listener: (node: string, name: string) => void): () => void {
    return this.#changeListeners.add(listener);
  }

  onComplete(listener: (node: string) => void): () => void {
    return this.#completeListeners.add(listener);
  }

  receive(node: string, report: Observed<K>): void {
    this.#inbox(node).receive(report);
  }

  remove(node: string, name: string): void {
    this.#inbox(node).remove(name);
  }

  finish(node: string): void {
    this.#inbox(node).finish();
    this.#completeListeners.emit(node);
  }

  interrupt(node: string): void {
    this.#inboxes.get(node)?.interrupt();
  }

  /** Drops all that a node has said, once it no longer counts. */
  forget(node: string): void {
    const inbox = this.#inboxes.get(node);
    this.#inboxes.delete(node);
    inbox?.clear();
  }

  #inbox(node: string): Inbox<Observed<K>> {
    const inbox = this.#inboxes.get(node) ?? new Inbox((name) => this.#changeListeners.emit(node, name));
    this.#inboxes.set(node, inbox);
    return inbox;
  }
}
