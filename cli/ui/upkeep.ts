/** The views of maintenance, rollouts and works. */

import { objectKey } from "../../api/object.ts";
import { maintenanceConditions, rolloutConditions } from "../../api/reasons/nodes.ts";
import { manifestWorks, nodeRollouts } from "../../api/resources.ts";
import { progressOf } from "../../api/rollout.ts";
import { levelOfPhase, standingOfEviction, standingOfManifest } from "../../diagnosis/standing.ts";
import { isPaused } from "../../hub/rollouts/schedule.ts";
import { stepOf } from "../../hub/rollouts/steps.ts";
import type { CalendarView, Known, RolloutView, Rows, WorkRow } from "../../proto/page.ts";
import { type Calendar, readCalendar } from "../maintenance/calendar.ts";
import { allNodesOf } from "../rollout/status.ts";
import { queuedLast, rolloutState, soonestFirst } from "../status/columns.ts";
import { type Listing, type Model, perModel, reasonsIn } from "./model.ts";

export function maintenancesOf(model: Model): Listing<Rows["maintenances"]> {
  const rows = model.fleet.items.Maintenance.toSorted(queuedLast).map((request): Rows["maintenances"] => {
    const { node, phase, conditions, deleting: isEnding, requestorId: requestor, createdAt: since } = request;
    const key = objectKey(request);
    const { level, note } = model.standings.of("maintenance", key, conditions, phase);
    const reason = [request.urgent && "urgent", request.reason].filter(Boolean).join(": ");
    const said = note || (maintenanceConditions.ready.find(conditions)?.message ?? "");
    return { key, level, state: isEnding ? "Finishing" : phase, note: said, node, requestor, reason, since, isEnding };
  });
  return { rows, unknown: model.gapsIn("Maintenance") };
}

const calendarStamp = perModel(({ fleet: { items } }) => JSON.stringify([items.Maintenance, items.MaintenancePolicy]));

/** What `nodeward maintenance calendar` shows. */
function lookUpCalendar(model: Model): Known<Calendar> {
  const { sources } = model;
  return sources.lookUp("calendar", calendarStamp(model), () =>
    readCalendar(sources.connection, { days: 14, limit: 100 }),
  );
}

export function calendarView(model: Model): Known<CalendarView> {
  const { value, unknown } = lookUpCalendar(model);
  return value ? { value: { windows: value.windows, freezes: value.freezes, problems: value.problems } } : { unknown };
}

export function queueOf(model: Model): Listing<Rows["queue"]> {
  const calendar = lookUpCalendar(model);
  const rows = (calendar.value?.queue ?? []).map(
    ({ request, node, position, notBefore = "", waitsFor = "" }): Rows["queue"] => {
      return {
        key: request,
        level: "busy",
        state: "Queued",
        note: waitsFor,
        node,
        position: position ?? null,
        notBefore,
      };
    },
  );
  return { rows, unknown: reasonsIn(calendar) };
}

export function maintenancePoliciesOf(model: Model): Listing<Rows["maintenancePolicies"]> {
  const rows = model.fleet.items.MaintenancePolicy.map(({ name: key, conditions, nodes, opensAt, closesAt }) => {
    return {
      key,
      ...model.standings.of("maintenancepolicy", key, conditions, opensAt ? "Closed" : "Open"),
      nodes,
      opensAt,
      closesAt,
    };
  });
  return { rows, unknown: model.gapsIn("MaintenancePolicy") };
}

export function rolloutsOf(model: Model): Listing<Rows["rollouts"]> {
  const rows = model.fleet.items.Rollout.map((rollout) => {
    const { name: key, conditions, pool, revision, total, succeeded, inFlight, failed } = rollout;
    const standing = model.standings.of("rollout", key, conditions, rolloutState(rollout));
    const note = standing.note || (rolloutConditions.rolledOut.find(conditions)?.message ?? "");
    return { key, ...standing, note, pool, revision, total, succeeded, inFlight, failed };
  });
  return { rows, unknown: model.gapsIn("Rollout") };
}

