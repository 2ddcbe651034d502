import { field, stringifyJson } from "./json.ts";
import type { NodeRollout, RolloutTemplate } from "./kinds/node-rollout.ts";
import { labelValueFor, sha256 } from "./names.ts";
import type { KubeObject } from "./object.ts";
import type { rolloutConditions } from "./reasons/nodes.ts";
import type { ReasonOf } from "./reasons/reasons.ts";

/** What the hub, the CLI and admission agree on about rollouts. All of it is stored in users' clusters. */

export const rolloutFinalizer = "nodeward.dev/rollout";
export type RolloutReason = ReasonOf<typeof rolloutConditions.rolledOut>;
export const rolloutRequestor = "rollout.nodeward.dev";

/** On a rollout's works, maintenance requests and revisions: `labelValueFor` its name. None has it as an owner. */
export const rolloutLabel = "nodeward.dev/rollout";

export const rolloutAnnotations = {
  /** An admin sets it on a rollout to node names with commas between. */
  skipNodes: "nodeward.dev/skip-nodes",
  /** An admin sets it on a rollout to "true", to give the work without trying its pods first. */
  skipPreflight: "nodeward.dev/skip-preflight",
  /** On a rollout: who was present, and who has finished. */
  roll: "nodeward.dev/roll",
  /** On a rollout: its `Progress`. */
  progress: "nodeward.dev/rollout-progress",
  /** The hub sets it on a rollout that has come from a backup. It counts as a pause until an admin takes it off. */
  restored: "nodeward.dev/restored",
  /** On a work or a request: how far its node has come. */
  state: "nodeward.dev/rollout-state",
  /** On a work: why the rollout has it keep its data. */
  keeps: "nodeward.dev/rollout-keeps",
  /** On a Job's pod template: the template's digest, so that each revision runs the Job again. */
  revision: "nodeward.dev/rollout-revision",
} as const;

export function isRestored({ metadata }: KubeObject): boolean {
  return metadata.annotations?.[rolloutAnnotations.restored] !== undefined;
}

/** For a template as the API server gave it, which has its keys sorted and its defaults filled in. */
export function templateDigest(template: RolloutTemplate): string {
  return sha256(stringifyJson(template)).slice(0, 16);
}

/** How far a rollout has come with its present template. Templates are named by their digests. */
export interface Progress {
  template: string;
  /** How many of `strategy.steps` lie behind it. */
  stepsDone: number;
  /** When the present step's pause began, in milliseconds since the epoch. */
  pausedAt?: number;
  /** The last template with which every node was done and healthy. */
  good?: string;
  /** The failure for which `good` is put back in place of this template. */
  undone?: string;
}

function storedProgress({ metadata }: NodeRollout): unknown {
  try {
    return JSON.parse(metadata.annotations?.[rolloutAnnotations.progress] ?? "null");
  } catch {
    return undefined;
  }
}

/** A new template begins anew. Should the annotation be lost, as to `kubectl replace`, the status still knows `good`. */
export function progressOf(rollout: NodeRollout, template: string = templateDigest(rollout.spec.template)): Progress {
  const { revisions, lastGoodRevision } = rollout.status ?? {};
  const stored = storedProgress(rollout);
  const text = (key: string): string | undefined => [field(stored, key)].find((each) => typeof each === "string");
  const number = (key: string): number | undefined => [field(stored, key)].find((each) => typeof each === "number");
  const good = text("good") ?? revisions?.find(({ revision }) => revision === lastGoodRevision)?.digest;
  if (text("template") !== template) return { template, stepsDone: 0, good };
  return {
    template,
    stepsDone: number("stepsDone") ?? 0,
    pausedAt: number("pausedAt"),
    good,
    undone: good && text("undone"),
  };
}

/** The digest of the template that the nodes get in place of the spec's, if that has been undone. */
export function undoneTo(rollout: NodeRollout): string | undefined {
  if (field(storedProgress(rollout), "undone") === undefined) return undefined;
  const { undone, good } = progressOf(rollout);
  return undone === undefined ? undefined : good;
}

export function progressAnnotation({ template, stepsDone, pausedAt, good, undone }: Progress): Record<string, string> {
  return { [rolloutAnnotations.progress]: JSON.stringify({ template, stepsDone, pausedAt, good, undone }) };
}

/** The hash keeps rollout `a.b` with part `c` apart from rollout `a` with part `b.c`. */
export function nameWithin(rollout: string, part: string): string {
  return `${labelValueFor(rollout)}.${labelValueFor(part)}.${sha256(`${rollout}/${part}`).slice(0, 8)}`;
}
