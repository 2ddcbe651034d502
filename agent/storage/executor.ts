import { backoffMs } from "../../kube/clock.ts";
import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import type { Report } from "../../proto/stream.ts";
import { ProgramError, type Programs } from "../programs.ts";
import { allocateFile, attachFile, removeFile } from "./devices/files.ts";
import { clearInactiveTables, flush, unmap, unmapGroup, unmapPoolParts, unmountAll } from "./devices/mapper.ts";
import { releaseStaleMetadata } from "./devices/pool-metadata.ts";
import { assertBlank, assertNoSignature } from "./devices/probe.ts";
import { eraseEnds } from "./devices/raw.ts";
import type { Lvm } from "./lvm/lvm.ts";
import type { Action, ItemKind, KeyedDecision, Operation, Reservation } from "./plan/decision.ts";

/** An operation that was run. It counts as failed only if a later read shows that it is still needed. */
interface Attempt {
  signature: string;
  count: number;
  message: string;
  retryAt: number;
}

/** A lock or a busy device can fail a command once, and clients give up on a volume that says Failed. */
const attemptsBeforeFailed = 3;

/** An operation that `mayRecur` counts as a repeat until it has not been needed for this long. */
const recurrenceForgottenAfterMs = 30 * 60_000;

/** Such a command has not cleaned up after itself, and may not be over. */
function wasCutOff(error: unknown): boolean {
  return error instanceof ProgramError && error.exitCode === null && error.reason !== "NotFound";
}

function signatureOf({ actions }: Operation): string {
  // A group or volume counts by its UUID, since its figures change from read to read.
  return JSON.stringify(actions, (_, value) => (typeof value === "bigint" ? String(value) : (value?.uuid ?? value)));
}

type ItemReport = Report<ItemKind>;

function withFailure(report: ItemReport, operation: Operation, attempt: Attempt, isRepair: boolean): ItemReport {
  const failure = { status: "False", reason: operation.failure, message: attempt.message } as const;
  const conditions = report.conditions?.map((each, at) => (at === 0 ? { ...each, ...failure } : each));
  const { status } = report;
  // Failed is only for a volume that is of no use without the operation.
  const isFatal = status && "phase" in status && (isRepair || status.phase === "Pending");
  const givesUp = isFatal && attempt.count >= attemptsBeforeFailed;
  return { ...report, conditions, ...(givesUp && { status: { ...status, phase: "Failed" } }) };
}

/** What the operations of one pass have taken. */
export class Reservations {
  readonly #taken = new Map<string, bigint>();

  /** Takes all of the reservations, or none. */
  take(reservations: readonly Reservation[] = []): boolean {
    const after = ({ on, amount }: Reservation): bigint => (this.#taken.get(on) ?? 0n) + amount;
    if (reservations.some((reservation) => after(reservation) > reservation.available)) return false;
    for (const reservation of reservations) this.#taken.set(reservation.on, after(reservation));
    return true;
  }
}

/** Runs operations, and spaces out those that do not work. */
export class Executor {
  readonly #scope: Scope;
  readonly #programs: Programs;
  readonly #lvm: Lvm;
  readonly #attempts = new Map<string, Attempt>();
  readonly #recurrences = new Map<string, Pick<Attempt, "count" | "retryAt">>();

  constructor(scope: Scope, programs: Programs, lvm: Lvm) {
    this.#scope = scope;
    this.#programs = programs;
    this.#lvm = lvm;
  }

