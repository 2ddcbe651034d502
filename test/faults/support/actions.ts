import { findCondition } from "../../../api/conditions.ts";
import * as kinds from "../../../api/resources.ts";
import { ignoring } from "../../../kube/api-error.ts";
import { nodes } from "../../../kube/nodes.ts";
import { claims } from "../../../kube/volume-kinds.ts";
import { systemNamespace } from "../../support/control-plane.ts";
import { groupSpec, thick } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";
import type { Dice } from "./dice.ts";
import { heldClaimMiB, type Model, sideLabel, sides, spareNode, type Work } from "./model.ts";
import { graceMs, namespace, type Stage } from "./stage.ts";

/** Something that a user does. It notes the wish before it makes the request, and does nothing if it has no object. */
export type Action = (stage: Stage, dice: Dice, model: Model) => Promise<unknown>;

export const storageClass = "faults";

const { manifestWorks, lvmLogicalVolumes, nodeRollouts } = kinds;
const dataNode = (stage: Stage, dice: Dice) => dice.pick(stage.nodes.filter(({ name }) => name !== spareNode));
const configMap = (name: string, value: string) => ({
  apiVersion: "v1",
  kind: "ConfigMap",
  metadata: { name, namespace },
  data: { value },
});
const requestOf = (sizeMiB: number) => ({ resources: { requests: { storage: `${sizeMiB}Mi` } } });
const claimOf = (name: string, sizeMiB: number) => ({
  apiVersion: "v1",
  kind: "PersistentVolumeClaim",
  metadata: { name, namespace },
  spec: { accessModes: ["ReadWriteOnce"], storageClassName: storageClass, ...requestOf(sizeMiB) },
});
export const workloadOf = ({ objects, value, claim }) => ({
  workload: {
    manifests: [...objects.map((name) => configMap(name, value)), ...(claim ? [claimOf(claim, heldClaimMiB)] : [])],
  },
});
function templateOf(name: string, value: string) {
  const own = `${name}-\${{ node.name }}`;
  return workloadOf({ objects: [own], value, claim: `${own}-data` });
}

/** As it was seen: otherwise the API server completes a delete that began just before a finalizer was added. */
export function remove({ client }: Stage, resource, id) {
  return eventually(async () => {
    const seen = await client.get(resource, id);
    if (seen) await ignoring([404], client.delete(resource, seen.metadata));
  });
}

/** Takes away, without a Delete, an object that its agent has answered. Gives false if there is no such answer yet. */
async function vanish(stage: Stage, resource, id, type: string) {
  const seen = await stage.client.get(resource, id);
  const answer = findCondition(seen.status?.conditions, type);
  if (answer?.status !== "True" || answer.observedGeneration !== seen.metadata.generation) return false;
  await stage.client.patch(resource, id, { metadata: { finalizers: null } });
  return true;
}

function onOne<T>(of: (model: Model) => Map<string, T>, act: (name: string, wish: T, ...rest) => unknown): Action {
  return async (stage, dice, model) => {
    const [name, wish] = dice.pick(of(model)) ?? [];
    if (name) await act(name, wish, stage, model, dice);
  };
}

/** Gives whether it did. The work's claim is not doomed. */
export async function loseWork(name: string, work: Work, stage: Stage, model: Model) {
  const id = { name, namespace: work.node };
  // Deleting the record of a missing work evicts it at once.
  if (work.recordDeleted || !(await vanish(stage, manifestWorks, id, "Applied"))) return false;
  for (const works of [model.works, model.crowd]) works.delete(name);
  model.lostWorks.set(name, work);
  model.mayStay.add(work.claim);
  // The clock's start is stored in whole seconds.
  model.doom(work.objects, graceMs - 1000);
  await remove(stage, manifestWorks, id);
  return true;
}

async function createWork(stage: Stage, dice: Dice, model: Model, claimFor: (work: string) => string | undefined) {
  if (model.works.size >= 8) return;
  const name = model.newName("work");
  const work = {
    node: dataNode(stage, dice).name,
    objects: [`${name}-a`, `${name}-b`],
    claim: claimFor(name),
    value: "first",
  };
  model.works.set(name, work);
  await stage.client.create(manifestWorks, { metadata: { name, namespace: work.node }, spec: workloadOf(work) });
}

const aWork = (act) => onOne(({ works }) => works, act);
const workActions: Record<string, Action> = {
  "create a work": (stage, dice, model) => createWork(stage, dice, model, () => undefined),
  "create a work with a claim": (stage, dice, model) => createWork(stage, dice, model, (name) => `${name}-data`),
  async "name a lost work's claim in a new work"(stage, dice, model) {
    const lost = dice.pick([...model.lostWorks.values()].filter(({ claim }) => claim));
    if (!lost) return;
    await createWork(stage, dice, model, () => {
      const { claim } = lost;
      lost.claim = undefined;
      return claim;
    });
  },
  "edit a work": aWork((name, work, { client }, model) => {
    model.doom([work.objects.shift()]);
    work.objects.push(model.newName(name));
    work.value = model.newName("value");
    return client.patch(manifestWorks, { name, namespace: work.node }, { spec: workloadOf(work) });
  }),
  "delete a work": aWork((name, work, stage, model) => {
    model.works.delete(name);
    model.doom([...work.objects, work.claim]);
    return remove(stage, manifestWorks, { name, namespace: work.node });
  }),
  "lose a work": aWork(loseWork),
  "delete a work's record": aWork(async (name, work, stage) => {
    const { items } = await stage.client.list(kinds.appliedManifestWorks);
    const record = items.find(({ spec }) => spec.manifestWorkName === name);
    work.recordDeleted = true;
    if (record) await remove(stage, kinds.appliedManifestWorks, record.metadata);
  }),
};

