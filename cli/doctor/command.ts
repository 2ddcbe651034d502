import type { Command } from "commander";
import { type ConnectionFlags, connect, withConnectionFlags } from "../connection-flags.ts";
import { outputFlag } from "../flags.ts";
import type { OutputFlags } from "../output.ts";

export function addDoctorCommand(program: Command): void {
  withConnectionFlags(program.command("doctor"))
    .description("check the installation, and say how to mend it")
    .addOption(outputFlag())
    .action(async (flags: ConnectionFlags & OutputFlags) => {
      const { runDoctor } = await import("./doctor.ts");
      process.exitCode = await runDoctor(await connect(flags), flags.output);
    });
}
