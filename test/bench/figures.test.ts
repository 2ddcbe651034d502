import assert from "node:assert/strict";
import { chartOf, isMet, tableOf } from "../../scripts/bench-figures.ts";

describe("a benchmark's figures", () => {
  const met = { measure: "a <b> & c", value: 375, unit: "MiB", limit: 750 };
  const missed = { measure: "one work", value: 3, unit: "times", limit: 1.5, detail: "60 ms against 20 ms" };

  it("miss past either bound, and when nothing was measured", () => {
    const verdicts = [0.89, 0.9, 1.1, 1.11, Number.NaN].map((value) =>
      isMet({ ...met, value, least: 0.9, limit: 1.1 }),
    );
    assert.deepEqual(verdicts, [false, true, true, false, false]);
  });

  it("are a table that marks each miss", () => {
    assert.deepEqual(tableOf([met, missed]).split("\n").slice(2, 4), [
      "| a <b> & c | 375 MiB | 750 MiB |  |",
      "| one work | 3 times | 1.5 times, **missed** | 60 ms against 20 ms |",
    ]);
  });

  it("are a chart of their shares of the goals, which says a miss in words", () => {
    const chart = chartOf([met, missed]);
    const [half, twice] = [...chart.matchAll(/<rect x="\d+" y="\d+" width="(\d+)"/g)].map(([, width]) => Number(width));
    assert.equal(twice, 4 * half);
    assert.match(chart, />a &#60;b&#62; &#38; c<.*>375 MiB<.*>3 times, missed</s);
  });
});
