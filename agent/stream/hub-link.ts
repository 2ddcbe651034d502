import type { Scope } from "../../kube/scope.ts";
import type { HubMessage, Welcome } from "../../proto/generated/agent.ts";
import type { Outbox } from "../../proto/outbox.ts";
import { desiredFrom, type ItemName, type Kind, toWire } from "../../proto/stream.ts";
import { Mirror } from "./mirror.ts";
import { Reporter } from "./reporter.ts";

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

  connected(welcome: Welcome, outbox: Outbox<ItemName>): void {
    const hubChanged = this.#hub !== undefined && this.#hub.hubHash !== welcome.hubHash;
    this.#hub = welcome;
    this.#isConnected = true;
    this.#noteWelcome();
    if (hubChanged) for (const mirror of this.#mirrors.values()) mirror.clear();
    for (const reporter of this.#reporters.values()) reporter.attach(outbox);
  }

  receive({ items, completeKinds }: HubMessage): void {
    for (const item of items) {
      const mirror = this.#mirrors.get(item.kind);
      if (item.gone) mirror?.remove(item.name);
      else mirror?.receive(desiredFrom(item));
    }
    for (const kind of completeKinds) this.#mirrors.get(kind)?.finish();
  }

  disconnected(): void {
    this.#isConnected = false;
    for (const mirror of this.#mirrors.values()) mirror.interrupt();
  }
}
