import type { NodeRollout } from "../../api/kinds/node-rollout.ts";
import { nodeAgents } from "../../api/resources.ts";
import { rolloutAnnotations } from "../../api/rollout.ts";
import { hasCode } from "../../kube/api-error.ts";
import type { Outcome } from "../../kube/controller.ts";
import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import { recordRevision } from "./history.ts";
import { workStateOf } from "./node-state.ts";
import { Progress, type ProgressOptions } from "./progress.ts";
import { Roll } from "./roll.ts";
import { stalled, statusOf, warningsOf } from "./rollout-status.ts";
import { type Settings, settingsOf } from "./settings.ts";

const retryMs = 2000;

/** What a run is good for. With any other, it is made anew. */
export function versionOf({ metadata, spec }: NodeRollout): unknown {
  const { skipNodes, skipPreflight } = rolloutAnnotations;
  return [metadata.uid, metadata.annotations?.[skipNodes], metadata.annotations?.[skipPreflight], spec];
}

/** How many nodes may have finished, by the status. Without counts, a deleted pool has taken the works. */
function mostFinished({ status }: NodeRollout): number {
  if (!status?.counts) return status?.hadNodes ? Number.POSITIVE_INFINITY : 0;
  const { succeeded, blocked, outdated = 0 } = status.counts;
  return succeeded + Math.min(blocked, outdated);
}

/** The passes over one version of a rollout's spec. */
export class Run {
  readonly version: unknown;
  readonly progress: Progress;
  readonly #scope: Scope;
  readonly #options: ProgressOptions;
  readonly #settings: Settings;
  #stored: { text: string; roll: Roll } | undefined;

  /** Throws a RangeError that names the field, if the spec is not valid. */
  constructor(options: ProgressOptions, rollout: NodeRollout) {
    this.#settings = settingsOf(rollout);
    this.#scope = options.context.scope.child({ rollout: rollout.metadata.name });
    const context = { ...options.context, scope: this.#scope, client: options.context.client.within(this.#scope) };
    this.#options = { ...options, context };
    this.version = versionOf(rollout);
    this.progress = new Progress(this.#options, rollout, this.#settings);
  }

  stop(): void {
    void this.#scope.close();
  }

  async pass(rollout: NodeRollout): Promise<Outcome<NodeRollout>> {
    const { context } = this.#options;
    await this.progress.gather();
    this.progress.revisions ??= await recordRevision(context, this.#settings);
    const roll = this.#rollOn(rollout);
    if (!roll) return this.#takeRoll(rollout);
    const change = this.#changeOf(rollout);
    const isCopy = roll.uid !== change.uid;
    if (isCopy || roll.revision !== change.revision || (change.usesMaintenance && !roll.usesMaintenance)) {
      // Its works may be yet to come, and nodes may have finished since the backup. Neither can be seen from here.
      const mustHold = isCopy && (this.#settings.once || change.usesMaintenance);
      const hold: Record<string, string> = mustHold ? { [rolloutAnnotations.restored]: "true" } : {};
      return { annotations: { [rolloutAnnotations.roll]: roll.textWith({ ...change, finished: [] }), ...hold } };
    }
    this.progress.refresh(roll);
    const errors = await this.progress.advance(rollout, roll);
    this.progress.refresh(roll);
    return this.#report(rollout, roll, errors);
  }

  #report(rollout: NodeRollout, roll: Roll, errors: readonly unknown[]): Outcome<NodeRollout> {
    const { board, unrecorded, revisions } = this.progress;
    // A conflict only means that a cache was behind, and the change that it lacks brings the next pass.
    const err = errors.find((each) => !hasCode(each, 409));
    if (err) this.#scope.log.warn({ err }, "rollout step failed");
    const outcome = statusOf(rollout, board, err ? messageOf(err) : undefined);
    const finished = [...unrecorded];
    const text = finished.length > 0 && roll.textWith({ ...this.#changeOf(rollout), finished });
    const history = { revision: revisions?.at(-1)?.revision, revisions };
    const { warnings, events } = warningsOf(rollout, history.revision, this.progress.preflight.warnings);
    return {
      ...outcome,
      events: [...(outcome.events ?? []), ...events],
      annotations: text ? { [rolloutAnnotations.roll]: text } : undefined,
      status: { ...outcome.status, ...history, warnings, revisionNamespace: this.#options.context.namespace },
      requeueAfterMs: errors.length > 0 ? retryMs : undefined,
    };
  }

  #changeOf({ metadata, spec }: NodeRollout): { uid?: string; revision: string; usesMaintenance: boolean } {
    return {
      uid: metadata.uid,
      revision: spec.once ? "" : this.#settings.template.digest,
      usesMaintenance: spec.maintenance !== undefined,
    };
  }

  /** Only what is stored counts, so that nothing is done on the strength of a write that failed. */
  #rollOn({ metadata }: NodeRollout): Roll | undefined {
    const text = metadata.annotations?.[rolloutAnnotations.roll] ?? "";
    if (text === this.#stored?.text) return this.#stored.roll;
    const roll = Roll.parse(metadata.name, text);
    this.#stored = roll && { text, roll };
    return roll;
  }

  /**
   * The roll can be lost, as to `kubectl replace`, or when the rollout is made again from Git after its CRD was
   * deleted. The works then say who has finished, and their age says who can have been present.
   */
  #takeRoll(rollout: NodeRollout): Outcome<NodeRollout> {
    const { holdings } = this.#options;
    const { name } = rollout.metadata;
    const states = holdings.worksOf(name).flatMap((work) => workStateOf(work) ?? []);
    const known = states.filter(({ finishedAt }) => finishedAt !== undefined).length;
    const { once, ttlMs } = this.#settings;
    if ((once || ttlMs !== undefined) && known < mostFinished(rollout)) {
      const message =
        `the annotation ${rolloutAnnotations.roll} is gone, and so are works of finished nodes, which must not run ` +
        "it again; put it back, or make a new rollout that selects the remaining nodes";
      return stalled(rollout, "RollLost", message);
    }
    const beganAt = Math.min(...states.map(({ startedAt }) => startedAt));
    const roll = Roll.take(name, once ? this.#presentAt(beganAt) : []);
    this.progress.touchAll();
    const text = roll.textWith({ ...this.#changeOf(rollout), finished: [] });
    return { annotations: { [rolloutAnnotations.roll]: text, ...this.#lostHold(rollout) } };
  }

  /** A replace drops the hold after a restore along with the roll, and is not a resume. */
  #lostHold({ status }: NodeRollout): Record<string, string> {
    const wasHeld = status?.conditions?.some(({ reason }) => reason === "Restored");
    return wasHeld ? { [rolloutAnnotations.restored]: "true" } : {};
  }

  #presentAt(timeMs: number): string[] {
    const { context, holdings } = this.#options;
    const { survey } = this.progress;
    const enrolledAt = (node: string): number =>
      Date.parse(context.informers.of(nodeAgents).get(node)?.metadata.creationTimestamp ?? "");
    return survey
      .candidates()
      .filter((node) => survey.isPresent(node))
      .filter((node) => enrolledAt(node) <= timeMs || holdings.namesakeOn(this.#settings.name, node));
  }
}
