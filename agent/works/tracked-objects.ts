import type { Executor } from "../../api/kinds/manifest-work.ts";
import type { AnyObject } from "../../api/object.ts";
import type { RuleReason } from "../../api/reasons/works.ts";
import { hasCode } from "../../kube/api-error.ts";
import { backoffMs } from "../../kube/clock.ts";
import { ClaimConsumers } from "./claim-consumers.ts";
import { soonest, type WorksContext } from "./context.ts";
import { type Address, addressKey } from "./objects/address.ts";
import { Applier, type ObjectMemory } from "./objects/applier.ts";
import { checkExecutor } from "./objects/executor.ts";
import { fingerprint, namedContent } from "./objects/fields.ts";
import { explain, ManifestError } from "./objects/manifest-error.ts";
import { appliedDigest, type Holder, marksOf } from "./objects/marks.ts";
import type { Pending } from "./objects/removal.ts";
import type { Target } from "./objects/targets.ts";
import type { Subscription } from "./objects/watches.ts";
import type { LedgerEntry, RecordedObject } from "./records/ledger.ts";
import { entryAfter, finishedAs, ownedUidOf } from "./records/ledger-plan.ts";
import type { Observation } from "./report.ts";
import { evaluateRules } from "./rules/condition-rules.ts";
import { readFeedback } from "./rules/feedback.ts";

export interface SyncInput {
  target: Target;
  entry: RecordedObject;
  holder: Holder;
  predecessors: readonly Holder[];
  executor: Executor | undefined;
  /** The whole work is Complete. */
  workIsComplete: boolean;
}

export interface ObjectResult {
  observation: Observation;
  /** The ledger's entry, with what this pass has learnt. */
  entry: RecordedObject;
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
  key: string;
}

const watchedMetadata = { uid: 0, labels: 0, annotations: 0, ownerReferences: 0, finalizers: 0, deletionTimestamp: 0 };

/** No change to the object would rerun a rule whose evaluator failed, or whose 5 minutes of penalty have passed. */
const ruleRetryMs: ReadonlyMap<string, number> = new Map<RuleReason, number>([
  ["ConditionRuleInternalError", 5000],
  ["ConditionRuleExpressionError", 310_000],
]);

function retryDelayMs({ retry }: ManifestError, failures: number): number {
  if (retry === "soon") return backoffMs({ baseMs: 100, maxMs: 30_000 }, failures);
  if (retry === "rarely") return backoffMs({ baseMs: 5000, maxMs: 300_000 }, failures);
  return retry === "onChange" ? Number.POSITIVE_INFINITY : retry;
}

