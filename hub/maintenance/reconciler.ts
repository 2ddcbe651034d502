import type { Finding } from "../../api/conditions.ts";
import { jsonEqual } from "../../api/json.ts";
import type { DrainStatus, NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { annotationOf, listOf, maintenanceAnnotations, maintenanceFinalizer, phaseOf } from "../../api/maintenance.ts";
import { isRebootRequest, rebootAnnotations } from "../../api/maintenance-reboots.ts";
import { hasFinalizer, isDeleting, objectKey, timestamp } from "../../api/object.ts";
import { maintenanceConditions } from "../../api/reasons/nodes.ts";
import { nodeMaintenances } from "../../api/resources.ts";
import type { DrainRules } from "../../diagnosis/forecast-drain.ts";
import { hasCode } from "../../kube/api-error.ts";
import { recordEvent } from "../../kube/events.ts";
import { messageOf } from "../../kube/log.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import type { HubContext } from "../context.ts";
import { pinnedClaimsOn } from "../pinned-claims.ts";
import type { Admitter } from "./admitter.ts";
import { copyOf, cordon, isCordonedByOthers, keepCopy, restoreCordon, unreleasedCopyOn, withCopy } from "./cordon.ts";
import { withMirrorWarning } from "./degraded-mirrors.ts";
import type { Drains } from "./drain.ts";
import { beginWait, endWait, returnedFinding, waitForPods } from "./drain-plan.ts";
import { budgetsOfPinned, type PinnedPod, pinnedFinding } from "./node-pods.ts";
import { type Obstacle, permission, urgencyOf } from "./obstacle.ts";
import type { OperatorConfig } from "./operator-config.ts";
import { podRulesOf } from "./pod-rules.ts";
import {
  drainDigest,
  expiresAtMs,
  keepFailure,
  needsNewDrain,
  nodeGoneOutcome,
  readyOutcome,
  withSharers,
} from "./ready-plan.ts";
import { readyGroupsOn, release } from "./release.ts";
import {
  inPhase,
  isPrepared,
  isWanted,
  type RequestOutcome,
  recorded,
  sharersOf,
  timeOf,
  wasAdmitted,
} from "./request-state.ts";
import type { Rescans } from "./rescans.ts";

interface Parts {
  rescans: Rescans;
  admitter: Admitter;
  config: OperatorConfig;
  drains: Drains;
}

const retryMs = 2000;

function noted(wasUnschedulable: string | null): RequestOutcome {
  return { annotations: { [maintenanceAnnotations.wasUnschedulable]: wasUnschedulable } };
}

function ownerReferenceTo({ metadata: { name, uid } }: Node): object {
  return { apiVersion: "v1", kind: "Node", name, uid };
}

function bootNoteFor({ metadata }: NodeMaintenance, { status }: Node): Record<string, string | null> {
  const { admittedIn } = rebootAnnotations;
  return { [admittedIn]: metadata.annotations?.[admittedIn] ?? (status?.nodeInfo?.bootID || null) };
}

/** If the UID was lost along with the Node that had its copy, the time of admission tells. */
function isAnotherNode(request: NodeMaintenance, { metadata }: Node): boolean {
  const uid = annotationOf(request, "nodeUid");
  if (uid !== undefined) return uid !== metadata.uid;
  const admittedAt = maintenanceConditions.pinnedPods.find(request.status?.conditions)?.lastTransitionTime;
  return admittedAt !== undefined && Date.parse(String(metadata.creationTimestamp)) > Date.parse(admittedAt);
}

/** Takes a request one step further on each pass. What a step needs to be undone is written before the step is taken. */
export class Reconciler {
  readonly #context: HubContext;
  readonly #parts: Parts;

  constructor(context: HubContext, parts: Parts) {
    this.#context = context;
    this.#parts = parts;
  }

  /** A failure is a wait like any other, and so goes in the status. A conflict only means that the cache was behind. */
  async reconcile(request: NodeMaintenance): Promise<RequestOutcome> {
    const { scope, informers, inventory } = this.#context;
    try {
      const step = await this.#step(request);
      return withMirrorWarning(request, inventory.groupsOn(request.spec.nodeName), step);
    } catch (err) {
      const key = objectKey(request.metadata);
      if (informers.of(nodeMaintenances).get(key) !== request) return {};
      if (hasCode(err, 409) || scope.signal.aborted) throw err;
      scope.log.warn({ err, request: key }, "maintenance step failed");
      const message = `the hub keeps trying after an error: ${messageOf(err)}`;
      return inPhase(request, phaseOf(request), message, { requeueAfterMs: retryMs });
    }
  }

  async #step(request: NodeMaintenance): Promise<RequestOutcome> {
    const node = this.#context.informers.of(nodes).get(request.spec.nodeName);
    const mending = (await this.#putBack(request, node)) ?? keepFailure(request);
    if (mending) return mending;
    if (!isWanted(request)) return release(this.#context, this.#parts.rescans, request);
    if (!node) return nodeGoneOutcome(request, "does not exist");
    if (phaseOf(request) === "Pending") return withSharers(request, await this.#queue(request, node));
    return isAnotherNode(request, node)
      ? nodeGoneOutcome(request, "has been replaced")
      : withSharers(request, await this.#hold(request, node));
  }

  /** Undoes what `kubectl replace` did to the request's metadata, before anything is decided from that. */
  async #putBack(request: NodeMaintenance, node: Node | undefined): Promise<RequestOutcome | undefined> {
    const { client, informers } = this.#context;
    const { annotations, labels } = withCopy(request, node).metadata;
    if (!node || jsonEqual(annotations, request.metadata.annotations)) return undefined;
    const ownerReferences = request.metadata.ownerReferences ?? [ownerReferenceTo(node)];
    const { finalizers = [] } = request.metadata;
    const guarded = isDeleting(request) ? finalizers : [...new Set([...finalizers, maintenanceFinalizer])];
    const metadata = { annotations, labels, ownerReferences, finalizers: guarded };
    informers.of(nodeMaintenances).wrote(await client.patchSeen(nodeMaintenances, request, { metadata }));
    return {};
  }

  async #queue(request: NodeMaintenance, node: Node): Promise<RequestOutcome> {
    const { admitter } = this.#parts;
    const key = objectKey(request.metadata);
    const pinned = admitter.grantOf(key);
    const wasSeen = maintenanceConditions.ready.find(request.status?.conditions);
    if (pinned && wasSeen) return this.#useGrant(request, node, pinned);
    const { problem } = await podRulesOf(request);
    const obstacle: Obstacle | undefined = problem ? { message: problem } : admitter.waitOf(key);
    const finalizer = sharersOf(request).length > 0 ? "add" : undefined;
    if (obstacle) {
      const annotations = { [maintenanceAnnotations.queuedBehind]: obstacle.behind?.join() || null };
      const message = `waiting since ${request.metadata.creationTimestamp}: ${obstacle.message}`;
      return inPhase(request, "Pending", message, {
        finalizer,
        annotations,
        conditions: permission(request, obstacle),
      });
    }
    return wasSeen
      ? { finalizer }
      : inPhase(request, "Pending", "the hub is looking at the node's pods", { finalizer });
  }

  /** The window may have closed or an alert fired since the grant, as while the API server was away. */
  async #useGrant(request: NodeMaintenance, node: Node, pinned: PinnedPod[]): Promise<RequestOutcome> {
    const { admitter } = this.#parts;
    const claims = isRebootRequest(request) ? await pinnedClaimsOn(this.#context, node.metadata.name) : undefined;
    if (!admitter.hasLapsed(request, node)) return this.#schedule(request, node, pinned, claims);
    const live = await this.#context.client.get(nodeMaintenances, request.metadata);
    if (live?.metadata.resourceVersion === request.metadata.resourceVersion)
      admitter.revoke(objectKey(request.metadata));
    return { requeueAfterMs: retryMs };
  }

  #schedule(request: NodeMaintenance, node: Node, pinned: PinnedPod[], claims: string[] | undefined): RequestOutcome {
    // The work on a node that was never given back may have begun, and have cost it a group.
    const earlier = unreleasedCopyOn(node)?.annotations;
    const remember = (
      name: "readyGroups" | "pinnedBudgets" | "pinnedClaims",
      found: string[],
    ): Record<string, string> => {
      const key = maintenanceAnnotations[name];
      return { [key]: [...new Set([...recorded(request, name), ...listOf(earlier?.[key]), ...found])].sort().join() };
    };
    const [warning, urgency] = [pinnedFinding(pinned), urgencyOf(request)];
    const warnings = [...(pinned.length > 0 ? [warning] : []), ...urgency];
    return inPhase(request, "Scheduled", "admitted within the budget", {
      finalizer: "add",
      annotations: {
        // A request copied from an old one must not inherit its expiry, or what it found on another day.
        ...(!wasAdmitted(request) && {
          [maintenanceAnnotations.readyTime]: earlier?.[maintenanceAnnotations.readyTime] ?? null,
          [maintenanceAnnotations.drainedWith]: null,
        }),
        ...(!hasFinalizer(request, maintenanceFinalizer) && { [maintenanceAnnotations.wasUnschedulable]: null }),
        [maintenanceAnnotations.queuedBehind]: null,
        [maintenanceAnnotations.nodeUid]: node.metadata.uid ?? null,
        ...remember("readyGroups", readyGroupsOn(this.#context, request.spec.nodeName)),
        ...remember("pinnedBudgets", budgetsOfPinned(pinned)),
        ...(claims && { ...remember("pinnedClaims", claims), ...bootNoteFor(request, node) }),
      },
      conditions: [warning, ...permission(request, undefined), ...urgency],
      events: warnings.map(({ reason, message }) => ({ type: "Warning", reason, message })),
    });
  }

  async #hold(request: NodeMaintenance, node: Node): Promise<RequestOutcome> {
    if (!hasFinalizer(request, maintenanceFinalizer)) return { finalizer: "add" };
    if (annotationOf(request, "nodeUid") === undefined) {
      return { annotations: { [maintenanceAnnotations.nodeUid]: node.metadata.uid ?? null } };
    }
    const phase = phaseOf(request);
    if (phase === "Scheduled") return this.#begin(request, node);
    const recordFirst = await this.#keepCordon(request, node);
    if (recordFirst) return recordFirst;
    await keepCopy(this.#context, node.metadata.name, copyOf(request));
    if (phase === "Cordon") return beginWait(request);
    return isPrepared(request) ? this.#stayReady(request) : this.#clearPods(request);
  }

  /** The Node becomes the owner, unless there is one: a second would keep the first one's deletion from taking effect. */
  async #begin(request: NodeMaintenance, node: Node): Promise<RequestOutcome> {
    const { client, informers } = this.#context;
    if (request.metadata.ownerReferences?.length) {
      return inPhase(request, "Cordon", request.spec.cordon === false ? "spec.cordon is false" : "cordoning the node");
    }
    // Noted in the same write, which saves one.
    const mustNote = request.spec.cordon !== false && annotationOf(request, "wasUnschedulable") === undefined;
    const found = mustNote ? String(await isCordonedByOthers(this.#context, request)) : undefined;
    const annotations = { [maintenanceAnnotations.wasUnschedulable]: found };
    const metadata = { annotations, ownerReferences: [ownerReferenceTo(node)] };
    informers.of(nodeMaintenances).wrote(await client.patchSeen(nodeMaintenances, request, { metadata }));
    return {};
  }

  /** Makes the node follow `spec.cordon`, also after somebody else changed either. Returns what must be written first. */
  async #keepCordon(request: NodeMaintenance, node: Node): Promise<RequestOutcome | undefined> {
    const isNoted = annotationOf(request, "wasUnschedulable") !== undefined;
    if (request.spec.cordon === false) {
      if (!isNoted) return undefined;
      await restoreCordon(this.#context, request, await this.#context.client.get(nodes, node.metadata));
      return noted(null);
    }
    if (!isNoted) return noted(String(await isCordonedByOthers(this.#context, request)));
    return phaseOf(request) === "Cordon" || !node.spec?.unschedulable ? this.#cordon(request) : undefined;
  }

  /** A cordon that is there already stays its maker's. */
  async #cordon(request: NodeMaintenance): Promise<RequestOutcome | undefined> {
    const { client } = this.#context;
    const node = await client.get(nodes, { name: request.spec.nodeName });
    if (!node || node.spec?.unschedulable) return undefined;
    // The cordon that was found is gone, so the next one is this request's to take off.
    if (annotationOf(request, "wasUnschedulable") !== "false") return noted("false");
    // Whoever uncordoned the node may have ended the request first.
    const live = await client.get(nodeMaintenances, request.metadata);
    if (live?.metadata.resourceVersion !== request.metadata.resourceVersion) return {};
    await cordon(this.#context, request, node);
    return undefined;
  }

  async #clearPods(request: NodeMaintenance): Promise<RequestOutcome> {
    const { wait, drain, problem } = await podRulesOf(request);
    if (problem) return inPhase(request, phaseOf(request), problem);
    if (phaseOf(request) === "Draining") {
      const isWaitNew = wait && annotationOf(request, "waitStartTime") === undefined;
      return isWaitNew ? beginWait(request) : this.#drain(request, drain);
    }
    if (!wait) return endWait(request);
    const { pods } = this.#parts.drains.of(request);
    return waitForPods(request, wait, pods, this.#context.scope.clock.now());
  }

  async #drain(request: NodeMaintenance, rules: DrainRules | undefined): Promise<RequestOutcome> {
    if (!rules) return this.#becomeReady(request, undefined);
    const drain = this.#parts.drains.of(request);
    const { status, waitingFor, returned = [], tolerating, events, againInMs } = await drain.advance(request, rules);
    if (tolerating) return { annotations: { [maintenanceAnnotations.toleratingPods]: tolerating.join() } };
    if (!waitingFor)
      return this.#becomeReady(request, status, returned.length > 0 ? returnedFinding(returned) : undefined);
    return inPhase(request, "Draining", waitingFor, { status: { drain: status }, events, requeueAfterMs: againInMs });
  }

  async #becomeReady(
    request: NodeMaintenance,
    drain: DrainStatus | undefined,
    returned?: Finding,
  ): Promise<RequestOutcome> {
    // It is written before the status, so a hub that died between the two may have written it already.
    const notedMs = timeOf(request, "readyTime");
    const isNoted = notedMs !== undefined && annotationOf(request, "drainedWith") === drainDigest(request);
    const readyTime = timestamp(isNoted ? notedMs : this.#context.scope.clock.now());
    const expiresAt = expiresAtMs(request, Date.parse(readyTime), this.#parts.config.expiryMs);
    const annotations = {
      [maintenanceAnnotations.readyTime]: readyTime,
      [maintenanceAnnotations.drainedWith]: drainDigest(request),
    };
    await keepCopy(this.#context, request.spec.nodeName, copyOf(request, annotations));
    return { ...readyOutcome(request, drain, expiresAt, returned), annotations };
  }

  async #stayReady(request: NodeMaintenance): Promise<RequestOutcome> {
    const { scope, client } = this.#context;
    const drain = request.status?.drain;
    if (needsNewDrain(request)) return beginWait(request);
    const readyAtMs = timeOf(request, "readyTime");
    if (readyAtMs === undefined) return this.#becomeReady(request, drain);
    const expiresAt = expiresAtMs(request, readyAtMs, this.#parts.config.expiryMs);
    const leftMs = expiresAt - scope.clock.now();
    if (leftMs > 0) return { ...readyOutcome(request, drain, expiresAt), requeueAfterMs: leftMs };
    // Only as it was seen: the requestor may just have reported a failure.
    await client.delete(nodeMaintenances, request.metadata);
    scope.log.info({ request: objectKey(request.metadata) }, "maintenance expired");
    const message = `deleted, as it had been Ready since ${timestamp(readyAtMs)}`;
    await recordEvent(this.#context, nodeMaintenances, request, { type: "Warning", reason: "Expired", message });
    return {};
  }
}
