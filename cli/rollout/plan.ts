import { formatDuration } from "../../api/duration.ts";
import { field } from "../../api/json.ts";
import type { MaintenancePolicy } from "../../api/kinds/maintenance-policy.ts";
import type { NodeRollout } from "../../api/kinds/node-rollout.ts";
import { phaseOf } from "../../api/maintenance.ts";
import { type KubeObject, objectKey, type Resource, timestamp } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { maintenancePolicies, nodeRollouts } from "../../api/resources.ts";
import { progressOf, rolloutAnnotations, undoneTo } from "../../api/rollout.ts";
import { counted, someOf } from "../../api/wording.ts";
import { AdmissionForecast, type MaintenanceState } from "../../hub/maintenance/forecast.ts";
import { type NodeTurn, RolloutForecast } from "../../hub/rollouts/forecast.ts";
import { planNode } from "../../hub/rollouts/node-plan.ts";
import type { NodePlan, NodeView } from "../../hub/rollouts/node-state.ts";
import { isPaused } from "../../hub/rollouts/schedule.ts";
import { settingsOf } from "../../hub/rollouts/settings.ts";
import { renderWork } from "../../hub/rollouts/template.ts";
import type { KubeClient } from "../../kube/client.ts";
import { messageOf } from "../../kube/log.ts";
import { withClient } from "../client.ts";
import type { Connection } from "../connection.ts";
import { type FleetState, readFleet, readMaintenance } from "../maintenance/fleet-state.ts";
import { type Manifest, readManifests } from "../manifest-files.ts";
import { documentOf } from "../output.ts";
import { type Columns, formatTable } from "../table.ts";
import {
  type FieldChange,
  fieldChanges,
  fieldLine,
  type ObjectChange,
  objectChanges,
  objectLines,
} from "./differences.ts";
import { readNodeViews, revisionOn } from "./node-views.ts";
import { dataDropped } from "./steer.ts";

export interface PlanFlags {
  filename: string[];
  limit: number;
  output?: "json" | "yaml";
}

interface PlannedNode {
  node: string;
  /** Its place in the order. Absent for a node that is not given the template, or lies past `--limit`. */
  position?: number;
  notBefore?: string;
  phase: NodePlan["phase"];
  message?: string;
  /** The one that it has now. */
  revision?: number;
  /** After it: a duration, or `manual`. */
  pause?: string;
  changes: ObjectChange[];
}

interface RolloutPlan {
  name: string;
  isNew: boolean;
  notes: string[];
  /** Of the spec, apart from its manifests. */
  specChanges: FieldChange[];
  nodes: PlannedNode[];
}

type Specified = KubeObject & { spec: object };

/** The API server checks the object and fills in its defaults, without which no digest would match. Nothing is stored. */
async function tried<T extends Specified>(
  client: KubeClient,
  resource: Resource<T>,
  { file, object }: Manifest,
): Promise<{ live: T | undefined; wanted: T }> {
  const given = object as unknown as T;
  const [name, options] = [field(object.metadata, "name"), { dryRun: true, strict: true }];
  try {
    if (typeof name !== "string") throw new Error(`a ${resource.kind} has no name`);
    const live = await client.get(resource, { name });
    if (!live) return { live, wanted: await client.create(resource, given, options) };
    // As with kubectl apply, a pause and the hub's annotations outlast a file that does not speak of them.
    const patch = [
      { op: "replace", path: "/spec", value: { paused: field(live.spec, "paused"), ...given.spec } },
      {
        op: "add",
        path: "/metadata/annotations",
        value: { ...live.metadata.annotations, ...given.metadata.annotations },
      },
    ];
    return { live, wanted: await client.patch(resource, { name }, patch, options) };
  } catch (error) {
    throw new Error(printable(`${file}: ${messageOf(error)}`), { cause: error });
  }
}

