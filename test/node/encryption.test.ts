import assert from "node:assert/strict";
import { dirname } from "node:path";
import { claimConditions, volumeConditions } from "../../api/reasons/storage.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { secrets } from "../../kube/built-in.ts";
import { uniqueName } from "../support/control-plane.ts";
import { refused } from "../support/csi-client.ts";
import { encryptedBy, storedImage } from "../support/encryption.ts";
import { resticProgram } from "../support/s3.ts";
import { nodeward } from "../support/sandbox.ts";
import { guestWithBackups, restoreOf } from "./backup-rig.ts";

const mebibyte = 2 ** 20;
const thick = encryptedBy("key");
const thin = { ...thick, thinPool: "pool" };
const plaintext = "a-known-plaintext";
const [first, second] = [uniqueName("first-passphrase"), uniqueName("second-passphrase")];
const { volumeHealthy } = claimConditions;

// The tests share one boot and build on one another. Each try of a passphrase takes seconds under emulation.
describe("encrypted volumes on a real kernel", function () {
  this.bail(true);
  let rig, sh, claims, csi, secret, files, raw;
  let logs = "";

  const setKey = (CRYPTO_KEY_VALUE: string) =>
    rig.plane.client.patch(secrets, secret, { stringData: { CRYPTO_KEY_VALUE } });
  const headerOf = ({ id }) => sh(`head -c 1M /dev/data/${id} | md5sum`);
  const mappings = async () => (await sh("cat /sys/block/dm-*/dm/name")).match(/^nodeward_luks_/gm)?.length ?? 0;
  const run = (args: string[], input?: string) => nodeward(args, { KUBECONFIG: rig.plane.kubeconfig }, { input });
  async function refusesKey(reason: string, why: RegExp) {
    await refused(csi.stage((await rig.callFor("files")).id), "FAILED_PRECONDITION", why);
    assert.match(await claims.waits("files", reason, volumeHealthy.type), /^Secret \S+\/key: /);
  }

  before(async () => {
    rig = await guestWithBackups();
    ({ sh, claims, csi } = rig);
    secret = { namespace: claims.namespace, name: "key" };
    await rig.plane.client.create(secrets, { metadata: secret, stringData: { other: "entry" } });
    await rig.addClaim("files", thick, { size: "12Mi" });
    await rig.addClaim("raw", thin, { size: "4Mi", volumeMode: "Block" });
    files = await rig.callFor("files");
  });
  after(() => rig?.stop());

  it("names a missing passphrase on the claim, and writes nothing", async () => {
    await refusesKey("KeyMissing", /has no CRYPTO_KEY_VALUE/);
    assert.equal(await sh(`wipefs /dev/data/${files.id}`), "");
  });

  it("survives a crash between luksFormat and mkfs, after which a wrong passphrase formats nothing", async () => {
    // The first directory on the agent's PATH, in the guest's own copy of it.
    const wrapper = `${dirname(await resticProgram())}/mkfs.ext4`;
    await rig.guest.run(["install", "/dev/stdin", wrapper], { stdin: '#!/bin/sh\nkill -9 $PPID; rm "$0"\n' });
    await setKey(first);
    await assert.rejects(rig.attach("files"));
    logs += rig.agent.log();
    const [header] = await Promise.all([headerOf(files), rig.agent.restart()]);

    await setKey(`${first}\n`);
    await refusesKey("WrongKey", /no passphrase in the Secret opens the volume/);
    assert.equal(await mappings(), 0);
    await setKey(first);
    await rig.attach("files");
    assert.equal(await sh(`ls ${files.path}`), "lost+found");
    assert.equal(await headerOf(files), header);
    await claims.until("files", ({ status }) => !volumeHealthy.find(status.conditions));
  });

  it("gives a claim its full size, and grows a filesystem and a raw device in use", async () => {
    raw = await rig.attach("raw");
    const totalOf = async ({ id }) => Number((await csi.stats(id)).usage[0].total) / mebibyte;
    assert.equal(await totalOf(raw), 4);
    const before = await totalOf(files);
    await Promise.all([claims.resize("files", "20Mi"), claims.resize("raw", "8Mi")]);
    for (const name of ["files", "raw"])
      await claims.until(name, ({ status }) => status.allocatedResourceStatuses?.storage === "NodeResizePending");
    const grown = [
      await csi.expand(files.id),
      await csi.expand(raw.id, { capacityRange: { requiredBytes: 8 * mebibyte } }),
    ];
    assert.deepEqual(
      grown.map(({ capacityBytes }) => capacityBytes / mebibyte),
      [20, 8],
    );
    assert.deepEqual([await totalOf(raw), Math.round((await totalOf(files)) - before)], [8, 8]);
  });

  it("clones what a pod has written but not synced", async () => {
    await sh(`printf ${plaintext} | dd of=${raw.path} bs=1M seek=7 conv=fsync status=none
      echo ${plaintext} > ${files.path}/unsynced`);
    await rig.addClaim("clone", thick, { size: "20Mi", dataSource: { kind: "PersistentVolumeClaim", name: "files" } });
    const clone = await rig.attach("clone");
    assert.equal(await sh(`cat ${clone.path}/unsynced`), plaintext);
    await csi.detach(clone.id);
    assert.equal(await mappings(), 2);
  });

  it("is adopted after its objects are lost, but not by a plain claim", async () => {
    await claims.lose("clone");
    const adoptAs = async (parameters: object) => {
      await rig.addClaim("clone", parameters, { size: "20Mi" });
      await claims.waits("clone", "OldDataFound");
      return rig.until(async () => {
        const { stdout, stderr } = await run(["orphans", "adopt", `${claims.namespace}/clone`]);
        assert.doesNotMatch(stderr, /no node has reported/);
        return stdout + stderr;
      });
    };
    assert.match(await adoptAs({}), /its old data in LVMLogicalVolume \S+ is encrypted, so the claim needs/);
    await claims.delete("clone");
    assert.match(await adoptAs(encryptedBy("key")), /is bound to its old data/);
    assert.equal((await claims.bound("clone")).spec.capacity.storage, "20Mi");
    const plainRaw = { volumeContext: {}, volumeCapability: { block: {}, accessMode: { mode: "SINGLE_NODE_WRITER" } } };
    await refused(csi.stage((await rig.callFor("clone")).id, plainRaw), "FAILED_PRECONDITION", /is encrypted, but/);
  });

  it("backs up ciphertext", async () => {
    await rig.startBackup("early", "raw");
    const status = await rig.succeeded("early");
    const image = await storedImage(rig.store, status);
    assert.deepEqual([status.content, image.length, image.toString("latin1", 0, 4)], ["luks", 24 * mebibyte, "LUKS"]);
    assert.ok(!image.includes(plaintext));
  });

  it("changes the passphrase of volumes in use and at rest, and says what the backup needs", async () => {
    const args = ["volume", "rekey", `${claims.namespace}/raw`, "--new-key-file", "-"];
    assert.match((await run(args, second)).stderr, /nothing was changed/);
    const { code, stdout, stderr } = await run([...args, "--yes"], second);
    assert.equal(code, 0, stdout + stderr);
    const [, keptAs] = /keeps the old one in (\S+)\.$/m.exec(stdout);
    assert.equal(stdout.match(/ Changed$/gm).length, 3);
    assert.match(stdout, new RegExp(`^VolumeBackup +\\S+/early .* ${keptAs}$`, "m"));
    const tryOld = ["cryptsetup", "open", "--test-passphrase", "--key-file=-", `/dev/data/${raw.id}`];
    assert.equal((await rig.guest.exec(tryOld, { stdin: first })).code, 2);
    const clone = await rig.callFor("clone");
    await csi.stage(clone.id, { secrets: { CRYPTO_KEY_VALUE: second } });
    await csi.publish(clone.id);
    assert.equal(await sh(`cat ${clone.path}/unsynced`), plaintext);
  });

  it("restores that backup with the former passphrase, which it then drops", async () => {
    const changes = () => rig.agent.logged("changed the volume's passphrase").length;
    const before = changes();
    await rig.addClaim("restored", thick, { size: "8Mi", volumeMode: "Block", ...restoreOf("early") });
    const restored = await rig.attach("restored");
    await sh(`cmp -i 7M ${raw.path} ${restored.path}`);
    await rig.until(() => assert.equal(changes(), before + 1));
  });

  it("closes a fenced volume for a move, and opens it again at a publish if the move is given up", async () => {
    const annotate = (annotations: object) => claims.volumes.patch(raw.id, { metadata: { annotations } });
    const { stageable } = volumeConditions;
    // A pod's own group, which looks like one of ours and which the node's LVM has activated.
    await sh(`vgcreate -q --addtag storage.deckhouse.io/enabled=true tenant /dev/mapper/nodeward_luks_${raw.id}
      lvcreate -qn inner -l 1 tenant`);
    await annotate({ [storageAnnotations.fence]: "move" });
    await claims.volumes.reason(raw.id, "Fencing", stageable.type);
    assert.doesNotMatch(await rig.plane.kubectl("get", "lvg,blockdevices", "-o", "json"), /tenant|nodeward_luks/);
    await csi.unpublish(raw.id);
    await claims.volumes.reason(raw.id, "Fenced", stageable.type);
    await annotate({ [storageAnnotations.unfence]: "move" });
    await claims.volumes.until(raw.id, ({ conditions }) => !stageable.find(conditions));
    await csi.publish(raw.id, { secrets: { CRYPTO_KEY_VALUE: second } });
    assert.equal(
      await sh(`dd if=${raw.path} bs=${plaintext.length} skip=7M iflag=skip_bytes count=1 status=none`),
      plaintext,
    );
  });

  it("has left no plaintext on the disk, and no passphrase there or in a log or an object", async () => {
    await sh("sync");
    const [disk] = rig.guest.disks;
    const found = await Promise.all([files.id, plaintext, first, second].map((text) => disk.holds(text)));
    assert.deepEqual(found, [true, false, false, false]);
    const objects = await rig.plane.kubectl("get", "llv,pv,pvc,events,volumebackups", "--all-namespaces", "-o", "json");
    for (const text of [logs + rig.agent.log(), objects])
      assert.doesNotMatch(text, /(first|second)-passphrase|nodeward.dev\/rekey/);
  });
});
