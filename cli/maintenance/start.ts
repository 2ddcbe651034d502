import { findCondition } from "../../api/conditions.ts";
import { mergePatch } from "../../api/json.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { maintenanceAnnotations, maintenanceConditions } from "../../api/maintenance.ts";
import { labelValueFor } from "../../api/names.ts";
import { isDeleting, objectKey } from "../../api/object.ts";
import { nodeMaintenances } from "../../api/resources.ts";
import { ignoring } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { nodes } from "../../kube/nodes.ts";
import { withClient } from "../client.ts";
import type { Connection } from "../connection.ts";
import { followRequest, preparationLines } from "./progress.ts";
import { type StartFlags, specOf } from "./spec-flags.ts";

const { neverExpire, expireAfter } = maintenanceAnnotations;

/** Running the command again changes the request, which is how a blocked drain is given `--force`. */
async function createOrUpdate(client: KubeClient, wanted: NodeMaintenance): Promise<NodeMaintenance> {
  const existing = await client.get(nodeMaintenances, wanted.metadata);
  if (!existing) return client.create(nodeMaintenances, wanted);
  if (isDeleting(existing)) {
    throw new Error(`${objectKey(existing.metadata)} is still being finished: see nodeward maintenance list`);
  }
  const { additionalRequestors: _, ...before } = existing.spec;
  const annotations = { [neverExpire]: null, [expireAfter]: null, ...wanted.metadata.annotations };
  const metadata = { uid: existing.metadata.uid, annotations };
  return client.patch(nodeMaintenances, wanted.metadata, { metadata, spec: mergePatch(before, wanted.spec) });
}

function isReady(request: NodeMaintenance | undefined): boolean {
  if (!request || isDeleting(request)) throw new Error("the request was deleted before the node was Ready");
  const ready = findCondition(request.status?.conditions, maintenanceConditions.ready);
  if (ready?.reason === "RequestorFailed") throw new Error("the node's maintenance is marked as failed");
  return ready?.status === "True" && ready.observedGeneration === request.metadata.generation;
}

export function startMaintenance(connection: Connection, node: string, flags: StartFlags): Promise<void> {
  const wanted: NodeMaintenance = {
    metadata: {
      name: `${labelValueFor(node)}.${flags.requestor.toLowerCase()}`,
      namespace: flags.namespace,
      annotations: flags.expireAfter ? { [expireAfter]: flags.expireAfter } : { [neverExpire]: "true" },
    },
    spec: specOf(node, flags),
  };
  return withClient(connection.cluster(), async (client) => {
    // A requestor need not be allowed to read Nodes.
    const exists = await ignoring([403], client.get(nodes, { name: node }).then(Boolean));
    if (exists === false) throw new Error(`node ${node} does not exist`);
    const request = await createOrUpdate(client, wanted);
    console.log(`Requested maintenance of ${node} as ${objectKey(request.metadata)}.`);
    if (!flags.wait && flags.timeout === undefined) return;
    await followRequest(client, request, { timeoutMs: flags.timeout, linesOf: preparationLines, resultOf: isReady });
    console.log(`When the work is done, run: nodeward maintenance finish ${node}`);
  });
}
