import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { isTrue } from "../../../api/conditions.ts";
import { labels } from "../../../api/names.ts";
import * as kinds from "../../../api/resources.ts";
import { nodes } from "../../../kube/nodes.ts";
import { claims, persistentVolumes } from "../../../kube/volume-kinds.ts";
import { heldClaimMiB, type Model, resident } from "./model.ts";
import { namespace, type Stage } from "./stage.ts";
import { configMaps, laws, type Witness } from "./witness.ts";

type Breach = [law: string, detail: string];

const nameOf = ({ metadata }) => metadata.name;
const isCurrent = ({ metadata, status }, type: string) =>
  status?.conditions?.some((each) => each.type === type && each.observedGeneration === metadata.generation) &&
  isTrue(status.conditions, type);

/** What is there and should not be has leaked. What should be there and is not has not converged. */
function compare(what: string, found: Iterable<string>, wanted: Iterable<string>): Breach[] {
  const [there, asked] = [new Set(found), new Set(wanted)];
  return [
    ...[...there].filter((name) => !asked.has(name)).map((name) => [laws.leaked, `${what} ${name} is left`]),
    ...[...asked].filter((name) => !there.has(name)).map((name) => [laws.converged, `${what} ${name} is absent`]),
  ];
}

function unsettled(objects, isSettled: (object) => unknown): Breach[] {
  return objects
    .filter((object) => !isSettled(object))
    .map((object) => [laws.converged, `${nameOf(object)} is not settled: ${JSON.stringify(object.status)}`]);
}

async function auditWorks({ client, nodes: all }: Stage, model: Model): Promise<Breach[]> {
  const list = async (resource, selection?) => (await client.list(resource, selection)).items;
  const names = all.map(({ name }) => name);
  const wanted = model.objects(names);
  const objects = (await list(configMaps, { namespace })).filter((each) => nameOf(each) !== "kube-root-ca.crt");
  const [works, rollouts] = [await list(kinds.manifestWorks), await list(kinds.nodeRollouts)];
  const records = (await list(kinds.appliedManifestWorks)).map(({ spec }) => spec.manifestWorkName);
  const own = works.map(nameOf).filter((name) => name.startsWith("work-"));
  const hasNoNodes = ({ spec }) => model.nodesOf({ pool: spec.poolName }, names).length === 0;
  return [
    ...compare("ConfigMap", objects.map(nameOf), wanted.keys()),
    ...compare("work", own, [...model.works.keys(), ...model.crowd.keys()]),
    ...compare("the record of", records, works.map(nameOf)),
    ...compare("rollout", rollouts.map(nameOf), model.rollouts.keys()),
    ...unsettled(objects, (each) => !wanted.has(nameOf(each)) || each.data.value === wanted.get(nameOf(each))),
    ...unsettled(works, (work) => isCurrent(work, "Applied")),
    ...unsettled(rollouts, (rollout) => isCurrent(rollout, "RolledOut") || hasNoNodes(rollout)),
  ];
}

