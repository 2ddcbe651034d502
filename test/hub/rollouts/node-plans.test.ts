import fc from "fast-check";
import { maintenanceAnnotations } from "../../../api/maintenance.ts";
import { timestamp } from "../../../api/object.ts";
import { rolloutAnnotations } from "../../../api/rollout.ts";
import { handingOver, planDrain } from "../../../hub/rollouts/request-plan.ts";
import { planWork } from "../../../hub/rollouts/work-plan.ts";
import { holdsWhere, mostly } from "../../support/properties.ts";

const settings = { soakMs: 60_000, deadlineMs: 3_600_000, maintenance: { digest: "d", expectReboot: true } };
const noted = (state) => ({ [rolloutAnnotations.state]: JSON.stringify(state) });
const maintenance = { bootID: "old", pinned: ["shop/data"], rebootEndsJobs: false };
const healthy = { status: "True", observedGeneration: 2 };

const surroundings = {
  isConnected: mostly(true, false),
  nodeReady: mostly("True", "Unknown"),
  bootID: mostly("new", "old", undefined),
  health: mostly(
    healthy,
    { ...healthy, observedGeneration: 1 },
    { ...healthy, status: "False", reason: "Failed", message: "no" },
  ),
  away: mostly([], maintenance.pinned),
  now: fc.constantFrom(60_999, 61_000, 7_200_000),
  requestPhase: fc.constantFrom("Pending", "Draining", "Ready", "Ready", "RequestorFailed"),
  isDeleted: mostly(false, true),
  isForced: fc.boolean(),
  wasCordoned: mostly(false, true),
};

function viewOf(facts) {
  const { nodeReady, bootID, health, away, requestPhase, state } = facts;
  const request = {
    metadata: {
      name: "q",
      deletionTimestamp: facts.isDeleted ? timestamp(0) : undefined,
      annotations: {
        ...noted({ requestedAt: 0, rules: "d" }),
        [maintenanceAnnotations.forceFinish]: `${facts.isForced}`,
        [maintenanceAnnotations.wasUnschedulable]: `${facts.wasCordoned}`,
      },
    },
    status: {
      conditions: [
        { type: "Ready", reason: requestPhase },
        ...(requestPhase === "RequestorFailed" ? [{ type: requestPhase, status: "True" }] : []),
      ],
    },
  };
  const conditions = [
    { type: "nodeward.dev/Healthy", lastTransitionTime: timestamp(0), ...health },
    { type: "Applied", ...healthy },
  ];
  return {
    ...facts,
    settings,
    node: { status: { nodeInfo: { bootID }, conditions: [{ type: "Ready", status: nodeReady }] } },
    work: state && { metadata: { generation: 2, annotations: noted(state) }, status: { conditions } },
    request: facts.hasRequest === false ? undefined : request,
    claimsAway: () => away,
  };
}

const running = { startedAt: 0, maintenance };
const passed = { ...running, passedAt: 1 };
const soaking = { ...passed, releasedAt: 2, healthyAt: 1000 };

describe("any plan for a rollout's request", () => {
  const views = fc.record({ ...surroundings, state: fc.constantFrom(undefined, running, passed) }).map(viewOf);
  const drains = views.map((each) => ({ ...each, step: planDrain(each, each.request) }));

  it("gives a work that reboots only to a node that is drained and up, and only as an advance", () => {
    holdsWhere(
      drains,
      ({ step }) => step.action?.type === "ApplyWork",
      ({ step, requestPhase, isDeleted, isConnected, nodeReady }) =>
        step.isAdvance === true &&
        !["Pending", "Draining"].includes(requestPhase) &&
        !isDeleted &&
        isConnected &&
        nodeReady === "True",
    );
  });

  it("never offers to take back a request under which a work may have run", () => {
    holdsWhere(
      drains,
      ({ step }) => step.unused,
      ({ state, requestPhase }) => state !== running && requestPhase !== "RequestorFailed",
    );
  });

  it("leaves a retiring node cordoned if it is down, failed or half upgraded", () => {
    const isUnfit = ({ state, nodeReady, requestPhase }) =>
      state === running || nodeReady !== "True" || requestPhase === "RequestorFailed";
    holdsWhere(
      views,
      (each) => isUnfit(each) && !(each.isForced && each.wasCordoned),
      (each) => handingOver(each).type === "KeepCordon",
    );
  });
});

describe("any plan for a rollout's work", () => {
  const plansIn = (state) =>
    fc
      .record({ ...surroundings, hasRequest: fc.boolean() })
      .map((facts) => viewOf({ ...facts, state }))
      .map((each) => ({ ...each, action: planWork(each, each.work, state).action }));
  const records =
    (field) =>
    ({ action }) =>
      action?.change?.[field] !== undefined;
  const isWell = ({ health, isConnected, nodeReady }) => health === healthy && isConnected && nodeReady === "True";

  it("passes a node only after its reboot, when a connected agent calls the present spec healthy", () => {
    holdsWhere(plansIn(running), records("passedAt"), (each) => isWell(each) && each.bootID === "new");
  });

  it("never gives back a node that has not passed, even after the deadline", () => {
    holdsWhere(
      plansIn(running),
      ({ hasRequest }) => hasRequest,
      ({ action }) => action?.type !== "EndMaintenance",
    );
  });

  it("counts a node as back only when its request is gone and its pinned pods run", () => {
    holdsWhere(plansIn(passed), records("releasedAt"), ({ hasRequest, away }) => !hasRequest && away.length === 0);
  });

  it("finishes only a node that is well after the whole soak", () => {
    holdsWhere(
      plansIn(soaking),
      records("finishedAt"),
      (each) => isWell(each) && each.now - soaking.healthyAt >= settings.soakMs,
    );
  });
});
