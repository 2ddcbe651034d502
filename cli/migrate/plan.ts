/** Pure: from a survey to what each claim needs. The command prints this plan, and then follows it. */
import { holderOf } from "../../api/claim-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import { isDeleting, type KubeObject, objectKey } from "../../api/object.ts";
import { formatQuantity } from "../../api/quantity.ts";
import { uuidOfVolume } from "../../hub/inventory/inventory.ts";
import {
  bytesOf,
  type Claim,
  handleOf,
  type PersistentVolume,
  requestedBytes,
  type StorageClass,
} from "../../kube/volume-kinds.ts";
import { controllerOf, type Pod } from "../../kube/workload-kinds.ts";
import type { ForeignGroupVolume } from "../../proto/generated/status.ts";
import { linkedGroups } from "../linked-groups.ts";
import { classFor, groupFor, volumeFor } from "./adoption.ts";
import { deckhouseAgent, drivers } from "./drivers.ts";
import { changeOf, isReleased, savedPvOf } from "./marks.ts";
import { groupsOn, type Subject, subjectsOf } from "./subjects.ts";
import type { Survey } from "./survey.ts";

export type Goal = "migrate" | "undo" | "finish";

export interface PlanOptions {
  goal: Goal;
  /** Namespaces and names. None means all. */
  claims: readonly string[];
  evict: boolean;
}

export interface MigrationStep extends Subject {
  /** "protect" keeps data that has no claim from the driver's uninstall. "none" needs nothing, and "leave" cannot have it. */
  action: Goal | "protect" | "none" | "leave";
  why?: string;
  claim?: string;
  /** Those that must stop. */
  pods: Pod[];
}

/** What is nobody's that we know of. */
export interface Stranger {
  node?: string;
  volume: string;
  size: string;
  why: string;
}

export interface Plan {
  /** Why nothing may be done. */
  refusal?: string;
  warning?: string;
  groups: LvmVolumeGroup[];
  steps: MigrationStep[];
  strangers: Stranger[];
  /** For the user to put in the place of the driver's. */
  classes: StorageClass[];
}

function podObstacle(pod: Pod, { evict }: PlanOptions): string | undefined {
  const [name, owner] = [pod.metadata.name, controllerOf(pod)];
  if (isDeleting(pod)) return undefined;
  if (!evict) return `pod ${name} has it; stop that, or leave out --no-evict`;
  if (owner?.kind === "Job") return `pod ${name} of a Job has it; run this again when that has ended`;
  return owner
    ? undefined
    : `pod ${name} has it, and nothing would start that again; delete the pod, and run this again`;
}

/** Why the claim cannot change its PersistentVolume now, in either direction. */
function claimObstacle(survey: Survey, pv: PersistentVolume, options: PlanOptions): string | undefined {
  const key = objectKey(pv.spec.claimRef ?? { name: "" });
  const claim = survey.claims.get(key);
  if (!claim || pv.status?.phase !== "Bound") return `PersistentVolume ${pv.metadata.name} has no claim`;
  const byPods = (survey.pods.get(key) ?? []).map((pod) => podObstacle(pod, options));
  return stateObstacle(claim, pv) ?? byPods.find(Boolean);
}

function stateObstacle(claim: Claim, pv: PersistentVolume): string | undefined {
  if (isDeleting(claim) || isDeleting(pv)) return "it is being deleted";
  if (claim.metadata.ownerReferences?.some(({ kind, controller }) => controller && kind === "Pod"))
    return "it is an ephemeral volume, and goes with its pod";
  const isGrowing = requestedBytes(claim) > bytesOf(pv.spec.capacity?.storage);
  return isGrowing ? "it is growing; run this again when it has grown" : undefined;
}

