import assert from "node:assert/strict";
import { freePort } from "../../../cli/sandbox/ports.ts";
import { run } from "../../../cli/sandbox/run.ts";

describe("a free port", () => {
  it("is given to nobody else, in this process or another, though its server has not started", async () => {
    // By chance alone, two such lots would share about nine.
    const length = 400;
    const ours = await Promise.all(Array.from({ length }, freePort));
    const script = `import { freePort } from "./cli/sandbox/ports.ts";
      console.log(JSON.stringify(await Promise.all(Array.from({ length: ${length} }, freePort))));`;
    const theirs = await run(process.execPath, ["--import=tsx", "--input-type=module", "-e", script]);
    assert.equal(new Set([...ours, ...JSON.parse(theirs)]).size, 2 * length);
  });
});
