import type { Finding } from "../../../api/conditions.ts";
import { parseDuration } from "../../../api/duration.ts";
import { jsonEqual } from "../../../api/json.ts";
import type { MaintenancePolicySpec } from "../../../api/kinds/maintenance-policy.ts";
import type { NodeMaintenance } from "../../../api/kinds/node-maintenance.ts";
import {
  defaultRebootTimeout,
  hasSurvived,
  isRebootRequest,
  type RebootRecord,
  rebootAnnotations,
  rebootIdOf,
  rebootRecordOn,
  repeatsFor,
} from "../../../api/maintenance-reboots.ts";
import { isDeleting, timestamp } from "../../../api/object.ts";
import { maintenanceConditions } from "../../../api/reasons/nodes.ts";
import { requestPolicyConditions } from "../../../api/reasons/policies.ts";
import { someOf } from "../../../api/wording.ts";
import { isNotReady, type Node } from "../../../kube/nodes.ts";
import type { RebootSpec, RebootStatus } from "../../../proto/generated/agent.ts";
import type { DrainFields } from "../../maintenance-requests.ts";
import { isPrepared, recorded } from "../request-state.ts";

const { rebooted } = requestPolicyConditions;
const { ready, requestorFailed } = maintenanceConditions;

export type RebootRule = NonNullable<MaintenancePolicySpec["reboot"]> & { policy: string };

export interface RebootFacts {
  node: Node;
  /** Of the node's policies, in order of name. */
  rules: readonly RebootRule[];
  /** The node's requests in the hub's namespace. */
  requests: readonly NodeMaintenance[];
  now: number;
}

export interface RebootView extends RebootFacts {
  /** What the connected agent says in answer to the present `itemFor` the node. */
  report: RebootStatus | undefined;
  /** Why no other node is to be rebooted. */
  overdue: string | undefined;
  claimsAway(pinned: readonly string[]): string[];
}

/** One write. */
export type RebootAction =
  | { type: "Request"; rule: RebootRule; drain: DrainFields }
  | { type: "Amend"; request: NodeMaintenance; annotations?: Record<string, string>; drain?: DrainFields }
  | { type: "Report"; request: NodeMaintenance; findings: Finding[] }
  | { type: "End"; request: NodeMaintenance }
  | { type: "Record"; record: RebootRecord | undefined; survivors?: Record<string, string> };

export const noMeans =
  "has no means to reboot it; only the chart gives that, with the value agent.reboot.enabled, and no sandbox has it";

function policyOf({ metadata }: NodeMaintenance): string | undefined {
  return metadata.annotations?.[rebootAnnotations.policy];
}

/** The file that a rollout has asked about, until it has been told that there is none. */
function askedFile({ metadata: { annotations = {} } }: NodeMaintenance): string | undefined {
  const asked = annotations[rebootAnnotations.ifExists];
  return asked === annotations[rebootAnnotations.notNeeded] ? undefined : asked?.slice(asked.indexOf(":") + 1);
}

export function wantsReboot(request: NodeMaintenance): boolean {
  return isRebootRequest(request) || askedFile(request) !== undefined;
}

function isDrained(request: NodeMaintenance): boolean {
  const said = ready.find(request.status?.conditions);
  return !isDeleting(request) && said?.status === "True" && said.observedGeneration === request.metadata.generation;
}

/** The request whose node is ready for the order. */
function awaitingOrder({ requests }: RebootFacts): NodeMaintenance | undefined {
  return requests.find((each) => isDrained(each) && wantsReboot(each));
}

function requestOf({ requests }: RebootFacts, record: RebootRecord): NodeMaintenance | undefined {
  return requests.find((each) => rebootIdOf(each) === record.request);
}

export function isOverdue({ deadline }: RebootRecord, now: number): boolean {
  return now >= Date.parse(deadline);
}

/**
 * What the agent is told. It is ordered to reboot only while the record is on the Node and the node is drained, and not
 * past the deadline, when someone may be at work on the machine. `uid` changes with each drain, and so makes it look anew.
 */
export function itemFor(facts: RebootFacts): { uid: string; spec: RebootSpec } | undefined {
  const [record, request] = [rebootRecordOn(facts.node), awaitingOrder(facts)];
  const asked = facts.requests.flatMap((each) => askedFile(each) ?? []);
  const files = [...new Set([...facts.rules.map((rule) => rule.whenFileExists), ...asked])].sort();
  if (files.length === 0 && !record && !request) return undefined;
  const uid = request ? rebootIdOf(request) : "";
  const isOrdered = record?.request === uid && !record.backAt && !isOverdue(record, facts.now);
  return { uid, spec: { files, bootId: isOrdered ? record.bootID : "" } };
}

/** The first rule whose file is there, and has not been through a reboot. */
export function dueRule({
  node,
  rules,
  report,
}: Pick<RebootView, "node" | "rules" | "report">): RebootRule | undefined {
  return rules.find(({ whenFileExists: path }) => {
    const changedAt = report?.files[path];
    return changedAt !== undefined && !hasSurvived(node, path, changedAt);
  });
}

