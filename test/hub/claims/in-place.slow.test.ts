import assert from "node:assert/strict";
import { holderOf } from "../../../api/claim-names.ts";
import { restoreRequestAnnotation } from "../../../api/restore-request.ts";
import {
  awaitClaimRestores,
  describeClaimRestores,
  planClaimRestores,
  startClaimRestores,
} from "../../../cli/backup/restore-claims.ts";
import { disruptionBudgets } from "../../../kube/workload-kinds.ts";
import { eventually } from "../../support/wait.ts";
import { restoreRig } from "./restore-rig.ts";

describe("a restore in place", function () {
  // A test runs the command up to five times.
  this.timeout(400_000);
  let rig, home, other;
  const at = (name: string) => `${rig.namespace}/${name}`;
  const waits = (name: string, reason: string) => rig.says(name, reason);
  const volumeOf = async (name: string) =>
    (await rig.pvs.get((await rig.get(name)).spec.volumeName)).spec.csi.volumeHandle;
  const ended = (name: string) =>
    rig.until(name, ({ metadata, status }) => !metadata.annotations[restoreRequestAnnotation] && !status.conditions);

  async function backedUpClaim(name: string, node = home) {
    const claim = await rig.create(name, rig.usual, { node: node.name });
    const backup = await rig.backUp(name, `${name}-backup`);
    return { claim, snapshot: backup.status.snapshotID, former: await volumeOf(name) };
  }

  before(async () => {
    rig = await restoreRig();
    [home, other] = rig.nodes;
  });
  afterEach(() => rig?.answerRestores(undefined));
  after(() => rig?.stop());

  it("leaves the pod running until the data is whole, and switches only once the old volume is closed", async () => {
    const { claim, snapshot, former } = await backedUpClaim("db");
    const pod = await rig.runPod("db-0", home, ["db"]);
    home.open.add(former);
    const refused = await rig.restore(at("db-backup"));
    assert.match(refused.stdout, new RegExp(`db +Replace +db-backup +\\S+ +${former} +db-0\\n`));
    assert.match(refused.stderr, /nothing was changed/);

    rig.answerRestores({ phase: "Running" });
    assert.equal((await rig.restore(at("db"), "--latest", "--yes")).code, 0);
    await waits("db", "Restoring");
    const asked = (await rig.get("db")).metadata.annotations[restoreRequestAnnotation];
    // As after a kill, the same command takes the running restore up.
    const running = rig.restore(at("db-backup"), "--yes", "--wait");
    await eventually(() => assert.match(running.stderr(), /being restored/), { timeoutMs: 120_000 });
    assert.deepEqual([await pod.isEvicted(), home.fences.has(former)], [false, false]);

    const budget = { metadata: { name: "db", namespace: rig.namespace }, spec: { minAvailable: 1, selector: {} } };
    await rig.plane.client.create(disruptionBudgets, budget);
    rig.answerRestores(undefined);
    await rig.tells("db", /pod db-0 cannot be evicted.*budget/);
    assert.equal(home.fences.has(former), false);
    await rig.plane.client.delete(disruptionBudgets, budget.metadata);
    await pod.stopOnceEvicted();
    await rig.tells("db", /to close the old volume/);
    assert.equal(await volumeOf("db"), former);

    // Its kubelet would go on asking for the old volume.
    home.open.delete(former);
    const successor = await rig.runPod("db-1", home, ["db"], { phase: "Pending" });
    home.report();
    await successor.stopOnceEvicted();
    const { code, stdout } = await running;
    assert.equal(code, 0);
    assert.match(stdout, /is restored\. Its former volume is kept until you run: nodeward backup restore --discard/);
    assert.equal((await ended("db")).metadata.uid, claim.metadata.uid);
    assert.deepEqual(await rig.dataOf("db"), { node: home.name, snapshot });
    const restored = await rig.pvs.get((await rig.get("db")).spec.volumeName);
    assert.equal(restored.spec.csi.volumeAttributes["nodeward.dev/may-format"], undefined);
    assert.equal(home.fences.has(former), true);

    // A manifest that still has the request does not restore again.
    await rig.patch("db", { metadata: { annotations: { [restoreRequestAnnotation]: asked } } });
    await ended("db");
    assert.equal((await rig.pvs.get(restored.metadata.name)).metadata.uid, restored.metadata.uid);
  });

  it("can be undone, and the replaced volume goes only when told", async () => {
    const { former } = await backedUpClaim("oops");
    assert.equal((await rig.restore(at("oops-backup"), "--yes", "--wait", "--node", other.name)).code, 0);
    const restored = await volumeOf("oops");
    assert.equal((await rig.dataOf("oops")).node, other.name);
    assert.equal((await rig.restore("--undo", at("oops"), "--yes", "--wait")).code, 0);
    assert.equal(await volumeOf("oops"), former);
    await eventually(() => assert.deepEqual([home.fences.has(former), other.fences.has(restored)], [false, true]));

    const dry = await rig.restore("--discard", at("oops"), "--dry-run", "-o", "json");
    assert.deepEqual(
      JSON.parse(dry.stdout).volumes.map(({ volume }) => volume),
      [restored],
    );
    assert.equal((await rig.volumes.get(restored)).metadata.deletionTimestamp, undefined);
    assert.equal((await rig.restore("--discard", at("oops"), "--yes", "--wait")).code, 0);
    assert.equal(await rig.volumes.get(restored), undefined);
    assert.equal((await rig.volumes.get(former)).metadata.deletionTimestamp, undefined);
  });

  it("that fails or is cancelled leaves the claim its volume, unfenced, and nothing else", async () => {
    const { former } = await backedUpClaim("stays");
    rig.answerRestores({ phase: "Failed", reason: "Damaged", message: "a pack is missing" });
    const failed = await rig.restore(at("stays-backup"), "--yes", "--wait");
    assert.equal(failed.code, 1);
    assert.match(failed.stderr, /failed as Damaged.*The claim keeps its volume/);
    assert.equal(home.fences.has(former), false);

    home.open.add(former);
    rig.answerRestores(undefined);
    await rig.restore(at("stays-backup"), "--yes");
    await rig.tells("stays", /to close the old volume/);
    assert.match((await rig.restore("--cancel", at("stays"))).stdout, /is cancelled/);
    await ended("stays");
    await eventually(async () => {
      assert.deepEqual([home.fences.has(former), holderOf(await rig.volumes.get(former))], [false, undefined]);
      assert.deepEqual(await rig.volumesOf("stays"), [former]);
    });
  });

  it("changes none of a pod's claims before all can, and puts them where the pod can run", async () => {
    const [data, wal] = [await backedUpClaim("data"), await backedUpClaim("wal")];
    home.availableBytes = "0";
    home.report();
    await rig.capacityIs(rig.usual, { [other.name]: "1Gi" });
    const pinned = await rig.runPod("pinned", home, ["data", "wal"], {
      nodeSelector: { "topology.nodeward.dev/node": home.name },
    });
    rig.answerRestores(({ snapshotId }) => ({ phase: snapshotId === data.snapshot ? "Succeeded" : "Running" }));
    await rig.restore(at("data-backup"), at("wal-backup"), "--yes");
    assert.match(await waits("data", "NoRoom"), /pod pinned cannot run on node.*not enough space/);
    await pinned.stop();
    other.report();
    await rig.patch("data", { metadata: { labels: { touched: "yes" } } });
    await rig.tells("data", /together with claim wal/);
    assert.deepEqual([await volumeOf("data"), home.fences.has(data.former)], [data.former, false]);
    rig.answerRestores(undefined);
    await Promise.all(["data", "wal"].map(ended));
    assert.deepEqual(await rig.dataOf("data"), { node: other.name, snapshot: data.snapshot });
    assert.deepEqual(await rig.dataOf("wal"), { node: other.name, snapshot: wal.snapshot });
    home.availableBytes = String(2 ** 30);
    home.report();
    await rig.capacityIs(rig.usual, { [home.name]: "1Gi", [other.name]: "1Gi" });
  });

  it("needs no fence for a volume whose disk has died", async () => {
    const { former, snapshot } = await backedUpClaim("broken");
    home.open.add(former);
    home.held = ({ name }) => (name === former ? ["Lost", "its disk is missing", "Failed"] : undefined);
    home.report();
    assert.equal((await rig.restore(at("broken-backup"), "--yes", "--wait")).code, 0);
    assert.equal((await rig.dataOf("broken")).snapshot, snapshot);
  });

  describe("for a node that is retired by force", () => {
    const client = () => rig.plane.client;

    it("is withdrawn if the node answers", async () => {
      const alive = await rig.addNode();
      const { former } = await backedUpClaim("alive", alive);
      const plan = await planClaimRestores(client(), alive.name);
      await startClaimRestores(client(), plan);
      await assert.rejects(awaitClaimRestores(client(), plan, {}), /its node answered after all/);
      assert.deepEqual([await volumeOf("alive"), alive.fences.has(former)], [former, false]);
    });

    it("brings each claim back from its last backup only once the node is out, and names those that have none", async () => {
      const dead = await rig.addNode();
      await backedUpClaim("orders", dead);
      const log = await backedUpClaim("log", dead);
      const last = await rig.backUp("orders", "orders-later");
      await rig.create("cache", rig.usual, { node: dead.name });
      const cache = await rig.bound("cache");
      const pod = await rig.runPod("orders-0", dead, ["orders", "log"]);
      await dead.stop();
      await rig.restore(at("log-backup"), "--yes", "--node", other.name);
      assert.match(await waits("log", "WaitingForNode"), new RegExp(`nodeward retire ${dead.name} --force`));
      await rig.restore("--cancel", at("log"));
      await ended("log");

      const plan = await planClaimRestores(client(), dead.name);
      const shown = describeClaimRestores(plan, Date.parse(last.status.cutAt) + 3_600_000).join("\n");
      assert.match(shown, /\/orders +orders-later +1h +/);
      assert.match(shown, /NOT restored.*\n {2}\S+\/cache: it has no backup/);
      await startClaimRestores(client(), plan);
      assert.match(await waits("orders", "WaitingForNode"), new RegExp(`nodeward retire ${dead.name} --force`));
      assert.equal(await pod.isEvicted(), false);
      // A second run takes the first up.
      assert.deepEqual((await planClaimRestores(client(), dead.name)).requests, plan.requests);

      const { code, stdout, stderr } = await rig.run(
        "retire",
        dead.name,
        "--force",
        "--restore-claims",
        "--yes",
        "--wait",
      );
      assert.equal(code, 0, stderr);
      assert.match(stdout, /cache: it has no backup[^]*orders is restored/);
      assert.equal(await pod.get(), undefined);
      const [orders, restoredLog] = await Promise.all(["orders", "log"].map(rig.dataOf));
      assert.deepEqual(
        [orders.snapshot, restoredLog.snapshot, restoredLog.node],
        [last.status.snapshotID, log.snapshot, orders.node],
      );
      assert.notEqual(orders.node, dead.name);
      assert.equal((await rig.pvs.get(cache.metadata.name)).metadata.uid, cache.metadata.uid);
      assert.deepEqual((await planClaimRestores(client(), dead.name)).requests, []);
    });
  });
});
