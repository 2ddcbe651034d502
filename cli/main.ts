#!/usr/bin/env node
// The `nodeward` command. Each folder has a command.ts, whose subcommands program.ts gathers. The other files beside
// this one are what they share: flags, the way to the cluster and the hub (connection.ts), and output.

import { basename } from "node:path";
import { printable } from "../api/printable.ts";
import { createProgram } from "./program.ts";

// kubectl runs its plugin, and the plugin's completion, by these names.
const calledAs = basename(process.argv[1] ?? "");
const program = createProgram(calledAs === "kubectl-nodeward" ? "kubectl nodeward" : "nodeward");
const [first, ...rest] = [
  ...(calledAs === "kubectl_complete-nodeward" ? ["__complete"] : []),
  ...process.argv.slice(2),
];

async function complete(): Promise<void> {
  const { answer, answerBash } = await import("./completion/answer.ts");
  const lines = await (first === "__complete" ? answer : answerBash)(program, rest);
  // A request that has had no answer would keep the process, and the prompt, waiting.
  process.stdout.write(`${lines.join("\n")}\n`, () => process.exit());
}

try {
  await (first === "__complete" || first === "__complete_bash" ? complete() : program.parseAsync());
} catch (error) {
  // It may quote an object, or the API server.
  const message = error instanceof Error ? error.message : String(error);
  console.error(`nodeward: ${message.replace(/[^\n\t]+/g, printable)}`);
  process.exitCode = 1;
}
