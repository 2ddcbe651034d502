import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { labels, workNamespaceFor } from "../../api/names.ts";
import { nodeAgents } from "../../api/resources.ts";
import { retirementAnnotations } from "../../api/retirement.ts";
import { ignoring } from "../../kube/api-error.ts";
import { namespaces } from "../../kube/built-in.ts";
import { nodes } from "../../kube/nodes.ts";
import { passIsAbout } from "../../kube/pass-context.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import type { HubContext } from "../context.ts";
import { formatMachine, presentMachine } from "./machine.ts";
import { copyOn } from "./retirement-copy.ts";

/**
 * Gives each connected node a work namespace and a NodeAgent, and makes them again if they are deleted. A retired node
 * gets its NodeAgent back as it was.
 */
export function startEnrolment(context: HubContext, agentsOfNamespace: (namespace: string) => NodeAgent[]): void {
  const { scope, client, informers, fleet } = context;
  const agents = informers.of(nodeAgents);
  const allNodes = informers.of(nodes);
  const allNamespaces = informers.of(namespaces);

  async function enrol(node: string): Promise<void> {
    passIsAbout(node);
    const copy = copyOn(allNodes.get(node));
    if (copy && !agents.get(node)) return restore(node);
    if (!fleet.sessions.has(node)) return;
    const name = workNamespaceFor(node);
    if (!allNamespaces.get(name)) {
      const metadata = { name, labels: { [labels.workNamespace]: "true" } };
      const created = await ignoring([409], client.create(namespaces, { metadata }));
      if (created) allNamespaces.wrote(created);
    }
    if (!agents.get(node)) {
      const machine = formatMachine(presentMachine(context, node));
      const metadata = { name: node, annotations: { [retirementAnnotations.machine]: machine } };
      await ignoring([409], client.create(nodeAgents, { metadata, spec: { desiredState: "Create" } }));
    }
  }

  /** The cache may still show a copy that has been taken off. */
  async function restore(name: string): Promise<void> {
    const copy = copyOn(await client.get(nodes, { name }));
    if (!copy) return;
    await ignoring(
      [409],
      client.create(nodeAgents, { metadata: { name, annotations: copy.annotations }, spec: copy.spec }),
    );
  }

  const queue = new WorkQueue(scope, {
    name: "enrolment",
    workers: 8,
    backoff: { baseMs: 50, maxMs: 10_000 },
    after: Promise.all([agents.whenSynced, allNodes.whenSynced, allNamespaces.whenSynced]),
    handle: enrol,
  });
  scope.defer(fleet.onSession((node) => queue.add(node)));
  scope.defer(allNodes.onChange((node) => agents.get(node) ?? queue.add(node)));
  scope.defer(agents.onChange((node, agent) => agent ?? queue.add(node)));
  scope.defer(
    allNamespaces.onChange((name, namespace) => {
      if (!namespace) for (const agent of agentsOfNamespace(name)) queue.add(agent.metadata.name);
    }),
  );
}
