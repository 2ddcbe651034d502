import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdir, readdir, readFile, stat, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { isTrue } from "../../api/conditions.ts";
import { resourceOf } from "../../api/object.ts";
import { blockDevices, lvmVolumeGroups, nodeAgents } from "../../api/resources.ts";
import { birthOf, Daemon } from "../../cli/sandbox/daemon.ts";
import { loopDevicesUnder } from "../../cli/sandbox/loop-devices.ts";
import { whyNoLoopGroups } from "../../cli/sandbox/loop-group.ts";
import { run } from "../../cli/sandbox/run.ts";
import { namespaces } from "../../kube/built-in.ts";
import { nodes } from "../../kube/nodes.ts";
import { scratchDirectory } from "../support/clean-up.ts";
import { testPrograms } from "../support/control-plane.ts";
import { startLoopGroup } from "../support/loop-group.ts";
import { needsRoot } from "../support/needs-root.ts";
import { builtCommand, nodeward, sandboxDirectory, type TestSandbox, upSandbox } from "../support/sandbox.ts";
import { eventually } from "../support/wait.ts";

const pidIn = async (pidFile: string) => Number(await readFile(pidFile, "utf8"));
const isAlive = (pid: number) => birthOf(pid) !== "";
const livePids = (dir: string) => Daemon.allIn(dir).flatMap(({ pid }) => pid ?? []);

async function assertRefused(args: string[], message: RegExp, env = {}) {
  const { code, stderr } = await nodeward(["sandbox", ...args], env);
  assert.match(stderr, message);
  assert.doesNotMatch(stderr, /^\s+at /m);
  assert.notEqual(code, 0);
}

