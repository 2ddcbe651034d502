import assert from "node:assert/strict";
import { parseArgs } from "node:util";
import { parse } from "yaml";
import { csiDriverName } from "../../../api/csi-names.ts";
import { isDeleting, resourceOf } from "../../../api/object.ts";
import { silentScope } from "../../../cli/client.ts";
import { resolveConnection } from "../../../cli/connection.ts";
import { migrate as runMigrate } from "../../../cli/migrate/migrate.ts";
import { nodes } from "../../../kube/nodes.ts";
import { claims, persistentVolumes, storageClasses } from "../../../kube/volume-kinds.ts";
import { daemonSets, disruptionBudgets, pods } from "../../../kube/workload-kinds.ts";
import { claimsRig, removeNodes } from "../../hub/claims/rig.ts";
import { startApiProxy } from "../../support/api-proxy.ts";
import { startControlPlane, systemNamespace } from "../../support/control-plane.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { runHub } from "../../support/rig.ts";
import { nodeward } from "../../support/sandbox.ts";
import { startStorageNode } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";
import { deckhouse, follow, installCrd, openEbs, runDriver, topoLvm } from "./other-drivers.ts";

const statefulSets = resourceOf({ apiVersion: "apps/v1", kind: "StatefulSet" });
const vgName = "theirs";
/** Until the agent has seen what was made by hand. */
const untilScanned = { timeoutMs: 120_000, pauseMs: 500 };

/** The command, in this process. */
async function migrateHere(flags, from: string, args: string[]) {
  const { values, positionals } = parseArgs({ args, strict: false });
  const options = { ...values, from, dryRun: values["dry-run"], evict: true, timeout: 60_000 };
  let stdout = "";
  const terminal = { print: (text) => (stdout += `${text}\n`), interruption: () => new AbortController().signal };
  try {
    const isWhole = await runMigrate(await resolveConnection(flags, {}), positionals, options, terminal);
    return { code: isWhole ? 0 : 2, stdout, stderr: "" };
  } catch (error) {
    return { code: 1, stdout, stderr: error.message };
  }
}

