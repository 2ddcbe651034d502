import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { readFileSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { request } from "node:http";
import { createServer as createHttpsServer } from "node:https";
import { getPriority } from "node:os";
import { join } from "node:path";
import { status } from "@grpc/grpc-js";
import { VolumeError } from "../../../agent/node-volumes.ts";
import { sha256 } from "../../../api/names.ts";
import { run } from "../../../cli/sandbox/run.ts";
import { lockOwnerHeader } from "../../../proto/backup.ts";
import { atEnd } from "../../support/clean-up.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { mebibyte, startBackupRig } from "./rig.ts";

describe("a node's backups under faults", () => {
  needsRoot();
  let rig, hub, volumes, repository, member;

  /** Keeps the first such request from being signed. Resolves when it has come, with the function that lets it go. */
  function holdAt(action, type) {
    return new Promise((arrived) => {
      hub.intercept = (signed, asked) => {
        if (asked.action !== action || asked.type !== type) return signed;
        hub.intercept = (later) => later;
        return new Promise((go) => arrived(() => go(signed)));
      };
    });
  }

  async function assertFails(item, reason, message) {
    const [{ progress, snapshotId }] = (await item.ended()).volumes;
    assert.deepEqual([progress.phase, progress.reason, snapshotId], ["Failed", reason, ""], progress.message);
    assert.match(progress.message, message);
    assert.deepEqual(await rig.keysIn(repository, "snapshots"), []);
    await item.remove();
    item.withdraw();
    await rig.assertNothingLeft(repository);
  }

  async function assertSucceeds(item) {
    const [{ progress, snapshotId }] = (await item.ended()).volumes;
    assert.equal(progress.phase, "Succeeded", progress.message);
    assert.deepEqual(await rig.keysIn(repository, "snapshots"), [`${repository.id}/snapshots/${snapshotId}`]);
    item.withdraw();
    await rig.assertNothingLeft(repository);
  }

  /** A TLS server in front of the store. `fault` may answer a request in its place, and then gives true. */
  async function front(fault = (_incoming, _outgoing) => false) {
    const { certFile, keyFile } = await hub.authority.issue(join(rig.dir, "front"));
    const server = createHttpsServer({ cert: await readFile(certFile), key: await readFile(keyFile) }, (from, to) => {
      if (fault(from, to)) return;
      const headers = { ...from.headers, host: new URL(rig.s3.endpoint).host };
      const passed = request(rig.s3.endpoint + from.url, { method: from.method, headers }, (answer) =>
        answer.pipe(to.writeHead(answer.statusCode, answer.headers)),
      );
      from.pipe(passed.on("error", () => to.destroy()));
    });
    await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
    atEnd(() => server.close().closeAllConnections());
    const caBundle = await readFile(hub.authority.caFile, "utf8");
    const origin = `https://127.0.0.1:${server.address().port}`;
    return (signed) => ({ ...signed, url: signed.url.replace(rig.s3.endpoint, origin), caBundle });
  }

  const isUpload = ({ method, url }) => method === "PUT" && /\/data\/..\//.test(url);

  before(async () => {
    rig = await startBackupRig();
    ({ hub, volumes } = rig);
    await volumes.make("data", 32 * mebibyte, { content: "ext4" });
    await volumes.inside("data", "head -c 2M /dev/urandom > table");
    await writeFile(volumes.fileOf(await volumes.make("raw", 0)), randomBytes(2 * mebibyte));
  });
  beforeEach(async () => {
    repository = await rig.repository();
    member = { name: "data", repository };
    hub.intercept = (signed) => signed;
    volumes.lost.clear();
    volumes.faults.clear();
    await rig.startAgent();
  });
  afterEach(() => {
    const said = JSON.stringify([rig.logs, hub.reports]);
    for (const secret of [repository.password, "Signature=", rig.s3.accessKeyId])
      assert.ok(!said.includes(secret), secret);
  });
  after(() => rig?.stopAgent());

  it("fails for a file that cannot be read, and leaves no snapshot of the others", async () => {
    await volumes.make("broken", 16 * mebibyte, { content: "ext4" });
    await volumes.inside("broken", "echo good > good; echo bad > bad");
    await run("debugfs", ["-w", "-R", "clri bad", volumes.fileOf("broken")]);
    await assertFails(rig.startBackup([{ name: "broken", repository }]), "Unreadable", /volume\/bad/);
  });

  it("fails for a snapshot that overflows, whether that shows during the read or after it", async () => {
    const overflow = new VolumeError("Overflowed", "the snapshot overflowed");
    const held = holdAt("Write", "data");
    const item = rig.startBackup([member]);
    await held;
    volumes.lent.get("data").recall(overflow);
    await assertFails(item, "SnapshotFull", /overflowed/);
    volumes.lost.set("data", overflow);
    await assertFails(rig.startBackup([member]), "SnapshotFull", /overflowed/);
    volumes.lost.clear();
    await assertSucceeds(rig.startBackup([member]));
  });

  it("fails for a device that ends early, and refuses one past 64 TiB", async () => {
    const start = () => rig.startBackup([{ name: "raw", repository, block: true }]);
    volumes.faults.set("raw", { sizeBytes: 3n * 2n ** 20n });
    await assertFails(start(), "Unreadable", /ended after 2097152 of its 3145728 bytes/);
    volumes.faults.set("raw", { sizeBytes: 2n ** 46n + 512n });
    await assertFails(start(), "TooLarge", /64 TiB/);
    await assertFails(rig.startBackup([{ name: "absent", repository }]), "VolumeUnavailable", /not on this node/);
  });

  it("repeats an upload that is cut, and fails with the cause if all are", async () => {
    let cutsLeft = 1;
    hub.intercept = await front((from) => isUpload(from) && cutsLeft-- > 0 && Boolean(from.socket.destroy()));
    await assertSucceeds(rig.startBackup([member]));
    repository = await rig.repository();
    cutsLeft = Number.POSITIVE_INFINITY;
    await rig.startAgent({ backupPatienceMs: 500 });
    await assertFails(
      rig.startBackup([{ ...member, repository }]),
      "StoreUnavailable",
      /https:\/\/127.0.0.1:\d+ failed/,
    );
  });

  it("takes a download that is always cut for the store's failure, and not for damage", async () => {
    const backup = await rig.backUp("data", repository);
    await rig.startAgent({ backupPatienceMs: 200 });
    hub.intercept = await front(({ url, headers }, to) => {
      const isData = headers.range !== "bytes=0-" && /\/data\/..\//.test(url);
      if (!isData) return false;
      // Another length than was asked for would say that the stored file is short, which is damage.
      const [from, last] = headers.range.match(/\d+/g).map(Number);
      to.writeHead(206, { "content-length": last - from + 1 }).write("cut", () => to.destroy());
      return true;
    });
    const restore = rig.startRestore(await volumes.make("patient", 32 * mebibyte, { incomplete: true }), backup, {
      salvage: true,
    });
    await restore.shows({ phase: "Waiting", reason: "StoreUnavailable" });
    hub.intercept = (signed) => signed;
    const { progress, damage } = await restore.ended();
    assert.deepEqual([progress.phase, damage], ["Succeeded", []]);
    hub.withdrawAll();
  });

  it("names a refusal, an untrusted certificate and a wrong password", async () => {
    const fronted = await front();
    hub.intercept = (signed) => ({ ...fronted(signed), caBundle: "" });
    await assertFails(rig.startBackup([member]), "StoreRefused", /certificate of https:.* is not trusted/);
    hub.intercept = (signed) => ({
      ...signed,
      headers: { ...signed.headers, "x-amz-content-sha256": sha256("other") },
    });
    await assertFails(rig.startBackup([member]), "StoreRefused", /403 SignatureDoesNotMatch/);
    hub.intercept = () => Promise.reject({ code: status.PERMISSION_DENIED, details: "not yours" });
    await assertFails(rig.startBackup([member]), "StoreRefused", /the hub refused.*not yours/);
    hub.intercept = (signed) => signed;
    const item = rig.startBackup([{ ...member, repository: { ...repository, password: "another" } }]);
    await assertFails(item, "RepositoryUnusable", /wrong password/);
  });

  it("outlives the hub, and says what it waits for", async () => {
    const held = holdAt("Write", "data");
    const [item, cuts] = [rig.startBackup([member]), volumes.cuts];
    await held;
    hub.kill();
    hub.intercept = () => Promise.reject({ code: status.UNAVAILABLE, details: "not synced yet" });
    await hub.start();
    await item.shows({ phase: "Running", reason: "HubUnavailable" });
    hub.intercept = (signed) => signed;
    await assertSucceeds(item);
    assert.equal(volumes.cuts, cuts + 1);
  });

  it("stops when told, removes its own lock and no other, and stops when its item goes missing", async () => {
    const held = holdAt("Write", "data");
    const item = rig.startBackup([member]);
    await held;
    assert.equal((await rig.keysIn(repository, "locks")).length, 1);
    const foreign = `${repository.id}/locks/${sha256("lock")}`;
    await rig.bucket.put(foreign, Buffer.from("lock"), { [lockOwnerHeader]: "another-hub/node-1" });
    await item.remove();
    item.withdraw();
    assert.deepEqual(await rig.keysIn(repository, "locks"), [foreign]);
    await rig.bucket.remove(foreign);

    const heldAgain = holdAt("Write", "data");
    const missing = rig.startBackup([member]);
    await heldAgain;
    missing.withdraw();
    await rig.assertNothingLeft();
    await assertSucceeds(rig.startBackup([member]));
  });

  it("runs restic at low priority with no secret in its command line, and keeps to the node's limits", async () => {
    await rig.startAgent({ backupJobs: 1, backupBytesPerSecond: mebibyte });
    // Files and trees go up side by side, in either order, so both are held.
    const gate = new EventEmitter();
    const [held, opened] = [once(gate, "held"), once(gate, "open")];
    hub.intercept = (signed, { action, type }) => {
      if (action !== "Write" || type !== "data") return signed;
      gate.emit("held");
      return opened.then(() => signed);
    };
    const first = rig.startBackup([member]);
    await held;
    const [pid] = rig.restics();
    assert.equal(getPriority(pid), Math.min(19, getPriority() + 10));
    assert.match(await run("ionice", ["-p", String(pid)]), /best-effort: prio 7/);
    assert.equal(readFileSync(`/proc/${pid}/oom_score_adj`, "utf8"), "1000\n");
    assert.ok(!readFileSync(`/proc/${pid}/cmdline`, "utf8").includes(repository.password));

    const second = rig.startBackup([{ name: "raw", repository: await rig.repository(), block: true }]);
    assert.match((await second.shows({ phase: "Waiting", reason: "Queued" })).message, /--backup-jobs/);
    assert.deepEqual([...volumes.lent.keys()], ["data"]);
    await first.shows({ phase: "Running", totalBytes: String(2 * mebibyte) });
    const startedAt = performance.now();
    gate.emit("open");
    await first.ended();
    assert.ok(performance.now() - startedAt > 1800);
    await second.shows({ phase: "Succeeded" });
    second.withdraw();
    await assertSucceeds(first);
  });

  it("fails a backup whose restic outgrows its memory", async () => {
    await rig.startAgent({ backupMemoryBytes: 48 * mebibyte });
    await assertFails(rig.startBackup([member]), "OutOfMemory", /48Mi.*--backup-memory/);
  });

  it("leaves nothing behind when the agent is killed at any step, and ends with one snapshot", async function () {
    // It starts six agents, four of them from source in processes of their own.
    this.timeout(600_000);
    await rig.forkAgent();
    let item;
    for (const [action, type] of [
      ["Write", "data"],
      ["Write", "snapshots"],
      ["Remove", "locks"],
    ]) {
      const arrived = new Promise((resolve) => {
        hub.intercept = async (signed, asked) => {
          const isStored = action !== "Remove" || (await rig.keysIn(repository, "snapshots")).length > 0;
          return asked.action === action && asked.type === type && isStored ? new Promise(resolve) : signed;
        };
      });
      if (item) await rig.forkAgent();
      item ??= rig.startBackup([member]);
      await arrived;
      await rig.stopAgent();
      await rig.until(() => assert.deepEqual(rig.restics(), []));
      assert.equal((await rig.keysIn(repository, "locks")).length, 1);
    }
    hub.intercept = (signed) => signed;
    const cuts = volumes.cuts;
    await rig.startAgent();
    const [backup] = (await item.ended()).volumes;
    assert.deepEqual([volumes.cuts, backup.content], [cuts, "ext4"]);
    await assertSucceeds(item);

    await rig.forkAgent();
    const held = holdAt("Read", "data");
    await volumes.make("again", 32 * mebibyte, { incomplete: true });
    const restore = rig.startRestore("again", { ...backup, repository });
    await held;
    await rig.stopAgent();
    assert.ok((await volumes.factsOf("again")).incomplete);
    await rig.startAgent();
    assert.equal((await restore.ended()).progress.phase, "Succeeded");
    assert.equal(await volumes.inside("again", "md5sum table"), await volumes.inside("data", "md5sum table"));
    await rig.assertNothingLeft(repository);
  });
});
