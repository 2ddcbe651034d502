import { DateTime, IANAZone } from "luxon";
import type { Freeze, MaintenancePolicySpec, MaintenanceWindow } from "./kinds/maintenance-policy.ts";
import { timestamp } from "./object.ts";

// When a MaintenancePolicy's windows and freezes let a request in. Times are milliseconds since the epoch.

const minuteMs = 60_000;
const dayMs = 24 * 60 * minuteMs;
const weekMs = 7 * dayMs;
const never = Number.POSITIVE_INFINITY;
const dayNames = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/** How things stand from some moment on. At `until` they may change, and need not. */
export interface Span {
  isOpen: boolean;
  until: number;
}

function refuse(path: string, value: unknown, expected: string): never {
  throw new RangeError(`${path} is ${JSON.stringify(value)}, which is not ${expected}`);
}

function zoneOf(name: string = "UTC", path: string): IANAZone {
  const zone = IANAZone.create(name);
  return zone.isValid ? zone : refuse(`${path}.timeZone`, name, "a time zone like Europe/Berlin");
}

function dayOf(name: string, path: string): number {
  const day = name.length < 2 ? -1 : dayNames.findIndex((each) => each.startsWith(name.toLowerCase()));
  return day < 0 ? refuse(path, name, "a day of the week") : day;
}

function timeOfDayMs(text: string, path: string, latestMs: number): number {
  const [, hours, minutes] = /^(\d\d?):([0-5]\d)$/.exec(text) ?? [];
  const ms = (Number(hours) * 60 + Number(minutes)) * minuteMs;
  return ms <= latestMs ? ms : refuse(path, text, "a time of day like 22:00");
}

/**
 * Open whenever a clock on the wall in its zone shows a time in it. So an hour that the clocks skip is not made up for,
 * and one that they repeat counts both times.
 */
class Window {
  readonly zone: IANAZone;
  /** From Monday's midnight. */
  readonly #startsMs: number[];
  readonly #lengthMs: number;
  #known: (Span & { from: number }) | undefined;

  constructor({ days = dayNames, start, end, timeZone }: MaintenanceWindow, path: string) {
    const startMs = timeOfDayMs(start, `${path}.start`, dayMs - minuteMs);
    const endMs = timeOfDayMs(end, `${path}.end`, dayMs);
    if (startMs === endMs) refuse(`${path}.end`, end, "another time than the start");
    if (days.length === 0) refuse(`${path}.days`, days, "a list of at least one day");
    this.zone = zoneOf(timeZone, path);
    this.#startsMs = days.map((name, at) => dayOf(name, `${path}.days[${at}]`) * dayMs + startMs);
    this.#lengthMs = endMs - startMs + (endMs < startMs ? dayMs : 0);
  }

  at(now: number): Span {
    if (this.#known && this.#known.from <= now && now < this.#known.until) return this.#known;
    const offset = this.zone.offset(now);
    // The epoch began on a Thursday.
    const sinceMonday = now + offset * minuteMs + 3 * dayMs;
    const sinceStarts = this.#startsMs.map((start) => (((sinceMonday - start) % weekMs) + weekMs) % weekMs);
    const isOpen = Math.min(...sinceStarts) < this.#lengthMs;
    const leftMs = isOpen ? this.#lengthMs - Math.min(...sinceStarts) : weekMs - Math.max(...sinceStarts);
    this.#known = { from: now, isOpen, until: this.#sameOffsetUntil(now, now + leftMs, offset) };
    return this.#known;
  }

  /** `to`, or else the moment before it at which the clocks change. */
  #sameOffsetUntil(from: number, to: number, offset: number): number {
    if (this.zone.offset(to) === offset) return to;
    let [same, other] = [Math.floor(from), Math.ceil(to)];
    while (other - same > 1) {
      const middle = Math.floor((same + other) / 2);
      if (this.zone.offset(middle) === offset) same = middle;
      else other = middle;
    }
    return other;
  }
}

export interface FrozenPeriod {
  name?: string;
  start: number;
  end: number;
}

function periodOf(freeze: Freeze, path: string): FrozenPeriod {
  const zone = zoneOf(freeze.timeZone, path);
  const read = (part: "start" | "end"): DateTime => {
    const time = DateTime.fromISO(freeze[part], { zone });
    const isValid = time.isValid && /^\d{4}-\d\d-\d\d(T|$)/.test(freeze[part]);
    return isValid ? time : refuse(`${path}.${part}`, freeze[part], "a date like 2030-12-24, or a time on one");
  };
  const start = read("start").toMillis();
  const end = freeze.end.includes("T") ? read("end").toMillis() : read("end").endOf("day").toMillis() + 1;
  return start < end ? { name: freeze.name, start, end } : refuse(`${path}.end`, freeze.end, "after the start");
}

export class Schedule {
  readonly freezes: readonly FrozenPeriod[];
  /** Undefined where any time will do. */
  readonly #windows: Window[] | undefined;

  /** Throws a RangeError that names the field. */
  constructor({ windows, freezes = [] }: Pick<MaintenancePolicySpec, "windows" | "freezes">) {
    if (windows?.length === 0) refuse("spec.windows", windows, "a list of at least one window");
    this.#windows = windows?.map((window, at) => new Window(window, `spec.windows[${at}]`));
    this.freezes = freezes.map((freeze, at) => periodOf(freeze, `spec.freezes[${at}]`));
  }

  at(now: number): Span & { freeze?: FrozenPeriod } {
    const freeze = this.freezes.find(({ start, end }) => start <= now && now < end);
    if (freeze) return { isOpen: false, until: freeze.end, freeze };
    const spans = this.#windows?.map((window) => window.at(now)) ?? [{ isOpen: true, until: never }];
    const open = spans.filter(({ isOpen }) => isOpen);
    if (open.length === 0) return { isOpen: false, until: Math.min(...spans.map(({ until }) => until)) };
    const freezesAt = this.freezes.map(({ start }) => start).filter((start) => start > now);
    return { isOpen: true, until: Math.min(Math.max(...open.map(({ until }) => until)), ...freezesAt) };
  }

  /** The time as its first window's zone has it, like "Sat 22:00 Europe/Berlin". */
  localTime(time: number): string | undefined {
    const zone = this.#windows?.[0]?.zone;
    return zone && `${DateTime.fromMillis(time, { zone, locale: "en-US" }).toFormat("ccc HH:mm")} ${zone.name}`;
  }

  describe(time: number): string {
    const local = this.localTime(time);
    return local ? `${timestamp(time)} (${local})` : timestamp(time);
  }
}

export interface Opening {
  start: number;
  /** Infinite if no end is in sight. */
  end: number;
}

/** Daily windows take two a day, so this sees more than a year: any that meet at all do so within one. */
const maxSteps = 1000;

/** The first stretch of time, from `from` on, in which all the schedules are open. Undefined if there is none. */
export function nextOpening(schedules: readonly Schedule[], from: number): Opening | undefined {
  let start: number | undefined;
  for (let [now, steps] = [from, 0]; now < never && steps < maxSteps; steps++) {
    const spans = schedules.map((schedule) => schedule.at(now));
    const closed = spans.filter(({ isOpen }) => !isOpen);
    if (closed.length > 0 && start !== undefined) return { start, end: now };
    if (closed.length === 0) start ??= now;
    now =
      closed.length > 0 ? Math.max(...closed.map(({ until }) => until)) : Math.min(...spans.map(({ until }) => until));
  }
  return start === undefined ? undefined : { start, end: never };
}
