import assert from "node:assert/strict";
import fc from "fast-check";
import { timestamp } from "../../../api/object.ts";
import { pendingEviction, stillRecent, withRecent } from "../../../hub/works/brake-plan.ts";
import { holdsWhere } from "../../support/properties.ts";

const time = fc.nat(3).map((seconds) => timestamp(seconds * 1000));
const mark = fc.option(time, { nil: undefined });
const evictions = fc.record({ startTime: time, engaged: fc.boolean(), heldUntil: mark, confirmedUntil: mark });

describe("the brake", () => {
  it("counts an eviction for a day, in one entry an hour", () => {
    const minute = 60_000;
    let recent = [];
    for (let atMs = 0; atMs < 48 * 60 * minute; atMs += 10 * minute) {
      recent = withRecent(stillRecent(recent, atMs), timestamp(atMs), atMs);
    }
    assert.deepEqual(
      recent.map(({ count }) => count),
      Array(24).fill(6),
    );
    assert.equal(stillRecent(recent, 72 * 60 * minute).length, 0);
  });

  it("lets go of an eviction that it holds, or has held, only for a confirmation that covers it", () => {
    holdsWhere(
      evictions,
      ({ startTime, engaged, heldUntil }) => engaged || startTime <= heldUntil,
      ({ startTime, ...brake }) => {
        const { held } = pendingEviction({ name: "r", status: { startTime, deletesObjects: true } }, brake);
        return held !== startTime <= brake.confirmedUntil;
      },
    );
  });
});
