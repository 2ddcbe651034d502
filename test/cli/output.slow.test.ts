import assert from "node:assert/strict";
import { parse } from "yaml";
import { labels } from "../../api/names.ts";
import {
  blockDevices,
  lvmLogicalVolumes,
  lvmVolumeGroups,
  nodeAgents,
  nodeMaintenances,
  nodeRollouts,
} from "../../api/resources.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { configMaps } from "../../kube/built-in.ts";
import { claims } from "../../kube/volume-kinds.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { runHub } from "../support/rig.ts";
import { nodeward } from "../support/sandbox.ts";
import { groupSpec } from "../support/storage-rig.ts";

// No hub runs at first, so the statuses stay as they are written here.
describe("a command with -o", () => {
  const uuid = "aaaaaa-bbbb-cccc-dddd-eeee-ffff-gggggg";
  const condition = (type: string, status: string, reason: string) => ({
    type,
    status,
    reason,
    message: `it is ${reason}`,
    lastTransitionTime: "2026-01-01T00:00:00Z",
  });
  let plane, client, hub;

  function run(line: string) {
    const env = { KUBECONFIG: plane.kubeconfig, AWS_ACCESS_KEY_ID: "id", AWS_SECRET_ACCESS_KEY: "hunter2" };
    const toHub = { NODEWARD_HUB_ADDRESS: hub?.address, NODEWARD_HUB_CA_FILE: plane.caFile };
    return nodeward(line.split(" "), { ...env, ...toHub }, { home: plane.dir });
  }
  /** All of standard output must be the document. */
  async function documentOf(line: string) {
    const { code, stdout, stderr } = await run(`${line} -o json`);
    assert.equal(code, 0, stderr);
    return JSON.parse(stdout);
  }
  async function fails(line: string, message: RegExp) {
    const { code, stderr } = await run(line);
    assert.match(stderr, message);
    assert.equal(code, 1);
  }
  async function create(resource, name: string, spec, status) {
    await client.create(resource, { metadata: { name }, spec });
    await client.patch(resource, { name }, { status }, { subresource: "status" });
  }

  before(async () => {
    plane = await startControlPlane();
    ({ client } = plane);
    await plane.createNode("one");
    const orphan = { uuid, name: "old", volumeGroup: "data", size: "4Mi", claim: "default/db" };
    const orphans = [{ ...orphan, ownerKind: "LVMLogicalVolume", ownerName: "old" }];
    await create(nodeAgents, "one", {}, { orphans, conditions: [condition("Connected", "True", "Up")] });
    await create(lvmVolumeGroups, "data", groupSpec("one", "data", { blockDeviceSelector: {} }), {
      nodes: [{ name: "one", devices: [{ blockDevice: "dead", pvUUID: "pv" }] }],
      conditions: [condition("AgentReady", "True", "Up"), condition("VGReady", "False", "DiskMissing")],
    });
    const disk = { nodeName: "one", size: "1Gi", type: "disk", machineId: "m", rota: false, hotPlug: false };
    await client.create(blockDevices, {
      metadata: { name: "blank" },
      status: { ...disk, path: "/dev/a", consumable: true },
    });
    await client.create(blockDevices, {
      metadata: { name: "used", annotations: { [storageAnnotations.contents]: "seen" } },
      status: {
        ...disk,
        path: "/dev/b",
        consumable: false,
        conditions: [condition("Consumable", "False", "NotBlank")],
      },
    });
    await client.create(claims, {
      metadata: { namespace: "default", name: "db" },
      spec: { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "4Mi" } } },
    });
  });
  after(async () => {
    await hub?.stop();
    await plane?.stop();
  });

  it("gives the plans for disks, as JSON or the same as YAML, and changes nothing", async () => {
    const { plans } = await documentOf("disk plan");
    const fates = plans[0].devices.map(({ name, isTaken, reason }) => `${name} ${isTaken} ${reason}`);
    assert.deepEqual([fates, plans[0].takenBytes], [["blank true undefined", "used false NotBlank"], 2 ** 30]);
    assert.deepEqual(parse((await run("disk plan -o yaml")).stdout), { plans });
    const wipe = await documentOf("disk wipe used --dry-run");
    assert.deepEqual([wipe.action, wipe.devices[0].found], ["Wipe", "it is NotBlank"]);
    await fails("disk wipe used -o json", /with --output, give --yes or --dry-run/);
    const { missing, takes, lost } = await documentOf("disk replace data --dry-run --yes");
    assert.deepEqual([missing, takes, lost], [["dead"], ["blank"], []]);
    assert.equal((await client.get(lvmVolumeGroups, { name: "data" })).metadata.annotations, undefined);
    assert.equal(
      (await client.get(blockDevices, { name: "used" })).metadata.annotations[storageAnnotations.wipe],
      undefined,
    );
  });

  it("lists orphans by namespace, and plans their adoption and removal", async () => {
    const [orphan] = (await documentOf("orphans -n default")).orphans;
    assert.deepEqual([orphan.uuid, orphan.node, orphan.isAwaited], [uuid, "one", true]);
    assert.deepEqual(await documentOf("orphans list -n other"), { orphans: [], unlisted: [] });
    const adoptions = [{ claim: "default/db", uuid }];
    assert.deepEqual(await documentOf("orphans adopt db -n default --dry-run"), { adoptions, failures: [] });
    assert.deepEqual(await documentOf(`orphans remove ${uuid} --dry-run --yes`), orphan);
    assert.deepEqual((await client.list(lvmLogicalVolumes)).items, []);
  });

  it("lists what is kept in one namespace, and takes a claim's from -n", async () => {
    for (const namespace of ["default", "kube-public"])
      await client.create(configMaps, { metadata: { namespace, name: "left", labels: { [labels.kept]: "one" } } });
    assert.deepEqual(
      (await documentOf("kept -n default")).objects.map(({ name }) => name),
      ["default/left"],
    );
    assert.deepEqual(await documentOf("volume move db -n default --cancel --dry-run"), { cancels: [] });
    await fails("volume move absent -n default --dry-run", /no claim absent in namespace default/);
    await fails("migrate other/db -n default --from topolvm.io", /other\/db is not in the namespace default/);
  });

  it("forecasts a retirement, an uninstallation and a store, with no secret", async () => {
    const { objects, strandedClaims } = await documentOf("retire one --dry-run");
    assert.deepEqual([objects[0], strandedClaims], [{ kind: "LVMVolumeGroup", name: "data", fate: "kept" }, []]);
    assert.equal((await documentOf("retire one --yes")).node, "one");
    assert.equal((await documentOf("retire one --cancel")).cancelled, true);
    const { deletes } = await documentOf("uninstall -n nodeward-system --delete-crds --dry-run");
    assert.ok(
      deletes.some(({ kind, name }) => kind === "CustomResourceDefinition" && name === "nodeagents.nodeward.dev"),
    );
    assert.deepEqual(
      await documentOf("backup init far --endpoint https://127.0.0.1:1 --bucket far --no-check --no-wait"),
      {
        store: "far",
        location: "https://127.0.0.1:1/far/",
        secret: { namespace: "nodeward-system", name: "far" },
        isKeyNew: true,
      },
    );
    await plane.kubectl("delete", "backupstore", "far");
  });

  it("says what it does to a rollout", async () => {
    const manifests = [
      { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "c-${{ node.name }}", namespace: "default" } },
    ];
    const spec = { nodeSelector: { matchLabels: { no: "node" } }, template: { workload: { manifests } } };
    await client.create(nodeRollouts, { metadata: { name: "r" }, spec });
    const actions = [];
    for (const line of ["pause r --dry-run", "resume r", "pause r", "resume r --dry-run"])
      actions.push((await documentOf(`rollout ${line}`)).action);
    assert.deepEqual(actions, ["Pause", "None", "Pause", "Resume"]);
  });

  it("starts, lists and finishes a maintenance in the namespace of -n, with its progress apart", async () => {
    await plane.createNode("two");
    hub = await runHub(plane);
    assert.equal((await documentOf("maintenance start two --dry-run")).node, "two");
    const request = { node: "two", namespace: "default", name: "two.cli.nodeward.dev", requestor: "cli.nodeward.dev" };
    const started = await run("maintenance start two -n default --wait -o json");
    assert.deepEqual(JSON.parse(started.stdout), request);
    assert.match(started.stderr, /^Ready: .*When the work is done/ms);
    const listed = async (namespace) => (await documentOf(`maintenance list -n ${namespace}`)).requests.length;
    assert.deepEqual([await listed("default"), await listed("other")], [1, 0]);
    await fails("maintenance finish two -n other", /has no maintenance request/);
    assert.deepEqual(await documentOf("maintenance finish two -n default --dry-run"), request);
    assert.equal((await client.get(nodeMaintenances, request)).metadata.deletionTimestamp, undefined);
    assert.deepEqual(await documentOf("evictions list"), { evictions: [] });
    assert.deepEqual(await documentOf("evictions confirm --dry-run"), { evictions: [], unlisted: 0 });
  });
});
