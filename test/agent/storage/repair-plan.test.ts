import assert from "node:assert/strict";
import { Executor } from "../../../agent/storage/executor.ts";
import { loggedScope } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { commandsOf, llv, lv, lvg, mi, ours, plan, pool, reasonOf, vg } from "./planned.ts";

const repairs = ({ layout }) => layout.filter(({ item }) => !item).flatMap(commandsOf);
const thickItem = (size = "4Mi", more = {}) => llv("v", size, { thinPool: "" }, more);

function thick(...tags) {
  const volume = ours("v", 4, { type: "thick", pool: "", linear: true });
  return { ...volume, tags: [...volume.tags, ...tags.map((tag) => `nodeward.dev/${tag}`)] };
}

describe("planning after LVM was cut off", () => {
  it("does not say Created of a volume whose pool has a suspended part, and refreshes the pool", () => {
    const [whole, metadata, spare] = pool(1024);
    const planned = plan(
      [vg("a", [whole, { ...metadata, suspended: true }, spare, ours("v", 4)])],
      [lvg("a")],
      [llv("v", "4Mi")],
    );
    assert.deepEqual(
      [reasonOf(planned.volumes[0]), ...repairs(planned).slice(0, 2)],
      ["Suspended", "clearInactiveTables", "lvchange --refresh"],
    );
  });

  it("makes an unfinished volume again, unless it was ever reported or handed out", () => {
    const first = (volume, intended = thickItem()) =>
      commandsOf(plan([vg("a", [volume])], [lvg("a")], [intended]).volumes[0])[0].split(" ")[0];
    const recorded = thickItem("4Mi", { annotations: { "nodeward.dev/uuid": "uuid-v" } });
    assert.deepEqual(
      [
        first(thick("unfinished=true")),
        first(thick("unfinished=true"), recorded),
        first(thick("unfinished=true", "content=xfs")),
      ],
      ["lvremove", "lvchange", "lvchange"],
    );
  });

  it("marks thin volumes and copies as unfinished too, and neither activates nor copies one that still is", () => {
    const copy = llv("copy", "4Mi", { source: { kind: "LVMLogicalVolume", name: "v" } });
    const planWith = (...volumes) => plan([vg("a", [...pool(1024), ...volumes])], [lvg("a")], [llv("v", "4Mi"), copy]);
    for (const decision of [planWith().volumes[0], planWith(ours("v", 4)).volumes[1]])
      assert.match(commandsOf(decision).join(), /^lvcreate .*addtag=\S*unfinished.*,lvchange --deltag=\S*unfinished/);
    const cut = planWith({ ...thick("unfinished=true"), type: "thin", pool: "pool", active: false });
    assert.deepEqual([repairs(cut), ...cut.volumes.map(reasonOf)], [[], "Creating", "SourceNotReady"]);
  });

  it("wipes no unfinished volume that is deleted, since a thin one may not activate", () => {
    const deleted = llv("v", "4Mi", { thinPool: "", cleanup: "Discard" }, { intent: "Delete" });
    const first = (volume) => commandsOf(plan([vg("a", [volume])], [lvg("a")], [deleted]).volumes[0])[0];
    assert.match(first(thick("unfinished=true")), /^lvremove/);
    assert.match(first(thick("unfinished=true", "content=xfs")), /wipe=Discard:0/);
  });

  it("removes of a half-made pool only the untagged, closed volumes of the noted names and size", () => {
    const removed = (volumes, note = [`nodeward.dev/new-pool=${mi(12)}:pool:lvol0`]) => {
      const group = vg("a", volumes);
      const { layout } = plan([{ ...group, tags: [...group.tags, ...note] }], [lvg("a", [{ size: "1Gi" }])]);
      const commands = layout.flatMap(({ operation }) => operation?.actions ?? []).map(({ command }) => command);
      return commands.filter(({ name }) => name === "lvremove").flatMap(({ operands }) => operands);
    };
    const left = [lv("pool", "thick", 12), lv("lvol0", "thick", 12), lv("lvol1", "thick", 12)];
    assert.deepEqual(removed(left), ["a/pool", "a/lvol0"]);
    assert.deepEqual(removed(left, []), []);
    assert.deepEqual(removed([lv("pool", "pool", 12), lv("lvol0", "thick", 16)]), []);
    assert.deepEqual(removed([lv("pool", "thick", 12, { open: true }), lv("lvol0", "thick", 12, { tags: ["x"] })]), []);
  });

  it("waits longer before each restart of a pool that keeps failing, though each restart works", async () => {
    const clock = skippingClock();
    const { scope, stop } = loggedScope("executor", clock);
    const executor = new Executor(scope, undefined, { write: async () => {} });
    const [restart] = plan([vg("a", pool(1024, { health: "needs_check" }))], [lvg("a")]).layout;
    let restarts = 0;
    for (let second = 0; second < 1200; second++, clock.skip(1000)) {
      if (!executor.isDue(restart)) continue;
      await executor.run(restart, restart.operation);
      executor.keepOnly([]);
      restarts++;
    }
    await stop();
    assert.ok(restarts >= 3 && restarts <= 12, `${restarts} restarts`);
  });
});

