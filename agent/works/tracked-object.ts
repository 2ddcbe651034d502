import type { Executor } from "../../api/kinds/manifest-work.ts";
import type { AnyObject } from "../../api/object.ts";
import { hasCode } from "../../kube/api-error.ts";
import { backoffMs } from "../../kube/clock.ts";
import { ClaimConsumers } from "./claim-consumers.ts";
import { soonest, type WorksContext } from "./context.ts";
import type { Address } from "./objects/address.ts";
import { checkExecutor } from "./objects/executor.ts";
import { fingerprint, namedContent } from "./objects/fields.ts";
import { Keeper, type ObjectMemory } from "./objects/keeper.ts";
import { explain, ManifestError } from "./objects/manifest-error.ts";
import { appliedDigest, type Holder, marksOf } from "./objects/marks.ts";
import type { Target } from "./objects/targets.ts";
import type { Subscription } from "./objects/watches.ts";
import { entryAfter, finishing, ownedUidOf } from "./records/entry-update.ts";
import type { KnownObject, LedgerEntry } from "./records/ledger.ts";
import type { Sighting } from "./report.ts";
import { evaluateRules } from "./rules/condition-rules.ts";
import { readFeedback } from "./rules/feedback.ts";

export interface Assignment {
  target: Target;
  entry: KnownObject;
  holder: Holder;
  predecessors: readonly Holder[];
  executor: Executor | undefined;
  /** The whole work is Complete. */
  frozen: boolean;
}

export interface ObjectResult {
  sighting: Sighting;
  /** The ledger's entry, with what this pass has learnt. */
  entry: KnownObject;
  retryInMs?: number;
}

interface Seen extends Pick<LedgerEntry, "started" | "finished"> {
  live?: AnyObject;
}

interface Failure {
  error: ManifestError;
  count: number;
  retryAtMs: number;
  /** What was wanted and what was there. When either changes, the next try need not wait. */
  situation: string;
}

const watchedMetadata = { uid: 0, labels: 0, annotations: 0, ownerReferences: 0, finalizers: 0, deletionTimestamp: 0 };

/** A rule can fail because the evaluator died, or was starved of time, and no change to the object would rerun it. */
const ruleRetryMs = new Map([
  ["ConditionRuleInternalError", 5000],
  ["ConditionRuleExpressionError", 310_000],
]);

function retryDelayMs({ retry }: ManifestError, failures: number): number {
  if (retry === "soon") return backoffMs({ baseMs: 100, maxMs: 30_000 }, failures);
  if (retry === "rarely") return backoffMs({ baseMs: 5000, maxMs: 300_000 }, failures);
  return retry === "onChange" ? Number.POSITIVE_INFINITY : retry;
}

/** One object of one work, across passes: its watch, what is remembered of it, and its last failure. */
export class TrackedObject {
  readonly #context: WorksContext;
  readonly #onChange: () => void;
  readonly #consumers: ClaimConsumers;
  #memory: ObjectMemory = {};
  #subscription: Subscription | undefined;
  #subscribedAs = "";
  #digest = "";
  /** The wish for which the executor has been checked. */
  #permitted = "";
  #failure: Failure | undefined;

  constructor(context: WorksContext, onChange: () => void) {
    this.#context = context;
    this.#onChange = onChange;
    this.#consumers = new ClaimConsumers(context.watches, onChange);
  }

  /** Whether a change to the object, as it is now, would be noticed. */
  get isWatched(): boolean {
    return this.#subscription?.version !== undefined;
  }

