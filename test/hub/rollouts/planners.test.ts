import assert from "node:assert/strict";
import fc from "fast-check";
import { rolloutAnnotations } from "../../../api/rollout.ts";
import { Checkpoint } from "../../../hub/rollouts/checkpoint.ts";
import { planNode } from "../../../hub/rollouts/node-plan.ts";
import { fill } from "../../../hub/rollouts/placeholders.ts";
import { dryRunsOf, evidentFaultOf } from "../../../hub/rollouts/preflight.ts";
import { NodePlans, nextActions } from "../../../hub/rollouts/schedule.ts";
import { boundsOf, settingsOf } from "../../../hub/rollouts/settings.ts";
import { checkTemplate, inputsDigest, renderWork } from "../../../hub/rollouts/template.ts";
import { preparationOf, unaskedDrop } from "../../../hub/rollouts/withdrawal-plan.ts";

const metadata = { name: "on-${{ node.name }}", namespace: "default" };
const job = { apiVersion: "batch/v1", kind: "Job", metadata, spec: { template: { spec: {} } } };
const templateOf = (...manifests) => ({ workload: { manifests } });
const rolloutOf = (spec = {}) => ({ metadata: { name: "r" }, spec: { template: templateOf(job), ...spec } });

describe("a rollout's template", () => {
  it("takes any value as text", () => {
    const tricky = fc.array(fc.oneof(fc.string(), fc.constantFrom("${{ node.name }}", "$&", "$${{", '"', "\n", "1")));
    const property = fc.property(tricky, (parts) => {
      const node = { name: "n", annotations: { "a.dev/b": parts.join("") } };
      const filled = fill({ list: ["<${{ node.annotations['a.dev/b'] }}>", 1], kept: "$${{ x }}" }, node);
      assert.deepEqual(filled, { list: [`<${parts.join("")}>`, 1], kept: "${{ x }}" });
    });
    fc.assert(property);
  });

  it("is refused for a mistake, which is named", () => {
    const refuses = (changes, message) =>
      assert.throws(() => checkTemplate(templateOf({ ...job, ...changes })), message);
    refuses({ metadata: { name: "shared" } }, /Job.batch shared would collide between nodes; put/);
    refuses({ data: { "${{ node.name }}": "" } }, /only values can/);
    refuses({ data: ["${{ node.name"] }, /manifests\[0\].data\[0\]: .* is not a placeholder/);
    refuses({ data: ["${{ hunter2 }}"] }, /^(?!.*hunter2)/);
    refuses({ kind: "${{ node.name }}" }, /kind cannot hold a placeholder/);
  });

  it("pins each term of a pod's own affinity to the node, and tolerates its cordon", () => {
    const zone = { matchExpressions: [{ key: "zone", operator: "Exists" }] };
    const affinity = {
      nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [zone, zone] } },
    };
    const template = { spec: { affinity, tolerations: [{ key: "gpu" }] } };
    const cronJob = { ...job, kind: "CronJob", spec: { jobTemplate: { spec: { template } } } };
    const [rendered] = renderWork(checkTemplate(templateOf(cronJob)), { name: "n" }).workload.manifests;
    const { spec } = rendered.spec.jobTemplate.spec.template;
    const pinned = { ...zone, matchFields: [{ key: "metadata.name", operator: "In", values: ["n"] }] };
    assert.deepEqual(spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms, [
      pinned,
      pinned,
    ]);
    const tolerated = spec.tolerations.map(({ key }) => key);
    assert.ok(tolerated.includes("gpu") && tolerated.includes("node.kubernetes.io/unschedulable"));
    assert.equal(zone.matchFields, undefined);
  });

  it("replaces a Pod whose image a label of the node has changed", () => {
    for (const restartPolicy of ["Never", "Always"]) {
      const spec = { restartPolicy, containers: [{ image: "app:${{ node.labels.version }}" }] };
      const template = checkTemplate(templateOf({ apiVersion: "v1", kind: "Pod", metadata, spec }));
      const envAt = (version) =>
        renderWork(template, { name: "n", labels: { version } }).workload.manifests[0].spec.containers[0].env;
      assert.deepEqual(envAt("1"), envAt("1"));
      assert.notDeepEqual(envAt("1"), envAt("2"));
    }
  });

  it("is held against a node's name and taints also where no dry run is possible", () => {
    const faultOn = (name, taints) => {
      const [trial] = dryRunsOf(renderWork(checkTemplate(templateOf(job)), { name }), undefined);
      return evidentFaultOf(trial, { metadata: { name }, spec: { taints } });
    };
    assert.equal(faultOn("n".repeat(60), []), undefined);
    assert.match(faultOn("n".repeat(61), []), /63 characters/);
    assert.match(faultOn("n", [{ key: "gpu", effect: "NoSchedule" }]), /taint gpu:NoSchedule/);
  });
});

