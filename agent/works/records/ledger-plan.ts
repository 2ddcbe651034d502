import { isDisposable } from "../../../api/holds-data.ts";
import type { AppliedManifestWork } from "../../../api/kinds/applied-manifest-work.ts";
import { annotations } from "../../../api/names.ts";
import type { Desired } from "../../../proto/messages.ts";
import type { WorkSpec } from "../../../proto/work-messages.ts";
import { type Address, isShelteredBy } from "../objects/address.ts";
import { namedContent, shapeOf, uniteShapes } from "../objects/fields.ts";
import { optionsFor } from "../objects/options.ts";
import type { Target } from "../objects/targets.ts";
import { type KnownObject, knowledgeOf } from "./ledger.ts";

export interface LedgerPlan {
  /** One for each target, by its key. */
  wanted: Map<string, KnownObject>;
  /** Objects that a manifest which cannot be applied may stand for. They are left as they are. */
  spared: KnownObject[];
  leaving: KnownObject[];
}

/** A mistyped apiVersion or kind, or a lost namespace, must not read as the object having left the spec. */
function mayStandFor(manifest: Address, known: Address): boolean {
  const isSameType = manifest.kind === known.kind || manifest.group === known.group;
  const isSamePlace = manifest.namespace === known.namespace || manifest.namespace === "" || known.namespace === "";
  return manifest.name === known.name && isSameType && isSamePlace;
}

function entryFor(target: Target, spec: WorkSpec, known: Partial<KnownObject> = {}): KnownObject {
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
function keeps(spec: WorkSpec, address: Address, known: Partial<KnownObject>): boolean {
  return optionsFor(spec, address).keep || (spec.executor !== undefined && known.keep === true);
}

/** What must be on record before a spec is applied, and what is to be pruned. */
export function planLedger(
  known: ReadonlyMap<string, KnownObject>,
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
  for (const entry of wanted.values()) if (released.some((kept) => isShelteredBy(entry, kept))) entry.shelters = true;
  return plan;
}

export function namerOf({ uid }: Pick<Desired, "uid">): string {
  return uid.slice(0, 8);
}

/**
 * A work speaks only for the objects that it has named itself. One that took a missing work's name, or came from a
 * backup, has not taken the earlier work's objects out of its spec.
 */
export function withDataTerms(
  leaving: readonly KnownObject[],
  work: Pick<Desired, "name" | "uid" | "annotations">,
): KnownObject[] {
  const asked = work.annotations[annotations.keepData];
  return leaving.map((entry) => {
    const isInherited = entry.namedBy !== undefined && entry.namedBy !== namerOf(work);
    const cause = asked ?? (isInherited ? "it was made again without this object" : undefined);
    return cause === undefined ? entry : { ...entry, keepData: `work ${work.name}: ${cause}` };
  });
}

/** A held work is left as it is, but a policy that keeps more must count if the work goes missing. */
export function planHold(known: ReadonlyMap<string, KnownObject>, spec: WorkSpec): KnownObject[] {
  return [...known.values()].map((entry) => (optionsFor(spec, entry).keep ? { ...entry, keep: true } : entry));
}

/** The policy in force at deletion decides, whatever the agent had seen before. */
export function planDeletion(known: ReadonlyMap<string, KnownObject>, spec: WorkSpec): KnownObject[] {
  return [...known.values()].map((entry) => ({
    ...entry,
    keep: keeps(spec, entry, entry) || (entry.pruned === true && entry.keep === true),
  }));
}

/** Nobody named an evicted work's objects, so its data stays. `taken` are those that its successor has. */
export function planEvicted(record: AppliedManifestWork, taken: ReadonlyMap<string, KnownObject>): KnownObject[] {
  const keepData = `work ${record.spec.manifestWorkName}: it was evicted`;
  return [...knowledgeOf(record).objects].map(([key, entry]) => ({
    ...entry,
    keep: taken.has(key) || entry.keep,
    keepData,
  }));
}