function mountObstacle({ spec }: PersistentVolume): string | undefined {
  const shared = spec.accessModes?.find((mode) => !mode.startsWith("ReadWriteOnce"));
  if (shared) return `Nodeward does not support its access mode ${shared}`;
  const fsType = (spec.volumeMode !== "Block" && spec.csi?.fsType) || "ext4";
  return ["ext4", "xfs"].includes(fsType) ? undefined : `Nodeward mounts ext4 and xfs, and it has ${fsType}`;
}

function volumeObstacle(
  survey: Survey,
  { record, volume, node = "", found }: Subject,
  pv: PersistentVolume,
): string | undefined {
  const { kind } = survey.driver.records;
  if (!record || isDeleting(record)) return `its ${kind} is missing, or is being deleted`;
  const problem = survey.nodes.get(node) ?? "its group has no object";
  if (typeof problem === "string") return `the volumes of its node are unknown: ${problem}`;
  return volume && (found || uuidOfVolume(volume)) ? undefined : foreignObstacle(survey, found?.volume, pv);
}

function foreignObstacle(
  survey: Survey,
  found: ForeignGroupVolume | undefined,
  pv: PersistentVolume,
): string | undefined {
  if (!found) return "its node does not have exactly one volume of that name in LVM";
  if (found.type !== "thick" && found.type !== "thin") return "it is neither a plain nor a thin volume in LVM";
  if (BigInt(found.sizeBytes) < bytesOf(pv.spec.capacity?.storage))
    return "it is smaller in LVM than its PersistentVolume";
  const isTaken = survey.volumes.some(({ metadata }) => metadata.name === pv.metadata.name);
  return isTaken ? `there is another LVMLogicalVolume named ${pv.metadata.name}` : undefined;
}

type Verdict = Pick<MigrationStep, "action" | "why"> & { stopsPods?: boolean };

function unless(why: string | undefined, action: Goal): Verdict {
  return why ? { action: "leave", why } : { action, stopsPods: true };
}

const noClaim = "it has no PersistentVolume, as a snapshot has none, and goes with the driver";

function planMigration(survey: Survey, subject: Subject, options: PlanOptions): Verdict {
  const { pv, record, volume } = subject;
  if (changeOf(volume)) return { action: "migrate", why: "an earlier run was interrupted", stopsPods: true };
  if (pv?.spec.csi?.driver === survey.driver.name)
    return unless(
      claimObstacle(survey, pv, options) ?? mountObstacle(pv) ?? volumeObstacle(survey, subject, pv),
      "migrate",
    );
  return savedPvOf(volume) || isReleased(record)
    ? { action: "none", why: "it has come over" }
    : { action: "leave", why: noClaim };
}

function planUndo(survey: Survey, { pv, record, volume }: Subject, options: PlanOptions): Verdict {
  const isTheirs = pv && handleOf(pv, survey.driver.name);
  if (!volume || !savedPvOf(volume))
    return isReleased(record) && !isTheirs
      ? { action: "leave", why: "it has been moved, restored or deleted since" }
      : { action: "none", why: "it has not come over" };
  if (changeOf(volume)) return { action: "undo", why: "an earlier run was interrupted", stopsPods: true };
  if (isTheirs) return { action: "undo" };
  return unless(
    undoObstacle(survey, { pv, record, volume }) ?? claimObstacle(survey, pv as PersistentVolume, options),
    "undo",
  );
}

function undoObstacle({ driver }: Survey, { pv, record, volume }: Omit<Subject, "handle">): string | undefined {
  if (pv?.spec.csi?.driver !== csiDriverName || pv.spec.csi.volumeHandle !== volume?.metadata.name)
    return "it has been moved, restored or deleted since";
  if (!record || isDeleting(record)) return `its ${driver.records.kind} is gone, and the driver cannot do without it`;
  return holderOf(volume) && `it is held by ${holderOf(volume)}`;
}

