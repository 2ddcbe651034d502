import { truncate } from "../../api/conditions.ts";
import { formatDuration, parseGracePeriod } from "../../api/duration.ts";
import { isDataKind } from "../../api/holds-data.ts";
import { annotations, finalizers } from "../../api/names.ts";
import { hasFinalizer, isDeleting, timestamp } from "../../api/object.ts";
import { appliedManifestWorks } from "../../api/resources.ts";
import { isSweptAway } from "../../kube/built-in.ts";
import type { EvictionStatus } from "../../proto/generated/agent.ts";
import { type Desired, evictionKind, workKind } from "../../proto/stream.ts";
import type { Mirror, Reporter } from "../stream/stream.ts";
import type { WorksContext } from "./context.ts";
import { holderFor } from "./objects/marks.ts";
import { describePending } from "./objects/removal.ts";
import { recordedIn } from "./records/ledger.ts";
import { planEvicted } from "./records/ledger-plan.ts";
import type { WorkRecord } from "./records/records.ts";
import { objectsOfOtherWorks } from "./remove-objects.ts";
import type { TrackedObjects } from "./tracked-objects.ts";

interface EvictionFacts {
  graceMs: number;
  /** Until start + grace. */
  leftMs: number;
  /** How long the present stream has had a complete snapshot. */
  syncedForMs: number;
  /** The present hub has a work of the record's name, which is not applied yet. */
  awaitsSuccessor: boolean;
}

interface EvictionWait {
  /** Only the hub's permission is lacking. */
  due: boolean;
  message: string;
  recheckInMs?: number;
}

/** A node that has just come back, or a hub that has just started, may not have the whole picture yet. */
function settleMs(graceMs: number): number {
  return Math.min(60_000, graceMs / 2);
}

/** What a record whose clock runs is waiting for. */
export function planEviction({ graceMs, leftMs, syncedForMs, awaitsSuccessor }: EvictionFacts): EvictionWait {
  const unsettledMs = settleMs(graceMs) - syncedForMs;
  if (leftMs > 0) {
    return {
      due: false,
      recheckInMs: leftMs,
      message: "waiting for the grace period to end; the work's return cancels it",
    };
  }
  if (unsettledMs > 0) {
    const message = `waiting until the stream has been in sync for ${formatDuration(settleMs(graceMs))}`;
    return { due: false, recheckInMs: unsettledMs, message };
  }
  if (awaitsSuccessor) return { due: false, message: "waiting until the present hub's work of this name is applied" };
  return { due: true, message: "waiting for the hub's permission" };
}

/** The present hub's work of an unmanaged record's name, and that work's own record. */
interface Successor {
  work: Desired<typeof workKind> | undefined;
  record: WorkRecord | undefined;
}

function versionOf({ metadata }: WorkRecord): string {
  return `${metadata.uid} ${metadata.resourceVersion}`;
}

/** Runs the clock of records that the hub has no work for, and removes them when it permits. */
export class Evictor {
  readonly #context: WorksContext;
  readonly #works: Mirror<typeof workKind>;
  readonly #permits: Mirror<typeof evictionKind>;
  readonly #reporter: Reporter<typeof evictionKind>;
  /** By record, when its start time was by the steady clock. A jump of the wall clock cannot bring the end nearer. */
  readonly #starts = new Map<string, { startTime: string; elapsedMs: number }>();
  /**
   * By record, the version that this process wrote ahead and has applied nothing under. Nothing stored can tell that: a
   * record that was restored without its status, before its objects, looks the same.
   */
  readonly #unused = new Map<string, string>();

  constructor(context: WorksContext) {
    this.#context = context;
    this.#works = context.link.mirror(workKind);
    this.#permits = context.link.mirror(evictionKind);
    this.#reporter = context.link.reporter(evictionKind);
  }

  async cancel(record: WorkRecord): Promise<WorkRecord> {
    const { name } = record.metadata;
    this.#stopClock(name);
    if (record.status?.evictionStartTime) this.#context.scope.log.info({ record: name }, "eviction cancelled");
    return this.#context.records.writeEvictionStart(record, null);
  }

  forget(recordName: string): void {
    this.#unused.delete(recordName);
    this.#stopClock(recordName);
  }

