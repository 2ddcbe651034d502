import { isDisposable } from "../../../api/holds-data.ts";
import type { AppliedManifestWork } from "../../../api/kinds/applied-manifest-work.ts";
import { annotations } from "../../../api/names.ts";
import { manifestConditions } from "../../../api/reasons/works.ts";
import type { WorkSpec } from "../../../proto/generated/agent.ts";
import type { Desired } from "../../../proto/stream.ts";
import { type Address, contains } from "../objects/address.ts";
import { namedContent, shapeOf, uniteShapes } from "../objects/fields.ts";
import { optionsFor } from "../objects/options.ts";
import type { Target } from "../objects/targets.ts";
import type { Observation } from "../report.ts";
import { type LedgerEntry, type RecordedObject, recordedIn } from "./ledger.ts";

export interface LedgerPlan {
  /** One for each target, by its key. */
  wanted: Map<string, RecordedObject>;
  /** Objects that a manifest which cannot be applied may stand for. They are left as they are. */
  spared: RecordedObject[];
  leaving: RecordedObject[];
}

/** A mistyped apiVersion or kind, or a lost namespace, must not read as the object having left the spec. */
function mayStandFor(manifest: Address, known: Address): boolean {
  const isSameType = manifest.kind === known.kind || manifest.group === known.group;
  const isSamePlace = manifest.namespace === known.namespace || manifest.namespace === "" || known.namespace === "";
  return manifest.name === known.name && isSameType && isSamePlace;
}

function entryFor(target: Target, spec: WorkSpec, known: Partial<RecordedObject> = {}): RecordedObject {
  const { group, version, resource, kind, namespace, name, contentDigest, completeRule } = target;
  const runsOnce = (digest: string | undefined): boolean => completeRule !== "" && digest === contentDigest;
  return {
    ...known,
    group,
    version,
    resource,
    kind,
    namespace,
    name,
    keep: keeps(spec, target, known),
    disposable: isDisposable(target.manifest) || undefined,
    pruned: undefined,
    named: target.strategy === "Update" ? uniteShapes(known.named, shapeOf(namedContent(target))) : undefined,
    started: runsOnce(known.started) ? known.started : undefined,
    finished: runsOnce(known.finished?.digest) ? known.finished : undefined,
  };
}

/** Under an executor, a kept object stays kept until the executor has been found able to delete it. */
function keeps(spec: WorkSpec, address: Address, known: Partial<RecordedObject>): boolean {
  return optionsFor(spec, address).keep || (spec.executor !== undefined && known.keep === true);
}

/** What must be on record before a spec is applied, and what is to be pruned. */
export function planLedger(
  known: ReadonlyMap<string, RecordedObject>,
  spec: WorkSpec,
  { targets, unresolved }: { targets: readonly Target[]; unresolved: readonly Address[] },
): LedgerPlan {
  const wanted = new Map(targets.map((target) => [target.key, entryFor(target, spec, known.get(target.key))]));
  const plan: LedgerPlan = { wanted, spared: [], leaving: [] };
  for (const [key, entry] of known) {
    if (wanted.has(key)) continue;
    // A rule that leaves in the same edit as its object still counts, and so does one that arrives with that edit.
    const keep = entry.keep === true || optionsFor(spec, entry).keep;
    if (unresolved.some((manifest) => mayStandFor(manifest, entry))) plan.spared.push({ ...entry, keep });
    else plan.leaving.push({ ...entry, keep, pruned: true });
  }
  const released = plan.leaving.filter(({ keep, found, uid }) => uid !== undefined && (keep || found));
  for (const entry of wanted.values()) if (released.some((kept) => contains(entry, kept))) entry.shelters = true;
  return plan;
}

export function shortUidOf({ uid }: Pick<Desired, "uid">): string {
  return uid.slice(0, 8);
}

/**
 * A work speaks only for the objects that it has named itself. One that took a missing work's name, or came from a
 * backup, has not taken the earlier work's objects out of its spec.
 */
export function withKeepData(
  leaving: readonly RecordedObject[],
  work: Pick<Desired, "name" | "uid" | "annotations">,
): RecordedObject[] {
  const asked = work.annotations[annotations.keepData];
  return leaving.map((entry) => {
    const isInherited = entry.namedBy !== undefined && entry.namedBy !== shortUidOf(work);
    const cause = asked ?? (isInherited ? "it was made again without this object" : undefined);
    return cause === undefined ? entry : { ...entry, keepData: `work ${work.name}: ${cause}` };
  });
}

/** A held work is left as it is, but a policy that keeps more must count if the work goes missing. */
export function planHold(known: ReadonlyMap<string, RecordedObject>, spec: WorkSpec): RecordedObject[] {
  return [...known.values()].map((entry) => (optionsFor(spec, entry).keep ? { ...entry, keep: true } : entry));
}

/** The policy in force at deletion decides, whatever the agent had seen before. */
export function planDeletion(known: ReadonlyMap<string, RecordedObject>, spec: WorkSpec): RecordedObject[] {
  return [...known.values()].map((entry) => ({
    ...entry,
    keep: keeps(spec, entry, entry) || (entry.pruned === true && entry.keep === true),
  }));
}

/** Nobody named an evicted work's objects, so its data stays. `taken` are those that its successor has. */
export function planEvicted(record: AppliedManifestWork, taken: ReadonlyMap<string, RecordedObject>): RecordedObject[] {
  const keepData = `work ${record.spec.manifestWorkName}: it was evicted`;
  return [...recordedIn(record).objects].map(([key, entry]) => ({
    ...entry,
    keep: taken.has(key) || entry.keep,
    keepData,
  }));
}

/** The ledger is written before the inventory, so a UID there that the ledger does not call found is ours. */
export function ownedUidOf({ keep, found, uid }: RecordedObject): string | undefined {
  return keep === undefined || found ? undefined : uid;
}

export function finishedAs(target: Target, { rules, health }: Observation): LedgerEntry["finished"] {
  if (!manifestConditions.complete.isTrue(rules)) return undefined;
  return { digest: target.contentDigest, rule: target.completeRule, healthy: health?.healthy ?? false };
}

/** An entry once its manifest has been tried. */
export function entryAfter(
  entry: RecordedObject,
  target: Target,
  observation: Observation,
  ownedUid: string | undefined,
): RecordedObject {
  const { error, exists, uid, finished } = observation;
  if (exists === undefined) return entry;
  const seen: RecordedObject = {
    ...entry,
    uid,
    finished,
    keep: target.keep,
    found: uid === undefined || uid === ownedUid ? undefined : true,
  };
  if (error) return seen;
  const hasStarted = exists && target.completeRule !== "" && target.strategy !== "ReadOnly";
  return {
    ...seen,
    // Dropped fields are forgotten only when they have been removed.
    named: entry.named === undefined ? undefined : shapeOf(namedContent(target)),
    started: hasStarted ? target.contentDigest : entry.started,
  };
}
