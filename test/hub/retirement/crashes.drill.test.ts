import assert from "node:assert/strict";
import { findCondition, isTrue } from "../../../api/conditions.ts";
import { startApiProxy } from "../../support/api-proxy.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { eventually } from "../../support/wait.ts";
import { useRetirementRig } from "./rig.ts";

describe("a retirement whose hub dies at each step", () => {
  needsRoot();
  let proxy;
  const rig = useRetirementRig({
    async server(plane) {
      proxy = await startApiProxy(plane);
      return proxy.server;
    },
  });

  /**
   * A hub dies when a write of the retirement's has reached the API server, before it hears the answer: at the first
   * to each path in each step. Gives the steps in which hubs died.
   */
  async function crashThrough(node: string, start: () => Promise<unknown>) {
    const diedAt = new Map();
    let step = "";
    proxy.fault = ({ method, url: { pathname } }, forward) => {
      const isOthers = /reviews$|events$|\/status$/.test(pathname) && !pathname.endsWith(`/nodeagents/${node}/status`);
      if (method === "GET" || isOthers) return false;
      const { scope } = rig.hub;
      return rig.agents.get(node).then(({ status }) => {
        step = status.retirement?.step ?? "none";
        const write = `${step} ${method} ${pathname}`;
        if (diedAt.has(write) || scope.signal.aborted) return false;
        diedAt.set(write, step);
        forward(() => {
          scope.abort();
          return false;
        });
        return true;
      });
    };
    await start();
    for (let isOver = false; !isOver; ) {
      await eventually(async () => {
        const { conditions } = (await rig.agents.get(node)).status;
        isOver = isTrue(conditions, "Retired");
        // Each new hub gives the agent time to find it, and may set its timer after any one skip.
        if (findCondition(conditions, "Retired")?.reason === "Forcing") rig.clock.skip(2000);
        assert.ok(isOver || rig.hub.scope.signal.aborted, JSON.stringify(conditions));
      });
      if (isOver) proxy.fault = undefined;
      await rig.hub.restart();
    }
    await eventually(async () => assert.equal(await rig.request(node), undefined));
    assert.equal(await rig.cluster.isCordoned(node), true);
    return [...new Set(diedAt.values())];
  }

  it("still removes the works and the volumes, and is acknowledged", async function () {
    this.timeout(300_000);
    const machine = await rig.storageNode();
    const { node } = machine.agent;
    await Promise.all([rig.addVolume(machine), rig.addWork(node, "goes")]);
    const steps = await crashThrough(node, () => rig.retire(node, { volumePolicy: "Delete" }));
    assert.deepEqual(steps, [
      "none",
      "Draining",
      "WithdrawingWorks",
      "RemovingVolumes",
      "Acknowledging",
      "Revoking",
      "Done",
    ]);
    const status = await rig.reaches(node, "Acknowledged");
    assert.deepEqual([status.observedState, status.leftovers], ["Deleted", undefined]);
    assert.deepEqual([await rig.object(node, "goes"), await rig.records(node)], [undefined, []]);
    assert.equal(await machine.group.lvm("vgs", "--noheadings"), "");
  });

  it("still forces a node out with all its leftovers on record, and destroys none", async function () {
    this.timeout(300_000);
    const machine = await rig.storageNode();
    const { node } = machine.agent;
    const [volume] = await Promise.all([rig.addVolume(machine), rig.addWork(node, "left")]);
    await machine.agent.stop();
    await rig.agents.reason(node, "Disconnected", "Connected");
    const start = () => rig.retire(node, { volumePolicy: "Delete", force: true });
    const steps = await crashThrough(node, start);
    assert.deepEqual(steps, ["none", "Revoking", "Done"]);
    assert.equal((await rig.reaches(node, "Forced")).leftoverCount, 3);
    assert.deepEqual([await rig.work(node, "left"), await rig.volumes.get(volume)], [undefined, undefined]);

    await rig.cancel(node);
    await machine.agent.restart();
    await rig.agents.until(node, ({ orphanCount }) => orphanCount === 1);
    assert.deepEqual(Object.keys(await machine.lvs()), [volume]);
  });
});
