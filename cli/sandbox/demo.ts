import { type Condition, findCondition, isTrue } from "../../api/conditions.ts";
import { type AnyObject, objectKey, resourceOf } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { lvmVolumeGroups, manifestWorks, nodeAgents } from "../../api/resources.ts";
import type { KubeClient } from "../../kube/client.ts";
import { nodes } from "../../kube/nodes.ts";
import { claims } from "../../kube/volume-kinds.ts";
import { Daemon } from "./daemon.ts";
import * as demo from "./demo-objects.ts";
import type { Sandbox } from "./directory.ts";

/** `sandbox up --demo`: does to the sandbox what a team might have done to its cluster, mistakes included. */

interface Status {
  phase?: string;
  used?: object;
  readyReplicas?: number;
  conditions?: Condition[];
}

export interface DemoContext {
  dir: string;
  client: KubeClient;
  /** Waits for the check to give something truthy. */
  until(this: void, what: string, check: () => Promise<unknown>): Promise<unknown>;
}

function createAll({ client }: DemoContext, objects: readonly AnyObject[]): Promise<unknown> {
  return Promise.all(objects.map((object) => client.create(resourceOf(object), object, { strict: true })));
}

function reach(
  { client, until }: DemoContext,
  object: AnyObject,
  state: string,
  check: (status: Status) => unknown,
): Promise<unknown> {
  return until(`${object.kind} ${objectKey(object.metadata)} to be ${state}`, async () =>
    check(((await client.get(resourceOf(object), object.metadata))?.status ?? {}) as Status),
  );
}

async function createWithReason(context: DemoContext, object: AnyObject, type: string, reason: string): Promise<void> {
  await createAll(context, [object]);
  await reach(context, object, reason, ({ conditions }) => findCondition(conditions, type)?.reason === reason);
}

async function layOutFleet(context: DemoContext, sandbox: Pick<Sandbox, "nodes">): Promise<void> {
  const { client, until } = context;
  await createAll(context, [...demo.demoNamespaces, ...demo.poolsAndPolicies(Date.now())]);
  await createAll(context, [demo.quota]);
  for (const [index, { name, volumeGroup }] of sandbox.nodes.entries()) {
    const change = { metadata: { labels: demo.labelsAt(index) } };
    await client.patch(nodes, { name }, change);
    if (volumeGroup) await client.patch(lvmVolumeGroups, { name: volumeGroup }, change);
  }
  for (const { name } of sandbox.nodes)
    await until(`${name} to join its pool`, async () => (await client.get(nodeAgents, { name }))?.status?.pool);
  // Until the controller manager has done these, it would be for the wrong reason that something is refused.
  await reach(context, demo.quota, "counted", ({ used }) => used);
  const accounts = resourceOf({ apiVersion: "v1", kind: "ServiceAccount" });
  for (const { name: namespace } of demo.demoNamespaces.map(({ metadata }) => metadata))
    await until(`the account of ${namespace}`, () => client.get(accounts, { name: "default", namespace }));
}

async function addClaims(context: DemoContext): Promise<void> {
  const placed = demo.apps.flatMap(demo.claimsOf);
  await createAll(context, demo.classes);
  await createAll(context, placed);
  for (const claim of placed) await reach(context, claim, "Bound", ({ phase }) => phase === "Bound");
  const tooLarge = { spec: { resources: { requests: { storage: "200Gi" } } } };
  await context.client.patch(claims, { namespace: "monitoring", name: "data-prometheus-0" }, tooLarge);
}

async function addWorkloads(context: DemoContext, hasStorage: boolean): Promise<void> {
  if (hasStorage) await addClaims(context);
  await createAll(context, [...demo.apps.map((app) => demo.statefulSetOf(app, hasStorage)), ...demo.otherWorkloads]);
  if (new Daemon(context.dir, "kube-scheduler").pid === undefined) return;
  for (const app of demo.apps) {
    const isUp = ({ readyReplicas = 0 }: Status): boolean => readyReplicas >= app.nodes.length;
    await reach(context, demo.statefulSetOf(app, hasStorage), "ready", isUp);
  }
}

/** One of them then vanishes with no finalizer, as after a bad restore, and its agent starts the eviction clock. */
async function addWorks(context: DemoContext, sandbox: Pick<Sandbox, "nodes">): Promise<void> {
  const { client, until } = context;
  const works = [...sandbox.nodes.map(demo.exporterWorkFor), demo.vanishingWork];
  await createAll(context, works);
  for (const work of works)
    await reach(context, work, "Available", ({ conditions }) => isTrue(conditions, "Available"));
  const { metadata } = demo.vanishingWork;
  // The hub may put its finalizer back between the two, and would then tell the agent to delete.
  await until("the work to vanish", async () => {
    const bare = await client.patch(manifestWorks, metadata, { metadata: { finalizers: null } });
    await client.delete(manifestWorks, bare.metadata);
    return true;
  });
}

async function killAgent({ dir, client, until }: DemoContext, name: string): Promise<void> {
  await new Daemon(dir, name).kill();
  await until(`the hub to miss ${name}`, async () => {
    const conditions = (await client.get(nodeAgents, { name }))?.status?.conditions;
    return !nodeConditions.connected.isTrue(conditions);
  });
}

export async function fillWithDemo(context: DemoContext, sandbox: Pick<Sandbox, "nodes" | "store">): Promise<void> {
  const hasStorage = sandbox.nodes.every(({ volumeGroup }) => volumeGroup);
  await layOutFleet(context, sandbox);
  await Promise.all([
    addWorkloads(context, hasStorage),
    addWorks(context, sandbox),
    createWithReason(context, demo.canaryRollout, "RolledOut", "AwaitingPromotion"),
    createWithReason(context, demo.failingRollout, "RolledOut", "Halted"),
  ]);
  if (hasStorage && sandbox.store) await createAll(context, demo.backupsIn(sandbox.store.name));
  await Promise.all([
    createWithReason(context, demo.admittedRequest, "Ready", "Ready"),
    createWithReason(context, demo.queuedRequest, "Ready", "Pending"),
  ]);
  // Last and alone, since any other wait would take its end for a crash.
  await killAgent(context, "node-5");
}
