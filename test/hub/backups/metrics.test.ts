import assert from "node:assert/strict";
import { backupPolicies, backupStores, volumeBackups } from "../../../api/resources.ts";
import { BackupIndex } from "../../../hub/backups/backup-index.ts";
import { startBackupMetrics } from "../../../hub/backups/metrics.ts";
import { systemClock } from "../../../kube/clock.ts";
import { createLogger } from "../../../kube/log.ts";
import { PrometheusMeter } from "../../../kube/prometheus.ts";
import { Scope } from "../../../kube/scope.ts";
import { claims } from "../../../kube/volume-kinds.ts";
import { finding } from "../../support/findings.ts";
import { offlineContext } from "../offline-context.ts";

describe("the metrics of backups", () => {
  it("count what the alerts ask for, and a failure only until its claim is backed up or gone", async () => {
    const meter = new PrometheusMeter();
    const context = offlineContext(new Scope(createLogger("silent"), systemClock, meter));
    startBackupMetrics(context, new BackupIndex(context));
    const set = (resource, name, status, spec = {}) =>
      context.informers.of(resource).set({ metadata: { namespace: "shop", name }, spec, status });
    const ended = (claimName, phase, completedAt, conditions = []) =>
      set(volumeBackups, `${claimName}-${completedAt}`, { phase, completedAt, conditions }, { claimName });
    for (const name of ["failing", "mended"]) set(claims, name, {});
    for (const name of ["failing", "mended", "gone"]) ended(name, "Failed", "2");
    ended("failing", "Succeeded", "1", [finding("Verified", false, "Damaged", "")]);
    ended("mended", "Succeeded", "3");
    set(backupPolicies, "nightly", { overdueClaims: 2, conditions: [finding("Ready", false, "NoClaims", "")] });
    set(backupStores, "offsite", { conditions: [finding("Ready", false, "WrongKey", "")] });
    assert.deepEqual((await meter.scrape()).match(/(?<=^nodeward_hub_)backup.* [1-9]$/gm), [
      'backup_stores{state="NotReady"} 1',
      'backup_policies{state="NotReady"} 1',
      'backups{state="Succeeded"} 1',
      'backups{state="Failed"} 3',
      'backups{state="Damaged"} 1',
      'backup_claims{state="Failed"} 1',
      'backup_claims{state="Overdue"} 2',
    ]);
  });
});
