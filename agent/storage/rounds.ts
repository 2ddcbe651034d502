import { inPass } from "../../kube/pass-context.ts";
import type { Scope } from "../../kube/scope.ts";
import type { Programs } from "../programs.ts";
import { Executor, Ledger } from "./executor.ts";
import type { HubSide } from "./hub-side.ts";
import type { LvmCommand } from "./lvm/commands.ts";
import type { Lvm } from "./lvm/lvm.ts";
import type { StorageOptions } from "./options.ts";
import type { Decision, Wishes } from "./plan/decision.ts";
import { type NodePlan, planNode } from "./plan/node-plan.ts";
import { Scanner, type View } from "./scanner.ts";
import { Wiper } from "./wipe/wiper.ts";

/** After writing for this long, a round ends, so that a burst delays neither its first answers nor news of a loss. */
const writeForMs = 1000;
/** A step that is done sooner is never reported as waiting, which saves a status write. */
const announceAfterMs = 500;

interface Round extends NodePlan {
  view: View;
  wishes: Wishes;
  decisions: Decision[];
}

export interface RoundParts {
  programs: Programs;
  lvm: Lvm;
  hub: HubSide;
  /** Asks for another round. */
  wake(): void;
}

/** What may be done between two rounds. */
export interface Interlude {
  /** The last view if it still holds, or else a new one. */
  read(): Promise<View>;
  reread(): Promise<View>;
  /** Gives the view from after the command. */
  write(command: LvmCommand): Promise<View>;
  /** Has the volume count as open until the function that it returns is called. */
  hold(uuid: string): () => void;
}

function withOpen(view: View, uuids: ReadonlySet<string>): View {
  if (uuids.size === 0) return view;
  const groups = view.groups.map((group) => ({
    ...group,
    volumes: group.volumes.map((volume) => (uuids.has(volume.uuid) ? { ...volume, open: true } : volume)),
  }));
  return { ...view, groups };
}

/**
 * A round reads, plans, reports and then writes, and rounds never overlap. So no read that began before one of our
 * writes is ever used after it, and everything reported comes from a read: the outcome of a command is never assumed.
 */
export class Rounds {
  readonly #scope: Scope;
  readonly #parts: RoundParts;
  readonly #hub: HubSide;
  readonly #scanner: Scanner;
  readonly #executor: Executor;
  readonly #wiper: Wiper;
  readonly #fileDeviceDirectory: string | undefined;
  #last: Round | undefined;
  /** The view from before the last round's writes, if those were only to volumes. */
  #beforeVolumeWrites: View | undefined;
  #readMs = 0;
  #turn: Promise<unknown> = Promise.resolve();
  readonly #holds = new Set<{ uuid: string }>();
  /** As of the round's start: a hold that ends during its read may leave a mount that the read has missed. */
  #held: ReadonlySet<string> = new Set();

  constructor(scope: Scope, parts: RoundParts, options: StorageOptions & { nodeName: string }) {
    this.#scope = scope;
    this.#parts = parts;
    this.#hub = parts.hub;
    this.#scanner = new Scanner(scope, parts, options);
    this.#executor = new Executor(scope, parts.programs, parts.lvm);
    this.#wiper = new Wiper(scope, parts.programs, () => parts.wake());
    this.#fileDeviceDirectory = options.fileDeviceDirectory;
  }

  get lastView(): View | undefined {
    return this.#last?.view;
  }

  /** For when nothing has come from the hub: runs a round only if the node has changed, or something waits. */
  tick(): Promise<boolean> {
    return this.#inTurn(() => inPass("storage", "round", () => this.#tick()));
  }

  /** Returns whether it wrote, in which case the next round must follow at once. */
  run(): Promise<boolean> {
    return this.#inTurn(() => inPass("storage", "round", () => this.#run()));
  }

  /** Runs the task while no round does. A round follows if it has read anything new, to report that. */
  between<T>(task: (interlude: Interlude) => Promise<T>): Promise<T> {
    let view: View | undefined;
    const reread = async (): Promise<View> => {
      this.#parts.wake();
      view = await (view ? this.#scanner.readVolumes(view) : this.#scanner.scan());
      return view;
    };
    const interlude: Interlude = {
      reread,
      read: async () => {
        view = await this.#scanner.current();
        return view ?? reread();
      },
      write: async (command) => {
        this.#scanner.discard();
        this.#scope.log.info({ command: command.name, operands: command.operands }, "running LVM");
        await this.#parts.lvm.write(command);
        return reread();
      },
      hold: (uuid) => {
        const hold = { uuid };
        this.#holds.add(hold);
        return () => void this.#holds.delete(hold);
      },
    };
    return this.#inTurn(() => task(interlude));
  }

  #inTurn<T>(task: () => Promise<T>): Promise<T> {
    const result = this.#turn.then(task);
    this.#turn = result.catch(() => {});
    return result;
  }

