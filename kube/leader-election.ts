import type { ObjectName } from "../api/object.ts";
import { hasCode } from "./api-error.ts";
import { type Lease, leases } from "./built-in.ts";
import type { KubeClient } from "./client.ts";
import { claim, type ObservedLease, observe, released } from "./leader-plan.ts";
import { OneObject } from "./one-object.ts";
import { Scope } from "./scope.ts";
import { Wakeup } from "./wakeup.ts";

export interface ElectionOptions {
  lease: ObjectName;
  /** Of this process alone: one that restarts takes a new one. */
  identity: string;
  /** Rivals wait this long after the last renewal they saw. The leader stops after two thirds of it. */
  leaseMs: number;
  /** Starts the work of one term, in the term's scope. */
  lead(term: Term): void;
  /**
   * Called when another holder has been silent for so long that it must have stopped, so a list now has its last writes.
   * The scope ends with the term that follows, or as soon as the silence turns out not to lead to one.
   */
  prepare?(scope: Scope): void;
  /** The last write of a process that stops in order: its work has ended, and the Lease is still its own. */
  beforeRelease?(client: KubeClient): Promise<void>;
}

/** The share of the Lease after which a leader that has not renewed stops. */
const stopsAfter = 2 / 3;

/** Competes for a Lease until the scope ends, and then gives it up, after everything in the term has stopped. */
export class Election {
  readonly #scope: Scope;
  readonly #client: KubeClient;
  readonly #options: ElectionOptions;
  readonly #wakeup: Wakeup;
  #observed: ObservedLease | undefined;
  #term: Term | undefined;
  #preparation: { scope: Scope; freeAt: number } | undefined;
  #hasClaimed = false;

