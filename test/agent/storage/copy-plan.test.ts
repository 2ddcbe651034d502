import assert from "node:assert/strict";
import fc from "fast-check";
import { slice } from "../../../agent/storage/jobs/ranges.ts";
import { classicSizeFor, planCuts } from "../../../agent/storage/plan/temporary-plan.ts";
import { commandsOf, llv, lv, lvg, mi, ours, plan, pool, reasonOf, vg } from "./planned.ts";

const tags = (given) => Object.entries(given).map(([key, value]) => `nodeward.dev/${key}=${String(value)}`);
const thick = (name, mebibytes, more = {}, state = {}) =>
  lv(name, "thick", mebibytes, { tags: tags({ volume: name, uid: `uid-${name}`, ...more }), ...state });
const classic = (more = {}, state = {}) =>
  lv("cut", "classic", 64, { origin: "db", createdAt: 1234, tags: tags({ temporary: true, ...more }), ...state });
const origin = thick("db", 1000, { content: "ext4" }, { hasThickSnapshots: true });
const thickItem = (name, size, spec = {}, more = {}) => llv(name, size, { thinPool: "", ...spec }, more);
const db = thickItem("db", "1000Mi");
const source = { kind: "LVMLogicalVolume", name: "db" };
const snapshotItem = thickItem("monday", "", { source }, { kind: "LVMLogicalVolumeSnapshot" });
const cloneItem = thickItem("monday", "2000Mi", { source });
const snapshot = (more) =>
  lv("monday", "thick", 1000, { tags: tags({ snapshot: "monday", uid: "uid-monday", "copy-of": "uuid-db", ...more }) });
const copying = { incomplete: "copy:40", "cut-at": 1234 };
const forMonday = { "copy-for": "uuid-monday", content: "ext4" };

function planned(volumes, items, more = {}, group = {}) {
  const { layout, volumes: decisions, orphans } = plan([vg("a", volumes, group)], [lvg("a")], items, more);
  const repairs = layout.filter(({ item }) => !item);
  const recalls = [...layout, ...decisions].flatMap((each) => each.recalls ?? []);
  return {
    decisions,
    orphans,
    recalls,
    repairs: repairs.flatMap(commandsOf).map((each) => each.split(" --select")[0]),
  };
}

