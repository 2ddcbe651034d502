import { whyNoLoopGroups } from "../../cli/sandbox/loop-group.ts";

/**
 * Call it first in a `describe` whose tests need root, loop devices and LVM. Where those are lacking, each test is
 * skipped with the reason in its name. Under CI they fail instead.
 */
export function needsRoot(): void {
  const reason = whyNoLoopGroups(process.env);
  if (reason === undefined) return;
  before(function () {
    if (process.env.CI) throw new Error(`a skip is a failure under CI: ${reason}`);
    this.test.parent.eachTest((test) => {
      test.title += ` (skipped: ${reason})`;
    });
    this.skip();
  });
}
