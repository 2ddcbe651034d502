import assert from "node:assert/strict";
import { fitsNode, toleratesCordon } from "../../kube/scheduling.ts";
import { trimPod } from "../../kube/workload-kinds.ts";

const node = (...taints) => ({ metadata: { name: "a", labels: { zone: "east" } }, spec: { taints } });
const specOf = (spec) => trimPod({ metadata: {}, spec: { containers: [], ...spec } }).spec;
const requiring = (...nodeSelectorTerms) => ({
  affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } },
});
const inZone = (zone) => ({ matchExpressions: [{ key: "zone", operator: "In", values: [zone] }] });

describe("where a pod may be scheduled", () => {
  it("follows its selector and its required node affinity", () => {
    for (const [spec, fits] of [
      [{}, true],
      [{ nodeSelector: { zone: "east" } }, true],
      [{ nodeSelector: { zone: "west" } }, false],
      [requiring(inZone("west")), false],
      [requiring(inZone("west"), inZone("east")), true],
      [requiring({ matchFields: [{ key: "metadata.name", operator: "NotIn", values: ["a"] }] }), false],
    ]) {
      assert.equal(fitsNode(specOf(spec), node()), fits, JSON.stringify(spec));
    }
  });

  it("needs a toleration for each taint that is more than a preference", () => {
    const tainted = node({ key: "db", value: "pg", effect: "NoExecute" }, { key: "slow", effect: "PreferNoSchedule" });
    for (const [toleration, fits] of [
      [{ operator: "Exists" }, true],
      [{ key: "db", operator: "Exists" }, true],
      [{ key: "db", value: "pg", effect: "NoExecute" }, true],
      [{ key: "db" }, false],
      [{ key: "db", value: "pg", effect: "NoSchedule" }, false],
      [{ key: "web", operator: "Exists" }, false],
    ]) {
      assert.equal(fitsNode(specOf({ tolerations: [toleration] }), tainted), fits, JSON.stringify(toleration));
    }
  });

  it("includes a cordoned node only with a toleration for that", () => {
    const toleratesWith = (name, effect) =>
      toleratesCordon({ tolerations: [{ key: `node.kubernetes.io/${name}`, operator: "Exists", effect }] });
    assert.deepEqual(
      [toleratesWith("unschedulable", "NoSchedule"), toleratesWith("not-ready", "NoExecute")],
      [true, false],
    );
  });
});
