import { provisioningAnnotations } from "../../api/claim-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import type { AnyObject } from "../../api/object.ts";
import { systemNamespace } from "./cluster.ts";
import type { SandboxNode } from "./directory.ts";
import { pretendsToRun } from "./stand-in.ts";

/** The specs of the demo's fleet. Pure. demo.ts applies them, and the hub and the agents write every status of ours. */

const own = "nodeward.dev/v1alpha1";
const maintenance = "maintenance.nvidia.com/v1alpha1";
const zoneLabel = "topology.kubernetes.io/zone";
const dayMs = 86_400_000;

export interface App {
  namespace: string;
  name: string;
  image: string;
  tier: "databases" | "general";
  size: string;
  /** The node of each replica's claim. Without any, it has one replica, and the scheduler must find it room. */
  nodes: string[];
}

const classOf = { databases: "fast", general: "standard" };

function app(key: string, image: string, size: string, nodes: number[]): Omit<App, "tier"> {
  const [namespace = "", name = ""] = key.split("/");
  return { namespace, name, image, size, nodes: nodes.map((number) => `node-${number}`) };
}

export const apps: App[] = [
  { tier: "databases", ...app("shop/postgres", "postgres:17", "40Gi", [1, 2, 3]) },
  { tier: "databases", ...app("shop/redis", "redis:7", "8Gi", [1]) },
  { tier: "databases", ...app("shop/search", "opensearchproject/opensearch:2", "20Gi", [3]) },
  { tier: "databases", ...app("analytics/clickhouse", "clickhouse:25.3", "500Gi", []) },
  { tier: "general", ...app("analytics/kafka", "apache/kafka:4.0.0", "30Gi", [4, 5, 6]) },
  { tier: "general", ...app("monitoring/prometheus", "prom/prometheus:v3.4.0", "50Gi", [4]) },
  { tier: "general", ...app("monitoring/grafana", "grafana/grafana:12.0.0", "2Gi", [5]) },
];

/** For the Node at that place in the sandbox, and for its volume group. */
export function labelsAt(index: number): Record<string, string> {
  return { tier: index < 3 ? "databases" : "general", [zoneLabel]: `zone-${"abc"[index % 3]}` };
}

function object(apiVersion: string, kind: string, key: string, rest: object = {}): AnyObject {
  const [name = "", namespace] = key.split("/").reverse();
  return { apiVersion, kind, metadata: { name, ...(namespace && { namespace }) }, ...rest };
}

export const demoNamespaces = ["shop", "analytics", "monitoring", "logging"].map((name) =>
  object("v1", "Namespace", name),
);

/** It leaves room for one node's Secret, so the rollout log-shipper fails on its second. */
export const quota = object("v1", "ResourceQuota", "logging/objects", { spec: { hard: { secrets: "1" } } });

/** The windows are laid by the day on which the demo starts, so that none is open then. */
export function poolsAndPolicies(nowMs: number): AnyObject[] {
  const inDays = (days: number): Date => new Date(nowMs + days * dayMs);
  const days = [2, 5].map((each) => inDays(each).toLocaleDateString("en-US", { weekday: "short", timeZone: "UTC" }));
  const [start, end] = [28, 34].map((each) => inDays(each).toISOString().slice(0, 10));
  const pool = (tier: string, maxParallelOperations: number): AnyObject =>
    object(own, "NodePool", tier, {
      spec: { nodeSelector: { matchLabels: { tier } }, maintenance: { maxParallelOperations } },
    });
  return [
    pool("databases", 1),
    pool("general", 2),
    object(maintenance, "MaintenanceOperatorConfig", `${systemNamespace}/default`, {
      spec: { maxParallelOperations: 3 },
    }),
    object(own, "MaintenancePolicy", "databases", {
      spec: {
        nodeSelector: { matchLabels: { tier: "databases" } },
        windows: [{ days, start: "22:00", end: "04:00" }],
        freezes: [{ name: "sale", start, end }],
        spread: [{ topologyKey: zoneLabel, maxUnavailable: 1, maxDomains: 1 }],
      },
    }),
  ];
}

export const classes = Object.entries(classOf).map(([tier, name]) =>
  object("storage.k8s.io/v1", "StorageClass", name, {
    provisioner: csiDriverName,
    volumeBindingMode: "WaitForFirstConsumer",
    allowVolumeExpansion: true,
    parameters: { volumeGroupSelector: `tier=${tier}` },
  }),
);

function claimSpec({ tier, size }: App): object {
  return {
    storageClassName: classOf[tier],
    accessModes: ["ReadWriteOnce"],
    resources: { requests: { storage: size } },
  };
}