describe("a rollout's pace", () => {
  const waiting = { phase: "Waiting", isAdvance: true, action: { type: "ApplyWork" } };
  function moves(entries, spec = {}) {
    const plans = new NodePlans();
    for (const [node, entry] of Object.entries(entries)) plans.set(node, { isPoolPaused: false, ...entry });
    return nextActions(plans, rolloutOf(spec), 32).map(({ node, action }) => `${action.type} ${node}`);
  }

  it("rounds concurrency up and failures down", () => {
    const strategy = { maxConcurrency: "10%", maxFailures: "10%" };
    assert.deepEqual(boundsOf(rolloutOf({ strategy }), 19), { concurrency: 2, failures: 1 });
  });

  it("fills only free slots, with unwell nodes first", () => {
    const entries = { a: { phase: "Soaking" }, b: waiting, c: waiting, d: { ...waiting, isUrgent: true } };
    assert.deepEqual(moves(entries, { strategy: { maxConcurrency: 3 } }), ["ApplyWork d", "ApplyWork b"]);
    assert.deepEqual(moves(entries), []);
  });

  it("withdraws within maxConcurrency of all its nodes, connected ones first, and not while paused", () => {
    const queued = { phase: "Leaving", withdrawal: "Queued", action: { type: "PrepareDeletion" } };
    const entries = {
      a: { phase: "Leaving", withdrawal: "UnderWay" },
      b: queued,
      c: queued,
      d: { ...queued, isUrgent: true },
    };
    const strategy = { maxConcurrency: "75%" };
    assert.deepEqual(moves(entries, { strategy }), ["PrepareDeletion d", "PrepareDeletion b"]);
    assert.deepEqual([moves(entries), moves(entries, { strategy, paused: true })], [[], []]);
  });

  it("takes back unused requests at a halt, and queued ones while pinned pods are down", () => {
    const requests = {
      b: { phase: "Draining", unused: "Queued" },
      c: { phase: "Draining", unused: "Admitted" },
      d: waiting,
    };
    const spec = { strategy: { maxConcurrency: 9 } };
    assert.deepEqual(moves({ a: { phase: "Failed" }, ...requests }, spec), ["EndMaintenance b", "EndMaintenance c"]);
    assert.deepEqual(moves({ a: { phase: "Releasing", awaitsPods: true }, ...requests }, spec), ["EndMaintenance b"]);
    assert.deepEqual(moves({ a: { phase: "Releasing", awaitsPods: true }, d: waiting }, spec), []);
  });
});

