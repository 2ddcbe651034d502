import { stringifyJson } from "./json.ts";
import type { RolloutTemplate } from "./kinds/node-rollout.ts";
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

/** The hash keeps rollout `a.b` with part `c` apart from rollout `a` with part `b.c`. */
export function nameWithin(rollout: string, part: string): string {
  return `${labelValueFor(rollout)}.${labelValueFor(part)}.${sha256(`${rollout}/${part}`).slice(0, 8)}`;
}
