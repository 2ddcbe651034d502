import assert from "node:assert/strict";
import { lvmLogicalVolumes, manifestWorks } from "../../api/resources.ts";
import { run } from "../../cli/sandbox/run.ts";
import { configMaps, kubectl, tourConfigMap, tourSteps, tourVolume, tourWork } from "../../scripts/tour.ts";
import { needsRoot } from "../support/needs-root.ts";
import { type TestSandbox, upSandbox } from "../support/sandbox.ts";
import { eventually } from "../support/wait.ts";

describe("the tour, with a kill at each of its steps", function () {
  this.timeout(120_000);
  needsRoot();
  let sandbox: TestSandbox;

  before(async () => {
    sandbox = await upSandbox(["--nodes", "1", "--eviction-grace-period", "1s"]);
  });
  after(() => sandbox?.command("down"));

  async function volumeUuids() {
    const env = { ...process.env, LVM_SYSTEM_DIR: sandbox.nodes[0].lvmSystemDir };
    return (await run("lvm", ["lvs", "--noheadings", "-o", "lv_uuid"], { env })).match(/\S+/g) ?? [];
  }

  /** The tour, and then the volume's deletion, which leaves the sandbox as it began. */
  function steps() {
    const deletion = {
      title: "Delete the volume",
      commands: [["delete", "lvmlogicalvolume", tourVolume.name, "--wait=false"]],
      outcome: async () => !(await sandbox.client.get(lvmLogicalVolumes, tourVolume)),
    };
    return [...tourSteps(sandbox, sandbox.client), deletion];
  }

  for (const victim of ["hub", "node-1"]) {
    for (const moment of ["before", "just after"]) {
      it(`ends right when ${victim} is killed ${moment} each step's commands`, async () => {
        const { client } = sandbox;
        const [uuids, configMapUids] = [new Set(), new Set()];
        for (const step of steps()) {
          if (moment === "before") await sandbox.command("stop", victim);
          for (const command of step.commands) await kubectl(sandbox, command);
          if (moment === "just after") await sandbox.command("stop", victim);
          await sandbox.command("start", victim);
          await eventually(async () => assert.ok(await step.outcome(), step.title));

          for (const uuid of await volumeUuids()) uuids.add(uuid);
          const configMap = await client.get(configMaps, tourConfigMap);
          if (configMap) configMapUids.add(configMap.metadata.uid);
          else assert.equal(await client.get(manifestWorks, tourWork), undefined, "the work lost its object");
        }
        assert.equal(uuids.size, 1, "the volume was made once");
        assert.equal(configMapUids.size, 1, "the ConfigMap was made once");
        assert.deepEqual(await volumeUuids(), []);
      });
    }
  }
});
