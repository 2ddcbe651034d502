import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { connect } from "node:http2";
import { leases } from "../../kube/built-in.ts";
import { KubeClient } from "../../kube/client.ts";
import { loadCredentials } from "../../kube/credentials.ts";
import { hubAccount, systemNamespace } from "../support/control-plane.ts";
import { own } from "../support/replicas.ts";
import { loggedScope } from "../support/rig.ts";
import { nodeward } from "../support/sandbox.ts";
import { eventually } from "../support/wait.ts";
import { emptyCluster } from "./cluster.ts";

describe("priority and fairness, as install.yaml sets it", () => {
  const records = "/apis/work.open-cluster-management.io/v1/appliedmanifestworks";
  const sessions = [];
  let cluster, ca, ofHub, ofAgent;

  function open() {
    sessions.push(connect(cluster.server, { ca }).on("error", () => {}));
    const session = sessions.at(-1);
    return (token: string, method: string, path: string) =>
      session
        .request({ ":method": method, ":path": path, authorization: `Bearer ${token}` }, { endStream: false })
        .on("error", () => {});
  }

  before(async () => {
    cluster = await emptyCluster();
    await cluster.kubectlInstall();
    await cluster.createNode("node-1");
    ca = await readFile(cluster.caFile);
    [ofHub, ofAgent] = await Promise.all([{ account: hubAccount }, { node: "node-1" }].map(cluster.issueToken));
  });
  afterEach(() => sessions.splice(0).forEach((session) => session.destroy()));
  after(() => cluster?.stop());

  it("puts the hub's Lease, the hub's other requests and the agents' into three levels", async () => {
    const { items } = JSON.parse(await cluster.kubectl("get", "prioritylevelconfigurations", "--output=json"));
    const send = open();
    const ofLeases = `/apis/coordination.k8s.io/v1/namespaces/${systemNamespace}/leases`;
    for (const [token, method, path, level] of [
      [ofHub, "PATCH", `${ofLeases}/nodeward-hub`, "leader-election"],
      [ofHub, "POST", ofLeases, "leader-election"],
      [
        ofHub,
        "GET",
        `${ofLeases}?watch=true&resourceVersion=0&fieldSelector=metadata.name=nodeward-hub`,
        "leader-election",
      ],
      [ofHub, "GET", "/api/v1/nodes", "workload-low"],
      [ofAgent, "GET", records, "nodeward-agent"],
      [ofAgent, "POST", "/api/v1/namespaces/default/configmaps", "nodeward-agent"],
      [ofAgent, "GET", "/apis/apps/v1", "nodeward-agent"],
      [ofAgent, "PATCH", `${ofLeases}/nodeward-hub`, "nodeward-agent"],
    ]) {
      await eventually(async () => {
        const [headers] = await once(send(token, method, path).end(), "response");
        const landed = items.find(({ metadata }) => metadata.uid === headers["x-kubernetes-pf-prioritylevel-uid"]);
        assert.equal(landed.metadata.name, level, `${method} ${path}`);
      });
    }
  });

  it("lets the hub write its Lease while agents hold every seat that they can get", async () => {
    // More than the API server has seats. A request keeps its seat while its body is awaited. One that only queues
    // is turned away after a while.
    let answered = 0;
    for (const send of Array.from({ length: 8 }, open)) {
      for (let count = 0; count < 90; count++) {
        const stream = send(ofAgent, "POST", records).once(
          "response",
          (headers) => headers[":status"] === 429 || answered++,
        );
        stream.write("{");
      }
    }
    await eventually(async () => {
      const queued = /^apiserver_flowcontrol_current_inqueue_requests\{.*level="nodeward-agent"\} [1-9]/m;
      assert.ok(queued.test(await cluster.kubectl("get", "--raw", "/metrics")), "no agent has to wait");
    });
    const { scope, stop } = loggedScope("hub");
    const hub = KubeClient.open(scope, loadCredentials(await cluster.kubeconfigFor(ofHub)), "test");
    const lease = await hub.create(leases, { metadata: own("nodeward-hub"), spec: { holderIdentity: "a" } });
    await hub.patchSeen(leases, lease, { spec: { holderIdentity: "b" } });
    assert.equal(answered, 0);
    await stop();
  });

  it("goes with nodeward uninstall", async () => {
    const ours = async () =>
      (await cluster.kubectl("get", "flowschemas,prioritylevelconfigurations", "--output=name")).match(/nodeward/g);
    assert.equal((await ours()).length, 3);
    const { code, stderr } = await nodeward(["uninstall", "--yes", "--kubeconfig", cluster.kubeconfig]);
    assert.equal(code, 0, stderr);
    assert.equal(await ours(), null);
  });
});
