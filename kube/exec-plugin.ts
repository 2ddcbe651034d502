import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { messageOf } from "./log.ts";

/** A kubeconfig user's `exec`. */
export interface ExecPlugin {
  apiVersion?: string;
  command: string;
  args?: string[] | null;
  env?: { name: string; value: string }[] | null;
  installHint?: string;
  interactiveMode?: "Never" | "IfAvailable" | "Always";
  provideClusterInfo?: boolean;
}

export interface ExecStatus {
  token?: string;
  clientCertificateData?: string;
  clientKeyData?: string;
}

/** Nothing of the output is quoted, since it may hold a credential. */
function statusIn(output: string): ExecStatus | undefined {
  try {
    const { status } = JSON.parse(output) as { status: ExecStatus };
    return status.token || (status.clientCertificateData && status.clientKeyData) ? status : undefined;
  } catch {
    return undefined;
  }
}

/** client-node would run it without KUBERNETES_EXEC_INFO, and hide the prompt of a plugin that waits for a login. */
export async function runExecPlugin(plugin: ExecPlugin, cluster: object | undefined): Promise<ExecStatus> {
  const name = `the kubeconfig's credential plugin ${plugin.command}`;
  const interactive = plugin.interactiveMode !== "Never" && process.stdin.isTTY === true;
  if (plugin.interactiveMode === "Always" && !interactive) throw new Error(`${name} needs a terminal`);
  const own = Object.fromEntries((plugin.env ?? []).map((variable) => [variable.name, variable.value]));
  const request = { apiVersion: plugin.apiVersion, kind: "ExecCredential", spec: { interactive, cluster } };
  const child = spawn(plugin.command, plugin.args ?? [], {
    env: { ...process.env, ...own, KUBERNETES_EXEC_INFO: JSON.stringify(request) },
    stdio: [interactive ? "inherit" : "ignore", "pipe", "inherit"],
  });
  const [output, [code, signal]] = await Promise.all([text(child.stdout), once(child, "close")]).catch((cause) => {
    throw new Error(`${name} cannot be run: ${messageOf(cause)}. ${plugin.installHint ?? ""}`.trim(), { cause });
  });
  if (code !== 0) throw new Error(`${name} failed with ${signal ?? `exit code ${code}`}`);
  const status = statusIn(output);
  if (!status) throw new Error(`${name} printed no ExecCredential with a token or a certificate`);
  return status;
}
