import { type Finding, truncate } from "../../api/conditions.ts";
import type { NodeRollout, RolloutNode, RolloutRevision, StepStatus } from "../../api/kinds/node-rollout.ts";
import { timestamp } from "../../api/object.ts";
import { shellWord } from "../../api/printable.ts";
import { rolloutConditions } from "../../api/reasons/nodes.ts";
import { isRestored, type Progress, type RolloutReason, rolloutAnnotations } from "../../api/rollout.ts";
import { needsAttention } from "../../diagnosis/diagnosis.ts";
import type { Outcome } from "../../kube/controller.ts";
import type { EventNote } from "../../kube/events.ts";
import { maxWarnings } from "./preflight.ts";
import { isHalted, isPaused, type NodePlans } from "./schedule.ts";
import { boundsOf, skippedNodes } from "./settings.ts";
import { stepOf } from "./steps.ts";

const { rolledOut } = rolloutConditions;
const maxListedNodes = 50;
const maxNodeMessageLength = 512;

function listedNodes(plans: NodePlans): RolloutNode[] {
  const buckets = ["Failed", "InFlight", "Blocked", "Leaving"] as const;
  return buckets
    .flatMap((bucket) => plans.first(bucket, maxListedNodes))
    .slice(0, maxListedNodes)
    .map(([name, { phase, since, message = "" }]) => ({
      name,
      phase: phase as RolloutNode["phase"],
      since: since ? timestamp(since) : undefined,
      message: truncate(message, maxNodeMessageLength),
    }));
}

/** The annotation is written whole, so the command repeats the nodes that are skipped already. */
function waysOn(rollout: NodeRollout, plans: NodePlans): string {
  const { name } = rollout.metadata;
  const skipped = [...skippedNodes(rollout), ...plans.first("Failed", 1).map(([node]) => node)];
  return (
    `To go on: mend the node, or change the template (nodeward rollout undo ${name}), or try again by deleting the ` +
    `node's ManifestWork, with its objects and any data in them, or give the node back as it is with: ` +
    `kubectl annotate noderollout ${name} --overwrite ${rolloutAnnotations.skipNodes}=${shellWord(skipped.join(","))}`
  );
}

function afterRestore({ metadata: { name } }: NodeRollout): string {
  return (
    "it has come from a backup, so no node begins. Restore its ManifestWorks too, name the nodes that have finished " +
    `since the backup in the annotation ${rolloutAnnotations.skipNodes}, and run: nodeward rollout resume ${name}`
  );
}

function obstacleOf(
  rollout: NodeRollout,
  plans: NodePlans,
  about: (phase: RolloutNode["phase"]) => string,
): [RolloutReason, string] {
  const { counts } = plans;
  const { failed, inFlight, waiting, total } = counts;
  if (isRestored(rollout)) return ["Restored", afterRestore(rollout)];
  if (rollout.spec.paused) return ["Paused", `to go on, run: nodeward rollout resume ${rollout.metadata.name}`];
  if (isHalted(rollout, counts)) {
    const allowed = boundsOf(rollout, total).failures;
    return [
      "Halted",
      `${failed} failed, and maxFailures allows ${allowed}. ${about("Failed")}. ${waysOn(rollout, plans)}`,
    ];
  }
  if (inFlight + waiting > plans.count("PoolPaused"))
    return ["Progressing", `${inFlight} in flight, ${waiting} waiting`];
  if (inFlight + waiting > 0)
    return ["PoolPaused", `${inFlight + waiting} wait until their NodePool is no longer paused`];
  if (failed > 0) return ["NodesFailed", `${failed} failed. ${about("Failed")}. ${waysOn(rollout, plans)}`];
  return ["NodesBlocked", `${counts.blocked} cannot be given the work. ${about("Blocked")}`];
}

function hadNodes({ status }: NodeRollout, counts = status?.counts): true | undefined {
  const hasAny = [counts, status?.counts].some((each) => each && each.total + each.skipped + each.leaving > 0);
  return status?.hadNodes || hasAny || undefined;
}

/** For a rollout whose pool has taken all its works away. */
export function withoutNodes(rollout: NodeRollout): Outcome<NodeRollout>["status"] {
  return { counts: undefined, nodes: undefined, hadNodes: hadNodes(rollout) };
}

