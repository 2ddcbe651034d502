import { z } from "zod";
import { ageColumn, type KindSchema, time } from "../kind.ts";
import type { KubeObject } from "../object.ts";

const spec = z.object({
  hubHash: z.string().describe("The hex SHA-256 of the id of the hub that the work came from."),
  agentID: z.string().optional().describe("The agent that keeps this record. No other evicts or finalizes it."),
  manifestWorkName: z.string().describe("The work's name."),
});

const appliedResource = z.object({
  group: z.string().optional().describe("The API group."),
  version: z.string().describe("The API version."),
  resource: z.string().describe("The plural resource name."),
  namespace: z.string().optional().describe("The object's namespace."),
  name: z.string().describe("The object's name."),
  uid: z.string().optional().describe("The object's UID."),
});

const status = z.object({
  appliedResources: z.array(appliedResource).optional().describe("The work's objects that exist."),
  evictionStartTime: time.optional().describe("Since when the work has been missing from the hub."),
});

export type AppliedResource = z.input<typeof appliedResource>;

export interface AppliedManifestWork extends KubeObject {
  spec: z.input<typeof spec>;
  status?: z.input<typeof status>;
}

export const appliedManifestWorkKind: KindSchema = {
  description: "An agent's record of one work. It owns the objects that the work made.",
  spec: spec.describe("Which work, hub and agent the record belongs to."),
  status: status.describe("The inventory and the eviction clock."),
  columns: [
    { name: "Agent", type: "string", jsonPath: ".spec.agentID" },
    { name: "Work", type: "string", jsonPath: ".spec.manifestWorkName" },
    { name: "Missing", type: "date", jsonPath: ".status.evictionStartTime" },
    ageColumn,
  ],
};
