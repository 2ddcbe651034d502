import { parseDuration } from "../../api/duration.ts";
import type { DrainSpec, NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { parseSelector } from "../../api/label-selector.ts";
import { annotationOf, maintenanceAnnotations } from "../../api/maintenance.ts";
import type { DrainRules, WaitRules } from "../../diagnosis/forecast-drain.ts";
import { messageOf } from "../../kube/log.ts";

/** A request's selectors and expressions, ready for use. Where there is a problem there is nothing else. */
interface PodRules {
  wait?: WaitRules;
  drain?: DrainRules;
  problem?: string;
}

function read<T>(field: string, parse: () => T): T {
  try {
    return parse();
  } catch (error) {
    throw new RangeError(`${field} is invalid: ${messageOf(error)}`);
  }
}

function timeoutMs(seconds: number): number {
  return seconds > 0 ? seconds * 1000 : Number.POSITIVE_INFINITY;
}

async function filtersOf({ podEvictionFilters = [] }: DrainSpec): Promise<DrainRules["resourceFilters"]> {
  if (podEvictionFilters.length === 0) return [];
  // Most hubs never need it.
  const { RE2JS } = await import("re2js");
  return podEvictionFilters.map(({ byResourceNameRegex: source }, at) =>
    read(`spec.drainSpec.podEvictionFilters[${at}].byResourceNameRegex`, () => {
      if (!source) throw new RangeError("it is empty");
      const pattern = RE2JS.compile(source);
      return (name: string) => pattern.matcher(name).find();
    }),
  );
}

async function drainRulesOf(request: NodeMaintenance, spec: DrainSpec): Promise<DrainRules> {
  const skipStuckAfter = annotationOf(request, "skipStuckPodsAfter");
  const tolerating = annotationOf(request, "toleratingPods");
  const { force = false, deleteEmptyDir = false, podSelector = "", timeoutSeconds = 300 } = spec;
  return {
    force,
    deleteEmptyDir,
    selector: read("spec.drainSpec.podSelector", () => parseSelector(podSelector)),
    resourceFilters: await filtersOf(spec),
    timeoutMs: timeoutMs(timeoutSeconds),
    skipStuckAfterMs: read(`annotation ${maintenanceAnnotations.skipStuckPodsAfter}`, () =>
      skipStuckAfter === undefined ? Number.POSITIVE_INFINITY : parseDuration(skipStuckAfter),
    ),
    firstTolerating: tolerating === undefined ? undefined : new Set(tolerating.split(",")),
  };
}

/** Our CRD refuses most mistakes, but upstream's does not. */
export async function podRulesOf(request: NodeMaintenance): Promise<PodRules> {
  const { waitForPodCompletion: wait, drainSpec } = request.spec;
  try {
    return {
      wait: wait && {
        selector: read("spec.waitForPodCompletion.podSelector", () => parseSelector(wait.podSelector ?? "")),
        timeoutMs: timeoutMs(wait.timeoutSeconds ?? 0),
      },
      drain: drainSpec && (await drainRulesOf(request, drainSpec)),
    };
  } catch (error) {
    if (error instanceof RangeError) return { problem: error.message };
    throw error;
  }
}
