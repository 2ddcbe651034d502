// TRANSITIONAL: use stream.ts and generated/agent.ts.
import type { ResourceMeta } from "../api/kinds/manifest-work.ts";
import type { ManifestReport as WireReport } from "./generated/agent.ts";

export type { EvictionStatus, ManifestReportFeedback as Feedback, WorkSpec } from "./generated/agent.ts";
export { evictionKind, workKind } from "./stream.ts";

export type ManifestReport = WireReport & { resourceMeta: ResourceMeta };
export interface WorkStatus {
  manifests: ManifestReport[];
}
