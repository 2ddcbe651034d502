import type { Condition } from "../../api/conditions.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import { annotations } from "../../api/names.ts";
import { isDeleting, type KubeObject } from "../../api/object.ts";
import type { ConditionType } from "../../api/reasons/reasons.ts";
import { manifestConditions } from "../../api/reasons/works.ts";

export interface Dependency {
  kind: "work" | "llv" | "unknown";
  name: string;
}

const kindsByPrefix = new Map<string, Dependency["kind"]>([
  ["work", "work"],
  ["manifestwork", "work"],
  ["llv", "llv"],
  ["lvmlogicalvolume", "llv"],
]);

/** Reads a list such as `base, llv/data`. A bare name is a work. */
export function dependenciesOf({ metadata }: KubeObject): Dependency[] {
  const words = metadata.annotations?.[annotations.dependsOn]?.split(/[\s,]+/).filter(Boolean) ?? [];
  return words.map((word) => {
    const [, prefix = "work", name] = /^(?:(\w+)\/)?([a-z0-9.-]+)$/.exec(word) ?? [];
    const kind = kindsByPrefix.get(prefix.toLowerCase().replace(/s$/, ""));
    return kind && name ? { kind, name } : { kind: "unknown", name: word };
  });
}

/** The shortest chain of works that leads from `start` back to it, if there is one. */
export function findCycle(start: string, worksNeededBy: (name: string) => string[]): string[] | undefined {
  const neededBy = new Map<string, string>();
  const frontier = [start];
  for (const name of frontier) {
    for (const next of worksNeededBy(name).filter((each) => !neededBy.has(each))) {
      neededBy.set(next, name);
      frontier.push(next);
    }
  }
  if (!neededBy.has(start)) return undefined;
  const cycle = [start];
  do cycle.unshift(neededBy.get(cycle[0] ?? start) ?? start);
  while (cycle[0] !== start);
  return cycle;
}

/** Why an object does not count as healthy by the given condition. */
export function whyUnhealthy(
  object: (KubeObject & { status?: { conditions?: Condition[] } }) | undefined,
  health: Pick<ConditionType, "find">,
): string | undefined {
  if (!object) return "does not exist";
  if (isDeleting(object)) return "is being deleted";
  const condition = health.find(object.status?.conditions);
  if (condition?.status === "Unknown") return `is not known to be healthy: ${condition.message}`;
  if (!condition || condition.observedGeneration !== object.metadata.generation) return "has not been applied yet";
  return condition.status === "True" ? undefined : `is not healthy: ${condition.message}`;
}

/** Dependencies gate the first apply of each spec. After that, drift is repaired whatever becomes of them. */
export function hasBeenApplied({ metadata, status }: ManifestWork): boolean {
  const applied = manifestConditions.applied.find(status?.resourceStatus?.manifests?.[0]?.conditions);
  return applied !== undefined && applied.observedGeneration === metadata.generation;
}
