import { mkdir, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { tokenAudience, workNamespaceFor } from "../../api/names.ts";
import { storeConditions } from "../../api/reasons/backups.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { backupStores, blockDevices, lvmVolumeGroups, nodeAgents } from "../../api/resources.ts";
import { namespaces } from "../../kube/built-in.ts";
import type { KubeClient } from "../../kube/client.ts";
import { messageOf } from "../../kube/log.ts";
import { isReady, nodes as nodeObjects } from "../../kube/nodes.ts";
import type { Scope } from "../../kube/scope.ts";
import { silentScope } from "../client.ts";
import { waitFor } from "../poll.ts";
import { addBackupStore } from "./backup-store.ts";
import {
  agentAccount,
  createNode,
  hubAccount,
  installDriver,
  issueToken,
  systemNamespace,
  writeKubeconfig,
} from "./cluster.ts";
import { type ControlPlane, launchControlPlane, startScheduler } from "./control-plane.ts";
import { Daemon } from "./daemon.ts";
import { type DemoContext, fillWithDemo } from "./demo.ts";
import {
  claimDirectory,
  haltSandbox,
  removeSandbox,
  type Sandbox,
  type SandboxNode,
  writeSandbox,
} from "./directory.ts";
import { createLoopGroup, hasDeviceMapper, type LoopGroupOptions, whyNoLoopGroups } from "./loop-group.ts";
import { launchMember, type SandboxContext, saveMember } from "./members.ts";
import { freePort } from "./ports.ts";
import { controlPlanePrograms, findPrograms } from "./programs.ts";
import { flags } from "./run.ts";
import { standInReadyMessage } from "./stand-in.ts";

export interface UpOptions {
  /** Default: 3, or what the demo needs. */
  nodes?: number;
  /** Default: none, as for the tour, which has no pod. */
  scheduler?: boolean;
  /** For each node. Default 0. */
  spareDisks?: number;
  /** As the agent's flag takes it. Default: the agent's. */
  evictionGracePeriod?: string;
  /** Whether it gets an S3 server and a BackupStore. Default: false. */
  backups?: boolean;
  /** Whether it is filled with the demo's fleet, which has backups wherever they can be made. Default: false. */
  demo?: boolean;
}

/** The demo's claims have their places on this many nodes, and their sizes are for these disks. */
const demoNodes = 6;
const demoDisks = { disks: 2, sizeBytes: 50 * 2 ** 30 };

/** Starts a sandbox in the background. If that fails, only its files remain, and if it is interrupted, nothing. */
export async function startSandbox(given: SandboxContext, options: UpOptions): Promise<Sandbox> {
  const noDisks = options.spareDisks && whyNoLoopGroups(given.env);
  if (noDisks) throw new Error(`--spare-disks cannot be given here: ${noDisks}`);
  if (options.demo && (options.nodes ?? demoNodes) < demoNodes)
    throw new Error(`--demo needs at least ${demoNodes} nodes: give more, or leave out --nodes`);
  const context = { ...given, dir: await claimDirectory(given.dir) };
  const scope = silentScope();
  context.signal?.addEventListener("abort", () => scope.abort());
  try {
    const sandbox = await bringUp(scope, context, options);
    await writeSandbox(context.dir, sandbox);
    return sandbox;
  } catch (error) {
    await (context.signal?.aborted ? removeSandbox : haltSandbox)(context.dir);
    throw error;
  } finally {
    await scope.close();
  }
}

async function bringUp(scope: Scope, context: SandboxContext, options: UpOptions): Promise<Sandbox> {
  const { dir, progress } = context;
  const programs = await findPrograms(controlPlanePrograms, context);
  await mkdir(join(dir, "bin"));
  await symlink(programs.kubectl, join(dir, "bin", "kubectl"));

  progress("Starting etcd, the API server and the controller manager");
  const plane = await launchControlPlane(scope, { dir, programs });
  if (options.scheduler) await addScheduler(context, plane);
  const store = await addStoreIfWanted(context, plane.client, options);
  const hub = await prepareHub(dir, plane);
  const { names, disks } = layoutOf(context, options);
  const agentFlags = flags({
    "hub-address": hub.address,
    "hub-ca-file": hub.caFile,
    "move-host": "127.0.0.1",
    "move-port": 0,
    ...(options.evictionGracePeriod && { "eviction-grace-period": options.evictionGracePeriod }),
  });
  const standInArgs = ["sandbox", "stand-in", `--kubeconfig=${plane.kubeconfig}`, ...names];
  await saveMember(dir, "stand-in", { args: standInArgs, readyMessage: standInReadyMessage });

  progress(`Starting the hub and ${names.length === 1 ? "1 agent" : `${names.length} agents`}`);
  const whenUp = [await launchMember(context, "hub"), await launchMember(context, "stand-in")];
  const nodes: SandboxNode[] = [];
  for (const name of names) nodes.push(await prepareNode(context, plane, { name, agentFlags, disks }));
  for (const wait of whenUp.splice(0)) await wait();
  for (const name of names) whenUp.push(await launchMember(context, name));
  for (const wait of whenUp) await wait();
  await waitUntilSettled(context, plane.client, { nodes, store }, options.spareDisks);
  if (options.demo) {
    progress("Filling it with the demo's fleet");
    await fillWithDemo({ dir, client: plane.client, until: waiterFor(context) }, { nodes, store });
  }

  const { kubeconfig, server, caFile, token } = plane;
  return { kubeconfig, server, caFile, token, hub, nodes, store };
}

/** Without `disks`, storage is off. */
function layoutOf(
  { env, progress }: SandboxContext,
  { demo, nodes = demo ? demoNodes : 3, spareDisks }: UpOptions,
): { names: string[]; disks?: Partial<LoopGroupOptions> } {
  const names = Array.from({ length: nodes }, (_, index) => `node-${index + 1}`);
  const noStorage = whyNoLoopGroups(env);
  if (!noStorage) return { names, disks: { ...(demo && demoDisks), spareDisks } };
  progress(`Storage is off: ${noStorage}`);
  return { names };
}

async function addStoreIfWanted(
  context: SandboxContext,
  client: KubeClient,
  { backups, demo }: UpOptions,
): Promise<Sandbox["store"]> {
  if (backups) return addBackupStore(context, client);
  if (!demo || whyNoLoopGroups(context.env)) return undefined;
  const why = hasDeviceMapper()
    ? await findPrograms(["restic", "weed"], context).then(() => undefined, messageOf)
    : "the kernel has no device-mapper";
  context.signal?.throwIfAborted();
  if (!why) return addBackupStore(context, client);
  context.progress(`The demo has no backups: ${why}`);
  return undefined;
}

/** All else works without it, so a machine that cannot get the program still has a sandbox. */
async function addScheduler(context: SandboxContext, plane: ControlPlane): Promise<void> {
  const found = await findPrograms(["kube-scheduler"], context).catch((error: unknown) => {
    context.signal?.throwIfAborted();
    context.progress(`The scheduler is off: ${messageOf(error)}`);
  });
  if (!found) return;
  await installDriver(plane.client);
  await startScheduler(context.dir, found["kube-scheduler"], plane);
}

async function prepareHub(dir: string, plane: ControlPlane): Promise<Sandbox["hub"]> {
  const address = `127.0.0.1:${await freePort()}`;
  const { certFile, keyFile } = await plane.authority.issue(join(dir, "pki", "hub"));
  const token = await issueToken(plane.client, { account: hubAccount });
  const hubFlags = flags({
    kubeconfig: await writeKubeconfig(join(dir, "pki", "hub.kubeconfig"), { ...plane, token }),
    listen: address,
    "tls-cert-file": certFile,
    "tls-key-file": keyFile,
    "tls-ca-file": plane.caFile,
    namespace: systemNamespace,
    "agent-service-account": agentAccount,
  });
  await saveMember(dir, "hub", { args: ["hub", ...hubFlags], readyMessage: "hub serving" });
  return { address, caFile: plane.caFile, pidFile: new Daemon(dir, "hub").pidFile };
}

async function prepareNode(
  { dir, env }: SandboxContext,
  plane: ControlPlane,
  { name, agentFlags, disks }: { name: string; agentFlags: string[]; disks?: Partial<LoopGroupOptions> },
): Promise<SandboxNode> {
  const nodeDir = join(dir, "nodes", name);
  await mkdir(nodeDir, { recursive: true, mode: 0o700 });
  await createNode(plane.client, name, { "kubernetes.io/hostname": name, "kubernetes.io/os": "linux" });
  const token = await issueToken(plane.client, { node: name });
  const hubTokenFile = join(nodeDir, "hub-token");
  await writeFile(hubTokenFile, await issueToken(plane.client, { node: name, audience: tokenAudience }), {
    mode: 0o600,
  });
  const group = disks && (await createLoopGroup({ ...disks, dir: nodeDir, name: `${name}-data`, env }));
  const ownFlags = flags({
    kubeconfig: await writeKubeconfig(join(nodeDir, "kubeconfig"), { ...plane, token }),
    "node-name": name,
    "hub-token-file": hubTokenFile,
    storage: group ? "on" : "off",
    ...(group && {
      devices: [...group.devices, ...group.spares].join(","),
      "file-device-directory": join(nodeDir, "files"),
    }),
  });
  await saveMember(dir, name, {
    args: ["agent", ...agentFlags, ...ownFlags],
    env: group && { LVM_SYSTEM_DIR: group.lvmSystemDir },
    readyMessage: "connected to hub",
  });
  return {
    name,
    workNamespace: workNamespaceFor(name),
    pidFile: new Daemon(dir, name).pidFile,
    ...(group && { volumeGroup: group.name, vgName: group.vgName, lvmSystemDir: group.lvmSystemDir }),
  };
}

/** Its waits end as soon as one of the sandbox's processes has. */
function waiterFor({ dir, signal }: SandboxContext): DemoContext["until"] {
  const giveUp = (): void => {
    signal?.throwIfAborted();
    for (const daemon of Daemon.allIn(dir)) daemon.assertRunning();
  };
  return (what, check) => waitFor(`${what} (the logs are in ${join(dir, "logs")})`, check, { giveUp });
}

async function waitUntilSettled(
  context: SandboxContext,
  client: KubeClient,
  { nodes, store }: Pick<Sandbox, "nodes" | "store">,
  spareDisks = 0,
): Promise<void> {
  const until = waiterFor(context);
  for (const { name, workNamespace, volumeGroup } of nodes) {
    await until(`Node ${name} to be Ready`, async () => isReady(await client.get(nodeObjects, { name })));
    await until(`NodeAgent ${name} to be Connected`, async () =>
      nodeConditions.connected.isTrue((await client.get(nodeAgents, { name }))?.status?.conditions),
    );
    await until(`namespace ${workNamespace}`, () => client.get(namespaces, { name: workNamespace }));
    if (volumeGroup === undefined) continue;
    await until(
      `LVMVolumeGroup ${volumeGroup} to be Ready`,
      async () => (await client.get(lvmVolumeGroups, { name: volumeGroup }))?.status?.phase === "Ready",
    );
    await until(`the spare disks of ${name}`, async () => {
      const { items } = await client.list(blockDevices, { labelSelector: `kubernetes.io/hostname=${name}` });
      return items.filter(({ status }) => status?.consumable).length >= spareDisks;
    });
  }
  if (store) {
    await until(`BackupStore ${store.name} to be Ready`, async () =>
      storeConditions.ready.isTrue((await client.get(backupStores, store))?.status?.conditions),
    );
  }
  // Until the controller manager has made this account, a pod in the namespace is refused.
  const path = "/api/v1/namespaces/default/serviceaccounts/default";
  await until("the controller manager", () => client.request({ method: "GET", path }));
}
