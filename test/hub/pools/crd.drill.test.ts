import assert from "node:assert/strict";
import { crdOf } from "../../../api/crd.ts";
import { definitionOf } from "../../../api/kinds/index.ts";
import { nodePools } from "../../../api/resources.ts";
import { customResourceDefinitions } from "../../../kube/built-in.ts";
import { loggedScope } from "../../support/rig.ts";
import { objectsOf } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";
import { useRig } from "../maintenance/rig.ts";
import { poolObjects, runPools, scriptedFeature } from "./fixtures.ts";

describe("NodePools", () => {
  const rig = useRig();

  it("withdraw nothing when their CRD is deleted, and hold up no maintenance while it is absent", async () => {
    await rig.hub.stop();
    const pools = poolObjects(rig.plane);
    const { scope, stop } = loggedScope("pools");
    const feature = scriptedFeature();
    const crd = crdOf(definitionOf(nodePools));
    await runPools(rig.plane, scope, [feature]);
    const name = await pools.add({ paused: true });
    const node = await pools.node([name]);
    await pools.says(name, "Running", "Paused");
    try {
      await rig.client.delete(customResourceDefinitions, crd.metadata);
      await eventually(() => assert.ok(feature.startsOf(name)[0].scope.signal.aborted));
      await pools.gone(name);
      assert.deepEqual(feature.withdrawals, []);
      await stop();
      await objectsOf(rig.client, customResourceDefinitions).gone(crd.metadata.name);

      await rig.hub.restart();
      await rig.request(node);
      await rig.reaches(node, "Ready");
    } finally {
      await stop();
      await rig.client.apply(customResourceDefinitions, crd, { fieldManager: "test" });
      await eventually(() => rig.client.list(nodePools));
      await pools.clear();
    }
  });
});
