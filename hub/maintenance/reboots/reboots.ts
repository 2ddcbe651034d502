/**
 * Reboots drained nodes: for a policy whose file has appeared, for `nodeward maintenance reboot`, and for a rollout whose
 * upgrade has asked for it. It is a requestor like any other, so every budget and policy binds it.
 *
 * `reboot-plan.ts` decides. A reboot is recorded on the Node before the agent hears of it, and the order names the boot
 * ID that it is for. So a hub may die at any point, and no node is rebooted twice.
 */

import type { Finding } from "../../../api/conditions.ts";
import type { NodeMaintenance } from "../../../api/kinds/node-maintenance.ts";
import { maintenanceAnnotations } from "../../../api/maintenance.ts";
import {
  isRebootRequest,
  type RebootRecord,
  rebootAnnotations,
  rebootRecordOn,
  rebootRequestName,
  rebootRequestor,
} from "../../../api/maintenance-reboots.ts";
import { sha256 } from "../../../api/names.ts";
import { policyConditions, requestPolicyConditions } from "../../../api/reasons/policies.ts";
import { maintenancePolicies, nodeMaintenances } from "../../../api/resources.ts";
import { counted, someOf } from "../../../api/wording.ts";
import { recordEvent } from "../../../kube/events.ts";
import { Listeners } from "../../../kube/listeners.ts";
import { countBy } from "../../../kube/meter.ts";
import { type Node, nodes } from "../../../kube/nodes.ts";
import { WorkQueue } from "../../../kube/work-queue.ts";
import type { RebootStatus } from "../../../proto/generated/agent.ts";
import { rebootKind } from "../../../proto/stream.ts";
import type { HubContext } from "../../context.ts";
import { amendRequest, reportOnRequest, requestMaintenance } from "../../maintenance-requests.ts";
import { ReturningPods } from "../../pinned-claims.ts";
import type { FeedItem } from "../../streams/fleet.ts";
import type { Policies } from "../policies/policies.ts";
import type { Policy } from "../policies/policy-index.ts";
import {
  dueRule,
  isOverdue,
  itemFor,
  noMeans,
  planReboot,
  type RebootAction,
  type RebootFacts,
  type RebootStop,
  type RebootView,
  rebootStops,
  stopFor,
  wantsReboot,
} from "./reboot-plan.ts";

const metrics = {
  now: { name: "nodeward_hub_reboots", help: "Nodes that are to be rebooted, or not back yet.", labelNames: ["state"] },
  total: { name: "nodeward_hub_reboots_total", help: "Reboots from which the node has come back." },
};

type Standing = "Queued" | "UnderWay" | "Overdue" | "CannotReboot" | "FileSurvived";

/** For a node that has no request. */
function troubleOf(view: RebootView, { unknown, canReboot, files }: RebootStatus): Standing | undefined {
  if (unknown) return "CannotReboot";
  if (dueRule(view)) return canReboot ? undefined : "CannotReboot";
  return view.rules.some(({ whenFileExists }) => whenFileExists in files) ? "FileSurvived" : undefined;
}

function standingOf(view: RebootView): Standing | undefined {
  const { node, requests, rules, report, now } = view;
  const record = rebootRecordOn(node);
  if (record) return isOverdue(record, now) ? "Overdue" : "UnderWay";
  if (requests.some(wantsReboot)) return "Queued";
  return rules.length > 0 && report ? troubleOf(view, report) : undefined;
}

export class Reboots {
  readonly #context: HubContext;
  readonly #policies: Policies;
  readonly #queue: WorkQueue;
  readonly #requestsFor: (node: string) => NodeMaintenance[];
  readonly #recorded: (any: "") => Node[];
  readonly #returning: ReturningPods;
  readonly #changes: Listeners;
  /** By node, and only for the nodes that have one. */
  readonly #standings = new Map<string, Standing>();
  /** Likewise, the revision of the item that was last sent. */
  readonly #sent = new Map<string, string>();
  #stops = "";

