/**
 * `nodeward ui`: serves the page of ui/ on loopback, and asks the hub and the API server with the user's own credentials.
 *
 * Begin with `startUi`. `sources.ts` follows the cluster, and a `Model` is one moment of it. `views.ts` makes of that
 * what proto/page.ts declares, and `live.ts` pushes it. `actions.ts` plans as the commands do. `server.ts` lets nothing
 * else in.
 */

import { once } from "node:events";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { shellWord } from "../../api/printable.ts";
import { version } from "../../api/version.ts";
import { KubeClient } from "../../kube/client.ts";
import type { Credentials } from "../../kube/credentials.ts";
import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import type { Session } from "../../proto/page.ts";
import { silentScope } from "../client.ts";
import type { Connection, ConnectionFlags } from "../connection.ts";
import { interruption } from "../terminal.ts";
import { Actions } from "./actions.ts";
import { openBrowser } from "./browser.ts";
import { Pages } from "./live.ts";
import { serve } from "./server.ts";
import { Sources } from "./sources.ts";
import { viewer } from "./views.ts";

export interface UiFlags extends ConnectionFlags {
  port?: number;
  readOnly?: boolean;
  open?: boolean;
}

/** A command is pasted later, into a shell whose directory and present context may be others. */
function flagsOf({ origin }: Credentials, { dir, kubeconfig, context }: ConnectionFlags): Session["flags"] {
  const line = (values: Record<string, string | undefined>): string =>
    Object.entries(values)
      .flatMap(([name, value]) => (value ? `--${name} ${shellWord(value)}` : []))
      .join(" ");
  // No flag can name several files.
  const [file, another] = origin?.files.map((each) => resolve(each)) ?? [];
  const isUsual = another !== undefined || file === join(homedir(), ".kube", "config");
  const kubectl = line({ kubeconfig: isUsual ? undefined : file, context: origin?.context });
  return { kubectl, nodeward: dir && !kubeconfig && !context ? line({ dir: resolve(dir) }) : kubectl };
}

/** Serves until the scope ends, and gives the page's address. `bundle` is the directory with the built page. */
export async function startUi(scope: Scope, connection: Connection, flags: UiFlags, bundle: string): Promise<string> {
  const credentials = connection.cluster();
  const cluster = credentials.origin?.context ?? new URL(credentials.server).host;
  const session = { cluster, readOnly: flags.readOnly === true, flags: flagsOf(credentials, flags) };
  const client = KubeClient.open(scope, credentials, `nodeward/${version}`);
  // A hub that is away is for the page to show, but without the API server there would be nothing on it.
  await client.request({ method: "GET", path: "/api" }).catch((cause: unknown) => {
    throw new Error(`the API server at ${credentials.server} cannot be asked: ${messageOf(cause)}`, { cause });
  });
  const sources = new Sources(scope, connection, client);
  const pages = new Pages(scope, sources, viewer(sources, session));
  const actions = flags.readOnly ? undefined : new Actions(connection, client, session.flags.nodeward);
  return serve(scope, { port: flags.port ?? 0, bundle, pages, actions });
}

/** Runs until it is interrupted, which is no failure. */
export async function runUi(connection: Connection, flags: UiFlags): Promise<void> {
  const scope = silentScope();
  const interrupted = interruption();
  interrupted.addEventListener("abort", () => scope.abort());
  try {
    const address = await startUi(scope, connection, flags, dirname(fileURLToPath(import.meta.url)));
    console.log(`Whoever has this address on this machine has your rights. Press Ctrl-C to stop.\n\n  ${address}\n`);
    if (flags.open && process.stdout.isTTY) await openBrowser(scope, address, process.env);
    if (!interrupted.aborted) await once(interrupted, "abort");
  } catch (error) {
    if (!interrupted.aborted) throw error;
  } finally {
    await scope.close();
  }
}
