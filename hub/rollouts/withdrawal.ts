import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import type { NodeRollout } from "../../api/kinds/node-rollout.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { manifestWorks, nodeMaintenances, nodeRollouts } from "../../api/resources.ts";
import { rolloutAnnotations } from "../../api/rollout.ts";
import { ignoring } from "../../kube/api-error.ts";
import { eachAtOnce } from "../../kube/each-at-once.ts";
import { nodes } from "../../kube/nodes.ts";
import type { HubContext } from "../context.ts";
import { rewriteWork, unpause } from "./actions.ts";
import { Checkpoint, type FinishedNode } from "./checkpoint.ts";
import type { PoolDependencies } from "./node-reader.ts";
import { hasRun, isPausedAfterRun, workStateOf } from "./node-state.ts";
import type { NodeValues } from "./placeholders.ts";
import { isUsed } from "./request-plan.ts";
import { boundsOf, deadlineOf } from "./settings.ts";
import { preparationOf, type WithdrawalTerms, withdrawingUntil } from "./withdrawal-plan.ts";

const orphanAll = { propagationPolicy: "Orphan" } as const;

type Dependencies = Pick<PoolDependencies, "context" | "owned">;

export function mayHaveRequests({ metadata, spec }: NodeRollout): boolean {
  const text = metadata.annotations?.[rolloutAnnotations.roll];
  return spec.maintenance !== undefined || Checkpoint.parse(metadata.name, text)?.usesMaintenance === true;
}

/** A deleted pool may come back. By then only the checkpoint can say who has finished. */
export async function noteFinished({ context, owned }: Dependencies, rollout: NodeRollout): Promise<void> {
  const { name, annotations } = rollout.metadata;
  const checkpoint = rollout.spec.once ? Checkpoint.parse(name, annotations?.[rolloutAnnotations.roll]) : undefined;
  if (!checkpoint) return;
  const finished = owned.worksOf(name).flatMap((work): FinishedNode[] => {
    const [node, state] = [owned.nodeOf(work.metadata.namespace), workStateOf(work)];
    return node && hasRun(state) && !checkpoint.hasFinished(node) ? [[node, state?.template]] : [];
  });
  if (finished.length === 0) return;
  const text = checkpoint.textWith({
    revision: checkpoint.revision,
    usesMaintenance: checkpoint.usesMaintenance,
    finished,
  });
  const metadata = { annotations: { [rolloutAnnotations.roll]: text } };
  context.informers.of(nodeRollouts).wrote(await context.client.patchSeen(nodeRollouts, rollout, { metadata }));
}

/** It is deleted before it is unpaused, so that it never applies anything again. */
async function withdrawWork(context: HubContext, work: ManifestWork, terms: WithdrawalTerms): Promise<void> {
  if (isDeleting(work)) return unpause(context, work);
  const change = preparationOf(work, terms);
  const prepared = change ? await rewriteWork(context, work, change) : work;
  await context.client.delete(manifestWorks, prepared.metadata);
}

function valuesOf({ context, owned }: Dependencies, { metadata: { namespace = "" } }: ManifestWork): NodeValues {
  const name = owned.nodeOf(namespace) ?? namespace;
  return context.informers.of(nodes).get(name)?.metadata ?? { name };
}

/** Those under way, and as many more as `maxConcurrency` has room for. Nodes that can answer go first. */
function inTurn(
  { context, owned }: Dependencies,
  rollout: NodeRollout,
  works: readonly ManifestWork[],
): ManifestWork[] {
  const [now, deadlineMs] = [context.scope.clock.now(), deadlineOf(rollout)];
  const underWay = new Set(works.filter((work) => now < withdrawingUntil(work, deadlineMs)));
  const room = Math.max(0, boundsOf(rollout, works.length).concurrency - underWay.size);
  const isConnected = ({ metadata }: ManifestWork): boolean => {
    const node = owned.nodeOf(metadata.namespace);
    return node !== undefined && context.fleet.sessions.has(node);
  };
  const queued = works.filter((work) => !underWay.has(work) && !isDeleting(work));
  const next = [...queued.filter(isConnected), ...queued.filter((work) => !isConnected(work))].slice(0, room);
  return [...works.filter((work) => underWay.has(work) || isDeleting(work)), ...next];
}

interface WithdrawalOptions {
  /** Why the works go, in turn and leaving their data. Undefined if a person has deleted the rollout. */
  cause?: string;
  isPoolPaused(this: void, node: string | undefined): boolean;
}

/**
 * Takes a deleted rollout, or that of a deleted pool, off its nodes, and gives what is still awaited. A node whose work
 * may have run under its request is given back once that work has gone. The request of a failed node is deleted too,
 * but keeps it cordoned until an admin acts.
 */
export async function withdraw(
  deps: Dependencies,
  rollout: NodeRollout,
  { cause, isPoolPaused }: WithdrawalOptions,
): Promise<string | undefined> {
  const { context, owned } = deps;
  const { name: rolloutName } = rollout.metadata;
  const works = owned.worksOf(rolloutName);
  const requests = owned.requestsOf(rolloutName).filter((request) => !isDeleting(request));
  const workOn = new Map(works.map((work) => [owned.nodeOf(work.metadata.namespace), work]));
  const mayEnd = (request: NodeMaintenance): boolean => {
    const work = workOn.get(request.spec.nodeName);
    return !isPoolPaused(request.spec.nodeName) && (!work || !isUsed({ work }, request));
  };
  const template = { ...rollout.spec.template, ...(owned.isOrphaning(rollout) && { deleteOption: orphanAll }) };
  const going = cause === undefined ? works : inTurn(deps, rollout, works);
  const due = going.filter(
    (work) => (!isDeleting(work) || isPausedAfterRun(work)) && !isPoolPaused(owned.nodeOf(work.metadata.namespace)),
  );
  await eachAtOnce(due, (work) =>
    ignoring([404, 409], withdrawWork(context, work, { cause, template, node: valuesOf(deps, work) })),
  );
  await eachAtOnce(requests.filter(mayEnd), ({ metadata: { name, namespace, uid } }) =>
    ignoring([404, 409], context.client.delete(nodeMaintenances, { name, namespace, uid })),
  );
  const [first] = [...going, ...requests];
  if (!first) return undefined;
  const isHeld = [...workOn.keys(), ...requests.map(({ spec }) => spec.nodeName)].some(isPoolPaused);
  const pace = cause === undefined ? "" : "they keep to maxConcurrency, and ";
  const why = isHeld ? "some are on nodes of a paused NodePool" : `${pace}each goes when its node's agent has answered`;
  return `waiting for ${works.length} works and ${requests.length} maintenance requests of rollout ${rolloutName} to go, such as ${objectKey(first.metadata)}; ${why}`;
}
