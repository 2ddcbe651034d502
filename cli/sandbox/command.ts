import type { Command, Option } from "commander";
import { parseGracePeriod } from "../../api/duration.ts";
import { flag, integerBetween, kubeconfigFlag, nonEmpty, parsedBy } from "../flags.ts";
import type { UpOptions } from "./up.ts";

interface DirFlag {
  dir: string;
}

function dirFlag(): Option {
  return flag("--dir <dir>", "where the sandbox keeps its files").argParser(nonEmpty).default(".sandbox");
}

/** Refuses here what each agent would refuse later, and keeps the text for them. */
function checkedGracePeriod(text: string): string {
  parseGracePeriod(text);
  return text;
}

export function addSandboxCommand(program: Command): void {
  const actions = () => import("./sandbox.ts");
  const sandbox = program.command("sandbox").description("run a control plane, a hub and agents on this machine");
  sandbox
    .command("up")
    .description("start it in the background, and wait until its nodes are ready")
    .addOption(dirFlag())
    .addOption(
      flag("--nodes <count>", "how many nodes (default: 3, or 6 with --demo)").argParser(integerBetween(1, 100)),
    )
    .addOption(
      flag("--spare-disks <count>", "how many blank disks each node gets").argParser(integerBetween(0, 8)).default(0),
    )
    .addOption(
      flag("--eviction-grace-period <duration>", "how long a missing work's objects stay (default: 60m)").argParser(
        parsedBy(checkedGracePeriod),
      ),
    )
    .addOption(flag("--backups", "also start an S3 server, and make it the BackupStore named sandbox"))
    .addOption(flag("--demo", "fill it with a small fleet that has a few real problems"))
    .action(async (options: UpOptions & DirFlag) => (await actions()).up(options));
  sandbox
    .command("down")
    .description("remove its processes, loop devices, mounts and files, also after a crash")
    .addOption(dirFlag())
    .action(async ({ dir }: DirFlag) => (await actions()).down(dir));
  sandbox
    .command("stop")
    .description("kill the hub or a node's agent")
    .argument("<name>", "hub, or a node's name")
    .addOption(dirFlag())
    .action(async (name: string, { dir }: DirFlag) => (await actions()).stop(dir, name));
  sandbox
    .command("start")
    .description("start the hub or a node's agent, and wait until it is serving or connected")
    .argument("<name>", "hub, or a node's name")
    .addOption(dirFlag())
    .action(async (name: string, { dir }: DirFlag) => (await actions()).start(dir, name));
  sandbox
    .command("stand-in", { hidden: true })
    .argument("<nodes...>")
    .addOption(kubeconfigFlag().makeOptionMandatory())
    .action(async (nodes: string[], { kubeconfig }: { kubeconfig: string }) =>
      (await actions()).standIn(kubeconfig, nodes),
    );
}
