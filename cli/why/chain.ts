import { objectKey } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { causesOf, type Link } from "../../diagnosis/causes.ts";
import { aspects } from "../../diagnosis/diagnosis.ts";
import type { HubHealth } from "../hub-health.ts";
import { explainClaim, explainPersistentVolume, explainPod } from "./claims.ts";
import { type Explainer, fanOut, type Inspection, type Ref } from "./link.ts";
import { explainMaintenance, explainMaintenancePolicy, explainNode } from "./nodes.ts";
import { explainPool, explainRollout } from "./pools.ts";
import { explainBackup, explainBackupPolicy, explainMove, explainStore } from "./protection.ts";
import type { Reader } from "./reader.ts";
import { explainDevice, explainGroup, explainSnapshot, explainVolume } from "./storage.ts";
import type { WhyKind } from "./target.ts";
import { explainCronJob, explainWorkload, workloads } from "./workloads.ts";
import { explainWork } from "./works.ts";

const explainers: Record<WhyKind, Explainer> = {
  pod: explainPod,
  claim: explainClaim,
  pv: explainPersistentVolume,
  volume: explainVolume,
  snapshot: explainSnapshot,
  group: explainGroup,
  device: explainDevice,
  store: explainStore,
  backuppolicy: explainBackupPolicy,
  backup: explainBackup,
  move: explainMove,
  work: explainWork,
  rollout: explainRollout,
  pool: explainPool,
  maintenance: explainMaintenance,
  maintenancepolicy: explainMaintenancePolicy,
  node: explainNode,
  deployment: explainWorkload(workloads.deployment),
  statefulset: explainWorkload(workloads.statefulset),
  daemonset: explainWorkload(workloads.daemonset),
  replicaset: explainWorkload(workloads.replicaset),
  job: explainWorkload(workloads.job),
  cronjob: explainCronJob,
};

const maxLinks = 200;
const absent: Inspection = {
  state: "",
  troubles: [{ grade: "error", reason: "NotFound", message: "it does not exist" }],
};
/** These would pass if a hub were at work. */
const hubsBusiness = [aspects.hub, aspects.enrolled, nodeConditions.connected.type];
export function nameOf(ref: Ref): string {
  return `${ref.kind}/${objectKey(ref)}`;
}

function hubLink({ message }: HubHealth): Link {
  const trouble = { grade: "error", reason: "HubDown", message, fix: "run: nodeward doctor" } as const;
  return { object: "hub", state: "", troubles: [trouble], details: [], because: [] };
}

/** Undefined if there is no such object. */
export async function follow(reader: Reader, target: Ref, hub: HubHealth): Promise<Link | undefined> {
  let left = maxLinks;

  async function behind(ref: Ref, path: readonly string[]): Promise<Link[]> {
    if (path.includes(nameOf(ref)) || left-- <= 0) return [];
    const inspection = await reader.ifAllowed(explainers[ref.kind](reader, ref).then((found) => found ?? absent));
    const link = inspection && (await linkOf(ref, inspection, path));
    return link && link.troubles.length + link.because.length > 0 ? [link] : [];
  }

  async function linkOf(ref: Ref, inspection: Inspection, path: readonly string[]): Promise<Link> {
    const { claim, state, details = [], next = [] } = inspection;
    const object = nameOf(ref);
    const bearing = inspection.troubles.filter(
      ({ type = "" }) => inspection === absent || (ref.only?.includes(type) ?? true),
    );
    const found = await Promise.all(next.map((each) => behind({ ...each, from: ref.kind }, [...path, object])));
    const because = found.flat().slice(0, 2 * fanOut);
    const needsHub = hub.state === "down" && bearing.some(({ type = "" }) => hubsBusiness.includes(type));
    if (needsHub && !causesOf(because).some((cause) => cause.object === "hub")) because.push(hubLink(hub));
    return { object, ...(claim && { claim }), state, troubles: bearing, details, because };
  }

  const inspection = await explainers[target.kind](reader, target);
  return inspection && linkOf(target, inspection, []);
}
