/** How each object of a fleet stands, in a level and a word. */

import type { Condition } from "../api/conditions.ts";
import { isDeleting, objectKey } from "../api/object.ts";
import { manifestConditions } from "../api/reasons/works.ts";
import type { Claim } from "../kube/volume-kinds.ts";
import type { Agent, Eviction, Maintenance, Node, Volume } from "../proto/generated/status.ts";
import type { Level, Standing } from "../proto/page.ts";
import { severityOf, type Trouble, type TroubleReason, troublesOf } from "./diagnosis.ts";
import { isRetired } from "./nodes.ts";
import type { Problem } from "./problems.ts";
import type { JudgedKind } from "./rules.ts";

export const worstFirst: readonly Level[] = ["error", "warning", "unknown", "busy", "ok"];

export function standingOfProblem({ severity, reason, message }: Problem): Standing {
  return { level: severity, state: reason, note: message };
}

export function standingOfTrouble(trouble: Trouble, nowMs: number): Standing {
  return { level: severityOf(trouble, nowMs) ?? "busy", state: trouble.reason, note: trouble.message };
}

/** `problems` come worst first. */
function firstBy(problems: readonly Problem[], keyOf: (problem: Problem) => string): Map<string, Problem> {
  return new Map(problems.toReversed().map((problem) => [keyOf(problem), problem]));
}

interface NodeFacts {
  agent: Agent;
  node: Node | undefined;
  request: Maintenance | undefined;
  /** Whether all that can be amiss on a node could be read. */
  isSeen: boolean;
}

function ownStateOf({ agent, node, request }: NodeFacts): string | undefined {
  if (isRetired(agent)) return "Retired";
  if (agent.desiredState === "Delete") return "Retiring";
  if (request) return request.phase === "Ready" ? "In maintenance" : request.phase;
  return node?.unschedulable ? "Cordoned" : undefined;
}

const absent: readonly string[] = ["NodeNotReady", "NodeDeleted", "Disconnected"] satisfies TroubleReason[];
const volumeUnknown: Standing = { level: "unknown", state: "Partly unknown", note: "its volume cannot be read" };

function standingByPhase(claim: Claim): Standing | undefined {
  if (isDeleting(claim)) return { level: "busy", state: "Deleting", note: "" };
  const { phase = "Pending" } = claim.status ?? {};
  return phase === "Bound" ? undefined : { level: phase === "Lost" ? "error" : "busy", state: phase, note: "" };
}

type Conditions = readonly Partial<Condition>[];

export class Standings {
  readonly #byObject: Map<string, Problem>;
  readonly #byNode: Map<string, Problem>;
  readonly #away: Map<string, Problem>;
  readonly #nowMs: number;

  constructor(problems: readonly Problem[], nowMs: number) {
    this.#byObject = firstBy(problems, ({ object }) => object);
    this.#byNode = firstBy(problems, ({ node }) => node);
    const absences = problems.filter(({ kind, reason }) => kind === "node" && absent.includes(reason));
    this.#away = firstBy(absences, ({ node }) => node);
    this.#nowMs = nowMs;
  }

  /** A trouble that is no problem of its own, such as one that its node's absence stands for, still shows on it. */
  of(kind: JudgedKind, key: string, conditions: Conditions | undefined, whenWell: string): Standing {
    const problem = this.#byObject.get(`${kind}/${key}`);
    if (problem) return standingOfProblem(problem);
    const all = troublesOf(kind, conditions).map((trouble) => standingOfTrouble(trouble, this.#nowMs));
    return worstOf(all) ?? { level: "ok", state: whenWell, note: "" };
  }

  /** A claim stands no better than its volume, nor than a volume whose node is away. */
  ofClaim(claim: Claim, volume: Volume | undefined, isVolumeKnown: boolean): Standing {
    const { phase = "Pending", conditions } = claim.status ?? {};
    const own = this.of("claim", objectKey(claim.metadata), conditions, phase);
    const away = this.#away.get(volume?.node ?? "");
    const behind = [
      volume && this.of("volume", volume.name, volume.conditions, phase),
      away && standingOfProblem(away),
    ];
    const all = [own, ...behind, standingByPhase(claim), isVolumeKnown ? undefined : volumeUnknown];
    return worstOf(all.filter((each) => each !== undefined)) ?? own;
  }

  /** A node stands as the worst of all that is on it. */
  ofNode(facts: NodeFacts): Standing {
    const problem = this.#byNode.get(facts.agent.name);
    const state = ownStateOf(facts);
    // Its warnings most likely follow from that state.
    if (problem) return { ...standingOfProblem(problem), ...(state && problem.severity === "warning" && { state }) };
    if (!facts.isSeen) return { level: "unknown", state: "Partly unknown", note: "not all that is on it can be read" };
    return state
      ? { level: "busy", state, note: facts.request?.reason ?? "" }
      : { level: "ok", state: "Healthy", note: "" };
  }
}

/** Of those that are equally bad, the first. */
export function worstOf<T extends Pick<Standing, "level">>(all: readonly T[]): T | undefined {
  const rankOf = ({ level }: T): number => worstFirst.indexOf(level);
  return all.reduce<T | undefined>((worst, each) => (worst && rankOf(worst) <= rankOf(each) ? worst : each), undefined);
}

/** Of one object of a work. */
export function standingOfManifest(conditions: readonly Condition[] | undefined): Standing {
  const said = [manifestConditions.applied, manifestConditions.available].map((type) => type.find(conditions));
  const amiss = said.find((each) => each && each.status !== "True");
  if (amiss) return { level: amiss.status === "False" ? "error" : "unknown", state: amiss.reason, note: amiss.message };
  return said.every(Boolean)
    ? { level: "ok", state: "Available", note: "" }
    : { level: "busy", state: "Pending", note: "" };
}

const rolloutPhases: Record<string, Level> = { Failed: "error", Blocked: "warning", Succeeded: "ok" };

/** Of one node of a rollout. */
export function levelOfPhase(phase: string): Level {
  return rolloutPhases[phase] ?? "busy";
}

export function standingOfEviction({ held, deletesObjects, reason, message: note }: Eviction): Standing {
  if (held) return { level: "warning", state: "Held by the brake", note };
  return deletesObjects ? { level: "error", state: reason, note } : { level: "busy", state: "Record only", note };
}
