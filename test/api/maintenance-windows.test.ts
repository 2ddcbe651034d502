import assert from "node:assert/strict";
import fc from "fast-check";
import { nextOpening, Schedule } from "../../api/maintenance-windows.ts";
import { timestamp } from "../../api/object.ts";
import { isInside, nearClockChanges, windows } from "../hub/maintenance/wall-clock.ts";
import { holds } from "../support/properties.ts";

const berlin = (start, end, days?) => ({ windows: [{ days, start, end, timeZone: "Europe/Berlin" }] });

function opening(from: string, ...specs) {
  const found = nextOpening(
    specs.map((spec) => new Schedule(spec)),
    Date.parse(from),
  );
  return found && [found.start, found.end].map((at) => (Number.isFinite(at) ? timestamp(at) : "never"));
}

describe("maintenance windows", () => {
  it("are open exactly while a clock on the wall says so, and the next opening is the first", () => {
    const cases = fc.tuple(
      fc.array(windows, { minLength: 1, maxLength: 2 }),
      nearClockChanges,
      fc.double({ min: 0, max: 0.999, noNaN: true }),
    );
    holds(cases, ([given, now, share]) => {
      const schedule = new Schedule({ windows: given });
      const isOpen = (at) => given.some((window) => isInside(window, at));
      assert.equal(schedule.at(now).isOpen, isOpen(now));
      const { start, end } = nextOpening([schedule], now);
      assert.ok(isOpen(start) && (start === now || !(isOpen(start - 1) || isOpen(now + share * (start - now)))));
      if (Number.isFinite(end)) assert.ok(isOpen(end - 1) && isOpen(start + share * (end - start)) && !isOpen(end));
    });
  });

  it("belong to the day on which they open, in any spelling", () => {
    for (const day of ["Sat", "saturday", "SATURDAY", "sa"]) {
      assert.deepEqual(opening("2027-01-01T12:00:00Z", berlin("22:00", "4:00", [day])), [
        "2027-01-02T21:00:00Z",
        "2027-01-03T03:00:00Z",
      ]);
    }
  });

  it("are an hour shorter or longer in the nights in which the clocks change", () => {
    const night = berlin("22:00", "04:00", ["Sat"]);
    assert.deepEqual(opening("2027-03-27T12:00:00Z", night), ["2027-03-27T21:00:00Z", "2027-03-28T02:00:00Z"]);
    assert.deepEqual(opening("2027-10-30T12:00:00Z", night), ["2027-10-30T20:00:00Z", "2027-10-31T03:00:00Z"]);
    assert.deepEqual(opening("2027-03-27T12:00:00Z", berlin("01:00", "02:30")), [
      "2027-03-28T00:00:00Z",
      "2027-03-28T01:00:00Z",
    ]);
    assert.deepEqual(opening("2027-03-27T12:00:00Z", berlin("02:00", "03:00")), [
      "2027-03-29T00:00:00Z",
      "2027-03-29T01:00:00Z",
    ]);
  });

  it("of several policies open only together, and join where they touch", () => {
    const weekend = berlin("00:00", "24:00", ["Sat", "Sun"]);
    assert.deepEqual(opening("2027-01-01T12:00:00Z", weekend), ["2027-01-01T23:00:00Z", "2027-01-03T23:00:00Z"]);
    assert.deepEqual(opening("2027-01-01T12:00:00Z", weekend, berlin("23:00", "01:00")), [
      "2027-01-01T23:00:00Z",
      "2027-01-02T00:00:00Z",
    ]);
    assert.equal(opening("2027-01-01T12:00:00Z", weekend, berlin("09:00", "10:00", ["Tue"])), undefined);
  });

  it("stay shut through a freeze, whose last day counts", () => {
    const freezes = [{ start: "2026-12-24", end: "2027-01-02", timeZone: "Europe/Berlin" }];
    assert.deepEqual(opening("2026-12-01T00:00:00Z", { freezes }), ["2026-12-01T00:00:00Z", "2026-12-23T23:00:00Z"]);
    assert.deepEqual(opening("2026-12-24T00:00:00Z", { freezes }), ["2027-01-02T23:00:00Z", "never"]);
    assert.deepEqual(opening("2026-12-24T00:00:00Z", { ...berlin("22:00", "04:00", ["Sat"]), freezes }), [
      "2027-01-02T23:00:00Z",
      "2027-01-03T03:00:00Z",
    ]);
  });

  it("name the field that cannot be read", () => {
    const window = { start: "22:00", end: "04:00" };
    const mistakes = [
      [{ windows: [window, { ...window, timeZone: "Mars/Olympus" }] }, /spec.windows\[1\].timeZone is "Mars\/Olympus"/],
      [{ windows: [{ ...window, days: ["Sat", "S"] }] }, /spec.windows\[0\].days\[1\]/],
      [{ windows: [{ ...window, days: [] }] }, /spec.windows\[0\].days/],
      [{ windows: [{ ...window, start: "24:00" }] }, /spec.windows\[0\].start/],
      [{ windows: [{ ...window, end: "22:00" }] }, /spec.windows\[0\].end/],
      [{ windows: [] }, /spec.windows is \[\]/],
      [{ freezes: [{ start: "2027-02-30", end: "2027-03-01" }] }, /spec.freezes\[0\].start/],
      [{ freezes: [{ start: "2027-02-01T10:00", end: "2027-02-01T09:00" }] }, /spec.freezes\[0\].end/],
    ];
    for (const [spec, message] of mistakes) assert.throws(() => new Schedule(spec), message);
  });
});
