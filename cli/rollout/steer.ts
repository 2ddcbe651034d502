import type { NodeRollout, RolloutRevision, RolloutTemplate } from "../../api/kinds/node-rollout.ts";
import { printable } from "../../api/printable.ts";
import { nodeRollouts, rolloutRevisions } from "../../api/resources.ts";
import { isRestored, progressAnnotation, progressOf, rolloutAnnotations, templateDigest } from "../../api/rollout.ts";
import { someOf } from "../../api/wording.ts";
import { isPaused } from "../../hub/rollouts/schedule.ts";
import { promoted, stepOf } from "../../hub/rollouts/steps.ts";
import { holdsData, identityOf } from "../../hub/rollouts/template.ts";
import { retryOnConflict } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";

/** What a command did to a rollout, or in a dry run would do. */
export interface Steering {
  rollout: string;
  /** None if it is as wanted already. */
  action: "Pause" | "Resume" | "Promote" | "Undo" | "None";
  /** The last step that a promotion passes. */
  step?: number;
  /** The revision whose template an undo brings back. */
  revision?: number;
  messages: string[];
}

export async function readRollout(client: KubeClient, name: string): Promise<NodeRollout> {
  const rollout = await client.get(nodeRollouts, { name });
  if (!rollout) throw new Error(`there is no NodeRollout ${printable(name)}`);
  return rollout;
}

/** The annotations that end the hold after a restore, and have an undone template tried again from its first step. */
function holdsEnded(rollout: NodeRollout): Record<string, string | null> | undefined {
  const progress = progressOf(rollout);
  if (isRestored(rollout)) return { [rolloutAnnotations.restored]: null };
  // The first resume of a paused rollout only lets its undoing go on.
  if (progress.undone === undefined || rollout.spec.paused) return undefined;
  return progressAnnotation({ ...promoted(progress, 0), undone: undefined });
}

export async function setPaused(
  client: KubeClient,
  name: string,
  paused: boolean,
  dryRun?: boolean,
): Promise<Steering> {
  const rollout = await readRollout(client, name);
  const { metadata, spec } = rollout;
  const annotations = paused ? undefined : holdsEnded(rollout);
  const [action, needless, done] = paused
    ? (["Pause", `${name} is already paused.`, `Paused ${name}. Nodes that have the work go on with it.`] as const)
    : (["Resume", `${name} is not paused.`, `Resumed ${name}.`] as const);
  if ((spec.paused ?? false) === paused && !annotations) return { rollout: name, action: "None", messages: [needless] };
  if (dryRun) return { rollout: name, action, messages: [`Would ${action.toLowerCase()} ${name}.`] };
  await client.patch(nodeRollouts, metadata, {
    metadata: { uid: metadata.uid, annotations },
    spec: { paused: paused || null },
  });
  return { rollout: name, action, messages: [done] };
}

export interface PromoteOptions {
  full?: boolean;
  dryRun?: boolean;
}

/** It is written with the template's digest, so it never carries over to another template. */
async function promoteAsSeen(
  client: KubeClient,
  rollout: NodeRollout,
  { full, dryRun }: PromoteOptions,
): Promise<Steering> {
  const { name } = rollout.metadata;
  const progress = progressOf(rollout);
  const present = stepOf(rollout, progress, 0);
  if (!present) throw new Error(`${name} has no step ahead of it: see nodeward rollout status ${name}`);
  const step = `step ${present.number} of ${present.of}`;
  if (!full && progress.pausedAt === undefined) {
    throw new Error(
      `the nodes of ${step} are not all done and healthy; wait for the pause, or skip all steps with --full`,
    );
  }
  const annotations = progressAnnotation(promoted(progress, full ? present.of : undefined));
  await client.patchSeen(nodeRollouts, rollout, { metadata: { annotations } }, { dryRun });
  const messages = [`${dryRun ? "Would promote" : "Promoted"} ${name} past ${full ? "all its steps" : step}.`];
  if (isPaused(rollout)) messages.push(`It is paused. To go on, run: nodeward rollout resume ${name}`);
  return { rollout: name, action: "Promote", step: full ? present.of : present.number, messages };
}

