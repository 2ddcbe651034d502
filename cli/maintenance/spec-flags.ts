import type { NodeMaintenanceSpec } from "../../api/kinds/node-maintenance.ts";

export interface SpecFlags {
  requestor: string;
  drain: boolean;
  force?: boolean;
  deleteEmptydirData?: boolean;
  podSelector?: string;
  resource?: string[];
  waitForPods?: string;
}

export interface WaitFlags {
  wait?: boolean;
  /** In milliseconds. */
  timeout?: number;
}

export interface StartFlags extends SpecFlags, WaitFlags {
  namespace: string;
  expireAfter?: string;
}

export interface FinishFlags extends WaitFlags {
  requestor?: string;
  force?: boolean;
}

export function specOf(nodeName: string, flags: SpecFlags): NodeMaintenanceSpec {
  const { force, deleteEmptydirData: deleteEmptyDir, podSelector, resource, waitForPods } = flags;
  const podEvictionFilters = resource?.map((byResourceNameRegex) => ({ byResourceNameRegex }));
  const drainSpec = { force, deleteEmptyDir, podSelector, podEvictionFilters };
  if (!flags.drain && Object.values(drainSpec).some((value) => value !== undefined)) {
    throw new Error("--no-drain does not go with --force, --delete-emptydir-data, --pod-selector or --resource");
  }
  return {
    nodeName,
    requestorID: flags.requestor,
    drainSpec: flags.drain ? drainSpec : undefined,
    waitForPodCompletion: waitForPods === undefined ? undefined : { podSelector: waitForPods },
  };
}
