import { needsRoot } from "../support/needs-root.ts";
import { seed } from "../support/seed.ts";
import { startFaultRun } from "./support/fault-run.ts";

describe("a seeded run of faults", () => {
  needsRoot();
  let run;
  after(() => run?.stage.command("down"));

  it("breaks no law", async function () {
    this.timeout(600_000);
    run = await startFaultRun(seed);
    await run.round();
  });
});
