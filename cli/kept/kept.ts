/** `nodeward kept` lists what outlived its work because it holds data. Begin with `printKept`; command.ts has the flags. */

import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { annotations, labels, labelValueFor, nodeLabelFor, nodeLabelPrefix } from "../../api/names.ts";
import { isDeleting, objectKey, qualifiedResource } from "../../api/object.ts";
import { nodeAgents } from "../../api/resources.ts";
import { someOf } from "../../api/wording.ts";
import { ApiError, ignoring } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Discovery, type ServedResource } from "../../kube/discovery.ts";
import { eachAtOnce } from "../../kube/each-at-once.ts";
import { type OutputFlags, printResult } from "../output.ts";
import { type Columns, formatTable } from "../table.ts";

interface KeptObject {
  node: string;
  /** As kubectl takes it, such as statefulsets.apps. */
  resource: string;
  /** With its namespace, if it has one. */
  name: string;
  because: string;
}

interface Kept {
  objects: KeptObject[];
  /** The resources and API groups that refused to be listed. */
  unread: string[];
}

/** No agent was there to label these, so they still have its marks. */
function leftBehindBy({ metadata, status }: NodeAgent): KeptObject[] {
  return (status?.leftovers ?? []).flatMap(({ resource, name, madeFor }) =>
    resource
      ? [{ node: metadata.name, resource, name, because: `work ${madeFor}: its node left without an agent` }]
      : [],
  );
}

async function labelled(
  client: KubeClient,
  served: ServedResource,
  { node, namespace }: KeptOptions,
): Promise<KeptObject[]> {
  const labelSelector = node === undefined ? labels.kept : `${labels.kept}=${labelValueFor(node)}`;
  const { items } = await client.list(served, { labelSelector, namespace });
  return items
    .filter((object) => !isDeleting(object))
    .map(({ metadata }) => ({
      node: node ?? metadata.labels?.[labels.kept] ?? "",
      resource: nameOf(served),
      name: objectKey(metadata),
      because: metadata.annotations?.[annotations.keptBecause] ?? "",
    }));
}

/** Whether it still exists, and no other node's work has taken it. */
async function isStillLeft(client: KubeClient, served: ServedResource, left: KeptObject): Promise<boolean> {
  const [name = "", namespace] = left.name.split("/").reverse();
  const live = await client.get(served, { name, namespace });
  const holders = Object.keys(live?.metadata.labels ?? {}).filter((key) => key.startsWith(nodeLabelPrefix));
  return live !== undefined && !isDeleting(live) && holders.join() === nodeLabelFor(left.node);
}

function nameOf({ group, plural }: ServedResource): string {
  return qualifiedResource({ group, resource: plural });
}

/** An object of any kind can own a claim, so every kind is asked for. */
async function findKept(client: KubeClient, options: KeptOptions): Promise<Kept> {
  const { node, namespace } = options;
  const discovery = new Discovery(client);
  const agents = (await ignoring([404], client.list(nodeAgents)))?.items ?? [];
  const left = agents
    .filter(({ metadata }) => metadata.name === (node ?? metadata.name))
    .flatMap(leftBehindBy)
    .filter(({ name }) => namespace === undefined || name.startsWith(`${namespace}/`));
  const kept: Kept = { objects: [], unread: [] };
  const noting = (name: string) => (error: unknown) => {
    if (!(error instanceof ApiError)) throw error;
    kept.unread.push(name);
  };

  async function list(served: ServedResource): Promise<void> {
    if (namespace !== undefined && !served.namespaced) return;
    const found = await labelled(client, served, options);
    for (const each of left.filter(({ resource }) => resource === nameOf(served))) {
      if (await isStillLeft(client, served, each)) found.push(each);
    }
    kept.objects = kept.objects.concat(found);
  }
  await eachAtOnce(await discovery.groups(), async (group) => {
    const resources = (await discovery.resourcesOf(group).catch(noting(group))) ?? [];
    for (const each of resources)
      if (each.verbs?.includes("list") && each.verbs.includes("patch")) await list(each).catch(noting(nameOf(each)));
  });
  const order = ({ node: on, resource, name }: KeptObject): string => `${on} ${resource} ${name}`;
  return { objects: kept.objects.sort((a, b) => order(a).localeCompare(order(b))), unread: kept.unread.sort() };
}

export interface KeptOptions extends OutputFlags {
  node?: string;
  namespace?: string;
}

const columns: Columns<KeptObject> = {
  NODE: ({ node }) => node,
  RESOURCE: ({ resource }) => resource,
  NAME: ({ name }) => name,
  BECAUSE: ({ because }) => because,
};

const advice = "A work that names one of these takes it back. Deleting one with kubectl destroys its data.";

function describe({ objects, unread }: Kept): string {
  if (objects.length > 0) return `${formatTable(columns, objects)}\n\n${advice}`;
  return unread.length === 0 ? "No object has outlived its work." : "";
}

/** Prints what the caller may see, and then fails if that may not be all. */
export async function printKept(client: KubeClient, options: KeptOptions): Promise<void> {
  const kept = await findKept(client, options);
  const { unread } = kept;
  printResult(options, kept, describe);
  if (unread.length > 0) throw new Error(`these could not be listed, and may hold more: ${someOf(unread, 5)}`);
}
