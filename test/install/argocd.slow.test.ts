import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { parse } from "yaml";
import { nodeAgents, nodeMaintenances, nodePools } from "../../api/resources.ts";
import { run } from "../../cli/sandbox/run.ts";
import { uniqueName } from "../support/control-plane.ts";
import { debianProgram } from "../support/debian-program.ts";
import { needsRoot } from "../support/needs-root.ts";
import { startStorageNode, storageObjects, thick } from "../support/storage-rig.ts";
import { eventually } from "../support/wait.ts";
import { worksLab } from "../support/works.ts";

const patchFile = "manifests/argocd/health.yaml";

function luaOf(value): string {
  if (typeof value === "string") return `"${[...Buffer.from(value)].map((byte) => `\\${byte}`).join("")}"`;
  if (typeof value !== "object" || value === null) return String(value ?? "nil");
  const keyOf = (key: string) => (Array.isArray(value) ? Number(key) + 1 : luaOf(key));
  const fields = Object.entries(value).map(([key, each]) => `[${keyOf(key)}]=${luaOf(each)}`);
  return `{${fields.join()}}`;
}

describe("Argo CD's health checks", () => {
  const lab = worksLab();
  let lua: string, scripts;

  before(async () => {
    // The version of the language that Argo CD implements.
    lua = await debianProgram("lua5.1", "lua5.1");
    const name = uniqueName("argocd-cm");
    await lab.plane.kubectl("create", "configmap", name);
    scripts = parse(await lab.plane.kubectl("patch", "configmap", name, "--patch-file", patchFile, "-o", "json")).data;
  });

  /** As in Argo CD, the script sees the object as `obj`, and not Lua's string library. */
  async function healthOf(object): Promise<string> {
    const script = scripts[`resource.customizations.health.${object.apiVersion.split("/")[0]}_${object.kind}`];
    const program = `local check = setfenv(assert(loadstring(${luaOf(script)})), {obj = ${luaOf(object)}, ipairs = ipairs})
      getmetatable("").__index = nil
      local health = check()
      io.write(health.status, ": ", health.message)`;
    return run(lua, [await lab.plane.writeFile(program)]);
  }
  const shows = (read, health: RegExp) => eventually(async () => assert.match(await healthOf(await read()), health));

  async function created(resource, metadata, spec) {
    const object = await lab.plane.client.create(resource, { metadata, spec });
    assert.match(await healthOf(object), /^Progressing: waiting for an answer/);
    return () => lab.plane.client.get(resource, metadata);
  }

  it("has a script for each kind that the file names", () => {
    assert.deepEqual(scripts, parse(readFileSync(patchFile, "utf8")).data);
  });

  it("follows a work from running to finished, changed, paused and refused", async () => {
    const job = lab.objects.job();
    const work = await lab.apply([job]);
    await shows(work.get, /^Progressing: .*Job/);
    await lab.objects.finishJob(job);
    await shows(work.get, /^Healthy/);
    assert.match(await healthOf(await work.setManifests([job, lab.objects.configMap()])), /^Progressing/);
    await work.annotate({ "nodeward.dev/paused": "true" });
    await shows(work.get, /^Suspended/);
    await work.annotate({ "nodeward.dev/paused": null });
    await work.setManifests([lab.objects.manifest("example.com/v1", "Unknown")]);
    await shows(work.get, /^Degraded/);
    await work.remove();
  });

  it("follows a node's agent, its pool and its maintenance", async () => {
    const { client } = lab.plane;
    await shows(() => client.get(nodeAgents, { name: lab.agent.node }), /^Healthy/);
    const pool = { name: uniqueName("pool") };
    const readPool = await created(nodePools, pool, { nodeSelector: { matchLabels: { [pool.name]: "yes" } } });
    await shows(readPool, /^Healthy/);
    await client.patch(nodePools, pool, { spec: { paused: true } });
    await shows(readPool, /^Suspended/);
    const request = { name: "drain", namespace: lab.objects.namespace };
    const spec = { nodeName: lab.agent.node, requestorID: "ops.example.com" };
    await shows(await created(nodeMaintenances, request, spec), /^Healthy/);
    await lab.plane.kubectl("delete", `nodepool/${pool.name}`, "nodemaintenance/drain", "-n", request.namespace);
  });

  it("tells a rollout that waits from one that has halted, and a retired node from a lost one", async () => {
    const saying = (kind: string, type: string, status: string, reason: string) => ({
      apiVersion: "nodeward.dev/v1alpha1",
      kind,
      metadata: { generation: 2 },
      status: { conditions: [{ type, status, reason, message: "why", observedGeneration: 2 }] },
    });
    const rollouts = { Complete: "Healthy", Progressing: "Progressing", Paused: "Suspended", Halted: "Degraded" };
    for (const [reason, health] of Object.entries(rollouts)) {
      const rollout = saying("NodeRollout", "RolledOut", reason === "Complete" ? "True" : "False", reason);
      assert.equal(await healthOf(rollout), `${health}: why`);
    }
    const lost = saying("NodeAgent", "Connected", "False", "Disconnected");
    const retiring = { ...lost, spec: { desiredState: "Delete" } };
    assert.match(await healthOf(lost), /^Degraded/);
    assert.match(await healthOf(retiring), /^Progressing/);
    assert.match(await healthOf({ ...retiring, status: { observedState: "Deleted" } }), /^Healthy/);
  });

  it("judges stores, policies, backups and moves", async () => {
    const cases = [
      ["Healthy", "BackupStore", "", "Ready True Reachable"],
      ["Degraded", "BackupStore", "", "Ready False WrongKey"],
      ["Healthy", "BackupPolicy", "", "Ready True Scheduled", "UpToDate True UpToDate"],
      ["Degraded", "BackupPolicy", "", "Ready True Scheduled", "UpToDate False Overdue"],
      ["Suspended", "BackupPolicy", "", "Ready False Suspended"],
      ["Progressing", "VolumeBackup", "Running", "Ready False Running"],
      ["Healthy", "VolumeBackup", "Succeeded", "Ready True Stored"],
      ["Degraded", "VolumeBackup", "Succeeded", "Ready False Damaged"],
      ["Progressing", "VolumeMove", "Copying", "Ready False Copying"],
      ["Degraded", "VolumeMove", "Failed", "Ready False TargetFull"],
      ["Healthy", "MaintenancePolicy", "", "Ready True InEffect", "Open False OutsideWindow"],
      ["Degraded", "MaintenancePolicy", "", "Ready True InEffect", "RebootsProgressing False Stopped"],
      ["Suspended", "NodeRollout", "", "RolledOut False AwaitingPromotion"],
    ];
    for (const [health, kind, phase, ...said] of cases) {
      const conditions = said
        .map((each) => each.split(" "))
        .map(([type, status, reason]) => ({ type, status, reason }));
      const object = {
        apiVersion: "nodeward.dev/v1alpha1",
        kind,
        metadata: { generation: 1 },
        status: { phase, conditions },
      };
      assert.equal((await healthOf(object)).split(":")[0], health, `${kind} ${said.join()}`);
    }
  });

  describe("with storage", () => {
    needsRoot();

    it("follows a group and its volumes", async () => {
      const node = await startStorageNode(lab.plane, lab.hub);
      const { groups, volumes } = storageObjects(lab.plane.client);
      const [small, huge] = [uniqueName("small"), uniqueName("huge")];
      await shows(() => groups.get(node.group.name), /^Healthy/);
      assert.match(await healthOf(await volumes.create(small, thick(node.group.name, "small", "4Mi"))), /^Progressing/);
      await volumes.create(huge, thick(node.group.name, "huge", "1Pi"));
      await shows(() => volumes.get(small), /^Healthy/);
      await shows(() => volumes.get(huge), /^Degraded/);
      await node.stop();
      await shows(() => groups.get(node.group.name), /^Degraded/);
    });
  });
});
