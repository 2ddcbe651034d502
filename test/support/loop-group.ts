import { rm } from "node:fs/promises";
import { releaseLoopDevices } from "../../cli/sandbox/loop-devices.ts";
import { createLoopGroup, type LoopGroup } from "../../cli/sandbox/loop-group.ts";
import { run } from "../../cli/sandbox/run.ts";
import { atEnd, scratchDirectory } from "./clean-up.ts";

export interface TestLoopGroup extends LoopGroup {
  /** Loop files attached under it are detached with the group's. */
  dir: string;
  /** Our environment with the group's LVM_SYSTEM_DIR. */
  env: NodeJS.ProcessEnv;
  /** Runs `lvm` so that it sees only this group. */
  lvm(...args: string[]): Promise<string>;
  /** Also done at the end of the run. */
  remove(): Promise<void>;
}

/** A real volume group on loop files, tagged as the LVMVolumeGroup `name`. Guard its tests with `needsRoot`. */
export async function startLoopGroup(
  name: string,
  options: { sizeBytes?: number; disks?: number } = {},
): Promise<TestLoopGroup> {
  const dir = await scratchDirectory();
  const remove = atEnd(async () => {
    await releaseLoopDevices(dir);
    await rm(dir, { recursive: true, force: true });
  });
  const group = await createLoopGroup({ ...options, dir, name, env: process.env });
  const env = { ...process.env, LVM_SYSTEM_DIR: group.lvmSystemDir };
  return { ...group, dir, env, lvm: (...args) => run("lvm", args, { env }), remove };
}
