import type { Command, Option } from "commander";
import type { KubeClient } from "../kube/client.ts";
import type { Connection, ConnectionFlags } from "./connection.ts";
import { flag, hostAndPort, nonEmpty } from "./flags.ts";

export type { ConnectionFlags };

/** The flags of every command that talks to a cluster or its hub. `connection.ts` resolves them. */
export function withConnectionFlags(command: Command): Command {
  return withOptions(withClusterFlags(command), [
    flag("--hub-namespace <name>", "the hub's namespace (default: where it is installed)"),
    flag("--hub-address <host:port>", "where the hub serves (default: through the API server)").argParser(
      hostAndPort(1),
    ),
    flag("--hub-ca-file <file>", "the CA of the hub's certificate, in PEM (default: the one it publishes)"),
    flag("--token-file <file>", "an API token to show the hub (default: the kubeconfig's credentials)"),
  ]);
}

/** For a command that needs only the API server. */
export function withClusterFlags(command: Command): Command {
  return withOptions(command, [
    flag("--kubeconfig <file>", "how to reach the API server (default: KUBECONFIG, or ~/.kube/config)"),
    flag("--context <name>", "the kubeconfig's context (default: its current one)"),
    flag("--dir <dir>", "use this sandbox (default: ./.sandbox, if no other way to connect is given)"),
  ]);
}

/** Loads the clients only now, so that a command which needs none does not pay for them. */
export async function connect(flags: ConnectionFlags): Promise<Connection> {
  const { resolveConnection } = await import("./connection.ts");
  return resolveConnection(flags, process.env);
}

export async function inCluster(flags: ConnectionFlags, action: (client: KubeClient) => Promise<void>): Promise<void> {
  const [connection, { withClient }] = await Promise.all([connect(flags), import("./client.ts")]);
  await withClient(connection.cluster(), action);
}

function withOptions(command: Command, options: Option[]): Command {
  for (const option of options) command.addOption(option.parseArg ? option : option.argParser(nonEmpty));
  return command;
}
