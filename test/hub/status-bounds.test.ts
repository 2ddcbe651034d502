import assert from "node:assert/strict";
import { setImmediate as nextTurn } from "node:timers/promises";
import { nodeAgents } from "../../api/resources.ts";
import { Catalog } from "../../hub/status/catalog.ts";
import { pageOf } from "../../hub/status/paging.ts";
import { RecentAnswers } from "../../hub/status/recent-answers.ts";
import { follow } from "../../hub/status/watch.ts";
import { loggedScope } from "../support/rig.ts";
import { skippingClock } from "../support/skipping-clock.ts";
import { eventually } from "../support/wait.ts";

describe("StatusService's bounds", () => {
  let scope, items, catalog, reads;
  const put = (name, item = {}, node = "node") => {
    items.set(name, { name, ...item });
    catalog.place(name, node);
  };

  /** A watcher that takes a batch only when told to. */
  async function stalledWatcher() {
    const watcher = { batches: [], take: () => {}, ended: undefined };
    watcher.ended = follow(scope, [catalog], "", (batch, done) => {
      watcher.batches.push(batch);
      watcher.take = done;
    });
    await nextTurn();
    return watcher;
  }

  beforeEach(() => {
    scope = loggedScope("status").scope;
    items = new Map();
    reads = 0;
    const options = {
      kind: "Agent",
      resource: nodeAgents,
      whenSynced: Promise.resolve(),
      read: (key) => ++reads && items.get(key),
    };
    catalog = new Catalog(scope.log, options);
  });
  afterEach(() => scope.close());

  it("bounds a page by count and by bytes, and still reaches every item", () => {
    for (let at = 0; at < 2500; at++) put(`item-${at}`, { text: "x".repeat(at % 100 === 0 ? 200_000 : 1) });
    const names = [];
    for (let page = { nextPageToken: "" }; names.length === 0 || page.nextPageToken; ) {
      page = pageOf(catalog, { node: "", pageSize: 1e6, pageToken: page.nextPageToken });
      assert.ok(JSON.stringify(page).length < 1.3 * 2 ** 20);
      names.push(...page.items.map(({ name }) => name));
    }
    assert.deepEqual(names, [...items.keys()].map(String).sort());
    for (const name of names) put(name);
    const lengthAt = (pageSize) => pageOf(catalog, { node: "", pageSize, pageToken: "" }).items.length;
    assert.deepEqual([lengthAt(0), lengthAt(1e6)], [100, 1000]);
  });

  it("keeps only the newest state for a stalled watcher", async () => {
    const watcher = await stalledWatcher();
    for (let round = 1; round <= 20_000; round++) put("busy", { round });
    watcher.take();
    assert.deepEqual(
      watcher.batches.flatMap((batch) => batch.items),
      [{ kind: "Agent", name: "busy", agent: { name: "busy", round: 20_000 } }],
    );
  });

  it("reads only the asked node's items, and for a stalled watcher only one piece of the fleet", async () => {
    for (let at = 0; at < 20_000; at++) put(`item-${at}`, {}, `node-${at % 5000}`);
    assert.equal(pageOf(catalog, { node: "node-7", pageSize: 0, pageToken: "" }).items.length, 4);
    assert.equal(reads, 4);
    const watcher = await stalledWatcher();
    assert.ok(reads <= 504, `${reads} items were read`);
    put("late");
    catalog.place("item-9999", undefined);
    while (watcher.batches.at(-1).completeKinds.length === 0) {
      watcher.take();
      await nextTurn();
    }
    const present = watcher.batches.flatMap((batch) => batch.items).filter(({ gone }) => !gone);
    assert.deepEqual(new Set(present.map(({ name }) => name)), new Set(catalog.keys("")));
  });

  it("remembers a bounded number of answers, each for a bounded time, and no refusal", async () => {
    const clock = skippingClock();
    const answers = new RecentAnswers(clock, { lifetimeMs: 60_000, maxEntries: 3 });
    let asked = "";
    for (const key of "aabnncda-d") {
      if (key === "-") clock.skip(60_000);
      else
        await answers.get(
          key,
          async () => (asked += key),
          () => key !== "n",
        );
    }
    assert.equal(asked, "abnncdad");
  });

  it("renews an answer that is in use without a wait, and drops it if the new one is a refusal", async () => {
    const clock = skippingClock();
    const answers = new RecentAnswers(clock, { lifetimeMs: 60_000, maxEntries: 3 });
    const replies = ["first", "second", "no", "no"];
    const get = () =>
      answers.get(
        "key",
        async () => replies.shift(),
        (reply) => reply !== "no",
      );
    const got = [];
    for (const [at, skipMs] of [0, 50_000, 20_000, 30_000, 0].entries()) {
      clock.skip(skipMs);
      got.push(await get());
      await eventually(() => assert.equal(replies.length, [3, 2, 2, 1, 0][at]));
      await nextTurn();
    }
    assert.deepEqual(got, ["first", "first", "second", "second", "no"]);
  });

  it("drops a stalled watcher before the names of deleted items pile up", async () => {
    const watcher = await stalledWatcher();
    for (let at = 0; at < 10_010; at++) {
      put(`brief-${at}`);
      catalog.place(`brief-${at}`, undefined);
    }
    await assert.rejects(watcher.ended, /more than 10000 deletions behind/);
  });
});
