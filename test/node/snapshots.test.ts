import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdir, writeFile } from "node:fs/promises";
import { createServer } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { build } from "esbuild";
import { csiDriverName, volumeAttributes } from "../../api/csi-names.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { sharedControlPlane, uniqueName } from "../support/control-plane.ts";
import { asFilesystem, refused, volumeCalls } from "../support/csi-client.ts";
import { runHub } from "../support/rig.ts";
import { groupSpec, storageObjects, thick } from "../support/storage-rig.ts";
import { eventually } from "../support/wait.ts";
import { agentPorts, runGuestAgent } from "./support/agent.ts";
import { bootGuest, checkout } from "./support/guest.ts";
import { socketRelay } from "./support/socket-relay.ts";

const patiently = { timeoutMs: 240_000, pauseMs: 3000 };

// The tests share one boot and build on one another: each LVM command takes a second under emulation.
describe("snapshots on a real kernel", function () {
  this.bail(true);
  let plane, hub, relay, server, guest;
  const sh = (script) => guest.run(script, patiently);
  const mapped = async (group) =>
    (await sh("dmsetup info -c --noheadings -o name,suspended")).split("\n").filter((line) => line.startsWith(group));
  const leftovers = async (group) => (await mapped(group)).filter((line) => /cut_|-real|Suspended/.test(line));

  before(async () => {
    plane = await sharedControlPlane();
    [hub, relay] = await Promise.all([runHub(plane), socketRelay()]);
    server = createServer({ noDelay: true }).listen(0, "127.0.0.1");
    await once(server, "listening");
    const ports = [...agentPorts(plane, hub), relay.port, server.address().port];
    guest = await bootGuest({ disks: [{ serial: "lent" }, { serial: "data" }], ports, udev: true });
  });
  after(() => Promise.all([guest?.stop(), hub?.stop(), relay?.stop(), server?.close()]));

  describe("that are temporary, and volumes that are filled", () => {
    let program, lender, socket, answers;

    async function start() {
      const connected = once(server, "connection");
      const env = { PATH: "/run/bin:/usr/sbin:/usr/bin" };
      lender = guest.start([process.execPath, program, String(server.address().port)], { env });
      guest.logs.set("the lender's log", () => lender.log());
      [socket] = await connected;
      answers = createInterface(socket.on("error", () => {})).on("error", () => {});
    }
    /** Runs the function in the guest, where it has only its arguments. */
    async function inGuest(task, argument?) {
      socket.write(`${JSON.stringify([String(task), argument])}\n`);
      const { value, error } = JSON.parse((await once(answers, "line"))[0]);
      if (error) throw Object.assign(new Error(), error);
      return value;
    }
    /** Has dmsetup run this shell text first, if its arguments match. */
    const beforeDmsetup = (pattern, shell) => sh(`echo 'case "$*" in ${pattern}) ${shell} ;; esac' >/run/fault`);
    const isClean = () =>
      eventually(async () => {
        assert.deepEqual(await leftovers("lent"), []);
        assert.equal(
          await sh("grep ' /run/cut' /proc/mounts || true; lvs --noheadings -o name lent | grep cut_ || true"),
          "",
        );
      }, patiently);

    before(async () => {
      program = join(guest.sharedDir, "lender.mjs");
      const banner = { js: 'import { createRequire as r } from "node:module"; const require = r(import.meta.url);' };
      const entryPoints = [join(checkout, "test/node/snapshot-lender.ts")];
      await build({ entryPoints, outfile: program, bundle: true, platform: "node", format: "esm", banner });
      await mkdir(join(guest.sharedDir, "bin"));
      const wrapper = '#!/bin/sh\n[ -e /run/fault ] && . /run/fault\nexec /usr/sbin/dmsetup "$@"\n';
      await writeFile(join(guest.sharedDir, "bin/dmsetup"), wrapper, { mode: 0o755 });
      await sh(`
        vgcreate -q --addtag storage.deckhouse.io/enabled=true --addtag nodeward.dev/node=here lent ${await guest.disks[0].path()}
        cp -r ${guest.sharedDir}/bin /run/bin
        mkfifo /run/reached /run/go
        lvcreate -q -T lent/pool -L 128M
        make() { name=$1 tag=$2; shift 2; lvcreate -qy -n $name --addtag nodeward.dev/volume=$name --addtag nodeward.dev/$tag "$@"; }
        make files content=ext4 -L 64M lent
        make log content=ext4 -V 32M -T lent/pool
        make raw content=block -L 8M lent
        make thickfill incomplete=fill -L 8M lent
        make thinfill incomplete=fill -V 32M -T lent/pool
        for name in files log; do mkfs.ext4 -q /dev/lent/$name; mkdir /run/$name; mount /dev/lent/$name /run/$name; done`);
      await start();
    });
    after(async () => {
      await lender?.kill();
      await sh("umount /run/files /run/log || true");
    });

    it("cuts thick and thin filesystems and a raw device at one instant, while they are written", async () => {
      const counts = await inGuest(async ({ scope, volumes, sh }) => {
        const { open } = process.getBuiltinModule("node:fs/promises");
        const handles = [
          await open("/run/files/n", "w"),
          await open("/run/log/n", "w"),
          await open("/dev/lent/raw", "rs+"),
        ];
        const writing = scope.child();
        // Each number reaches the volumes in turn, and only the raw device's is synced.
        writing.spawn("write", async () => {
          for (let count = 1_000_000; ; count++) {
            for (const handle of handles) await handle.write(`${count}\n`, 0).then(() => writing.sleep(30));
          }
        });
        const job = scope.child();
        const [files, log, raw] = await volumes.cut(job, [{ id: "files" }, { id: "log" }, { id: "raw" }]);
        await files.mount("/run/cut/files", "ext4");
        await log.mount("/run/cut/log", "ext4");
        const read = await sh(`cat /run/cut/{files,log}/n; head -c 8 ${raw.devicePath}; cat /run/files/n`);
        await writing.close();
        for (const handle of handles) await handle.close();
        await raw.assertWhole();
        const blocks = await log.withPoolMetadata((path) => sh(`thin_dump -m --dev-id ${log.thin.id} ${path}`));
        await job.close();
        return [
          ...read.split("\n").map(Number),
          Number(raw.sizeBytes),
          raw.content,
          Number(log.thin.chunkBytes),
          /_mapping/.test(blocks),
        ];
      });
      const [files, log, raw, live, ...facts] = counts;
      assert.ok(files >= log && log >= raw && raw >= files - 1 && live > files + 1, counts.join());
      assert.deepEqual(facts, [8 * 2 ** 20, "block", 65_536, true]);
      assert.deepEqual(await leftovers("lent"), []);
    });

    it("resumes the volumes with no agent, when that is killed while they are suspended", async () => {
      await beforeDmsetup("*create_snap*", "echo >/run/reached; read _ </run/go");
      await inGuest(async ({ scope, volumes }) => void volumes.cut(scope, [{ id: "files" }, { id: "log" }]));
      await sh("read </run/reached; rm /run/fault");
      assert.ok((await mapped("lent")).includes("lent-files:Suspended"));
      await lender.kill();
      await sh("echo >/run/go; echo written | tee /run/files/after /run/log/after; sync /run/{files,log}/after");
      await start();
      await isClean();
    });

    // The next test's kill also cuts this filling short, which spares a start.
    it("keeps a volume that is being filled from all other use", async () => {
      await inGuest(async ({ scope, volumes, sh, assert }) => {
        await sh("head -c 8M /dev/urandom | dd of=/dev/lent/thickfill bs=1M conv=fsync status=none");
        await (await volumes.fill(scope, { id: "thinfill" })).makeFilesystem("/run/cut/fill", "ext4");
        await sh("echo first >/run/cut/fill/first");
        await assert.rejects(volumes.fill(scope, { id: "thinfill" }), /is being filled/);
        await assert.rejects(
          volumes.hold({ id: "thinfill" }, async () => {}),
          /is incomplete/,
        );
        await assert.rejects(volumes.cut(scope, [{ id: "thinfill" }]), /is incomplete/);
      });
    });

    it("resumes and unmounts them at its next start, when all of its processes are killed", async () => {
      await inGuest(async ({ scope, volumes }) => {
        const [log] = await volumes.cut(scope, [{ id: "log" }]);
        await log.mount("/run/cut/log", "ext4");
        await new Promise((reserved) => log.withPoolMetadata(() => new Promise(reserved)));
      });
      const agentPid = '$(cut -d" " -f4 /proc/$PPID/stat)';
      await beforeDmsetup("*create_snap*", `kill -KILL ${agentPid} $PPID; echo >/run/reached; exit 1`);
      await inGuest(async ({ scope, volumes }) => void volumes.cut(scope, [{ id: "log" }, { id: "files" }]));
      await sh("read </run/reached; rm /run/fault");
      await lender.ended;
      assert.ok((await mapped("lent")).includes("lent-files:Suspended"));
      await start();
      await isClean();
      await sh("echo written | tee /run/files/after /run/log/after; sync /run/{files,log}/after");
      assert.match(await sh("dmsetup status lent-pool-tpool"), / - rw /, "the pool's metadata is still reserved");
    });

    it("names an overflow, and no room, and the volume goes on", async () => {
      await sh("lvcreate -qy -n ballast -l $(($(vgs --noheadings -o vg_free_count lent) - 8)) lent");
      const reasons = await inGuest(async ({ scope, volumes, sh }) => {
        const [files] = await volumes.cut(scope, [{ id: "files" }]);
        const refusal = await volumes.cut(scope, [{ id: "raw" }]).catch((error) => error);
        await sh("dd if=/dev/zero of=/run/files/big bs=1M count=40 conv=fsync status=none");
        const failure = await files.assertWhole().catch((error) => error);
        while (!files.signal.aborted) await scope.sleep(100);
        return [refusal, failure, files.signal.reason].map(({ reason, message }) => `${reason}: ${message}`);
      });
      assert.match(reasons[0], /^NoRoom: .*has 0 free, and needs 12Mi/);
      for (const reason of reasons.slice(1)) assert.match(reason, /^Overflowed: the snapshot of files overflowed/);
      await isClean();
    });

    it("fills a volume from blank after a kill, and shows none of its old bytes", async () => {
      await inGuest(async ({ scope, volumes, sh, assert }) => {
        const thin = await volumes.fill(scope, { id: "thinfill" });
        await thin.blank();
        assert.match(await sh(`cmp -n 32M ${thin.devicePath} /dev/zero; dmsetup status lent-thinfill`), /thin 0 -$/);
        await sh(
          `head -c 1M /dev/zero | tr '\\0' x | dd of=${thin.devicePath} bs=1M iflag=fullblock oflag=direct status=none`,
        );
        await thin.zero(512n, 200n * 1024n);
        assert.equal(await sh(`tr -d '\\0' <${thin.devicePath} | wc -c`), String(824 * 1024));
        await thin.makeFilesystem("/run/cut/fill", "ext4");
        await thin.finish({ content: "ext4" });
        const raw = await volumes.fill(scope, { id: "thickfill" });
        await raw.finish({ content: "block", writtenBytes: 4096n });
        await sh(
          `cmp -i 4096 -n 8188K ${raw.devicePath} /dev/zero; if cmp -sn 4096 ${raw.devicePath} /dev/zero; then false; fi`,
        );
        await assert.rejects(volumes.fill(scope, { id: "thickfill" }), { reason: "Complete" });
        assert.equal(await volumes.hold({ id: "thinfill" }, async ({ content }) => content), "ext4");
      });
      await isClean();
    });

    it("takes a snapshot away before its pool is full", async () => {
      const reason = await inGuest(async ({ scope, volumes, sh }) => {
        const fill = (name) => sh(`dd if=/dev/zero of=/dev/lent/${name} bs=1M count=32 oflag=direct status=none`);
        const cuts = [];
        // Three rounds of 32 MiB, and then a fourth that takes the pool of 128 MiB to 95%.
        for (let round = 0; round < 3; round++)
          cuts.push(...(await fill("thinfill").then(() => volumes.cut(scope, [{ id: "thinfill" }]))));
        const [used, total] = (await sh("dmsetup status lent-pool-tpool")).split(" ")[5].split("/").map(Number);
        await sh(
          `dd if=/dev/zero of=/dev/lent/thinfill bs=64K count=${Math.ceil(total * 0.96) - used} oflag=direct status=none`,
        );
        while (!cuts[0].signal.aborted) await scope.sleep(100);
        return cuts[0].signal.reason.reason;
      });
      assert.equal(reason, "PoolFull");
      await isClean();
    });

    it("fences a volume for one move, and tells when it is closed", () =>
      inGuest(async ({ scope, volumes, sh, assert }) => {
        const log = { id: "log" };
        await assert.rejects(volumes.whenClosed(log, scope.signal), /is not fenced/);
        await volumes.fence(log, "move-1");
        await assert.rejects(volumes.fence(log, "move-2"), /fenced already, by move-1/);
        await volumes.unfence(log, "move-2");
        const steps = [];
        const closed = volumes.whenClosed(log, scope.signal).then(() => steps.push("closed"));
        const { fence, isOpen } = await volumes.describe(log);
        steps.push(fence, isOpen);
        await sh("umount /run/log");
        await closed;
        await volumes.unfence(log, "move-1");
        assert.deepEqual([...steps, (await volumes.describe(log)).fence], ["move-1", true, "closed", undefined]);
      }));
  });

  describe("of thick volumes", () => {
    const kubelet = "/run/kubelet";
    const flags = [
      "--filesystem-interval",
      "off",
      "--works",
      "off",
      "--lvm-timeout",
      "4m",
      "--kubelet-directory",
      kubelet,
    ];
    let agent, volumes, snapshots, group, env, sum;
    const target = (id) => `${kubelet}/pods/a/${id}`;
    const { attach, stage, stats } = volumeCalls(
      () => relay.path,
      (id) => ({
        stagingTargetPath: `${kubelet}/staging/${id}`,
        targetPath: target(id),
        volumePath: target(id),
        volumeCapability: asFilesystem("ext4"),
        volumeContext: { [volumeAttributes.mayFormat]: "true" },
      }),
    );
    async function prepareBoot() {
      await sh(`mkdir -p ${kubelet}`);
      relay.attach(guest, `${kubelet}/plugins/${csiDriverName}/csi.sock`);
    }

    before(async () => {
      let groups;
      ({ groups, volumes, snapshots } = storageObjects(plane.client, patiently));
      // Until the next boot, no copy is finished.
      const refuse =
        'case "$*" in *deltag=nodeward.dev/incomplete=copy*content=*) [ -e /run/unfinished ] && exit 5 ;; esac';
      await mkdir(join(guest.sharedDir, "lvm"));
      await writeFile(join(guest.sharedDir, "lvm/lvm"), `#!/bin/sh\n${refuse}\nexec /usr/sbin/lvm "$@"\n`, {
        mode: 0o755,
      });
      env = { PATH: `${guest.sharedDir}/lvm:/usr/sbin:/usr/bin` };
      await sh("touch /run/unfinished");
      await prepareBoot();
      agent = await runGuestAgent(plane, hub, guest, { flags, env });
      group = uniqueName("group");
      const blockDeviceSelector = { matchLabels: { "status.blockdevice.storage.deckhouse.io/serial": "data" } };
      await groups.create(group, groupSpec(agent.node, "data", { blockDeviceSelector }));
      await volumes.create("ledger", thick(group, "ledger", "32Mi"));
      await volumes.phase("ledger", "Created");
    });

    it("hold what a mounted volume had at the cut, through later writes and a power cut", async () => {
      await attach("ledger");
      sum = await sh(`head -c 4M /dev/urandom | tee ${target("ledger")}/file | md5sum`);
      await snapshots.create("ledger-monday", { lvmLogicalVolumeName: "ledger" });
      const { metadata } = await snapshots
        .reason("ledger-monday", "CopyFailed")
        .then(() => snapshots.get("ledger-monday"));
      assert.ok(metadata.annotations[storageAnnotations.cutAt]);
      await sh(`head -c 4M /dev/urandom | dd of=${target("ledger")}/file conv=notrunc,fsync status=none`);
      // So that the rest must be copied again, from the cut that has come through the boot.
      await sh(`from=$(lvs --noheadings -o lv_tags data/ledger-monday | sed -n 's/.*copy:\\([0-9]*\\).*/\\1/p')
        dd if=/dev/zero of=/dev/data/ledger-monday bs=1M seek=$((from * 32 / 100 + 1)) oflag=direct status=none || true`);
      await volumes.patch("ledger", { spec: { size: "40Mi" } });
      await volumes.until("ledger", ({ reason }) => /until it has been copied/.test(reason));

      // As a backup has one. The agent would sweep it at once.
      await agent.kill();
      await sh("lvcreate -qs -L 4M -n cut_backup --monitor n --addtag nodeward.dev/temporary=true data/ledger");
      await guest.cutPower();
      await guest.boot({ udev: false });
      await prepareBoot();
      await agent.restart();
      const after = await snapshots.phase("ledger-monday", "Created");
      assert.deepEqual(after.metadata.annotations, metadata.annotations);
      assert.equal((await volumes.phase("ledger", "Created")).status.actualSize, "40Mi");
      assert.deepEqual(await leftovers("data"), []);
    });

    it("are restored into a larger volume, whose filesystem grows as it is staged", async () => {
      const source = { kind: "LVMLogicalVolumeSnapshot", name: "ledger-monday" };
      await volumes.create("restored", thick(group, "restored", "64Mi", { source }));
      await volumes.phase("restored", "Created");
      await attach("restored");
      assert.equal(await sh(`md5sum <${target("restored")}/file`), sum);
      assert.ok(Number((await stats("restored")).usage[0].total) > 48 * 2 ** 20);
    });

    it("give a clone of a mounted volume, which cannot be staged before it is whole", async () => {
      await sh("touch /run/unfinished");
      await volumes.create(
        "twin",
        thick(group, "twin", "64Mi", { source: { kind: "LVMLogicalVolume", name: "restored" } }),
      );
      await volumes.reason("twin", "CopyFailed");
      await refused(stage("twin"), "FAILED_PRECONDITION", /is incomplete/);
      await sh("rm /run/unfinished");
      await volumes.phase("twin", "Created");
      await attach("twin");
      assert.equal(await sh(`md5sum <${target("twin")}/file`), sum);
      assert.deepEqual(await leftovers("data"), []);
    });
  });
});
