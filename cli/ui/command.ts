import type { Command } from "commander";
import { connect, withConnectionFlags } from "../connection-flags.ts";
import { flag, integerBetween } from "../flags.ts";
import type { UiFlags } from "./ui.ts";

export function addUiCommand(program: Command): void {
  withConnectionFlags(program.command("ui").description("show the fleet in a browser, with your own rights"))
    .addOption(flag("--port <number>", "on 127.0.0.1 (default: a free one)").argParser(integerBetween(1, 65_535)))
    .addOption(flag("--read-only", "offer no actions"))
    .addOption(flag("--no-open", "only print the address, also on a terminal"))
    .action(async (flags: UiFlags) => (await import("./ui.ts")).runUi(await connect(flags), flags));
}
