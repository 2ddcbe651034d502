import type { Command } from "commander";
import { type ConnectionFlags, inCluster, withClusterFlags } from "../connection-flags.ts";
import { flag, nodeName, timeoutFlag } from "../flags.ts";
import type { RetireFlags } from "./forecast.ts";

export function addRetireCommand(program: Command): void {
  withClusterFlags(program.command("retire").description("take a node out of the fleet for good"))
    .argument("<node>", "the node's name", nodeName)
    .addOption(flag("--dry-run", "show what would be lost, and change nothing"))
    .addOption(flag("--yes", "do not ask"))
    .addOption(
      flag("--volume-policy <policy>", "Delete destroys the node's volumes and groups")
        .choices(["Retain", "Delete"])
        .default("Retain"),
    )
    .addOption(flag("--force", "while its agent is disconnected, let the node go without it; this destroys no data"))
    .addOption(
      flag(
        "--release-claims",
        "with --force, also delete its claims and stuck pods, so that they start anew elsewhere",
      ),
    )
    .addOption(flag("--no-drain", "ask for no NodeMaintenance, and evict nothing"))
    .addOption(
      flag("--cancel", "keep the node after all, or enrol a retired one anew").conflicts([
        "force",
        "releaseClaims",
        "dryRun",
        "wait",
      ]),
    )
    .addOption(flag("--wait", "show progress until the node is retired"))
    .addOption(timeoutFlag("stop waiting after this long"))
    .action(async (node: string, flags: ConnectionFlags & RetireFlags) => {
      if (flags.releaseClaims && !flags.force)
        throw new Error("--release-claims is for a dead node, and needs --force");
      if (flags.releaseClaims && flags.volumePolicy === "Delete")
        throw new Error("--release-claims keeps the data on the node, and cannot go with --volume-policy Delete");
      const { cancel, retire } = await import("./retire.ts");
      await inCluster(flags, (client) => (flags.cancel ? cancel(client, node) : retire(client, node, flags)));
    });
}
