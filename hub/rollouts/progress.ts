import type { NodeRollout, RolloutRevision } from "../../api/kinds/node-rollout.ts";
import { sha256 } from "../../api/names.ts";
import { hasCode } from "../../kube/api-error.ts";
import { backoffMs } from "../../kube/clock.ts";
import { messageOf } from "../../kube/log.ts";
import { gatheringMs } from "../pool-context.ts";
import { perform } from "./actions.ts";
import { Board, type Move, planMoves } from "./board.ts";
import { planNode } from "./node-plan.ts";
import { workStateOf } from "./node-state.ts";
import { ReturningPods } from "./pinned-claims.ts";
import { Preflight } from "./preflight.ts";
import type { Roll } from "./roll.ts";
import type { Settings } from "./settings.ts";
import type { Action, Situation, Step } from "./step.ts";
import { type Surroundings, Survey } from "./survey.ts";

const movesPerPass = 32;
const retries = { baseMs: 5000, maxMs: 300_000 };

/** How the last try to start a node went. */
interface Verdict {
  refusal?: string;
  refusals: number;
  retryAt?: number;
  inputs: string;
}

export interface ProgressOptions extends Surroundings {
  /** Asks for another pass. */
  notify(): void;
}

/** Moves the nodes of one version of a rollout's spec. It is only a cache: all that counts is in the API. */
export class Progress {
  readonly board = new Board();
  readonly survey: Survey;
  readonly preflight: Preflight;
  /** Nodes that the roll is to have as finished, and does not yet, each with its template's digest. */
  readonly unrecorded = new Map<string, string | undefined>();
  /** Set before the first plan. */
  revisions: RolloutRevision[] | undefined;
  readonly #options: ProgressOptions;
  readonly #settings: Settings;
  readonly #returning: ReturningPods;
  readonly #changed: Set<string>;
  readonly #timers = new Map<string, () => void>();
  readonly #verdicts = new Map<string, Verdict>();
  #hasMovesLeft = false;

