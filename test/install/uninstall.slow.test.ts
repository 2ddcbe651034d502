import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { persistentVolumeFinalizer } from "../../api/claim-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import { kinds } from "../../api/kinds/index.ts";
import { maintenanceFinalizer } from "../../api/maintenance.ts";
import { finalizers, tokenAudience } from "../../api/names.ts";
import { poolFinalizer } from "../../api/pool-names.ts";
import {
  appliedManifestWorks,
  manifestWorks,
  nodeMaintenances,
  nodePools,
  nodeRollouts,
  volumeMoves,
} from "../../api/resources.ts";
import { rolloutFinalizer } from "../../api/rollout.ts";
import { storageFinalizer } from "../../api/storage-names.ts";
import { run } from "../../cli/sandbox/run.ts";
import { findAll } from "../../cli/uninstall/installed.ts";
import { customResourceDefinitions, namespaces } from "../../kube/built-in.ts";
import { nodes } from "../../kube/nodes.ts";
import { persistentVolumes } from "../../kube/volume-kinds.ts";
import { systemNamespace, uniqueName } from "../support/control-plane.ts";
import { needsRoot } from "../support/needs-root.ts";
import { runHub } from "../support/rig.ts";
import { builtCommand, nodeward } from "../support/sandbox.ts";
import { startStorageNode, storageObjects, thick } from "../support/storage-rig.ts";
import { eventually } from "../support/wait.ts";
import { objectsIn, workHandle } from "../support/works.ts";
import { dependentOf, emptyCluster, installFile } from "./cluster.ts";

