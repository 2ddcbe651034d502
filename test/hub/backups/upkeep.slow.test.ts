import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { restoreSourceOf } from "../../../api/backup-names.ts";
import { sha256 } from "../../../api/names.ts";
import { sharedControlPlane } from "../../support/control-plane.ts";
import { eventually } from "../../support/wait.ts";
import { backupRig, conditionOf, listsNothing } from "./rig.ts";

describe("the upkeep of a store", () => {
  let rig, shop;

  before(async () => {
    rig = await backupRig(await sharedControlPlane());
    shop = await rig.tenant();
  });
  afterEach(() => {
    rig.proxy.fault = undefined;
    rig.node.resume();
  });
  after(() => rig?.stop());

  const bytesIn = async (folder: string) =>
    (await rig.bucket.list(`${folder}/`)).reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
  const largestPack = async (repository: string) =>
    (await rig.bucket.list(`${repository}/data/`)).sort((a, b) => b.sizeBytes - a.sizeBytes)[0].key;

  describe("when a backup is deleted by name", () => {
    let old, kept, repository;

    before(async () => {
      const claim = await shop.claim("data", { files: { table: randomBytes(2 ** 20) } });
      old = await shop.backUp("old", "data");
      await rig.node.write(claim.volumeName, { table: "emptied" });
      kept = await shop.backUp("kept", "data");
      repository = old.status.repository;
    });

    it("waits for a restore from its repository", async () => {
      rig.node.isPaused = true;
      const volume = await rig.restore(restoreSourceOf(old));
      await rig.node.itemFor(volume);
      await shop.backups.delete("old");
      assert.equal(
        (await shop.backups.reason("old", "Deleting")).message,
        `waiting for the restore into ${volume} to end`,
      );
      rig.proxy.fault = (call, answer) => /prefix=.*\/snapshots\//.test(call) && listsNothing(answer);
      await rig.volumes.delete(volume);
      await shop.backups.until("old", (_, backup) =>
        /left snapshots out of a listing/.test(conditionOf(backup).message),
      );
      assert.equal((await rig.keysIn(`${repository}/snapshots`)).length, 2);

      // From here on, only restic's own listing is empty, which would have it prune all the data.
      let isForgotten = false;
      let emptied = 0;
      rig.proxy.fault = (call, answer) => {
        isForgotten ||= /^DELETE .*\/snapshots\//.test(call);
        if (!isForgotten || !/prefix=.*\/snapshots\//.test(call)) return false;
        emptied++;
        return listsNothing(answer);
      };
      await rig.relist();
      await eventually(() => assert.ok(emptied > 0));
      await eventually(async () => assert.deepEqual(await rig.keysIn(`${repository}/locks`), []));
      assert.ok((await bytesIn(`${repository}/data`)) > 2 ** 20);
      assert.deepEqual(
        rig.proxy.calls.filter((call) => new RegExp(`^DELETE .*${repository}/(data|index)/`).test(call)),
        [],
      );
    });

    it("finishes after the hub was stopped in its prune, frees the space and leaves the others whole", async () => {
      await rig.hub.stop();
      let isHeld = false;
      rig.proxy.fault = (call) => (isHeld ||= /^DELETE .*\/index\//.test(call));
      await rig.hub.restart();
      await eventually(() => assert.ok(isHeld));
      await rig.hub.stop();
      assert.equal((await rig.keysIn(`${repository}/locks`)).length, 1);
      rig.proxy.fault = undefined;
      await rig.hub.restart();
      await rig.node.connect();
      await shop.backups.gone("old");
      assert.deepEqual(await rig.keysIn(`${repository}/snapshots`), [kept.status.snapshotID]);
      assert.deepEqual(await rig.keysIn(`${repository}/locks`), []);
      assert.ok((await bytesIn(`${repository}/data`)) < 2 ** 14);
      assert.equal(conditionOf(await shop.verify("kept"), "Verified").status, "True");
      await rig.relist();
      assert.deepEqual(
        (await shop.backups.all()).filter(({ spec }) => spec.claimName === "data").map(({ metadata }) => metadata.name),
        ["kept"],
      );
    });

    it("takes a store that lists nothing, or is down, for neither loss nor damage", async () => {
      rig.proxy.fault = (call, answer) => call.includes("list-type") && listsNothing(answer);
      await rig.relist();
      assert.equal(conditionOf(await shop.verify("kept"), "Verified").reason, "CheckFailed");
      rig.proxy.fault = (call, answer) => /^GET .*\/data\/\w\w\//.test(call) && answer.writeHead(503).end();
      const backup = await shop.verify("kept");
      assert.match(conditionOf(backup, "Verified").message, /answers 503/);
      assert.equal(conditionOf(backup).status, "True");
    });

    it("repairs nothing on the word of a listing that leaves data out", async () => {
      const indexes = await rig.keysIn(`${repository}/index`);
      rig.proxy.fault = (call, answer) => call.includes(`prefix=${repository}/data/`) && listsNothing(answer);
      const backup = await shop.verify("kept");
      assert.match(conditionOf(backup, "Verified").message, /left data out of a listing/);
      assert.equal(conditionOf(backup).status, "True");
      assert.deepEqual(await rig.keysIn(`${repository}/index`), indexes);
    });

    it("says that a backup is missing once the store says so, and keeps its object", async () => {
      const key = `${repository}/snapshots/${kept.status.snapshotID}`;
      const content = await rig.bucket.get(key);
      await rig.bucket.remove(key);
      await shop.verify("kept");
      await shop.backups.reason("kept", "Missing");
      await rig.bucket.put(key, content);
      await rig.relist();
      await shop.backups.reason("kept", "Stored");
    });
  });

  const harms = {
    corrupt: async (key: string) => rig.bucket.put(key, (await rig.bucket.get(key)).fill(0, 1000, 1100)),
    lost: (key: string) => rig.bucket.remove(key),
  };
  for (const [name, harm] of Object.entries(harms)) {
    it(`finds a block that is ${name}, names the backups that need it, and has the next one send it again`, async () => {
      const table = randomBytes(2 ** 18);
      const claim = await shop.claim(name);
      const { repository } = (await shop.backUp(`${name}-before`, name)).status;
      await rig.node.write(claim.volumeName, { table });
      await shop.backUp(`${name}-hit`, name);
      await harm(await largestPack(repository));

      // The store's schedule has come due.
      await eventually(async () =>
        assert.ok(Date.now() - Date.parse((await shop.backups.get(`${name}-hit`)).metadata.creationTimestamp) > 1000),
      );
      if (name === "lost") await shop.verify(`${name}-hit`);
      else await rig.stores.setStatus(rig.storeName, { lastCheckTime: "2020-01-01T00:00:00Z" });
      await shop.backups.reason(`${name}-hit`, "Damaged");
      await shop.backups.reason(`${name}-before`, "Verified", "Verified");

      const next = await shop.backUp(`${name}-next`, name);
      assert.ok(next.status.addedBytes > 2 ** 17);
      await shop.backups.reason(`${name}-hit`, "Stored");
      assert.equal(conditionOf(await shop.backups.get(`${name}-hit`), "Verified").status, "True");
      assert.deepEqual(await rig.keysIn(`${repository}/locks`), []);
    });
  }

  it("makes a repository over what a killed init left, and never over one that has lost its config", async () => {
    const { metadata } = await shop.claim("new");
    const repository = `${rig.prefix}/${shop.namespace}/new/${metadata.uid}`;
    await rig.bucket.put(`${repository}/keys/${sha256("left")}`, Buffer.from("left"));
    await shop.backUp("new", "new");
    const keys = await rig.keysIn(`${repository}/keys`);
    await rig.bucket.remove(`${repository}/config`);
    await shop.begin("later", "new");
    assert.match((await shop.backups.reason("later", "RepositoryUnusable")).message, /lost its config/);
    assert.deepEqual(await rig.keysIn(`${repository}/keys`), keys);
    await shop.verify("new");
    await shop.backups.reason("new", "Damaged");
  });
});
