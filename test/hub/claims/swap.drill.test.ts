import assert from "node:assert/strict";
import { swapAnnotations } from "../../../api/claim-names.ts";
import { moveAnnotations } from "../../../api/move-names.ts";
import { nodeLabelOf } from "../../../hub/inventory/node-claims.ts";
import { commitSwap, hasSwapped } from "../../../hub/volume-swap.ts";
import { startApiProxy } from "../../support/api-proxy.ts";
import { hubAccount, sharedControlPlane } from "../../support/control-plane.ts";
import { hubKiller } from "../../support/fatal-writes.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { runHub } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { thick } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";
import { backedUp, claimsRig, orphansCommand, removeNodes, uuidIn } from "./rig.ts";

describe("the swap of a claim's volume", () => {
  const clock = skippingClock();
  let plane, proxy, hub, rig, home, away, usual, killer;
  needsRoot();

  before(async () => {
    plane = await sharedControlPlane();
    await removeNodes(plane);
    proxy = await startApiProxy(plane);
    const kubeconfig = await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount }), proxy.server);
    [hub, rig] = await Promise.all([runHub(plane, { kubeconfig }), claimsRig(plane, { timeoutMs: 120_000 })]);
    [home, away] = await Promise.all([0, 1].map(() => rig.addNode(hub, undefined, { clock })));
    usual = await rig.addClass({}, { mountOptions: ["noatime"] });
    killer = hubKiller(proxy, hub, () => clock.skip(2500));
  });

  afterEach(() => killer?.spare());

  after(async () => {
    await Promise.all([home?.stop(), away?.stop(), hub?.stop()]);
    await proxy?.stop();
    if (plane) await removeNodes(plane);
  });

  /** A claim at home, and a volume for it on the other node. */
  async function prepare(name: string, className = usual, spec = {}) {
    const claim = await rig.create(name, className, { node: home.name, ...spec });
    const target = `${rig.namespace}-${name}`;
    await rig.volumes.create(target, thick(away.group.name, target, "8Mi"));
    const [pv] = await Promise.all([rig.bound(name), rig.volumes.phase(target, "Created")]);
    const commit = async () =>
      commitSwap(plane.client, pv, { volume: await rig.volumes.get(target), node: away.name, isCopy: true });
    return { claim, pv, source: pv.metadata.name, target, commit };
  }

  const swapped = ({ source, target }) =>
    eventually(async () => assert.ok(hasSwapped(await rig.volumes.get(target), await rig.pvs.get(source))), {
      timeoutMs: 120_000,
    });

  it("keeps the claim and both volumes, though the hub dies at every write", async () => {
    const swap = await prepare("data");
    const { claim, pv, source, target } = swap;
    await rig.pvs.patch(source, { metadata: { labels: { team: "shop" } } });
    const fatal = killer.killAfter((write) => !write.endsWith("/status"));
    await swap.commit();
    await swapped(swap);
    await killer.spare();
    for (const write of ["PATCH", "DELETE", "POST"]) assert.ok(fatal.includes(`${write} persistentvolumes`), write);

    const { metadata, status } = await rig.until("data", ({ status }) => status.phase === "Bound");
    assert.equal(metadata.uid, claim.metadata.uid);
    assert.equal(metadata.annotations["volume.kubernetes.io/selected-node"], away.name);
    assert.deepEqual([status.capacity.storage, status.conditions], ["8Mi", undefined]);
    const now = await rig.pvs.get(source);
    assert.deepEqual(
      [now.spec.persistentVolumeReclaimPolicy, now.spec.mountOptions, now.metadata.labels, nodeLabelOf(now)],
      ["Delete", ["noatime"], { team: "shop" }, away.name],
    );
    assert.equal(uuidIn(now), (await away.lvs())[target].lv_uuid);
    await eventually(async () => {
      assert.match((await away.lvs())[target].lv_tags, new RegExp(`claim=${rig.namespace}/data`));
      assert.doesNotMatch((await home.lvs())[source].lv_tags, /claim=/);
    });
    assert.equal((await home.lvs())[source].lv_uuid, uuidIn(pv));

    await rig.resize("data", "16Mi");
    await rig.pvs.until(source, (_, { spec }) => spec.capacity.storage === "16Mi");
    assert.equal((await rig.volumes.get(source)).spec.size, "8Mi");
    await rig.delete("data");
    await Promise.all([rig.pvs.gone(source), rig.volumes.gone(target)]);
    assert.equal((await away.lvs())[target], undefined);
    // The former volume is neither reclaimed nor taken for the old data of the next claim of that name.
    await rig.create("data", usual, { node: home.name });
    await rig.bound("data");
    assert.equal((await home.lvs())[source].lv_uuid, uuidIn(pv));
  });

  it("follows the policy Delete if the claim is deleted midway, at whichever write that is", async () => {
    for (let at = 1, wasKilled = true; wasKilled; at++) {
      const swap = await prepare(`hasty-${at}`);
      let writes = 0;
      const fatal = killer.killAfter(
        (write) => write.endsWith(" persistentvolumes") && ++writes === at,
        () => rig.delete(`hasty-${at}`),
      );
      await swap.commit();
      await eventually(
        async () =>
          writes >= at || assert.ok(hasSwapped(await rig.volumes.get(swap.target), await rig.pvs.get(swap.source))),
      );
      wasKilled = writes >= at;
      if (wasKilled) await eventually(() => assert.equal(fatal.length, 1));
      await killer.spare();
      if (!wasKilled) {
        assert.ok(writes >= 5, `the swap took only ${writes} writes`);
        await rig.delete(`hasty-${at}`);
      }
      await rig.volumes.gone(swap.target);
      await rig.pvs.gone(swap.source);
      assert.equal((await away.lvs())[swap.target], undefined);
      assert.equal((await home.lvs())[swap.source].lv_uuid, uuidIn(swap.pv));
    }
  });

  it("follows the policy Retain likewise, and the new volume is the next claim's old data", async () => {
    const swap = await prepare("kept", await rig.addClass({}, { reclaimPolicy: "Retain" }));
    killer.killAfter(
      (write) => write === "DELETE persistentvolumes",
      () => rig.delete("kept"),
    );
    await swap.commit();
    await swapped(swap);
    await killer.spare();
    const { spec } = await rig.pvs.until(swap.source, ({ phase }) => phase === "Released");
    assert.deepEqual([spec.persistentVolumeReclaimPolicy, spec.csi.volumeHandle], ["Retain", swap.target]);
    await rig.create("kept", usual, { node: home.name });
    await rig.waits("kept", "OldDataFound");
    const { stdout } = await orphansCommand(plane, ["adopt", `${rig.namespace}/kept`]);
    assert.match(stdout, new RegExp((await away.lvs())[swap.target].lv_uuid));
  });

  it("holds growth until it has ended, and a move's old copy goes with the claim", async () => {
    const swap = await prepare("held", usual, { volumeMode: "Block" });
    const marks = { [swapAnnotations.heldBy]: "a test", [moveAnnotations.oldCopyOf]: swap.claim.metadata.uid };
    await rig.volumes.annotate(swap.source, { [swapAnnotations.heldBy]: "a test" });
    await rig.resize("held", "16Mi");
    assert.match(await rig.waits("held", "VolumeResizeFailed", "ControllerResizeError"), /held by a test/);
    await swap.commit();
    await rig.until("held", ({ status }) => status.capacity?.storage === "16Mi" && !status.conditions);
    assert.equal((await rig.volumes.get(swap.source)).spec.size, "8Mi");
    await hub.stop();
    await rig.volumes.annotate(swap.source, marks);
    await rig.delete("held");
    await hub.restart();
    clock.skip(2500);
    await Promise.all([rig.freed(home, swap.source), rig.volumes.gone(swap.target)]);
  });

  it("is void on a volume whose object comes from a backup", async () => {
    const swap = await prepare("restored");
    await hub.stop();
    const saved = backedUp(await swap.commit());
    await rig.volumes.vanish(swap.target);
    await rig.volumes.create(swap.target, saved.spec, saved.metadata);
    await hub.restart();
    await rig.volumes.until(swap.target, (_, { metadata }) => !metadata.annotations[swapAnnotations.record]);
    assert.equal((await rig.pvs.get(swap.source)).metadata.uid, swap.pv.metadata.uid);
  });
});
