import fc from "fast-check";
import { planEviction } from "../../../agent/works/eviction.ts";
import { holdsWhere, mostly } from "../../support/properties.ts";

const records = fc.record({
  graceMs: fc.constantFrom(10_000, 3_600_000),
  leftMs: fc.integer({ min: -3, max: 2 }),
  syncedForMs: fc.constantFrom(0, 4999, 5000, 59_999, 60_000, 1e7),
  awaitsSuccessor: mostly(false, true),
});

describe("any eviction", () => {
  it("is due only after the grace period, on a settled stream, with no successor to wait for", () => {
    holdsWhere(
      records,
      (facts) => planEviction(facts).due,
      ({ graceMs, leftMs, syncedForMs, awaitsSuccessor }) =>
        leftMs <= 0 && !awaitsSuccessor && (syncedForMs >= 60_000 || syncedForMs * 2 >= graceMs),
    );
  });

  it("is looked at again if only time stands in its way", () => {
    holdsWhere(
      records,
      (facts) => !facts.awaitsSuccessor && !planEviction(facts).due,
      (facts) => planEviction(facts).recheckInMs > 0,
    );
  });
});
