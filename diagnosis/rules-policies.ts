import { policyConditions, requestPolicyConditions } from "../api/reasons/policies.ts";
import { type RulesFor, rule } from "./rule.ts";

export const maintenancePolicyRules: RulesFor<typeof policyConditions> = {
  ready: rule(
    policyConditions.ready,
    "True",
    { well: ["InEffect"], warning: ["NoNodes"], error: ["InvalidSpec", "MaintenanceOff"] },
    { despiteStatus: ["NoNodes"] },
  ),
  open: rule(policyConditions.open, "True", {
    well: ["Open"],
    intended: ["OutsideWindow", "Frozen", "Held"],
    warning: ["QueryFailed"],
    summary: ["InvalidSpec"],
  }),
  reboots: rule(policyConditions.reboots, "True", {
    well: ["NoneNeeded", "Rebooting"],
    warning: ["FileSurvived", "CannotReboot"],
    error: ["Stopped"],
  }),
};

/** Of a NodeMaintenance. Its `Ready` condition repeats why a policy keeps it waiting. */
export const requestPolicyRules: RulesFor<typeof requestPolicyConditions> = {
  permitted: rule(requestPolicyConditions.permitted, "True", {
    well: ["Permitted", "Urgent"],
    summary: ["OutsideWindow", "Frozen", "Held"],
    warning: ["QueryFailed"],
    error: ["InvalidSpec"],
  }),
  rebooted: rule(requestPolicyConditions.rebooted, "True", {
    well: ["Rebooted"],
    summary: ["NotNeeded"],
    intended: ["Rebooting"],
    wait: ["Waiting"],
    error: ["NotReturned"],
  }),
};