/** One object of one work, across passes: its watch, what is remembered of it, and its last failure. */
class TrackedObject {
  readonly #context: WorksContext;
  readonly #onChange: () => void;
  readonly #consumers: ClaimConsumers;
  #memory: ObjectMemory = {};
  #subscription: Subscription | undefined;
  #subscribedAs = "";
  #digest = "";
  /** The `desiredKey` for which the executor has been checked. */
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
  async sync(input: SyncInput): Promise<ObjectResult> {
    const { target, entry } = input;
    if (this.#digest !== target.digest) this.#memory = { ownedUid: this.#memory.ownedUid ?? ownedUidOf(entry) };
    this.#digest = target.digest;
    const seen: Seen = { started: entry.started, finished: entry.finished };
    if (this.#isBackingOff(input)) seen.live = this.#subscription?.read();
    else await this.#attempt(input, seen);
    const result = this.#isPermitted(input) ? await this.#result(input, seen) : this.#denied(input);
    const { error, finished } = result.observation;
    const outage = this.#subscription?.outage?.message;
    const failureRetryMs = this.#failure && this.#failure.retryAtMs - this.#context.scope.clock.elapsed();
    return {
      observation: outage
        ? { meta: target, exists: undefined, rules: [], error, finished, outage }
        : result.observation,
      entry: result.entry,
      retryInMs: soonest([failureRetryMs, result.retryInMs]),
    };
  }

  async #result({ target, entry }: SyncInput, seen: Seen): Promise<ObjectResult> {
    const { warnings, note, ownedUid } = this.#memory;
    const remarks = [note ?? [], warnings ? `the API server warned: ${warnings}` : []].flat();
    const { retryInMs, ...observed } = await this.#observe(target, seen.live);
    const observation = { ...observed, remarks, error: this.#failure?.error };
    observation.finished = seen.finished ?? (observation.error ? undefined : finishedAs(target, observation));
    return {
      observation,
      entry: entryAfter({ ...entry, started: seen.started }, target, observation, ownedUid),
      retryInMs: soonest([retryInMs, ...observation.rules.map(({ reason }) => ruleRetryMs.get(reason))]),
    };
  }

  /** Of an object that the executor may not have, nothing is recorded, and only whether it exists is told. */
  #denied({ target, entry }: SyncInput): ObjectResult {
    this.#consumers.end();
    const exists = this.#subscription && this.isWatched;
    const observation = { meta: target, exists, rules: [], error: this.#failure?.error, finished: entry.finished };
    return { observation, entry };
  }

  #isPermitted(input: SyncInput): boolean {
    return !input.executor || this.#permitted === desiredKey(input);
  }

  #isBackingOff(input: SyncInput): boolean {
    const failure = this.#failure;
    if (!failure || this.#subscription?.hasNews) return false;
    const isDue = this.#context.scope.clock.elapsed() >= failure.retryAtMs;
    const live = this.#isPermitted(input) ? this.#subscription?.read() : undefined;
    return !isDue && failure.key === retryKey(input, live);
  }

  async #attempt(input: SyncInput, seen: Seen): Promise<void> {
    const { client, scope, evaluator } = this.#context;
    const { target, entry, workIsComplete } = input;
    try {
      await this.#permit(input);
      if (target.awaitsCrd) await this.#awaitKind(target);
      const subscription = await this.follow(target, target.strategy === "ReadOnly");
      const cached = subscription.read();
      await this.#followRun(input, seen, { cached, deleted: subscription.takeDeleted() });
      const run = { finished: workIsComplete || seen.finished !== undefined, mayHaveRun: seen.started !== undefined };
      const tools = { client, clock: scope.clock, evaluator, memory: this.#memory };
      const applier = new Applier({ ...input, ...run, ...tools, named: entry.named ?? 0 }, cached);
      await subscription.during(async () => {
        try {
          await applier.apply();
          this.#failure = undefined;
        } catch (error) {
          this.#fail(input, error, applier.live);
        }
        seen.live = applier.live;
        return applier.live;
      });
    } catch (error) {
      this.#fail(input, error, undefined);
    }
  }

  async #permit(input: SyncInput): Promise<void> {
    const { executor, target } = input;
    if (this.#isPermitted(input)) return;
    await checkExecutor(this.#context.client, executor, target).catch(async (error: unknown) => {
      // By name, as the object may never have had our label. A deletion is news only to a run that we follow.
      (await this.follow(target, true).catch(() => undefined))?.takeDeleted();
      throw error;
    });
    this.#permitted = desiredKey(input);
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
    { target, holder }: SyncInput,
    seen: Seen,
    { cached, deleted }: { cached?: AnyObject; deleted?: AnyObject },
  ): Promise<void> {
    // A verdict under a rule that has since been corrected stands only if the object cannot be judged again.
    if (cached && seen.finished?.rule !== target.completeRule) seen.finished = undefined;
    if (!deleted || target.completeRule === "") return;
    seen.started = undefined;
    if (target.strategy !== "CreateOnly" && appliedDigest(holder, marksOf(deleted)) !== target.digest) return;
    const last = { ...deleted, metadata: { ...deleted.metadata, deletionTimestamp: undefined } };
    seen.finished ??= finishedAs(target, await this.#observe(target, last));
  }

  #fail(input: SyncInput, cause: unknown, live: AnyObject | undefined): void {
    const { scope, discovery } = this.#context;
    const { target } = input;
    scope.signal.throwIfAborted();
    if (hasCode(cause, 404)) discovery.forget(target);
    const error = explain(cause, target.manifest);
    const key = retryKey(input, live);
    const count = this.#failure?.key === key ? this.#failure.count + 1 : 1;
    if (error.message !== this.#failure?.error.message) {
      const { kind, namespace, name } = target;
      scope.log.warn({ kind, namespace, name, cause: error.message }, "manifest not applied");
    }
    this.#failure = { error, count, key, retryAtMs: scope.clock.elapsed() + retryDelayMs(error, count) };
  }

  async #observe(target: Target, live: AnyObject | undefined): Promise<Observation & { retryInMs?: number }> {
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

function desiredKey({ target, executor, holder, workIsComplete }: SyncInput): string {
  return JSON.stringify([
    target.digest,
    target.keep,
    target.completeRule,
    executor,
    holder.reference.uid,
    workIsComplete,
  ]);
}

function retryKey(input: SyncInput, live: AnyObject | undefined): string {
  return desiredKey(input) + fingerprint(live, { ...namedContent(input.target), metadata: watchedMetadata });
}

/** The objects that are followed for one work's name. A pass names those it needs, and the rest are dropped after it. */
export class TrackedObjects {
  readonly #context: WorksContext;
  readonly #onChange: () => void;
  readonly #objects = new Map<string, TrackedObject>();
  #needed: Set<string> | undefined;
  #retries = 0;
  #retriedThisPass = false;

  constructor(context: WorksContext, onChange: () => void) {
    this.#context = context;
    this.#onChange = onChange;
  }

  get isIdle(): boolean {
    return this.#objects.size === 0 && this.#retries === 0;
  }

  get(key: string): TrackedObject {
    const object = this.#objects.get(key) ?? new TrackedObject(this.#context, this.#onChange);
    this.#objects.set(key, object);
    this.#needed ??= new Set();
    this.#needed.add(key);
    return object;
  }

  /** For a wait that no watch will end. It grows while pass after pass asks for it. */
  retryDelayMs(): number {
    if (!this.#retriedThisPass) this.#retries++;
    this.#retriedThisPass = true;
    return backoffMs({ baseMs: 100, maxMs: 30_000 }, this.#retries);
  }

  /** Has the work woken when the objects go. Returns a delay if one of them cannot be watched. */
  async awaitRemoval(pending: readonly Pending[]): Promise<number | undefined> {
    let watched = true;
    for (const { entry, obstacle } of pending) {
      if (!obstacle) continue;
      const object = this.get(addressKey(entry));
      await object.follow(entry, false).catch(() => this.#context.scope.signal.throwIfAborted());
      watched &&= object.isWatched && !obstacle.failed;
    }
    return watched ? undefined : this.retryDelayMs();
  }

  endPass(): void {
    for (const [key, object] of this.#objects) {
      if (this.#needed?.has(key)) continue;
      object.end();
      this.#objects.delete(key);
    }
    if (!this.#retriedThisPass) this.#retries = 0;
    this.#retriedThisPass = false;
    this.#needed = undefined;
  }
}
