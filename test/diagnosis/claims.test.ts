import assert from "node:assert/strict";
import { claimConditions, volumeConditions } from "../../api/reasons/storage.ts";
import { screenOf } from "../../cli/output.ts";
import { fleetOf } from "../../cli/status/fleet.ts";
import { describeExplanation } from "../../cli/why/text.ts";
import { causesOf } from "../../diagnosis/causes.ts";
import { blockAmong, needsItsClaims } from "../../diagnosis/pending-pods.ts";
import { podTroubles } from "../../diagnosis/pods.ts";
import { problemsOf } from "../../diagnosis/problems.ts";
import { withHealth } from "../../hub/claims/claim-status.ts";
import { chooseCandidate } from "../../hub/claims/space.ts";

const unscheduled = (reason) => ({ conditions: [{ type: "PodScheduled", status: "False", reason, message: "0/2" }] });
const podWith = (spec = {}, status = unscheduled("Unschedulable")) => ({
  metadata: { name: "db-0", namespace: "shop" },
  spec,
  status,
});

describe("a Pending pod of a bound claim", () => {
  const node = { metadata: { name: "a", labels: { zone: "east" } } };
  const home = { name: "a", node, isRetired: false };
  const reasonFor = (pod, more = {}) =>
    blockAmong([pod], { claim: { metadata: {} }, home, others: () => [], ...more })?.reason;

  it("is told the first thing that would have to change", () => {
    const placed = podWith({ nodeName: "a" }, {});
    const cordoned = { ...home, node: { ...node, spec: { unschedulable: true } } };
    const tainted = { ...home, node: { ...node, spec: { taints: [{ key: "a", effect: "NoSchedule" }] } } };
    for (const [reason, pod, more] of [
      [undefined, placed],
      [undefined, placed, { home: cordoned }],
      ["NodeGone", placed, { home: { ...home, isRetired: true } }],
      ["NodeGone", podWith(), { home: { ...home, node: undefined }, lacks: "LVMLogicalVolume v" }],
      ["NoVolume", placed, { lacks: "LVMLogicalVolume v" }],
      ["VolumesApart", podWith(), { others: () => [["wal", "b"]] }],
      ["WrongNode", podWith({ nodeName: "b" }, {})],
      ["WrongNode", podWith({ nodeSelector: { zone: "west" } }), { home: cordoned }],
      ["NodeUnavailable", podWith({ nodeSelector: { zone: "east" } }), { home: cordoned }],
      ["PodUnschedulable", podWith(), { home: tainted }],
      ["ClaimDeleted", podWith(), { claim: { metadata: { deletionTimestamp: "now" } } }],
    ]) {
      assert.equal(reasonFor(pod, more), reason, JSON.stringify([pod, more]));
    }
  });

  it("does not count while it is gated, or yet to be tried", () => {
    const pods = [podWith(), podWith({}, unscheduled("SchedulingGated")), podWith({}, {})];
    assert.deepEqual(pods.map(needsItsClaims), [true, false, false]);
  });
});

describe("a wait for room", () => {
  const room = (node, mebibytes) => ({
    node,
    group: `${node}-data`,
    freeBytes: mebibytes * 2n ** 20n,
    extentBytes: 1n,
  });

  it("gives the size asked and the most that is free, in a text that small changes leave as it is", () => {
    const why = (...rooms) => chooseCandidate(rooms, 2n ** 40n).why;
    const expected = "not enough space for 1Ti: the most that is free is 20Gi, in LVMVolumeGroup b-data on node b";
    assert.equal(why(room("a", 900n), room("c", 20_500n), room("b", 20_600n)), expected);
    assert.equal(why(room("c", 20_700n), room("b", 20_480n)), expected);
    assert.match(why(room("a", 900n), { why: "b is away" }), /free is 900Mi, .* on node a; b is away$/);
  });
});

