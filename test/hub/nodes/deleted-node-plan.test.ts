import fc from "fast-check";
import { timestamp } from "../../../api/object.ts";
import { planDeletedNode } from "../../../hub/nodes/deleted-node-plan.ts";
import { holdsWhere, mostly } from "../../support/properties.ts";

const graces = { "90s": 90_000, "1h": 3_600_000, off: Infinity, garbled: Infinity };
const one = [{ metadata: { name: "one" } }];

const deletedNodes = fc
  .record({
    works: mostly(one, []),
    data: mostly("none", "volumes", "snapshots", "orphans"),
    agentID: mostly("n", undefined),
    gracePeriod: mostly("90s", "1h", "off", "garbled"),
    isForced: mostly(false, true),
    isMass: mostly(false, true),
    shown: mostly("GracePeriod", "ManyNodesMissing"),
    deletedAtMs: fc.nat(5000),
    goneMs: fc.oneof(fc.integer({ min: 89_000, max: 91_000 }), fc.constantFrom(200_000, 4e6)),
  })
  .map((facts) => {
    const { works, data, agentID, gracePeriod, isForced, shown, deletedAtMs, goneMs } = facts;
    const status = {
      agentID,
      gracePeriod,
      orphanCount: Number(data === "orphans"),
      retirement: isForced ? { ending: "Forced" } : undefined,
      conditions: [{ type: "NodeDeleted", reason: shown, lastTransitionTime: timestamp(deletedAtMs) }],
    };
    const onNode = { works, volumes: [], snapshots: [], [data]: one };
    const plan = planDeletedNode({ metadata: { name: "n" }, status }, onNode, deletedAtMs + goneMs, () => facts.isMass);
    return { ...facts, removes: plan.condition.reason === "RemovingRecords" };
  });
const removesUnasked = ({ removes, isForced }) => removes && !isForced;

describe("the records of any deleted Node", () => {
  it("stay for the whole grace period, and for good if that is off or cannot be read", () => {
    holdsWhere(
      deletedNodes,
      ({ removes }) => removes,
      ({ goneMs, gracePeriod }) => goneMs >= graces[gracePeriod],
    );
  });

  it("go without force only if the node is known to have held no data", () => {
    holdsWhere(deletedNodes, removesUnasked, ({ data, agentID }) => data === "none" && agentID !== undefined);
  });

  it("keep their works when most Nodes are gone, also after some have returned", () => {
    holdsWhere(
      deletedNodes,
      removesUnasked,
      ({ works, isMass, shown }) => works.length === 0 || (!isMass && shown !== "ManyNodesMissing"),
    );
  });
});
