import assert from "node:assert/strict";
import { rebootAnnotations } from "../../../api/maintenance-reboots.ts";
import { timestamp } from "../../../api/object.ts";
import { itemFor, planReboot } from "../../../hub/maintenance/reboots/reboot-plan.ts";

const file = "/run/reboot-required";
const request = (requestorID, { reason = "Ready", ...metadata } = {}) => ({
  metadata: { name: "r", uid: "u", generation: 1, ...metadata },
  spec: { nodeName: "n", requestorID },
  status: {
    conditions: [{ type: "Ready", status: reason === "Ready" ? "True" : "False", reason, observedGeneration: 1 }],
  },
});

describe("the plan for a reboot", () => {
  it("sends the order only for the recorded request, while its node is drained and before the deadline", () => {
    const record = { request: "u", bootID: "old", orderedAt: timestamp(0), deadline: timestamp(60_000), pinned: [] };
    const orderFor = (changes, noted = record, now = 0) => {
      const node = { metadata: { name: "n", annotations: { [rebootAnnotations.record]: JSON.stringify(noted) } } };
      return itemFor({ node, rules: [], requests: [request("reboot.nodeward.dev", changes)], now }).spec.bootId;
    };
    assert.equal(orderFor({}), "old");
    const changes = [
      { reason: "Draining" },
      { generation: 2 },
      { uid: "another" },
      { deletionTimestamp: timestamp(0) },
    ];
    const withheld = [
      ...changes.map((each) => orderFor(each)),
      orderFor({}, null),
      orderFor({}, { ...record, backAt: timestamp(0) }),
      orderFor({}, record, 60_000),
    ];
    assert.deepEqual(new Set(withheld), new Set([""]));
  });

  it("orders none for a rollout while another node is overdue, or where the agent lacks the means", () => {
    const requests = [request("rollout.nodeward.dev", { annotations: { [rebootAnnotations.ifExists]: `1:${file}` } })];
    const next = (said, overdue?) => {
      const report = { bootId: "old", canReboot: true, files: { [file]: "then" }, ...said };
      const action = planReboot({ node: { metadata: { name: "n" } }, rules: [], requests, now: 0, report, overdue });
      return action.findings?.[0].reason ?? action.type;
    };
    assert.deepEqual(
      [next({}), next({}, "stopped"), next({ canReboot: false }), next({ files: {} }, "stopped")],
      ["Record", "Waiting", "Waiting", "NotNeeded"],
    );
  });
});

describe("a reboot that is not needed", () => {
  const viewOf = (annotations, rest) => ({
    node: { metadata: { name: "n", annotations }, status: { nodeInfo: { bootID: "new" } } },
    rules: [],
    requests: [],
    now: 0,
    ...rest,
  });

  it("is not asked for a fourth time in a row by a file that each boot makes", () => {
    const next = (repeats, changedAtMs) => {
      const annotations = { [rebootAnnotations.survivors]: JSON.stringify({ backAt: timestamp(0), repeats }) };
      const report = { bootId: "new", canReboot: true, files: { [file]: timestamp(changedAtMs) } };
      return planReboot(viewOf(annotations, { rules: [{ policy: "p", whenFileExists: file }], report }))?.type;
    };
    assert.deepEqual([next("1", 60_000), next("2", 60_000), next("2", 7_200_000)], ["Request", undefined, "Request"]);
  });

  it("is not repeated for a request that has come from a backup", () => {
    const restored = request("reboot.nodeward.dev", {
      reason: "Pending",
      annotations: { [rebootAnnotations.admittedIn]: "old" },
    });
    assert.equal(planReboot(viewOf({}, { requests: [restored] })).type, "End");
  });
});
