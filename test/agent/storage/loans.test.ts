import assert from "node:assert/strict";
import { Loans } from "../../../agent/storage/loans.ts";
import { loggedScope } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";

describe("a lent device", () => {
  const recall = { uuid: "u", reason: "Recalled", message: "it is needed", afterMs: 60_000 };
  let clock, scope, loans, steps;
  beforeEach(() => {
    clock = skippingClock();
    ({ scope } = loggedScope("loans", clock));
    steps = [];
    loans = new Loans(scope, () => {});
  });
  afterEach(() => scope.close());
  const lend = (holder, uuid = "u") => loans.lend(holder, uuid, async () => steps.push("cleaned"));

  it("is given back when its holder ends, after what is running on it", async () => {
    const holder = scope.child();
    const loan = lend(holder);
    const running = loan.use(() => new Promise(setImmediate).then(() => steps.push("used")));
    await Promise.all([holder.close(), running]);
    assert.deepEqual([steps, loans.uuids.size], [["used", "cleaned"], 0]);
    await assert.rejects(loan.use(async () => {}));
  });

  it("is recalled only if the need lasts, and then taken from a holder that does not let go", async () => {
    const [needed, spared] = [lend(scope), lend(scope, "spared")];
    loans.recall([recall, { ...recall, uuid: "spared" }]);
    loans.recall([recall]);
    clock.skip(60_000);
    await eventually(() => assert.equal(needed.signal.reason?.message, "it is needed"));
    assert.deepEqual(steps, []);
    clock.skip(5000);
    await eventually(() => assert.deepEqual([...loans.uuids], ["spared"]));
    assert.deepEqual([steps, spared.signal.aborted], [["cleaned"], false]);
  });
});
