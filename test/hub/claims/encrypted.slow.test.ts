import assert from "node:assert/strict";
import { resourceOf } from "../../../api/object.ts";
import { claimConditions } from "../../../api/reasons/storage.ts";
import { checkContext } from "../../../cli/doctor/check.ts";
import { checkKeys } from "../../../cli/doctor/key-checks.ts";
import { optionsOf } from "../../../hub/claims/class-options.ts";
import { swapRecordFor } from "../../../hub/volume-swap.ts";
import { events, secrets } from "../../../kube/built-in.ts";
import { storageClasses } from "../../../kube/volume-kinds.ts";
import { systemNamespace } from "../../support/control-plane.ts";
import { encryptedBy } from "../../support/encryption.ts";
import { startSnapshotController, volumeSnapshotsIn } from "../../support/snapshot-controller.ts";
import { eventually } from "../../support/wait.ts";
import { fromBackup, restoreRig } from "./restore-rig.ts";

const thin = { thinPool: "pool" };
const { volumeHealthy } = claimConditions;

// The hub's side, with scripted nodes. The node's is in test/node/encryption.test.ts.
describe("an encrypted claim", () => {
  let rig, client, controller, node, locked, plain;
  const sizesOf = async (name: string) => {
    const { capacity, csi } = (await rig.bound(name)).spec;
    return [capacity.storage, (await rig.volumes.get(csi.volumeHandle)).spec.size];
  };
  const encryptionOf = ({ spec: { csi } }) => [
    csi.volumeAttributes["nodeward.dev/encrypted"],
    ...[csi.nodeStageSecretRef, csi.nodePublishSecretRef, csi.nodeExpandSecretRef].map(
      (each) => `${each?.namespace}/${each?.name}`,
    ),
  ];
  const keyedBy = (name: string) => ["true", ...Array(3).fill(`${rig.namespace}/${name}`)];

  before(async () => {
    rig = await restoreRig();
    [client, node] = [rig.plane.client, rig.nodes[0].name];
    controller = await startSnapshotController(client);
    [locked, plain] = await Promise.all([
      rig.addClass({ ...thin, ...encryptedBy("${pvc.name}-key") }),
      rig.addClass(thin),
    ]);
    await rig.create("db", locked, { node, size: "12Mi" });
    await rig.create("open", plain, { node });
  });
  after(async () => {
    await controller?.stop();
    await rig?.stop();
  });

  it("gets its full size and its own Secret, and the scheduler is told what is left for a claim", async () => {
    assert.deepEqual(await sizesOf("db"), ["12Mi", "28Mi"]);
    assert.deepEqual(encryptionOf(await rig.bound("db")), keyedBy("db-key"));
    await rig.capacityIs(locked, Object.fromEntries(rig.nodes.map(({ name }) => [name, "1008Mi"])));
  });

  it("is refused for parameters that would leave it plain, or that name no Secret", async () => {
    const problemOf = (parameters) => optionsOf({ metadata: { name: "c" }, parameters });
    const { encrypted, ...secretAlone } = encryptedBy("key");
    assert.match(problemOf({ encrypted }), /node-stage-secret-name: it is needed with encrypted/);
    assert.match(problemOf(secretAlone), /can only be used with encrypted/);
    assert.match(problemOf({ ...secretAlone, encrypted: "yes" }), /"yes" is none of true, false/);
    assert.match(problemOf(encryptedBy("key", "${pvc.name}")), /secret-namespace: \$\{pvc.name\} is none of/);
    assert.match(problemOf(encryptedBy("A Key")), /"A Key" is not a Secret's name/);
    const expandSecret = "csi.storage.k8s.io/node-expand-secret-name";
    assert.match(problemOf({ ...encryptedBy("key"), [expandSecret]: "other" }), /must be left out, or be the same/);
    assert.equal(problemOf({ ...encryptedBy("key"), [expandSecret]: "key" }).keySecret.name, "key");

    await rig.create("chosen", await rig.addClass(encryptedBy("${pvc.annotations['example.com/key']}")), { node });
    assert.match(await rig.waits("chosen", "InvalidParameter"), /needs an annotation that the claim lacks/);
    await rig.patch("chosen", { metadata: { annotations: { "example.com/key": "mine" } } });
    assert.deepEqual(encryptionOf(await rig.bound("chosen")), keyedBy("mine"));
  });

  it("is not bound while its node's agent is too old to encrypt, and has room for a journal", async () => {
    const [home] = rig.nodes;
    home.content = undefined;
    await rig.create("early", locked, { node, size: "1Mi" });
    assert.match(await rig.waits("early", "Unsupported"), /is of an earlier release, and cannot encrypt/);
    await eventually(async () => {
      const { metadata } = await rig.get("early");
      assert.equal((await rig.volumes.get(`pvc-${metadata.uid}`)).status?.phase, "Created");
    });
    assert.equal((await rig.get("early")).spec.volumeName, undefined);
    home.content = "";
    home.report();
    assert.deepEqual(await sizesOf("early"), ["8Mi", "24Mi"]);
  });

  it("grows by what it asks for, and leaves a raw device's last step to the kubelet", async () => {
    await rig.create("raw", locked, { node, volumeMode: "Block" });
    await rig.bound("raw");
    await rig.resize("raw", "12Mi");
    await rig.until("raw", ({ status }) => status.allocatedResourceStatuses?.storage === "NodeResizePending");
    assert.deepEqual(await sizesOf("raw"), ["12Mi", "28Mi"]);
  });

  const sources = {
    clone: async (name: string) => ({ dataSource: { kind: "PersistentVolumeClaim", name } }),
    async snapshot(name: string) {
      const snapshots = volumeSnapshotsIn(client, rig.namespace);
      await snapshots.cut(name, name, await snapshots.addClass(`${rig.namespace}-${name}`));
      const { restoreSize } = (await snapshots.ready(name)).status;
      assert.equal(String(restoreSize), String((name === "db" ? 12 : 8) * 2 ** 20));
      return { dataSource: { apiGroup: "snapshot.storage.k8s.io", kind: "VolumeSnapshot", name } };
    },
    backup: async (name: string) => (await rig.backUp(name, name)) && fromBackup(name),
  };
  for (const [kind, sourceOf] of Object.entries(sources)) {
    it(`is filled from an encrypted ${kind} only, which fills no plain claim`, async () => {
      const [ofLocked, ofPlain] = [await sourceOf("db"), await sourceOf("open")];
      await Promise.all([
        rig.create(`${kind}-same`, locked, { node, size: "12Mi", ...ofLocked }),
        rig.create(`${kind}-larger`, locked, { node, size: "16Mi", ...ofLocked }),
        rig.create(`${kind}-smaller`, locked, { node, size: "8Mi", ...ofLocked }),
        rig.create(`${kind}-decrypted`, plain, { node, size: "32Mi", ...ofLocked }),
        rig.create(`${kind}-encrypted`, locked, { node, ...ofPlain }),
      ]);
      const reason = kind === "clone" ? "CannotClone" : "CannotRestore";
      assert.match(await rig.waits(`${kind}-decrypted`, reason), /is encrypted, so .* with encrypted: "true"/);
      assert.match(await rig.waits(`${kind}-encrypted`, reason), /is not encrypted, so .* without encrypted/);
      assert.match(await rig.waits(`${kind}-smaller`, reason), / 12Mi, and .* cannot ask for less/);
      assert.deepEqual([await sizesOf(`${kind}-same`), await sizesOf(`${kind}-larger`)].flat(), [
        "12Mi",
        "28Mi",
        "16Mi",
        "32Mi",
      ]);
      const pv = await rig.bound(`${kind}-same`);
      assert.deepEqual(encryptionOf(pv), keyedBy(`${kind}-same-key`));
      assert.equal(pv.spec.csi.volumeAttributes["nodeward.dev/may-format"], undefined);
    });
  }

  it("keeps its Secret and its size when it is restored in place or moved, and takes no plain backup", async () => {
    const at = (name: string) => `${rig.namespace}/${name}`;
    const before = await rig.bound("db");
    const [refusal, done] = [
      await rig.restore(at("open"), "--claim", "db", "--yes"),
      await rig.restore(at("db"), "--yes", "--wait"),
    ];
    assert.match(refusal.stderr, /VolumeBackup open is not encrypted/);
    assert.equal(done.code, 0, done.stderr);
    const after = await rig.bound("db");
    assert.notEqual(after.spec.csi.volumeHandle, before.spec.csi.volumeHandle);
    assert.deepEqual([encryptionOf(after), await sizesOf("db")], [keyedBy("db-key"), ["12Mi", "28Mi"]]);

    const volume = await rig.volumes.get(after.spec.csi.volumeHandle);
    const moved = swapRecordFor(before, { volume, node, isCopy: true }).pv;
    assert.deepEqual([encryptionOf(moved), moved.spec.capacity.storage], [keyedBy("db-key"), "12Mi"]);
  });

  it("says that the kubelet cannot get its Secret, for as long as the pod waits", async () => {
    const { namespace } = rig;
    const pod = await rig.runPod("waiting", rig.nodes[0], ["db"], { phase: "Pending" });
    const message = `MountVolume.MountDevice failed for volume "${(await rig.bound("db")).metadata.name}" : fetching NodeStageSecretRef ${namespace}/db-key failed: not found`;
    const involvedObject = { kind: "Pod", namespace, name: "waiting", uid: (await pod.get()).metadata.uid };
    const metadata = { namespace, name: "waiting.1" };
    await client.create(events, { metadata, involvedObject, type: "Warning", reason: "FailedMount", message });
    assert.match(
      await rig.waits("db", "KeyMissing", volumeHealthy.type),
      /cannot get Secret \S+\/db-key, so pod waiting/,
    );
    await pod.stop();
    await rig.patch("db", { metadata: { labels: { looked: "again" } } });
    await rig.until("db", ({ status }) => !volumeHealthy.find(status.conditions));
  });

  it("fails doctor if its Secret is gone, or the agents may read it", async () => {
    const { namespace } = rig;
    const account = `agent-${namespace}`;
    const context = {
      ...checkContext(client, undefined, systemNamespace, Date.now()),
      daemonSet: async () => ({ spec: { template: { spec: { serviceAccountName: account } } } }),
    };
    const says = async () =>
      (await checkKeys(context)).map(({ result, message }) => `${result}: ${message}`).join("\n");
    await client.create(secrets, { metadata: { namespace, name: "db-key" }, stringData: { CRYPTO_KEY_VALUE: "key" } });
    assert.match(await says(), /^failed: Secret \S+\/backup-larger-key, .* is gone or has no CRYPTO_KEY_VALUE[^\n]*$/);

    const rbac = (kind: string) => resourceOf({ apiVersion: "rbac.authorization.k8s.io/v1", kind });
    const rules = [{ apiGroups: [""], resources: ["secrets"], resourceNames: ["db-key"], verbs: ["watch"] }];
    const metadata = { namespace, name: "reader" };
    await client.create(rbac("Role"), { metadata, rules });
    await client.create(rbac("RoleBinding"), {
      metadata,
      roleRef: { kind: "Role", name: "reader" },
      subjects: [{ kind: "ServiceAccount", name: account, namespace: systemNamespace }],
    });
    const besideHub = await rig.addClass(encryptedBy("shared", systemNamespace));
    const found = await eventually(async () => /^failed: the agents' own rights.*/s.exec(await says())[0]);
    await client.delete(storageClasses, { name: besideHub });
    assert.match(
      found,
      /let any node read Secret \S+\/db-key\nwarning: the hub may read Secret nodeward-system\/shared,/,
    );
  });
});
