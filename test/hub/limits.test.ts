import assert from "node:assert/strict";
import { optionsOf } from "../../hub/claims/class-options.ts";
import { Space } from "../../hub/claims/space.ts";
import { checkTemplate } from "../../hub/rollouts/template.ts";
import { reasonToHold } from "../../hub/works/hold.ts";
import { nodes } from "../../kube/nodes.ts";
import { volumeKind } from "../../proto/stream.ts";
import { loggedScope } from "../support/rig.ts";
import { offlineContext } from "./offline-context.ts";

describe("the hub's own check of the limits", () => {
  const manifest = (name: string, data = {}) => ({ apiVersion: "v1", kind: "ConfigMap", metadata: { name }, data });
  const refusalOf = (...manifests) => reasonToHold({ metadata: {}, spec: { workload: { manifests } } })?.message;

  it("lets 500 manifests pass, and names the limit at one more", () => {
    const many = Array.from({ length: 501 }, (_, at) => manifest(`m${at}`));
    assert.equal(refusalOf(...many.slice(1)), undefined);
    assert.match(refusalOf(...many), /has 501 entries, past the limit of 500$/);
  });

  it("lets 500 KiB pass, and names the limit at a byte more", () => {
    const sized = (bytes) => manifest("a", "x".repeat(bytes - JSON.stringify(manifest("a", "")).length));
    assert.equal(refusalOf(sized(512_000)), undefined);
    assert.match(refusalOf(sized(512_001)), /past the limit of 512000 \(500 KiB\)$/);
  });

  it("lets 100 levels pass, and names the limit at one more, in a work and in a rollout", () => {
    const nested = (levels) =>
      manifest("${{ node.name }}", JSON.parse("[".repeat(levels - 1) + "]".repeat(levels - 1)));
    const rollOut = (levels) => checkTemplate({ workload: { manifests: [nested(levels)] } });
    const named = /manifests\[0\] is nested past the limit of 100 levels$/;
    assert.equal(refusalOf(nested(100)), undefined);
    assert.doesNotThrow(() => rollOut(100));
    for (const levels of [101, 50_000]) {
      assert.match(refusalOf(nested(levels)), named);
      assert.throws(() => rollOut(levels), named);
    }
  });

  it("reads a spec once, however many versions of the work have it", () => {
    let reads = 0;
    const spec = { workload: { manifests: [manifest("a", { toJSON: () => ++reads })] } };
    for (const resourceVersion of ["1", "2"]) reasonToHold({ metadata: { resourceVersion }, spec });
    assert.equal(reads, 1);
  });

  it("offers a claim no room on a node with 10,000 volumes, and names the limit", async () => {
    const { scope, stop } = loggedScope("hub");
    const context = offlineContext(scope);
    context.informers.of(nodes).set({ metadata: { name: "full" } });
    const space = new Space(context);
    const report = (at: number) => context.fleet.reports(volumeKind).receive("full", { name: `volume-${at}` });
    const obstacle = () => space.offersOn("full", optionsOf({ metadata: { name: "fast" } }))[0].why;
    for (let at = 1; at < 10_000; at++) report(at);
    assert.doesNotMatch(obstacle(), /limit/);
    report(10_000);
    assert.equal(obstacle(), "node full is at its limit of 10000 volumes");
    await stop();
  });
});
