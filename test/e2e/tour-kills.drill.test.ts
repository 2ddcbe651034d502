import assert from "node:assert/strict";
import { objectKey } from "../../api/object.ts";
import { appliedManifestWorks, lvmLogicalVolumes, manifestWorks } from "../../api/resources.ts";
import { Daemon } from "../../cli/sandbox/daemon.ts";
import { type SandboxContext, startMember, stopMember } from "../../cli/sandbox/members.ts";
import { run } from "../../cli/sandbox/run.ts";
import { Informer } from "../../kube/informer.ts";
import { configMaps, kubectl, tourConfigMap, tourSteps, tourVolume, tourWork } from "../../scripts/tour.ts";
import { scratchDirectory } from "../support/clean-up.ts";
import { needsRoot } from "../support/needs-root.ts";
import { loggedScope } from "../support/rig.ts";
import { builtCommand, type TestSandbox, upSandbox } from "../support/sandbox.ts";
import { statusCaller } from "../support/status-caller.ts";
import { eventually } from "../support/wait.ts";
import { configured, objectsIn, workHandle } from "../support/works.ts";

/** Longer than a restart takes, or an eviction straight after one would look punctual. */
const graceMs = 2000;

describe("the tour, with a kill at each of its steps", function () {
  this.timeout(120_000);
  needsRoot();
  let sandbox: TestSandbox;
  let members: SandboxContext;

  before(async () => {
    sandbox = await upSandbox(["--nodes", "1", "--eviction-grace-period", `${graceMs / 1000}s`]);
    const env = { ...process.env, NODE_COMPILE_CACHE: await scratchDirectory() };
    members = { dir: sandbox.dir, self: [process.execPath, await builtCommand()], env, progress() {} };
  });
  after(() => sandbox?.command("down"));

  async function volumeUuids() {
    const env = { ...process.env, LVM_SYSTEM_DIR: sandbox.nodes[0].lvmSystemDir };
    return (await run("lvm", ["lvs", "--noheadings", "-o", "lv_uuid"], { env })).match(/\S+/g) ?? [];
  }

  /** Notes, as they happen, each eviction clock's start and the end of the tour's ConfigMap. */
  async function watchEviction() {
    const { scope, stop } = loggedScope("witness");
    const records = new Informer(scope, sandbox.client, appliedManifestWorks);
    const objects = new Informer(scope, sandbox.client, configMaps);
    await Promise.all([records.whenSynced, objects.whenSynced]);
    const seen = { starts: new Set<string>(), goneAtMs: undefined as number | undefined, stop };
    records.onChange((key) => {
      const start = records.get(key)?.status?.evictionStartTime;
      if (start) seen.starts.add(start);
    });
    objects.onChange((key) => {
      if (key === objectKey(tourConfigMap) && !objects.get(key)) seen.goneAtMs ??= Date.now();
    });
    return seen;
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
        const eviction = await watchEviction();
        for (const step of steps()) {
          if (moment === "before") await stopMember(members, victim);
          for (const command of step.commands) await kubectl(sandbox, command);
          if (moment === "just after") await stopMember(members, victim);
          await startMember(members, victim);
          await eventually(async () => assert.ok(await step.outcome(), step.title));

          for (const uuid of await volumeUuids()) uuids.add(uuid);
          const configMap = await client.get(configMaps, tourConfigMap);
          if (configMap) configMapUids.add(configMap.metadata.uid);
          else assert.equal(await client.get(manifestWorks, tourWork), undefined, "the work lost its object");
        }
        await eviction.stop();
        assert.equal(eviction.starts.size, 1, "the eviction clock was started once");
        const keptMs = eviction.goneAtMs - Date.parse([...eviction.starts][0]);
        assert.ok(keptMs >= graceMs, `the ConfigMap went ${keptMs} ms after the clock's start`);
        assert.equal(uuids.size, 1, "the volume was made once");
        assert.equal(configMapUids.size, 1, "the ConfigMap was made once");
        assert.deepEqual(await volumeUuids(), []);
      });
    }
  }

  it("lets hub and agent exit on SIGTERM, amid a failing work with a rule, a volume and a status watch", async () => {
    const plane = { ...sandbox, caFile: sandbox.hub.caFile } as never;
    const objects = objectsIn(plane, "default");
    const [good, bad] = [objects.configMap(), objects.configMap({}, { namespace: "absent" })];
    const conditionRules = [{ type: "CEL", condition: "Done", celExpressions: ["has(object.data)"] }];
    const work = await workHandle(plane, "node-1").create([good, bad], configured(good, { conditionRules }));
    await kubectl(sandbox, ["apply", "-f", "manifests/examples/volume.yaml"]);
    const caller = await statusCaller(plane, sandbox.hub);
    const watch = caller.watch({});
    await work.reaches("Applied", "False");
    await eventually(async () => {
      assert.match(JSON.stringify((await work.get()).status), /"status":"True","type":"Done"/);
      assert.equal((await sandbox.client.get(lvmLogicalVolumes, tourVolume)).status.phase, "Created");
      assert.notEqual(watch.messages.length, 0);
    });
    for (const name of ["hub", "node-1"]) {
      const daemon = new Daemon(sandbox.dir, name);
      // To the process alone, as the kubelet sends it: its children are its own to end.
      process.kill(daemon.pid, "SIGTERM");
      await eventually(() => assert.equal(daemon.pid, undefined, `${name} still runs`), { timeoutMs: 5000 });
      assert.match(daemon.log(), /"msg":"stopping"/);
    }
    await caller.stop();
  });
});
