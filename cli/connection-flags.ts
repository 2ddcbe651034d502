import type { Command } from "commander";
import { flag, nonEmpty } from "./flags.ts";

export interface ConnectionFlags {
  kubeconfig?: string;
  context?: string;
  hubAddress?: string;
  hubCaFile?: string;
  tokenFile?: string;
  dir?: string;
}

/** The flags of every command that talks to a cluster or its hub. `connection.ts` resolves them. */
export function withConnectionFlags(command: Command): Command {
  const options = [
    flag("--kubeconfig <file>", "how to reach the API server (default: KUBECONFIG, or ~/.kube/config)"),
    flag("--context <name>", "the kubeconfig's context (default: its current one)"),
    flag("--hub-address <host:port>", "where the hub serves"),
    flag("--hub-ca-file <file>", "the CA of the hub's certificate, in PEM"),
    flag("--token-file <file>", "an API token to show the hub (default: the kubeconfig's)"),
    flag("--dir <dir>", "take all of these from a sandbox (default: ./.sandbox, if none of them is given)"),
  ];
  for (const option of options) command.addOption(option.argParser(nonEmpty));
  return command;
}
