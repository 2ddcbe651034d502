import assert from "node:assert/strict";
import { eventually } from "../support/wait.ts";
import { patiently, startTwoAgents } from "./moves/two-agents.ts";

const mebibyte = 2 ** 20;
const reserving = "dmsetup message *reserve_metadata_snap";

// What needs device-mapper. test/agent/moves has the rest of the transfer, and test/hub/moves the hub's steps.
describe("moves on a real kernel", function () {
  this.bail(true);
  let lab, left, right;
  const noise = (file: string, kibibytes: number) => `head -c ${kibibytes}K /dev/urandom > ${file}`;
  const assertSame = (source: string, target: string) =>
    lab.run(`blockdev --flushbufs ${source} ${target}; cmp ${source} ${target}`);
  const mappedBytes = async (device: string) =>
    512 * Number((await lab.run(`sync ${device}; dmsetup status ${device}`)).split(" ")[3]);

  /** No snapshot, no reservation of a pool's metadata, and no open port. */
  function assertNothingLeft() {
    return eventually(
      async () => {
        const state = await lab.run(
          "dmsetup status --target thin-pool; lvs --noheadings -o lv_name,lv_tags; cat /proc/net/tcp",
        );
        assert.equal(state.match(/thin-pool \d+ \S+ \S+ - /g)?.length, 2, state);
        assert.doesNotMatch(state, /nodeward.dev\/(temporary|incomplete)|:(260F|2610) \S+ 0A /);
      },
      { ...patiently, pauseMs: 1000 },
    );
  }

  before(async () => {
    lab = await startTwoAgents();
    ({ left, right } = lab);
  });
  after(() => lab?.stop());

  it("send a mounted thin volume's blocks, then only what changed, and leave what was discarded unmapped", async () => {
    const source = await lab.claim("files", "thin", left, { size: "64Mi" });
    await lab.run(`mkfs.ext4 -q -b 4096 -N 64 -O ^has_journal ${source}; mkdir -p /mnt/files; mount ${source} /mnt/files
      ${noise("/mnt/files/kept", 4096)}; ${noise("/mnt/files/dropped", 2048)}; sync -f /mnt/files`);
    const move = await lab.move("files", right);
    await move.reaches("Stopping");
    const before = await mappedBytes(source);
    await lab.run(
      `cd /mnt/files; ${noise("late", 256)}; sync -f .; rm dropped; sync -f .; fstrim .; cd /; umount /mnt/files`,
    );
    await move.reaches("Succeeded");

    const target = await lab.deviceOf("files", right);
    await assertSame(source, target);
    const [ofSource, ofTarget] = [await mappedBytes(source), await mappedBytes(target)];
    assert.ok(ofTarget <= ofSource && ofSource < before - mebibyte, `${before}, then ${ofSource} and ${ofTarget}`);
    const passes = left.agent.logged("pass over a moving volume");
    assert.ok(passes[0].bytes <= before, JSON.stringify(passes));
    assert.ok(passes.at(-1).phase === "Finishing" && passes.at(-1).bytes < 3 * mebibyte, JSON.stringify(passes));
    await assertNothingLeft();
  });

  it("copy a thick raw volume that is written to, over whatever its target's extents held", async () => {
    await lab.run(
      `lvcreate -qy -L 8m -n former right; ${noise("/dev/right/former", 8192)}; sync /dev/right/former; lvremove -qy right/former`,
    );
    const source = await lab.claim("raw", "thick", left, { volumeMode: "Block" });
    const pod = lab.guest.start(["sh", "-c", `exec 3<> ${source}; head -c 1M /dev/urandom >&3; sleep 10000`]);
    const move = await lab.move("raw", right);
    await move.reaches("Stopping");
    // It stays in the page cache until the pod closes the device.
    await lab.run(`head -c 4K /dev/urandom | dd of=${source} bs=4K seek=1000 conv=notrunc status=none`);
    await pod.kill();
    await move.reaches("Succeeded");
    await assertSame(source, await lab.deviceOf("raw", right));
  });

  it("end with one whole copy, whichever step a kill or a power cut strikes at", async () => {
    const source = await lab.claim("drill", "thin", left, { size: "32Mi" });
    await lab.run(`mkfs.ext4 -q -N 64 ${source}; mkdir -p /mnt/drill; mount ${source} /mnt/drill`);
    let records = 0;
    const append = () => lab.run(`${noise(`/mnt/drill/${++records}`, 512)}; sync -f /mnt/drill`);
    async function killAt(node, next: () => Promise<unknown>) {
      await node.traps.sprung();
      await node.agent.kill();
      await node.traps.clear();
      await next();
      await node.restart();
    }
    await append();

    await left.traps.set("lvm lvcreate *--snapshot*");
    const move = await lab.move("drill", right);
    // Just after the cut, and then with the pool's metadata reserved.
    await killAt(left, () => left.traps.set(reserving));
    await killAt(left, () => right.traps.set(reserving));
    // With the first copy written, and not yet synced.
    await killAt(right, () => Promise.all([append(), left.traps.set("lvm lvchange *--addtag=nodeward.dev/fence*")]));
    await killAt(left, append);

    // In the last round: with the fence on, a snapshot and the reservation.
    await move.until(
      ({ phase, conditions }) => phase === "Stopping" && conditions.some(({ reason }) => reason === "StoppingPods"),
    );
    await append();
    await left.traps.set(reserving);
    await lab.run("umount /mnt/drill");
    await left.traps.sprung();
    await lab.guest.cutPower();
    await left.traps.clear();
    await right.traps.set("lvm lvchange *--deltag=nodeward.dev/incomplete*");
    await lab.guest.boot();
    await Promise.all([left.restart(), right.restart()]);
    await killAt(right, async () => {});

    await move.reaches("Succeeded");
    const target = await lab.deviceOf("drill", right);
    await assertSame(source, target);
    assert.equal(await lab.run(`mount -o ro ${target} /mnt; ls /mnt | grep -c '^[0-9]'; umount /mnt`), String(records));
    const tags = Object.values(await left.lvs()).find(({ lv_name }) => source.endsWith(`/${lv_name}`)).lv_tags;
    assert.match(tags, /nodeward.dev\/fence=/);
    await assertNothingLeft();
  });
});
