import assert from "node:assert/strict";
import { healthOf } from "../../../../agent/works/rules/health.ts";
import { objectOf } from "./fixtures.ts";

/** Judges statuses of one kind at generation 2, as `<state>: <message>`. */
function judge(apiVersion: string, kind: string, baseSpec = {}) {
  return (status: object | undefined, spec = {}, metadata = {}) => {
    const rest = { metadata: { generation: 2, ...metadata }, spec: { ...baseSpec, ...spec }, status };
    const { healthy, failed, message } = healthOf(objectOf(apiVersion, kind, rest));
    assert.ok(!(healthy && failed));
    return healthy ? "healthy" : `${failed ? "failed: " : ""}${message}`;
  };
}

const condition = (type: string, status: string, rest = {}) => ({ conditions: [{ type, status, ...rest }] });

describe("health", () => {
  it("waits for a Deployment's rollout at the present generation", () => {
    const of = judge("apps/v1", "Deployment", { replicas: 3 });
    const done = { observedGeneration: 2, replicas: 3, updatedReplicas: 3, availableReplicas: 3 };
    const late = condition("Progressing", "False", { reason: "ProgressDeadlineExceeded" });
    const quota = condition("ReplicaFailure", "True", { reason: "FailedCreate" });
    assert.equal(of(done), "healthy");
    assert.equal(of({ observedGeneration: 2 }, { replicas: 0 }), "healthy");
    assert.equal(of(undefined), "waiting for its controller to observe generation 2");
    assert.equal(
      of({ ...done, updatedReplicas: 1, ...quota }),
      "waiting for pods to be updated (1 of 3): FailedCreate",
    );
    assert.equal(of({ ...done, replicas: 4 }), "waiting for old pods to end (1 left)");
    assert.equal(of({ ...done, availableReplicas: 2 }), "waiting for pods to be available (2 of 3)");
    assert.equal(of({ ...done, ...late }), "failed: the rollout failed: ProgressDeadlineExceeded");
    assert.match(of({ ...done, ...late, observedGeneration: 1 }), /^waiting for its controller/);
  });

  it("waits for a StatefulSet as far as its strategy rolls", () => {
    const of = judge("apps/v1", "StatefulSet", { replicas: 3 });
    const rolling = {
      observedGeneration: 2,
      readyReplicas: 3,
      updatedReplicas: 1,
      currentRevision: "a",
      updateRevision: "b",
    };
    const partition = (at: number) => ({ updateStrategy: { type: "RollingUpdate", rollingUpdate: { partition: at } } });
    assert.equal(of(rolling), "waiting for pods to reach b");
    assert.equal(of({ ...rolling, currentRevision: "b" }), "healthy");
    assert.equal(of(rolling, partition(0)), "waiting for pods to be updated (1 of 3)");
    assert.equal(of(rolling, partition(2)), "healthy");
    assert.equal(of(rolling, { updateStrategy: { type: "OnDelete" } }), "healthy");
    assert.equal(of({ ...rolling, readyReplicas: 2 }, partition(2)), "waiting for pods to be ready (2 of 3)");
  });

  it("waits for DaemonSets and ReplicaSets", () => {
    const of = judge("apps/v1", "DaemonSet");
    const done = { observedGeneration: 2, desiredNumberScheduled: 2, updatedNumberScheduled: 2, numberAvailable: 2 };
    assert.equal(of(done), "healthy");
    assert.equal(of({ ...done, updatedNumberScheduled: 1 }), "waiting for pods to be updated (1 of 2)");
    assert.equal(of({ ...done, updatedNumberScheduled: 1 }, { updateStrategy: { type: "OnDelete" } }), "healthy");
    assert.equal(of({ ...done, numberAvailable: 0 }), "waiting for pods to be available (0 of 2)");
    const ofSet = judge("apps/v1", "ReplicaSet");
    assert.equal(ofSet({ observedGeneration: 2, replicas: 1 }), "waiting for pods to be available (0 of 1)");
    assert.equal(ofSet({ observedGeneration: 2, replicas: 1, availableReplicas: 1 }), "healthy");
  });

  it("takes a Job to be healthy once it is complete", () => {
    const of = judge("batch/v1", "Job");
    assert.equal(of({ active: 1, failed: 2 }), "waiting for the Job to complete");
    assert.equal(of(condition("Suspended", "True")), "waiting for the Job to be resumed");
    assert.equal(of(condition("Complete", "True")), "healthy");
    assert.equal(
      of(condition("Failed", "True", { reason: "DeadlineExceeded" })),
      "failed: the Job failed: DeadlineExceeded",
    );
  });

  it("judges a Pod, with one message throughout a crash loop", () => {
    const of = judge("v1", "Pod");
    assert.equal(of({ phase: "Running", ...condition("Ready", "True") }), "healthy");
    assert.equal(of({ phase: "Succeeded", ...condition("Ready", "False") }), "healthy");
    assert.equal(of({ phase: "Failed", reason: "Evicted" }), "failed: the Pod failed: Evicted");
    assert.equal(of({ phase: "Pending" }), "waiting for the Pod to be ready");
    assert.match(of(condition("PodScheduled", "False", { reason: "Unschedulable" })), /scheduled: Unschedulable$/);
    const containerIn = (state: object, restartCount = 0) =>
      of({ containerStatuses: [{ name: "app", state, restartCount }] });
    for (const [at, state] of [
      { waiting: { reason: "CrashLoopBackOff" } },
      { running: {} },
      { terminated: {} },
    ].entries()) {
      assert.equal(containerIn(state, at + 1), "waiting for the Pod to be ready: container app is restarting");
    }
    for (const reason of ["ErrImagePull", "ImagePullBackOff"]) {
      assert.match(containerIn({ waiting: { reason } }), /container app cannot pull its image$/);
    }
  });

  it("waits for claims to be bound and definitions to be established", () => {
    const ofClaim = judge("v1", "PersistentVolumeClaim");
    assert.equal(ofClaim({ phase: "Pending" }), "waiting for the claim to be bound");
    assert.equal(ofClaim({ phase: "Bound" }), "healthy");
    assert.match(ofClaim({ phase: "Lost" }), /^failed/);
    const ofDefinition = judge("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    assert.match(
      ofDefinition(condition("NamesAccepted", "False", { reason: "KindConflict" })),
      /established: KindConflict$/,
    );
    assert.equal(ofDefinition(condition("Established", "True")), "healthy");
  });

  it("believes a Ready condition only of the present generation", () => {
    const of = judge("other.dev/v1", "Deployment");
    assert.equal(of(condition("Ready", "True")), "healthy");
    assert.equal(of(condition("Ready", "True", { observedGeneration: 2 })), "healthy");
    assert.match(of(condition("Ready", "True", { observedGeneration: 1 })), /generation 2$/);
    assert.match(of({ ...condition("Ready", "True"), observedGeneration: 1 }), /generation 2$/);
    assert.equal(
      of(condition("Ready", "False", { reason: "NoQuorum", message: "1 of 3" })),
      "waiting for its Ready condition: NoQuorum: 1 of 3",
    );
  });

  it("takes anything else to be healthy by existing, until it is being deleted", () => {
    const of = judge("other.dev/v1", "Widget");
    for (const status of [undefined, { conditions: "odd" }, { conditions: [null, 1] }])
      assert.equal(of(status), "healthy");
    assert.equal(
      of(condition("Ready", "True"), {}, { deletionTimestamp: "2026-01-01T00:00:00Z" }),
      "waiting for its deletion to finish",
    );
  });
});
