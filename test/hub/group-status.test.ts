import assert from "node:assert/strict";
import { groupConditions } from "../../api/reasons/storage.ts";
import { groupOutcome } from "../../hub/storage/group-status.ts";

const { vgReady, redundant } = groupConditions;

describe("a group of which the agent has no figures", () => {
  const group = { metadata: { name: "data" }, spec: { local: { nodeName: "node" } } };
  const removedAfter = (finding) => groupOutcome(group, { conditions: [finding] }, true).removeConditions ?? [];

  it("no longer reads as redundant once its disks are gone, but does while LVM cannot be read", () => {
    assert.ok(removedAfter(vgReady.make(false, "VGNotFound", "it is not on the node")).includes(redundant.type));
    assert.deepEqual(removedAfter(vgReady.make("Unknown", "ScanFailed", "LVM does not answer")), []);
  });
});
