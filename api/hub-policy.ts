import type { AnyObject } from "./object.ts";
import { enforcedPolicy } from "./policy.ts";
import { rights } from "./rights.ts";

/** RBAC has no verb for a dry run. This narrows the hub's right to create pods and Jobs to that. */
export function hubPolicy(namespace: string, account: string): AnyObject[] {
  const resourceRules = rights.hubInWorkNamespace.map(({ apiGroups, resources }) => ({
    apiGroups,
    apiVersions: ["*"],
    resources,
    operations: ["CREATE"],
  }));
  const user = `system:serviceaccount:${namespace}:${account}`;
  return enforcedPolicy("hub-dry-runs.nodeward.dev", {
    failurePolicy: "Fail",
    matchConstraints: { resourceRules },
    matchConditions: [{ name: "by-the-hub", expression: `request.userInfo.username == '${user}'` }],
    validations: [
      { expression: "request.dryRun", reason: "Forbidden", message: "the hub may create this only as a dry run" },
    ],
  });
}
