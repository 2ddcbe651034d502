import assert from "node:assert/strict";
import { once } from "node:events";
import { stat } from "node:fs/promises";
import { type AddressInfo, createServer } from "node:net";
import { findCondition } from "../../api/conditions.ts";
import { nodeAgents } from "../../api/resources.ts";
import { atEnd } from "../support/clean-up.ts";
import { sharedControlPlane, type TestControlPlane } from "../support/control-plane.ts";
import { runHub, type TestHub } from "../support/rig.ts";
import { eventually } from "../support/wait.ts";
import { agentPorts, runGuestAgent } from "./support/agent.ts";
import { bootGuest, type Guest } from "./support/guest.ts";

const mebibyte = 2 ** 20;

/** A port on the host's loopback that answers with a greeting. */
async function greetingPort() {
  const server = createServer((socket) => socket.end("hello"));
  await once(server.listen(0, "127.0.0.1"), "listening");
  atEnd(() => server.close());
  return (server.address() as AddressInfo).port;
}

describe("a guest", () => {
  let plane: TestControlPlane;
  let hub: TestHub;
  let guest: Guest;
  let givenPort: number;

  before(async () => {
    plane = await sharedControlPlane();
    hub = await runHub(plane);
    givenPort = await greetingPort();
    guest = await bootGuest({
      disks: [{ serial: "first" }, {}, { bus: "nvme", serial: "fast" }],
      ports: [...agentPorts(plane, hub), givenPort],
    });
  });

  after(async () => {
    await guest?.stop();
    await hub?.stop();
  });

  it("gives a command's output, errors and exit code, and leaves its arguments as text", async () => {
    const text = "it's $HOME; `id`\n*";
    const outcome = await guest.exec(["sh", "-c", 'printf %s "$1$MORE"; cat >&2; exit 3', "sh", text], {
      env: { MORE: text },
      stdin: "input",
    });
    assert.deepEqual(outcome, { stdout: text + text, stderr: "input", code: 3 });
    await assert.rejects(guest.run("false | cat; echo went on"), /exit code 1\n$/);
  });

  it("runs commands side by side, and kills one that passes its deadline", async () => {
    await guest.run("mkfifo /run/pipe");
    const [read] = await Promise.all([guest.run("cat /run/pipe"), guest.run("echo met >/run/pipe")]);
    assert.equal(read, "met");

    const hold = ["flock", "/run/held", "sh", "-c", "echo holding; sleep 1000"];
    const holder = guest.start(hold);
    await eventually(() => assert.equal(holder.log(), "holding\n"));
    await holder.kill();
    assert.equal(await holder.ended, 137);
    await assert.rejects(guest.exec(hold, { timeoutMs: 2000 }), /no end within 2000 ms/);
    await guest.run("flock --timeout 30 /run/held true");
  });

  it("reaches only the ports it is given", async () => {
    const dial = (address: string) => guest.exec(["socat", "-u", `TCP:${address},connect-timeout=2`, "-"]);
    assert.equal((await dial(`127.0.0.1:${givenPort}`)).stdout, "hello");
    // On an unrestricted QEMU network, this address is the host's loopback.
    assert.equal((await dial(`10.0.2.2:${await greetingPort()}`)).code, 1);
  });

  it("has disks with and without serials, which discard and grow", async () => {
    const [first, second, nvme] = guest.disks;
    assert.deepEqual(await Promise.all(guest.disks.map((disk) => disk.path())), [
      "/dev/vda",
      "/dev/vdb",
      "/dev/nvme0n1",
    ]);
    const serials = await guest.run("grep -h '' /sys/block/vd[ab]/serial /sys/block/nvme0n1/device/serial");
    assert.equal(serials, "first\nfast");
    for (const disk of [first, nvme]) {
      await guest.run(`dd if=/dev/urandom of=${await disk.path()} bs=1M count=1 conv=fsync`);
      assert.ok((await stat(disk.file)).blocks * 512 >= mebibyte);
      await guest.run(["blkdiscard", await disk.path()]);
      assert.ok((await stat(disk.file)).blocks * 512 < mebibyte);
    }
    await second.grow(2048 * mebibyte);
    assert.equal(await guest.run("blockdev --getsize64 /dev/vdb"), String(2048 * mebibyte));
  });

  it("enrols its agent, also after a kill", async () => {
    const agent = await runGuestAgent(plane, hub, guest, { flags: ["--agent-id", "in-guest"] });
    const status = async () => (await plane.client.get(nodeAgents, { name: agent.node })).status;
    const connected = async () => findCondition((await status()).conditions, "Connected").status;
    assert.equal(await connected(), "True");
    assert.equal((await status()).agentID, "in-guest");

    await agent.kill();
    await eventually(async () => assert.notEqual(await connected(), "True"), { timeoutMs: 60_000 });
    await agent.restart();
    assert.equal(await connected(), "True");
    await agent.kill();
  });

  it("keeps a thin snapshot's data when its origin is overwritten", async () => {
    const disk = await guest.addDisk();
    const contents = await guest.run(`
      { vgcreate thin ${await disk.path()}
        lvcreate --type thin -L 64M -V 32M --thinpool pool -n origin thin
        echo old | dd of=/dev/thin/origin conv=fsync
        lvcreate --snapshot --setactivationskip n -n earlier thin/origin
        echo new | dd of=/dev/thin/origin conv=fsync
      } >&2
      head -q -c 4 /dev/thin/earlier /dev/thin/origin`);
    assert.equal(contents, "old\nnew");
  });

  it("mounts ext4 and XFS, here on an md array", async () => {
    const disk = await guest.addDisk();
    const types = await guest.run(`
      mdadm --create /dev/md0 --quiet --run --level 1 --raid-devices 2 ${await disk.path()} missing
      mkdir /run/mounted
      for mkfs in "mkfs.ext4 -F" "mkfs.xfs -f"; do
        $mkfs -q /dev/md0 >&2
        mount /dev/md0 /run/mounted
        findmnt --noheadings --output FSTYPE /run/mounted
        umount /run/mounted
      done`);
    assert.equal(types, "ext4\nxfs");
  });
});

