import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { parseAllDocuments } from "yaml";
import { selectedNodeOf } from "../../../api/claim-names.ts";
import { csiDriverName, topologyKey } from "../../../api/csi-names.ts";
import { resourceOf } from "../../../api/object.ts";
import { blockDevices, nodeAgents } from "../../../api/resources.ts";
import { storageAnnotations } from "../../../api/storage-names.ts";
import { startScheduler } from "../../../cli/sandbox/control-plane.ts";
import { findPrograms } from "../../../cli/sandbox/programs.ts";
import { events } from "../../../kube/built-in.ts";
import { nodes } from "../../../kube/nodes.ts";
import { pods } from "../../../kube/workload-kinds.ts";
import { startControlPlane } from "../../support/control-plane.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { runHub } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { startStorageNode } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";
import { claimsRig, mebibytes } from "./rig.ts";
import { thinNode } from "./thin-node.ts";

const documentsOf = (yaml: string) => parseAllDocuments(yaml).map((document) => document.toJS());

describe("claims under the real scheduler", () => {
  const clock = skippingClock();
  let plane, hub, rig, usual, first, second, blank;
  needsRoot();

  /** What a kubelet would say. */
  async function takePods(name: string) {
    const status = { capacity: { pods: "110", cpu: "8", memory: "32Gi" } };
    await plane.client.patch(nodes, { name }, { status }, { subresource: "status" });
    const labels = { [topologyKey]: name, "kubernetes.io/hostname": name };
    await plane.client.patch(nodes, { name }, { metadata: { labels }, spec: { taints: null } });
  }

  before(async () => {
    plane = await startControlPlane();
    const driver = documentsOf(await readFile("manifests/install.yaml", "utf8")).find(
      (each) => each?.kind === "CSIDriver" && each.metadata.name === csiDriverName,
    );
    await plane.client.create({ ...resourceOf(driver), namespaced: false }, driver);
    const programs = await findPrograms(["kube-scheduler"], { env: process.env, progress: console.error });
    await startScheduler(plane.dir, programs["kube-scheduler"], plane);
    [hub, rig] = await Promise.all([runHub(plane, { clock }), claimsRig(plane)]);
    [first, second, usual] = await Promise.all([rig.addNode(hub, mebibytes(160)), rig.addNode(hub), rig.addClass()]);
    await Promise.all([takePods(first.name), takePods(second.name)]);
    await rig.capacityIs(usual, { [first.name]: "124Mi", [second.name]: "988Mi" });
  });

  after(async () => {
    await Promise.all([first?.stop(), second?.stop(), blank?.stop(), hub?.stop()]);
    await plane?.stop();
  });

  /** A pod with a claim of the same name, which would rather be on the first node. */
  async function start(name: string, size: string) {
    await rig.create(name, usual, { size });
    const preference = { matchExpressions: [{ key: topologyKey, operator: "In", values: [first.name] }] };
    const spec = {
      containers: [{ name: "main", image: "none" }],
      volumes: [{ name: "data", persistentVolumeClaim: { claimName: name } }],
      affinity: { nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference }] } },
    };
    // It is refused until the namespace has its service account.
    await eventually(() => plane.client.create(pods, { metadata: { name, namespace: rig.namespace }, spec }));
  }
  const nodeOf = (name: string) =>
    eventually(async () => {
      const { spec, status } = await plane.client.get(pods, { name, namespace: rig.namespace });
      return spec.nodeName ?? assert.fail(JSON.stringify(status));
    });
  const wasHandedBack = async (name: string) =>
    (await rig.eventsOf(await rig.get(name))).some(({ reason }) => reason === "Rescheduling");
  async function goesStraightTo(node, name: string, size: string) {
    await start(name, size);
    assert.deepEqual([await nodeOf(name), await wasHandedBack(name)], [node.name, false]);
  }

  it("keeps a pod from a node that is too full", async () => {
    await Promise.all([goesStraightTo(first, "small", "4Mi"), goesStraightTo(second, "large", "200Mi")]);
    await rig.capacityIs(usual, { [first.name]: "120Mi", [second.name]: "788Mi" });
    // However little a claim asks for, its xfs would not fit on the first.
    await rig.capacityIs(await rig.addClass({ "csi.storage.k8s.io/fstype": "xfs" }), { [second.name]: "788Mi" });
  });

  it("places a pod again whose node turns out full", async () => {
    await rig.capacityIs(usual, { [first.name]: "120Mi", [second.name]: "788Mi" });
    // The agent is kept from reading, so its node's capacity is stale when the scheduler goes by it.
    const fault = await first.wrapper.fault("lvcreate", 'hold; lvm "$@"');
    await start("unlucky", "100Mi");
    await fault.reached();
    assert.equal(selectedNodeOf(await rig.get("unlucky")), first.name);
    await first.group.lvm("lvcreate", "--yes", "--name=by-hand", "--size=80m", first.group.vgName);
    await fault.lift();
    assert.deepEqual([await nodeOf("unlucky"), await wasHandedBack("unlucky")], [second.name, true]);
    assert.equal(Object.keys(await first.lvs()).length, 2);
  });

  it("keeps a pod from a node whose disk is gone, until it is back", async () => {
    await first.disks[0].pull();
    await rig.capacityIs(usual, { [second.name]: "688Mi" });
    await goesStraightTo(second, "careful", "4Mi");
    await first.disks[0].plug();
    await rig.capacityIs(usual, { [first.name]: "40Mi", [second.name]: "684Mi" });
  });

  it("keeps a pod from a node whose agent has been away for a minute, and from one that is retiring", async () => {
    await first.agent.stop();
    await eventually(async () => {
      const { conditions } = await first.status();
      assert.ok(conditions.some(({ type, status }) => type === "Connected" && status === "False"));
    });
    clock.skip(61_000);
    await rig.capacityIs(usual, { [second.name]: "684Mi" });
    await goesStraightTo(second, "wary", "4Mi");

    await plane.client.patch(nodeAgents, { name: second.name }, { spec: { desiredState: "Delete" } });
    await rig.capacityIs(usual, {});
    await start("homeless", "4Mi");
    await eventually(async () => {
      const { items } = await plane.client.list(events, { fieldSelector: "involvedObject.name=homeless" });
      assert.match(items.map(({ message }) => message).join("\n"), /did not have enough free storage/);
    });
    await first.agent.restart();
    assert.equal(await nodeOf("homeless"), first.name);
  });

  it("goes from an empty disk to a scheduled database with the YAML of the manual", async () => {
    const page = await readFile("docs/guides/run-a-database.md", "utf8");
    const blocks = [...page.matchAll(/^```yaml\n(.*?)^```$/gms)].map(([, yaml]) => yaml);
    blank = await startStorageNode(plane, hub, { blank: true, sizeBytes: 32 * 2 ** 30 });
    const name = blank.agent.node;
    await takePods(name);
    const labelSelector = `kubernetes.io/hostname=${name}`;
    const disk = await eventually(
      async () => (await plane.client.list(blockDevices, { labelSelector })).items[0].metadata,
    );
    await plane.kubectl("label", "node", name, "tier=db");
    await plane.kubectl("label", "bd", disk.name, "use=db");
    await plane.kubectl("apply", "--namespace", rig.namespace, "-f", await plane.writeFile(blocks.join("---\n")));

    assert.equal(await nodeOf("postgres-0"), name);
    const { metadata, spec } = await rig.bound("data-postgres-0");
    assert.deepEqual([spec.csi.fsType, spec.persistentVolumeReclaimPolicy], ["xfs", "Retain"]);
    assert.equal((await blank.lvs())[metadata.name].lv_size, String(20 * 2 ** 30));
  });

  describe("on nodes with thin pools", () => {
    let own, home, other, thin, thick;
    const onlyNow = { volumeBindingMode: "Immediate" };
    const cloneOf = (name: string) => ({ dataSource: { kind: "PersistentVolumeClaim", name } });
    const volumeOf = async (name: string) => own.volumeOf((await own.get(name)).metadata);
    const tells = (name: string, text: string) =>
      own.until(name, ({ status }) => status.conditions?.[0].message.includes(text));

    before(async () => {
      own = await claimsRig(plane);
      [home, other] = await Promise.all([thinNode(plane, hub, own), thinNode(plane, hub, own)]);
      [thin, thick] = await Promise.all([own.addClass({ thinPool: "pool" }), own.addClass()]);
      await Promise.all([takePods(home.name), takePods(other.name)]);
      await own.capacityIs(thin, { [home.name]: "1Gi", [other.name]: "1Gi" });
    });
    after(async () => {
      await Promise.all([home?.stop(), other?.stop()]);
      for (const { name } of [home, other]) await plane.client.delete(nodes, { name });
    });

    it("gives a pod its blank claim on its clone's node, though the scheduler chose another", async () => {
      await Promise.all([own.create("source", thin), own.create("copy", thin, cloneOf("source"))]);
      await own.create("scratch", thick);
      const preference = { matchExpressions: [{ key: topologyKey, operator: "In", values: [other.name] }] };
      const spec = {
        containers: [{ name: "main", image: "none" }],
        volumes: ["copy", "scratch"].map((name) => ({ name, persistentVolumeClaim: { claimName: name } })),
        affinity: { nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, preference }] } },
      };
      const metadata = { name: "both", namespace: own.namespace };
      await eventually(() => plane.client.create(pods, { metadata, spec }));
      assert.match(await own.waits("scratch", "WaitingForClone"), /clone copy/);
      assert.equal(selectedNodeOf(await own.get("scratch")), other.name);
      await own.patch("source", { metadata: { annotations: { "volume.kubernetes.io/selected-node": home.name } } });
      await eventually(async () => assert.equal((await plane.client.get(pods, metadata)).spec.nodeName, home.name));
    });

    it("starts a pod whose clones are of two of its own new claims", async () => {
      const names = ["left", "right"].flatMap((name) => [name, `${name}-copy`]);
      for (const name of names) await own.create(name, thin, name.endsWith("-copy") ? cloneOf(name.slice(0, -5)) : {});
      const volumes = names.map((name) => ({ name, persistentVolumeClaim: { claimName: name } }));
      const metadata = { name: "twins", namespace: own.namespace };
      await plane.client.create(pods, { metadata, spec: { containers: [{ name: "main", image: "none" }], volumes } });
      const node = await eventually(
        async () => (await plane.client.get(pods, metadata)).spec.nodeName ?? assert.fail(),
      );
      for (const name of names) assert.equal((await volumeOf(name)).spec.lvmVolumeGroupName, node);
    });

    it("has only a new, blank, raw volume zeroed, and shows the progress until it is done", async () => {
      let percent = 10;
      home.held = ({ annotations, volume }) =>
        annotations[storageAnnotations.zero] === "true" && !volume.thinPool
          ? ["Zeroing", `${percent}% is zeroed`]
          : undefined;
      const raw = { volumeMode: "Block", node: home.name };
      const claim = await own.create("raw", thick, raw);
      await own.create("unzeroed", await own.addClass({ zeroNewVolumes: "false" }), raw);
      await own.create("thin-raw", thin, raw);
      await own.create("raw-copy", thin, { ...raw, ...cloneOf("thin-raw") });
      const volumes = await Promise.all(["raw", "unzeroed", "raw-copy", "scratch"].map(volumeOf));
      const marks = volumes.map(({ metadata }) => metadata.annotations[storageAnnotations.zero]);
      assert.deepEqual(marks, ["true", "false", undefined, undefined]);

      assert.match(await own.waits("raw", "Zeroing"), /10% is zeroed/);
      percent = 60;
      home.report();
      assert.equal((await tells("raw", "60% is zeroed")).status.phase, "Pending");
      home.held = () => undefined;
      home.report();
      await own.bound("raw");
      assert.equal((await volumeOf("raw")).metadata.uid, volumes[0].metadata.uid);
      assert.equal((await own.eventsOf(claim)).filter(({ reason }) => reason === "Zeroing").length, 1);
    });

    it("places nothing in a pool that is close to full, and says so once all are", async () => {
      const refuse = (node, refusal: string) => Object.assign(node, { refusal }).report();
      refuse(home, "its data is 95% full");
      await own.capacityIs(thin, { [other.name]: "1Gi" });
      const immediate = await own.addClass({ thinPool: "pool" }, onlyNow);
      await own.create("spared", immediate);
      assert.equal((await volumeOf("spared")).spec.lvmVolumeGroupName, other.name);

      refuse(other, "its data is 95% full");
      await own.capacityIs(thin, {});
      await Promise.all([own.create("unplaced", immediate), own.create("unscheduled", thin)]);
      await Promise.all(["unplaced", "unscheduled"].map((name) => tells(name, "95% full")));
      refuse(home, "");
      await own.bound("unplaced");
      await own.until("unscheduled", ({ status }) => !status.conditions);
    });
  });
});