describe("planning zeros", () => {
  const zero = { annotations: { "nodeward.dev/zero": "true" } };

  it("zeroes no volume that exists, is adopted, is a copy or was handed out, whatever its object says", () => {
    const adopting = { annotations: { ...zero.annotations, "nodeward.dev/adopt": "true" } };
    const copy = llv("copy", "4Mi", { source: { kind: "LVMLogicalVolume", name: "origin" } }, zero);
    const decisions = [
      plan([vg("a", [thick()])], [lvg("a")], [thickItem("4Mi", zero)]),
      plan([vg("a", [lv("v", "thick", 4)])], [lvg("a")], [thickItem("4Mi", adopting)]),
      plan([vg("a", [thick("zero=0", "content=block")])], [lvg("a")], [thickItem("4Mi", zero)]),
      plan([vg("a", [...pool(1024), ours("origin", 4)])], [lvg("a")], [copy, llv("origin", "4Mi")]),
    ].map(({ volumes }) => volumes[0]);
    assert.deepEqual(
      decisions.flatMap(({ job }) => job ?? []),
      [],
    );
    assert.doesNotMatch(decisions.flatMap(commandsOf).join(), /addtag=nodeward.dev\/zero/);
  });

  it("takes the marks of an unfinished creation off an orphan that is adopted", () => {
    const tags = ["volume=gone", "uid=earlier", "zero=40", "unfinished=true"].map((tag) => `nodeward.dev/${tag}`);
    const adopting = thickItem("4Mi", { annotations: { ...zero.annotations, "nodeward.dev/adopt": "true" } });
    const [decision] = plan([vg("a", [{ ...thick(), tags }])], [lvg("a")], [adopting]).volumes;
    assert.equal(decision.job, undefined);
    assert.match(commandsOf(decision)[0], /deltag=nodeward.dev\/zero=40 --deltag=nodeward.dev\/unfinished=true/);
  });

  it("zeroes what any plain raw volume grows by, unless its object opts out", () => {
    const first = (volume, setting?) => {
      const annotations = setting ? { "nodeward.dev/zero": setting } : {};
      const [decision] = plan([vg("a", [volume])], [lvg("a")], [thickItem("8Mi", { annotations })]).volumes;
      return commandsOf(decision)[0].split(" ")[0];
    };
    const raw = thick("content=block");
    assert.deepEqual([first(raw), first(thick(), "true")], ["lvcreate", "lvcreate"]);
    assert.deepEqual(
      [first(raw, "false"), first(thick("content=ext4")), first({ ...raw, linear: false })],
      ["lvextend", "lvextend", "lvextend"],
    );
  });

  it("removes the space that was set aside for a volume which is gone, or is to grow no more", () => {
    const growth = lv("growth", "thick", 8, { tags: ["nodeward.dev/growth-of=uuid-v", "nodeward.dev/zero=0"] });
    assert.match(repairs(plan([vg("a", [growth])], [lvg("a")]))[0], /^lvremove .*uuid-growth/);
    const planned = plan([vg("a", [thick(), growth])], [lvg("a")], [thickItem("4Mi", zero)]);
    assert.deepEqual(repairs(planned), []);
    assert.match(commandsOf(planned.volumes[0])[0], /^lvremove .*uuid-growth/);
  });
});

describe("planning for a group that other nodes may see", () => {
  function group(node, more = {}) {
    const inLvm = vg("a", [ours("v", 4, { type: "thick", pool: "", active: false })], more);
    return { ...inLvm, tags: [...inLvm.tags.slice(0, 2), ...(node ? [`nodeward.dev/node=${node}`] : [])] };
  }
  const activates = (...given) => repairs(plan(...given)).length > 0;

  it("activates with no hub only what has this node's tag, and one with none once the hub gives it to this node", () => {
    assert.deepEqual(
      ["here", "there", ""].map((node) => activates([group(node)], [])),
      [true, false, false],
    );
    assert.deepEqual(
      ["there", ""].map((node) => activates([group(node)], [lvg("a")])),
      [false, true],
    );
  });

  it("stops what is active of another node's group, also as it takes it over, but nothing that is open or not ours", () => {
    const volumes = [...pool(1024), ours("v", 4), ours("used", 4, { pool: "", open: true }), lv("root", "thick", 4)];
    const wanted = lvg("a");
    wanted.spec.departedNode = "there";
    const { actions } = plan([group("there", { volumes })], [wanted]).group.operation;
    assert.deepEqual(
      actions.map(({ command }) => [command.name, ...command.operands].join(" ")),
      ["lvchange a/v a/pool", "vgchange a"],
    );
    assert.deepEqual(actions[0].command.options, ["--activate=n"]);
    assert.deepEqual(plan([group("there", { volumes })], []).layout[0].operation.actions, [actions[0]]);
  });

  it("serves a group of an earlier release that cannot be tagged because a disk is missing", () => {
    const disks = [{ uuid: "gone", path: "", missing: true }];
    const planned = plan([group("", { disks })], [lvg("a")], [llv("v", "4Mi", { thinPool: "" })]);
    assert.deepEqual(
      [planned.group.operation, reasonOf(planned.volumes[0]), repairs(planned).length],
      [undefined, "Created", 1],
    );
  });

  it("says unknown, not lost or deleted, of a group that LVM could not read, and serves the others", () => {
    const [unread, gone] = [lvg("b"), llv("w", "4Mi", { group: "b", existed: true }, { intent: "Delete" })];
    unread.spec.uuid = "uuid-b";
    const planned = plan([vg("a", [thick()])], [unread, lvg("a")], [gone, thickItem()], { unread: "bad metadata" });
    assert.deepEqual([planned.group, ...planned.volumes].map(reasonOf), ["ScanFailed", "ScanFailed", "Created"]);
    assert.equal(planned.orphans, undefined);
  });
});
