import assert from "node:assert/strict";
import { copyFile, writeFile } from "node:fs/promises";
import fc from "fast-check";
import { findCondition } from "../../api/conditions.ts";
import { csiDriverName, topologyKey } from "../../api/csi-names.ts";
import { tokenAudience } from "../../api/names.ts";
import * as kinds from "../../api/resources.ts";
import { installAccounts, installApi } from "../../cli/sandbox/cluster.ts";
import { ignoring } from "../../kube/api-error.ts";
import { namespaces } from "../../kube/built-in.ts";
import { claims, persistentVolumes, storageClasses } from "../../kube/volume-kinds.ts";
import { scratchDirectory } from "../support/clean-up.ts";
import { hubAccount, startControlPlane, uniqueName } from "../support/control-plane.ts";
import { needsRoot } from "../support/needs-root.ts";
import { runHub } from "../support/rig.ts";
import { skippingClock } from "../support/skipping-clock.ts";
import { startStorageNode, storageObjects, thick } from "../support/storage-rig.ts";
import { eventually } from "../support/wait.ts";
import { objectsIn, resourceOf, workHandle } from "../support/works.ts";

const hour = 3_600_000;
const namespace = "default";
const configMaps = resourceOf({ apiVersion: "v1", kind: "ConfigMap", metadata: { namespace } });

