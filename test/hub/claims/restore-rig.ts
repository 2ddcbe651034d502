import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { backupAnnotations, repositoryPath, secretKeys } from "../../../api/backup-names.ts";
import { headerBytesOf, keySecretOf } from "../../../api/encryption.ts";
import { timestamp } from "../../../api/object.ts";
import { claimConditions } from "../../../api/reasons/storage.ts";
import { backupStores, lvmLogicalVolumes, volumeBackups } from "../../../api/resources.ts";
import { OpenStore } from "../../../hub/backups/open-store.ts";
import { secrets } from "../../../kube/built-in.ts";
import { bytesOf } from "../../../kube/volume-kinds.ts";
import { pods } from "../../../kube/workload-kinds.ts";
import { restoreKind } from "../../../proto/stream.ts";
import { startApiProxy } from "../../support/api-proxy.ts";
import { hubAccount, sharedControlPlane, systemNamespace } from "../../support/control-plane.ts";
import { runHub } from "../../support/rig.ts";
import { sharedS3 } from "../../support/s3.ts";
import { builtCommand } from "../../support/sandbox.ts";
import { eventually } from "../../support/wait.ts";
import { claimsRig, removeNodes } from "./rig.ts";
import { thinNode } from "./thin-node.ts";

export const fromBackup = (name: string) => ({
  dataSourceRef: { apiGroup: "nodeward.dev", kind: "VolumeBackup", name },
});

/**
 * The real hub, store and command, with two scripted nodes, since no agent can fill a volume without device-mapper.
 * A backup is a record in the store, which the hub finds. A volume's data is the ID of the snapshot that it was sent.
 */
