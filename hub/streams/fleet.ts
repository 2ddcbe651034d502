import { status } from "@grpc/grpc-js";
import { limits } from "../../api/limits.ts";
import { annotations as annotationNames } from "../../api/names.ts";
import { Listeners } from "../../kube/listeners.ts";
import type { Logger } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import { shareParts } from "../../kube/shared-parts.ts";
import { digestOfItem, digestOfKind } from "../../proto/digest.ts";
import type { Hello, Observed as WireObserved } from "../../proto/generated/agent.ts";
import type { Outbox } from "../../proto/outbox.ts";
import {
  type Batch,
  type Desired,
  evictionKind,
  type ItemName,
  type Kind,
  lacksStatus,
  type Observed,
  observedFrom,
  orphanKind,
  retirementKind,
  type SpecOf,
  toWire,
  turnSpacingMs,
  workKind,
} from "../../proto/stream.ts";
import { Reports } from "./reports.ts";

/** An item of a feed. By default its UID, revision, labels and annotations are empty. */
export type FeedItem<K extends Kind> = Pick<Desired, "intent"> &
  Partial<Pick<Desired, "uid" | "revision" | "labels" | "annotations">> & { spec?: SpecOf<K> };

/** How a feature sends one kind down the streams. */
export interface Feed<K extends Kind = Kind> {
  kind: K;
  /** Nothing of the kind is sent before this resolves. */
  whenSynced: Promise<unknown>;
  names(node: string): Iterable<string>;
  item(node: string, name: string): FeedItem<K> | undefined;
  /** Its items carry digests, and an agent that holds them all gets no snapshot. Reading one must then have no effect. */
  hasDigests?: true;
  /** The node that the reported item belongs to, if the hub knows the item. */
  ownerOf?(report: Observed<K>): string | undefined;
}

/** One agent's live stream. */
export interface Session {
  node: string;
  hello: Hello;
  /** What the agent held as it connected: a digest for each kind, which covers the hub that it came from. */
  held?: { hubHash: string; digests: Record<string, string> };
  connectedAt: string;
  outbox: Outbox<ItemName>;
  log: Logger;
  end(reason: string, code?: status): void;
}

/** A Retiring node is given nothing new. The last two are revoked: they are given nothing, and no answer is awaited. */
export type EnrolmentState = "Enrolled" | "Retiring" | "Retired" | "ForcedOut";

export function isRevoked(enrolment: EnrolmentState): boolean {
  return enrolment === "Retired" || enrolment === "ForcedOut";
}

/** All that the hub still hears from an agent that was forced out. */
const leftoverKinds: string[] = [orphanKind, retirementKind];

/** Names of items that came and went pile up for an agent that reads nothing. A new stream starts without them. */
const maxUnsent = 10 * limits.itemsPerNode;

const endedMetric = {
  name: "nodeward_hub_streams_ended_total",
  help: "Streams of agents that ended or were refused, by gRPC status.",
  labelNames: ["code"],
};

/** The connected agents, and the place where features plug into their streams. */
export class Fleet {
  readonly #scope: Scope;
  readonly #sessions = new Map<string, Session>();
  readonly #feeds = new Map<string, Feed>();
  readonly #syncedKinds = new Set<string>();
  readonly #reports = new Map<string, Reports>();
  readonly #sessionListeners: Listeners<[node: string]>;
  readonly #parked = new Map<string, Session>();
  /** By node, how many others had come before it. */
  readonly #arrivals = new Map<string, number>();
  readonly #enrolments = new Map<string, EnrolmentState>();
  readonly #enrolmentListeners: Listeners<[node: string]>;
  #whenEnrolmentsKnown: Promise<unknown> = Promise.resolve();
  #reachableSince: number | undefined;

  constructor(scope: Scope) {
    this.#scope = scope;
    this.#reachableSince = scope.clock.elapsed();
    this.#sessionListeners = new Listeners(scope.log);
    this.#enrolmentListeners = new Listeners(scope.log);
    for (const code of [status.CANCELLED, status.UNAUTHENTICATED, status.PERMISSION_DENIED]) this.countEnded(code, 0);
  }

  countEnded(code: status, amount = 1): void {
    this.#scope.meter.counter(endedMetric)({ code: status[code] }, amount);
  }