// The tests build on one another.
describe("nodeward migrate", function () {
  this.bail(true);
  needsRoot();
  const scope = silentScope();
  /** By a pod's UID, the driver through which it mounted each claim. */
  const mounted = new Map();
  const destroyed = [];
  const uninstall = new Map();
  let plane, client, hub, rig, node, nodeName, namespace, proxy, adminToken;

  /** Starting the command costs more than most runs do, so that is done only with `input`, and once for each flag. */
  async function migrate(driver, args, how = {}) {
    const { code = 0, input, kubeconfig = plane.kubeconfig } = how;
    const env = {
      NODEWARD_KUBECONFIG: kubeconfig,
      NODEWARD_HUB_ADDRESS: hub.address,
      NODEWARD_HUB_CA_FILE: plane.caFile,
    };
    const result =
      input === undefined
        ? await migrateHere({ kubeconfig, hubAddress: hub.address, hubCaFile: plane.caFile }, driver.name, args)
        : await nodeward(["migrate", "--from", driver.name, ...args], env, { input, home: plane.dir });
    if (code !== "any") assert.equal(result.code, code, result.stdout + result.stderr);
    return { ...result, text: result.stdout + result.stderr };
  }
  const planOf = async (driver, how = {}) =>
    JSON.parse((await migrate(driver, ["--dry-run", "--output=json"], how)).stdout);

  /** A claim as that driver leaves it. */
  async function provision(driver, name, { fsType = "ext4" } = {}) {
    const accessModes = ["ReadWriteOnce"];
    const claim = await client.create(claims, {
      metadata: { namespace, name, finalizers: driver.claimFinalizers },
      spec: { storageClassName: driver.name, accessModes, resources: { requests: { storage: "8Mi" } } },
    });
    const pvName = `pvc-${claim.metadata.uid}`;
    const made = driver.record({ name: pvName, node: nodeName, vgName, group: `${nodeName}-${vgName}` });
    if (driver === deckhouse) await node.group.lvm("lvcreate", "--yes", "--size=8m", `--name=${pvName}`, vgName);
    const record = await client.create(driver.records, {
      ...made,
      metadata: { ...made.metadata, finalizers: [driver.finalizer] },
    });
    const lvName = driver.lvName(record);
    if (driver !== deckhouse) {
      await node.group.lvm("lvcreate", "--yes", "--size=8m", `--name=${lvName}`, vgName);
      await client.patch(driver.records, record.metadata, { status: driver.status(record) });
    }
    const matchExpressions = [{ key: driver.topologyKey, operator: "In", values: [nodeName] }];
    await client.create(persistentVolumes, {
      metadata: {
        name: pvName,
        annotations: { "pv.kubernetes.io/provisioned-by": driver.name },
        finalizers: ["external-provisioner.volume.kubernetes.io/finalizer"],
      },
      spec: {
        accessModes,
        capacity: { storage: "8Mi" },
        claimRef: { namespace, name, uid: claim.metadata.uid },
        csi: { driver: driver.name, volumeHandle: lvName, fsType },
        mountOptions: ["noatime"],
        nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions }] } },
        persistentVolumeReclaimPolicy: "Delete",
        storageClassName: driver.name,
      },
    });
    await rig.patch(name, { metadata: { annotations: { nudge: "1" } } });
    await rig.until(name, ({ status }) => status.phase === "Bound");
    const volume = {
      name,
      uid: claim.metadata.uid,
      pvName,
      lvName,
      record,
      driver,
      uuid: (await node.lvs())[lvName].lv_uuid,
    };
    return { ...volume, spec: (await rig.pvs.get(pvName)).spec };
  }

  async function runSet(name, claimNames) {
    const volumes = claimNames.map((claimName) => ({ name: claimName, persistentVolumeClaim: { claimName } }));
    const template = {
      metadata: { labels: { app: name } },
      spec: { nodeName, volumes, containers: [{ name, image: "none" }] },
    };
    await client.create(statefulSets, {
      metadata: { namespace, name },
      spec: { selector: { matchLabels: { app: name } }, template },
    });
    return running(`${name}-0`);
  }
  const running = (name) =>
    eventually(async () => {
      const pod = await client.get(pods, { namespace, name });
      assert.equal(pod?.status.phase, "Running");
      return { uid: pod.metadata.uid, drivers: mounted.get(pod.metadata.uid) };
    });

  /** The same claim, on the same volume in LVM, and nothing was ever destroyed. */
  async function assertWith(driverName, { name, uid, pvName, lvName, uuid, spec, driver, record }) {
    const [claim, pv, lv] = [await rig.get(name), await rig.pvs.get(pvName), (await node.lvs())[lvName]];
    assert.deepEqual([claim.metadata.uid, claim.status.phase, lv?.lv_uuid, destroyed], [uid, "Bound", uuid, []]);
    if (driverName === csiDriverName) {
      assert.deepEqual(pv.spec.csi, {
        driver: csiDriverName,
        volumeHandle: pvName,
        volumeAttributes: { "nodeward.dev/uuid": uuid },
      });
      assert.deepEqual([pv.spec.persistentVolumeReclaimPolicy, pv.spec.mountOptions], ["Delete", ["noatime"]]);
      assert.match(lv.lv_tags, new RegExp(`nodeward.dev/volume=${pvName}`));
      return;
    }
    assert.deepEqual({ ...pv.spec, claimRef: pv.spec.claimRef.uid }, { ...spec, claimRef: uid });
    const { finalizers, annotations = {} } = (await client.get(driver.records, record.metadata)).metadata;
    assert.ok(finalizers.includes(driver.finalizer));
    if (driver !== deckhouse) assert.deepEqual(annotations, {});
  }
  async function assertGivenBack(volume) {
    await assertWith(volume.driver.name, volume);
    assert.deepEqual(
      [(await node.lvs())[volume.lvName].lv_tags, await rig.volumes.get(volume.pvName)],
      ["", undefined],
    );
  }

  before(async () => {
    // Its own, since drivers are installed and removed here, and all of its PersistentVolumes are listed.
    plane = await startControlPlane();
    ({ client } = plane);
    await removeNodes(plane);
    [hub, rig, proxy] = await Promise.all([runHub(plane), claimsRig(plane), startApiProxy(plane)]);
    ({ namespace } = rig);
    node = await startStorageNode(plane, hub, { blank: true, sizeBytes: 2 ** 29 });
    nodeName = node.agent.node;
    await client.patch(nodes, { name: nodeName }, { metadata: { labels: { "topology.nodeward.dev/node": nodeName } } });
    await node.group.lvm("vgcreate", vgName, ...node.group.devices);
    await node.group.lvm("lvcreate", "--yes", "--size=4m", "--name=swap", vgName);
    for (const driver of [topoLvm, openEbs]) {
      uninstall.set(driver, await installCrd(client, driver.records));
      runDriver(scope, client, driver, async (lvName) => {
        destroyed.push(lvName);
        await node.group.lvm("lvremove", "--yes", `${vgName}/${lvName}`);
      });
    }
    for (const { name } of [topoLvm, openEbs, deckhouse])
      await client.create(storageClasses, {
        metadata: { name },
        provisioner: name,
        volumeBindingMode: "WaitForFirstConsumer",
      });
    await plane.createAccount("admin");
    await plane.kubectl(
      "create",
      "clusterrolebinding",
      "test-admin",
      "--clusterrole=cluster-admin",
      `--serviceaccount=${systemNamespace}:admin`,
    );
    adminToken = await plane.issueToken({ account: "admin" });

    // A kubelet reads a pod's volumes once, when all of them are there.
    follow(scope, client, pods, async (pod) => {
      const { uid } = pod.metadata;
      if (isDeleting(pod))
        return client.delete(pods, { ...pod.metadata, resourceVersion: undefined }, { gracePeriodSeconds: 0 });
      if (pod.status.phase === "Running") return;
      const drivers = [];
      for (const { persistentVolumeClaim: source } of pod.spec.volumes.filter((each) => each.persistentVolumeClaim)) {
        const claim = await rig.get(source.claimName);
        const pv = claim.status.phase === "Bound" && (await rig.pvs.get(claim.spec.volumeName));
        if (!pv) return 20;
        drivers.push(pv.spec.csi.driver);
      }
      mounted.set(uid, drivers);
      const status = { phase: "Running", conditions: [{ type: "Ready", status: "True" }] };
      await client.patch(pods, pod.metadata, { metadata: { uid }, status }, { subresource: "status" });
    });
  });
  after(async () => {
    await scope.close();
    await Promise.all([node?.stop(), hub?.stop(), proxy?.stop()]);
    await plane?.stop();
  });

  describe("from TopoLVM", () => {
    let data, wal, idle, first;

    before(async () => {
      [data, wal, idle] = [
        await provision(topoLvm, "data"),
        await provision(topoLvm, "wal"),
        await provision(topoLvm, "idle"),
      ];
      // An agent would look at a group that is not its own only after a minute.
      await node.agent.restart();
      first = await runSet("db", ["data", "wal"]);
    });

    it("shows its plan, lists what is nobody's, and changes nothing without a yes", async () => {
      const plan = await eventually(async () => {
        const shown = await planOf(topoLvm);
        assert.deepEqual(
          shown.volumes.map(({ claim, volumeGroup, action, restarts }) =>
            [claim, volumeGroup, action, ...restarts].join(" ").replaceAll(`${namespace}/`, ""),
          ),
          ["data theirs migrate db-0", "idle theirs migrate", "wal theirs migrate db-0"],
        );
        return shown;
      }, untilScanned);
      assert.deepEqual(await planOf(topoLvm, { input: "" }), plan);
      assert.deepEqual(plan.groups, [{ name: `${nodeName}-theirs`, node: nodeName, volumeGroup: vgName, isNew: true }]);
      assert.deepEqual(plan.leftAlone, [
        { node: nodeName, volume: "theirs/swap", size: "4Mi", why: "it belongs to no driver that Nodeward knows" },
      ]);
      const { text } = await migrate(topoLvm, [], { input: "n\n", code: 1 });
      assert.match(text, /theirs\/swap.*Take over 3 claims, and restart 1 pod\?.*nothing was changed/s);
      assert.equal(await rig.groups.get(`${nodeName}-theirs`), undefined);
    });

    it("names a driver or a claim that it does not know", async () => {
      assert.match(
        (await migrate({ name: "rancher.io/local-path" }, [], { code: 1 })).text,
        /is no driver that .*topolvm\.io/,
      );
      assert.match((await migrate(topoLvm, ["data"], { code: 1 })).text, /has no claim "data"; give NAMESPACE\/NAME/);
    });

    it("takes only the claims that no pod has, if it may not evict", async () => {
      assert.match((await migrate(topoLvm, ["--yes", "--no-evict"], { code: 2, input: "" })).text, /pod db-0 has it/);
      await assertWith(csiDriverName, idle);
      await assertGivenBack(data);
    });

    it("leaves a claim as it is while its pod's budget is spent", async () => {
      const budget = { namespace, name: "db" };
      await client.create(disruptionBudgets, {
        metadata: budget,
        spec: { maxUnavailable: 0, selector: { matchLabels: { app: "db" } } },
      });
      await eventually(async () =>
        assert.equal((await client.get(disruptionBudgets, budget)).status.currentHealthy, 1),
      );
      assert.match(
        (await migrate(topoLvm, ["--yes", "--timeout", "1s"], { code: 1, input: "" })).text,
        /disruption budget of pod .*db-0/,
      );
      await assertGivenBack(data);
      await client.delete(disruptionBudgets, budget);
    });

    it("puts the driver's PersistentVolume back if the pod cannot be evicted after all", async () => {
      let asked = 0;
      proxy.fault = ({ url, response }) =>
        url.pathname.endsWith("/eviction") && ++asked > 2 && Boolean(response.writeHead(403).end("{}"));
      const kubeconfig = await plane.kubeconfigFor(adminToken, proxy.server);
      assert.match((await migrate(topoLvm, ["--yes"], { code: 1, kubeconfig })).text, /stays with its driver/);
      proxy.fault = undefined;
      await assertWith(topoLvm.name, data);
      assert.equal((await running("db-0")).uid, first.uid);
    });

    it("keeps the data of such a claim if its LVMLogicalVolume is deleted, and --undo then lets the object go", async () => {
      await rig.volumes.delete(data.pvName);
      await rig.volumes.reason(data.pvName, "OtherFinalizers", "nodeward.dev/Delivered");
      await migrate(topoLvm, ["--undo", "--yes", `${namespace}/data`], { input: "" });
      await assertGivenBack(data);
    });

    it("takes a pod's claims together, and its replacement mounts them through Nodeward", async () => {
      await migrate(topoLvm, [], { input: "y\n" });
      for (const volume of [data, wal]) await assertWith(csiDriverName, volume);
      assert.deepEqual(
        [...mounted.values()],
        [
          [topoLvm.name, topoLvm.name],
          [csiDriverName, csiDriverName],
        ],
      );
      assert.match((await migrate(topoLvm, ["--yes"])).text, /There is nothing to migrate/);
    });

    it("does not undo a claim that a move has taken hold of since the plan", async () => {
      const hold = (holder) => rig.volumes.annotate(idle.pvName, { "nodeward.dev/held-by": holder });
      // Only the steps read a single PersistentVolume.
      proxy.fault = async ({ url }) =>
        url.pathname.endsWith(`/persistentvolumes/${idle.pvName}`) && !(await hold("VolumeMove a/b"));
      const kubeconfig = await plane.kubeconfigFor(adminToken, proxy.server);
      const { text } = await migrate(topoLvm, ["--undo", "--yes", `${namespace}/idle`], { code: 1, kubeconfig });
      proxy.fault = undefined;
      assert.match(text, /idle is being moved or restored/);
      await hold(null);
      await assertWith(csiDriverName, idle);
    });

    it("gives everything back with --undo, and leaves no tag or object", async () => {
      await migrate(topoLvm, ["--undo", "--yes"]);
      for (const volume of [data, wal, idle]) await assertGivenBack(volume);
      assert.deepEqual((await running("db-0")).drivers, [topoLvm.name, topoLvm.name]);
    });

    /** Runs the command again and again, and cuts each run off just after a write that no earlier run has made. */
    async function runInterrupted(args) {
      const kubeconfig = await plane.kubeconfigFor(adminToken, proxy.server);
      const seen = new Set();
      let [runs, wasLost] = [0, false];
      for (let code = 1; code !== 0; runs++) {
        let isCut = false;
        proxy.fault = ({ method, url, incoming, response }, forward) => {
          if (isCut) return Boolean(response.writeHead(403).end("{}"));
          const write = `${method} ${url.pathname} ${incoming.headers["content-length"]}`;
          if (method === "GET" || seen.has(write)) return false;
          seen.add(write);
          isCut = true;
          forward(() => !response.writeHead(403).end("{}"));
          return true;
        };
        assert.ok(runs < 40, "it gets no further");
        ({ code } = await migrate(topoLvm, [...args, "--yes", `${namespace}/idle`], { code: "any", kubeconfig }));
        if (wasLost || (await rig.pvs.get(idle.pvName))) continue;
        await rig.until("idle", ({ status }) => status.phase === "Lost");
        const { text } = await migrate(topoLvm, [...args, "--dry-run"]);
        assert.match(text, /\/idle .*an earlier run was interrupted/);
        wasLost = true;
      }
      proxy.fault = undefined;
      assert.ok(runs > 6, `only ${runs} runs`);
      assert.ok(wasLost, "no run left the claim without a PersistentVolume");
    }

    it("goes on after an interruption at each write, in both directions, also with the claim Lost", async function () {
      this.timeout(600_000);
      const before = await runSet("cache", ["idle"]);
      await runInterrupted([]);
      await assertWith(csiDriverName, idle);
      const after = await running("cache-0");
      assert.deepEqual([after.uid === before.uid, after.drivers], [false, [csiDriverName]]);
      await runInterrupted(["--undo"]);
      await assertGivenBack(idle);
      assert.deepEqual((await running("cache-0")).drivers, [topoLvm.name]);
    });

    it("does not finish while an LVMCluster could remove the group", async () => {
      await migrate(topoLvm, ["--yes"]);
      const lvmClusters = resourceOf({ apiVersion: "lvm.topolvm.io/v1alpha1", kind: "LVMCluster" });
      await installCrd(client, lvmClusters);
      await client.create(lvmClusters, { metadata: { namespace, name: "lvms" } });
      assert.match(
        (await migrate(topoLvm, ["--finish", "--yes"], { code: 1 })).text,
        /deleting LVMCluster .*lvms makes its operator remove/,
      );
      await client.delete(lvmClusters, { namespace, name: "lvms" });
    });

    it("finishes, after which there is no undo, and the uninstall takes nothing", async () => {
      // As after a move, which leaves no volume that has the mark.
      await rig.volumes.annotate(data.pvName, { "nodeward.dev/migrated-from": null });
      const { text } = await migrate(topoLvm, ["--finish", "--yes"], { input: "" });
      assert.match(text, /topolvm.io has no volumes left, and can be uninstalled/);
      assert.deepEqual((await client.list(topoLvm.records)).items, []);
      assert.match((await migrate(topoLvm, ["--undo", "--yes"])).text, /There is nothing to undo/);
      await uninstall.get(topoLvm)();
      for (const volume of [data, wal, idle]) await assertWith(csiDriverName, volume);
      assert.deepEqual((await rig.get("data")).metadata.finalizers, ["kubernetes.io/pvc-protection"]);

      await client.delete(storageClasses, { name: topoLvm.name });
      await client.create(storageClasses, parse(/^---\n(.*?)\n\n/ms.exec(text)[1]));
    });

    it("leaves claims that grow and are deleted as any other, and a class that makes new ones in the group", async () => {
      await eventually(() => rig.resize("data", "16Mi"));
      await eventually(async () => assert.equal((await node.lvs())[data.lvName].lv_size, String(16 * 2 ** 20)));
      await client.delete(statefulSets, { namespace, name: "cache" });
      await rig.delete("idle");
      await eventually(async () => assert.equal((await node.lvs())[idle.lvName], undefined));
      await rig.create("new", topoLvm.name, { node: nodeName });
      const { volumeHandle } = (await rig.bound("new")).spec.csi;
      const lvs = await node.lvs();
      assert.deepEqual([lvs[volumeHandle]?.lv_name, lvs.swap.lv_tags], [volumeHandle, ""]);
    });
  });

  describe("from the others,", () => {
    it("leaves those of OpenEBS's that it cannot mount or restart, and keeps the rest through an uninstall before --finish", async () => {
      const good = await provision(openEbs, "ebs");
      await provision(openEbs, "btrfs", { fsType: "btrfs" });
      await provision(openEbs, "lone");
      const volumes = [{ name: "data", persistentVolumeClaim: { claimName: "lone" } }];
      await client.create(pods, {
        metadata: { namespace, name: "lone" },
        spec: { nodeName, volumes, containers: [{ name: "c", image: "none" }] },
      });
      await eventually(async () => {
        const notes = (await planOf(openEbs)).volumes.map(({ action, why }) => why ?? action);
        assert.match(
          notes.join("\n"),
          /^Nodeward mounts ext4 and xfs, and it has btrfs\nmigrate\npod lone has it, and nothing would start/,
        );
      });
      await migrate(openEbs, ["--yes"], { code: 2 });
      await assertWith(csiDriverName, good);
      await migrate(openEbs, ["--undo", "--yes"]);
      await assertGivenBack(good);
      await migrate(openEbs, ["--yes", `${namespace}/ebs`]);
      await uninstall.get(openEbs)();
      // The two that it left show that the stand-in's uninstall does destroy volumes.
      assert.deepEqual([destroyed.includes(good.lvName), destroyed.splice(0).length], [false, 2]);
      await assertWith(csiDriverName, good);
      assert.match((await migrate(openEbs, ["--undo", "--yes"], { code: 2 })).text, /its LVMVolume is gone/);
    });

    it("keeps Deckhouse's objects, once its agent has stopped", async () => {
      const volume = await provision(deckhouse, "d8");
      const agent = { namespace: "d8-sds-node-configurator", name: "sds-node-configurator" };
      await plane.kubectl("create", "namespace", agent.namespace);
      const template = {
        metadata: { labels: { a: "b" } },
        spec: { tolerations: [{ operator: "Exists" }], containers: [{ name: "c", image: "none" }] },
      };
      await client.create(daemonSets, { metadata: agent, spec: { selector: { matchLabels: { a: "b" } }, template } });
      await eventually(async () => {
        await client.patch(daemonSets, agent, { status: { currentNumberScheduled: 1 } }, { subresource: "status" });
        assert.match(
          (await migrate(deckhouse, ["--dry-run"], { code: 1 })).text,
          /sds-node-configurator acts on the same objects/,
        );
      });
      await client.delete(daemonSets, agent);
      await eventually(async () => assert.equal((await planOf(deckhouse)).volumes[0].action, "migrate"), untilScanned);

      await migrate(deckhouse, ["--yes"]);
      await assertWith(csiDriverName, volume);
      await migrate(deckhouse, ["--undo", "--yes"]);
      await assertWith(deckhouse.name, volume);
      await migrate(deckhouse, ["--yes"]);
      await migrate(deckhouse, ["--finish", "--yes"]);
      await assertWith(csiDriverName, volume);
      const { uid, finalizers } = (await rig.volumes.get(volume.pvName)).metadata;
      assert.deepEqual([uid, finalizers], [volume.record.metadata.uid, ["storage.deckhouse.io/sds-node-configurator"]]);
    });

    it("takes nothing from a node whose agent is away", async () => {
      const volume = await provision(deckhouse, "away");
      await node.agent.stop();
      await eventually(async () =>
        assert.match((await planOf(deckhouse)).volumes[0].why, /agent of node .* is not connected/),
      );
      await migrate(deckhouse, ["--yes"], { code: 2 });
      await assertWith(deckhouse.name, volume);
    });
  });
});
