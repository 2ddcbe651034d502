/** The gauges of what the agent has reported. They are read from its reports at each scrape, so they never ask LVM. */

import { nodeConditions } from "../../api/reasons/nodes.ts";
import { groupConditions } from "../../api/reasons/storage.ts";
import { countBy, type Sample } from "../../kube/meter.ts";
import type { GroupStatus, GroupStatusThinPool } from "../../proto/generated/agent.ts";
import {
  evictionKind,
  groupKind,
  type Kind,
  type Observed,
  orphanKind,
  storageHealthKind,
  volumeKind,
} from "../../proto/stream.ts";
import type { AgentContext } from "../context.ts";

const groupFigures: [name: string, help: string, read: (group: GroupStatus) => string][] = [
  ["size_bytes", "A volume group's size.", ({ sizeBytes }) => sizeBytes],
  ["free_bytes", "Its space that no volume or thin pool has.", ({ freeBytes }) => freeBytes],
];

const poolFigures: [name: string, help: string, read: (pool: GroupStatusThinPool) => string | boolean][] = [
  ["size_bytes", "A thin pool's size.", ({ sizeBytes }) => sizeBytes],
  ["used_bytes", "What has been written to a thin pool, in steps of one percent.", ({ usedBytes }) => usedBytes],
  ["allocated_bytes", "The sizes of a thin pool's volumes, added up.", ({ allocatedBytes }) => allocatedBytes],
  ["ready", "1 if the thin pool takes new volumes: its data and metadata have room.", ({ ready }) => ready],
];

/** Exports what the agent reports to the hub, so a scrape runs no command and shows nothing that was not seen. */
export function startMetrics({ scope, link }: AgentContext): void {
  const reportsOf = <K extends Kind>(kind: K): Observed<K>[] => link.reporter(kind).all();
  const groups = (): GroupStatus[] => {
    // Two objects can name one group, and must not count it twice.
    const byName = new Map(reportsOf(groupKind).flatMap(({ status }) => (status ? [[status.vgName, status]] : [])));
    return [...byName.values()];
  };
  const gauge = (name: string, help: string, labelNames: string[], read: () => Sample[]): void =>
    scope.gauge({ name: `nodeward_agent_${name}`, help, labelNames }, read);

  for (const [name, help, read] of groupFigures) {
    gauge(`volume_group_${name}`, help, ["volume_group"], () =>
      groups().map((group) => [Number(read(group)), { volume_group: group.vgName }]),
    );
  }
  for (const [name, help, read] of poolFigures) {
    gauge(`thin_pool_${name}`, help, ["volume_group", "thin_pool"], () =>
      groups().flatMap(({ vgName, thinPools }) =>
        thinPools.map((pool): Sample => [Number(read(pool)), { volume_group: vgName, thin_pool: pool.name }]),
      ),
    );
  }
  gauge("mirror_state", "1 for the state of a group's worst mirror.", ["volume_group", "state"], () => {
    const { redundant } = groupConditions;
    const states = reportsOf(groupKind).flatMap(({ status, conditions }) => {
      const found = redundant.find(conditions);
      return status && found ? [[status.vgName, found.reason] as const] : [];
    });
    return [...new Map(states)].flatMap(([volume_group, reason]) =>
      redundant.reasons.map((state): Sample => [Number(state === reason), { volume_group, state }]),
    );
  });
  gauge("storage_ready", "1 if the last scan of LVM and the disks worked. Absent with storage off.", [], () =>
    reportsOf(storageHealthKind).map(({ conditions }) => [Number(nodeConditions.storageReady.isTrue(conditions))]),
  );
  gauge("volumes", "The node's LVMLogicalVolumes whose state is known.", ["phase"], () =>
    countBy(
      "phase",
      ["Pending", "Created", "Resizing", "Cleaning", "Failed"],
      reportsOf(volumeKind),
      ({ status }) => status?.phase,
    ),
  );
  gauge("orphan_volumes", "Volumes that have our tag and no object.", [], () => [[reportsOf(orphanKind).length]]);
  gauge("evictions", "Records whose eviction clock runs.", [], () => [[reportsOf(evictionKind).length]]);
}
