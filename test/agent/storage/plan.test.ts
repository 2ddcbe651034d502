import assert from "node:assert/strict";
import fc from "fast-check";
import { Reservations } from "../../../agent/storage/executor.ts";
import { groupTrouble } from "../../../agent/storage/plan/group-report.ts";
import { commandsOf, llv, lvg, mi, ours, plan, pool, reasonOf, vg } from "./planned.ts";

// Thin pools need device-mapper, so their arithmetic is tried here on made-up scans, and their use in test/node.

describe("planning thin pools", () => {
  const fixed = { "nodeward.dev/grow-thin-pools": "false" };

  it("gives a 100% pool all but its metadata, and then wants no more", () => {
    const groups = [lvg("a", [{ size: "100%" }])];
    assert.match(
      commandsOf(plan([vg("a", [])], groups).group)[1],
      new RegExp(`--size=${mi(10216)}b --poolmetadatasize=${mi(12)}b`),
    );
    const { group, volumes } = plan([vg("a", pool(10216))], groups, [llv("v", "8Gi")]);
    assert.deepEqual([group.operation, reasonOf(group), reasonOf(volumes[0])], [undefined, "Applied", "Creating"]);
  });

  it("keeps a pool's discards from the files under it, and passes them down to disks", () => {
    const inLvm = [
      vg("a", [], {
        disks: [{ path: "/dev/loop7", sizeBytes: 0n, deviceBytes: 0n, dataOffset: 0n, trailerBytes: 0n }],
      }),
    ];
    const creation = (files) => commandsOf(plan(inLvm, [lvg("a", [{ size: "1Gi" }])], [], { files }).group)[1];
    assert.match(creation([{ loopDevice: "/dev/loop7", sizeBytes: 0n }]), /^lvcreate .*--discards=nopassdown/);
    assert.doesNotMatch(creation([]), /discards/);
  });

  it("names a pool that does not fit or would shrink", () => {
    assert.match(
      plan([vg("a", [])], [lvg("a", [{ size: "10Gi" }])]).group.report.conditions[0].message,
      /thinPools\[pool\].size: .* do not fit/,
    );
    assert.match(
      plan([vg("a", pool(2048))], [lvg("a", [{ size: "1Gi" }], { annotations: fixed })]).group.report.conditions[0]
        .message,
      /never shrinks/,
    );
  });

  it("never lets the creations of one pass overrun the allocation limit", () => {
    const property = fc.property(fc.array(fc.integer({ min: 1, max: 2000 }), { maxLength: 12 }), (sizes) => {
      const wanted = sizes.map((size, at) => llv(`v${at}`, `${size}Mi`));
      const { volumes } = plan(
        [vg("a", [...pool(2048), ours("old", 1024)])],
        [lvg("a", [{ size: "2Gi", allocationLimit: "150%" }])],
        wanted,
      );
      const reserved = new Reservations();
      const run = volumes.filter(({ operation }) => operation && reserved.take(operation.reservations));
      const total = run.reduce(
        (sum, decision) => sum + BigInt(/virtualsize=(\d+)b/.exec(commandsOf(decision)[0])[1]),
        0n,
      );
      assert.ok(total <= mi(2048));
      assert.equal(run.length > 0, sizes.length > 0);
    });
    fc.assert(property);
  });

  it("keeps apart the pools of one name in two groups", () => {
    const inLvm = [vg("a", [...pool(1024), ours("full", 1024)]), vg("b", pool(1024))];
    const groups = ["a", "b"].map((name) => lvg(name, [{ size: "1Gi" }]));
    assert.deepEqual(plan(inLvm, groups, [llv("x", "1Gi"), llv("y", "1Gi", { group: "b" })]).volumes.map(reasonOf), [
      "NotEnoughSpace",
      "Creating",
    ]);
  });

  it("warns of and refuses on full metadata as on full data, and grows only what is full", () => {
    const at = (use, annotations = {}) =>
      plan([vg("a", pool(1024, use))], [lvg("a", [{ size: "1Gi" }], { annotations })], [llv("v", "4Mi")]);
    const health = ({ group }) => group.report.conditions.at(-1).reason;
    assert.deepEqual(
      [79, 80, 90].map((metadataPercent) => health(at({ metadataPercent }))),
      ["Healthy", "NearlyFull", "Refusing"],
    );
    assert.equal(reasonOf(at({ metadataPercent: 90 }).volumes[0]), "ThinPoolNotReady");
    assert.equal(at({ dataPercent: 99 }, fixed).group.operation, undefined);
    assert.deepEqual(commandsOf(at({ metadataPercent: 85 }).group), [`lvextend --poolmetadatasize=${mi(20)}b`]);
    assert.deepEqual(commandsOf(at({ dataPercent: 85 }).group), [`lvextend --size=${mi(1232)}b`]);
  });

  it("grows a pool only into room that no volume or pool was promised, and never one that is another's", () => {
    const grown = (wanted, pools = [{ size: "1Gi" }]) => {
      const inLvm = [vg("a", pool(1024, { dataPercent: 85 }), { freeBytes: mi(300) })];
      return plan(inLvm, [lvg("a", pools)], wanted)
        .layout.flatMap(commandsOf)
        .filter((each) => each.startsWith("lvextend"));
    };
    const thick = (size) => [llv("v", size, { thinPool: "" })];
    assert.deepEqual(grown(thick("200Mi")), [`lvextend --size=${mi(1124)}b`]);
    assert.deepEqual(grown(thick("300Mi")), []);
    assert.deepEqual(grown(thick("1Ti")), [`lvextend --size=${mi(1232)}b`]);
    assert.deepEqual(grown([], [{ size: "1Gi" }, { name: "second", size: "200Mi" }]), [`lvextend --size=${mi(1124)}b`]);
    assert.deepEqual(grown([], []), []);
  });

  it("reports a pool's use in whole percents", () => {
    const [before, after] = [41.01, 41.99].map(
      (dataPercent) => plan([vg("a", pool(1024, { dataPercent }))], [lvg("a")]).group.report,
    );
    assert.deepEqual(before, after);
  });

  it("does not make a vanished pool again over the volumes that were in it", () => {
    const lost = llv("v", "1Gi", {}, { annotations: { "nodeward.dev/uuid": "uuid-v" } });
    const { group, volumes } = plan([vg("a", [])], [lvg("a", [{ size: "1Gi" }])], [lost]);
    assert.deepEqual([group.operation, reasonOf(group), reasonOf(volumes[0])], [undefined, "ThinPoolLost", "Lost"]);
  });

  it("makes no pool before it knows whether volumes were in it", () => {
    const { group } = plan([vg("a", [])], [lvg("a", [{ size: "1Gi" }])], [], { complete: false });
    assert.equal(group.operation, undefined);
    assert.match(group.report.conditions[0].message, /once the hub has listed/);
  });

  it("warns before LVM's metadata area is full", () => {
    const { conditions } = plan([vg("a", [], { metadataPercent: 83 })], [lvg("a")]).group.report;
    assert.equal(conditions.find(({ type }) => type === "nodeward.dev/MetadataSpace").reason, "NearlyFull");
  });
});