describe("a copy of a thick volume", () => {
  it("is made incomplete, and only where there is room for the cut as well", () => {
    const make = (freeBytes) => planned([thick("db", 1000)], [db, snapshotItem], {}, { freeBytes }).decisions[1];
    assert.match(commandsOf(make(mi(1032)))[0], /^lvcreate .*incomplete=copy:0 .*copy-of=uuid-db/);
    assert.deepEqual([reasonOf(make(mi(1028))), make(mi(1028)).report.status.phase], ["NotEnoughSpace", "Pending"]);
  });

  it("has its source's type, and at least its size", () => {
    const refusal = (volume, item) => planned([...pool(4000), volume], [db, item]).decisions[1].report.conditions[0];
    assert.match(refusal(thick("db", 1000), llv("c", "1Gi", { source })).message, /must be the source's, Thick/);
    assert.match(refusal(ours("db", 1000), cloneItem).message, /must be the source's, Thin/);
    assert.match(refusal(thick("db", 1000), thickItem("c", "8Mi", { source })).message, /less than the source's/);
  });

  it("is not made of a source that is incomplete, being zeroed or fenced", () => {
    for (const [more, why] of [
      [{ incomplete: "fill" }, /does not hold all of its data/],
      [{ zero: 5 }, /does not hold all of its data/],
      [{ fence: "move" }, /is fenced/],
    ]) {
      const decision = planned([thick("db", 1000, more)], [db, snapshotItem]).decisions[1];
      assert.deepEqual([reasonOf(decision), commandsOf(decision)], ["SourceNotReady", []]);
      assert.match(decision.report.conditions[0].message, why);
    }
  });

  it("reports the time of its cut only once that is recorded", () => {
    const step = (more) => planned([origin, snapshot(more), classic(forMonday)], [db, snapshotItem]).decisions[1];
    const before = step({ incomplete: "copy:0" });
    assert.deepEqual([before.report.status.cutAt, before.job], ["0", undefined]);
    assert.match(commandsOf(before)[0], /addtag=nodeward.dev\/cut-at=1234/);
    const { report, job } = step(copying);
    assert.deepEqual([report.status.cutAt, report.status.phase], ["1234", "Pending"]);
    assert.deepEqual([job.source.name, job.source.sizeBytes, job.fromPercent], ["cut", mi(1000), 40]);
  });

  it("is not finished from a cut that has overflowed, even at 100%", () => {
    const jobs = new Map([["copy monday uuid-monday uuid-cut", { percent: 100 }]]);
    const last = (state) =>
      commandsOf(
        planned([origin, snapshot(copying), classic(forMonday, state)], [db, snapshotItem], { jobs }).decisions[1],
      );
    assert.match(
      last({})[0],
      /deltag=nodeward.dev\/incomplete=copy:40 --addtag=nodeward.dev\/content=ext4 --permission=r$/,
    );
    assert.match(last({ overflowed: true })[0], /addtag=nodeward.dev\/incomplete=overflowed$/);
  });

  it("that has lost its cut fails if it is a snapshot, and starts again if it is a clone", () => {
    const lost = { incomplete: "overflowed", "cut-at": 1234, "copy-of": "uuid-db" };
    const failed = planned([origin, snapshot(lost)], [db, snapshotItem]).decisions[1];
    assert.deepEqual(
      [reasonOf(failed), failed.report.status.phase, commandsOf(failed)],
      ["SnapshotLost", "Failed", []],
    );
    assert.match(failed.report.conditions[0].message, /snapshot of db overflowed/);
    const again = planned([origin, thick("monday", 2000, lost)], [db, cloneItem]).decisions[1];
    assert.match(commandsOf(again)[0], /addtag=nodeward.dev\/incomplete=copy:0 --deltag=nodeward.dev\/cut-at/);
  });

  it("holds its source's growth and deletion, until it is deleted or orphaned itself", () => {
    const inLvm = [origin, snapshot(copying), classic(forMonday)];
    for (const wish of [{ ...db, intent: "Delete" }, thickItem("db", "2Gi")]) {
      const held = planned(inLvm, [wish, snapshotItem]);
      assert.match(held.decisions[0].report.conditions[0].message, /until it has been copied to monday/);
      assert.deepEqual([commandsOf(held.decisions[0]), held.repairs, held.recalls], [[], [], []]);
      for (const rest of [[], [{ ...snapshotItem, intent: "Delete" }]])
        assert.deepEqual(planned(inLvm, [wish, ...rest]).repairs, ["unmount", "lvremove --yes"]);
    }
    assert.deepEqual(planned(inLvm, [], { complete: false }).repairs, []);
  });

  it("follows a source that grew before the cut, and lets go of one whose wipe began", () => {
    const next = (from) => planned([from, snapshot({ incomplete: "copy:0" }), classic(forMonday)], [db, snapshotItem]);
    assert.deepEqual(commandsOf(next(thick("db", 1200)).decisions[1]), [`lvextend --size=${mi(1200)}b`]);
    assert.match(commandsOf(next(thick("db", 1000, { wipe: "Discard:0" })).decisions[1])[0], /incomplete=lost$/);
  });

  it("finds each byte of a volume once, however its extents lie", () => {
    const lengths = fc.array(fc.integer({ min: 1, max: 9 }), { minLength: 1 });
    const bytesOf = (ranges) =>
      ranges.flatMap(({ path, offset, length }) =>
        Array.from({ length: Number(length) }, (_, at) => `${path}@${Number(offset) + at}`),
      );
    fc.assert(
      fc.property(lengths, fc.nat(50), fc.nat(50), (each, from, count) => {
        const layout = each.map((length, at) => ({ path: `disk${at}`, offset: 100n, length: BigInt(length) }));
        assert.deepEqual(
          bytesOf(slice(layout, BigInt(from), BigInt(from + count))),
          bytesOf(layout).slice(from, from + count),
        );
      }),
    );
  });
});

describe("a temporary snapshot", () => {
  const thin = lv("cut", "thin", 900, { pool: "pool", origin: "db", tags: tags({ temporary: true }) });
  const lent = ["uuid-cut"];

  it("is swept with no word from the hub, unless a job has it, and is never an orphan", () => {
    assert.deepEqual(planned([origin, classic()], [], { complete: false }).repairs, ["unmount", "lvremove --yes"]);
    assert.deepEqual(planned([...pool(1000), thin], []).repairs, ["unmount", "releasePoolMetadata", "lvremove --yes"]);
    const kept = planned([origin, classic()], [db], { lent });
    assert.deepEqual([kept.repairs, kept.orphans.size], [[], 0]);
  });

  it("does not count against allocationLimit, and nor does a volume that is annotated as temporary", () => {
    const inLvm = [...pool(1000), ours("db", 900), thin];
    const annotations = { "nodeward.dev/temporary": "true" };
    const reasons = [llv("small", "100Mi"), llv("big", "900Mi"), llv("big", "900Mi", {}, { annotations })].map((item) =>
      reasonOf(planned(inLvm, [llv("db", "900Mi"), item], { lent }).decisions[1]),
    );
    assert.deepEqual(reasons, ["Creating", "NotEnoughSpace", "Creating"]);
  });

  it("is refused by a pool that is 90% full, and recalled from one that is 95% full", () => {
    const at = (dataPercent) => [...pool(1000, { dataPercent }), ours("db", 900), thin];
    const cut = (group) => planCuts([{ group, volume: group.volumes[3] }], () => "cut");
    assert.equal(cut(vg("a", at(89))).length, 1);
    assert.throws(() => cut(vg("a", at(90))), { reason: "NoRoom", message: /thin pool pool takes no more/ });
    const recalls = (percent) => planned(at(percent), [], { lent }, { freeBytes: 0n }).recalls;
    assert.deepEqual(recalls(94), []);
    assert.deepEqual(
      recalls(95).map(({ reason, afterMs }) => [reason, afterMs]),
      [["PoolFull", 0]],
    );
  });

  it("gives way after a minute to an origin that is to grow or go", () => {
    for (const wish of [{ ...db, intent: "Delete" }, thickItem("db", "2Gi")]) {
      const { recalls, decisions } = planned([origin, classic()], [wish], { lent });
      assert.deepEqual(
        recalls.map(({ uuid, afterMs }) => [uuid, afterMs]),
        [["uuid-cut", 60_000]],
      );
      assert.deepEqual(commandsOf(decisions[0]), []);
    }
  });

  it("stays if its origin could not grow without it either", () => {
    const growTo = (size) => planned([origin, classic()], [thickItem("db", size)], { lent }, { freeBytes: mi(100) });
    const [fits, stuck] = [growTo("1164Mi"), growTo("1168Mi")];
    assert.deepEqual([reasonOf(fits.decisions[0]), fits.recalls.length], ["Resizing", 1]);
    assert.deepEqual([reasonOf(stuck.decisions[0]), stuck.recalls], ["NotEnoughSpace", []]);
  });

  it("of a thick volume leaves half of the free space, and grows as it fills", () => {
    const sizeIn = (free) => classicSizeFor(vg("a", []), origin, mi(free));
    assert.deepEqual([28, 32, 400, 9000].map(sizeIn), [undefined, mi(32), mi(200), mi(1004)]);
    const growth = (dataPercent, free) =>
      planned([origin, classic({}, { dataPercent })], [db], { lent }, { freeBytes: mi(free) }).repairs;
    assert.deepEqual(
      [growth(49, 1000), growth(50, 1000), growth(50, 16), growth(50, 4)],
      [[], [`lvextend --size=${mi(128)}b`], [`lvextend --size=${mi(72)}b`], []],
    );
  });
});

describe("an orphan", () => {
  it("is its claim's old data while it is only fenced, and not if it is incomplete or was replaced", () => {
    const claim = "shop/data";
    const claims = [{ claim, fence: "move" }, { fence: "move" }, { claim, incomplete: "fill" }].map(
      (more) => planned([thick("db", 1000, more)], []).orphans.get("uuid-db").claim,
    );
    assert.deepEqual(claims, [claim, "", ""]);
  });
});

describe("a disowned volume", () => {
  it("is untagged in place of being deleted, and keeps its fence", () => {
    const item = { ...db, intent: "Delete", annotations: { "nodeward.dev/disown": "true" } };
    const [command] = commandsOf(planned([thick("db", 1000, { fence: "move" })], [item]).decisions[0]);
    assert.match(command, /^lvchange .* --deltag=nodeward.dev\/volume=db --deltag=nodeward.dev\/uid=uid-db$/);
  });
});
