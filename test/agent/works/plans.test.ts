import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import fc from "fast-check";
import { planEviction } from "../../../agent/works/eviction.ts";
import { afterRepair, repairWaitMs } from "../../../agent/works/objects/applier.ts";
import { droppedFields, shapeOf, uniteShapes } from "../../../agent/works/objects/fields.ts";
import { holderFor, withHold, withoutHold } from "../../../agent/works/objects/marks.ts";
import { matchesGlob } from "../../../agent/works/objects/options.ts";
import { mayDelete } from "../../../agent/works/objects/removal.ts";
import { decodeLedger, encodeLedger } from "../../../agent/works/records/ledger.ts";
import { brakeEngages } from "../../../hub/works/brake-plan.ts";

const runs = { numRuns: 300 };
const address = { group: "", version: "v1", resource: "configmaps", kind: "ConfigMap", namespace: "apps", name: "a" };

describe("the planners of works", () => {
  it("a glob matches what the same regular expression does", () => {
    const text = (letters: string) => fc.string({ unit: fc.constantFrom(...letters.split("")), maxLength: 7 });
    const agrees = (pattern, name) =>
      matchesGlob(pattern, name) === new RegExp(`^${pattern.replaceAll("*", ".*")}$`).test(name);
    fc.assert(fc.property(text("ab*"), text("ab"), agrees), { ...runs, numRuns: 3000 });
  });

  it("drops exactly the keys that a manifest named and no longer names", () => {
    const map = fc.dictionary(fc.constantFrom("a", "b", "c", "constructor"), fc.string());
    const holds = (before, now, live) => {
      const named = uniteShapes(shapeOf({ data: before }), shapeOf({ data: now }));
      const expected = Object.keys(before).filter((key) => !Object.hasOwn(now, key) && Object.hasOwn(live, key));
      assert.deepEqual(
        droppedFields({ data: live }, named, { data: now }, false),
        expected.map((key) => ["data", key]),
      );
    };
    fc.assert(fc.property(map, map, map, holds), runs);
  });

  it("deletes an object only if this record alone owns it and does not keep it", () => {
    const [ours, theirs] = ["ours", "theirs"].map((name) => holderFor("node", { metadata: { name, uid: name } }));
    const ownership = fc.constantFrom("reference", "label", "none");
    const holds = (mine, other, keep) => {
      const theirMarks = withHold(theirs, { labels: { app: "x" }, ownerReferences: [] }, other);
      const marks = withHold(ours, theirMarks, mine);
      const expected = mine !== "none" && other === "none" && !keep;
      assert.equal(mayDelete(ours, { ...address, keep }, { metadata: { name: "a", ...marks } }), expected);
      assert.deepEqual(withoutHold(ours, marks), theirMarks);
    };
    fc.assert(fc.property(ownership, ownership, fc.boolean(), holds), runs);
  });

  it("does not delete on a label alone when the ledger is lost, or the object is a copy", () => {
    const holder = holderFor("node", { metadata: { name: "record", uid: "1" } });
    const live = {
      metadata: { name: "a", uid: "copy", ...withHold(holder, { labels: {}, ownerReferences: [] }, "label") },
    };
    assert.equal(mayDelete(holder, { ...address, uid: "copy" }, live), false);
    assert.equal(mayDelete(holder, { ...address, keep: false, uid: "original" }, live), false);
  });

  it("reads the first format of the ledger, and takes a garbled one for empty", () => {
    const stored =
      '{"version":1,"objects":[{"group":"","version":"v1","resource":"configmaps","kind":"ConfigMap",' +
      '"namespace":"apps","name":"a","keep":true,"named":{"data":{"key":0}}}],"completeAt":"0f"}';
    assert.deepEqual(decodeLedger(stored), {
      objects: [{ ...address, keep: true, named: { data: { key: 0 } } }],
      completeAt: "0f",
    });
    for (const garbled of ["", "null", "gzip:AAAA", stored.slice(0, 50), '{"version":1,"objects":[7]}']) {
      assert.deepEqual(decodeLedger(garbled).objects, []);
    }
  });

  it("fits the ledger of the largest work into an annotation, with every object", () => {
    const random = (length) => randomBytes(length).toString("base64url");
    const objects = Array.from({ length: 500 }, () => ({ ...address, name: random(180), named: { [random(500)]: 0 } }));
    const encoded = encodeLedger({ objects });
    assert.ok(encoded.length < 256 * 1024);
    assert.deepEqual(
      decodeLedger(encoded).objects.map(({ name }) => name),
      objects.map(({ name }) => name).sort(),
    );
  });

  it("waits for half of a short grace period in sync, and a minute of a long one", () => {
    const due = (graceMs, syncedForMs) => planEviction({ graceMs, syncedForMs, leftMs: 0, awaitsSuccessor: false }).due;
    assert.deepEqual(
      [due(90_000, 44_999), due(90_000, 45_000), due(3.6e6, 59_999), due(3.6e6, 60_000)],
      [false, true, false, true],
    );
  });

  it("engages the brake only past both thresholds", () => {
    const engages = (deletingObjects, present, recent = 0) =>
      brakeEngages(
        { present, missing: deletingObjects, deletingObjects, recent },
        { evictionBrakeWorks: 20, evictionBrakePercent: 50 },
      );
    assert.deepEqual([engages(20, 0), engages(21, 20), engages(21, 21)], [false, true, false]);
    assert.deepEqual([engages(1, 0, 19), engages(1, 20, 20), engages(1, 21, 20)], [false, true, false]);
  });

  it("repairs at once again after a quiet spell", () => {
    let repairs;
    for (let count = 0; count < 12; count++) repairs = afterRepair(repairs, 0);
    assert.equal(repairWaitMs(repairs, 0), 4000);
    assert.equal(repairWaitMs(afterRepair(repairs, 120_000), 120_000), 0);
  });
});
