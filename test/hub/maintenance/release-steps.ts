import assert from "node:assert/strict";
import { findCondition } from "../../../api/conditions.ts";
import { lvmVolumeGroups } from "../../../api/resources.ts";
import { groupKind } from "../../../proto/stream.ts";
import { finding } from "../../support/findings.ts";
import { eventually } from "../../support/wait.ts";

/** What the tests of giving a node back have in common. */
export function releaseSteps(rig) {
  async function readyWithOneQueued() {
    const [node, next] = await rig.nodes(2);
    await rig.request(node);
    await rig.reaches(node, "Ready");
    await rig.request(next);
    return [node, next];
  }

  async function isHeld(node, next, cause) {
    await eventually(async () => {
      const released = findCondition((await rig.read(node)).status.conditions, "nodeward.dev/Released");
      assert.match(`${released?.status} ${released?.message}`, new RegExp(`^False waiting since 20.*${cause}`));
    });
    await rig.caughtUp();
    await rig.reaches(next, "Pending", new RegExp(`held by ${node}`));
    assert.equal(await rig.isCordoned(node), true);
  }

  /** Has the agent report a group, and with that all of its groups. */
  async function reportGroup(agent, name, isWell) {
    const { uid, revision } = await eventually(() => agent.latest(groupKind, name) ?? assert.fail("not sent yet"));
    const conditions = [
      finding("VGReady", isWell, isWell ? "Ready" : "MissingDisk", isWell ? "well" : "a disk is missing"),
    ];
    const items = [{ kind: groupKind, name, uid, revision, state: "Created", conditions }];
    agent.call.write({ items, completeKinds: [groupKind] });
  }

  async function groupOn(agent, actualVGNameOnTheNode, isWell) {
    const name = `${agent.node}-${actualVGNameOnTheNode}`;
    const spec = { type: "Local", local: { nodeName: agent.node }, actualVGNameOnTheNode, blockDeviceSelector: {} };
    await rig.client.create(lvmVolumeGroups, { metadata: { name }, spec });
    await reportGroup(agent, name, isWell);
    await eventually(async () => {
      assert.equal((await rig.client.get(lvmVolumeGroups, { name })).status?.phase, isWell ? "Ready" : "NotReady");
    });
    return name;
  }

  return { readyWithOneQueued, isHeld, reportGroup, groupOn };
}
