import assert from "node:assert/strict";
import fc from "fast-check";
import { timestamp } from "../../../api/object.ts";
import { planAdmissions } from "../../../hub/maintenance/admission-plan.ts";
import { forecastQueue } from "../../../hub/maintenance/forecast.ts";
import { PolicyIndex } from "../../../hub/maintenance/policies/policy-index.ts";
import { holds } from "../../support/properties.ts";
import { isInside, nearClockChanges, windows } from "./wall-clock.ts";

const node = (name, labels = {}, state = "up") => ({
  metadata: { name, labels },
  spec: { unschedulable: state === "cordoned" },
  status: { conditions: [{ type: "Ready", status: state === "down" ? "False" : "True" }] },
});
const request = (nodeName, metadata = {}) => ({
  metadata: { name: nodeName, namespace: "ns", creationTimestamp: timestamp(0), ...metadata },
  spec: { nodeName, requestorID: "test" },
});
const policy = (name, spec) => ({ metadata: { name }, spec });
const urgent = { annotations: { "nodeward.dev/urgent": "true" } };
const nodesOf = (requests) => requests.map(({ spec }) => spec.nodeName);
const noon = Date.parse("2027-01-01T12:00:00Z");

function plan(nodes, policies, { now = noon, hold, ...rest } = {}) {
  return planAdmissions({
    nodes: new Map(nodes.map((each) => [each.metadata.name, each])),
    clusterLimit: { name: "cluster" },
    holders: [],
    queued: nodes.map(({ metadata }) => request(metadata.name)),
    limits: [],
    policies: { index: new PolicyIndex(policies, nodes), now, holdOn: () => hold },
    pinnedBudgetsOf: () => [],
    problemOf: () => undefined,
    ...rest,
  });
}

