import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { maintenanceConditions } from "../../api/reasons/nodes.ts";
import { groupConditions } from "../../api/reasons/storage.ts";
import { someOf } from "../../api/wording.ts";
import type { RequestOutcome } from "./request-state.ts";

const { degradedMirrors } = maintenanceConditions;

/** Empty unless a mirror of the groups has its data on one disk only. It has no progress, so it changes seldom. */
export function describeDegradedMirrors(groups: readonly LvmVolumeGroup[]): string {
  const states = groups.flatMap(({ metadata, status }) => {
    const { reason } = groupConditions.redundant.find(status?.conditions) ?? {};
    if (reason !== "Degraded" && reason !== "Rebuilding") return [];
    return `a mirror of LVMVolumeGroup ${metadata.name} is ${reason === "Degraded" ? "degraded" : "being rebuilt"}`;
  });
  return states.length > 0
    ? `${someOf(states.sort(), 3, "; ")}, so one disk holds its only copy: leave that disk in`
    : "";
}

/** It holds nothing up, since the maintenance may be what replaces the disk. */
export function withMirrorWarning(
  request: NodeMaintenance,
  groups: readonly LvmVolumeGroup[],
  step: RequestOutcome,
): RequestOutcome {
  const { conditions = [], removeConditions = [], events = [] } = step;
  if (conditions.length === 0) return step;
  const message = describeDegradedMirrors(groups);
  if (message === "") return { ...step, removeConditions: [...removeConditions, degradedMirrors.type] };
  const warning = degradedMirrors.make(true, "MirrorDegraded", message);
  const isNews = !degradedMirrors.isTrue(request.status?.conditions);
  return {
    ...step,
    conditions: [...conditions, warning],
    events: isNews ? [...events, { type: "Warning", reason: warning.reason, message }] : events,
  };
}