function changesOn({ settings, node, work }: NodeView, { phase }: NodePlan): ObjectChange[] {
  const present = work?.spec.workload?.manifests ?? [];
  if (phase === "Leaving") return objectChanges(present, []);
  if (!node || (phase !== "Waiting" && phase !== "Draining")) return [];
  return objectChanges(present, renderWork(settings.template, node.metadata).workload?.manifests ?? []);
}

function pauseAfter({ endsStep }: NodeTurn): string | undefined {
  if (!endsStep?.pauseMs) return undefined;
  return Number.isFinite(endsStep.pauseMs) ? formatDuration(endsStep.pauseMs) : "manual";
}

function notesOn(live: NodeRollout | undefined, wanted: NodeRollout, fleet: FleetState): string[] {
  const { name } = wanted.metadata;
  const { poolName, template } = wanted.spec;
  const lost = live ? dataDropped(live.spec.template, template) : [];
  return [
    poolName !== undefined &&
      !fleet.pools.has(poolName) &&
      `There is no NodePool ${poolName}, so nothing would happen.`,
    isPaused(wanted) && `It is paused. This is the order after: nodeward rollout resume ${name}`,
    undoneTo(wanted) !== undefined &&
      `This template was undone. This is the order after: nodeward rollout resume ${name}`,
    lost.length > 0 && `It would DELETE ${someOf(lost)}, with the data, on each node that gets the template.`,
  ].filter((note) => typeof note === "string");
}

/** A node whose request is only queued has not begun, and takes its place in the order anew. */
function withoutQueued(views: readonly NodeView[], state: MaintenanceState): [NodeView[], MaintenanceState] {
  const isQueued = ({ request }: NodeView): boolean => request !== undefined && phaseOf(request) === "Pending";
  const own = new Set(
    views.flatMap((view) => (view.request && isQueued(view) ? [objectKey(view.request.metadata)] : [])),
  );
  return [
    views.map((view) => (isQueued(view) ? { ...view, request: undefined } : view)),
    { ...state, requests: state.requests.filter(({ metadata }) => !own.has(objectKey(metadata))) },
  ];
}

function resumed({ metadata, spec, status }: NodeRollout): NodeRollout {
  const { [rolloutAnnotations.restored]: _, ...annotations } = metadata.annotations ?? {};
  return { metadata: { ...metadata, annotations }, spec: { ...spec, paused: false }, status };
}

function withoutManifests({ spec }: NodeRollout): object {
  return { ...spec, template: { ...spec.template, workload: undefined } };
}

interface Surroundings {
  client: KubeClient;
  fleet: FleetState;
  state: MaintenanceState;
  namespace: string;
  limit: number;
}

async function planRollout(
  { client, fleet, state: whole, namespace, limit }: Surroundings,
  file: Manifest,
): Promise<RolloutPlan> {
  const { live, wanted } = await tried(client, nodeRollouts, file);
  const [rollout, settings] = [resumed(wanted), settingsOf(wanted)];
  const hasPool = wanted.spec.poolName === undefined || fleet.pools.has(wanted.spec.poolName);
  const [views, state] = withoutQueued(hasPool ? await readNodeViews(client, fleet, rollout, settings) : [], whole);
  const isPoolPaused = (node: string): boolean =>
    [...fleet.pools].some(([name, { spec }]) => spec.paused && name === fleet.poolOf(node));
  const plans = new Map(views.map((view) => [view.name, { ...planNode(view), isPoolPaused: isPoolPaused(view.name) }]));
  const progress = { ...progressOf(rollout), undone: undefined };
  const forecast = new RolloutForecast(
    { rollout, settings, progress, plans, namespace },
    new AdmissionForecast(state),
    limit,
  );
  const turns = new Map(
    forecast.turns.map((turn, at) => [
      turn.node,
      { position: at + 1, notBefore: timestamp(turn.notBefore), pause: pauseAfter(turn) },
    ]),
  );
  const nodes = views.flatMap((view): PlannedNode[] => {
    const { name: node } = view;
    const plan = plans.get(node) as NodePlan;
    const message = isPoolPaused(node) ? "its NodePool is paused" : plan.message;
    const planned = { node, ...turns.get(node), phase: plan.phase, message, revision: revisionOn(view) };
    return plan.phase === "Out" ? [] : [{ ...planned, changes: changesOn(view, plan) }];
  });
  const stuckOn = turns.size < limit ? forecast.stuckOn : undefined;
  return {
    name: wanted.metadata.name,
    isNew: !live,
    notes: [
      ...notesOn(live, wanted, fleet),
      ...(stuckOn ? [`It would not get further than this order: ${stuckOn}`] : []),
    ],
    specChanges: live ? fieldChanges(withoutManifests(live), withoutManifests(wanted), "spec") : [],
    nodes: nodes.sort((left, right) => (left.position ?? nodes.length + 1) - (right.position ?? nodes.length + 1)),
  };
}

