/**
 * Moves the snapshots of several volumes to one instant. LVM cuts one volume at a time, cannot cut one whose filesystem
 * is frozen or whose device is suspended, and takes too long for the others to wait. So LVM makes and records each
 * snapshot, which is then emptied and cut again in the kernel, while all of the origins are suspended. That changes
 * nothing that LVM records. If it is cut short, what is left is a temporary snapshot for the sweep.
 */

import type { Programs } from "../../programs.ts";
import { classicChunkBytes } from "../lvm/commands.ts";
import type { Volume } from "../lvm/state.ts";
import { mapperNameOf, poolMapperNameOf } from "./mapper.ts";

export interface Cut {
  origin: Volume;
  /** A thin one is not active yet, and nothing has a classic one open. */
  snapshot: Volume;
  pool: Volume | undefined;
}

/**
 * Runs as a process of its own, so that the origins are resumed even if the agent is killed. If both are, the next agent
 * resumes them. It gives up once the agent is gone, since the next one may have removed the snapshots.
 */
const whileSuspended = `
const { origins, steps, limitMs } = JSON.parse(process.argv[1]);
const { execFile } = require("node:child_process");
const agent = process.ppid;
let failure;
const dmsetup = (args) =>
  new Promise((done) => execFile("dmsetup", args, (error, _, complaint) => done((failure ??= error && (complaint || error.message)))));
const resume = () => dmsetup(["resume", "--noudevsync", "--", ...origins]);
const giveUp = (why) => () => ((failure ??= why), resume());
process.on("SIGTERM", giveUp("the cut was stopped"));
const limit = setTimeout(giveUp("the volumes did not flush within " + limitMs + " ms"), limitMs);
(async () => {
  for (const args of [["suspend", "--", ...origins], ...steps]) {
    if (process.ppid !== agent) failure ??= "the agent has ended";
    if (!failure) await dmsetup(args);
  }
  clearTimeout(limit);
  await resume();
  if (failure) console.error(failure);
  process.exitCode = failure ? 1 : 0;
})();
`;

/** Gives the arguments of the dmsetup that cuts it again. */
async function empty(programs: Programs, { origin, snapshot, pool }: Cut): Promise<string[]> {
  const dmsetup = (...args: string[]): Promise<string> => programs.run("dmsetup", args, { writes: true });
  if (pool) {
    await dmsetup("message", "--", poolMapperNameOf(pool), "0", `delete ${snapshot.thinId}`);
    return ["message", "--", poolMapperNameOf(pool), "0", `create_snap ${snapshot.thinId} ${origin.thinId}`];
  }
  const name = mapperNameOf(snapshot);
  const table = (await dmsetup("table", "--", name)).trim();
  // For now it shows the header of its store, which udev can read without errors.
  const [, , , , store] = table.split(" ");
  await dmsetup("load", `--table=0 ${classicChunkBytes / 512n} linear ${store} 0`, "--", name);
  await dmsetup("resume", "--noudevsync", "--", name);
  // The kernel takes a store with no header for a new one, and copies nothing to it until its table is resumed.
  const header = [`of=${snapshot.devicePath}-cow`, `bs=${classicChunkBytes}`, "count=1", "oflag=direct"];
  await programs.run("dd", ["if=/dev/zero", ...header, "conv=nocreat,fsync", "status=none"], { writes: true });
  await dmsetup("load", `--table=${table}`, "--", name);
  return ["resume", "--noudevsync", "--", name];
}

export async function cutAtOneInstant(programs: Programs, cuts: readonly Cut[]): Promise<void> {
  const steps: string[][] = [];
  for (const cut of cuts) steps.push(await empty(programs, cut));
  // Writes wait no longer than this for a volume that is slow to flush.
  const limitMs = programs.timeoutMs / 4;
  const task = { origins: cuts.map(({ origin }) => mapperNameOf(origin)), steps, limitMs };
  const args = ["--eval", whileSuspended, JSON.stringify(task)];
  await programs.run(process.execPath, args, { writes: true, mustFinish: true });
  // udev may have read the first cut into the cache.
  for (const { snapshot } of cuts.filter(({ pool }) => !pool))
    await programs.run("dd", [`if=${snapshot.devicePath}`, "iflag=nocache", "count=0", "status=none"]);
}
