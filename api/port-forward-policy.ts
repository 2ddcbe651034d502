import type { AnyObject } from "./object.ts";
import { enforcedPolicy } from "./policy.ts";

/**
 * The commands reach the hub by a port-forward, and RBAC cannot tie that right to pods whose names change. One to an
 * agent would lead to its node's own loopback, so it is kept for those who could run a pod there anyway.
 */
export function portForwardPolicy(namespace: string): AnyObject[] {
  const mayRunPods = `authorizer.group('').resource('pods').namespace('${namespace}').check('create').allowed()`;
  return enforcedPolicy("port-forward.nodeward.dev", {
    failurePolicy: "Fail",
    matchConstraints: {
      resourceRules: [
        { apiGroups: [""], apiVersions: ["*"], resources: ["pods/portforward"], operations: ["CONNECT"] },
      ],
    },
    matchConditions: [{ name: "beside-the-hub", expression: `request.namespace == '${namespace}'` }],
    validations: [
      {
        expression: `request.name.startsWith('nodeward-hub-') || ${mayRunPods}`,
        reason: "Forbidden",
        message: "in this namespace you may forward ports only to the hub's pods",
      },
    ],
  });
}