  get sessions(): ReadonlyMap<string, Session> {
    return this.#sessions;
  }

  /**
   * The streams of revoked agents, which are not among `sessions`. An agent that was refused would come back every few
   * seconds and cost a token review each time, and its pod would never be ready.
   */
  get parked(): ReadonlyMap<string, Session> {
    return this.#parked;
  }

  /** For how long agents have been able to connect. A new leader opens its port some time into its term. */
  get reachableForMs(): number {
    return this.#reachableSince === undefined ? 0 : this.#scope.clock.elapsed() - this.#reachableSince;
  }

  setReachable(isReachable: boolean): void {
    this.#reachableSince = isReachable ? this.#scope.clock.elapsed() : undefined;
  }

  /** A node keeps its turn from stream to stream. Nodes that have left make nobody wait longer than the fleet needs. */
  turnMsOf(node: string): number {
    const arrival = this.#arrivals.get(node) ?? this.#arrivals.size;
    this.#arrivals.set(node, arrival);
    return (arrival % (this.#sessions.size + 1)) * turnSpacingMs;
  }

  /** No agent is greeted, and nothing is placed, before this resolves. */
  get whenEnrolmentsKnown(): Promise<unknown> {
    return this.#whenEnrolmentsKnown;
  }

  awaitEnrolments(whenKnown: Promise<unknown>): void {
    this.#whenEnrolmentsKnown = whenKnown;
  }

  enrolmentOf(node: string): EnrolmentState {
    return this.#enrolments.get(node) ?? "Enrolled";
  }

  /** Revoking ends the node's stream, and so does enrolling anew: the next one starts from a snapshot. */
  setEnrolment(node: string, enrolment: EnrolmentState): void {
    const before = this.enrolmentOf(node);
    if (before === enrolment) return;
    if (enrolment === "Enrolled") this.#enrolments.delete(node);
    else this.#enrolments.set(node, enrolment);
    this.#parked.get(node)?.end("the node's retirement has changed");
    if (isRevoked(enrolment)) this.#sessions.get(node)?.end("the node is retired", status.PERMISSION_DENIED);
    if (enrolment === "ForcedOut") for (const reports of this.#reports.values()) reports.forget(node);
    this.#enrolmentListeners.emit(node);
  }

  /** Called when a node's enrolment changes, and when a parked stream comes or goes. */
  onEnrolment(listener: (node: string) => void): () => void {
    return this.#enrolmentListeners.add(listener);
  }

  /** Called when a node connects, before its snapshot is taken, and when it disconnects. */
  onSession(listener: (node: string) => void): () => void {
    return this.#sessionListeners.add(listener);
  }

  serve<K extends Kind>(feed: Feed<K>): void {
    this.#feeds.set(feed.kind, feed);
    this.#scope.spawn("feed", async () => {
      await this.#scope.until(feed.whenSynced);
      this.#syncedKinds.add(feed.kind);
      for (const session of this.#sessions.values()) this.#sendSnapshot(session, feed);
    });
  }

  #sendSnapshot({ node, outbox, held }: Session, feed: Feed): void {
    const { kind } = feed;
    const names = [...feed.names(node)];
    const claimed = feed.hasDigests && held?.digests[kind];
    const digests = (): string[] => names.flatMap((name) => this.read(kind, node, name)?.digest ?? []);
    if (claimed && claimed === digestOfKind(held.hubHash, digests())) outbox.unchanged(kind);
    else outbox.snapshot(kind, names);
  }

  /** Has the item read from its feed again, and sent. */
  changed(kind: Kind, node: string, name: string): void {
    const session = this.#sessions.get(node);
    if (!session || !this.#syncedKinds.has(kind)) return;
    session.outbox.changed(kind, name);
    if (session.outbox.size <= maxUnsent) return;
    session.log.warn({ unsent: session.outbox.size }, "agent too far behind");
    session.end(`more than ${maxUnsent} changes were unread`);
  }

  /** An item as it goes on the wire. */
  read(kind: string, node: string, name: string): (ItemName & { digest?: string }) | undefined {
    const feed = this.#feeds.get(kind);
    const item = feed?.item(node, name);
    if (!item) return undefined;
    const waits = item.intent === "Delete" && this.wouldLoseData(node, kind, item.annotations);
    const sent = toWire({ ...item, kind, name, intent: waits ? "Hold" : item.intent }, "spec");
    return feed?.hasDigests ? Object.assign(sent, { digest: digestOfItem(sent) }) : sent;
  }

  /**
   * Whether a Delete must wait until the node's agent is upgraded. One that does not say `keepsData` takes claims and
   * volumes along when it evicts, and when it deletes a work whose data is to stay.
   */
  wouldLoseData(node: string, kind: string, annotations: Record<string, string> = {}): boolean {
    const dataStays = kind === evictionKind || (kind === workKind && annotationNames.keepData in annotations);
    return dataStays && this.#sessions.get(node)?.hello.keepsData === false;
  }

  /** What agents have reported of a kind. Reports of a kind that no feature asked for are dropped. */
  reports<K extends Kind>(kind: K): Reports<K> {
    const reports = this.#reports.get(kind) ?? new Reports(this.#scope.log);
    this.#reports.set(kind, reports);
    return reports as Reports<K>;
  }

  attach(session: Session): void {
    const { node } = session;
    if (isRevoked(this.enrolmentOf(node))) return this.#park(session);
    const older = this.#sessions.get(node);
    this.#sessions.set(node, session);
    older?.end("a newer stream for this node replaced this one");
    for (const reports of this.#reports.values()) reports.interrupt(node);
    this.#sessionListeners.emit(node);
    for (const [kind, feed] of this.#feeds) {
      if (this.#syncedKinds.has(kind)) this.#sendSnapshot(session, feed);
    }
  }

  #park(session: Session): void {
    const { node, outbox } = session;
    this.#parked.get(node)?.end("a newer stream for this node replaced this one");
    this.#parked.set(node, session);
    session.log.info("agent is retired, and gets no work");
    this.#enrolmentListeners.emit(node);
    if (this.enrolmentOf(node) !== "ForcedOut") return;
    // It may still be keeping up what it was sent before. Empty snapshots stop that, and make its volumes orphans.
    for (const [kind, feed] of this.#feeds) outbox.snapshot(kind, kind === retirementKind ? feed.names(node) : []);
  }

  detach(session: Session): void {
    const { node } = session;
    const isParked = this.#parked.get(node) === session;
    if (!isParked && this.#sessions.get(node) !== session) return;
    (isParked ? this.#parked : this.#sessions).delete(node);
    for (const reports of this.#reports.values()) reports.interrupt(node);
    (isParked ? this.#enrolmentListeners : this.#sessionListeners).emit(node);
  }

  receive(session: Session, batch: Batch<WireObserved>): void {
    const enrolment = this.enrolmentOf(session.node);
    if (!isRevoked(enrolment)) return this.#takeIn(session, batch);
    if (enrolment !== "ForcedOut") return;
    this.#takeIn(session, {
      items: batch.items.filter(({ kind }) => leftoverKinds.includes(kind)),
      completeKinds: batch.completeKinds.filter((kind) => leftoverKinds.includes(kind)),
    });
  }

  #takeIn(session: Session, { items, completeKinds }: Batch<WireObserved>): void {
    for (const item of items) {
      const reports = this.#reports.get(item.kind);
      if (item.gone) reports?.remove(session.node, item.name);
      else if (reports) this.#takeReport(session, shareParts(observedFrom(item)), reports);
    }
    for (const kind of completeKinds) this.#reports.get(kind)?.finish(session.node);
  }

  #takeReport({ node, log }: Session, report: Observed, reports: Reports): void {
    const refusal = this.#refusalOf(node, report, reports);
    if (refusal) log.warn({ kind: report.kind, name: report.name, refusal }, "report refused");
    else reports.receive(node, report);
  }

  #refusalOf(node: string, report: Observed, reports: Reports): string | undefined {
    if (lacksStatus(report)) return "it has no status";
    const owner = this.#feeds.get(report.kind)?.ownerOf?.(report);
    if (owner !== undefined && owner !== node) return "the item belongs to another node";
    const known = reports.of(node);
    // Twice the limit leaves room for what an earlier stream reported and this one will drop.
    const full = known.size >= 2 * limits.itemsPerNode && !known.has(report.name);
    return full ? `past the limit of ${limits.itemsPerNode} items of a kind per node` : undefined;
  }
}
