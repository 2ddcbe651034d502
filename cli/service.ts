import { systemClock } from "../kube/clock.ts";
import { createLogger } from "../kube/log.ts";
import { Scope } from "../kube/scope.ts";

/** Runs the hub or the agent until SIGTERM or SIGINT, and then stops it in order. */
export async function runService(logLevel: string, start: (scope: Scope) => Promise<unknown>): Promise<void> {
  const scope = new Scope(createLogger(logLevel), systemClock);
  const stopped = new Promise<void>((resolve) => {
    for (const signal of ["SIGTERM", "SIGINT"]) {
      process.once(signal, () => {
        scope.log.info({ signal }, "stopping");
        scope.abort();
        resolve();
      });
    }
  });
  try {
    await start(scope);
    await stopped;
  } catch (error) {
    if (!scope.signal.aborted) throw error;
  } finally {
    await scope.close();
  }
}
