import type { Command } from "commander";
import { type ConnectionFlags, inCluster, withClusterFlags } from "../connection-flags.ts";
import { flag, nodeName, outputFlag, timeoutFlag } from "../flags.ts";
import type { RetireFlags } from "./forecast.ts";

function checkFlags({ releaseClaims, restoreClaims, force, volumePolicy }: RetireFlags): void {
  if (!releaseClaims && !restoreClaims) return;
  const given = releaseClaims ? "--release-claims" : "--restore-claims";
  if (!force) throw new Error(`${given} is for a dead node, and needs --force`);
  if (volumePolicy !== "Retain")
    throw new Error(`${given} keeps the data on the node, and cannot go with --volume-policy ${volumePolicy}`);
}

export function addRetireCommand(program: Command): void {
  withClusterFlags(program.command("retire").description("take a node out of the fleet for good"))
    .argument("<node>", "the node's name", nodeName)
    .addOption(flag("--dry-run", "show what would be lost, and change nothing"))
    .addOption(flag("--yes", "do not ask"))
    .addOption(
      flag(
        "--volume-policy <policy>",
        "Move first moves its claims to other nodes; Delete destroys its volumes and groups",
      )
        .choices(["Retain", "Move", "Delete"])
        .default("Retain"),
    )
    .addOption(flag("--force", "while its agent is disconnected, let the node go without it; this destroys no data"))
    .addOption(
      flag(
        "--release-claims",
        "with --force, also delete its claims and stuck pods, so that they start anew elsewhere",
      ),
    )
    .addOption(
      flag(
        "--restore-claims",
        "with --force, restore each of its claims on another node from its last backup",
      ).conflicts("releaseClaims"),
    )
    .addOption(flag("--no-drain", "ask for no NodeMaintenance, and evict nothing"))
    .addOption(
      flag("--cancel", "keep the node after all, or enrol a retired one anew").conflicts([
        "force",
        "releaseClaims",
        "restoreClaims",
        "dryRun",
        "wait",
      ]),
    )
    .addOption(flag("--wait", "show progress until the node is retired"))
    .addOption(timeoutFlag("stop waiting after this long"))
    .addOption(outputFlag("the forecast, for programs"))
    .action(async (node: string, flags: ConnectionFlags & RetireFlags) => {
      checkFlags(flags);
      const { cancel, retire } = await import("./retire.ts");
      await inCluster(flags, (client) => (flags.cancel ? cancel(client, node, flags) : retire(client, node, flags)));
    });
}
