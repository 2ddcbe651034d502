/** Puts the filesystems that each agent reports in its NodeAgent. */

import { truncate } from "../../api/conditions.ts";
import type { NodeAgent, NodeAgentStatus } from "../../api/kinds/node-agent.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import type { FilesystemStatusFilesystem as Filesystem, FilesystemStatus } from "../../proto/generated/agent.ts";
import { filesystemsKind, filesystemsName, maxFilesystems } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import type { NodeStatusPart } from "../node-status-parts.ts";

type Recorded = NonNullable<NodeAgentStatus["filesystems"]>[number];

const { filesystemsKnown } = nodeConditions;
const maxPathLength = 512;

/** The size of a ZFS dataset, also one behind NFS, moves with the use of its pool. Less than 1% is not a change. */
function recorded(seen: Filesystem, before: readonly Recorded[]): Recorded {
  const [source, mountPoint] = [truncate(seen.source, maxPathLength), truncate(seen.mountPoint, maxPathLength)];
  const sizeBytes = Math.min(Number(seen.sizeBytes), Number.MAX_SAFE_INTEGER);
  const earlier = before.find((each) => each.mountPoint === mountPoint && each.source === source);
  const isSame = earlier && Math.abs(earlier.sizeBytes - sizeBytes) < sizeBytes / 100;
  return isSame ? earlier : { source, mountPoint, sizeBytes };
}

/** Use is left out: it would be written all the time. An agent whose probe is off gives no report. */
function filesystemsPart(agent: NodeAgent, report: FilesystemStatus | undefined): NodeStatusPart {
  if (!report) return { status: { filesystems: undefined }, removeConditions: [filesystemsKnown.type] };
  if (report.unknown) {
    const conditions = [filesystemsKnown.make(false, "NotProbed", report.unknown)];
    return { status: { filesystems: undefined }, conditions };
  }
  const before = agent.status?.filesystems ?? [];
  return {
    status: { filesystems: report.mounted.slice(0, maxFilesystems).map((each) => recorded(each, before)) },
    conditions: [filesystemsKnown.make(true, "Probed", "status.filesystems is what the agent last saw")],
  };
}

export function startFilesystems({ fleet, nodeStatus }: HubContext): void {
  const reports = fleet.reports(filesystemsKind);
  nodeStatus.addReported(reports, (agent) =>
    filesystemsPart(agent, reports.of(agent.metadata.name).get(filesystemsName)?.status),
  );
}
