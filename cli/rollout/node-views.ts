import type { NodeRollout } from "../../api/kinds/node-rollout.ts";
import { workNamespaceFor } from "../../api/names.ts";
import { objectKey } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { manifestWorks, nodeMaintenances } from "../../api/resources.ts";
import { nameWithin, rolloutAnnotations } from "../../api/rollout.ts";
import { Checkpoint } from "../../hub/rollouts/checkpoint.ts";
import { NodeReader, type RolloutSources } from "../../hub/rollouts/node-reader.ts";
import { type NodeView, workStateOf } from "../../hub/rollouts/node-state.ts";
import type { Settings } from "../../hub/rollouts/settings.ts";
import { namespaces } from "../../kube/built-in.ts";
import type { KubeClient } from "../../kube/client.ts";
import { type FleetState, listed } from "../maintenance/fleet-state.ts";

async function sourcesOf(
  client: KubeClient,
  fleet: FleetState,
  { metadata, spec }: NodeRollout,
): Promise<RolloutSources> {
  const [works, requests, allNamespaces] = await Promise.all([
    listed(client, manifestWorks, { fieldSelector: `metadata.name=${metadata.name}` }),
    listed(client, nodeMaintenances),
    listed(client, namespaces),
  ]);
  const requestsByName = new Map([...requests.values()].map((each) => [each.metadata.name, each]));
  return {
    ...fleet,
    namespaces: allNamespaces,
    members: fleet.membersOf(spec.poolName),
    isConnected: (node) => nodeConditions.connected.isTrue(fleet.agents.get(node)?.status?.conditions),
    workNamedLike: (name, node) => works.get(objectKey({ namespace: workNamespaceFor(node), name })),
    requestOn: (name, node) => requestsByName.get(nameWithin(name, node)),
  };
}

/** As the hub would store it on its first pass over this spec. */
function checkpointFor({ metadata }: NodeRollout, settings: Settings, present: readonly string[]): Checkpoint {
  const { name, annotations } = metadata;
  const stored = Checkpoint.parse(name, annotations?.[rolloutAnnotations.roll]) ?? Checkpoint.create(name, present);
  const revision = settings.once ? "" : settings.specTemplate.digest;
  return Checkpoint.parse(name, stored.textWith({ revision, usesMaintenance: false, finished: [] })) ?? stored;
}

/** What the hub's planner would be given for each node, in order of name. */
export async function readNodeViews(
  client: KubeClient,
  fleet: FleetState,
  rollout: NodeRollout,
  settings: Settings,
): Promise<NodeView[]> {
  const reader = new NodeReader(await sourcesOf(client, fleet, rollout), rollout, settings);
  const names = [...fleet.nodes.keys()].sort();
  const checkpoint = checkpointFor(
    rollout,
    settings,
    names.filter((name) => reader.isPresent(name)),
  );
  for (const name of names) reader.claimNames(name, checkpoint);
  const common = { settings, revisions: rollout.status?.revisions, now: Date.now(), claimsAway: () => [] };
  return names.map((name) => ({ ...reader.factsOf(name, checkpoint), ...common }));
}

/** The number of the template that the node has, or had when it finished. Undefined if it has none, or one too old. */
export function revisionOn({ work, finishedWith, revisions }: NodeView): number | undefined {
  const template = workStateOf(work)?.template ?? finishedWith;
  return revisions?.find(({ digest }) => digest === template)?.revision;
}
