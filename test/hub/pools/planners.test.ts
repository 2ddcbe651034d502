import assert from "node:assert/strict";
import fc from "fast-check";
import { matchesSelector } from "../../../api/label-selector.ts";
import { groupNameFor, poolFinalizer } from "../../../api/pool-names.ts";
import { planLayout } from "../../../hub/pools/layout-plan.ts";
import { placeNode } from "../../../hub/pools/membership-plan.ts";
import { limitPart } from "../../../hub/pools/pool-status.ts";

describe("a node's pool", () => {
  const pool = (name, metadata = {}) => ({
    metadata: { name, ...metadata },
    spec: { nodeSelector: { matchLabels: { [name]: "" } } },
  });
  const deleted = { deletionTimestamp: "2026-01-01T00:00:00Z" };
  const pools = [
    pool("a"),
    pool("b"),
    pool("going", { ...deleted, finalizers: [poolFinalizer] }),
    pool("gone", deleted),
  ];
  const cases = [
    ["", "a", undefined, []],
    ["b", "a", "b", []],
    ["a b", "b", "b", ["a", "b"]],
    ["a b", undefined, undefined, ["a", "b"]],
    ["a b", "other", undefined, ["a", "b"]],
    ["a going", "going", "going", ["a", "going"]],
    ["a going", undefined, "a", []],
    ["a gone", "gone", "a", []],
  ] as const;
  for (const [matched, was, expected, rivals] of cases) {
    it(`is ${expected ?? "the default"} if it matches [${matched}] and was in ${was ?? "the default"}`, () => {
      const labels = Object.fromEntries(matched.split(" ").map((name) => [name, ""]));
      assert.deepEqual(placeNode(labels, was, pools), { pool: expected, rivals });
    });
  }
});