describe("planning after a disk's return", () => {
  const repairs = ({ layout }) =>
    layout
      .filter((decision) => !decision.item)
      .flatMap(({ operation }) => operation?.actions ?? [])
      .map(({ command }) => [command.options[0], ...command.operands].join(" "));
  const inFailedPool = (...volumes) =>
    plan([vg("a", [...pool(1024, { health: "failed" }), ...volumes])], [lvg("a")], [llv("v", "4Mi")]);

  it("says Created only of the volumes that are not mapped onto its old device", () => {
    const thick = (name) => ours(name, 4, { type: "thick", pool: "" });
    const group = vg("a", [...pool(1024), ours("thin", 4), thick("thick"), thick("mapped")]);
    const wanted = [llv("thin", "4Mi"), ...["thick", "mapped"].map((name) => llv(name, "4Mi", { thinPool: "" }))];
    const planned = plan([group], [lvg("a")], wanted, { unmapped: new Set(["uuid-thick", "uuid-[pool_tmeta]"]) });
    assert.deepEqual(planned.volumes.map(reasonOf), ["Remapping", "Remapping", "Created"]);
    assert.deepEqual(repairs(planned), ["--activate=n a/thick a/pool a/thin"]);
    assert.deepEqual(
      planned.volumes.map(({ awaitedRepair }) => awaitedRepair),
      [planned.layout[0], planned.layout[0], undefined],
    );
  });

  it("gives a pool a new map, and does not stop it, while another's volume in it is active", () => {
    const group = vg("a", [...pool(1024), ours("foreign", 4, { tags: [] })]);
    const planned = plan([group], [lvg("a")], [], { unmapped: new Set(["uuid-[pool_tmeta]"]) });
    assert.deepEqual(repairs(planned), ["--refresh a/pool"]);
  });

  it("stops a failed pool with its idle volumes, and starts none of them meanwhile", () => {
    const planned = inFailedPool(ours("v", 4), ours("stopped", 4, { active: false }));
    assert.deepEqual(repairs(planned), ["--activate=n a/v a/pool"]);
    assert.deepEqual(
      [planned.volumes[0].report.status.phase, reasonOf(planned.volumes[0])],
      ["Failed", "ThinPoolFailed"],
    );
  });

  it("leaves a failed pool alone while a volume in it is open or another's, and names those", () => {
    const planned = inFailedPool(ours("v", 4), ours("mounted", 4, { open: true }), ours("foreign", 4, { tags: [] }));
    assert.deepEqual(repairs(planned), []);
    assert.match(planned.volumes[0].report.conditions[0].message, /once nothing uses mounted, foreign$/);
    assert.ok(planned.layout.some(({ polls }) => polls));
  });

  it("names a volume by its claim, in a failed pool and on a missing disk", () => {
    const claimed = ours("pvc-1", 4, { open: true, tags: ["nodeward.dev/claim=shop/data"] });
    const { message } = inFailedPool(ours("v", 4), claimed).volumes[0].report.conditions[0];
    assert.match(message, /once nothing uses claim shop\/data$/);
    const group = vg("a", [{ ...claimed, partial: true }], { disks: [{ uuid: "pv", missing: true }] });
    assert.match(groupTrouble(group).message, /is missing, and with it 1 in LVM: claim shop\/data;/);
  });
});

