import assert from "node:assert/strict";
import fc from "fast-check";

/** A claim fails by throwing, or by returning false. */
export function holds(cases, claim) {
  fc.assert(fc.property(cases, claim), { numRuns: 100 });
}

/** Fails also if hardly any case meets the premise, since the claim would then hold for nothing. */
export function holdsWhere(cases, premise, claim) {
  let met = 0;
  const implication = (each) => {
    if (!premise(each)) return true;
    met += 1;
    return claim(each);
  };
  fc.assert(fc.property(cases, implication), { numRuns: 300 });
  assert.ok(met >= 5, `only ${met} cases met the premise`);
}

/** `usual` three times in four, so that a branch behind several conditions is still reached. */
export function mostly(usual, ...others) {
  return fc.noBias(fc.constantFrom(...others.flatMap((other) => [usual, usual, usual, other])));
}
