import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { status } from "@grpc/grpc-js";
import { backupAnnotations, restoreProgressOn, restoreSourceOf } from "../../../api/backup-names.ts";
import { sha256 } from "../../../api/names.ts";
import { nodeAgents } from "../../../api/resources.ts";
import { run } from "../../../cli/sandbox/run.ts";
import { sharedControlPlane } from "../../support/control-plane.ts";
import { eventually } from "../../support/wait.ts";
import { backupKey, backupRig, conditionOf } from "./rig.ts";

const restored = "nodeward.dev/Restored";

describe("a VolumeBackup", () => {
  let rig, shop, claim, first;

  before(async () => {
    rig = await backupRig(await sharedControlPlane());
    shop = await rig.tenant();
    claim = await shop.claim("data", { labels: { app: "postgres" } });
    first = await shop.backUp("first", "data");
  });
  afterEach(() => rig.node.resume());
  after(() => rig?.stop());

  /** Begins a backup that the node leaves to the test. */
  async function begun(name: string) {
    rig.node.isPaused = true;
    await shop.begin(name, "data");
    const item = await eventually(async () => {
      const { runID } = (await shop.backups.get(name)).status;
      return (
        rig.node.items().find((each) => each.name === runID && each.intent === "Create") ?? assert.fail("not sent")
      );
    });
    const [volume] = item.backup.volumes;
    const write = (type: string, body = randomBytes(32)) =>
      rig.node.ask(item, volume.repository, `Write ${type}`, { file: sha256(body), body });
    const fail = (reason: string, message: string) =>
      rig.node.report(item, "Created", {
        volumes: [{ name: volume.name, progress: { phase: "Failed", reason, message } }],
      });
    return { item, volume, write, fail };
  }
  const leftovers = async () => [
    ...(await rig.keysIn(`${first.status.repository}/locks`)),
    ...(await rig.keysIn(`${first.status.repository}/snapshots`)),
  ];
  const released = (name: string) => shop.backups.until(name, (_, { metadata }) => !metadata.finalizers?.length);

  it("of a claim with no pod lies where its status says, for stock restic and the store's key", async () => {
    const { repository, snapshotID, claim: recorded, sizeBytes, addedBytes, cutAt, progress } = first.status;
    assert.equal(repository, `${rig.prefix}/${shop.namespace}/data/${claim.metadata.uid}`);
    assert.deepEqual(
      [recorded.size, recorded.storageClassName, recorded.labels, progress],
      ["8Mi", "fast", { app: "postgres" }, "100%"],
    );
    assert.ok(sizeBytes > 0 && addedBytes > 0 && cutAt >= first.status.startedAt);
    const [password] = execFileSync("openssl", ["dgst", "-sha256", "-r", "-hmac", backupKey], { input: repository })
      .toString()
      .split(" ");
    const env = {
      RESTIC_PASSWORD: password,
      AWS_ACCESS_KEY_ID: rig.s3.accessKeyId,
      AWS_SECRET_ACCESS_KEY: rig.s3.secretAccessKey,
    };
    const args = [
      "--no-cache",
      "--no-lock",
      "-r",
      `s3:${rig.s3.endpoint}/${rig.s3.bucket}/${repository}`,
      "dump",
      snapshotID,
      "/volume/greeting",
    ];
    assert.equal(await run(rig.restic, args, { env }), `from ${shop.namespace}/data`);
  });

  it("is restored on another node, which may only read, and only while it restores", async () => {
    const other = await rig.addNode();
    other.isPaused = true;
    const volume = await rig.restore(restoreSourceOf(first), { node: other });
    const item = await other.itemFor(volume);
    const { repository } = item.restore;
    const body = randomBytes(8);
    const denied = { code: status.PERMISSION_DENIED };
    await assert.rejects(other.ask(item, repository, "Write data", { file: sha256(body), body }), denied);
    await assert.rejects(other.ask(item, repository, "Remove locks", { file: sha256(body) }), denied);
    await assert.rejects(rig.node.ask(item, repository, "Read config"), denied);
    other.resume();
    assert.equal((await rig.volumes.reason(volume, "Restored", restored)).status, "True");
    assert.deepEqual(restoreProgressOn(await rig.volumes.get(volume)), { doneBytes: 1, totalBytes: 1 });
    assert.equal(await other.read(volume), `from ${shop.namespace}/data`);
    await assert.rejects(other.ask(item, repository, "Read config"), denied);
    await eventually(() => assert.deepEqual(other.items(), []));
  });

  it("gives its node neither key nor credentials, and lets it add to one repository and replace nothing", async () => {
    const { item, volume, write, fail } = await begun("guarded");
    const denied = { code: status.PERMISSION_DENIED };
    const ask = (what, more = {}) => rig.node.ask(item, volume.repository, what, more);
    const signed = await rig.node.sign({
      kind: item.kind,
      name: item.name,
      repository: volume.repository.id,
      action: "List",
      type: "data",
    });
    for (const secret of [backupKey, rig.s3.secretAccessKey])
      assert.ok(!JSON.stringify([item, signed, rig.hub.logs]).includes(secret));
    const widened = await fetch(signed.url.replace(/prefix=.*/, "prefix="), { headers: signed.headers });
    assert.equal(widened.status, 403);

    const file = first.status.snapshotID;
    for (const type of ["snapshots", "data", "index", "keys"])
      await assert.rejects(ask(`Remove ${type}`, { file }), denied);
    await assert.rejects(ask("Write keys", { file }), denied);
    await assert.rejects(ask("Write config"), denied);
    await assert.rejects(ask("Read data", { file: "../../../other" }), { code: status.INVALID_ARGUMENT });
    await assert.rejects(rig.node.ask(item, { id: "another" }, "List snapshots"), denied);
    assert.equal((await write("data")).status, 200);
    assert.equal((await ask("Write snapshots", { file, body: Buffer.from("something else") })).ok, false);
    assert.equal(sha256(await rig.bucket.get(`${first.status.repository}/snapshots/${file}`)), file);

    fail("Unreadable", "cannot read /volume/table");
    await shop.backups.phase("guarded", "Failed");
    await assert.rejects(ask("Read config"), denied);
  });

  it("that fails says why, leaves no lock or snapshot, and the next goes ahead", async () => {
    const { write, fail } = await begun("full");
    for (const type of ["locks", "snapshots"]) assert.equal((await write(type)).status, 200);
    fail("SnapshotFull", "the snapshot overflowed");
    const failed = await released("full");
    assert.deepEqual(
      [failed.status.phase, conditionOf(failed).reason, conditionOf(failed).message],
      ["Failed", "SnapshotFull", "the snapshot overflowed"],
    );
    assert.deepEqual(await leftovers(), [first.status.snapshotID]);
  });

  it("does not succeed on a node's word alone", async () => {
    for (const [name, snapshotId] of [
      ["invented", sha256("none")],
      ["borrowed", first.status.snapshotID],
    ]) {
      const { item, volume } = await begun(name);
      const result = {
        name: volume.name,
        progress: { phase: "Succeeded" },
        snapshotId,
        content: "ext4",
        volumeBytes: "1",
      };
      rig.node.report(item, "Created", { volumes: [result] });
      assert.match(conditionOf(await released(name)).message, /has not put in the store/);
    }
    assert.deepEqual(await leftovers(), [first.status.snapshotID]);
  });

  it("shows its progress, and is stopped and swept when it is deleted while it runs", async () => {
    const { item, volume, write } = await begun("stopped");
    await write("locks");
    rig.node.report(item, "Pending", {
      volumes: [{ name: volume.name, progress: { phase: "Running", doneBytes: "25", totalBytes: "100" } }],
    });
    await shop.backups.until("stopped", ({ progress }) => progress === "25%");
    await shop.backups.delete("stopped");
    await rig.node.itemFor(claim.volumeName, "Delete");
    await shop.backups.reason("stopped", "Deleting");
    rig.node.resume();
    await shop.backups.gone("stopped");
    assert.deepEqual(await leftovers(), [first.status.snapshotID]);
  });

  it("waits for a node that is away, and fails after ten minutes", async () => {
    const { write } = await begun("lost");
    await write("locks");
    await rig.node.stop();
    await shop.backups.reason("lost", "AgentDisconnected");
    const { conditions } = (await rig.client.get(nodeAgents, { name: rig.node.name })).status;
    const longAgo = conditions.map((each) => ({ ...each, lastTransitionTime: "2020-01-01T00:00:00Z" }));
    await rig.client.patch(
      nodeAgents,
      { name: rig.node.name },
      { status: { conditions: longAgo } },
      { subresource: "status" },
    );
    assert.equal(conditionOf(await released("lost")).reason, "NodeLost");
    assert.deepEqual(await leftovers(), [first.status.snapshotID]);
    await rig.node.connect();
  });

  it("outlasts a reinstall of the hub, which sends it again as it was, and guards the others again", async () => {
    const { item } = await begun("patient");
    await rig.hub.stop();
    await shop.backups.patch("first", { metadata: { finalizers: null } });
    await rig.hub.restart();
    await shop.backups.until("first", (_, { metadata }) => metadata.finalizers?.length);
    await rig.node.connect();
    assert.deepEqual(await rig.node.itemFor(claim.volumeName), item);
    rig.node.resume();
    await shop.backups.phase("patient", "Succeeded");
  });

  it("goes into the same repository after its claim has moved to another node", async () => {
    const other = await rig.addNode();
    await rig.pvs.vanish(claim.spec.volumeName).catch(() => {});
    await eventually(async () => {
      await rig.pvs.patch(claim.spec.volumeName, { metadata: { finalizers: null } }).catch(() => {});
      assert.equal(await rig.pvs.get(claim.spec.volumeName), undefined);
    });
    await shop.begin("moved", "data");
    await shop.backups.reason("moved", "ClaimNotBound");
    other.isPaused = true;
    await other.write(await rig.bind(claim, other), { greeting: "moved" });
    other.resume();
    const { repository, nodeName } = (await shop.backups.phase("moved", "Succeeded")).status;
    assert.deepEqual([repository, nodeName], [first.status.repository, other.name]);
  });

  it("names the claim or the store that it waits for", async () => {
    await shop.begin("early", "absent");
    await shop.backups.create("nowhere", { storeName: "absent", claimName: "data" });
    assert.match((await shop.backups.reason("early", "ClaimNotFound")).message, /no claim absent/);
    assert.match((await shop.backups.reason("nowhere", "StoreNotReady")).message, /no BackupStore absent/);
    await assert.rejects(shop.backups.patch("early", { spec: { claimName: "data" } }), /cannot be changed/);
  });

  it("reports the damage that fails a restore, and is tried again with salvage", async () => {
    rig.node.isPaused = true;
    const volume = await rig.restore(restoreSourceOf(first));
    const damage = { damage: ["bytes 4096 to 8191"], damageCount: 1 };
    rig.node.report(await rig.node.itemFor(volume), "Created", {
      ...damage,
      progress: { phase: "Failed", reason: "Damaged", message: "a block is lost" },
    });
    const failed = await rig.volumes.reason(volume, "Damaged", restored);
    assert.deepEqual(
      [failed.status, failed.message],
      ["False", "a block is lost; could not be read: bytes 4096 to 8191"],
    );
    await rig.volumes.annotate(volume, { "nodeward.dev/salvage": "true" });
    const item = await eventually(async () =>
      (await rig.node.itemFor(volume)).restore.salvage ? rig.node.itemFor(volume) : assert.fail(),
    );
    rig.node.report(item, "Created", { ...damage, progress: { phase: "Succeeded" } });
    assert.match((await rig.volumes.reason(volume, "Salvaged", restored)).message, /zeros.*4096/);
  });

  describe("of another namespace", () => {
    let other;
    before(async () => (other = await rig.tenant()));

    it("is out of reach of a spec, an annotation or even a status", async () => {
      await other.begin("by-spec", "data");
      await other.backups.reason("by-spec", "ClaimNotFound");
      const storedAs = first.metadata.annotations[backupAnnotations.storedAs];
      const climbing = `${other.namespace}/data/../../${storedAs}`;
      for (const [name, value] of [
        ["plain", storedAs],
        ["climbing", climbing],
      ]) {
        await other.begin(name, "data", { annotations: { [backupAnnotations.storedAs]: value } });
        await other.backups.reason(name, "NotPermitted");
      }

      await other.begin("forged", "data", { finalizers: ["nodeward.dev/backup"] });
      await other.backups.setStatus("forged", first.status);
      const volume = await rig.restore(restoreSourceOf(await other.backups.get("forged")));
      assert.match((await rig.volumes.reason(volume, "NotPermitted", restored)).message, /spec.sharing/);
      await other.backups.delete("forged");
      await other.backups.gone("forged");
      assert.ok((await leftovers()).includes(first.status.snapshotID));

      await other.begin("running", "data");
      await other.backups.setStatus("running", { ...first.status, phase: "Running", runID: "forged" });
      await other.backups.reason("running", "VolumeUnavailable");
      assert.deepEqual(rig.node.items(), []);
    });

    it("can be restored once an admin shares it, but never deleted from there", async () => {
      await rig.stores.patch(rig.storeName, {
        spec: { sharing: [{ fromNamespace: shop.namespace, toNamespace: other.namespace }] },
      });
      const name = `${shop.namespace}.first`;
      const shared = await other.backups.phase(name, "Succeeded");
      const volume = await rig.restore(restoreSourceOf(shared));
      await rig.volumes.reason(volume, "Restored", restored);
      await other.backups.patch(name, { metadata: { finalizers: ["nodeward.dev/backup"] } });
      await other.backups.delete(name);
      await other.backups.until(name, (_, { metadata }) => metadata.uid !== shared.metadata.uid);
      assert.ok((await leftovers()).includes(first.status.snapshotID));
      await rig.stores.patch(rig.storeName, { spec: { sharing: null } });
      await other.backups.gone(name);
    });
  });

  it("is not deleted along with a copy of its manifest", async () => {
    await shop.begin("copy", "data", {
      annotations: first.metadata.annotations,
      finalizers: first.metadata.finalizers,
    });
    assert.match((await shop.backups.reason("copy", "NotPermitted")).message, /the backup of first/);
    await shop.backups.delete("copy");
    await shop.backups.gone("copy");
    assert.ok((await leftovers()).includes(first.status.snapshotID));
  });
});
