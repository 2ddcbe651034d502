import { readFile, writeFile } from "node:fs/promises";
import { delimiter, join } from "node:path";
import { shellWord } from "../../api/printable.ts";
import { waitFor } from "../poll.ts";
import { Daemon } from "./daemon.ts";
import { readSandbox } from "./directory.ts";
import type { Progress } from "./releases.ts";
import { pathDirectories } from "./run.ts";

/** The hub, the agents and the stand-in: the processes that are this program itself. */

export interface SandboxContext extends Progress {
  dir: string;
  /** The command line that runs `nodeward`. */
  self: [program: string, ...args: string[]];
  env: NodeJS.ProcessEnv;
}

export interface MemberPlan {
  args: string[];
  env?: Record<string, string>;
  /** The message that it logs once it is up. */
  readyMessage: string;
}

function planFile(dir: string, name: string): string {
  return join(dir, "run", `${name}.json`);
}

/** Kept on disk, so that `start` can run it again. */
export function saveMember(dir: string, name: string, plan: MemberPlan): Promise<void> {
  return writeFile(planFile(dir, name), JSON.stringify(plan));
}

/** Starts it, and gives the function that waits until it is up. */
export async function launchMember(context: SandboxContext, name: string): Promise<() => Promise<void>> {
  const { dir, self, env, signal } = context;
  const plan = JSON.parse(await readFile(planFile(dir, name), "utf8")) as MemberPlan;
  const [program, ...selfArgs] = self;
  // A quieter level would hide the message that we wait for.
  const NODEWARD_LOG_LEVEL = env.NODEWARD_LOG_LEVEL === "debug" ? "debug" : "info";
  // It would show an agent disks that are not the sandbox's.
  const { NODEWARD_EXTRA_DEVICES: _, ...inherited } = env;
  const PATH = [join(dir, "bin"), ...pathDirectories(env)].join(delimiter);
  const daemon = new Daemon(dir, name);
  await daemon.start({
    program,
    args: [...selfArgs, ...plan.args],
    env: { ...inherited, ...plan.env, PATH, NODEWARD_LOG_LEVEL },
  });
  return async () => {
    const giveUp = (): void => {
      signal?.throwIfAborted();
      daemon.assertRunning();
    };
    const isUp = (): boolean => daemon.log().includes(`"msg":${JSON.stringify(plan.readyMessage)}`);
    await waitFor(`"${plan.readyMessage}" in ${daemon.logFile}`, isUp, { giveUp });
  };
}

async function findMember(dir: string, name: string): Promise<Daemon> {
  const names = ["hub", ...(await readSandbox(dir)).nodes.map((node) => node.name)];
  if (!names.includes(name)) throw new Error(`the sandbox has no ${JSON.stringify(name)}: it has ${names.join(", ")}`);
  return new Daemon(dir, name);
}

export async function stopMember({ dir, progress }: SandboxContext, name: string): Promise<void> {
  const daemon = await findMember(dir, name);
  const wasRunning = daemon.pid !== undefined;
  await daemon.kill();
  progress(wasRunning ? `Killed ${name}` : `${name} was not running`);
}

export async function startMember(context: SandboxContext, name: string): Promise<void> {
  const { dir, progress } = context;
  if ((await findMember(dir, name)).pid !== undefined) return progress(`${name} is already running`);
  // After a reboot, the loop device that a node's LVM filter names may be someone else's.
  if (new Daemon(dir, "kube-apiserver").pid === undefined) {
    throw new Error(
      `the sandbox in ${dir} has lost its API server: run "nodeward sandbox down --dir ${shellWord(dir)}", then "up"`,
    );
  }
  const whenUp = await launchMember(context, name);
  if (name !== "hub" && new Daemon(dir, "hub").pid === undefined) {
    return progress(`Started ${name}. It cannot connect until the hub is started`);
  }
  await whenUp();
  progress(name === "hub" ? "The hub is serving" : `${name} is connected`);
}
