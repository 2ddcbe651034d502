import type { Finding } from "../api/conditions.ts";
import type { DeleteOption, Executor, ManifestConfig, ResourceMeta } from "../api/kinds/manifest-work.ts";

/** The messages of work.proto. */

export const workKind = "ManifestWork";
export const evictionKind = "Eviction";

export interface WorkSpec {
  manifests: Uint8Array[];
  deleteOption?: DeleteOption;
  executor?: Executor;
  manifestConfigs: ManifestConfig[];
}

export interface Feedback {
  name: string;
  /** In decimal, since it has 64 bits. */
  integer?: string;
  string?: string;
  boolean?: boolean;
  jsonRaw?: string;
}

export interface ManifestReport {
  resourceMeta: ResourceMeta;
  conditions: Finding[];
  feedback: Feedback[];
}

export interface WorkStatus {
  manifests: ManifestReport[];
}

export interface EvictionStatus {
  work: string;
  reason: "WorkMissing" | "HubChanged";
  startTime: string;
  deadline: string;
  deletesObjects: boolean;
  due: boolean;
  message: string;
}
