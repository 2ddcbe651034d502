import assert from "node:assert/strict";
import fc from "fast-check";
import { shareParts } from "../../kube/shared-parts.ts";

describe("sharing the parts of cached objects", () => {
  it("keeps equal conditions once, and others apart", () => {
    const parsed = (status) => shareParts({ manifests: [{ conditions: [{ type: "Applied", status }] }] }).manifests[0];
    assert.equal(parsed("True").conditions, parsed("True").conditions);
    assert.equal(parsed("False").conditions[0].status, "False");
  });

  it("keeps empty maps once", () => {
    assert.equal(shareParts({ labels: {} }).labels, shareParts({ annotations: {} }).annotations);
  });

  it("changes no value", () => {
    const keepsValue = (value) => {
      const text = JSON.stringify({ conditions: [value], other: value });
      return JSON.stringify(shareParts(JSON.parse(text))) === text;
    };
    fc.assert(fc.property(fc.jsonValue(), keepsValue), { examples: [[JSON.parse('{"__proto__":{"a":"b"}}')]] });
  });
});
