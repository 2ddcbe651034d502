/**
 * `nodeward why`: follows one object's trouble through the objects behind it, read from the API server.
 *
 * Begin with `explain`. `chain.ts` walks from object to object, and a file for each family of kinds says where one
 * leads. What is amiss with an object, and which of all that is the cause, is for diagnosis/ to say. `text.ts`
 * prints it.
 */

import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { phaseOf } from "../../api/maintenance.ts";
import { workNamespaceFor } from "../../api/names.ts";
import type { KubeObject, Resource } from "../../api/object.ts";
import { backupPolicies, manifestWorks, nodeMaintenances, volumeBackups, volumeMoves } from "../../api/resources.ts";
import { someOf } from "../../api/wording.ts";
import { causesOf, hasError } from "../../diagnosis/causes.ts";
import { ignoring } from "../../kube/api-error.ts";
import { claims } from "../../kube/volume-kinds.ts";
import { pods } from "../../kube/workload-kinds.ts";
import { withClient } from "../client.ts";
import type { Connection } from "../connection.ts";
import { hubHealth } from "../hub-health.ts";
import { documentOf, type OutputFlags, screenOf, troubleExitCode } from "../output.ts";
import { follow, nameOf } from "./chain.ts";
import { refTo } from "./link.ts";
import { Reader } from "./reader.ts";
import type { Target, WhyKind } from "./target.ts";
import { describeExplanation, type Explanation } from "./text.ts";
import { workloads } from "./workloads.ts";

export interface WhyOptions extends OutputFlags {
  check?: boolean;
}

const namespaced: Partial<Record<WhyKind, Resource<KubeObject>>> = {
  pod: pods,
  claim: claims,
  backuppolicy: backupPolicies,
  backup: volumeBackups,
  move: volumeMoves,
  work: manifestWorks,
  maintenance: nodeMaintenances,
  ...workloads,
};

/** A request's own name comes first. Of a node's requests it takes one that waits, since that leads to those ahead of it. */
async function requestOfNode(reader: Reader, { name, namespace }: Target): Promise<Target | undefined> {
  const all = (await ignoring([403], reader.list(nodeMaintenances, { namespace }))) ?? [];
  if (all.some(({ metadata }) => metadata.name === name)) return undefined;
  const waits = (request: NodeMaintenance): number => Number(phaseOf(request) === "Pending");
  const [request] = all.filter(({ spec }) => spec.nodeName === name).sort((one, other) => waits(other) - waits(one));
  return request && refTo("maintenance", request);
}

/** Without a namespace, the name is looked for in all. A work's node stands for its namespace. */
async function located(reader: Reader, target: Target): Promise<Target> {
  const { kind, name, namespace } = target;
  const resource = namespaced[kind];
  if (!resource) return target;
  const ofNode = kind === "maintenance" && (await requestOfNode(reader, target));
  if (ofNode) return ofNode;
  if (namespace) return kind === "work" ? { ...target, namespace: workNamespaceFor(namespace) } : target;
  const found = await ignoring([403], reader.list(resource, { fieldSelector: `metadata.name=${name}` }));
  if (!found) throw new Error(`you may not look for ${resource.plural} in all namespaces: give --namespace`);
  const namespaces = found.map(({ metadata }) => metadata.namespace ?? "");
  if (namespaces.length === 0)
    throw new Error(
      `no namespace has a ${kind} named ${name}${kind === "maintenance" ? ", or for a node of that name" : ""}`,
    );
  if (namespaces.length > 1) throw new Error(`there is a ${kind} ${name} in ${someOf(namespaces)}: give --namespace`);
  return { ...target, namespace: namespaces[0] };
}

export async function explain(connection: Connection, target: Target): Promise<Explanation> {
  return withClient(connection.cluster(), async (client) => {
    const reader = new Reader(client);
    const ref = await located(reader, target);
    const hub = await hubHealth(connection, client);
    const chain = await follow(reader, ref, hub);
    if (!chain) throw new Error(`${nameOf(ref)} does not exist`);
    return { chain, causes: causesOf([chain]), hub, unread: [...reader.unread] };
  });
}

/** Gives the exit code. */
export async function printWhy(connection: Connection, target: Target, { output, check }: WhyOptions): Promise<number> {
  const explanation = await explain(connection, target);
  console.log(
    output
      ? documentOf(explanation, output)
      : describeExplanation(explanation, screenOf(process.stdout, process.env), Date.now()),
  );
  if (!check) return 0;
  if (hasError(explanation.chain) || explanation.hub.state === "down") return troubleExitCode;
  return explanation.unread.length > 0 ? 1 : 0;
}
