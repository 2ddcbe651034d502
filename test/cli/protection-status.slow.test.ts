import assert from "node:assert/strict";
import {
  backupPolicies,
  backupStores,
  maintenancePolicies,
  nodeMaintenances,
  volumeBackups,
  volumeMoves,
} from "../../api/resources.ts";
import { fleetOf } from "../../cli/status/fleet.ts";
import { problemsOf } from "../../diagnosis/problems.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { runHub } from "../support/rig.ts";
import { nodeward } from "../support/sandbox.ts";
import { scriptedAgent } from "../support/scripted-agent.ts";
import { eventually } from "../support/wait.ts";

describe("status and why, of backups, moves and maintenance policies", () => {
  let plane, hub, agent;
  const run = async (...args) => {
    const flags = ["--kubeconfig", plane.kubeconfig, "--hub-address", hub.address, "--hub-ca-file", plane.caFile];
    const { code, stdout, stderr } = await nodeward([...args, ...flags], { FORCE_COLOR: "0" });
    assert.equal(code, 0, stderr);
    return stdout;
  };
  const create = (resource, name, spec, more = {}) =>
    plane.client.create(resource, {
      metadata: { name, ...(resource.namespaced && { namespace: "default" }), ...more },
      spec,
    });

  before(async () => {
    plane = await startControlPlane();
    hub = await runHub(plane);
    agent = await scriptedAgent(plane, hub);
  });
  after(async () => {
    await Promise.all([agent?.stop(), hub?.stop()]);
    await plane?.stop();
  });

  it("gives them no line while there are none", async () => {
    assert.doesNotMatch(await run("status"), /Backup|Moves|policies/);
  });

  it("shows each, and follows a backup policy to its store", async () => {
    await create(backupStores, "offsite", { s3: { endpoint: "http://127.0.0.1:1", bucket: "b" }, secretName: "typo" });
    await create(backupPolicies, "nightly", { storeName: "offsite", schedule: "0 3 * * *" });
    await create(volumeBackups, "once", { storeName: "offsite", claimName: "data" });
    await create(volumeMoves, "away", { claimName: "data" });
    await create(maintenancePolicies, "winter", { freezes: [{ start: "2020-01-01", end: "2999-01-01" }] });
    const annotations = { "nodeward.dev/reason": "a new fan" };
    await create(nodeMaintenances, "fan", { nodeName: agent.node, requestorID: "ops.example.com" }, { annotations });

    const report = await eventually(async () => {
      const now = JSON.parse(await run("status", "-o", "json"));
      const said = now.problems.map(({ object, reason }) => `${object} ${reason}`);
      const expected = ["store/offsite SecretNotFound", "move/default/away ClaimNotFound"];
      for (const each of [...expected, "backuppolicy/default/nightly StoreNotReady"])
        assert.ok(said.includes(each), said.join());
      assert.match(now.maintenancePolicies[0].opensAt, /^2999-01-02/);
      return now;
    });
    assert.deepEqual(
      [report.backups[0].claim, report.moves[0].phase, report.maintenances[0].reason],
      ["data", "Failed", "a new fan"],
    );
    const screen = await run("status", "-o", "wide");
    assert.match(screen, /^Backup stores: 1\n.*\noffsite +SecretNotFound +http:\/\/127.0.0.1:1\/b /m);
    assert.match(screen, /^Maintenance policies: 1\n.*\nwinter +1 +Frozen +2999/m);
    assert.match(screen, /^Moves: 1 \(1 Failed\)/m);
    assert.match(screen, /default\/fan .* a new fan /);

    assert.match(await run("why", "backuppolicy/nightly"), /^Cause: store\/offsite: SecretNotFound: .*typo/m);
    assert.match(await run("why", "volumebackup/default/once"), /^Cause: /m);
    assert.match(await run("why", "volumemove/away"), /^Cause: move\/default\/away: ClaimNotFound/m);
    assert.match(await run("why", "maintenancepolicies/winter"), /^Cause: maintenancepolicy\/winter: Frozen/m);
    assert.match(await run("why", "maintenance/fan"), /MaintenancePolicy winter.*asked for because: a new fan/s);
  });

  it("counts a failed backup as a problem until a later one of its claim has ended", () => {
    const backup = (name, claim, phase, createdAt) => {
      const [status, reason] = phase === "Succeeded" ? ["True", "Stored"] : ["False", "Unreadable"];
      const conditions = [{ type: "Ready", status, reason, message: "" }];
      return { name, namespace: "shop", claim, store: "offsite", phase, createdAt, cutAt: "", conditions };
    };
    const backups = [
      backup("mended", "a", "Succeeded", "2030-01-02"),
      backup("old", "a", "Failed", "2030-01-01"),
      backup("good", "b", "Succeeded", "2030-01-01"),
      backup("latest", "b", "Failed", "2030-01-02"),
    ];
    const fleet = fleetOf((kind) => (kind === "Backup" ? backups : []), {});
    assert.deepEqual(
      problemsOf(fleet, 0).map(({ object }) => object),
      ["backup/shop/latest"],
    );
  });
});
