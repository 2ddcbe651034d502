import assert from "node:assert/strict";
import { guestWithBackups, restoreOf } from "./backup-rig.ts";

const thin = { thinPool: "pool" };
const thinXfs = { ...thin, "csi.storage.k8s.io/fstype": "xfs" };

// What needs no device-mapper is in test/agent/backups. The tests share one guest, as restic takes long under emulation.
describe("backups on a real kernel", () => {
  let rig, sh;

  const assertNothingLeft = (repository) =>
    rig.until(async () => {
      assert.doesNotMatch(await sh("lvs --noheadings -o lv_name data"), /^\s*(?!pvc-|pool)\S/m);
      assert.doesNotMatch(await sh("cat /proc/mounts"), /nodeward-job/);
      assert.deepEqual(await rig.keysIn(repository, "locks"), []);
    });

  before(async () => {
    rig = await guestWithBackups();
    ({ sh } = rig);
    await rig.addClaim("files", thinXfs, { size: "300Mi" });
    await rig.addClaim("raw", {}, { size: "8Mi", volumeMode: "Block" });
  });
  after(() => rig?.stop());

  it("backs up a mounted xfs as it was at the cut, serves mounts meanwhile, and restores it", async () => {
    const { path } = await rig.attach("files");
    const describe = (at) => sh(`cd ${at}; stat -c '%n %a %u:%g %Y' . *; md5sum *`);
    await sh(`cd ${path}; chown 70:70 .; chmod 700 .; head -c 200K /dev/urandom > table; echo unsynced > log`);
    const atCut = await describe(path);
    await rig.startBackup("files", "files");
    const pid = await sh("until pidof restic; do sleep 0.2; done");
    await sh(`kill -STOP ${pid}; echo later >> ${path}/log; sync`);
    await rig.attach("raw");
    await sh(`kill -CONT ${pid}`);
    const { repository, content } = await rig.succeeded("files");
    assert.equal(content, "xfs");

    await rig.addClaim("files-again", thinXfs, { size: "320Mi", ...restoreOf("files") });
    assert.equal(await describe((await rig.attach("files-again")).path), atCut);
    await assertNothingLeft(repository);
  });

  it("leaves nothing after a power cut in a thick device's backup, ends it, and restores it sparse", async () => {
    const { path } = await rig.attach("raw");
    const sum = await sh(
      `{ head -c 100K /dev/urandom; head -c 8092K /dev/zero; } > ${path}; sync ${path}; md5sum < ${path}`,
    );
    await rig.startBackup("raw", "raw");
    await rig.until(async () => {
      const { repository } = (await rig.backupOf("raw")).status;
      assert.equal((await rig.keysIn(repository, "locks")).length, 1);
    });
    await rig.reboot();
    const { repository } = await rig.succeeded("raw");
    assert.equal((await rig.keysIn(repository, "snapshots")).length, 1);

    await rig.addClaim("raw-again", thin, { size: "8Mi", volumeMode: "Block", ...restoreOf("raw") });
    const again = await rig.attach("raw-again");
    assert.equal(await sh(`md5sum < ${again.path}`), sum);
    assert.ok(Number(await sh(`lvs --noheadings -o data_percent data/${again.id}`)) < 10);
    await assertNothingLeft(repository);
  });
});
