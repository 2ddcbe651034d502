import type { Command, Option } from "commander";
import { parseDuration } from "../../api/duration.ts";
import { commandRequestor } from "../../api/maintenance.ts";
import { type ConnectionFlags, connect, withConnectionFlags } from "../connection-flags.ts";
import {
  dryRunFlag,
  flag,
  integerBetween,
  namespaceFlag,
  nonEmpty,
  outputFlag,
  parsedBy,
  scopeFlag,
  timeoutFlag,
} from "../flags.ts";
import type { OutputFlags } from "../output.ts";
import type { CalendarFlags } from "./calendar.ts";
import type { FinishFlags, SpecFlags, StartFlags } from "./maintenance.ts";
import type { ListFlags } from "./overview.ts";
import type { RebootFlags } from "./reboot.ts";

export function limitFlag(): Option {
  return flag("--limit <number>", "for how many nodes to work out the order")
    .argParser(integerBetween(1, 5000))
    .default(100);
}

function withDrainFlags(command: Command): Command {
  const collect = (value: string, earlier: string[] = []): string[] => [...earlier, nonEmpty(value)];
  return command
    .addOption(flag("--urgent", "pass the policies' windows, freezes and holds, but no budget"))
    .addOption(flag("--force", "also evict pods that no controller will make again"))
    .addOption(flag("--delete-emptydir-data", "also evict pods with an emptyDir volume, whose data is lost"))
    .addOption(flag("--pod-selector <selector>", "evict only these pods"))
    .addOption(
      flag("--resource <regex>", "evict only pods that request such a resource; repeatable").argParser(collect),
    )
    .addOption(flag("--wait-for-pods <selector>", "let these pods finish before the drain"));
}

function withSpecFlags(command: Command): Command {
  return withDrainFlags(command)
    .addOption(flag("--requestor <id>", "who asks").default(commandRequestor))
    .addOption(flag("--no-drain", "evict nothing"));
}

function withRequestFlags(command: Command, until: string): Command {
  return withWaitFlags(command, until)
    .addOption(flag("--reason <text>", "why, for the record").argParser(parsedBy(shortText)))
    .addOption(dryRunFlag("only show the plan"))
    .addOption(outputFlag("the request, or the plan of a dry run, for programs"));
}

function shortText(text: string): string {
  if (text.length > 256) throw new RangeError("It must be at most 256 characters long.");
  return nonEmpty(text);
}

function duration(text: string): string {
  if (parseDuration(text) === 0)
    throw new RangeError("It must be longer than 0; without it the request never expires.");
  return text;
}

function withWaitFlags(command: Command, until: string): Command {
  return command
    .addOption(flag("--wait", `show progress until ${until}`))
    .addOption(timeoutFlag("stop waiting after this long"));
}

export function addMaintenanceCommands(program: Command): void {
  const maintenance = program.command("maintenance").description("take a node out of service, and give it back");
  const subcommand = (name: string, description: string): Command =>
    withConnectionFlags(maintenance.command(name).description(description));

  withSpecFlags(subcommand("plan <node>", "show what would be evicted, what is pinned and what would block"))
    .addOption(outputFlag())
    .action(async (node: string, flags: ConnectionFlags & SpecFlags & OutputFlags) => {
      const { printPlan } = await import("./overview.ts");
      await printPlan(await connect(flags), node, flags);
    });
  withRequestFlags(
    withSpecFlags(subcommand("start <node>", "ask for a node to be cordoned and drained")),
    "it is Ready",
  )
    .addOption(namespaceFlag("where to make the request").default("nodeward-system"))
    .addOption(
      flag("--expire-after <duration>", "end the request by itself this long after it is Ready")
        .argParser(parsedBy(duration))
        .conflicts("expiry"),
    )
    .addOption(flag("--no-expiry", "keep the request until it is finished, however long that takes (the default)"))
    .action(async (node: string, flags: ConnectionFlags & StartFlags) => {
      if (flags.dryRun) return (await import("./overview.ts")).printPlan(await connect(flags), node, flags);
      const { startMaintenance } = await import("./maintenance.ts");
      await startMaintenance(await connect(flags), node, flags);
    });
  withRequestFlags(
    withDrainFlags(subcommand("reboot <node>", "drain a node, reboot it and give it back")),
    "it is back",
  ).action(async (node: string, flags: ConnectionFlags & RebootFlags) => {
    const { rebootNode } = await import("./reboot.ts");
    await rebootNode(await connect(flags), node, flags);
  });
  subcommand("calendar", "show the coming windows, and the order in which the queued nodes will go")
    .addOption(flag("--days <number>", "how far ahead to show windows").argParser(integerBetween(1, 366)).default(14))
    .addOption(limitFlag())
    .addOption(outputFlag())
    .action(async (flags: ConnectionFlags & CalendarFlags) => {
      const { printCalendar } = await import("./calendar.ts");
      await printCalendar(await connect(flags), flags);
    });
  withWaitFlags(subcommand("finish <node>", "give a node back"), "the node is back, also while it is unhealthy")
    .addOption(flag("--requestor <id>", "whose request to finish, if the node has several"))
    .addOption(flag("--force", "although the node is unhealthy or its maintenance failed"))
    .addOption(scopeFlag("the request's (default: any)"))
    .addOption(dryRunFlag())
    .addOption(outputFlag())
    .action(async (node: string, flags: ConnectionFlags & FinishFlags) => {
      const { finishMaintenance } = await import("./maintenance.ts");
      await finishMaintenance(await connect(flags), node, flags);
    });
  subcommand("list", "show the requests, and what each waits for")
    .addOption(flag("--node <name>", "only this node").argParser(nonEmpty))
    .addOption(scopeFlag("only this namespace's"))
    .addOption(outputFlag())
    .action(async (flags: ConnectionFlags & ListFlags) => {
      const { printMaintenances } = await import("./overview.ts");
      await printMaintenances(await connect(flags), flags);
    });
}
