import assert from "node:assert/strict";
import { readdir, readFile, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { blockDevices } from "../../api/resources.ts";
import { run } from "../../cli/sandbox/run.ts";
import { scratchDirectory } from "../support/clean-up.ts";
import { type Installation, labCommand, sharedInstallation } from "./support/installation.ts";

describe("the lab", () => {
  let lab: Installation;
  before(async function () {
    lab = await sharedInstallation(this, "pod");
  });

  it("describes itself in a private lab.json, and has two blank disks on each node", async () => {
    const file = join(lab.dir, "lab.json");
    const described = JSON.parse(await readFile(file, "utf8"));
    assert.equal((await stat(file)).mode & 0o777, 0o600);
    assert.deepEqual(Object.keys(described), ["kubeconfig", "server", "caFile", "token", "image", "store", "nodes"]);
    assert.deepEqual(Object.keys(described.store), ["endpoint", "bucket", "accessKeyId", "secretAccessKey"]);
    for (const { name, volumeGroup, diskFiles } of described.nodes) {
      assert.match(await run("head", ["-c", "1M", diskFiles[0]]), /LVM2/, volumeGroup);
      await lab.patiently(async () => {
        const { items } = await lab.plane.client.list(blockDevices, {
          labelSelector: `kubernetes.io/hostname=${name}`,
        });
        assert.equal(items.filter(({ status }) => status.consumable).length, 2);
      });
    }
  });

  it("has its store at one address for the host, a pod and a node", async () => {
    const { endpoint } = lab.store;
    const ask = `http.get(${JSON.stringify(endpoint)}, (answer) => console.log(answer.resume().statusCode))`;
    const [[hub], [agent]] = await Promise.all([lab.podsOf("hub"), lab.podsOf("agent")]);
    const answers = [
      run(process.execPath, ["-e", ask]),
      ...[hub, agent].map((pod) => lab.exec(pod, "node", "-e", ask)),
    ];
    assert.deepEqual((await Promise.all(answers)).map(Number), [403, 403, 403]);
  });

  it("lets a node reach the other node, but not the host at large", async () => {
    const [{ guest }, other] = lab.nodes;
    const dial = async (to) => (await guest.exec(["socat", "-u", "/dev/null", `TCP:${to},connect-timeout=10`])).code;
    assert.equal(await dial(`${other.address}:9742`), 0);
    // On an unrestricted QEMU network, this address is the host's loopback.
    assert.equal(await dial(`10.0.2.2:${new URL(lab.store.endpoint).port}`), 1);
  });

  it("refuses a second start, an unknown node and a directory that is not its own", async () => {
    const dir = await scratchDirectory();
    await writeFile(join(dir, "notes"), "mine");
    await assert.rejects(labCommand("up", "--dir", lab.dir), /a lab is already running in/);
    await assert.rejects(labCommand("cut", "node-3", "--dir", lab.dir), /has no "node-3": it has node-1, node-2/);
    await assert.rejects(labCommand("down", "--dir", dir), /is not a lab, and holds other files/);
    assert.deepEqual(await readdir(dir), ["notes"]);
    for (const node of lab.nodes) await node.assertRunning();
  });
});