describe("the layout of one node", () => {
  const entry = (name, matchLabels = {}) => ({ name, blockDeviceSelector: { matchLabels } });
  const group = (vgName, blockDeviceSelector, metadata = {}) => ({
    metadata: {
      name: `n.${vgName}`,
      labels: { "nodeward.dev/pool": "p", "nodeward.dev/volume-group": vgName },
      ...metadata,
    },
    spec: { type: "Local", local: { nodeName: "n" }, actualVGNameOnTheNode: vgName, blockDeviceSelector },
  });
  const plan = (entries, groups = [], isTaken = () => false) =>
    planLayout({ pool: "p", node: "n", entries, groups, isTaken });

  it("asks for a mirrored thin pool in an annotation, also of a group that exists", () => {
    const pool = { name: "safe", size: "50%" };
    const entries = [{ ...entry("data"), thinPools: [{ ...pool, raid: "raid1" }] }];
    const { wanted } = plan(entries)[0].write;
    assert.deepEqual(wanted.metadata.annotations, { "nodeward.dev/raid1-thin-pools": "safe" });
    assert.deepEqual(wanted.spec.thinPools, [pool]);
    assert.equal(plan(entries, [wanted])[0].write, undefined);
    assert.ok(plan(entries, [{ ...wanted, metadata: { ...wanted.metadata, annotations: {} } }])[0].write);
  });
  const outcomes = (plans) => plans.map(({ write, shortfall }) => (write ? "write" : shortfall?.reason));

  it("gives any disk to the first that selects it and to no other, or refuses the entry", () => {
    const key = fc.constantFrom("a", "b");
    const requirement = fc.oneof(
      fc.record({ key, operator: fc.constantFrom("In", "NotIn"), values: fc.subarray(["1", "2"], { minLength: 1 }) }),
      fc.record({ key, operator: fc.constantFrom("Exists", "DoesNotExist") }),
    );
    const selector = fc.record({ matchExpressions: fc.array(requirement, { maxLength: 2 }) });
    const values = [undefined, "1", "2", "3"];
    const disks = values.flatMap((a) => values.map((b) => ({ ...(a && { a }), ...(b && { b }) })));
    const holds = fc.property(selector, fc.array(selector, { minLength: 1, maxLength: 3 }), (outside, selectors) => {
      const entries = selectors.map((blockDeviceSelector, at) => ({ name: `e${at}`, blockDeviceSelector }));
      plan(entries, [group("outside", outside)]).forEach(({ write, shortfall }, at) => {
        const earlier = [outside, ...selectors.slice(0, at)];
        const isShared = (disk) => earlier.some((other) => matchesSelector(other, disk));
        const selected = disks.filter((disk) => matchesSelector(selectors[at], disk));
        if (!write) return assert.ok(shortfall.reason === "SelectorsOverlap" && selected.some(isShared));
        assert.deepEqual(
          disks.filter((disk) => matchesSelector(write.wanted.spec.blockDeviceSelector, disk)),
          selected.filter((disk) => !isShared(disk)),
        );
      });
    });
    fc.assert(holds, { numRuns: 500 });
  });

  it("says which selectors cannot be kept apart", () => {
    const [, shadowed] = plan([entry("all"), entry("ssd", { rota: "false" })]);
    assert.match(shadowed.shortfall.message, /volumeGroups\[ssd\].* only disks that go to entry all/);
    const [, rest] = plan([entry("big", { rota: "false", size: "1Ti" }), entry("rest")]);
    assert.match(rest.shortfall.message, /volumeGroups\[rest\].* and entry big could select the same disk/);
    const [renamed] = plan([entry("new", { rota: "false" })], [group("old", { matchLabels: { rota: "false" } })]);
    assert.match(renamed.shortfall.message, /go to LVMVolumeGroup n.old/);
  });

  it("leaves out the disks that another group lists by name", () => {
    const byName = { key: "kubernetes.io/metadata.name", operator: "In", values: ["dev-1"] };
    const [{ write }] = plan(
      [entry("rest")],
      [group("own", { matchLabels: { host: "n" }, matchExpressions: [byName] })],
    );
    assert.deepEqual(write.wanted.spec.blockDeviceSelector.matchExpressions, [{ ...byName, operator: "NotIn" }]);
  });

  it("changes nothing beside a group that must keep an old selector", () => {
    const entries = [entry("first", { a: "1", b: "1" }), entry("second")];
    assert.deepEqual(outcomes(plan(entries)), ["write", "SelectorsOverlap"]);
    assert.deepEqual(outcomes(plan(entries, [group("second", {})])), ["Pending", "SelectorsOverlap"]);
    const paused = group("second", {}, { annotations: { "nodeward.dev/paused": "true" } });
    assert.deepEqual(outcomes(plan([entry("first", { a: "1" }), entry("second")], [paused])), ["Pending", "Paused"]);
  });

  it("takes back its group when that is imported again, and no group that is being deleted or is another's", () => {
    const outcomeWith = (metadata) => outcomes(plan([entry("fast")], [group("fast", {}, metadata)]))[0];
    assert.equal(outcomeWith({ labels: undefined }), "write");
    assert.equal(outcomeWith({ labels: undefined, name: "hand-made" }), "NameTaken");
    assert.equal(outcomeWith({ labels: { "nodeward.dev/volume-group": "fast" } }), "NameTaken");
    assert.equal(outcomeWith({ deletionTimestamp: "2026-01-01T00:00:00Z" }), "NotReady");
    assert.deepEqual(outcomes(plan([entry("fast")], [], () => true)), ["NameTaken"]);
  });

  it("names no two groups alike, however long the node's name", () => {
    const long = `${"a".repeat(230)}.b`;
    const pairs = [
      ["a-b", "c"],
      ["a", "b-c"],
      [`${long}1`, "x".repeat(63)],
      [`${long}2`, "x".repeat(63)],
    ];
    const names = pairs.map(([node, name]) => groupNameFor(node, name));
    assert.equal(new Set(names).size, pairs.length);
    assert.equal(Math.max(...names.map(({ length }) => length)), 253);
  });
});

describe("what a pool says of its maintenance limit", () => {
  const example = { maxParallelOperations: 2, maxUnavailable: "10%" };
  const cases = [
    [example, 9, { maxParallelOperations: 5 }, "AdmitsNothing"],
    [example, 10, { maxParallelOperations: 1 }, "Reachable"],
    [example, 20, { maxParallelOperations: 1 }, "CappedByCluster"],
    [example, 20, { maxParallelOperations: "2%" }, "Reachable"],
    [example, 20, { maxParallelOperations: 5, maxUnavailable: 0 }, "CappedByCluster"],
    [example, 0, { maxParallelOperations: 1 }, "Reachable"],
  ] as const;
  for (const [maintenance, members, bounds, reason] of cases) {
    it(`is ${reason} with ${members} members under ${JSON.stringify(bounds)}`, () => {
      const { condition } = limitPart({ spec: { maintenance } }, members, { key: "a/default", bounds, nodes: 100 });
      assert.equal(condition.reason, reason);
    });
  }
});
