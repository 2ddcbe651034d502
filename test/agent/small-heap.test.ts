import assert from "node:assert/strict";
import { growthPercentInTransfer } from "../../agent/small-heap.ts";

describe("the heap's room during a transfer", () => {
  it("stays near 64 MiB, however much the agent holds", () => {
    for (const heapMiB of [12, 20, 50, 100, 150]) {
      const roomMiB = (heapMiB * growthPercentInTransfer(heapMiB * 2 ** 20)) / 100;
      assert.ok(roomMiB > 62 && roomMiB <= 64, `${roomMiB} MiB beside ${heapMiB}`);
    }
  });

  it("is never less than at other times", () => {
    assert.equal(growthPercentInTransfer(2 ** 30), 25);
  });
});
