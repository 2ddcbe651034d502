import assert from "node:assert/strict";
import fc from "fast-check";
import { decodeLedger, encodeLedger, isAsFirstWritten } from "../../../../agent/works/records/ledger.ts";
import { annotations } from "../../../../api/names.ts";
import { holds } from "../../../support/properties.ts";

const address = { group: "", version: "v1", resource: "configmaps", kind: "ConfigMap", namespace: "shop" };
const entry = fc
  .record(
    { name: fc.string(), keep: fc.boolean(), found: fc.constant(true), shelters: fc.constant(true) },
    { requiredKeys: ["name"] },
  )
  .map((marks) => ({ ...address, ...marks }));
const entries = fc.uniqueArray(entry, { selector: ({ name }) => name, maxLength: 4 });

describe("any ledger", () => {
  it("reads back with every mark that spares an object", () => {
    holds(entries, (objects) =>
      assert.deepEqual(new Set(decodeLedger(encodeLedger({ objects })).objects), new Set(objects)),
    );
  });

  it("counts as empty if it is cut short", () => {
    holds(fc.tuple(entries, fc.nat()), ([objects, at]) => {
      const text = encodeLedger({ objects });
      assert.deepEqual(decodeLedger(text.slice(0, at % text.length)), { objects: [] });
    });
  });
});

describe("a record that is as it was first written", () => {
  const first = { ...address, name: "settings", keep: false, namedBy: "0a1b2c3d" };
  const recordWith = (text) => ({
    metadata: { name: "record", annotations: { [annotations.ledger]: text } },
    spec: { hubHash: "0", manifestWorkName: "work" },
  });

  it("has a readable ledger, and no status", () => {
    const text = encodeLedger({ objects: [first] });
    assert.equal(isAsFirstWritten(recordWith(text)), true);
    assert.equal(isAsFirstWritten({ ...recordWith(text), status: { appliedResources: [] } }), false);
    for (const unreadable of [undefined, text.slice(0, -1), text.replace('"version":1', '"version":2')])
      assert.equal(isAsFirstWritten(recordWith(unreadable)), false);
  });

  it("remembers nothing that happened to its objects, as one that was restored without its status may", () => {
    const finished = { digest: "a", rule: "b", healthy: true };
    for (const history of [{ pruned: true }, { found: true }, { shelters: true }, { started: "a" }, { finished }]) {
      const text = JSON.stringify({ version: 1, objects: [{ ...first, ...history }] });
      assert.equal(isAsFirstWritten(recordWith(encodeLedger(decodeLedger(text)))), false);
    }
    assert.equal(isAsFirstWritten(recordWith(encodeLedger({ objects: [first], completeAt: "a" }))), false);
  });
});