describe("admission under policies", () => {
  const names = "abcdefgh".split("");
  const eachNode = (arbitrary) => fc.array(arbitrary, { minLength: 8, maxLength: 8 });
  const policies = fc.record({
    tier: fc.constantFrom(undefined, "db"),
    window: fc.option(windows, { nil: undefined, freq: 2 }),
    maxUnavailable: fc.constantFrom(1, 2, "50%"),
    maxDomains: fc.constantFrom(undefined, 1, 2),
  });
  const cases = fc.record({
    zones: eachNode(fc.constantFrom("x", "y", "z", undefined)),
    tiers: eachNode(fc.constantFrom("db", "web")),
    states: eachNode(fc.constantFrom("up", "up", "up", "up", "up", "up", "down", "cordoned")),
    held: fc.subarray(names, { maxLength: 1 }),
    given: fc.array(policies, { minLength: 1, maxLength: 3 }),
    now: nearClockChanges,
  });

  it("admits nothing outside a window, takes no domain over its limit, and leaves out nothing that would fit", () => {
    let admissions = 0;
    holds(cases, ({ zones, tiers, states, held, given, now }) => {
      const labels = (at) => ({ tier: tiers[at], ...(zones[at] && { zone: zones[at] }) });
      const zoneOf = (name) => zones[names.indexOf(name)];
      const selected = ({ tier }) => names.filter((_, at) => (tier ?? tiers[at]) === tiers[at]);
      const allows = (each, name, away) => {
        if (each.window && !isInside(each.window, now)) return false;
        if (away.includes(name)) return true;
        const after = selected(each).filter((other) => other === name || away.includes(other));
        const inZone = (list) => list.filter((other) => zoneOf(other) === zoneOf(name)).length;
        const limit = each.maxUnavailable === "50%" ? Math.floor(inZone(selected(each)) / 2) : each.maxUnavailable;
        return inZone(after) <= limit && new Set(after.map(zoneOf)).size <= (each.maxDomains ?? 9);
      };
      const specs = given.map(({ tier, window, ...limits }, at) =>
        policy(`p${at}`, {
          nodeSelector: tier && { matchLabels: { tier } },
          windows: window && [window],
          spread: [{ topologyKey: "zone", ...limits }],
        }),
      );
      const asked = names.filter((name) => !held.includes(name));
      const { admit } = plan(
        names.map((name, at) => node(name, labels(at), states[at])),
        specs,
        { now, holders: held.map((name) => request(name)), queued: asked.map((name) => request(name)) },
      );
      const away = [...held, ...names.filter((_, at) => states[at] !== "up")];
      const expected = [];
      for (const name of asked) {
        const binding = given.filter((each) => selected(each).includes(name));
        if (binding.every((each) => allows(each, name, [...away, ...expected]))) expected.push(name);
      }
      assert.deepEqual(nodesOf(admit), expected);
      admissions += admit.length;
    });
    assert.ok(admissions > 100, `only ${admissions} admissions`);
  });

  it("lets an urgent request past windows and holds and to the front, but past no budget and no mistake", () => {
    const nodes = [node("a"), node("b"), node("c")];
    const queued = [request("a"), request("b", urgent), request("c", urgent)];
    const spec = { windows: [{ start: "22:00", end: "04:00" }], spread: [{ topologyKey: "zone", maxUnavailable: 1 }] };
    const { admit, waits } = plan(nodes, [policy("p", spec)], { queued, hold: { reason: "Held", message: "paged" } });
    assert.deepEqual(nodesOf(admit), ["b"]);
    assert.match(
      waits.get("ns/a").message,
      /p has no window open; the next window opens at 2027-01-01T22:00:00Z \(Fri 22:00 UTC\)/,
    );
    assert.match(
      waits.get("ns/c").message,
      /allows 1 of 3 nodes to be unavailable among the nodes without zone .* used by b/,
    );
    const broken = plan(nodes, [policy("p", { spread: [{ topologyKey: "zone", maxUnavailable: "few" }] })], { queued });
    assert.deepEqual(broken.admit, []);
    assert.match(broken.waits.get("ns/b").message, /p admits nothing: spec.spread\[0\].maxUnavailable is "few"/);
  });

  it("finishes a request that had cordoned its node and lost its status, but not one that had only been granted", () => {
    const admitted = (annotations) => ({
      finalizers: ["maintenance.nvidia.com/finalizer"],
      annotations: { "nodeward.dev/ready-groups": "", ...annotations },
    });
    const cordoned = { "maintenance.nvidia.com/node-initial-state.unschedulable": "false" };
    const queued = [request("a", admitted({})), request("b", admitted(cordoned))];
    const closed = policy("p", { windows: [{ start: "22:00", end: "04:00" }] });
    assert.deepEqual(nodesOf(plan([node("a"), node("b")], [closed], { queued }).admit), ["b"]);
  });

  it("keeps its index as a fresh one would be, whatever becomes of the labels", () => {
    const specs = [
      policy("p", { nodeSelector: { matchLabels: { tier: "db" } }, spread: [{ topologyKey: "zone", maxDomains: 1 }] }),
    ];
    const labels = fc.option(fc.record({ tier: fc.constantFrom("db", "web"), zone: fc.constantFrom("x", "y") }), {
      nil: undefined,
    });
    const sizes = ({ policies: [{ size, spreads }] }) => [
      size,
      [...spreads[0].domains].map(([value, each]) => `${value}:${each.size}`).sort(),
    ];
    holds(fc.array(fc.tuple(fc.constantFrom("a", "b", "c"), labels), { maxLength: 12 }), (changes) => {
      const index = new PolicyIndex(specs, []);
      for (const [name, each] of changes) index.setNode(name, each && node(name, each));
      const left = [...new Map(changes)].flatMap(([name, each]) => (each ? [node(name, each)] : []));
      assert.deepEqual(sizes(index), sizes(new PolicyIndex(specs, left)));
    });
  });

  it("forecasts each queued node for the first window in which it can go, and none for one that never can", () => {
    const only = (zone, spec) => policy(zone, { nodeSelector: { matchLabels: { zone } }, ...spec });
    const turns = forecastQueue(
      {
        nodes: ["x", "y", "z", "w"].map((zone) => node(zone, { zone })),
        requests: ["w", "x", "y", "z"].map((name) => request(name)),
        policies: [
          only("w", {
            windows: [{ start: "13:00", end: "14:00" }],
            spread: [{ topologyKey: "zone", maxUnavailable: 0 }],
          }),
          only("x", { windows: [{ days: ["Sun"], start: "02:00", end: "04:00" }] }),
          only("y", { windows: [{ start: "22:00", end: "23:00" }] }),
        ],
        clusterLimit: { name: "cluster", maxParallelOperations: 1 },
        limits: [],
        now: noon,
      },
      10,
    );
    assert.deepEqual(
      turns.map(({ request: { spec }, notBefore }) => `${spec.nodeName} ${notBefore && timestamp(notBefore)}`),
      ["z 2027-01-01T12:00:00Z", "y 2027-01-01T22:00:00Z", "x 2027-01-03T02:00:00Z", "w undefined"],
    );
  });
});
