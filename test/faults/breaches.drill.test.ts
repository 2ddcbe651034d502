import assert from "node:assert/strict";
import { lvmLogicalVolumes, nodeMaintenances } from "../../api/resources.ts";
import { claims } from "../../kube/volume-kinds.ts";
import { needsRoot } from "../support/needs-root.ts";
import { eventually } from "../support/wait.ts";
import { actions } from "./support/actions.ts";
import { diceFor } from "./support/dice.ts";
import { type FaultRun, startFaultRun } from "./support/fault-run.ts";
import { namespace } from "./support/stage.ts";
import { configMaps, laws } from "./support/witness.ts";

describe("the fault run, when a law is broken on purpose", () => {
  needsRoot();
  const dice = diceFor(1);
  let run: FaultRun;

  const act = (name: string) => actions[name](run.stage, dice, run.model);
  const catches = (law: string, detail: RegExp) =>
    eventually(async () => {
      const breaches = await run.verdict(0);
      assert.ok(
        breaches.some((breach) => breach[0] === law && detail.test(breach[1])),
        JSON.stringify(breaches),
      );
    });
  const setStatus = (resource, id, status) =>
    run.stage.client.patch(resource, id, { status }, { subresource: "status" });
  const aVolume = () => {
    const [[name, { group }]] = run.model.volumes;
    return { name, node: run.stage.nodes.find(({ volumeGroup }) => volumeGroup === group) };
  };

  before(async () => {
    run = await startFaultRun(1);
    for (const name of ["create a work with a claim", "create a volume"]) await act(name);
    assert.deepEqual(await run.verdict(60_000), []);
    // From here on the test stands in for a hub that has gone wrong.
    await run.stage.daemon("hub").kill();
  });
  after(() => run?.stage.command("down"));

  it("catches an object that was deleted unasked, though it is put back", async () => {
    const [{ objects }] = run.model.works.values();
    await run.stage.client.delete(configMaps, { name: objects[0], namespace });
    await catches(laws.deleted, /^ConfigMap work-1-a went/);
  });

  it("catches a work's claim that was deleted unasked", async () => {
    await run.stage.client.delete(claims, { name: "work-1-data", namespace });
    await catches(laws.deleted, /^claim work-1-data was deleted/);
  });

  it("catches a leaked volume", async () => {
    const { node } = aVolume();
    await run.stage.lvmOn(node, "lvcreate", "-an", "-Zn", "-L4m", "-n", "stray", node.vgName);
    await catches(laws.leaked, /^volume stray is left/);
  });

  it("catches a false Failed", async () => {
    await setStatus(lvmLogicalVolumes, aVolume(), { phase: "Failed", reason: "a stale cache" });
    await catches(laws.failed, /a stale cache/);
  });

  it("catches a volume that was removed unasked", async () => {
    const { name, node } = aVolume();
    await run.stage.lvmOn(node, "lvremove", "--yes", `${node.vgName}/${name}`);
    await catches(laws.deleted, /^volume volume-2 is gone/);
  });

  it("catches a phantom", async () => {
    await act("create a volume");
    await setStatus(lvmLogicalVolumes, { name: [...run.model.volumes.keys()].at(-1) }, { phase: "Created" });
    await catches(laws.phantom, /said Created, and LVM has no such volume/);
  });

  it("catches an overshot budget", async () => {
    const lastTransitionTime = "2026-01-01T00:00:00Z";
    const conditions = [{ type: "Ready", status: "False", reason: "Scheduled", message: "", lastTransitionTime }];
    for (const nodeName of ["node-1", "node-2"]) {
      const metadata = { name: nodeName, namespace };
      await run.stage.client.create(nodeMaintenances, { metadata, spec: { nodeName, requestorID: "example.com" } });
      await setStatus(nodeMaintenances, metadata, { conditions });
    }
    await catches(laws.budget, /node-1 and node-2/);
  });

  it("catches an edit that never arrives", async () => {
    await act("edit a work");
    await catches(laws.converged, /^ConfigMap work-1-\d+ is absent/);
  });
});
