import assert from "node:assert/strict";
import { annotations } from "../../api/names.ts";
import {
  lvmLogicalVolumes,
  lvmVolumeGroups,
  manifestWorks,
  nodeMaintenances,
  nodePools,
  nodeRollouts,
} from "../../api/resources.ts";
import { resolveConnection } from "../../cli/connection.ts";
import { readFleet } from "../../cli/status/fleet.ts";
import { withHub } from "../../cli/status/status-client.ts";
import { parseTarget } from "../../cli/why/target.ts";
import { explain } from "../../cli/why/why.ts";
import { causesOf } from "../../diagnosis/causes.ts";
import { problemsOf } from "../../diagnosis/problems.ts";
import { nodes } from "../../kube/nodes.ts";
import { disruptionBudgets, pods } from "../../kube/workload-kinds.ts";
import { claimsRig, removeNodes } from "../hub/claims/rig.ts";
import { sharedControlPlane, uniqueName } from "../support/control-plane.ts";
import { needsRoot } from "../support/needs-root.ts";
import { runHub } from "../support/rig.ts";
import { nodeward } from "../support/sandbox.ts";
import { configMapWork, evictionReport, scriptedAgent } from "../support/scripted-agent.ts";
import { accountAllowedTo } from "../support/status-caller.ts";
import { startStorageNode, thick } from "../support/storage-rig.ts";
import { eventually } from "../support/wait.ts";

