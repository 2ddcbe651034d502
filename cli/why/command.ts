import type { Command } from "commander";
import { type ConnectionFlags, connect, withConnectionFlags } from "../connection-flags.ts";
import { flag, namespaceFlag, outputFlag } from "../flags.ts";
import { parseTarget, whyKinds } from "./target.ts";
import type { WhyOptions } from "./why.ts";

export function addWhyCommand(program: Command): void {
  withConnectionFlags(program.command("why"))
    .description("follow an object's trouble to its cause")
    .argument("<kind/name>", `or kind/namespace/name, or only the kind: ${whyKinds.join(", ")}`)
    .argument("[name]", "after a kind alone, as for kubectl; a maintenance also goes by its node")
    .addOption(namespaceFlag("the object's (default: the one that has the name)"))
    .addOption(outputFlag())
    .addOption(flag("--check", "exit with 2 if the chain holds an error"))
    .action(
      async (
        object: string,
        name: string | undefined,
        flags: ConnectionFlags & WhyOptions & { namespace?: string },
      ) => {
        if (name !== undefined && object.includes("/"))
          throw new Error("give one object, as KIND/NAME or as KIND NAME");
        const target = parseTarget(name === undefined ? object : `${object}/${name}`, flags.namespace);
        const { printWhy } = await import("./why.ts");
        process.exitCode = await printWhy(await connect(flags), target, flags);
      },
    );
}
