import assert from "node:assert/strict";
import { lvmVolumeGroups } from "../../api/resources.ts";
import { startMetrics } from "../../hub/metrics/metrics.ts";
import { systemClock } from "../../kube/clock.ts";
import { createLogger } from "../../kube/log.ts";
import { PrometheusMeter } from "../../kube/prometheus.ts";
import { Scope } from "../../kube/scope.ts";
import { finding } from "../support/findings.ts";
import { offlineContext } from "./offline-context.ts";

describe("the hub's metrics", () => {
  it("are collected although one group's status holds no size", async () => {
    const meter = new PrometheusMeter();
    const context = offlineContext(new Scope(createLogger("silent"), systemClock, meter));
    startMetrics({ ...context, switches: { storage: true } });
    for (const [name, vgFree] of Object.entries({ good: "1Ki", bad: "plenty" })) {
      const status = { vgFree, conditions: [finding("Ready", true, "Ready", "")] };
      context.informers.of(lvmVolumeGroups).set({ metadata: { name }, status });
    }
    assert.match(await meter.scrape(), /^nodeward_hub_capacity_bytes\{state="Free"\} 1024$/m);
  });
});
