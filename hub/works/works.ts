import { stringifyJson } from "../../api/json.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import type { PendingEviction } from "../../api/kinds/node-agent.ts";
import { finalizers, isWorkNamespace, workNamespaceFor } from "../../api/names.ts";
import { objectKey } from "../../api/object.ts";
import { manifestWorks, nodeAgents } from "../../api/resources.ts";
import { namespaces } from "../../kube/built-in.ts";
import type { Intent } from "../../proto/messages.ts";
import type { WorkSpec } from "../../proto/work-messages.ts";
import type { HubContext } from "../context.ts";
import { Delivery } from "../streams/delivery.ts";
import { followApiAccess } from "./api-access.ts";
import type { BrakeThresholds } from "./brake-plan.ts";
import { Dependencies } from "./dependencies.ts";
import { EvictionBrake } from "./eviction-brake.ts";
import { showKeptData } from "./kept-data.ts";
import { unservedOutcome } from "./unserved-works.ts";
import { reasonToWithhold, sizeProblem } from "./withholding.ts";
import { expiresInMs, workOutcome } from "./work-status.ts";

export interface Works {
  evictionsOf(node: string): PendingEviction[];
}

function specOf({ spec }: ManifestWork, intent: Intent): WorkSpec {
  const { workload, deleteOption, executor, manifestConfigs = [] } = spec;
  const given = intent === "Hold" ? [] : (workload?.manifests ?? []);
  // A work past the limits is never sent as Create, and can still be deleted.
  const manifests = intent === "Delete" && sizeProblem(given) ? [] : given;
  return {
    manifests: manifests.map((each) => Buffer.from(stringifyJson(each))),
    deleteOption,
    executor,
    manifestConfigs,
  };
}

/** Sends each ManifestWork in a work namespace to its node, writes the answers as status, and keeps the brake. */
export function startWorks(context: HubContext, thresholds: BrakeThresholds): Works {
  const { scope, client, informers, fleet } = context;
  const works = informers.of(manifestWorks);
  const allNamespaces = informers.of(namespaces);
  const agents = informers.of(nodeAgents);
  const worksIn = works.index((work) => [work.metadata.namespace ?? ""]);
  // Entries stay when a NodeAgent is deleted: that must not make the node's works look missing.
  const nodeByNamespace = new Map<string | undefined, string>();

  const dependencies = new Dependencies(context, (work) => nodeByNamespace.get(work.metadata.namespace));

  const delivery = new Delivery(context, {
    informer: works,
    finalizer: finalizers.work,
    describesHeld: true,
    passesOnOvertakingDeletes: true,
    after: allNamespaces.whenSynced,
    nodeOf: (work) => nodeByNamespace.get(work.metadata.namespace),
    isOurs(work) {
      const namespace = allNamespaces.get(work.metadata.namespace ?? "");
      return namespace !== undefined && isWorkNamespace(namespace);
    },
    unplaced: (work) => unservedOutcome(context, work),
    withhold: (work) => reasonToWithhold(work) ?? dependencies.obstacle(work),
    specOf: (work, intent) => ({ work: specOf(work, intent) }),
    async outcomeOf(work, report, stamp) {
      const leftMs = expiresInMs(work, scope.clock.now());
      if (leftMs === undefined || leftMs > 0) return { ...workOutcome(work, report, stamp), requeueAfterMs: leftMs };
      await client.delete(manifestWorks, work.metadata);
      return {};
    },
  });

  function refresh(namespace: string): void {
    for (const work of worksIn(namespace)) delivery.refresh(objectKey(work.metadata));
  }

  function learnOf(node: string): void {
    const namespace = workNamespaceFor(node);
    if (nodeByNamespace.has(namespace)) return;
    nodeByNamespace.set(namespace, node);
    refresh(namespace);
  }

  followApiAccess(context);
  dependencies.onChange((key) => delivery.refresh(key));
  scope.defer(fleet.onSession(learnOf));
  scope.defer(agents.onChange(learnOf));
  scope.defer(allNamespaces.onChange(refresh));
  showKeptData(context);
  return new EvictionBrake(context, thresholds, {
    whenSynced: works.whenSynced,
    size: () => delivery.size,
    onChange: (listener) => works.onChange((_, after, before) => (after && before ? undefined : listener())),
  });
}
