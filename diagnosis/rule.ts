import { type ConditionType, deliveryConditions } from "../api/reasons/reasons.ts";

/** What the rules are written with. */

/** A `wait` should pass by itself, and soon. What is `intended` was asked for, or may rightly take any time. */
export type Grade = "error" | "warning" | "wait" | "intended";

export const gravestFirst: readonly Grade[] = ["error", "warning", "wait", "intended"];

/** The names that a fix may use. */
export interface Subject {
  name: string;
  namespace?: string | undefined;
  /** That of a claim's volume. */
  node?: string | undefined;
  /** The LVMVolumeGroup of a volume or a device. */
  group?: string | undefined;
  /** As NAMESPACE/NAME: the claim that has a volume. */
  claim?: string | undefined;
  /** Of a BackupStore. */
  location?: { endpoint: string; bucket: string; prefix?: string } | undefined;
}

/** `well` comes only with the status that is well. A `summary` repeats another condition of the same object. */
type Grades<Reason> = { [Each in Grade | "well" | "summary"]?: readonly Reason[] };

interface Remarks<Reason extends string> {
  /** For a reason whose message does not say what to do. */
  fixes?: { [Each in Reason]?: (subject: Subject) => string | undefined };
  /** These are troubles although the status is well. */
  despiteStatus?: readonly Reason[];
}

export interface Rule extends Grades<string>, Remarks<string> {
  type: string;
  wellStatus: "True" | "False";
}

type Unjudged<Reason, Given> = Exclude<Reason, Extract<Given[keyof Given], readonly unknown[]>[number]>;

export function rule<Reason extends string, const Given extends Grades<Reason>>(
  { type }: ConditionType<Reason, string>,
  wellStatus: Rule["wellStatus"],
  grades: Given & ([Unjudged<Reason, Given>] extends [never] ? unknown : { unjudged: Unjudged<Reason, Given> }),
  remarks: Remarks<NoInfer<Reason>> = {},
): Rule {
  return { type, wellStatus, ...grades, ...remarks };
}

/** A cause comes before what follows from it. A condition that is only `informative` never is a trouble. */
export type RulesFor<Conditions> = Record<keyof Conditions, Rule | "informative">;

/** Of every kind that the hub sends to agents. */
export const outdated = ["AgentOutdated"] as const;
export const undeliverable = ["AgentDisconnected", "NodeRetired", "LimitReached"] as const;
export const guarded = rule(deliveryConditions.guarded, "True", { warning: ["FinalizerRemoved"] });
