import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { isTrue } from "../../api/conditions.ts";
import { appliedManifestWorks, blockDevices } from "../../api/resources.ts";
import { resticVersion } from "../../cli/sandbox/programs.ts";
import { nodeward } from "../support/sandbox.ts";
import { recordStates, thick } from "../support/storage-rig.ts";
import { workHandle } from "../support/works.ts";
import { checkout } from "./support/guest.ts";
import { appNamespace, named, sharedInstallation } from "./support/installation.ts";
import { nodeNames, vgName } from "./support/kubernetes-node.ts";
import { pod, workObject } from "./support/workloads.ts";

const [nodeName] = nodeNames;

/** The programs that the agent's source runs by name. */
function programsCalled() {
  const sources = readdirSync(join(checkout, "agent"), { recursive: true, encoding: "utf8" })
    .filter((file) => file.endsWith(".ts"))
    .map((file) => readFileSync(join(checkout, "agent", file), "utf8"));
  return [...new Set(sources.join("").match(/(?<=\.run\(\s*")[\w.-]+(?=")/g))];
}

// These share one boot, and run in order: the node has no free disk while the works' tests run.
describe("the chart on a real kubelet", function () {
  this.bail(true);
  let lab, node, work;
  const resident = pod("resident", { script: "echo running on $(uname -r)", spec: { nodeName } });
  const workNamed = (name) => workHandle(lab.plane, nodeName, name);
  const runsOnNode = async (text) => (await node.guest.run("cat /proc/[0-9]*/cmdline 2>&1 || :")).includes(text);

  /** Evaluates an expression with the image's own Node.js, in the program's running pod. */
  async function inPodOf(program, expression) {
    const running = (await lab.podsOf(program)).find(({ spec }) => spec.nodeName === nodeName);
    const failure = "const failure = (path) => { try { fs.writeFileSync(path, '') } catch ({ code }) { return code } }";
    return JSON.parse(await lab.exec(running, "node", "-p", `${failure}; JSON.stringify(${expression})`));
  }

  before(async function () {
    lab = await sharedInstallation(this, "pod");
    node = lab.node(nodeName);
  });

  it("runs the hub on Node.js 24 with no other program but restic, as non-root on a read-only filesystem", async () => {
    const seen = await inPodOf(
      "hub",
      `{
        version: process.versions.node.split(".")[0],
        programs: ["/usr/bin", "/usr/sbin", "/usr/local/bin"].flatMap((dir) => fs.readdirSync(dir)),
        hub: fs.readFileSync("/proc/1/status", "utf8").match(/^(Uid|CapEff|NoNewPrivs):\\s*\\w+/gm),
        write: failure("/tmp/file"),
        temporary: !failure(path.join(os.tmpdir(), "file")),
        restic: String(child_process.execFileSync("restic", ["version"])).split(" ")[1],
      }`,
    );
    const hub = ["Uid:\t65532", "CapEff:\t0000000000000000", "NoNewPrivs:\t1"];
    assert.deepEqual(seen, {
      version: "24",
      programs: ["node", "restic"],
      hub,
      write: "EROFS",
      temporary: true,
      restic: resticVersion,
    });
  });

  it("gives the agent each program that it calls, and no shell or writable root, in its image or on the node", async () => {
    const { version, programs, shells, write } = await inPodOf(
      "agent",
      `{
        version: process.versions.node.split(".")[0],
        programs: process.env.PATH.split(":").flatMap((dir) => fs.readdirSync(dir)),
        shells: ["/bin", "/host/bin"].flatMap((dir) => fs.readdirSync(dir)).filter((name) => /^(ba|da)?sh$/.test(name)),
        write: [failure("/file"), failure("/host/etc/file")],
      }`,
    );
    assert.deepEqual({ version, shells, write }, { version: "24", shells: [], write: ["EROFS", "EROFS"] });
    assert.ok(programsCalled().includes("lvm"));
    assert.deepEqual(
      programsCalled().filter((name) => !programs.includes(name)),
      [],
    );
    assert.match((await node.guest.exec(["touch", "/etc/file"])).stderr, /Read-only file system/);
  });

  it("answers the command line, which has only a kubeconfig, through the kubelet", async () => {
    await lab.patiently(async () => {
      const { code, stdout, stderr } = await nodeward(["status"], { KUBECONFIG: lab.plane.kubeconfig });
      assert.equal(code, 0, stderr);
      assert.match(stdout, new RegExp(`^${nodeName} `, "m"));
    });
  });

  it("serves a work on a node with no free disk, and its pod really runs", async () => {
    for (const disk of node.blankDisks) await disk.pull();
    await lab.patiently(async () => {
      const labelSelector = `kubernetes.io/hostname=${nodeName}`;
      const { items } = await lab.plane.client.list(blockDevices, { labelSelector });
      assert.deepEqual(items.map(({ status }) => `${status.path} ${status.consumable}`).sort(), [
        "/dev/vda false",
        "/dev/vdb false",
      ]);
    });
    const feedback = {
      resourceIdentifier: { group: "", resource: "pods", namespace: appNamespace, name: "resident" },
      feedbackRules: [{ type: "JSONPaths", jsonPaths: [{ name: "phase", path: ".status.phase" }] }],
    };
    work = await workNamed("resident").create([resident], { manifestConfigs: [feedback] });
    await lab.until(
      workObject(work),
      ({ resourceStatus }) => resourceStatus.manifests[0].statusFeedback.values[0].fieldValue.string === "Running",
    );
    const kernel = await node.guest.run(["uname", "-r"]);
    await lab.patiently(async () =>
      assert.equal(await lab.kubectl("logs", `--namespace=${appNamespace}`, "resident"), `running on ${kernel}`),
    );
  });

  it("evicts a work that has gone missing, which ends its process", async () => {
    const lodger = pod("lodger", { script: ": the-lodger", spec: { nodeName } });
    const annotations = { "nodeward.dev/eviction-grace-period": "10s" };
    const missing = await workNamed("lodger").create([lodger], {}, { annotations });
    await lab.until(workObject(missing), ({ conditions }) => isTrue(conditions, "Applied"));
    await lab.ready(lodger);
    assert.ok(await runsOnNode("the-lodger"));

    const [{ metadata }, records] = [
      await missing.record(),
      await recordStates(lab.plane.client, appliedManifestWorks),
    ];
    await missing.vanish();
    await lab.patiently(() => assert.ok(records.of(metadata.uid).some(({ status }) => status.evictionStartTime)));
    await records.stop();
    await lab.gone(lodger);
    await lab.patiently(async () => assert.equal(await missing.record(), undefined));
    assert.ok(!(await runsOnNode("the-lodger")));
    assert.ok(await runsOnNode("running on"));
  });

  it("ends the pod of a work that is deleted", async () => {
    await work.delete();
    await lab.gone(workObject(work));
    assert.equal(await lab.get(resident), undefined);
    assert.ok(!(await runsOnNode("running on")));
  });

  describe("with a disk", () => {
    const volume = (name, more = {}) => ({
      ...named("storage.deckhouse.io/v1alpha1", "LVMLogicalVolume", name),
      spec: thick(node.volumeGroup, name, "16Mi", more),
    });
    const created = (object) => lab.until(object, ({ phase }) => phase === "Created");

    before(async () => {
      for (const disk of node.blankDisks) await disk.plug();
    });

    it("makes a thin volume that the node's own LVM and udev know, and removes it", async () => {
      const thin = volume("thin", { type: "Thin", thin: { poolName: "pool" } });
      await lab.create(thin);
      await created(thin);
      const { lv_size, lv_attr } = (await node.volumes()).thin;
      assert.deepEqual([Number(lv_size), lv_attr], [16 * 2 ** 20, "Vwi-a-tz--"]);
      const links = await node.guest.run(["udevadm", "info", "--query=symlink", `/dev/${vgName}/thin`]);
      assert.ok(links.split(" ").includes(`${vgName}/thin`), links);

      await lab.remove(thin);
      await lab.gone(thin);
      assert.doesNotMatch(await node.guest.run(["ls", "-R", "/dev/mapper"]), /-thin/);
    });

    it("waits for the lock that the node's own LVM holds, and leaves the node's volume alone", async () => {
      // The node's /etc/lvm is read-only.
      const noBackup = "--autobackup=n";
      await node.guest.run(["lvcreate", noBackup, "--size=8m", "--name=theirs", vgName]);
      // It holds the group's lock for as long as its question goes unanswered.
      const asking = node.guest.start(["sh", "-c", `sleep infinity | lvremove ${noBackup} ${vgName}/theirs`]);
      await lab.patiently(() => assert.match(asking.log(), /Do you really want/));
      const ours = volume("ours");
      await lab.create(ours);
      const [, inode] = /^\s*(\d+)/.exec(await node.guest.run(["ls", "-i", `/run/lock/lvm/V_${vgName}`]));
      // A waiter is listed with an arrow. It is the agent's if it runs in a pod.
      const waiters = `awk '$2 == "->" && $7 ~ /:${inode}$/ { print "/proc/" $6 "/cgroup" }' /proc/locks | xargs -r cat`;
      await lab.patiently(async () => assert.match(await node.guest.run(waiters), /k8s\.io|kubepods/));
      assert.notEqual((await lab.get(ours)).status?.phase, "Created");

      await asking.kill();
      await created(ours);
      await lab.remove(ours);
      await lab.gone(ours);
      assert.deepEqual(Object.keys(await node.volumes()), ["pool", "theirs"]);
      await node.guest.run(["lvremove", noBackup, "--yes", `${vgName}/theirs`]);
    });
  });
});
