import { workConditions } from "../api/reasons/works.ts";
import { guarded, outdated, type RulesFor, rule, undeliverable } from "./rule.ts";

export const work: RulesFor<typeof workConditions> = {
  delivered: rule(workConditions.delivered, "True", {
    intended: ["Paused"],
    wait: ["WaitingForDependency"],
    warning: outdated,
    error: [...undeliverable, "DependencyCycle", "NotLabelled", "NodeNotEnrolled"],
  }),
  deleting: rule(workConditions.deleting, "False", { wait: ["WorkDeleting", "WorksOff"] }),
  applied: rule(workConditions.applied, "True", {
    well: ["AppliedManifestWorkComplete"],
    error: ["AppliedManifestWorkFailed", "NotObserved", "WorksOff"],
  }),
  available: rule(workConditions.available, "True", {
    well: ["ResourcesAvailable"],
    error: ["ResourcesNotAvailable", "ResourcesStatusUnknown"],
  }),
  healthy: rule(workConditions.healthy, "True", {
    well: ["Healthy"],
    intended: ["Paused"],
    wait: ["Progressing"],
    error: ["Failed", "NotObserved"],
  }),
  pruned: rule(workConditions.pruned, "True", { wait: ["Pruning"] }),
  rulesValid: rule(workConditions.rulesValid, "True", { warning: ["ConditionRulesAggregated"] }),
  complete: "informative",
  guarded,
};