/** Made ahead of their StatefulSet and given their nodes, so that the demo is the same each time. */
export function claimsOf(each: App): AnyObject[] {
  return each.nodes.map((node, replica) => ({
    apiVersion: "v1",
    kind: "PersistentVolumeClaim",
    metadata: {
      name: `data-${each.name}-${replica}`,
      namespace: each.namespace,
      labels: { app: each.name },
      annotations: { [provisioningAnnotations.selectedNode]: node },
    },
    spec: claimSpec(each),
  }));
}

function podsOf(name: string, replicas: number, tier: string, container: object): object {
  const labels = { app: name };
  const spec = { nodeSelector: { tier }, containers: [{ name, ...container }] };
  return {
    replicas,
    selector: { matchLabels: labels },
    template: { metadata: { labels, annotations: pretendsToRun }, spec },
  };
}

export function statefulSetOf(each: App, hasStorage: boolean): AnyObject {
  const { namespace, name, image, tier, nodes } = each;
  const volumeMounts = hasStorage ? [{ name: "data", mountPath: "/data" }] : [];
  return object("apps/v1", "StatefulSet", `${namespace}/${name}`, {
    spec: {
      ...podsOf(name, nodes.length || 1, tier, { image, volumeMounts }),
      serviceName: name,
      podManagementPolicy: "Parallel",
      volumeClaimTemplates: hasStorage ? [{ metadata: { name: "data" }, spec: claimSpec(each) }] : [],
    },
  });
}

export const otherWorkloads = [
  object("apps/v1", "Deployment", "shop/storefront", {
    spec: podsOf("storefront", 3, "general", { image: "nginx:1.28" }),
  }),
  object("policy/v1", "PodDisruptionBudget", "shop/postgres", {
    spec: { maxUnavailable: 1, selector: { matchLabels: { app: "postgres" } } },
  }),
];

function work(key: string, ...manifests: AnyObject[]): AnyObject {
  return object("work.open-cluster-management.io/v1", "ManifestWork", key, { spec: { workload: { manifests } } });
}

export function exporterWorkFor({ name: node, workNamespace }: SandboxNode): AnyObject {
  const name = `node-exporter-${node}`;
  return work(
    `${workNamespace}/node-exporter`,
    object("v1", "ConfigMap", `monitoring/${name}`, { data: { collectors: "cpu,diskstats,filesystem,meminfo" } }),
    {
      apiVersion: "v1",
      kind: "Pod",
      metadata: { name, namespace: "monitoring", annotations: pretendsToRun },
      spec: { nodeName: node, containers: [{ name: "exporter", image: "prom/node-exporter:v1.9.1" }] },
    },
  );
}

export const vanishingWork = work(
  "node-4/legacy-cache",
  object("v1", "ConfigMap", "shop/legacy-cache", { data: { maxmemory: "2gb" } }),
);

function rollout(name: string, strategy: object, manifest: AnyObject): AnyObject {
  return object(own, "NodeRollout", name, {
    spec: { poolName: "databases", strategy, template: { workload: { manifests: [manifest] } } },
  });
}

export const canaryRollout = rollout(
  "postgres-tuning",
  { steps: [{ nodes: 1, pause: "manual" }] },
  object("v1", "ConfigMap", `shop/postgres-tuning-\${{ node.name }}`, { data: { shared_buffers: "16GB" } }),
);

export const failingRollout = rollout(
  "log-shipper",
  { progressDeadline: "3s" },
  object("v1", "Secret", `logging/log-shipper-\${{ node.name }}`),
);

function request(name: string, nodeName: string, reason: string): AnyObject {
  const annotations = { "nodeward.dev/reason": reason, "maintenance.nvidia.com/garbage-collector.ignore": "true" };
  return {
    apiVersion: maintenance,
    kind: "NodeMaintenance",
    metadata: { name, namespace: systemNamespace, annotations },
    spec: { nodeName, requestorID: "ops.example.com", drainSpec: {} },
  };
}

export const admittedRequest = request("firmware", "node-6", "Update the disk controller's firmware");
export const queuedRequest = request("kernel", "node-2", "Boot the patched kernel");

export function backupsIn(storeName: string): AnyObject[] {
  return [
    object(own, "BackupPolicy", "shop/nightly", {
      spec: { storeName, schedule: "0 3 * * *", keep: { daily: 7, weekly: 4 } },
    }),
    object(own, "VolumeBackup", "shop/before-upgrade", { spec: { storeName, claimName: "data-redis-0" } }),
  ];
}
