import type { NodeAgent } from "./kinds/node-agent.ts";
import type { DrainSpec } from "./kinds/node-maintenance.ts";
import { labelValueFor } from "./names.ts";
import { nodeConditions } from "./reasons/nodes.ts";

/** What the hub and the command line agree on about retirement. All of it is stored in clusters. */

export const retirementRequestor = "retirement.nodeward.dev";

export const retirementAnnotations = {
  /**
   * On a NodeAgent: the Node's UID and the machine's id, with a slash between. It stands still during a retirement.
   * A restore keeps only this and `kubectl replace` only the status, so `status.machine` says the same.
   */
  machine: "nodeward.dev/machine",
  /** On a NodeAgent: "true" if `nodeward retire` set the spec, so that no manifest will set it again. */
  byCommand: "nodeward.dev/retired-by-command",
  /** On a Node: a copy of its retirement, from which a deleted NodeAgent is made again. */
  copy: "nodeward.dev/retirement",
} as const;

/** The node is leaving, so a bare pod or an emptyDir is lost either way. */
export const defaultRetirementDrain: DrainSpec = { force: true, deleteEmptyDir: true, timeoutSeconds: 300 };

/** As a merge patch, it cancels a retirement and leaves nothing of it for the next one to inherit. */
export const enrolledSpec = {
  desiredState: "Create",
  volumePolicy: "Retain",
  force: null,
  skipDrain: null,
  drainSpec: null,
};

/** Whether the hub does not act on the Delete, as it may have been meant for another machine. */
export function isDoubted({ status }: NodeAgent): boolean {
  const reason = nodeConditions.retired.find(status?.conditions)?.reason;
  return reason === "MachineChanged" || reason === "MachineUnknown";
}

/** Whether nothing new may be placed on the node: it is being retired, or has been. */
export function isRetiring(agent: NodeAgent | undefined): boolean {
  return agent?.spec?.desiredState === "Delete";
}

/** The name of a retirement's NodeMaintenance, in the hub's namespace. */
export function drainRequestNameFor(node: string): string {
  return `${labelValueFor(node)}.${retirementRequestor}`;
}
