import type { BackupPolicy } from "../../api/kinds/backup-policy.ts";
import { backupConditions, backupPolicyConditions, storeConditions } from "../../api/reasons/backups.ts";
import { backupPolicies, backupStores } from "../../api/resources.ts";
import { countBy, type Metric, type Sample } from "../../kube/meter.ts";
import type { HubContext } from "../context.ts";
import { type BackupIndex, claimKeyOfBackup } from "./backup-index.ts";
import { hasLastFailed } from "./policy-plan.ts";
import { isDamaged } from "./upkeep.ts";

function policyState({ status }: BackupPolicy): string | undefined {
  const reason = backupPolicyConditions.ready.find(status?.conditions)?.reason;
  if (reason === "Scheduled") return "Ready";
  return reason && (reason === "Suspended" ? reason : "NotReady");
}

export function startBackupMetrics({ scope, informers, inventory }: HubContext, index: BackupIndex): void {
  const [stores, policies] = [informers.of(backupStores), informers.of(backupPolicies)];
  /** An unsynced cache gives no sample, since a count of 0 would be a claim. */
  function gauge(name: string, help: string, read: () => Sample[]): void {
    const metric: Metric = { name: `nodeward_hub_${name}`, help, labelNames: ["state"] };
    const caches = [stores, index.informer, policies, inventory.claims];
    scope.gauge(metric, () => (caches.every(({ synced }) => synced) ? read() : []));
  }

  gauge("backup_stores", "BackupStores.", () =>
    countBy("state", ["Ready", "NotReady"], stores.values(), ({ status }) =>
      storeConditions.ready.isTrue(status?.conditions) ? "Ready" : "NotReady",
    ),
  );
  gauge("backup_policies", "BackupPolicies.", () =>
    countBy("state", ["Ready", "Suspended", "NotReady"], policies.values(), policyState),
  );
  const states = ["Pending", "Running", "Succeeded", "Failed", "Damaged", "Unchecked", "Missing"];
  gauge("backups", "VolumeBackups.", () =>
    countBy("state", states, index.informer.values(), (backup) => {
      const { phase = "Pending", missing, conditions } = backup.status ?? {};
      if (missing) return "Missing";
      if (isDamaged(backup)) return "Damaged";
      return backupConditions.verified.find(conditions)?.reason === "CheckFailed" ? "Unchecked" : phase;
    }),
  );
  gauge("backup_claims", "Claims whose newest backup failed, or whose policy's backup is overdue.", () => {
    const failures = [...index.informer.values()].filter(({ status }) => status?.phase === "Failed");
    const failed = [...new Set(failures.map(claimKeyOfBackup))].filter(
      (key) => inventory.claims.get(key) && hasLastFailed(index.ofClaim(key)),
    );
    const overdue = [...policies.values()].reduce((total, { status }) => total + (status?.overdueClaims ?? 0), 0);
    return [
      [failed.length, { state: "Failed" }],
      [overdue, { state: "Overdue" }],
    ];
  });
}
