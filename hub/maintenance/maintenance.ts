import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { maintenanceAnnotations, maintenanceFinalizer, phaseOf } from "../../api/maintenance.ts";
import { objectKey } from "../../api/object.ts";
import { lvmVolumeGroups, nodeAgents, nodeMaintenances } from "../../api/resources.ts";
import { Controller } from "../../kube/controller.ts";
import { nodes } from "../../kube/nodes.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import { disruptionBudgets } from "../../kube/workload-kinds.ts";
import type { MaintenancePlan, PlanRequest } from "../../proto/status-messages.ts";
import type { HubContext } from "../context.ts";
import { Admitter } from "./admitter.ts";
import { dropStaleCopy } from "./cordon.ts";
import { eventLog } from "./event-log.ts";
import { NodeHealth } from "./node-health.ts";
import { Preparations } from "./preparations.ts";
import { previewMaintenance } from "./preview.ts";
import { Reconciler } from "./reconciler.ts";
import { holdsSlot, isWanted } from "./request-state.ts";
import { Rescans } from "./rescans.ts";
import { Settings } from "./settings.ts";
import { type OwnPods, Surveyor } from "./surveyor.ts";

export interface Maintenance {
  whenSynced: Promise<unknown>;
  plan(request: PlanRequest): Promise<MaintenancePlan | undefined>;
}

function needsPods(request: NodeMaintenance): boolean {
  return isWanted(request) && ["WaitForPodCompletion", "Draining"].includes(phaseOf(request));
}

/** Admits NodeMaintenances within the budget, prepares their nodes, and gives them back. */
export function startMaintenance(hub: HubContext, own: OwnPods): Maintenance {
  const context = { ...hub, scope: hub.scope.child({ feature: "maintenance" }) };
  const { scope, client, informers } = context;
  const requests = informers.of(nodeMaintenances);
  const requestsFor = requests.index(({ spec }) => [spec.nodeName]);
  const settings = new Settings(context);
  const read = [requests, settings, informers.of(nodes), informers.of(disruptionBudgets)];
  const whenSynced = Promise.all(
    [...read, informers.of(nodeAgents), informers.of(lvmVolumeGroups)].map((cache) => cache.whenSynced),
  );

  const controller: Controller<NodeMaintenance> = new Controller(scope, client, {
    informer: requests,
    finalizer: maintenanceFinalizer,
    after: whenSynced,
    record: eventLog(context),
    reconcile: (request) => reconciler.reconcile(request),
  });
  const notify = (key: string): void => controller.enqueue(key);
  const surveyor = new Surveyor(context, own);
  const health = new NodeHealth(context);
  const preparations = new Preparations(context, surveyor, notify);
  const admitter = new Admitter(context, { settings, surveyor, whenSynced, notify });
  const rescans = new Rescans(context, nodeChanged);
  const reconciler = new Reconciler(context, { admitter, settings, health, rescans, preparations });
  const copies = new WorkQueue(scope, {
    name: "maintenance copies",
    workers: 1,
    after: whenSynced,
    handle: (node) => dropStaleCopy(context, node),
  });

  function nodeChanged(node: string): void {
    for (const { metadata } of requestsFor(node)) notify(objectKey(metadata));
  }

  health.onChange(nodeChanged);
  scope.defer(context.fleet.onStanding(nodeChanged));
  scope.defer(informers.of(nodes).onChange(nodeChanged));
  scope.defer(
    informers.of(nodes).onChange((name, node) => {
      if (node?.metadata.annotations?.[maintenanceAnnotations.copy]) copies.add(name);
    }),
  );
  scope.defer(
    requests.onChange((key, request, before) => {
      if (!before || request?.metadata.uid === before.metadata.uid) return;
      rescans.withdraw(before.spec.nodeName, key);
      copies.add(before.spec.nodeName);
    }),
  );
  scope.defer(requests.onChange((key, request) => (request && needsPods(request)) || preparations.stop(key)));
  scope.defer(
    settings.onChange(() => {
      for (const request of requests.values()) if (holdsSlot(request)) notify(objectKey(request.metadata));
    }),
  );
  return { whenSynced, plan: (request) => previewMaintenance(context, { surveyor, admitter }, request) };
}
