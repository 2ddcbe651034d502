/**
 * `nodeward completion`. The scripts of `scripts.ts` know nothing of the commands: at each Tab they run `answer.ts`,
 * as kubectl does for its plugin. `line.ts` finds what the word is for, `choices.ts` what may stand there, and
 * `names.ts` asks the cluster.
 */

import { Argument, type Command } from "commander";
import { scripts } from "./scripts.ts";

export function addCompletionCommand(program: Command): void {
  program
    .command("completion")
    .description("print the script that makes a shell complete commands, flags and objects' names")
    .addArgument(new Argument("<shell>").choices(Object.keys(scripts)))
    .addHelpText(
      "after",
      `
Add the line for your shell to its start-up file:
  ~/.bashrc                    source <(nodeward completion bash)
  ~/.zshrc, after compinit     source <(nodeward completion zsh)
  ~/.config/fish/config.fish   nodeward completion fish | source`,
    )
    .action((shell: keyof typeof scripts) => console.log(scripts[shell]));
}
