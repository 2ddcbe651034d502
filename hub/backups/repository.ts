import { isResticId } from "../../api/backup-names.ts";
import { counted, someOf } from "../../api/wording.ts";
import { eachAtOnce } from "../../kube/each-at-once.ts";
import type { Scope } from "../../kube/scope.ts";
import { lockOwnerHeader } from "../../proto/backup.ts";
import { fileKey } from "./open-store.ts";
import { listFiles, type RepositoryAccess, ResticError, resticError, runRestic } from "./restic.ts";
import { StoreError } from "./s3.ts";
import { backupUidHeader } from "./signing.ts";

/** What a check has found wrong. */
export interface Damage {
  brokenPacks: string[];
  cause: string;
}

/** What the hub does to one claim's repository. It throws a `StoreError` or a `ResticError`. */
export class Repository {
  readonly #scope: Scope;
  readonly #access: RepositoryAccess;

  constructor(scope: Scope, access: RepositoryAccess) {
    this.#scope = scope;
    this.#access = access;
  }

  async exists(): Promise<boolean> {
    return (await this.#access.store.bucket.head(this.#key("config"))) !== undefined;
  }

  async hasSnapshot(id: string): Promise<boolean> {
    return (await this.#access.store.bucket.head(this.#key("snapshots", id))) !== undefined;
  }

  async create(): Promise<void> {
    const { store, repository } = this.#access;
    if (await this.exists()) return;
    const left = (await store.bucket.list(`${repository}/`)).map(({ key }) => key);
    if (left.some((key) => !key.startsWith(this.#key("keys")))) {
      const advice = "put that object back, or move the rest away to begin anew";
      throw new ResticError("RepositoryUnusable", `the repository ${repository} has lost its config; ${advice}`);
    }
    // An init that was killed leaves a key that opens nothing, and restic would not begin again beside it.
    for (const key of left) await store.bucket.remove(key);
    await this.#run(["init"]);
  }

  /** Removes the locks that a backup left, and each snapshot of its making that no record names, except for `keep`. */
  async sweep(backupUid: string | undefined, keep?: string): Promise<void> {
    const { store, repository, snapshots } = this.#access;
    await this.#removeLocks(backupUidHeader, backupUid);
    for (const { name } of await listFiles({ store, repository, snapshots: new Set() }, "snapshots")) {
      if (name === keep || snapshots.has(name)) continue;
      const isOwn = (await store.bucket.head(this.#key("snapshots", name)))?.[backupUidHeader] === backupUid;
      const address = { repository, snapshotID: name };
      if (isOwn && (await store.readRecord(address)) === "absent") await store.forget(address);
    }
  }

  /** Removes the locks of a hub that was killed, and any that restic finds stale. Another cluster's live one stays. */
  async unlock(): Promise<void> {
    if ((await this.#removeLocks(lockOwnerHeader, this.#access.owner)) > 0) await this.#run(["unlock"]);
  }

  async forget(snapshotIDs: string[]): Promise<void> {
    const { store, repository } = this.#access;
    // Learns of other clusters' snapshots while these are there to vouch for the listing.
    await listFiles(this.#access, "snapshots");
    for (const snapshotID of snapshotIDs) await store.forget({ repository, snapshotID });
  }

  /** The bound on repacking keeps the repository from being closed to backups and restores for long. */
  async prune(): Promise<void> {
    if (await this.exists()) await this.#locked(() => this.#run(["prune", "--max-repack-size=2G"]));
  }

  async dataBytes(): Promise<number> {
    return (await listFiles(this.#access, "data")).reduce((total, { size }) => total + size, 0);
  }

  /** Reads back the structure, and the `part`th of `parts` parts of the data. It takes no lock, so backups go on. */
  async check(part: number, parts: number, onDataRead: (bytes: number) => void): Promise<Damage | undefined> {
    let summary: { num_errors?: number; broken_packs?: string[] | null } | undefined;
    const args = ["check", "--json", "--no-lock", `--read-data-subset=${part}/${parts}`];
    const unlisted: string[] = [];
    const onComplaint = (line: string): void => {
      const pack = /pack ([0-9a-f]{64}): does not exist/.exec(line)?.[1];
      if (pack) unlisted.push(pack);
    };
    const result = await runRestic(this.#scope, { ...this.#access, onDataRead, onComplaint }, args, (line) => {
      if (line.includes('"message_type":"summary"')) summary = JSON.parse(line);
    });
    if (result.exitCode === 0) return undefined;
    if (!summary?.num_errors) throw resticError("check", result);
    await this.#assertLost(unlisted);
    const brokenPacks = (summary.broken_packs ?? []).filter(isResticId);
    const corrupt = brokenPacks.map((pack) => `data/${pack.slice(0, 2)}/${pack}`);
    const found = `restic's check found ${counted(summary.num_errors, "error")}`;
    return { brokenPacks, cause: corrupt.length > 0 ? `${found}, in ${someOf(corrupt)}` : found };
  }

  /** Takes what is lost out of the index, so that the next backup sends it again. Gives the snapshots that are whole. */
  async repair({ brokenPacks }: Damage): Promise<Set<string>> {
    await this.#locked(async () => {
      await this.#run(["repair", "index"]);
      // One at a time, as restic keeps a copy of each in its folder.
      for (const pack of brokenPacks) {
        if (await this.#access.store.bucket.head(this.#key("data", pack))) await this.#run(["repair", "packs", pack]);
      }
    });
    const whole = new Set<string>();
    let current = "";
    await this.#run(["repair", "snapshots", "--dry-run", "--no-lock"], (line) => {
      const shortID = /^snapshot ([0-9a-f]{8}) of /.exec(line)?.[1];
      if (shortID) whole.add((current = shortID));
      // Whatever restic says of a snapshot, up to the empty line, is what it would have to take out of it.
      else if (line === "") current = "";
      else whole.delete(current);
    });
    return new Set([...this.#access.snapshots].filter((id) => whole.has(id.slice(0, 8))));
  }

  /** A repair would strike what a listing lacks from the index, and no backup that needs it could be restored. */
  async #assertLost(packs: string[]): Promise<void> {
    const { store, repository } = this.#access;
    await eachAtOnce(packs, async (pack) => {
      if (await store.bucket.head(this.#key("data", pack)))
        throw new StoreError("StoreFailing", `${store.spec.s3.endpoint} left data out of a listing of ${repository}`);
    });
  }

  async #locked(action: () => Promise<void>): Promise<void> {
    await this.unlock();
    try {
      await action();
    } catch (error) {
      await this.#removeLocks(lockOwnerHeader, this.#access.owner).catch(() => {});
      throw error;
    }
  }

  /** Gives how many locks stay. */
  async #removeLocks(header: string, value: string | undefined): Promise<number> {
    const { bucket } = this.#access.store;
    let staying = 0;
    for (const { name } of await listFiles(this.#access, "locks")) {
      const headers = await bucket.head(this.#key("locks", name));
      if (value !== undefined && headers?.[header] === value) await bucket.remove(this.#key("locks", name));
      else if (headers) staying++;
    }
    return staying;
  }

  async #run(args: string[], onLine?: (line: string) => void): Promise<void> {
    const result = await runRestic(this.#scope, this.#access, args, onLine);
    if (result.exitCode !== 0) throw resticError(args.filter((arg) => !arg.startsWith("-")).join(" "), result);
  }

  #key(type: string, name?: string): string {
    return fileKey(this.#access.repository, type, name);
  }
}