describe("nodeward sandbox", () => {
  before(testPrograms);

  describe("while it runs", () => {
    let sandbox: TestSandbox;
    const isConnected = async (name: string) =>
      isTrue((await sandbox.client.get(nodeAgents, { name })).status.conditions, "Connected");

    before(async () => {
      const stranger = whyNoLoopGroups(process.env) ? undefined : await startLoopGroup("stranger");
      sandbox = await upSandbox(["--nodes", "2"], { env: { NODEWARD_EXTRA_DEVICES: stranger?.devices[0] } });
    });
    after(() => sandbox?.command("down"));

    it("has its agents connected, its Nodes Ready and their work namespaces when up returns", async () => {
      assert.deepEqual(
        sandbox.nodes.map(({ name }) => name),
        ["node-1", "node-2"],
      );
      for (const { name, workNamespace } of sandbox.nodes) {
        assert.ok(await isConnected(name));
        const node = await sandbox.client.get(nodes, { name });
        assert.ok(isTrue(node.status.conditions, "Ready"));
        assert.equal(node.spec.taints, undefined);
        assert.ok(await sandbox.client.get(namespaces, { name: workNamespace }));
      }
    });

    it("keeps sandbox.json private, with an admin token good for the API server and StatusService", async () => {
      const { dir, server, caFile, token, hub } = sandbox;
      assert.equal((await stat(join(dir, "sandbox.json"))).mode & 0o777, 0o600);
      const { kubectl, grpcurl } = await testPrograms();
      const access = [`--server=${server}`, `--certificate-authority=${caFile}`, `--token=${token}`];
      const alone = ["--kubeconfig=/dev/null", `--cache-dir=${await scratchDirectory()}`];
      assert.equal(await run(kubectl, [...alone, ...access, "auth", "can-i", "*", "*"]), "yes\n");
      const call = [hub.address, "nodeward.v1.StatusService/ListAgents"];
      const answer = await run(grpcurl, ["-cacert", hub.caFile, "-H", `authorization: Bearer ${token}`, ...call]);
      assert.match(answer, /"node-1".*"node-2"/s);
    });

    describe("as root", () => {
      needsRoot();

      it("gives each node a Ready volume group of at least 8 GiB, and no sight of another", async () => {
        for (const { volumeGroup, vgName, lvmSystemDir } of sandbox.nodes) {
          assert.equal((await sandbox.client.get(lvmVolumeGroups, { name: volumeGroup })).status.phase, "Ready");
          const args = ["vgs", "--reportformat=json", "--units=b", "--nosuffix", "-o", "vg_name,vg_free"];
          const { report } = JSON.parse(
            await run("lvm", args, { env: { ...process.env, LVM_SYSTEM_DIR: lvmSystemDir } }),
          );
          assert.deepEqual(
            report[0].vg.map((group) => [group.vg_name, Number(group.vg_free) >= 8 * 2 ** 30]),
            [[vgName, true]],
          );
        }
      });

      it("shows each agent its own loop device alone, whatever the environment says", async () => {
        const seen = async () =>
          (await sandbox.client.list(blockDevices)).items.map(({ status }) => `${status.nodeName} ${status.path}`);
        const own = sandbox.nodes.map(
          async ({ name }) => `${name} ${(await loopDevicesUnder(join(sandbox.dir, "nodes", name))).join()}`,
        );
        await eventually(async () => assert.deepEqual((await seen()).sort(), await Promise.all(own)));
      });
    });

    it("finishes a pod's deletion, and makes a Node Ready again", async () => {
      const { client } = sandbox;
      const pods = resourceOf({ apiVersion: "v1", kind: "Pod" });
      const spec = { nodeName: "node-2", containers: [{ name: "main", image: "none" }] };
      const { metadata } = await client.create(pods, { metadata: { name: "pod", namespace: "default" }, spec });
      await client.delete(pods, metadata, { gracePeriodSeconds: 3600 });
      await eventually(async () => assert.equal(await client.get(pods, metadata), undefined));

      await client.patch(nodes, { name: "node-2" }, { status: { conditions: null } }, { subresource: "status" });
      await eventually(async () =>
        assert.ok(isTrue((await client.get(nodes, { name: "node-2" })).status.conditions, "Ready")),
      );
    });

    it("stops and starts one agent, and takes a repeated stop or start calmly", async () => {
      const { pidFile } = sandbox.nodes[1];
      const pid = await pidIn(pidFile);
      await sandbox.command("stop", "node-2");
      assert.ok(!isAlive(pid));
      await eventually(async () => assert.ok(!(await isConnected("node-2"))));
      assert.ok(await isConnected("node-1"));
      assert.match(await sandbox.command("stop", "node-2"), /was not running/);

      await sandbox.command("start", "node-2");
      assert.ok(await isConnected("node-2"));
      const restarted = await pidIn(pidFile);
      assert.match(await sandbox.command("start", "node-2"), /already running/);
      assert.equal(await pidIn(pidFile), restarted);
    });

    it("refuses an unknown name and a second up, and harms nothing", async () => {
      const before = livePids(sandbox.dir);
      await assertRefused(["stop", "etcd", "--dir", sandbox.dir], /no "etcd": it has hub, node-1, node-2/);
      await assertRefused(["up"], /already running/, { NODEWARD_DIR: sandbox.dir });
      assert.deepEqual(livePids(sandbox.dir), before);
    });

    // Nested, because mocha runs a suite's own tests before its nested suites, and this one must come last.
    describe("down", () => {
      it("leaves no process, loop device or file, though some processes had crashed", async () => {
        const pids = livePids(sandbox.dir);
        assert.ok(pids.includes(await pidIn(sandbox.hub.pidFile)));
        for (const name of ["kube-apiserver", "node-1"]) process.kill(new Daemon(sandbox.dir, name).pid, "SIGKILL");
        await sandbox.command("down");
        assert.deepEqual(pids.filter(isAlive), []);
        assert.deepEqual(await loopDevicesUnder(sandbox.dir), []);
        assert.ok(!existsSync(sandbox.dir));
      });
    });
  });

  describe("when up is cut short", () => {
    async function cutUp(signal: NodeJS.Signals) {
      const dir = await sandboxDirectory();
      const up = spawn(process.execPath, [await builtCommand(), "sandbox", "up", "--dir", dir], { stdio: "ignore" });
      await eventually(() => assert.equal(livePids(dir).length, 2));
      const pids = livePids(dir);
      up.kill(signal);
      await once(up, "exit");
      return { dir, pids };
    }

    it("removes everything at Ctrl-C", async () => {
      const { dir, pids } = await cutUp("SIGINT");
      assert.deepEqual(pids.filter(isAlive), []);
      assert.ok(!existsSync(dir));
    });

    it("is cleared by down after a kill, which keeps a file that the user put there", async () => {
      const { dir, pids } = await cutUp("SIGKILL");
      await writeFile(join(dir, "notes.txt"), "mine");
      assert.equal((await nodeward(["sandbox", "down", "--dir", dir])).code, 0);
      assert.deepEqual(pids.filter(isAlive), []);
      assert.deepEqual((await readdir(dir)).sort(), [".nodeward-sandbox", "notes.txt"]);
    });

    it("quotes the program that failed, and leaves only its files", async () => {
      const [dir, assets] = [await sandboxDirectory(), await scratchDirectory()];
      const { etcd: _, ...working } = await testPrograms();
      for (const [name, path] of Object.entries(working)) await symlink(path, join(assets, name));
      await writeFile(join(assets, "etcd"), "#!/bin/sh\necho disk is full; exit 1\n", { mode: 0o755 });
      await assertRefused(["up", "--dir", dir], /etcd has ended.*disk is full/s, { KUBEBUILDER_ASSETS: assets });
      assert.deepEqual(livePids(dir), []);
      assert.ok(existsSync(join(dir, "logs", "etcd.log")));
    });
  });

  describe("given bad input", () => {
    it("leaves alone a directory that holds something else", async () => {
      const dir = await scratchDirectory();
      await mkdir(join(dir, "logs"));
      for (const command of ["up", "down"]) await assertRefused([command, "--dir", dir], /is not a sandbox/);
      assert.deepEqual(await readdir(dir), ["logs"]);
    });

    it("names the bad flag or variable, and makes nothing", async () => {
      const dir = await sandboxDirectory();
      await Promise.all([
        assertRefused(["up", "--dir", dir, "--nodes", "0"], /--nodes.*from 1 to/),
        assertRefused(["up", "--dir", dir], /NODEWARD_NODES.*from 1 to/, { NODEWARD_NODES: "2.5" }),
        assertRefused(["up", "--dir", dir, "--eviction-grace-period", "5"], /--eviction-grace-period.*not a duration/),
        assertRefused(["start", "hub", "--dir", dir], /there is no sandbox/),
      ]);
      assert.ok(!existsSync(dir));
    });
  });
});
