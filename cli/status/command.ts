import type { Command } from "commander";
import { parseSelector } from "../../api/label-selector.ts";
import { type ConnectionFlags, connect, withConnectionFlags } from "../connection-flags.ts";
import { dryRunFlag, flag, nonEmpty, outputFlag, parsedBy } from "../flags.ts";
import type { ConfirmOptions } from "./evictions.ts";
import type { StatusOptions } from "./status.ts";

type Flags = ConnectionFlags & ConfirmOptions;

function subcommand(parent: Command, name: string, description: string): Command {
  return withConnectionFlags(parent.command(name).description(description)).addOption(
    flag("--node <name>", "only this node").argParser(nonEmpty),
  );
}

export function addStatusCommands(program: Command): void {
  subcommand(program, "status", "show the fleet on one screen, problems first")
    .addOption(
      flag("-l, --selector <selector>", "only the nodes with these labels").argParser(
        parsedBy((text) => parseSelector(nonEmpty(text.trim()))),
      ),
    )
    .addOption(flag("--pool <name>", "only this NodePool's nodes").argParser(nonEmpty))
    .addOption(outputFlag("wide shows every row", ["wide"]))
    .addOption(flag("-w, --watch", "keep it current until interrupted"))
    .addOption(flag("--check", "exit with 2 if there is an error among the problems").conflicts("watch"))
    .action(async (flags: ConnectionFlags & StatusOptions & { watch?: boolean }) => {
      const connection = await connect(flags);
      if (flags.watch) return (await import("./watch.ts")).watchStatus(connection, flags);
      process.exitCode = await (await import("./status.ts")).printStatus(connection, flags);
    });

  const evictions = program.command("evictions").description("see pending evictions, and release the brake");
  subcommand(evictions, "list", "show pending evictions, soonest first")
    .addOption(outputFlag())
    .action(async (flags: Flags) => {
      const { printEvictions } = await import("./evictions.ts");
      await printEvictions(await connect(flags), flags);
    });
  subcommand(evictions, "confirm", "show the evictions that the brake holds, and let them go ahead")
    .addOption(flag("--yes", "do not ask"))
    .addOption(dryRunFlag("only show them"))
    .addOption(outputFlag())
    .action(async (flags: Flags) => {
      const { confirmEvictions } = await import("./evictions.ts");
      await confirmEvictions(await connect(flags), flags);
    });
}
