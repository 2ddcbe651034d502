/** `nodeward rollout`. The commands are declared here. `status.ts` shows and awaits a rollout, `steer.ts` changes one, and `plan.ts` forecasts one. */

import type { Command } from "commander";
import type { KubeClient } from "../../kube/client.ts";
import { type ConnectionFlags, connect, inCluster, withClusterFlags } from "../connection-flags.ts";
import { dryRunFlag, filenameFlag, flag, integerBetween, nonEmpty, outputFlag, timeoutFlag } from "../flags.ts";
import { limitFlag } from "../maintenance/command.ts";
import type { OutputFlags } from "../output.ts";
import type { PlanFlags } from "./plan.ts";
import type { PromoteOptions, Steering, UndoOptions } from "./steer.ts";

async function steer(
  flags: ConnectionFlags & OutputFlags,
  action: (client: KubeClient, steering: typeof import("./steer.ts")) => Promise<Steering>,
): Promise<void> {
  const [steering, { printResult }] = await Promise.all([import("./steer.ts"), import("../output.ts")]);
  await inCluster(flags, async (client) =>
    printResult(flags, await action(client, steering), steering.describeSteering),
  );
}

export function addRolloutCommands(program: Command): void {
  const rollout = program.command("rollout").description("follow and steer NodeRollouts");
  const subcommand = (name: string, description: string): Command =>
    withClusterFlags(rollout.command(name).description(description));

  subcommand("status [name]", "show a rollout's nodes and revisions, or list all rollouts")
    .addOption(flag("--wait", "show progress until it is rolled out, and fail if it cannot go on"))
    .addOption(timeoutFlag("wait, but no longer than this"))
    .addOption(outputFlag().conflicts(["wait", "timeout"]))
    .action(
      async (name: string | undefined, flags: ConnectionFlags & OutputFlags & { wait?: boolean; timeout?: number }) => {
        const { awaitRollout, printRollout, printRollouts } = await import("./status.ts");
        const waits = flags.wait === true || flags.timeout !== undefined;
        if (name === undefined && waits) throw new Error("name the rollout to wait for");
        await inCluster(flags, (client) => {
          if (name === undefined) return printRollouts(client, flags);
          return waits ? awaitRollout(client, name, flags) : printRollout(client, name, flags);
        });
      },
    );
  subcommand("plan", "show the order of the nodes and what would change on them, and apply nothing")
    .addOption(
      filenameFlag("its NodeRollouts are planned, with any MaintenancePolicies beside them").makeOptionMandatory(),
    )
    .addOption(
      flag("--hub-namespace <name>", "the hub's namespace (default: where it is installed)").argParser(nonEmpty),
    )
    .addOption(limitFlag())
    .addOption(outputFlag())
    .action(async (flags: ConnectionFlags & PlanFlags) => {
      const { printRolloutPlans } = await import("./plan.ts");
      await printRolloutPlans(await connect(flags), flags);
    });
  subcommand("promote <name>", "end the pause of a canary step")
    .addOption(flag("--full", "skip all the remaining steps"))
    .addOption(dryRunFlag())
    .addOption(outputFlag())
    .addOption(flag("--wait", "then show progress until it is rolled out").conflicts("dryRun"))
    .action(async (name: string, flags: ConnectionFlags & OutputFlags & PromoteOptions & { wait?: boolean }) => {
      await steer(flags, (client, { promote }) => promote(client, name, flags));
      if (!flags.wait) return;
      const { awaitRollout } = await import("./status.ts");
      await inCluster(flags, (client) => awaitRollout(client, name, flags));
    });
  const pausing = (paused: boolean) => (name: string, flags: ConnectionFlags & OutputFlags & { dryRun?: boolean }) =>
    steer(flags, (client, { setPaused }) => setPaused(client, name, paused, flags.dryRun));
  subcommand("pause <name>", "let the nodes in flight finish, and begin no other")
    .addOption(dryRunFlag())
    .addOption(outputFlag())
    .action(pausing(true));
  subcommand("resume <name>", "go on after a pause or a restore, or try an undone template again")
    .addOption(dryRunFlag())
    .addOption(outputFlag())
    .action(pausing(false));
  subcommand("undo <name>", "roll out an earlier template")
    .addOption(
      flag("--to-revision <number>", "which one (default: the one before)").argParser(
        integerBetween(1, Number.MAX_SAFE_INTEGER),
      ),
    )
    .addOption(flag("--delete-data", "also if that template lacks objects that hold data, which are then deleted"))
    .addOption(dryRunFlag())
    .addOption(outputFlag())
    .action((name: string, flags: ConnectionFlags & OutputFlags & UndoOptions) =>
      steer(flags, (client, { undo }) => undo(client, name, flags)),
    );
}