  constructor(options: ProgressOptions, rollout: NodeRollout, settings: Settings) {
    this.#options = options;
    this.#settings = settings;
    this.survey = new Survey(options, rollout, settings);
    this.preflight = new Preflight(options.context);
    this.#returning = new ReturningPods(options.context, (node) => this.touch(node));
    this.#changed = new Set(this.survey.candidates());
    options.context.scope.defer(() => {
      for (const cancel of this.#timers.values()) cancel();
    });
  }

  touch(node: string): void {
    this.#changed.add(node);
    this.#options.notify();
  }

  touchAll(): void {
    for (const node of this.survey.candidates()) this.#changed.add(node);
    this.#options.notify();
  }

  retryRefused(): void {
    for (const [node, verdict] of this.#verdicts) {
      if (!verdict.refusal) continue;
      verdict.retryAt = 0;
      this.touch(node);
    }
  }

  /** A pass may write the status and the whole roll, so the more nodes report at once, the longer it waits for news. */
  async gather(): Promise<void> {
    const waitMs = this.#hasMovesLeft ? 0 : gatheringMs(this.board.count("InFlight"));
    if (waitMs > 0) await this.#options.context.scope.sleep(waitMs);
  }

  /** Plans anew for the nodes that have changed. */
  refresh(roll: Roll): void {
    const changed = new Set([...this.#changed, ...this.unrecorded.keys()]);
    this.#changed.clear();
    const sharers = [...changed].flatMap((node) => this.survey.claimNames(node, roll));
    for (const node of new Set([...changed, ...sharers])) this.#plan(node, roll);
  }

  /** Makes the moves that the board allows, and gives the errors of those that are to be tried again. */
  async advance(rollout: NodeRollout, roll: Roll): Promise<unknown[]> {
    const moves = planMoves(this.board, rollout, movesPerPass);
    this.#hasMovesLeft = moves.length >= movesPerPass;
    const results = await Promise.allSettled(moves.map((move) => this.#make(move, roll)));
    this.#options.context.scope.signal.throwIfAborted();
    return results.flatMap((result) => (result.status === "rejected" ? [result.reason] : []));
  }

  #situationOf(node: string, roll: Roll): Situation {
    const now = this.#options.context.scope.clock.now();
    const facts = this.survey.factsOf(node, roll);
    return {
      ...facts,
      obstacle: facts.obstacle ?? this.#verdicts.get(node)?.refusal,
      claimsAway: (pinned) => this.#returning.claimsAway(node, pinned),
      settings: this.#settings,
      revisions: this.revisions,
      now,
    };
  }

  #plan(node: string, roll: Roll): void {
    const { directory } = this.#options;
    const situation = this.#situationOf(node, roll);
    const step = this.#withPreflight(situation, planNode(situation));
    const pool = directory.poolOf(node);
    const isFrozen = this.#options.pool.paused || (pool !== undefined && directory.isPaused(pool));
    this.board.set(node, { ...step, isFrozen });
    if (!step.hasFinished || situation.isOnRollAsFinished) this.unrecorded.delete(node);
    else this.unrecorded.set(node, workStateOf(situation.work)?.template);
    if (!step.awaitsPods && step.phase !== "Releasing") this.#returning.stop(node);
    this.#wakeAt(node, step.dueAt);
  }

  /** A refused node stays Blocked until a try passes. One that is being drained for an earlier template gets a try too. */
  #withPreflight(situation: Situation, step: Step): Step {
    const verdict = this.#verdicts.get(situation.name);
    if (step.phase === "Out") this.#verdicts.delete(situation.name);
    if (step.action) return step;
    const trying: Step = { ...step, action: { type: "Preflight" } };
    if (!verdict) return step.unused ? trying : step;
    const { refusal, retryAt = 0, inputs } = verdict;
    if (step.phase !== "Blocked" || step.message !== refusal) return step;
    return retryAt <= situation.now || inputs !== inputsOf(situation) ? trying : { ...step, dueAt: retryAt };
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
  async #make({ node, action }: Move, roll: Roll): Promise<void> {
    const { context } = this.#options;
    const situation = this.#situationOf(node, roll);
    const isStart = this.board.get(node)?.isAdvance === true && action.type !== "Release";
    if (isStart || action.type === "Preflight") await this.#start(situation, action);
    else await perform(context, situation, action);
    context.scope.log.debug({ node, action: action.type }, "rollout step taken");
  }

  async #start(situation: Situation, action: Action): Promise<void> {
    const { name: node, now } = situation;
    const refusal = await this.#attempt(situation, action);
    // A refusal that comes only after the drain must not have the node drained over and over at the same pace.
    const refusals = (this.#verdicts.get(node)?.refusals ?? 0) + (refusal ? 1 : 0);
    const retryAt = refusal ? now + backoffMs(retries, refusals) : undefined;
    if (!refusal && action.type === "Give") this.#verdicts.delete(node);
    else this.#verdicts.set(node, { refusal, refusals, retryAt, inputs: inputsOf(situation) });
    this.touch(node);
  }

  /** Takes the action, or gives the reason why the node cannot have the work. No node is drained for such a work. */
  async #attempt(situation: Situation, action: Action): Promise<string | undefined> {
    const { context } = this.#options;
    const obstacle = await this.preflight.obstacleOn(situation);
    if (obstacle) return obstacle;
    try {
      if (action.type === "Request") await perform(context, situation, { type: "Preflight" });
      await perform(context, situation, action);
      return undefined;
    } catch (error) {
      if (!hasCode(error, 400, 403, 413, 422)) throw error;
      return `the API server refused: ${messageOf(error)}`;
    }
  }
}

/** A refusal may be due to a substituted value or a taint, and then a change of it is worth another try at once. */
function inputsOf({ node }: Situation): string {
  return sha256(JSON.stringify([node?.metadata.labels, node?.metadata.annotations, node?.spec?.taints]));
}
