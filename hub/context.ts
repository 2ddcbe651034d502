import type { KubeClient } from "../kube/client.ts";
import type { Scope } from "../kube/scope.ts";
import { type Listings, SharedInformers } from "../kube/shared-informers.ts";
import { Inventory } from "./inventory/inventory.ts";
import { MaintenanceLimits } from "./maintenance-limits.ts";
import { NodeStatusParts } from "./node-status-parts.ts";
import { Fleet } from "./streams/fleet.ts";
import { kindsSwitchedOff, type Switches } from "./switches.ts";

/** What every feature of the hub is given. A hub that leads again gets a new one. */
export interface HubContext {
  /** Ends with this hub's leadership. */
  scope: Scope;
  client: KubeClient;
  informers: SharedInformers;
  inventory: Inventory;
  fleet: Fleet;
  nodeStatus: NodeStatusParts;
  maintenanceLimits: MaintenanceLimits;
  switches: Switches;
  /** The hub's own namespace. */
  namespace: string;
  hubHash: string;
}

export function createContext(
  given: Pick<HubContext, "scope" | "client" | "switches" | "namespace" | "hubHash">,
  listings?: Listings,
): HubContext {
  const { scope, client, switches } = given;
  const informers = new SharedInformers(scope, client, kindsSwitchedOff(switches), listings);
  return {
    ...given,
    informers,
    inventory: new Inventory(informers, switches),
    fleet: new Fleet(scope),
    nodeStatus: new NodeStatusParts(scope.log),
    maintenanceLimits: new MaintenanceLimits(scope.log),
  };
}