describe("planning copies", () => {
  const source = { source: { kind: "LVMLogicalVolume", name: "origin" } };
  const copyOf = (volumes, size, origin = llv("origin", "1136234735")) =>
    plan([vg("a", [...pool(8192), ours("origin", 1084), ...volumes])], [lvg("a")], [llv("copy", size, source), origin])
      .volumes[0];

  it("compares sizes after rounding, and refuses a copy that is smaller than its source", () => {
    assert.match(commandsOf(copyOf([], "1136234735"))[0], /^lvcreate .*--snapshot/);
    assert.equal(reasonOf(copyOf([], "1Gi")), "ValidationFailed");
  });

  it("does not say Created of a larger copy that a crash left at its source's size", () => {
    const copy = copyOf([ours("copy", 1084)], "2Gi");
    assert.deepEqual([copy.report.status.phase, commandsOf(copy)], ["Resizing", [`lvextend --size=${mi(2048)}b`]]);
  });

  it("makes no blank volume for a kind of source that it does not know", () => {
    const wanted = llv("v", "4Mi", { source: { kind: "Tape", name: "monday" } });
    const [decision] = plan([vg("a", pool(1024))], [lvg("a")], [wanted]).volumes;
    assert.deepEqual([decision.operation, reasonOf(decision)], [undefined, "ValidationFailed"]);
  });

  it("does not copy a source that is being deleted", () => {
    const copy = copyOf([], "2Gi", llv("origin", "1Gi", {}, { intent: "Delete" }));
    assert.deepEqual([copy.operation, reasonOf(copy)], [undefined, "SourceNotReady"]);
  });

  it("neither copies a half-wiped volume nor calls it Created while the hub holds it", () => {
    const origin = ours("origin", 4);
    origin.tags.push("nodeward.dev/wipe=RandomFillSinglePass:40");
    const wanted = [llv("copy", "4Mi", source), llv("origin", "4Mi", {}, { intent: "Hold" })];
    const [copy, held] = plan([vg("a", [...pool(1024), origin])], [lvg("a")], wanted).volumes;
    assert.deepEqual([copy.operation, reasonOf(copy), held.report], [undefined, "SourceNotReady", undefined]);
  });

  it("gives an orphaned snapshot only to an object that names the same origin", () => {
    const tags = ["nodeward.dev/snapshot=daily", "nodeward.dev/uid=earlier"];
    const inLvm = [vg("a", [...pool(1024), ours("x", 4), ours("y", 4), ours("daily", 4, { tags, origin: "x" })])];
    const reasonFor = (name) => {
      const of = { source: { kind: "LVMLogicalVolume", name } };
      const snapshot = llv("daily", "", of, { kind: "LVMLogicalVolumeSnapshot" });
      return reasonOf(plan(inLvm, [lvg("a")], [snapshot, llv(name, "4Mi")]).volumes[0]);
    };
    assert.deepEqual(["x", "y"].map(reasonFor), ["Tagging", "Mismatch"]);
  });
});