describe("uninstalling", () => {
  let cluster, apps;
  const running = [];

  const uninstall = (...flags: string[]) => nodeward(["uninstall", "--kubeconfig", cluster.kubeconfig, ...flags]);
  async function uninstalled(...flags: string[]) {
    const { code, stdout, stderr } = await uninstall("--yes", ...flags);
    assert.equal(code, 0, stderr);
    return stdout;
  }
  const crdNames = async () =>
    (await findAll(cluster.client, [customResourceDefinitions])).map((crd) => crd.metadata.name);
  const helmInstall = (...args: string[]) => cluster.helmInstall("--set", "agent.workNamespaces={apps}", ...args);
  /** Those on any object of our kinds, any Node and any PersistentVolume, but for Kubernetes' own. */
  async function finalizersInUse() {
    const all = await findAll(cluster.client, [...kinds.map(({ resource }) => resource), nodes, persistentVolumes]);
    const names = all.flatMap(({ metadata }) => metadata.finalizers ?? []);
    return [...new Set(names.filter((name) => !name.startsWith("kubernetes.io/")))].sort();
  }
  async function stopPrograms() {
    for (const program of running.splice(0).reverse()) await program.stop();
  }

  before(async () => {
    cluster = await emptyCluster();
    apps = objectsIn(cluster, "apps");
    await cluster.client.create(namespaces, { metadata: { name: "apps" } });
  });
  after(() => cluster?.stop());

  describe("with a volume and a work", () => {
    needsRoot();
    afterEach(async () => {
      await stopPrograms();
      await uninstalled("--delete-crds", "--apis", "works,storage,maintenance");
      await cluster.helm("uninstall", "nodeward", "--ignore-not-found");
    });

    /** The programs are left running through the uninstall, as pods are for a while. */
    async function populate() {
      await cluster.wakeGarbageCollector();
      const hub = await runHub(cluster);
      const node = await startStorageNode(cluster, hub);
      running.push(node, hub);
      const { agent, group } = node;
      const { volumes } = storageObjects(cluster.client);
      const volume = uniqueName("volume");
      const makeVolume = () => volumes.create(volume, thick(group.name, "data", "8Mi"));
      await makeVolume();
      await volumes.phase(volume, "Created");
      const claimSpec = { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "1Gi" } } };
      const manifests = [apps.configMap(), apps.manifest("v1", "PersistentVolumeClaim", { spec: claimSpec })];
      const work = await workHandle(cluster, agent.workNamespace).create(manifests);
      await work.applied();

      const workNamespace = { apiVersion: "v1", kind: "Namespace", metadata: { name: agent.workNamespace } };
      const look = async () => ({
        volume: (await node.lvs()).data?.lv_uuid,
        objects: (await Promise.all([...manifests, workNamespace].map(apps.read))).map((object) => ({
          uid: object?.metadata.uid,
          deletionTimestamp: object?.metadata.deletionTimestamp,
        })),
      });
      const before = await look();
      assert.ok(before.volume && before.objects.every(({ uid }) => uid));
      const assertIntact = async () => assert.deepEqual(await look(), before);
      return {
        node: agent.node,
        work,
        volume,
        volumes,
        assertIntact,
        async stop() {
          await agent.stop();
          await hub.stop();
        },
        /** The group needs none: its tags bring its object back. */
        async restoreSpecs() {
          await makeVolume();
          await work.create(manifests);
        },
        /** Starts the programs with the new accounts' tokens, and shows that they own all of it as before. */
        async assertTakenBack() {
          const next = await runHub(cluster);
          running.push(next);
          await agent.restart({
            hubAddress: next.address,
            kubeconfig: await cluster.kubeconfigFor(await cluster.issueToken({ node: agent.node })),
            hubTokenFile: await cluster.writeFile(
              await cluster.issueToken({ node: agent.node, audience: tokenAudience }),
            ),
          });
          await work.patch({ spec: { deleteOption: { propagationPolicy: "Foreground" } } });
          await work.applied();
          await volumes.until(volume, ({ phase }, { metadata }) => phase === "Created" && metadata.finalizers);
          await assertIntact();
          await work.remove();
          for (const manifest of manifests) assert.equal(await apps.read(manifest), undefined);
          await volumes.delete(volume);
          await volumes.gone(volume);
          assert.equal((await node.lvs()).data, undefined);
        },
      };
    }

    it("helm uninstall destroys nothing, and a reinstall takes everything back", async () => {
      await helmInstall();
      const data = await populate();
      const crds = await crdNames();
      await cluster.helm("uninstall", "nodeward");
      await data.stop();
      assert.equal(await cluster.kubectl("get", "deployments,daemonsets", "-n", systemNamespace, "-o", "name"), "");
      await cluster.collectGarbage();
      await data.assertIntact();
      assert.deepEqual(await crdNames(), crds);
      await helmInstall();
      await data.assertTakenBack();
    });

    it("kubectl delete -f install.yaml destroys nothing and leaves the CRDs, even when it is run again", async () => {
      await cluster.kubectlInstall();
      const opening = readFileSync("docs/install.md", "utf8").match(/(?<=^kubectl )-n apps .*/gm);
      for (const command of opening) await cluster.kubectl(...command.replaceAll("'", "").split(" "));
      const data = await populate();
      const crds = await crdNames();
      await assert.rejects(
        cluster.kubectl("delete", "-f", installFile),
        /kept, so that a reinstall finds what it holds/,
      );
      await data.stop();
      assert.equal(await cluster.kubectl("get", "deployments,daemonsets", "-n", systemNamespace, "-o", "name"), "");
      assert.deepEqual(await crdNames(), crds);
      await data.assertIntact();

      // The API server loads its policies once a second. That the one for works is gone shows that it has done so.
      const empty = { metadata: { name: "probe", namespace: "apps" }, spec: { workload: { manifests: [] } } };
      await eventually(() => cluster.client.create(manifestWorks, empty, { dryRun: true }));
      await assert.rejects(cluster.kubectl("delete", "-f", installFile, "--ignore-not-found"), /kept, so that/);
      const kept = await findAll(cluster.client, [customResourceDefinitions, namespaces]);
      assert.deepEqual(
        kept.filter(({ metadata }) => metadata.deletionTimestamp),
        [],
      );
      assert.deepEqual(await crdNames(), crds);
      await data.assertIntact();

      // The policy that is being deleted is no obstacle to a reinstall. Only our own command lets the CRDs go.
      await cluster.kubectlInstall();
      const canary = await dependentOf(cluster, await data.work.record());
      await uninstalled();
      await eventually(() => cluster.kubectl("delete", "-f", installFile, "--ignore-not-found", "--wait=false"));
      await eventually(async () => assert.deepEqual(await crdNames(), []));
      await canary.collected();
      await data.assertIntact();
      await eventually(async () =>
        assert.equal(await cluster.client.get(namespaces, { name: systemNamespace }), undefined),
      );
    });

    it("nodeward uninstall leaves no finalizer, keeps the data when the CRDs go, and restored specs find it", async () => {
      await helmInstall();
      const data = await populate();
      const { client } = cluster;
      await client.create(nodePools, { metadata: { name: "all" }, spec: { nodeSelector: {} } });
      const template = { workload: { manifests: [apps.configMap({}, { name: `on-\${{ node.name }}` })] } };
      await client.create(nodeRollouts, {
        metadata: { name: "held" },
        spec: { poolName: "all", paused: true, template },
      });
      const request = { nodeName: data.node, requestorID: "ops.example.com" };
      await client.create(nodeMaintenances, { metadata: { name: "drain", namespace: "apps" }, spec: request });
      const { metadata: kept } = await client.create(persistentVolumes, {
        metadata: { name: uniqueName("pv"), finalizers: [persistentVolumeFinalizer] },
        spec: {
          accessModes: ["ReadWriteOnce"],
          capacity: { storage: "8Mi" },
          storageClassName: "by-hand",
          csi: { driver: csiDriverName, volumeHandle: "by-hand" },
        },
      });
      await cluster.kubectl("wait", "--for=condition=Ready", "nodemaintenance/drain", "-n", "apps");
      const inUse = [
        finalizers.work,
        finalizers.record,
        storageFinalizer,
        maintenanceFinalizer,
        poolFinalizer,
        rolloutFinalizer,
        persistentVolumeFinalizer,
      ].sort();
      await eventually(async () => assert.deepEqual(await finalizersInUse(), inUse));

      const plan = await uninstall("--dry-run");
      assert.match(plan.stdout, new RegExp(`mount or unmount.*by-hand\n.*stay cordoned: ${data.node}`));
      const unanswered = run(process.execPath, [await builtCommand(), "uninstall", "--kubeconfig", cluster.kubeconfig]);
      await assert.rejects(unanswered, /nothing was changed/);
      assert.deepEqual(await finalizersInUse(), inUse);

      await uninstalled();
      assert.deepEqual(await finalizersInUse(), []);
      assert.ok((await data.work.get()) && (await data.volumes.get(data.volume)));
      const parts = "all,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,pdb,csidrivers";
      for (const some of [parts, "flowschemas,prioritylevelconfigurations"]) {
        assert.equal(
          await cluster.kubectl("get", some, "-A", "-l", "app.kubernetes.io/name=nodeward", "-o", "name"),
          "",
        );
      }

      const canary = await dependentOf(cluster, await data.work.record());
      await uninstalled("--delete-crds");
      assert.deepEqual(await crdNames(), []);
      assert.equal(await cluster.kubectl("get", "validatingadmissionpolicies", "-o", "name"), "");
      await canary.collected();
      await data.assertIntact();
      assert.equal((await client.get(persistentVolumes, kept)).metadata.deletionTimestamp, undefined);

      await data.stop();
      await cluster.kubectl("apply", "--server-side", "-f", "manifests/crds/", "-f", "manifests/policies/");
      const isHelm3 = (await cluster.helm("version", "--short")).startsWith("v3");
      await helmInstall("--take-ownership", ...(isHelm3 ? [] : ["--force-conflicts"]));
      await data.restoreSpecs();
      await data.assertTakenBack();
    });
  });

  describe("with what is not ours to release", () => {
    before(() => helmInstall());

    it("nodeward uninstall releases nothing for a user without rights, or while a program keeps its own", async () => {
      const { volumes } = storageObjects(cluster.client);
      await volumes.create("held", thick("group", "data", "8Mi"), { finalizers: [storageFinalizer] });
      const kubeconfig = await cluster.kubeconfigFor(await cluster.issueToken({ account: "nodeward-hub" }));
      assert.match((await uninstall("--yes", "--kubeconfig", kubeconfig)).stderr, /takes a cluster admin's rights/);
      assert.match(
        (await uninstall("--yes", "--namespace", "apps")).stderr,
        /installed in the namespace nodeward-system/,
      );
      assert.match((await uninstall("--apis", "volumes")).stderr, /none, or some of works,storage,maintenance/);
      const metadata = { name: "away", namespace: "default" };
      await cluster.client.create(volumeMoves, { metadata, spec: { claimName: "data" } });
      await cluster.client.patch(volumeMoves, metadata, { status: { phase: "Stopping" } }, { subresource: "status" });
      assert.match((await uninstall("--yes")).stderr, /VolumeMove default\/away is running/);
      await cluster.client.delete(volumeMoves, metadata);

      const account = `--serviceaccount=${systemNamespace}:nodeward-hub`;
      await cluster.kubectl("create", "clusterrolebinding", "by-hand", "--clusterrole=cluster-admin", account);
      assert.match((await uninstall("--yes", "--timeout", "1s")).stderr, /nodeward-hub to lose its rights/);
      assert.deepEqual(await finalizersInUse(), [storageFinalizer]);
      await cluster.kubectl("delete", "clusterrolebinding", "by-hand");
    });

    it("nodeward uninstall leaves another operator's finalizers, and the CRDs that they are in", async () => {
      // The storage CRDs stay, with the first installation's notes.
      await helmInstall("--set", "storage.crds=false,storage.controllers=false");
      const { client } = cluster;
      const { volumes } = storageObjects(client);
      await volumes.create("theirs", thick("group", "data", "8Mi"), { finalizers: [storageFinalizer] });
      const work = await workHandle(cluster, "apps").create([apps.configMap()], {}, { finalizers: [finalizers.work] });
      const spec = { hubHash: "0", agentID: "klusterlet", manifestWorkName: work.name };
      await client.create(appliedManifestWorks, {
        metadata: { name: "theirs", finalizers: [finalizers.record] },
        spec,
      });

      const { code, stderr } = await uninstall("--yes", "--delete-crds");
      assert.equal(code, 1);
      assert.match(stderr, /CRDs of work.open-cluster-management.io stay.*AppliedManifestWork theirs/);
      assert.deepEqual(await finalizersInUse(), [finalizers.record, finalizers.work, storageFinalizer]);
      const groups = async () => new Set((await crdNames()).map((name) => name.replace(/^\w+\./, "")));
      assert.deepEqual(await groups(), new Set(["storage.deckhouse.io", manifestWorks.group, nodePools.group]));

      await work.patch({ metadata: { finalizers: null } });
      await client.patch(appliedManifestWorks, { name: "theirs" }, { metadata: { finalizers: null } });
      await uninstalled("--delete-crds");
      assert.match(await uninstalled("--delete-crds"), /controllers of: no borrowed API/);
      assert.deepEqual(await groups(), new Set(["storage.deckhouse.io"]));
      assert.deepEqual(await finalizersInUse(), [storageFinalizer]);
    });
  });
});
