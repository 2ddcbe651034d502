import { join } from "node:path";
import { volumeAttributes } from "../../api/csi-names.ts";
import type { Logger } from "../../kube/log.ts";
import type { StageRequest } from "../../proto/csi-messages.ts";
import type { HeldVolume, NodeVolumes, Runner, VolumeName } from "../node-volumes.ts";
import type { Access } from "./access.ts";
import type { KubeletDirectory } from "./kubelet-directory.ts";

/** What a call about one volume works with. */
export interface Call {
  volumes: NodeVolumes;
  directory: KubeletDirectory;
  runner: Runner;
  log: Logger;
}

export interface Staging extends Call {
  id: string;
  volume: HeldVolume;
  access: Access;
  path: string;
  mayFormat: boolean;
}

export function volumeNameOf({ volumeId, volumeContext }: StageRequest): VolumeName {
  return { id: volumeId, uuid: volumeContext[volumeAttributes.uuid] };
}

/** A raw volume's device is bound here, which tells storage that the volume is in use. */
export function stagedDeviceOf(stagingPath: string): string {
  return join(stagingPath, "device");
}
