/** `nodeward rollout`. The commands are declared here. `status.ts` shows and awaits a rollout, and `steer.ts` changes one. */

import type { Command } from "commander";
import { type ConnectionFlags, inCluster, withClusterFlags } from "../connection-flags.ts";
import { flag, integerBetween, timeoutFlag } from "../flags.ts";
import type { UndoOptions } from "./steer.ts";

export function addRolloutCommands(program: Command): void {
  const rollout = program.command("rollout").description("follow and steer NodeRollouts");
  const subcommand = (name: string, description: string): Command =>
    withClusterFlags(rollout.command(name).description(description));

  subcommand("status [name]", "show a rollout's nodes and revisions, or list all rollouts")
    .addOption(flag("--wait", "show progress until it is rolled out, and fail if it cannot go on"))
    .addOption(timeoutFlag("wait, but no longer than this"))
    .action(async (name: string | undefined, flags: ConnectionFlags & { wait?: boolean; timeout?: number }) => {
      const { awaitRollout, printRollout, printRollouts } = await import("./status.ts");
      const waits = flags.wait === true || flags.timeout !== undefined;
      if (name === undefined && waits) throw new Error("name the rollout to wait for");
      await inCluster(flags, (client) => {
        if (name === undefined) return printRollouts(client);
        return waits ? awaitRollout(client, name, flags.timeout) : printRollout(client, name);
      });
    });
  const pausing = (paused: boolean) => async (name: string, flags: ConnectionFlags) => {
    const { setPaused } = await import("./steer.ts");
    await inCluster(flags, (client) => setPaused(client, name, paused));
  };
  subcommand("pause <name>", "let the nodes in flight finish, and begin no other").action(pausing(true));
  subcommand("resume <name>", "go on after a pause or a restore").action(pausing(false));
  subcommand("undo <name>", "roll out an earlier template")
    .addOption(
      flag("--to-revision <number>", "which one (default: the one before)").argParser(
        integerBetween(1, Number.MAX_SAFE_INTEGER),
      ),
    )
    .addOption(flag("--delete-data", "also if that template lacks objects that hold data, which are then deleted"))
    .action(async (name: string, flags: ConnectionFlags & UndoOptions) => {
      const { undo } = await import("./steer.ts");
      await inCluster(flags, (client) => undo(client, name, flags));
    });
}
