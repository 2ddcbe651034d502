import assert from "node:assert/strict";
import { readdir, readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { sha256 } from "../../../api/names.ts";
import { run } from "../../../cli/sandbox/run.ts";
import { OpenStore } from "../../../hub/backups/open-store.ts";
import { examplesOf, pageNamed } from "../../manual/pages.ts";
import { scratchDirectory } from "../../support/clean-up.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { describeFiles, startBackupRig } from "./rig.ts";

// test/fixtures/backup/bucket holds what the first release with backups stored. It is never made again.
const fixture = "test/fixtures/backup";

describe("a backup that an earlier release stored", () => {
  needsRoot();
  let rig, expected;

  before(async () => {
    rig = await startBackupRig();
    expected = JSON.parse(await readFile(join(fixture, "expected.json"), "utf8"));
    for (const key of await readdir(join(fixture, "bucket"), { recursive: true })) {
      const path = join(fixture, "bucket", key);
      if ((await stat(path)).isFile()) await rig.bucket.put(key, await readFile(path));
    }
  });
  after(() => rig?.stopAgent());

  it("is listed and restored with nothing but the store's key", async () => {
    const { endpoint, bucket, accessKeyId, secretAccessKey } = rig.s3;
    const store = new OpenStore(
      { s3: { endpoint, bucket, prefix: expected.prefix }, secretName: "fixture" },
      { AWS_ACCESS_KEY_ID: accessKeyId, AWS_SECRET_ACCESS_KEY: secretAccessKey, BACKUP_KEY: expected.key },
    );
    assert.ok(await store.checkKey());
    await rig.startAgent();
    for (const address of await store.listRecords()) {
      const { name, status } = await store.readRecord(address);
      const repository = { id: address.repository, password: store.passwordOf(address.repository) };
      await rig.volumes.make(name, status.volumeBytes, { incomplete: true, thin: true });
      await rig.restore(name, { ...status, repository, snapshotId: address.snapshotID });
    }
    assert.equal(await rig.volumes.inside("files", describeFiles), expected.files.description);
    assert.equal(sha256(await readFile(rig.volumes.fileOf("raw"))), expected.raw.sha256);
  });

  it("comes back by the guide's commands, with stock restic and openssl", async () => {
    const blocks = examplesOf(pageNamed("restore-without-nodeward")).map(({ text }) => text);
    const [settings, opening, files, oneFile, device, ...others] = blocks;
    assert.deepEqual(others, []);
    const { endpoint, bucket, accessKeyId, secretAccessKey } = rig.s3;
    const dir = await scratchDirectory();
    const typed = (repository, ...commands) => {
      const values = {
        AWS_ACCESS_KEY_ID: accessKeyId,
        AWS_SECRET_ACCESS_KEY: secretAccessKey,
        BACKUP_KEY: expected.key,
        BUCKET: `${endpoint}/${bucket}`,
        REPOSITORY: repository,
      };
      const mine = settings.replace(/(\w+)=\S+/g, (_, name) => `${name}='${values[name]}'`);
      const env = { PATH: rig.envFor({}).PATH, HOME: dir };
      return run("bash", ["-ec", ['cd "$HOME"', mine, opening, ...commands].join("\n")], { env });
    };
    const [listing] = await Promise.all([
      typed(expected.files.repository, files, oneFile),
      typed(expected.raw.repository, device),
    ]);
    assert.match(listing, /content=ext4/);
    const described = await run("bash", ["-ec", `cd "$0"; ${describeFiles}`, join(dir, "restored/volume")]);
    assert.equal(described, expected.files.description);
    assert.equal(await readFile(join(dir, "PG_VERSION"), "utf8"), "17\n");
    assert.equal(sha256(await readFile(join(dir, "restored/volume.img"))), expected.raw.sha256);
  });
});
