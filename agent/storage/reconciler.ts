import { inPass } from "../../kube/pass-context.ts";
import type { Scope } from "../../kube/scope.ts";
import type { Programs } from "../programs.ts";
import { MoveReservations } from "./devices/pool-metadata.ts";
import { Executor, Reservations } from "./executor.ts";
import { Copier, type CopyJob } from "./jobs/copy.ts";
import { JobRunner } from "./jobs/jobs.ts";
import { type WipeJob, Wiper } from "./jobs/wipe.ts";
import type { Loans } from "./loans.ts";
import type { LvmCommand } from "./lvm/commands.ts";
import type { Lvm } from "./lvm/lvm.ts";
import type { DesiredState, KeyedDecision } from "./plan/decision.ts";
import { type NodePlan, planNode } from "./plan/plan.ts";
import { type Scan, Scanner, type StorageOptions } from "./scanner.ts";
import type { StorageStream } from "./stream.ts";

/** After writing for this long, a pass ends, so that a burst delays neither its first answers nor news of a loss. */
const writeForMs = 1000;
/** An operation that is done sooner is never reported as waiting, which saves a status write. */
const announceAfterMs = 500;
const maxJobs = 64;

interface Pass extends NodePlan {
  scan: Scan;
  desired: DesiredState;
  decisions: KeyedDecision[];
}

interface ReconcilerParts {
  programs: Programs;
  lvm: Lvm;
  stream: StorageStream;
  loans: Loans;
  /** Asks for another pass. */
  wake(): void;
}

/** What may be done under the reconciler's lock, while no pass runs. */
export interface LockedLvm {
  /** The last scan if it still holds, or else a new one. */
  read(): Promise<Scan>;
  reread(): Promise<Scan>;
  /** Gives the scan from after the commands. */
  write(...commands: LvmCommand[]): Promise<Scan>;
  /** Has the volume count as open until the function that it returns is called. */
  hold(uuid: string): () => void;
  isHeld(uuid: string): boolean;
}

function withOpen(scan: Scan, uuids: ReadonlySet<string>): Scan {
  if (uuids.size === 0) return scan;
  const groups = scan.groups.map((group) => ({
    ...group,
    volumes: group.volumes.map((volume) =>
      uuids.has(volume.uuid) ? { ...volume, open: true, idleMapping: undefined } : volume,
    ),
  }));
  return { ...scan, groups };
}

/**
 * A pass reads, plans, reports and then writes, and passes never overlap. So no read that began before one of our
 * writes is ever used after it, and everything reported comes from a read: the outcome of a command is never assumed.
 */
export class Reconciler {
  readonly #scope: Scope;
  readonly #parts: ReconcilerParts;
  readonly #stream: StorageStream;
  readonly #scanner: Scanner;
  readonly #executor: Executor;
  readonly #jobs: JobRunner<WipeJob | CopyJob>;
  readonly #fileDeviceDirectory: string | undefined;
  #last: Pass | undefined;
  /** The scan from before the last pass's writes, if those were only to volumes. */
  #beforeVolumeWrites: Scan | undefined;
  #readMs = 0;
  #turn: Promise<unknown> = Promise.resolve();
  readonly #moveReservations = new MoveReservations();
  readonly #holds = new Set<{ uuid: string }>();
  /** As of the pass's start: a hold that ends during its read may leave a mount that the read has missed. */
  #held: ReadonlySet<string> = new Set();

