import { mkdtemp, realpath, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

const pending = new Set<() => Promise<void>>();

/** Has `cleanUp` run at the end of the run, also an interrupted one. The function returned runs it earlier instead. */
export function atEnd(cleanUp: () => unknown): () => Promise<void> {
  let running: Promise<void> | undefined;
  const once = () => {
    running ??= Promise.resolve()
      .then(cleanUp)
      .then(() => {})
      .finally(() => pending.delete(once));
    return running;
  };
  pending.add(once);
  return once;
}

/** Runs the clean-ups, newest first, all of them even if one fails. */
export async function cleanUpAll(): Promise<void> {
  const errors: unknown[] = [];
  while (pending.size > 0)
    await [...pending]
      .at(-1)?.()
      .catch((error) => errors.push(error));
  if (errors.length > 0) throw errors[0];
}

/** An empty directory that is removed at the end of the run. */
export async function scratchDirectory(): Promise<string> {
  const dir = await realpath(await mkdtemp(join(tmpdir(), "nodeward-test-")));
  atEnd(() => rm(dir, { recursive: true, force: true }));
  return dir;
}

for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
  process.on(signal, () => void cleanUpAll().finally(() => process.exit(130)));
}
// As when the output is piped to `head`.
process.stdout.on("error", () => void cleanUpAll().finally(() => process.exit(1)));
