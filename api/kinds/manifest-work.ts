import { z } from "zod";
import { ageColumn, conditionColumn, conditions, int32, int64, type KindSchema, keyedBy, withRules } from "../kind.ts";
import { limits } from "../limits.ts";
import type { KubeObject } from "../object.ts";
import { workConditions } from "../reasons/works.ts";

const resourceIdentifier = z.object({
  group: z.string().optional().describe("The API group; empty for the core group."),
  resource: z.string().describe("The plural, lower-case resource name, such as deployments."),
  namespace: z.string().optional().describe("The object's namespace; empty for a cluster-scoped kind."),
  name: z.string().describe("The object's name."),
});

const deleteOption = z.object({
  propagationPolicy: z
    .enum(["Foreground", "Orphan", "SelectivelyOrphan"])
    .default("Foreground")
    .describe("Foreground deletes the objects, Orphan keeps all, SelectivelyOrphan keeps those the rules name."),
  selectivelyOrphans: z
    .object({ orphaningRules: z.array(resourceIdentifier).optional().describe("The objects to keep, by exact name.") })
    .optional()
    .describe("What SelectivelyOrphan keeps."),
  ttlSecondsAfterFinished: int64.min(0).optional().describe("Delete the work this long after it became Complete."),
});

const subdomain = z
  .string()
  .min(1)
  .max(253)
  .regex(/^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/);

const executor = z.object({
  subject: z
    .object({
      type: z.enum(["ServiceAccount"]).describe("The kind of subject."),
      serviceAccount: z
        .object({ namespace: subdomain.describe("Its namespace."), name: subdomain.describe("Its name.") })
        .describe("The service account."),
    })
    .optional()
    .describe("Whose rights are checked."),
});

const ignoreField = z.object({
  condition: z
    .enum(["OnSpokePresent", "OnSpokeChange"])
    .default("OnSpokePresent")
    .meta({ description: "OnSpokePresent keeps the live value always; OnSpokeChange, until the manifest changes." }),
  jsonPaths: z.array(z.string()).optional().describe("Fields, in kubectl's JSONPath without braces."),
  jsonPointers: z.array(z.string()).optional().describe("Fields, as RFC 6901 pointers."),
  jqPathExpressions: z.array(z.string()).optional().describe("Fields, as jq path expressions."),
});

const updateStrategy = z.object({
  type: z
    .enum(["Update", "CreateOnly", "ServerSideApply", "ReadOnly"])
    .default("Update")
    .describe("How the object is kept in step with its manifest."),
  serverSideApply: z
    .object({
      force: z.boolean().optional().describe("Take over fields that another manager owns."),
      fieldManager: z
        .string()
        .regex(/^work-agent/)
        .default("work-agent")
        .describe("Must start with work-agent."),
      ignoreFields: keyedBy("condition", z.array(ignoreField))
        .optional()
        .describe("Fields that keep their live values."),
    })
    .optional()
    .describe("Options of the ServerSideApply strategy."),
});

const feedbackPath = z.object({
  name: z.string().describe("The name under which the value is reported."),
  path: z.string().describe("kubectl's JSONPath without braces, from the object's root."),
  version: z.string().optional().describe("The API version that the path was written for."),
});

const feedbackRule = z.object({
  type: z.enum(["WellKnownStatus", "JSONPaths"]).describe("Where the values come from."),
  jsonPaths: keyedBy("name", z.array(feedbackPath)).optional().describe("The values that JSONPaths reports."),
});

const conditionRule = withRules(
  z.object({
    condition: z.string().max(316).describe("The type of the condition to set."),
    type: z.enum(["WellKnownConditions", "CEL"]).describe("How it is decided."),
    celExpressions: z.array(z.string()).optional().describe("CEL over `object`; all must be true."),
    message: z.string().optional().describe("The condition's message."),
    messageExpression: z.string().optional().describe("CEL over `object` and `result` that gives the message."),
  }),
  ["self.type != 'CEL' || self.condition != ''", "a CEL rule needs a condition"],
);

