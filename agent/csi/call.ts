import { join } from "node:path";
import { volumeAttributes } from "../../api/csi-names.ts";
import type { Logger } from "../../kube/log.ts";
import type { StageRequest } from "../../proto/generated/csi.ts";
import type { Luks } from "../luks.ts";
import type { HeldVolume, NodeVolumes, Runner, VolumeName } from "../node-volumes.ts";
import type { Access } from "./access.ts";
import { CsiError } from "./csi-error.ts";
import type { KubeletDirectory } from "./kubelet-directory.ts";

/** What a call about one volume works with. */
export interface Call {
  volumes: NodeVolumes;
  directory: KubeletDirectory;
  runner: Runner;
  luks: Luks;
  log: Logger;
}

export interface Staging extends Call {
  id: string;
  volume: HeldVolume;
  access: Access;
  path: string;
  mayFormat: boolean;
  /** The values of its Secret. Undefined for a volume that is not encrypted. */
  secrets: Record<string, string> | undefined;
}

/** What a request's PersistentVolume says of the volume. */
export function termsOf({ volumeContext, secrets }: StageRequest): Pick<Staging, "mayFormat" | "secrets"> {
  return {
    mayFormat: volumeContext[volumeAttributes.mayFormat] === "true",
    secrets: volumeContext[volumeAttributes.encrypted] === "true" ? secrets : undefined,
  };
}

export function volumeNameOf({ volumeId, volumeContext }: StageRequest): VolumeName {
  return { id: volumeId, uuid: volumeContext[volumeAttributes.uuid] };
}

/** A raw volume's device is bound here, which tells storage that the volume is in use. */
export function stagedDeviceOf(stagingPath: string): string {
  return join(stagingPath, "device");
}

/**
 * Has the calls about one volume run one after another. Pods that share a volume start together, so a call for another
 * path waits. One for the same path is a retry by a caller that gave up waiting, and is refused.
 */
export class VolumeLocks {
  /** By volume and path, in the order of arrival. None rejects. */
  readonly #pending = new Map<string, Map<string, Promise<unknown>>>();

  async with<T>(id: string, path: string, work: () => Promise<T>): Promise<T> {
    const calls = this.#pending.get(id) ?? new Map<string, Promise<unknown>>();
    if (calls.has(path)) throw new CsiError("ABORTED", `another operation on volume ${id} is under way`);
    const result = Promise.all(calls.values()).then(work);
    calls.set(path, Promise.allSettled([result]));
    this.#pending.set(id, calls);
    try {
      return await result;
    } finally {
      calls.delete(path);
      if (calls.size === 0) this.#pending.delete(id);
    }
  }
}
