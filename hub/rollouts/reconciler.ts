import type { NodeRollout } from "../../api/kinds/node-rollout.ts";
import { rolloutConditions } from "../../api/reasons/nodes.ts";
import { nodeAgents } from "../../api/resources.ts";
import { rolloutAnnotations } from "../../api/rollout.ts";
import { hasCode } from "../../kube/api-error.ts";
import type { Outcome } from "../../kube/controller.ts";
import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import { Checkpoint } from "./checkpoint.ts";
import { recordRevision } from "./history.ts";
import { NodeReconciler, type ReconcilerOptions } from "./node-reconciler.ts";
import { workStateOf } from "./node-state.ts";
import { stalled, statusOf, warningsOf } from "./rollout-status.ts";
import { type Settings, settingsOf } from "./settings.ts";

const retryMs = 2000;
const hold = { [rolloutAnnotations.restored]: "true" };

/** What a reconciler is good for. With any other, it is made anew. */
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

/** Keeps the history, the checkpoint and the status of one version of a rollout's spec. */
export class RolloutReconciler {
  readonly version: unknown;
  readonly nodes: NodeReconciler;
  readonly #scope: Scope;
  readonly #options: ReconcilerOptions;
  readonly #settings: Settings;
  #stored: { text: string; checkpoint: Checkpoint } | undefined;

  /** Throws a RangeError that names the field, if the spec is not valid. */
  constructor(options: ReconcilerOptions, rollout: NodeRollout) {
    this.#settings = settingsOf(rollout);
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
    this.nodes.revisions ??= await recordRevision(context, this.#settings);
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
    this.nodes.refresh(checkpoint);
    const errors = await this.nodes.advance(rollout, checkpoint);
    this.nodes.refresh(checkpoint);
    return this.#report(rollout, checkpoint, errors);
  }

  #report(rollout: NodeRollout, checkpoint: Checkpoint, errors: readonly unknown[]): Outcome<NodeRollout> {
    const { plans, unrecorded, revisions } = this.nodes;
    // A conflict only means that a cache was behind, and the change that it lacks brings the next pass.
    const err = errors.find((each) => !hasCode(each, 409));
    if (err) this.#scope.log.warn({ err }, "rollout step failed");
    const outcome = statusOf(rollout, plans, err ? messageOf(err) : undefined);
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
      revision: spec.once ? "" : this.#settings.template.digest,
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
      Date.parse(context.informers.of(nodeAgents).get(node)?.metadata.creationTimestamp ?? "");
    return reader
      .candidates()
      .filter((node) => reader.isPresent(node))
      .filter((node) => enrolledAt(node) <= timeMs || owned.workNamedLike(this.#settings.name, node));
  }
}
