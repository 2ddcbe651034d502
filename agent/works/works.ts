/**
 * Applies the ManifestWorks that the hub sends to this node, and reports what became of their objects.
 *
 * Begin with `WorkLoop` below. For each work's name it runs apply-work.ts, delete-work.ts or, when the hub no longer has
 * the work, eviction.ts. report.ts turns what a pass observed into conditions.
 *
 * - records/ keeps the AppliedManifestWork, whose ledger is written before any object is touched.
 * - objects/ watches, applies (applier.ts) and removes (removal.ts) the objects. marks.ts says whose each one is.
 * - rules/ judges health, feedback and users' conditions. CEL and jq run in a child process.
 */

import { truncate } from "../../api/conditions.ts";
import { finalizers, nodeLabelFor } from "../../api/names.ts";
import { isDeleting } from "../../api/object.ts";
import { workConditions } from "../../api/reasons/works.ts";
import { hasCode } from "../../kube/api-error.ts";
import { Discovery } from "../../kube/discovery.ts";
import { messageOf } from "../../kube/log.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import { apiAccessKind, type Desired, evictionKind, workKind } from "../../proto/stream.ts";
import type { AgentContext } from "../context.ts";
import type { Mirror, Reporter } from "../stream/stream.ts";
import { applyWork, recordAhead, type WorkPass } from "./apply-work.ts";
import { soonest, type WorksContext, type WorksOptions } from "./context.ts";
import { deleteWork } from "./delete-work.ts";
import { Evictor } from "./eviction.ts";
import { Remover } from "./objects/removal.ts";
import { Watches } from "./objects/watches.ts";
import { recordedIn } from "./records/ledger.ts";
import { planHold } from "./records/ledger-plan.ts";
import { Records, recordNameOfWork, type WorkRecord } from "./records/records.ts";
import { Evaluator } from "./rules/evaluator.ts";
import { TrackedObjects } from "./tracked-objects.ts";
import { reportAccess, reportUnobserved } from "./unobserved.ts";

/** Keeps this node's works applied. Everything about one work's name, old hubs' records included, runs in turn. */
class WorkLoop {
  readonly #context: WorksContext;
  readonly #works: Mirror<typeof workKind>;
  readonly #reporter: Reporter<typeof workKind>;
  readonly #evictor: Evictor;
  readonly #queue: WorkQueue;
  readonly #objects = new Map<string, TrackedObjects>();
  readonly #lostRecords = new Map<string, WorkRecord>();
  /** By running pass, the records that have changed since it began. */
  readonly #changedInPass = new Map<string, Set<string>>();
  /** Names yet to be looked at since the first snapshot. Until none is left, the evictions are not all known. */
  #unexamined: Set<string> | undefined;

  constructor(context: WorksContext) {
    const { scope, link, records } = context;
    this.#context = context;
    this.#works = link.mirror(workKind);
    this.#reporter = link.reporter(workKind);
    this.#evictor = new Evictor(context);
    const handle = (name: string): Promise<number | undefined> => this.#passOnce(name);
    this.#queue = new WorkQueue(scope, { name: "works", workers: 16, after: records.informer.whenSynced, handle });
  }

