import { type ConditionType, condition, deliveredWith, deliveryConditions } from "./reasons.ts";

const ruleReasons = [
  "ConditionRuleEvaluated",
  "ConditionRuleInvalid",
  "ConditionRuleExpressionError",
  "ConditionRuleInternalError",
] as const;

export type RuleReason = (typeof ruleReasons)[number];

/** What a user's condition rule says of one manifest. The type is the user's to choose; the reasons are not. */
export function ruleCondition(type: string): ConditionType<RuleReason> {
  return condition(type, ruleReasons);
}

/** What the rules of one type say of a whole work. */
export function aggregatedCondition(type: string): ConditionType<"ConditionRulesAggregated"> {
  return condition(type, ["ConditionRulesAggregated"]);
}

/** Whether a condition, of a work or of a manifest, comes from a user's rule. */
export function isFromRule({ reason }: { reason: string }): boolean {
  return manifestConditions.complete.declares(reason) || workConditions.complete.declares(reason);
}

/** Of a ManifestWork. */
export const workConditions = {
  delivered: deliveredWith(["Paused", "WaitingForDependency", "DependencyCycle", "NotLabelled", "NodeNotEnrolled"]),
  guarded: deliveryConditions.guarded,
  applied: condition("Applied", [
    "AppliedManifestWorkComplete",
    "AppliedManifestWorkFailed",
    "NotObserved",
    "WorksOff",
  ]),
  available: condition("Available", ["ResourcesAvailable", "ResourcesNotAvailable", "ResourcesStatusUnknown"]),
  healthy: condition("nodeward.dev/Healthy", ["Healthy", "Progressing", "Failed", "NotObserved", "Paused"]),
  /** Present, and False, only while objects that left the spec are still there. */
  pruned: condition("nodeward.dev/Pruned", ["Pruning"]),
  deleting: condition("Deleting", ["WorkDeleting", "WorksOff"]),
  complete: aggregatedCondition("Complete"),
  rulesValid: aggregatedCondition("nodeward.dev/ConditionRulesValid"),
};

/** Of one manifest, in a ManifestWork's `status.resourceStatus`. */
export const manifestConditions = {
  applied: condition("Applied", [
    "AppliedManifestComplete",
    "AppliedManifestFailed",
    "ApplyConflict",
    "AppliedManifestSSAIgnoreFieldError",
    "NotObserved",
  ]),
  available: condition("Available", [
    "ResourceAvailable",
    "ResourceNotAvailable",
    "FetchingResourceFailed",
    "IncompleteResourceMeta",
  ]),
  feedbackSynced: condition("StatusFeedbackSynced", [
    "StatusFeedbackSynced",
    "NoStatusFeedbackSynced",
    "StatusFeedbackSyncFailed",
  ]),
  complete: ruleCondition("Complete"),
  /** Present, and False, only while a rule asks for a type that is the agent's own. */
  rulesValid: condition("nodeward.dev/ConditionRulesValid", ["ConditionRuleInvalid"]),
};
