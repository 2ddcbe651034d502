import type { RolloutRevision, RolloutTemplate } from "../../api/kinds/node-rollout.ts";
import type { NodeRolloutRevision } from "../../api/kinds/node-rollout-revision.ts";
import { labelValueFor } from "../../api/names.ts";
import { type KubeObject, type Resource, timestamp } from "../../api/object.ts";
import { rolloutRevisions } from "../../api/resources.ts";
import { nameWithin, rolloutLabel, templateDigest } from "../../api/rollout.ts";
import { ignoring } from "../../kube/api-error.ts";
import type { HubContext } from "../context.ts";
import type { Settings } from "./settings.ts";

// Templates are too large for status, so each is a NodeRolloutRevision in the hub's namespace. They may hold Secrets,
// and no built-in role but cluster-admin reads that kind.

const keptRevisions = 10;

interface ControllerRevision extends KubeObject {
  revision: number;
  data: RolloutTemplate;
}

/** Where earlier releases kept the templates, and the role `view` reads them. */
export const controllerRevisions: Resource<ControllerRevision> = {
  group: "apps",
  version: "v1",
  plural: "controllerrevisions",
  kind: "ControllerRevision",
  namespaced: true,
};

/** Each is copied under its own name before it is deleted, so this may be cut off and repeated at any point. */
async function moveControllerRevisions({ client, namespace, scope }: HubContext, labelSelector: string): Promise<void> {
  const { items } = await client.list(controllerRevisions, { namespace, labelSelector });
  for (const { metadata, revision, data: template } of items) {
    const { name, labels, uid, creationTimestamp } = metadata;
    const creationTime = creationTimestamp ?? timestamp(scope.clock.now());
    const spec = { revision, firstRevision: revision, creationTime, template };
    await ignoring([409], client.create(rolloutRevisions, { metadata: { name, namespace, labels }, spec }));
    await client.delete(controllerRevisions, { name, namespace, uid });
  }
}

/** Also reaches the history of a rollout that cannot run, or that went with its CRD. */
export function migrateHistory(context: HubContext): Promise<void> {
  const { scope } = context;
  return scope.retry(
    { baseMs: 1000, maxMs: 300_000 },
    () => moveControllerRevisions(context, rolloutLabel),
    (err) => scope.log.warn({ err }, "rollout history not moved"),
  );
}

async function revisionsOf(context: HubContext, rollout: string): Promise<NodeRolloutRevision[]> {
  const { client, namespace } = context;
  const labelSelector = `${rolloutLabel}=${labelValueFor(rollout)}`;
  // A restore can bring ControllerRevisions back at any time.
  await moveControllerRevisions(context, labelSelector);
  const { items } = await client.list(rolloutRevisions, { namespace, labelSelector });
  return items.sort((left, right) => left.spec.revision - right.spec.revision);
}

/** A revision is undone once a template from before it has come back. */
function summariesOf(all: readonly NodeRolloutRevision[]): RolloutRevision[] {
  return all.map(({ metadata: { name }, spec: { revision, template, creationTime } }, at) => ({
    revision,
    name,
    digest: templateDigest(template),
    creationTime,
    undone: all.slice(at + 1).some(({ spec }) => spec.firstRevision < revision) || undefined,
  }));
}

/** Makes the template the newest revision. One that comes back, as by an undo, moves to a new number. `good` is never dropped. */
export async function recordRevision(
  context: HubContext,
  { name, specTemplate: template }: Settings,
  good: string | undefined,
): Promise<RolloutRevision[]> {
  const { client, namespace, scope } = context;
  const stored = await revisionsOf(context, name);
  const [newest, same] = [
    stored.at(-1),
    stored.findLast(({ spec }) => templateDigest(spec.template) === template.digest),
  ];
  if (!same || same !== newest) {
    const revision = (newest?.spec.revision ?? 0) + 1;
    const labels = { [rolloutLabel]: labelValueFor(name) };
    const metadata = { name: nameWithin(name, String(revision)), namespace, labels };
    const firstRevision = same?.spec.firstRevision ?? revision;
    const spec = { revision, firstRevision, creationTime: timestamp(scope.clock.now()), template: template.source };
    stored.push(await client.create(rolloutRevisions, { metadata, spec }));
  }
  const all = summariesOf(stored);
  const kept = all
    .filter(({ digest }, at) => !all.slice(at + 1).some((later) => later.digest === digest))
    .filter(({ digest }, at, distinct) => at >= distinct.length - keptRevisions || digest === good);
  const dropped = all.filter((each) => !kept.includes(each));
  await Promise.all(dropped.map((each) => client.delete(rolloutRevisions, { name: each.name, namespace })));
  return kept;
}

export async function storedTemplate(
  context: HubContext,
  rollout: string,
  digest: string,
): Promise<RolloutTemplate | undefined> {
  const all = await revisionsOf(context, rollout);
  return all.map(({ spec }) => spec.template).find((template) => templateDigest(template) === digest);
}

export async function forgetRevisions(context: HubContext, rollout: string): Promise<void> {
  const all = await revisionsOf(context, rollout);
  await Promise.all(all.map(({ metadata }) => context.client.delete(rolloutRevisions, metadata)));
}
