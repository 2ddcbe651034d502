import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { rebootAnnotations } from "../../api/maintenance-reboots.ts";
import { nodeMaintenances } from "../../api/resources.ts";
import { systemNamespace } from "../support/control-plane.ts";
import { images } from "./support/images.ts";
import { named, sharedInstallation } from "./support/installation.ts";

const installer = named("apps/v1", "DaemonSet", "kernel-upgrade", systemNamespace);

/** The guest reaches no mirror. This installs whichever kernel /run/offered names, and is gone after the reboot. */
const aptGet = `#!/run/guest/busybox sh
echo "$*" >>/run/apt-calls
[ "$1" != install ] || : >"/boot/$(cat /run/offered)"
`;

describe("the shipped kernel upgrade", () => {
  let lab, target;
  const nodeObject = () => named("v1", "Node", target.name);
  const requests = async () => (await lab.plane.client.list(nodeMaintenances)).items;

  before(async function () {
    lab = await sharedInstallation(this);
    target = lab.nodes[1];
  });
  after(async () => {
    if (!target) return;
    await lab.remove(installer);
    await lab.patch(nodeObject(), { metadata: { labels: { tier: null } } });
  });

  it("reboots a node for a new kernel and for nothing else, with no namespace opened to privileged pods", async function () {
    this.timeout(1_800_000);
    const { guest } = target;
    await guest.run(["tee", "/run/apt-get"], { stdin: aptGet });
    await guest.run(`chmod +x /run/apt-get && mount --bind /run/apt-get /usr/bin/apt-get && mount -t tmpfs boot /boot &&
      : >/boot/vmlinuz-1 && echo vmlinuz-1 >/run/offered && rm -f /run/apt-calls /run/*-before /run/reboot-required`);
    const before = await target.bootID();
    // The reboots of earlier tests would make this one look like a loop.
    const annotations = { [rebootAnnotations.survivors]: null };
    await lab.patch(nodeObject(), { metadata: { labels: { tier: "db" }, annotations } });
    const example = await readFile("manifests/examples/kernel-upgrade.yaml", "utf8");
    const local = example.replace(/image: busybox\S*/g, `image: ${images.busybox}\n          imagePullPolicy: Never`);
    await lab.kubectl("apply", "-f", await lab.plane.writeFile(local));
    await lab.until(installer, ({ numberReady }) => numberReady === 1);
    assert.equal(
      await guest.run("cat /run/apt-calls; ls /run | grep reboot || :"),
      "update\ninstall -y linux-image-amd64",
    );

    await guest.run("echo vmlinuz-2 >/run/offered");
    await lab.kubectl("rollout", "restart", `--namespace=${systemNamespace}`, "daemonset/kernel-upgrade");
    await lab.patiently(async () =>
      assert.deepEqual(
        (await requests()).map(({ spec }) => spec.nodeName),
        [target.name],
      ),
    );
    // After the reboot it would meet the real apt-get.
    await lab.remove(installer);
    await lab.until(nodeObject(), ({ nodeInfo }) => nodeInfo.bootID !== before);
    await lab.until(nodeObject(), (_, { spec }) => !spec.unschedulable);
    await lab.patiently(async () => assert.deepEqual(await requests(), []));
    assert.notEqual(await target.bootID(), before);
  });
});
