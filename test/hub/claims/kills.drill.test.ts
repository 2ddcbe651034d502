import assert from "node:assert/strict";
import { handoverAnnotations } from "../../../api/claim-names.ts";
import { startApiProxy } from "../../support/api-proxy.ts";
import { hubAccount, sharedControlPlane } from "../../support/control-plane.ts";
import { hubKiller } from "../../support/fatal-writes.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { runHub } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";
import { claimsRig, removeNodes, uuidIn } from "./rig.ts";

describe("a hub that is killed after a write for a claim", () => {
  const agentClock = skippingClock();
  let plane, proxy, hub, rig, node, usual, killer;
  needsRoot();

  before(async () => {
    plane = await sharedControlPlane();
    await removeNodes(plane);
    proxy = await startApiProxy(plane);
    const kubeconfig = await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount }), proxy.server);
    // One wait spans up to ten starts of the hub.
    [hub, rig] = await Promise.all([runHub(plane, { kubeconfig }), claimsRig(plane, { timeoutMs: 120_000 })]);
    [node, usual] = await Promise.all([rig.addNode(hub, undefined, { clock: agentClock }), rig.addClass()]);
    // Past the agent's longest pause before it connects again.
    killer = hubKiller(proxy, hub, () => agentClock.skip(2500));
  });

  afterEach(() => killer?.spare());

  after(async () => {
    await Promise.all([node?.stop(), hub?.stop()]);
    await proxy?.stop();
    if (plane) await removeNodes(plane);
  });

  async function isHandedOver(name: string) {
    const volume = await rig.volumes.get(name);
    return volume?.status?.phase === "Created" && !volume.metadata.annotations[handoverAnnotations.awaitedBy];
  }

  it("makes one volume, grows it once and removes it, though it dies at every write", async () => {
    const fatal = killer.killAfter(() => true);
    await rig.create("data", usual, { node: node.name, volumeMode: "Block" });
    const pv = await rig.bound("data");
    const { name } = pv.metadata;
    await rig.resize("data", "16Mi");
    await rig.until("data", ({ status }) => status.capacity.storage === "16Mi");
    assert.deepEqual(
      Object.values(await node.lvs()).map(({ lv_uuid }) => lv_uuid),
      [uuidIn(pv)],
    );
    await rig.delete("data");
    await rig.freed(node, name);
    for (const command of ["lvcreate", "lvextend", "lvremove"])
      assert.equal((await node.wrapper.calls(command, name)).length, 1, command);
    const kinds = ["lvmlogicalvolumes", "persistentvolumes"];
    const expected = kinds.flatMap((kind) => ["POST", "PATCH", "DELETE"].map((method) => `${method} ${kind}`));
    for (const write of [...expected, "PATCH persistentvolumeclaims/status"]) assert.ok(fatal.includes(write), write);
  });

  it("leaks nothing if the claim is deleted while it is dead, at whichever write that is", async () => {
    for (let at = 1, wasKilled = true; wasKilled; at++) {
      const name = `hasty-${at}`;
      let writes = 0;
      const fatal = killer.killAfter(
        () => ++writes === at,
        () => rig.delete(name),
      );
      const volume = `pvc-${(await rig.create(name, usual, { node: node.name })).metadata.uid}`;
      await eventually(async () => assert.ok(writes >= at || (await isHandedOver(volume))));
      wasKilled = writes >= at;
      if (wasKilled) {
        await eventually(() => assert.equal(fatal.length, 1));
        await killer.reviving;
      } else {
        assert.ok(writes >= 5, `provisioning took only ${writes} writes`);
        proxy.fault = undefined;
        await rig.delete(name);
      }
      await rig.freed(node, volume);
    }
    assert.deepEqual(await node.lvs(), {});
  });
});
