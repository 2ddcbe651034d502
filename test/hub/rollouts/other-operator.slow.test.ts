import assert from "node:assert/strict";
import { nodeMaintenances } from "../../../api/resources.ts";
import { rights } from "../../../api/rights.ts";
import { grant } from "../../../cli/sandbox/cluster.ts";
import { reportsFailure } from "../../../hub/rollouts/node-state.ts";
import { systemNamespace } from "../../support/control-plane.ts";
import { eventually } from "../../support/wait.ts";
import { a, useRollouts } from "./rig.ts";

describe("a NodeRollout on a hub with --maintenance off", () => {
  const rig = useRollouts();

  it("asks the other operator for the node, tells it of a failure, and waits for it to give the node back", async () => {
    const { plane, client } = rig;
    const account = "hub-without-maintenance";
    await plane.createAccount(account);
    await grant(client, account, [...rights.hub, ...rights.hubControllers.works, ...rights.hubControllers.storage]);
    await grant(client, account, rights.hubInOwnNamespace, systemNamespace);
    await rig.hub.restart({
      maintenance: "off",
      kubeconfig: await plane.kubeconfigFor(await plane.issueToken({ account })),
    });
    try {
      const drainSpec = { deleteEmptyDir: true };
      await rig.create([rig.pod()], { nodeSelector: await rig.select("db", a), maintenance: { drainSpec } });
      await rig.nodeIs(a, "Blocked", /may not try pods in namespace .*agent.workNamespaces/);
      await grant(client, account, rights.hubInWorkNamespace, rig.cluster.namespace);
      await eventually(async () => {
        rig.clock.skip(1000);
        assert.equal((await rig.requests()).length, 1);
      });
      await rig.nodeIs(a, "Draining", /is Pending/);
      const [{ metadata, spec, status }] = await rig.requests();
      assert.deepEqual([spec.nodeName, spec.cordon, spec.drainSpec.deleteEmptyDir, status], [a, true, true, undefined]);
      assert.deepEqual(await rig.holders(), []);

      await client.patch(nodeMaintenances, metadata, {
        metadata: { finalizers: ["maintenance.nvidia.com/finalizer"] },
      });
      await rig.cluster.declareReady(metadata);
      await rig.setPod(a, "Failed");
      await eventually(async () => assert.ok(reportsFailure((await rig.requests())[0])));

      await rig.setManifests(rig.configMap());
      await rig.nodeIs(a, "Releasing", /giving the node back/);
      assert.ok(!reportsFailure((await rig.requests())[0]));
      await client.patch(nodeMaintenances, metadata, { metadata: { finalizers: null } });
      await rig.reaches("Complete");
    } finally {
      await rig.hub.stop();
    }
  });

  it("says that it cannot list the requests, goes on once it can, and cannot reboot if needed", async () => {
    rig.proxy.fault = ({ url, response }) => {
      if (!url.pathname.endsWith("/nodemaintenances")) return false;
      response.writeHead(404).end();
      return true;
    };
    try {
      await rig.hub.restart({ maintenance: "off" });
      await rig.create([rig.configMap()], { nodeSelector: await rig.select("db", a), maintenance: {} });
      await eventually(() => {
        rig.clock.skip(1000);
        return rig.says("MaintenanceUnavailable", /is their CRD installed/);
      });
      rig.proxy.fault = undefined;
      rig.clock.skip(10_000);
      await rig.nodeIs(a, "Draining", /is Pending/);
      await rig.edit({ maintenance: { expectReboot: "IfNeeded" } });
      await rig.reaches("MaintenanceUnavailable", /IfNeeded needs the hub's own maintenance/);
    } finally {
      await rig.hub.stop();
    }
  });

  it("says that it makes no works if those are off too", async () => {
    try {
      await rig.hub.restart({ maintenance: "off", works: "off" });
      await rig.create([rig.configMap()]);
      const { metadata } = await rig.reaches("WorksOff", /--works off/);
      assert.deepEqual([metadata.finalizers, await rig.holders()], [undefined, []]);
    } finally {
      await rig.hub.stop();
    }
  });
});
