import type { Condition } from "../api/conditions.ts";
import type { KubeObject, Resource } from "../api/object.ts";

export interface Taint {
  key: string;
  value?: string;
  effect: string;
}

/** A Node, as far as the shared informer keeps it. */
export interface Node extends KubeObject {
  spec?: { unschedulable?: boolean; taints?: Taint[] };
  status?: {
    /** Only Ready is kept. */
    conditions?: Pick<Condition, "type" | "status" | "lastTransitionTime">[];
    nodeInfo?: { bootID?: string };
  };
}

export const nodes: Resource<Node> = {
  group: "",
  version: "v1",
  plural: "nodes",
  kind: "Node",
  namespaced: false,
  // A whole Node is tens of kilobytes, most of it the list of its images.
  trim({ metadata: whole, spec, status }) {
    const { managedFields: _, ...metadata } = whole;
    const conditions = status?.conditions
      ?.filter(({ type }) => type === "Ready")
      .map(({ type, status, lastTransitionTime }) => ({ type, status, lastTransitionTime }));
    return {
      metadata,
      spec: { unschedulable: spec?.unschedulable, taints: spec?.taints },
      status: { conditions, nodeInfo: { bootID: status?.nodeInfo?.bootID } },
    };
  },
};

export function isReady(node: Node | undefined): boolean {
  return node?.status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True") ?? false;
}

/** True if the node has a Ready condition that is not True. One that no kubelet has reported on yet has none. */
export function isNotReady(node: Node): boolean {
  return node.status?.conditions?.some(({ type, status }) => type === "Ready" && status !== "True") ?? false;
}
