import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { findCondition } from "../../api/conditions.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { ioLimitsAnnotation } from "../../api/io-limits.ts";
import { claimConditions } from "../../api/reasons/storage.ts";
import { run } from "../../cli/sandbox/run.ts";
import { commitSwap } from "../../hub/volume-swap.ts";
import { claims, persistentVolumes, storageClasses, volumeAttributesClasses } from "../../kube/volume-kinds.ts";
import { atEnd, scratchDirectory } from "../support/clean-up.ts";
import { sharedControlPlane, uniqueName } from "../support/control-plane.ts";
import { needsRoot } from "../support/needs-root.ts";
import { runHub } from "../support/rig.ts";
import { recordStates, thick } from "../support/storage-rig.ts";
import { eventually } from "../support/wait.ts";
import { claimsRig, orphansCommand, removeNodes } from "./claims/rig.ts";

// The hub and the agents are real. Their cgroups are plain folders: test/node/limits.test.ts has the kernel's.
describe("limits on a claim's I/O", () => {
  needsRoot();
  const { limited, modifyVolumeError } = claimConditions;
  let plane, hub, rig, home, away, capped, gold, ruleOfPod;

  async function addNode() {
    const [kubeletDirectory, cgroupDirectory] = [await scratchDirectory(), await scratchDirectory()];
    await mkdir(join(cgroupDirectory, "kubepods"));
    await writeFile(join(cgroupDirectory, "cgroup.controllers"), "cpu io memory\n");
    const options = { kubeletDirectory, cgroupDirectory };
    return { ...(await rig.addNode(hub, undefined, options)), ...options };
  }
  async function addAttributes(parameters, name = uniqueName("attributes"), driverName = csiDriverName) {
    await plane.client.create(volumeAttributesClasses, { metadata: { name }, driverName, parameters });
    return name;
  }
  /** The node's own loop device stands for the volume. Gives a wait for the rule in the pod's `io.max`. */
  async function startPod(node, name: string) {
    const [uid, { volumeName }] = [randomUUID(), (await rig.get(name)).spec];
    const target = join(node.kubeletDirectory, "plugins/kubernetes.io/csi/volumeDevices/publish", volumeName, uid);
    const file = join(node.cgroupDirectory, `kubepods/pod${uid}/io.max`);
    for (const path of [file, target]) await mkdir(dirname(path), { recursive: true }).then(() => writeFile(path, ""));
    await run("mount", ["--bind", node.group.devices[0], target]);
    atEnd(() => run("umount", [target]));
    await node.agent.restart();
    const is = (rule) =>
      eventually(async () => assert.equal((await readFile(file, "utf8")).replace(/^7:\d+ /, ""), rule));
    return { file, is: (rule: string) => is(`${rule}\n`) };
  }
  const change = (name, volumeAttributesClassName) => rig.patch(name, { spec: { volumeAttributesClassName } });
  const says = (name, reason, message = /./) =>
    rig.until(name, ({ status }) => {
      const found = limited.find(status.conditions);
      return found?.reason === reason && (!found || message.test(found.message));
    });
  const modification = (name, state, target) =>
    rig.until(name, ({ status }) => {
      const { modifyVolumeStatus: found } = status;
      return found?.status === state && found.targetVolumeAttributesClassName === target;
    });
  async function has(name, attributes) {
    const { spec, status } = await rig.until(
      name,
      ({ status }) => status.currentVolumeAttributesClassName === attributes && !status.modifyVolumeStatus,
    );
    assert.equal((await rig.pvs.get(spec.volumeName)).spec.volumeAttributesClassName, attributes);
    assert.ok(!status.conditions?.some(({ type }) => type.startsWith("Modify")));
  }
  const hasEvent = (name, wanted) =>
    eventually(async () =>
      assert.ok((await rig.eventsOf(await rig.get(name))).some(({ reason }) => reason === wanted)),
    );

  before(async () => {
    plane = await sharedControlPlane();
    await removeNodes(plane);
    [hub, rig] = await Promise.all([runHub(plane), claimsRig(plane, { timeoutMs: 20_000 })]);
    [home, away] = await Promise.all([addNode(), addNode()]);
    capped = await rig.addClass({ readIops: "500", writeBytesPerSecond: "1Mi" });
    gold = await addAttributes({ readIops: "900", writeIops: "300" });
  });
  after(async () => {
    await Promise.all([home?.stop(), away?.stop(), hub?.stop()]);
    if (plane) await removeNodes(plane);
  });

  it("makes no volume for a claim whose limits are wrong or missing, and names the cause", async () => {
    const [wrong, later] = [await addAttributes({ readBytesPerSecond: "50" }), uniqueName("later")];
    await rig.create("class", await rig.addClass({ writeIops: "0" }), { node: home.name });
    await rig.create("wrong", capped, { node: home.name, volumeAttributesClassName: wrong });
    await rig.create("early", capped, { node: home.name, volumeAttributesClassName: later });
    assert.match(await rig.waits("class", "InvalidParameter"), /parameter writeIops: "0" is neither/);
    assert.match(await rig.waits("wrong", "InvalidParameter"), new RegExp(`${wrong}: parameter readBytesPerSecond`));
    assert.match(await rig.waits("early", "ClassNotFound"), new RegExp(`VolumeAttributesClass ${later}`));
    await addAttributes({ writeIops: "70" }, later);
    await has("early", later);
    await says("early", "Recorded", /^readIops=500, writeIops=70, writeBytesPerSecond=1Mi: node /);
  });

  it("holds a pod to its StorageClass's limits, which outlast the class", async () => {
    const own = await rig.addClass({ readIops: "500", writeBytesPerSecond: "1Mi" });
    await rig.create("db", own, { node: home.name });
    await says("db", "Recorded");
    await plane.client.delete(storageClasses, { name: own });
    ruleOfPod = await startPod(home, "db");
    await ruleOfPod.is("rbps=max wbps=1048576 riops=500 wiops=max");
    await says("db", "Enforced");
  });

  it("leaves them while an attributes class is missing or wrong, and lets the claim take that back", async () => {
    await change("db", "absent");
    await modification("db", "Pending", "absent");
    await says("db", "ClassNotFound", /VolumeAttributesClass absent/);
    const foreign = await addAttributes({ iops: "5" }, undefined, "other.example.com");
    await change("db", foreign);
    await modification("db", "Infeasible", foreign);
    assert.match(await rig.waits("db", "InvalidArgument", modifyVolumeError.type), /driverName is other.example.com/);
    await ruleOfPod.is("rbps=max wbps=1048576 riops=500 wiops=max");
    await change("db", null);
    await has("db", undefined);
    await hasEvent("db", "VolumeModifyCanceled");
    await says("db", "Enforced");
  });

  it("gives a running pod another attributes class, through the states that Kubernetes defines", async () => {
    const states = await recordStates(plane.client, claims);
    const { metadata } = await change("db", gold);
    await has("db", gold);
    assert.match(await readFile(ruleOfPod.file, "utf8"), / rbps=max wbps=1048576 riops=900 wiops=300\n/);
    const { status } = states.of(metadata.uid).find((each) => each.status.modifyVolumeStatus);
    assert.deepEqual(status.modifyVolumeStatus, { status: "InProgress", targetVolumeAttributesClassName: gold });
    assert.equal(findCondition(status.conditions, "ModifyingVolume").status, "True");
    assert.equal(status.currentVolumeAttributesClassName, undefined);
    for (const reason of ["VolumeModify", "VolumeModifySuccessful"]) await hasEvent("db", reason);
    await states.stop();
  });

  it("sets them from the node's own record while the hub is away, and a hub's start writes nothing", async () => {
    const before = await says("db", "Enforced", /readIops=900/);
    await hub.stop();
    await home.agent.stop();
    await writeFile(ruleOfPod.file, "");
    const restarted = home.agent.restart();
    await ruleOfPod.is("rbps=max wbps=1048576 riops=900 wiops=300");
    await Promise.all([hub.restart(), restarted]);
    await rig.create("after", capped, { node: home.name });
    await says("after", "Recorded");
    assert.equal((await rig.get("db")).metadata.resourceVersion, before.metadata.resourceVersion);
  });

  it("does not call a change done while the node is away or cannot enforce it", async () => {
    const silver = await addAttributes({ readIops: "100" });
    await home.agent.stop();
    await change("db", silver);
    await says("db", "WaitingForNode", /to connect/);
    await home.agent.restart({ cgroupDirectory: await scratchDirectory() });
    assert.match(await rig.waits("db", "FailedPrecondition", modifyVolumeError.type), /has no cgroup v2/);
    await says("db", "NoCgroupV2");
    await rig.waits("after", "NoCgroupV2", limited.type);
    await rm(ruleOfPod.file);
    await home.agent.restart();
    await says("db", "NoIoController");
    assert.equal((await modification("db", "InProgress", silver)).status.currentVolumeAttributesClassName, gold);
    await writeFile(ruleOfPod.file, "");
    await home.agent.restart();
    await has("db", silver);
    await ruleOfPod.is("rbps=max wbps=1048576 riops=100 wiops=max");
  });

  it("follows the volume's annotation, and lifts limits that are taken away", async () => {
    const annotate = async (name, value) =>
      rig.pvs.patch((await rig.get(name)).spec.volumeName, {
        metadata: { annotations: { [ioLimitsAnnotation]: value } },
      });
    const pod = await startPod(home, "after");
    await says("after", "Enforced");
    await annotate("after", "readIops=many");
    await says("after", "InvalidParameter", /parameter readIops: "many"/);
    await pod.is("rbps=max wbps=1048576 riops=500 wiops=max");
    await annotate("after", null);
    await pod.is("rbps=max wbps=max riops=max wiops=max");
    await says("after", undefined);

    const free = await addAttributes({ readIops: "unlimited", writeBytesPerSecond: "unlimited" });
    await change("db", free);
    await has("db", free);
    await ruleOfPod.is("rbps=max wbps=max riops=max wiops=max");
    await says("db", undefined);
  });

  it("takes them along when a move or a restore gives the claim another volume", async () => {
    await rig.create("moved", capped, { node: home.name, volumeAttributesClassName: gold });
    const target = `${rig.namespace}-moved`;
    await rig.volumes.create(target, thick(away.group.name, target, "8Mi"));
    const [pv, volume] = await Promise.all([rig.bound("moved"), rig.volumes.phase(target, "Created")]);
    await commitSwap(plane.client, pv, { volume, node: away.name, isCopy: true });
    await says("moved", "Recorded", new RegExp(`node ${away.name} `));
    await has("moved", gold);
    await (await startPod(away, "moved")).is("rbps=max wbps=1048576 riops=900 wiops=300");
  });

  it("gives adopted data the limits of its new claim", async () => {
    await rig.create("old", await rig.addClass(), { node: home.name });
    await rig.lose("old");
    await eventually(async () => assert.equal((await home.status()).orphans?.length, 1));
    await rig.create("old", capped, { node: home.name, volumeAttributesClassName: gold });
    await rig.waits("old", "OldDataFound");
    const { code, stderr } = await orphansCommand(plane, ["adopt", `${rig.namespace}/old`]);
    assert.equal(code, 0, stderr);
    await has("old", gold);
    await says("old", "Recorded", /^readIops=900, writeIops=300, writeBytesPerSecond=1Mi: /);
  });

  it("binds a volume that a populator has filled for a claim with an attributes class", async () => {
    const dataSourceRef = { apiGroup: "example.com", kind: "Image", name: "base" };
    const { metadata } = await rig.create("filled", capped, { dataSourceRef, volumeAttributesClassName: gold });
    await rig.create("prime", capped, { node: home.name });
    const claimRef = { name: "filled", uid: metadata.uid };
    await plane.client.patch(persistentVolumes, (await rig.bound("prime")).metadata, { spec: { claimRef } });
    await has("filled", gold);
  });
});
