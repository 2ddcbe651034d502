import assert from "node:assert/strict";
import fc from "fast-check";
import { addressKey } from "../../../agent/works/objects/address.ts";
import { planDeletion, planHold, planLedger } from "../../../agent/works/records/ledger-plan.ts";

const holds = (...parts) => fc.assert(fc.property(...parts), { numRuns: 500 });

const at = (kind: string, namespace: string, name: string) => {
  const address = { group: "", version: "v1", resource: `${kind.toLowerCase()}s`, kind, namespace, name };
  return { ...address, key: addressKey(address) };
};
const home = at("Namespace", "", "apps");
const addresses = [
  home,
  ...["ConfigMap", "Secret"].flatMap((kind) => [at(kind, "apps", "a"), at(kind, "apps", "b"), at(kind, "other", "c")]),
];

const known = fc
  .uniqueArray(fc.record({ address: fc.constantFrom(...addresses), keep: fc.boolean(), found: fc.boolean() }), {
    selector: ({ address }) => address.key,
  })
  .map((entries) => new Map(entries.map(({ address, ...marks }) => [address.key, { ...address, ...marks, uid: "1" }])));
const targets = fc.subarray(addresses).map((list) => list.map((each) => ({ ...each, completeRule: "" })));
const spec = fc
  .tuple(fc.constantFrom("Foreground", "Orphan", "SelectivelyOrphan"), fc.subarray(addresses))
  .map(([propagationPolicy, orphaningRules]) => ({
    manifestConfigs: [],
    deleteOption: { propagationPolicy, selectivelyOrphans: { orphaningRules } },
  }));
const typo = fc.constantFrom({ group: "typo" }, { kind: "Typo" }, { namespace: "" }, { version: "v9" });

const orphans = ({ deleteOption: { propagationPolicy, selectivelyOrphans } }, { key }) =>
  propagationPolicy === "Orphan" ||
  (propagationPolicy === "SelectivelyOrphan" && selectivelyOrphans.orphaningRules.some((rule) => rule.key === key));
const keysOf = (entries) => [...entries].map(addressKey).sort();

describe("the prune plan", () => {
  it("lets go exactly the known objects that left the spec, and keeps those that either policy orphans", () => {
    holds(known, targets, spec, (before, wanted, now) => {
      const plan = planLedger(before, now, { targets: wanted, unresolved: [] });
      const left = [...before.values()].filter(({ key }) => !wanted.some((target) => target.key === key));
      assert.deepEqual([keysOf(plan.wanted.values()), keysOf(plan.leaving)], [keysOf(wanted), keysOf(left)]);
      for (const entry of plan.leaving) assert.equal(entry.keep, before.get(entry.key).keep || orphans(now, entry));
    });
  });

  it("prunes no object whose manifest was mistyped, and forgets none", () => {
    holds(known, targets, spec, typo, (before, wanted, now, mistake) => {
      const [mistyped, ...rest] = wanted;
      fc.pre(before.has(mistyped?.key));
      const plan = planLedger(before, now, { targets: rest, unresolved: [{ ...mistyped, resource: "", ...mistake }] });
      assert.ok(keysOf(plan.spared).includes(mistyped.key));
      const planned = keysOf([...plan.wanted.values(), ...plan.spared, ...plan.leaving]);
      assert.deepEqual(planned, [...new Set(keysOf([...before.values(), ...rest]))]);
    });
  });

  it("marks a namespace as shelter exactly when an object in it is let go and stays", () => {
    holds(known, targets, spec, (before, wanted, now) => {
      const plan = planLedger(before, now, { targets: wanted, unresolved: [] });
      fc.pre(plan.wanted.has(home.key));
      const stays = plan.leaving.some(({ namespace, keep, found }) => namespace === home.name && (keep || found));
      assert.equal(plan.wanted.get(home.key).shelters === true, stays);
    });
  });

  it("never keeps less for a held work, and goes by the last policy for a deleted one", () => {
    holds(known, spec, (before, now) => {
      const entries = [...before.values()];
      const keeps = (planned) => planned.map(({ keep }) => keep);
      assert.deepEqual(
        keeps(planHold(before, now)),
        entries.map((entry) => entry.keep || orphans(now, entry)),
      );
      assert.deepEqual(
        keeps(planDeletion(before, now)),
        entries.map((entry) => orphans(now, entry)),
      );
    });
  });
});
