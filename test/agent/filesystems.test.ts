import assert from "node:assert/strict";
import { mkdir, readFile, statfs, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { measure, measureHost, parseMountTable } from "../../agent/filesystems/measure.ts";
import { probeFilesystems } from "../../agent/filesystems/probe.ts";
import { findCondition } from "../../api/conditions.ts";
import { nodeAgents } from "../../api/resources.ts";
import { birthOf } from "../../cli/sandbox/daemon.ts";
import { scratchDirectory } from "../support/clean-up.ts";
import { sharedControlPlane } from "../support/control-plane.ts";
import { loggedScope, runAgent, runHub } from "../support/rig.ts";
import { scriptedAgent } from "../support/scripted-agent.ts";
import { skippingClock } from "../support/skipping-clock.ts";
import { statusCaller } from "../support/status-caller.ts";
import { eventually } from "../support/wait.ts";

const podMount = "/var/lib/kubelet/pods/0f8fad5b-d9cb-469f-a165-70867728950e/volumes/x";

/** A search path on which this script stands before df. */
async function withDf(script: string) {
  const bin = join(await scratchDirectory(), "bin");
  await mkdir(bin);
  await writeFile(join(bin, "df"), `#!/bin/sh\nPATH=\${PATH#*:}\n${script}\n`, { mode: 0o755 });
  return { bin, searchPath: `${bin}:${process.env.PATH}`, deadlineMs: 60_000 };
}

describe("mounted filesystems", () => {
  it("gives mounts with spaces their own names and sizes, and leaves out those of pods", () => {
    const table = ["tmpfs /mnt/my", "tmpfs /mnt/my\\040disk", "//nas/a\\040b /nas", "proc /proc", `tmpfs ${podMount}`];
    const mounts = parseMountTable(["rootfs /", "/dev/sda /", ...table].map((line) => `${line} fs rw 0 0\n`).join(""));
    const rows = ["/", "/mnt/my", "/mnt/my", podMount].map((mounted) => ({
      mounted,
      blocks: 9,
      used: 1,
      available: 7,
    }));
    const sizeByName = (path) => ({ bsize: 1n, blocks: BigInt(path.length), bfree: 1n, bavail: 1n });
    assert.deepEqual(
      measure(mounts, rows, sizeByName).map(({ source, mountPoint, sizeBytes }) => [source, mountPoint, sizeBytes]),
      [
        ["/dev/sda", "/", "9216"],
        ["tmpfs", "/mnt/my", "7"],
        ["tmpfs", "/mnt/my disk", "12"],
        ["//nas/a b", "/nas", "4"],
      ],
    );
  });

  it("in a container, gives the node's filesystems once each, by the node's names for them", () => {
    const own = ["overlay / overlay", "/dev/sdb /tmp ext4", "/dev/sdc /hostile ext4"];
    const node = ["/dev/sdb /host/srv/bound ext4", "/dev/sda /host ext4", "/dev/sdb /host/var ext4"];
    const unwanted = ["systemd-1 /host/boot autofs", `tmpfs /host${podMount} tmpfs`];
    const table = [...own, ...node, ...unwanted].map((line) => `${line} rw 0 0\n`).join("");
    const calls = {
      statfs: () => ({ bsize: 1n, blocks: 9n, bfree: 1n, bavail: 1n }),
      deviceOf: (path) => ({ "/host/": 1n, "/host/var": 2n, "/host/srv/bound": 2n })[path] ?? assert.fail(path),
    };
    assert.deepEqual(
      measureHost(table, "/host/", calls).map(({ source, mountPoint }) => `${source} ${mountPoint}`),
      ["/dev/sda /", "/dev/sdb /var"],
    );
    assert.throws(() => measureHost(table, "/node", calls), /nothing is mounted at \/node/);
  });

  describe("the probe", () => {
    const clock = skippingClock();
    let scope;
    before(() => {
      scope = loggedScope("probe", clock).scope;
    });
    after(() => scope.close());

    it("fails when df lists nothing, or only part", async () => {
      await assert.rejects(probeFilesystems(scope, await withDf("exit 1")), /df listed nothing/);
      const partial = await withDf('df "$@"; echo "df: /data: Stale file handle" >&2; exit 1');
      await assert.rejects(probeFilesystems(scope, partial), /\/data: Stale file handle/);
    });

    it("is not put off by a pod's broken mount", async () => {
      const options = await withDf(`df "$@"; echo "df: ${podMount}: Stale file handle" >&2; exit 1`);
      assert.ok((await probeFilesystems(scope, options)).some(({ mountPoint }) => mountPoint === "/"));
    });

    it("kills a hung df at the deadline", async () => {
      const options = await withDf('echo $$ > "$0.pid"; exec sleep 120');
      const probing = probeFilesystems(scope, options);
      const pid = await eventually(async () => Number(await readFile(join(options.bin, "df.pid"))) || assert.fail());
      clock.skip(options.deadlineMs);
      await assert.rejects(probing, /no answer within 1m/);
      await eventually(() => assert.equal(birthOf(pid), ""));
    });
  });

  describe("at the hub", () => {
    let plane, hub, caller, agent;
    const nodeAgent = () => plane.client.get(nodeAgents, { name: agent.node });
    const served = () => caller.call("GetAgent", { name: agent.node });
    const report = (filesystems) =>
      agent.call.write({
        items: [{ kind: "Filesystems", name: "mounted", filesystems }],
        completeKinds: ["Filesystems"],
      });
    const data = (sizeBytes, usedBytes) => ({
      mounted: [{ source: "tank", mountPoint: "/data", sizeBytes, usedBytes }],
    });
    const hasSize = (bytes) =>
      eventually(async () => assert.equal((await nodeAgent()).status.filesystems?.[0].sizeBytes, bytes));

    before(async () => {
      plane = await sharedControlPlane();
      hub = await runHub(plane);
      caller = await statusCaller(plane, hub);
    });
    afterEach(() => agent.stop());
    after(() => Promise.all([caller.stop(), hub.stop()]));

    it("shows a real agent's root filesystem in its NodeAgent, and its use in StatusService", async () => {
      agent = await runAgent(plane, hub, { filesystemIntervalMs: 60_000, searchPath: process.env.PATH });
      const { bsize, blocks } = await statfs("/");
      const root = await eventually(async () => (await nodeAgent()).status.filesystems[0]);
      assert.deepEqual([root.mountPoint, root.sizeBytes], ["/", bsize * blocks]);
      assert.ok(Number((await served()).filesystems[0].usedBytes) > 0);
      await agent.stop();
      await eventually(async () => assert.equal((await served()).filesystemsUnknown, "the agent is not connected"));
    });

    it("writes nothing when use changes or a size wobbles", async () => {
      agent = await scriptedAgent(plane, hub);
      report(data(1_000_000, 1));
      await hasSize(1_000_000);
      report(data(1_000_100, 2));
      // This one is written, by a pass that has seen the one before.
      agent.call.write({ completeKinds: ["Eviction"] });
      await eventually(async () => assert.ok((await nodeAgent()).status.evictionCounts));
      assert.equal((await served()).filesystems[0].usedBytes, "2");
      assert.deepEqual((await nodeAgent()).status.filesystems, [
        { source: "tank", mountPoint: "/data", sizeBytes: 1e6 },
      ]);
      report(data(2_000_000, 2));
      await hasSize(2_000_000);
    });

    it("says unknown, not none, when the probe fails", async () => {
      agent = await scriptedAgent(plane, hub);
      report(data(5, 1));
      await hasSize(5);
      report({ unknown: "df hung" });
      await hasSize(undefined);
      const { status, message } = findCondition((await nodeAgent()).status.conditions, "FilesystemsKnown");
      assert.deepEqual([status, message, (await served()).filesystemsUnknown], ["False", "df hung", "df hung"]);
    });
  });
});
