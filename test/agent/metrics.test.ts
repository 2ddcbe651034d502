import assert from "node:assert/strict";
import { startMetrics } from "../../agent/metrics/metrics.ts";
import { HubLink } from "../../agent/stream/stream.ts";
import { systemClock } from "../../kube/clock.ts";
import { createLogger } from "../../kube/log.ts";
import { PrometheusMeter } from "../../kube/prometheus.ts";
import { Scope } from "../../kube/scope.ts";
import { groupKind } from "../../proto/stream.ts";

describe("an agent's metrics", () => {
  it("show a thin pool while it is reported, and no figure that was not seen", async () => {
    const meter = new PrometheusMeter();
    const scope = new Scope(createLogger("silent"), systemClock, meter);
    const link = new HubLink(scope);
    const samples = async () => (await meter.scrape()).match(/^nodeward_agent_(thin|storage).*/gm);
    startMetrics({ scope, link });
    const pool = { name: 'a"b', sizeBytes: "100", usedBytes: "91", allocatedBytes: "140", ready: false };
    const group = { vgName: "data", sizeBytes: "200", freeBytes: "100", thinPools: [pool] };
    const groups = link.reporter(groupKind);
    for (const name of ["one", "another"]) groups.set(name, { status: group });

    const labels = '{volume_group="data",thin_pool="a\\"b"}';
    assert.deepEqual(await samples(), [
      `nodeward_agent_thin_pool_size_bytes${labels} 100`,
      `nodeward_agent_thin_pool_used_bytes${labels} 91`,
      `nodeward_agent_thin_pool_allocated_bytes${labels} 140`,
      `nodeward_agent_thin_pool_ready${labels} 0`,
    ]);
    for (const name of ["one", "another"]) groups.set(name, { conditions: [] });
    assert.equal(await samples(), null);
    await scope.close();
  });

  it("show the state of a group's worst mirror", async () => {
    const meter = new PrometheusMeter();
    const scope = new Scope(createLogger("silent"), systemClock, meter);
    const link = new HubLink(scope);
    startMetrics({ scope, link });
    const conditions = [{ type: "nodeward.dev/Redundant", status: "False", reason: "Degraded" }];
    link.reporter(groupKind).set("one", { status: { vgName: "data", thinPools: [] }, conditions });
    assert.deepEqual((await meter.scrape()).match(/^nodeward_agent_mirror_state.* 1$/gm), [
      'nodeward_agent_mirror_state{volume_group="data",state="Degraded"} 1',
    ]);
    await scope.close();
  });

  it("give only the event loop's lag that a scrape measures", async () => {
    const names = (await new PrometheusMeter().scrape()).match(/^nodejs_eventloop_lag\w+/gm);
    assert.deepEqual(names, ["nodejs_eventloop_lag_seconds"]);
  });
});
