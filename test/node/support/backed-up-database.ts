import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { isTrue } from "../../../api/conditions.ts";
import { createStore } from "../../../cli/sandbox/backup-store.ts";
import { uniqueName } from "../../support/control-plane.ts";
import { appNamespace, type Installation, named } from "./installation.ts";
import { claimSpec, statefulSet } from "./workloads.ts";

const db = named("v1", "Pod", "db-0", appNamespace);
const volumes = {
  tables: claimSpec("thin", "64Mi"),
  raw: claimSpec("thick", "8Mi", { volumeMode: "Block" }),
};
export const claimNames = Object.keys(volumes).map((name) => `${name}-db-0`);

/** Once it is told to, it appends numbered records and syncs each. A pod that is not told writes nothing. */
const writer = `mkfifo /dev/shm/go
  (read go </dev/shm/go; n=0; while :; do n=$((n + 1)); echo $n >>/tables/records; sync /tables/records; echo $n; sleep 1; done) & :`;

export function database() {
  const container = {
    volumeMounts: [{ name: "tables", mountPath: "/tables" }],
    volumeDevices: [{ name: "raw", devicePath: "/raw" }],
  };
  // With an fsGroup, the kubelet would set the owners and modes that the restore is to bring back.
  const securityContext = { runAsUser: 0 };
  const templates = Object.entries(volumes).map(([name, claimed]) => ({ metadata: { name }, spec: claimed }));
  return statefulSet("db", { script: writer, container, spec: { securityContext } }, templates);
}

export type Backups = Awaited<ReturnType<typeof backUpWhileWriting>>;

const store = () => ({ name: uniqueName("store"), backupKey: randomBytes(32).toString("hex") });
const sh = (lab: Installation, script: string) => lab.exec(db, "sh", "-ec", script);
const contents = (lab: Installation) =>
  sh(lab, "cd /tables; sha256sum data sparse /raw; stat -c '%N %u:%g %a %h %s' data same link sparse; du -k sparse");

export function runsOn(lab: Installation, node: string) {
  return lab.until(db, ({ conditions }, { spec }) => spec.nodeName === node && isTrue(conditions, "Ready"));
}

export async function connectStore(lab: Installation, given: ReturnType<typeof store>): Promise<void> {
  await createStore(lab.plane.client, { ...lab.store, ...given }, given.name);
  await lab.ready(named("nodeward.dev/v1alpha1", "BackupStore", given.name));
}

/** Starts the database on the second node, and backs both of its claims up into a new store. */
export async function backUpWhileWriting(lab: Installation) {
  const [other, own] = lab.nodes;
  const lastAcknowledged = async () =>
    Number(await lab.kubectl("logs", `--namespace=${appNamespace}`, "db-0", "--tail=1"));
  const target = store();
  await connectStore(lab, target);
  await lab.kubectl("cordon", other.name);
  await lab.create(database());
  await runsOn(lab, own.name);
  await lab.kubectl("uncordon", other.name);
  await sh(
    lab,
    `cd /tables
    head -c 2097152 /dev/urandom >data; chown 1234:5678 data; chmod 640 data; ln data same; ln -s data link
    truncate -s 8388608 sparse
    head -c 2097152 /dev/urandom | dd of=/raw bs=1M seek=3 conv=notrunc
    sync; echo >/dev/shm/go`,
  );
  const written = await contents(lab);
  await lab.patiently(async () => assert.ok((await lastAcknowledged()) > 0));

  const before = await lastAcknowledged();
  const asked = claimNames.map((claimName) => ({
    ...named("nodeward.dev/v1alpha1", "VolumeBackup", claimName, appNamespace),
    spec: { storeName: target.name, claimName },
  }));
  for (const backup of asked) await lab.create(backup);
  for (const backup of asked) {
    const { status } = await lab.until(backup, ({ phase }) => phase === "Succeeded" || phase === "Failed");
    assert.equal(status.phase, "Succeeded", JSON.stringify(status.conditions));
  }
  return { store: target, written, before, after: await lastAcknowledged() };
}

/** The records must be those of one instant between the backup's start and its end. */
export async function assertRestored(lab: Installation, { written, before, after }: Backups): Promise<void> {
  await lab.ready(db);
  assert.equal(await contents(lab), written);
  const records = (await sh(lab, "cat /tables/records")).split("\n").map(Number);
  assert.deepEqual(
    records,
    records.map((_, index) => index + 1),
  );
  assert.ok(records.length >= before && records.length < after, `${records.length} is not in ${before}..${after}`);
}
