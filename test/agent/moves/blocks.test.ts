import assert from "node:assert/strict";
import fc from "fast-check";
import { batchBytes } from "../../../agent/direct-io.ts";
import { BlockSet, blockBytes, ThinListing } from "../../../agent/moves/blocks.ts";
import { isCaughtUp } from "../../../agent/moves/pacing.ts";
import { batchesOf } from "../../../agent/moves/pieces.ts";
import { holds } from "../../support/properties.ts";

const sectors = (max) => fc.nat(max / 512).map((count) => count * 512);
const ranges = fc.array(fc.tuple(sectors(200 * blockBytes), sectors(70 * blockBytes)), { maxLength: 6 });

describe("the blocks of a move", () => {
  it("are each block that a range touches, in order, joined, and cut off at the volume's end", () => {
    holds(fc.tuple(ranges, sectors(200 * blockBytes)), ([given, sizeBytes]) => {
      const set = new BlockSet(sizeBytes);
      for (const range of given) set.add(range);
      const wanted = [];
      for (let at = 0; at < sizeBytes; at += blockBytes) {
        const end = Math.min(at + blockBytes, sizeBytes);
        if (!given.some(([offset, length]) => length > 0 && offset < end && offset + length > at)) continue;
        const last = wanted.at(-1);
        if (last && last[0] + last[1] === at) last[1] = end - last[0];
        else wanted.push([at, end - at]);
      }
      assert.deepEqual([...set.ranges()], wanted);
    });
  });

  it("take 16 MiB at most, and reach the end of 64 TiB", () => {
    const before = process.memoryUsage().arrayBuffers;
    const set = new BlockSet(2 ** 46).add([0, 512]).add([2 ** 46 - 512, 2 ** 20]);
    assert.ok(process.memoryUsage().arrayBuffers - before < 17 * 2 ** 20);
    assert.deepEqual([...set.ranges()].flat(), [0, 2 ** 19, 2 ** 46 - 2 ** 19, 2 ** 19]);
  });

  it("go into batches that fit a buffer and leave nothing out", () => {
    holds(ranges, (given) => {
      const set = new BlockSet(300 * blockBytes);
      for (const range of given) set.add(range);
      const sizes = [...batchesOf(set.ranges())].map((batch) => batch.reduce((sum, [, length]) => sum + length, 0));
      assert.ok(sizes.every((size) => size > 0 && size <= batchBytes));
      const again = new BlockSet(300 * blockBytes);
      for (const piece of [...batchesOf(set.ranges())].flat()) again.add(piece);
      assert.deepEqual([[...again.ranges()], sizes.reduce((a, b) => a + b, 0)], [[...set.ranges()], set.bytes()]);
    });
  });

  const head = '<superblock data_block_size="128">';
  const diff = (body) => `${head}<diff left="1" right="2">${body}</diff></superblock>`;
  for (const [fault, text, complaint] of [
    ["ends early", `${head}<diff left="1" right="2"><same begin="0" length="1"/>`, /cut short/],
    ["lacks blocks", `${head}<device dev_id="1" mapped_blocks="2"></device></superblock>`, /cut short/],
    ["lacks the volume", `${head}</superblock>`, /does not list the volume/],
    ["has a new kind of element", diff('<moved begin="0" length="1"/>'), /not understood: <moved/],
    ["lacks a length", diff('<different begin="0"/>'), /not understood: <different/],
  ]) {
    it(`are not taken from a listing that ${fault}`, () => {
      const listing = new ThinListing(2 ** 30);
      listing.take(text);
      assert.throws(() => listing.changes("the tool"), complaint);
    });
  }
});

describe("a sender's rounds", () => {
  const slow = (mebibytes) => ({ tookMs: 60_000, changedBytes: mebibytes && mebibytes * 2 ** 20 });

  it("go on while they shrink, and end when they are small or the pod outruns them", () => {
    assert.equal(isCaughtUp(slow(undefined), undefined), false);
    assert.equal(isCaughtUp(slow(1000), slow(undefined)), false);
    assert.equal(isCaughtUp(slow(500), slow(1000)), false);
    assert.equal(isCaughtUp(slow(10), slow(500)), true);
    assert.equal(isCaughtUp(slow(900), slow(1000)), true);
    assert.equal(isCaughtUp({ tookMs: 500, changedBytes: undefined }, undefined), true);
  });
});
