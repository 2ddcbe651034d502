import { jsonEqual } from "../../api/json.ts";
import type { NodeRollout, RolloutTemplate } from "../../api/kinds/node-rollout.ts";
import { epochMsOf } from "../../api/object.ts";
import { rolloutConditions } from "../../api/reasons/nodes.ts";
import { nodeAgents } from "../../api/resources.ts";
import { type Progress, progressAnnotation, progressOf, rolloutAnnotations, undoneTo } from "../../api/rollout.ts";
import { hasCode } from "../../kube/api-error.ts";
import type { Outcome } from "../../kube/controller.ts";
import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import { Checkpoint } from "./checkpoint.ts";
import { recordRevision } from "./history.ts";
import { NodeReconciler, type ReconcilerOptions } from "./node-reconciler.ts";
import { workStateOf } from "./node-state.ts";
import { stalled, statusOf, undoBegun, warningsOf } from "./rollout-status.ts";
import { notesOf, type Settings, settingsOf } from "./settings.ts";
import { nextProgress, stepOf } from "./steps.ts";

const retryMs = 2000;
const hold = { [rolloutAnnotations.restored]: "true" };

/** What a reconciler is good for. With any other, it is made anew. */
export function versionOf(rollout: NodeRollout): unknown {
  const { metadata, spec } = rollout;
  const { skipNodes, skipPreflight } = rolloutAnnotations;
  const skips = [metadata.annotations?.[skipNodes], metadata.annotations?.[skipPreflight]];
  return [metadata.uid, skips, notesOf(metadata), undoneTo(rollout), spec];
}

/** How many nodes may have finished, by the status. Without counts, a deleted pool has taken the works. */
function mostFinished({ status }: NodeRollout): number {
  if (!status?.counts) return status?.hadNodes ? Number.POSITIVE_INFINITY : 0;
  const { succeeded, blocked, outdated = 0 } = status.counts;
  return succeeded + Math.min(blocked, outdated);
}

/** Keeps the history, the checkpoint and the status of one version of a rollout's spec. */
export class RolloutReconciler {
  readonly version: unknown;
  readonly nodes: NodeReconciler;
  readonly #scope: Scope;
  readonly #options: ReconcilerOptions;
  readonly #settings: Settings;
  #stored: { text: string; checkpoint: Checkpoint } | undefined;