describe("the plan for one node of a rollout", () => {
  const hour = 3_600_000;
  const node = { metadata: { name: "n" }, status: { nodeInfo: { bootID: "new" } } };
  const noted = (state) => ({ annotations: { [rolloutAnnotations.state]: JSON.stringify(state) } });
  const workOf = (state, conditions = []) => ({
    metadata: {
      generation: 2,
      ...noted({
        generation: 2,
        startedAt: 0,
        inputs: inputsDigest(settingsOf(rolloutOf()).template, node.metadata),
        ...state,
      }),
    },
    spec: {},
    status: { conditions },
  });
  const health = (status, observedGeneration = 2) => [
    {
      type: "nodeward.dev/Healthy",
      status,
      observedGeneration,
      message: "",
      lastTransitionTime: new Date(0).toISOString(),
    },
  ];
  const plan = (spec, facts) =>
    planNode({
      name: "n",
      coverage: "Covered",
      node,
      isConnected: true,
      now: 1000,
      claimsAway: (all) => all,
      settings: settingsOf(rolloutOf(spec)),
      ...facts,
    });

  it("trusts neither the health of an earlier spec nor the last word of an offline agent", () => {
    assert.ok(plan({}, { work: workOf({}, health("True")) }).action.change.finishedAt);
    assert.equal(plan({}, { work: workOf({}, health("True", 1)) }).action, undefined);
    assert.equal(plan({}, { work: workOf({}, health("True")), isConnected: false }).action, undefined);
  });

  it("begins the soak anew after a lapse, and counts a finished node that stays unwell as failed", () => {
    const lapse = plan({ strategy: { minSuccessTime: "1m" } }, { work: workOf({ healthyAt: 1 }, health("False")) });
    assert.deepEqual(lapse.action.change, { healthyAt: undefined, releasedAt: 1000 });
    const work = workOf({ finishedAt: 1 }, health("False"));
    assert.deepEqual(
      [1000, hour].map((now) => plan({}, { work, now }).phase),
      ["Succeeded", "Failed"],
    );
  });

  it("counts a long queue against no node, and an outage only from its start", () => {
    const request = {
      metadata: {
        name: "q",
        ...noted({ requestedAt: 0, rules: settingsOf(rolloutOf({ maintenance: {} })).maintenance.digest }),
      },
    };
    const phaseWith = (facts) => plan({ maintenance: {} }, { request, now: 5 * hour, ...facts }).phase;
    assert.equal(phaseWith({}), "Draining");
    assert.equal(phaseWith({ isConnected: false }), "Draining");
    assert.equal(phaseWith({ isConnected: false, offlineSince: 4.5 * hour }), "Draining");
    assert.equal(phaseWith({ isConnected: false, offlineSince: 4 * hour }), "Failed");
  });

  it("under once, gives no new template to a node that has been upgraded, though it failed afterwards", () => {
    const work = workOf({ inputs: "older", runsOnce: true, passedAt: 1, maintenance: { pinned: ["shop/data"] } });
    const { phase, action } = plan({ once: true, maintenance: {} }, { work, now: 2 * hour });
    assert.deepEqual([phase, action], ["Failed", undefined]);
  });

  it("gives a work that is to reboot the node only while that is up, and counts the wait against the deadline", () => {
    const ready = { type: "Ready", status: "True", reason: "Ready" };
    const request = { metadata: { name: "q", ...noted({ requestedAt: 0 }) }, status: { conditions: [ready] } };
    const down = { ...node, status: { conditions: [{ ...health("Unknown")[0], type: "Ready" }] } };
    const stepWith = (facts) => {
      const { phase, action } = plan({ maintenance: { expectReboot: true } }, { request, ...facts });
      return [phase, action?.type];
    };
    assert.deepEqual(stepWith({}), ["Draining", "ApplyWork"]);
    assert.deepEqual(stepWith({ node: down }), ["Draining", undefined]);
    assert.deepEqual(stepWith({ node: down, now: hour }), ["Failed", undefined]);
    assert.deepEqual(stepWith({ isConnected: false, offlineSince: 1, now: 2 * hour }), ["Failed", undefined]);
  });

  it("under once, has a retiring node as finished from the moment that its upgrade has passed", () => {
    const hasFinished = (state) => {
      const work = workOf({ maintenance: { pinned: [] }, ...state });
      return plan({ once: true, maintenance: {} }, { coverage: "Retiring", work }).hasFinished;
    };
    assert.deepEqual([{ completeAt: 1 }, { passedAt: 1 }].map(hasFinished), [false, true]);
  });

  it("deletes nothing for a node of which nothing is known, or that is retiring", () => {
    for (const coverage of ["Unknown", "Retiring"])
      assert.equal(plan({}, { coverage, work: workOf({}) }).action, undefined);
  });

  it("deletes the work of a node that has left only once it keeps its data, and has a slot until the deadline", () => {
    const work = workOf({});
    const first = plan({}, { coverage: "Left", work });
    assert.deepEqual([first.withdrawal, first.action.type], ["Queued", "PrepareDeletion"]);
    Object.assign(work.metadata.annotations, first.action.change.annotations);
    const second = plan({}, { coverage: "Left", work });
    assert.deepEqual([second.withdrawal, second.action.type], ["UnderWay", "DeleteWork"]);
    for (const coverage of ["Covered", "Skipped"])
      assert.equal(plan({}, { coverage, work }).action.type, "StopKeeping");
    work.metadata.deletionTimestamp = new Date(0).toISOString();
    const slots = [1000, hour].map((now) => plan({}, { coverage: "Left", work, now }).withdrawal);
    assert.deepEqual(slots, ["UnderWay", undefined]);
  });

  it("keeps the data of a renamed object until the agent itself has let go of it", () => {
    const stopsKeeping = (...conditions) => {
      const work = workOf({}, conditions);
      work.metadata.annotations[rolloutAnnotations.keeps] = '{"pruning":"renamed"}';
      return plan({}, { work }).action?.type === "StopKeeping";
    };
    const applied = { type: "Applied", status: "True", observedGeneration: 2 };
    assert.equal(stopsKeeping(applied), true);
    assert.equal(stopsKeeping({ ...applied, observedGeneration: 1 }), false);
    assert.equal(stopsKeeping({ ...applied, status: "False", message: "withheld by the hub" }), false);
    assert.equal(stopsKeeping(applied, { ...applied, type: "nodeward.dev/Pruned", status: "False" }), false);
  });

  it("under once, tells by its inputs that a work of the last release has an undone revision", () => {
    const revisions = [{ revision: 2, digest: "bad", undone: true }];
    const phaseWith = (state) => plan({ once: true }, { revisions, work: workOf({ finishedAt: 1, ...state }) }).phase;
    assert.deepEqual([{}, { inputs: "other" }].map(phaseWith), ["Succeeded", "Blocked"]);
  });
});

