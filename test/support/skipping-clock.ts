import { type Clock, systemClock } from "../../kube/clock.ts";

/** Real time that a test can push forward. Timers that the skip passes fire at once. */
export function skippingClock() {
  let skippedMs = 0;
  let wallOffsetMs = 0;
  const timers = new Set<{ rearm(): void }>();
  const clock: Clock = {
    now: () => systemClock.now() + skippedMs + wallOffsetMs,
    elapsed: () => systemClock.elapsed() + skippedMs,
    after(delayMs, callback) {
      const dueAt = clock.elapsed() + delayMs;
      let cancel = () => {};
      const timer = {
        rearm() {
          cancel();
          cancel = systemClock.after(Math.max(0, dueAt - clock.elapsed()), () => {
            timers.delete(timer);
            callback();
          });
        },
      };
      timers.add(timer);
      timer.rearm();
      return () => {
        cancel();
        timers.delete(timer);
      };
    },
  };
  return {
    ...clock,
    skip(ms: number) {
      skippedMs += ms;
      for (const timer of timers) timer.rearm();
    },
    /** Moves only the wall clock, as NTP or an operator would. */
    jump(ms: number) {
      wallOffsetMs += ms;
    },
  };
}
