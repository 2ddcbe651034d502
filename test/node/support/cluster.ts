import { mkdir, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { createAuthority } from "../../../cli/sandbox/certificates.ts";
import { launchControlPlane, startScheduler } from "../../../cli/sandbox/control-plane.ts";
import { Daemon } from "../../../cli/sandbox/daemon.ts";
import { freePort } from "../../../cli/sandbox/ports.ts";
import { findPrograms, sandboxPrograms } from "../../../cli/sandbox/programs.ts";
import { flags, run } from "../../../cli/sandbox/run.ts";
import { ignoring } from "../../../kube/api-error.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { nodes as nodeObjects } from "../../../kube/nodes.ts";
import type { Scope } from "../../../kube/scope.ts";
import { resourceOf } from "../../support/works.ts";
import { buildImages, unpackImages } from "./images.ts";
import { createNode, type LabNode, nodeNames } from "./kubernetes-node.ts";
import { relayAddress } from "./machine.ts";

// A Kubernetes cluster with nothing of ours installed: a control plane on the host, and two nodes in QEMU.

/** What lies where in a lab's directory. */
export function layoutOf(dir: string) {
  return { planeDir: join(dir, "control-plane"), nodesDir: join(dir, "nodes"), imagesDir: join(dir, "images") };
}

export function clusterPrograms() {
  const names = [...sandboxPrograms, "kubelet", "kube-proxy", "helm"] as const;
  return findPrograms(names, { env: process.env, progress: console.log });
}

/** It refuses privileged pods by default, and can call the kubelets. */
async function startPlane(scope: Scope, dir: string) {
  await mkdir(dir, { recursive: true });
  const programs = await clusterPrograms();
  const callers = await createAuthority(join(dir, "client-ca.crt"));
  const { certFile, keyFile } = await callers.issue(join(dir, "kubelet-client"));
  const podSecurity = {
    apiVersion: "pod-security.admission.config.k8s.io/v1",
    kind: "PodSecurityConfiguration",
    defaults: { enforce: "baseline" },
  };
  const plugins = [{ name: "PodSecurity", configuration: podSecurity }];
  const admission = join(dir, "admission.json");
  await writeFile(
    admission,
    JSON.stringify({ apiVersion: "apiserver.config.k8s.io/v1", kind: "AdmissionConfiguration", plugins }),
  );
  const apiServerFlags = flags({
    "admission-control-config-file": admission,
    "kubelet-client-certificate": certFile,
    "kubelet-client-key": keyFile,
    "kubelet-preferred-address-types": "ExternalIP",
    "kubelet-timeout": "1m",
  });
  const plane = await launchControlPlane(scope, { dir, programs, apiServerFlags, bare: true, kubelets: true });
  // The API server reloads its certificate, which now also covers the address that pods dial.
  await plane.authority.issue(join(dir, "pki/kube-apiserver"), { hosts: ["127.0.0.1", "10.96.0.1"] });
  await startScheduler(dir, programs["kube-scheduler"], plane);
  return { ...plane, programs, clientCaFile: callers.caFile };
}

/** Pods reach the API server at the relay, and the API server may call the kubelets. */
async function joinNetworks(client: KubeClient, apiPort: number): Promise<void> {
  const slice = {
    apiVersion: "discovery.k8s.io/v1",
    kind: "EndpointSlice",
    metadata: { name: "kubernetes", namespace: "default", labels: { "kubernetes.io/service-name": "kubernetes" } },
    addressType: "IPv4",
    endpoints: [{ addresses: [relayAddress] }],
    ports: [{ name: "https", port: apiPort }],
  };
  const apiGroup = "rbac.authorization.k8s.io";
  const binding = {
    apiVersion: `${apiGroup}/v1`,
    kind: "ClusterRoleBinding",
    metadata: { name: "api-server-calls-kubelet" },
    roleRef: { apiGroup, kind: "ClusterRole", name: "system:kubelet-api-admin" },
    subjects: [{ apiGroup, kind: "User", name: "nodeward-sandbox" }],
  };
  for (const object of [slice, binding]) await client.create(resourceOf(object), object);
}

/** Makes its Node if there is none, with the address at which the API server finds the kubelet's forwarded port. */
export async function registerNode(client: KubeClient, { name, address }: LabNode): Promise<void> {
  const addresses = [
    { type: "InternalIP", address },
    { type: "ExternalIP", address: "127.0.0.1" },
  ];
  const labels = { "kubernetes.io/hostname": name, "kubernetes.io/os": "linux" };
  await ignoring([409], client.create(nodeObjects, { metadata: { name, labels }, status: { addresses } }));
}

/** Starts the control plane, and makes the nodes, which have no system yet. Pods reach the host's `ports` too. */
export async function createCluster(scope: Scope, dir: string, ports: number[]) {
  const { planeDir, nodesDir } = layoutOf(dir);
  const plane = await startPlane(scope, planeDir);
  const apiPort = Number(new URL(plane.server).port);
  await joinNetworks(plane.client, apiPort);
  const nodes: LabNode[] = [];
  for (const name of nodeNames)
    nodes.push(
      await createNode({ ...plane, nodesDir, name, ports: [apiPort, ...ports], kubeletPort: await freePort() }),
    );
  return { plane, nodes };
}

/** Ends the cluster's processes, however far it came. */
export async function haltCluster(dir: string): Promise<void> {
  const { planeDir, nodesDir } = layoutOf(dir);
  const homes = [planeDir, ...nodeNames.map((name) => join(nodesDir, name))];
  await Promise.all(homes.flatMap((home) => Daemon.allIn(home)).map((daemon) => daemon.kill()));
}

export async function removeCluster(dir: string): Promise<void> {
  await haltCluster(dir);
  const { planeDir, nodesDir } = layoutOf(dir);
  for (const home of [planeDir, nodesDir]) await rm(home, { recursive: true, force: true });
}

/** Gives the nodes the images that were last built for this lab. Unpacking them on the host saves minutes. */
export async function installSystems(dir: string, nodes: LabNode[]): Promise<void> {
  const { imagesDir, nodesDir } = layoutOf(dir);
  const tree = join(nodesDir, "system");
  await unpackImages(imagesDir, join(tree, "lib/containerd"));
  await Promise.all(nodes.map((node) => node.formatSystemDisk(tree)));
  await rm(tree, { recursive: true });
}

/** Builds the images again, and gives the running nodes the layers that have changed. Says if any has. */
export async function updateImages(dir: string, nodes: LabNode[]): Promise<boolean> {
  const { imagesDir } = layoutOf(dir);
  const next = join(imagesDir, "next");
  const blobsIn = (layout: string) => readdir(join(layout, "blobs/sha256"));
  await buildImages(next);
  const [before, after] = await Promise.all([imagesDir, next].map((layout) => readFile(join(layout, "index.json"))));
  const changed = !before.equals(after);
  if (changed) {
    const had = await blobsIn(imagesDir);
    const added = (await blobsIn(next)).filter((blob) => !had.includes(blob)).map((blob) => `blobs/sha256/${blob}`);
    const archive = join(next, "added.tar");
    await run("tar", ["-C", next, "-cf", archive, "oci-layout", "index.json", ...added]);
    await Promise.all(nodes.map((node) => node.importImages(archive)));
    await run("tar", ["-C", imagesDir, "-xf", archive]);
  }
  await rm(next, { recursive: true });
  return changed;
}
