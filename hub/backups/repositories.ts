import { tmpdir } from "node:os";
import { join } from "node:path";
import { isResticId } from "../../api/backup-names.ts";
import { Listeners } from "../../kube/listeners.ts";
import { lockOwner } from "../../proto/backup.ts";
import type { HubContext } from "../context.ts";
import { type BackupIndex, isRunning } from "./backup-index.ts";
import type { OpenStore } from "./open-store.ts";
import { Repository } from "./repository.ts";

/** Keeps nodes and the hub out of each other's way. A restore takes no lock, so restic alone would not. */
export class Repositories {
  readonly #context: HubContext;
  readonly #index: BackupIndex;
  readonly #closed = new Set<string>();
  readonly #reopened: Listeners<[key: string]>;
  /** The name of a volume that is being filled from the repository. The restores set it. */
  restoredInto: (key: string) => string | undefined = () => undefined;

  constructor(context: HubContext, index: BackupIndex) {
    this.#context = context;
    this.#index = index;
    this.#reopened = new Listeners(context.scope.log);
  }

  /** Only one run of restic at a time may have a `lane`. */
  open(store: OpenStore, key: string, lane: "init" | "upkeep" = "upkeep"): Repository {
    const { scope, hubHash } = this.#context;
    const known = this.#index.inRepository(key).map(({ status }) => status?.snapshotID);
    return new Repository(scope, {
      store,
      repository: key.slice(key.indexOf(" ") + 1),
      // No node can have this name.
      owner: lockOwner(hubHash, "_hub"),
      scratchDir: join(tmpdir(), `nodeward-${lane}-${hubHash.slice(0, 8)}-${process.pid}`),
      snapshots: new Set(known.filter(isResticId)),
    });
  }

  /** What keeps the hub from changing the repository now. */
  userOf(key: string): string | undefined {
    const running = this.#index.inRepository(key).find(isRunning);
    if (running) return `the backup ${running.metadata.name}`;
    const volume = this.restoredInto(key);
    return volume && `the restore into ${volume}`;
  }

  /** Whether the hub is changing it, so that no node may begin there. */
  isClosed(key: string | undefined): boolean {
    return key !== undefined && this.#closed.has(key);
  }

  onReopened(listener: (key: string) => void): () => void {
    return this.#reopened.add(listener);
  }

  /** Does nothing while the repository has a user. */
  async change(key: string, action: () => Promise<void>): Promise<void> {
    if (this.userOf(key)) return;
    this.#closed.add(key);
    try {
      await action();
    } finally {
      this.#closed.delete(key);
      this.#reopened.emit(key);
    }
  }
}