function createVolume({ client }: Stage, model: Model, name: string, volume) {
  model.volumes.set(name, volume);
  return client.create(lvmLogicalVolumes, {
    metadata: { name },
    spec: thick(volume.group, name, `${volume.sizeMiB}Mi`),
  });
}

const aVolume = (act) => onOne(({ volumes }) => volumes, act);
const volumeActions: Record<string, Action> = {
  async "create a volume"(stage, dice, model) {
    if (model.volumes.size + model.orphans.size >= 8) return;
    await createVolume(stage, model, model.newName("volume"), {
      group: dataNode(stage, dice).volumeGroup,
      sizeMiB: 4,
    });
  },
  "grow a volume": aVolume((name, volume, { client }) => {
    volume.sizeMiB += 4;
    return client.patch(lvmLogicalVolumes, { name }, { spec: { size: `${volume.sizeMiB}Mi` } });
  }),
  "delete a volume": aVolume(async (name, volume, stage, model) => {
    // Until a restored object has been given its volume, deleting it rightly leaves an orphan.
    if (volume.restored && (await stage.client.get(lvmLogicalVolumes, { name })).status?.phase !== "Created") return;
    model.volumes.delete(name);
    model.doom([name]);
    await remove(stage, lvmLogicalVolumes, { name });
  }),
  "lose a volume's object": aVolume(async (name, volume, stage, model) => {
    if (!(await vanish(stage, lvmLogicalVolumes, { name }, "Ready"))) return;
    model.volumes.delete(name);
    model.orphans.set(name, volume);
    await remove(stage, lvmLogicalVolumes, { name });
  }),
  "restore a volume's object": onOne(
    ({ orphans }) => orphans,
    async (name, volume, stage, model) => {
      model.orphans.delete(name);
      await createVolume(stage, model, name, { ...volume, restored: true });
    },
  ),
};

const aClaim = (act) => onOne((model) => model.claims, act);
const claimActions: Record<string, Action> = {
  async "create a claim"({ client }, _, model) {
    if (model.claims.size >= 4) return;
    const [name, sizeMiB] = [model.newName("claim"), 32];
    const { metadata } = await client.create(claims, claimOf(name, sizeMiB));
    model.claims.set(name, { volume: `pvc-${metadata.uid}`, sizeMiB });
  },
  "grow a claim": aClaim(async (name, claim, { client }) => {
    if ((await client.get(claims, { name, namespace })).status.phase !== "Bound") return;
    claim.sizeMiB += 4;
    await client.patch(claims, { name, namespace }, { spec: requestOf(claim.sizeMiB) });
  }),
  "delete a claim": aClaim((name, claim, stage, model) => {
    model.claims.delete(name);
    model.doom([name, claim.volume]);
    return remove(stage, claims, { name, namespace });
  }),
};

export async function createRollout(stage: Stage, model: Model, { pool, maintenance }) {
  const name = model.newName("rollout");
  model.rollouts.set(name, { value: "first", pool });
  for (const node of stage.nodes) if (pool || node.name === spareNode) model.mayStay.add(`${name}-${node.name}-data`);
  const spec = { template: templateOf(name, "first"), poolName: pool, maintenance };
  await stage.client.create(nodeRollouts, { metadata: { name }, spec });
}

const aRollout = (act) => onOne(({ rollouts }) => rollouts, act);
const rolloutActions: Record<string, Action> = {
  async "create a rollout"(stage, dice, model) {
    if (model.rollouts.size >= 3) return;
    await createRollout(stage, model, {
      pool: dice.pick([undefined, ...sides]),
      maintenance: dice.pick([undefined, {}]),
    });
  },
  "edit a rollout": aRollout((name, rollout, { client }, model) => {
    rollout.value = model.newName("value");
    return client.patch(nodeRollouts, { name }, { spec: { template: templateOf(name, rollout.value) } });
  }),
  "delete a rollout": aRollout((name, _, stage, model) => {
    model.rollouts.delete(name);
    model.doom(stage.nodes.flatMap((node) => [`${name}-${node.name}`, `${name}-${node.name}-data`]));
    return remove(stage, nodeRollouts, { name });
  }),
};

export function deleteOther(stage: Stage, model: Model, resource, name: string) {
  model.others[resource.plural].delete(name);
  return remove(stage, resource, { name, namespace });
}

