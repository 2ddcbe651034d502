import { aside, type Finding } from "../../api/conditions.ts";
import { parseGracePeriod } from "../../api/duration.ts";
import { field, fieldAt, nestsDeeperThan, stringifyJson } from "../../api/json.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import { limits } from "../../api/limits.ts";
import { annotations } from "../../api/names.ts";
import { isDeleting } from "../../api/object.ts";
import type { ReasonOf } from "../../api/reasons/reasons.ts";
import { workConditions } from "../../api/reasons/works.ts";
import { messageOf } from "../../kube/log.ts";

export function undelivered(reason: ReasonOf<typeof workConditions.delivered>, message: string): Finding {
  return aside(workConditions.delivered.make(false, reason, message));
}

export function sizeProblem(manifests: readonly unknown[]): string | undefined {
  if (manifests.length > limits.manifestsPerWork) {
    return `spec.workload.manifests has ${manifests.length} entries, past the limit of ${limits.manifestsPerWork}`;
  }
  const tooDeep = manifests.findIndex((manifest) => nestsDeeperThan(manifest, limits.nestingLevels));
  if (tooDeep >= 0)
    return `spec.workload.manifests[${tooDeep}] is nested past the limit of ${limits.nestingLevels} levels`;
  const bytes = manifests.reduce((sum: number, manifest) => sum + Buffer.byteLength(stringifyJson(manifest)), 0);
  if (bytes <= limits.workBytes) return undefined;
  return `spec.workload.manifests has ${bytes} bytes, past the limit of ${limits.workBytes} (500 KiB)`;
}

/** Versions do not count: two of them would be two manifests for one object. */
function identityOf(manifest: unknown): string {
  const apiVersion = String(field(manifest, "apiVersion"));
  const group = apiVersion.slice(0, Math.max(0, apiVersion.indexOf("/")));
  const namespace = fieldAt(manifest, "metadata", "namespace") ?? "";
  return JSON.stringify([group, field(manifest, "kind"), namespace, fieldAt(manifest, "metadata", "name")]);
}

function duplicateProblem(manifests: readonly unknown[]): string | undefined {
  const ordinals = new Map<string, number>();
  for (const [ordinal, manifest] of manifests.entries()) {
    if (!fieldAt(manifest, "metadata", "name")) continue;
    const first = ordinals.get(identityOf(manifest));
    if (first !== undefined) return `spec.workload.manifests[${first}] and [${ordinal}] name the same object`;
    ordinals.set(identityOf(manifest), ordinal);
  }
  return undefined;
}

function gracePeriodProblem(work: ManifestWork): string | undefined {
  try {
    parseGracePeriod(work.metadata.annotations?.[annotations.evictionGracePeriod] ?? "off");
    return undefined;
  } catch (error) {
    return `annotation ${annotations.evictionGracePeriod}: ${messageOf(error)}`;
  }
}

/** By spec, which the informer keeps from one version of a work to the next. */
const manifestProblems = new WeakMap<ManifestWork["spec"], string | undefined>();

function manifestProblem({ spec }: ManifestWork): string | undefined {
  const manifests = spec.workload?.manifests ?? [];
  if (!manifestProblems.has(spec)) manifestProblems.set(spec, sizeProblem(manifests) ?? duplicateProblem(manifests));
  return manifestProblems.get(spec);
}

/** Why a work goes to its node as Hold. Admission cannot check depth, and may not be installed with another's CRD. */
export function reasonToHold(work: ManifestWork): Finding | undefined {
  if (work.metadata.annotations?.[annotations.paused] === "true") {
    const message = `nothing is applied, repaired or deleted until the annotation ${annotations.paused} is removed`;
    return undelivered("Paused", message);
  }
  if (isDeleting(work)) return undefined;
  const problem = manifestProblem(work) ?? gracePeriodProblem(work);
  return problem === undefined ? undefined : workConditions.applied.make(false, "AppliedManifestWorkFailed", problem);
}