function planFinish({ driver }: Survey, { pv, record, volume }: Subject): Verdict {
  if (changeOf(volume)) return { action: "leave", why: "its migration was interrupted; run it again first" };
  if (pv?.spec.csi?.driver !== driver.name)
    return savedPvOf(volume) || isReleased(record) ? { action: "finish" } : { action: "leave", why: noClaim };
  return planUnmigrated(pv, driver.whereabouts && record);
}

function planUnmigrated(pv: PersistentVolume, record: KubeObject | undefined): Verdict {
  const isKept = pv.status?.phase !== "Bound" && pv.spec.persistentVolumeReclaimPolicy === "Retain";
  if (!record || !isKept) return { action: "leave", why: "it has not come over" };
  return { action: isReleased(record) ? "none" : "protect", why: "it has no claim, and its data stays in LVM" };
}

function stepFor(survey: Survey, subject: Subject, options: PlanOptions): MigrationStep {
  const planner = { migrate: planMigration, undo: planUndo, finish: planFinish }[options.goal];
  const { stopsPods, ...verdict } = planner(survey, subject, options);
  const { claimRef } = (subject.pv ?? savedPvOf(subject.volume))?.spec ?? {};
  const claim = claimRef && objectKey(claimRef);
  return { ...subject, ...verdict, claim, pods: (stopsPods && survey.pods.get(claim ?? "")) || [] };
}

/** Those that hold the volumes, and unless claims were named, those of the same name on the driver's other nodes. */
function planGroups(survey: Survey, steps: readonly MigrationStep[], options: PlanOptions): LvmVolumeGroup[] {
  const coming = steps.filter(({ action }) => action === "migrate");
  const pools = new Set(steps.flatMap(({ found }) => found?.volume.pool || []));
  const used = new Set(coming.map(({ node, vgName }) => (options.claims.length > 0 ? `${node} ${vgName}` : vgName)));
  const names = new Set(survey.groups.map(({ metadata }) => metadata.name));
  const existing = new Map(
    survey.groups.map((each) => [`${each.spec.local.nodeName} ${each.spec.actualVGNameOnTheNode}`, each]),
  );
  return [...survey.nodes.keys()].flatMap((node) =>
    groupsOn(survey, node)
      .filter(({ name }) => used.has(name) || used.has(`${node} ${name}`))
      .map((group) => existing.get(`${node} ${group.name}`) ?? groupFor(node, group, pools, names)),
  );
}

function withVolume(step: MigrationStep, groups: readonly LvmVolumeGroup[]): MigrationStep {
  const { action, volume, found, pv, node, vgName } = step;
  if (action !== "migrate" || volume || !found || !pv) return step;
  const group = groups.find(({ spec }) => spec.local.nodeName === node && spec.actualVGNameOnTheNode === vgName);
  return { ...step, volume: volumeFor(pv.metadata.name, group?.metadata.name ?? "", found.volume) };
}

function strangersIn(survey: Survey, steps: readonly MigrationStep[]): Stranger[] {
  const own = new Set(steps.map(({ found }) => found?.volume));
  const shared = new Set(steps.map(({ vgName }) => vgName));
  const owners = new Map<string, string>();
  for (const { name, whereabouts } of drivers) {
    for (const record of survey.records.get(name) ?? []) owners.set(whereabouts?.(record).lvName ?? "", name);
  }
  const inLvm = [...survey.nodes.keys()].flatMap((node) =>
    groupsOn(survey, node)
      .filter(({ name }) => shared.has(name))
      .flatMap((group) => group.volumes.map((volume) => ({ node, group, volume }))),
  );
  const known = new Set([csiDriverName, ...drivers.map(({ name }) => name)]);
  return [
    ...inLvm
      .filter(({ volume }) => volume.type !== "pool" && !own.has(volume))
      .map(({ node, group, volume }) => ({
        node,
        volume: `${group.name}/${volume.name}`,
        size: formatQuantity(BigInt(volume.sizeBytes)),
        why: owners.has(volume.name) ? `it belongs to ${owners.get(volume.name)}` : whoseIs(volume),
      })),
    ...survey.pvs
      .filter(({ spec }) => spec.nodeAffinity && !known.has(spec.csi?.driver ?? ""))
      .map(({ metadata, spec }) => ({
        volume: `PersistentVolume ${metadata.name}`,
        size: spec.capacity?.storage ?? "",
        why: spec.csi
          ? `it belongs to ${spec.csi.driver}, which Nodeward does not know`
          : "it belongs to no CSI driver",
      })),
  ];
}

