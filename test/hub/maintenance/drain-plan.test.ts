import fc from "fast-check";
import { nodeLabelFor } from "../../../api/names.ts";
import { timestamp } from "../../../api/object.ts";
import { planDrain } from "../../../hub/maintenance/drain-plan.ts";
import { mirrorAnnotation } from "../../../kube/workload-kinds.ts";
import { holds, holdsWhere, mostly } from "../../support/properties.ts";

const nowMs = 3_600_000;
const residents = ["static", "agent", "work", "daemon"];
const traits = fc.record({
  role: fc.constantFrom("app", "app", "app", "bare", ...residents),
  app: mostly("db", "web"),
  resource: mostly("gpu", "cpu"),
  hasEmptyDir: mostly(false, true),
  graceEndMs: mostly(undefined, nowMs - 120_000, nowMs - 1000, nowMs + 1000),
});

function podOf({ role, app, resource, hasEmptyDir, graceEndMs }, name) {
  const owner = {
    apiVersion: "apps/v1",
    kind: role === "daemon" ? "DaemonSet" : "ReplicaSet",
    name: "owner",
    controller: true,
  };
  return {
    metadata: {
      name,
      namespace: "system",
      labels: { app, ...(role === "work" && { [nodeLabelFor("n")]: "" }) },
      annotations: role === "static" ? { [mirrorAnnotation]: "" } : {},
      ownerReferences: role === "bare" ? [] : [owner],
      deletionTimestamp: graceEndMs && timestamp(graceEndMs),
    },
    spec: {
      serviceAccountName: role,
      containers: [{ resources: { requests: { [resource]: "1" } } }],
      volumes: hasEmptyDir ? [{ emptyDir: {} }] : [],
    },
  };
}

const drains = fc
  .record({
    all: fc.array(traits, { minLength: 1, maxLength: 5 }),
    force: fc.boolean(),
    deleteEmptyDir: fc.boolean(),
    isNarrowed: fc.boolean(),
    skipStuckAfterMs: fc.constantFrom(Infinity, 60_000),
    hasOtherNode: mostly(true, false),
  })
  .map(({ all, isNarrowed, hasOtherNode, ...flags }) => {
    const pods = all.map((each, at) => ({ ...each, isHub: at === 0, ...podOf(each, `pod-${at}`) }));
    const selector = isNarrowed ? { matchLabels: { app: "db" } } : {};
    const resourceFilters = isNarrowed ? [(name) => name === "gpu"] : [];
    const names = {
      workLabel: nodeLabelFor("n"),
      hubNamespace: "system",
      hubPodName: "pod-0",
      agentServiceAccount: "agent",
    };
    const facts = { ...names, fitsElsewhere: () => hasOtherNode, goneDaemonSets: new Set() };
    const plan = planDrain({ pods, facts }, { ...flags, selector, resourceFilters }, nowMs);
    return { ...flags, ...plan, pods, isNarrowed, hasOtherNode };
  });
const evicts = ({ evict }) => evict.length > 0;

describe("any plan for a drain", () => {
  it("evicts no pod that belongs to the node, or that the request leaves out", () => {
    holdsWhere(drains, evicts, ({ evict, isNarrowed }) =>
      evict.every(
        ({ role, app, resource }) => !residents.includes(role) && (!isNarrowed || (app === "db" && resource === "gpu")),
      ),
    );
  });

  it("loses an emptyDir, or a pod that nothing would make again, only if the request allows it", () => {
    holdsWhere(drains, evicts, ({ evict, force, deleteEmptyDir }) =>
      evict
        .filter(({ graceEndMs }) => graceEndMs === undefined)
        .every(({ role, hasEmptyDir }) => (force || role !== "bare") && (deleteEmptyDir || !hasEmptyDir)),
    );
  });

  it("neither evicts nor ends while a pod blocks", () => {
    holdsWhere(
      drains,
      ({ blockers }) => blockers.length > 0,
      ({ evict, remaining }) => evict.length === 0 && remaining.length > 0,
    );
  });

  it("evicts the hub last, and only if another node could run it", () => {
    holdsWhere(
      drains,
      ({ evict }) => evict.some(({ isHub }) => isHub),
      ({ remaining, hasOtherNode }) => hasOtherNode && remaining.every(({ isHub }) => isHub),
    );
  });

  it("awaits each evicted pod, unless it has been stuck for as long as the requestor said", () => {
    holdsWhere(
      drains,
      ({ evict }) => evict.some(({ graceEndMs }) => graceEndMs),
      ({ evict, remaining, skipStuckAfterMs }) =>
        evict.every((pod) => remaining.includes(pod) || nowMs - pod.graceEndMs >= skipStuckAfterMs),
    );
  });

  it("never asks to be looked at again at once", () => {
    holds(drains, ({ changesInMs }) => changesInMs > 0);
  });
});
