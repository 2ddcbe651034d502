import { z } from "zod";
import { ageColumn, conditionColumn, conditions, int32, int64, type KindSchema, time } from "../kind.ts";
import type { KubeObject } from "../object.ts";
import { drainSpec } from "./node-maintenance.ts";

const spec = z.object({
  desiredState: z
    .enum(["Create", "Delete"])
    .default("Create")
    .describe("Create keeps the node enrolled. Delete retires it."),
  volumePolicy: z
    .enum(["Retain", "Move", "Delete"])
    .default("Retain")
    .describe(
      "Whether a retirement keeps the node's volumes, first moves its claims to other nodes, or destroys them.",
    ),
  force: z
    .boolean()
    .optional()
    .describe("While the agent is disconnected, retire the node without it. No data is destroyed."),
  drainSpec: drainSpec
    .optional()
    .describe("How a retirement drains the node. By default it also evicts bare pods and those with an emptyDir."),
  skipDrain: z.boolean().optional().describe("Retire the node with no NodeMaintenance, and so within no budget."),
});

const retirement = z.object({
  step: z
    .enum(["MovingVolumes", "Draining", "WithdrawingWorks", "RemovingVolumes", "Acknowledging", "Revoking", "Done"])
    .describe("How far it has come. The condition Retired says what the step waits for."),
  since: time.describe("When the step began."),
  ending: z
    .enum(["Acknowledged", "Forced"])
    .optional()
    .describe("How it ended. From then on the agent is sent nothing."),
});

const leftover = z.object({
  kind: z
    .enum(["Volume", "VolumeGroup", "Record", "Object"])
    .describe("A Record is an AppliedManifestWork. An Object is one of a work's that holds data."),
  resource: z.string().optional().describe("An Object's resource, such as statefulsets.apps."),
  name: z.string().describe("GROUP/VOLUME or GROUP in LVM, or the name of the record or object."),
  madeFor: z.string().describe("The object that it was made for."),
  claim: z.string().optional().describe("The namespace/name of a volume's claim."),
});

const eviction = z.object({
  record: z.string().describe("The AppliedManifestWork that will be deleted."),
  work: z.string().describe("The name of the work it was made for."),
  reason: z
    .enum(["WorkMissing", "HubChanged"])
    .describe("WorkMissing, or HubChanged when the hub has the work under a new record."),
  startTime: time.describe("When the clock started."),
  deadline: time.describe("When the grace period ends."),
  deletesObjects: z.boolean().describe("Whether the eviction deletes objects, or only the record."),
  held: z.boolean().describe("Whether the brake holds it."),
  message: z.string().describe("What the eviction waits for."),
});

const evictionCounts = z.object({
  pending: int32.describe("Records whose eviction clock runs."),
  missing: int32.describe("Those of them whose work the hub does not have."),
  deletingObjects: int32.describe("Those of them whose eviction deletes objects."),
  held: int32.describe("Those of them that the brake holds."),
  latestHeldStart: time.optional().describe("As the confirm-evictions annotation, this releases all that are held."),
});

const recentEvictions = z.object({
  time: time.describe("When the last of them was permitted. An entry spans one hour of the clock."),
  latestStart: time.describe("The latest start among them. A confirmation of that time covers them."),
  count: int32.describe("How many deleted objects."),
});

const filesystem = z.object({
  source: z.string().describe("The device or other source."),
  mountPoint: z.string().describe("Where it is mounted."),
  sizeBytes: int64.describe("Its size."),
});

const orphan = z.object({
  volumeGroup: z.string().describe("The group's name in LVM."),
  name: z.string().describe("The volume's name in LVM."),
  uuid: z.string().describe("The volume's UUID."),
  size: z.string().describe("The volume's size."),
  ownerKind: z.string().describe("LVMLogicalVolume or LVMLogicalVolumeSnapshot."),
  ownerName: z.string().describe("The object that it was made for."),
  claim: z.string().optional().describe("The namespace/name of the claim that it was made for."),
  thinPool: z.string().optional().describe("The thin pool that it is in."),
  state: z
    .enum(["Incomplete", "Fenced"])
    .optional()
    .describe(
      "Incomplete if it was never filled, and then it is no claim's data. Fenced if a move or a restore closed it.",
    ),
});

const status = z.object({
  observedState: z
    .enum(["Created", "Deleting", "Deleted"])
    .optional()
    .describe("Created once the agent has enrolled, and Deleted once it has acknowledged its retirement."),
  retirement: retirement.optional().describe("The progress of a retirement."),
  leftovers: z.array(leftover).optional().describe("The first 100 things that a retirement left behind."),
  leftoverCount: int32.optional().describe("How many such things there are."),
  gracePeriod: z
    .string()
    .optional()
    .describe("The agent's eviction grace period, which also holds for a deleted Node."),
  machine: z
    .string()
    .optional()
    .describe("The annotation nodeward.dev/machine, which the hub puts back from here if it is lost."),
  agentID: z.string().optional().describe("The id that the agent writes on its records."),
  hubHash: z.string().optional().describe("The hex SHA-256 of the hub's id."),
  version: z.string().optional().describe("The agent's release."),
  workNamespace: z.string().optional().describe("ManifestWorks in this namespace go to the node."),
  pool: z.string().optional().describe("The node's NodePool. Absent for the default pool."),
  evictions: z.array(eviction).optional().describe("The 50 pending evictions that are due first."),
  evictionCounts: evictionCounts.optional().describe("Counts over all pending evictions."),
  recentEvictions: z
    .array(recentEvictions)
    .optional()
    .describe("Past evictions, which count towards the brake for a day."),
  filesystems: z.array(filesystem).optional().describe("Mounted filesystems. StatusService also has their use."),
  orphans: z.array(orphan).optional().describe("The first 100 volumes that have our tag and no object. They are kept."),
  orphanCount: int32.optional().describe("How many such volumes there are."),
  conditions,
});

export type NodeAgentStatus = z.input<typeof status>;
export type NodeAgentSpec = z.input<typeof spec>;
export type Retirement = z.input<typeof retirement>;
export type Leftover = z.input<typeof leftover>;
export type RecentEvictions = z.input<typeof recentEvictions>;
export type PendingEviction = z.input<typeof eviction>;

export interface NodeAgent extends KubeObject {
  spec?: NodeAgentSpec;
  status?: NodeAgentStatus;
}

export const nodeAgentKind: KindSchema = {
  description:
    "The enrolment, health and retirement of one node. The hub makes it when the node's agent first connects.",
  spec: spec.optional().describe("What the node should be."),
  status: status.describe("What the hub knows of the node."),
  columns: [
    conditionColumn("Connected"),
    { name: "Work-Namespace", type: "string", jsonPath: ".status.workNamespace" },
    { name: "Evictions", type: "integer", jsonPath: ".status.evictionCounts.pending" },
    { name: "Version", type: "string", jsonPath: ".status.version" },
    ageColumn,
    { name: "State", type: "string", jsonPath: ".status.observedState" },
    conditionColumn("Retirement", "Retired", "reason"),
    conditionColumn("Node-Deleted", "NodeDeleted", "reason"),
    { ...conditionColumn("Message", "Retired", "message"), priority: 1 },
  ],
};
