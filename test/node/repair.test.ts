import assert from "node:assert/strict";
import { isTrue } from "../../api/conditions.ts";
import { events } from "../../kube/built-in.ts";
import { startControlPlane, uniqueName } from "../support/control-plane.ts";
import { runHub } from "../support/rig.ts";
import { groupSpec, storageObjects, thick } from "../support/storage-rig.ts";
import { eventually } from "../support/wait.ts";
import { agentPorts, runGuestAgent } from "./support/agent.ts";
import { bootGuest } from "./support/guest.ts";

const patiently = { timeoutMs: 300_000 };

// These share one guest, and build on one another.
describe("what the agent repairs on a real kernel", () => {
  let plane, hub, guest, agent, groups, volumes, group;
  const thin = (name, size) => ({ ...thick(group, name, size), type: "Thin", thin: { poolName: "pool" } });
  const make = async (spec, metadata = {}) => {
    await volumes.create(spec.actualLVNameOnTheNode, spec, metadata);
    return volumes.phase(spec.actualLVNameOnTheNode, "Created");
  };
  const soon = (script) => eventually(() => guest.run(script), patiently);
  const usable = (name) =>
    volumes.until(name, ({ conditions }) => ["Ready", "nodeward.dev/Active"].every((type) => isTrue(conditions, type)));
  const write = (name, count, seek = 0) =>
    `dd if=/dev/zero of=/dev/data/${name} bs=1M count=${count} seek=${seek} oflag=direct conv=fsync,nocreat`;
  /** LVM then waits for udev, just after it has recorded and activated its first volume. */
  const holdUdev = () => guest.run("udevadm control --stop-exec-queue");
  /** Until the next boot, that command of the agent notes its process ID, and runs this first. */
  const beforeLvm = (command, shell) =>
    guest.run(["sh", "-c", 'mkdir -p "$0"; cat >"$0/lvm"; chmod +x "$0/lvm"', "/run/guest/shells"], {
      stdin: `#!/bin/sh\n[ "$1" != ${command} ] || { echo $$ >/run/${command}.pid; ${shell}; }\nexec /usr/sbin/lvm "$@"\n`,
    });

  before(async () => {
    // Of its own, since its volumes have plain names and are left behind.
    plane = await startControlPlane();
    ({ groups, volumes } = storageObjects(plane.client, patiently));
    hub = await runHub(plane);
    guest = await bootGuest({ udev: true, disks: [{}], ports: agentPorts(plane, hub) });
    agent = await runGuestAgent(plane, hub, guest, { flags: ["--filesystem-interval", "off", "--works", "off"] });
    group = uniqueName("group");
    await groups.create(group, groupSpec(agent.node, "data", { blockDeviceSelector: {} }));
    await groups.phase(group, "Ready");
  });
  after(async () => {
    await guest?.stop();
    await hub?.stop();
    await plane?.stop();
  });

  it("makes a volume again whose lvcreate was killed before it erased the filesystem of the one before", async () => {
    await guest.run("lvcreate -L16m -n old data; mkfs.ext4 -q /dev/data/old; lvremove -y data/old");
    await beforeLvm("lvcreate", "true");
    await holdUdev();
    await volumes.create("plain", thick(group, "plain", "16Mi"));
    await soon("dmsetup table data-plain | grep linear");
    await agent.kill();
    await guest.run("kill -9 $(cat /run/lvcreate.pid); udevadm control --start-exec-queue; udevadm settle");
    assert.match(await guest.run("wipefs /dev/data/plain"), /ext4/);
    await agent.restart();
    await volumes.phase("plain", "Created");
    assert.equal(await guest.run("wipefs /dev/data/plain"), "");
  });

  it("makes a pool after a power cut in its lvcreate, and leaves nothing of the first try", async () => {
    await holdUdev();
    await groups.patch(group, { spec: { thinPools: [{ name: "pool", size: "64Mi", allocationLimit: "400%" }] } });
    await soon("dmsetup table data-lvol0 | grep linear");
    await guest.cutPower();
    await guest.boot();
    await agent.restart();
    await make(thin("pooled", "128Mi"));
    assert.deepEqual((await guest.run("lvs --noheadings -o lv_name data")).split(/\s+/), ["plain", "pool", "pooled"]);
  });

  it("makes a thin volume again that LVM had recorded, and not yet told the pool of", async () => {
    await beforeLvm("lvcreate", 'rm "$0"; kill -9 $PPID; /usr/sbin/lvm "$@" >/dev/null 2>&1; exec touch /run/made');
    await volumes.create("cut", thin("cut", "8Mi"));
    await soon("test -e /run/made");
    // Back to the moment after lvcreate's first commit: its message is still queued, and the pool is a transaction behind.
    await guest.run(
      `read -r _ _ _ transaction _ < <(dmsetup status data-pool-tpool); read -r _ _ _ _ id < <(dmsetup table data-cut)
      dmsetup remove --retry data-cut
      dmsetup message data-pool-tpool 0 delete $id
      dmsetup message data-pool-tpool 0 set_transaction_id $transaction $((transaction - 1))
      vgcfgbackup -f /run/data.vg data
      sed -i '/zero_new_blocks/a message1 { create = "cut" }' /run/data.vg
      vgcfgrestore --force --yes -f /run/data.vg data`,
      patiently,
    );
    assert.match((await guest.sh("lvchange -ay data/cut", patiently)).stderr, /No data available/);
    await agent.restart();
    await usable("cut");
    await guest.run(write("cut", 1), patiently);
  });

  it("grows a pool that fills, with an Event", async () => {
    await guest.run(write("pooled", 54), patiently);
    await eventually(async () => {
      const { items } = await plane.client.list(events, { namespace: "default" });
      const said = items.filter(
        ({ involvedObject, reason }) => involvedObject.name === group && reason === "ThinPoolGrown",
      );
      assert.deepEqual(
        said.map(({ message }) => message),
        ["thin pool pool has grown from 64Mi to 80Mi"],
      );
    }, patiently);
  });

  it("resumes what was left suspended, without the table of a change that was never recorded", async () => {
    const table = await guest.run("dmsetup table data-plain");
    await guest.run(
      `dmsetup load data-plain --table "0 8 error"; dmsetup suspend data-plain data-pooled data-pool-tpool`,
    );
    // A change of LVM's metadata brings the next scan forward.
    await guest.run("vgchange --addtag scan data");
    await guest.run(`${write("plain", 1)}; ${write("pooled", 1)}`, patiently);
    assert.equal(await guest.run("dmsetup table data-plain"), table);
  });

  it("starts a pool that needs a check and whose check was killed", async () => {
    await agent.kill();
    await guest.run(
      `read -r _ size _ disk at < <(dmsetup table data-pool_tmeta)
      dmsetup load data-pool_tmeta --table "0 $size flakey $disk $at 0 100 1 error_writes"; dmsetup resume data-pool_tmeta
      ${write("pooled", 1, 100)} || true
      dmsetup status data-pool-tpool | grep needs_check
      dmsetup load data-pool_tmeta --table "0 $size linear $disk $at"; dmsetup resume data-pool_tmeta
      lvchange -an data/cut data/pooled data/pool --config 'global/thin_check_executable=""'
      printf '#!/bin/sh\\nkill -9 $PPID\\n' >/run/killer; chmod +x /run/killer
      lvchange -ay data/pool --config 'global/thin_check_executable="/run/killer"' || true
      dmsetup ls | grep _tmeta`,
      patiently,
    );
    await agent.restart();
    await soon(write("pooled", 1, 101));
    await usable("pooled");
    assert.doesNotMatch(await guest.run("dmsetup status data-pool-tpool"), /needs_check/);
  });

  it("gives a raw volume zeros, also where it grows while it is open", async () => {
    await guest.run(
      "lvcreate -L32m -n old data; yes | head -c 32M >/dev/data/old || true; sync /dev/data/old; lvremove -y data/old",
    );
    await make(thick(group, "raw", "16Mi"), { annotations: { "nodeward.dev/zero": "true" } });
    const user = guest.start(["sh", "-c", "exec 3<>/dev/data/raw; echo open; sleep 1000"]);
    await eventually(() => assert.equal(user.log(), "open\n"), patiently);
    await volumes.patch("raw", { spec: { size: "32Mi" } });
    await volumes.phase("raw", "Created");
    await guest.run("cmp -n 32M /dev/data/raw /dev/zero", patiently);
    await user.kill();
  });

  it("ends a growth after a power cut in its lvextend, with the data, and zeros after it", async () => {
    const names = () => guest.run("lvs --noheadings -o lv_name data");
    const before = await names();
    await guest.run("echo kept | dd of=/dev/data/raw bs=1M seek=31 conv=fsync,nocreat");
    await beforeLvm("lvextend", "udevadm control --stop-exec-queue");
    await volumes.patch("raw", { spec: { size: "48Mi" } });
    await soon("test $(blockdev --getsize64 /dev/data/raw) = $((48 << 20)) && kill -0 $(cat /run/lvextend.pid)");
    await guest.cutPower();
    await guest.boot();
    await agent.restart();
    await volumes.until("raw", ({ phase, actualSize }) => phase === "Created" && actualSize === "48Mi");
    await usable("raw");
    assert.equal(await soon("dd if=/dev/data/raw bs=1M skip=31 status=none | tr -d '\\0'"), "kept");
    assert.equal(await names(), before);
  });

  it("takes down a tenant's group that the node's LVM activated, once the kubelet detaches its loop device", async () => {
    const attach = () => guest.run("losetup --find --show /run/device; udevadm settle");
    await guest.run("touch /run/device; mount --bind /dev/data/raw /run/device");
    const first = await attach();
    await guest.run(
      `vgcreate tenant ${first}; lvcreate -an -Zn -L4m -n inner tenant; udevadm settle; vgchange -an tenant; losetup -d ${first}; udevadm settle`,
      patiently,
    );
    const loop = await attach();
    await soon("dmsetup table tenant-inner");
    await make(thin("beside", "8Mi"));
    await guest.run(`dmsetup table tenant-inner; losetup --detach ${loop}`);
    await soon("umount /run/device");
    await volumes.delete("raw");
    await volumes.gone("raw");
  });
});