  async follow(address: Address, byName: boolean): Promise<Subscription> {
    const wanted = byName ? `${address.version} by name` : address.version;
    if (this.#subscription?.isAbandoned === false && this.#subscribedAs === wanted) return this.#subscription;
    this.end();
    this.#subscription = await this.#context.watches.follow(address, byName, this.#onChange);
    this.#subscribedAs = wanted;
    return this.#subscription;
  }

  end(): void {
    this.#consumers.end();
    this.#subscription?.end();
    this.#subscription = undefined;
  }

  /** Applies the manifest if need be, and says what was seen. A failure is part of the answer. */
  async sync(assignment: Assignment): Promise<ObjectResult> {
    const { target, entry } = assignment;
    if (this.#digest !== target.digest) this.#memory = { ownedUid: this.#memory.ownedUid ?? ownedUidOf(entry) };
    this.#digest = target.digest;
    const seen: Seen = { started: entry.started, finished: entry.finished };
    if (this.#isResting(assignment)) seen.live = this.#subscription?.read();
    else await this.#attempt(assignment, seen);
    const result = this.#isPermitted(assignment) ? await this.#result(assignment, seen) : this.#denied(assignment);
    const { error, finished } = result.sighting;
    const outage = this.#subscription?.outage?.message;
    const failureRetryMs = this.#failure && this.#failure.retryAtMs - this.#context.scope.clock.elapsed();
    return {
      sighting: outage ? { meta: target, exists: undefined, rules: [], error, finished, outage } : result.sighting,
      entry: result.entry,
      retryInMs: soonest([failureRetryMs, result.retryInMs]),
    };
  }

  async #result({ target, entry }: Assignment, seen: Seen): Promise<ObjectResult> {
    const { warnings, note, ownedUid } = this.#memory;
    const remarks = [note ?? [], warnings ? `the API server warned: ${warnings}` : []].flat();
    const { retryInMs, ...sight } = await this.#sight(target, seen.live);
    const sighting = { ...sight, remarks, error: this.#failure?.error };
    sighting.finished = seen.finished ?? (sighting.error ? undefined : finishing(target, sighting));
    return {
      sighting,
      entry: entryAfter({ ...entry, started: seen.started }, target, sighting, ownedUid),
      retryInMs: soonest([retryInMs, ...sighting.rules.map(({ reason }) => ruleRetryMs.get(reason))]),
    };
  }

  /** Of an object that the executor may not have, nothing is recorded, and only whether it exists is told. */
  #denied({ target, entry }: Assignment): ObjectResult {
    this.#consumers.end();
    const exists = this.#subscription && this.isWatched;
    const sighting = { meta: target, exists, rules: [], error: this.#failure?.error, finished: entry.finished };
    return { sighting, entry };
  }

  #isPermitted(assignment: Assignment): boolean {
    return !assignment.executor || this.#permitted === wishOf(assignment);
  }

  #isResting(assignment: Assignment): boolean {
    const failure = this.#failure;
    if (!failure || this.#subscription?.hasNews) return false;
    const isDue = this.#context.scope.clock.elapsed() >= failure.retryAtMs;
    const live = this.#isPermitted(assignment) ? this.#subscription?.read() : undefined;
    return !isDue && failure.situation === situationOf(assignment, live);
  }

  async #attempt(assignment: Assignment, seen: Seen): Promise<void> {
    const { client, scope, evaluator } = this.#context;
    const { target, entry, frozen } = assignment;
    try {
      await this.#permit(assignment);
      if (target.awaitsCrd) await this.#awaitKind(target);
      const subscription = await this.follow(target, target.strategy === "ReadOnly");
      const cached = subscription.read();
      await this.#followRun(assignment, seen, { cached, deleted: subscription.takeDeleted() });
      const run = { finished: frozen || seen.finished !== undefined, mayHaveRun: seen.started !== undefined };
      const tools = { client, clock: scope.clock, evaluator, memory: this.#memory };
      const keeper = new Keeper({ ...assignment, ...run, ...tools, named: entry.named ?? 0 }, cached);
      await subscription.during(async () => {
        try {
          await keeper.keep();
          this.#failure = undefined;
        } catch (error) {
          this.#fail(assignment, error, keeper.live);
        }
        seen.live = keeper.live;
        return keeper.live;
      });
    } catch (error) {
      this.#fail(assignment, error, undefined);
    }
  }

  async #permit(assignment: Assignment): Promise<void> {
    const { executor, target } = assignment;
    if (this.#isPermitted(assignment)) return;
    await checkExecutor(this.#context.client, executor, target).catch(async (error: unknown) => {
      // By name, as the object may never have had our label. A deletion is news only to a run that we follow.
      (await this.follow(target, true).catch(() => undefined))?.takeDeleted();
      throw error;
    });
    this.#permitted = wishOf(assignment);
  }

  /** A CRD is served a moment after it is made. */
  async #awaitKind(target: Target): Promise<void> {
    const { discovery, scope } = this.#context;
    for (let attempt = 1; !(await discovery.find(target, target.kind)); attempt++) {
      if (attempt === 8 || this.#failure) throw new ManifestError(`the CRD of kind ${target.kind} is not served yet`);
      await scope.sleep(10 * 2 ** attempt);
    }
  }

  /** For an object that is to run once. A Job can finish and be deleted between two passes. */
  async #followRun(
    { target, holder }: Assignment,
    seen: Seen,
    { cached, deleted }: { cached?: AnyObject; deleted?: AnyObject },
  ): Promise<void> {
    // A verdict under a rule that has since been corrected stands only if the object cannot be judged again.
    if (cached && seen.finished?.rule !== target.completeRule) seen.finished = undefined;
    if (!deleted || target.completeRule === "") return;
    seen.started = undefined;
    if (target.strategy !== "CreateOnly" && appliedDigest(holder, marksOf(deleted)) !== target.digest) return;
    const last = { ...deleted, metadata: { ...deleted.metadata, deletionTimestamp: undefined } };
    seen.finished ??= finishing(target, await this.#sight(target, last));
  }

  #fail(assignment: Assignment, cause: unknown, live: AnyObject | undefined): void {
    const { scope, discovery } = this.#context;
    const { target } = assignment;
    scope.signal.throwIfAborted();
    if (hasCode(cause, 404)) discovery.forget(target);
    const error = explain(cause, target.manifest);
    const situation = situationOf(assignment, live);
    const count = this.#failure?.situation === situation ? this.#failure.count + 1 : 1;
    if (error.message !== this.#failure?.error.message) {
      const { kind, namespace, name } = target;
      scope.log.warn({ kind, namespace, name, cause: error.message }, "manifest not applied");
    }
    this.#failure = { error, count, situation, retryAtMs: scope.clock.elapsed() + retryDelayMs(error, count) };
  }

  async #sight(target: Target, live: AnyObject | undefined): Promise<Sighting & { retryInMs?: number }> {
    const { evaluator, options } = this.#context;
    if (!live) {
      this.#consumers.end();
      return { meta: target, exists: this.#subscription ? false : undefined, rules: [] };
    }
    const { retryInMs, ...health } = await this.#consumers.judge(live);
    return {
      meta: target,
      exists: true,
      uid: live.metadata.uid,
      health,
      retryInMs,
      feedback: readFeedback(target.feedbackRules, live, options),
      rules: target.conditionRules.length > 0 ? await evaluateRules(evaluator, target.conditionRules, live) : [],
    };
  }
}

function wishOf({ target, executor, holder, frozen }: Assignment): string {
  return JSON.stringify([target.digest, target.keep, target.completeRule, executor, holder.reference.uid, frozen]);
}

function situationOf(assignment: Assignment, live: AnyObject | undefined): string {
  return wishOf(assignment) + fingerprint(live, { ...namedContent(assignment.target), metadata: watchedMetadata });
}
