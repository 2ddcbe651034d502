// TRANSITIONAL: use generated/csi.ts and generated/csi-registration.ts.

export interface Capability {
  block: object | null;
  mount: { fsType: string; mountFlags: string[] } | null;
  /** A mode that csi.proto does not name arrives as its number. */
  accessMode: { mode: string | number } | null;
}

export interface UnstageRequest {
  volumeId: string;
  stagingTargetPath: string;
}

export interface StageRequest extends UnstageRequest {
  volumeCapability: Capability | null;
  volumeContext: Record<string, string>;
}

export interface UnpublishRequest {
  volumeId: string;
  targetPath: string;
}

export interface PublishRequest extends StageRequest, UnpublishRequest {
  readonly: boolean;
}

export interface StatsRequest {
  volumeId: string;
  volumePath: string;
}

export interface ExpandRequest extends StatsRequest {
  capacityRange: { requiredBytes: string; limitBytes: string } | null;
}

export interface Usage {
  unit: "BYTES" | "INODES";
  total: string;
  used?: string;
  available?: string;
}

export interface Stats {
  usage: Usage[];
  volumeCondition: { abnormal: boolean; message: string };
}

export interface RegistrationOutcome {
  pluginRegistered: boolean;
  error: string;
}
