/**
 * `nodeward orphans`: volumes that are on a node and have lost their objects. Each action has a file of its name, and
 * reads the cluster through `survey.ts`. `adoption-plan.ts` decides the one write that gives a claim its data back.
 */

import type { Command } from "commander";
import { type ConnectionFlags, inCluster, withClusterFlags } from "../connection-flags.ts";
import { dryRunFlag, flag, nonEmpty, outputFlag, scopeFlag, timeoutFlag } from "../flags.ts";
import type { AdoptOptions } from "./adopt.ts";
import type { ListOptions } from "./list.ts";
import type { RemoveOptions } from "./remove.ts";

export function addOrphansCommand(program: Command): void {
  const orphans = program.command("orphans").description("list, adopt and remove volumes that have lost their objects");

  withClusterFlags(orphans.command("list", { isDefault: true }).description("list orphans, and who waits for them"))
    .addOption(flag("--node <name>", "only this node").argParser(nonEmpty))
    .addOption(scopeFlag("only those of this namespace's claims"))
    .addOption(outputFlag())
    .action(async (flags: ConnectionFlags & ListOptions) => {
      const { printOrphans } = await import("./list.ts");
      await inCluster(flags, (client) => printOrphans(client, flags));
    });

  withClusterFlags(orphans.command("adopt").description("bind a claim to the data of an earlier claim of its name"))
    .addOption(timeoutFlag("how long to wait for each claim", "2m"))
    .argument("[claim...]", "a claim as NAMESPACE/NAME, or the UUID of its old volume")
    .option("--all", "every claim that waits for its old data")
    .addOption(scopeFlag("only this namespace's claims, which may then be named without it"))
    .addOption(dryRunFlag())
    .addOption(outputFlag())
    .action(async (names: string[], flags: ConnectionFlags & AdoptOptions) => {
      const { adoptOrphans } = await import("./adopt.ts");
      await inCluster(flags, (client) => adoptOrphans(client, names, flags));
    });

  withClusterFlags(orphans.command("remove").description("destroy an orphan and its data"))
    .addOption(timeoutFlag("how long to wait for the node", "2m"))
    .argument("<uuid>", "the orphan's UUID, as the list shows it", nonEmpty)
    .addOption(flag("--yes", "do not ask"))
    .addOption(dryRunFlag())
    .addOption(outputFlag())
    .action(async (uuid: string, flags: ConnectionFlags & RemoveOptions) => {
      const { removeOrphan } = await import("./remove.ts");
      await inCluster(flags, (client) => removeOrphan(client, uuid, flags));
    });
}