  #stopClock(recordName: string): void {
    this.#starts.delete(recordName);
    this.#reporter.delete(recordName);
  }

  /** Lets a record go that someone else deleted, and keeps all its objects. */
  async detach(record: WorkRecord): Promise<undefined> {
    const { remover, records, nodeName, scope } = this.#context;
    if (!hasFinalizer(record, finalizers.record)) return;
    await remover.detach(holderFor(nodeName, record), [...recordedIn(record).objects.values()]);
    await records.release(record);
    scope.log.warn({ record: record.metadata.name }, "record deleted from outside; its objects stay");
  }

  /** A new work's record is written beside its finalizer, so the work may be deleted with no Delete to follow. */
  noteWrittenAhead(record: WorkRecord): void {
    this.#unused.set(record.metadata.name, versionOf(record));
  }

  /** For before anything is applied under a record. */
  noteUse(recordName: string): void {
    this.#unused.delete(recordName);
  }

  /** One pass over an unmanaged record. Returns when to run again, if at all. */
  async evict(seen: WorkRecord, successor: Successor, objects: TrackedObjects): Promise<number | undefined> {
    if (isDeleting(seen)) return this.#finalize(seen, successor, objects);
    if (this.#unused.get(seen.metadata.name) === versionOf(seen) && this.#isUnchanged(seen, successor)) {
      await this.#context.records.release(seen);
      return undefined;
    }
    return this.#runClock(seen, successor);
  }

  async #runClock(seen: WorkRecord, successor: Successor): Promise<number | undefined> {
    const { records, scope } = this.#context;
    const graceMs = this.#gracePeriodOf(seen);
    if (!Number.isFinite(graceMs)) await this.cancel(seen);
    if (!Number.isFinite(graceMs) || !this.#isUnchanged(seen, successor)) return undefined;

    const { name, uid } = seen.metadata;
    const startTime = this.#runningSince(seen, successor) ?? timestamp(scope.clock.now());
    const record = await records.writeEvictionStart(seen, startTime);
    if (record !== seen) scope.log.warn({ record: name, startTime }, "work missing; eviction clock started");
    const { due, message, recheckInMs } = planEviction({
      graceMs,
      leftMs: graceMs - this.#sinceMs(name, startTime),
      syncedForMs: this.#works.syncedForMs,
      awaitsSuccessor: this.#awaits(successor),
    });
    const revision = `${uid} ${startTime}`;
    this.#reporter.set(name, { uid, revision, status: { ...this.#describe(record, successor), due, message } });
    if (due && this.#isPermitted(record, successor, revision)) {
      scope.log.warn({ record: name }, "evicting");
      await records.delete(record);
    }
    return recheckInMs;
  }

  /** A successor that goes missing is due a grace period of its own, whatever time the record has already served. */
  #runningSince({ metadata, status }: WorkRecord, { work }: Successor): string | undefined {
    const hadSuccessor = this.#reporter.get(metadata.name)?.status.reason === "HubChanged";
    return hadSuccessor && !work ? undefined : status?.evictionStartTime;
  }

  #awaits({ work }: Successor): boolean {
    const report = work && this.#context.link.reporter(workKind).get(work.name);
    return work !== undefined && (report?.state !== "Created" || report.revision !== work.revision);
  }

  /** The work may have come, or the stream gone, since the pass began. Another pass is then on its way. */
  #isUnchanged(record: WorkRecord, { work }: Successor): boolean {
    return this.#works.synced && this.#works.items.get(record.spec.manifestWorkName) === work;
  }

  #isPermitted(record: WorkRecord, successor: Successor, revision: string): boolean {
    const permit = this.#permits.synced ? this.#permits.items.get(record.metadata.name) : undefined;
    return permit?.intent === "Delete" && permit.revision === revision && this.#isUnchanged(record, successor);
  }

  #gracePeriodOf({ metadata }: WorkRecord): number {
    const own = metadata.annotations?.[annotations.evictionGracePeriod];
    try {
      return own === undefined ? this.#context.options.evictionGracePeriodMs : parseGracePeriod(own);
    } catch (err) {
      this.#context.scope.log.warn(
        { err, record: metadata.name },
        "grace period unreadable; the record is not evicted",
      );
      return Number.POSITIVE_INFINITY;
    }
  }

  #sinceMs(name: string, startTime: string): number {
    const { clock } = this.#context.scope;
    const byWallMs = clock.now() - Date.parse(startTime);
    const known = this.#starts.get(name);
    const start = known?.startTime === startTime ? known : { startTime, elapsedMs: clock.elapsed() - byWallMs };
    this.#starts.set(name, start);
    return Math.min(byWallMs, clock.elapsed() - start.elapsedMs);
  }

  #describe(record: WorkRecord, successor: Successor): Omit<EvictionStatus, "due" | "message"> {
    const startTime = record.status?.evictionStartTime ?? record.metadata.deletionTimestamp ?? "";
    const taken = recordedIn(successor.record).objects;
    const graceMs = isDeleting(record) && !record.status?.evictionStartTime ? 0 : this.#gracePeriodOf(record);
    return {
      work: record.spec.manifestWorkName,
      reason: successor.work ? "HubChanged" : "WorkMissing",
      startTime,
      deadline: timestamp(Math.min(Date.parse(startTime) + graceMs, Date.UTC(9999, 0))),
      deletesObjects: planEvicted(record, taken).some(
        (entry) => !entry.keep && (entry.disposable || !isDataKind(entry)),
      ),
    };
  }

  /** The record was deleted by us, or by an admin who would not wait, or along with its CRD. */
  async #finalize(record: WorkRecord, successor: Successor, objects: TrackedObjects): Promise<number | undefined> {
    const { client, remover, records, nodeName } = this.#context;
    if (!hasFinalizer(record, finalizers.record)) {
      this.forget(record.metadata.name);
      return undefined;
    }
    if (await isSweptAway(client, appliedManifestWorks, undefined)) return this.detach(record);
    if (!this.#isUnchanged(record, successor) || this.#awaits(successor)) return undefined;
    const taken = recordedIn(successor.record).objects;
    const leaving = planEvicted(record, taken);
    const isLiving = (other: WorkRecord): boolean => this.#works.items.has(other.spec.manifestWorkName);
    const staying = objectsOfOtherWorks(records, record, leaving, isLiving);
    const pending = await remover.remove(holderFor(nodeName, record), leaving, { staying });
    if (pending.length === 0) {
      await records.release(record);
      return undefined;
    }
    // It is past the brake's reach, so it no longer counts towards it.
    const eviction = { ...this.#describe(record, successor), deletesObjects: false, due: false };
    this.#reporter.set(record.metadata.name, {
      status: { ...eviction, message: truncate(describePending(pending)) },
    });
    return objects.awaitRemoval(pending);
  }
}
