import assert from "node:assert/strict";
import fc from "fast-check";
import { ThinDump } from "../../../agent/storage/jobs/ranges.ts";
import { piecesOf } from "../../../agent/storage/jobs/wipe.ts";
import { parseReport } from "../../../agent/storage/lvm/report.ts";

const sizes = { vg_size: "800", vg_free: "400", vg_extent_size: "4", vg_mda_size: "200", vg_mda_free: "15" };
const vg = { vg_uuid: "V", vg_name: "data", vg_systemid: "", vg_tags: "", lv_count: "1", pv_count: "0", ...sizes };
const pool = {
  lv_uuid: "L",
  lv_name: "pool",
  lv_attr: "twi-aotz--",
  lv_size: "9007199254740993",
  lv_tags: "",
  pool_lv: "",
  origin: "",
  lv_health_status: "",
  data_percent: "19,36",
  metadata_percent: "",
  lv_metadata_size: "8",
  lv_dm_path: "/dev/mapper/data-pool",
  lv_time: "1798700000",
};
const report = JSON.stringify({ report: [{ vg: [vg], pv: [], lv: [pool], pvseg: [], seg: [] }] }, null, 2);

describe("LVM's report", () => {
  it("is read exactly, also with a decimal comma", () => {
    const [{ volumes, metadataPercent }] = parseReport(report).groups;
    assert.deepEqual([volumes[0].sizeBytes, volumes[0].dataPercent, metadataPercent], [9007199254740993n, 19.36, 85]);
  });

  it("survives a backslash that LVM did not escape", () => {
    assert.equal(
      parseReport(report.replace("data-pool", "data\\0")).groups[0].volumes[0].devicePath,
      "/dev/mapper/data\\0",
    );
  });

  it("keeps a sound group beside a disk in no group, a garbled group, or one that LVM failed over", () => {
    const sound = JSON.parse(report).report[0];
    const loose = { pv_uuid: "P", pv_name: "/dev/sdb", pv_missing: "", pv_in_use: "", pv_mda_count: "1" };
    const spare = { pv: [{ ...loose, pv_size: "8", dev_size: "8", pe_start: "0" }], pvseg: [] };
    const read = (other, complaint?) => {
      const { groups, looseDisks, unread } = parseReport(JSON.stringify({ report: [other, sound] }), complaint);
      return [groups.length, looseDisks.length, unread];
    };
    assert.deepEqual(read(spare), [1, 1, undefined]);
    assert.deepEqual(read(spare, "cannot read other"), [1, 1, "cannot read other"]);
    assert.match(read({ ...sound, lv: [] }).join(), /^1,0,.*garbled/);
  });

  it("is refused, and never read as fewer volumes, wherever it is cut or loses a line", () => {
    const lines = report.split("\n");
    const damaged = [
      ...Array.from(report, (_, at) => report.slice(0, at)),
      ...lines.map((_, at) => lines.toSpliced(at, 1).join("\n")),
      report.replace("19,36", "n/a"),
    ];
    for (const text of damaged) assert.throws(() => parseReport(text), /garbled/, text);
  });
});

function parseThinDump(xml, path, sizeBytes = 2n ** 40n) {
  const dump = new ThinDump();
  for (const line of xml.split("\n")) dump.take(line);
  return [...dump.ranges(path, sizeBytes)];
}

describe("the ranges of a wipe", () => {
  const dump = `<superblock uuid="" data_block_size="128" nr_data_blocks="99">
    <device dev_id="2" mapped_blocks="4" transaction="0">
      <range_mapping origin_begin="1" data_begin="7" length="2" time="0"/>
      <single_mapping origin_block="3" data_block="0" time="0"/>
      <single_mapping origin_block="9" data_block="1" time="0"/>
    </device></superblock>`;

  it("are the blocks that a thin volume has mapped", () => {
    const blocks = parseThinDump(dump, "/dev/x").map(({ offset, length }) => [offset / 65536n, length / 65536n]);
    assert.deepEqual(blocks, [
      [1n, 3n],
      [9n, 1n],
    ]);
    assert.throws(() => parseThinDump(dump.slice(0, -14), "/dev/x"), /cut short/);
    assert.throws(() => parseThinDump(dump.replace(/.*origin_block="9".*/, ""), "/dev/x"), /fewer blocks/);
    assert.equal(parseThinDump(dump, "/dev/x", 9n * 65536n + 4096n).at(-1).length, 4096n);
  });

  it("are written once per pass, with no gap wherever the wipe resumes", () => {
    const lengths = fc.array(fc.bigInt(1n, 50n), { minLength: 1, maxLength: 5 });
    const property = fc.property(lengths, fc.nat(), (sizesOf, stop) => {
      const ranges = sizesOf.map((length, at) => ({ path: "p", offset: 100n * BigInt(at), length }));
      const from = (fromPercent) => [...piecesOf(ranges, { method: "RandomFillThreePass", fromPercent }, 7n)];
      const total = (pieces) => pieces.reduce((sum, { length }) => sum + length, 0n);
      const all = from(0);
      assert.equal(total(all), 3n * total(ranges));
      const done = (stop % all.length) + 1;
      const resumed = from(all[done - 1].percent);
      assert.ok(done + resumed.length >= all.length);
      assert.deepEqual(resumed, all.slice(all.length - resumed.length));
    });
    fc.assert(property);
  });
});
