import assert from "node:assert/strict";
import fc from "fast-check";
import { ancestorsOf, parseLsblk } from "../../../agent/storage/devices/lsblk.ts";
import { parseReport } from "../../../agent/storage/lvm/report.ts";

const holds = (...parts) => fc.assert(fc.property(...parts), { numRuns: 200 });

describe("any LVM report", () => {
  const name = fc.stringMatching(/^[a-z][a-z0-9_.+-]{0,8}$/);
  const volume = fc.record({
    name,
    sizeBytes: fc.bigInt(0n, 2n ** 63n),
    tags: fc.array(fc.stringMatching(/^[a-z./]{1,8}=[\w:#&!-]{0,8}$/), { maxLength: 3 }),
    active: fc.boolean(),
    open: fc.boolean(),
  });
  const groups = fc.array(
    fc.record({ name: fc.constantFrom("a", "b", "c"), volumes: fc.array(volume, { maxLength: 4 }) }),
    { maxLength: 3 },
  );
  const blank = (columns: string) => Object.fromEntries(columns.split(" ").map((column) => [column, ""]));
  const volumeRow = (each, at) => ({
    ...blank("pool_lv origin lv_health_status data_percent metadata_percent lv_metadata_size lv_dm_path lv_time"),
    lv_uuid: `L${at}`,
    lv_name: each.name,
    lv_size: String(each.sizeBytes),
    lv_tags: each.tags.join(","),
    lv_attr: `-wi-${each.active ? "a" : "-"}${each.open ? "o" : "-"}----`,
  });
  const groupRow = (each, at) => ({
    ...blank("vg_systemid vg_tags vg_size vg_free vg_extent_size vg_mda_size vg_mda_free pv_count"),
    vg_uuid: `V${at}`,
    vg_name: each.name,
    lv_count: String(each.volumes.length),
  });
  const listLines = (title: string, rows) => [
    `"${title}": [`,
    ...rows.map((row, at) => JSON.stringify(row) + (at < rows.length - 1 ? "," : "")),
    "],",
  ];

  /** As LVM lays it out, with a line for each row. */
  function linesOf(wanted) {
    const sections = wanted.map((group, at) => [
      at === 0 ? "{" : ",{",
      ...listLines("vg", [groupRow(group, at)]),
      ...listLines("lv", group.volumes.map(volumeRow)),
      '"pv": [], "pvseg": [], "seg": []',
      "}",
    ]);
    return ['{"report": [', ...sections.flat(), "]}"];
  }

  const read = (lines) =>
    parseReport(lines.join("\n")).groups.map((group) => ({
      name: group.name,
      volumes: group.volumes.map(({ name, sizeBytes, tags, active, open }) => ({
        name,
        sizeBytes,
        tags,
        active,
        open,
      })),
    }));

  function complaintAbout(lines) {
    try {
      return parseReport(lines.join("\n")).unread;
    } catch (error) {
      return error.message;
    }
  }

  it("reads back whole, wherever LVM puts its advice", () => {
    holds(groups, fc.nat(), (wanted, at) => {
      const lines = linesOf(wanted);
      const advised = lines.toSpliced(at % (lines.length + 1), 0, '  Consider pruning "a" VG archive.');
      assert.deepEqual(read(advised), structuredClone(wanted));
    });
  });

  it("marks exactly the groups that share a name", () => {
    holds(groups, (wanted) =>
      assert.deepEqual(
        parseReport(linesOf(wanted).join("\n")).groups.map(({ ambiguous }) => ambiguous),
        wanted.map((group) => wanted.filter((other) => other.name === group.name).length > 1),
      ),
    );
  });

  it("is refused when it is cut short or loses a volume's line", () => {
    holds(groups, fc.nat(), (wanted, at) => {
      const lines = linesOf(wanted);
      const whole = lines.join("\n");
      assert.throws(() => parseReport(whole.slice(0, at % whole.length)), /garbled/);
      for (const [index, line] of lines.entries()) {
        if (line.includes("lv_uuid")) assert.match(complaintAbout(lines.toSpliced(index, 1)), /garbled/);
      }
    });
  });
});

describe("any lsblk report", () => {
  const path = (number: number) => `/dev/d${number}`;
  const devices = fc.array(
    fc.record({
      parents: fc.uniqueArray(fc.nat(6), { maxLength: 2 }),
      size: fc.maxSafeNat(),
      readOnly: fc.boolean(),
      model: fc.string({ unit: "binary", maxLength: 6 }),
    }),
    { minLength: 1, maxLength: 6 },
  );
  const rowsOf = (wanted, asStrings = false) =>
    wanted.flatMap(({ parents, size, readOnly, model }, at) =>
      (parents.length > 0 ? parents.map(path) : [null]).map((pkname) => ({
        kname: path(at),
        pkname,
        model,
        ...(asStrings ? { size: String(size), ro: readOnly ? "1" : "0" } : { size, ro: readOnly }),
      })),
    );
  const parse = (blockdevices) => parseLsblk(JSON.stringify({ blockdevices }));

  it("gives each device once with all its parents, in old and new formats, whatever odd row is among them", () => {
    holds(devices, fc.boolean(), fc.jsonValue({ maxDepth: 2 }), (wanted, asStrings, odd) => {
      const read = [...parse([odd, ...rowsOf(wanted, asStrings)]).values()];
      assert.deepEqual(
        read.map((each) => [each.kernelPath, each.parents, each.sizeBytes, each.readOnly, each.model]),
        wanted.map((each, at) => [
          path(at),
          each.parents.map(path),
          BigInt(each.size),
          each.readOnly,
          each.model.trim(),
        ]),
      );
    });
  });

  it("gives every ancestor once, also past unknown parents and loops", () => {
    holds(devices, (wanted) => {
      const all = parse(rowsOf(wanted));
      const reaches = (from: number, to: number, steps: number) =>
        steps > 0 && wanted[from]?.parents.some((parent) => parent === to || reaches(parent, to, steps - 1));
      const expected = [...wanted.keys()].filter((at) => at > 0 && reaches(0, at, wanted.length)).map(path);
      const found = ancestorsOf(all.get(path(0)), all).map(({ kernelPath }) => kernelPath);
      assert.deepEqual(found.sort(), expected);
    });
  });
});
