/**
 * Serves NodeMaintenances: admits them within the budgets, cordons and drains their nodes, and gives those back.
 *
 * Begin with `reconciler.ts`, which takes a request through its phases. `admitter.ts` lets it out of Pending,
 * `drain.ts` clears its node, and `release.ts` checks the node once the request is deleted. They decide through the pure
 * `admission-plan.ts`, `drain-plan.ts` and `ready-plan.ts`. `preview.ts` answers `nodeward maintenance plan`, and
 * `forecast.ts` plays the queue forward. `policies/` adds the limits of MaintenancePolicies, and `reboots/` is a requestor.
 */

import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { maintenanceAnnotations, maintenanceFinalizer, phaseOf } from "../../api/maintenance.ts";
import { objectKey } from "../../api/object.ts";
import { nodeMaintenances } from "../../api/resources.ts";
import { Controller } from "../../kube/controller.ts";
import { type EventNote, recordEvent } from "../../kube/events.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import { disruptionBudgets } from "../../kube/workload-kinds.ts";
import type { MaintenancePlan, PlanRequest } from "../../proto/generated/status.ts";
import { groupKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { Admitter } from "./admitter.ts";
import { dropStaleCopy } from "./cordon.ts";
import { Drains } from "./drain.ts";
import { type OwnPods, PodReader } from "./node-pods.ts";
import { OperatorConfig } from "./operator-config.ts";
import { Policies } from "./policies/policies.ts";
import { reportPolicies } from "./policies/policy-status.ts";
import { previewMaintenance } from "./preview.ts";
import { Reboots } from "./reboots/reboots.ts";
import { Reconciler } from "./reconciler.ts";
import { holdsSlot, isWanted } from "./request-state.ts";
import { Rescans } from "./rescans.ts";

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
  const { scope, client, informers, inventory, fleet } = context;
  const requests = informers.of(nodeMaintenances);
  const requestsFor = requests.index(({ spec }) => [spec.nodeName]);
  const config = new OperatorConfig(context);
  const read = [requests, config, informers.of(disruptionBudgets), inventory.nodes, inventory.agents, inventory.groups];
  const whenSynced = Promise.all(read.map((cache) => cache.whenSynced));

  const controller: Controller<NodeMaintenance> = new Controller(scope, client, {
    informer: requests,
    finalizer: maintenanceFinalizer,
    after: whenSynced,
    record: eventLog(context),
    reconcile: (request) => reconciler.reconcile(request),
  });
  const notify = (key: string): void => controller.enqueue(key);
  const podReader = new PodReader(context, own);
  const drains = new Drains(context, podReader, notify);
  const policies = new Policies(context);
  const reboots = new Reboots(context, policies, whenSynced);
  const admitter = new Admitter(context, { config, podReader, policies, reboots, whenSynced, notify });
  reportPolicies(context, { policies, reboots, whenSynced });
  const rescans = new Rescans(context, nodeChanged);
  const reconciler = new Reconciler(context, { admitter, config, rescans, drains });
  const copies = new WorkQueue(scope, {
    name: "maintenance copies",
    workers: 1,
    after: whenSynced,
    handle: (node) => dropStaleCopy(context, node),
  });

  function nodeChanged(node: string): void {
    for (const { metadata } of requestsFor(node)) notify(objectKey(metadata));
  }

  const subscriptions = [
    fleet.onSession(nodeChanged),
    fleet.onEnrolment(nodeChanged),
    fleet.reports(groupKind).onChange(nodeChanged),
    fleet.reports(groupKind).onComplete(nodeChanged),
    inventory.agents.onChange(nodeChanged),
    inventory.groups.onChange((_, now, before) => {
      const node = (now ?? before)?.spec.local?.nodeName;
      if (node) nodeChanged(node);
    }),
    inventory.nodes.onChange((name, node) => {
      nodeChanged(name);
      if (node?.metadata.annotations?.[maintenanceAnnotations.copy]) copies.add(name);
    }),
    requests.onChange((key, request, before) => {
      if (!request || !needsPods(request)) drains.stop(key);
      if (!before || request?.metadata.uid === before.metadata.uid) return;
      rescans.withdraw(before.spec.nodeName, key);
      copies.add(before.spec.nodeName);
    }),
    config.onChange(() => {
      for (const request of requests.values()) if (holdsSlot(request)) notify(objectKey(request.metadata));
    }),
  ];
  for (const unsubscribe of subscriptions) scope.defer(unsubscribe);
  return { whenSynced, plan: (request) => previewMaintenance(context, { podReader, admitter, reboots }, request) };
}

/** Writes each request's events in order. The next step waits for a warning, but not for a mere change of phase. */
function eventLog(context: HubContext): (request: NodeMaintenance, note: EventNote) => Promise<void> {
  const latest = new Map<string | undefined, Promise<void>>();
  return async (request, note) => {
    const { uid } = request.metadata;
    const write = (): Promise<void> => recordEvent(context, nodeMaintenances, request, note);
    const written = latest.get(uid)?.then(write) ?? write();
    latest.set(uid, written);
    context.scope.spawn("event", async () => {
      await written;
      if (latest.get(uid) === written) latest.delete(uid);
    });
    if (note.type === "Warning") await written;
  };
}
