import fc from "fast-check";

// A second opinion on windows, which knows nothing of offsets: it only reads a clock.

const days = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const clocks = new Map<string, Intl.DateTimeFormat>();

export function isInside({ days: opensOn = days, start, end, timeZone = "UTC" }, at: number): boolean {
  const shape = { timeZone, weekday: "short", hour: "2-digit", minute: "2-digit", hourCycle: "h23" } as const;
  if (!clocks.has(timeZone)) clocks.set(timeZone, new Intl.DateTimeFormat("en-US", shape));
  const [today, time] = clocks.get(timeZone).format(at).split(/,?\s/);
  if (start < end) return opensOn.includes(today) && start <= time && time < end;
  return (
    (opensOn.includes(today) && time >= start) || (opensOn.includes(days.at(days.indexOf(today) - 1)) && time < end)
  );
}

const times = fc.constantFrom(
  "00:00",
  "00:30",
  "01:30",
  "02:00",
  "02:15",
  "02:30",
  "03:00",
  "04:00",
  "12:00",
  "22:00",
  "23:30",
);

/** Lord Howe changes by half an hour, and Santiago at midnight. */
export const windows = fc
  .record({
    days: fc.subarray(days, { minLength: 1 }),
    start: times,
    end: times,
    timeZone: fc.constantFrom(
      "Europe/Berlin",
      "America/New_York",
      "Australia/Lord_Howe",
      "America/Santiago",
      "Asia/Kolkata",
    ),
  })
  .filter(({ start, end }) => start !== end);

const changes = ["03-14T07", "03-28T01", "04-03T15", "04-04T03", "09-05T04", "10-02T15", "10-31T01", "11-07T06"];

export const nearClockChanges = fc
  .tuple(fc.constantFrom(...changes), fc.integer({ min: -30 * 60, max: 3 * 60 }))
  .map(([change, minutes]) => Date.parse(`2027-${change}:00:00Z`) + minutes * 60_000);

/** A window that opens and closes so many minutes from `now`. */
export function windowAround(now: number, opensIn: number, closesIn: number) {
  const [start, end] = [opensIn, closesIn].map((minutes) =>
    new Date(now + minutes * 60_000).toISOString().slice(11, 16),
  );
  return { start, end };
}
