import assert from "node:assert/strict";

describe("assert.ok in these tests", () => {
  it("fails without reading its caller's source, and keeps a message that it is given", () => {
    assert.throws(() => assert.ok(0), { message: "expected a truthy value", generatedMessage: false });
    assert.throws(() => assert.ok(0, "none"), { message: "none" });
  });
});
