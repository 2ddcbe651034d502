import type { NodeRollout, RolloutRevision } from "../../api/kinds/node-rollout.ts";
import { sha256 } from "../../api/names.ts";
import { hasCode } from "../../kube/api-error.ts";
import { backoffMs } from "../../kube/clock.ts";
import { messageOf } from "../../kube/log.ts";
import { ReturningPods } from "../pinned-claims.ts";
import { gatheringMs } from "../pool-context.ts";
import { perform } from "./actions.ts";
import type { Checkpoint } from "./checkpoint.ts";
import { planNode } from "./node-plan.ts";
import { candidatesOf, isPoolPausedFor, NodeReader, type PoolDependencies, sourcesOf } from "./node-reader.ts";
import type { Action, NodePlan, NodeView } from "./node-state.ts";
import { workStateOf } from "./node-state.ts";
import { Preflight } from "./preflight.ts";
import { type NodeAction, NodePlans, nextActions } from "./schedule.ts";
import type { Settings } from "./settings.ts";

const actionsPerPass = 32;
const retries = { baseMs: 5000, maxMs: 300_000 };

/** How the last try to start a node went. */
interface StartAttempt {
  refusal?: string;
  refusals: number;
  retryAt?: number;
  inputs: string;
}

export interface ReconcilerOptions extends PoolDependencies {
  /** Asks for another pass. */
  notify(): void;
}

/** Moves the nodes of one version of a rollout's spec. It is only a cache: all that counts is in the API. */
export class NodeReconciler {
  readonly plans = new NodePlans();
  readonly reader: NodeReader;
  readonly candidates: () => string[];
  readonly preflight: Preflight;
  /** Nodes that the checkpoint is to have as finished, and does not yet, each with its template's digest. */
  readonly unrecorded = new Map<string, string | undefined>();
  /** Set before the first plan. */
  revisions: RolloutRevision[] | undefined;
  readonly #options: ReconcilerOptions;
  readonly #settings: Settings;
  readonly #returning: ReturningPods;
  readonly #changed: Set<string>;
  readonly #timers = new Map<string, () => void>();
  readonly #attempts = new Map<string, StartAttempt>();
  #hasActionsLeft = false;

