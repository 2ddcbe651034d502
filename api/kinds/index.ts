import type { KindDefinition } from "../kind.ts";
import { appliedManifestWorkKind } from "./applied-manifest-work.ts";
import { blockDeviceKind } from "./block-device.ts";
import { lvmLogicalVolumeKind } from "./lvm-logical-volume.ts";
import { lvmLogicalVolumeSnapshotKind } from "./lvm-logical-volume-snapshot.ts";
import { lvmVolumeGroupKind } from "./lvm-volume-group.ts";
import { manifestWorkKind } from "./manifest-work.ts";
import { nodeAgentKind } from "./node-agent.ts";

export const kinds: KindDefinition[] = [
  blockDeviceKind,
  lvmVolumeGroupKind,
  lvmLogicalVolumeKind,
  lvmLogicalVolumeSnapshotKind,
  appliedManifestWorkKind,
  manifestWorkKind,
  nodeAgentKind,
];
