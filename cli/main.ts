#!/usr/bin/env node
// The `nodeward` command. Each folder adds its subcommands in its command.ts. The files beside this one are what they
// share: flags, the way to the cluster and the hub (connection.ts), and output.

import { basename } from "node:path";
import { Command } from "commander";
import { printable } from "../api/printable.ts";
import { version } from "../api/version.ts";
import { addAgentCommand } from "./agent-command.ts";
import { addBackupCommands } from "./backup/command.ts";
import { addDiskCommand } from "./disk/command.ts";
import { addDoctorCommand } from "./doctor/command.ts";
import { addHubCommand } from "./hub-command.ts";
import { addKeptCommand } from "./kept/command.ts";
import { addMaintenanceCommands } from "./maintenance/command.ts";
import { addMigrateCommand } from "./migrate/command.ts";
import { addOrphansCommand } from "./orphans/command.ts";
import { addRetireCommand } from "./retire/command.ts";
import { addRolloutCommands } from "./rollout/command.ts";
import { addSandboxCommand } from "./sandbox/command.ts";
import { addStatusCommands } from "./status/command.ts";
import { addUninstallCommand } from "./uninstall/command.ts";
import { addVolumeCommand } from "./volume/command.ts";
import { addWhyCommand } from "./why/command.ts";

// kubectl runs a program of this name as its plugin.
const name = basename(process.argv[1] ?? "") === "kubectl-nodeward" ? "kubectl nodeward" : "nodeward";

// Commands import their code when they run, so that each process holds only what it uses.
const program = new Command(name)
  .description("Disks, node-bound workloads and maintenance for bare-metal Kubernetes nodes")
  .version(version);
addHubCommand(program);
addAgentCommand(program);
addDiskCommand(program);
addBackupCommands(program);
addVolumeCommand(program);
addOrphansCommand(program);
addKeptCommand(program);
addMigrateCommand(program);
addSandboxCommand(program);
addStatusCommands(program);
addWhyCommand(program);
addDoctorCommand(program);
addMaintenanceCommands(program);
addRetireCommand(program);
addRolloutCommands(program);
addUninstallCommand(program);

try {
  await program.parseAsync();
} catch (error) {
  // It may quote an object, or the API server.
  const message = error instanceof Error ? error.message : String(error);
  console.error(`nodeward: ${message.replace(/[^\n\t]+/g, printable)}`);
  process.exitCode = 1;
}
