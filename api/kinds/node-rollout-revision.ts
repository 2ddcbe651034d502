import { z } from "zod";
import { ageColumn, int64, type KindSchema, time } from "../kind.ts";
import type { KubeObject } from "../object.ts";
import type { RolloutTemplate } from "./node-rollout.ts";

const spec = z.object({
  revision: int64.describe("Its number."),
  firstRevision: int64.describe("The number that this template had first. It is lower after an undo."),
  creationTime: time.describe("When it became the present one."),
  template: z.looseObject({}).describe("The rollout's template, with any Secrets in it."),
});

export interface NodeRolloutRevision extends KubeObject {
  spec: Omit<z.input<typeof spec>, "template"> & { template: RolloutTemplate };
}

export const nodeRolloutRevisionKind: KindSchema = {
  description: "A template that a NodeRollout has had. The hub writes it, and nodeward rollout undo reads it.",
  spec: spec.describe("The template, and its place in the history."),
  statusSubresource: false,
  columns: [
    { name: "Rollout", type: "string", jsonPath: ".metadata.labels.nodeward\\.dev/rollout" },
    { name: "Revision", type: "integer", jsonPath: ".spec.revision" },
    ageColumn,
  ],
};
