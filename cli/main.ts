#!/usr/bin/env node
// The `nodeward` command. Each folder has a command.ts, whose subcommands program.ts gathers. The other files beside
// this one are what they share: flags, the way to the cluster and the hub (connection.ts), and output.

import { basename } from "node:path";
import { printable } from "../api/printable.ts";
import { createProgram } from "./program.ts";

// kubectl runs a program of this name as its plugin.
const name = basename(process.argv[1] ?? "") === "kubectl-nodeward" ? "kubectl nodeward" : "nodeward";

try {
  await createProgram(name).parseAsync();
} catch (error) {
  // It may quote an object, or the API server.
  const message = error instanceof Error ? error.message : String(error);
  console.error(`nodeward: ${message.replace(/[^\n\t]+/g, printable)}`);
  process.exitCode = 1;
}