  constructor(options: ReconcilerOptions, rollout: NodeRollout, settings: Settings) {
    this.#options = options;
    this.#settings = settings;
    this.reader = new NodeReader(sourcesOf(options), rollout, settings);
    this.candidates = () => candidatesOf(options, rollout);
    this.preflight = new Preflight(options.context);
    this.#returning = new ReturningPods(options.context, (node) => this.touch(node));
    this.#changed = new Set(this.candidates());
    options.context.scope.defer(() => {
      for (const cancel of this.#timers.values()) cancel();
    });
  }

  touch(node: string): void {
    this.#changed.add(node);
    this.#options.notify();
  }

  touchAll(): void {
    for (const node of this.candidates()) this.#changed.add(node);
    this.#options.notify();
  }

  retryRefused(): void {
    for (const [node, attempt] of this.#attempts) {
      if (!attempt.refusal) continue;
      attempt.retryAt = 0;
      this.touch(node);
    }
  }

  /** A pass may write the status and the checkpoint, so the more nodes report at once, the longer it waits. */
  async gather(): Promise<void> {
    const waitMs = this.#hasActionsLeft ? 0 : gatheringMs(this.plans.count("InFlight"));
    if (waitMs > 0) await this.#options.context.scope.sleep(waitMs);
  }

  /** Plans anew for the nodes that have changed. */
  refresh(checkpoint: Checkpoint): void {
    const changed = new Set([...this.#changed, ...this.unrecorded.keys()]);
    this.#changed.clear();
    const sharers = [...changed].flatMap((node) => this.reader.claimNames(node, checkpoint));
    for (const node of new Set([...changed, ...sharers])) this.#plan(node, checkpoint);
  }

  /** Takes the actions that the strategy allows, and gives the errors of those that are to be tried again. */
  async advance(rollout: NodeRollout, checkpoint: Checkpoint, quota: number | undefined): Promise<unknown[]> {
    const choose = this.#settings.maintenance && this.#options.context.maintenanceLimits.adviser?.chooser();
    const actions = nextActions(this.plans, rollout, actionsPerPass, { quota, choose });
    this.#hasActionsLeft = actions.length >= actionsPerPass;
    const results = await Promise.allSettled(actions.map((next) => this.#make(next, checkpoint)));
    this.#options.context.scope.signal.throwIfAborted();
    return results.flatMap((result) => (result.status === "rejected" ? [result.reason] : []));
  }

  #viewOf(node: string, checkpoint: Checkpoint): NodeView {
    const now = this.#options.context.scope.clock.now();
    const facts = this.reader.factsOf(node, checkpoint);
    return {
      ...facts,
      refusal: this.#attempts.get(node)?.refusal,
      claimsAway: (pinned) => this.#returning.claimsAway(node, pinned),
      settings: this.#settings,
      revisions: this.revisions,
      now,
    };
  }

  #plan(node: string, checkpoint: Checkpoint): void {
    const view = this.#viewOf(node, checkpoint);
    const plan = this.#withPreflight(view, planNode(view));
    this.plans.set(node, { ...plan, isPoolPaused: isPoolPausedFor(this.#options, node) });
    if (!plan.hasFinished || view.isCheckpointed) this.unrecorded.delete(node);
    else this.unrecorded.set(node, workStateOf(view.work)?.template);
    if (!plan.awaitsPods && plan.phase !== "Releasing") this.#returning.stop(node);
    this.#wakeAt(node, plan.dueAt);
  }

  /** A refused node stays Blocked until a try passes. One that is being drained for an earlier template gets a try too. */
  #withPreflight(view: NodeView, plan: NodePlan): NodePlan {
    const attempt = this.#attempts.get(view.name);
    if (plan.phase === "Out") this.#attempts.delete(view.name);
    if (plan.action) return plan;
    const trying: NodePlan = { ...plan, action: { type: "Preflight" } };
    if (!attempt) return plan.unused ? trying : plan;
    const { retryAt = 0, inputs } = attempt;
    if (!plan.isRefused) return plan;
    return retryAt <= view.now || inputs !== inputsOf(view) ? trying : { ...plan, dueAt: retryAt };
  }

  #wakeAt(node: string, dueAt: number = Number.POSITIVE_INFINITY): void {
    const { clock } = this.#options.context.scope;
    this.#timers.get(node)?.();
    this.#timers.delete(node);
    if (!Number.isFinite(dueAt)) return;
    const cancel = clock.after(dueAt - clock.now(), () => this.touch(node));
    this.#timers.set(node, cancel);
  }

  /** Nothing is awaited between the plan and the look at the caches here, so both see the same objects. */
  async #make({ node, action }: NodeAction, checkpoint: Checkpoint): Promise<void> {
    const { context } = this.#options;
    const view = this.#viewOf(node, checkpoint);
    const isStart = this.plans.get(node)?.isAdvance === true && action.type !== "EndMaintenance";
    if (isStart || action.type === "Preflight") await this.#start(view, action);
    else await perform(context, view, action);
    context.scope.log.debug({ node, action: action.type }, "rollout step taken");
  }

  async #start(view: NodeView, action: Action): Promise<void> {
    const { name: node, now } = view;
    const refusal = await this.#tryAction(view, action);
    // A refusal that comes only after the drain must not have the node drained over and over at the same pace.
    const refusals = (this.#attempts.get(node)?.refusals ?? 0) + (refusal ? 1 : 0);
    const retryAt = refusal ? now + backoffMs(retries, refusals) : undefined;
    if (!refusal && action.type === "ApplyWork") this.#attempts.delete(node);
    else this.#attempts.set(node, { refusal, refusals, retryAt, inputs: inputsOf(view) });
    this.touch(node);
  }

  /** Takes the action, or gives the reason why the node cannot have the work. No node is drained for such a work. */
  async #tryAction(view: NodeView, action: Action): Promise<string | undefined> {
    const { context } = this.#options;
    const obstacle = await this.preflight.obstacleOn(view);
    if (obstacle) return obstacle;
    try {
      if (action.type === "RequestMaintenance") await perform(context, view, { type: "Preflight" });
      await perform(context, view, action);
      return undefined;
    } catch (error) {
      if (!hasCode(error, 400, 403, 413, 422)) throw error;
      return `the API server refused: ${messageOf(error)}`;
    }
  }
}

/** A refusal may be due to a substituted value or a taint, and then a change of it is worth another try at once. */
function inputsOf({ node }: NodeView): string {
  return sha256(JSON.stringify([node?.metadata.labels, node?.metadata.annotations, node?.spec?.taints]));
}