function lossOf({ spec: { poolName } }: NodeRollout, leaving: number): string {
  const state = leaving > 0 ? `${leaving} have yet to give up the work, and ` : "";
  const selectors = poolName ? `its selector, that of NodePool ${poolName},` : "its selector";
  return (
    `it has lost all its nodes; ${state}what holds data stays. ` +
    `Check ${selectors} and the nodes' labels, or delete the rollout if it has served its purpose`
  );
}

function tallyOf(plans: NodePlans): string {
  const { total, succeeded, skipped, leaving, outdated = 0 } = plans.counts;
  const names = plans.first("Outdated", 3).map(([name]) => name);
  const notes = [
    outdated > 0 && `${outdated} with another revision than this: ${names.join(", ")}${outdated > 3 ? ", ..." : ""}`,
    skipped > 0 && `and ${skipped} skipped`,
    leaving > 0 && `and ${leaving} leaving`,
  ].filter(Boolean);
  return `${succeeded} of ${total} nodes are done${notes.length > 0 ? ` (${notes.join("; ")})` : ""}`;
}

function verdictOf(rollout: NodeRollout, plans: NodePlans, listed: readonly RolloutNode[]): Finding<RolloutReason> {
  const { total, succeeded, skipped, leaving } = plans.counts;
  const { once } = rollout.spec;
  const tally = tallyOf(plans);
  if (total + skipped === 0 && hadNodes(rollout, plans.counts)) {
    return rolledOut.make(false, "NoNodes", lossOf(rollout, leaving));
  }
  if (total + skipped === 0 && !isPaused(rollout)) {
    const message = once ? "no selected node was present at the start" : "no enrolled node is selected";
    return rolledOut.make(true, "NoNodes", message);
  }
  if (succeeded === total) {
    return rolledOut.make(true, "Complete", once ? `${tally}; under once, none runs it again` : tally);
  }
  const [reason, detail] = obstacleOf(rollout, plans, (phase) => {
    const first = listed.find((node) => node.phase === phase);
    return first ? `${first.name}: ${truncate(first.message, 300)}` : "See status.nodes";
  });
  return rolledOut.make(false, reason, `${tally}; ${detail}`);
}

/** Where the present template stands as a whole. */
export interface Standing {
  progress: Progress;
  revisions: readonly RolloutRevision[] | undefined;
}

function numberOf({ revisions }: Standing, template: string | undefined): number | undefined {
  return revisions?.find(({ digest }) => digest === template)?.revision;
}

function stepStatusOf(rollout: NodeRollout, plans: NodePlans, { progress }: Standing): StepStatus | undefined {
  const step = stepOf(rollout, progress, plans.counts.total);
  if (!step) return undefined;
  const { pausedAt = Number.NaN } = progress;
  const [began, resumesAt] = [pausedAt, pausedAt + step.pauseMs].map((at) =>
    Number.isFinite(at) ? timestamp(at) : undefined,
  );
  return { number: step.number, nodes: step.nodes, pausedAt: began, resumesAt };
}

/** For a rollout that is Progressing. */
function withStep(
  rollout: NodeRollout,
  plans: NodePlans,
  step: StepStatus,
  verdict: Finding<RolloutReason>,
): Finding<RolloutReason> {
  const named = `step ${step.number} of ${rollout.spec.strategy?.steps?.length}`;
  const [lapsed] = plans.first("Unwell", 1);
  if (!step.pausedAt) {
    const note = lapsed ? `, which waits until ${lapsed[0]} is healthy again` : "";
    return { ...verdict, message: `${verdict.message}; it is at ${named}${note}` };
  }
  const promote = `run: nodeward rollout promote ${rollout.metadata.name}`;
  const paused = `${tallyOf(plans)}; ${named} is paused`;
  return step.resumesAt
    ? rolledOut.make(false, "StepPaused", `${paused} until ${step.resumesAt}; to go on sooner, ${promote}`)
    : rolledOut.make(false, "AwaitingPromotion", `${paused} since ${step.pausedAt}; to go on, ${promote}`);
}

