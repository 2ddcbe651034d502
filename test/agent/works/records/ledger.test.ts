import assert from "node:assert/strict";
import fc from "fast-check";
import { decodeLedger, encodeLedger } from "../../../../agent/works/records/ledger.ts";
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
