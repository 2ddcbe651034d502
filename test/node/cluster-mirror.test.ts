import assert from "node:assert/strict";
import { stat, truncate } from "node:fs/promises";
import { findCondition } from "../../api/conditions.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { mirrorAnnotations } from "../../api/mirrors.ts";
import { appNamespace, named, sharedInstallation } from "./support/installation.ts";
import { claim, claimSpec, pod as podOf } from "./support/workloads.ts";

const mounts = ["thick", "thin"];
/** Appends each random block to both claims, syncs them, and only then to the copy that it is checked against. */
const script = `
  n=0
  while [ ! -e /copy/stop ]; do
    dd if=/dev/urandom of=/copy/block bs=4096 count=1 2>/dev/null
    for file in /thick/records /thin/records /copy/records; do cat /copy/block >> $file; sync $file; done
    n=$((n + 1)); echo "acknowledged $n"; sleep 1
  done; echo stopped`;

describe("a disk that is pulled under a writing pod, and replaced", function () {
  this.bail(true).timeout(1_800_000);
  const group = named("storage.deckhouse.io/v1alpha1", "LVMVolumeGroup", "mirrors");
  const classOf = (name: string) => named("storage.k8s.io/v1", "StorageClass", `mirrored-${name}`);
  const writer = podOf("writer", {
    script,
    container: { volumeMounts: [...mounts, "copy"].map((name) => ({ name, mountPath: `/${name}` })) },
    spec: {
      restartPolicy: "Never",
      volumes: [
        ...mounts.map((name) => ({ name, persistentVolumeClaim: { claimName: name } })),
        { name: "copy", emptyDir: {} },
      ],
    },
  });
  let lab, node, dead, kept, spare, volumes;

  const logs = () => lab.kubectl("logs", "--namespace", appNamespace, "writer");
  const redundancy = (conditions) => findCondition(conditions, "nodeward.dev/Redundant")?.reason;
  const allAre = (reason: string) =>
    Promise.all(volumes.map((each) => lab.until(each, ({ conditions }) => redundancy(conditions) === reason)));
  async function writesMore() {
    const count = async () => (await logs()).match(/^acknowledged/gm)?.length ?? 0;
    const before = await count();
    await lab.patiently(async () => assert.ok((await count()) > before + 1, await logs()));
  }

  before(async function () {
    lab = await sharedInstallation(this);
    [node] = lab.nodes;
    [dead, kept] = node.blankDisks;
    const values = [dead.serial, kept.serial, "spare"];
    await lab.create({
      ...group,
      metadata: { name: "mirrors", labels: { use: "mirrors" }, annotations: { [mirrorAnnotations.thinPools]: "pool" } },
      spec: {
        type: "Local",
        local: { nodeName: node.name },
        actualVGNameOnTheNode: "mirrors",
        blockDeviceSelector: {
          matchExpressions: [{ key: "status.blockdevice.storage.deckhouse.io/serial", operator: "In", values }],
        },
        thinPools: [{ name: "pool", size: "64Mi" }],
      },
    });
    await lab.until(group, ({ phase, thinPools }) => phase === "Ready" && thinPools?.[0]?.actualSize === "64Mi");
    for (const name of mounts) {
      const parameters = {
        raid: "raid1",
        volumeGroupSelector: "use=mirrors",
        ...(name === "thin" && { thinPool: "pool" }),
      };
      await lab.create({
        ...classOf(name),
        provisioner: csiDriverName,
        volumeBindingMode: "WaitForFirstConsumer",
        parameters,
      });
      await lab.create({ ...claim(name), spec: claimSpec(`mirrored-${name}`, "32Mi") });
    }
    await lab.create(writer);
    await lab.until(writer, ({ phase }) => phase === "Running");
    const bound = await Promise.all(mounts.map((name) => lab.get(claim(name))));
    volumes = bound.map(({ spec }) => named(group.apiVersion, "LVMLogicalVolume", spec.volumeName));
  });

  it("costs the pod no write, and the claims read as degraded", async () => {
    await allAre("InSync");
    await writesMore();
    await dead.pull();
    for (const { status } of await allAre("Degraded")) assert.equal(status.phase, "Created");
    for (const name of mounts)
      await lab.until(
        claim(name),
        ({ conditions }) => findCondition(conditions, "nodeward.dev/VolumeHealthy")?.reason === "Degraded",
      );
    await writesMore();
    assert.match(
      await lab.nodeward("disk", "replace", "mirrors", "--dry-run"),
      new RegExp(`serial number ${dead.serial}`),
    );
    assert.match(
      await lab.nodeward("maintenance", "plan", node.name),
      /a mirror of LVMVolumeGroup mirrors is degraded/,
    );
  });

  it("is rebuilt onto a new disk, which alone then gives the checksum of all that was acknowledged", async () => {
    spare = await node.guest.addDisk({ serial: "spare", sizeBytes: 4 * 2 ** 30 });
    await lab.until(group, ({ phase, conditions }) => phase === "Ready" && redundancy(conditions) === "InSync");
    await kept.pull();
    await allAre("Degraded");
    await writesMore();
    await lab.exec(writer, "touch", "/copy/stop");
    await lab.patiently(async () => assert.match(await logs(), /^stopped$/m));
    await node.guest.run("sync; echo 3 >/proc/sys/vm/drop_caches");
    const sums = await lab.exec(writer, "sha256sum", ...["copy", ...mounts].map((name) => `/${name}/records`));
    const [expected, ...found] = sums.split("\n").map((line) => line.slice(0, 64));
    assert.deepEqual(found, [expected, expected]);
  });

  it("leaves the lab's disks blank again", async () => {
    await kept.plug();
    await lab.until(group, ({ phase, conditions }) => phase === "Ready" && redundancy(conditions) === "InSync");
    for (const each of [writer, ...mounts.map(claim), ...mounts.map(classOf)]) await lab.remove(each);
    for (const each of volumes) await lab.gone(each);
    await lab.remove(group);
    await lab.gone(group);
    await spare.pull();
    const { size } = await stat(dead.file);
    for (const length of [0, size]) await truncate(dead.file, length);
    await dead.plug();
  });
});
