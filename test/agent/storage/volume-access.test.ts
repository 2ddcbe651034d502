import assert from "node:assert/strict";
import { locate, troubleOf } from "../../../agent/storage/volume-access.ts";

function lv(name, more = {}) {
  return { name, uuid: `uuid-${name}`, tags: ["nodeward.dev/volume=data"], pool: "", extents: [], ...more };
}

const state = (volumes, more = {}) => ({ groups: [{ name: "vg", tags: [], disks: [], volumes, ...more }] });

describe("finding a volume to mount", () => {
  it("goes by the tag, and by the UUID between namesakes", () => {
    const both = state([lv("data", { tags: [] }), lv("old"), lv("new")]);
    assert.equal(locate(both, { id: "data", uuid: "uuid-new" }).volume.name, "new");
    assert.throws(() => locate(both, { id: "data" }), { reason: "Unusable", message: /several volumes/ });
    assert.throws(() => locate(both, { id: "data", uuid: "uuid-data" }), { reason: "NotFound", message: /UUID/ });
  });

  it("takes no snapshot, no volume that is being wiped or lacks a disk, and none from an ambiguous group", () => {
    const find = (more, group?) => () => locate(state([lv("a", more)], group), { id: "data" });
    assert.throws(find({ tags: ["nodeward.dev/snapshot=data"] }), { reason: "NotFound" });
    assert.throws(find({ tags: ["nodeward.dev/volume=data", "nodeward.dev/wipe=Discard:0"] }), /wipe has begun/);
    assert.throws(find({ partial: true }), /is missing/);
    assert.throws(find({}, { ambiguous: true }), /several volume groups/);
  });

  it("takes none that is still being made or zeroed, and none from another node's group", () => {
    const tagged = (tag) => state([lv("a", { tags: ["nodeward.dev/volume=data", `nodeward.dev/${tag}`] })]);
    assert.throws(() => locate(tagged("zero=40"), { id: "data" }), { reason: "Unusable", message: /zeroed: 40% done/ });
    assert.throws(() => locate(tagged("unfinished=true"), { id: "data" }), { reason: "Unusable" });
    const theirs = { ...state([lv("a")], { tags: ["nodeward.dev/node=there"] }), nodeName: "here" };
    assert.throws(() => locate(theirs, { id: "data" }), { reason: "NotFound" });
  });

  it("takes none from a pool that has failed, whose restart a mount would hold up", () => {
    const failed = state([lv("a", { pool: "pool" }), lv("pool", { type: "pool", tags: [], health: "failed" })]);
    assert.throws(() => locate(failed, { id: "data" }), { reason: "Unusable", message: /thin pool pool has failed/ });
  });

  it("names a thin pool that is full as the volume's trouble", () => {
    const within = (health) => state([lv("a", { pool: "pool" }), lv("pool", { tags: [], health })]);
    assert.equal(troubleOf(within(""), "data"), undefined);
    assert.equal(troubleOf(within("out_of_data"), "data"), "thin pool pool reports out_of_data");
  });
});
