import { randomUUID } from "node:crypto";
import { csiDriverName } from "../../../api/csi-names.ts";
import { deviceLabelPrefix } from "../../../api/storage-names.ts";
import { claimsRig, removeNodes } from "../../hub/claims/rig.ts";
import { sharedControlPlane, uniqueName } from "../../support/control-plane.ts";
import { asDevice, asFilesystem, callCsi } from "../../support/csi-client.ts";
import { encryptedBy } from "../../support/encryption.ts";
import { runHub } from "../../support/rig.ts";
import { groupSpec } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";
import { agentPorts, runGuestAgent } from "./agent.ts";
import { bootGuest } from "./guest.ts";
import { socketRelay } from "./socket-relay.ts";

export const patiently = { timeoutMs: 240_000 };

const kubelet = "/run/kubelet";
const flags = [
  ["--filesystem-interval", "off", "--works", "off", "--lvm-timeout", "4m"],
  ["--kubelet-directory", kubelet, "--http-listen", "127.0.0.1:9742"],
].flat();

/** For a StorageClass. The Secret is never read: `attach` hands its content over, as the kubelet would. */
export const encrypted = encryptedBy("key", "default");

/** A Burstable pod's UID, and its cgroup under one of the kubelet's drivers. */
export function podUnder(driver: "cgroupfs" | "systemd") {
  const uid = randomUUID();
  const slice = `kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod${uid.replaceAll("-", "_")}.slice`;
  return { uid, cgroup: `/sys/fs/cgroup/${driver === "systemd" ? slice : `kubepods/burstable/pod${uid}`}` };
}

type Pod = ReturnType<typeof podUnder>;

/** As the kubelet and the runtime do it, with the controller enabled all the way down to a container. */
function cgroupScript({ cgroup }: Pod) {
  return `mkdir -p ${cgroup}/container; at=/sys/fs
    for part in ${cgroup.split("/").slice(3).join(" ")}; do at=$at/$part; echo +io +memory >$at/cgroup.subtree_control; done`;
}

/** A guest whose agent has the group `data`. The caller plays the kubelet, with that program's paths and cgroups. */
export async function startClaimNode(dataDisks: number) {
  const plane = await sharedControlPlane();
  await removeNodes(plane);
  const [hub, rig, relay] = await Promise.all([runHub(plane), claimsRig(plane, patiently), socketRelay()]);
  const serials = Array.from({ length: dataDisks }, (_, at) => `data-${at}`);
  const disks = [{ sizeBytes: 16 * 2 ** 20 }, ...serials.map((serial) => ({ serial }))];
  const guest = await bootGuest({ disks, ports: [...agentPorts(plane, hub), relay.port] });
  const sh = (script: string) => guest.run(script, patiently);
  async function prepare(format: boolean) {
    await sh(`${format ? "mkfs.ext4 -q /dev/vda;" : ""} mkdir ${kubelet}; mount -t ext4 /dev/vda ${kubelet}
      mount -t cgroup2 cgroup2 /sys/fs/cgroup; mkdir /sys/fs/cgroup/kubepods`);
    relay.attach(guest, `${kubelet}/plugins/${csiDriverName}/csi.sock`);
  }
  await prepare(true);
  const agent = await runGuestAgent(plane, hub, guest, { flags });
  const group = uniqueName("group");
  const matchExpressions = [{ key: `${deviceLabelPrefix}serial`, operator: "In", values: serials }];
  await rig.groups.create(group, groupSpec(agent.node, "data", { blockDeviceSelector: { matchExpressions } }));
  await rig.mark(agent.node, group);
  await rig.groups.until(group, ({ phase, nodes }) => phase === "Ready" && nodes[0].devices.length === dataDisks);

  return {
    plane,
    hub,
    rig,
    guest,
    agent,
    sh,
    async claim(name: string, parameters: object, more: object) {
      const className = await rig.addClass({ zeroNewVolumes: "false", ...parameters });
      await rig.create(name, className, { node: agent.node, ...more });
      return rig.bound(name);
    },
    makeCgroups: (...pods: Pod[]) => sh(pods.map(cgroupScript).join("\n")),
    /** Stages and publishes the PersistentVolume, and gives the path at which the pod has it. */
    async attach({ metadata: { name }, spec }, { uid }: Pod, readonly = false) {
      const [isRaw, plugin] = [spec.volumeMode === "Block", `${kubelet}/plugins/kubernetes.io/csi`];
      const targetPath = isRaw
        ? `${plugin}/volumeDevices/publish/${name}/${uid}`
        : `${kubelet}/pods/${uid}/volumes/kubernetes.io~csi/${name}/mount`;
      const request = {
        volumeId: spec.csi.volumeHandle,
        stagingTargetPath: isRaw ? `${plugin}/volumeDevices/staging/${name}` : `${plugin}/${name}/globalmount`,
        targetPath,
        readonly,
        volumeCapability: isRaw ? asDevice : asFilesystem(spec.csi.fsType),
        volumeContext: spec.csi.volumeAttributes,
        secrets: spec.csi.nodeStageSecretRef && { CRYPTO_KEY_VALUE: "a passphrase that is long enough for a test" },
      };
      for (const method of ["NodeStageVolume", "NodePublishVolume"]) await callCsi(relay.path, method, request);
      return targetPath;
    },
    /** Cuts the power, and returns once the agent serves CSI again, with or without a hub. */
    async reboot() {
      await guest.cutPower();
      await guest.boot();
      await prepare(false);
      await agent.restart({ connect: false });
      await eventually(() => agent.logged("serving CSI")[0].msg, patiently);
    },
    stop: () => Promise.all([guest.stop(), hub.stop(), relay.stop()]),
  };
}
