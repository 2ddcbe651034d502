import { z } from "zod";
import {
  ageColumn,
  conditionColumn,
  conditions,
  immutable,
  int32,
  int64,
  type KindSchema,
  time,
  withRules,
} from "../kind.ts";
import type { KubeObject } from "../object.ts";
import { objectName, withFixedPresence } from "./lvm-fields.ts";

const rate = withRules(
  z.union([
    z.int(),
    z
      .string()
      .max(24)
      .regex(/^[0-9]{1,12}(\.[0-9]{1,6})?(k|M|G|T|Ki|Mi|Gi|Ti)?$/),
  ]),
  [
    "type(self) == int ? self >= 65536 : (isQuantity(self) && !quantity(self).isLessThan(quantity('64Ki')))",
    "must be at least 64Ki; leave it out for no limit",
  ],
);

const fields = z.object({
  claimName: immutable(objectName).describe(
    "A claim in this namespace. The other local claims of its pods move with it.",
  ),
  toNode: immutable(objectName)
    .optional()
    .describe("The node to move to. By default the hub picks one that has the room, and that the pods can run on."),
  toGroup: immutable(objectName)
    .optional()
    .describe(
      "The LVMVolumeGroup to move the claim to, which may be on its own node. It overrides the class's choice.",
    ),
  bandwidthLimit: rate
    .optional()
    .describe("Bytes a second, such as 200Mi. It can be changed, and does not hold while the pods are stopped."),
});

const movedVolume = z.object({
  claimName: z.string().describe("The claim."),
  claimUID: z.string().describe("Its UID. A later claim of that name is another one."),
  source: z.string().describe("The LVMLogicalVolume that it had."),
  target: z.string().describe("The LVMLogicalVolume that it gets."),
  toGroup: z.string().describe("The target's LVMVolumeGroup."),
  sizeBytes: int64.describe("The volume's size."),
  totalBytes: int64.optional().describe("Its share of the move's totalBytes, once its node has said."),
  address: z.string().optional().describe("The host and port at which the target's agent takes the data."),
  contents: z
    .object({
      content: z.string().describe("What the volume has been used for."),
      check: z.string().describe("Whether a check of its filesystem is due."),
    })
    .optional()
    .describe("The source's tags, which the target gets once the two are seen to be equal."),
});

const failure = z.object({
  reason: z.string().describe("The reason that the condition Ready ends with."),
  message: z.string().describe("The cause, for people."),
});

const status = z.object({
  phase: z
    .enum(["Pending", "Copying", "Stopping", "Switching", "Cancelling", "Succeeded", "Failed"])
    .optional()
    .describe("The pods run until Stopping. The claims change their volumes in Switching."),
  progress: z.string().optional().describe("How much of the first copy is done, such as 42%."),
  copiedBytes: int64.optional().describe("How much of totalBytes is done."),
  totalBytes: int64.optional().describe("What the first copy has to read: of a thin volume, only what is allocated."),
  bytesPerSecond: int64.optional().describe("The recent rate, while data is being copied."),
  fromNode: z.string().optional().describe("The node that the claim was on."),
  toNode: z.string().optional().describe("The node that was chosen."),
  volumes: z.array(movedVolume).optional().describe("The claims that move together."),
  pods: z.array(z.string()).optional().describe("The pods that are evicted, and that a controller makes again."),
  snapshots: z.array(z.string()).optional().describe("The first 100 LVMLogicalVolumeSnapshots that stay behind."),
  attempt: int32.optional().describe("How often the pods have been stopped. A stop that cannot end is taken back."),
  startedAt: time.optional().describe("When the target was chosen."),
  stoppedAt: time.optional().describe("When the source was last closed to new mounts, just before the eviction."),
  completedAt: time.optional().describe("When it succeeded or failed."),
  downtime: z.string().optional().describe("The time from stoppedAt until the claims could be mounted again."),
  failure: failure.optional().describe("Why the move is being undone, or was."),
  conditions,
});

export type VolumeMoveSpec = z.input<typeof fields>;
export type VolumeMoveStatus = z.input<typeof status>;
export type MovedVolume = z.input<typeof movedVolume>;
export type MovePhase = NonNullable<VolumeMoveStatus["phase"]>;

export interface VolumeMove extends KubeObject {
  spec: VolumeMoveSpec;
  status?: VolumeMoveStatus;
}

export const volumeMoveKind: KindSchema = {
  description: "Moves a claim's volume to another node or group, once. Deleting it before the switch cancels it.",
  spec: withFixedPresence(fields, "toNode", "toGroup").describe("What is to move, and where to."),
  status: status.describe("How far the move has come."),
  columns: [
    { name: "Claim", type: "string", jsonPath: ".spec.claimName" },
    { name: "From", type: "string", jsonPath: ".status.fromNode" },
    { name: "To", type: "string", jsonPath: ".status.toNode" },
    { name: "Phase", type: "string", jsonPath: ".status.phase" },
    conditionColumn("Reason", "Ready", "reason"),
    { name: "Progress", type: "string", jsonPath: ".status.progress" },
    { name: "Downtime", type: "string", jsonPath: ".status.downtime" },
    ageColumn,
    { ...conditionColumn("Message", "Ready", "message"), priority: 1 },
  ],
};
