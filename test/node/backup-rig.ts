import assert from "node:assert/strict";
import { dirname } from "node:path";
import { csiDriverName } from "../../api/csi-names.ts";
import { backupStores, volumeBackups } from "../../api/resources.ts";
import { valuesOf } from "../../cli/volume/rekey-plan.ts";
import { Bucket } from "../../hub/backups/s3.ts";
import { secrets } from "../../kube/built-in.ts";
import { claimsRig } from "../hub/claims/rig.ts";
import { sharedControlPlane, systemNamespace, uniqueName } from "../support/control-plane.ts";
import { asDevice, asFilesystem, volumeCalls } from "../support/csi-client.ts";
import { runHub } from "../support/rig.ts";
import { resticProgram, sharedS3 } from "../support/s3.ts";
import { groupSpec } from "../support/storage-rig.ts";
import { eventually } from "../support/wait.ts";
import { agentPorts, runGuestAgent } from "./support/agent.ts";
import { bootGuest } from "./support/guest.ts";
import { socketRelay } from "./support/socket-relay.ts";

const patiently = { timeoutMs: 480_000 };
const kubelet = "/run/kubelet";

/** The real hub, a store, and an agent in a guest whose group `data` has the thin pool `pool`. The test is the kubelet. */
export async function guestWithBackups() {
  const [plane, s3, restic, relay] = await Promise.all([
    sharedControlPlane(),
    sharedS3(),
    resticProgram(),
    socketRelay(),
  ]);
  const { client } = plane;
  // The hub runs in this process.
  if (!process.env.PATH.includes(dirname(restic))) process.env.PATH += `:${dirname(restic)}`;
  const hub = await runHub(plane);
  const ports = [...agentPorts(plane, hub), relay.port, Number(new URL(s3.endpoint).port)];
  const guest = await bootGuest({ disks: [{ serial: "data", sizeBytes: 2 ** 31 }], ports });
  const sh = (script: string) => guest.run(script, patiently);
  const prepare = async () => {
    await sh(`mkdir -p ${kubelet}`);
    relay.attach(guest, `${kubelet}/plugins/${csiDriverName}/csi.sock`);
  };
  await prepare();
  const flags = [
    "--filesystem-interval",
    "off",
    "--works",
    "off",
    "--lvm-timeout",
    "4m",
    "--kubelet-directory",
    kubelet,
  ];
  const agent = await runGuestAgent(plane, hub, guest, {
    flags,
    env: { PATH: `${dirname(restic)}:/usr/sbin:/usr/bin:/sbin:/bin` },
  });
  const claims = await claimsRig(plane, patiently);
  const { namespace } = claims;
  const blockDeviceSelector = { matchLabels: { "status.blockdevice.storage.deckhouse.io/serial": "data" } };
  const thinPools = [{ name: "pool", size: "512Mi", allocationLimit: "400%" }];
  await claims.groups.create(namespace, groupSpec(agent.node, "data", { blockDeviceSelector, thinPools }));
  await claims.mark(agent.node, namespace);

  const { endpoint, bucket, accessKeyId, secretAccessKey } = s3;
  const stringData = {
    AWS_ACCESS_KEY_ID: accessKeyId,
    AWS_SECRET_ACCESS_KEY: secretAccessKey,
    BACKUP_KEY: uniqueName("a long key"),
  };
  await client.create(secrets, { metadata: { name: namespace, namespace: systemNamespace }, stringData });
  const storeSpec = { s3: { endpoint, bucket, prefix: namespace }, secretName: namespace };
  await client.create(backupStores, { metadata: { name: namespace }, spec: storeSpec });
  await claims.groups.phase(namespace, "Ready");

  const requests = new Map<string, object>();
  const csi = volumeCalls(
    () => relay.path,
    (id) => requests.get(id),
  );
  /** As the kubelet, it reads the Secret anew. Gives the path at which a pod would find the claim, and its volume's name. */
  async function callFor(name: string) {
    const { volumeMode, csi: source } = (await claims.bound(name)).spec;
    const [id, path] = [source.volumeHandle, `${kubelet}/pods/${name}/volume`];
    requests.set(id, {
      stagingTargetPath: `${kubelet}/staging/${name}`,
      targetPath: path,
      volumePath: path,
      volumeCapability: volumeMode === "Block" ? asDevice : asFilesystem(source.fsType),
      volumeContext: source.volumeAttributes,
      secrets: source.nodeStageSecretRef && valuesOf(await client.get(secrets, source.nodeStageSecretRef)),
    });
    return { id, path };
  }
  const backupOf = (name: string) => client.get(volumeBackups, { namespace, name });

  return {
    plane,
    hub,
    store: { ...s3, backupKey: stringData.BACKUP_KEY },
    guest,
    agent,
    claims,
    sh,
    stop: () => Promise.all([guest.stop(), hub.stop()]),
    until: (assertion) => eventually(assertion, patiently),
    keysIn: async (repository: string, type: string) => new Bucket(storeSpec.s3, s3).list(`${repository}/${type}/`),
    async reboot() {
      await guest.cutPower();
      await guest.boot();
      await prepare();
      await agent.restart();
    },
    async addClaim(name: string, parameters: object, spec: object) {
      await claims.create(name, await claims.addClass(parameters), { node: agent.node, ...spec });
    },
    csi,
    callFor,
    async attach(name: string) {
      const { id, path } = await callFor(name);
      await csi.attach(id);
      return { id, path };
    },
    backupOf,
    startBackup: (name: string, claimName: string, annotations = {}) =>
      client.create(volumeBackups, {
        metadata: { name, namespace, annotations },
        spec: { storeName: namespace, claimName },
      }),
    /** Gives its status, which must end as Succeeded. */
    async succeeded(name: string) {
      const { status } = await eventually(async () => {
        const backup = await backupOf(name);
        assert.match(backup.status?.phase ?? "", /Succeeded|Failed/, JSON.stringify(backup.status));
        return backup;
      }, patiently);
      assert.equal(status.phase, "Succeeded", JSON.stringify(status.conditions));
      return status;
    },
  };
}

export function restoreOf(name: string) {
  return { dataSourceRef: { apiGroup: "nodeward.dev", kind: "VolumeBackup", name } };
}