  constructor(parent: Scope, client: KubeClient, options: ElectionOptions) {
    this.#scope = parent.child();
    this.#client = client;
    this.#options = options;
    this.#wakeup = new Wakeup(this.#scope);
    this.#scope.defer(() => this.#release());
    const watched = new OneObject(
      this.#scope,
      client,
      { resource: leases, ...options.lease },
      // Longer than a dead leader's silence, which is no fault of the watch.
      { stallMs: options.leaseMs * 1.5 },
    );
    watched.informer.onChange(() => {
      this.#observe(watched.current);
      if (!this.#term || !this.#isOurs(watched.current)) this.#wakeup.wake();
    });
    this.#scope.spawn("leader election", async () => {
      await this.#scope.until(watched.informer.whenSynced);
      this.#observe(watched.current);
      for (;;) await this.#wakeup.pause(await this.#step());
    });
  }

  #isOurs(lease: Lease | undefined): boolean {
    return lease?.spec?.holderIdentity === this.#options.identity;
  }

  #observe(lease: Lease | undefined): void {
    this.#observed = observe(this.#observed, lease, this.#scope.clock.elapsed(), this.#options.leaseMs);
  }

  /** Returns how long to pause. */
  async #step(): Promise<number> {
    const renewalMs = (this.#options.leaseMs * 2) / 15;
    if (this.#term && !this.#term.holds()) {
      await this.#term.scope.close();
      this.#term = undefined;
    }
    const waitMs = this.#waitMs();
    this.#dropStalePreparation();
    if (waitMs > 0) return this.#standBy(waitMs);
    // Counted from the start, or two slow renewals and the pause between them would outlast the term.
    const nextAt = this.#scope.clock.elapsed() + renewalMs;
    try {
      return (await this.#claim()) ? Math.max(0, nextAt - this.#scope.clock.elapsed()) : 0;
    } catch (err) {
      this.#scope.signal.throwIfAborted();
      this.#scope.log.warn({ err }, "lease not written");
      // The last seconds of a term decide whether it outlasts an API server's restart.
      return renewalMs / (this.#term ? 8 : 2);
    }
  }

  /** Returns how long to pause. */
  #standBy(waitMs: number): number {
    const untilStoppedMs = waitMs - this.#options.leaseMs * (1 - stopsAfter);
    if (untilStoppedMs > 0) return untilStoppedMs;
    if (!this.#preparation) {
      this.#preparation = { scope: this.#scope.child(), freeAt: this.#observed?.freeAt ?? 0 };
      this.#options.prepare?.(this.#preparation.scope);
    }
    return waitMs;
  }

  /** It is good for one silence, if the Lease is taken as that ends. A delay means a pause or a bad connection. */
  #dropStalePreparation(): void {
    if (!this.#preparation) return;
    const { scope, freeAt } = this.#preparation;
    const isOnTime = scope.clock.elapsed() < freeAt + this.#options.leaseMs / 3;
    if (isOnTime && freeAt === this.#observed?.freeAt) return;
    this.#preparation = undefined;
    void scope.close();
  }

  #waitMs(): number {
    const { lease, freeAt = 0 } = this.#observed ?? {};
    return this.#term || this.#isOurs(lease) ? 0 : freeAt - this.#scope.clock.elapsed();
  }

  /** Takes or renews the Lease. Returns false if it turns out to be another's. */
  async #claim(): Promise<boolean> {
    const { leaseMs } = this.#options;
    const { clock } = this.#scope;
    // Rivals count from when they see the write, which is later than this.
    const deadline = clock.elapsed() + leaseMs * stopsAfter;
    const won = await this.#request(this.#scope, leaseMs / 3, (client) => this.#write(client));
    if (won && this.#term) this.#term.extend(deadline);
    else if (won) this.#begin(new Term(this.#scope, deadline));
    return won;
  }

  async #write(client: KubeClient): Promise<boolean> {
    const { identity, leaseMs, lease: name } = this.#options;
    // The watch may be behind our own write.
    if (this.#term && !this.#isOurs(this.#observed?.lease)) this.#observe(await client.get(leases, name));
    const seen = this.#observed?.lease;
    if (this.#term && seen && !this.#isOurs(seen)) {
      this.#term.end("the Lease names another holder");
      return false;
    }
    this.#hasClaimed = true;
    return this.#replace(client, seen, claim(seen, identity, leaseMs, this.#scope.clock.now()));
  }

  async #replace(client: KubeClient, seen: Lease | undefined, spec: Lease["spec"]): Promise<boolean> {
    const metadata = this.#options.lease;
    try {
      this.#observe(
        await (seen ? client.patchSeen(leases, seen, { spec }) : client.create(leases, { metadata, spec })),
      );
      return true;
    } catch (error) {
      if (!hasCode(error, 404, 409, 422)) throw error;
      const live = await client.get(leases, metadata);
      if (live?.metadata.resourceVersion === seen?.metadata.resourceVersion) throw error;
      this.#observe(live);
      return false;
    }
  }

  #begin(term: Term): void {
    this.#term = term;
    const prepared = this.#preparation?.scope;
    this.#preparation = undefined;
    term.scope.defer(() => prepared?.close());
    if (!term.holds()) return;
    this.#scope.log.info({ identity: this.#options.identity }, "leading");
    try {
      this.#options.lead(term);
    } catch (err) {
      this.#scope.log.error({ err }, "term not started");
      term.end("its work could not be started");
    }
  }

  async #release(): Promise<void> {
    if (!this.#hasClaimed) return;
    const { log, clock } = this.#scope;
    try {
      // Ours has ended, and would refuse the requests.
      await this.#request(new Scope(log, clock), this.#options.leaseMs / 3, async (client) => {
        const lease = await client.get(leases, this.#options.lease);
        if (!lease || !this.#isOurs(lease)) return;
        await this.#options.beforeRelease?.(client).catch((err: unknown) => log.warn({ err }, "last write failed"));
        await client.patchSeen(leases, lease, { spec: released });
        log.info("lease released");
      });
    } catch (err) {
      log.warn({ err }, "lease left to expire");
    }
  }

  async #request<T>(parent: Scope, timeoutMs: number, use: (client: KubeClient) => Promise<T>): Promise<T> {
    const attempt = parent.child();
    attempt.defer(attempt.clock.after(timeoutMs, () => attempt.abort()));
    try {
      return await use(this.#client.within(attempt));
    } catch (error) {
      throw attempt.signal.aborted ? new Error(`the API server gave no answer within ${timeoutMs} ms`) : error;
    } finally {
      await attempt.close();
    }
  }
}

/** One unbroken time as the leader. */
export class Term {
  readonly scope: Scope;
  #deadline: number;
  #cancelTimer = (): void => {};

  /** `deadline` is on the monotonic clock. A process with no rival has none. */
  constructor(parent: Scope, deadline = Number.POSITIVE_INFINITY) {
    this.scope = parent.child();
    this.#deadline = deadline;
    this.scope.defer(() => this.#cancelTimer());
    this.extend(deadline);
  }

  /**
   * To be asked right before each write and send. The timer is not enough: a process that wakes from a pause may run
   * much else before it.
   */
  holds(): boolean {
    if (this.scope.clock.elapsed() >= this.#deadline) this.end("the Lease was not renewed in time");
    return !this.scope.signal.aborted;
  }

  /** A term that has lapsed stays over. */
  extend(deadline: number): void {
    if (!this.holds() || deadline === Number.POSITIVE_INFINITY) return;
    this.#deadline = deadline;
    this.#cancelTimer();
    // A timer may fire a little early, and is then set again.
    this.#cancelTimer = this.scope.clock.after(deadline - this.scope.clock.elapsed(), () => this.extend(deadline));
  }

  end(reason: string): void {
    if (this.scope.signal.aborted) return;
    this.scope.log.warn({ reason }, "leadership lost");
    void this.scope.close();
  }
}
