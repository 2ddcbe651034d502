import assert from "node:assert/strict";
import { hubNames } from "../../api/hub-names.ts";
import { nodeMaintenances, nodeRollouts, volumeBackups } from "../../api/resources.ts";
import { withClient } from "../../cli/client.ts";
import { customResourceDefinitions, endpointSlices } from "../../kube/built-in.ts";
import { loadCredentials } from "../../kube/credentials.ts";
import { isAllowed } from "../../kube/reviews.ts";
import { claims } from "../../kube/volume-kinds.ts";
import { backupRig } from "../hub/backups/rig.ts";
import { systemNamespace } from "../support/control-plane.ts";
import { forwardingPod } from "../support/kubelet-stand-in.ts";
import { own, publishedCa } from "../support/replicas.ts";
import { runAgent, runHub } from "../support/rig.ts";
import { nodeward } from "../support/sandbox.ts";
import { standInCrd } from "../support/stand-in-crd.ts";
import { eventually } from "../support/wait.ts";
import { emptyCluster } from "./cluster.ts";

/** Nothing here enforces the constraints, as OpenShift would. */
const constraintsCrd = standInCrd({
  group: "security.openshift.io",
  version: "v1",
  kind: "SecurityContextConstraints",
  plural: "securitycontextconstraints",
  namespaced: false,
});

