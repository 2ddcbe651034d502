import { type Command, InvalidArgumentError, Option } from "commander";
import { parseQuantity } from "../../api/quantity.ts";
import { type ConnectionFlags, inCluster, withClusterFlags } from "../connection-flags.ts";
import { flag, nodeName, nonEmpty, outputFlag, parsedBy, timeoutFlag } from "../flags.ts";
import type { RestoreFlags } from "./restore-plan.ts";

function objectName(text: string): string {
  if (/^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/.test(text)) return text;
  throw new InvalidArgumentError("It must be an object's name: lower-case letters, digits, dashes and dots.");
}

/** All are of one namespace, which is undefined if neither they nor `-n` name it. */
function namesIn(given: readonly string[], usual: string | undefined): { namespace?: string; names: string[] } {
  const parts = given.map((text) => {
    const [, namespace, name] = /^(?:([a-z0-9][a-z0-9-]*)\/)?([a-z0-9][a-z0-9.-]*)$/.exec(text) ?? [];
    if (!name) throw new Error(`${JSON.stringify(text)} is not NAMESPACE/NAME, or a name`);
    return { namespace, name };
  });
  const [namespace, other] = new Set([usual, ...parts.map((each) => each.namespace)].filter(Boolean));
  if (other) throw new Error(`one command restores in one namespace, not in ${namespace} and ${other}`);
  return { namespace, names: [...new Set(parts.map(({ name }) => name))] };
}

function checkFlags(names: readonly string[], { volume, undo, discard, claim }: RestoreFlags): void {
  if (volume && !undo && !discard) throw new Error("--volume needs --undo or --discard");
  if (names.length > 1 && (claim || volume)) throw new Error("--claim and --volume take only one name");
}

const ofBackups = ["claim", "latest", "storageClass", "size", "node", "salvage"];

/** No variable stands for those that say what is restored or destroyed. */
export function addRestoreCommand(backup: Command): void {
  withClusterFlags(backup.command("restore").description("restore backups into new claims, or into claims that exist"))
    .argument("<name...>", "VolumeBackups as NAMESPACE/NAME; claims with --latest, --cancel, --undo or --discard")
    .option("-n, --namespace <name>", "their namespace (default: the one that has the first)", objectName)
    .option("--latest", "take the last good backup of each claim that is named")
    .option("--claim <name>", "the claim to restore into (default: the one that was backed up)", objectName)
    .option("--storage-class <name>", "of a new claim (default: the one that it had)", objectName)
    .option("--size <quantity>", "of a new claim (default: the one that it had)", parsedBy(parseQuantity))
    .option("--node <name>", "restore on this node (default: one that has the room, and suits the pod)", nodeName)
    .option("--salvage", "restore what can be read of a damaged backup")
    .addOption(
      new Option("--cancel", "end a restore into these claims, which keep their volumes").conflicts([
        ...ofBackups,
        "undo",
        "discard",
      ]),
    )
    .addOption(
      new Option("--undo", "give these claims the volumes back that a restore replaced").conflicts([
        ...ofBackups,
        "discard",
      ]),
    )
    .addOption(
      new Option("--discard", "destroy the volumes that restores have replaced for these claims").conflicts(ofBackups),
    )
    .option("--volume <name>", "with --undo or --discard, only this LVMLogicalVolume", nonEmpty)
    .addOption(flag("--dry-run", "show what would be done, and change nothing"))
    .addOption(outputFlag("the plan, for programs"))
    .addOption(flag("--yes", "do not ask"))
    .addOption(flag("--wait", "show progress until the claims have their data"))
    .addOption(timeoutFlag("stop waiting after this long"))
    .action(async (given: string[], flags: ConnectionFlags & RestoreFlags & { namespace?: string }) => {
      const { namespace, names } = namesIn(given, flags.namespace);
      checkFlags(names, flags);
      const { cancel, discard, namespaceOf, restore } = await import("./restore.ts");
      const run = (flags.cancel && cancel) || (flags.discard && discard) || restore;
      await inCluster(flags, async (client) =>
        run(client, namespace ?? (await namespaceOf(client, names, flags)), names, flags),
      );
    });
}
