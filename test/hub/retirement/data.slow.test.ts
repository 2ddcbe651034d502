import assert from "node:assert/strict";
import { provisioningAnnotations } from "../../../api/claim-names.ts";
import { csiDriverName, topologyKey } from "../../../api/csi-names.ts";
import { annotations } from "../../../api/names.ts";
import { appliedManifestWorks } from "../../../api/resources.ts";
import { nodes } from "../../../kube/nodes.ts";
import { persistentVolumes } from "../../../kube/volume-kinds.ts";
import { uniqueName } from "../../support/control-plane.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { nodeward } from "../../support/sandbox.ts";
import { thick } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";
import { identifierOf, objectsIn, workHandle } from "../../support/works.ts";
import { claimsRig, removeNodes } from "../claims/rig.ts";
import { useRetirementRig } from "./rig.ts";

describe("the data of a leaving node's works", () => {
  const rig = useRetirementRig();

  async function command(...args: string[]) {
    const { stdout, stderr, code } = await nodeward([...args, "--kubeconfig", rig.plane.kubeconfig]);
    assert.equal(code, 0, stdout + stderr);
    return stdout;
  }
  const keptOn = async (node: string) =>
    JSON.parse(await command("kept", "--node", node, "-o", "json")).objects.map(({ name }) => name.split("/").at(-1));
  async function apply(node: string, manifests) {
    const work = await workHandle(rig.plane, node).create(manifests);
    await work.applied();
    return work;
  }

  describe("in a retirement", () => {
    needsRoot();

    for (const volumePolicy of ["Retain", "Delete"]) {
      it(`with ${volumePolicy} meets the fate that the table gave it`, async () => {
        await removeNodes(rig.plane);
        const claims = await claimsRig(rig.plane);
        const node = rig.kept(await claims.addNode(rig.hub));
        const objects = objectsIn(rig.plane, claims.namespace);
        const storageClassName = await claims.addClass();
        const claimWith = (more) => {
          const manifest = objects.claim({
            annotations: { [provisioningAnnotations.selectedNode]: node.name, ...more },
          });
          return { ...manifest, spec: { ...manifest.spec, storageClassName } };
        };
        const [claim, scratch] = [claimWith({}), claimWith({ [annotations.disposable]: "true" })];
        const name = uniqueName("vol");
        const spec = thick(node.group.name, name, "4Mi");
        const llv = objects.manifest(
          "storage.deckhouse.io/v1alpha1",
          "LVMLogicalVolume",
          { spec },
          { name, namespace: undefined },
        );
        const [set, config] = [objects.claimOwner(), objects.configMap()];
        await apply(node.name, [claim, scratch, llv, set, config]);
        const [ofClaim, ofScratch] = await Promise.all(
          [claim, scratch].map(async ({ metadata }) => (await claims.bound(metadata.name)).metadata.name),
        );
        await rig.volumes.phase(name, "Created");
        const staying = [claim, set, await objects.ownedClaim(set)];
        const uids = await objects.uids(staying);
        const destroys = volumePolicy === "Delete";

        const table = await command("retire", node.name, "--volume-policy", volumePolicy, "--no-drain", "--yes");
        const fateOf = (object: string) => new RegExp(`^\\w+ +(?:\\S+/)?${object} +\\S+ +(.*)$`, "m").exec(table)?.[1];
        assert.match(fateOf(claim.metadata.name), destroys ? /^holds up/ : /^stays/);
        assert.match(fateOf(ofClaim), destroys ? /^DESTROYED, once its claim/ : /^kept$/);
        assert.match(fateOf(name), destroys ? /^DESTROYED$/ : /^kept$/);
        assert.match(fateOf(set.metadata.name), /^kept$/);
        assert.match(fateOf(scratch.metadata.name), /^DESTROYED with work .* disposable$/);
        assert.match(fateOf(ofScratch), /^DESTROYED with PersistentVolumeClaim/);

        await (destroys ? rig.reaches(node.name, "VolumesInUse") : rig.skipsTo(node.name, "Acknowledged"));
        const expected = destroys ? [ofClaim] : [ofClaim, name];
        await eventually(async () => assert.deepEqual(Object.keys(await node.lvs()).sort(), expected));
        assert.deepEqual(await objects.uids([...staying, scratch, config]), [...uids, undefined, undefined]);
        assert.deepEqual(await keptOn(node.name), [
          ...(destroys ? [] : [name]),
          claim.metadata.name,
          set.metadata.name,
        ]);
      });
    }
  });

  it("is called destroyed if it is the ephemeral claim of a pod that the drain evicts, though that has finished", async () => {
    const { node } = await rig.agent();
    const objects = objectsIn(rig.plane, rig.cluster.namespace);
    const pod = await rig.cluster.pod(node, { phase: "Succeeded" });
    const { name, uid } = (await rig.cluster.readPod(pod)).metadata;
    const claim = await objects.create(
      objects.claim({ ownerReferences: [{ apiVersion: "v1", kind: "Pod", name, uid }] }),
    );
    const matchExpressions = [{ key: topologyKey, operator: "In", values: [node] }];
    await rig.client.create(persistentVolumes, {
      metadata: { name: claim.metadata.name },
      spec: {
        accessModes: ["ReadWriteOnce"],
        capacity: { storage: "8Mi" },
        csi: { driver: csiDriverName, volumeHandle: "scratch" },
        nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions }] } },
        claimRef: rig.cluster.at(claim.metadata.name),
      },
    });
    assert.match(await command("retire", node, "--yes"), new RegExp(`${claim.metadata.name} +8Mi +DESTROYED with Pod`));
    await objects.gone(claim);
  });

  it("goes on a person's word again once a retirement that had marked its work is cancelled", async () => {
    const { node } = await rig.agent();
    const objects = objectsIn(rig.plane, node);
    const [paused, claim] = [await apply(node, [objects.configMap()]), objects.claim()];
    await paused.annotate({ [annotations.paused]: "true" });
    await rig.retire(node, { skipDrain: true });
    await rig.reaches(node, "WithdrawingWorks", /paused/);
    const marked = workHandle(rig.plane, node);
    const { annotations: marks } = (await paused.get()).metadata;
    // The hub stops between its two writes.
    await rig.hub.stop();
    await marked.create([claim], {}, { annotations: { [annotations.keepData]: marks[annotations.keepData] } });
    await rig.cancel(node);
    await rig.hub.restart();
    await rig.isEnrolled(node);
    await marked.applied();
    await marked.remove();
    assert.equal(await objects.read(claim), undefined);
  });

  for (const way of ["is deleted", "is forced out"]) {
    it(`stays, and is listed, when a dead node ${way} and its records go`, async () => {
      const agent = await rig.agent({ evictionGracePeriodMs: 20_000 });
      const { node } = agent;
      const objects = objectsIn(rig.plane, node);
      const [claim, set] = [objects.claim(), objects.claimOwner()];
      await Promise.all([apply(node, [claim]), apply(node, [set]), rig.addWork(node, "goes")]);
      const staying = [claim, set, await objects.ownedClaim(set)];
      const uids = await objects.uids(staying);
      await agent.stop();
      if (way === "is forced out") {
        await rig.retire(node, { force: true });
        await rig.skipsTo(node, "Forced");
      }
      await rig.client.delete(nodes, { name: node });
      await rig.skipUntil(() => rig.says(node, "ListsLeftovers", "NodeDeleted", /./));
      await eventually(async () =>
        assert.deepEqual([await rig.records(node), await rig.object(node, "goes")], [[], undefined]),
      );
      assert.deepEqual(await objects.uids(staying), uids);
      assert.deepEqual(await keptOn(node), [claim.metadata.name, set.metadata.name]);
      await objects.delete(claim);
      assert.deepEqual(await keptOn(node), [set.metadata.name]);
    });
  }

  it("stays if the dead agent had not yet listed its owner, or had given it a reference as the first release did", async () => {
    const agent = await rig.agent({ evictionGracePeriodMs: 20_000 });
    const { node } = agent;
    const objects = objectsIn(rig.plane, node);
    const [set, config] = [objects.claimOwner(), objects.configMap()];
    const [cutShort, older] = await Promise.all([apply(node, [set]), apply(node, [objects.configMap()])]);
    await agent.stop();
    const list = async (work, appliedResources) => {
      const { metadata } = await work.record();
      return rig.client.patch(
        appliedManifestWorks,
        metadata,
        { status: { appliedResources } },
        { subresource: "status" },
      );
    };
    await list(cutShort, null);
    await cutShort.setManifests([set, config]);
    const inner = objects.manifest("work.open-cluster-management.io/v1", "ManifestWork", {
      spec: { workload: { manifests: [config] } },
    });
    inner.metadata.namespace = rig.cluster.namespace;
    const { apiVersion, kind, metadata } = await list(older, [{ ...identifierOf(inner), version: "v1" }]);
    inner.metadata.ownerReferences = [{ apiVersion, kind, name: metadata.name, uid: metadata.uid }];
    await objects.create(inner);
    const staying = [set, await objects.ownedClaim(set), inner];
    const uids = await objects.uids(staying);
    await rig.client.delete(nodes, { name: node });
    await rig.skipUntil(async () => assert.deepEqual(await rig.records(node), []));
    for (const each of [set, inner])
      await objects.becomes(each, (live) => assert.equal(live.metadata.ownerReferences, undefined));
    assert.deepEqual(await objects.uids(staying), uids);
  });
});
