import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { isTrue } from "../../../api/conditions.ts";
import { silentScope } from "../../../cli/client.ts";
import { flags, run } from "../../../cli/sandbox/run.ts";
import type { S3Access } from "../../../cli/sandbox/s3-server.ts";
import { KubeClient } from "../../../kube/client.ts";
import { loadCredentials } from "../../../kube/credentials.ts";
import type { Scope } from "../../../kube/scope.ts";
import { atEnd } from "../../support/clean-up.ts";
import { systemNamespace, uniqueName } from "../../support/control-plane.ts";
import { nodeward } from "../../support/sandbox.ts";
import { eventually } from "../../support/wait.ts";
import { resourceOf } from "../../support/works.ts";
import { clusterPrograms, layoutOf, registerNode, updateImages } from "./cluster.ts";
import { showOnFailure } from "./failure-logs.ts";
import { checkout } from "./guest.ts";
import { hostHub } from "./host-hub.ts";
import { images } from "./images.ts";
import { type LabNode, nodeNames, openNode } from "./kubernetes-node.ts";

export type Installation = Awaited<ReturnType<typeof handlesOn>>;
type Program = "hub" | "agent";

/** Where the hub runs: in a pod on each node, in one pod on the first node, or on the host, which is far cheaper. */
export type HubPlace = "pods" | "pod" | "host";

/** Kept beside the control plane's files, for whoever attaches later. */
export interface HubSetting {
  place: HubPlace;
  /** The host's port for a hub there. */
  port: number;
}

export const hubSettingFile = (dir: string) => join(layoutOf(dir).planeDir, "hub.json");

const hubPlacements = {
  pods: { replicas: 2 },
  pod: { replicas: 1, nodeSelector: { "kubernetes.io/hostname": nodeNames[0] } },
  host: { replicas: 0 },
};

/** The content of lab.json, which users' scripts read. */
export interface LabFile {
  kubeconfig: string;
  server: string;
  caFile: string;
  token: string;
  image: string;
  store: S3Access;
  nodes: { name: string; volumeGroup: string; diskFiles: string[] }[];
}

export const labFile = (dir: string) => join(dir, "lab.json");

/** Where works may be applied, and where the tests' pods run. */
export const appNamespace = "apps";

/** Names an object for `get`, `until`, `remove` and `gone`. A manifest does too. */
export function named(apiVersion: string, kind: string, name: string, namespace?: string) {
  return { apiVersion, kind, metadata: { name, namespace } };
}

const workloads = {
  hub: named("apps/v1", "Deployment", "nodeward-hub", systemNamespace),
  agent: named("apps/v1", "DaemonSet", "nodeward-agent", systemNamespace),
};

/** Beside the images' names, only what emulation calls for: the rights and the pods' privileges are as shipped. */
function chartValues(place: HubPlace) {
  const probes = { periodSeconds: 20, timeoutSeconds: 60, failureThreshold: 10, startupSeconds: 600 };
  const imageOf = (program: Program) => {
    const [repository, tag] = images[program].split(":");
    return { repository, tag, pullPolicy: "Never" };
  };
  return {
    // A replica that a drain evicts waits for its node, and does not slow the other one.
    hub: {
      ...hubPlacements[place],
      image: imageOf("hub"),
      probes,
      antiAffinity: "required",
      extraArgs: ["--lease-duration=3m"],
    },
    agent: {
      image: imageOf("agent"),
      probes,
      maxUnavailable: "100%",
      workNamespaces: [appNamespace],
      // Each look at the filesystems starts another Node.js.
      extraArgs: ["--lvm-timeout=5m", "--filesystem-interval=off"],
    },
  };
}

function isRolledOut({ kind, metadata, spec, status }, wanted: number = spec.replicas): boolean {
  const counts =
    kind === "DaemonSet"
      ? [status.desiredNumberScheduled, status.updatedNumberScheduled, status.numberAvailable]
      : [status.replicas, status.updatedReplicas, status.availableReplicas];
  return status.observedGeneration === metadata.generation && counts.every((count = 0) => count === wanted);
}

