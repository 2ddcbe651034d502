import { condition } from "./reasons.ts";

/** Why a policy lets no request in, however much room there is. */
const closures = ["OutsideWindow", "Frozen", "Held", "QueryFailed", "InvalidSpec"] as const;

export type ClosureReason = (typeof closures)[number];

/** Of a MaintenancePolicy. */
export const policyConditions = {
  /** True with `NoNodes` too. */
  ready: condition("Ready", ["InEffect", "NoNodes", "InvalidSpec", "MaintenanceOff"]),
  open: condition("Open", ["Open", ...closures]),
  /** Present only with `spec.reboot`. True with the first two. */
  reboots: condition("RebootsProgressing", ["NoneNeeded", "Rebooting", "FileSurvived", "CannotReboot", "Stopped"]),
};

/** Of a NodeMaintenance. */
export const requestPolicyConditions = {
  /** Present once a policy has kept the request waiting, or has been passed by an urgent one. */
  permitted: condition("nodeward.dev/Permitted", ["Permitted", "Urgent", ...closures]),
  /** Present once the node is drained for a reboot. */
  rebooted: condition("nodeward.dev/Rebooted", ["Rebooted", "NotNeeded", "Waiting", "Rebooting", "NotReturned"]),
};
