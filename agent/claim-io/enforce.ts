import { existsSync } from "node:fs";
import type { Finding } from "../../api/conditions.ts";
import { describeIoLimits, type IoLimits } from "../../api/io-limits.ts";
import { claimConditions } from "../../api/reasons/storage.ts";
import { type Logger, messageOf } from "../../kube/log.ts";
import { CgroupError, cgroupsOfPod, findPodsRoots, limitDevice } from "./cgroups.ts";
import { type ClaimMount, readClaimMounts } from "./mounts.ts";
import type { LimitsByPv } from "./record.ts";

export interface ClaimIoOptions {
  /** The kubelet's root directory. Without it there is no CSI driver. */
  kubeletDirectory?: string;
  /** Where the node's cgroup v2 is mounted, writable. Default: /sys/fs/cgroup. */
  cgroupDirectory?: string;
}

/** The message of a finding follows the node's name. */
interface Enforced {
  finding: Finding;
  /** A pod has the volume, and no cgroup yet. */
  awaitsCgroup?: boolean;
}

const { limited } = claimConditions;
const recorded = limited.make(true, "Recorded", "has them for the next pod, and no running pod has the volume");

export function failureOf(error: unknown): Finding {
  return error instanceof CgroupError
    ? limited.make(false, error.reason, error.message)
    : limited.make(false, "WriteFailed", `cannot set them: ${messageOf(error)}`);
}

/** Undefined if the pod has just ended. */
async function limitPod(
  log: Logger,
  cgroup: string,
  mount: ClaimMount,
  limits: IoLimits,
): Promise<Finding | undefined> {
  try {
    if (await limitDevice(cgroup, mount.deviceNumber, limits)) log.info({ ...mount, ...limits }, "limited I/O");
    return limited.make(true, "Enforced", "holds each of the claim's pods to that");
  } catch (error) {
    return existsSync(cgroup) ? failureOf(error) : undefined;
  }
}

async function limitPods(log: Logger, roots: string[], mounts: ClaimMount[], limits: IoLimits): Promise<Enforced> {
  const findings: (Finding | undefined)[] = [];
  let awaitsCgroup = false;
  for (const mount of mounts) {
    if (mount.podUid === undefined) continue;
    const cgroups = cgroupsOfPod(roots, mount.podUid);
    awaitsCgroup ||= cgroups.length === 0;
    for (const cgroup of cgroups) findings.push(await limitPod(log, cgroup, mount, limits));
  }
  const failure = findings.find((each) => each?.status === "False");
  return { finding: failure ?? findings.find(Boolean) ?? recorded, awaitsCgroup };
}

/** Makes the cgroup of each pod that has one of the volumes hold its limits, and says for each volume how that went. */
export async function enforce(
  log: Logger,
  { kubeletDirectory, cgroupDirectory = "/sys/fs/cgroup" }: ClaimIoOptions,
  wanted: LimitsByPv,
): Promise<Map<string, Enforced>> {
  const results = new Map<string, Enforced>();
  if (wanted.size === 0) return results;
  try {
    const roots = kubeletDirectory === undefined ? [] : await findPodsRoots(cgroupDirectory);
    const mounts = await readClaimMounts(kubeletDirectory, wanted);
    for (const [name, limits] of wanted) {
      const own = mounts.filter(({ pvName }) => pvName === name);
      results.set(name, await limitPods(log, roots, own, limits));
    }
  } catch (error) {
    for (const [name, limits] of wanted) {
      // A node that cannot limit has nothing to lift.
      const isMoot = error instanceof CgroupError && describeIoLimits(limits) === "";
      results.set(name, { finding: isMoot ? recorded : failureOf(error) });
    }
  }
  return results;
}
