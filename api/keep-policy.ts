import { keepLabel } from "./install-names.ts";
import type { AnyObject } from "./object.ts";
import { enforcedPolicy } from "./policy.ts";

export const keepPolicyName = "keep.nodeward.dev";

/** `kubectl delete -f` has no way to leave some objects out, so admission refuses those that hold the users' specs. */
export function keepPolicy(): AnyObject[] {
  const deleting = (group: string, resource: string): object => ({
    apiGroups: [group],
    apiVersions: ["*"],
    resources: [resource],
    operations: ["DELETE"],
  });
  return enforcedPolicy(keepPolicyName, {
    failurePolicy: "Fail",
    matchConstraints: {
      resourceRules: [deleting("apiextensions.k8s.io", "customresourcedefinitions"), deleting("", "namespaces")],
      objectSelector: { matchLabels: { [keepLabel]: "true" } },
    },
    validations: [
      {
        expression: "false",
        reason: "Forbidden",
        message: `kept, so that a reinstall finds what it holds: run nodeward uninstall, or remove the label ${keepLabel}`,
      },
    ],
  });
}
