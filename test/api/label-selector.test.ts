import assert from "node:assert/strict";
import { matchesSelector, parseSelector } from "../../api/label-selector.ts";

describe("label selectors", () => {
  const labels = { tier: "db", "example.com/zone": "a", empty: "" };
  const matches = (text) => matchesSelector(parseSelector(text), labels);

  it("match as in Kubernetes", () => {
    const matching = [
      "",
      "tier=db",
      "tier==db,example.com/zone in (a, b)",
      "rack!=1",
      "rack notin (1)",
      "!rack",
      "empty",
      "empty=",
      "!constructor",
    ];
    assert.deepEqual(
      matching.filter((text) => !matches(text)),
      [],
    );
    assert.deepEqual(
      ["tier=web", "tier!=db", "tier,rack", "!tier", "rack=", "tier notin (db,web)", "constructor"].filter(matches),
      [],
    );
    assert.ok(matchesSelector({ matchLabels: { tier: "db" } }, labels));
  });

  it("match nothing when absent, or with an unknown operator", () => {
    assert.ok(!matchesSelector(undefined, labels));
    assert.ok(!matchesSelector({ matchExpressions: [{ key: "tier", operator: "Near" }] }, labels));
  });

  it("are refused when mistyped", () => {
    for (const text of ["tier in db", "=db", "tier=db,", "tier>1"])
      assert.throws(() => parseSelector(text), /is not like/);
  });
});
