import { maintenanceConditions, nodeConditions, poolConditions, rolloutConditions } from "../api/reasons/nodes.ts";
import type { requestPolicyConditions } from "../api/reasons/policies.ts";
import { type RulesFor, rule } from "./rule.ts";
import { requestPolicyRules } from "./rules-policies.ts";

/** Without --force, a retirement would wait for the very agent that is gone. */
export function giveUp(node: string): string {
  return `if the machine is gone for good, run: nodeward retire ${node} --force`;
}

export const node: RulesFor<typeof nodeConditions> = {
  nodeDeleted: rule(nodeConditions.nodeDeleted, "False", {
    warning: ["GracePeriod", "GracePeriodOff", "RemovingRecords", "ListsLeftovers"],
    error: ["HoldsVolumes", "NeverSeen", "ManyNodesMissing"],
  }),
  connected: rule(
    nodeConditions.connected,
    "True",
    { well: ["Connected"], error: ["Disconnected", "Revoked"] },
    {
      fixes: {
        Disconnected: ({ name }) => `start the agent; ${giveUp(name)}`,
      },
    },
  ),
  apiAccessible: rule(nodeConditions.apiAccessible, "True", { error: ["Unauthorized", "Forbidden", "Unreachable"] }),
  evictionsHeld: rule(nodeConditions.evictionsHeld, "False", { well: ["NoneHeld"], error: ["BrakeEngaged"] }),
  storageReady: rule(
    nodeConditions.storageReady,
    "True",
    { well: ["Ready", "NoDeviceMapper"], warning: ["PartlyRead"], error: ["LVMNotFound", "ScanFailed"] },
    { despiteStatus: ["PartlyRead"] },
  ),
  workNamespaceReady: rule(nodeConditions.workNamespaceReady, "True", {
    well: ["Ready"],
    wait: ["Terminating"],
    error: ["Absent", "NotLabelled"],
  }),
  retired: rule(nodeConditions.retired, "True", {
    well: ["Acknowledged", "Forced"],
    intended: ["MovingVolumes"],
    wait: [
      "Draining",
      "WithdrawingWorks",
      "RemovingVolumes",
      "Acknowledging",
      "Revoking",
      "Forcing",
      "OrphansUnknown",
      "AgentDisconnected",
    ],
    error: ["CannotMove", "VolumesInUse", "MachineChanged", "MachineUnknown", "StepFailed"],
  }),
  filesystemsKnown: rule(nodeConditions.filesystemsKnown, "True", { well: ["Probed"], warning: ["NotProbed"] }),
  dataKept: rule(nodeConditions.dataKept, "False", { warning: ["OutlivedWork"] }),
};

export const pool: RulesFor<typeof poolConditions> = {
  running: rule(poolConditions.running, "True", {
    well: ["Running", "Paused"],
    wait: ["Starting", "Restarting", "Deleting", "Stopped"],
    error: ["StartFailed", "Crashed"],
  }),
  volumeGroups: rule(poolConditions.volumeGroups, "True", {
    well: ["Ready"],
    intended: ["Paused"],
    wait: ["Pending", "NotEnrolled"],
    error: ["NotReady", "WriteFailed", "NameTaken", "SelectorsOverlap", "StorageOff"],
  }),
  conflict: rule(poolConditions.conflict, "False", { well: ["NoConflict"], warning: ["SeveralPoolsMatch"] }),
  maintenance: rule(poolConditions.maintenance, "True", {
    well: ["Reachable"],
    intended: ["Paused"],
    wait: ["Pending"],
    warning: ["AdmitsNothing", "CappedByCluster", "MaintenanceOff"],
  }),
};

export const rollout: RulesFor<typeof rolloutConditions> = {
  rolledOut: rule(rolloutConditions.rolledOut, "True", {
    well: ["Complete"],
    intended: ["Progressing", "Paused", "PoolPaused", "StepPaused", "AwaitingPromotion"],
    wait: ["Deleting", "Undoing"],
    error: [
      "Undone",
      "NoNodes",
      "Restored",
      "Halted",
      "NodesFailed",
      "NodesBlocked",
      "InvalidTemplate",
      "PoolNotFound",
      "PoolDeleting",
      "RollLost",
      "WorksOff",
      "MaintenanceUnavailable",
      "Retrying",
    ],
  }),
};

export const maintenance: RulesFor<typeof maintenanceConditions & typeof requestPolicyConditions> = {
  ...requestPolicyRules,
  requestorFailed: rule(maintenanceConditions.requestorFailed, "False", {
    well: ["RolloutGoesOn", "RebootDone"],
    error: ["RolloutFailed", "RebootFailed", "Restored"],
  }),
  released: rule(maintenanceConditions.released, "True", {
    well: ["Released"],
    intended: ["Shared"],
    wait: ["RequestorFailed", "NodeUnhealthy", "AwaitingAgent"],
  }),
  ready: rule(maintenanceConditions.ready, "True", {
    well: ["Ready"],
    intended: ["Pending", "WaitForPodCompletion"],
    wait: ["Scheduled", "Cordon", "Draining", "RequestorFailed"],
  }),
  pinnedPods: "informative",
  returnedPods: "informative",
  degradedMirrors: "informative",
};
