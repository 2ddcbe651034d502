import { type Condition, findCondition } from "../../api/conditions.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import {
  awaitingAgent,
  commandRequestor,
  maintenanceAnnotations,
  maintenanceConditions,
  maintenanceFinalizer,
} from "../../api/maintenance.ts";
import { hasFinalizer, isDeleting, objectKey } from "../../api/object.ts";
import { nodeMaintenances } from "../../api/resources.ts";
import { ignoring } from "../../kube/api-error.ts";
import { withClient } from "../client.ts";
import type { Connection } from "../connection.ts";
import { followRequest } from "./progress.ts";
import type { FinishFlags } from "./spec-flags.ts";

/** How long the hub is given to answer, without `--wait`. */
const answerTimeoutMs = 30_000;

/** Of several requests: one that is being finished already, or else the command's own. It never guesses. */
function chosen(all: readonly NodeMaintenance[], node: string, requestor: string | undefined): NodeMaintenance {
  const named = all.filter(
    ({ spec }) => spec.nodeName === node && (requestor ?? spec.requestorID) === spec.requestorID,
  );
  if (named.length === 0)
    throw new Error(`node ${node} has no maintenance request${requestor ? ` by ${requestor}` : ""}`);
  const finishing = named.filter((request) => isDeleting(request) && hasFinalizer(request, maintenanceFinalizer));
  const own = named.filter(({ spec }) => spec.requestorID === commandRequestor);
  const [request] = [named, finishing, own].find((some) => some.length === 1) ?? [];
  if (request) return request;
  const listed = named.map(({ metadata, spec }) => `${objectKey(metadata)} by ${spec.requestorID}`).join(", ");
  throw new Error(`node ${node} has several requests, so give --requestor or delete one with kubectl: ${listed}`);
}

/** A hold that `--force` lifts is still in the status until the hub has seen the annotation. */
function holdOf(request: NodeMaintenance, force: boolean | undefined): Condition | undefined {
  const released = findCondition(request.status?.conditions, maintenanceConditions.released);
  return released?.status === "False" && (!force || released.reason === "Shared") ? released : undefined;
}

export function finishMaintenance(connection: Connection, node: string, flags: FinishFlags): Promise<void> {
  const waits = flags.wait === true || flags.timeout !== undefined;
  return withClient(connection.cluster(), async (client) => {
    const request = chosen((await client.list(nodeMaintenances)).items, node, flags.requestor);
    const { name, namespace, uid } = request.metadata;
    if (flags.force) {
      const metadata = { uid, annotations: { [maintenanceAnnotations.forceFinish]: "true" } };
      await ignoring([404], client.patch(nodeMaintenances, request.metadata, { metadata }));
    }
    await client.delete(nodeMaintenances, { name, namespace, uid });
    await followRequest(client, request, {
      timeoutMs: waits ? flags.timeout : answerTimeoutMs,
      linesOf: (now) => [holdOf(now, flags.force)?.message ?? []].flat(),
      resultOf(now) {
        if (!now || !hasFinalizer(now, maintenanceFinalizer)) return true;
        // An agent that is merely slow has until the timeout.
        if (waits || (holdOf(now, flags.force)?.reason ?? awaitingAgent) === awaitingAgent) return false;
        throw new Error(`node ${node} is not back yet; the hub gives it back by itself when that wait ends`);
      },
    });
    console.log(`Finished ${objectKey(request.metadata)} on ${node}.`);
  });
}