describe("a guest with udev", () => {
  let guest: Guest;

  before(async () => {
    guest = await bootGuest({ udev: true, disks: [{ serial: "pulled" }, {}, { bus: "nvme" }] });
  });

  after(() => guest?.stop());

  it("gets a pulled disk back under another name, with its data", async () => {
    const [disk, , nvme] = guest.disks;
    const oldPath = await disk.path();
    await guest.run(`vgcreate pulled ${oldPath}; lvcreate -L 8M -n data pulled`);
    await guest.run("echo kept | dd of=/dev/pulled/data conv=fsync");

    await Promise.all([disk.pull(), nvme.pull()]);
    assert.equal(await guest.run("lsblk --nodeps --noheadings --output NAME"), "vdb");
    assert.match((await guest.sh("dd if=/dev/pulled/data iflag=direct count=1")).stderr, /Input\/output error/);

    await Promise.all([disk.plug(), nvme.plug()]);
    assert.notEqual(await disk.path(), oldPath);
    assert.equal(await guest.run("udevadm settle; realpath /dev/disk/by-id/virtio-pulled"), await disk.path());
    assert.equal(await guest.run("lvchange --refresh pulled/data >&2; head -c 4 /dev/pulled/data"), "kept");
  });

  it("boots after a power cut with only what was synced, and without a disk pulled meanwhile", async () => {
    const [, disk, nvme] = guest.disks;
    // The last close of a disk would write its cache out, so the writer stays.
    const script = `exec 3>"$0"; printf synced >&3; sync "$0"; printf cached >&3; echo written; sleep 1000`;
    await guest.run("echo 100000 >/proc/sys/vm/dirty_writeback_centisecs");
    const writer = guest.start(["sh", "-ec", script, await disk.path()]);
    await eventually(() => assert.equal(writer.log(), "written\n"));

    await guest.cutPower();
    assert.equal(await writer.ended, undefined);
    await assert.rejects(guest.run("true"), /the guest is not running/);
    await nvme.pull();
    await guest.boot();
    assert.equal(await guest.run(["head", "-c", "12", await disk.path()]), "synced\0\0\0\0\0\0");

    assert.doesNotMatch(await guest.run("lsblk"), /nvme/);
    await nvme.grow(2048 * mebibyte);
    await nvme.plug();
    assert.equal(await guest.run(["blockdev", "--getsize64", await nvme.path()]), String(2048 * mebibyte));
  });
});
