import { z } from "zod";
import { ageColumn, conditionColumn, conditions, int32, type KindSchema, withRules } from "../kind.ts";
import type { KubeObject } from "../object.ts";
import { maintenanceConfigConditions } from "../reasons/nodes.ts";

/** A number of nodes, or a percentage of them. */
export const nodeCount = withRules(z.union([z.int(), z.string().max(16)]), [
  "type(self) == int ? self >= 0 : self.matches('^(100|[0-9]{1,2})%$')",
  "must be a number of nodes, like 2, or a percentage up to 100%",
]);

const spec = z.object({
  maxParallelOperations: nodeCount
    .default(1)
    .describe("How many nodes may be under maintenance at once. A percentage is rounded up. 0 admits none."),
  maxUnavailable: nodeCount
    .optional()
    .describe(
      "How many nodes may be under maintenance, cordoned or not Ready. A percentage is rounded down. 0 pauses.",
    ),
  logLevel: z
    .enum(["debug", "info", "error"])
    .optional()
    .describe("The least level of the hub's log lines about maintenance. By default, the hub's own."),
  maxNodeMaintenanceTimeSeconds: int32
    .min(0)
    .default(3600)
    .describe("A request is deleted this long after it became Ready, unless it has failed or is exempt."),
});

export type MaintenanceOperatorConfigSpec = z.input<typeof spec>;

const status = z.object({ conditions });

export interface MaintenanceOperatorConfig extends KubeObject {
  spec?: MaintenanceOperatorConfigSpec;
  status?: z.input<typeof status>;
}

export const maintenanceOperatorConfigKind: KindSchema = {
  description: "The cluster's budget for maintenance. Only the one named default in the hub's namespace counts.",
  spec: spec.optional().describe("The budget."),
  status: status.describe("Whether the hub uses it."),
  columns: [
    { name: "Parallel", type: "string", jsonPath: ".spec.maxParallelOperations" },
    { name: "Unavailable", type: "string", jsonPath: ".spec.maxUnavailable" },
    conditionColumn("In-Effect", maintenanceConfigConditions.inEffect.type),
    ageColumn,
  ],
};
