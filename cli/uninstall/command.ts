import { type Command, InvalidArgumentError } from "commander";
import { type BorrowedApi, borrowedApis } from "../../api/borrowed-apis.ts";
import { type ConnectionFlags, inCluster, withClusterFlags } from "../connection-flags.ts";
import { flag, namespaceFlag, outputFlag, timeoutFlag } from "../flags.ts";
import type { UninstallOptions } from "./uninstall.ts";

function apiList(text: string): BorrowedApi[] {
  const names = text === "none" ? [] : text.split(",");
  if (names.every((name): name is BorrowedApi => Object.hasOwn(borrowedApis, name))) return names;
  throw new InvalidArgumentError(`It must be none, or some of ${Object.keys(borrowedApis).join(",")}.`);
}

export function addUninstallCommand(program: Command): void {
  withClusterFlags(program.command("uninstall").description("remove Nodeward and its finalizers; all data stays"))
    .addOption(
      flag("--delete-crds", "also delete the CRDs, and with them every spec; volumes and applied objects stay"),
    )
    .addOption(namespaceFlag("Nodeward's namespace (default: the chart's)"))
    .addOption(
      flag("--apis <names>", "the borrowed APIs whose controllers were Nodeward's (default: the chart's)").argParser(
        apiList,
      ),
    )
    .addOption(flag("--dry-run", "only show what would be done"))
    .addOption(flag("--yes", "do not ask"))
    .addOption(timeoutFlag("how long to wait at each step", "1m"))
    .addOption(outputFlag("the plan, for programs"))
    .action(async (flags: ConnectionFlags & UninstallOptions) => {
      const { uninstall } = await import("./uninstall.ts");
      await inCluster(flags, (client) => uninstall(client, flags));
    });
}