describe("nodeward why", () => {
  let plane, hub, rig, agent, node;
  const made = [];
  const connection = () => ({ kubeconfig: plane.kubeconfig, hubAddress: hub.address, hubCaFile: plane.caFile });
  const why = async (text, flags = {}) =>
    explain(await resolveConnection({ ...connection(), ...flags }, {}), parseTarget(text));
  const command = (...args) =>
    nodeward(
      ["why", ...args, "--kubeconfig", plane.kubeconfig, "--hub-address", hub.address, "--hub-ca-file", plane.caFile],
      { FORCE_COLOR: "0" },
    );
  const kindsIn = ({ object, because }) => [object.split("/")[0], ...(because[0] ? kindsIn(because[0]) : [])];
  /** Waits until the first chain passes through these kinds and ends for this reason. Gives the explanation. */
  const leads = (text, kinds, reason) =>
    eventually(async () => {
      const found = await why(text);
      assert.deepEqual(
        [kindsIn(found.chain).join(" "), found.causes[0]?.reason],
        [kinds, reason],
        JSON.stringify(found),
      );
      return found;
    });
  const create = async (resource, metadata, spec) => {
    made.push([resource, metadata]);
    return plane.client.create(resource, { metadata, spec });
  };
  const addPod = (name, spec, metadata = {}) =>
    eventually(() =>
      create(
        pods,
        { name, namespace: rig.namespace, ...metadata },
        { containers: [{ name: "app", image: "app" }], ...spec },
      ),
    );
  const setStatus = (name, status) =>
    plane.client.patch(pods, { namespace: rig.namespace, name }, { status }, { subresource: "status" });
  const request = (name, nodeName, more = {}) =>
    create(nodeMaintenances, { name, namespace: rig.namespace }, { nodeName, requestorID: "test", ...more });

  before(async () => {
    plane = await sharedControlPlane();
    await removeNodes(plane);
    hub = await runHub(plane);
    rig = await claimsRig(plane);
  });
  beforeEach(async () => {
    agent = await scriptedAgent(plane, hub);
    node = agent.node;
    agent.call.write({ completeKinds: ["OrphanVolume"] });
  });
  afterEach(async () => {
    await agent.stop();
    // The hub lets go of all that a deleted Node had.
    await plane.client.delete(nodes, { name: node });
    for (const [resource, metadata] of made.splice(0).reverse()) {
      await plane.client.delete(resource, metadata, { gracePeriodSeconds: 0 });
      await plane.client.patch(resource, metadata, { metadata: { finalizers: null } }).catch(() => {});
    }
  });
  after(() => hub.stop());

  it("takes kinds by any of their names, and refuses what is no kind or no name", async () => {
    assert.deepEqual(parseTarget("PersistentVolumeClaims/data", "shop"), {
      kind: "claim",
      name: "data",
      namespace: "shop",
    });
    assert.deepEqual(parseTarget("work/node-1/web"), { kind: "work", name: "web", namespace: "node-1" });
    assert.deepEqual(
      ["llvs/a", "lvmlogicalvolume.storage.deckhouse.io/a"].map((each) => parseTarget(each).kind),
      ["snapshot", "volume"],
    );
    assert.throws(() => parseTarget("secret/a"), /one of these kinds: pod, claim/);
    assert.throws(() => parseTarget("node/a/b"), /a slash too many/);
    assert.throws(() => parseTarget("pod/a,b=c"), /not a valid name/);
    await assert.rejects(why("llv/absent"), /volume\/absent does not exist/);
    await assert.rejects(why("pvc/absent"), /no namespace has a claim named absent/);
    await assert.rejects(why("work/absent/absent"), /does not exist/);
  });

  it("follows a rollout to its work, the work's pod and what that lacks, and prints objects' text harmlessly", async () => {
    await plane.createNode(node, { [node]: "yes" });
    const manifest = {
      apiVersion: "v1",
      kind: "Pod",
      metadata: { name: "${{ node.name }}", namespace: rig.namespace },
      spec: { containers: [{ name: "app", image: "app" }] },
    };
    await create(
      nodeRollouts,
      { name: node },
      { nodeSelector: { matchLabels: { [node]: "yes" } }, template: { workload: { manifests: [manifest] } } },
    );
    await addPod(node, { volumes: [{ name: "data", persistentVolumeClaim: { claimName: "typo" } }] });
    const { name, uid, revision } = await eventually(
      () => agent.items("ManifestWork").find(({ intent }) => intent === "Create") ?? assert.fail(),
    );
    const conditions = [
      { type: "Applied", status: "True", reason: "Applied", message: "" },
      { type: "nodeward.dev/Healthy", status: "False", reason: "Failed", message: "\x1b[2J\x9b\u202e" },
    ];
    const resourceMeta = { version: "v1", kind: "Pod", resource: "pods", name: node, namespace: rig.namespace };
    agent.call.write({
      items: [
        { kind: "ManifestWork", name, uid, revision, conditions, work: { manifests: [{ resourceMeta, conditions }] } },
      ],
    });
    await leads(`rollout/${node}`, "rollout work pod claim", "NotFound");
    const [text, json] = await Promise.all([
      command(`work/${node}/${name}`),
      command(`rollout/${node}`, "-o", "json", "--check"),
    ]);
    assert.deepEqual([text.code, json.code, text.stderr], [0, 2, ""]);
    assert.match(text.stdout + json.stdout, /^[\n -~]*$/);
    assert.match(
      text.stdout,
      new RegExp(`-> pod/.*\n.*\n +-> claim/.*\n.*\n\nCause: claim/${rig.namespace}/typo: NotFound`),
    );
    assert.equal(JSON.parse(json.stdout).causes.length, 1);
  });

  it("follows a work to the one it depends on, and to its node", async () => {
    const [base, app] = [configMapWork(node, "base"), configMapWork(node, "app")];
    await create(manifestWorks, { ...base.metadata, annotations: { [annotations.paused]: "true" } }, base.spec);
    await create(manifestWorks, { ...app.metadata, annotations: { [annotations.dependsOn]: "base" } }, app.spec);
    await leads(`work/${node}/app`, "work work", "Paused");
    await agent.stop();
    await leads(`work/${node}/app`, "work node", "Disconnected");
    const labels = { "app.kubernetes.io/name": "nodeward", "app.kubernetes.io/component": "agent" };
    await addPod("agent", { nodeName: node }, { labels });
    const container = { name: "app", image: "app", imageID: "", ready: false, restartCount: 3 };
    await setStatus("agent", {
      containerStatuses: [{ ...container, state: { waiting: { reason: "CrashLoopBackOff" } } }],
    });
    assert.match(
      (await leads(`node/${node}`, "node pod", "CrashLoopBackOff")).causes[0].fix,
      /kubectl logs --previous/,
    );
  });

  it("gives a work's failure to apply as a cause beside its stopped agent, and a mere wait not", async () => {
    const reasonsFor = async (name) =>
      (await leads(`work/${node}/${name}`, "work node", "Disconnected")).causes.map(({ reason }) => reason);
    const [failed, late] = [configMapWork(node, "failed"), configMapWork(node, "late")];
    await create(manifestWorks, failed.metadata, failed.spec);
    const { name, uid, revision } = await eventually(
      () => agent.items("ManifestWork").find(({ intent }) => intent === "Create") ?? assert.fail(),
    );
    const conditions = [{ type: "Applied", status: "False", reason: "AppliedManifestWorkFailed", message: "" }];
    agent.call.write({ items: [{ kind: "ManifestWork", name, uid, revision, conditions, work: { manifests: [] } }] });
    await leads(`work/${node}/failed`, "work", "AppliedManifestWorkFailed");
    await agent.stop();
    await create(manifestWorks, late.metadata, late.spec);
    assert.deepEqual(await reasonsFor("failed"), ["Disconnected", "AppliedManifestWorkFailed"]);
    assert.deepEqual(await reasonsFor("late"), ["Disconnected"]);
  });

  it("leaves out an object's error only where what is behind it can explain it", () => {
    const link = (object, trouble, ...because) => {
      const [reason, type, grade = "error"] = trouble.split(" ");
      return { object, troubles: [{ reason, type, grade }], because };
    };
    const away = link("node/a", "Disconnected Connected");
    const unheard = link("group/a", "AgentDisconnected AgentReady", away);
    const crashing = link("pod/a", "CrashLoopBackOff");
    for (const [chain, reasons] of [
      [link("volume/a", "NotEnoughSpace Ready", unheard), "Disconnected NotEnoughSpace"],
      [link("volume/a", "Creating Ready wait", unheard), "Disconnected"],
      [link("group/a", "DiskMissing VGReady", link("device/a", "Missing"), away), "Missing Disconnected"],
      [link("work/a", "Failed nodeward.dev/Healthy", crashing), "CrashLoopBackOff"],
      [link("work/a", "Failed nodeward.dev/Healthy", link("pod/a", "Unschedulable")), "Unschedulable"],
      [link("work/a", "Refused Applied", crashing), "CrashLoopBackOff Refused"],
      [
        link("pod/a", "CrashLoopBackOff", link("volume/a", "Pending Ready wait", unheard)),
        "Disconnected CrashLoopBackOff",
      ],
      [link("pod/a", "Unschedulable", link("node/a", "Cordoned Schedulable intended")), "Cordoned"],
      [link("rollout/a", "Halted RolledOut", away), "Disconnected"],
    ]) {
      assert.deepEqual(
        causesOf([chain]).map(({ reason }) => reason),
        reasons.split(" "),
      );
    }
  });

  it("gives a node's pending eviction as a cause, beside what is behind the node", async () => {
    const { metadata, spec } = configMapWork(node, "held");
    await create(manifestWorks, { ...metadata, annotations: { [annotations.paused]: "true" } }, spec);
    agent.call.write({ items: [evictionReport("lost")], completeKinds: ["Eviction"] });
    const { causes } = await leads(`node/${node}`, "node work", "EvictionPending");
    assert.equal(causes[1].reason, "Paused");
  });

  it("follows a maintenance to the one ahead of it and that one's pod, or to a paused pool", async () => {
    await addPod("db", { nodeName: node }, { labels: { app: "db" } });
    await setStatus("db", { phase: "Running", conditions: [{ type: "Ready", status: "True" }] });
    await create(
      disruptionBudgets,
      { name: "db", namespace: rig.namespace },
      { minAvailable: 1, selector: { matchLabels: { app: "db" } } },
    );
    await leads(`pod/${rig.namespace}/db`, "pod", undefined);
    await request("first", node, { drainSpec: { force: true } });
    await leads(`maintenance/${rig.namespace}/first`, "maintenance pod", "DisruptionBudget");
    await request("second", node);
    await leads(`maintenance/${rig.namespace}/second`, "maintenance maintenance pod", "DisruptionBudget");
    await request("mistyped", "absent");
    await leads(`maintenance/${rig.namespace}/mistyped`, "maintenance", "NodeNotFound");
    const fleet = await withHub(await (await resolveConnection(connection(), {})).hub(), (client) =>
      readFleet(client, ""),
    );
    const strays = problemsOf(fleet, Date.now()).filter(({ reason }) => reason === "NodeNotFound");
    assert.ok(strays.some(({ object }) => object === `maintenance/${rig.namespace}/mistyped`));
    await leads(`node/${node}`, "node maintenance pod", "DisruptionBudget");
    await plane.createNode(node, { [node]: "yes" });
    await create(nodePools, { name: node }, { paused: true, nodeSelector: { matchLabels: { [node]: "yes" } } });
    await leads(`maintenance/${rig.namespace}/second`, "maintenance pool", "DisruptionBudget");
  });

  describe("on real disks", () => {
    needsRoot();

    it("follows a pod to its claim, volume, group and lost disk, or to the maintenance of its volume's node", async () => {
      const storage = await startStorageNode(plane, hub, { disks: 2, sizeBytes: 2 ** 28 });
      const [home, group] = [storage.agent.node, storage.group.name];
      try {
        await plane.client.delete(nodes, { name: node });
        await rig.mark(home, group);
        const className = await rig.addClass();
        await rig.create("idle", className);
        await leads(`pvc/${rig.namespace}/idle`, "claim", "WaitForFirstConsumer");
        await rig.create("data", className, { node: home, size: "300Mi" });
        const pv = (await rig.bound("data")).metadata.name;
        await leads(`pv/${pv}`, "pv", undefined);
        await create(lvmLogicalVolumes, { name: `${home}-huge` }, thick(group, "huge", "1Ti"));
        await leads(`node/${home}`, "node volume", "NotEnoughSpace");

        await addPod("pinned", { volumes: [{ name: "data", persistentVolumeClaim: { claimName: "data" } }] });
        await request("kernel", home);
        await leads("pod/pinned", "pod node maintenance", "InMaintenance");

        await storage.disks[1].pull();
        // The agent reads LVM at once when it is asked for something.
        await create(lvmLogicalVolumes, { name: home }, thick(group, "late", "4Mi"));
        const { causes } = await leads("pod/pinned", "pod claim pv volume group device", "Missing");
        assert.match(causes[0].fix, new RegExp(`nodeward disk replace ${group}$`));
        await leads(causes[0].object, "device", "Missing");
        await rig.snapshots.create(home, { lvmLogicalVolumeName: home });
        await leads(`snapshot/${home}`, "snapshot volume group device", "Missing");
        await plane.client.patch(
          lvmVolumeGroups,
          { name: group },
          { metadata: { labels: { "nodeward.dev/pool": home } } },
        );
        await create(nodePools, { name: home }, { nodeSelector: { matchLabels: { [home]: "yes" } } });
        await leads(`pool/${home}`, "pool group device", "Missing");
      } finally {
        await storage.stop();
        await plane.client.delete(nodes, { name: home });
        await Promise.allSettled([rig.snapshots.vanish(home), rig.lose("data"), rig.delete("idle")]);
      }
    });
  });

  describe("with the hub down", () => {
    it("blames the hub too, and says what the caller may not read", async () => {
      const name = uniqueName("volume");
      await hub.stop();
      await create(lvmLogicalVolumes, { name }, thick("absent", name, "4Mi"));
      const { causes, hub: health } = await leads(`llv/${name}`, "volume group", "NotFound");
      assert.deepEqual([health.state, causes[1].object, causes[1].fix], ["down", "hub", "run: nodeward doctor"]);
      const { token } = await accountAllowedTo(plane, { resources: ["lvmlogicalvolumes"], verbs: ["get"] });
      const kubeconfig = await plane.kubeconfigFor(token);
      const { unread } = await eventually(() => why(`llv/${name}`, { kubeconfig }));
      assert.match(unread.join(), /cannot get resource "lvmvolumegroups"/);
    });
  });
});
