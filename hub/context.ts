import type { KubeClient } from "../kube/client.ts";
import type { Scope } from "../kube/scope.ts";
import type { SharedInformers } from "../kube/shared-informers.ts";
import type { MaintenanceLimits } from "./maintenance-limits.ts";
import type { NodeStatusParts } from "./node-status-parts.ts";
import type { Fleet } from "./streams/fleet.ts";

/** What every feature of the hub is given. */
export interface HubContext {
  scope: Scope;
  client: KubeClient;
  informers: SharedInformers;
  fleet: Fleet;
  nodeStatus: NodeStatusParts;
  maintenanceLimits: MaintenanceLimits;
  /** The hub's own namespace. */
  namespace: string;
  hubHash: string;
}
