import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { tokenAudience } from "../../../api/names.ts";
import { rescanKind } from "../../../proto/stream.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { builtCommand } from "../../support/sandbox.ts";
import { scriptedAgent } from "../../support/scripted-agent.ts";
import { startStorageNode } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";
import { releaseSteps } from "./release-steps.ts";
import { useRig } from "./rig.ts";

describe("the agent's answer before a node is given back", () => {
  const rig = useRig();
  const { readyWithOneQueued, isHeld, reportGroup, groupOn } = releaseSteps(rig);
  const unanswered = "was asked at 20\\S+ to read its volume groups again, and has not answered.*restart.*upgrade";
  const questionsTo = (agent) => agent.items(rescanKind).filter(({ gone }) => !gone);
  const question = (agent, at) => eventually(() => questionsTo(agent)[at] ?? assert.fail("not asked"));
  const answer = (agent, { name }) => agent.call.write({ items: [{ kind: rescanKind, name }] });

  it("is awaited from a real agent that is stopped by a signal", async () => {
    const { plane } = rig;
    const [node, next] = await readyWithOneQueued();
    const env = {
      NODEWARD_NODE_NAME: node,
      NODEWARD_KUBECONFIG: await plane.kubeconfigFor(await plane.issueToken({ node })),
      NODEWARD_HUB_ADDRESS: rig.hub.address,
      NODEWARD_HUB_CA_FILE: plane.caFile,
      NODEWARD_HUB_TOKEN_FILE: await plane.writeFile(await plane.issueToken({ node, audience: tokenAudience })),
    };
    const child = spawn(process.execPath, [await builtCommand(), "agent", "--storage", "off"], {
      env,
      stdio: "ignore",
    });
    const ended = once(child, "exit");
    try {
      await eventually(() => plane.kubectl("wait", "--for=condition=Connected", "--timeout=0", `nodeagent/${node}`));
      child.kill("SIGSTOP");
      await rig.remove(node);
      await isHeld(node, next, unanswered);
      child.kill("SIGCONT");
      await rig.reaches(next, "Ready");
      assert.equal(await rig.isCordoned(node), false);
    } finally {
      child.kill("SIGKILL");
      await ended;
    }
  });

  it("does not count if it was asked for before another wait, and is not asked for at rest", async () => {
    const [node, next] = await rig.nodes(2);
    const agent = await scriptedAgent(rig.plane, rig.hub, node);
    agent.freeze();
    const group = await groupOn(agent, "data", true);
    await rig.request(node);
    await rig.reaches(node, "Ready");
    await rig.request(next);
    assert.deepEqual(questionsTo(agent), []);
    await rig.remove(node);
    const first = await question(agent, 0);
    await reportGroup(agent, group, false);
    answer(agent, first);
    await isHeld(node, next, "no longer is");
    await reportGroup(agent, group, true);
    const second = await question(agent, 1);
    answer(agent, first);
    await isHeld(node, next, unanswered);
    assert.equal(questionsTo(agent).length, 2);
    answer(agent, second);
    await rig.reaches(next, "Ready");
  });

  it("is asked for again on a new stream", async () => {
    const [node, next] = await readyWithOneQueued();
    const agent = await scriptedAgent(rig.plane, rig.hub, node);
    agent.freeze();
    await rig.remove(node);
    await question(agent, 0);
    await scriptedAgent(rig.plane, rig.hub, node);
    await rig.reaches(next, "Ready");
  });

  describe("from real LVM", () => {
    needsRoot();

    it("follows a new read, and so shows a disk that went while the agent could not look", async () => {
      const [node, next] = await rig.nodes(2);
      const host = await startStorageNode(rig.plane, rig.hub, { disks: 2, agentOptions: { nodeName: node } });
      await rig.request(node);
      await rig.reaches(node, "Ready");
      await rig.request(next);
      const stuck = await host.wrapper.fault("fullreport", 'hold; lvm "$@"');
      await rig.remove(node);
      await stuck.reached();
      await host.disks[1].pull();
      await isHeld(node, next, unanswered);
      await stuck.lift();
      await isHeld(node, next, `${host.group.name} was Ready and no longer is`);
      await host.disks[1].plug();
      await rig.reaches(next, "Ready");
      await host.stop();
    });
  });
});