/** Creating, editing and deleting a kind whose objects hold no data. */
function lifeOf(resource, most: number, specOf: (...parts: Parameters<Action>) => object, edit?: (dice) => object) {
  const onAny =
    (act): Action =>
    async (stage, dice, model) => {
      const name = dice.pick(model.others[resource.plural]);
      if (name) await act(name, stage, dice, model);
    };
  return {
    async [`create a ${resource.kind}`](stage, dice, model) {
      if (model.others[resource.plural].size >= most) return;
      const metadata = { name: model.newName("other"), namespace: resource.namespaced ? namespace : undefined };
      model.others[resource.plural].add(metadata.name);
      await stage.client.create(resource, { metadata, spec: specOf(stage, dice, model) });
    },
    [`edit a ${resource.kind}`]: onAny((name, { client }, dice) => {
      const patch = edit ? { spec: edit(dice) } : { metadata: { labels: { edited: String(dice.below(100)) } } };
      return client.patch(resource, { name, namespace }, patch);
    }),
    [`delete a ${resource.kind}`]: onAny((name, stage, _, model) => deleteOther(stage, model, resource, name)),
  };
}

const poolSpec = (dice: Dice) => ({
  nodeSelector: { matchLabels: { "kubernetes.io/hostname": `node-${1 + dice.below(3)}` } },
  maintenance: { maxParallelOperations: 1 + dice.below(2) },
});

export async function setRetiring({ client }: Stage, model: Model, retiring: boolean, { skipDrain = false } = {}) {
  model.retiring = retiring;
  model.hasRetired ||= retiring;
  const spec = { desiredState: retiring ? "Delete" : "Create", skipDrain };
  await client.patch(kinds.nodeAgents, { name: spareNode }, { spec });
}

export function setSide({ client }: Stage, model: Model, name: string, side: string | undefined) {
  model.sides.set(name, side);
  model.hasRegrouped = true;
  return client.patch(nodes, { name }, { metadata: { labels: { [sideLabel]: side ?? null } } });
}

/** With no value to select, the pool is deleted. One that is still going is made again at the round's end. */
export async function setSidePool(stage: Stage, model: Model, name: string, selects: string | undefined) {
  model.hasRegrouped = true;
  if (selects === undefined) {
    model.sidePools.delete(name);
    return remove(stage, kinds.nodePools, { name });
  }
  const pool = { metadata: { name }, spec: { nodeSelector: { matchLabels: { [sideLabel]: selects } } } };
  const { metadata } = await stage.client.apply(kinds.nodePools, pool, { fieldManager: "faults" });
  if (!metadata.deletionTimestamp) model.sidePools.add(name);
}

const otherActions: Record<string, Action> = {
  ...lifeOf(
    kinds.nodeMaintenances,
    4,
    (stage, dice) => ({ nodeName: dice.pick(stage.nodes).name, requestorID: "faults.example.com", drainSpec: {} }),
    (dice) => ({ drainSpec: { timeoutSeconds: 100 + dice.below(100) } }),
  ),
  ...lifeOf(kinds.nodePools, 2, (_, dice) => poolSpec(dice), poolSpec),
  ...lifeOf(kinds.lvmLogicalVolumeSnapshots, 2, (_, dice, model) => ({
    lvmLogicalVolumeName: dice.pick(model.volumes.keys()) ?? "absent",
    actualSnapshotNameOnTheNode: model.newName("copy"),
  })),
  ...lifeOf(kinds.lvmVolumeGroups, 1, (_, __, model) =>
    groupSpec("node-2", model.newName(`files${process.pid}`), { fileDevices: [{ name: "disk", size: "1Gi" }] }),
  ),
  "move a node to another pool, or out of both": (stage, dice, model) =>
    setSide(stage, model, dice.pick(stage.nodes).name, dice.pick([...sides, undefined])),
  "edit, mistype or delete a rollout's pool"(stage, dice, model) {
    const side = dice.pick(sides);
    return setSidePool(stage, model, side, dice.pick([side, side, "typo", undefined]));
  },
  "retire a node, or take that back": (stage, _, model) => setRetiring(stage, model, !model.retiring),
  async "delete a BlockDevice"(stage, dice) {
    const device = dice.pick((await stage.client.list(kinds.blockDevices)).items);
    if (device) await remove(stage, kinds.blockDevices, device.metadata);
  },
  "edit the maintenance settings": ({ client }, dice) =>
    client.apply(
      kinds.maintenanceOperatorConfigs,
      {
        metadata: { name: "default", namespace: systemNamespace },
        spec: { maxParallelOperations: 1, maxNodeMaintenanceTimeSeconds: 7200 + dice.below(100) },
      },
      { fieldManager: "faults" },
    ),
};

export const actions = { ...workActions, ...volumeActions, ...claimActions, ...rolloutActions, ...otherActions };

/** Without more creations than deletions, most actions would find no object. */
export const weightedActions = Object.keys(actions).flatMap((name) =>
  Array.from({ length: /^create a (work.*|volume|claim|NodeMaintenance)$/.test(name) ? 3 : 1 }, () => name),
);
