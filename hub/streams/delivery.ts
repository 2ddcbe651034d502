import { aside, type Finding, type Stamp } from "../../api/conditions.ts";
import { nestsDeeperThan, stringifyJson } from "../../api/json.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { limits } from "../../api/limits.ts";
import { annotations as annotationNames, sha256 } from "../../api/names.ts";
import { hasFinalizer, isDeleting, objectKey } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { deliveryConditions, type ReasonOf } from "../../api/reasons/reasons.ts";
import { nodeAgents } from "../../api/resources.ts";
import { isSweptAway } from "../../kube/built-in.ts";
import { Controller, type Outcome, type StatusObject } from "../../kube/controller.ts";
import type { Informer } from "../../kube/informer.ts";
import { MultiMap } from "../../kube/multi-map.ts";
import { nodes } from "../../kube/nodes.ts";
import { passIsAbout } from "../../kube/pass-context.ts";
import type { Intent } from "../../proto/generated/agent.ts";
import type { Kind, Observed, SpecOf } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { type FeedItem, isRevoked } from "./fleet.ts";
import { OvertakingDeletes } from "./overtaking-deletes.ts";
import { Placement } from "./placement.ts";

function notDelivered(reason: ReasonOf<typeof deliveryConditions.delivered>, message: string): Finding {
  return aside(deliveryConditions.delivered.make(false, reason, message));
}

function retired(node: string): Finding {
  return notDelivered("NodeRetired", `node ${node} takes nothing new until its NodeAgent has desiredState: Create`);
}

function saysConnected(agent: NodeAgent | undefined): boolean {
  return nodeConditions.connected.isTrue(agent?.status?.conditions);
}

/** The NodeAgent's condition allows for the time that agents need to find a hub that has just started. */
export function countsAsConnected({ fleet, informers }: HubContext, node: string): boolean {
  return fleet.sessions.has(node) || saysConnected(informers.of(nodeAgents).get(node));
}

const unguarded = aside(
  deliveryConditions.guarded.make(
    false,
    "FinalizerRemoved",
    "someone removed the finalizer, so a delete would only make this missing; a change of the spec puts it back",
  ),
);

export interface DeliveryOptions<T extends StatusObject, K extends Kind> {
  kind: K;
  informer: Informer<T>;
  finalizer: string;
  /** What must be synced, beside the informer, before `nodeOf` can be trusted. */
  after?: Promise<unknown>;
  /** Call `Delivery.refresh` when the answer changes for a reason outside the object. */
  nodeOf(object: T): string | undefined;
  /** The outcome for an object that is for no node, or is not ours. By default it is left untouched. */
  unplaced?(object: T): Outcome<T> | Promise<Outcome<T>>;
  /** With false, its node is told to hold it, and nothing more. Default true. */
  isOurs?(object: T): boolean;
  /** Why the object, deleting or not, must go as Hold. The finding becomes a condition. */
  holdReason(object: T): Finding | undefined;
  /** Whether a held item carries its spec, so that the agent can go on reporting it. Default false. */
  describesHeld?: boolean;
  /** See `OvertakingDeletes`. Never for a kind that holds data, which is better left an orphan. Default false. */
  passesOnOvertakingDeletes?: boolean;
  specOf(object: T, intent: Intent): SpecOf<K>;
  /** `report` is the agent's answer to this very UID and spec, if it has given one. */
  outcomeOf(object: T, report: Observed<K> | undefined, stamp: Stamp): Outcome<T> | Promise<Outcome<T>>;
}

/**
 * Carries the objects of one kind to their nodes and the answers back. The finalizer goes on before an object is sent
 * as Create, and comes off when the agent answers Deleted.
 */
export class Delivery<T extends StatusObject, K extends Kind> {
  readonly #context: HubContext;
  readonly #options: DeliveryOptions<T, K>;
  readonly #kind: K;
  readonly #controller: Controller<T>;
  readonly #overtaking: OvertakingDeletes<K>;
  readonly #placement = new Placement();
  /** By node, the keys that count against its limit. */
  readonly #admitted = new MultiMap();
  /** The UIDs of objects that someone deleted by name, and not with their namespace or CRD. */
  readonly #meantDeletions = new Set<string | undefined>();
  readonly #revisions = new WeakMap<T, string>();

