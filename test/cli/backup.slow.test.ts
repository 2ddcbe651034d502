import assert from "node:assert/strict";
import { readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { ProgressBar } from "../../cli/backup/progress.ts";
import { secrets } from "../../kube/built-in.ts";
import { backupRig } from "../hub/backups/rig.ts";
import { sharedControlPlane, systemNamespace, uniqueName } from "../support/control-plane.ts";
import { nodeward } from "../support/sandbox.ts";

describe("nodeward backup", () => {
  let plane, rig, shop, keyFile;

  before(async () => {
    plane = await sharedControlPlane();
    rig = await backupRig(plane, { withStore: false });
    rig.made.push(rig.storeName);
    shop = await rig.tenant();
    keyFile = join(plane.dir, uniqueName("key"));
  });
  after(() => rig?.stop());

  const backup = (args: string[], env = {}) =>
    nodeward(["backup", ...args, "--kubeconfig", plane.kubeconfig], {
      AWS_ACCESS_KEY_ID: rig.s3.accessKeyId,
      AWS_SECRET_ACCESS_KEY: rig.s3.secretAccessKey,
      ...env,
    });
  const init = (name: string, more: string[] = [], env = {}) =>
    backup(
      ["init", name, "--endpoint", rig.proxy.endpoint, "--bucket", rig.s3.bucket, "--prefix", rig.prefix, ...more],
      env,
    );
  const keyOf = async (name: string) => {
    const secret = await rig.client.get(secrets, { namespace: systemNamespace, name });
    return secret && atob(secret.data.BACKUP_KEY);
  };
  async function fails(running, message: RegExp) {
    const { code, stderr } = await running;
    assert.match(stderr, message);
    assert.equal(code, 1);
  }

  it("init writes nothing in a dry run, or when the bucket or a credential is wrong", async () => {
    const { storeName } = rig;
    await Promise.all([
      fails(init(storeName, ["--bucket", "absent"]), /the bucket absent does not exist/),
      fails(init(storeName, [], { AWS_SECRET_ACCESS_KEY: "mistyped" }), /refuses the AWS_SECRET_ACCESS_KEY/),
      fails(init(storeName, [], { AWS_ACCESS_KEY_ID: "" }), /set AWS_ACCESS_KEY_ID and/),
      fails(init(storeName, ["--endpoint", "127.0.0.1"]), /must be like https/),
    ]);
    assert.match(
      (await init(storeName, ["--dry-run", "--key-file", keyFile])).stdout,
      /Would write the Secret .* with a new key/,
    );
    assert.deepEqual(
      [await keyOf(storeName), await rig.stores.get(storeName), await rig.keysIn(rig.prefix)],
      [undefined, undefined, []],
    );
    await assert.rejects(stat(keyFile));
  });

  it("init makes a key, says to keep it outside the cluster, and never replaces it", async () => {
    const { code, stdout, stderr } = await init(rig.storeName, ["--key-file", keyFile]);
    assert.equal(code, 0, stderr);
    assert.match(stdout, /written, read and deleted.*Keep the key outside the cluster.*is Ready/s);
    const key = await keyOf(rig.storeName);
    assert.deepEqual(
      [await readFile(keyFile, "utf8"), (await stat(keyFile)).mode & 0o777, stdout.includes(key)],
      [`${key}\n`, 0o600, false],
    );

    const wrong = await plane.writeFile("another key, as long as the first");
    const [again] = await Promise.all([
      init(rig.storeName),
      fails(init(rig.storeName, ["--key-file", wrong]), /holds another key/),
      fails(init("second"), /has a key already; give a file/),
      fails(init("second", ["--key-file", wrong]), /the key in .* is wrong/),
    ]);
    assert.match(again.stdout, /the key fits.*get secret/s);
    assert.equal(await keyOf(rig.storeName), key);
  });

  it("now backs claims up at one instant", async () => {
    await Promise.all([shop.claim("data"), shop.claim("wal")]);
    const now = (...args: string[]) => backup(["now", "-n", shop.namespace, ...args]);
    await fails(now("data", "absent"), /has no PersistentVolumeClaim named absent/);
    assert.match((await now("data", "--dry-run")).stdout, /^Would back up data to store-/);
    assert.deepEqual(await shop.backups.all(), []);

    const { stdout, stderr } = await now("data", "wal", "--name", "upgrade", "--wait", "--timeout", "90s");
    assert.match(stdout, /upgrade-data succeeded.*upgrade-wal succeeded/s, stderr);
    assert.match(stderr, /\[#{20}\] 100%/);
  });

  it("list shows them, and verify tells the damaged one from the whole", async () => {
    const list = (...args: string[]) => backup(["list", "-n", shop.namespace, ...args]);
    const [data, wal] = JSON.parse((await list("-o", "json", "--refresh", "--store", rig.storeName)).stdout).items;
    assert.equal(data.status.runID, wal.status.runID);

    const [pack] = await rig.bucket.list(`${wal.status.repository}/data/`);
    await rig.bucket.remove(pack.key);
    const verified = await backup(["verify", "-n", shop.namespace, "--timeout", "2m"]);
    assert.match(
      verified.stdout,
      /upgrade-data: Verified.*upgrade-wal: Damaged/s,
      verified.stderr + JSON.stringify(await shop.backups.all()),
    );
    assert.match(verified.stderr, /\] +\d+% .* \(1 of 2\)/);
    assert.equal(verified.code, 2);
    assert.match(
      (await list()).stdout,
      /upgrade-data +data +store-\w+ +Succeeded +\d+[sm] ago .* ago\n.*upgrade-wal .* Damaged/,
    );
  });

  it("now fails with the cause", async () => {
    rig.node.isPaused = true;
    const { volumeName } = await shop.claim("bad");
    const running = backup(["now", "bad", "-n", shop.namespace, "--wait"]);
    const progress = { phase: "Failed", reason: "Unreadable", message: "cannot read \x1b[2Jtable" };
    rig.node.report(await rig.node.itemFor(volumeName), "Created", { volumes: [{ name: volumeName, progress }] });
    await fails(running, /failed: cannot read \\u\{1b\}\[2Jtable/);
  });

  it("draws one line on a terminal, and a line for each tenth elsewhere", () => {
    const drawn = (isTTY: boolean) => {
      const written = [];
      const bar = new ProgressBar({ isTTY, columns: 40, write: (text) => written.push(text) }, {});
      for (const done of [0, 1, 2, 50]) bar.show("a claim with a long name", done, 100);
      return written;
    };
    assert.equal(drawn(false).length, 2);
    assert.deepEqual(
      drawn(true).map((text) => [text.startsWith("\r"), text.length]),
      Array(4).fill([true, 43]),
    );
  });
});
