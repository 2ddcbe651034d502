import { dirname } from "node:path";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import { mirrorAnnotations } from "../../api/mirrors.ts";
import { lvmVolumeGroups } from "../../api/resources.ts";
import { deviceLabelPrefix, deviceNameLabel, storageAnnotations } from "../../api/storage-names.ts";
import { tryEach } from "../../kube/each-at-once.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import type { GroupStatus } from "../../proto/generated/agent.ts";
import { taggedGroupKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { firstStaleRecordOf, mirroredPoolsIn, sizeOf, uuidOf } from "./group-status.ts";
import { onOwnerChange, watchInheritance } from "./shared-disks.ts";

/** An object that describes the group as it is, so that applying it changes nothing. */
function objectFor(name: string, nodeName: string, found: GroupStatus): LvmVolumeGroup {
  const { uuid, vgName, disks, thinPools } = found;
  const values = disks.map(({ blockDevice }) => blockDevice).filter(Boolean);
  const files = disks.filter(({ fileName }) => fileName !== "");
  const mirrored = mirroredPoolsIn(thinPools);
  const annotations = {
    [storageAnnotations.uuid]: uuid,
    ...(mirrored && { [mirrorAnnotations.thinPools]: mirrored }),
    ...firstStaleRecordOf(found),
  };
  return {
    metadata: { name, annotations },
    spec: {
      type: "Local",
      local: { nodeName },
      actualVGNameOnTheNode: vgName,
      blockDeviceSelector:
        values.length > 0
          ? { matchExpressions: [{ key: deviceNameLabel, operator: "In", values }] }
          : { matchLabels: { [`${deviceLabelPrefix}vguuid`]: uuid } },
      ...(files.length > 0 && {
        fileDevices: files.map((file) => ({
          name: file.fileName,
          directory: dirname(file.filePath),
          size: sizeOf(file.deviceBytes),
        })),
      }),
      ...(thinPools.length > 0 && {
        thinPools: thinPools.map((pool) => ({ name: pool.name, size: sizeOf(pool.sizeBytes) })),
      }),
    },
  };
}

/** Gives an LVMVolumeGroup to each tagged group that has none. */
export function startGroupImport(context: HubContext): void {
  const { scope, client, inventory, fleet } = context;
  const { groups } = inventory;
  const withUuid = groups.index((group) => [uuidOf(group)]);
  const mayInherit = watchInheritance(context);
  const reports = fleet.reports(taggedGroupKind);

  async function importGroup(node: string, found: GroupStatus): Promise<void> {
    // A group that two nodes see, as on a shared disk, must not get two writers.
    if (withUuid(found.uuid).length > 0) return;
    if (found.node !== "" && found.node !== node && !mayInherit(node, found.node)) return;
    if (inventory.groupsOn(node).some(({ spec }) => spec.actualVGNameOnTheNode === found.vgName)) return;
    const usable = /^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/.test(found.owner) && !groups.get(found.owner);
    const name = usable ? found.owner : `vg-${found.uuid.toLowerCase()}`;
    groups.wrote(await client.create(lvmVolumeGroups, objectFor(name, node, found)));
    scope.log.info({ node, name, vgName: found.vgName }, "volume group imported");
  }

  const queue = new WorkQueue(scope, {
    name: "group import",
    workers: 4,
    backoff: { baseMs: 100, maxMs: 10_000 },
    after: Promise.all([groups.whenSynced, inventory.nodes.whenSynced, inventory.agents.whenSynced]),
    async handle(node) {
      if (!reports.isComplete(node)) return;
      const found = [...reports.of(node).values()].map(({ status }) => status);
      await tryEach(found, (group) => importGroup(node, group));
    },
  });
  onOwnerChange(context, (node) => queue.add(node));
  scope.defer(reports.onChange((node) => queue.add(node)));
  scope.defer(reports.onComplete((node) => queue.add(node)));
  scope.defer(groups.onChange((_, after, before) => after ?? (before && queue.add(before.spec.local.nodeName))));
}
