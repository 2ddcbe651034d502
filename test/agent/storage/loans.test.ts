import assert from "node:assert/strict";
import { MoveReservations } from "../../../agent/storage/devices/pool-metadata.ts";
import { Loans } from "../../../agent/storage/loans.ts";
import { loggedScope } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";
import { ours, pool, vg } from "./planned.ts";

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

describe("a pool's metadata that a killed move had reserved", () => {
  it("is released once, when the pool is active, and in no pool that had no move", async () => {
    const told = [];
    const programs = { run: async (_, args) => told.push(args.slice(2).join(" ")) };
    const group = (active, tags) =>
      vg("a", [...pool(100, { active, devicePath: "/dev/mapper/a-pool" }), ours("db", 8, { tags })]);
    await new MoveReservations().release(programs, group(true, []));
    const reservations = new MoveReservations();
    await reservations.release(programs, group(false, ["nodeward.dev/incomplete=fill"]));
    assert.deepEqual(told, []);
    for (let pass = 0; pass < 2; pass++) await reservations.release(programs, group(true, []));
    assert.deepEqual(told, ["a-pool-tpool 0 release_metadata_snap"]);
  });
});
