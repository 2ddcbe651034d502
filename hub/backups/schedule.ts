import { CronExpressionParser } from "cron-parser";
import { parseDuration } from "../../api/duration.ts";
import { sha256 } from "../../api/names.ts";
import { messageOf } from "../../kube/log.ts";

const minuteMs = 60_000;
const aliases: Record<string, string> = { "@midnight": "@daily" };

/** A CronJob's schedule in a time zone. Times are milliseconds since the epoch. */
export class Schedule {
  readonly #expression: string;
  readonly #timeZone: string;

  private constructor(expression: string, timeZone: string) {
    const plain = expression.toLowerCase();
    this.#expression = aliases[plain] ?? plain;
    this.#timeZone = timeZone;
  }

  /** Gives the reason instead for one that cannot be followed, such as the 30th of February. */
  static parse(expression: string, timeZone = "UTC"): Schedule | string {
    const schedule = new Schedule(expression, timeZone);
    try {
      schedule.next(0);
      return schedule;
    } catch (error) {
      return `the schedule ${JSON.stringify(expression)} in ${timeZone} cannot be followed: ${messageOf(error)}`;
    }
  }

  /** The first time after that one. */
  next(afterMs: number): number {
    return CronExpressionParser.parse(this.#expression, { tz: this.#timeZone, currentDate: afterMs + 1 })
      .next()
      .getTime();
  }

  /** The latest time after `sinceMs` that has come, so that an outage of any length is followed by one run. */
  due(sinceMs: number, nowMs: number): number | undefined {
    if (this.next(sinceMs) > nowMs) return undefined;
    let lookBackMs = minuteMs;
    while (this.next(nowMs - lookBackMs) > nowMs) lookBackMs *= 2;
    let latest = this.next(Math.max(sinceMs, nowMs - lookBackMs));
    for (let later = this.next(latest); later <= nowMs; later = this.next(later)) latest = later;
    return latest;
  }

  /** How long starts may be put off after that scheduled time. */
  spreadMs(atMs: number, given: string | undefined): number {
    return given === undefined ? Math.min(10 * minuteMs, (this.next(atMs) - atMs) / 4) : parseDuration(given);
  }

  /** A run has half an interval to succeed, but five minutes at least and a day at most. */
  overdueAt(lastSuccessMs: number, spread: string | undefined): number {
    const dueMs = this.next(lastSuccessMs);
    const graceMs = Math.min(24 * 60 * minuteMs, Math.max(5 * minuteMs, (this.next(dueMs) - dueMs) / 2));
    return dueMs + this.spreadMs(dueMs, spread) + graceMs;
  }
}

/** In whole seconds below the spread, and the same for one key each time, so that its backups are evenly apart. */
export function delayMsOf(key: string, spreadMs: number): number {
  return Math.floor((Number.parseInt(sha256(key).slice(0, 8), 16) / 2 ** 32) * (spreadMs / 1000)) * 1000;
}
