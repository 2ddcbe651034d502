import type { Finding } from "../../../api/conditions.ts";
import type { MaintenancePolicy } from "../../../api/kinds/maintenance-policy.ts";
import { nextOpening } from "../../../api/maintenance-windows.ts";
import { timestamp } from "../../../api/object.ts";
import { policyConditions } from "../../../api/reasons/policies.ts";
import { maintenancePolicies } from "../../../api/resources.ts";
import { counted } from "../../../api/wording.ts";
import { eventsOf } from "../../../diagnosis/events.ts";
import { Controller, type Outcome } from "../../../kube/controller.ts";
import type { EventNote } from "../../../kube/events.ts";
import { countBy } from "../../../kube/meter.ts";
import type { HubContext } from "../../context.ts";
import type { Reboots } from "../reboots/reboots.ts";
import type { Policies } from "./policies.ts";
import { type Closure, type Policy, PolicySet } from "./policy-index.ts";

const { ready, open, reboots: rebootsCondition } = policyConditions;
/** Each node's label, request and report can change a status. They are gathered for this long. */
const gatheringMs = 200;

const metric = {
  name: "nodeward_hub_maintenance_policies",
  help: "MaintenancePolicies, by whether they let requests in.",
  labelNames: ["state"],
};

function readyFinding({ problem, size }: Policy): Finding {
  if (problem) return ready.make(false, "InvalidSpec", `none of its nodes is admitted: ${problem}`);
  if (size === 0) return ready.make(true, "NoNodes", "its nodeSelector selects no node, so it limits nothing");
  return ready.make(true, "InEffect", `it binds every request for ${counted(size, "node")}`);
}

/** Each new reason is an Event, so that the Events tell when the policy opened, closed and held. */
function newsOf({ status }: MaintenancePolicy, findings: readonly Finding[]): EventNote[] {
  return eventsOf("maintenancepolicy", status?.conditions, findings, ({ reason }) => reason);
}

function openPart(
  policy: Policy,
  now: number,
  hold: Closure | undefined,
): [Finding, Outcome<MaintenancePolicy>["status"]] {
  const set = new PolicySet([policy]);
  const closure = set.closureAt(now);
  const end = closure ? Number.POSITIVE_INFINITY : (nextOpening(set.schedules, now)?.end ?? now);
  const closesAt = Number.isFinite(end) ? timestamp(end) : undefined;
  const times = { closesAt, opensAt: closure?.opensAt === undefined ? undefined : timestamp(closure.opensAt) };
  const cause = closure ?? hold;
  if (cause) return [open.make(false, cause.reason, cause.message), times];
  return [
    open.make(true, "Open", `requests may be admitted${closesAt ? ` until ${closesAt}` : " at any time"}`),
    times,
  ];
}

export function reportPolicies(
  { scope, client, informers }: HubContext,
  { policies, reboots, whenSynced }: { policies: Policies; reboots: Reboots; whenSynced: Promise<unknown> },
): void {
  const informer = informers.of(maintenancePolicies);

  function reconcile(source: MaintenancePolicy): Outcome<MaintenancePolicy> {
    const policy = policies.index.policies.find(({ name }) => name === source.metadata.name);
    if (!policy) return {};
    const [state, times] = openPart(policy, scope.clock.now(), policies.holds.awaitedOn(policy));
    const conditions = [readyFinding(policy), state, ...(source.spec.reboot ? [reboots.findingFor(policy)] : [])];
    return {
      status: { nodes: policy.size, ...times },
      conditions,
      removeConditions: [rebootsCondition.type],
      events: newsOf(source, conditions),
    };
  }

  const controller = new Controller(scope, client, { informer, workers: 4, after: whenSynced, reconcile });
  let isGathering = false;
  function changed(): void {
    if (isGathering || informer.size === 0) return;
    isGathering = true;
    scope.spawn("policy status", async () => {
      await scope.sleep(gatheringMs);
      isGathering = false;
      for (const name of informer.keys()) controller.enqueue(name);
    });
  }
  scope.defer(policies.onChange(changed));
  scope.defer(reboots.onChange(changed));
  scope.gauge(metric, () =>
    countBy("state", open.reasons, informer.values(), ({ status }) => open.find(status?.conditions)?.reason),
  );
}

/** For a hub whose requests another operator admits. That one knows no policies. */
export function declinePolicies({ scope, client, informers }: HubContext): void {
  const found = ready.make(false, "MaintenanceOff", "it limits nothing, as the hub runs with --maintenance off");
  new Controller(scope, client, {
    informer: informers.of(maintenancePolicies),
    workers: 1,
    reconcile: (policy) => ({
      status: { nodes: undefined, opensAt: undefined, closesAt: undefined },
      conditions: [found],
      removeConditions: [open.type, rebootsCondition.type],
      events: newsOf(policy, [found]),
    }),
  });
}
