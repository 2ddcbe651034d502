import { parseDuration, parseGracePeriod } from "../../api/duration.ts";
import type { NodeMaintenanceSpec } from "../../api/kinds/node-maintenance.ts";
import type { NodeRollout } from "../../api/kinds/node-rollout.ts";
import { sha256 } from "../../api/names.ts";
import { rolloutAnnotations } from "../../api/rollout.ts";
import { countOf } from "../maintenance-limits.ts";
import { checkTemplate, type Template } from "./template.ts";

/** A rollout's spec, checked and with its defaults. */
export interface Settings {
  name: string;
  template: Template;
  once: boolean;
  /** The spec is as it was created, so nobody has taken anything out of this template. */
  isUnedited: boolean;
  createdAt: number;
  triesPods: boolean;
  soakMs: number;
  deadlineMs: number;
  ttlMs: number | undefined;
  maintenance?: {
    rules: Pick<NodeMaintenanceSpec, "waitForPodCompletion" | "drainSpec">;
    digest: string;
    expectReboot: boolean;
  };
}

function maintenanceOf({ spec: { maintenance } }: NodeRollout): Settings["maintenance"] {
  if (!maintenance) return undefined;
  const { waitForPodCompletion, drainSpec = {}, expectReboot = false } = maintenance;
  const rules = { waitForPodCompletion, drainSpec };
  return { rules, digest: sha256(JSON.stringify(rules)).slice(0, 16), expectReboot };
}

export function deadlineOf({ spec: { strategy, maintenance } }: NodeRollout): number {
  return parseGracePeriod(strategy?.progressDeadline ?? (maintenance ? "1h" : "10m"));
}

/** Throws a RangeError that names the field. */
export function settingsOf(rollout: NodeRollout): Settings {
  const { template, strategy = {}, once = false } = rollout.spec;
  const { minSuccessTime = "0" } = strategy;
  const ttlSeconds = template.deleteOption?.ttlSecondsAfterFinished;
  return {
    name: rollout.metadata.name,
    template: checkTemplate(template),
    once,
    isUnedited: rollout.metadata.generation === 1,
    createdAt: Date.parse(String(rollout.metadata.creationTimestamp)),
    triesPods: rollout.metadata.annotations?.[rolloutAnnotations.skipPreflight] !== "true",
    soakMs: parseDuration(minSuccessTime),
    deadlineMs: deadlineOf(rollout),
    ttlMs: typeof ttlSeconds === "number" ? ttlSeconds * 1000 : undefined,
    maintenance: maintenanceOf(rollout),
  };
}

/** Percentages round so that a rollout always moves, and tolerates no more failures than was asked. */
export function boundsOf({ spec }: NodeRollout, nodes: number): { concurrency: number; failures: number } {
  const { maxConcurrency = 1, maxFailures = 0 } = spec.strategy ?? {};
  return { concurrency: countOf(maxConcurrency, nodes, Math.ceil), failures: countOf(maxFailures, nodes, Math.floor) };
}

export function skippedNodes({ metadata }: NodeRollout): Set<string> {
  return new Set(metadata.annotations?.[rolloutAnnotations.skipNodes]?.split(/[,\s]+/).filter(Boolean));
}
