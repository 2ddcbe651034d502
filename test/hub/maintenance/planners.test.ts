import assert from "node:assert/strict";
import fc from "fast-check";
import { timestamp } from "../../../api/object.ts";
import { budgetHoldup } from "../../../diagnosis/forecast-drain.ts";
import { claimsUsedBy } from "../../../hub/inventory/node-claims.ts";
import { planAdmissions, ranked } from "../../../hub/maintenance/admission-plan.ts";
import { waitForPods } from "../../../hub/maintenance/drain-plan.ts";
import { pinningVolumes } from "../../../kube/pinning.ts";
import { trimPod } from "../../../kube/workload-kinds.ts";

const node = (name, state = "up", labels = {}) => ({
  metadata: { name, labels },
  spec: { unschedulable: state === "cordoned" },
  status: {
    conditions: state === "unreported" ? [] : [{ type: "Ready", status: state === "down" ? "False" : "True" }],
  },
});
const request = (nodeName, requestorID = "a", second = 0, name = `${requestorID}-${nodeName}`) => ({
  metadata: { name, namespace: "ns", creationTimestamp: timestamp(second * 1000) },
  spec: { nodeName, requestorID },
});
const nodesOf = (requests) => requests.map(({ spec }) => spec.nodeName);

function plan(nodes, clusterLimit, rest) {
  return planAdmissions({
    nodes: new Map(nodes.map((each) => [each.metadata.name, each])),
    clusterLimit: { name: "cluster", ...clusterLimit },
    holders: [],
    queued: nodes.map(({ metadata }) => request(metadata.name)),
    limits: [],
    pinnedBudgetsOf: () => [],
    problemOf: () => undefined,
    ...rest,
  });
}

describe("the maintenance budget", () => {
  const eleven = Array.from({ length: 11 }, (_, at) => node(`n${at}`));

  it("rounds a share of parallel operations up, and one of unavailable nodes down", () => {
    assert.equal(plan(eleven, { maxParallelOperations: "50%" }).admit.length, 6);
    assert.equal(plan(eleven, { maxUnavailable: "50%" }).admit.length, 5);
  });

  it("admits only what is down already when a share rounds to nothing, and nothing at all at 0", () => {
    const nodes = [node("a"), node("b", "down"), node("c", "cordoned"), node("d", "unreported")];
    assert.deepEqual(nodesOf(plan(nodes, { maxUnavailable: "10%" }).admit), ["b", "c"]);
    for (const maxUnavailable of [0, "0%"]) assert.deepEqual(plan(nodes, { maxUnavailable }).admit, []);
  });

  it("admits nothing under a bound that it cannot read", () => {
    const { admit, waits } = plan(eleven, { maxUnavailable: "half" });
    assert.deepEqual(admit, []);
    assert.match(waits.get("ns/a-n0").message, /^cluster admits nothing: maxUnavailable is "half"/);
  });

  it("says which requests use up what each waits for", () => {
    const nodes = "abcde".split("").map((name) => node(name));
    const { waits } = plan(
      nodes,
      { maxParallelOperations: 9 },
      {
        holders: [request("a", "first"), request("b", "second")],
        queued: "acdx".split("").map((name) => request(name)),
        limits: [{ name: "pool", nodes: new Set("bc"), maxParallelOperations: 1 }],
        pinnedBudgetsOf: ({ spec }) => ("ad".includes(spec.nodeName) ? ["ns/db"] : []),
      },
    );
    assert.deepEqual(
      "acdx".split("").map((name) => waits.get(`ns/a-${name}`).behind),
      [["ns/first-a"], ["ns/second-b"], ["ns/first-a"], undefined],
    );
  });

  it("overshoots no limit, and leaves out no request that would fit", () => {
    const name = fc.constantFrom(..."abcdefgh".split(""));
    const bounds = {
      maxParallelOperations: fc.integer({ min: 1, max: 5 }),
      maxUnavailable: fc.integer({ min: 1, max: 6 }),
    };
    const cases = fc.record({
      states: fc.array(fc.constantFrom("up", "up", "down", "cordoned"), { minLength: 8, maxLength: 8 }),
      held: fc.uniqueArray(name, { maxLength: 3 }),
      asked: fc.array(name, { maxLength: 12 }),
      cluster: fc.record(bounds),
      pool: fc.record({ ...bounds, nodes: fc.uniqueArray(name).map((names) => new Set(names)) }),
      pinned: fc.uniqueArray(name, { maxLength: 4 }),
    });
    const property = fc.property(cases, ({ states, held, asked, cluster, pool, pinned }) => {
      const nodes = states.map((state, at) => node("abcdefgh"[at], state));
      const down = nodes.filter((_, at) => states[at] !== "up").map(({ metadata }) => metadata.name);
      const keepsTo = (limit, active) => {
        const count = (names) => new Set(names.filter((each) => limit.nodes?.has(each) ?? true)).size;
        const unavailableBefore = count([...down, ...held]);
        return (
          count(active) <= Math.max(count(held), limit.maxParallelOperations) &&
          count([...down, ...active]) <= Math.max(unavailableBefore, limit.maxUnavailable)
        );
      };
      const pinnedAmong = (names) => names.filter((each) => pinned.includes(each)).length;
      const fits = (active) =>
        new Set(active).size === active.length &&
        pinnedAmong(active) <= Math.max(1, pinnedAmong(held)) &&
        [cluster, pool].every((limit) => keepsTo(limit, active));
      const { admit, waits } = plan(nodes, cluster, {
        holders: held.map((each) => request(each, "holder")),
        queued: asked.map((each, at) => request(each, "a", at, `r${at}`)),
        limits: [{ name: "pool", ...pool }],
        pinnedBudgetsOf: ({ spec }) => (pinned.includes(spec.nodeName) ? ["ns/db"] : []),
      });
      const active = [...held, ...nodesOf(admit)];
      assert.ok(fits(active));
      assert.equal(admit.length + waits.size, asked.length);
      for (const each of asked) assert.equal(fits([...active, each]), false);
    });
    fc.assert(property, { numRuns: 1000 });
  });
});

