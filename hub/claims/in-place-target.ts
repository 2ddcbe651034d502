import { objectKey } from "../../api/object.ts";
import type { RestoreRequest } from "../../api/restore-request.ts";
import { isRetiring } from "../../api/retirement.ts";
import { someOf } from "../../api/wording.ts";
import { type ScheduledPod, whyCrowdedOut } from "../../diagnosis/pod-fit.ts";
import { isNotReady, type Node, nodes } from "../../kube/nodes.ts";
import { fitsNode, selectsNode } from "../../kube/scheduling.ts";
import { podsOn } from "../../kube/workload-kinds.ts";
import type { HubContext } from "../context.ts";
import { claimsUsedBy } from "../inventory/node-claims.ts";
import { readPods } from "../move-survey.ts";
import type { Obstacle } from "../volume-placer.ts";
import { affinityTo } from "../volume-swap.ts";
import type { Member } from "./in-place-plan.ts";
import { type Fit, fitTogether } from "./placer.ts";
import type { FillPlan } from "./source-plans.ts";
import { type Space, takesPods } from "./space.ts";

// Where the new volumes of a restore in place go.

type Unmade = readonly (Member & { fill: FillPlan })[];

export interface Unplaced {
  request: RestoreRequest;
  members: readonly Member[];
  /** Those of them that have no new volume yet. */
  unmade: Unmade;
}

export function fitOn(space: Space, node: string, unmade: Unmade): Fit | Obstacle {
  return fitTogether(
    unmade.map(({ options, fill }) => ({ options, sizeBytes: fill.sizeBytes, offers: space.offersOn(node, options) })),
  );
}

/** The pod's other claims keep it where they are, or are about to be. One on a node that is lost keeps it nowhere. */
function whyPinnedAway({ inventory }: HubContext, others: readonly string[], node: Node): string | undefined {
  const isAlive = (each: Node): boolean => !isNotReady(each) && !isRetiring(inventory.agents.get(each.metadata.name));
  const away = others.find((key) => {
    const coming = inventory.nodeOf(inventory.comingVolumesFor(key)[0]);
    const { required } =
      (coming ? affinityTo(coming) : inventory.pvBoundTo(inventory.claims.get(key))?.spec.nodeAffinity) ?? {};
    return (
      !selectsNode(required, node) &&
      [...inventory.nodes.values()].some((each) => isAlive(each) && selectsNode(required, each))
    );
  });
  return away && `it also uses claim ${away}, which is elsewhere`;
}

async function whyUnfit(
  context: HubContext,
  node: Node,
  { own, inNamespace }: { own: readonly string[]; inNamespace: readonly ScheduledPod[] },
): Promise<string | undefined> {
  const { client, inventory } = context;
  const { name } = node.metadata;
  const isUser = (pod: ScheduledPod): boolean => claimsUsedBy(pod).some((key) => own.includes(key));
  const users = inNamespace.filter(isUser);
  if (users.length === 0) return undefined;
  const [whole, neighbours] = await Promise.all([client.get(nodes, { name }), readPods(client, podsOn(name))]);
  const { allocatable = {} } = (whole?.status ?? {}) as { allocatable?: Record<string, string> };
  const others = [...neighbours, ...inNamespace.filter(({ spec }) => spec.nodeName !== name)].filter(
    (pod) => !isUser(pod),
  );
  const fleet = new Map([...inventory.nodes.values()].map((each) => [each.metadata.name, each]));
  for (const pod of users) {
    const why = fitsNode(pod.spec, node)
      ? (whyPinnedAway(
          context,
          claimsUsedBy(pod).filter((key) => !own.includes(key)),
          node,
        ) ?? whyCrowdedOut(pod, { node, allocatable, others, nodes: fleet }))
      : "its selectors or tolerations forbid that";
    if (why) return `pod ${pod.metadata.name} cannot run on node ${name}: ${why}`;
  }
  return undefined;
}

function isHome(members: readonly Member[], { metadata }: Node): boolean {
  return members.every(({ formerNode }) => formerNode === metadata.name);
}

/** The nodes with the room, the best first, and why the others have none. */
function rankNodes(
  { inventory }: HubContext,
  space: Space,
  { request, members, unmade }: Unplaced,
): { roomy: Node[]; lacks: string[] } {
  const fits = [...inventory.nodes.values()]
    .filter((node) => takesPods(node) && !(request.ifNodeLost && isHome(members, node)))
    .map((node) => ({ node, fit: fitOn(space, node.metadata.name, unmade), rank: Number(isHome(members, node)) }));
  const lacks = new Set(fits.flatMap(({ fit }) => ("why" in fit ? [fit.why] : [])));
  const roomy = fits
    .flatMap(({ fit, ...rest }) => ("why" in fit ? [] : [{ ...rest, leftBytes: fit.leftBytes }]))
    .sort((one, other) => other.rank - one.rank || Number(other.leftBytes - one.leftBytes));
  return { roomy: roomy.map(({ node }) => node), lacks: [...lacks].sort() };
}

/** After the hub's start, the node that they are on may not have reported yet. */
function doubtAboutHome(space: Space, { request, members: [first], unmade }: Unplaced): Obstacle | undefined {
  if (!first?.formerNode || request.ifNodeLost) return undefined;
  const fit = fitOn(space, first.formerNode, unmade);
  return "why" in fit && fit.unsure ? fit : undefined;
}

/** The node that they are on if it has the room, or else the emptiest on which their pods can run. */
export async function chooseNode(context: HubContext, space: Space, wanted: Unplaced): Promise<string | Obstacle> {
  const { request, members } = wanted;
  const placed = members.map(({ target }) => context.inventory.nodeOf(target)).find(Boolean);
  const settled = placed ?? request.node ?? doubtAboutHome(space, wanted);
  if (settled !== undefined) return settled;
  const { roomy, lacks } = rankNodes(context, space, wanted);
  const own = members.map(({ claim }) => objectKey(claim.metadata));
  const namespace = members[0]?.claim.metadata.namespace;
  const inNamespace = roomy.length > 0 ? await readPods(context.client, { namespace }) : [];
  const refusals: string[] = [];
  for (const node of roomy) {
    const why = await whyUnfit(context, node, { own, inNamespace });
    if (!why) return node.metadata.name;
    refusals.push(why);
  }
  return { why: someOf([...refusals, ...lacks], 3, "; ") || "no node takes pods" };
}
