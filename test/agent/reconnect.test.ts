import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { rootCertificates } from "node:tls";
import { watchPauseMs } from "../../agent/api-client.ts";
import { Pace } from "../../agent/stream/pace.ts";
import { openChannel } from "../../proto/channel.ts";

/** An agent whose attempts have failed at once for that long. */
function refusedFor(ms: number, turnMs = 0) {
  const agent = {
    nowMs: 0,
    pace: new Pace(() => agent.nowMs),
    /** Gives the pauses. */
    fail(forMs: number) {
      const pauses = [];
      for (const endMs = agent.nowMs + forMs; agent.nowMs < endMs; agent.nowMs += pauses.at(-1))
        pauses.push(agent.pace.pauseAfter({ lastedMs: 1 }, turnMs));
      return pauses;
    },
  };
  return { ...agent, pauses: agent.fail(ms) };
}

describe("the agent's back-off", () => {
  it("grows as gRPC's does, but ends within the 30 s that a new hub waits", () => {
    const { pauses } = refusedFor(86_400_000);
    for (const [at, pauseMs] of pauses.entries()) {
      const share = pauseMs / Math.min(20_000, 100 * 1.6 ** at);
      assert.ok(share >= 0.8 && share <= 1.2, `pause ${at} is ${pauseMs} ms`);
    }
  });

  it("spreads a fleet that lost its hub in one instant", () => {
    const secondOfReturn = () => Math.floor(refusedFor(300_000).pauses.reduce((sum, each) => sum + each) / 1000);
    const seconds = Array.from({ length: 1000 }, secondOfReturn);
    const busiest = Math.max(...seconds.map((second) => seconds.filter((each) => each === second).length));
    assert.ok(busiest < 120, `${busiest} of 1,000 in one second`);
  });

  it("has each node of a large fleet try once at once, and few of them again in the next seconds", () => {
    const fleet = Array.from({ length: 5000 }, (_, node) => refusedFor(2000, 3 * node).pauses);
    assert.ok(fleet.every((pauses) => pauses[0] <= 120 && pauses.every((pauseMs) => pauseMs <= 24_000)));
    // The last pause of each ends after those seconds.
    const attempts = fleet.flat().length - fleet.length;
    assert.ok(attempts < 6500, `${attempts} attempts`);
  });

  it("starts afresh after a long stream, or a greeted one that lost its connection", () => {
    for (const ending of [{ lastedMs: 11_000 }, { lastedMs: 600, cutAfterMs: 500 }])
      assert.ok(refusedFor(60_000).pace.pauseAfter(ending) <= 120);
  });

  it("keeps growing when a short stream was replaced, never greeted, or cut at once", () => {
    for (const ending of [{ lastedMs: 2500 }, { lastedMs: 50, cutAfterMs: 5 }])
      assert.ok(refusedFor(60_000).pace.pauseAfter(ending) >= 16_000);
  });
});

describe("the pause of an agent's broken watch", () => {
  it("brings 5,000 nodes back evenly within 32 s, and holds up a few hardly at all", () => {
    const seconds = Array.from({ length: 5000 }, (_, node) => Math.floor(watchPauseMs(1, 3 * node) / 1000));
    const busiest = Math.max(...[...new Set(seconds)].map((at) => seconds.filter((each) => each === at).length));
    assert.ok(busiest < 250, `${busiest} in one second`);
    assert.deepEqual([Math.max(...seconds.slice(0, 10)) < 2, Math.max(...seconds) < 32], [true, true]);
  });
});

describe("the agent's attempts after a change of leader", () => {
  it("are brisk at first, however long the hub was away, and then as patient as ever", () => {
    const { pace, fail } = refusedFor(600_000, 400);
    assert.equal(pace.connectMs(), 45_000);
    pace.leaderMoved();
    assert.equal(pace.connectMs(), 1000);
    assert.ok(Math.max(...fail(3000)) < 310);
    assert.ok(pace.connectMs() >= 9000);
    assert.ok(fail(1)[0] < 500);
    assert.ok(fail(600_000).at(-1) >= 16_000);
  });

  it("begin at the agent's turn, and allow for the queue that a late turn may find", () => {
    let nowMs = 0;
    const pace = new Pace(() => nowMs);
    assert.equal(pace.untilTurnMs(), 0);
    pace.leaderMoved(900);
    assert.equal(pace.untilTurnMs(), 900);
    nowMs = 900;
    assert.deepEqual([pace.untilTurnMs(), pace.connectMs()], [0, 11_700]);
    pace.leaderMoved(2 ** 31);
    assert.equal(pace.untilTurnMs(), 20_000);
  });

  it("do not wait for a second turn if the first finds the Service still behind", () => {
    let nowMs = 0;
    const pace = new Pace(() => nowMs);
    const fail = () => pace.pauseAfter({ lastedMs: 1 }, 15_000);
    pace.leaderMoved(15_000);
    fail();
    nowMs = 15_000;
    assert.ok(Math.max(fail(), fail()) < 310);
    nowMs = 18_000;
    assert.ok(Math.max(fail(), fail()) >= 12_000);
  });

  it("leave no socket open towards a hub that never answers", async () => {
    const frozen = createServer();
    await once(frozen.listen(0, "127.0.0.1"), "listening");
    const client = openChannel(`127.0.0.1:${frozen.address().port}`, Buffer.from(rootCertificates[0]));
    client.getChannel().getConnectivityState(true);
    const [socket] = await once(frozen, "connection");
    frozen.close();
    await once(socket, "data");
    client.close();
    await once(socket, "close");
  });
});
