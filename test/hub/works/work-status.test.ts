import assert from "node:assert/strict";
import { workConditions } from "../../../api/reasons/works.ts";
import { expiresInMs, workOutcome } from "../../../hub/works/work-status.ts";

const [earlier, now] = ["2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"];
const done = (type) => ({ type, status: "True", reason: "Done", message: "" });
const held = (type) => ({ ...done(type), lastTransitionTime: earlier, observedGeneration: 1 });

describe("a work's status", () => {
  it("keeps the time of a manifest's Applied across an update", () => {
    const resourceMeta = { ordinal: 0, kind: "ConfigMap", name: "a" };
    const status = { resourceStatus: { manifests: [{ resourceMeta, conditions: [held("Applied")] }] } };
    const work = { metadata: { name: "w", generation: 2 }, spec: {}, status };
    const manifests = [{ resourceMeta, conditions: [done("Applied")], feedback: [] }];
    const outcome = workOutcome(work, { conditions: [], status: { manifests } }, { now, generation: 2 });
    assert.deepEqual(outcome.status.resourceStatus.manifests[0].conditions, [
      { ...held("Applied"), observedGeneration: 2 },
    ]);
  });

  it("vouches for no manifest, feedback or rule of a paused work, but for what has ended", () => {
    const ruled = (type) => ({ ...held(type), reason: "ConditionRuleEvaluated" });
    const synced = { ...held("StatusFeedbackSynced"), reason: "StatusFeedbackSynced" };
    const conditions = [held("Applied"), held("Available"), synced, ruled("Filled"), ruled("Complete")];
    const status = { conditions: [ruled("Filled")], resourceStatus: { manifests: [{ conditions }] } };
    const metadata = { name: "w", generation: 1, annotations: { "nodeward.dev/paused": "true" } };
    const outcome = workOutcome({ metadata, spec: {}, status }, undefined, { now, generation: 1 });
    const unknownOf = (all) => all.filter((each) => each.status === "Unknown").map(({ type }) => type);
    assert.deepEqual(unknownOf(outcome.conditions), ["Available", "nodeward.dev/Healthy", "Filled"]);
    assert.deepEqual(unknownOf(outcome.status.resourceStatus.manifests[0].conditions), [
      "Available",
      "StatusFeedbackSynced",
      "Filled",
    ]);
  });

  it("has an Event only when Applied turns False or recovers", () => {
    const [applied, failed, unseen] = [
      workConditions.applied.make(true, "AppliedManifestWorkComplete", ""),
      workConditions.applied.make(false, "AppliedManifestWorkFailed", ""),
      workConditions.applied.make("Unknown", "NotObserved", ""),
    ];
    const eventsOf = (before, found) => {
      const work = { metadata: { name: "w" }, spec: {}, status: { conditions: before ? [before] : [] } };
      const { events } = workOutcome(work, { conditions: [found], status: { manifests: [] } }, { now, generation: 1 });
      return events.map(({ type, reason }) => `${type} ${reason}`);
    };
    for (const before of [undefined, applied, unseen]) {
      assert.deepEqual(eventsOf(before, failed), ["Warning AppliedManifestWorkFailed"]);
      assert.deepEqual([...eventsOf(before, applied), ...eventsOf(before, unseen)], []);
    }
    assert.deepEqual(eventsOf(failed, applied), ["Normal AppliedManifestWorkComplete"]);
    assert.deepEqual([...eventsOf(failed, failed), ...eventsOf(failed, unseen)], []);
  });

  it("has no TTL for the work of a ManifestWorkReplicaSet", () => {
    const leftMs = (labels) =>
      expiresInMs(
        {
          metadata: { name: "w", generation: 1, labels },
          spec: { deleteOption: { ttlSecondsAfterFinished: 5 } },
          status: { conditions: [held("Applied"), held("Complete")] },
        },
        Date.parse(earlier),
      );
    assert.equal(leftMs({ other: "" }), 5000);
    assert.equal(leftMs({ "work.open-cluster-management.io/manifestworkreplicaset": "" }), undefined);
  });
});
