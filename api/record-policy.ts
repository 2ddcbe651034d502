import { labels } from "./names.ts";
import type { AnyObject } from "./object.ts";
import { enforcedPolicy, ruleFor } from "./policy.ts";
import { appliedManifestWorks } from "./resources.ts";

/** In the foreground, the garbage collector deletes what refers to a record without waiting for our finalizer. */
export function recordPolicy(): AnyObject[] {
  return enforcedPolicy("appliedmanifestworks.nodeward.dev", {
    failurePolicy: "Fail",
    matchConstraints: {
      resourceRules: [ruleFor(appliedManifestWorks, "DELETE")],
      objectSelector: { matchExpressions: [{ key: labels.node, operator: "Exists" }] },
    },
    validations: [
      {
        expression: "dyn(request).?options.?propagationPolicy.orValue('') != 'Foreground'",
        message:
          "deleting a record in the foreground would delete its objects: leave out --cascade or, to destroy them and their data, delete the ManifestWork instead",
      },
    ],
  });
}
