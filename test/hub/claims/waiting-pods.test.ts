import assert from "node:assert/strict";
import { WaitingPods } from "../../../hub/claims/waiting-pods.ts";

describe("a pod that waits for room", () => {
  it("costs a look at the fleet only now and then however often nodes change, and none at rest", () => {
    let [nowMs, looks, changed] = [0, 0, undefined];
    const conditions = [{ type: "PodScheduled", status: "False", reason: "Unschedulable" }];
    const pod = { metadata: { name: "db" }, spec: {}, status: { conditions } };
    const pods = new WaitingPods(
      {
        scope: { clock: { now: () => nowMs, elapsed: () => nowMs } },
        inventory: { pendingPods: { needing: () => [pod] }, nodes: new Map([["a", { metadata: { name: "a" } }]]) },
      },
      { offersOn: () => [{ why: `look ${++looks}` }] },
      { atOnce: { add: (listener) => (changed = listener) } },
    );
    const claim = { metadata: { name: "data" }, spec: { resources: { requests: { storage: "1Gi" } } } };
    const pass = () => pods.ofUnplaced(claim, { storageClass: { metadata: {} } }, { nodes: ["a"] });

    for (; nowMs < 4000; nowMs += 200) {
      changed();
      pass();
    }
    assert.equal(looks, 2);
    // The last change is not missed.
    nowMs -= 200;
    nowMs += pass().requeueAfterMs;
    assert.match(pass().conditions[0].message, /^look 3/);
    nowMs += 60_000;
    assert.deepEqual([pass().requeueAfterMs, looks], [undefined, 3]);
  });
});
