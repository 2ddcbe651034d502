import assert from "node:assert/strict";
import { storageAnnotations, storageFinalizer } from "../../../api/storage-names.ts";
import { planRetirement } from "../../../hub/nodes/retirement-plan.ts";

describe("the plan for the groups of a node with volumePolicy Delete", () => {
  function plan(groupsWithOrphans, finalizers = [storageFinalizer]) {
    const metadata = { name: "fast", finalizers, annotations: { [storageAnnotations.uuid]: "seen" } };
    const groups = [{ metadata, spec: { actualVGNameOnTheNode: "vg" } }];
    const { step, reason, deletions } = planRetirement({
      agent: {
        metadata: { name: "node-1" },
        spec: { desiredState: "Delete", volumePolicy: "Delete", skipDrain: true },
      },
      hasNode: true,
      hello: {},
      onNode: { works: [], snapshots: [], volumes: [], groups, devices: [], persistentVolumes: [] },
      strayRecords: [],
      groupsWithOrphans,
    });
    return [reason ?? step, deletions?.objects.length ?? 0];
  }

  it("deletes one only when the agent has said that it holds no orphan", () => {
    assert.deepEqual(plan(undefined), ["OrphansUnknown", 0]);
    assert.deepEqual(plan(new Set(["vg"])), ["Acknowledging", 0]);
    assert.deepEqual(plan(new Set()), ["RemovingVolumes", 1]);
  });

  it("leaves one that was imported meanwhile, which would come back without end", () => {
    assert.deepEqual(plan(new Set(), []), ["Acknowledging", 0]);
  });
});
