import assert from "node:assert/strict";
import { agentPolicies } from "../../api/agent-policy.ts";
import { labelValueFor, nodeLabelFor } from "../../api/names.ts";
import { appliedManifestWorks, manifestWorks, nodeAgents, nodeMaintenances } from "../../api/resources.ts";
import { namespaces } from "../../kube/built-in.ts";
import { KubeClient } from "../../kube/client.ts";
import { loadCredentials } from "../../kube/credentials.ts";
import { nodes } from "../../kube/nodes.ts";
import { agentAccount, hubAccount, sharedControlPlane, systemNamespace } from "../support/control-plane.ts";
import { loggedScope, runAgent, runHub } from "../support/rig.ts";
import { scriptedAgent } from "../support/scripted-agent.ts";
import { eventually } from "../support/wait.ts";
import { changed, objectsIn, resourceOf, workHandle } from "../support/works.ts";
import { emptyCluster } from "./cluster.ts";

describe("an installation by Helm", () => {
  let cluster, hub, one, two, apps;
  /** node-1's own API token, and what node-2 has applied. */
  let asOne, theirs;

  async function clientFor(token: string) {
    const credentials = loadCredentials(await cluster.kubeconfigFor(token));
    return KubeClient.open(loggedScope("client").scope, credentials, "nodeward-test");
  }
  async function apply(agent, ...manifests) {
    const work = await workHandle(cluster, agent.workNamespace).create(manifests);
    await work.applied();
    return work;
  }
  const refused = (request, message: RegExp) => assert.rejects(request, { code: 403, message });
  const ownMark = { labels: { [nodeLabelFor("node-1")]: "true" } };

  before(async () => {
    cluster = await emptyCluster();
    apps = objectsIn(cluster, "apps");
    await cluster.client.create(namespaces, { metadata: { name: "apps" } });
    await cluster.helmInstall("--set", "agent.workNamespaces={apps}");
    hub = await runHub(cluster);
    one = await runAgent(cluster, hub, { nodeName: "node-1" });
    two = await runAgent(cluster, hub, { nodeName: "node-2" });
    asOne = await clientFor(await cluster.issueToken({ node: "node-1" }));
    const manifest = apps.configMap();
    const work = await apply(two, manifest);
    theirs = { manifest, work, record: await work.record() };
  });
  after(async () => {
    for (const part of [one, two, hub, cluster]) await part?.stop();
  });

  it("has a hub pod that the restricted Pod Security level admits, and an agent pod for each node", async () => {
    const pods = resourceOf({ apiVersion: "v1", kind: "Pod", metadata: { namespace: systemNamespace } });
    const podsOf = async (component: string) =>
      (await cluster.client.list(pods, { labelSelector: `app.kubernetes.io/component=${component}` })).items;
    await eventually(async () =>
      assert.deepEqual([(await podsOf("hub")).length, (await podsOf("agent")).length], [2, 0]),
    );
    for (const name of ["node-1", "node-2"]) await cluster.kubectl("label", "node", name, "kubernetes.io/os=linux");
    await eventually(async () => assert.equal((await podsOf("agent")).length, 2));

    const labels = { "pod-security.kubernetes.io/enforce": "restricted" };
    await cluster.client.create(namespaces, { metadata: { name: "strict", labels } });
    await cluster.kubectl("create", "serviceaccount", "nodeward-hub", "-n", "strict");
    const pod = { metadata: { name: "hub", namespace: "strict" }, spec: (await podsOf("hub"))[0].spec };
    await eventually(() => cluster.client.create(pods, pod, { dryRun: true }));
  });

  it("applies works in the listed namespaces, and elsewhere names the right that is missing", async () => {
    const [allowed, elsewhere] = [apps.configMap(), apps.configMap({}, { namespace: "default" })];
    const work = await workHandle(cluster, "node-1").create([allowed, elsewhere]);
    await work.reaches("Applied", "False", /cannot list resource "configmaps".* in the namespace "default"/);
    await apps.becomes(allowed);
    await work.remove();
    assert.equal(await apps.read(allowed), undefined);
  });

  it("applies a work with a Role that has all the ordinary verbs", async () => {
    const verbs = ["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"];
    const rules = [{ apiGroups: [""], resources: ["configmaps"], verbs }];
    const metadata = { name: "ordinary", namespace: "apps" };
    await (await apply(one, { apiVersion: "rbac.authorization.k8s.io/v1", kind: "Role", metadata, rules })).remove();
  });

  it("lets the hub create pods and Jobs only as dry runs, and only in the listed namespaces", async () => {
    const asHub = await clientFor(await cluster.issueToken({ account: hubAccount }));
    const job = apps.job();
    for (const object of [
      job,
      { apiVersion: "v1", kind: "Pod", metadata: job.metadata, spec: job.spec.template.spec },
    ]) {
      await asHub.create(resourceOf(object), object, { dryRun: true });
      await refused(asHub.create(resourceOf(object), object), /only as a dry run/);
      const elsewhere = { ...object, metadata: { name: "elsewhere", namespace: "default" } };
      await refused(asHub.create(resourceOf(object), elsewhere, { dryRun: true }), /cannot create/);
    }
  });

  it("lets two nodes share an object, change it, and delete it with the last work", async () => {
    const shared = apps.configMap();
    const works = [await apply(one, shared), await apply(two, shared)];
    await works[1].setManifests([changed(shared, (copy) => (copy.data.key = "new"))]);
    await apps.becomes(shared, ({ data }) => assert.equal(data.key, "new"));
    await works[0].remove();
    assert.ok(await apps.read(shared));
    await works[1].remove();
    assert.equal(await apps.read(shared), undefined);
  });

  it("serves a node whose name is too long for a label or a namespace", async () => {
    const agent = await runAgent(cluster, hub, { nodeName: `${"rack-7.".repeat(10)}example.com` });
    assert.notEqual(labelValueFor(agent.node), agent.node);
    const manifest = apps.configMap();
    await (await apply(agent, manifest)).remove();
    assert.equal(await apps.read(manifest), undefined);
    await agent.stop();
  });

  it("never shows node-2's specs to node-1", async () => {
    await one.stop();
    const stream = await scriptedAgent(cluster, hub, "node-1");
    await stream.completes("ManifestWork");
    await theirs.work.annotate({ changed: "yes" });
    const own = await workHandle(cluster, "node-1").create([apps.configMap()]);
    await eventually(() => assert.ok(stream.latest("ManifestWork", own.name)));
    assert.deepEqual(new Set(stream.items("ManifestWork").map(({ name }) => name)), new Set([own.name]));
    await stream.stop();
    await one.restart();

    await refused(asOne.get(manifestWorks, theirs.work), /cannot get/);
    for (const kind of ["lvmlogicalvolumes", "lvmvolumegroups", "blockdevices"]) {
      await refused(
        asOne.request({ method: "GET", path: `/apis/storage.deckhouse.io/v1alpha1/${kind}` }),
        /cannot list/,
      );
    }
    await refused(
      asOne.request({ method: "GET", path: `/api/v1/namespaces/${systemNamespace}/secrets` }),
      /cannot list/,
    );
  });

  it("keeps node-1 from node-2's records", async () => {
    const { name } = theirs.record.metadata;
    const onlyOwn = /only its own node's records/;
    const patch = (change, options?) => asOne.patch(appliedManifestWorks, { name }, change, options);
    await refused(patch({ metadata: { finalizers: null } }), onlyOwn);
    await refused(patch({ metadata: { labels: { "nodeward.dev/node": "node-1" } } }), onlyOwn);
    await refused(patch({ status: { evictionStartTime: "2020-01-01T00:00:00Z" } }, { subresource: "status" }), onlyOwn);
    await refused(asOne.delete(appliedManifestWorks, { name }), onlyOwn);
    for (const [prefix, node] of [
      ["node-2", "node-1"],
      ["node-1", "node-2"],
    ]) {
      const metadata = { name: `${prefix}.0-next`, labels: { "nodeward.dev/node": node } };
      await refused(asOne.create(appliedManifestWorks, { metadata, spec: theirs.record.spec }), onlyOwn);
    }
  });

  it("keeps node-1 from node-2's objects", async () => {
    const [resource, id] = [resourceOf(theirs.manifest), theirs.manifest.metadata];
    const unmarked = { labels: { [nodeLabelFor("node-2")]: null, ...ownMark.labels } };
    await refused(asOne.patch(resource, id, { data: { key: "mine" } }), /only objects that its node holds/);
    await refused(
      asOne.patch(resource, id, { data: { key: "mine" }, metadata: ownMark }),
      /only objects that its node/,
    );
    await refused(asOne.patch(resource, id, { metadata: unmarked }), /another node's label/);
    await refused(asOne.patch(resource, id, { metadata: { ...ownMark, ownerReferences: null } }), /owner reference/);
    await refused(asOne.delete(resource, id), /may delete only/);
    const path = "/api/v1/namespaces/apps/configmaps";
    const query = { fieldSelector: `metadata.name=${id.name}` };
    await refused(asOne.request({ method: "DELETE", path, query }), /may delete only/);
    const body = { ...(await apps.read(theirs.manifest)), data: { key: "mine" } };
    await refused(
      asOne.request({ method: "PUT", path: `${path}/${id.name}`, body }),
      /only objects that its node holds/,
    );
    await refused(asOne.create(resource, apps.configMap()), /carry its node's label/);
  });

  it("lets node-1's own label excuse no mark of node-2's", async () => {
    const resource = resourceOf(theirs.manifest);
    const { labels, ownerReferences } = (await apps.read(theirs.manifest)).metadata;
    const own = await asOne.create(resource, apps.configMap({}, ownMark));
    for (const metadata of [{ labels: { ...labels, ...ownMark.labels } }, { ...ownMark, ownerReferences }]) {
      await refused(asOne.create(resource, apps.configMap({}, metadata)), /another node's label or owner reference/);
      await refused(asOne.patch(resource, own.metadata, { metadata }), /another node's label or owner reference/);
    }
    await asOne.delete(resource, own.metadata);

    // Its records' names begin with node-1's, up to the dot.
    await cluster.client.create(nodes, { metadata: { name: "node-1.rack" } });
    const dotted = await clientFor(await cluster.issueToken({ node: "node-1.rack" }));
    const name = "node-1.rack.0-next";
    const record = { metadata: { name, labels: { "nodeward.dev/node": "node-1.rack" } }, spec: theirs.record.spec };
    await refused(dotted.create(appliedManifestWorks, record), /only its own node's records/);
    const marks = {
      labels: { [nodeLabelFor("node-1.rack")]: "true" },
      ownerReferences: [{ ...ownerReferences[0], name }],
    };
    await refused(dotted.create(resource, apps.configMap({}, marks)), /owner reference/);
  });

  it("keeps node-1 from any status, from tokens, from the Namespace and from node-2's maintenance", async () => {
    const status = [{ status: { conditions: [] } }, { subresource: "status" }];
    await refused(asOne.patch(manifestWorks, theirs.work, ...status), /cannot patch/);
    await refused(asOne.patch(nodeAgents, { name: "node-2" }, ...status), /cannot patch/);
    const job = await apps.create(apps.job());
    await refused(asOne.patch(resourceOf(job), job.metadata, ...status), /no subresource/);
    await cluster.kubectl("create", "serviceaccount", "app", "-n", "apps");
    const path = "/api/v1/namespaces/apps/serviceaccounts/app/token";
    await refused(asOne.request({ method: "POST", path, body: { spec: {} } }), /no subresource/);
    await refused(asOne.patch(namespaces, { name: "apps" }, { metadata: ownMark }), /to change a Namespace/);
    const spec = { nodeName: "node-2", requestorID: "node-1.example.com" };
    const request = { metadata: { name: "drain", namespace: "apps", ...ownMark }, spec };
    await refused(asOne.create(nodeMaintenances, request), /stands for another node/);
  });

  it("gives no write to an agent's token that proves no node", async () => {
    const nameless = await clientFor(await cluster.issueToken({}));
    const manifest = apps.configMap({}, ownMark);
    await refused(nameless.create(resourceOf(manifest), manifest), /must be bound to a pod or a Node/);
  });

  describe("with cluster-wide rights", () => {
    before(async () => {
      await cluster.helmInstall("--set", "agent.clusterWideRights=true");
      await eventually(() => asOne.list(nodes));
    });

    it("still applies no work in Nodeward's own namespace", async () => {
      const inside = apps.configMap({}, { namespace: systemNamespace });
      const itself = { apiVersion: "v1", kind: "Namespace", metadata: { name: systemNamespace, labels: { a: "b" } } };
      for (const manifest of [inside, itself]) {
        const work = await workHandle(cluster, "node-1").create([manifest]);
        await work.reaches("Applied", "False", /never applied in Nodeward's own namespace/);
        await work.remove();
      }
      assert.equal(await apps.read(inside), undefined);
      assert.equal((await apps.read(itself)).metadata.labels.a, undefined);
    });

    it("still keeps node-1 from node-2's works, Node, NodeAgent and status", async () => {
      const retire = { metadata: ownMark, spec: { desiredState: "Delete" } };
      await refused(asOne.patch(nodeAgents, { name: "node-2" }, retire), /stands for another node/);
      await refused(asOne.patch(nodes, { name: "node-2" }, { metadata: ownMark }), /stands for another node/);
      await refused(asOne.patch(manifestWorks, theirs.work, { metadata: ownMark }), /works only for its own node/);
      const status = [{ status: { conditions: [] } }, { subresource: "status" }];
      await refused(asOne.patch(manifestWorks, theirs.work, ...status), /no subresource/);
    });

    it("has the rights and policies under which the sandbox and all other tests run", async () => {
      const sandbox = await sharedControlPlane();
      const grantsOf = async ({ kubectl }, account: string, namespace: string) => {
        const user = `system:serviceaccount:${systemNamespace}:${account}`;
        const table = await kubectl("auth", "can-i", "--list", "--as", user, "-n", namespace);
        // The order of a row's verbs depends on how the roles are cut.
        return table
          .split("\n")
          .map((row) =>
            row
              .split(/[\s[\]]+/)
              .sort()
              .join(" "),
          )
          .sort();
      };
      for (const account of ["nodeward-hub", agentAccount]) {
        for (const namespace of [systemNamespace, "kube-system"]) {
          const [ours, its] = await Promise.all([cluster, sandbox].map((each) => grantsOf(each, account, namespace)));
          assert.deepEqual(its, ours);
        }
      }
      for (const policy of agentPolicies(systemNamespace, agentAccount)) {
        const [ours, its] = await Promise.all([cluster, sandbox].map((each) => objectsIn(each, "").read(policy)));
        assert.deepEqual(its.spec, ours.spec);
      }
    });
  });
});
