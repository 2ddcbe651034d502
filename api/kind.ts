import { z } from "zod";
import type { KubeObject, Resource } from "./object.ts";

/**
 * A kind is defined once, as zod schemas: its TypeScript type is inferred from them and its CRD is rendered from
 * them. The hub and the agent import definitions with `import type` only, so neither pays for zod.
 */
export interface KindSchema {
  description: string;
  shortNames?: string[];
  spec?: z.ZodType;
  status?: z.ZodType;
  /** Default true. */
  statusSubresource?: boolean;
  /** Paths that a field selector may name. */
  selectableFields?: string[];
  columns: PrinterColumn[];
}

export interface KindDefinition extends KindSchema {
  resource: Resource<KubeObject>;
}

export interface PrinterColumn {
  name: string;
  type: "string" | "integer" | "boolean" | "date";
  jsonPath: string;
  /** 1 shows the column only with `-o wide`. */
  priority?: 1;
}

export const ageColumn: PrinterColumn = { name: "Age", type: "date", jsonPath: ".metadata.creationTimestamp" };

export function conditionColumn(name: string, type: string = name, part: string = "status"): PrinterColumn {
  return { name, type: "string", jsonPath: `.status.conditions[?(@.type=="${type}")].${part}` };
}

/** Adds CEL rules that the API server checks, each as `[rule, message]`. */
export function withRules<T extends z.ZodType>(schema: T, ...rules: [string, string][]): T {
  return schema.meta({
    ...schema.meta(),
    "x-kubernetes-validations": rules.map(([rule, message]) => ({ rule, message })),
  });
}

export function immutable<T extends z.ZodType>(schema: T): T {
  return withRules(schema, ["self == oldSelf", "cannot be changed"]);
}

/** A list whose entries are unique by `key`, and are merged by it under server-side apply. */
export function keyedBy<T extends z.ZodType>(key: string, list: T): T {
  return list.meta({ ...list.meta(), "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key] });
}

export const time = z.string().meta({ format: "date-time" });
export const int32 = z.int().meta({ format: "int32" });
export const int64 = z.int().meta({ format: "int64" });

const condition = z.object({
  type: z.string().max(316).describe("What the condition is about."),
  status: z.enum(["True", "False", "Unknown"]).describe("Whether it holds."),
  reason: z.string().min(1).max(1024).describe("The cause, as one word for programs."),
  message: z.string().max(32768).describe("The cause, for people."),
  lastTransitionTime: time.describe("When the status last changed."),
  observedGeneration: int64.optional().describe("The generation of the spec that this describes."),
});

export const conditions = keyedBy("type", z.array(condition)).optional().describe("The latest observations.");
