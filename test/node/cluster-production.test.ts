import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { isTrue } from "../../api/conditions.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { claimConditions } from "../../api/reasons/storage.ts";
import { uniqueName } from "../support/control-plane.ts";
import { encryptedBy, storedImage } from "../support/encryption.ts";
import { connectStore } from "./support/backed-up-database.ts";
import { appNamespace, type Installation, named, sharedInstallation } from "./support/installation.ts";
import { claim, claimSpec, statefulSet } from "./support/workloads.ts";

const storage = "storage.deckhouse.io/v1alpha1";
const [passphrase, backupKey] = [randomBytes(32).toString("hex"), randomBytes(32).toString("hex")];
/** The pod puts it together, so that no record of a command has it. */
const [plaintext, printPlaintext] = ["a-known-plaintext", "printf 'a-known-%s\\n' plaintext"];

// One claim's life, so these run in order.
describe("an encrypted, mirrored claim", function () {
  this.bail(true).timeout(1_800_000);
  const name = uniqueName("vault");
  const pod = named("v1", "Pod", `${name}-0`, appNamespace);
  const data = claim(`data-${name}-0`);
  // No agent may read the Secrets of this namespace.
  const secret = named("v1", "Secret", name, "default");
  const storageClass = named("storage.k8s.io/v1", "StorageClass", name);
  const backup = named("nodeward.dev/v1alpha1", "VolumeBackup", name, appNamespace);
  const groupOn = (node) => named(storage, "LVMVolumeGroup", `${node.name}-mirror`);
  let lab: Installation;
  let first, second, backedUp;

  const sh = (script: string) => lab.exec(pod, "sh", "-ec", script);
  const contents = () => sh("cd /data; sha256sum table*");
  /** Waits for a pod other than that one to run, and gives it. */
  const running = (formerUid?: string) =>
    lab.until(pod, ({ conditions }, { metadata }) => isTrue(conditions, "Ready") && metadata.uid !== formerUid);
  async function assertStackOn(node) {
    const { volumeHandle } = (await lab.get(named("v1", "PersistentVolume", (await lab.get(data)).spec.volumeName)))
      .spec.csi;
    const { spec } = await lab.get(named(storage, "LVMLogicalVolume", volumeHandle));
    assert.equal(spec.lvmVolumeGroupName, groupOn(node).metadata.name);
    const path = `mirror/${spec.actualLVNameOnTheNode}`;
    assert.equal(await node.guest.run(["lvs", "--noheadings", "-o", "segtype", path]), "raid1");
    assert.match(await node.guest.run(["lsblk", "--noheadings", "--raw", "-o", "TYPE", `/dev/${path}`]), /^crypt$/m);
    const rules = await node.guest.run("cat /sys/fs/cgroup/kubepods/besteffort/pod*/io.max");
    assert.match(rules, /^\d+:\d+ rbps=max wbps=max riops=max wiops=5000$/);
  }

  before(async function () {
    lab = await sharedInstallation(this);
    for (const node of lab.nodes) {
      const values = node.blankDisks.map(({ serial }) => serial);
      const matchExpressions = [{ key: "status.blockdevice.storage.deckhouse.io/serial", operator: "In", values }];
      const { metadata, ...kind } = groupOn(node);
      await lab.create({
        ...kind,
        metadata: { ...metadata, labels: { proof: name } },
        spec: {
          type: "Local",
          local: { nodeName: node.name },
          actualVGNameOnTheNode: "mirror",
          blockDeviceSelector: { matchExpressions },
        },
      });
    }
    await connectStore(lab, { name, backupKey });
    await lab.create({
      ...storageClass,
      provisioner: csiDriverName,
      volumeBindingMode: "WaitForFirstConsumer",
      parameters: {
        ...encryptedBy(name, secret.metadata.namespace),
        raid: "raid1",
        writeIops: "5000",
        volumeGroupSelector: `proof=${name}`,
      },
    });
    for (const node of lab.nodes) await lab.until(groupOn(node), ({ phase }) => phase === "Ready");
    const options = {
      container: { volumeMounts: [{ name: "data", mountPath: "/data" }] },
      spec: { securityContext: { runAsUser: 0 } },
    };
    await lab.create(statefulSet(name, options, [{ metadata: { name: "data" }, spec: claimSpec(name, "12Mi") }]));
  });

  // Later files count on the blank disks.
  after(async () => {
    if (!lab) return;
    await lab.kubectl(
      "delete",
      "statefulsets,pods,persistentvolumeclaims",
      "--all",
      `--namespace=${appNamespace}`,
      "--timeout=5m",
    );
    await lab.kubectl("delete", "lvmlogicalvolumes", "--all", "--timeout=5m");
    for (const object of [storageClass, secret, ...lab.nodes.map(groupOn)]) await lab.remove(object);
    for (const node of lab.nodes) await lab.gone(groupOn(node));
  });

  it("says that its Secret is missing, and is mounted once that is there", async () => {
    await lab.until(data, ({ conditions }) => claimConditions.volumeHealthy.find(conditions)?.reason === "KeyMissing");
    await lab.create({ ...secret, stringData: { CRYPTO_KEY_VALUE: passphrase } });
    const { nodeName } = (await running()).spec;
    [first, second] = [lab.node(nodeName), lab.nodes.find((node) => node.name !== nodeName)];
    await assertStackOn(first);
  });

  it("is backed up as ciphertext", async () => {
    await sh(`cd /data; ${printPlaintext} >table-text; head -c 1048576 /dev/urandom >table-noise`);
    backedUp = await contents();
    await lab.create({ ...backup, spec: { storeName: name, claimName: data.metadata.name } });
    const { status } = await lab.until(backup, ({ phase }) => phase === "Succeeded" || phase === "Failed");
    assert.equal(status.phase, "Succeeded", JSON.stringify(status.conditions));
    const image = await storedImage({ ...lab.store, backupKey }, status);
    assert.deepEqual([image.toString("latin1", 0, 4), image.includes(plaintext)], ["LUKS", false]);
  });

  it("is moved to the other node with what was written since", async () => {
    await sh(`${printPlaintext} >/data/table-later`);
    const [written, { metadata }] = [await contents(), await lab.get(pod)];
    await lab.nodeward("volume", "move", `${appNamespace}/${data.metadata.name}`, "--wait");
    assert.equal((await running(metadata.uid)).spec.nodeName, second.name);
    assert.equal(await contents(), written);
    await assertStackOn(second);
  });

  it("is restored in place", async () => {
    const { metadata } = await lab.get(pod);
    await lab.nodeward("backup", "restore", `${appNamespace}/${name}`, "--yes", "--wait");
    const { nodeName } = (await running(metadata.uid)).spec;
    assert.equal(await contents(), backedUp);
    await assertStackOn(lab.node(nodeName));
  });

  it("has left neither its plaintext nor its passphrase on any disk of either node", async () => {
    for (const { guest, blankDisks } of lab.nodes) {
      await guest.run(["sync"]);
      for (const disk of blankDisks) assert.ok(await disk.holds("nodeward.dev/content=luks"), disk.file);
      for (const disk of guest.disks)
        assert.deepEqual([await disk.holds(plaintext), await disk.holds(passphrase)], [false, false], disk.file);
    }
  });
});
