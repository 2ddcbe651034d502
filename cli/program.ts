import { Command } from "commander";
import { version } from "../api/version.ts";
import { addAgentCommand } from "./agent-command.ts";
import { addBackupCommands } from "./backup/command.ts";
import { addCompletionCommand } from "./completion/command.ts";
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
import { addUiCommand } from "./ui/command.ts";
import { addUninstallCommand } from "./uninstall/command.ts";
import { addVolumeCommand } from "./volume/command.ts";
import { addWhyCommand } from "./why/command.ts";

/** The tree of commands. They import their code when they run, so that each process holds only what it uses. */
export function createProgram(name = "nodeward"): Command {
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
  addUiCommand(program);
  addWhyCommand(program);
  addDoctorCommand(program);
  addMaintenanceCommands(program);
  addRetireCommand(program);
  addRolloutCommands(program);
  addUninstallCommand(program);
  addCompletionCommand(program);
  return program;
}
