import { acknowledgementConditions } from "../../api/reasons/nodes.ts";
import { evictionKind, groupKind, retirementKind, snapshotKind, volumeKind, workKind } from "../../proto/stream.ts";
import type { AgentContext } from "../context.ts";
import type { Mirror } from "./stream.ts";

/** Answers a retirement with Deleted once the agent holds nothing of the kinds that the hub names. */
export function acknowledgeRetirement(
  { link, nodeName }: AgentContext,
  { keepsRecords }: { keepsRecords: boolean },
): void {
  const retirements = link.mirror(retirementKind);
  const reporter = link.reporter(retirementKind);
  const mirrors = new Map<string, Mirror>(
    [workKind, groupKind, volumeKind, snapshotKind].map((kind) => [kind, link.mirror(kind)]),
  );
  const evictions = keepsRecords ? link.reporter(evictionKind) : undefined;

  function isEmpty(kind: string): boolean {
    if (kind === evictionKind) return evictions?.isEmpty ?? true;
    const mirror = mirrors.get(kind);
    return !mirror || (mirror.synced && mirror.items.size === 0);
  }

  function answer(): void {
    const asked = retirements.synced ? retirements.items.get(nodeName) : undefined;
    if (asked?.intent !== "Delete" || !asked.spec) return reporter.delete(nodeName);
    const left = asked.spec.emptyKinds.filter((kind) => !isEmpty(kind));
    const waiting = acknowledgementConditions.deleting.make(
      true,
      "NotEmpty",
      `it may still hold items of the kinds ${left.join(", ")}`,
    );
    const { uid, revision } = asked;
    reporter.set(nodeName, { uid, revision, ...(left.length > 0 ? { conditions: [waiting] } : { state: "Deleted" }) });
  }

  for (const mirror of [retirements, ...mirrors.values()]) {
    mirror.onChange(answer);
    mirror.onSync(answer);
  }
  evictions?.onFewer(answer);
  reporter.markComplete();
}