  constructor(context: HubContext, options: DeliveryOptions<T, K>) {
    const { scope, client, fleet } = context;
    const { informer, finalizer } = options;
    const after = Promise.all([options.after, fleet.whenEnrolmentsKnown]);
    this.#context = context;
    this.#options = options;
    this.#kind = options.kind;
    const reconcile = (object: T, stamp: Stamp): Promise<Outcome<T>> => this.#reconcile(object, stamp);
    this.#controller = new Controller(scope, client, { informer, finalizer, after, reconcile });
    this.#overtaking = new OvertakingDeletes(context, this.#kind, informer.resource);
    const withUid = informer.index(({ metadata }) => [metadata.uid]);
    fleet.serve({
      kind: this.#kind,
      whenSynced: Promise.all([informer.whenSynced, after]),
      hasDigests: true,
      names: (node) => this.#placement.on(node).keys(),
      item: (node, name) => this.#desired(this.#objectOn(node, name)) ?? this.#overtaking.item(node, name),
      ownerOf: ({ uid }) => withUid(uid).map((object) => options.nodeOf(object))[0],
    });
    scope.defer(informer.onChange((key, now, before) => this.#changed(key, now, before)));
    scope.defer(fleet.reports(this.#kind).onChange((node, name) => this.#enqueue(this.#placement.on(node).get(name))));
    const enqueueAllOn = (node: string): void => this.#placement.on(node).forEach((key) => this.#enqueue(key));
    scope.defer(fleet.onSession((node) => this.#sessionChanged(node)));
    scope.defer(fleet.onEnrolment(enqueueAllOn));
    scope.defer(context.informers.of(nodes).onChange((name, node) => node ?? enqueueAllOn(name)));
    scope.defer(
      context.informers.of(nodeAgents).onChange((node, now, before) => {
        if (saysConnected(now) !== saysConnected(before)) enqueueAllOn(node);
      }),
    );
  }

  /** How many objects are for some node. */
  get size(): number {
    return this.#placement.size;
  }

  /** Has an object placed, sent and reconciled again. */
  refresh(key: string): void {
    this.#changed(key, this.#options.informer.get(key), undefined);
    this.#controller.enqueue(key);
  }

  #objectOn(node: string, name: string): T | undefined {
    const key = this.#placement.on(node).get(name);
    return key === undefined ? undefined : this.#options.informer.get(key);
  }

  #enqueue(key: string | undefined): void {
    if (key !== undefined) this.#controller.enqueue(key);
  }

  /**
   * While the NodeAgent says Connected, as all do after a hub's restart, only a deletion depends on the stream itself.
   * The others have their pass when the agent reports them, or when that condition changes.
   */
  #sessionChanged(node: string): void {
    const isSaid = saysConnected(this.#context.informers.of(nodeAgents).get(node));
    for (const key of this.#placement.on(node).values()) {
      const object = this.#options.informer.get(key);
      if (!isSaid || (object && isDeleting(object))) this.#enqueue(key);
    }
  }

  #changed(key: string, object: T | undefined, before: T | undefined): void {
    const { fleet } = this.#context;
    if (before && !object) this.#gone(key, before);
    const node = object && this.#options.nodeOf(object);
    this.#leaveUnless(node, key);
    if (!object || node === undefined) return;
    // A restore can undo a deletion, and the next one may be a namespace's.
    if (!isDeleting(object)) this.#meantDeletions.delete(object.metadata.uid);
    this.#overtaking.drop(node, object.metadata.name);
    this.#placement.put(key, { node, name: object.metadata.name });
    if (this.#isGuarded(object)) this.#admitted.add(node, key);
    if (!before || this.#sendsDifferently(before, object)) fleet.changed(this.#kind, node, object.metadata.name);
  }

  #gone(key: string, last: T): void {
    const { informer, finalizer, passesOnOvertakingDeletes } = this.#options;
    this.#meantDeletions.delete(last.metadata.uid);
    const node = this.#placement.of(key)?.node;
    const wasInFlight = hasFinalizer(last, finalizer) && !isAnswered(last) && this.#intent(last) === "Create";
    if (node === undefined || !passesOnOvertakingDeletes || !wasInFlight) return;
    this.#overtaking.noteGone(node, last, (deleting) =>
      informer.get(key) ? undefined : this.#desired(deleting, "Delete"),
    );
  }

  #leaveUnless(node: string | undefined, key: string): void {
    const former = this.#placement.of(key);
    if (!former || former.node === node) return;
    this.#placement.remove(key);
    this.#admitted.delete(former.node, key);
    this.#context.fleet.changed(this.#kind, former.node, former.name);
  }

  /** Most changes are our own status writes, which the agent need not hear of. */
  #sendsDifferently(before: T, after: T): boolean {
    const view = (object: T): string => {
      const { labels, annotations, finalizers, deletionTimestamp } = object.metadata;
      return JSON.stringify([
        this.#revision(object),
        this.#intent(object),
        labels,
        annotations,
        finalizers,
        deletionTimestamp,
      ]);
    };
    return view(before) !== view(after);
  }

  /** A finalizer that someone removed after this spec was answered is not put back until the spec changes. */
  #isGuarded(object: T): boolean {
    return hasFinalizer(object, this.#options.finalizer) || isAnswered(object);
  }

  #intent(object: T): Intent {
    if (this.#options.isOurs?.(object) === false || this.#options.holdReason(object)) return "Hold";
    if (isDeleting(object)) return this.#meantDeletions.has(object.metadata.uid) ? "Delete" : "Hold";
    return this.#isGuarded(object) ? "Create" : "Hold";
  }

  #revision(object: T): string {
    const revision = this.#revisions.get(object) ?? revisionOf(object);
    this.#revisions.set(object, revision);
    return revision;
  }

