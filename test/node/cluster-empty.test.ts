import assert from "node:assert/strict";
import { isTrue } from "../../api/conditions.ts";
import { volumeBackups } from "../../api/resources.ts";
import {
  assertRestored,
  backUpWhileWriting,
  claimNames,
  connectStore,
  database,
} from "./support/backed-up-database.ts";
import { appNamespace, emptyCluster, type Installation, sharedInstallation } from "./support/installation.ts";
import { claim, claimSpec } from "./support/workloads.ts";

describe("a database whose cluster is lost for good", () => {
  let lab: Installation;
  before(async function () {
    lab = await sharedInstallation(this);
  });

  it("comes back in an empty cluster that is given only the same store", async function () {
    this.timeout(3_600_000);
    const backups = await backUpWhileWriting(lab);
    // This time the hub runs in a pod, and lists the store with the restic of its image.
    lab = await emptyCluster(lab, "pod");
    await connectStore(lab, backups.store);
    const found = await lab.patiently(async () => {
      const { items } = await lab.plane.client.list(volumeBackups, { namespace: appNamespace });
      const good = items.filter(({ status }) => isTrue(status?.conditions, "Ready"));
      assert.deepEqual(good.map(({ spec }) => spec.claimName).sort(), claimNames.toSorted());
      return good;
    });
    for (const { metadata, spec, status } of found) {
      const dataSourceRef = { apiGroup: "nodeward.dev", kind: "VolumeBackup", name: metadata.name };
      const { storageClassName, size, volumeMode } = status.claim;
      await lab.create({
        ...claim(spec.claimName),
        spec: claimSpec(storageClassName, size, { volumeMode, dataSourceRef }),
      });
    }
    await lab.create(database());
    await assertRestored(lab, backups);
  });
});