  /** Forgets the attempts whose operations are no longer planned. */
  keepOnly(decisions: readonly KeyedDecision[]): void {
    const open = new Set(decisions.filter((decision) => this.#attemptOf(decision)).map(({ key }) => key));
    for (const key of this.#attempts.keys()) if (!open.has(key)) this.#attempts.delete(key);
    const longAgo = this.#scope.clock.elapsed() - recurrenceForgottenAfterMs;
    for (const [key, { retryAt }] of this.#recurrences) if (retryAt < longAgo) this.#recurrences.delete(key);
  }

  isDue(decision: KeyedDecision): boolean {
    const recurrence = decision.mayRecur ? this.#recurrences.get(decision.key) : undefined;
    const retryAt = Math.max(this.#attemptOf(decision)?.retryAt ?? 0, recurrence?.retryAt ?? 0);
    return decision.operation !== undefined && retryAt <= this.#scope.clock.elapsed();
  }

  hasFailed(decision: KeyedDecision): boolean {
    return this.#attemptOf(decision) !== undefined;
  }

  /** The decision's report, showing the failure of the repair that it awaits, or else of its own operation. */
  reportOf(decision: KeyedDecision): ItemReport | undefined {
    const { report, awaitedRepair } = decision;
    const culprit = awaitedRepair && this.hasFailed(awaitedRepair) ? awaitedRepair : decision;
    const attempt = this.#attemptOf(culprit);
    if (!report || !attempt || !culprit.operation) return report;
    return withFailure(report, culprit.operation, attempt, culprit === awaitedRepair);
  }

  /** Returns false if a command was cut off, after which nothing should be written before the next read. */
  async run(decision: KeyedDecision, operation: Operation): Promise<boolean> {
    const { log, clock, signal } = this.#scope;
    const fields = { kind: decision.item?.kind, name: decision.item?.name };
    const count = (this.#attemptOf(decision)?.count ?? 0) + 1;
    let message = "the command ended well, but did not have its effect";
    let settled = true;
    try {
      await this.#performAll(operation, fields);
    } catch (err) {
      signal.throwIfAborted();
      log.warn({ ...fields, err, attempt: count }, "storage operation failed");
      message = messageOf(err);
      settled = !wasCutOff(err);
    }
    const retryAt = clock.elapsed() + backoffMs({ baseMs: 500, maxMs: 60_000 }, count);
    this.#attempts.set(decision.key, { signature: signatureOf(operation), count, message, retryAt });
    if (decision.mayRecur) this.#noteRecurrence(decision);
    return settled;
  }

  #noteRecurrence({ key }: KeyedDecision): void {
    const count = (this.#recurrences.get(key)?.count ?? 0) + 1;
    const retryAt = this.#scope.clock.elapsed() + backoffMs({ baseMs: 5000, maxMs: 600_000 }, count);
    this.#recurrences.set(key, { count, retryAt });
  }

  async #performAll({ actions, afterwards }: Operation, fields: object): Promise<void> {
    try {
      for (const action of actions) await this.#perform(action, fields);
    } catch (error) {
      if (afterwards && !wasCutOff(error)) await this.#perform(afterwards, fields);
      throw error;
    }
    if (afterwards) await this.#perform(afterwards, fields);
  }

  /** Only what a new read shows to be in no group: a vgremove that matched nothing ends well, too. */
  async #releaseDisks(pvUuids: readonly string[]): Promise<void> {
    const { looseDisks } = await this.#lvm.read();
    for (const { uuid, path, inUse } of looseDisks) if (pvUuids.includes(uuid) && !inUse) await eraseEnds(path);
  }

  #attemptOf({ key, operation }: KeyedDecision): Attempt | undefined {
    const attempt = this.#attempts.get(key);
    return operation && attempt && attempt.signature === signatureOf(operation) ? attempt : undefined;
  }

  #perform(action: Action, fields: object): Promise<void> {
    switch (action.type) {
      case "lvm": {
        const { name: command, operands } = action.command;
        this.#scope.log.info({ ...fields, command, operands }, "running LVM");
        const written = this.#lvm.write(action.command);
        return action.mayFail
          ? written.catch((err: unknown) => this.#scope.log.warn({ err }, "storage operation failed"))
          : written;
      }
      case "assertBlank":
        return assertBlank(this.#programs, action.path);
      case "assertNoSignature":
        return assertNoSignature(this.#programs, action.path);
      case "clearInactiveTables":
        return clearInactiveTables(this.#programs, action.groupUuid);
      case "unmount":
        return unmountAll(this.#programs, action.found);
      case "releasePoolMetadata":
        return releaseStaleMetadata(this.#programs, action.pool);
      case "releaseDisks":
        return this.#releaseDisks(action.pvUuids);
      default:
        return this.#changeDevices(action);
    }
  }

  #changeDevices(action: Extract<Action, { type: "flush" | `unmap${string}` | `${string}File` }>): Promise<void> {
    switch (action.type) {
      case "flush":
        return flush(this.#programs, action.volume);
      case "unmap":
        this.#scope.log.info({ names: action.names }, "removing the devices on top of a volume");
        return unmap(this.#programs, action.names);
      case "unmapPoolParts":
        return unmapPoolParts(this.#programs, action.groupUuid);
      case "unmapGroup":
        return unmapGroup(this.#programs, action);
      case "allocateFile":
        return allocateFile(this.#programs, action.path, action.sizeBytes);
      case "attachFile":
        return attachFile(this.#programs, action.file);
      case "removeFile":
        return removeFile(this.#programs, action.path);
    }
  }
}
