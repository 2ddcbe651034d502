import assert from "node:assert/strict";
import { isTrue } from "../../api/conditions.ts";
import { assertRestored, type Backups, backUpWhileWriting, claimNames, runsOn } from "./support/backed-up-database.ts";
import { type Installation, labCommand, named, sharedInstallation } from "./support/installation.ts";
import { claim } from "./support/workloads.ts";

// One database's life and its return, so these run in order.
describe("a database whose node is lost for good", function () {
  this.bail(true);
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
});