/** The means to act on any object of the cluster. */
async function apiHandles(
  scope: Scope,
  dir: string,
  { kubeconfig, server, caFile, token }: LabFile,
  timeoutMs: number,
) {
  const patiently = <T>(assertion: () => T | Promise<T>) => eventually(assertion, { timeoutMs, pauseMs: 500 });
  const programs = await clusterPrograms();
  const client = KubeClient.open(scope, loadCredentials(kubeconfig), "nodeward-test");
  const kubectlFlags = flags({ kubeconfig, "cache-dir": join(dir, "kubectl-cache") });
  const kubectl = async (...args: string[]) =>
    (await run(programs.kubectl, [...kubectlFlags, ...args], { timeoutMs: 1_800_000 })).trim();
  const get = (object) => client.get(resourceOf(object), object.metadata);
  const until = (object, check) =>
    patiently(async () => {
      const live = await get(object);
      assert.ok(live?.status && check(live.status, live), `${object.metadata.name}: ${JSON.stringify(live?.status)}`);
      return live;
    });
  /** Gives the path of a new file that holds `content`. */
  async function newFile(content: string) {
    const path = join(dir, uniqueName("file"));
    await writeFile(path, content, { mode: 0o600 });
    return path;
  }
  const helmEnv = { PATH: process.env.PATH, HOME: dir, KUBECONFIG: kubeconfig };

  return {
    plane: { kubeconfig, server, caFile, token, dir, programs, client, kubectl, writeFile: newFile },
    patiently,
    get,
    until,
    kubectl,
    create: (object) => client.create(resourceOf(object), object),
    patch: (object, patch: object) => client.patch(resourceOf(object), object.metadata, patch),
    remove: (object) => client.delete(resourceOf(object), object.metadata),
    gone: (object) => patiently(async () => assert.equal(JSON.stringify(await get(object)), undefined)),
    ready: (object) => until(object, ({ conditions }) => isTrue(conditions, "Ready")),
    pods: async (namespace: string, labelSelector?: string) =>
      (await client.list(resourceOf(named("v1", "Pod", "", namespace)), { namespace, labelSelector })).items,
    /** Runs a program in the pod, through the kubelet. */
    exec: ({ metadata }, ...argv: string[]) =>
      kubectl("exec", `--namespace=${metadata.namespace}`, metadata.name, "--", ...argv),
    helm: (...args: string[]) => run(programs.helm, args, { env: helmEnv, timeoutMs: 600_000 }),
    /** Runs the built command, which must succeed, and gives its output. */
    async nodeward(...args: string[]) {
      const { code, stdout, stderr } = await nodeward(args, { KUBECONFIG: kubeconfig });
      assert.equal(code, 0, `nodeward ${args.join(" ")}\n${stdout}${stderr}`);
      return stdout;
    },
    /** For a failure's report, which cannot wait. */
    kubectlNow: (...args: string[]) =>
      spawnSync(programs.kubectl, [...kubectlFlags, ...args], { encoding: "utf8", timeout: 30_000 }).stdout ?? "",
  };
}

type Api = Awaited<ReturnType<typeof apiHandles>>;

/** What a failed test prints. */
function logsOf({ kubectlNow }: Api, nodes: LabNode[]): Map<string, () => string> {
  const logs = new Map<string, () => string>();
  for (const { name, guest } of nodes) {
    for (const [title, read] of guest.logs) logs.set(`${title} on ${name}`, read);
    for (const program of ["hub", "agent"]) {
      const own = [`--selector=app.kubernetes.io/component=${program}`, `--field-selector=spec.nodeName=${name}`];
      const namespace = `--namespace=${systemNamespace}`;
      const pod = () => kubectlNow("get", "pods", namespace, ...own, "--output=name").split("\n")[0];
      logs.set(`the ${program}'s log on ${name}`, () => (guest.bootID() ? kubectlNow("logs", namespace, pod()) : ""));
    }
  }
  logs.set("the events", () => kubectlNow("events", "--all-namespaces"));
  logs.set("the pods", () => kubectlNow("get", "pods", "--all-namespaces", "--output=wide"));
  return logs;
}

function withBoot(api: Api, node: LabNode) {
  return {
    ...node,
    /** Turns its power on, and returns when its new kubelet says that it is Ready. */
    async boot(changes?: Parameters<LabNode["guest"]["boot"]>[0]) {
      await registerNode(api.plane.client, node);
      await node.guest.boot(changes);
      await api.until(
        named("v1", "Node", node.name),
        ({ conditions, nodeInfo }) => nodeInfo.bootID === node.bootID() && isTrue(conditions, "Ready"),
      );
    },
  };
}

