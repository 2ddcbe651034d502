import assert from "node:assert/strict";
import fc from "fast-check";
import { matchesSelector, parseSelector } from "../../api/label-selector.ts";
import { namespaces } from "../../kube/built-in.ts";
import { sharedControlPlane, uniqueName } from "../support/control-plane.ts";
import { resourceOf } from "../support/works.ts";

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

  it("select what the API server selects", async () => {
    const { client } = await sharedControlPlane();
    const namespace = uniqueName("selectors");
    const configMaps = resourceOf({ apiVersion: "v1", kind: "ConfigMap", metadata: { namespace } });
    await client.create(namespaces, { metadata: { name: namespace } });
    const key = fc.constantFrom("tier", "example.com/zone", "constructor");
    const value = fc.constantFrom("a", "b.c", "1", "");
    for (const [at, labels] of fc.sample(fc.dictionary(key, value), { numRuns: 20 }).entries()) {
      await client.create(configMaps, { metadata: { namespace, name: `labelled-${at}`, labels } });
    }
    const values = fc
      .array(value.filter(Boolean), { minLength: 1, maxLength: 3 })
      .map((list) => `(${list.join(", ")})`);
    const term = fc.oneof(
      fc.tuple(fc.constantFrom("", "!", "! "), key),
      fc.tuple(key, fc.constantFrom("=", "==", "!=", " = "), value),
      fc.tuple(key, fc.constantFrom(" in ", " notin ", " in"), values),
    );
    const selector = fc.array(term, { maxLength: 3 }).map((terms) => terms.map((parts) => parts.join("")).join(","));
    const select = async (labelSelector) =>
      (await client.list(configMaps, { namespace, labelSelector })).items
        .map(({ metadata }) => metadata)
        .filter(({ name }) => name.startsWith("labelled-"));
    const all = await select("");
    const agrees = async (text) =>
      assert.deepEqual(
        all.filter((each) => matchesSelector(parseSelector(text), each.labels)),
        await select(text),
      );
    await fc.assert(fc.asyncProperty(selector, agrees), { numRuns: 100 });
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
