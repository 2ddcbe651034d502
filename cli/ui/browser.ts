import { spawn } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Scope } from "../../kube/scope.ts";

/** Anyone can read a command line, so the browser is given a file that only this user can, which leads on to the address. */
export async function openBrowser(scope: Scope, address: string, env: NodeJS.ProcessEnv): Promise<void> {
  const isMac = process.platform === "darwin";
  if (!isMac && !env.DISPLAY && !env.WAYLAND_DISPLAY) return;
  const dir = await mkdtemp(join(tmpdir(), "nodeward-ui-"));
  scope.defer(() => rm(dir, { recursive: true, force: true }));
  const file = join(dir, "open.html");
  await writeFile(file, `<!doctype html><meta http-equiv="refresh" content="0;url=${address}">`, { mode: 0o600 });
  spawn(isMac ? "open" : "xdg-open", [file], { env, stdio: "ignore", detached: true })
    .on("error", () => console.error("No browser could be started, so open the address yourself."))
    .unref();
}
