import { fieldAt, isJsonMap, type JsonMap, jsonEqual } from "../../api/json.ts";
import type { DeleteOption, ManifestWork, ResourceIdentifier } from "../../api/kinds/manifest-work.ts";
import type { RolloutTemplate } from "../../api/kinds/node-rollout.ts";
import { annotations } from "../../api/names.ts";
import { epochMsOf } from "../../api/object.ts";
import { rolloutAnnotations } from "../../api/rollout.ts";
import { jsonOn, type WorkChange, workStateOf } from "./node-state.ts";
import { couldGive, fill, type NodeValues } from "./placeholders.ts";
import { isUndo, type Settings } from "./settings.ts";
import { dependsOnLabels, identityOf } from "./template.ts";

// Data goes only when a person deletes the rollout or the work, or takes the object out of the template. Before any
// other removal the work is annotated to keep it. Should that removal not follow, the annotation comes off again.

type Spec = ManifestWork["spec"];

/** Why the rollout has a work keep its data. They are noted apart from the annotation, which an admin may set too. */
interface KeepCauses {
  /** The work is about to be deleted. */
  leaving?: string;
  /** Objects have left its spec, and the agent has yet to let go of them. */
  pruning?: string;
}

export function keepCausesOf(work: ManifestWork | undefined): KeepCauses {
  const noted = jsonOn(work, rolloutAnnotations.keeps);
  return isJsonMap(noted) ? noted : {};
}

const phraseOf = ({ leaving, pruning }: KeepCauses): string | undefined => leaving ?? pruning;

/** The annotations with which the work has exactly these causes. */
export function keeping(work: ManifestWork, causes: KeepCauses): WorkChange["annotations"] {
  const present = work.metadata.annotations?.[annotations.keepData];
  const isAdmins = present !== undefined && present !== phraseOf(keepCausesOf(work));
  const phrase = phraseOf(causes);
  return {
    [rolloutAnnotations.keeps]: phrase && JSON.stringify({ leaving: causes.leaving, pruning: causes.pruning }),
    [annotations.keepData]: isAdmins ? present : phrase,
  };
}

function manifestsOf(spec: Spec): JsonMap[] {
  return spec.workload?.manifests ?? [];
}

/** Why the new spec may lack an object of the work that nobody has taken out of the template. */
export function unaskedDrop(settings: Settings, work: ManifestWork, spec: Spec): string | undefined {
  const { template, isUnedited, createdAt } = settings;
  const staying = new Set(manifestsOf(spec).map(identityOf));
  const dropped = manifestsOf(work.spec)
    .map(identityOf)
    .filter((identity) => !staying.has(identity));
  if (dropped.length === 0) return undefined;
  if (isUndo(settings)) return "the rollout failed, and was undone";
  const patterns = template.source.workload.manifests.map(identityOf).filter(dependsOnLabels);
  const isRenamed = dropped.some((identity) => patterns.some((pattern) => couldGive(pattern, identity)));
  if (isRenamed) return "a label or an annotation of the node changed its name";
  const state = workStateOf(work);
  if (!state || (work.metadata.generation ?? 0) > state.generation) return "the rollout undid an edit of the work";
  // A pause or a new pace is an edit too, so the work's age has to tell that an earlier rollout of this name gave it.
  return isUnedited || state.startedAt < createdAt ? "the rollout was made again, or restored, without it" : undefined;
}

function rulesOf(option: DeleteOption | undefined): ResourceIdentifier[] {
  return option?.selectivelyOrphans?.orphaningRules ?? [];
}

function hasManifestFor(spec: Spec, { name }: ResourceIdentifier): boolean {
  return manifestsOf(spec).some((manifest) => fieldAt(manifest, "metadata", "name") === name);
}

export interface WithdrawalTerms {
  /** Why the work goes. Undefined if a person has deleted its rollout. */
  cause: string | undefined;
  /** It may have been told to keep objects after the work was made from it. */
  template: RolloutTemplate;
  node: NodeValues;
}

/** The work's own, with what the template keeps besides. */
function deleteOptionFor(spec: Spec, { template, node }: WithdrawalTerms): DeleteOption | undefined {
  const [own, wanted] = [spec.deleteOption, template.deleteOption];
  if (own?.propagationPolicy === "Orphan") return own;
  if (wanted?.propagationPolicy === "Orphan") return { propagationPolicy: "Orphan" };
  const present = rulesOf(own);
  const added = fill(rulesOf(wanted), node).filter(
    (rule) => hasManifestFor(spec, rule) && !present.some((each) => jsonEqual(each, rule)),
  );
  if (added.length === 0) return own;
  return { propagationPolicy: "SelectivelyOrphan", selectivelyOrphans: { orphaningRules: [...present, ...added] } };
}

/** A rule misses its object if it has a typo, or if that was named by labels which the node no longer has. */
function strayRuleCause(spec: Spec, { template, node }: WithdrawalTerms): string | undefined {
  const isForNewerObject = (rule: ResourceIdentifier): boolean =>
    !dependsOnLabels(rule.name) && hasManifestFor(template, rule);
  const isStray = rulesOf(template.deleteOption).some(
    (rule) => !hasManifestFor(spec, fill(rule, node)) && !isForNewerObject(rule),
  );
  return isStray ? "an orphaning rule of the rollout matches none of the work's objects" : undefined;
}

/** What must be written to the work before it is deleted, if anything. */
export function preparationOf(work: ManifestWork, terms: WithdrawalTerms): WorkChange | undefined {
  const leaving = terms.cause ?? strayRuleCause(work.spec, terms);
  const noted = keeping(work, leaving === undefined ? {} : { ...keepCausesOf(work), leaving });
  const option = deleteOptionFor(work.spec, terms);
  const spec = option === work.spec.deleteOption ? undefined : { ...work.spec, deleteOption: option };
  const isNoted = Object.entries(noted).every(([key, value]) => work.metadata.annotations?.[key] === value);
  return isNoted && !spec ? undefined : { spec, annotations: noted };
}

/** Until when the work counts against `maxConcurrency`. A node that never answers must not hold up the rest for good. */
export function withdrawingUntil(work: ManifestWork, deadlineMs: number): number {
  const deletedAt = epochMsOf(work.metadata.deletionTimestamp);
  if (deletedAt !== undefined) return deletedAt + deadlineMs;
  return keepCausesOf(work).leaving === undefined ? 0 : Number.POSITIVE_INFINITY;
}
