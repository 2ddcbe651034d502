import { readFile } from "node:fs/promises";
import type { IoLimits } from "../../api/io-limits.ts";
import { claimConditions } from "../../api/reasons/storage.ts";
import type { Labels, Metric, Sample } from "../../kube/meter.ts";
import type { ClaimIoSpec } from "../../proto/generated/agent.ts";
import { claimIoKind } from "../../proto/stream.ts";
import type { AgentContext } from "../context.ts";
import { readClaimMounts } from "./mounts.ts";

/** The columns of a device's `stat` in sysfs. Those for writes are four further on. */
const totals = [
  { name: "operations_total", help: "Requests that a claim's device has completed.", column: 0, unit: 1 },
  { name: "bytes_total", help: "What a claim's device has read and written.", column: 2, unit: 512 },
  { name: "operation_seconds_total", help: "The times of those requests, added up.", column: 3, unit: 0.001 },
];

const ceilings: [name: string, read: keyof IoLimits, write: keyof IoLimits][] = [
  ["limit_operations_per_second", "readIops", "writeIops"],
  ["limit_bytes_per_second", "readBytesPerSecond", "writeBytesPerSecond"],
];

/** Prometheus gives the label `namespace` to the agent's own. */
function metric(name: string, help: string): Metric {
  return { name: `nodeward_claim_${name}`, help, labelNames: ["claim_namespace", "claim", "direction"] };
}

function labelsOf({ namespace, name }: ClaimIoSpec, direction: "read" | "write"): Labels {
  return { claim_namespace: namespace, claim: name, direction };
}

/** Exports the kernel's own counts for each claim that is in use, and the limits that were read back. */
export function startClaimMetrics({ scope, link }: AgentContext, kubeletDirectory: string | undefined): void {
  const [mirror, reporter] = [link.mirror(claimIoKind), link.reporter(claimIoKind)];

  async function readCounts(): Promise<{ claim: ClaimIoSpec; columns: number[] }[]> {
    const devices = new Map<string, string>();
    // A reader of a raw volume has a loop device of its own. The staged device sees the requests of all.
    for (const { pvName, podUid, deviceNumber } of await readClaimMounts(kubeletDirectory, mirror.items))
      if (podUid === undefined || !devices.has(pvName)) devices.set(pvName, deviceNumber);
    const counts = [];
    for (const [pvName, deviceNumber] of devices) {
      const claim = mirror.items.get(pvName)?.spec;
      const stat = await readFile(`/sys/dev/block/${deviceNumber}/stat`, "utf8").catch(() => undefined);
      if (claim && stat) counts.push({ claim, columns: stat.trim().split(/\s+/).map(Number) });
    }
    return counts;
  }

  /** The metrics of one scrape share a reading. */
  let reading: ReturnType<typeof readCounts> | undefined;
  for (const { name, help, column, unit } of totals) {
    const remove = scope.meter.total(metric(name, help), async () => {
      reading ??= readCounts().finally(() => {
        reading = undefined;
      });
      return (await reading).flatMap(({ claim, columns }): Sample[] => [
        [(columns[column] ?? 0) * unit, labelsOf(claim, "read")],
        [(columns[column + 4] ?? 0) * unit, labelsOf(claim, "write")],
      ]);
    });
    scope.defer(remove);
  }

  const enforced = (): ClaimIoSpec[] =>
    reporter.all().flatMap(({ name, revision, conditions }) => {
      const item = mirror.items.get(name);
      const holds = item?.revision === revision && claimConditions.limited.find(conditions)?.reason === "Enforced";
      return holds && item.spec ? [item.spec] : [];
    });
  for (const [name, read, write] of ceilings) {
    scope.gauge(metric(name, "The limit that each of a claim's pods is held to."), () =>
      enforced()
        .flatMap((claim): Sample[] => [
          [Number(claim.limits?.[read]), labelsOf(claim, "read")],
          [Number(claim.limits?.[write]), labelsOf(claim, "write")],
        ])
        .filter(([limit]) => limit > 0),
    );
  }
}