describe("planning adoption", () => {
  const adopt = { annotations: { "nodeward.dev/adopt": "true" } };

  it("makes no volume, copy or snapshot where there is none to adopt", () => {
    const source = { source: { kind: "LVMLogicalVolume", name: "origin" } };
    const wanted = [
      llv("thin", "4Mi", {}, adopt),
      llv("thick", "4Mi", { thinPool: "" }, adopt),
      llv("copy", "4Mi", source, adopt),
      llv("snap", "", source, { ...adopt, kind: "LVMLogicalVolumeSnapshot" }),
    ];
    const inLvm = [vg("a", [...pool(1024), ours("origin", 4)])];
    const { volumes } = plan(inLvm, [lvg("a")], [...wanted, llv("origin", "4Mi")]);
    for (const each of volumes.slice(0, -1))
      assert.deepEqual(
        [each.operation, each.report.status.phase, reasonOf(each)],
        [undefined, "Failed", "NothingToAdopt"],
      );
  });

  it("makes no group where there is none to adopt, unless the adopted one was given up", () => {
    assert.equal(reasonOf(plan([], [lvg("a", [], adopt)]).group), "NothingToAdopt");
    const replaced = lvg("a", [], { annotations: { ...adopt.annotations, "nodeward.dev/drop-disks": "old" } });
    replaced.spec.uuid = "old";
    assert.match(plan([], [replaced]).group.report.conditions[0].message, /matches no consumable device/);
  });
});

describe("planning what another's CRD let through", () => {
  it("makes no command of a name that looks like an option or a tag, and goes on with other objects", () => {
    const bad = [llv("a", "4Mi", { lvName: "--force" }), llv("b", "4Mi", { lvName: "x/../y" }), llv("c", "lots")];
    const group = lvg("new");
    group.spec.vgName = "@all";
    const { layout, volumes } = plan(
      [vg("a", pool(1024))],
      [lvg("a", [{ name: "-y", size: "4Mi" }]), group],
      [...bad, llv("d", "4Mi")],
    );
    assert.deepEqual(volumes.map(reasonOf), ["ValidationFailed", "ValidationFailed", "ValidationFailed", "Creating"]);
    assert.deepEqual(layout.map(reasonOf), ["ValidationFailed", "ValidationFailed"]);
    assert.deepEqual(
      [...layout, ...volumes].filter(({ operation }) => operation),
      [volumes[3]],
    );
  });
});

describe("planning removals", () => {
  it("closes a LUKS mapping that nothing uses before a removal or a wipe, and at no other time", () => {
    const actionsFor = (state, intent, spec = {}) => {
      const inLvm = [vg("a", [...pool(1024), ours("v", 4, { open: true, ...state })])];
      return plan(inLvm, [lvg("a")], [llv("v", "4Mi", spec, { intent })]).volumes[0].operation?.actions;
    };
    const idle = { idleMapping: "nodeward_luks_v" };
    const closing = [{ type: "unmap", names: ["nodeward_luks_v"] }];
    assert.deepEqual(actionsFor(idle, "Delete"), closing);
    assert.deepEqual(actionsFor(idle, "Delete", { cleanup: "RandomFillSinglePass" }), closing);
    for (const kept of [actionsFor({}, "Delete"), actionsFor(idle, "Create"), actionsFor(idle, "Hold")])
      assert.equal(kept, undefined);
  });

  it("removes a half-wiped orphan through an object that names its UUID", () => {
    const tags = ["nodeward.dev/volume=v", "nodeward.dev/uid=earlier", "nodeward.dev/wipe=RandomFillSinglePass:40"];
    const wanted = llv("v", "4Mi", {}, { intent: "Delete", annotations: { "nodeward.dev/uuid": "uuid-v" } });
    const [decision] = plan([vg("a", [...pool(1024), ours("v", 4, { tags })])], [lvg("a")], [wanted]).volumes;
    assert.match(commandsOf(decision)[0], /^lvremove/);
  });

  it("plans a destructive command only for an item that is Delete and a volume proven to be its own", () => {
    const tags = fc.subarray(["nodeward.dev/volume=v", "nodeward.dev/uid=uid-v", "nodeward.dev/uid=earlier"]);
    const annotations = fc.record(
      { "nodeward.dev/uuid": fc.constantFrom("uuid-v", "other"), "nodeward.dev/adopt": fc.constant("true") },
      { requiredKeys: [] },
    );
    const intent = fc.constantFrom("Create", "Hold", "Delete");
    const property = fc.property(tags, annotations, intent, (onVolume, onObject, intended) => {
      const wanted = llv("v", "4Mi", {}, { intent: intended, annotations: onObject });
      const [decision] = plan(
        [vg("a", [...pool(1024), ours("v", 4, { tags: onVolume })])],
        [lvg("a")],
        [wanted],
      ).volumes;
      const recorded = onObject["nodeward.dev/uuid"];
      const proven =
        onVolume.includes("nodeward.dev/volume=v") &&
        (recorded ? recorded === "uuid-v" : onVolume.includes("nodeward.dev/uid=uid-v"));
      assert.equal(
        commandsOf(decision).some((command) => command.startsWith("lvremove")),
        intended === "Delete" && proven,
      );
    });
    fc.assert(property, { numRuns: 500 });
  });
});
