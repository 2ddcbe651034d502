/** `nodeward disk`. This file has its flags; plan.ts, wipe.ts and replace.ts each do one subcommand. */
import type { Command } from "commander";
import { parseSelector } from "../../api/label-selector.ts";
import { type ConnectionFlags, inCluster, withClusterFlags } from "../connection-flags.ts";
import { dryRunFlag, filenameFlag, flag, nonEmpty, outputFlag, parsedBy, timeoutFlag } from "../flags.ts";
import type { PlanOptions } from "./plan.ts";
import type { ReplaceOptions } from "./replace.ts";
import type { WipeOptions } from "./wipe.ts";

export function addDiskCommand(program: Command): void {
  const disk = program
    .command("disk")
    .description("see which disks a group would take, erase a used one, and replace a dead one");

  withClusterFlags(disk.command("plan").description("show which disks a selector would take; changes nothing"))
    .option(
      "-l, --selector <selector>",
      "a label selector, as kubectl takes it (default: all)",
      parsedBy(parseSelector),
    )
    .addOption(filenameFlag("plan for the LVMVolumeGroups and NodePools in it"))
    .addOption(flag("--node <name>", "only this node").argParser(nonEmpty))
    .addOption(outputFlag())
    .action(async (flags: ConnectionFlags & PlanOptions) => {
      const { printPlan } = await import("./plan.ts");
      await inCluster(flags, (client) => printPlan(client, flags));
    });

  withClusterFlags(disk.command("wipe").description("erase a used disk, so that a group can take it"))
    .argument("<device>", "the BlockDevice", nonEmpty)
    .addOption(flag("--yes", "do not ask"))
    .addOption(flag("--dry-run", "only show what is on it"))
    .addOption(timeoutFlag("how long to wait for the node's agent", "2m"))
    .addOption(outputFlag())
    .action(async (name: string, flags: ConnectionFlags & WipeOptions) => {
      const { wipeDisk } = await import("./wipe.ts");
      await inCluster(flags, (client) => wipeDisk(client, name, flags));
    });

  withClusterFlags(disk.command("replace").description("drop a group's missing disks, with the volumes on them"))
    .argument("<name>", "the LVMVolumeGroup, or the BlockDevice of the missing disk", nonEmpty)
    .option("--with <device...>", "BlockDevices to add to a selector that lists its disks by name")
    .addOption(flag("--yes", "do not ask"))
    .addOption(dryRunFlag("only show what would be lost"))
    .addOption(timeoutFlag("how long to wait for the group", "2m"))
    .addOption(outputFlag())
    .action(async (name: string, flags: ConnectionFlags & ReplaceOptions) => {
      const { replaceDisk } = await import("./replace.ts");
      await inCluster(flags, (client) => replaceDisk(client, name, flags));
    });
}
