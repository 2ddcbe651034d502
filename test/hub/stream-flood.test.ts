import assert from "node:assert/strict";
import { manifestWorks } from "../../api/resources.ts";
import { RateLimiter, RecentReports } from "../../hub/streams/rate-limiter.ts";
import { sharedControlPlane } from "../support/control-plane.ts";
import { runHub } from "../support/rig.ts";
import { configMapWork, scriptedAgent } from "../support/scripted-agent.ts";
import { skippingClock } from "../support/skipping-clock.ts";
import { eventually } from "../support/wait.ts";

let named = 0;
const reports = (count: number, name?: string) => ({
  items: Array.from({ length: count }, () => ({ kind: "Noise", name: name ?? String(named++) })),
});

describe("an agent that floods", () => {
  it("may report a full node at once, then 500 things a second, and saves up no more than it began with", () => {
    const limiter = new RateLimiter(new RecentReports());
    assert.equal(limiter.spend(reports(30_000), 0), 0);
    assert.equal(limiter.spend(reports(1000), 0), 2000);
    assert.equal(limiter.spend({ ...reports(0), token: "fresh" }, 2000), 502);
    assert.equal(limiter.spend(reports(30_500), 3_600_000), 1000);
  });

  it("pays 25 times for each report of one item past the tenth in a second", () => {
    const limiter = new RateLimiter(new RecentReports());
    limiter.spend(reports(30_000), 0);
    assert.equal(limiter.spend(reports(10, "flaps"), 0), 20);
    assert.equal(limiter.spend(reports(20, "flaps"), 0), 1020);
    assert.equal(limiter.spend(reports(10, "flaps"), 1020), 20);
  });

  it("is not charged for an item of the same name on another stream", () => {
    const recent = new RecentReports();
    const [one, other] = [new RateLimiter(recent), new RateLimiter(recent)];
    one.spend(reports(20, "same"), 0);
    other.spend(reports(30_000), 0);
    assert.equal(other.spend(reports(10, "same"), 0), 20);
  });

  it("is not heard until its pause is over, and holds up no other", async () => {
    const [plane, clock] = [await sharedControlPlane(), skippingClock()];
    const hub = await runHub(plane, { clock });
    try {
      const [loud, quiet] = [await scriptedAgent(plane, hub), await scriptedAgent(plane, hub)];
      loud.call.write(reports(90_000));
      loud.call.write({ token: "heard at last" });
      await eventually(() => assert.equal(hub.logged("agent reports too fast, and is slowed")[0]?.node, loud.node));
      await plane.client.create(manifestWorks, configMapWork(quiet.node, "served"));
      await eventually(() => assert.equal(quiet.latest("ManifestWork", "served")?.intent, "Create"));
      assert.equal(await Promise.race([loud.ended, Promise.resolve("still open")]), "still open");
      clock.skip(200_000);
      assert.match((await loud.ended).details, /the token is not valid/);
    } finally {
      await hub.stop();
    }
  });
});
