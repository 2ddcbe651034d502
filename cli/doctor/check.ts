import { type BorrowedApi, borrowedApis } from "../../api/borrowed-apis.ts";
import { hubNames } from "../../api/hub-names.ts";
import { installAnnotations } from "../../api/install-names.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { crdNameOf, type KubeObject, type Resource, resourceOf } from "../../api/object.ts";
import { nodeAgents } from "../../api/resources.ts";
import { ignoring } from "../../kube/api-error.ts";
import { customResourceDefinitions } from "../../kube/built-in.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { Connection } from "../connection.ts";
import { type HubHealth, hubHealth } from "../hub-health.ts";

/** `unknown` could not be looked at. `skipped` does not apply to this installation. */
export interface Verdict {
  result: "ok" | "warning" | "failed" | "unknown" | "skipped";
  message: string;
  fix?: string;
}

export type Check = (context: CheckContext) => Promise<Verdict[]>;

export const ok = (message: string): Verdict => ({ result: "ok", message });
export const skipped = (message: string): Verdict => ({ result: "skipped", message });
export const failed = (message: string, fix: string): Verdict => ({ result: "failed", message, fix });
export const warning = (message: string, fix: string): Verdict => ({ result: "warning", message, fix });

/** The findings that there are, or else that all is well. */
export function unless(findings: readonly (Verdict | false | undefined)[], wellMessage: string): Verdict[] {
  const found = findings.filter((each) => typeof each === "object");
  return found.length > 0 ? found : [ok(wellMessage)];
}

export const reinstall = "apply this release's chart or manifests/install.yaml again";

/** The hub's Deployment, or the agents' DaemonSet. */
export interface Workload extends KubeObject {
  spec: {
    replicas?: number;
    selector: { matchLabels?: Record<string, string> };
    template: {
      spec: {
        serviceAccountName?: string;
        containers: { image?: string; args?: string[] }[];
        volumes?: { name: string; secret?: { secretName?: string } }[];
      };
    };
  };
  status?: { readyReplicas?: number; numberReady?: number; desiredNumberScheduled?: number };
}

export function argumentsOf(workload: Workload | undefined): string[] {
  return workload?.spec.template.spec.containers[0]?.args ?? [];
}

function once<T>(read: () => Promise<T>): () => Promise<T> {
  let answer: Promise<T> | undefined;
  return () => (answer ??= read());
}

/** An installation, with what several checks need to know of it. Only `hub` depends on a running hub. */
export interface CheckContext {
  client: KubeClient;
  connection: Connection;
  namespace: string;
  nowMs: number;
  /** Absent where the programs run in no pod, as in a sandbox. */
  deployment: () => Promise<Workload | undefined>;
  daemonSet: () => Promise<Workload | undefined>;
  /** The borrowed APIs whose controllers are to run. */
  apis: () => Promise<BorrowedApi[]>;
  agents: () => Promise<NodeAgent[]>;
  hub: () => Promise<HubHealth>;
  /** A kind that the cluster lacks has no objects. `keep` trims each, for a large cluster's sake. */
  all: <T extends KubeObject, Kept = T>(resource: Resource<T>, keep?: (object: T) => Kept) => Promise<Kept[]>;
}

export function checkContext(
  client: KubeClient,
  connection: Connection,
  namespace: string,
  nowMs: number,
): CheckContext {
  const workload = (kind: string, name: string): CheckContext["deployment"] =>
    once(() => client.get(resourceOf<Workload>({ apiVersion: "apps/v1", kind }), { name, namespace }));
  const deployment = workload("Deployment", hubNames.service);
  const all: CheckContext["all"] = async (resource, keep) =>
    (await ignoring([404], client.list(resource, {}, keep)))?.items ?? [];

  /** By the hub's flags or, without its Deployment, by what the chart noted on a CRD. */
  async function apis(): Promise<BorrowedApi[]> {
    const every = Object.keys(borrowedApis) as BorrowedApi[];
    const hub = await deployment();
    if (hub) return every.filter((api) => !argumentsOf(hub).includes(`--${api}=off`));
    const crd = await client.get(customResourceDefinitions, { name: crdNameOf(nodeAgents) });
    const noted = crd?.metadata.annotations?.[installAnnotations.controllers]?.split(",");
    return every.filter((api) => noted?.includes(api) ?? true);
  }

  return {
    client,
    connection,
    namespace,
    nowMs,
    deployment,
    daemonSet: workload("DaemonSet", "nodeward-agent"),
    apis: once(apis),
    agents: once(() => all(nodeAgents)),
    hub: once(() => hubHealth(connection, client)),
    all,
  };
}

/** Our own kinds, and those of the borrowed APIs that are on. */
export async function isInUse(context: CheckContext): Promise<(resource: { group: string }) => boolean> {
  const groups: string[] = [nodeAgents.group, ...(await context.apis()).map((api) => borrowedApis[api])];
  return ({ group }) => groups.includes(group);
}
