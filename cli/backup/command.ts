// `nodeward backup`. Each subcommand writes or reads the backup kinds, and the hub does the work. Only `init` reaches the
// bucket itself, to check it before anything is written.

import type { Command, Option } from "commander";
import { type ConnectionFlags, connect, inCluster, withClusterFlags } from "../connection-flags.ts";
import { flag, namespaceFlag, nonEmpty, outputFlag, timeoutFlag } from "../flags.ts";
import type { InitFlags } from "./init.ts";
import type { ListFlags } from "./list.ts";
import type { NowFlags } from "./now.ts";
import { addRestoreCommand } from "./restore-command.ts";
import type { VerifyFlags } from "./verify.ts";

function text(flags: string, description: string): Option {
  return flag(flags, description).argParser(nonEmpty);
}

function addInitCommand(backup: Command): void {
  withClusterFlags(backup.command("init <store>"))
    .description("check a bucket, and make a key, its Secret and a BackupStore")
    .addHelpText("after", "\nThe bucket's credentials are read from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    .addOption(text("--endpoint <url>", "the S3 server").makeOptionMandatory())
    .addOption(text("--bucket <name>", "the bucket, which must exist").makeOptionMandatory())
    .addOption(text("--prefix <path>", "the folder in it that holds everything"))
    .addOption(text("--region <name>", "the bucket's region (default: us-east-1)"))
    .addOption(text("--ca-file <file>", "the authority of the server's certificate, in PEM"))
    .addOption(text("--key-file <file>", "take the key from this file, or save it there if there is no such file"))
    .addOption(text("--secret-name <name>", "the Secret to write (default: the store's name)"))
    .addOption(text("--hub-namespace <name>", "the hub's namespace (default: where it is installed)"))
    .addOption(flag("--read-only", "only list and restore, as in a second cluster"))
    .addOption(flag("--no-check", "leave the check to the hub, for a server that this machine cannot reach"))
    .addOption(flag("--dry-run", "check, and write nothing"))
    .addOption(flag("--wait", "wait until the hub has opened and listed the store").default(true))
    .addOption(flag("--no-wait", "do not"))
    .addOption(timeoutFlag("stop waiting after this long", "2m"))
    .addOption(outputFlag())
    .action(async (name: string, flags: ConnectionFlags & InitFlags) => {
      const [{ initStore }, connection] = await Promise.all([import("./init.ts"), connect(flags)]);
      const namespace = await connection.hubNamespace();
      await inCluster(flags, (client) => initStore(client, { name, namespace }, flags));
    });
}

export function addBackupCommands(program: Command): void {
  const backup = program.command("backup").description("back claims up to S3, and restore them");
  addInitCommand(backup);
  withClusterFlags(backup.command("now <claim...>"))
    .description("back up claims; those on one node are cut at one instant")
    .addOption(namespaceFlag("the claims' (default: the one that has the first)"))
    .addOption(text("--store <name>", "the BackupStore (default: the only one, or that of the namespace's policies)"))
    .addOption(text("--name <name>", "the VolumeBackup's name; with several claims, how each name begins"))
    .addOption(flag("--dry-run", "say what would be made"))
    .addOption(flag("--wait", "show progress until they have ended"))
    .addOption(timeoutFlag("stop waiting after this long"))
    .addOption(outputFlag())
    .action(async (claims: string[], flags: ConnectionFlags & NowFlags) => {
      const { backUpNow } = await import("./now.ts");
      await inCluster(flags, (client) => backUpNow(client, claims, flags));
    });
  withClusterFlags(backup.command("list [claim]"))
    .description("list the backups of each claim, the newest first")
    .addOption(namespaceFlag("only this namespace's"))
    .addOption(text("--store <name>", "only this BackupStore's"))
    .addOption(flag("--refresh", "first have the hub list the stores again, for what another cluster has added"))
    .addOption(timeoutFlag("how long --refresh may take", "2m"))
    .addOption(outputFlag())
    .action(async (claim: string | undefined, flags: ConnectionFlags & ListFlags) => {
      const { listBackups } = await import("./list.ts");
      await inCluster(flags, (client) => listBackups(client, claim, flags));
    });
  addRestoreCommand(backup);
  withClusterFlags(backup.command("verify [backup...]"))
    .description("have the hub read backups back, by default all; exit with 2 if one is damaged or missing")
    .addOption(namespaceFlag("only this namespace's"))
    .addOption(text("--store <name>", "only this BackupStore's"))
    .addOption(text("--claim <name>", "only this claim's"))
    .addOption(flag("--dry-run", "say which repositories would be read"))
    .addOption(flag("--wait", "show progress, and then the verdicts").default(true))
    .addOption(flag("--no-wait", "only ask for the check"))
    .addOption(timeoutFlag("stop waiting after this long"))
    .addOption(outputFlag())
    .action(async (names: string[], flags: ConnectionFlags & VerifyFlags) => {
      const { verifyBackups } = await import("./verify.ts");
      await inCluster(flags, async (client) => void (process.exitCode = await verifyBackups(client, names, flags)));
    });
}