  #desired(object: T | undefined, given?: Intent): FeedItem<K> | undefined {
    if (!object || (isDeleting(object) && !hasFinalizer(object, this.#options.finalizer))) return undefined;
    const { uid, labels, annotations: all = {} } = object.metadata;
    const { "kubectl.kubernetes.io/last-applied-configuration": _, ...annotations } = all;
    const intent = given ?? this.#intent(object);
    const item = { uid, revision: this.#revision(object), intent };
    if (intent === "Hold" && !this.#describes(object)) return item;
    return { ...item, labels, annotations, spec: this.#options.specOf(object, intent) };
  }

  #describes(held: T): boolean {
    return this.#options.describesHeld === true && this.#options.isOurs?.(held) !== false;
  }

  async #reconcile(object: T, stamp: Stamp): Promise<Outcome<T>> {
    const node = this.#options.nodeOf(object);
    passIsAbout(node);
    if (node === undefined || this.#options.isOurs?.(object) === false) return this.#options.unplaced?.(object) ?? {};
    if (isDeleting(object)) return this.#finalize(node, object, stamp);
    return this.#isGuarded(object) ? this.#describe(node, object, stamp) : this.#admit(node, object);
  }

  #admit(node: string, object: T): Outcome<T> {
    const enrolment = this.#context.fleet.enrolmentOf(node);
    // An adoption places nothing new, and is how an orphan is removed.
    const adopts = enrolment === "Retiring" && object.metadata.annotations?.[annotationNames.adopt] === "true";
    if (enrolment !== "Enrolled" && !adopts) return { conditions: [retired(node)] };
    const key = objectKey(object.metadata);
    const admitted = this.#admitted.get(node);
    if (admitted.size >= limits.itemsPerNode && !admitted.has(key)) {
      const message = `node ${node} is at its limit of ${limits.itemsPerNode} objects of this kind; deleting one makes room, and destroys its data`;
      return { conditions: [notDelivered("LimitReached", message)], requeueAfterMs: 10_000 };
    }
    this.#admitted.add(node, key);
    this.#overtaking.noteGuarding(object);
    return { finalizer: "add" };
  }

  async #finalize(node: string, object: T, stamp: Stamp): Promise<Outcome<T>> {
    const { informer, finalizer } = this.#options;
    const { uid, name, namespace } = object.metadata;
    if (!hasFinalizer(object, finalizer)) return {};
    if (!this.#meantDeletions.has(uid)) {
      if (await isSweptAway(this.#context.client, informer.resource, namespace)) return { finalizer: "remove" };
      // An object that went during the reads would leave its entry behind.
      if (informer.get(objectKey(object.metadata))?.metadata.uid !== uid) return {};
      this.#meantDeletions.add(uid);
      this.#context.fleet.changed(this.#kind, node, name);
    }
    const isOver = this.#answer(node, object)?.state === "Deleted" || (await this.#hasLeftCluster(node));
    return isOver ? { finalizer: "remove" } : this.#describe(node, object, stamp);
  }

  /** No answer will come from such a node. If it does return, it finds the item missing, which destroys no volume. */
  async #hasLeftCluster(name: string): Promise<boolean> {
    const { client, fleet, informers } = this.#context;
    if (isRevoked(fleet.enrolmentOf(name))) return true;
    if (fleet.sessions.has(name) || informers.of(nodes).get(name)) return false;
    return (await client.get(nodes, { name })) === undefined;
  }

  #answer(node: string, object: T): Observed<K> | undefined {
    const report = this.#context.fleet.reports(this.#kind).of(node).get(object.metadata.name);
    return report?.uid === object.metadata.uid && report?.revision === this.#revision(object) ? report : undefined;
  }

  async #describe(node: string, object: T, stamp: Stamp): Promise<Outcome<T>> {
    const report = this.#answer(node, object);
    const outcome = await this.#options.outcomeOf(object, report, stamp);
    const { conditions = [], removeConditions = [] } = outcome;
    const obstacle = this.#obstacle(node, object, report);
    return {
      ...outcome,
      conditions: [...conditions, ...(obstacle ? [obstacle] : []), ...this.#lackOfGuard(object)],
      removeConditions: [...removeConditions, deliveryConditions.delivered.type, unguarded.type],
    };
  }

  #lackOfGuard(object: T): Finding[] {
    return hasFinalizer(object, this.#options.finalizer) ? [] : [unguarded];
  }

  #obstacle(node: string, object: T, report: Observed<K> | undefined): Finding | undefined {
    if (isRevoked(this.#context.fleet.enrolmentOf(node))) return retired(node);
    if (isDeleting(object) && this.#context.fleet.wouldLoseData(node, this.#kind, object.metadata.annotations)) {
      const message = `the agent of node ${node} is of an earlier release, and would delete data that is to stay; upgrade it`;
      return notDelivered("AgentOutdated", message);
    }
    return this.#options.holdReason(object) ?? (report ? undefined : this.#absence(node, object));
  }

  #absence(node: string, object: T): Finding | undefined {
    if (countsAsConnected(this.#context, node) || (isAnswered(object) && !isDeleting(object))) return undefined;
    return notDelivered("AgentDisconnected", `waiting for the agent of node ${node} to connect`);
  }
}

function isAnswered({ metadata, status }: StatusObject): boolean {
  const conditions = status?.conditions ?? [];
  return conditions.some((each) => each.observedGeneration === metadata.generation);
}

/** Covers the spec as well as the generation, which can stand for another spec after a restore. */
function revisionOf(object: StatusObject & { spec?: unknown }): string {
  const { uid, generation } = object.metadata;
  const spec = nestsDeeperThan(object.spec, 2 * limits.nestingLevels) ? "" : stringifyJson(object.spec ?? null);
  return sha256(`${uid} ${generation} ${isDeleting(object)} ${spec}`).slice(0, 32);
}
