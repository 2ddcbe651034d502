import assert from "node:assert/strict";
import { findCondition } from "../../api/conditions.ts";
import { sha256 } from "../../api/names.ts";
import { nodeAgents } from "../../api/resources.ts";
import { version } from "../../api/version.ts";
import { namespaces } from "../../kube/built-in.ts";
import { sharedControlPlane, uniqueName } from "../support/control-plane.ts";
import { runAgent, runHub } from "../support/rig.ts";
import { eventually } from "../support/wait.ts";

describe("enrolment", () => {
  let plane, hub, agent;
  const statusOf = async (name) => (await plane.client.get(nodeAgents, { name }))?.status;
  const reaches = (type, reason) =>
    eventually(async () => {
      const condition = findCondition((await statusOf(agent.node))?.conditions, type);
      assert.equal(condition?.reason, reason);
      return condition;
    });

  before(async () => {
    plane = await sharedControlPlane();
    hub = await runHub(plane);
  });
  afterEach(() => agent.stop());
  after(() => hub.stop());

  it("gives a node a NodeAgent and a labelled work namespace", async () => {
    agent = await runAgent(plane, hub);
    const system = await plane.client.get(namespaces, { name: "kube-system" });
    const { observedState, agentID, hubHash, workNamespace, version: shown } = await statusOf(agent.node);
    assert.deepEqual(
      [observedState, agentID, hubHash, workNamespace, shown],
      ["Created", agent.node, sha256(`${system.metadata.uid}/nodeward-system`), agent.node, version],
    );
    const namespace = await plane.client.get(namespaces, { name: agent.node });
    assert.equal(namespace.metadata.labels["nodeward.dev/work-namespace"], "true");
  });

  it("derives a namespace for a node whose name cannot be one", async () => {
    agent = await runAgent(plane, hub, { nodeName: `${uniqueName("rack")}.${"x".repeat(60)}.example` });
    const { workNamespace } = await statusOf(agent.node);
    assert.match(workNamespace, /^rack-\w+-x+-[0-9a-f]{16}$/);
    assert.ok(await plane.client.get(namespaces, { name: workNamespace }));
  });

  it("does not use an existing namespace until an admin labels it", async () => {
    const name = uniqueName("node");
    await plane.client.create(namespaces, { metadata: { name } });
    agent = await runAgent(plane, hub, { nodeName: name });
    assert.match((await reaches("WorkNamespaceReady", "NotLabelled")).message, /kubectl label namespace/);
    await plane.kubectl("label", "namespace", name, "nodeward.dev/work-namespace=true");
    await reaches("WorkNamespaceReady", "Ready");
  });

  it("follows the agent's connection, with events", async () => {
    agent = await runAgent(plane, hub);
    await agent.stop();
    await reaches("Connected", "Disconnected");
    await agent.restart();
    await reaches("Connected", "Connected");
    const selector = `involvedObject.name=${agent.node}`;
    await eventually(async () =>
      assert.match(await plane.kubectl("get", "events", "--field-selector", selector), /Disconnected/),
    );
  });

  it("makes a deleted NodeAgent again", async () => {
    agent = await runAgent(plane, hub);
    await plane.client.delete(nodeAgents, { name: agent.node });
    await reaches("Connected", "Connected");
  });
});
