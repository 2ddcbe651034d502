import type { Command } from "commander";
import type { Connection } from "../connection.ts";
import { type ConnectionFlags, withConnectionFlags } from "../connection-flags.ts";
import { flag, nonEmpty } from "../flags.ts";
import type { ConfirmOptions } from "./confirm-evictions.ts";

type Flags = ConnectionFlags & ConfirmOptions;

function subcommand(parent: Command, name: string, description: string): Command {
  return withConnectionFlags(parent.command(name).description(description)).addOption(
    flag("--node <name>", "only this node").argParser(nonEmpty),
  );
}

async function connect(flags: Flags): Promise<Connection> {
  const { resolveConnection } = await import("../connection.ts");
  return resolveConnection(flags, process.env);
}

export function addStatusCommands(program: Command): void {
  subcommand(program, "status", "show agents, works, volumes and pending evictions").action(async (flags: Flags) => {
    const { printStatus } = await import("./overview.ts");
    await printStatus(await connect(flags), flags.node);
  });

  const evictions = program.command("evictions").description("see pending evictions, and release the brake");
  subcommand(evictions, "list", "show pending evictions, soonest first").action(async (flags: Flags) => {
    const { printEvictions } = await import("./overview.ts");
    await printEvictions(await connect(flags), flags.node);
  });
  subcommand(evictions, "confirm", "show the evictions that the brake holds, and let them go ahead")
    .addOption(flag("--yes", "do not ask"))
    .action(async (flags: Flags) => {
      const { confirmEvictions } = await import("./confirm-evictions.ts");
      await confirmEvictions(await connect(flags), flags);
    });
}
