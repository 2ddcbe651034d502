import { z } from "zod";
import { ageColumn, conditionColumn, conditions, int32, type KindSchema, keyedBy, withRules } from "../kind.ts";
import { labelSelector } from "../label-selector-schema.ts";
import type { KubeObject } from "../object.ts";
import { poolConditions } from "../reasons/nodes.ts";
import { observedGeneration } from "./lvm-fields.ts";
import { thinPool } from "./lvm-volume-group.ts";
import { nodeCount } from "./maintenance-operator-config.ts";

const labelName = "[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?";
export const labelKey = `'^([a-z0-9.-]+/)?${labelName}$'`;
const labelValue = z
  .string()
  .max(63)
  .regex(new RegExp(`^(${labelName})?$`));

/** A selector that names an impossible label would silently select nothing, or everything. */
export const selector = withRules(
  labelSelector.extend({
    matchLabels: z
      .record(z.string(), labelValue)
      .meta({ maxProperties: 64 })
      .optional()
      .describe("Labels that must have exactly these values."),
  }),
  [
    `!has(self.matchLabels) || self.matchLabels.all(key, key.matches(${labelKey}))`,
    "matchLabels has a key that no label can have",
  ],
  [
    `!has(self.matchExpressions) || self.matchExpressions.all(each, each.key.matches(${labelKey}))`,
    "matchExpressions has a key that no label can have",
  ],
);

const maintenance = z.object({
  maxParallelOperations: nodeCount
    .optional()
    .describe("How many members may be under maintenance at once. A percentage is rounded up. 0 admits none."),
  maxUnavailable: nodeCount
    .optional()
    .describe("How many members may be under maintenance, cordoned or not Ready. A percentage is rounded down."),
});

const layoutPool = thinPool.extend({
  raid: z
    .enum(["raid1"])
    .optional()
    .describe("Makes the pool as a mirror on two disks. A percentage in size is then the space that both legs take."),
});

const volumeGroup = z.object({
  name: z
    .string()
    .max(63)
    .regex(/^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/)
    .describe("The group's name in LVM, and the value of its label nodeward.dev/volume-group."),
  blockDeviceSelector: selector.describe("The member's BlockDevices that the group takes. Empty selects all."),
  thinPools: keyedBy("name", z.array(layoutPool).max(64)).optional().describe("Thin pools to keep in the group."),
});

const spec = z.object({
  nodeSelector: selector.describe("The Nodes that belong to the pool. Empty selects all."),
  paused: z.boolean().optional().describe("Stops the pool's layout and rollouts, and admits no more maintenance."),
  maintenance: maintenance
    .optional()
    .describe("A limit on the members. The cluster's budget, by default one node at a time, applies as well."),
  volumeGroups: keyedBy("name", z.array(volumeGroup).max(16))
    .optional()
    .describe("The LVMVolumeGroups of each member. A disk that several entries select goes to the first."),
});

const conflict = z.object({
  node: z.string().describe("The node."),
  pools: z.array(z.string()).describe("The pools that select it, ten at most."),
  staysIn: z.string().optional().describe("The pool that it is in. Absent for the default pool."),
});

const status = z.object({
  nodes: int32.optional().describe("How many members the pool has."),
  readyNodes: int32.optional().describe("The members whose Node is Ready."),
  conflictingNodes: int32.optional().describe("The nodes that both this pool and another select."),
  conflicts: z.array(conflict).optional().describe("The first 20 of those nodes."),
  volumeGroups: int32.optional().describe("How many LVMVolumeGroups the members should have."),
  readyVolumeGroups: int32.optional().describe("Those of them that are Ready and as the layout says."),
  observedGeneration,
  conditions,
});

export type NodePoolSpec = z.input<typeof spec>;
export type NodePoolStatus = z.input<typeof status>;
export type LayoutEntry = z.input<typeof volumeGroup>;

export interface NodePool extends KubeObject {
  spec: NodePoolSpec;
  status?: NodePoolStatus;
}

export const nodePoolKind: KindSchema = {
  description: "A slice of the nodes, with its own controllers, maintenance limit and disk layout.",
  spec: spec.describe("Which nodes belong to the pool, and what they get."),
  status: status.describe("What the hub sees of the pool."),
  columns: [
    conditionColumn(poolConditions.running.type),
    conditionColumn("Reason", poolConditions.running.type, "reason"),
    { name: "Nodes", type: "integer", jsonPath: ".status.nodes" },
    { name: "Ready", type: "integer", jsonPath: ".status.readyNodes" },
    { name: "Conflicts", type: "integer", jsonPath: ".status.conflictingNodes" },
    conditionColumn("Groups", poolConditions.volumeGroups.type, "reason"),
    conditionColumn("Maintenance", poolConditions.maintenance.type, "reason"),
    ageColumn,
  ],
};
