import assert from "node:assert/strict";
import fc from "fast-check";
import { parseMountTable } from "../../../agent/filesystems/measure.ts";
import { awkwardPaths, mountLine } from "../../support/mount-fields.ts";
import { holds } from "../../support/properties.ts";

const mount = fc.record(
  { source: fc.oneof(awkwardPaths, fc.constant("")), mountPoint: awkwardPaths },
  { noNullPrototype: true },
);
const tables = fc.uniqueArray(mount, { selector: ({ mountPoint }) => mountPoint, maxLength: 4 });
const read = (mounts) =>
  parseMountTable(
    mounts.map(({ source, mountPoint }) => mountLine([source, mountPoint, "ext4", "rw", "0", "0"])).join(""),
  );

describe("the kernel's mount table", () => {
  it("reads back with any path", () => {
    holds(tables, (mounts) => assert.deepEqual(read(mounts), mounts));
  });

  it("shows no mount that another covers", () => {
    holds(tables, (mounts) => {
      const covered = mounts.map((each) => ({ ...each, source: "covered" }));
      assert.deepEqual(read([...covered, ...mounts]), mounts);
    });
  });
});
