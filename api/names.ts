import { createHash } from "node:crypto";
import type { KubeObject } from "./object.ts";

/** Labels, annotations and finalizers, and how names are derived. All of it is stored in users' clusters. */

export const tokenAudience = "nodeward";

export const labels = {
  /** On an object that a work let go and that stayed for its data: `labelValueFor` its node's name. */
  kept: "nodeward.dev/kept",
  workNamespace: "nodeward.dev/work-namespace",
  /** On a record: `labelValueFor` its node's name. */
  node: "nodeward.dev/node",
} as const;

export const annotations = {
  adopt: "nodeward.dev/adopt",
  confirmEvictions: "nodeward.dev/confirm-evictions",
  dependsOn: "nodeward.dev/depends-on",
  /** On a manifest: its object holds no data, whatever its kind. */
  disposable: "nodeward.dev/disposable",
  evictionGracePeriod: "nodeward.dev/eviction-grace-period",
  /** On a work: what it lets go stays if it holds data. The value says why, and goes on the objects that stay. */
  keepData: "nodeward.dev/keep-data",
  /** On an object with the label `kept`: which work let it go, and why. */
  keptBecause: "nodeward.dev/kept-because",
  ledger: "nodeward.dev/ledger",
  paused: "nodeward.dev/paused",
  recreate: "nodeward.dev/recreate",
} as const;

export const finalizers = {
  work: "cluster.open-cluster-management.io/manifest-work-cleanup",
  record: "cluster.open-cluster-management.io/applied-manifest-work-cleanup",
} as const;

export function sha256(content: string | Uint8Array): string {
  return createHash("sha256").update(content).digest("hex");
}

/** A readable prefix of `name` and a hash of all of it, valid as a DNS label or subdomain of `maxLength`. */
function cutAndHash(name: string, readable: string, maxLength: number): string {
  const hash = sha256(name).slice(0, 16);
  return `${readable.slice(0, maxLength - hash.length - 1).replace(/[-.]+$/, "")}-${hash}`;
}

export function workNamespaceFor(node: string): string {
  if (/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(node)) return node;
  return cutAndHash(node, node.replaceAll(".", "-"), 63);
}

export function isWorkNamespace(namespace: KubeObject): boolean {
  return namespace.metadata.labels?.[labels.workNamespace] === "true";
}

/** The name itself if it fits, and else a form of it that does. */
export function fitName(name: string, maxLength: number): string {
  return name.length <= maxLength ? name : cutAndHash(name, name, maxLength);
}

/** An object's name, in a form that fits a label's value or the last part of its key. */
export function labelValueFor(name: string): string {
  return fitName(name, 63);
}

export const nodeLabelPrefix = "node.nodeward.dev/";

/** The key of the label that every object applied by one of the node's works carries. */
export function nodeLabelFor(node: string): string {
  return nodeLabelPrefix + labelValueFor(node);
}

export function recordNameFor(workNamespace: string, hubHash: string, workName: string): string {
  return fitName(`${workNamespace}.${hubHash}-${workName}`, 253);
}
