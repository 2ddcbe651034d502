import { lstat, realpath } from "node:fs/promises";
import { deviceNumberOf, type MountInfo, readMountInfo } from "../mount-info.ts";

/** Where the kubelet has had a PersistentVolume put, by any driver. */
export interface ClaimMount {
  pvName: string;
  /** Undefined for the place where a raw volume is staged. */
  podUid: string | undefined;
  /** Of the device that takes the pod's requests, which is the top one of a stack. */
  deviceNumber: string;
}

// The kubelet's paths name the pod, so the CSIDriver needs no podInfoOnMount and a restarted agent no record of calls.
const filesystemPath = /^pods\/(?<pod>[^/]+)\/volumes\/kubernetes\.io~csi\/(?<pv>[^/]+)\/mount$/;
const devicePaths = [
  /^plugins\/kubernetes\.io\/csi\/volumeDevices\/publish\/(?<pv>[^/]+)\/(?<pod>[^/]+)$/,
  /^plugins\/kubernetes\.io\/csi\/volumeDevices\/staging\/(?<pv>[^/]+)\/device$/,
];

/** Undefined for anything that has no block device, and for a node that has just been unmounted. */
async function deviceAt({ mountPoint, fsType, deviceNumber }: MountInfo, isRaw: boolean): Promise<string | undefined> {
  if (!isRaw) return deviceNumber.startsWith("0:") ? undefined : deviceNumber;
  if (fsType !== "devtmpfs" && fsType !== "tmpfs") return undefined;
  const node = await lstat(mountPoint, { bigint: true }).catch(() => undefined);
  return node?.isBlockDevice() ? deviceNumberOf(node.rdev) : undefined;
}

/** Those of the PersistentVolumes that are asked for. It touches no disk, so it cannot hang on one. */
export async function readClaimMounts(
  kubeletDirectory: string | undefined,
  wanted: ReadonlyMap<string, unknown>,
): Promise<ClaimMount[]> {
  if (kubeletDirectory === undefined || wanted.size === 0) return [];
  const prefix = `${await realpath(kubeletDirectory)}/`;
  const found: ClaimMount[] = [];
  for (const mount of (await readMountInfo()).filter(({ mountPoint }) => mountPoint.startsWith(prefix))) {
    const path = mount.mountPoint.slice(prefix.length);
    const pattern = [filesystemPath, ...devicePaths].find((each) => each.test(path));
    const { pv = "", pod } = pattern?.exec(path)?.groups ?? {};
    const deviceNumber = wanted.has(pv) && (await deviceAt(mount, pattern !== filesystemPath));
    if (deviceNumber) found.push({ pvName: pv, podUid: pod, deviceNumber });
  }
  return found;
}
