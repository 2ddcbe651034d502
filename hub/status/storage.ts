import { provisioningAnnotations } from "../../api/claim-names.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import { bytesOrZero } from "../../api/quantity.ts";
import { claimConditions } from "../../api/reasons/storage.ts";
import { lvmLogicalVolumeSnapshots, lvmVolumeGroups } from "../../api/resources.ts";
import { claims } from "../../kube/volume-kinds.ts";
import type { Group } from "../../proto/generated/status.ts";
import type { HubContext } from "../context.ts";
import type { Catalog } from "./catalog.ts";
import { objectCatalog } from "./object-catalog.ts";
import { servedObject } from "./served-object.ts";

function servedGroup(group: LvmVolumeGroup, node: string): Group {
  const { phase = "", vgSize, allocatedSize, thinPools = [] } = group.status ?? {};
  return {
    ...servedObject(group, node),
    vgName: group.spec.actualVGNameOnTheNode,
    phase,
    sizeBytes: String(bytesOrZero(vgSize)),
    allocatedBytes: String(bytesOrZero(allocatedSize)),
    thinPools: thinPools.map(({ name, actualSize, usedSize }) => ({
      name,
      sizeBytes: String(bytesOrZero(actualSize)),
      usedBytes: String(bytesOrZero(usedSize)),
    })),
  };
}

export function groupCatalog(context: HubContext): Catalog {
  const nodeOf = ({ spec }: LvmVolumeGroup): string => spec.local?.nodeName ?? "";
  return objectCatalog(context, { kind: "Group", resource: lvmVolumeGroups, nodeOf, served: servedGroup });
}

export function snapshotCatalog(context: HubContext): Catalog {
  return objectCatalog(context, {
    kind: "Snapshot",
    resource: lvmLogicalVolumeSnapshots,
    nodeOf: ({ status }) => status?.nodeName ?? "",
    served: (snapshot, node) => ({
      ...servedObject(snapshot, node),
      volume: snapshot.spec.lvmLogicalVolumeName,
      phase: snapshot.status?.phase ?? "",
    }),
  });
}

/** Only the claims that wait for us. One that is bound shows as its volume. */
export function claimCatalog(context: HubContext): Catalog {
  return objectCatalog(context, {
    kind: "Claim",
    resource: claims,
    nodeOf: ({ metadata, status }) =>
      claimConditions.waiting.isTrue(status?.conditions)
        ? (metadata.annotations?.[provisioningAnnotations.selectedNode] ?? "")
        : undefined,
    served: (claim, node) => ({ ...servedObject(claim, node), namespace: claim.metadata.namespace ?? "" }),
  });
}
