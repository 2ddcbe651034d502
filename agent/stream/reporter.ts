import { jsonEqual } from "../../api/json.ts";
import type { Outbox } from "../../proto/outbox.ts";
import { type ItemName, type Kind, type Observed, type Report, underBothNames } from "../../proto/stream.ts";

export type { Report }; // TRANSITIONAL

/** What the agent has seen of one kind. It goes to the hub in full on each stream, and then as it changes. */
export class Reporter<K extends Kind = Kind> {
  readonly #kind: K;
  readonly #reports = new Map<string, Observed<K>>();
  #outbox: Outbox<ItemName> | undefined;
  #complete = false;
  readonly #listeners: (() => void)[] = [];

  constructor(kind: K) {
    this.#kind = kind;
  }

  /** Whether it is known that there is nothing to report. */
  get isEmpty(): boolean {
    return this.#complete && this.#reports.size === 0;
  }

  /** Called when a report is withdrawn, and when the kind becomes complete. */
  onFewer(listener: () => void): void {
    this.#listeners.push(listener);
  }

  get(name: string): Observed<K> | undefined {
    return this.#reports.get(name);
  }

  all(): Observed<K>[] {
    return [...this.#reports.values()];
  }

  names(): string[] {
    return [...this.#reports.keys()];
  }

  /** An unchanged report is not sent again. */
  set(name: string, report: Report<K>): void {
    const item = {
      kind: this.#kind,
      name,
      uid: "",
      revision: "",
      state: "Pending",
      conditions: [],
      ...report,
    } as unknown as Observed<K>;
    if (jsonEqual(this.#reports.get(name), item)) return;
    this.#reports.set(name, underBothNames(this.#kind, item));
    this.#outbox?.changed(this.#kind, name);
  }

  delete(name: string): void {
    if (!this.#reports.delete(name)) return;
    this.#outbox?.changed(this.#kind, name);
    for (const listener of this.#listeners) listener();
  }

  /** Says that, from now on, an item with no report does not exist. */
  markComplete(): void {
    if (this.#complete) return;
    this.#complete = true;
    this.#outbox?.snapshot(this.#kind, []);
    for (const listener of this.#listeners) listener();
  }

  attach(outbox: Outbox<ItemName>): void {
    this.#outbox = outbox;
    for (const name of this.#reports.keys()) outbox.changed(this.#kind, name);
    if (this.#complete) outbox.snapshot(this.#kind, []);
  }
}