export async function restoreRig(waiting = { timeoutMs: 120_000 }) {
  const [plane, s3] = await Promise.all([sharedControlPlane(), sharedS3()]);
  const { client } = plane;
  await removeNodes(plane);
  const proxy = await startApiProxy(plane);
  const kubeconfig = await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount }), proxy.server);
  const [hub, rig, command] = await Promise.all([
    runHub(plane, { kubeconfig }),
    claimsRig(plane, waiting),
    builtCommand(),
  ]);
  const { namespace } = rig;
  const stringData = {
    [secretKeys.accessKeyId]: s3.accessKeyId,
    [secretKeys.secretAccessKey]: s3.secretAccessKey,
    [secretKeys.backupKey]: randomBytes(16).toString("hex"),
  };
  const spec = {
    s3: { endpoint: s3.endpoint, bucket: s3.bucket, prefix: namespace },
    secretName: namespace,
    readOnly: true,
  };
  const store = new OpenStore(spec, stringData);
  await client.create(secrets, { metadata: { name: namespace, namespace: systemNamespace }, stringData });
  await client.create(backupStores, { metadata: { name: namespace }, spec });

  const nodes = [];
  const data = new Map();
  let answer;
  let cutAtMs = Date.now() - 86_400_000;

  async function addNode() {
    const node = await thinNode(plane, hub, rig);
    node.answers[restoreKind] = ({ name, uid, restore }) => {
      if (!restore) return { state: "Pending" };
      const { damage = [], ...progress } = (typeof answer === "function" ? answer(restore) : answer) ?? {
        phase: "Succeeded",
      };
      if (progress.phase === "Succeeded" && !node.filled.has(uid)) {
        node.filled.add(uid);
        data.set(name, { node: node.name, snapshot: restore.snapshotId });
      }
      const state = progress.phase === "Running" ? "Pending" : "Created";
      return { state, restore: { progress, damage, damageCount: damage.length } };
    };
    nodes.push(node);
    return node;
  }
  await Promise.all([addNode(), addNode()]);

  return {
    ...rig,
    plane,
    proxy,
    hub,
    nodes,
    addNode,
    usual: await rig.addClass(),
    /** What the nodes say of each restore from now on, or a function of its spec that gives that. Default: Succeeded. */
    answerRestores(given) {
      answer = given;
      for (const node of nodes) node.report();
    },
    startBackup: (claimName: string, name: string) =>
      client.create(volumeBackups, { metadata: { name, namespace }, spec: { storeName: "absent", claimName } }),
    /** Each is cut a minute after the one before. */
    async backUp(claimName: string, name: string) {
      const pv = await rig.bound(claimName);
      const [size, keySecret] = [pv.spec.capacity.storage, keySecretOf(pv)];
      const {
        metadata,
        spec: { storageClassName, volumeMode, accessModes },
      } = await rig.get(claimName);
      const claim = {
        namespace,
        uid: metadata.uid,
        labels: metadata.labels,
        storageClassName,
        volumeAttributesClassName: pv.spec.volumeAttributesClassName,
        volumeMode,
        accessModes,
        size,
        keySecret,
      };
      cutAtMs += 60_000;
      const status = {
        cutAt: timestamp(cutAtMs),
        content: keySecret ? "luks" : "ext4",
        volumeBytes: Number(bytesOf(size) + headerBytesOf(pv)),
        claim,
      };
      const address = { repository: repositoryPath(spec, metadata), snapshotID: randomBytes(32).toString("hex") };
      await store.writeRecord(address, { version: 1, name, uid: crypto.randomUUID(), status });
      await client.patch(
        backupStores,
        { name: namespace },
        { metadata: { annotations: { [backupAnnotations.list]: name } } },
      );
      return eventually(async () => {
        const backup = await client.get(volumeBackups, { namespace, name });
        assert.equal(
          backup?.status?.phase,
          "Succeeded",
          JSON.stringify(await client.get(backupStores, { name: namespace })),
        );
        return backup;
      }, waiting);
    },
    dataOf: async (name: string) => data.get((await rig.bound(name)).spec.csi.volumeHandle),
    /** The names of all volumes that were made for the claim. */
    async volumesOf(name: string) {
      const { uid } = (await rig.get(name)).metadata;
      const names = (await client.list(lvmLogicalVolumes)).items.map(({ metadata }) => metadata.name);
      return names.filter((each) => each.includes(uid));
    },
    tells: (name: string, text: RegExp) =>
      rig.until(name, ({ status }) => status.conditions?.some(({ message }) => text.test(message))),
    /** Waits for the reason of a restore in place, and gives the message. */
    async says(name: string, reason: string) {
      const { restoring } = claimConditions;
      const { status } = await rig.until(name, ({ status }) => restoring.find(status.conditions)?.reason === reason);
      return restoring.find(status.conditions).message;
    },
    /** The test is its kubelet. */
    async runPod(name: string, node, claimNames: string[], { phase = "Running", ...more } = {}) {
      const metadata = { name, namespace };
      const volumes = claimNames.map((claimName) => ({ name: claimName, persistentVolumeClaim: { claimName } }));
      const podSpec = { nodeName: node.name, containers: [{ name: "main", image: "none" }], volumes, ...more };
      await eventually(() => client.create(pods, { metadata, spec: podSpec }));
      const conditions = [{ type: "Ready", status: phase === "Running" ? "True" : "False" }];
      await client.patch(pods, metadata, { status: { phase, conditions } }, { subresource: "status" });
      const pod = {
        get: () => client.get(pods, metadata),
        isEvicted: async () => (await pod.get()).metadata.deletionTimestamp !== undefined,
        stop: () => client.delete(pods, metadata, { gracePeriodSeconds: 0 }),
        stopOnceEvicted: () => eventually(async () => assert.ok(await pod.isEvicted(), name), waiting).then(pod.stop),
      };
      return pod;
    },
    restore(...args: string[]) {
      return this.run("backup", "restore", ...args);
    },
    /** Runs `nodeward` as a user does. `stderr()` is what it has written so far. */
    run(...args: string[]) {
      let [child, written] = [undefined, ""];
      const ended = new Promise((resolve) => {
        const argv = [command, ...args, "--kubeconfig", plane.kubeconfig];
        child = execFile(process.execPath, argv, { timeout: 170_000 }, (error, stdout, stderr) =>
          resolve({ code: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
        );
      });
      child.stdin.end();
      child.stderr.on("data", (text) => (written += text));
      return Object.assign(ended, { stderr: () => written });
    },
    async stop() {
      await Promise.all([...nodes.map((node) => node.stop()), hub.stop()]);
      await proxy.stop();
      for (const { metadata } of (await client.list(volumeBackups, { namespace })).items) {
        await client.patch(volumeBackups, metadata, { metadata: { finalizers: null } });
        await client.delete(volumeBackups, { namespace, name: metadata.name });
      }
      await client.delete(backupStores, { name: namespace });
      await removeNodes(plane);
    },
  };
}
