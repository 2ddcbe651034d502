import assert from "node:assert/strict";
import { objectChanges } from "../../../cli/rollout/differences.ts";
import { planNode } from "../../../hub/rollouts/node-plan.ts";
import { NodePlans } from "../../../hub/rollouts/schedule.ts";
import { settingsOf } from "../../../hub/rollouts/settings.ts";
import { nextProgress, stepOf } from "../../../hub/rollouts/steps.ts";

const rolloutOf = (strategy, spec = {}) => ({ metadata: { name: "r" }, spec: { strategy, ...spec } });
const begun = { template: "new", good: "old", stepsDone: 0 };
const [done, waiting] = [{ phase: "Succeeded" }, { phase: "Waiting" }];
const [failed, lapsed] = ["Failed", "Succeeded"].map((phase) => ({ phase, message: "unwell" }));

function plansOf(...each) {
  const plans = new NodePlans();
  each.forEach((plan, at) => plans.set(`n${at}`, { ...plan, isPoolPaused: false }));
  return plans;
}

describe("a rollout's steps", () => {
  const timed = rolloutOf({ steps: [{ nodes: 1, pause: "1m" }], maxFailures: 1, onFailure: "Undo" });
  const next = (progress, now, ...plans) => nextProgress(timed, plansOf(...plans), { ...begun, ...progress }, now);

  it("count the nodes of earlier steps, and each take at least one more", () => {
    const rollout = rolloutOf({ steps: [{ nodes: 2 }, { nodes: "1%" }, { nodes: "25%" }] });
    assert.deepEqual(
      [0, 1, 2, 3].map((stepsDone) => stepOf(rollout, { ...begun, stepsDone }, 30)?.nodes),
      [2, 3, 8, undefined],
    );
  });

  it("pause only behind a healthy canary, and anew after a lapse", () => {
    assert.equal(next({}, 5, failed, waiting).pausedAt, undefined);
    assert.equal(next({}, 5, done, waiting).pausedAt, 5);
    assert.equal(next({ pausedAt: 5 }, 60_004, done, waiting).stepsDone, 0);
    assert.equal(next({ pausedAt: 5 }, 60_005, done, waiting).stepsDone, 1);
    assert.deepEqual(next({ pausedAt: 5 }, 60_005, lapsed, waiting), { ...begun, pausedAt: undefined });
  });

  it("call a template good only while all its nodes are well, and never undo one that was", () => {
    assert.deepEqual(
      [next({}, 0, done, done).good, next({}, 0, done, lapsed).good, next({}, 0).good],
      ["new", "old", "old"],
    );
    assert.equal(next({}, 0, failed, waiting).undone, undefined);
    assert.equal(next({}, 0, failed, failed).undone, "n0: unwell");
    assert.equal(next({ good: "new" }, 0, failed, failed).undone, undefined);
  });
});

describe("a rollout's rebootFile", () => {
  const metadata = { name: "on-${{ node.name }}", namespace: "default" };
  const template = { workload: { manifests: [{ apiVersion: "v1", kind: "ConfigMap", metadata }] } };
  const fileWith = (expectReboot) =>
    settingsOf(rolloutOf({}, { template, maintenance: { expectReboot, rebootFile: "/run/own" } })).maintenance
      .rebootFile;

  it("counts with IfNeeded, and is refused without", () => {
    assert.equal(fileWith("IfNeeded"), "/run/own");
    for (const other of [undefined, false, true]) assert.throws(() => fileWith(other), /rebootFile counts only with/);
  });
});

describe("a rollout's plan", () => {
  it("says which field of a Secret changes, and not to what", () => {
    const secret = (password) => ({
      apiVersion: "v1",
      kind: "Secret",
      metadata: { name: "s" },
      stringData: { password },
    });
    assert.deepEqual(objectChanges([secret("old")], [secret("new")])[0].fields, [
      { path: "stringData.password", from: "(hidden)", to: "(hidden)" },
    ]);
  });
});

describe("an undo", () => {
  const metadata = { name: "on-${{ node.name }}", namespace: "default" };
  const templateOf = (version) => ({
    workload: { manifests: [{ apiVersion: "v1", kind: "ConfigMap", metadata, data: { version } }] },
  });
  const settings = settingsOf(rolloutOf({}, { template: templateOf("bad"), maintenance: {} }), templateOf("good"));
  const planWith = (template, rest = {}) => {
    const state = { template, inputs: "other", generation: 1, startedAt: 0, finishedAt: 1 };
    const work = { metadata: { generation: 1, annotations: { "nodeward.dev/rollout-state": JSON.stringify(state) } } };
    const node = { metadata: { name: "n" } };
    return planNode({ name: "n", coverage: "Covered", node, work, settings, isConnected: true, now: 2, ...rest });
  };

  it("reaches only the nodes that have the failed template", () => {
    assert.deepEqual(
      [planWith(settings.specTemplate.digest).phase, planWith("between").phase],
      ["Waiting", "Succeeded"],
    );
  });

  it("takes back the failed work's question for a reboot before it gives the node another", () => {
    const request = {
      metadata: { name: "q", annotations: { "nodeward.dev/reboot-if-exists": "0:/run/reboot-required" } },
      status: { conditions: [{ type: "Ready", reason: "Ready" }] },
    };
    assert.deepEqual(planWith(settings.specTemplate.digest, { request }).action, {
      type: "AskForReboot",
      question: null,
    });
  });
});