function reporting(request: NodeMaintenance, ...findings: Finding[]): RebootAction | undefined {
  const isSaid = (found: Finding): boolean =>
    request.status?.conditions?.some(({ type, status, reason, message }) =>
      jsonEqual({ type, status, reason, message }, found),
    ) === true;
  return findings.every(isSaid) ? undefined : { type: "Report", request, findings };
}

function whyAway({ node, report }: RebootView, record: RebootRecord): string | undefined {
  if (!report) return "its agent has not answered since";
  if (report.unknown) return `its agent cannot read the boot ID: ${report.unknown}`;
  if (report.bootId === record.bootID) {
    if (!report.canReboot) return `its agent ${noMeans}`;
    return report.failure ? `the command failed: ${report.failure}` : "its boot ID has not changed";
  }
  // Until the kubelet has reported from this boot, Ready tells of the one before.
  const isUp = node.status?.nodeInfo?.bootID === report.bootId && !isNotReady(node);
  return isUp ? undefined : "it has booted, and its kubelet is not yet Ready";
}

function awaitReturn(
  view: RebootView,
  record: RebootRecord,
  request: NodeMaintenance,
  why: string,
): RebootAction | undefined {
  const told = `the node was told at ${record.orderedAt} to reboot`;
  if (!isOverdue(record, view.now)) return reporting(request, rebooted.make(false, "Rebooting", `${told}; ${why}`));
  const message = `${told}, and was not back by ${record.deadline}: ${why}`;
  // A rollout has its own deadline, and reports its own failures.
  const failure = isRebootRequest(request) ? [requestorFailed.make(true, "RebootFailed", message)] : [];
  return reporting(request, rebooted.make(false, "NotReturned", message), ...failure);
}

/** Deleting the request gives the node back, once it is healthy. */
function givingBack(request: NodeMaintenance, backAt: string): RebootAction | undefined {
  const done = rebooted.make(true, "Rebooted", `the node was back at ${backAt}, with a new boot ID`);
  if (!isRebootRequest(request)) return reporting(request, done);
  const hadFailed = requestorFailed.isTrue(request.status?.conditions);
  const mended = hadFailed ? [requestorFailed.make(false, "RebootDone", "the node has come back after all")] : [];
  return reporting(request, done, ...mended) ?? (isDeleting(request) ? undefined : { type: "End", request });
}

function planRecorded(view: RebootView, record: RebootRecord): RebootAction | undefined {
  const request = requestOf(view, record);
  const forget = { type: "Record", record: undefined } as const;
  if (record.backAt) {
    if (request) return givingBack(request, record.backAt);
    return view.claimsAway(record.pinned).length > 0 ? undefined : forget;
  }
  const why = whyAway(view, record);
  if (!why) {
    // All that is there now has survived, also a file that the boot itself has made anew.
    const backAt = timestamp(view.now);
    const survivors = { ...view.report?.files, backAt, repeats: String(record.repeats ?? 0) };
    return { type: "Record", record: { ...record, backAt }, survivors };
  }
  if (request) return awaitReturn(view, record, request, why);
  return isAbandoned(view, record) ? forget : undefined;
}

/** Whoever forced the request to end has taken the node over. One that has booted is still awaited, for its files. */
function isAbandoned({ node, now }: RebootView, record: RebootRecord): boolean {
  const { bootID = record.bootID } = node.status?.nodeInfo ?? {};
  return bootID === record.bootID || isOverdue(record, now);
}

function ordering(view: RebootView, request: NodeMaintenance, bootID: string): RebootAction {
  const { node, rules, report, now } = view;
  const rule = dueRule(view);
  const repeats = rule && repeatsFor(node, report?.files[rule.whenFileExists]);
  const timeoutsMs = rules.flatMap(({ timeout }) => (timeout === undefined ? [] : parseDuration(timeout)));
  const timeoutMs = timeoutsMs.length > 0 ? Math.min(...timeoutsMs) : parseDuration(defaultRebootTimeout);
  const times = { orderedAt: timestamp(now), deadline: timestamp(now + timeoutMs) };
  const record = { request: rebootIdOf(request), bootID, ...times, repeats, pinned: recorded(request, "pinnedClaims") };
  return { type: "Record", record };
}

function declining(request: NodeMaintenance, file: string): RebootAction {
  const asked = String(request.metadata.annotations?.[rebootAnnotations.ifExists]);
  const found = rebooted.make(false, "NotNeeded", `the node has no ${file}`);
  return reporting(request, found) ?? { type: "Amend", request, annotations: { [rebootAnnotations.notNeeded]: asked } };
}

function planOrder(view: RebootView, request: NodeMaintenance): RebootAction | undefined {
  const { report, overdue } = view;
  const wait = (why: string): RebootAction | undefined => reporting(request, rebooted.make(false, "Waiting", why));
  if (!report) return wait("the node is drained, and its agent has yet to answer");
  if (report.unknown) return wait(`the agent cannot look at the node: ${report.unknown}`);
  const file = askedFile(request);
  if (file !== undefined && !(file in report.files)) return declining(request, file);
  if (!report.canReboot) return wait(`the node's agent ${noMeans}`);
  return overdue ? wait(overdue) : ordering(view, request, report.bootId);
}