describe("a rollout's checkpoint", () => {
  it("holds a whole fleet in one annotation, and is no good for a copy under another name", () => {
    const fleet = Array.from({ length: 5000 }, (_, at) => `${"n".repeat(200)}${at}`);
    const text = Checkpoint.create("r", fleet).textWith({
      revision: "",
      usesMaintenance: false,
      finished: [[fleet[0]]],
    });
    const checkpoint = Checkpoint.parse("r", text);
    assert.ok(
      text.length < 64 * 1024 && fleet.every((name) => checkpoint.wasPresent(name)) && !checkpoint.wasPresent("late"),
    );
    assert.deepEqual(
      fleet.filter((name) => checkpoint.hasFinished(name)),
      [fleet[0]],
    );
    assert.equal(Checkpoint.parse("copy", text), undefined);
  });

  it("knows each node's template, also after a checkpoint of the last release, which has none", () => {
    const change = { revision: "", usesMaintenance: false };
    const { templates: _, ...released } = JSON.parse(
      Checkpoint.create("r", []).textWith({ ...change, finished: [["a"]] }),
    );
    const finished = [
      ["b", "one"],
      ["c", "two"],
      ["d", "two"],
    ];
    const checkpoint = Checkpoint.parse(
      "r",
      Checkpoint.parse("r", JSON.stringify(released)).textWith({ ...change, finished }),
    );
    assert.deepEqual(
      ["a", "b", "c", "d"].map((node) => checkpoint.finishedWith(node)),
      [undefined, "one", "two", "two"],
    );
    assert.ok(checkpoint.hasFinished("a"));
  });
});

describe("what a rollout's work lets go", () => {
  const claim = (name) => ({ apiVersion: "v1", kind: "PersistentVolumeClaim", metadata: { name, namespace: "shop" } });
  const workOf = (generation, ...names) => ({
    metadata: { generation, annotations: { [rolloutAnnotations.state]: '{"generation":1,"startedAt":0}' } },
    spec: templateOf(...names.map(claim)),
  });

  it("loses its data only if a person took it out of the template", () => {
    const template = templateOf(claim("data-${{ node.labels.rack }}"), claim("logs-${{ node.name }}"));
    const causeOf = (work, generation = 2, createdAt = 0) =>
      unaskedDrop(
        settingsOf({
          metadata: { generation, creationTimestamp: new Date(createdAt).toISOString() },
          spec: { template },
        }),
        work,
        workOf(1, "data-r2", "logs-n").spec,
      );
    assert.equal(causeOf(workOf(1, "data-r2", "logs-old-n")), undefined);
    assert.match(causeOf(workOf(1, "data-r1")), /label/);
    assert.match(causeOf(workOf(2, "added-by-hand")), /undid an edit/);
    assert.match(causeOf(workOf(1, "newer-than-the-backup"), 1), /restored/);
    assert.match(causeOf(workOf(1, "newer-than-a-backup-that-was-resumed"), 3, 1000), /restored/);
  });

  it("is kept by the orphaning rules that the template has gained since", () => {
    const ruleFor = (name) => ({ resource: "persistentvolumeclaims", namespace: "shop", name });
    const optionFor = (...names) => ({
      propagationPolicy: "SelectivelyOrphan",
      selectivelyOrphans: { orphaningRules: names.map(ruleFor) },
    });
    const prepare = (...names) => {
      const template = { ...templateOf(claim("new-${{ node.name }}")), deleteOption: optionFor(...names) };
      return preparationOf(workOf(1, "data-n", "data-r1"), { template, node: { name: "n" } });
    };
    const { spec, annotations } = prepare("data-${{ node.name }}", "new-${{ node.name }}");
    assert.deepEqual([spec.deleteOption, annotations["nodeward.dev/keep-data"]], [optionFor("data-n"), undefined]);
    for (const stray of ["data-${{ node.labels.rack }}", "dtaa-${{ node.name }}"])
      assert.match(prepare(stray).annotations["nodeward.dev/keep-data"], /orphaning rule/);
  });
});
