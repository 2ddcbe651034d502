import assert from "node:assert/strict";
import { findCondition } from "../../../api/conditions.ts";
import { uniqueName } from "../../support/control-plane.ts";
import { eventually } from "../../support/wait.ts";
import { changed, configured, worksLab } from "../../support/works.ts";

const healthy = "nodeward.dev/Healthy";
const recreate = { annotations: { "nodeward.dev/recreate": "true" } };
const requesting = (storage) => ({ resources: { requests: { storage } } });
const withSpec = (manifest, spec) => changed(manifest, (copy) => Object.assign(copy.spec, spec));

describe("a work's claims and volumes", () => {
  const lab = worksLab();
  const clusterWide = (apiVersion, kind, content) =>
    lab.objects.manifest(apiVersion, kind, content, { namespace: undefined });
  const claimOf = (storageClassName, spec = {}, metadata = {}) =>
    lab.objects.manifest(
      "v1",
      "PersistentVolumeClaim",
      { spec: { accessModes: ["ReadWriteOnce"], storageClassName, ...requesting("1Gi"), ...spec } },
      metadata,
    );
  const volumeOf = (storageClassName, spec = {}) => {
    const csi = { driver: "example.com", volumeHandle: uniqueName("handle") };
    const base = { accessModes: ["ReadWriteOnce"], capacity: { storage: "1Gi" }, storageClassName, csi };
    return clusterWide("v1", "PersistentVolume", { spec: { ...base, ...spec } });
  };
  const isBound = (manifest) => lab.objects.becomes(manifest, ({ status }) => assert.equal(status.phase, "Bound"));

  async function newClass(volumeBindingMode = "Immediate", name = uniqueName("class")) {
    const content = { provisioner: "example.com/none", allowVolumeExpansion: true, volumeBindingMode };
    await lab.objects.create({ ...clusterWide("storage.k8s.io/v1", "StorageClass", content), metadata: { name } });
    return name;
  }

  /** Waits until the first manifest is applied with this message. */
  const remarks = (work, message) =>
    eventually(async () =>
      assert.match(findCondition((await work.applied()).manifests[0].conditions, "Applied").message, message),
    );

  for (const type of ["Update", "ServerSideApply"]) {
    it(`${type} leaves a claim bound and grown, even with recreate, and still grows it`, async () => {
      const className = await newClass();
      await lab.objects.becomes(await lab.objects.create(volumeOf(className)), ({ status }) =>
        assert.equal(status.phase, "Available"),
      );
      const claim = claimOf(className, { volumeName: "", dataSource: null }, recreate);
      const work = await lab.apply([claim], configured(claim, { updateStrategy: { type } }));
      const { metadata, spec } = await isBound(claim);
      const has = async (storage) => {
        await work.applied();
        const live = await lab.objects.read(claim);
        assert.deepEqual([live.metadata.uid, live.spec], [metadata.uid, { ...spec, ...requesting(storage) }]);
      };
      await lab.objects.edit(claim, { spec: requesting("2Gi") });
      await remarks(work, /size stays 2Gi and not 1Gi/);
      await work.setManifests([withSpec(claim, { volumeName: undefined, storageClassName: undefined })]);
      await has("2Gi");
      await work.setManifests([withSpec(claim, requesting("3Ti"))]);
      await has("3Ti");
      await work.setManifests([withSpec(claim, requesting("3Gi"))]);
      await has("3Gi");
    });
  }

  it("says that recreate destroys a claim's data, and then does it", async () => {
    const claim = claimOf(await newClass(), { volumeName: "" });
    const work = await lab.apply([claim]);
    const { uid } = (await lab.objects.read(claim)).metadata;
    const block = withSpec(claim, { volumeMode: "Block" });
    await work.setManifests([block]);
    await work.reaches("Applied", "False", /which destroys its data, annotate its manifest nodeward.dev\/recreate/);
    await work.setManifests([changed(block, (copy) => Object.assign(copy.metadata, recreate))]);
    await work.applied();
    assert.notEqual((await lab.objects.read(claim)).metadata.uid, uid);
  });

  it("leaves a PersistentVolume its claim and its capacity", async () => {
    const className = await newClass();
    const volume = volumeOf(className, { claimRef: null });
    const work = await lab.apply([volume]);
    await lab.objects.create(claimOf(className, { volumeName: volume.metadata.name }));
    const { claimRef } = (await isBound(volume)).spec;
    await lab.objects.edit(volume, { spec: { capacity: { storage: "2Gi" } } });
    await remarks(work, /size stays 2Gi/);
    for (const given of [{ ...claimRef, uid: "of-an-earlier-claim" }, undefined]) {
      await work.setManifests([withSpec(volume, { claimRef: given })]);
      await work.applied();
      const { spec } = await lab.objects.read(volume);
      assert.deepEqual([spec.claimRef, spec.capacity.storage], [claimRef, "2Gi"]);
    }
  });

  it("leaves an LVMLogicalVolume grown, and takes back a size that it never reached", async () => {
    const spec = { actualLVNameOnTheNode: "data", type: "Thick", size: "1Gi", lvmVolumeGroupName: "absent" };
    const volume = clusterWide("storage.deckhouse.io/v1alpha1", "LVMLogicalVolume", { spec });
    const work = await lab.apply([volume]);
    for (const size of ["2Gi", "50%"]) {
      await lab.objects.edit(volume, { spec: { size } });
      await remarks(work, new RegExp(`size stays ${size}`));
    }
    for (const size of ["3Ti", "3Gi"]) {
      await work.setManifests([withSpec(volume, { size })]);
      await remarks(work, /applied$/);
      assert.equal((await lab.objects.read(volume)).spec.size, size);
    }
  });

  it("counts a WaitForFirstConsumer claim as healthy only while nothing waits for it", async () => {
    const claim = claimOf(uniqueName("class"));
    const work = await lab.apply([claim]);
    await work.reaches(healthy, "False", /the claim to be bound$/);
    await newClass("WaitForFirstConsumer", claim.spec.storageClassName);
    await work.reaches(healthy, "True");
    await lab.apply([lab.objects.configMap()], {}, { annotations: { "nodeward.dev/depends-on": work.name } });

    const volumes = [{ name: "data", persistentVolumeClaim: { claimName: claim.metadata.name } }];
    const pod = lab.objects.manifest("v1", "Pod", { spec: { containers: [{ name: "a", image: "a" }], volumes } });
    await eventually(() => lab.objects.create(pod));
    await work.reaches(healthy, "False", new RegExp(`pod ${pod.metadata.name} needs`));
    await lab.objects.delete(pod);
    await work.reaches(healthy, "True");
    await lab.objects.edit(claim, { metadata: { annotations: { "volume.kubernetes.io/selected-node": "a" } } });
    await work.reaches(healthy, "False", /the claim to be bound$/);

    await (await lab.apply([claimOf(await newClass())])).reaches(healthy, "False", /the claim to be bound$/);
  });
});
