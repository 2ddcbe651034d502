import assert from "node:assert/strict";
import { nodeAgents } from "../../../api/resources.ts";
import { nodes } from "../../../kube/nodes.ts";
import { sharedControlPlane, uniqueName } from "../../support/control-plane.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { runAgent, runHub } from "../../support/rig.ts";
import { startStorageNode, storageObjects, thick } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";

describe("the volumes of a deleted Node", () => {
  needsRoot();
  let hub, node, returned;
  after(async () => {
    for (const each of [returned, node, hub]) await each?.stop();
  });

  it("can be deleted with no agent, and keep their data", async () => {
    const plane = await sharedControlPlane();
    const { groups, volumes } = storageObjects(plane.client);
    hub = await runHub(plane);
    node = await startStorageNode(plane, hub);
    const [early, late] = [uniqueName("vol"), uniqueName("vol")];
    for (const name of [early, late]) await volumes.create(name, thick(node.group.name, name, "4Mi"));
    for (const name of [early, late]) await volumes.phase(name, "Created");
    await node.agent.stop();
    await volumes.delete(early);
    await volumes.reason(early, "AgentDisconnected", "nodeward.dev/Delivered");

    await plane.client.delete(nodes, { name: node.agent.node });
    await volumes.gone(early);
    assert.equal((await volumes.get(late)).metadata.finalizers.length, 1);
    await volumes.delete(late);
    await groups.delete(node.group.name);
    await Promise.all([volumes.gone(late), groups.gone(node.group.name)]);

    const { nodeName, storage, storageEnv, devices } = node.agent.options;
    returned = await runAgent(plane, hub, { nodeName, storage, storageEnv, devices });
    await eventually(async () => {
      assert.equal((await plane.client.get(nodeAgents, { name: nodeName })).status.orphanCount, 2);
    });
    assert.deepEqual(Object.keys(await node.lvs()).sort(), [early, late].sort());
  });
});