export function promote(client: KubeClient, name: string, options: PromoteOptions): Promise<Steering> {
  return retryOnConflict(async () => promoteAsSeen(client, await readRollout(client, name), options));
}

/** The present template is told by its digest, since the hub may not have given it a number yet. */
function targetOf({ metadata, spec, status }: NodeRollout, wanted: number | undefined): RolloutRevision {
  const revisions = status?.revisions ?? [];
  const present = templateDigest(spec.template);
  const target = revisions.findLast(({ revision, digest }) => (wanted ? revision === wanted : digest !== present));
  if (target) return target;
  if (!wanted) throw new Error(`${metadata.name} has no earlier revision`);
  const known = revisions.map(({ revision }) => revision).join(", ") || "none";
  throw new Error(`${metadata.name} has no revision ${wanted}; it has ${known}`);
}

/** An undo names none of the objects that it takes out of the template. */
export function dataDropped(from: RolloutTemplate, to: RolloutTemplate): string[] {
  if (to.deleteOption?.propagationPolicy === "Orphan") return [];
  const staying = new Set(to.workload.manifests.map(identityOf));
  return from.workload.manifests
    .filter(holdsData)
    .map(identityOf)
    .filter((identity) => !staying.has(identity));
}

export interface UndoOptions {
  toRevision?: number;
  deleteData?: boolean;
  dryRun?: boolean;
}

async function undoAsSeen(
  client: KubeClient,
  rollout: NodeRollout,
  { toRevision, deleteData, dryRun }: UndoOptions,
): Promise<Steering> {
  const { metadata, spec, status } = rollout;
  const { revision, name, digest } = targetOf(rollout, toRevision);
  const plan = { rollout: metadata.name, action: "Undo", revision } as const;
  if (digest === templateDigest(spec.template))
    return { ...plan, action: "None", messages: [`${metadata.name} is at revision ${revision} already.`] };
  const stored = await client.get(rolloutRevisions, { name, namespace: status?.revisionNamespace });
  if (!stored || templateDigest(stored.spec.template) !== digest) {
    throw new Error(`the template of revision ${revision} is gone with NodeRolloutRevision ${printable(name)}`);
  }
  const lost = deleteData ? [] : dataDropped(spec.template, stored.spec.template);
  if (lost.length > 0) {
    throw new Error(
      `revision ${revision} lacks ${printable(someOf(lost))}, so going back would delete that, and its data, on the ` +
        "nodes that have it; to do so, add --delete-data",
    );
  }
  if (dryRun) return { ...plan, messages: [`Would give ${metadata.name} the template of revision ${revision} again.`] };
  await client.patch(nodeRollouts, metadata, [
    { op: "replace", path: "/metadata/resourceVersion", value: metadata.resourceVersion },
    { op: "replace", path: "/spec/template", value: stored.spec.template },
  ]);
  const done = `${metadata.name} has the template of revision ${revision} again.`;
  return { ...plan, messages: [done, ...consequencesFor(rollout)] };
}

function consequencesFor(rollout: NodeRollout): string[] {
  const { metadata, spec } = rollout;
  const notes = [
    spec.once && "It runs once, so nodes that have finished keep what they have. Its status names them.",
    (spec.paused || isRestored(rollout)) && `It is paused. To go on, run: nodeward rollout resume ${metadata.name}`,
  ];
  return notes.filter((note) => typeof note === "string");
}

export function describeSteering({ messages }: Steering): string {
  return messages.join("\n");
}

/** It writes as the user, so admission checks the user's right to the earlier template's executor. */
export function undo(client: KubeClient, name: string, options: UndoOptions): Promise<Steering> {
  return retryOnConflict(async () => undoAsSeen(client, await readRollout(client, name), options));
}
