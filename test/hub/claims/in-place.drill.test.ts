import assert from "node:assert/strict";
import { holderOf } from "../../../api/claim-names.ts";
import { restoreRequestAnnotation } from "../../../api/restore-request.ts";
import { askFor } from "../../../cli/backup/restore.ts";
import { planRestore } from "../../../cli/backup/restore-plan.ts";
import { hubKiller } from "../../support/fatal-writes.ts";
import { eventually } from "../../support/wait.ts";
import { restoreRig } from "./restore-rig.ts";

describe("a restore in place whose hub is killed", () => {
  const patiently = { timeoutMs: 120_000 };
  let rig, home, killer;

  before(async () => {
    rig = await restoreRig(patiently);
    [home] = rig.nodes;
    killer = hubKiller(rig.proxy, rig.hub, () => Promise.all(rig.nodes.map((node) => node.reconnect())));
  });
  afterEach(() => killer?.spare());
  after(() => rig?.stop());

  async function prepare(name: string) {
    await rig.create(name, rig.usual, { node: home.name });
    const { status } = await rig.backUp(name, name);
    const { request } = await planRestore(rig.plane.client, rig.namespace, [name], {});
    const ask = () => askFor(rig.plane.client, rig.namespace, request);
    return { former: (await rig.get(name)).spec.volumeName, snapshot: status.snapshotID, ask };
  }

  it("after every write ends with the restored volume, and the old one fenced and kept", async function () {
    // The hub starts more than a dozen times.
    this.timeout(400_000);
    const { former, snapshot, ask } = await prepare("db");
    const pod = await rig.runPod("db-0", home, ["db"]);
    home.open.add(former);
    // The swap's own drill has the other writes to the PersistentVolume.
    const fatal = killer.killAfter((write) => !/\/status$|^(PATCH|POST) persistentvolumes$/.test(write));
    await ask();
    await pod.stopOnceEvicted();
    assert.equal((await rig.pvs.get(former)).spec.csi.volumeHandle, former);
    home.open.delete(former);
    home.report();
    await rig.until("db", ({ metadata }) => !metadata.annotations[restoreRequestAnnotation]);
    for (const write of ["POST lvmlogicalvolumes", "POST pods/eviction", "DELETE persistentvolumes"])
      assert.ok(fatal.includes(write), write);
    assert.equal((await rig.dataOf("db")).snapshot, snapshot);
    assert.deepEqual([(await rig.volumesOf("db")).length, home.fences.has(former)], [2, true]);
  });

  it("and that is cancelled meanwhile, at whichever write, leaves the claim exactly one volume that can be mounted", async () => {
    const outcomes = [];
    for (let at = 1; !outcomes.includes("restored"); at++) {
      const name = `hasty-${at}`;
      const { former, ask } = await prepare(name);
      let writes = 0;
      const fatal = killer.killAfter(
        (write) => write.endsWith(" lvmlogicalvolumes") && ++writes === at,
        () => rig.patch(name, { metadata: { annotations: { [restoreRequestAnnotation]: null } } }),
      );
      await ask();
      await eventually(() => assert.equal(fatal.length, 1), patiently);
      await killer.spare();
      const outcome = await eventually(async () => {
        const [volumes, { spec }] = await Promise.all([rig.volumesOf(name), rig.pvs.get(former)]);
        const isRestored = spec.csi.volumeHandle !== former;
        assert.equal(holderOf(await rig.volumes.get(former)), undefined);
        assert.deepEqual(
          volumes.filter((each) => !home.fences.has(each)),
          [spec.csi.volumeHandle],
        );
        assert.equal(volumes.length, isRestored ? 2 : 1);
        return isRestored ? "restored" : "kept";
      }, patiently);
      outcomes.push(outcome);
    }
    assert.ok(outcomes.length >= 4, outcomes.join());
  });
});