const manifestConfig = z.object({
  resourceIdentifier: resourceIdentifier.describe("The objects this is for. Name and namespace may hold *."),
  updateStrategy: updateStrategy.optional().describe("How they are updated. The default is Update."),
  feedbackRules: z.array(feedbackRule).optional().describe("Values to copy into the work's status."),
  feedbackScrapeType: z.enum(["Poll", "Watch"]).default("Poll").describe("With either, values follow a watch."),
  conditionRules: keyedBy("condition", z.array(conditionRule)).optional().describe("Conditions to derive."),
});

const manifest = z.looseObject({}).meta({ "x-kubernetes-embedded-resource": true });

export const workSpec = z.object({
  workload: z
    .object({ manifests: z.array(manifest).max(limits.manifestsPerWork).optional().describe("Whole objects.") })
    .optional()
    .describe("The objects to apply."),
  deleteOption: deleteOption.optional().describe("What happens to objects that the work lets go."),
  executor: executor.optional().describe("An identity that must be allowed to write each object."),
  manifestConfigs: z.array(manifestConfig).optional().describe("Options for single objects. The first match wins."),
});

const resourceMeta = z.object({
  ordinal: int32.describe("The manifest's position in the spec."),
  group: z.string().optional().describe("The API group."),
  version: z.string().optional().describe("The API version."),
  kind: z.string().optional().describe("The kind."),
  resource: z.string().optional().describe("The resource; empty when the cluster does not serve the kind."),
  name: z.string().optional().describe("The object's name."),
  namespace: z.string().optional().describe("The object's namespace."),
});

const feedbackValue = z.object({
  name: z.string().describe("The name that the rule gave."),
  fieldValue: z
    .object({
      type: z.enum(["Integer", "String", "Boolean", "JsonRaw"]).describe("Which of the other fields is set."),
      integer: int64.optional().describe("An integer value."),
      string: z.string().optional().describe("A string value."),
      boolean: z.boolean().optional().describe("A boolean value."),
      jsonRaw: z.string().max(1024).optional().describe("Any other value, as JSON."),
    })
    .describe("The value."),
});

const manifestStatus = z.object({
  resourceMeta: resourceMeta.describe("Which object this is about."),
  conditions,
  statusFeedback: z
    .object({ values: keyedBy("name", z.array(feedbackValue)).optional().describe("The values found.") })
    .optional()
    .describe("What the feedback rules read."),
});

const status = z.object({
  conditions,
  resourceStatus: z
    .object({ manifests: z.array(manifestStatus).optional().describe("One entry per manifest, in spec order.") })
    .optional()
    .describe("The state of each object."),
});

export type ResourceIdentifier = z.input<typeof resourceIdentifier>;
export type DeleteOption = z.input<typeof deleteOption>;
export type Executor = z.input<typeof executor>;
export type IgnoreField = z.input<typeof ignoreField>;
export type FeedbackRule = z.input<typeof feedbackRule>;
export type ConditionRule = z.input<typeof conditionRule>;
export type ManifestConfig = z.input<typeof manifestConfig>;
export type ResourceMeta = z.input<typeof resourceMeta>;
export type FeedbackValue = z.input<typeof feedbackValue>;
export type ManifestStatus = z.input<typeof manifestStatus>;

export interface ManifestWork extends KubeObject {
  spec: z.input<typeof workSpec>;
  status?: z.input<typeof status>;
}

export const manifestWorkKind: KindSchema = {
  description: "Objects to apply for one node. The work's namespace is that node's work namespace.",
  spec: workSpec.describe("What to apply, and how."),
  status: status.describe("What the node's agent saw."),
  columns: [
    conditionColumn("Applied"),
    conditionColumn("Available"),
    conditionColumn("Healthy", workConditions.healthy.type),
    ageColumn,
  ],
};
