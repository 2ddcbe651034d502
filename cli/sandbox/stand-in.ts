import { topologyKey } from "../../api/csi-names.ts";
import { labelValueFor } from "../../api/names.ts";
import { isDeleting, type KubeObject, resourceOf, timestamp } from "../../api/object.ts";
import { ignoring } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Informer } from "../../kube/informer.ts";
import { isReady, nodes } from "../../kube/nodes.ts";
import type { Scope } from "../../kube/scope.ts";
import { WorkQueue } from "../../kube/work-queue.ts";

interface Pod extends KubeObject {
  spec: { nodeName?: string; containers: { name: string; image: string }[] };
  status?: { phase?: string };
}

const pods = resourceOf<Pod>({ apiVersion: "v1", kind: "Pod" });

const pretenceAnnotation = "nodeward.dev/stand-in";

/** The annotations of a pod that the stand-in reports as Running and Ready, so that budgets and controllers count it. */
export const pretendsToRun = { [pretenceAnnotation]: "running" };

export const standInReadyMessage = "standing in for kubelets";

/** Nothing runs, so there is room for whatever pods ask. The API server makes `allocatable` of it. */
const capacity = { pods: "10000", cpu: "1000", memory: "10Ti", "ephemeral-storage": "100Ti" };

function follow<T extends KubeObject>(scope: Scope, informer: Informer<T>, act: (object: T) => Promise<unknown>): void {
  const queue = new WorkQueue(scope, {
    name: informer.resource.plural,
    workers: 4,
    async handle(key) {
      const object = informer.get(key);
      if (object) await ignoring([404], act(object));
      return undefined;
    },
  });
  informer.onChange((key) => queue.add(key));
}

function runningStatus({ spec }: Pod, nowMs: number): object {
  const startTime = timestamp(nowMs);
  const conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"].map((type) => ({
    type,
    status: "True",
    lastTransitionTime: startTime,
  }));
  const running = { ready: true, started: true, restartCount: 0, state: { running: { startedAt: startTime } } };
  const containerStatuses = spec.containers.map(({ name, image }) => ({ name, image, ...running }));
  const message = "The sandbox has no kubelet, and only pretends that this pod runs.";
  return { phase: "Running", message, startTime, conditions, containerStatuses };
}

/**
 * The least of a kubelet: it keeps the named Nodes Ready and open to the scheduler, labels them as for a registered CSI
 * driver, and finishes the deletion of their pods. It runs none.
 */
export async function standInForKubelets(scope: Scope, client: KubeClient, names: string[]): Promise<void> {
  // Untrimmed, because the patch replaces the whole list of conditions.
  const nodeInformer = new Informer(scope, client, nodes, { trim: (node) => node });
  follow(scope, nodeInformer, async (node) => {
    const { name, labels } = node.metadata;
    if (!names.includes(name)) return;
    if (labels?.[topologyKey] === undefined)
      return client.patch(nodes, { name }, { metadata: { labels: { [topologyKey]: labelValueFor(name) } } });
    if (isReady(node)) return;
    const ready = {
      type: "Ready",
      status: "True",
      reason: "StandIn",
      message: "The sandbox has no kubelet, so pods on this node never run.",
      lastTransitionTime: timestamp(scope.clock.now()),
    };
    const conditions = [...(node.status?.conditions ?? []).filter(({ type }) => type !== "Ready"), ready];
    return client.patchSeen(nodes, node, { status: { conditions, capacity } }, { subresource: "status" });
  });

  const podInformer = new Informer(scope, client, pods);
  follow(scope, podInformer, async (pod) => {
    if (!names.some((name) => name === pod.spec.nodeName)) return;
    if (isDeleting(pod)) return client.delete(pods, pod.metadata, { gracePeriodSeconds: 0 });
    if (pod.status?.phase !== "Pending" || pod.metadata.annotations?.[pretenceAnnotation] !== "running") return;
    return client.patchSeen(pods, pod, { status: runningStatus(pod, scope.clock.now()) }, { subresource: "status" });
  });

  await scope.until(Promise.all([nodeInformer.whenSynced, podInformer.whenSynced]));
  scope.log.info(standInReadyMessage);
}