/** The API server fills in the defaults of both, and alike, but not those of a `drainSpec` that the rule lacks. */
const usualDrain = { force: false, deleteEmptyDir: false, timeoutSeconds: 300 };

function drainOf({ waitForPodCompletion, drainSpec = usualDrain }: RebootRule): DrainFields {
  return { waitForPodCompletion, drainSpec };
}

/** For a request that a policy made, before its node has been told anything. It lasts only as long as its cause. */
function planQueued(view: RebootView, request: NodeMaintenance): RebootAction | undefined {
  const { rules, report, overdue } = view;
  const [rule, isKnown] = [dueRule(view), report !== undefined && !report.unknown];
  // A drained node is not kept waiting for another's return. Its next request waits in service.
  const isStopped = overdue !== undefined && isPrepared(request);
  if (rules.length === 0 || (isKnown && !rule) || isStopped) return { type: "End", request };
  return rule && amending(request, rule);
}

function amending(request: NodeMaintenance, rule: RebootRule): RebootAction | undefined {
  const { waitForPodCompletion, drainSpec } = request.spec;
  const drain = drainOf(rule);
  if (jsonEqual({ waitForPodCompletion, drainSpec }, drain) && policyOf(request) === rule.policy) return undefined;
  return { type: "Amend", request, drain, annotations: { [rebootAnnotations.policy]: rule.policy } };
}

function hasBootedSince({ status }: Node, { metadata }: NodeMaintenance): boolean {
  const [then, now] = [metadata.annotations?.[rebootAnnotations.admittedIn], status?.nodeInfo?.bootID];
  return then !== undefined && now !== undefined && then !== now;
}

function planOwn(view: RebootView, request: NodeMaintenance): RebootAction | undefined {
  if (isDeleting(request)) return undefined;
  // It has had its reboot: it has come from a backup, or its record has been removed by hand.
  if (hasBootedSince(view.node, request) || rebooted.isTrue(request.status?.conditions))
    return { type: "End", request };
  return policyOf(request) === undefined ? undefined : planQueued(view, request);
}

/** The one thing to do next for a node. */
export function planReboot(view: RebootView): RebootAction | undefined {
  const [record, drained] = [rebootRecordOn(view.node), awaitingOrder(view)];
  // The pods that the last reboot still awaits cannot come back to a node that is drained again.
  const isOvertaken = record?.backAt && drained && rebootIdOf(drained) !== record.request;
  if (record && !isOvertaken) return planRecorded(view, record);
  const own = view.requests.filter(isRebootRequest);
  const change = own.map((request) => planOwn(view, request)).find(Boolean);
  if (change) return change;
  if (drained) return planOrder(view, drained);
  return own.length === 0 ? requesting(view) : undefined;
}

function requesting(view: RebootView): RebootAction | undefined {
  const rule = dueRule(view);
  return rule && view.report?.canReboot ? { type: "Request", rule, drain: drainOf(rule) } : undefined;
}

/** How the reboots under way bear on those of other nodes. */
export interface RebootStop {
  node: string;
  isOverdue: boolean;
  message: string;
}

function stopBy(node: Node, now: number): RebootStop[] {
  const record = rebootRecordOn(node);
  if (!record) return [];
  const { name } = node.metadata;
  const pods = `the pods of ${someOf(record.pinned)}`;
  if (!isOverdue(record, now)) {
    const message = `${pods} have yet to come back after the reboot of ${name}`;
    return record.backAt && record.pinned.length > 0 ? [{ node: name, isOverdue: false, message }] : [];
  }
  const fault = record.backAt
    ? `is not back in service${record.pinned.length > 0 ? `, with ${pods},` : ""}`
    : "has not returned";
  const message =
    `reboots have stopped, as node ${name} ${fault} since it was told to reboot at ${record.orderedAt}; ` +
    `to go on without it, run: nodeward maintenance finish ${name} --force, or if it has no request: ` +
    `kubectl annotate node ${name} ${rebootAnnotations.record}-`;
  return [{ node: name, isOverdue: true, message }];
}

/** Those that are overdue come first. */
export function rebootStops(nodes: Iterable<Node>, now: number): RebootStop[] {
  const stops = [...nodes].flatMap((node) => stopBy(node, now));
  return stops.sort(
    (left, right) => Number(right.isOverdue) - Number(left.isOverdue) || (left.node < right.node ? -1 : 1),
  );
}

/** Why the request is not admitted, if it is for a reboot and another has to end well first. */
export function stopFor(request: NodeMaintenance, stops: readonly RebootStop[]): string | undefined {
  if (!isRebootRequest(request)) return undefined;
  return stops.find(({ node }) => node !== request.spec.nodeName)?.message;
}
