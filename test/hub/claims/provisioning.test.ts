import assert from "node:assert/strict";
import { basename } from "node:path";
import { handoverAnnotations, persistentVolumeFinalizer, selectedNodeOf } from "../../../api/claim-names.ts";
import { findCondition } from "../../../api/conditions.ts";
import { topologyKey } from "../../../api/csi-names.ts";
import { parseQuantity } from "../../../api/quantity.ts";
import { nodes } from "../../../kube/nodes.ts";
import { claims } from "../../../kube/volume-kinds.ts";
import { startApiProxy } from "../../support/api-proxy.ts";
import { hubAccount, sharedControlPlane } from "../../support/control-plane.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { runHub } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { thick } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";
import { claimsRig, mebibytes, removeNodes } from "./rig.ts";

describe("a claim", () => {
  const clock = skippingClock();
  let plane, proxy, hub, rig, big, small, usual;
  needsRoot();

  before(async () => {
    plane = await sharedControlPlane();
    await removeNodes(plane);
    proxy = await startApiProxy(plane);
    const kubeconfig = await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount }), proxy.server);
    [hub, rig] = await Promise.all([runHub(plane, { kubeconfig, clock }), claimsRig(plane)]);
    [big, small, usual] = await Promise.all([rig.addNode(hub), rig.addNode(hub, mebibytes(160)), rig.addClass()]);
  });

  after(async () => {
    await Promise.all([big?.stop(), small?.stop(), hub?.stop()]);
    await proxy?.stop();
    if (plane) await removeNodes(plane);
  });

  async function freed(node, { metadata: { name } }) {
    await rig.pvs.gone(name);
    assert.equal(await rig.volumes.get(name), undefined);
    assert.equal((await node.lvs())[name], undefined);
  }

  it("gets a volume on the chosen node, which grows, is kept while used, and goes with it", async () => {
    const className = await rig.addClass({}, { mountOptions: ["noatime"] });
    const { metadata } = await rig.create("data", className, { node: small.name, size: "0.0099Gi" });
    const pv = await rig.bound("data");
    const name = `pvc-${metadata.uid}`;
    const made = (await small.lvs())[name];
    assert.equal(pv.metadata.name, name);
    assert.match(made.lv_tags, new RegExp(`nodeward.dev/claim=${rig.namespace}/data`));
    assert.deepEqual(pv.spec.csi, {
      driver: "csi.nodeward.dev",
      volumeHandle: name,
      fsType: "ext4",
      volumeAttributes: { "nodeward.dev/uuid": made.lv_uuid, "nodeward.dev/may-format": "true" },
    });
    assert.deepEqual(pv.spec.nodeAffinity.required.nodeSelectorTerms, [
      { matchExpressions: [{ key: topologyKey, operator: "In", values: [small.name] }] },
    ]);
    assert.deepEqual([pv.spec.capacity.storage, pv.spec.mountOptions], ["12Mi", ["noatime"]]);

    await rig.resize("data", "1Gi");
    assert.match(await rig.waits("data", "VolumeResizeFailed", "ControllerResizeError"), /not enough space/);
    assert.equal((await rig.volumes.get(name)).spec.size, "12Mi");
    await rig.resize("data", "23Mi");
    await rig.waits("data", "FileSystemResizeRequired", "FileSystemResizePending");
    const { status } = await rig.get("data");
    assert.deepEqual(
      [status.capacity, status.allocatedResources, status.allocatedResourceStatuses, status.conditions.length],
      [{ storage: "12Mi" }, { storage: "23Mi" }, { storage: "NodeResizePending" }, 1],
    );
    assert.equal((await rig.pvs.get(name)).spec.capacity.storage, "24Mi");
    assert.equal((await small.lvs())[name].lv_size, String(mebibytes(24)));
    assert.equal((await small.wrapper.calls("lvextend", name)).length, 1);

    await rig.volumes.delete(name);
    const held = await rig.volumes.reason(name, "UsedByPersistentVolume", "nodeward.dev/Delivered");
    assert.match(held.message, new RegExp(`claim ${rig.namespace}/data`));
    assert.ok((await small.lvs())[name]);
    await rig.delete("data");
    await freed(small, pv);
  });

  it("of an Immediate class goes where most is free, within allowedTopologies", async () => {
    const immediate = { volumeBindingMode: "Immediate" };
    const allowedTopologies = [{ matchLabelExpressions: [{ key: topologyKey, values: [small.name] }] }];
    const xfs = { "csi.storage.k8s.io/fstype": "xfs" };
    await rig.create("anywhere", await rig.addClass(xfs, immediate));
    const confined = await rig.addClass({ ...xfs, volumeCleanup: "Discard" }, { ...immediate, allowedTopologies });
    await rig.create("raw", confined, { volumeMode: "Block" });
    const [anywhere, raw] = await Promise.all([rig.bound("anywhere"), rig.bound("raw")]);
    assert.deepEqual([anywhere.spec.csi.fsType, anywhere.spec.capacity.storage], ["xfs", "300Mi"]);
    assert.ok((await big.lvs())[anywhere.metadata.name]);
    assert.deepEqual([raw.spec.csi.fsType, raw.spec.volumeMode], [undefined, "Block"]);
    assert.equal((await rig.volumes.get(raw.metadata.name)).spec.volumeCleanup, "Discard");
    assert.ok((await small.lvs())[raw.metadata.name]);

    await rig.resize("raw", "16Mi");
    const { status } = await rig.until("raw", ({ status }) => status.capacity.storage === "16Mi");
    assert.deepEqual([status.allocatedResourceStatuses, status.conditions], [undefined, undefined]);

    await rig.create("waiting", confined, { volumeMode: "Block", size: "112Mi" });
    assert.match(await rig.waits("waiting", "NoRoom"), /not enough space for 112Mi/);
    // Deleting the PersistentVolume first does not get round its policy.
    await rig.pvs.delete(anywhere.metadata.name);
    await Promise.all([rig.delete("anywhere"), rig.delete("raw")]);
    await Promise.all([freed(big, anywhere), freed(small, raw)]);
    const late = await rig.bound("waiting");
    await rig.until("waiting", ({ status }) => status.conditions === undefined);
    await rig.delete("waiting");
    await freed(small, late);
  });

  it("with the policy Retain leaves both objects, which can then be deleted in turn", async () => {
    await rig.create("kept", await rig.addClass({}, { reclaimPolicy: "Retain" }), { node: big.name });
    const { name, finalizers } = (await rig.bound("kept")).metadata;
    assert.ok(finalizers.includes(persistentVolumeFinalizer));
    await rig.delete("kept");
    await rig.pvs.until(name, ({ phase }) => phase === "Released");
    await rig.pvs.delete(name);
    await rig.pvs.gone(name);
    assert.equal((await rig.volumes.get(name)).metadata.deletionTimestamp, undefined);
    assert.ok((await big.lvs())[name]);
    await rig.volumes.delete(name);
    await rig.volumes.gone(name);
    assert.equal((await big.lvs())[name], undefined);
  });

  it("that is deleted while lvcreate runs leaks nothing, and its successor does not wait", async () => {
    const fault = await big.wrapper.fault("lvcreate", 'hold; lvm "$@"');
    const first = `pvc-${(await rig.create("hasty", usual, { node: big.name })).metadata.uid}`;
    await fault.reached();
    await rig.delete("hasty");
    await rig.create("hasty", usual, { node: big.name });
    await fault.lift();
    const [pv] = await Promise.all([rig.bound("hasty"), rig.volumes.gone(first)]);
    assert.equal((await big.wrapper.calls("lvremove", first)).length, 1);
    assert.deepEqual(Object.keys(await big.lvs()), [pv.metadata.name]);
    assert.equal(await rig.pvs.get(first), undefined);
  });

  it("is left to its volume populator, and gets the volume that was filled for it", async () => {
    const dataSourceRef = { apiGroup: "example.com", kind: "Image", name: "debian" };
    const { metadata } = await rig.create("filled", usual, { node: small.name, dataSourceRef });
    assert.match(await rig.waits("filled", "WaitingForPopulator"), /from Image debian/);

    // From here on, the steps of lib-volume-populator.
    const prime = `prime-${metadata.uid}`;
    await rig.create(prime, usual, { node: small.name, size: "1Gi" });
    await rig.waits(prime, "NoRoom");
    assert.equal(selectedNodeOf(await rig.get(prime)), small.name);
    await rig.delete(prime);
    await rig.create(prime, usual, { node: small.name });
    const pv = await rig.bound(prime);
    const { name } = pv.metadata;
    await rig.pvs.patch(name, { spec: { claimRef: { name: "filled", uid: metadata.uid } } });
    // Or the controller manager would look at it only at its next resync.
    await rig.patch(prime, { metadata: { labels: { filled: "true" } } });
    await rig.until(prime, ({ status }) => status.phase === "Lost");
    await rig.delete(prime);

    await rig.until("filled", ({ spec, status }) => spec.volumeName === name && !status.conditions);
    await eventually(async () => assert.match((await small.lvs())[name].lv_tags, /claim=[^,]*\/filled/));
    assert.deepEqual(Object.keys(await small.lvs()), [name]);
    await rig.delete("filled");
    await freed(small, pv);
  });

  it("is told by name what cannot be done, before any node is chosen", async () => {
    await rig.create("thick", usual, { node: big.name });
    await rig.bound("thick");
    const from = (name, kind = "PersistentVolumeClaim", apiGroup?) => ({ dataSource: { kind, name, apiGroup } });
    const cases: [string, RegExp, object, object?][] = [
      ["InvalidParameter", /parameter thinpool: it is unknown/, { thinpool: "pool" }],
      ["InvalidParameter", /fstype: "zfs" is none of ext4, xfs/, { "csi.storage.k8s.io/fstype": "zfs" }],
      ["InvalidParameter", /parameter volumeGroupSelector: "a b"/, { volumeGroupSelector: "a b" }],
      ["InvalidParameter", /parameter volumeCleanup: "Shred"/, { volumeCleanup: "Shred" }],
      ["InvalidParameter", /parameter zeroNewVolumes: "no" is none of true, false/, { zeroNewVolumes: "no" }],
      ["InvalidParameter", /Discard cannot be used with thinPool/, { volumeCleanup: "Discard", thinPool: "pool" }],
      ["Rescheduling", /no thin pool nope, which the parameter thinPool/, { thinPool: "nope" }, { node: big.name }],
      ["NoRoom", /no thin pool absent, which the parameter thinPool/, { thinPool: "absent" }],
      ["NoRoom", /volumeGroupSelector/, { volumeGroupSelector: "no=such" }],
      ["Unsupported", /accessModes: ReadWriteMany/, {}, { accessModes: ["ReadWriteMany"] }],
      ["Unsupported", /spec.selector/, {}, { selector: { matchLabels: { a: "b" } } }],
      [
        "SourceNotReady",
        /VolumeSnapshot nightly does not exist/,
        {},
        from("nightly", "VolumeSnapshot", "snapshot.storage.k8s.io"),
      ],
      ["CannotClone", /source claim thick has volumeMode Filesystem/, {}, { ...from("thick"), volumeMode: "Block" }],
      ["SourceNotReady", /source claim absent does not exist/, {}, from("absent")],
    ];
    await Promise.all(
      cases.map(async ([reason, message, parameters, spec], at) => {
        const { metadata } = await rig.create(`bad-${at}`, await rig.addClass(parameters), spec);
        assert.match(await rig.waits(`bad-${at}`, reason), message);
        assert.equal(await rig.volumes.get(`pvc-${metadata.uid}`), undefined);
        await rig.delete(`bad-${at}`);
      }),
    );
  });

  it("among many takes only what is there, also across a restart of the hub", async () => {
    const fault = await small.wrapper.fault("lvcreate", 'hold; lvm "$@"');
    proxy.calls.length = 0;
    const create = (at: number) => rig.create(`burst-${at}`, usual, { node: small.name, size: "19Mi" });
    const created = await Promise.all([0, 1, 2, 3].map(create));
    await fault.reached();
    await Promise.all(created.map(({ metadata }) => rig.volumeOf(metadata)));
    await hub.restart();
    created.push(...(await Promise.all([4, 5, 6, 7, 8, 9].map(create))));
    const handedBack = async () =>
      (await plane.client.list(claims, { namespace: rig.namespace })).items.filter(
        ({ metadata, status }) =>
          metadata.name.startsWith("burst") &&
          findCondition(status.conditions, "nodeward.dev/Waiting")?.reason === "Rescheduling",
      );
    await eventually(async () => assert.equal((await handedBack()).length, 4));
    await fault.lift();
    const losers = await handedBack();
    const winners = created.filter(({ metadata }) => !losers.some((each) => each.metadata.uid === metadata.uid));
    await Promise.all(winners.map(({ metadata }) => rig.bound(metadata.name)));
    assert.deepEqual(losers.map(selectedNodeOf), Array(4).fill(undefined));
    assert.equal(Object.keys(await small.lvs()).length, 6);
    const volumesMade = proxy.calls.filter(
      ({ method, url }) => method === "POST" && url.pathname.endsWith("/lvmlogicalvolumes"),
    );
    assert.equal(volumesMade.length, 6);
  });

  it("is handed back by a node that fails to make it, once the node has said that there is no volume", async () => {
    const fault = await big.wrapper.fault("lvcreate", "echo no more metadata space >&2; exit 5");
    const { metadata } = await rig.create("refused", usual, { node: big.name });
    assert.match(await rig.waits("refused", "Rescheduling"), /failed to make a volume: .*no more metadata space/);
    assert.equal(await rig.volumes.get(`pvc-${metadata.uid}`), undefined);
    assert.equal(selectedNodeOf(await rig.get("refused")), undefined);
    await rig.capacityIs(usual, { [small.name]: "4Mi" });
    await fault.lift();
    clock.skip(30_000);
    await rig.capacityIs(usual, { [small.name]: "4Mi", [big.name]: "972Mi" });
  });

  it("is told when the API server refuses its volume or its PersistentVolume, and gets them later", async () => {
    const refuse = (plural: string) => {
      const status = JSON.stringify({ message: `no ${plural} today` });
      proxy.fault = ({ method, url, response }) =>
        method === "POST" && url.pathname.endsWith(plural) && Boolean(response.writeHead(403).end(status));
    };
    refuse("lvmlogicalvolumes");
    const claim = await rig.create("turned-down", usual, { node: big.name });
    assert.match(await rig.waits("turned-down", "WriteRefused"), /no lvmlogicalvolumes today/);
    refuse("persistentvolumes");
    await rig.patch("turned-down", { metadata: { labels: { retried: "true" } } });
    await eventually(async () => assert.match(JSON.stringify(await rig.eventsOf(claim)), /no persistentvolumes today/));
    proxy.fault = undefined;
    const pv = await rig.bound("turned-down");
    await rig.delete("turned-down");
    await freed(big, pv);
  });

  it("keeps a deleted volume for as long as a claim's clone of it has yet to be made", async () => {
    await rig.volumes.create("origin", thick(big.group.name, "origin", "4Mi"));
    await rig.volumes.phase("origin", "Created");
    const ofOrigin = {
      type: "Thin",
      thin: { poolName: "absent" },
      source: { kind: "LVMLogicalVolume", name: "origin" },
    };
    const annotations = { [handoverAnnotations.unused]: "so far" };
    await rig.volumes.create("unmade-clone", thick(big.group.name, "clone", "4Mi", ofOrigin), { annotations });
    await rig.volumes.until("unmade-clone", ({ phase }) => phase !== undefined);
    await rig.volumes.delete("origin");
    await rig.volumes.reason("origin", "BeingCloned", "nodeward.dev/Delivered");
    assert.ok((await big.lvs()).origin);
    await rig.volumes.delete("unmade-clone");
    await Promise.all(["origin", "unmade-clone"].map(rig.volumes.gone));
    assert.equal((await big.lvs()).origin, undefined);
  });

  it("costs no write when the hub starts again, be it bound, waiting or another provisioner's", async () => {
    await rig.create("foreign", await rig.addClass({}, { provisioner: "other.example" }), { node: big.name });
    await rig.create("large", await rig.addClass({}, { volumeBindingMode: "Immediate" }), { size: "1Ti" });
    await rig.waits("large", "NoRoom");
    const probe = async () => {
      const className = await rig.addClass();
      await rig.capacityIs(className, { [small.name]: "4Mi", [big.name]: "972Mi" });
    };
    await probe();
    // Capacity comes from the reports, so the group's status may still lag behind the last test's deletions.
    await rig.groups.until(big.group.name, ({ vgFree }) => Number(parseQuantity(vgFree)) === mebibytes(972));
    proxy.calls.length = 0;
    await hub.restart();
    await probe();
    const writes = proxy.calls.filter(({ method, url }) => method !== "GET" && /volume|capacit/.test(url.pathname));
    assert.deepEqual(
      writes.map(({ method, url }) => `${method} ${basename(url.pathname)}`),
      Array(2).fill("POST csistoragecapacities"),
    );
  });

  it("on a deleted Node holds up no other, is handed back if its volume was not made, and can be deleted", async () => {
    await small.agent.stop();
    const before = Object.keys(await small.lvs());
    await plane.client.delete(nodes, { name: small.name });
    await rig.create("elsewhere", usual, { node: big.name });
    await rig.bound("elsewhere");
    const names = await Promise.all(before.map(async (name) => (await rig.pvs.get(name)).spec.claimRef.name));
    await Promise.all(names.map(rig.delete));
    await Promise.all(before.flatMap((name) => [rig.pvs.gone(name), rig.volumes.gone(name)]));
    assert.deepEqual(Object.keys(await small.lvs()), before);

    const fault = await big.wrapper.fault("lvcreate", "hold; exit 5");
    const { metadata } = await rig.create("unmade", usual, { node: big.name });
    await fault.reached();
    await big.agent.stop();
    await fault.lift();
    await plane.client.delete(nodes, { name: big.name });
    assert.match(await rig.waits("unmade", "Rescheduling"), /does not exist/);
    assert.equal(await rig.volumes.get(`pvc-${metadata.uid}`), undefined);
  });
});
