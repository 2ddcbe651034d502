import assert from "node:assert/strict";
import { status as grpc } from "@grpc/grpc-js";
import { tokenAudience } from "../../../api/names.ts";
import { resourceOf } from "../../../api/object.ts";
import { manifestWorks, nodeAgents } from "../../../api/resources.ts";
import { nodes } from "../../../kube/nodes.ts";
import { pods } from "../../../kube/workload-kinds.ts";
import { systemNamespace, uniqueName } from "../../support/control-plane.ts";
import { openStream } from "../../support/scripted-agent.ts";
import { eventually } from "../../support/wait.ts";
import { useRetirementRig } from "./rig.ts";

describe("a deleted Node", () => {
  const rig = useRetirementRig({ evictionBrakeWorks: 2, evictionBrakePercent: 0 });
  // What other files left on nodes without a Node would count towards the brake.
  before(async () => {
    for (const { metadata } of (await rig.client.list(nodeAgents)).items) await rig.agents.delete(metadata.name);
  });

  it("with no volumes loses its records after the grace period, but no object that a work orphans", async () => {
    const agent = await rig.agent({ evictionGracePeriodMs: 120_000 });
    const { node } = agent;
    await Promise.all([rig.addWork(node, "goes"), rig.addWork(node, "stays")]);
    await agent.stop();
    const orphaning = { spec: { deleteOption: { propagationPolicy: "Orphan" } } };
    await rig.client.patch(manifestWorks, { namespace: node, name: "stays" }, orphaning);
    await rig.client.delete(nodes, { name: node });
    await rig.departs(node, "GracePeriod", /go at 20/);
    assert.equal((await rig.records(node)).length, 2);

    rig.clock.skip(122_000);
    await rig.agents.gone(node);
    assert.deepEqual((await rig.client.list(manifestWorks, { namespace: node })).items, []);
    await eventually(async () =>
      assert.deepEqual([await rig.records(node), await rig.object(node, "goes")], [[], undefined]),
    );
    assert.equal((await rig.object(node, "stays")).metadata.ownerReferences, undefined);
  });

  it("keeps them if it returns in time", async () => {
    const agent = await rig.agent();
    await rig.addWork(agent.node, "stays");
    const { uid } = (await rig.object(agent.node, "stays")).metadata;
    await agent.stop();
    await rig.client.delete(nodes, { name: agent.node });
    await rig.departs(agent.node, "GracePeriod");
    await rig.agent({ nodeName: agent.node });
    await rig.agents.until(agent.node, ({ conditions }) => conditions.every(({ type }) => type !== "NodeDeleted"));
    assert.equal((await rig.object(agent.node, "stays")).metadata.uid, uid);
  });

  it("keeps its works if most works have lost their Nodes, also when some return, until an admin decides", async () => {
    const agents = await Promise.all([1, 2, 3].map(() => rig.agent({ evictionGracePeriodMs: 20_000 })));
    const [back, decided, waiting] = agents.map(({ node }) => node);
    for (const agent of agents) {
      await rig.addWork(agent.node, "stays");
      await agent.stop();
    }
    for (const { node } of agents) await rig.client.delete(nodes, { name: node });
    for (const { node } of agents)
      await rig.skipUntil(() => rig.says(node, "ManyNodesMissing", "NodeDeleted", /--force/), 5000);

    await rig.agent({ nodeName: back });
    await rig.retire(decided, { force: true });
    await rig.skipUntil(async () => assert.equal(await rig.agents.get(decided), undefined), 5000);
    const { metadata } = await rig.agents.patch(waiting, { spec: { skipDrain: true } });
    await rig.agents.until(waiting, ({ conditions }) =>
      conditions.some((each) => each.reason === "ManyNodesMissing" && each.observedGeneration === metadata.generation),
    );
    assert.ok((await rig.work(back, "stays")) && (await rig.work(waiting, "stays")));
  });

  it("is not what a restored NodeAgent without a Node means", async () => {
    const name = uniqueName("node");
    await rig.client.create(nodeAgents, { metadata: { name }, spec: {} });
    await rig.departs(name, "NeverSeen");
  });
});

describe("a revoked token", () => {
  const account = uniqueName("agents");
  const rig = useRetirementRig({ agentServiceAccount: account });
  const accounts = resourceOf({ apiVersion: "v1", kind: "ServiceAccount" });
  beforeEach(() => rig.plane.createAccount(account));

  async function assertEndsWith(token: string, node: string, revoke: () => Promise<void>, message: RegExp) {
    const stream = await openStream(rig.plane, rig.hub, token);
    stream.hello(node);
    await eventually(() => assert.notEqual(stream.messages.length, 0));
    await revoke();
    const { code, details } = await stream.ended;
    assert.equal(code, grpc.UNAUTHENTICATED);
    assert.match(details, message);
    // The API server remembers its earlier review for some seconds.
    const again = await openStream(rig.plane, rig.hub, token);
    again.hello(node);
    assert.deepEqual([(await again.ended).code, again.messages], [grpc.UNAUTHENTICATED, []]);
  }

  it("ends its stream when its Node or its service account is deleted", async () => {
    for (const [resource, pattern] of [
      [nodes, /Node .* deleted/],
      [accounts, /ServiceAccount .* deleted/],
    ]) {
      const node = await rig.cluster.node();
      const token = await rig.plane.issueToken({ account, node, audience: tokenAudience });
      const name = resource === nodes ? { name: node } : { namespace: systemNamespace, name: account };
      await assertEndsWith(token, node, () => rig.client.delete(resource, name), pattern);
    }
  });

  it("ends its stream when its pod is deleted", async () => {
    const node = await rig.cluster.node();
    const metadata = { namespace: systemNamespace, ownerReferences: [] };
    const name = await rig.cluster.pod(node, { metadata, spec: { serviceAccountName: account } });
    const spec = { audiences: [tokenAudience], boundObjectRef: { apiVersion: "v1", kind: "Pod", name } };
    const path = `/api/v1/namespaces/${systemNamespace}/serviceaccounts/${account}/token`;
    const { status } = await rig.client.request({ method: "POST", path, body: { spec } });
    const remove = () => rig.client.delete(pods, { namespace: systemNamespace, name }, { gracePeriodSeconds: 0 });
    await assertEndsWith(status.token, node, remove, /Pod .* deleted/);
  });
});
