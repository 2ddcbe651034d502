/** Pure: the objects by which Nodeward takes another driver's groups and volumes as they are, and classes for them. */
import { csiDriverName } from "../../api/csi-names.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import { annotations, fitName, labelValueFor, sha256 } from "../../api/names.ts";
import { formatQuantity } from "../../api/quantity.ts";
import { deviceLabelPrefix, storageAnnotations } from "../../api/storage-names.ts";
import type { StorageClass } from "../../kube/volume-kinds.ts";
import type { ForeignGroup, ForeignGroupVolume } from "../../proto/generated/status.ts";
import { groupLabel } from "./marks.ts";

export function groupLabelValue(vgName: string): string {
  return /^[a-z0-9]([\w.-]*[a-z0-9])?$/i.test(vgName) ? labelValueFor(vgName) : sha256(vgName).slice(0, 16);
}

/** Other drivers may have promised a pool many times over. Its volumes must still be able to grow. */
function allocationLimitOf(pool: ForeignGroupVolume, { volumes }: ForeignGroup): string {
  const allocated = volumes.reduce((sum, each) => sum + (each.pool === pool.name ? Number(each.sizeBytes) : 0), 0);
  const percent = 50 * Math.ceil((2 * allocated) / Number(pool.sizeBytes)) + 50;
  return `${Math.min(9999, Math.max(150, percent))}%`;
}

/** It describes the group as it is, so that applying it changes nothing. `pools` names those that the driver uses. */
export function groupFor(
  node: string,
  group: ForeignGroup,
  pools: ReadonlySet<string>,
  takenNames: Set<string>,
): LvmVolumeGroup {
  const readable = `${node}-${group.name}`
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .replace(/-$/, "");
  const name = takenNames.has(fitName(readable, 63)) ? `vg-${group.uuid.toLowerCase()}` : fitName(readable, 63);
  takenNames.add(name);
  const thinPools = group.volumes
    .filter((each) => each.type === "pool" && pools.has(each.name))
    .map((pool) => ({
      name: pool.name,
      size: formatQuantity(BigInt(pool.sizeBytes)),
      allocationLimit: allocationLimitOf(pool, group),
    }));
  return {
    metadata: {
      name,
      labels: { [groupLabel]: groupLabelValue(group.name) },
      annotations: { [annotations.adopt]: "true", [storageAnnotations.uuid]: group.uuid },
    },
    spec: {
      type: "Local",
      local: { nodeName: node },
      actualVGNameOnTheNode: group.name,
      blockDeviceSelector: { matchLabels: { [`${deviceLabelPrefix}vguuid`]: group.uuid } },
      ...(thinPools.length > 0 && { thinPools }),
    },
  };
}

/** With the volume's UUID, so that it is never made anew. */
export function volumeFor(name: string, groupName: string, found: ForeignGroupVolume): LvmLogicalVolume {
  return {
    metadata: { name, annotations: { [annotations.adopt]: "true", [storageAnnotations.uuid]: found.uuid } },
    spec: {
      lvmVolumeGroupName: groupName,
      actualLVNameOnTheNode: found.name,
      size: formatQuantity(BigInt(found.sizeBytes)),
      ...(found.type === "thin" ? { type: "Thin", thin: { poolName: found.pool } } : { type: "Thick" }),
    },
  };
}

/** A class of the same name that gives new claims what the old one gave these volumes, so that no template need change. */
export function classFor(
  former: StorageClass,
  volumes: readonly { vgName: string; volume: LvmLogicalVolume; fsType: string | undefined }[],
): StorageClass {
  const { metadata, reclaimPolicy, mountOptions } = former;
  const values = [...new Set(volumes.map(({ vgName }) => groupLabelValue(vgName)))].sort();
  const { thin, volumeCleanup } = volumes[0]?.volume.spec ?? {};
  const defaultMark = "storageclass.kubernetes.io/is-default-class";
  const isDefault = metadata.annotations?.[defaultMark] === "true";
  const parameters = {
    volumeGroupSelector: `${groupLabel} in (${values.join(",")})`,
    ...(thin && { thinPool: thin.poolName }),
    ...(volumeCleanup && { volumeCleanup }),
    ...(volumes.some(({ fsType }) => fsType === "xfs") && { "csi.storage.k8s.io/fstype": "xfs" }),
  };
  const rest = {
    reclaimPolicy,
    mountOptions,
    volumeBindingMode: "WaitForFirstConsumer",
    allowVolumeExpansion: true,
  } as const;
  return {
    apiVersion: "storage.k8s.io/v1",
    kind: "StorageClass",
    metadata: { name: metadata.name, ...(isDefault && { annotations: { [defaultMark]: "true" } }) },
    provisioner: csiDriverName,
    parameters,
    ...rest,
  };
}
