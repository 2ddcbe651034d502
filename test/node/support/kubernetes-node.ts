import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { copyFile, mkdir, rm, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { shellWord } from "../../../api/printable.ts";
import type { Authority } from "../../../cli/sandbox/certificates.ts";
import { run } from "../../../cli/sandbox/run.ts";
import { createGuest, type Guest, openGuest } from "./guest.ts";
import { cachedContainerRuntime, hostProgram } from "./host.ts";
import { images } from "./images.ts";
import { relayAddress } from "./machine.ts";

export const nodeNames = ["node-1", "node-2"];
export const vgName = "data";

export type LabNode = ReturnType<typeof openNode>;

export interface NodeSpec {
  /** Holds a folder for each node. */
  nodesDir: string;
  name: string;
  programs: { kubelet: string; "kube-proxy": string };
  kubeconfig: string;
  /** The host's loopback ports that the node and its pods find on their own 127.0.0.1. */
  ports: number[];
  kubeletPort: number;
  /** Signs the kubelet's certificate. */
  authority: Authority;
  /** Signed the certificate with which the API server calls the kubelet. */
  clientCaFile: string;
}

const gibibyte = 2 ** 30;
const disks = [
  { serial: "system", sizeBytes: 8 * gibibyte },
  { serial: vgName, sizeBytes: 16 * gibibyte },
  { serial: "blank-1", sizeBytes: 4 * gibibyte },
  { serial: "blank-2", sizeBytes: 4 * gibibyte },
];
/** Fine timers, preemption and clearing memory ahead are all dear under emulation. */
const kernelOptions = ["highres=off", "preempt=none", "init_on_alloc=0", "transparent_hugepage=never"];
const daemons = ["containerd", "kubelet", "kube-proxy", "dnsmasq"];

const numberOf = (name: string) => nodeNames.indexOf(name) + 1;
const addressOf = (name: string) => `10.0.3.${numberOf(name)}`;
const podRangeOf = (name: string) => `10.244.${numberOf(name)}.0/24`;
const peerOf = (name: string) => nodeNames.find((other) => other !== name);

function containerdConfig(dir: string): string {
  return `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "${images.busybox}"
disable_apparmor = true
device_ownership_from_security_context = true
stats_collect_period = 3600
cni = { bin_dir = ${JSON.stringify(join(dir, "cni-bin"))}, conf_dir = ${JSON.stringify(join(dir, "cni"))} }
`;
}

function kubeletConfig(dir: string, { name, kubeletPort }: NodeSpec): object {
  return {
    apiVersion: "kubelet.config.k8s.io/v1beta1",
    kind: "KubeletConfiguration",
    port: kubeletPort,
    authentication: { x509: { clientCAFile: join(dir, "client-ca.crt") } },
    tlsCertFile: join(dir, "kubelet.crt"),
    tlsPrivateKeyFile: join(dir, "kubelet.key"),
    clusterDNS: [addressOf(name)],
    clusterDomain: "cluster.local",
    resolvConf: "/run/resolv.conf",
    volumePluginDir: "/run/volume-plugins",
    // Limits on I/O are set in the pods' cgroups.
    cgroupsPerQOS: true,
    enforceNodeAllocatable: [],
    makeIPTablesUtilChains: false,
    localStorageCapacityIsolation: false,
    evictionHard: {},
    // No image can be pulled again.
    imageGCHighThresholdPercent: 100,
    // A grown volume is noticed at a pod's next sync.
    syncFrequency: "15s",
    runtimeRequestTimeout: "10m",
    crashLoopBackOff: { maxContainerRestartPeriod: "5s" },
    featureGates: { KubeletCrashLoopBackOffMax: true },
  };
}

/**
 * Pods get their addresses from the ptp plugin. In a pod, as on the node, `relay` sends the given ports of 127.0.0.1 on
 * to the host's, so that a server there has one address for all.
 */
async function writeNetwork(dir: string, { name, ports }: NodeSpec): Promise<void> {
  const plugins = join(await cachedContainerRuntime(), "usr/lib/cni");
  const shell = "/run/guest/busybox sh";
  const relay = `echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet
/usr/sbin/nft -f - <<END
table ip relay {
  chain output { type nat hook output priority -100; ip daddr 127.0.0.1 tcp dport { ${ports.join(", ")} } dnat to ${relayAddress}; }
  chain postrouting { type nat hook postrouting priority 100; ip daddr ${relayAddress} masquerade; }
}
END`;
  const ptp = `${shellWord(join(plugins, "ptp"))}
[ "$CNI_COMMAND" != ADD ] || exec /usr/bin/nsenter --net="$CNI_NETNS" ${shell} "\${0%/*}/relay" >&2`;
  for (const [file, script] of Object.entries({ relay, ptp }))
    await writeFile(join(dir, "cni-bin", file), `#!${shell}\nset -e\n${script}\n`, { mode: 0o755 });
  for (const file of ["loopback", "host-local"]) await symlink(join(plugins, file), join(dir, "cni-bin", file));
  const ipam = { type: "host-local", subnet: podRangeOf(name), routes: [{ dst: "0.0.0.0/0" }], dataDir: "/run/ipam" };
  const network = { cniVersion: "1.0.0", name: "pods", plugins: [{ type: "ptp", ipam }] };
  await writeFile(join(dir, "cni/pods.conflist"), JSON.stringify(network));
}

function settingsOf({ name, programs }: NodeSpec, runtime: string): string {
  const settings = {
    name,
    runtime,
    machine_id: createHash("md5").update(name).digest("hex"),
    address: addressOf(name),
    peer_address: addressOf(peerOf(name)),
    peer_pods: podRangeOf(peerOf(name)),
    kubelet: programs.kubelet,
    kube_proxy: programs["kube-proxy"],
  };
  return Object.entries(settings)
    .map(([variable, value]) => `${variable}=${shellWord(value)}\n`)
    .join("");
}

/** Makes a node that starts its own programs at each boot. Its power is off, and it still needs `formatSystemDisk`. */
export async function createNode(spec: NodeSpec): Promise<LabNode> {
  const { nodesDir, name, ports, kubeletPort } = spec;
  const guest = await createGuest(join(nodesDir, name), {
    disks,
    ports,
    kernelOptions,
    servedPorts: [kubeletPort],
    memoryMiB: 3072,
    udev: true,
    deviceMapper: false,
    lasting: true,
    link: { peerDir: `../${peerOf(name)}`, mac: `52:54:00:00:03:0${numberOf(name)}` },
  });
  const dir = filesOf(guest);
  const file = (path: string) => join(dir, path);
  for (const folder of ["cni", "cni-bin", "logs"]) await mkdir(file(folder), { recursive: true });
  const runtime = await cachedContainerRuntime();
  await Promise.all([
    writeNetwork(dir, spec),
    writeFile(file("settings"), settingsOf(spec, runtime)),
    writeFile(file("containerd.toml"), containerdConfig(dir)),
    writeFile(file("kubelet.json"), JSON.stringify(kubeletConfig(dir, spec))),
    writeFile(file("hosts"), ""),
    ...daemons.map((daemon) => writeFile(file(`logs/${daemon}.log`), "")),
    copyFile(new URL("node.sh", import.meta.url), file("boot.sh")),
    copyFile(spec.kubeconfig, file("kubeconfig")),
    copyFile(spec.clientCaFile, file("client-ca.crt")),
    spec.authority.issue(file("kubelet")),
  ]);
  return openNode(nodesDir, name);
}

/** serve.sh runs the `boot.sh` in this folder. */
function filesOf(guest: Guest): string {
  return join(guest.sharedDir, "node");
}

export function openNode(nodesDir: string, name: string) {
  const guest = openGuest(join(nodesDir, name));
  const file = (path: string) => join(filesOf(guest), path);
  const logOf = (daemon: string) => readFileSync(file(`logs/${daemon}.log`), "utf8");
  for (const daemon of daemons) guest.logs.set(`the log of ${daemon}`, () => logOf(daemon));
  const [systemDisk, dataDisk, ...blankDisks] = guest.disks;

  return {
    name,
    /** Where the other node reaches it. */
    address: addressOf(name),
    /** The LVMVolumeGroup's name, and the group's name in LVM. */
    volumeGroup: `${name}-${vgName}`,
    vgName,
    guest,
    dataDisk,
    blankDisks,
    bootID: () => guest.bootID(),
    /** Pulls its power. */
    cut: () => guest.cutPower(),

    /** What the node's own LVM finds in the group, by name. */
    async volumes() {
      const columns = "lv_name,lv_size,lv_attr,lv_tags,data_percent,vg_free";
      const report = await guest.run(["lvs", "--reportformat=json", "--units=b", "--nosuffix", "-o", columns, vgName]);
      return Object.fromEntries(JSON.parse(report).report[0].lv.map((row) => [row.lv_name, row]));
    },
    /** `tree` becomes the node's /var. */
    async formatSystemDisk(tree: string) {
      // With nothing left to zero, the guest has no work to do in the background.
      const options = ["-q", "-F", "-E", "assume_storage_prezeroed=1", "-d", tree];
      await run(hostProgram("mkfs.ext4"), [...options, systemDisk.file], { timeoutMs: 600_000 });
    },
    /** Takes the place of a registry. The archive may leave out the blobs that the node has. */
    async importImages(archive: string) {
      await copyFile(archive, file("images.tar"));
      const ctr = join(await cachedContainerRuntime(), "usr/bin/ctr");
      const load = 'dd if="$0" bs=1M status=none | "$1" --namespace=k8s.io images import - && sync';
      await guest.run(["/run/guest/shells/sh", "-c", load, file("images.tar"), ctr], { timeoutMs: 600_000 });
      await rm(file("images.tar"));
    },
    /** Has its DNS server answer with these lines of a hosts file. */
    async publishNames(hosts: string) {
      await writeFile(file("hosts"), hosts);
      if (guest.bootID()) await guest.run('kill -HUP "$(cat /run/guest/dnsmasq.pid)"');
    },
    /** Throws if one of its programs has ended. */
    async assertRunning() {
      const running = (await guest.sh("cat /proc/[0-9]*/comm")).stdout.split("\n");
      for (const daemon of daemons)
        if (!running.includes(daemon))
          throw new Error(`${daemon} has ended on ${name}:\n${logOf(daemon).slice(-2000)}`);
    },
  };
}
