/**
 * Tells the hub the machine's boot ID and which of the files that ask for a reboot exist, and reboots it when the hub
 * says so. The hub decides everything, in hub/maintenance/reboots/.
 */

import { lstat, readFile, readlink } from "node:fs/promises";
import { dirname, join } from "node:path";
import { messageOf } from "../../kube/log.ts";
import { Wakeup } from "../../kube/wakeup.ts";
import type { RebootStatus } from "../../proto/generated/agent.ts";
import { type Desired, rebootKind } from "../../proto/stream.ts";
import type { AgentContext } from "../context.ts";
import { Programs } from "../programs.ts";

export interface RebootOptions {
  /** A program and its arguments. There is no default, and without it nothing can make this agent reboot anything. */
  rebootCommand?: readonly string[];
  /** In a container, where the node's root is mounted. */
  hostRoot?: string;
  /** Where programs are looked for, as in PATH. */
  searchPath?: string;
  /** Default: the kernel's. */
  bootIdFile?: string;
}

const lookEveryMs = 5000;
const commandTimeoutMs = 120_000;
const retryMs = 60_000;
const maxLinks = 40;

/**
 * When the file was last changed, or undefined if there is none. Links are followed as the node itself would: /var/run
 * is an absolute one, which in a container leads out of the node's root.
 */
async function changeTimeOf(root: string, path: string): Promise<string | undefined> {
  const parts = path.split("/");
  let [reached, links] = ["/", 0];
  try {
    for (let part = parts.shift(); part !== undefined; part = parts.shift()) {
      reached = join(reached, part);
      if (!(await lstat(join(root, reached))).isSymbolicLink()) continue;
      if (++links > maxLinks) throw new Error(`${path} leads through too many links`);
      const target = await readlink(join(root, reached));
      reached = target.startsWith("/") ? "/" : dirname(reached);
      parts.unshift(...target.split("/"));
    }
    return (await lstat(join(root, reached))).mtime.toISOString();
  } catch (error) {
    if (["ENOENT", "ENOTDIR"].includes(String((error as NodeJS.ErrnoException).code))) return undefined;
    throw error;
  }
}

async function look(
  { hostRoot = "/", bootIdFile = "/proc/sys/kernel/random/boot_id" }: RebootOptions,
  paths: readonly string[],
): Promise<Pick<RebootStatus, "bootId" | "files" | "unknown">> {
  try {
    const bootId = (await readFile(bootIdFile, "utf8")).trim();
    const found = await Promise.all(paths.map(async (path) => [path, await changeTimeOf(hostRoot, path)]));
    return { bootId, files: Object.fromEntries(found.filter(([, changedAt]) => changedAt)), unknown: "" };
  } catch (error) {
    return { bootId: "", files: {}, unknown: messageOf(error) };
  }
}

export function startReboots({ scope, link, nodeName }: AgentContext, options: RebootOptions): void {
  const [program, ...args] = options.rebootCommand ?? [];
  const [mirror, reporter] = [link.mirror(rebootKind), link.reporter(rebootKind)];
  const programs = new Programs(scope, { PATH: options.searchPath }, commandTimeoutMs);
  const wakeup = new Wakeup(scope);
  let attempt: { order: string; endedAt: number; failure: string } | undefined;

  /** An order from a stream that has ended may have been taken back since. */
  function isOrdered(item: Desired<typeof rebootKind>, bootId: string): boolean {
    const stands = mirror.synced && mirror.items.get(nodeName) === item && item.intent === "Create";
    return stands && bootId !== "" && item.spec?.bootId === bootId;
  }

  async function reboot(order: string): Promise<void> {
    const isRepeat = attempt?.order === order;
    if (!program || (isRepeat && (!attempt?.failure || scope.clock.elapsed() < attempt.endedAt + retryMs))) return;
    scope.log.warn("rebooting the machine");
    const failure = await programs.run(program, args, { writes: true }).then(() => "", messageOf);
    scope.signal.throwIfAborted();
    if (failure) scope.log.error({ failure }, "reboot failed");
    attempt = { order, endedAt: scope.clock.elapsed(), failure };
  }

  async function pass(item: Desired<typeof rebootKind> | undefined): Promise<void> {
    const { uid = "", revision = "", spec } = item ?? {};
    const seen = await look(options, spec?.files ?? []);
    if (item && isOrdered(item, seen.bootId)) await reboot(uid);
    const failure = attempt?.order === uid ? attempt.failure : "";
    reporter.set(nodeName, { uid, revision, status: { ...seen, canReboot: program !== undefined, failure } });
    reporter.markComplete();
  }

  mirror.onChange(() => wakeup.wake());
  mirror.onSync(() => wakeup.wake());
  scope.spawn("reboots", async () => {
    for (;;) {
      const item = mirror.items.get(nodeName);
      await pass(item);
      await wakeup.pause(item && lookEveryMs);
    }
  });
}
