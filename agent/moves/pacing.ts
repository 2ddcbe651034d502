/** How fast a sender says that it goes, and when it has done enough rounds. */
import type { End } from "./end.ts";

export interface RoundCost {
  tookMs: number;
  /** What the pod had changed since the data was last read. The first round of a thin volume does not find that out. */
  changedBytes: number | undefined;
}

const shortRoundMs = 2000;
const fewBytes = 32 * 2 ** 20;

/** Whether one more round would be little smaller than this one. A pod that outruns the copy thus still gets its turn. */
export function isCaughtUp({ tookMs, changedBytes }: RoundCost, before: RoundCost | undefined): boolean {
  if (tookMs <= shortRoundMs) return true;
  if (changedBytes === undefined) return false;
  return changedBytes <= fewBytes || changedBytes > 0.75 * (before?.changedBytes ?? Number.POSITIVE_INFINITY);
}

/** Once caught up, rounds keep the last changes few, and take a tenth of the time at most. */
export function restAfterMs({ tookMs }: RoundCost): number {
  return Math.max(30_000, 10 * tookMs);
}

const reportEveryMs = 2000;
/** The rate is that of so many reports. */
const rateWindow = 5;

/** Reports a pass over the volume while `task` runs, which says how many more bytes are done. */
export async function withProgress(
  end: End,
  { doneBytes, totalBytes }: { doneBytes: number; totalBytes: number },
  task: (advance: (bytes: number) => void) => Promise<void>,
): Promise<void> {
  const { clock } = end.scope;
  const samples: { at: number; doneBytes: number }[] = [];
  let cancel = (): void => {};
  const report = (): void => {
    const now = { at: clock.elapsed(), doneBytes };
    const [first = now] = samples;
    if (samples.push(now) > rateWindow) samples.shift();
    const rate = now.at > first.at ? ((doneBytes - first.doneBytes) * 1000) / (now.at - first.at) : 0;
    const figures = { totalBytes: `${totalBytes}`, doneBytes: `${doneBytes}`, sentBytes: `${end.sentBytes}` };
    end.say({ ...figures, bytesPerSecond: `${Math.round(rate)}` });
    cancel = clock.after(reportEveryMs, report);
  };
  report();
  try {
    await task((bytes) => {
      doneBytes += bytes;
    });
  } finally {
    cancel();
    end.say({ doneBytes: `${doneBytes}`, sentBytes: `${end.sentBytes}`, bytesPerSecond: "0" });
  }
}
