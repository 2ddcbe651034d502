import type { BackupStore } from "../../api/kinds/backup-store.ts";
import { sha256 } from "../../api/names.ts";
import { backupStores } from "../../api/resources.ts";
import { secrets } from "../../kube/built-in.ts";
import type { Informer } from "../../kube/informer.ts";
import { Listeners } from "../../kube/listeners.ts";
import type { HubContext } from "../context.ts";
import { OpenStore } from "./open-store.ts";
import { StoreError } from "./s3.ts";

interface Opening {
  /** Of the spec and the Secret. */
  fingerprint: string;
  result: OpenStore | StoreError;
  /** When the store itself is next asked. Never, while all is well. */
  probeAtMs: number;
  failures: number;
}

interface Entry {
  spec?: BackupStore["spec"];
  secretReadAtMs: number;
  opening?: Opening;
  underWay?: Promise<Opening>;
  lastGood?: OpenStore;
}

/**
 * Opens stores. The hub may not watch Secrets, so it reads a store's at each use. It asks the store whether the key and
 * the credentials are good only when those have changed, or something has failed.
 */
export class Stores {
  readonly informer: Informer<BackupStore>;
  readonly #context: HubContext;
  readonly #entries = new Map<string, Entry>();
  readonly #listeners: Listeners<[name: string]>;

  constructor(context: HubContext) {
    this.#context = context;
    this.#listeners = new Listeners(context.scope.log);
    this.informer = context.informers.of(backupStores);
    context.scope.defer(
      this.informer.onChange((name, now, before) => {
        if (!now) this.#entries.delete(name);
        if (now?.spec !== before?.spec) this.#listeners.emit(name);
      }),
    );
  }

  /** Called when a store comes, goes or has its spec changed, and when opening it ends otherwise than before. */
  onChange(listener: (name: string) => void): () => void {
    return this.#listeners.add(listener);
  }

  /** Throws a `StoreError` that says why the store cannot be used. `maxAgeMs` is how old a read of its Secret may be. */
  async open(name: string, maxAgeMs = 1000): Promise<OpenStore> {
    const store = this.informer.get(name);
    if (!store) throw new StoreError("StoreFailing", "it does not exist");
    const { clock } = this.#context.scope;
    const entry = this.#entries.get(name) ?? { secretReadAtMs: 0 };
    this.#entries.set(name, entry);
    if (entry.underWay) return entry.underWay.then(() => this.open(name, maxAgeMs));
    let opening = entry.spec === store.spec ? entry.opening : undefined;
    if (!opening || clock.elapsed() >= Math.min(entry.secretReadAtMs + maxAgeMs, opening.probeAtMs)) {
      entry.underWay = this.#reopen(store, entry).finally(() => delete entry.underWay);
      opening = await entry.underWay;
    }
    if (opening.result instanceof StoreError) throw opening.result;
    return opening.result;
  }

  /** For passwords, which outlast an outage. */
  lastOpened(name: string): OpenStore | undefined {
    return this.#entries.get(name)?.lastGood;
  }

  /** Has a store that passes for good asked again, so that its status shows what a user of it has met. */
  doubt(name: string): void {
    const opening = this.#entries.get(name)?.opening;
    if (opening?.result instanceof OpenStore) opening.probeAtMs = 0;
    if (opening?.probeAtMs === 0) this.#context.scope.spawn("store's probe", () => this.open(name).catch(() => {}));
  }

  /** Forgets how the last attempt ended, and any pause before the next. */
  reset(name: string): void {
    const opening = this.#entries.get(name)?.opening;
    if (opening) opening.probeAtMs = 0;
  }

  async #reopen({ metadata: { name }, spec }: BackupStore, entry: Entry): Promise<Opening> {
    const { client, namespace, scope } = this.#context;
    const secret = await client.get(secrets, { namespace, name: spec.secretName });
    const fingerprint = sha256(JSON.stringify([spec, secret && (secret.data ?? {})]));
    const before = entry.opening?.fingerprint === fingerprint ? entry.opening : undefined;
    let opening = before;
    if (!opening || scope.clock.elapsed() >= opening.probeAtMs) {
      opening = { fingerprint, ...this.#paced(await this.#probe(spec, secret), before) };
    }
    Object.assign(entry, { spec, opening, secretReadAtMs: scope.clock.elapsed() });
    if (opening.result instanceof OpenStore) entry.lastGood = opening.result;
    if (!before || troubleOf(before) !== troubleOf(opening)) this.#listeners.emit(name);
    return opening;
  }

  #paced(result: Opening["result"], before: Opening | undefined): Omit<Opening, "fingerprint"> {
    if (result instanceof OpenStore) return { result, failures: 0, probeAtMs: Number.POSITIVE_INFINITY };
    const failures = (before?.failures ?? 0) + 1;
    return { result, failures, probeAtMs: this.#context.scope.clock.elapsed() + Math.min(60_000, 500 * 2 ** failures) };
  }

  async #probe(
    spec: BackupStore["spec"],
    secret: { data?: Record<string, string> } | undefined,
  ): Promise<Opening["result"]> {
    const { namespace, scope } = this.#context;
    if (!secret)
      return new StoreError("SecretNotFound", `the hub's namespace ${namespace} has no Secret ${spec.secretName}`);
    const values = Object.entries(secret.data ?? {}).map(([key, value]) => [
      key,
      Buffer.from(value, "base64").toString(),
    ]);
    try {
      const store = new OpenStore(spec, Object.fromEntries(values), scope.signal);
      await store.checkKey();
      // Also where the mark is there, since it shows that the credentials may write.
      if (!spec.readOnly) await store.markKey();
      return store;
    } catch (error) {
      if (error instanceof StoreError) return error;
      throw error;
    }
  }
}

function troubleOf({ result }: Opening): string | undefined {
  return result instanceof StoreError ? result.message : undefined;
}

export function storeTrouble(name: string, error: StoreError): string {
  return `the BackupStore ${name} cannot be used: ${error.message}`;
}
