import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomBytes, randomUUID } from "node:crypto";
import { open, readFile, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { Store } from "../../../agent/backups/store.ts";
import { sha256 } from "../../../api/names.ts";
import { attachLoopFile } from "../../../cli/sandbox/loop-devices.ts";
import { run } from "../../../cli/sandbox/run.ts";
import { fileKey } from "../../../hub/backups/open-store.ts";
import { Bucket } from "../../../hub/backups/s3.ts";
import { signFor } from "../../../hub/backups/signing.ts";
import { eachAtOnce } from "../../../kube/each-at-once.ts";
import { restoreKind } from "../../../proto/stream.ts";
import { atEnd } from "../../support/clean-up.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { loggedScope } from "../../support/rig.ts";
import { awkwardFiles, describeFiles, mebibyte, startBackupRig } from "./rig.ts";

describe("a node's backups and restores", () => {
  needsRoot();
  let rig, volumes;
  const target = (name, mebibytes, thin = true) => volumes.make(name, mebibytes * mebibyte, { incomplete: true, thin });

  async function writeAt(name, offset, bytes) {
    const file = await open(volumes.fileOf(name), "r+");
    await file.write(bytes, 0, bytes.length, offset).finally(() => file.close());
  }

  /** Flips a byte in the middle of the largest file of data. */
  async function corrupt(repository) {
    const packs = await rig.bucket.list(`${repository.id}/data/`);
    const { key } = packs.toSorted((one, other) => other.sizeBytes - one.sizeBytes)[0];
    const pack = await buffer(await rig.bucket.send({ method: "GET", key }));
    pack[pack.length >> 1] ^= 1;
    await rig.bucket.put(key, pack);
    return key;
  }

  /** It leaves a copy of the pack in the working directory. */
  function repair(repository, key: string) {
    const command = `cd "$0"; restic --no-cache repair packs ${key.slice(-64)}`;
    return run("sh", ["-ec", command, rig.dir], { env: rig.envFor(repository) });
  }

  before(async () => {
    rig = await startBackupRig();
    ({ volumes } = rig);
    await rig.startAgent();
  });
  afterEach(() => {
    rig.hub.intercept = (signed) => signed;
    return rig.assertNothingLeft();
  });
  after(() => rig?.stopAgent());

  for (const [content, size] of [
    ["ext4", 64],
    ["xfs", 300],
  ] as const) {
    it(`brings ${content} back with its owners, modes, attributes, links and holes, in a larger volume`, async () => {
      const repository = await rig.repository();
      await volumes.make(content, size * mebibyte, { content });
      const before = await volumes.inside(content, `${awkwardFiles}; ${describeFiles}`);
      assert.match(before, /user\.root.*posix_acl.*linked\nsparse/s);
      const backup = await rig.backUp(content, repository);
      assert.deepEqual([backup.content, Number(backup.volumeBytes)], [content, size * mebibyte]);
      await rig.restore(await target(`${content}-again`, 2 * size), backup);
      assert.equal(await volumes.inside(`${content}-again`, describeFiles), before);
      assert.ok(Number(await volumes.inside(`${content}-again`, "df -m --output=size . | tail -1")) > 1.5 * size);
      assert.equal((await volumes.factsOf(`${content}-again`)).content, content);
      await rig.assertNothingLeft(repository);
    });
  }

  it("reads only the files that changed, under one host and path, and all of them when asked", async () => {
    const repository = await rig.repository();
    await volumes.make("tree", 32 * mebibyte, { content: "ext4" });
    await volumes.inside("tree", "for n in $(seq 100); do mkdir $n; head -c 100K /dev/urandom > $n/file; done");
    const first = await rig.backUp("tree", repository);
    await volumes.inside("tree", "head -c 100K /dev/urandom > 50/file");
    // So that the next cut is another device.
    await attachLoopFile(join(rig.dir, "spacer"), mebibyte);
    const second = await rig.backUp("tree", repository);
    assert.ok(second.addedBytes < 0.03 * first.addedBytes, `${second.addedBytes} of ${first.addedBytes}`);
    await rig.backUp("tree", repository, { reread: true });
    const stored = JSON.parse(await rig.restic(repository, "snapshots", "--json"));
    const summaryOf = ({ snapshotId }) => stored.find(({ id }) => id === snapshotId).summary;
    assert.deepEqual([summaryOf(second).files_unmodified, summaryOf(second).dirs_changed], [99, 2]);
    assert.equal(stored.filter(({ summary }) => summary.files_new === 100).length, 2);
    assert.equal(new Set(stored.map(({ hostname, paths }) => `${hostname} ${paths}`)).size, 1);
  });

  it("brings a raw device back sparse on a thin volume, and over a former tenant's bytes on a thick one", async () => {
    await volumes.make("raw", 32 * mebibyte + 512, { content: "block" });
    for (const offset of [0, 9 * mebibyte + 100, 32 * mebibyte - 69_488])
      await writeAt("raw", offset, randomBytes(70_000));
    const original = await readFile(volumes.fileOf("raw"));
    const backup = await rig.backUp("raw", await rig.repository(), { block: true });
    assert.deepEqual([backup.content, Number(backup.progress.totalBytes)], ["block", original.length]);
    await writeFile(volumes.fileOf(await target("thick", 33, false)), Buffer.alloc(33 * mebibyte, 0xee));
    // One of them is asked for before its volume is made.
    await Promise.all([rig.restore("thin", backup), rig.restore("thick", backup), target("thin", 40)]);
    for (const name of ["thin", "thick"])
      assert.ok((await readFile(volumes.fileOf(name))).subarray(0, original.length).equals(original), name);
    assert.ok((await stat(volumes.fileOf("thin"))).blocks * 512 < mebibyte);

    const { progress } = await rig.startRestore(await target("small", 32), backup).ended();
    assert.deepEqual([progress.phase, progress.reason], ["Failed", "NoSpace"]);
    assert.equal((await stat(volumes.fileOf("small"))).blocks, 0);

    // As after a restart of the agent, when a pod has begun to write.
    await writeAt("thin", 0, Buffer.from("newer"));
    await rig.restore("thin", backup, { salvage: true });
    assert.equal(String((await readFile(volumes.fileOf("thin"))).subarray(0, 5)), "newer");
  });

  it("sends several volumes from one cut, and tells a blank one from one that has data and no record", async () => {
    const names = ["unused", "adopted", "strange"];
    for (const name of names) await volumes.make(name, 8 * mebibyte);
    await run("mkfs.ext4", ["-q", volumes.fileOf("adopted")]);
    await writeAt("strange", 100, Buffer.from("put here by hand"));
    await writeAt("unused", mebibyte, Buffer.from("a former tenant's"));
    const members = await Promise.all(names.map(async (name) => ({ name, repository: await rig.repository() })));
    const cuts = volumes.cuts;
    const status = await rig.startBackup(members).ended();
    assert.equal(volumes.cuts, cuts + 1);
    assert.deepEqual(
      status.volumes.map(({ content }) => content),
      ["blank", "ext4", "block"],
    );
    const [{ time, tags }] = JSON.parse(await rig.restic(members[2].repository, "snapshots", "--json"));
    assert.deepEqual([time, tags.slice(1)], [status.cutAt, ["content=block", `volume-bytes=${8 * mebibyte}`]]);
    await rig.restore(await target("unused-again", 8), { ...status.volumes[0], repository: members[0].repository });
    assert.deepEqual(await volumes.factsOf("unused-again"), { thin: true });
  });

  it("fails a restore at one bad block, names the file, and salvages the others", async () => {
    await volumes.make("files", 32 * mebibyte, { content: "ext4" });
    const sums = await volumes.inside("files", "for n in a b c d e; do head -c 300K /dev/urandom > $n; done; md5sum ?");
    const backup = await rig.backUp("files", await rig.repository());

    const full = await rig.startRestore(await target("tiny", 2), backup).ended();
    assert.equal(full.progress.reason, "NoSpace", full.progress.message);

    const pack = await corrupt(backup.repository);
    const failed = await rig.startRestore(await target("files-again", 32), backup).ended();
    assert.deepEqual([failed.progress.phase, failed.progress.reason, failed.damageCount], ["Failed", "Damaged", 1]);
    const [, name] = /damaged in \/volume\/([a-e]): /.exec(failed.progress.message);
    assert.ok((await volumes.factsOf("files-again")).incomplete);

    const { damage } = await rig.restore("files-again", backup, { salvage: true });
    assert.deepEqual(damage, failed.damage);
    const salvaged = (await volumes.inside("files-again", "md5sum ?")).split("\n");
    assert.deepEqual(
      sums.split("\n").flatMap((line) => (salvaged.includes(line) ? [] : [line.at(-1)])),
      [name],
    );

    // As the hub does after a check. restic then knows nothing of the bad blob.
    await repair(backup.repository, pack);
    await target("files-later", 32);
    const later = await rig.startRestore("files-later", backup).ended();
    assert.match(later.progress.message, new RegExp(`damaged in /volume/${name}: `));
    assert.equal((await rig.restore("files-later", backup, { salvage: true })).damageCount, 1);
    assert.equal(await volumes.inside("files-later", "md5sum ?"), sums.replace(new RegExp(`.* ${name}\n`), ""));
  });

  it("fails a device's restore at one bad block, names the offset, and salvages the rest in place", async () => {
    const original = Buffer.concat([randomBytes(14 * mebibyte), Buffer.alloc(2 * mebibyte), Buffer.alloc(mebibyte, 7)]);
    await writeFile(volumes.fileOf(await volumes.make("disk", 0)), original);
    const backup = await rig.backUp("disk", await rig.repository(), { block: true });
    const pack = await corrupt(backup.repository);
    const { progress } = await rig.startRestore(await target("disk-again", 17), backup).ended();
    assert.deepEqual([progress.phase, progress.reason], ["Failed", "Damaged"], progress.message);
    assert.ok((await volumes.factsOf("disk-again")).incomplete);

    async function assertSalvaged(name) {
      const { damage } = await rig.restore(name, backup, { salvage: true });
      assert.equal(damage.length, 1);
      const [from, to] = /^bytes (\d+) to (\d+): /.exec(damage[0]).slice(1).map(Number);
      assert.ok(to - from < 8 * mebibyte);
      assert.ok((await readFile(volumes.fileOf(name))).equals(Buffer.from(original).fill(0, from, to + 1)));
      return from;
    }
    const from = await assertSalvaged("disk-again");
    assert.ok(Number(/up to byte (\d+)/.exec(progress.message)[1]) <= from);
    await repair(backup.repository, pack);
    assert.equal(await assertSalvaged(await target("disk-later", 17)), from);
  });

  it("gets each key once from a listing of many pages, on the node and in the hub", async () => {
    // A page of 1,000 ends no differently, and takes long to fill.
    class ShortPages extends Bucket {
      sign = (request) => super.sign({ ...request, query: request.query && { ...request.query, "max-keys": "7" } });
    }
    const bucket = new ShortPages(rig.s3, rig.s3);
    const repository = `${randomUUID()}/shop/data/uid`;
    const names = Array.from({ length: 30 }, (_, at) => sha256(String(at))).sort();
    const packs = names.map((name) => fileKey(repository, "data", name));
    const records = ["a", "a-b", "a0", "z"].flatMap((namespace) =>
      names.slice(0, 6).map((name, at) => `${repository}/records/${namespace}/claim/${at % 2}/${name}`),
    );
    await eachAtOnce([...packs, ...records], (key) => bucket.put(key, Buffer.from("x")));
    const keysIn = async (folder) => (await bucket.list(`${repository}/${folder}/`)).map(({ key }) => key).sort();
    assert.deepEqual([await keysIn("data"), await keysIn("records")], [packs, records.sort()]);

    const item = { kind: restoreKind, name: "paged", repository };
    rig.hub.send({ kind: restoreKind, name: item.name, intent: "Hold" });
    rig.hub.intercept = (_, asked) => signFor(bucket, { repository }, asked);
    const { scope, stop } = loggedScope("store");
    const store = new Store(scope, { hub: rig.options, item, patienceMs: 60_000, onTrouble: () => {} });
    const listed = [];
    for await (const { name } of store.list("data")) listed.push(name);
    await stop();
    assert.deepEqual(listed, names);
    assert.equal(rig.hub.asked.filter(({ name }) => name === item.name).length, 5);
  });

  describe("of a small device", () => {
    let member;
    const phasesOf = ({ name }) =>
      new Set(rig.hub.reports.flatMap((each) => (each.name === name && each.backup?.volumes[0].progress.phase) || []));

    async function assertSucceeds(item) {
      const [{ progress }] = (await item.ended()).volumes;
      assert.equal(progress.phase, "Succeeded", progress.message);
      assert.equal((await rig.keysIn(member.repository, "snapshots")).length, 1);
      await rig.assertNothingLeft(member.repository);
    }

    before(async () => writeFile(volumes.fileOf(await volumes.make("little", 0)), randomBytes(65_536)));
    beforeEach(async () => {
      // Or the next agent would take them up again.
      rig.hub.withdrawAll();
      member = { name: "little", repository: await rig.repository(), block: true };
    });

    it("waits for a locked repository, for a while", async () => {
      // It holds the lock that a prune takes, while it waits for a new password.
      const holder = spawn(rig.program, ["--no-cache", "key", "passwd"], { env: rig.envFor(member.repository) });
      atEnd(() => holder.kill("SIGKILL"));
      await rig.until(async () => assert.equal((await rig.keysIn(member.repository, "locks")).length, 1));
      await rig.startAgent({ backupPatienceMs: 50 });
      const hasty = rig.startBackup([member]);
      await hasty.shows({ phase: "Failed", reason: "RepositoryLocked" });
      hasty.withdraw();

      await rig.startAgent({ backupPatienceMs: 30_000 });
      const patient = rig.startBackup([member]);
      await patient.shows({ phase: "Running", reason: "RepositoryLocked" });
      holder.kill("SIGINT");
      await assertSucceeds(patient);
    });

    it("does not fail when its agent is told to stop, and is finished by the next", async () => {
      const held = new Promise((arrived) => {
        rig.hub.intercept = (signed, { action, type }) =>
          action === "Write" && type === "data" ? new Promise(arrived) : signed;
      });
      const item = rig.startBackup([member]);
      await held;
      await rig.stopAgent();
      await rig.assertNothingLeft();
      rig.hub.intercept = (signed) => signed;
      await rig.startAgent();
      await assertSucceeds(item);
      assert.deepEqual(
        [...phasesOf(item)].filter((phase) => phase !== "Waiting"),
        ["Running", "Succeeded"],
      );
    });
  });
});
