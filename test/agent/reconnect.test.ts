import assert from "node:assert/strict";
import { status } from "@grpc/grpc-js";
import { wasCutWhileSound } from "../../agent/stream/connection.ts";

describe("the agent's back-off after a short stream", () => {
  it("starts afresh when a greeted stream loses its connection", () => {
    assert.ok(wasCutWhileSound(500, status.UNAVAILABLE));
  });

  it("keeps growing when the stream was replaced, never greeted, or cut at once", () => {
    assert.ok(!wasCutWhileSound(2500, status.ABORTED));
    assert.ok(!wasCutWhileSound(Number.NEGATIVE_INFINITY, status.UNAVAILABLE));
    assert.ok(!wasCutWhileSound(5, status.UNAVAILABLE));
  });
});
