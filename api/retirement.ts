import type { NodeAgent } from "./kinds/node-agent.ts";
import { labelValueFor } from "./names.ts";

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

export const retirementConditions = {
  /** Present while `desiredState` is Delete. */
  retired: "Retired",
  /** Present, and True, while there is no Node. */
  nodeDeleted: "NodeDeleted",
} as const;

/** Reasons of `Retired` for a Delete that may have been meant for another machine, and is not acted on. */
export const doubtReasons = { changed: "MachineChanged", unknown: "MachineUnknown" } as const;

/** Whether nothing new may be placed on the node: it is being retired, or has been. */
export function isRetiring(agent: NodeAgent | undefined): boolean {
  return agent?.spec?.desiredState === "Delete";
}

/** The name of a retirement's NodeMaintenance, in the hub's namespace. */
export function drainRequestNameFor(node: string): string {
  return `${labelValueFor(node)}.${retirementRequestor}`;
}
