import { createHash } from "node:crypto";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { Command } from "commander";
import { shellWord } from "../../../api/printable.ts";
import { messageOf } from "../../../kube/log.ts";
import { atEnd, cleanUpAll } from "../../support/clean-up.ts";
import { checkout } from "./guest.ts";
import { cache } from "./host.ts";
import { removeLab, replaceCluster, startLab } from "./lab.ts";
import { type Installation, labFile, openLab } from "./lab-handles.ts";

// `npm run lab`. See docs/testing.md.

const lastUsedFile = join(cache, "labs", createHash("sha256").update(checkout).digest("hex"));

async function directoryOf({ dir }: { dir?: string }): Promise<string> {
  // npm runs scripts in the package's root, wherever it was called.
  if (dir) return resolve(process.env.INIT_CWD ?? ".", dir);
  return readFile(lastUsedFile, "utf8").catch(() => {
    throw new Error("no lab was started from this checkout: name one with --dir");
  });
}

async function up(options: { dir: string; hubOnHost?: boolean }): Promise<void> {
  const dir = await directoryOf(options);
  let ended = false;
  // Only a signal gets here before the start has ended.
  atEnd(() => ended || removeLab(dir));
  await startLab(dir, options.hubOnHost ? "host" : "pods").finally(() => (ended = true));
  await mkdir(dirname(lastUsedFile), { recursive: true });
  await writeFile(lastUsedFile, dir);
  const { plane } = await openLab(dir);
  console.log(`The lab is up, as ${labFile(dir)} describes. To use it:

  export KUBECONFIG=${shellWord(plane.kubeconfig)} TEST_LAB=${shellWord(dir)}
`);
}

async function down(options: { dir: string }): Promise<void> {
  const dir = await directoryOf(options);
  console.log((await removeLab(dir)) ? "The lab is removed" : `There is no lab in ${dir}`);
}

async function cut(lab: Installation, name: string): Promise<string> {
  const hadPower = lab.node(name).guest.hasPower();
  await lab.node(name).cut();
  return hadPower ? `Cut the power of ${name}` : `${name} was not running`;
}

async function boot(lab: Installation, name: string): Promise<string> {
  if (lab.node(name).guest.hasPower()) return `${name} is already running`;
  await lab.node(name).boot();
  return `${name} is Ready`;
}

async function update(lab: Installation): Promise<string> {
  await lab.update();
  return "The lab runs this checkout's images and chart";
}

async function reset(lab: Installation): Promise<string> {
  await replaceCluster(lab);
  return `The cluster is new and empty, and ${labFile(lab.dir)} has its credentials`;
}

const program = new Command("npm run lab --").description("two Kubernetes nodes in QEMU, the chart and an S3 server");
const dirFlag = ["--dir <dir>", "where the lab keeps its files"] as const;
program
  .command("up")
  .description("start it in the background")
  .requiredOption(...dirFlag)
  .option("--hub-on-host", "run the hub as a process of this machine, which is faster than two pods")
  .action(up);
program
  .command("down")
  .description("remove its processes and files")
  .requiredOption(...dirFlag)
  .action(down);
for (const [usage, description, action] of [
  ["cut <node>", "pull a node's power", cut],
  ["boot <node>", "start a node again, and wait until it is Ready", boot],
  ["update", "put this checkout's images and chart into it", update],
  ["reset", "replace the cluster and all disks with empty ones, and keep the store", reset],
] as const) {
  const command = program.command(usage).description(description);
  command.option(dirFlag[0], `${dirFlag[1]} (default: the last that this checkout started)`).action(async () => {
    console.log(await action(await openLab(await directoryOf(command.opts())), command.args[0]));
  });
}

try {
  await program.parseAsync();
} catch (error) {
  console.error(messageOf(error));
  process.exitCode = 1;
} finally {
  await cleanUpAll();
}
