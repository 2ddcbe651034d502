import type { Command } from "commander";
import { type ConnectionFlags, inCluster, withClusterFlags } from "../connection-flags.ts";
import { flag, nonEmpty, outputFlag, scopeFlag } from "../flags.ts";
import type { KeptOptions } from "./kept.ts";

export function addKeptCommand(program: Command): void {
  withClusterFlags(
    program.command("kept").description("list the objects that outlived their work because they hold data"),
  )
    .addOption(flag("--node <name>", "only this node's").argParser(nonEmpty))
    .addOption(scopeFlag("only this namespace's"))
    .addOption(outputFlag())
    .action(async (flags: ConnectionFlags & KeptOptions) => {
      const { printKept } = await import("./kept.ts");
      await inCluster(flags, (client) => printKept(client, flags));
    });
}