  start(): void {
    const { scope, link, records } = this.#context;
    const access = link.reporter(apiAccessKind);
    const permits = link.mirror(evictionKind);
    this.#works.onChange((name) => this.#look(name));
    records.informer.onOutage(() => {
      reportAccess(access, records.informer.outage);
      for (const name of new Set([...this.#works.items.keys(), ...this.#reporter.names()])) this.#look(name);
      this.#examineAll();
    });
    this.#works.onSync(() => this.#examineAll());
    permits.onSync(() => this.#examineAll());
    permits.onChange((recordName) => {
      const record = records.informer.get(recordName);
      if (record) this.#queue.add(record.spec.manifestWorkName);
    });
    records.informer.onChange((recordName, record, before) => {
      if (!record || !records.isOurs(record)) this.#evictor.forget(recordName);
      const name = (record ?? before)?.spec.manifestWorkName;
      if (name === undefined) return;
      if (this.#changedInPass.has(name)) this.#changedInPass.get(name)?.add(recordName);
      else this.#queue.add(name);
    });
    scope.spawn("first records", async () => {
      await scope.until(records.informer.whenSynced);
      reportAccess(access, records.informer.outage);
      this.#examineAll();
    });
  }

  /** No pass runs before the records have been read once, so an outage cannot wait for one. */
  #look(name: string): void {
    this.#reportsOutage(name);
    this.#queue.add(name);
  }

  /** Every agent with works may watch its records, so when that keeps failing it has lost the API server. */
  #reportsOutage(name: string): boolean {
    const { link, records } = this.#context;
    const { outage } = records.informer;
    if (outage) reportUnobserved(link, name, outage.message);
    return outage !== undefined;
  }

  #examineAll(): void {
    const { records, link } = this.#context;
    if (!this.#works.synced || !records.informer.synced) return;
    const names = [...records.informer.values()].map(({ spec }) => spec.manifestWorkName);
    this.#unexamined ??= new Set(names);
    for (const name of names) this.#queue.add(name);
    this.#reporter.markComplete();
    if (this.#unexamined.size === 0) link.reporter(evictionKind).markComplete();
  }

  /** A pass's own writes to its records are no reason for another. */
  async #passOnce(name: string): Promise<number | undefined> {
    const changed = new Set<string>();
    this.#changedInPass.set(name, changed);
    try {
      return await this.#pass(name);
    } finally {
      this.#changedInPass.delete(name);
      if ([...changed].some((recordName) => !this.#context.records.isAsWritten(recordName))) this.#queue.add(name);
    }
  }

  async #pass(name: string): Promise<number | undefined> {
    const { link, records } = this.#context;
    const { hub } = link;
    if (!hub || this.#reportsOutage(name)) return undefined;
    const wasSynced = this.#works.synced;
    const work = this.#works.items.get(name);
    const ownName = recordNameOfWork(hub, name);
    const objects = this.#objects.get(name) ?? new TrackedObjects(this.#context, () => this.#queue.add(name));
    this.#objects.set(name, objects);

    if (!work) this.#reporter.delete(name);
    const own = records.informer.get(ownName);
    const lostRecord = this.#lostRecordOf(name, work && !own ? ownName : undefined);
    const servedDelayMs = work && (await this.#serve({ hub, work, objects, record: own, lostRecord }));
    const successor = { work, record: work && records.informer.get(ownName) };
    const delaysMs = [servedDelayMs];
    for (const record of records.ofWork(name).filter((each) => each !== successor.record && records.isOurs(each))) {
      delaysMs.push(await this.#evictor.evict(record, successor, objects));
    }
    this.#endPass(name, objects, wasSynced);
    return soonest(delaysMs);
  }

  /** It is forgotten unless the work has no record, and would get one of the same name. */
  #lostRecordOf(work: string, absentRecord: string | undefined): WorkRecord | undefined {
    if (this.#lostRecords.get(work)?.metadata.name !== absentRecord) this.#lostRecords.delete(work);
    return this.#lostRecords.get(work);
  }

  #endPass(name: string, objects: TrackedObjects, examined: boolean): void {
    objects.endPass();
    if (objects.isIdle) this.#objects.delete(name);
    if (examined && this.#unexamined?.delete(name) && this.#unexamined.size === 0) {
      this.#context.link.reporter(evictionKind).markComplete();
    }
  }

  async #serve(pass: Omit<WorkPass, "spec">): Promise<number | undefined> {
    try {
      const record = pass.record && (await this.#evictor.cancel(await this.#context.records.claim(pass.record)));
      return await this.#follow({ ...pass, record });
    } catch (error) {
      if (!this.#reportsOutage(pass.work.name)) this.#reportFailure(pass, error);
      throw error;
    }
  }

  async #follow(pass: Omit<WorkPass, "spec">): Promise<number | undefined> {
    const { name, intent, spec } = pass.work;
    if (intent !== "Hold") this.#evictor.noteUse(recordNameOfWork(pass.hub, name));
    if (spec && intent === "Delete") return deleteWork(this.#context, { ...pass, spec });
    if (pass.record && isDeleting(pass.record)) return this.#awaitNewRecord(pass, pass.record);
    if (spec && intent === "Create") return applyWork(this.#context, { ...pass, spec });
    // Nothing is watched for a held work, so what was last seen of it is withdrawn.
    this.#reporter.delete(name);
    if (spec) await this.#hold({ ...pass, spec });
    return undefined;
  }

  async #hold(pass: WorkPass): Promise<void> {
    const { work, spec, record } = pass;
    if (record) {
      const { objects, completeAt } = recordedIn(record);
      await this.#context.records.writeLedger(record, work, { objects: planHold(objects, spec), completeAt });
    } else if (spec.manifests.length > 0) {
      this.#evictor.noteWrittenAhead(await recordAhead(this.#context, pass));
    }
  }

  async #awaitNewRecord({ work }: Omit<WorkPass, "spec">, record: WorkRecord): Promise<undefined> {
    this.#lostRecords.set(work.name, record);
    await this.#evictor.detach(record);
    const others = record.metadata.finalizers?.filter((name) => name !== finalizers.record) ?? [];
    if (others.length > 0)
      this.#reportTrouble(work, `it is being deleted, and waits for finalizer ${others.join(", ")}`);
    return undefined;
  }

  #reportFailure({ work, record }: Omit<WorkPass, "spec">, error: unknown): void {
    // A conflict or a vanished record only means that the cache was behind.
    if (hasCode(error, 409) || (record && hasCode(error, 404))) return;
    // While the record is there, a failed write to it says nothing of the objects.
    const earlier = this.#reporter.get(work.name);
    if (!(record && earlier?.revision === work.revision && earlier.status)) this.#reportTrouble(work, messageOf(error));
  }

  #reportTrouble({ name, uid, revision, intent }: Desired<typeof workKind>, cause: string): void {
    const message = truncate(`the agent cannot keep the work's AppliedManifestWork: ${cause}`);
    const conditions =
      intent === "Delete"
        ? [workConditions.deleting.make(true, "WorkDeleting", message)]
        : [
            workConditions.applied.make(false, "AppliedManifestWorkFailed", message),
            workConditions.available.make("Unknown", "ResourcesStatusUnknown", message),
            workConditions.healthy.make(false, "Progressing", message),
          ];
    if (intent !== "Hold") this.#reporter.set(name, { uid, revision, conditions });
  }
}

export function startWorks(context: AgentContext, options: WorksOptions): void {
  const { scope, client, nodeName } = context;
  const discovery = new Discovery(client);
  new WorkLoop({
    ...context,
    options,
    discovery,
    evaluator: new Evaluator(scope),
    records: new Records(context),
    remover: new Remover(client, discovery, scope),
    watches: new Watches(scope, client, nodeLabelFor(nodeName)),
  }).start();
}
