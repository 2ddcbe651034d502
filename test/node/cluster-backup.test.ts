import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { isTrue } from "../../api/conditions.ts";
import { volumeBackups } from "../../api/resources.ts";
import { createStore } from "../../cli/sandbox/backup-store.ts";
import { uniqueName } from "../support/control-plane.ts";
import {
  appNamespace,
  emptyCluster,
  type Installation,
  labCommand,
  named,
  sharedInstallation,
} from "./support/installation.ts";
import { claim, claimSpec, statefulSet } from "./support/workloads.ts";

const db = named("v1", "Pod", "db-0", appNamespace);
const volumes = {
  tables: claimSpec("thin", "64Mi"),
  raw: claimSpec("thick", "8Mi", { volumeMode: "Block" }),
};
const claimNames = Object.keys(volumes).map((name) => `${name}-db-0`);

/** Once it is told to, it appends numbered records and syncs each. A pod that is not told writes nothing. */
const writer = `mkfifo /dev/shm/go
  (read go </dev/shm/go; n=0; while :; do n=$((n + 1)); echo $n >>/tables/records; sync /tables/records; echo $n; sleep 1; done) & :`;

function database() {
  const container = {
    volumeMounts: [{ name: "tables", mountPath: "/tables" }],
    volumeDevices: [{ name: "raw", devicePath: "/raw" }],
  };
  // With an fsGroup, the kubelet would set the owners and modes that the restore is to bring back.
  const securityContext = { runAsUser: 0 };
  const templates = Object.entries(volumes).map(([name, claimed]) => ({ metadata: { name }, spec: claimed }));
  return statefulSet("db", { script: writer, container, spec: { securityContext } }, templates);
}

// One database's life and its two returns, so these run in order.
describe("a database whose node is lost for good", function () {
  this.bail(true);
  let lab: Installation;
  let doomed, survivor, written, acknowledged;
  const store = { name: uniqueName("store"), backupKey: randomBytes(32).toString("hex") };
  const sh = (script) => lab.exec(db, "sh", "-ec", script);
  const lastAcknowledged = async () =>
    Number(await lab.kubectl("logs", `--namespace=${appNamespace}`, "db-0", "--tail=1"));
  const contents = () =>
    sh("cd /tables; sha256sum data sparse /raw; stat -c '%N %u:%g %a %h %s' data same link sparse; du -k sparse");
  const backups = async () => (await lab.plane.client.list(volumeBackups, { namespace: appNamespace })).items;
  const runsOn = async (name) =>
    lab.until(db, ({ conditions }, { spec }) => spec.nodeName === name && isTrue(conditions, "Ready"));

  async function connectStore() {
    await createStore(lab.plane.client, { ...lab.store, ...store }, store.name);
    await lab.ready(named("nodeward.dev/v1alpha1", "BackupStore", store.name));
  }

  /** The records must be those of one instant between the backup's start and its end. */
  async function assertRestored() {
    assert.equal(await contents(), written);
    const records = (await sh("cat /tables/records")).split("\n").map(Number);
    assert.deepEqual(
      records,
      records.map((_, index) => index + 1),
    );
    const { before, after } = acknowledged;
    assert.ok(records.length >= before && records.length < after, `${records.length} is not in ${before}..${after}`);
  }

  before(async function () {
    lab = await sharedInstallation(this);
    [survivor, doomed] = lab.nodes;
    await connectStore();
  });

  it("is backed up while it writes, as files and as a raw device", async () => {
    await lab.kubectl("cordon", survivor.name);
    await lab.create(database());
    await runsOn(doomed.name);
    await lab.kubectl("uncordon", survivor.name);
    await sh(`cd /tables
      head -c 2097152 /dev/urandom >data; chown 1234:5678 data; chmod 640 data; ln data same; ln -s data link
      truncate -s 8388608 sparse
      head -c 2097152 /dev/urandom | dd of=/raw bs=1M seek=3 conv=notrunc
      sync; echo >/dev/shm/go`);
    written = await contents();
    await lab.patiently(async () => assert.ok((await lastAcknowledged()) > 0));

    const before = await lastAcknowledged();
    const asked = claimNames.map((claimName) => ({
      ...named("nodeward.dev/v1alpha1", "VolumeBackup", claimName, appNamespace),
      spec: { storeName: store.name, claimName },
    }));
    for (const backup of asked) await lab.create(backup);
    for (const backup of asked) {
      const { status } = await lab.until(backup, ({ phase }) => phase === "Succeeded" || phase === "Failed");
      assert.equal(status.phase, "Succeeded", JSON.stringify(status.conditions));
    }
    acknowledged = { before, after: await lastAcknowledged() };
    assert.ok(acknowledged.after > before);
    // The pool and the two volumes, and no snapshot.
    await lab.patiently(async () => assert.equal(Object.keys(await doomed.volumes()).length, 3));
  });

  it("comes back on the other node with the same claims, and its checksums match", async () => {
    const uids = () => Promise.all(claimNames.map(async (name) => (await lab.get(claim(name))).metadata.uid));
    const before = await uids();
    await labCommand("cut", doomed.name, "--dir", lab.dir);
    await lab.until(named("v1", "Node", doomed.name), ({ conditions }) => !isTrue(conditions, "Ready"));
    const agent = named("nodeward.dev/v1alpha1", "NodeAgent", doomed.name);
    await lab.until(agent, ({ conditions }) => !isTrue(conditions, "Connected"));

    await lab.nodeward("retire", doomed.name, "--force", "--restore-claims", "--yes");
    await runsOn(survivor.name);
    await assertRestored();
    assert.deepEqual(await uids(), before);
  });

  it("comes back in an empty cluster that is given only the same store", async function () {
    this.timeout(1_500_000);
    // This time the hub runs in a pod, and lists the store with the restic of its image.
    lab = await emptyCluster(lab, "pod");
    await connectStore();
    const found = await lab.patiently(async () => {
      const items = (await backups()).filter(({ status }) => isTrue(status?.conditions, "Ready"));
      assert.deepEqual(items.map(({ spec }) => spec.claimName).sort(), claimNames.toSorted());
      return items;
    });
    for (const { metadata, spec, status } of found) {
      const dataSourceRef = { apiGroup: "nodeward.dev", kind: "VolumeBackup", name: metadata.name };
      const { storageClassName, size, volumeMode } = status.claim;
      await lab.create({
        ...claim(spec.claimName),
        spec: claimSpec(storageClassName, size, { volumeMode, dataSourceRef }),
      });
    }
    await lab.create(database());
    await lab.ready(db);
    await assertRestored();
  });
});
