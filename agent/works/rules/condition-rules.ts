/**
 * This folder says what an object's state means: health.ts by built-in rules, feedback.ts by users' JSONPaths, and this
 * file by users' condition rules. Begin with `evaluateRules`. evaluator.ts runs CEL and jq in the process in child/.
 */

import { type ConditionStatus, type Finding, truncate } from "../../../api/conditions.ts";
import type { ConditionRule } from "../../../api/kinds/manifest-work.ts";
import type { AnyObject } from "../../../api/object.ts";
import {
  aggregatedCondition,
  isFromRule,
  manifestConditions,
  ruleCondition,
  workConditions,
} from "../../../api/reasons/works.ts";
import { messageOf } from "../../../kube/log.ts";
import { ExpressionError, naming, quoted } from "./evaluation.ts";
import type { Evaluator } from "./evaluator.ts";
import { groupKindOf, holds, textAt } from "./object-status.ts";

const reservedTypes = new Set(
  [workConditions.applied, workConditions.available, workConditions.deleting, manifestConditions.feedbackSynced].map(
    ({ type }) => type,
  ),
);
const subdomain = /^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/;
const typeName = /^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$/;

/** The pattern of Kubernetes' standard condition, which upstream's CRD enforces on the whole status. */
function isConditionType(type: string): boolean {
  const slash = type.indexOf("/");
  return (
    type.length <= 316 && typeName.test(type.slice(slash + 1)) && (slash < 0 || subdomain.test(type.slice(0, slash)))
  );
}

function typeProblem(type: string): string | undefined {
  if (reservedTypes.has(type) || type.startsWith("nodeward.dev/")) return `condition ${quoted(type)} is reserved`;
  return isConditionType(type) ? undefined : `condition ${quoted(type)} is not a valid condition type`;
}

/** A well-known rule that names no condition asks for all of them, and there is one. */
export function conditionOf({ type, condition }: ConditionRule): string {
  return type === "WellKnownConditions" && !condition ? "Complete" : condition;
}

/** What the rules say of an object that was not seen. */
export function unjudged(rules: readonly ConditionRule[]): Finding[] {
  const types = [...new Set(rules.map(conditionOf))].filter((type) => typeProblem(type) === undefined);
  return types.map((type) =>
    ruleCondition(type).make("Unknown", "ConditionRuleEvaluated", "the object is not there to be judged"),
  );
}

function wellKnownResult(type: string, object: AnyObject): boolean | undefined {
  if (type !== "Complete") return undefined;
  const kind = groupKindOf(object);
  if (kind === "Job.batch") return holds(object, "Complete") || holds(object, "Failed");
  return kind === "Pod" ? ["Succeeded", "Failed"].includes(textAt(object, "status", "phase")) : undefined;
}

/** One object's rules. After an expression has proved too costly, no further one is run. */
class RuleRun {
  readonly #evaluator: Evaluator;
  readonly #object: AnyObject;
  #spent = false;

  constructor(evaluator: Evaluator, object: AnyObject) {
    this.#evaluator = evaluator;
    this.#object = object;
  }

  async of(rule: ConditionRule): Promise<Finding | undefined> {
    const type = rule.condition;
    if (rule.type !== "CEL" && rule.type !== "WellKnownConditions") {
      return ruleCondition(type).make("Unknown", "ConditionRuleInvalid", `${quoted(rule.type)} is not a type of rule`);
    }
    try {
      const result = rule.type === "CEL" ? await this.#allHold(rule) : wellKnownResult(type, this.#object);
      if (result === undefined) return undefined;
      return ruleCondition(type).make(result, "ConditionRuleEvaluated", truncate(await this.#message(rule, result)));
    } catch (error) {
      this.#evaluator.signal.throwIfAborted();
      if (error instanceof ExpressionError)
        return ruleCondition(type).make(false, "ConditionRuleExpressionError", error.message);
      return ruleCondition(type).make("Unknown", "ConditionRuleInternalError", messageOf(error));
    }
  }

  async #allHold(rule: ConditionRule): Promise<boolean> {
    for (const expression of rule.celExpressions ?? []) {
      const evaluation = this.#spend(() => this.#evaluator.condition(expression, this.#object));
      if (!(await naming("expression", expression, evaluation))) return false;
    }
    return true;
  }

  /** A message that cannot be worked out does not change the result. */
  async #message(rule: ConditionRule, result: boolean): Promise<string> {
    const plain = rule.message || `Manifest is ${result ? "" : "not "}${rule.condition}`;
    const expression = rule.messageExpression;
    if (!expression) return plain;
    try {
      const evaluation = this.#spend(() => this.#evaluator.message(expression, this.#object, result));
      return (await naming("messageExpression", expression, evaluation)) || plain;
    } catch (error) {
      this.#evaluator.signal.throwIfAborted();
      return `${plain} (${messageOf(error)})`;
    }
  }

  async #spend<T>(evaluate: () => Promise<T>): Promise<T> {
    if (this.#spent) throw new ExpressionError("it was not run, because an earlier one for this object was too costly");
    try {
      return await evaluate();
    } catch (error) {
      this.#spent = error instanceof ExpressionError && error.reason === "TooCostly";
      throw error;
    }
  }
}

/** One condition for each rule that applies to the object. It rejects only when the evaluator's scope has ended. */
export async function evaluateRules(
  evaluator: Evaluator,
  rules: readonly ConditionRule[],
  object: AnyObject,
): Promise<Finding[]> {
  const run = new RuleRun(evaluator, object);
  const findings = new Map<string, Finding>();
  const refusals: string[] = [];
  for (const given of rules) {
    const rule = { ...given, condition: conditionOf(given) };
    const problem = typeProblem(rule.condition);
    if (problem) refusals.push(problem);
    const found = problem || findings.has(rule.condition) ? undefined : await run.of(rule);
    if (found) findings.set(found.type, found);
  }
  if (refusals.length === 0) return [...findings.values()];
  const message = truncate(refusals.join("; "));
  return [...findings.values(), manifestConditions.rulesValid.make(false, "ConditionRuleInvalid", message)];
}

function aggregate(type: string, findings: readonly Finding[]): Finding {
  const [first, last]: [ConditionStatus, ConditionStatus] =
    type === "Progressing" ? ["True", "False"] : ["False", "True"];
  const status = [first, "Unknown" as const].find((wanted) => findings.some((one) => one.status === wanted)) ?? last;
  const deciding = findings.filter((one) => one.status === status);
  const said = deciding[0]?.message ?? "";
  const message =
    findings.length === 1 ? said : `${status} for ${deciding.length} of ${findings.length} manifests: ${said}`;
  return aggregatedCondition(type).make(status, "ConditionRulesAggregated", truncate(message));
}

/** The work's conditions, from what `evaluateRules` gave for each manifest. Other conditions in the input are ignored. */
export function aggregateRules(perManifest: readonly (readonly Finding[])[]): Finding[] {
  const byType = new Map<string, Finding[]>();
  for (const found of perManifest.flat()) {
    if (isFromRule(found)) byType.set(found.type, [...(byType.get(found.type) ?? []), found]);
  }
  return [...byType].map(([type, findings]) => aggregate(type, findings));
}