  async #tick(): Promise<boolean> {
    const waits = this.#last?.decisions.some((decision) => decision.recheck || this.#executor.isDue(decision));
    if (!waits && !this.#scanner.fullScanIsDue && (await this.#scanner.current())) return false;
    this.#scanner.discard();
    return this.#run();
  }

  async #run(): Promise<boolean> {
    this.#held = new Set([...this.#holds].map(({ uuid }) => uuid));
    const rescans = this.#hub.rescans.unanswered();
    const round = await this.#planRound(rescans.length > 0);
    this.#last = round;
    this.#executor.keepTo(round.decisions);
    await this.#wiper.keepTo(round.volumes.flatMap(({ wipe }) => wipe ?? []));
    const revealing = round.layout.filter((decision) => decision.reveals && !this.#executor.hasFailed(decision));
    if (revealing.length === 0) this.#reportRound(round, rescans);

    const due = (decisions: Decision[]): Decision[] => decisions.filter((decision) => this.#executor.isDue(decision));
    const layout = revealing.length > 0 ? revealing : due(round.layout);
    const steps = layout.length > 0 ? layout : due(round.volumes);
    if (steps.length === 0) return false;
    this.#scanner.discard();
    this.#beforeVolumeWrites = layout.length > 0 ? undefined : round.view;
    await this.#write(steps);
    return true;
  }

  #reportRound({ view, orphans, decisions, wishes }: Round, rescans: readonly string[]): void {
    // Before the items: a group that is gone must not be imported again when its object is released.
    this.#hub.reportNode(view, orphans);
    for (const decision of decisions) if (this.#isSettled(decision)) this.#report(decision);
    this.#hub.prune(wishes);
    this.#hub.rescans.answer(rescans);
  }

  async #planRound(mustScan: boolean): Promise<Round> {
    const beforeWrites = this.#beforeVolumeWrites;
    this.#beforeVolumeWrites = undefined;
    if (mustScan) return this.#planFromNewRead(undefined);
    const view = await this.#scanner.current();
    if (!view) return this.#planFromNewRead(beforeWrites);
    const round = this.#plan(view, this.#hub.wishes());
    if (round.layout.some((decision) => this.#needsRead(decision))) return this.#planFromNewRead(undefined);
    return round.volumes.some((decision) => this.#needsRead(decision)) ? this.#planFromNewRead(view) : round;
  }

  /** An earlier read is good only for finding nothing to say, or for starting a creation. */
  #needsRead(decision: Decision): boolean {
    const { item, step, wipe } = decision;
    if (this.#executor.isDue(decision)) return !step?.creates || this.#executor.hasFailed(decision);
    if (wipe && !this.#wiper.progress.has(wipe.volume.uuid)) return true;
    const report = this.#executor.reportOf(decision);
    return item !== undefined && report !== undefined && this.#hub.isNews(item, report);
  }

  /** With an `earlier` view only LVM is read, and the devices are taken from that view. */
  async #planFromNewRead(earlier: View | undefined): Promise<Round> {
    // Taken first, so that no item is judged by a read that began before it arrived.
    const wishes = this.#hub.wishes();
    const startedAt = this.#scope.clock.elapsed();
    const view = await (earlier ? this.#scanner.readVolumes(earlier) : this.#scanner.scan());
    this.#readMs = this.#scope.clock.elapsed() - startedAt;
    return this.#plan(view, wishes);
  }

  #plan(view: View, wishes: Wishes): Round {
    const memory = { seen: this.#hub.seen, wipes: this.#wiper.progress };
    const fileDeviceDirectory = this.#fileDeviceDirectory;
    const plan = planNode({ view: withOpen(view, this.#held), wishes, ...memory, fileDeviceDirectory });
    return { ...plan, view, wishes, decisions: [...plan.layout, ...plan.volumes] };
  }

  /** A report with a UUID is never held back: the hub must record that the thing exists. */
  #isSettled(decision: Decision): boolean {
    const { step, report } = decision;
    return !step || this.#executor.hasFailed(decision) || Boolean((report?.volume ?? report?.group)?.uuid);
  }

  #report(decision: Decision): void {
    const report = this.#executor.reportOf(decision);
    if (decision.item && report) this.#hub.answer(decision.item, report);
  }

  async #write(decisions: readonly Decision[]): Promise<void> {
    const { clock } = this.#scope;
    const waiting = new Set(decisions);
    const cancel = clock.after(announceAfterMs, () => waiting.forEach((decision) => this.#report(decision)));
    const endAt = clock.elapsed() + Math.max(writeForMs, 2 * this.#readMs);
    const ledger = new Ledger();
    try {
      for (const decision of decisions) {
        const { item, step } = decision;
        if (!step || (item && !this.#hub.stillWants(item)) || !ledger.take(step.claims)) continue;
        const settled = await this.#executor.run(decision, step);
        waiting.delete(decision);
        if (!settled || clock.elapsed() >= endAt) return;
      }
    } finally {
      cancel();
    }
  }
}
