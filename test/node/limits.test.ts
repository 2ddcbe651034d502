import assert from "node:assert/strict";
import { csiDriverName } from "../../api/csi-names.ts";
import { claimConditions } from "../../api/reasons/storage.ts";
import { volumeAttributesClasses } from "../../kube/volume-kinds.ts";
import { eventually } from "../support/wait.ts";
import { encrypted, patiently, podUnder, startClaimNode } from "./support/claim-node.ts";

// The tests share one node and build on one another. That the kernel keeps to a rule is for test/bench/volumes.bench.ts.
describe("limits on I/O, on a real kernel", function () {
  this.bail(true);
  const [writer, reader] = [podUnder("systemd"), podUnder("cgroupfs")];
  let node, files, raw, mountPoint, device;

  const rulesOf = ({ cgroup }) => node.sh(`cat ${cgroup}/io.max`);
  const isEnforced = (name) =>
    node.rig.until(name, ({ status }) => claimConditions.limited.find(status.conditions)?.reason === "Enforced");

  before(async () => {
    node = await startClaimNode(1);
    [files, raw] = await Promise.all([
      node.claim("files", { ...encrypted, readIops: "500", writeBytesPerSecond: "8Mi" }, { size: "16Mi" }),
      node.claim("raw", { readBytesPerSecond: "4Mi" }, { volumeMode: "Block" }),
    ]);
  });
  after(() => node?.stop());

  it("limits the LUKS device of an encrypted claim before its pod can start, under the systemd driver", async () => {
    await node.makeCgroups(writer);
    mountPoint = await node.attach(files, writer);
    const [number, rule] = (await rulesOf(writer)).split(/(?<=^\S+) /);
    assert.equal(rule, "rbps=max wbps=8388608 riops=500 wiops=max");
    assert.match(await node.sh(`cat /sys/dev/block/${number}/dm/uuid`), /^CRYPT-LUKS2/);
    await isEnforced("files");
  });

  it("limits a raw claim's reader, whose cgroup comes late, under the cgroupfs driver", async () => {
    device = await node.attach(raw, reader, true);
    await node.makeCgroups(reader);
    await isEnforced("raw");
    const number = await node.sh(`stat --format=%Hr:%Lr ${device}`);
    assert.equal(await rulesOf(reader), `${number} rbps=4194304 wbps=max riops=max wiops=max`);
  });

  it("changes and lifts limits under a mounted volume", async () => {
    const [name, parameters] = [node.rig.namespace, { readIops: "unlimited", writeIops: "200" }];
    await node.plane.client.create(volumeAttributesClasses, {
      metadata: { name },
      driverName: csiDriverName,
      parameters,
    });
    await node.rig.patch("files", { spec: { volumeAttributesClassName: name } });
    await node.rig.until("files", ({ status }) => status.currentVolumeAttributesClassName === name);
    assert.match(await rulesOf(writer), /^\S+ rbps=max wbps=8388608 riops=max wiops=200$/);
  });

  it("exports each claim's operations, bytes, times and limits", async () => {
    const scrape = "/run/guest/busybox wget -qO- http://127.0.0.1:9742/metrics | grep ^nodeward_claim";
    const output = await node.sh(`${scrape}; echo ---
      dd if=${device} of=/dev/null bs=8K count=50 iflag=direct status=none
      dd if=/dev/zero of=${mountPoint}/file bs=64K count=16 oflag=direct status=none; ${scrape}`);
    const [before, after] = output.split("---").map((text) => (name, claim, direction) => {
      const series = `nodeward_claim_${name}{claim_namespace="${node.rig.namespace}",claim="${claim}",direction="${direction}"} `;
      return Number.parseFloat(text.split(series)[1]);
    });
    const added = (...series) => after(...series) - before(...series);
    assert.deepEqual([added("operations_total", "raw", "read"), added("bytes_total", "raw", "read")], [50, 50 * 8192]);
    assert.equal(added("bytes_total", "raw", "write"), 0);
    assert.ok(added("bytes_total", "files", "write") >= 2 ** 20);
    assert.ok(added("operation_seconds_total", "files", "write") > 0);
    assert.equal(after("limit_operations_per_second", "files", "write"), 200);
    assert.equal(after("limit_bytes_per_second", "raw", "read"), 4 * 2 ** 20);
  });

  it("sets them again after a power cut, while the hub is down", async () => {
    await node.hub.stop();
    await node.reboot();
    await node.makeCgroups(writer);
    await eventually(() => node.attach(files, writer), patiently);
    const number = await node.sh(`mountpoint --fs-devno ${mountPoint}`);
    assert.equal(await rulesOf(writer), `${number} rbps=max wbps=8388608 riops=max wiops=200`);
  });
});
