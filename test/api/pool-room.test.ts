import assert from "node:assert/strict";
import { poolRefusal } from "../../api/pool-room.ts";

describe("whether a thin pool takes new volumes", () => {
  it("refuses for a pool that is absent or not ready, and not for a mere warning", () => {
    const thinPools = [
      { name: "warm", ready: true, message: "80% full" },
      { name: "full", ready: false, message: "90% full" },
    ];
    assert.deepEqual(
      ["warm", "full", "other"].map((name) => poolRefusal({ metadata: { name: "a" }, status: { thinPools } }, name)),
      [undefined, "thin pool full of LVMVolumeGroup a: 90% full", "LVMVolumeGroup a has no thin pool other"],
    );
  });
});
