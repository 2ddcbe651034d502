/**
 * `nodeward migrate`: takes another LVM driver's groups, volumes and claims over in place. survey.ts reads the cluster,
 * plan.ts decides, and steps.ts follows the plan, with handover.ts for the moment at which a claim changes drivers.
 */
import { type Command, Option } from "commander";
import { type ConnectionFlags, connect, withConnectionFlags } from "../connection-flags.ts";
import { flag, nonEmpty, outputFlag, qualifiedName, scopeFlag, timeoutFlag } from "../flags.ts";
import { agrees, interruption } from "../terminal.ts";
import type { MigrateOptions } from "./migrate.ts";

export function addMigrateCommand(program: Command): void {
  withConnectionFlags(program.command("migrate").description("take over another LVM driver's claims, without copying"))
    .argument("[claim...]", "only these, as NAMESPACE/NAME")
    .addOption(scopeFlag("the namespace of the claims that are named without one"))
    .requiredOption("--from <driver>", "topolvm.io, local.csi.openebs.io or local.csi.storage.deckhouse.io", nonEmpty)
    .addOption(new Option("--undo", "give the claims back to that driver").conflicts("finish"))
    .option("--finish", "make that driver forget the claims that have come over; there is no undo after it")
    .option("--no-evict", "leave the claims that a pod has")
    .addOption(flag("--dry-run", "only show the plan"))
    .addOption(outputFlag("the plan, for programs"))
    .addOption(flag("--yes", "do not ask"))
    .addOption(timeoutFlag("how long to wait for a budget, for a pod to stop, and for it to be ready", "10m"))
    .action(async (given: string[], flags: ConnectionFlags & MigrateOptions & { namespace?: string }) => {
      if (flags.namespace && given.length === 0) throw new Error("with --namespace, name the claims");
      const claims = given.map((each) => qualifiedName(each, flags.namespace));
      const [{ migrate }, { troubleExitCode }] = await Promise.all([import("./migrate.ts"), import("../output.ts")]);
      const terminal = { print: console.log, agrees, interruption };
      if (!(await migrate(await connect(flags), claims, flags, terminal))) process.exitCode = troubleExitCode;
    });
}
