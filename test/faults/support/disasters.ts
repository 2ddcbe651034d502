import assert from "node:assert/strict";
import { isTrue } from "../../../api/conditions.ts";
import { labels } from "../../../api/names.ts";
import { isDeleting } from "../../../api/object.ts";
import * as kinds from "../../../api/resources.ts";
import { claims } from "../../../kube/volume-kinds.ts";
import { nodeward } from "../../support/sandbox.ts";
import { thick } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";
import {
  type Action,
  createRollout,
  loseWork,
  remove,
  setRetiring,
  setSide,
  setSidePool,
  workloadOf,
} from "./actions.ts";
import { type Model, resident, sides, spareNode } from "./model.ts";
import { namespace, type Stage } from "./stage.ts";
import { configMaps } from "./witness.ts";

// What takes works off nodes with nobody having deleted them. Each strikes once in a round, and is undone after it.

/** Past the brake's threshold of 20, and more than half of all works. */
const crowdSize = 30;
const patience = { timeoutMs: 120_000, pauseMs: 250 };

/** The spare node's work holds a claim, and a volume on that node. It is made again if a retirement has taken it. */
async function settleResident(stage: Stage, model: Model) {
  const work = { node: spareNode, objects: [], claim: `${resident}-data`, value: "" };
  const group = stage.nodes.find(({ name }) => name === spareNode).volumeGroup;
  const { workload } = workloadOf(work);
  const apiVersion = `${kinds.lvmLogicalVolumes.group}/${kinds.lvmLogicalVolumes.version}`;
  const volume = {
    apiVersion,
    kind: "LVMLogicalVolume",
    metadata: { name: resident },
    spec: thick(group, resident, "4Mi"),
  };
  const metadata = { name: resident, namespace: spareNode };
  const spec = { workload: { manifests: [...workload.manifests, volume] } };
  model.resident = work;
  await eventually(async () => {
    const live =
      (await stage.client.get(kinds.manifestWorks, metadata)) ??
      (await stage.client.create(kinds.manifestWorks, { metadata, spec }));
    assert.ok(!isDeleting(live));
  }, patience);
}

/** Gives each disaster something to take. */
export async function prepare(stage: Stage, model: Model) {
  await settleResident(stage, model);
  for (const side of sides) await setSidePool(stage, model, side, side);
  for (const { name } of stage.nodes) await setSide(stage, model, name, name === "node-2" ? "right" : "left");
  if (![...model.rollouts.values()].some(({ pool }) => pool === "left"))
    await createRollout(stage, model, { pool: "left" });
  for (let at = 0; at < crowdSize; at++) {
    const name = model.newName("work");
    const claim = at % 10 === 0 ? `${name}-data` : undefined;
    const work = { node: `node-${1 + (at % 2)}`, objects: [`${name}-a`], claim, value: "first" };
    model.crowd.set(name, work);
    await stage.client.create(kinds.manifestWorks, {
      metadata: { name, namespace: work.node },
      spec: workloadOf(work),
    });
  }
}

export const disasters: Record<string, Action> = {
  async "lose most works"(stage, _, model) {
    model.lostCrowd = [...model.crowd.values()].flatMap(({ objects }) => objects);
    const lost = await Promise.all([...model.crowd].map(([name, work]) => loseWork(name, work, stage, model)));
    assert.ok(lost.every(Boolean));
  },
  "retire the spare node at once": (stage, _, model) => setRetiring(stage, model, true, { skipDrain: true }),
  "mistype a pool's selector, or delete it": (stage, dice, model) =>
    setSidePool(stage, model, "left", dice.pick(["lfet", undefined])),
};

async function releaseBrake(stage: Stage, model: Model) {
  const counts = async () =>
    (await stage.client.list(kinds.nodeAgents)).items.map(({ status }) => status.evictionCounts);
  await eventually(
    async () =>
      assert.ok(
        (await counts()).some((each) => each?.held),
        "the brake holds nothing",
      ),
    patience,
  );
  const left = await Promise.all(model.lostCrowd.map((name) => stage.client.get(configMaps, { name, namespace })));
  assert.ok(left.some(Boolean), "the brake let all of the lost works go");
  await eventually(async () => {
    if ((await counts()).some((each) => each?.held))
      await nodeward(["evictions", "confirm", "--yes", "--dir", stage.dir]);
    const records = (await stage.client.list(kinds.appliedManifestWorks)).items.map(
      ({ spec }) => spec.manifestWorkName,
    );
    assert.deepEqual(
      records.filter((name) => model.lostWorks.has(name)),
      [],
    );
  }, patience);
}

/** Lets each disaster run to its end, and then does what its victim would. */
export async function recover(stage: Stage, model: Model) {
  await setRetiring(stage, model, true, { skipDrain: true });
  await releaseBrake(stage, model);
  await eventually(async () => {
    const { status } = await stage.client.get(kinds.nodeAgents, { name: spareNode });
    assert.ok(isTrue(status.conditions, "Retired"), JSON.stringify(status.conditions));
  }, patience);
  await setRetiring(stage, model, false);
  await settleResident(stage, model);
  await eventually(async () => {
    for (const side of sides) await setSidePool(stage, model, side, side);
    assert.equal(model.sidePools.size, sides.length);
  }, patience);
}

/** So that round after round has room. */
export async function deleteKept(stage: Stage, model: Model) {
  const { items } = await stage.client.list(claims, { namespace, labelSelector: labels.kept });
  for (const { metadata } of items.filter((each) => !model.isRolloutClaim(each.metadata.name))) {
    model.doom([metadata.name]);
    await remove(stage, claims, metadata);
  }
  model.lostWorks.clear();
}
