import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants, open, readFile, stat, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { startCsi } from "../../../agent/csi/csi.ts";
import { deviceNumberOf, readMountInfo } from "../../../agent/mount-info.ts";
import { Programs } from "../../../agent/programs.ts";
import { volumeAttributes } from "../../../api/csi-names.ts";
import { attachLoopFile, makeNextDeviceNode, releaseLoopDevices } from "../../../cli/sandbox/loop-devices.ts";
import { run } from "../../../cli/sandbox/run.ts";
import { atEnd, scratchDirectory } from "../../support/clean-up.ts";
import { asDevice, asFilesystem, refused, volumeCalls } from "../../support/csi-client.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { loggedScope } from "../../support/rig.ts";

const mebibyte = 2 ** 20;
const asFiles = asFilesystem("", ["noatime", "nosuid"]);

// Real mounts, with loop devices for volumes. What needs device-mapper is in test/node/csi.test.ts.
describe("the CSI driver's mounts", () => {
  needsRoot();
  let kubelet, disks, scope, cleanUp;
  const devices: Record<string, string> = {};
  const contents: Record<string, string> = {};
  const checks: Record<string, string> = {};
  const fences: Record<string, string> = {};

  const sh = async (script) => (await run("bash", ["-euo", "pipefail", "-c", script])).trim();
  // Agents of other tests leave mounts under this path out of their reports.
  const target = (id, pod = "a") => join(kubelet, "plugins/kubernetes.io", pod, id);
  const staging = (id) => target(id, "staging");
  const { stage, publish, unpublish, unstage, expand, stats, attach, detach } = volumeCalls(
    () => join(kubelet, "plugins/csi.nodeward.dev/csi.sock"),
    (id) => ({
      stagingTargetPath: staging(id),
      targetPath: target(id),
      volumePath: target(id),
      volumeCapability: id === "raw" ? asDevice : asFiles,
      volumeContext: { [volumeAttributes.mayFormat]: "true" },
    }),
  );
  const mountPoints = async () =>
    (await readMountInfo()).map(({ mountPoint }) => mountPoint).filter((path) => path.startsWith(`${kubelet}/`));
  const loopsOn = async (device) =>
    (await run("losetup", ["--noheadings", "--output=NAME", "--associated", device])).match(/\S+/g) ?? [];
  const reader = (pod = "reader") => ({ targetPath: target("raw", pod), readonly: true });
  const mebibytesAt = async (path) => Number(await run("blockdev", ["--getsize64", path])) / mebibyte;

  async function hold({ id }, task) {
    // For the loop device that a reader gets.
    if (id === "raw") await makeNextDeviceNode();
    return task({
      devicePath: devices[id],
      deviceNumber: deviceNumberOf((await stat(devices[id], { bigint: true })).rdev),
      sizeBytes: (await stat(join(disks, id), { bigint: true })).size,
      content: contents[id],
      check: checks[id],
      fence: fences[id],
      recordCheck: async (check) => Object.assign(checks, { [id]: check }),
      record: async (content) => Object.assign(contents, { [id]: content }),
    });
  }
  async function start() {
    scope = loggedScope("csi").scope;
    await startCsi(scope, kubelet, {
      nodeName: "node-1",
      volumes: { hold, troubleOf: () => undefined, isFenced: (id) => id in fences, idOfDevice: async () => undefined },
      newRunner: (timeoutMs) => new Programs(scope, process.env, timeoutMs),
    });
  }
  async function growRaw(mebibytes) {
    await truncate(join(disks, "raw"), mebibytes * mebibyte);
    await run("losetup", ["--set-capacity", devices.raw]);
  }

  before(async () => {
    [kubelet, disks] = [await scratchDirectory(), await scratchDirectory()];
    await run("mount", ["--types=tmpfs", "--make-shared", "tmpfs", kubelet]);
    cleanUp = atEnd(async () => {
      await scope?.close();
      await run("umount", ["--recursive", kubelet]);
      for (const device of Object.values(devices))
        for (const loop of await loopsOn(device)) await run("losetup", ["--detach", loop]);
      await releaseLoopDevices(disks);
    });
    for (const id of ["files", "raw", "other"]) devices[id] = await attachLoopFile(join(disks, id), 8 * mebibyte);
    await start();
  });
  after(() => cleanUp?.());

  for (const id of ["files", "raw"]) {
    it(`of fenced ${id} end with the last pod, and come back when the fence is lifted`, async () => {
      const next = { targetPath: target(id, "next") };
      await attach(id);
      fences[id] = "move-1";
      // As a kubelet that has restarted asks.
      await attach(id);
      await refused(publish(id, next), "FAILED_PRECONDITION", /fenced by the move or restore with the UID move-1/);
      assert.equal((await mountPoints()).length, 2);
      await unpublish(id);
      assert.deepEqual(await mountPoints(), []);
      await refused(stage(id), "FAILED_PRECONDITION", /is fenced/);

      delete fences[id];
      await publish(id, next);
      assert.equal((await mountPoints()).length, 2);
      await unpublish(id, next);
      fences[id] = "move-2";
      await refused(publish(id, next), "FAILED_PRECONDITION", /is fenced/);
      assert.deepEqual(await mountPoints(), []);

      delete fences[id];
      await unstage(id);
      await refused(publish(id), "FAILED_PRECONDITION", /is not staged/);
    });
  }

  it("are made once, also by a driver that was started after them", async () => {
    await refused(publish("files"), "FAILED_PRECONDITION", /is not staged/);
    await attach("files");
    await writeFile(join(target("files"), "file"), "precious");
    await scope.close();
    await start();
    await attach("files");
    assert.deepEqual(await mountPoints(), [staging("files"), target("files")]);
    assert.equal(await readFile(join(target("files"), "file"), "utf8"), "precious");
  });

  it("never show a pod what a cut-off lvcreate left of a former volume", async () => {
    const device = devices.other;
    await run("mkfs.ext4", ["-q", "-L", "former", device]);
    await refused(stage("other"), "FAILED_PRECONDITION", /was made empty but holds ext4/);
    assert.equal(await sh(`blkid -p -s LABEL -o value ${device}`), "former");
    // As the manual advises.
    await sh(`wipefs --all ${device} && blkdiscard -z -l 4096 ${device}`);
    await stage("other");
    await unstage("other");
    assert.deepEqual([contents.other, await sh(`blkid -p -s LABEL -o value ${device}`)], ["ext4", ""]);
  });

  it("name a wrong type and a misspelt option", async () => {
    const using = (...given) => stage("other", { volumeCapability: asFilesystem(...given) });
    await refused(using("xfs"), "FAILED_PRECONDITION", /holds ext4, not xfs/);
    await refused(using("", ["comit=7"]), "INTERNAL", /cannot be mounted as ext4 with the options comit: /);
  });

  it("are of an ext4 whose errors were repaired if that is safe, and else wait for a person", async () => {
    const debugfs = (...requests) =>
      sh(`printf '%s\\n' ${requests.map((each) => `'${each}'`).join(" ")} | debugfs -w -f - ${devices.other}`);
    const state = () => sh(`dumpe2fs -h ${devices.other} | sed -n 's/^Filesystem state: *//p'`);
    await stage("other");
    await sh(`mkdir ${staging("other")}/kept; echo precious > ${staging("other")}/kept/file`);
    await unstage("other");
    await debugfs("set_inode_field kept/file links_count 5", "ssv state 3");
    await stage("other");
    assert.equal(await sh(`stat -c %h ${staging("other")}/kept/file`), "1");
    await unstage("other");
    assert.deepEqual([await state(), checks.other], ["clean", undefined]);

    await debugfs("unlink kept", "ssv state 3");
    await refused(stage("other"), "FAILED_PRECONDITION", /run on the node: e2fsck -f \/dev\/loop/);
    assert.deepEqual([await state(), checks.other], ["clean with errors", "failed"]);
    await stage("other", { volumeCapability: asFilesystem("", ["ro"]) });
    await unstage("other");
    await sh(`e2fsck -f -y ${devices.other} || [ $? = 1 ]`);
    await stage("other");
    assert.deepEqual([await sh(`cat ${staging("other")}/lost+found/*/file`), checks.other], ["precious", undefined]);
    await unstage("other");
  });

  it("wait for a person where the superblock is damaged or gone, but not where the device is only busy", async () => {
    const device = devices.other;
    const superblock = `bs=1K count=1 conv=notrunc,fsync status=none`;
    const holder = await open(device, constants.O_RDONLY | constants.O_EXCL);
    await refused(stage("other"), "INTERNAL", /something else on the node is using/).finally(() => holder.close());
    assert.equal(checks.other, undefined);

    await sh(`dd if=${device} of=${disks}/superblock skip=1 ${superblock}`);
    const damages = [
      [
        `printf damage | dd of=${device} bs=1 seek=1144 conv=fsync status=none`,
        /run on the node: e2fsck|has held ext4/,
      ],
      [`dd if=/dev/zero of=${device} seek=1 ${superblock}`, /has held ext4, which may be damaged/],
    ];
    for (const [script, message] of damages) {
      await sh(script);
      await refused(stage("other"), "FAILED_PRECONDITION", message);
      assert.equal(checks.other, "failed");
      await sh(`dd if=${disks}/superblock of=${device} seek=1 ${superblock}`);
      await stage("other");
      await unstage("other");
      assert.equal(checks.other, undefined);
    }
  });

  it("stay as they are when a request contradicts them", async () => {
    await refused(stage("files", { volumeCapability: asDevice }), "ALREADY_EXISTS", /already staged as ext4/);
    await refused(stage("other", { stagingTargetPath: staging("files") }), "ALREADY_EXISTS", /holds another volume/);
    await refused(publish("files", { readonly: true }), "ALREADY_EXISTS", /already published/);
    await refused(expand("other", { volumePath: target("files") }), "NOT_FOUND", /is not at/);
    const capacityRange = { requiredBytes: 9 * mebibyte };
    await refused(expand("files", { capacityRange }), "OUT_OF_RANGE", /must grow first/);
    for (const mode of ["SINGLE_NODE_SINGLE_WRITER", "SINGLE_NODE_WRITER", "SINGLE_NODE_READER_ONLY"]) {
      const second = { targetPath: target("files", "b"), volumeCapability: asFilesystem("", [], mode) };
      await refused(publish("files", second), "FAILED_PRECONDITION", /is for one pod/);
    }
    assert.deepEqual(await mountPoints(), [staging("files"), target("files")]);
  });

  it("serve two pods at once, one read-only, also as another mount namespace sees it", async () => {
    const [reading, writing] = [target("files", "reader"), target("files", "writer")];
    // A mount spreads to the other namespace as it does from the agent's container to the node.
    const script = `echo ready; read -r _; touch ${writing}/new ${reading}/refused; cat ${reading}/file`;
    const node = spawn("unshare", ["--mount", "--propagation=slave", "sh", "-c", `(${script}) 2>&1`], {
      env: { ...process.env, LC_ALL: "C" },
    });
    let output = "";
    node.stdout.on("data", (chunk) => (output += chunk));
    const closed = once(node, "close");
    await Promise.race([once(node.stdout, "data"), closed]);
    await Promise.all([
      publish("files", { targetPath: reading, readonly: true }),
      publish("files", { targetPath: writing }),
    ]).finally(() => node.stdin.end());
    await closed;
    assert.match(output, /^ready\ntouch: [^\n]*refused.: Read-only file system\nprecious$/);
    await Promise.all([reading, writing].map((targetPath) => unpublish("files", { targetPath })));
    assert.equal(await sh(`find ${kubelet}/plugins/{kubernetes.io/{reader,writer},csi*} -mindepth 1 ! -type s`), "");
  });

  it("keep the group that the kubelet gives a volume for a pod's fsGroup", async () => {
    await sh(`chgrp 2000 ${target("files")}; chmod g+rwxs ${target("files")}`);
    await detach("files");
    await detach("files");
    assert.deepEqual(await mountPoints(), []);
    await attach("files");
    const asPod = "setpriv --reuid 1000 --regid 1000 --groups 2000";
    assert.equal(await sh(`cd ${target("files")}; ${asPod} touch own; stat -c %u:%g own`), "1000:2000");
  });

  it("have the figures that df gives", async () => {
    await run("sync", ["--file-system", target("files")]);
    const { usage, volumeCondition } = await stats("files");
    const figures = usage.flatMap(({ total, used, available }) => [total, used, available]);
    const df = await sh(`df -B1 --output=size,used,avail,itotal,iused,iavail ${target("files")} | tail -1`);
    assert.deepEqual([usage.map(({ unit }) => unit), figures], [["BYTES", "INODES"], df.split(/ +/)]);
    assert.equal(volumeCondition.abnormal, false, volumeCondition.message);
  });

  it("give a raw device to a reader, who cannot write to it", async () => {
    await attach("raw");
    await attach("raw");
    await sh(`echo precious | dd of=${target("raw")} conv=fsync status=none`);
    await publish("raw", reader());
    await publish("raw", reader());
    await refused(publish("raw", { ...reader(), readonly: false }), "ALREADY_EXISTS", /published read-only/);
    await assert.rejects(sh(`echo x | LC_ALL=C dd of=${reader().targetPath}`), /not permitted|Read-only/);
    assert.equal(await sh(`head -c 8 ${reader().targetPath}`), "precious");

    await unpublish("raw");
    const alone = { volumeCapability: { block: {}, accessMode: { mode: "SINGLE_NODE_SINGLE_WRITER" } } };
    await refused(publish("raw", alone), "FAILED_PRECONDITION", /is for one pod/);
  });

  it("show the next reader a raw device's new size, though the kubelet did not say that it grew", async () => {
    await unpublish("raw", reader());
    await growRaw(12);
    await publish("raw", reader());
    assert.deepEqual([await mebibytesAt(reader().targetPath), (await loopsOn(devices.raw)).length], [12, 1]);
    await unpublish("raw", reader());
  });

  it("do not hand out a read-only device that goes when its last user closes it", async () => {
    const [lingering] = await loopsOn(devices.raw);
    const user = await open(lingering);
    try {
      await unstage("raw");
      await stage("raw");
      await publish("raw", reader());
    } finally {
      await user.close();
    }
    assert.equal(await sh(`head -c 8 ${reader().targetPath}`), "precious");
  });
});