export function rolloutView(model: Model, name: string): Known<RolloutView> {
  const { rows, unknown } = rolloutsOf(model);
  const row = rows.find(({ key }) => key === name);
  if (!row) return { unknown: unknown[0] };
  const all = model.sources.objects(nodeRollouts);
  const rollout = all.value?.get(name);
  if (!rollout) return { value: { row, steering: { unknown: all.unknown ?? "it is still being read" } } };
  const progress = progressOf(rollout);
  const present = stepOf(rollout, progress, row.total);
  const steering = {
    isPaused: isPaused(rollout) || progress.undone !== undefined,
    step: present ? `${present.number} of ${present.of}` : "",
    isPromotable: present !== undefined && progress.pausedAt !== undefined,
    warnings: rollout.status?.warnings ?? [],
  };
  return { value: { row, steering: { value: steering } } };
}

/** What `nodeward rollout status` shows. The status has some of the nodes, for whoever may not read the rest. */
export function rolloutNodesOf({ sources }: Model, name: string): Listing<Rows["rolloutNodes"]> {
  const all = sources.objects(nodeRollouts);
  const rollout = all.value?.get(name);
  if (!rollout) return { rows: [], unknown: reasonsIn(all) };
  const nodes = sources.lookUp(`rollout ${name}`, rollout.metadata.resourceVersion ?? "", () =>
    allNodesOf(sources.client, rollout),
  );
  const listed: Awaited<ReturnType<typeof allNodesOf>> = nodes.value ?? rollout.status?.nodes ?? [];
  const rows = listed.map(({ name: key, phase, message = "", since = "", revision }): Rows["rolloutNodes"] => {
    return { key, level: levelOfPhase(phase), state: phase, note: message, since, revision: revision ?? "" };
  });
  return { rows, unknown: reasonsIn(nodes) };
}

export const worksOf = perModel((model): Listing<WorkRow> => {
  const rows = model.fleet.items.Work.map((work) => {
    const { name, node, conditions, manifestCount: objects, rollout, createdAt: since } = work;
    const key = objectKey(work);
    return { key, ...model.standings.of("work", key, conditions, "Healthy"), name, node, objects, rollout, since };
  });
  return { rows, unknown: model.gapsIn("Work") };
});

export function workView(model: Model, key: string): Known<WorkRow> {
  const { rows, unknown } = worksOf(model);
  return { value: rows.find((row) => row.key === key), unknown: unknown[0] };
}

/** Only names and conditions: a manifest can be a Secret. */
export function workObjectsOf(model: Model, key: string): Listing<Rows["workObjects"]> {
  const served = model.fleet.items.Work.find((work) => objectKey(work) === key);
  if (!served) return { rows: [], unknown: model.gapsIn("Work") };
  const found = model.sources.objects(manifestWorks, {
    namespace: served.namespace,
    fieldSelector: `metadata.name=${served.name}`,
  });
  const work = found.value?.get(key);
  const reported = work?.status?.resourceStatus?.manifests ?? [];
  const rows = reported.map(({ resourceMeta: { ordinal, kind = "", name = "", namespace }, conditions }) => {
    return { key: String(ordinal), ...standingOfManifest(conditions), kind, name: objectKey({ namespace, name }) };
  });
  const unreported =
    work && rows.length < served.manifestCount ? "its agent has not reported all its objects" : undefined;
  return { rows, unknown: reasonsIn(found, { unknown: unreported }) };
}

export function evictionsOf(model: Model): Listing<Rows["evictions"]> {
  const rows = model.fleet.items.Eviction.toSorted(soonestFirst).map((eviction) => {
    const { node, record, work, deadline } = eviction;
    return { key: `${node}/${record}`, ...standingOfEviction(eviction), node, work, deadline };
  });
  return { rows, unknown: model.gapsIn("Eviction") };
}
