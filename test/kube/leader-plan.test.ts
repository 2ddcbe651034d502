import assert from "node:assert/strict";
import fc from "fast-check";
import { claim, observe, released } from "../../kube/leader-plan.ts";
import { holds } from "../support/properties.ts";

const ownMs = 15_000;
const leaseOf = (spec, uid = "first") => ({ metadata: { uid }, spec });
const terms = fc.record({ leaseMs: fc.integer({ min: 2000, max: 60_000 }), wallMs: fc.nat() });
const heldFor = ({ leaseMs, wallMs }) =>
  leaseOf({ ...claim(undefined, "other", leaseMs, wallMs), leaseTransitions: 3 });

describe("a candidate for the Lease", () => {
  it("waits out the holder's last renewal on its own clock, whatever the holder's says", () => {
    holds(fc.tuple(terms, fc.nat(), fc.nat(100_000)), ([term, seenAt, laterMs]) => {
      const lease = heldFor(term);
      const first = observe(undefined, lease, seenAt, ownMs);
      assert.ok(first.freeAt >= seenAt + term.leaseMs);
      assert.equal(observe(first, lease, seenAt + laterMs, ownMs).freeAt, first.freeAt);
      const renewed = heldFor({ ...term, wallMs: term.wallMs - 1 });
      assert.ok(observe(first, renewed, seenAt + laterMs, ownMs).freeAt >= seenAt + laterMs + term.leaseMs);
    });
  });

  it("waits out the holder though the Lease is deleted, cleared, made again or restored meanwhile", () => {
    const meddling = fc.constantFrom("deleted", "cleared", "madeAgain", "restored", "restoredHeld");
    holds(fc.tuple(terms, fc.array(meddling, { minLength: 1, maxLength: 3 })), ([term, events]) => {
      const held = heldFor(term);
      const leases = {
        deleted: undefined,
        cleared: leaseOf({ ...held.spec, holderIdentity: "" }),
        madeAgain: leaseOf({}, "second"),
        restored: leaseOf({ ...released, leaseTransitions: 2 }),
        restoredHeld: leaseOf(claim(undefined, "earlier", ownMs, 0)),
      };
      const last = events.reduce(
        (seen, event, at) => observe(seen, leases[event], at, ownMs),
        observe(undefined, held, 0, ownMs),
      );
      return last.freeAt >= term.leaseMs;
    });
  });

  it("follows a holder that has released it at once, and in a new term", () => {
    holds(terms, (term) => {
      const held = heldFor(term);
      const free = leaseOf({ ...held.spec, ...released });
      assert.equal(observe(observe(undefined, held, 0, ownMs), free, 1, ownMs).freeAt, 1);
      assert.equal(claim(free, "me", ownMs, term.wallMs).leaseTransitions, held.spec.leaseTransitions + 1);
    });
  });
});
