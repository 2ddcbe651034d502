import assert from "node:assert/strict";
import { findCondition } from "../../../api/conditions.ts";
import { nodeAgents } from "../../../api/resources.ts";
import { installApi } from "../../../cli/sandbox/cluster.ts";
import { startControlPlane } from "../../support/control-plane.ts";
import { runAgent } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";
import { worksLab } from "../../support/works.ts";

const hour = 3_600_000;

describe("losing many works at once", () => {
  const clock = skippingClock();
  const lab = worksLab({ plane: startControlPlane, agent: async () => ({ clock }) });
  const statusOf = async ({ node }) => (await lab.plane.client.get(nodeAgents, { name: node })).status;
  const counts = (agent, pending, held) =>
    eventually(async () => {
      const status = await statusOf(agent);
      assert.deepEqual([status.evictionCounts?.pending, status.evictionCounts?.held], [pending, held]);
      return status;
    });
  const objectsLeft = async (batch) =>
    (await Promise.all(batch.map(({ manifest }) => lab.objects.read(manifest)))).filter(Boolean).length;
  const applyMany = (agent, count) =>
    Promise.all(
      Array.from({ length: count }, async () => {
        const manifest = lab.objects.configMap();
        const work = await lab.work(undefined, agent).create([manifest]);
        await work.applied();
        return { work, manifest };
      }),
    );
  const vanish = (batch) => Promise.all(batch.map(({ work }) => work.vanish()));

  const confirm = ({ node }, { latestHeldStart }) =>
    lab.plane.client.patch(
      nodeAgents,
      { name: node },
      { metadata: { annotations: { "nodeward.dev/confirm-evictions": latestHeldStart } } },
    );

  after(() => lab.plane.stop());

  it("is held by the brake across nodes and hub restarts, until it is confirmed", async () => {
    const other = await runAgent(lab.plane, lab.hub, { clock });
    const [here, there] = [await applyMany(lab.agent, 12), await applyMany(other, 10)];
    await vanish([...here, ...there.slice(1)]);
    const { conditions, evictions } = await counts(lab.agent, 12, 12);
    await counts(other, 9, 9);
    assert.match(findCondition(conditions, "EvictionsHeld").message, /nodeward evictions confirm/);
    assert.match(evictions[0].message, /held by the brake/);

    // The new hub hears of 12 only, and must count the absent node's 9 from its NodeAgent.
    await other.stop();
    await lab.hub.restart();
    await lab.roundTrip();
    clock.skip(2 * hour);
    await lab.roundTrip();
    const { evictionCounts } = await counts(lab.agent, 12, 12);
    assert.equal(await objectsLeft([...here, ...there]), 22);

    await other.restart();
    await confirm(lab.agent, evictionCounts);
    await counts(lab.agent, 0, 0);
    assert.equal(await objectsLeft(here), 0);
    await lab.hub.restart();
    await (await applyMany(other, 1))[0].work.remove();
    clock.skip(hour);
    await lab.roundTrip();
    assert.equal(await objectsLeft(there), 10);
    await confirm(other, (await counts(other, 9, 9)).evictionCounts);
    await counts(other, 0, 0);
    await there[0].work.remove();
    await other.stop();
  });

  it("is not released by an earlier confirmation, nor by the return of only some works", async () => {
    const batch = await applyMany(lab.agent, 21);
    await vanish(batch);
    await counts(lab.agent, 21, 21);
    clock.skip(2 * hour);
    const restore = (part) => Promise.all(part.map(({ work, manifest }) => work.create([manifest])));
    await restore(batch.slice(0, 15));
    await counts(lab.agent, 6, 6);
    await lab.roundTrip();
    assert.equal(await objectsLeft(batch), 21);
    await restore(batch.slice(15));
    await counts(lab.agent, 0, 0);
    await Promise.all(batch.map(({ work }) => work.remove()));
  });

  it("counts the last day's evictions too, also across a hub restart, so that a slow loss is held", async () => {
    const batch = await applyMany(lab.agent, 30);
    for (const [at, { work }] of batch.slice(0, 20).entries()) {
      await work.vanish();
      await counts(lab.agent, 1, 0);
      clock.skip(hour);
      await counts(lab.agent, 0, 0);
      if (at === 10) await lab.hub.restart().then(() => lab.roundTrip());
    }
    await vanish(batch.slice(20));
    const { evictionCounts } = await counts(lab.agent, 10, 10);
    clock.skip(hour);
    await lab.roundTrip();
    assert.equal(await objectsLeft(batch), 10);
    await confirm(lab.agent, evictionCounts);
    await counts(lab.agent, 0, 0);

    const [{ work }] = await applyMany(lab.agent, 1);
    await work.vanish();
    await counts(lab.agent, 1, 0);
    clock.skip(hour);
    await counts(lab.agent, 0, 0);
  });

  for (const crd of [
    "manifestworks.work.open-cluster-management.io",
    "appliedmanifestworks.work.open-cluster-management.io",
    "nodeagents.nodeward.dev",
  ]) {
    it(`destroys nothing when the CRD ${crd} is deleted`, async () => {
      const [{ work, manifest }] = await applyMany(lab.agent, 1);
      const { uid } = (await lab.objects.read(manifest)).metadata;
      await lab.plane.kubectl("delete", "crd", crd);
      assert.equal((await lab.objects.read(manifest)).metadata.uid, uid);
      await installApi(lab.plane.client);
      if (!(await work.get())) await work.create([manifest]);
      await lab.roundTrip();
      await work.applied();
      assert.equal((await lab.objects.read(manifest)).metadata.uid, uid);
      await work.remove();
      assert.equal(await lab.objects.read(manifest), undefined, "it is still known as ours");
    });
  }
});