async function auditVolumes(stage: Stage, model: Model, { uuids }: Witness): Promise<Breach[]> {
  const list = async (resource) => (await stage.client.list(resource)).items;
  const [inLvm, wanted] = [await stage.lvs(), model.volumeSizes()];
  const [volumes, bound] = [await list(kinds.lvmLogicalVolumes), await list(claims)];
  const held = model.heldClaims(stage.nodes.map(({ name }) => name));
  const kept = bound.filter(({ metadata }) => metadata.labels?.[labels.kept]).map(nameOf);
  const ofWorks = bound.filter((claim) => nameOf(claim).endsWith("-data")).map(({ metadata }) => `pvc-${metadata.uid}`);
  for (const name of ofWorks) wanted.set(name, heldClaimMiB);
  const ofClaims = [...[...model.claims.values()].map(({ volume }) => volume), ...ofWorks];
  const mayStay = kept.filter((name) => model.mayStay.has(name));
  const orphans = (await list(kinds.nodeAgents)).flatMap(({ status }) => status.orphans ?? []);
  // A snapshot may lose its origin before it is cut, so only one that says Created must have a volume.
  const copies = (await list(kinds.lvmLogicalVolumeSnapshots)).flatMap(({ spec, status }) =>
    status?.phase === "Created" || inLvm.has(spec.actualSnapshotNameOnTheNode)
      ? [spec.actualSnapshotNameOnTheNode]
      : [],
  );
  const destroyed = [...wanted.keys()].filter(
    (name) => uuids.has(name) && inLvm.get(name)?.lv_uuid !== uuids.get(name),
  );
  const sized = [...inLvm].map(([name, { lv_size }]) => ({ metadata: { name }, status: Number(lv_size) / 2 ** 20 }));
  return [
    ...destroyed.map((name) => [laws.deleted, `volume ${name} is gone, or is another`]),
    ...compare("volume", inLvm.keys(), [...wanted.keys(), ...copies]),
    ...compare("LVMLogicalVolume", volumes.map(nameOf), [
      ...model.volumes.keys(),
      ...ofClaims,
      ...(model.resident ? [resident] : []),
    ]),
    ...compare("claim", bound.map(nameOf), [...model.claims.keys(), ...held, ...mayStay]),
    ...kept.filter((name) => held.includes(name)).map((name) => [laws.converged, `claim ${name} is not taken back`]),
    ...compare("PersistentVolume", (await list(persistentVolumes)).map(nameOf), ofClaims),
    ...compare(
      "the listed orphan",
      orphans.map(({ name }) => name),
      model.orphans.keys(),
    ),
    ...unsettled(sized, (each) => !wanted.has(nameOf(each)) || each.status === wanted.get(nameOf(each))),
    ...unsettled(volumes, (volume) => isCurrent(volume, "Ready") && volume.status.phase === "Created"),
    ...unsettled(bound, ({ status }) => status.phase === "Bound"),
  ];
}

async function auditRest({ client, dir, nodes: all }: Stage, { others, sidePools }: Model): Promise<Breach[]> {
  const list = async (resource) => (await client.list(resource)).items;
  const [groups, pools] = [await list(kinds.lvmVolumeGroups), await list(kinds.nodePools)];
  const files = await readdir(join(dir, "nodes", "node-2", "files")).catch(() => []);
  const devices = await list(kinds.blockDevices);
  return [
    ...compare("group", groups.map(nameOf), [...all.map(({ volumeGroup }) => volumeGroup), ...others.lvmvolumegroups]),
    ...compare("pool", pools.map(nameOf), [...others.nodepools, ...sidePools]),
    ...compare("snapshot", (await list(kinds.lvmLogicalVolumeSnapshots)).map(nameOf), others.lvmlogicalvolumesnapshots),
    ...compare("request", (await list(kinds.nodeMaintenances)).map(nameOf), others.nodemaintenances),
    ...compare("the cordon of", (await list(nodes)).filter(({ spec }) => spec.unschedulable).map(nameOf), []),
    ...compare("the file of a group, number", files.keys(), [...others.lvmvolumegroups].keys()),
    ...compare(
      "a BlockDevice of",
      devices.map(({ status }) => status?.nodeName),
      all.map(({ name }) => name),
    ),
    ...unsettled(groups, ({ status }) => status?.phase === "Ready"),
    ...unsettled(pools, (pool) => isCurrent(pool, "Running")),
    ...unsettled(
      await list(kinds.nodeAgents),
      (agent) => isCurrent(agent, "Connected") && agent.status.observedState === "Created",
    ),
  ];
}

/** Holds the cluster and LVM against the model. */
export async function audit(stage: Stage, model: Model, witness: Witness): Promise<Breach[]> {
  return [
    ...(await auditWorks(stage, model)),
    ...(await auditVolumes(stage, model, witness)),
    ...(await auditRest(stage, model)),
  ];
}
