import { z } from "zod";
import { withRules } from "./kind.ts";

const requirement = withRules(
  z.object({
    key: z.string().min(1).max(317).describe("The label's key."),
    operator: z.enum(["In", "NotIn", "Exists", "DoesNotExist"]).describe("How the label relates to the values."),
    values: z.array(z.string().max(253)).optional().describe("The values, for In and NotIn."),
  }),
  [
    "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "In and NotIn need values, and Exists and DoesNotExist take none",
  ],
);

export const labelSelector = z.object({
  matchLabels: z.record(z.string(), z.string()).optional().describe("Labels that must have exactly these values."),
  matchExpressions: z.array(requirement).max(64).optional().describe("Requirements that must all be met."),
});