  constructor(context: HubContext, policies: Policies, cachesSynced: Promise<unknown>) {
    const { scope, informers, fleet, namespace } = context;
    const [requests, allNodes, reports] = [
      informers.of(nodeMaintenances),
      informers.of(nodes),
      fleet.reports(rebootKind),
    ];
    const whenSynced = Promise.all([
      cachesSynced,
      informers.of(maintenancePolicies).whenSynced,
      fleet.whenEnrolmentsKnown,
    ]);
    const touch = (node: string): void => this.#queue.add(node);
    this.#context = context;
    this.#policies = policies;
    this.#changes = new Listeners(scope.log);
    this.#requestsFor = requests.index(({ metadata, spec }) =>
      metadata.namespace === namespace ? [spec.nodeName] : [],
    );
    this.#recorded = allNodes.index((node) => (rebootRecordOn(node) ? [""] : []));
    this.#returning = new ReturningPods(context, touch);
    this.#queue = new WorkQueue(scope, {
      name: "reboots",
      workers: 8,
      after: whenSynced,
      handle: (node) => this.#pass(node),
    });
    const names = (node: string): string[] => (this.#send(node) ? [node] : []);
    fleet.serve({ kind: rebootKind, whenSynced, names, item: (node) => this.#send(node) });
    // An agent that comes or goes changes the veto on its node's request.
    const agentChanged = (node: string): void => {
      touch(node);
      if (this.#standings.get(node) === "Queued") this.#changes.emit();
    };
    const subscriptions = [
      allNodes.onChange(touch),
      requests.onChange((_, after, before) => touch(((after ?? before) as NodeMaintenance).spec.nodeName)),
      policies.onBinding((node) => (node === undefined ? [...allNodes.keys()] : [node]).forEach(touch)),
      reports.onChange(agentChanged),
      reports.onComplete(agentChanged),
      fleet.onSession(agentChanged),
      fleet.onEnrolment(touch),
    ];
    for (const unsubscribe of subscriptions) scope.defer(unsubscribe);
    scope.meter.counter(metrics.total)({}, 0);
    scope.gauge(metrics.now, () =>
      countBy("state", ["Queued", "UnderWay", "Overdue"], this.#standings.values(), String),
    );
  }

  /** Called when `vetoes` or `findingFor` may give another answer. */
  onChange(listener: () => void): () => void {
    return this.#changes.add(listener);
  }

  /** For one decision: why a request is not admitted. No node is drained for a reboot that could not follow. */
  vetoes(): (request: NodeMaintenance) => string | undefined {
    const { namespace } = this.#context;
    const stops = this.#stopsNow();
    return (request) => {
      if (!isRebootRequest(request)) return undefined;
      const { nodeName } = request.spec;
      if (request.metadata.namespace !== namespace) return `a reboot can be asked for only in namespace ${namespace}`;
      if (!this.#lastReport(nodeName))
        return `the agent of node ${nodeName} is not connected, or is older than the hub`;
      return this.whyUnable(nodeName) ?? stopFor(request, stops);
    };
  }

  /** Set only if the node's agent has said so. */
  whyUnable(node: string): string | undefined {
    return this.#lastReport(node)?.status.canReboot === false ? `the agent of node ${node} ${noMeans}` : undefined;
  }

  findingFor(policy: Policy): Finding {
    const { reboots } = policyConditions;
    const file = policy.source.spec.reboot?.whenFileExists;
    const own = [...this.#standings].filter(([node]) => this.#policies.index.policiesOf(node).includes(policy));
    const having = (...wanted: Standing[]): string[] =>
      own.flatMap(([node, standing]) => (wanted.includes(standing) ? [node] : [])).sort();
    const [coming, unable, survived] = [
      having("Queued", "UnderWay", "Overdue"),
      having("CannotReboot"),
      having("FileSurvived"),
    ];
    const overdue = this.#stopsNow().find((stop) => stop.isOverdue);
    if (overdue && coming.length > 0) return reboots.make(false, "Stopped", overdue.message);
    if (unable[0]) {
      const cause = this.whyUnable(unable[0]) ?? this.#lastReport(unable[0])?.status.unknown;
      return reboots.make(false, "CannotReboot", `${someOf(unable)} cannot be rebooted for ${file}: ${cause}`);
    }
    if (coming.length > 0) {
      return reboots.make(
        true,
        "Rebooting",
        `${counted(coming.length, "node")} queued or under way: ${someOf(coming)}`,
      );
    }
    if (survived.length === 0) return reboots.make(true, "NoneNeeded", `no connected node has ${file}`);
    const message = `${file} has outlasted the reboot of ${someOf(survived)}, and causes no other until it is touched or made again, which after three reboots in a row must be an hour later`;
    return reboots.make(false, "FileSurvived", message);
  }

  #stopsNow(): RebootStop[] {
    return rebootStops(this.#recorded(""), this.#context.scope.clock.now());
  }

  #lastReport(node: string): { revision: string; status: RebootStatus } | undefined {
    const reports = this.#context.fleet.reports(rebootKind);
    return reports.isComplete(node) ? reports.of(node).get(node) : undefined;
  }

  /** A node that is being retired gains nothing from a reboot. */
  #factsOf(name: string): RebootFacts | undefined {
    const { informers, fleet, scope } = this.#context;
    const node = informers.of(nodes).get(name);
    const policies = fleet.enrolmentOf(name) === "Enrolled" ? this.#policies.index.policiesOf(name) : [];
    const rules = policies.flatMap(({ name: policy, problem, source: { spec } }) =>
      spec.reboot && !problem ? [{ ...spec.reboot, policy }] : [],
    );
    return node && { node, rules, requests: this.#requestsFor(name), now: scope.clock.now() };
  }

  #itemFor(node: string, facts = this.#factsOf(node)): FeedItem<typeof rebootKind> | undefined {
    const item = facts && itemFor(facts);
    return item && { ...item, intent: "Create", revision: sha256(JSON.stringify(item)).slice(0, 16) };
  }

  #send(node: string): FeedItem<typeof rebootKind> | undefined {
    const item = this.#itemFor(node);
    if (item?.revision) this.#sent.set(node, item.revision);
    else this.#sent.delete(node);
    return item;
  }

  /** Also sends the agent its item, if that has changed. */
  #viewOf(facts: RebootFacts): RebootView {
    const { name } = facts.node.metadata;
    const [revision, report] = [this.#itemFor(name, facts)?.revision, this.#lastReport(name)];
    if (revision !== this.#sent.get(name)) this.#context.fleet.changed(rebootKind, name, name);
    return {
      ...facts,
      report: report && report.revision === revision ? report.status : undefined,
      overdue: this.#stopsNow().find((stop) => stop.isOverdue && stop.node !== name)?.message,
      claimsAway: (pinned) => this.#returning.claimsAway(name, pinned),
    };
  }

  async #pass(name: string): Promise<number | undefined> {
    const facts = this.#factsOf(name);
    const view = facts && this.#viewOf(facts);
    const record = rebootRecordOn(facts?.node);
    this.#announce(name, view && standingOf(view));
    if (!record?.backAt) this.#returning.stop(name);
    if (!view) return void this.#sent.delete(name);
    const action = planReboot(view);
    if (action) await this.#perform(view.node, action);
    return record && !isOverdue(record, view.now) ? Date.parse(record.deadline) - view.now : undefined;
  }

  #announce(name: string, standing: Standing | undefined): void {
    const stops = JSON.stringify(this.#stopsNow());
    const isNews = stops !== this.#stops || standing !== this.#standings.get(name);
    if (stops !== this.#stops) for (const node of this.#standings.keys()) this.#queue.add(node);
    this.#stops = stops;
    if (standing) this.#standings.set(name, standing);
    else this.#standings.delete(name);
    if (isNews) this.#changes.emit();
  }

  #perform(node: Node, action: RebootAction): Promise<void> {
    const context = this.#context;
    const nodeName = node.metadata.name;
    switch (action.type) {
      case "Request": {
        const { policy, whenFileExists } = action.rule;
        const annotations = {
          [rebootAnnotations.policy]: policy,
          [maintenanceAnnotations.reason]: `${whenFileExists} exists`,
        };
        const spec = { nodeName, requestorID: rebootRequestor, ...action.drain };
        return requestMaintenance(context, { name: rebootRequestName(nodeName), annotations }, spec);
      }
      case "Amend":
        return amendRequest(context, action.request, action);
      case "Report":
        return this.#report(action.request, action.findings);
      case "End":
        return context.client.delete(nodeMaintenances, action.request.metadata);
      default:
        return this.#record(node, action.record, action.survivors);
    }
  }

  async #report(request: NodeMaintenance, findings: Finding[]): Promise<void> {
    const { rebooted } = requestPolicyConditions;
    await reportOnRequest(this.#context, request, ...findings);
    const { reason, message } = rebooted.find(findings) ?? {};
    if (!reason || !message || reason === "Waiting" || rebooted.find(request.status?.conditions)?.reason === reason)
      return;
    const type = reason === "NotReturned" ? "Warning" : "Normal";
    await recordEvent(this.#context, nodeMaintenances, request, { type, reason, message });
  }

  async #record(node: Node, record: RebootRecord | undefined, survivors?: Record<string, string>): Promise<void> {
    const { scope, client, informers } = this.#context;
    const annotations = {
      [rebootAnnotations.record]: record ? JSON.stringify(record) : null,
      ...(survivors && {
        [rebootAnnotations.survivors]: JSON.stringify(survivors),
      }),
    };
    informers.of(nodes).wrote(await client.patchSeen(nodes, node, { metadata: { annotations } }));
    if (record) scope.log.info({ node: node.metadata.name }, record.backAt ? "node rebooted" : "reboot ordered");
    if (record?.backAt) scope.meter.counter(metrics.total)();
  }
}