describe("a volume in trouble", () => {
  const { ready, redundant } = volumeConditions;
  const lost = ready.make(false, "Lost", "its disk is missing");
  const healthWith = (...conditions) =>
    withHealth({}, { metadata: {} }, { metadata: { name: "pvc-1" }, status: { conditions } });

  it("puts a condition and an Event on its claim if it is lost or degraded, and not if it is merely unread", () => {
    const degraded = redundant.make(false, "Degraded", "one leg is missing");
    const told = ({ conditions = [], events = [] }) => [...conditions, ...events].map(({ reason }) => reason);
    assert.deepEqual(told(healthWith(lost, degraded)), ["Lost", "Lost"]);
    assert.deepEqual(told(healthWith(ready.make(true, "Created", ""), degraded)), ["Degraded", "Degraded"]);
    assert.deepEqual(told(healthWith(ready.make("Unknown", "ScanFailed", ""), redundant.make(true, "InSync", ""))), []);
  });

  it("is one problem, under the name of the claim while that has it", () => {
    const problemsWith = (released, claims) => {
      const Volume = [{ name: "pvc-1", node: "a", claim: "shop/data", released, conditions: [lost] }];
      const fleet = fleetOf((kind) => ({ Volume, Claim: claims })[kind] ?? [], {});
      return problemsOf(fleet, 0).map(({ object, volume, fix }) => [object, volume, /restore --latest/.test(fix)]);
    };
    const conditions = [claimConditions.volumeHealthy.make(false, "Lost", "")];
    const claim = { name: "data", namespace: "shop", node: "a", conditions };
    assert.deepEqual(problemsWith(false, [claim]), [["claim/shop/data", "pvc-1", true]]);
    // A later claim of that name must not be restored for it.
    assert.deepEqual(problemsWith(true, []), [["volume/pvc-1", undefined, false]]);
  });
});

describe("a node that is away", () => {
  it("is one problem, which names its claims", () => {
    const Agent = [{ name: "a", connected: false, conditions: [] }];
    const Volume = ["shop/wal", "shop/data", ""].map((claim) => ({ name: "v", node: "a", claim, conditions: [] }));
    const problems = problemsOf(
      fleetOf((kind) => ({ Agent, Volume })[kind] ?? [], {}),
      0,
    );
    assert.deepEqual(
      problems.map(({ message }) => message),
      ["the agent has no stream to the hub; it holds 2 claims: shop/data, shop/wal"],
    );
  });
});

describe("the root of a trouble", () => {
  const link = (object, troubles, ...because) => ({ object, state: "", troubles, details: [], because });
  const error = (reason, message) => [{ grade: "error", reason, message }];

  it("is a pod's image or exit code, whatever else is wrong behind the pod", () => {
    const behind = link("volume/a", error("Degraded", "one leg is missing"));
    const waiting = { reason: "ImagePullBackOff", message: "not found" };
    const terminated = { exitCode: 3, reason: "Error", message: "starting\nno such table\n" };
    const messages = [
      { phase: "Pending", containerStatuses: [{ name: "app", state: { waiting } }] },
      { phase: "Failed", containerStatuses: [{ name: "app", state: { terminated } }] },
    ].map((status) => causesOf([link("pod/a", podTroubles(podWith({}, status)), behind)])[1].message);
    assert.deepEqual(messages, ["container app: not found", "container app exited with code 3 (Error): no such table"]);
  });

  it("is said once, however many objects repeat it or lead to it", () => {
    const root = "the disk that held it is missing";
    const volume = { ...link("volume/pvc-1", error("Lost", root)), claim: "shop/data" };
    const claim = { ...link("claim/shop/data", error("Lost", `pvc-1: ${root}`), volume), details: [`Event: ${root}`] };
    const chain = link("statefulset/shop/db", [], link("pod/shop/a", [], claim), link("pod/shop/b", [], claim));
    const explanation = { chain, causes: causesOf([chain]), hub: { state: "up" }, unread: [] };
    assert.deepEqual(describeExplanation(explanation, screenOf({}, {}), 0).split("\n"), [
      "statefulset/shop/db",
      "  -> pod/shop/a",
      "    -> claim/shop/data",
      "       Lost: pvc-1: (see below)",
      "      -> volume/pvc-1 of claim shop/data",
      "         Lost",
      "  -> pod/shop/b",
      "    -> claim/shop/data (as above)",
      "",
      `Cause: volume/pvc-1 of claim shop/data: Lost: ${root}`,
    ]);
  });
});
