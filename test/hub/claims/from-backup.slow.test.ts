import assert from "node:assert/strict";
import { restoreAnnotations } from "../../../api/backup-names.ts";
import { csiDriverName } from "../../../api/csi-names.ts";
import { ioLimitsAnnotation } from "../../../api/io-limits.ts";
import { claims, volumeAttributesClasses } from "../../../kube/volume-kinds.ts";
import { eventually } from "../../support/wait.ts";
import { fromBackup, restoreRig } from "./restore-rig.ts";
import { claimsRig } from "./rig.ts";

describe("a claim whose source is a VolumeBackup", () => {
  let rig, home, other, backup;

  before(async () => {
    rig = await restoreRig();
    [home, other] = rig.nodes;
    await rig.create("db", rig.usual, { node: home.name, size: "10Mi" });
    backup = await rig.backUp("db", "nightly");
  });
  afterEach(() => rig?.answerRestores(undefined));
  after(() => rig?.stop());

  it("waits for its pod, is filled on that node, and is bound only once its data is whole", async () => {
    rig.answerRestores({ phase: "Running", doneBytes: 42, totalBytes: 100 });
    const { metadata } = await rig.create("copy", rig.usual, { size: "10Mi", ...fromBackup("nightly") });
    await rig.create("witness", rig.usual, { node: other.name });
    await rig.bound("witness");
    assert.equal(await rig.volumes.get(`pvc-${metadata.uid}`), undefined);
    await rig.patch("copy", { metadata: { annotations: { "volume.kubernetes.io/selected-node": other.name } } });
    await rig.tells("copy", /nightly is being restored, 40% done/);
    assert.equal(await rig.pvs.get(`pvc-${metadata.uid}`), undefined);

    rig.answerRestores(undefined);
    const { spec } = await rig.bound("copy");
    assert.deepEqual(await rig.dataOf("copy"), { node: other.name, snapshot: backup.status.snapshotID });
    assert.deepEqual([spec.capacity.storage, Object.keys(spec.csi.volumeAttributes)], ["12Mi", ["nodeward.dev/uuid"]]);
    assert.equal(
      (await rig.volumes.get(spec.csi.volumeHandle)).metadata.annotations[restoreAnnotations.source],
      undefined,
    );
    await rig.until("copy", ({ status }) => !status.conditions);
  });

  it("of an Immediate class may be larger, and may be there before its backup", async () => {
    await rig.create("larger", await rig.addClass({ thinPool: "pool" }, { volumeBindingMode: "Immediate" }), {
      size: "40Mi",
      ...fromBackup("later"),
    });
    assert.match(await rig.waits("larger", "SourceNotReady"), /VolumeBackup later does not exist/);
    const later = await rig.backUp("db", "later");
    assert.equal((await rig.bound("larger")).spec.capacity.storage, "40Mi");
    assert.equal((await rig.dataOf("larger")).snapshot, later.status.snapshotID);
  });

  it("is refused by name where it does not suit, before any node is chosen", async () => {
    await rig.startBackup("absent", "unfinished");
    const xfs = await rig.addClass({ "csi.storage.k8s.io/fstype": "xfs" });
    const cases: [string, RegExp, string, object][] = [
      ["CannotRestore", /is of a claim of 12Mi, and the claim cannot ask for less/, rig.usual, { size: "8Mi" }],
      ["CannotRestore", /has volumeMode Filesystem/, rig.usual, { volumeMode: "Block" }],
      ["CannotRestore", /holds ext4, and the claim is to have xfs/, xfs, {}],
      ["SourceNotReady", /unfinished has not Succeeded yet/, rig.usual, fromBackup("unfinished")],
    ];
    for (const [at, [reason, message, className, spec]] of cases.entries()) {
      await rig.create(`bad-${at}`, className, { size: "12Mi", ...fromBackup("nightly"), ...spec });
      await rig.tells(`bad-${at}`, message);
      await rig.waits(`bad-${at}`, reason);
    }
  });

  it("never comes out empty where the API server drops its source", async () => {
    const { dataSourceRef } = fromBackup("nightly");
    const sources = {
      old: { dataSource: dataSourceRef },
      foreign: { dataSourceRef: { ...dataSourceRef, namespace: "default" } },
    };
    for (const [name, source] of Object.entries(sources)) {
      const { metadata, spec } = await rig.create(name, rig.usual, { node: home.name, size: "12Mi", ...source });
      assert.deepEqual([spec.dataSource, spec.dataSourceRef], [undefined, undefined]);
      assert.match(await rig.waits(name, "Unsupported"), /dropped this claim's data source.*spec.sharing/);
      assert.equal(await rig.volumes.get(`pvc-${metadata.uid}`), undefined);
    }
    const { spec } = await rig.get("old");
    const labels = { "velero.io/restore-name": "all" };
    await rig.plane.client.patch(claims, { namespace: rig.namespace, name: "old" }, { metadata: { labels }, spec });
    await rig.bound("old");
  });

  it("is not taken for one whose source is merely empty, as a chart may write it", async () => {
    const applied = {
      "kubectl.kubernetes.io/last-applied-configuration": JSON.stringify({ spec: { dataSource: {} } }),
    };
    await rig.create("applied", rig.usual, { node: home.name, dataSource: {}, annotations: applied });
    await rig.create("nothing", rig.usual, { node: home.name, dataSource: null, dataSourceRef: null });
    const withoutBackups = await claimsRig(rig.plane);
    await withoutBackups.create("charted", rig.usual, { node: home.name, dataSource: {} });
    await Promise.all([rig.bound("applied"), rig.bound("nothing"), withoutBackups.bound("charted")]);
  });

  it("says where a backup is damaged, stays unbound, and is salvaged when asked", async () => {
    const damage = "bytes 4096 to 8191 of volume.img";
    rig.answerRestores(({ salvage }) =>
      salvage
        ? { phase: "Succeeded", damage: [damage] }
        : { phase: "Failed", reason: "Damaged", message: damage, damage: [damage] },
    );
    await rig.create("torn", rig.usual, { node: home.name, size: "12Mi", ...fromBackup("nightly") });
    assert.match(
      await rig.waits("torn", "RestoreFailed"),
      /4096 to 8191.*annotate this claim nodeward.dev\/salvage=true/,
    );
    assert.equal((await rig.get("torn")).status.phase, "Pending");
    await rig.patch("torn", { metadata: { annotations: { [restoreAnnotations.salvage]: "true" } } });
    assert.match(await rig.waits("torn", "Salvaged", "nodeward.dev/VolumeHealthy"), /4096 to 8191/);
  });

  it("leaves nothing if it is deleted while it is filled", async () => {
    rig.answerRestores({ phase: "Running" });
    const { metadata } = await rig.create("hasty", rig.usual, {
      node: home.name,
      size: "12Mi",
      ...fromBackup("nightly"),
    });
    await rig.waits("hasty", "Restoring");
    await rig.delete("hasty");
    await rig.volumes.gone(`pvc-${metadata.uid}`);
  });

  it("is made by the command, with the labels that it had, which shows a plan and progress", async () => {
    await rig.patch("db", { metadata: { labels: { app: "postgres" } } });
    await rig.backUp("db", "labelled");
    const args = [`${rig.namespace}/labelled`, "--claim", "made", "--node", other.name];
    const dry = await rig.restore(...args, "--dry-run", "-o", "json");
    assert.deepEqual(
      JSON.parse(dry.stdout).claims.map(({ claim, action, from }) => [claim, action, from]),
      [["made", "Create", "labelled"]],
    );
    assert.equal(await rig.get("made"), undefined);

    rig.answerRestores({ phase: "Running", doneBytes: 2 ** 20, totalBytes: 2 ** 22 });
    const running = rig.restore(...args, "--wait");
    await eventually(() => assert.match(running.stderr(), /25%/), { timeoutMs: 120_000 });
    rig.answerRestores(undefined);
    const { code, stdout } = await running;
    assert.deepEqual([code, /Claim \S+\/made is restored\.$/m.test(stdout)], [0, true]);
    assert.deepEqual((await rig.get("made")).metadata.labels, { app: "postgres" });
    assert.equal((await rig.dataOf("made")).node, other.name);
  });

  it("gets the limits of the claim that was backed up, as a clone gets those of its own classes", async () => {
    const [name, capped] = [rig.namespace, await rig.addClass({ thinPool: "pool", readIops: "500" })];
    const attributes = { metadata: { name }, driverName: csiDriverName, parameters: { writeIops: "70" } };
    await rig.plane.client.create(volumeAttributesClasses, attributes);
    const limitsOf = async (claim) => {
      const { metadata, spec } = await rig.bound(claim);
      return [metadata.annotations[ioLimitsAnnotation], spec.volumeAttributesClassName];
    };
    await rig.create("capped", capped, { node: home.name, volumeAttributesClassName: name });
    await rig.backUp("capped", "of-capped");
    const { code, stderr } = await rig.restore(`${name}/of-capped`, "--claim", "again", "--node", other.name);
    assert.equal(code, 0, stderr);
    assert.deepEqual(await limitsOf("again"), ["readIops=500", name]);
    await rig.create("clone", capped, { dataSource: { kind: claims.kind, name: "capped" } });
    assert.deepEqual(await limitsOf("clone"), ["readIops=500", undefined]);
    await rig.tells("clone", /^readIops=500: waiting for the agent of node \S+ to answer/);
  });

  it("is not made by the command for bad input, which it names", async () => {
    const at = (name: string) => `${rig.namespace}/${name}`;
    const cases: [RegExp, string[]][] = [
      [/there is no VolumeBackup \S+\/db; for that claim's last one, add --latest/, [at("db")]],
      [/there is no namespace nowhere; create it/, ["nowhere/nightly"]],
      [/is not NAMESPACE\/NAME/, ["a/b/c"]],
      [/cannot ask for less/, [at("nightly"), "--claim", "small", "--size", "4Mi"]],
      [/there is no StorageClass nope/, [at("nightly"), "--claim", "small", "--storage-class", "nope"]],
      [/exists and keeps its class and size/, [at("nightly"), "--size", "1Gi"]],
      [/two of the backups are of claim db/, [at("nightly"), at("later")]],
    ];
    for (const [message, args] of cases) {
      const { code, stderr } = await rig.restore(...args, "--yes");
      assert.equal(code, 1, stderr);
      assert.match(stderr, message);
    }
    assert.equal(await rig.get("small"), undefined);
  });
});