function whoseIs({ origin }: ForeignGroupVolume): string {
  return origin ? `it is a snapshot of ${origin}` : "it belongs to no driver that Nodeward knows";
}

function classesFor({ classes, driver, volumes, groups }: Survey, steps: readonly MigrationStep[]): StorageClass[] {
  const byName = new Map(volumes.map((volume) => [volume.metadata.name, volume]));
  const vgNames = new Map(groups.map(({ metadata, spec }) => [metadata.name, spec.actualVGNameOnTheNode]));
  const over = steps.flatMap(({ action, pv, volume: adopted }) => {
    const volume = pv && action === "finish" ? byName.get(handleOf(pv, csiDriverName) ?? "") : undefined;
    if (!pv || !volume) return [];
    const vgName = vgNames.get(volume.spec.lvmVolumeGroupName) ?? "";
    return { volume, vgName, className: pv.spec.storageClassName, fsType: savedPvOf(adopted)?.spec.csi?.fsType };
  });
  return classes.flatMap((each) => {
    const own = over.filter(({ className }) => className === each.metadata.name);
    return each.provisioner === driver.name && own.length > 0 ? classFor(each, own) : [];
  });
}

function cautionsOf(
  { lvmClusters: [cluster], deckhouseAgentRuns }: Survey,
  goal: Goal,
): Pick<Plan, "refusal" | "warning"> {
  if (deckhouseAgentRuns && goal !== "undo")
    return {
      refusal: `DaemonSet ${objectKey(deckhouseAgent)} acts on the same objects as Nodeward's agent; stop it first`,
    };
  if (cluster === undefined || goal === "undo") return {};
  const danger = `deleting LVMCluster ${cluster} makes its operator remove the volume groups, with all data in them`;
  const advice =
    "once all claims have come over, remove the operator and its vg-manager pods first, and then the object";
  return { [goal === "finish" ? "refusal" : "warning"]: `${danger}; ${advice}` };
}

export function planFor(survey: Survey, options: PlanOptions): Plan {
  const all = subjectsOf(survey)
    .map((subject) => stepFor(survey, subject, options))
    .sort((left, right) => (left.claim ?? `~${left.handle}`).localeCompare(right.claim ?? `~${right.handle}`));
  const unknown = options.claims.find((name) => !all.some(({ claim }) => claim === name));
  if (unknown !== undefined)
    throw new Error(`${survey.driver.name} has no claim ${JSON.stringify(unknown)}; give NAMESPACE/NAME from the plan`);
  const chosen = all.filter(({ claim = "" }) => options.claims.length === 0 || options.claims.includes(claim));
  const groups = planGroups(survey, chosen, options);
  return {
    ...cautionsOf(survey, options.goal),
    groups,
    steps: chosen.map((step) => withVolume(step, groups)),
    strangers: strangersIn(survey, all),
    classes: classesFor(survey, chosen),
  };
}

/** The claims of one pod go together, so that it restarts once. */
export function batchesOf(steps: readonly MigrationStep[]): MigrationStep[][] {
  const batches = linkedGroups(steps, ({ pods }) => pods);
  // A claim that an interrupted run has left without a PersistentVolume waits for no other.
  const isUrgent = (batch: MigrationStep[]): number => Number(batch.some(({ volume }) => changeOf(volume)));
  return batches.sort((left, right) => isUrgent(right) - isUrgent(left));
}