describe("the ranking of maintenance", () => {
  it("puts requestors with work under way first, then those who ask for least", () => {
    const queued = [
      request("a", "many"),
      request("b", "many"),
      request("c", "few", 5),
      request("d", "busy", 9),
      request("e", "busy", 8),
    ];
    assert.deepEqual(nodesOf(ranked(queued, [request("z", "busy")])), ["e", "d", "c", "a", "b"]);
  });

  it("breaks ties by age, node, requestor and name", () => {
    const order = [request("z", "z", 0), request("a", "y", 1), request("a-1", "v", 1), request("a-1", "w", 1)];
    assert.deepEqual(ranked(order.toReversed(), []), order);
    const twins = [request("a", "a", 0, "first"), request("a", "a", 0, "second")];
    assert.deepEqual(ranked(twins.toReversed(), []), twins);
  });
});

describe("pinned pods", () => {
  const others = [node("b", "up", { zone: "1", disks: "4" }), node("c", "up", { zone: "2" })];
  const volume = (name, ...nodeSelectorTerms) => ({
    metadata: { name },
    spec: { nodeAffinity: { required: { nodeSelectorTerms } } },
  });
  const where = (key, operator, ...values) => ({ matchExpressions: [{ key, operator, values }] });
  const named = (name) => ({ matchFields: [{ key: "metadata.name", operator: "In", values: [name] }] });

  it("are those whose volumes together leave no other node", () => {
    const pins = (...volumes) => pinningVolumes(volumes, others);
    assert.deepEqual(pins({ metadata: { name: "nfs" }, spec: {} }, volume("local", named("a"))), ["local"]);
    assert.deepEqual(pins(volume("either", named("a"), named("c"))), []);
    assert.deepEqual(pins(volume("zonal", where("zone", "In", "1"))), []);
    assert.deepEqual(pins(volume("one", where("zone", "In", "1")), volume("two", where("zone", "NotIn", "1"))), [
      "one",
      "two",
    ]);
    assert.deepEqual(pins(volume("big", where("disks", "Gt", "4"), {})), ["big"]);
    assert.deepEqual(pins(volume("small", where("disks", "Lt", "5"))), []);
  });
});

describe("the claims of a pod, as the hub keeps it", () => {
  it("include that of an ephemeral volume", () => {
    const volumes = [
      { name: "data", persistentVolumeClaim: { claimName: "kept" } },
      { name: "scratch", ephemeral: {} },
      { name: "settings", configMap: {} },
    ];
    const pod = trimPod({ metadata: { namespace: "shop", name: "db" }, spec: { containers: [], volumes } });
    assert.deepEqual(claimsUsedBy(pod), ["shop/kept", "shop/db-scratch"]);
  });
});

describe("a forecast of evictions", () => {
  const pod = (phase, ready) => ({
    metadata: { name: "p" },
    status: { phase, conditions: [{ type: "Ready", status: ready }] },
  });
  const budget = (status, spec = {}) => ({ metadata: { name: "db" }, spec, status });

  it("spends what a budget allows, and lets by the pods that Kubernetes does", () => {
    const [one, used] = [budget({ disruptionsAllowed: 1 }), new Map()];
    const actions = [0, 1].map(() => budgetHoldup(pod("Running", "True"), [one], used)?.action);
    assert.deepEqual(actions, [undefined, "Block"]);
    const blocks = (subject, ...budgets) => budgetHoldup(subject, budgets, new Map()) !== undefined;
    assert.equal(blocks(pod("Pending"), budget({})), false);
    assert.equal(blocks(pod("Running", "False"), budget({ currentHealthy: 2, desiredHealthy: 2 })), false);
    assert.equal(blocks(pod("Running", "False"), budget({ currentHealthy: 1, desiredHealthy: 2 })), true);
    assert.equal(blocks(pod("Running", "False"), budget({}, { unhealthyPodEvictionPolicy: "AlwaysAllow" })), false);
    assert.equal(blocks(pod("Running", "True"), one, one), true);
  });
});

describe("a wait of 60 s for pods", () => {
  it("goes on at 59 s, and is over at 60 s", async () => {
    const annotations = { "maintenance.nvidia.com/wait-pod-completion-start-time": timestamp(0) };
    const waiting = { metadata: { annotations }, spec: {} };
    const view = { pods: [{ metadata: { name: "job" }, spec: {} }], facts: { workLabel: "a", hubNamespace: "hub" } };
    const at = (nowMs) => waitForPods(waiting, { selector: {}, timeoutMs: 60_000 }, { view: () => view }, nowMs);
    const [before, after] = [await at(59_000), await at(60_000)];
    assert.deepEqual([before.conditions[0].reason, before.requeueAfterMs], ["WaitForPodCompletion", 1000]);
    assert.equal(after.conditions[0].reason, "Draining");
  });
});
