import assert from "node:assert/strict";
import fc from "fast-check";
import { commandRequestor, maintenanceAnnotations, maintenanceFinalizer } from "../../../api/maintenance.ts";
import { timestamp } from "../../../api/object.ts";
import { retirementRequestor } from "../../../api/retirement.ts";
import { rolloutRequestor } from "../../../api/rollout.ts";
import { copyOf, withCopy } from "../../../hub/maintenance/cordon.ts";
import {
  drainDigest,
  expiresAtMs,
  needsNewDrain,
  readyOutcome,
  releasedOutcome,
  releaseHold,
} from "../../../hub/maintenance/ready-plan.ts";
import { holds, holdsWhere, mostly } from "../../support/properties.ts";

const requests = fc
  .record({
    failed: fc.constantFrom(undefined, "True", "False"),
    isDeleted: fc.boolean(),
    neverExpire: fc.constantFrom(undefined, "true", "false"),
    forceFinish: fc.constantFrom(undefined, "true", "false"),
    readyTime: mostly(timestamp(0), undefined),
    others: fc.subarray(["example.com/keep"]),
    problems: fc.subarray(["the node is not Ready"]),
  })
  .map((facts) => {
    const noted = ["neverExpire", "forceFinish", "readyTime"].map((name) => [
      maintenanceAnnotations[name],
      facts[name],
    ]);
    const metadata = {
      annotations: Object.fromEntries(noted),
      finalizers: [maintenanceFinalizer, ...facts.others],
      deletionTimestamp: facts.isDeleted ? timestamp(0) : undefined,
    };
    const conditions = facts.failed ? [{ type: "RequestorFailed", status: facts.failed }] : [];
    return { ...facts, request: { metadata, spec: { nodeName: "n" }, status: { conditions } } };
  });

describe("any request that has been Ready", () => {
  it("is not called Ready while its requestor reports a failure", () => {
    holds(requests, ({ request, failed }) => {
      const { status } = readyOutcome(request, undefined, Infinity).conditions.find(({ type }) => type === "Ready");
      return (status === "True") === (failed !== "True");
    });
  });

  it("expires only if it has not failed, is not deleted and was not asked to stay", () => {
    holdsWhere(
      requests,
      ({ request }) => Number.isFinite(expiresAtMs(request, 0, 1000)),
      ({ failed, isDeleted, neverExpire }) => failed !== "True" && !isDeleted && neverExpire !== "true",
    );
  });

  it("expires only when asked to if the command, a rollout or a retirement made it, and never on a bad duration", () => {
    const expiry = (requestorID, after) =>
      expiresAtMs(
        { metadata: { annotations: { [maintenanceAnnotations.expireAfter]: after } }, spec: { requestorID } },
        0,
        1000,
      );
    for (const own of [commandRequestor, rolloutRequestor, retirementRequestor]) assert.equal(expiry(own), Infinity);
    assert.deepEqual([expiry(commandRequestor, "1m"), expiry("ops"), expiry("ops", "soon")], [60_000, 1000, Infinity]);
  });

  it("counts from its latest drain if the hub noted that on the Node and then stopped", () => {
    const { nodeUid, drainedWith, readyTime, copy } = maintenanceAnnotations;
    const annotations = { [nodeUid]: "node", [drainedWith]: "first", [readyTime]: timestamp(0) };
    const request = { metadata: { name: "r", uid: "r", annotations } };
    const readyTimeWith = (coming) => {
      const node = { metadata: { uid: "node", annotations: { [copy]: JSON.stringify(copyOf(request, coming)) } } };
      return withCopy(request, node).metadata.annotations[readyTime];
    };
    assert.equal(readyTimeWith({ [drainedWith]: "second", [readyTime]: timestamp(9000) }), timestamp(9000));
    assert.equal(readyTimeWith({ [readyTime]: timestamp(9000) }), timestamp(0));
  });

  it("keeps a failed or unhealthy node until an admin forces it, and says how", () => {
    holdsWhere(
      requests,
      ({ readyTime, failed, problems }) => readyTime && (failed === "True" || problems.length > 0),
      ({ request, problems, forceFinish }) => {
        const hold = releaseHold(request, problems);
        return forceFinish === "true"
          ? !hold
          : !hold.finalizer && hold.conditions[0].message.includes("finish n --force");
      },
    );
  });

  it("does not outlive its release as Ready", () => {
    holdsWhere(
      requests,
      ({ others }) => others.length > 0,
      ({ request }) => releasedOutcome(request).removeConditions.includes("Ready"),
    );
  });

  it("is drained again for an edit of its drainSpec, and for no other", () => {
    const spec = fc.record({
      drainSpec: fc.record({ force: fc.boolean() }),
      additionalRequestors: fc.subarray(["a", "b"]),
    });
    holds(fc.tuple(spec, spec), ([before, after]) => {
      const annotations = { [maintenanceAnnotations.drainedWith]: drainDigest({ spec: before }) };
      return (
        needsNewDrain({ metadata: { annotations }, spec: after }) === (before.drainSpec.force !== after.drainSpec.force)
      );
    });
  });
});
