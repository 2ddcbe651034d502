import assert from "node:assert/strict";
import { isTrue } from "../../api/conditions.ts";
import { volumeBackups } from "../../api/resources.ts";
import {
  assertRestored,
  type Backups,
  backUpWhileWriting,
  claimNames,
  connectStore,
  database,
  runsOn,
} from "./support/backed-up-database.ts";
import {
  appNamespace,
  emptyCluster,
  type Installation,
  labCommand,
  named,
  sharedInstallation,
} from "./support/installation.ts";
import { claim, claimSpec } from "./support/workloads.ts";

// One database's life and its return, so these run in order.
describe("a database whose node is lost for good", function () {
  this.bail(true).timeout(1_800_000);
  let lab: Installation;
  let backups: Backups;
  let doomed, survivor;

  before(async function () {
    lab = await sharedInstallation(this);
    [survivor, doomed] = lab.nodes;
  });

  it("is backed up while it writes, as files and as a raw device", async () => {
    backups = await backUpWhileWriting(lab);
    assert.ok(backups.after > backups.before);
    // The pool and the two volumes, and no snapshot.
    await lab.patiently(async () => assert.equal(Object.keys(await doomed.volumes()).length, 3));
  });

  it("comes back on the other node with the same claims, and its checksums match", async () => {
    const uids = () => Promise.all(claimNames.map(async (name) => (await lab.get(claim(name))).metadata.uid));
    const before = await uids();
    await labCommand("cut", doomed.name, "--dir", lab.dir);
    await lab.until(named("v1", "Node", doomed.name), ({ conditions }) => !isTrue(conditions, "Ready"));
    const agent = named("nodeward.dev/v1alpha1", "NodeAgent", doomed.name);
    await lab.until(agent, ({ conditions }) => !isTrue(conditions, "Connected"));

    await lab.nodeward("retire", doomed.name, "--force", "--restore-claims", "--yes");
    await runsOn(lab, survivor.name);
    await assertRestored(lab, backups);
    assert.deepEqual(await uids(), before);
  });

  it("comes back in an empty cluster that is given only the same store", async () => {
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
