import assert from "node:assert/strict";
import { mkdir, writeFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { cgroupsOfPod, findPodsRoots } from "../../agent/claim-io/cgroups.ts";
import { scratchDirectory } from "../support/clean-up.ts";

describe("a pod's cgroup", () => {
  async function treeWith(controllers, ...cgroups) {
    const root = await scratchDirectory();
    if (controllers) await writeFile(join(root, "cgroup.controllers"), `${controllers}\n`);
    for (const cgroup of cgroups) await mkdir(join(root, cgroup), { recursive: true });
    return root;
  }

  it("is found under both of the kubelet's drivers, in each QoS class and below a cgroupRoot", async () => {
    for (const cgroup of [
      "kubepods/pod1a-2b",
      "kubepods/burstable/pod1a-2b",
      "kubelet/kubepods/besteffort/pod1a-2b",
      "kubepods.slice/kubepods-pod1a_2b.slice",
      "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod1a_2b.slice",
      "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice/kubelet-kubepods-burstable-pod1a_2b.slice",
    ]) {
      const root = await treeWith("cpu io", "system.slice/containerd.service", `${cgroup}/container`);
      const roots = await findPodsRoots(root);
      assert.deepEqual(
        cgroupsOfPod(roots, "1a-2b").map((each) => relative(root, each)),
        [cgroup],
      );
      assert.deepEqual(cgroupsOfPod(roots, "1a"), []);
    }
  });

  it("cannot be had on some nodes, each for its own reason", async () => {
    await assert.rejects(findPodsRoots(await treeWith("", "blkio/kubepods")), { reason: "NoCgroupV2" });
    await assert.rejects(findPodsRoots(await treeWith("cpu memory", "kubepods")), { reason: "NoIoController" });
    await assert.rejects(findPodsRoots(await treeWith("io", "k8s.io/container")), { reason: "NoPodCgroups" });
  });
});
