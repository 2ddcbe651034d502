/** The kubelet's cgroups, in cgroup v2. The kubelet and systemd own them: nothing here makes one or enables a controller. */

import { constants, existsSync } from "node:fs";
import { readdir, readFile, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import type { IoLimits } from "../../api/io-limits.ts";

/** Why the node cannot enforce a limit. The message follows the node's name. */
export class CgroupError extends Error {
  override readonly name = "CgroupError";
  readonly reason: "NoCgroupV2" | "NoIoController" | "NoPodCgroups";

  constructor(reason: CgroupError["reason"], message: string) {
    super(message);
    this.reason = reason;
  }
}

/** `kubepods` under the cgroupfs driver. Under systemd's, a slice's name repeats those of its parents. */
const podsRootName = /^(kubepods|(.+-)?kubepods\.slice)$/;
/** The kubelet's `cgroupRoot` puts that below the top. */
const maxDepth = 4;
const qosClasses = ["burstable", "besteffort"];

async function childrenOf(cgroup: string): Promise<string[]> {
  // Cgroups come and go.
  const entries = await readdir(cgroup, { withFileTypes: true }).catch(() => []);
  return entries.filter((each) => each.isDirectory()).map(({ name }) => join(cgroup, name));
}

/** The cgroups that hold all pods: one, or two on a node whose kubelet has changed its driver since the boot. */
export async function findPodsRoots(root: string): Promise<string[]> {
  const controllers = join(root, "cgroup.controllers");
  if (!existsSync(controllers))
    throw new CgroupError(
      "NoCgroupV2",
      `has no cgroup v2 at its agent's --cgroup-directory ${root}; boot it with that`,
    );
  if (!(await readFile(controllers, "utf8")).split(/\s/).includes("io"))
    throw new CgroupError("NoIoController", "has no io controller in cgroup v2; see the kernel's command line");
  let level = [root];
  for (let depth = 0; depth < maxDepth; depth++) {
    level = (await Promise.all(level.map(childrenOf))).flat();
    const found = level.filter((each) => podsRootName.test(basename(each)));
    if (found.length > 0) return found;
  }
  throw new CgroupError("NoPodCgroups", "has no cgroup kubepods; its kubelet needs cgroupsPerQOS: true");
}

function placesOf(podsRoot: string, podUid: string): string[] {
  if (!podsRoot.endsWith(".slice")) return ["", ...qosClasses].map((qos) => join(podsRoot, qos, `pod${podUid}`));
  const [stem, pod] = [basename(podsRoot, ".slice"), `pod${podUid.replaceAll("-", "_")}.slice`];
  const inClasses = qosClasses.map((qos) => join(podsRoot, `${stem}-${qos}.slice`, `${stem}-${qos}-${pod}`));
  return [join(podsRoot, `${stem}-${pod}`), ...inClasses];
}

/** None if the kubelet has yet to make it, and the pod then has no process. */
export function cgroupsOfPod(podsRoots: readonly string[], podUid: string): string[] {
  return podsRoots.flatMap((root) => placesOf(root, podUid)).filter((each) => existsSync(each));
}

const noRule = "rbps=max wbps=max riops=max wiops=max";

/** In the order and the words in which the kernel gives it back. */
function ruleFor({ readBytesPerSecond, writeBytesPerSecond, readIops, writeIops }: IoLimits): string {
  const values = { rbps: readBytesPerSecond, wbps: writeBytesPerSecond, riops: readIops, wiops: writeIops };
  return Object.entries(values)
    .map(([key, value]) => `${key}=${value === "0" ? "max" : value}`)
    .join(" ");
}

async function ruleIn(file: string, deviceNumber: string): Promise<string> {
  const line = (await readFile(file, "utf8")).split("\n").find((each) => each.startsWith(`${deviceNumber} `));
  return line?.slice(deviceNumber.length + 1) ?? noRule;
}

/** Returns once the limits have been read back, and gives whether it had to write them. */
export async function limitDevice(cgroup: string, deviceNumber: string, limits: IoLimits): Promise<boolean> {
  const [file, rule] = [join(cgroup, "io.max"), ruleFor(limits)];
  if (!existsSync(file)) {
    if (rule === noRule) return false;
    const causes = "the io controller is not enabled above it, or the kernel lacks CONFIG_BLK_DEV_THROTTLING";
    throw new CgroupError("NoIoController", `has no io.max in the cgroup of a pod: ${causes}`);
  }
  if ((await ruleIn(file, deviceNumber)) === rule) return false;
  await writeFile(file, `${deviceNumber} ${rule}\n`, { flag: constants.O_WRONLY | constants.O_TRUNC });
  const found = await ruleIn(file, deviceNumber);
  if (found !== rule) throw new Error(`${file} has ${found} for device ${deviceNumber}, after ${rule} was written`);
  return true;
}
