import { status } from "@grpc/grpc-js";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { annotationOf, isUrgent, phaseOf } from "../../api/maintenance.ts";
import { maintenancePolicies, nodeMaintenances } from "../../api/resources.ts";
import { pods } from "../../kube/workload-kinds.ts";
import type { Maintenance, MaintenancePlan, PlanRequest } from "../../proto/generated/status.ts";
import type { HubContext } from "../context.ts";
import { Refusal } from "../refusal.ts";
import type { Guarded } from "./access.ts";
import { Catalog, namedBy, objectCatalog, servedObject, servedParts } from "./catalog.ts";

export interface MaintenancePlanner {
  whenSynced: Promise<unknown>;
  /** Undefined if there is no such node. Throws a RangeError for bad input. */
  plan(request: PlanRequest): Promise<MaintenancePlan | undefined>;
}

/** A plan names the pods of every namespace. */
export const allPods: Guarded = { options: { resource: pods, confine: () => ({}) } };

function served(request: NodeMaintenance, node: string): Maintenance {
  const { requestorID: requestorId, additionalRequestors = [] } = request.spec;
  const { waitForCompletion = [], drain } = request.status ?? {};
  return {
    ...servedObject(request, node),
    namespace: request.metadata.namespace ?? "",
    requestorId,
    additionalRequestors,
    phase: phaseOf(request),
    waitForCompletion,
    waitForEviction: drain?.waitForEviction ?? [],
    drainProgress: drain?.drainProgress ?? 0,
    reason: annotationOf(request, "reason") ?? "",
    urgent: isUrgent(request),
  };
}

export function maintenanceCatalog(
  { scope, informers }: HubContext,
  planner: MaintenancePlanner,
): Catalog<Maintenance> {
  const requests = informers.of(nodeMaintenances);
  const catalog = new Catalog(scope.log, {
    kind: "Maintenance",
    resource: nodeMaintenances,
    confine: (_, key) => namedBy(key),
    whenSynced: planner.whenSynced,
    keyOf: ({ name }) => name,
    read(key, node) {
      const request = requests.get(key);
      return request && served(request, node);
    },
  });
  scope.defer(requests.onChange((key, request) => catalog.place(key, request?.spec?.nodeName)));
  return catalog;
}

export function policyCatalog(context: HubContext): Catalog {
  return objectCatalog(context, {
    kind: "MaintenancePolicy",
    resource: maintenancePolicies,
    served(policy) {
      const { nodes = 0, opensAt = "", closesAt = "" } = policy.status ?? {};
      return { ...servedParts(policy), nodes, opensAt, closesAt };
    },
  });
}

export async function planFor(planner: MaintenancePlanner, request: PlanRequest): Promise<MaintenancePlan> {
  if (!request.node) throw new Refusal(status.INVALID_ARGUMENT, "node is required");
  const plan = await planner.plan(request).catch((error) => {
    if (error instanceof RangeError) throw new Refusal(status.INVALID_ARGUMENT, error.message);
    throw new Refusal(status.UNAVAILABLE, `the hub could not read the node's pods and their volumes: ${error}`);
  });
  if (plan) return plan;
  throw new Refusal(status.NOT_FOUND, `node ${request.node} does not exist`);
}
