import assert from "node:assert/strict";
import fc from "fast-check";
import { formatQuantity, parseQuantity, resolveSize, roundUp } from "../../api/quantity.ts";

describe("quantities", () => {
  it("reads every way of writing a size, and rounds a fraction of a byte up", () => {
    const sizes = {
      "1.5Gi": 1610612736n,
      "500M": 500_000_000n,
      "2k": 2000n,
      "1e9": 10n ** 9n,
      "8Ei": 2n ** 63n,
      "0.1Ki": 103n,
    };
    for (const [text, bytes] of Object.entries(sizes)) assert.equal(parseQuantity(text), bytes);
    assert.equal(parseQuantity(221920847), 221920847n);
  });

  it("reads any fraction with any suffix as the least whole count that is no smaller", () => {
    const units = [0, 1, 2, 3, 4, 5].flatMap((at) => [
      [`${"KMGTPE"[at]}i`, 1n << BigInt(10 * at + 10)],
      ["kMGTPE"[at], BigInt(`1${"000".repeat(at + 1)}`)],
      [`e${at}`, BigInt(`1${"0".repeat(at)}`)],
    ]);
    const property = fc.property(fc.bigInt(0n, 10n ** 9n), fc.constantFrom(...units), (thousandths, [suffix, unit]) => {
      const bytes = parseQuantity(`${thousandths / 1000n}.${String(thousandths % 1000n).padStart(3, "0")}${suffix}`);
      const excess = bytes * 1000n - thousandths * unit;
      return excess >= 0n && excess < 1000n;
    });
    fc.assert(property, { numRuns: 300 });
  });

  it("refuses what is not a size", () => {
    for (const text of ["", "-1Gi", "1GB", "1gi", "1 Gi", "10%", "1m", "Gi"])
      assert.throws(() => parseQuantity(text), /is not a size/);
  });

  it("writes any count so that it reads back exactly", () => {
    assert.deepEqual([0n, 1000n, 204n * 2n ** 20n, 2n ** 30n].map(formatQuantity), ["0", "1000", "204Mi", "1Gi"]);
    const counts = fc.tuple(fc.bigInt(0n, 2n ** 24n), fc.bigInt(0n, 60n)).map(([count, shift]) => count << shift);
    fc.assert(fc.property(counts, (bytes) => parseQuantity(formatQuantity(bytes)) === bytes));
  });

  it("takes a percentage of a base, and rounds up to less than one unit more", () => {
    assert.equal(resolveSize("33%", 1001n), 330n);
    fc.assert(
      fc.property(fc.bigInt(0n, 2n ** 60n), fc.bigInt(1n, 2n ** 30n), (bytes, unit) => {
        const rounded = roundUp(bytes, unit);
        return rounded % unit === 0n && rounded >= bytes && rounded < bytes + unit;
      }),
    );
  });
});
