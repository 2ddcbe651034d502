import assert from "node:assert/strict";
import fc from "fast-check";
import { truncate } from "../../api/conditions.ts";
import { formatDuration, parseDuration } from "../../api/duration.ts";
import {
  integerOf,
  isJsonMap,
  jsonEqual,
  mergePatch,
  nestsDeeperThan,
  parseJson,
  stringifyJson,
} from "../../api/json.ts";
import { labelValueFor, recordNameFor, sha256, workNamespaceFor } from "../../api/names.ts";

const holds = (...parts) => fc.assert(fc.property(...parts), { numRuns: 300 });

describe("durations", () => {
  it("reads back what it writes", () => {
    holds(fc.nat(1e9), (seconds) => parseDuration(formatDuration(seconds * 1000)) === seconds * 1000);
  });

  it("adds up terms as Go does", () => {
    const units = Object.entries({ ms: 1, s: 1000, m: 60_000, h: 3_600_000 });
    holds(fc.array(fc.tuple(fc.nat(4000), fc.constantFrom(...units)), { minLength: 1 }), (terms) => {
      const text = terms.map(([quarters, [unit]]) => `${quarters / 4}${unit}`).join("");
      return parseDuration(text) === terms.reduce((sum, [quarters, [, ms]]) => sum + (quarters / 4) * ms, 0);
    });
    assert.deepEqual(["0", ".5s", "1000us", "1000\u00b5s", "1000\u03bcs"].map(parseDuration), [0, 500, 1, 1, 1]);
  });

  it("refuses anything else, and quotes it", () => {
    for (const text of ["", "5", "-1s", "1d", "1h 30m", "s", "1e3s", "1h30", " 1s", "9999999999999h"]) {
      assert.throws(() => parseDuration(text), { message: new RegExp(`^"${text}" is not a duration`) });
    }
  });
});

describe("derived names", () => {
  const label = /^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/;
  const name = fc
    .array(fc.stringMatching(/^[a-z0-9][a-z-]{0,70}[0-9]$/, { size: "large" }), { minLength: 1, maxLength: 6 })
    .map((parts) => parts.join(".").slice(0, 251).concat("x"));
  const isSubdomain = (text) => text.length <= 253 && text.split(".").every((part) => label.test(part));

  it("are valid where they are used", () => {
    holds(name, name, (node, work) => {
      const namespace = workNamespaceFor(node);
      assert.ok(label.test(namespace) && namespace.length <= 63);
      assert.ok(isSubdomain(labelValueFor(node)) && labelValueFor(node).length <= 63);
      assert.ok(isSubdomain(recordNameFor(namespace, sha256("hub"), work)));
    });
  });

  it("differ for names that differ only past the cut, or by a dot", () => {
    const derivations = [workNamespaceFor, labelValueFor, (work) => recordNameFor("node", sha256("hub"), work)];
    holds(name, (stem) => derivations.every((derive) => derive(`${stem}.a`) !== derive(`${stem}-a`)));
  });
});

describe("JSON", () => {
  const key = fc.constantFrom("a", "b", "c", "__proto__", "constructor");
  const { map } = fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 3 },
      fc.nat(2),
      fc.string({ maxLength: 1 }),
      fc.array(tie("value"), { maxLength: 2 }),
      tie("map"),
    ),
    map: fc.array(fc.tuple(key, tie("value")), { maxLength: 4 }).map(Object.fromEntries),
  }));

  /** RFC 7386. */
  function patched(target, patch) {
    if (!isJsonMap(patch)) return patch;
    const fields = new Map(isJsonMap(target) ? Object.entries(target) : []);
    for (const [name, value] of Object.entries(patch)) {
      if (value === null) fields.delete(name);
      else fields.set(name, patched(fields.get(name), value));
    }
    return Object.fromEntries(fields);
  }

  it("keeps every digit of a 64-bit integer, and takes no string for one", () => {
    holds(fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n), fc.jsonValue(), fc.string(), (integer, other, lead) => {
      const lookalike = `${lead}\\":${integer}`;
      const text = `[${JSON.stringify(lookalike)},${integer},${JSON.stringify(other)}]`;
      const parsed = parseJson(text);
      assert.deepEqual([stringifyJson(parsed), parsed[0], integerOf(parsed[1])], [text, lookalike, integer]);
    });
  });

  it("makes merge patches that turn one value into the other, and are empty only between equals", () => {
    holds(map, map, (before, after) => {
      const patch = JSON.parse(JSON.stringify(mergePatch(before, after)));
      assert.deepEqual(patched(before, patch), after);
      assert.equal(Object.keys(patch).length === 0, jsonEqual(before, after));
      assert.deepEqual(mergePatch(after, patched(before, patch)), {});
    });
  });

  it("measures nesting that would overflow the stack", () => {
    holds(fc.integer({ min: 1, max: 200 }), fc.nat(200), (depth, limit) => {
      return nestsDeeperThan(JSON.parse("[".repeat(depth) + "]".repeat(depth)), limit) === depth > limit;
    });
    assert.equal(nestsDeeperThan(JSON.parse("[".repeat(50_000) + "]".repeat(50_000)), 50_000), false);
  });
});

describe("truncate", () => {
  it("keeps to the length and splits no character", () => {
    holds(fc.string({ unit: "binary", maxLength: 30 }), fc.integer({ min: 3, max: 20 }), (text, length) => {
      const cut = truncate(text, length);
      return cut.length <= length && Buffer.from(cut).toString() === cut;
    });
  });
});
