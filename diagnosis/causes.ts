import { nodeConditions } from "../api/reasons/nodes.ts";
import type { ReasonOf } from "../api/reasons/reasons.ts";
import type { claimConditions } from "../api/reasons/storage.ts";
import { workConditions } from "../api/reasons/works.ts";
import { aspects, awaitsAgent, type Trouble } from "./diagnosis.ts";
import { gravestFirst } from "./rule.ts";

/** An object, and those behind it that are in trouble or lead to one that is. */
export interface Link {
  /** KIND/NAME or KIND/NAMESPACE/NAME, or `hub`. */
  object: string;
  /** Of a volume, as NAMESPACE/NAME. */
  claim?: string;
  state: string;
  troubles: Trouble[];
  details: string[];
  because: Link[];
}

export interface Cause extends Trouble, Pick<Link, "object" | "claim"> {}

/** What is behind a node can explain these. Its other troubles, such as an eviction, are causes of their own. */
const absences = [aspects.kubelet, aspects.schedulable, aspects.enrolled, nodeConditions.connected.type];
/** These only repeat what is amiss with the object's node or, for a pod, its claims. */
const echoes: string[] = [
  "AgentDisconnected",
  "NodeRetired",
  "NodeNotEnrolled",
  "NotLabelled",
  "Unschedulable",
] satisfies (ReasonOf<typeof workConditions.delivered> | "Unschedulable")[];
/** An error of these kinds was met on the node, so the node's absence since then does not explain it. */
const seenOnNode = ["work", "volume", "snapshot", "group", "device", "pod"];
/** Nothing that a work leads to can keep its spec from being sent or applied, other than by a wait or an echo. */
const worksOwn = [workConditions.applied.type, workConditions.delivered.type];

/** A claim's volume may be in any state, and its pod would still not get it. */
const claimsOwn: string[] = ["NodeGone", "WrongNode", "VolumesApart"] satisfies ReasonOf<
  typeof claimConditions.podBlocked
>[];

function rankOf({ grade }: Pick<Cause, "grade">): number {
  return gravestFirst.indexOf(grade);
}

function kindOf({ object }: Link): string {
  return object.split("/", 1)[0] ?? "";
}

/** Whether all that it tells is that a node or the hub is away, and that things wait. */
function isMereAbsence(link: Link): boolean {
  const { object, troubles, because } = link;
  if (object === "hub") return true;
  if (kindOf(link) === "node") return troubles.every(({ type = "" }) => absences.includes(type));
  return troubles.every((trouble) => trouble.grade === "wait" || awaitsAgent(trouble)) && because.every(isMereAbsence);
}

/** Whether it would stay although all that is behind its object were mended. */
function isOwn(kind: string, { type = "", reason }: Trouble): boolean {
  return type === aspects.container || (kind === "claim" && claimsOwn.includes(reason));
}

/** Whether what is behind the link can account for this trouble of it. */
function isExplained(link: Link, trouble: Trouble): boolean {
  const { type = "", grade, reason } = trouble;
  const kind = kindOf(link);
  if (link.because.length === 0 || isOwn(kind, trouble)) return false;
  if (kind === "node") return absences.includes(type);
  if (grade !== "error" || echoes.includes(reason) || !seenOnNode.includes(kind)) return true;
  return !(kind === "work" && worksOwn.includes(type)) && !link.because.every(isMereAbsence);
}

/** Where the chains end, and each error on the way that their ends do not explain. The gravest come first. */
export function causesOf(links: readonly Link[]): Cause[] {
  const causes = links.flatMap((link): Cause[] => {
    const { object, claim, troubles, because } = link;
    const unexplained = troubles.filter((trouble) => !isExplained(link, trouble));
    const [gravest] = unexplained.sort((left, right) => rankOf(left) - rankOf(right));
    return [...causesOf(because), ...(gravest ? [{ object, ...(claim && { claim }), ...gravest }] : [])];
  });
  return [...new Map(causes.map((cause) => [cause.object, cause])).values()].sort(
    (left, right) => rankOf(left) - rankOf(right),
  );
}

export function hasError({ troubles, because }: Link): boolean {
  return troubles.some(({ grade }) => grade === "error") || because.some(hasError);
}
