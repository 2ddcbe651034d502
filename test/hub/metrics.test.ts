import assert from "node:assert/strict";
import { lvmLogicalVolumes, lvmVolumeGroups, nodeAgents } from "../../api/resources.ts";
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

  it("count no lost volume of a retired node", async () => {
    const meter = new PrometheusMeter();
    const context = offlineContext(new Scope(createLogger("silent"), systemClock, meter));
    startMetrics({ ...context, switches: { storage: true } });
    const set = (resource, name, more) => context.informers.of(resource).set({ metadata: { name }, ...more });
    for (const name of ["retired", "working"]) {
      const conditions = [finding("Ready", false, "Lost", "")];
      set(lvmVolumeGroups, name, { spec: { local: { nodeName: name } } });
      set(lvmLogicalVolumes, name, { spec: { lvmVolumeGroupName: name }, status: { conditions } });
    }
    set(nodeAgents, "retired", { spec: {}, status: { conditions: [finding("Retired", true, "Forced", "")] } });
    assert.match(await meter.scrape(), /^nodeward_hub_lost_volumes 1$/m);
  });
});