describe("an installation with all of the chart's values", () => {
  let cluster, notes;
  const kubeconfigs = {};

  async function succeeds(user: string, ...args: string[]) {
    const { code, stdout, stderr } = await nodeward([...args, "--kubeconfig", kubeconfigs[user]]);
    assert.equal(code, 0, stdout + stderr);
    return stdout;
  }
  /** Takes such as `delete nodeward.dev/volumebackups`, and gives those that are allowed. */
  async function allowedOf(account: string, namespace: string, requests: string[], name?: string) {
    const user = `system:serviceaccount:${systemNamespace}:${account}`;
    const answers = requests.map((request) => {
      const [verb, group, resource, subresource] = request.split(/[ /]/);
      const resourceAttributes = { verb, group, resource, subresource, namespace, name };
      return isAllowed(cluster.client, { user, resourceAttributes });
    });
    return (await Promise.all(answers)).flatMap((yes, at) => (yes ? requests[at] : []));
  }

  before(async () => {
    cluster = await emptyCluster();
    await cluster.client.create(customResourceDefinitions, constraintsCrd);
    await cluster.kubectl("wait", "--for=condition=Established", `crd/${constraintsCrd.metadata.name}`);
    await cluster.helmInstall("--values", "test/install/full-values.yaml");
    notes = await cluster.helm("get", "notes", "nodeward");
    await cluster.createAccount("tenant");
    for (const account of ["viewer", "operator", "tenant"])
      kubeconfigs[account] = await cluster.kubeconfigFor(await cluster.issueToken({ account }));
  });
  after(() => cluster?.stop());

  it("prints next steps that fit its values", () => {
    assert.match(notes, /-n nodeward-system rollout status.*these classes: fast kept\n.*agent.workNamespaces.*ui\n/s);
    assert.doesNotMatch(notes, /roles.viewers/);
  });

  it("has the rights that OpenShift asks of each program", async () => {
    const asked = [
      "use security.openshift.io/securitycontextconstraints",
      "create discovery.k8s.io/endpointslices/restricted",
    ];
    assert.deepEqual(await allowedOf("nodeward-agent", systemNamespace, asked, "nodeward-agent"), [asked[0]]);
    assert.deepEqual(await allowedOf("nodeward-hub", systemNamespace, asked, hubNames.service), [asked[1]]);
  });

  it("lets no role read a Secret, write a work or delete data, and the viewer write nothing", async () => {
    const never = [
      "get /secrets",
      "create /pods/exec",
      "delete /persistentvolumeclaims",
      "delete nodeward.dev/volumebackups",
      "delete nodeward.dev/noderollouts",
      "patch nodeward.dev/nodeagents",
      "delete storage.deckhouse.io/lvmlogicalvolumes",
      "create work.open-cluster-management.io/manifestworks",
    ];
    const everyday = [
      "create maintenance.nvidia.com/nodemaintenances",
      "patch nodeward.dev/noderollouts",
      "create nodeward.dev/volumemoves",
      "create nodeward.dev/volumebackups",
      "create /persistentvolumeclaims",
    ];
    for (const namespace of [systemNamespace, "default"]) {
      assert.deepEqual(await allowedOf("viewer", namespace, [...never, ...everyday]), []);
      assert.deepEqual(await allowedOf("operator", namespace, [...never, ...everyday]), everyday);
    }
  });

  it("lets a tenant back up, list and restore in its own namespace, and see no other", async () => {
    const rig = await backupRig(cluster);
    try {
      const shop = await rig.tenant();
      const { namespace } = shop;
      await shop.claim("data");
      const grant = ["--clusterrole=nodeward-backups", `--serviceaccount=${systemNamespace}:tenant`];
      await cluster.kubectl("create", "rolebinding", "backups", "-n", namespace, ...grant);
      const backup = (...args: string[]) => succeeds("tenant", "backup", ...args, "-n", namespace);

      await backup("now", "data", "--store", rig.storeName, "--name", "mine", "--wait");
      assert.match(await backup("list"), /mine +data .* Succeeded/);
      assert.match(await backup("restore", "mine", "--claim", "copy"), /may not read the class fast/);
      assert.equal((await cluster.client.get(claims, { namespace, name: "copy" })).spec.dataSourceRef.name, "mine");
      const waiting = ["backup", "restore", "mine", "--claim", "copy", "-n", namespace, "--timeout", "1s"];
      assert.doesNotMatch((await nodeward([...waiting, "--kubeconfig", kubeconfigs.tenant])).stderr, /forbidden/);

      await withClient(loadCredentials(kubeconfigs.tenant), async (client) => {
        await assert.rejects(client.list(volumeBackups, { namespace: "default" }), { code: 403 });
        await assert.rejects(client.list(volumeBackups), { code: 403 });
      });
    } finally {
      await rig.stop();
    }
  });

  describe("with a hub behind a port-forward", () => {
    let pod, hub, agent;
    before(async () => {
      pod = await forwardingPod(cluster, "nodeward-hub-0");
      // The address is only written into an object: the pod's stand-in leads to loopback.
      const inPod = { podName: "nodeward-hub-0", advertiseAddress: "192.0.2.1" };
      hub = await runHub(cluster, { tlsCertFile: undefined, tlsKeyFile: undefined, ...inPod });
      const hubCaFile = await cluster.writeFile(await publishedCa(cluster));
      agent = await runAgent(cluster, hub, { nodeName: "node-1", hubCaFile });
      await eventually(async () => assert.ok(await cluster.client.get(endpointSlices, own(hubNames.service))));
    });
    after(async () => {
      for (const part of [agent, hub, pod]) await part?.stop();
    });

    it("shows a viewer all of status and why", async () => {
      const [status, why] = await Promise.all([
        succeeds("viewer", "status", "-o", "json"),
        succeeds("viewer", "why", "node/node-1", "-o", "json"),
        succeeds("viewer", "maintenance", "plan", "node-1"),
        succeeds("viewer", "maintenance", "calendar"),
      ]);
      assert.match(status, /node-1/);
      assert.doesNotMatch(status, /may not/);
      assert.deepEqual([JSON.parse(why).unread, JSON.parse(why).hub.state], [[], "up"]);
    });

    it("lets a viewer forward a port to no other pod there", async () => {
      const other = await forwardingPod(cluster, "nodeward-agent-0");
      const path = `/api/v1/namespaces/${systemNamespace}/pods/nodeward-agent-0/portforward`;
      const refusalFor = (kubeconfig: string) =>
        withClient(loadCredentials(kubeconfig), (client) => client.request({ method: "GET", path })).catch(String);
      assert.match(await refusalFor(kubeconfigs.viewer), /only to the hub's pods/);
      assert.doesNotMatch(await refusalFor(cluster.kubeconfig), /only to the hub's pods/);
      await other.stop();
    });

    it("lets an operator start and finish maintenance, and pause a rollout", async () => {
      await succeeds("operator", "maintenance", "start", "node-1", "--no-drain", "--wait");
      await succeeds("operator", "maintenance", "finish", "node-1", "--force", "--wait");
      assert.deepEqual((await cluster.client.list(nodeMaintenances)).items, []);

      const metadata = { name: `on-\${{ node.name }}`, namespace: "default" };
      const template = { workload: { manifests: [{ apiVersion: "v1", kind: "ConfigMap", metadata }] } };
      const spec = { nodeSelector: { matchLabels: { no: "node" } }, template };
      await cluster.client.create(nodeRollouts, { metadata: { name: "settings" }, spec });
      await succeeds("operator", "rollout", "pause", "settings");
      assert.equal((await cluster.client.get(nodeRollouts, { name: "settings" })).spec.paused, true);
    });
  });

  describe("in the end", () => {
    it("is removed by nodeward uninstall, but for the classes and the extra objects", async () => {
      const { code, stderr } = await nodeward([
        "uninstall",
        "--yes",
        "--timeout=3s",
        "--kubeconfig",
        cluster.kubeconfig,
      ]);
      assert.equal(code, 0, stderr);
      const parts = "roles,rolebindings,clusterroles,clusterrolebindings,netpol,securitycontextconstraints,sc,cm";
      assert.deepEqual(
        (await cluster.kubectl("get", parts, "-A", "-l", "team=storage", "-o", "name")).trim().split("\n"),
        ["storageclass.storage.k8s.io/fast", "storageclass.storage.k8s.io/kept", "configmap/plain"],
      );
    });
  });
});
