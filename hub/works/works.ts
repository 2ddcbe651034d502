/**
 * The hub's half of ManifestWorks. Begin with `startWorks` below, which sends each work to its node unless hold.ts or
 * dependencies.ts holds it back. work-status.ts writes the agent's answer as status, eviction-brake.ts permits
 * evictions, and node-conditions.ts says on a NodeAgent what concerns all of its works.
 */

import type { Finding } from "../../api/conditions.ts";
import { stringifyJson } from "../../api/json.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import type { PendingEviction } from "../../api/kinds/node-agent.ts";
import { finalizers, isWorkNamespace, labels, workNamespaceFor } from "../../api/names.ts";
import { hasFinalizer, isDeleting, objectKey } from "../../api/object.ts";
import { workConditions } from "../../api/reasons/works.ts";
import { manifestWorks, nodeAgents } from "../../api/resources.ts";
import { isSweptAway, namespaces } from "../../kube/built-in.ts";
import type { Outcome } from "../../kube/controller.ts";
import type { Intent, WorkSpec } from "../../proto/generated/agent.ts";
import { workKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { Delivery } from "../streams/delivery.ts";
import type { BrakeThresholds } from "./brake-plan.ts";
import { Dependencies } from "./dependencies.ts";
import { EvictionBrake } from "./eviction-brake.ts";
import { reasonToHold, sizeProblem, undelivered } from "./hold.ts";
import { NewWorks } from "./new-works.ts";
import { followApiAccess, showKeptData } from "./node-conditions.ts";
import { expiresInMs, workOutcome } from "./work-status.ts";

function wasServed({ status }: ManifestWork): boolean {
  return workConditions.healthy.find(status?.conditions) !== undefined;
}

/** For a work that goes to no agent. One that may be another hub's is left untouched. */
async function unservedOutcome({ client, informers }: HubContext, work: ManifestWork): Promise<Outcome<ManifestWork>> {
  const { namespace: name = "" } = work.metadata;
  const namespace = informers.of(namespaces).get(name);
  const isLabelled = namespace !== undefined && isWorkNamespace(namespace);
  if (!isLabelled && !wasServed(work)) return {};
  if (isDeleting(work) && hasFinalizer(work, finalizers.work) && (await isSweptAway(client, manifestWorks, name))) {
    return { finalizer: "remove" };
  }
  if (!isLabelled) {
    const message = `nothing is applied, watched or deleted until namespace ${name} is labelled ${labels.workNamespace}=true`;
    return { conditions: [undelivered("NotLabelled", message)] };
  }
  if (!informers.of(nodeAgents).synced) return { requeueAfterMs: 1000 };
  return { conditions: [undelivered("NodeNotEnrolled", `no node has enrolled whose work namespace is ${name}`)] };
}

export interface Works {
  evictionsOf(node: string): PendingEviction[];
}

function specOf({ spec }: ManifestWork, intent: Intent, awaitsFinalizer: boolean): WorkSpec {
  const { workload, deleteOption, executor, manifestConfigs = [] } = spec;
  const given = intent === "Hold" && !awaitsFinalizer ? [] : (workload?.manifests ?? []);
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
  const { scope, client, informers, inventory, fleet } = context;
  const works = informers.of(manifestWorks);
  const allNamespaces = informers.of(namespaces);
  const agents = informers.of(nodeAgents);
  // Entries stay when a NodeAgent is deleted: that must not make the node's works look missing.
  const nodeByNamespace = new Map<string | undefined, string>();

  const dependencies = new Dependencies(context, (work) => nodeByNamespace.get(work.metadata.namespace));

  const holdReason = (work: ManifestWork): Finding | undefined => reasonToHold(work) ?? dependencies.obstacle(work);
  const newWorks = new NewWorks();
  scope.defer(works.onChange((_, after, before) => newWorks.changed(after, before)));

  function awaitsFinalizer(work: ManifestWork): boolean {
    const node = nodeByNamespace.get(work.metadata.namespace);
    if (node === undefined || !newWorks.isLoneArrival(work)) return false;
    return fleet.enrolmentOf(node) === "Enrolled" && holdReason(work) === undefined;
  }

  const delivery = new Delivery(context, {
    kind: workKind,
    informer: works,
    finalizer: finalizers.work,
    describesHeld: true,
    passesOnOvertakingDeletes: true,
    after: allNamespaces.whenSynced,
    nodeOf: (work) => nodeByNamespace.get(work.metadata.namespace),
    isOurs({ metadata }) {
      const namespace = allNamespaces.get(metadata.namespace);
      return namespace !== undefined && isWorkNamespace(namespace);
    },
    unplaced: (work) => unservedOutcome(context, work),
    holdReason,
    specOf: (work, intent) => specOf(work, intent, awaitsFinalizer(work)),
    async outcomeOf(work, report, stamp) {
      const leftMs = expiresInMs(work, scope.clock.now());
      if (leftMs === undefined || leftMs > 0) return { ...workOutcome(work, report, stamp), requeueAfterMs: leftMs };
      await client.delete(manifestWorks, work.metadata);
      return {};
    },
  });

  function refresh(namespace: string): void {
    for (const work of inventory.worksIn(namespace)) delivery.refresh(objectKey(work.metadata));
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
