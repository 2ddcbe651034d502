// The agent's end of the stream to the hub. For each kind of proto/stream.ts, a feature reads what the hub wants from a
// Mirror and says what it saw through a Reporter. Both outlive the streams, which connection.ts opens one after another.

import { jsonEqual } from "../../api/json.ts";
import type { Clock } from "../../kube/clock.ts";
import { Listeners } from "../../kube/listeners.ts";
import type { Logger } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import { digestOfKind } from "../../proto/digest.ts";
import type { Welcome, Desired as WireDesired } from "../../proto/generated/agent.ts";
import { Inbox } from "../../proto/inbox.ts";
import { Outbox, type OutboxEnds } from "../../proto/outbox.ts";
import {
  type Batch,
  type Desired,
  desiredFrom,
  type ItemName,
  type Kind,
  type Observed,
  type Report,
  toWire,
} from "../../proto/stream.ts";

const connectedMetric = { name: "nodeward_agent_connected", help: "1 while the agent has a stream to the hub." };

/** The place where features plug into the stream. They must do so before it first connects. */
export class HubLink {
  readonly #scope: Scope;
  readonly #mirrors = new Map<string, Mirror>();
  readonly #reporters = new Map<string, Reporter>();
  #hub: Welcome | undefined;
  #isConnected = false;
  #noteWelcome = (): void => {};
  /** Resolves at the first handshake. */
  readonly whenWelcomed = new Promise<void>((resolve) => {
    this.#noteWelcome = resolve;
  });

  constructor(scope: Scope) {
    this.#scope = scope;
    scope.gauge(connectedMetric, () => [[Number(this.#isConnected)]]);
  }

  /** The hub that the mirrors' items came from. Undefined until the first handshake. */
  get hub(): Welcome | undefined {
    return this.#hub;
  }

  mirror<K extends Kind>(kind: K): Mirror<K> {
    const mirror = this.#mirrors.get(kind) ?? new Mirror(this.#scope.log, this.#scope.clock);
    this.#mirrors.set(kind, mirror);
    return mirror as Mirror<K>;
  }

  reporter<K extends Kind>(kind: K): Reporter<K> {
    const reporter = this.#reporters.get(kind) ?? new Reporter<Kind>(kind);
    this.#reporters.set(kind, reporter);
    return reporter as Reporter<K>;
  }

  /** A report as it goes on the wire. */
  read(kind: string, name: string): ItemName | undefined {
    const report = this.#reporters.get(kind)?.get(name);
    return report && toWire(report, "status");
  }

  /**
   * For one stream. End markers follow in a message of their own: gRPC keeps the last bytes that it read until more
   * come, and a quiet fleet's full reports would stay in the hub twice.
   */
  newOutbox(write: OutboxEnds<ItemName>["write"]): Outbox<ItemName> {
    return new Outbox({
      read: (kind, name) => this.read(kind, name),
      write({ items, completeKinds }, done) {
        if (items.length === 0 || completeKinds.length === 0) write({ items, completeKinds }, done);
        else write({ items, completeKinds: [] }, () => write({ items: [], completeKinds }, done));
      },
    });
  }

  /** For the next hello. A hub that would send the same items says so in their place. */
  digests(): Record<string, string> {
    const held = [...this.#mirrors].filter(([, mirror]) => mirror.items.size > 0);
    const hubHash = this.#hub?.hubHash ?? "";
    return Object.fromEntries(held.map(([kind, mirror]) => [kind, mirror.digest(hubHash)]));
  }

  connected(welcome: Welcome, outbox: Outbox<ItemName>): void {
    const hubChanged = this.#hub !== undefined && this.#hub.hubHash !== welcome.hubHash;
    this.#hub = welcome;
    this.#isConnected = true;
    this.#noteWelcome();
    // What one hub said does not hold for another.
    if (hubChanged) for (const mirror of this.#mirrors.values()) mirror.clear();
    for (const reporter of this.#reporters.values()) reporter.attach(outbox);
  }

  receive({ items, completeKinds, unchangedKinds = [] }: Batch<WireDesired>): void {
    for (const item of items) {
      const mirror = this.#mirrors.get(item.kind);
      if (item.gone) mirror?.remove(item.name);
      else mirror?.receive(desiredFrom(item), item.digest);
    }
    for (const kind of unchangedKinds) this.#mirrors.get(kind)?.repeat();
    for (const kind of completeKinds) this.#mirrors.get(kind)?.finish();
  }

  disconnected(): void {
    this.#isConnected = false;
    for (const mirror of this.#mirrors.values()) mirror.interrupt();
  }
}

/** What the hub last said about each item of one kind. It is kept while the hub is away. */
export class Mirror<K extends Kind = Kind> extends Inbox<Desired<K>> {
  readonly #clock: Clock;
  readonly #changeListeners: Listeners<[name: string]>;
  readonly #syncListeners: Listeners;
  readonly #digests = new WeakMap<Desired<K>, string>();
  #syncedAt = 0;

  constructor(log: Logger, clock: Clock) {
    super((name) => this.#changeListeners.emit(name));
    this.#clock = clock;
    this.#changeListeners = new Listeners(log);
    this.#syncListeners = new Listeners(log);
  }

  get syncedForMs(): number {
    return this.synced ? this.#clock.elapsed() - this.#syncedAt : 0;
  }

  onChange(listener: (name: string) => void): () => void {
    return this.#changeListeners.add(listener);
  }

  /** Called when `synced` changes. */
  onSync(listener: () => void): () => void {
    return this.#syncListeners.add(listener);
  }

  /** With an item that came without a digest, it matches none of the hub's. */
  digest(hubHash: string): string {
    return digestOfKind(
      hubHash,
      [...this.items.values()].map((item) => this.#digests.get(item) ?? ""),
    );
  }

  override receive(item: Desired<K>, digest?: string): void {
    if (digest !== undefined) this.#digests.set(item, digest);
    super.receive(item);
  }

  /** As if the hub had sent every item again. */
  repeat(): void {
    for (const item of this.items.values()) super.receive(item);
  }

  override finish(): void {
    this.#syncedAt = this.#clock.elapsed();
    super.finish();
    this.#syncListeners.emit();
  }

  override interrupt(): void {
    const wasSynced = this.synced;
    super.interrupt();
    if (wasSynced) this.#syncListeners.emit();
  }
}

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
    this.#reports.set(name, item);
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
