import { apiAccessCondition, apiAccessKind } from "../../api/api-access.ts";
import { findCondition } from "../../api/conditions.ts";
import type { HubContext } from "../context.ts";

/** Says on a NodeAgent that its agent, though connected, cannot follow the API server. */
export function followApiAccess({ fleet, nodeStatus }: HubContext): void {
  const reports = fleet.reports(apiAccessKind);
  nodeStatus.addReported(reports, ({ metadata }) => {
    const lost = findCondition(reports.of(metadata.name).get(apiAccessKind)?.conditions, apiAccessCondition);
    return lost ? { conditions: [lost] } : { removeConditions: [apiAccessCondition] };
  });
}
