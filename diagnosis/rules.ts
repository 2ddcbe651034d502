/**
 * The kinds that are judged. Each file of api/reasons/ has a `rules-*.ts` here, which says how grave each reason of each
 * condition is, and what mends it. A reason that is left out does not compile.
 */

import type { backupConditions, backupPolicyConditions, storeConditions } from "../api/reasons/backups.ts";
import type { moveConditions } from "../api/reasons/moves.ts";
import type { maintenanceConditions, nodeConditions, poolConditions, rolloutConditions } from "../api/reasons/nodes.ts";
import type { policyConditions, requestPolicyConditions } from "../api/reasons/policies.ts";
import type { claimConditions, deviceConditions, groupConditions, volumeConditions } from "../api/reasons/storage.ts";
import type { workConditions } from "../api/reasons/works.ts";
import type { Rule } from "./rule.ts";
import { backup, backuppolicy, store } from "./rules-backups.ts";
import { move } from "./rules-moves.ts";
import { maintenance, node, pool, rollout } from "./rules-nodes.ts";
import { maintenancePolicyRules } from "./rules-policies.ts";
import { claim, device, group, volume } from "./rules-storage.ts";
import { work } from "./rules-works.ts";

/** A kind comes before those whose troubles it can cause. */
const byKind = {
  node,
  device,
  group,
  volume,
  snapshot: volume,
  claim,
  move,
  work,
  maintenancepolicy: maintenancePolicyRules,
  maintenance,
  pool,
  rollout,
  store,
  backuppolicy,
  backup,
};

type ReasonsOf<Conditions> = Conditions extends Record<string, { reasons: readonly (infer Reason)[] }> ? Reason : never;

export type DeclaredReason = ReasonsOf<
  | typeof nodeConditions
  | typeof deviceConditions
  | typeof groupConditions
  | typeof volumeConditions
  | typeof claimConditions
  | typeof moveConditions
  | typeof workConditions
  | typeof maintenanceConditions
  | typeof requestPolicyConditions
  | typeof policyConditions
  | typeof poolConditions
  | typeof rolloutConditions
  | typeof storeConditions
  | typeof backupPolicyConditions
  | typeof backupConditions
>;

export type JudgedKind = keyof typeof byKind;

export const judgedKinds = Object.keys(byKind) as JudgedKind[];

const rules = new Map(
  judgedKinds.map((kind) => [
    kind,
    Object.values<Rule | "informative">(byKind[kind]).filter((each) => each !== "informative"),
  ]),
);

export function rulesOf(kind: JudgedKind): readonly Rule[] {
  return rules.get(kind) ?? [];
}