  /** Throws a RangeError that names the field, if the spec is not valid. */
  constructor(options: ReconcilerOptions, rollout: NodeRollout, undoTo: RolloutTemplate | undefined) {
    this.#settings = settingsOf(rollout, undoTo);
    this.#scope = options.context.scope.child({ rollout: rollout.metadata.name });
    const context = { ...options.context, scope: this.#scope, client: options.context.client.within(this.#scope) };
    this.#options = { ...options, context };
    this.version = versionOf(rollout);
    this.nodes = new NodeReconciler(this.#options, rollout, this.#settings);
  }

  stop(): void {
    void this.#scope.close();
  }

  async pass(rollout: NodeRollout): Promise<Outcome<NodeRollout>> {
    const { context } = this.#options;
    await this.nodes.gather();
    const progress = progressOf(rollout, this.#settings.specTemplate.digest);
    this.nodes.revisions ??= await recordRevision(context, this.#settings, progress.good);
    const checkpoint = this.#checkpointOn(rollout);
    if (!checkpoint) return this.#newCheckpoint(rollout);
    const change = this.#changeOf(rollout);
    const isCopy = checkpoint.uid !== change.uid;
    if (isCopy || checkpoint.revision !== change.revision || (change.usesMaintenance && !checkpoint.usesMaintenance)) {
      // Its works may be yet to come, and nodes may have finished since the backup. Neither can be seen from here.
      const mustHold = isCopy && (this.#settings.once || change.usesMaintenance);
      return {
        annotations: {
          [rolloutAnnotations.roll]: checkpoint.textWith({ ...change, finished: [] }),
          ...(mustHold && hold),
        },
      };
    }
    return this.#advance(rollout, checkpoint, progress);
  }

  async #advance(rollout: NodeRollout, checkpoint: Checkpoint, progress: Progress): Promise<Outcome<NodeRollout>> {
    this.nodes.refresh(checkpoint);
    const errors = await this.nodes.advance(
      rollout,
      checkpoint,
      stepOf(rollout, progress, this.nodes.plans.counts.total)?.nodes,
    );
    this.nodes.refresh(checkpoint);
    return this.#withProgress(rollout, progress, (next) => this.#report(rollout, checkpoint, next, errors));
  }

  /** Adds the write of the progress to the report, and the pass that ends a timed pause. */
  #withProgress(
    rollout: NodeRollout,
    progress: Progress,
    report: (next: Progress) => Outcome<NodeRollout>,
  ): Outcome<NodeRollout> {
    const { plans } = this.nodes;
    const now = this.#scope.clock.now();
    const next = nextProgress(rollout, plans, progress, now);
    if (next.undone !== progress.undone) return { ...undoBegun(rollout, plans), annotations: progressAnnotation(next) };
    const outcome = report(next);
    const isNeeded =
      next.good !== undefined || rollout.metadata.annotations?.[rolloutAnnotations.progress] !== undefined;
    const stored = isNeeded || !jsonEqual(next, progress) ? progressAnnotation(next) : {};
    const { pausedAt = Number.POSITIVE_INFINITY } = next;
    const leftMs = pausedAt + (stepOf(rollout, next, plans.counts.total)?.pauseMs ?? 0) - now;
    const requeueAfterMs = [outcome.requeueAfterMs, leftMs].find(Number.isFinite);
    return { ...outcome, annotations: { ...outcome.annotations, ...stored }, requeueAfterMs };
  }

  #report(
    rollout: NodeRollout,
    checkpoint: Checkpoint,
    progress: Progress,
    errors: readonly unknown[],
  ): Outcome<NodeRollout> {
    const { plans, unrecorded, revisions } = this.nodes;
    // A conflict only means that a cache was behind, and the change that it lacks brings the next pass.
    const err = errors.find((each) => !hasCode(each, 409));
    if (err) this.#scope.log.warn({ err }, "rollout step failed");
    const outcome = statusOf(rollout, plans, { progress, revisions }, err ? messageOf(err) : undefined);
    const finished = [...unrecorded];
    const text = finished.length > 0 && checkpoint.textWith({ ...this.#changeOf(rollout), finished });
    const history = { revision: revisions?.at(-1)?.revision, revisions };
    const { warnings, events } = warningsOf(rollout, history.revision, this.nodes.preflight.warnings);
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
      revision: spec.once ? "" : this.#settings.specTemplate.digest,
      usesMaintenance: spec.maintenance !== undefined,
    };
  }

  /** Only what is stored counts, so that nothing is done on the strength of a write that failed. */
  #checkpointOn({ metadata }: NodeRollout): Checkpoint | undefined {
    const text = metadata.annotations?.[rolloutAnnotations.roll];
    if (text === undefined) return undefined;
    if (text === this.#stored?.text) return this.#stored.checkpoint;
    const checkpoint = Checkpoint.parse(metadata.name, text);
    this.#stored = checkpoint && { text, checkpoint };
    return checkpoint;
  }

  /**
   * The checkpoint can be lost, as to `kubectl replace`, or when the rollout is made again from Git after its CRD was
   * deleted. The works then say who has finished, and their age says who can have been present.
   */
  #newCheckpoint(rollout: NodeRollout): Outcome<NodeRollout> {
    const { owned } = this.#options;
    const { name } = rollout.metadata;
    const states = owned.worksOf(name).flatMap((work) => workStateOf(work) ?? []);
    const known = states.filter(({ finishedAt }) => finishedAt !== undefined).length;
    const { once, ttlMs } = this.#settings;
    if ((once || ttlMs !== undefined) && known < mostFinished(rollout)) {
      const message =
        `the annotation ${rolloutAnnotations.roll} is gone, and so are works of finished nodes, which must not run ` +
        "it again; put it back, or make a new rollout that selects the remaining nodes";
      return stalled(rollout, "RollLost", message);
    }
    const beganAt = Math.min(...states.map(({ startedAt }) => startedAt));
    const checkpoint = Checkpoint.create(name, once ? this.#presentAt(beganAt) : []);
    this.nodes.touchAll();
    const text = checkpoint.textWith({ ...this.#changeOf(rollout), finished: [] });
    // A replace drops the hold after a restore along with the checkpoint, and is not a resume.
    const wasHeld = rolloutConditions.rolledOut.find(rollout.status?.conditions)?.reason === "Restored";
    return { annotations: { [rolloutAnnotations.roll]: text, ...(wasHeld && hold) } };
  }

  #presentAt(timeMs: number): string[] {
    const { context, owned } = this.#options;
    const { reader } = this.nodes;
    const enrolledAt = (node: string): number =>
      epochMsOf(context.informers.of(nodeAgents).get(node)?.metadata.creationTimestamp) ?? Number.POSITIVE_INFINITY;
    return this.nodes
      .candidates()
      .filter((node) => reader.isPresent(node))
      .filter((node) => enrolledAt(node) <= timeMs || owned.workNamedLike(this.#settings.name, node));
  }
}