  constructor(scope: Scope, parts: ReconcilerParts, options: StorageOptions & { nodeName: string }) {
    this.#scope = scope;
    this.#parts = parts;
    this.#stream = parts.stream;
    this.#scanner = new Scanner(scope, parts, options);
    this.#executor = new Executor(scope, parts.programs, parts.lvm);
    const wiper = new Wiper(parts.programs);
    const limits = { limit: maxJobs, onProgress: () => parts.wake() };
    const copier = new Copier();
    this.#jobs = new JobRunner(
      scope,
      (job, context) => ("source" in job ? copier.copy(job, context) : wiper.wipe(job, context)),
      limits,
    );
    this.#fileDeviceDirectory = options.fileDeviceDirectory;
  }

  get lastScan(): Scan | undefined {
    return this.#last?.scan;
  }

  /** For when nothing has come from the hub: runs a pass only if the node has changed, or something waits. */
  tick(): Promise<boolean> {
    return this.#inTurn(() => inPass("storage", "node", () => this.#tick()));
  }

  /** Returns whether it wrote, in which case the next pass must follow at once. */
  run(): Promise<boolean> {
    return this.#inTurn(() => inPass("storage", "node", () => this.#run()));
  }

  /** Runs the task while no pass does. A pass follows if it has read anything new, to report that. */
  withLock<T>(task: (locked: LockedLvm) => Promise<T>): Promise<T> {
    let scan: Scan | undefined;
    const reread = async (): Promise<Scan> => {
      this.#parts.wake();
      scan = await (scan ? this.#scanner.readVolumes(scan) : this.#scanner.scan());
      return scan;
    };
    const locked: LockedLvm = {
      reread,
      read: async () => {
        scan = await this.#scanner.current();
        return scan ?? reread();
      },
      write: async (...commands) => {
        this.#scanner.discard();
        this.#parts.wake();
        for (const command of commands) {
          this.#scope.log.info({ command: command.name, operands: command.operands }, "running LVM");
          await this.#parts.lvm.write(command);
        }
        return reread();
      },
      isHeld: (uuid) => [...this.#holds].some((hold) => hold.uuid === uuid),
      hold: (uuid) => {
        const hold = { uuid };
        this.#holds.add(hold);
        return () => void this.#holds.delete(hold);
      },
    };
    return this.#inTurn(() => task(locked));
  }

  #inTurn<T>(task: () => Promise<T>): Promise<T> {
    const result = this.#turn.then(task);
    this.#turn = result.catch(() => {});
    return result;
  }

  async #tick(): Promise<boolean> {
    const waits = this.#last?.decisions.some((decision) => decision.polls || this.#executor.isDue(decision));
    if (!waits && !this.#scanner.fullScanIsDue && (await this.#scanner.current())) return false;
    this.#scanner.discard();
    return this.#run();
  }

  async #run(): Promise<boolean> {
    this.#held = new Set([...this.#holds].map(({ uuid }) => uuid));
    const rescans = this.#stream.rescans.unanswered();
    const pass = await this.#planPass(rescans.length > 0);
    this.#last = pass;
    this.#executor.keepOnly(pass.decisions);
    for (const group of pass.scan.groups) await this.#moveReservations.release(this.#parts.programs, group);
    this.#parts.loans.recall(pass.decisions.flatMap(({ recalls = [] }) => recalls));
    await this.#jobs.keepOnly(pass.volumes.flatMap(({ job }) => job ?? []));
    const attachments = pass.layout.filter((decision) => decision.scanIsPartial && !this.#executor.hasFailed(decision));
    if (attachments.length === 0) this.#reportPass(pass, rescans);

    const due = (decisions: KeyedDecision[]): KeyedDecision[] =>
      decisions.filter((decision) => this.#executor.isDue(decision));
    const layout = attachments.length > 0 ? attachments : due(pass.layout);
    const writes = layout.length > 0 ? layout : due(pass.volumes);
    if (writes.length === 0) return false;
    this.#scanner.discard();
    this.#beforeVolumeWrites = layout.length > 0 ? undefined : pass.scan;
    await this.#write(writes);
    return true;
  }

  #reportPass({ scan, orphans, decisions, desired }: Pass, rescans: readonly string[]): void {
    // Before the items: a group that is gone must not be imported again when its object is released.
    this.#stream.reportNode(scan, orphans);
    for (const decision of decisions) if (this.#isSettled(decision)) this.#report(decision);
    this.#stream.prune(desired);
    this.#stream.rescans.answer(rescans);
  }

  async #planPass(mustScan: boolean): Promise<Pass> {
    const beforeWrites = this.#beforeVolumeWrites;
    this.#beforeVolumeWrites = undefined;
    if (mustScan) return this.#planFromNewRead(undefined);
    const scan = await this.#scanner.current();
    if (!scan) return this.#planFromNewRead(beforeWrites);
    const pass = this.#plan(scan, this.#stream.desired());
    if (pass.layout.some((decision) => this.#needsRead(decision))) return this.#planFromNewRead(undefined);
    return pass.volumes.some((decision) => this.#needsRead(decision)) ? this.#planFromNewRead(scan) : pass;
  }

  /** An earlier read is good only for finding nothing to say, or for starting a creation. */
  #needsRead(decision: KeyedDecision): boolean {
    const { item, operation, job } = decision;
    if (this.#executor.isDue(decision)) return !operation?.creates || this.#executor.hasFailed(decision);
    if (job && !this.#jobs.progress.has(job.id)) return true;
    const report = this.#executor.reportOf(decision);
    return item !== undefined && report !== undefined && this.#stream.isNews(item, report);
  }

  /** With an `earlier` scan only LVM is read, and the devices are taken from that scan. */
  async #planFromNewRead(earlier: Scan | undefined): Promise<Pass> {
    // Taken first, so that no item is judged by a read that began before it arrived.
    const desired = this.#stream.desired();
    const startedAt = this.#scope.clock.elapsed();
    const scan = await (earlier ? this.#scanner.readVolumes(earlier) : this.#scanner.scan());
    this.#readMs = this.#scope.clock.elapsed() - startedAt;
    return this.#plan(scan, desired);
  }

  #plan(scan: Scan, desired: DesiredState): Pass {
    const memory = { seen: this.#stream.seen, jobs: this.#jobs.progress, lent: this.#parts.loans.uuids };
    const [fileDeviceDirectory, nowMs] = [this.#fileDeviceDirectory, this.#scope.clock.now()];
    const plan = planNode({ scan: withOpen(scan, this.#held), desired, ...memory, fileDeviceDirectory, nowMs });
    return { ...plan, scan, desired, decisions: [...plan.layout, ...plan.volumes] };
  }

  /** A report with a UUID is never held back: the hub must record that the thing exists. */
  #isSettled(decision: KeyedDecision): boolean {
    const { operation, report } = decision;
    return !operation || this.#executor.hasFailed(decision) || Boolean(report?.status?.uuid);
  }

  #report(decision: KeyedDecision): void {
    const report = this.#executor.reportOf(decision);
    if (decision.item && report) this.#stream.answer(decision.item, report);
  }

  async #write(decisions: readonly KeyedDecision[]): Promise<void> {
    const { clock } = this.#scope;
    const waiting = new Set(decisions);
    const cancel = clock.after(announceAfterMs, () => waiting.forEach((decision) => this.#report(decision)));
    const endAt = clock.elapsed() + Math.max(writeForMs, 2 * this.#readMs);
    const reserved = new Reservations();
    try {
      for (const decision of decisions) {
        const { item, operation } = decision;
        if (!operation || (item && !this.#stream.stillWants(item)) || !reserved.take(operation.reservations)) continue;
        const settled = await this.#executor.run(decision, operation);
        waiting.delete(decision);
        if (!settled || clock.elapsed() >= endAt) return;
      }
    } finally {
      cancel();
    }
  }
}