describe("restore drills, with the hub and the agent left running", () => {
  needsRoot();
  const clock = skippingClock();
  let plane, client, hub, hubKubeconfig, node, volumes, objects;

  const uuidsInLvm = async () => Object.values(await node.lvs()).map(({ lv_name, lv_uuid }) => `${lv_name} ${lv_uuid}`);
  const orphansAre = (...names: string[]) =>
    eventually(async () => {
      const { orphans = [] } = await node.status();
      assert.deepEqual(new Set(orphans.map(({ ownerName }) => ownerName)), new Set(names));
    });
  const evictionsAre = (count: number) =>
    eventually(async () => {
      const { evictionCounts, evictions } = await node.status();
      assert.equal(evictionCounts?.pending ?? 0, count, JSON.stringify(evictions));
    });
  const createClaim = (name: string) =>
    client.create(claims, {
      metadata: { name, namespace },
      spec: { accessModes: ["ReadWriteOnce"], storageClassName: "local", resources: { requests: { storage: "32Mi" } } },
    });
  const volumeOfClaim = (name: string) =>
    eventually(async () => {
      const { spec, status } = await client.get(claims, { name, namespace });
      assert.equal(status.phase, "Bound", JSON.stringify(status));
      return spec.volumeName;
    });

  /** A work, a volume and a claim, all made after the drill's blow if it is to show that no watch is blind. */
  async function furnish() {
    const [name, manifest] = [uniqueName("drill"), objects.configMap()];
    const work = await workHandle(plane, node.agent.workNamespace).create([manifest]);
    await Promise.all([volumes.create(name, thick(node.group.name, name, "4Mi")), createClaim(name)]);
    await Promise.all([work.applied(), volumes.phase(name, "Created")]);
    const { uid } = (await objects.read(manifest)).metadata;
    return { name, work, manifest, uid, claimed: await volumeOfClaim(name) };
  }

  async function followsChanges(kept?) {
    const fresh = await furnish();
    await objects.delete(kept?.manifest ?? fresh.manifest);
    await objects.becomes(kept?.manifest ?? fresh.manifest);
    await Promise.all([volumes.delete(fresh.name), client.delete(claims, { name: fresh.name, namespace })]);
    await Promise.all([fresh.work.remove(), volumes.gone(fresh.name), volumes.gone(fresh.claimed)]);
  }

  async function joinNode() {
    const name = node.agent.node;
    await plane.createNode(name, { [topologyKey]: name });
    await client.create(storageClasses, { metadata: { name: "local" }, provisioner: csiDriverName });
  }

  /** After an outage the agent waits up to 30 s before it lists or dials again. */
  const endBackOff = () => clock.skip(30_000);

  /** Then does what an admin and a kubelet would: it installs Nodeward again, registers the Node, and renews the tokens. */
  async function emptyEtcd() {
    await plane.restoreEtcd(await scratchDirectory());
    await Promise.all([installApi(client), installAccounts(client)]);
    await joinNode();
    const { kubeconfig, hubTokenFile, nodeName } = node.agent.options;
    await copyFile(await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount })), hubKubeconfig);
    await copyFile(await plane.kubeconfigFor(await plane.issueToken({ node: nodeName })), kubeconfig);
    await writeFile(hubTokenFile, await plane.issueToken({ node: nodeName, audience: tokenAudience }));
    endBackOff();
  }

  /** As backup tools do it: no UID, owner, status or mark of a binding, and in no helpful order. */
  async function backUp() {
    const { nodeAgents, manifestWorks, appliedManifestWorks, lvmVolumeGroups, lvmLogicalVolumes } = kinds;
    const resources = [nodeAgents, manifestWorks, appliedManifestWorks, lvmVolumeGroups, lvmLogicalVolumes];
    const saved = [];
    for (const resource of [namespaces, ...resources, persistentVolumes, claims, configMaps]) {
      for (const { metadata, spec, data } of (await client.list(resource)).items) {
        const { name, labels, annotations, finalizers } = metadata;
        for (const mark of ["bind-completed", "bound-by-controller"]) delete annotations?.[`pv.kubernetes.io/${mark}`];
        if (spec?.claimRef) spec.claimRef = { name: spec.claimRef.name, namespace: spec.claimRef.namespace };
        const kept = { name, namespace: metadata.namespace, labels, annotations, finalizers };
        saved.push([resource, { metadata: kept, spec, data }]);
      }
    }
    const [shuffled] = fc.sample(fc.shuffledSubarray(saved, { minLength: saved.length }), { numRuns: 1 });
    const inOrder = shuffled.toSorted(([a], [b]) => Number(b === namespaces) - Number(a === namespaces));
    return async () => {
      for (const [resource, object] of inOrder) await ignoring([409], client.create(resource, object));
    };
  }

  let kept, uuids;

  before(async () => {
    plane = await startControlPlane();
    ({ client } = plane);
    ({ volumes } = storageObjects(client));
    objects = objectsIn(plane, namespace);
    hubKubeconfig = await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount }));
    hub = await runHub(plane, { kubeconfig: hubKubeconfig, hubId: "right" });
    node = await startStorageNode(plane, hub, { agentOptions: { clock } });
    await joinNode();
    kept = await furnish();
  });
  beforeEach(async () => {
    uuids = await uuidsInLvm();
  });
  afterEach("no volume was lost or replaced", async () => {
    assert.deepEqual(await uuidsInLvm(), uuids);
  });
  after(async () => {
    await node?.stop();
    await hub?.stop();
    await plane?.stop();
  });

  it("when only the works are lost, evicts after the grace period those that did not return", async () => {
    const [returning, lost] = [objects.configMap(), objects.configMap()];
    const works = [returning, lost].map(() => workHandle(plane, node.agent.workNamespace));
    await Promise.all([returning, lost].map(async (each, at) => (await works[at].create([each])).applied()));
    const { uid } = (await objects.read(returning)).metadata;
    for (const work of works) await work.vanish();
    await evictionsAre(2);
    clock.skip(hour - 300_000);
    await (await works[0].create([returning])).applied();
    await evictionsAre(1);
    assert.ok(await objects.read(lost));
    clock.skip(300_000);
    await objects.gone(lost);
    assert.equal((await objects.read(returning)).metadata.uid, uid);
    await works[0].remove();
  });

  it("when the hub's id is wrong, lets the old records go and keeps their objects", async () => {
    for (const hubId of ["wrong", "right"]) {
      await hub.restart({ hubId });
      await eventually(async () => assert.equal((await kept.work.records()).length, 2));
      await evictionsAre(1);
      clock.skip(hour);
      await evictionsAre(0);
      assert.equal((await objects.read(kept.manifest)).metadata.uid, kept.uid);
    }
    await followsChanges();
    assert.equal(await volumeOfClaim(kept.name), kept.claimed);
  });

  it("when etcd goes back, keeps later volumes as orphans, and makes no deleted one again", async () => {
    const gone = uniqueName("gone");
    await volumes.create(gone, thick(node.group.name, gone, "4Mi"));
    await volumes.phase(gone, "Created");
    const snapshot = await plane.snapshotEtcd();
    const later = await furnish();
    await volumes.delete(gone);
    await volumes.gone(gone);
    uuids = await uuidsInLvm();

    await plane.restoreEtcd(snapshot);
    endBackOff();
    await volumes.reason(gone, "Lost");
    await orphansAre(later.name, later.claimed);
    assert.equal((await objects.read(kept.manifest)).metadata.uid, kept.uid);
    await followsChanges(kept);
    // The agent may have applied the later work again before the hub saw that it was lost.
    clock.skip(hour);
    await objects.gone(later.manifest);
    await evictionsAre(0);
    await volumes.delete(gone);
    await volumes.gone(gone);
  });

  it("when etcd comes back empty, keeps every volume, and gives a claim of an old name no blank one", async () => {
    const restore = await backUp();
    const all = Object.keys(await node.lvs());
    await emptyEtcd();
    await storageObjects(client).groups.phase(node.group.name, "Ready");
    await orphansAre(...all);
    await eventually(async () => assert.ok(await client.get(namespaces, { name: node.agent.workNamespace })));
    await createClaim(kept.name);
    await eventually(async () => {
      const { status } = await client.get(claims, { name: kept.name, namespace });
      assert.match(findCondition(status.conditions, "nodeward.dev/Waiting").message, /nodeward orphans adopt/);
    });
    await followsChanges();
    await client.delete(claims, { name: kept.name, namespace });
    await eventually(async () => assert.equal(await client.get(claims, { name: kept.name, namespace }), undefined));
    await restore();
    assert.equal(await volumeOfClaim(kept.name), kept.claimed);
    await kept.work.applied();
  });

  it("when objects come back with new UIDs and no status, gives each its old volume, and evicts nothing", async () => {
    const restore = await backUp();
    await emptyEtcd();
    await restore();
    const { uid } = (await objects.read(kept.manifest)).metadata;
    await Promise.all([
      kept.work.applied(),
      volumes.phase(kept.name, "Created"),
      volumes.phase(kept.claimed, "Created"),
    ]);
    assert.equal(await volumeOfClaim(kept.name), kept.claimed);
    await evictionsAre(0);
    clock.skip(2 * hour);
    await followsChanges();
    assert.equal((await objects.read(kept.manifest)).metadata.uid, uid);
  });
});