/** The verdict is about the good template, which the nodes are being given again. */
function withUndo(
  { metadata }: NodeRollout,
  standing: Standing,
  verdict: Finding<RolloutReason>,
): Finding<RolloutReason> {
  const { template, good, undone } = standing.progress;
  const [failed, back] = [
    `revision ${numberOf(standing, template)} failed (${undone})`,
    `revision ${numberOf(standing, good)}`,
  ];
  if (verdict.status === "True" || verdict.reason === "NoNodes") {
    const next = `change the template, or try it again with: nodeward rollout resume ${metadata.name}`;
    return rolledOut.make(false, "Undone", `${failed}, and the nodes that it had touched have ${back} again; ${next}`);
  }
  const reason = verdict.reason === "Progressing" ? "Undoing" : verdict.reason;
  return rolledOut.make(false, reason, `${failed}, so ${back} is being put back: ${verdict.message}`);
}

function withStanding(
  rollout: NodeRollout,
  plans: NodePlans,
  standing: Standing,
  verdict: Finding<RolloutReason>,
): Finding<RolloutReason> {
  const { good, undone } = standing.progress;
  if (undone !== undefined) return withUndo(rollout, standing, verdict);
  if (verdict.reason === "Halted" && rollout.spec.strategy?.onFailure === "Undo" && good === undefined) {
    return { ...verdict, message: `no revision has been good yet, so there is none to go back to; ${verdict.message}` };
  }
  const step = verdict.reason === "Progressing" && stepStatusOf(rollout, plans, standing);
  return step ? withStep(rollout, plans, step, verdict) : verdict;
}

/** Sets RolledOut, with an event if its reason changes. */
function saying(rollout: NodeRollout, verdict: Finding<RolloutReason>): Outcome<NodeRollout> {
  const { reason, message } = verdict;
  const isNews = rolledOut.find(rollout.status?.conditions)?.reason !== reason;
  const type = needsAttention("rollout", verdict) ? "Warning" : "Normal";
  return { conditions: [verdict], events: isNews ? [{ type, reason, message }] : [] };
}

/** For a rollout that can do nothing. The rest of its status stays what it was. */
export function stalled(rollout: NodeRollout, reason: RolloutReason, message: string): Outcome<NodeRollout> {
  return saying(rollout, rolledOut.make(false, reason, message));
}

function failureEvents({ status }: NodeRollout, listed: readonly RolloutNode[]): EventNote[] {
  const known = new Set(status?.nodes?.filter(({ phase }) => phase === "Failed").map(({ name }) => name));
  return listed
    .filter(({ name, phase }) => phase === "Failed" && !known.has(name))
    .slice(0, 5)
    .map(({ name, message }): EventNote => ({ type: "Warning", reason: "NodeFailed", message: `${name}: ${message}` }));
}

/** For the pass that decides on an undo. Its plans are still those of the template that has failed. */
export function undoBegun(rollout: NodeRollout, plans: NodePlans): Outcome<NodeRollout> {
  const message = `${plans.counts.failed} failed, so the last good template is being put back`;
  const { conditions, events = [] } = saying(rollout, rolledOut.make(false, "Undoing", message));
  return { conditions, events: [...failureEvents(rollout, listedNodes(plans)), ...events] };
}

/** `error` is that of a write which the hub is trying again. */
export function statusOf(
  rollout: NodeRollout,
  plans: NodePlans,
  standing: Standing,
  error?: string,
): Outcome<NodeRollout> {
  const listed = listedNodes(plans);
  const verdict = withStanding(rollout, plans, standing, verdictOf(rollout, plans, listed));
  const message = error
    ? `the hub keeps trying after an error: ${truncate(error, 300)}; ${verdict.message}`
    : verdict.message;
  const { conditions, events = [] } = saying(rollout, { ...verdict, message });
  return {
    status: {
      counts: plans.counts,
      step: stepStatusOf(rollout, plans, standing),
      lastGoodRevision: numberOf(standing, standing.progress.good),
      nodes: listed.length > 0 ? listed : undefined,
      hadNodes: hadNodes(rollout, plans.counts),
    },
    conditions,
    events: [...failureEvents(rollout, listed), ...events],
  };
}

/** Those in the status stand for as long as their revision, since a hub that restarts does not try finished nodes. */
export function warningsOf(
  { status }: NodeRollout,
  revision: number | undefined,
  found: Iterable<string>,
): { warnings?: string[]; events: EventNote[] } {
  const known = (status?.revision === revision && status?.warnings) || [];
  const all = [...new Set([...known, ...found])].slice(0, maxWarnings);
  const events = all.slice(known.length).map((message): EventNote => ({ type: "Warning", reason: "DryRun", message }));
  return { warnings: all.length > 0 ? all : undefined, events };
}