/** Nodes whose changes differ only by their names are shown together. */
function changeLines(nodes: readonly PlannedNode[]): string[] {
  const groups = new Map<string, string[]>();
  for (const { node, changes } of nodes.filter((each) => each.changes.length > 0)) {
    const name = new RegExp(`(?<![a-z0-9])${node.replaceAll(".", "\\.")}(?![a-z0-9])`, "g");
    const lines = changes.flatMap(objectLines).map((line) => `  ${printable(line.replace(name, "NODE"))}`);
    const group = groups.get(lines.join("\n")) ?? [];
    groups.set(lines.join("\n"), group);
    group.push(node);
  }
  return [...groups].map(([text, names]) => `On ${someOf(names, 5)}:\n${text}`);
}

function describe({ name, isNew, notes, specChanges, nodes }: RolloutPlan, now: string, limit: number): string {
  const columns: Columns<PlannedNode> = {
    ORDER: ({ position }) => position,
    NODE: ({ node }) => node,
    REVISION: ({ revision }) => revision,
    "NOT BEFORE": ({ notBefore }) => (notBefore === now ? "now" : notBefore),
    NOTE: ({ position, pause, phase, message }) =>
      position ? pause && `then a pause: ${pause}` : [phase, message].filter(Boolean).join(": "),
  };
  const shown = nodes.filter(({ phase }) => phase !== "Succeeded");
  const coming = nodes.filter(({ phase }) => phase === "Waiting").length;
  const tally = `${counted(coming, "node")} would get the template, and ${nodes.length - shown.length} are done already`;
  const parts = [
    [`NodeRollout ${name}${isNew ? " is new" : ""}: ${tally}.`, ...notes].map(printable).join("\n"),
    shown.length > 0 && formatTable(columns, shown.slice(0, limit)),
    shown.length > limit && `${shown.length - limit} more follow. Raise --limit to see their order.`,
    specChanges.map((each) => printable(fieldLine(each))).join("\n"),
    ...changeLines(nodes),
  ];
  return parts.filter(Boolean).join("\n\n");
}

export async function printRolloutPlans(connection: Connection, { filename, limit, output }: PlanFlags): Promise<void> {
  const manifests = await readManifests(filename);
  const ofKind = ({ kind }: Resource<KubeObject>): Manifest[] => manifests.filter(({ object }) => object.kind === kind);
  if (ofKind(nodeRollouts).length === 0)
    throw new Error(`there is no NodeRollout in ${printable(filename.join(", "))}`);
  const namespace = await connection.hubNamespace();
  await withClient(connection.cluster(), async (client) => {
    const tryPolicy = async (each: Manifest): Promise<MaintenancePolicy> =>
      (await tried(client, maintenancePolicies, each)).wanted;
    const [fleet, policies] = await Promise.all([
      readFleet(client),
      Promise.all(ofKind(maintenancePolicies).map(tryPolicy)),
    ]);
    const state = await readMaintenance(client, fleet, namespace, policies);
    const plans = await Promise.all(
      ofKind(nodeRollouts).map((each) => planRollout({ client, fleet, state, namespace, limit }, each)),
    );
    if (output) console.log(documentOf({ rollouts: plans }, output));
    else console.log(plans.map((plan) => describe(plan, timestamp(state.now), limit)).join("\n\n"));
  });
}
