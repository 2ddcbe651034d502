import assert from "node:assert/strict";
import fc from "fast-check";
import { ThinDump } from "../../../../agent/storage/jobs/ranges.ts";
import { holds } from "../../../support/properties.ts";

const blockBytes = 65_536n;
const count = (first, length) => Array.from({ length }, (_, at) => first + at);

function rangesIn(lines) {
  const dump = new ThinDump();
  for (const line of lines) dump.take(line);
  return [...dump.ranges("/dev/x", 2n ** 40n)];
}

const dumps = fc
  .array(fc.tuple(fc.nat(2), fc.integer({ min: 1, max: 3 })), { minLength: 1, maxLength: 6 })
  .map((runs) => {
    const blocks = [];
    const mappings = runs.map(([gap, length]) => {
      const first = (blocks.at(-1) ?? -1) + 1 + gap;
      blocks.push(...count(first, length));
      return length === 1
        ? `<single_mapping origin_block="${first}" data_block="99" time="0"/>`
        : `<range_mapping origin_begin="${first}" data_begin="99" length="${length}" time="0"/>`;
    });
    const head = `<superblock data_block_size="128"><device dev_id="1" mapped_blocks="${blocks.length}">`;
    return { blocks, lines: [head, ...mappings, "</device></superblock>"] };
  });

describe("any dump of a thin volume", () => {
  it("has every mapped block wiped, and no other", () => {
    holds(dumps, ({ blocks, lines }) => {
      const ranges = rangesIn(lines);
      assert.deepEqual(
        ranges.flatMap(({ offset, length }) => count(Number(offset / blockBytes), Number(length / blockBytes))),
        blocks,
      );
    });
  });

  it("is refused if a line is lost", () => {
    holds(fc.tuple(dumps, fc.nat()), ([{ lines }, at]) => {
      assert.throws(() => rangesIn(lines.toSpliced(at % lines.length, 1)), /thin_dump/);
    });
  });
});
