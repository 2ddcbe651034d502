import { isTrue } from "../../api/conditions.ts";
import type { Executor } from "../../api/kinds/manifest-work.ts";
import type { AnyObject } from "../../api/object.ts";
import { hasCode } from "../../kube/api-error.ts";
import { backoffMs } from "../../kube/clock.ts";
import { soonest, type WorksContext } from "./context.ts";
import type { Address } from "./objects/address.ts";
import { checkExecutor } from "./objects/executor.ts";
import { fingerprint } from "./objects/fields.ts";
import { Keeper, type ObjectMemory } from "./objects/keeper.ts";
import { explain, ManifestError } from "./objects/manifest-error.ts";
import { appliedDigest, type Holder, marksOf } from "./objects/marks.ts";
import type { Target } from "./objects/targets.ts";
import type { Subscription } from "./objects/watches.ts";
import { namedContent } from "./objects/writes.ts";
import type { KnownObject, LedgerEntry } from "./records/ledger.ts";
import type { Sighting } from "./report.ts";
import { evaluateRules } from "./rules/condition-rules.ts";
import { readFeedback } from "./rules/feedback.ts";
import { healthOf } from "./rules/health.ts";

export interface Assignment {
  target: Target;
  entry: KnownObject;
  holder: Holder;
  executor: Executor | undefined;
  /** The whole work is Complete. */
  frozen: boolean;
}

export interface ObjectResult {
  sighting: Sighting;
  retryInMs?: number;
}

interface Seen {
  live?: AnyObject;
  finished: LedgerEntry["finished"];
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
  }

  /** Whether a change to the object, as it is now, would be noticed. */
  get isWatched(): boolean {
    return this.#subscription?.version !== undefined;
  }

  async follow(address: Address, byName: boolean): Promise<Subscription> {
    const wanted = byName ? `${address.version} by name` : address.version;
    if (this.#subscription && this.#subscribedAs === wanted) return this.#subscription;
    this.end();
    this.#subscription = await this.#context.watches.follow(address, byName, this.#onChange);
    this.#subscribedAs = wanted;
    return this.#subscription;
  }

  end(): void {
    this.#subscription?.end();
    this.#subscription = undefined;
  }

  /** Applies the manifest if need be, and says what was seen. A failure is part of the answer. */
  async sync(assignment: Assignment): Promise<ObjectResult> {
    const { target, entry } = assignment;
    if (this.#digest !== target.digest) this.#memory = { ownedUid: this.#memory.ownedUid };
    this.#digest = target.digest;
    const seen: Seen = { finished: entry.finished };
    if (this.#isResting(assignment)) seen.live = this.#subscription?.read();
    else await this.#attempt(assignment, seen);
    const sighting = await this.#sight(target, seen.live);
    const error = this.#failure?.error;
    const finished = seen.finished ?? (error ? undefined : finishing(target, sighting));
    const failureRetryMs = this.#failure && this.#failure.retryAtMs - this.#context.scope.clock.elapsed();
    const retryInMs = soonest([failureRetryMs, ...sighting.rules.map(({ reason }) => ruleRetryMs.get(reason))]);
    return { sighting: { ...sighting, error, finished }, retryInMs };
  }

  #isResting(assignment: Assignment): boolean {
    const failure = this.#failure;
    if (!failure || this.#context.scope.clock.elapsed() >= failure.retryAtMs) return false;
    return failure.situation === situationOf(assignment, this.#subscription?.read());
  }

  async #attempt(assignment: Assignment, seen: Seen): Promise<void> {
    const { client, scope, evaluator } = this.#context;
    const { target, entry, holder, executor, frozen } = assignment;
    try {
      await this.#permit(assignment);
      if (target.awaitsCrd) await this.#awaitKind(target);
      const subscription = await this.follow(target, target.strategy === "ReadOnly");
      seen.finished ??= await this.#finishedBeforeDeletion(assignment, subscription.takeDeleted());
      const finished = frozen || seen.finished !== undefined;
      const input = { client, clock: scope.clock, evaluator, holder, target, executor, finished };
      const keeper = new Keeper({ ...input, named: entry.named ?? 0, memory: this.#memory }, subscription.read());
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

  /** Nothing of an object is read, let alone reported, for an executor that may not have it. */
  async #permit(assignment: Assignment): Promise<void> {
    const { executor, target } = assignment;
    if (!executor || this.#permitted === wishOf(assignment)) return;
    await checkExecutor(this.#context.client, executor, target).catch((error: unknown) => {
      this.end();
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

  /** A Job can finish and be deleted between two passes, and must not then run again. */
  async #finishedBeforeDeletion(
    { target, holder }: Assignment,
    last: AnyObject | undefined,
  ): Promise<LedgerEntry["finished"]> {
    if (!last || target.conditionRules.length === 0) return undefined;
    if (target.strategy !== "CreateOnly" && appliedDigest(holder, marksOf(last)) !== target.digest) return undefined;
    return finishing(
      target,
      await this.#sight(target, { ...last, metadata: { ...last.metadata, deletionTimestamp: undefined } }),
    );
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

  async #sight(target: Target, live: AnyObject | undefined): Promise<Sighting> {
    const { evaluator, options } = this.#context;
    if (!live) return { meta: target, exists: this.#subscription ? false : undefined, rules: [] };
    return {
      meta: target,
      exists: true,
      uid: live.metadata.uid,
      health: healthOf(live),
      feedback: readFeedback(target.feedbackRules, live, options),
      rules: target.conditionRules.length > 0 ? await evaluateRules(evaluator, target.conditionRules, live) : [],
    };
  }
}

function finishing(target: Target, { rules, health }: Sighting): LedgerEntry["finished"] {
  return isTrue(rules, "Complete") ? { digest: target.contentDigest, healthy: health?.healthy ?? false } : undefined;
}

function wishOf({ target, executor, holder, frozen }: Assignment): string {
  return JSON.stringify([target.digest, target.keep, executor, holder.reference.uid, frozen]);
}

function situationOf(assignment: Assignment, live: AnyObject | undefined): string {
  return wishOf(assignment) + fingerprint(live, { ...namedContent(assignment.target), metadata: watchedMetadata });
}
