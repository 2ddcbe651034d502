import { type Command, InvalidArgumentError } from "commander";
import type { ObjectName } from "../../api/object.ts";
import { parseQuantity } from "../../api/quantity.ts";
import { type ConnectionFlags, inCluster, withClusterFlags } from "../connection-flags.ts";
import { flag, nodeName, outputFlag, parsedBy, qualifiedName, scopeFlag, timeoutFlag } from "../flags.ts";
import type { MoveFlags } from "./move.ts";
import type { RekeyFlags } from "./rekey.ts";

const objectName = "[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?";

function claimName(text: string): Required<ObjectName> {
  const [, namespace, name] = new RegExp(`^([a-z0-9-]{1,63})/(${objectName})$`).exec(text) ?? [];
  if (namespace && name) return { namespace, name };
  throw new Error(`${JSON.stringify(text)} is not a claim as NAMESPACE/NAME, or its name with --namespace`);
}

function groupName(text: string): string {
  if (new RegExp(`^${objectName}$`).test(text)) return text;
  throw new InvalidArgumentError("It must be an LVMVolumeGroup's name.");
}

function rate(text: string): string {
  if (parseQuantity(text) < 65_536n) throw new RangeError("It must be at least 64Ki; without it there is no limit.");
  return text;
}

function addRekeyCommand(volume: Command): void {
  withClusterFlags(volume.command("rekey").description("change the passphrase of an encrypted claim, mounted or not"))
    .argument("<claim>", "the claim as NAMESPACE/NAME; all that share its Secret are changed with it")
    .addOption(scopeFlag("the claim's, if it is named without one"))
    .addOption(
      flag(
        "--new-key-file <file>",
        "holds the new passphrase, or - for standard input (default: the one in the Secret)",
      ),
    )
    .addOption(flag("--dry-run", "show the volumes, and what old snapshots and backups need, and change nothing"))
    .addOption(flag("--yes", "do not ask before changing other claims too"))
    .addOption(timeoutFlag("give up on a node that has not answered after this long", "2m"))
    .addOption(outputFlag())
    .action(async (given: string, flags: ConnectionFlags & RekeyFlags & { namespace?: string }) => {
      const claim = claimName(qualifiedName(given, flags.namespace));
      const { rekey } = await import("./rekey.ts");
      await inCluster(flags, (client) => rekey(client, claim, flags));
    });
}

export function addVolumeCommand(program: Command): void {
  const volume = program.command("volume").description("work with the volumes of claims");
  withClusterFlags(volume.command("move").description("move a claim, or all claims of a node, to other nodes"))
    .argument("[claim]", "the claim as NAMESPACE/NAME; its pods' other local claims go with it")
    .addOption(scopeFlag("the claim's, if it is named without one").conflicts("from"))
    .addOption(flag("--from <node>", "move every claim of this node, a few at a time").argParser(nodeName))
    .addOption(
      flag("--to <node>", "the node to move to (default: one with room that suits the pods)").argParser(nodeName),
    )
    .addOption(flag("--to-group <name>", "the LVMVolumeGroup to move to").argParser(groupName).conflicts("from"))
    .addOption(
      flag("--bandwidth-limit <bytes>", "bytes a second for each move, such as 200Mi").argParser(parsedBy(rate)),
    )
    .addOption(flag("--dry-run", "show the target, the bytes, the pods and the snapshots, and change nothing"))
    .addOption(flag("--cancel", "delete its unfinished moves").conflicts(["to", "toGroup", "bandwidthLimit"]))
    .addOption(flag("--wait", "show progress until the claims have moved"))
    .addOption(timeoutFlag("stop waiting after this long"))
    .addOption(outputFlag())
    .action(async (given: string | undefined, flags: ConnectionFlags & MoveFlags & { namespace?: string }) => {
      const claim = given === undefined ? undefined : claimName(qualifiedName(given, flags.namespace));
      if ((claim === undefined) === (flags.from === undefined))
        throw new Error("name either a claim, as NAMESPACE/NAME, or a node with --from");
      if (flags.from !== undefined && flags.from === flags.to) throw new Error("--from and --to name the same node");
      const { cancelMoves, moveVolumes } = await import("./move.ts");
      await inCluster(flags, (client) => (flags.cancel ? cancelMoves : moveVolumes)(client, claim, flags));
    });
  addRekeyCommand(volume);
}