/** The means to act on a lab, for as long as `scope` lasts. Each wait gives up after `patienceMs`. */
export async function handlesOn(scope: Scope, dir: string, described: LabFile, patienceMs = 420_000) {
  const { planeDir, nodesDir } = layoutOf(dir);
  const api = await apiHandles(scope, planeDir, described, patienceMs);
  const nodes = described.nodes.map(({ name }) => withBoot(api, openNode(nodesDir, name)));
  const podsOf = (program: Program) => api.pods(systemNamespace, `app.kubernetes.io/component=${program}`);
  const hubSetting: HubSetting = JSON.parse(readFileSync(hubSettingFile(dir), "utf8"));
  const hubOnHost = hostHub(api.plane, hubSetting.port);
  const stopShowing = showOnFailure(logsOf(api, nodes).set("the hub's log on the host", hubOnHost.log));

  const lab = {
    ...api,
    dir,
    nodes,
    store: described.store,
    podsOf,
    node(name: string) {
      const found = nodes.find((node) => node.name === name);
      if (found) return found;
      throw new Error(`the lab has no ${JSON.stringify(name)}: it has ${nodes.map((node) => node.name).join(", ")}`);
    },
    /** The pod of the hub that holds the lease. */
    async leaderPod() {
      const lease = await api.get(named("coordination.k8s.io/v1", "Lease", "nodeward-hub", systemNamespace));
      return api.get(named("v1", "Pod", lease.spec.holderIdentity.split("_")[0], systemNamespace));
    },
    hubPlace: () => hubSetting.place,
    /** Installs or upgrades the chart, with the hub in that place. It does not wait for the pods. */
    async placeHub(place: HubPlace) {
      hubSetting.place = place;
      await writeFile(hubSettingFile(dir), JSON.stringify(hubSetting));
      if (place !== "host") await hubOnHost.stop();
      await lab.upgrade();
      if (place === "host") await hubOnHost.start();
    },
    /** Waits until only the pods of the present template are left, and all are available. */
    async rolledOut(program: Program) {
      const wanted = program === "agent" ? nodes.length : (await api.get(workloads.hub)).spec.replicas;
      await api.until(workloads[program], (_, live) => isRolledOut(live, wanted));
      await api.patiently(async () => assert.equal((await podsOf(program)).length, wanted));
    },
    async connected() {
      for (const { name } of nodes)
        await api.until(named("nodeward.dev/v1alpha1", "NodeAgent", name), (s) => isTrue(s.conditions, "Connected"));
    },
    /** Waits until both programs are rolled out, the agents are connected and the groups are Ready. */
    async settled() {
      await lab.rolledOut("hub");
      await lab.rolledOut("agent");
      await lab.connected();
      for (const { volumeGroup } of nodes) {
        const group = named("storage.deckhouse.io/v1alpha1", "LVMVolumeGroup", volumeGroup);
        await api.until(group, ({ phase, thinPools }) => phase === "Ready" && thinPools?.[0]?.ready);
      }
    },
    /** As `kubectl rollout restart`, which returns when no old pod is left. */
    async restart(program: Program) {
      const { kind, metadata } = workloads[program];
      await api.kubectl("rollout", "restart", `--namespace=${systemNamespace}`, `${kind}/${metadata.name}`);
      await lab.rolledOut(program);
    },
    /** Installs or upgrades the chart, with these values over the lab's own. It does not wait for the pods. */
    async upgrade(values: object = {}) {
      const files = await Promise.all(
        [chartValues(hubSetting.place), values].map((each) => api.plane.writeFile(JSON.stringify(each))),
      );
      const release = ["nodeward", join(checkout, "manifests/chart"), `--namespace=${systemNamespace}`];
      await api.helm("upgrade", "--install", ...release, ...files.map((file) => `--values=${file}`));
      await lab.publishServiceNames();
    },
    /** Has the nodes' DNS servers answer for the Services that exist now. */
    async publishServiceNames() {
      const { items } = await api.plane.client.request({ method: "GET", path: "/api/v1/services" });
      const lines = items
        .filter(({ spec }) => spec.clusterIP !== "None")
        .map(({ metadata, spec }) => `${spec.clusterIP} ${metadata.name}.${metadata.namespace}.svc.cluster.local\n`);
      await Promise.all(nodes.map((node) => node.publishNames(lines.join(""))));
    },
    /** Puts this checkout's images and chart into the lab, and returns when they run. */
    async update() {
      const off = nodes.find(({ guest }) => !guest.bootID());
      if (off) throw new Error(`${off.name} is not running: boot it first`);
      const changed = await updateImages(dir, nodes);
      await hubOnHost.stop();
      await lab.placeHub(hubSetting.place);
      // The images keep their names, so only a new pod gets the new one.
      const ours = [`--namespace=${systemNamespace}`, "--selector=app.kubernetes.io/name=nodeward"];
      if (changed) await api.kubectl("delete", "pods", ...ours);
      await lab.settled();
    },
    async close() {
      stopShowing();
      await scope.close();
    },
  };
  return lab;
}

/** Attaches to the lab that runs in `dir`. */
export async function openLab(dir: string): Promise<Installation> {
  if (!existsSync(labFile(dir))) throw new Error(`there is no lab in ${dir}: start one with "npm run lab -- up"`);
  const lab = await handlesOn(silentScope(), dir, JSON.parse(await readFile(labFile(dir), "utf8")));
  atEnd(() => lab.close());
  return lab;
}
