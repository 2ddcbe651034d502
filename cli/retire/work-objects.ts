import { holderFor } from "../../agent/works/objects/marks.ts";
import { type RemovalOutcome, Remover } from "../../agent/works/objects/removal.ts";
import { type RecordedObject, recordedIn } from "../../agent/works/records/ledger.ts";
import { planDeletion, planEvicted, withKeepData } from "../../agent/works/records/ledger-plan.ts";
import type { AppliedManifestWork } from "../../api/kinds/applied-manifest-work.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import type { OwnedClaim } from "../../diagnosis/forecast-retirement.ts";
import { annotationsOnWithdrawal } from "../../hub/nodes/removal.ts";
import { hasCode } from "../../kube/api-error.ts";
import { ClaimOwners } from "../../kube/claim-owners.ts";
import type { KubeClient } from "../../kube/client.ts";
import { systemClock } from "../../kube/clock.ts";
import { Discovery } from "../../kube/discovery.ts";
import { eachAtOnce } from "../../kube/each-at-once.ts";
import { createLogger } from "../../kube/log.ts";
import type { NodeContents } from "./node-contents.ts";

/** An object of one of the node's works, and what the agent will do with it when the work is withdrawn. */
interface WorkObject extends RecordedObject {
  work: string;
  fate: RemovalOutcome;
  /** By its kind or as a claim's owner, even if it is disposable. */
  holdsData: boolean;
}

export interface WorkObjects {
  objects: WorkObject[];
  /** The works with an object that the caller may not read. */
  unread: string[];
  boundClaims: OwnedClaim[];
}

function leavingOf(record: AppliedManifestWork, work: ManifestWork | undefined): RecordedObject[] {
  if (!work) return planEvicted(record, new Map());
  const { name, uid = "" } = work.metadata;
  const { deleteOption, executor, manifestConfigs = [] } = work.spec;
  const leaving = planDeletion(recordedIn(record).objects, { manifests: [], deleteOption, executor, manifestConfigs });
  return withKeepData(leaving, { name, uid, annotations: annotationsOnWithdrawal(work) });
}

/** Runs the agent's own plan for each of the node's records, without its writes. */
export async function forecastWorkObjects(client: KubeClient, found: NodeContents): Promise<WorkObjects> {
  const discovery = new Discovery(client);
  const remover = new Remover(client, discovery, { log: createLogger("silent"), clock: systemClock });
  const owners = new ClaimOwners(client, discovery, systemClock);
  const works = new Map(found.works.map((work) => [work.metadata.name, work]));
  const holders = found.records.map((record) => holderFor(found.name, record));
  const result: WorkObjects = { objects: [], unread: [], boundClaims: [] };
  await eachAtOnce(found.records, async (record) => {
    const { manifestWorkName: work, hubHash } = record.spec;
    const leaving = leavingOf(record, hubHash === found.agent?.status?.hubHash ? works.get(work) : undefined);
    try {
      for (const [entry, fate] of await remover.forecast(holderFor(found.name, record), leaving, holders)) {
        const holdsData = await owners.holdsData(entry);
        result.objects.push({ ...entry, work, fate, holdsData });
      }
    } catch (error) {
      if (!hasCode(error, 403)) throw error;
      result.unread.push(work);
    }
  });
  await eachAtOnce(found.claims, async ({ claim, volume }) => {
    const { claimRef } = volume.spec;
    if (!claim || !claimRef) return;
    const bound = { volume, owners: await owners.ownersOf(claimRef) };
    result.boundClaims.push(bound);
  });
  return result;
}
