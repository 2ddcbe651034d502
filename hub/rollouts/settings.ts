import { parseDuration, parseGracePeriod } from "../../api/duration.ts";
import type { NodeMaintenanceSpec } from "../../api/kinds/node-maintenance.ts";
import type { NodeRollout, RolloutTemplate } from "../../api/kinds/node-rollout.ts";
import { maintenanceAnnotations } from "../../api/maintenance.ts";
import { defaultRebootFile } from "../../api/maintenance-reboots.ts";
import { sha256 } from "../../api/names.ts";
import { rolloutAnnotations } from "../../api/rollout.ts";
import { countOf } from "../maintenance-limits.ts";
import { checkTemplate, type Template } from "./template.ts";

/** A rollout's spec, checked and with its defaults. */
export interface Settings {
  name: string;
  /** What the nodes are to have. */
  template: Template;
  /** The spec's own. It is another only once it has been undone. */
  specTemplate: Template;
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
    /** The annotations that its requests take over from the rollout. */
    notes: Record<string, string>;
    expectReboot: boolean;
    /** Set if the reboot is expected only of a node that has this file. */
    rebootFile?: string;
  };
}

export function notesOf({ annotations = {} }: NodeRollout["metadata"]): Record<string, string> {
  const passedOn: string[] = [maintenanceAnnotations.urgent, maintenanceAnnotations.reason];
  return Object.fromEntries(Object.entries(annotations).filter(([name]) => passedOn.includes(name)));
}

export function rebootsIfNeeded({ spec }: NodeRollout): boolean {
  return typeof spec.maintenance?.expectReboot === "string";
}

function maintenanceOf(rollout: NodeRollout): Settings["maintenance"] {
  const { maintenance } = rollout.spec;
  if (!maintenance) return undefined;
  const { waitForPodCompletion, drainSpec = {}, expectReboot = false, rebootFile = defaultRebootFile } = maintenance;
  const rules = { waitForPodCompletion, drainSpec };
  if (maintenance.rebootFile !== undefined && !rebootsIfNeeded(rollout)) {
    throw new RangeError("spec.maintenance.rebootFile counts only with expectReboot: IfNeeded");
  }
  const notes = notesOf(rollout.metadata);
  return {
    rules,
    digest: sha256(JSON.stringify({ ...rules, ...notes })).slice(0, 16),
    notes,
    expectReboot: expectReboot !== false,
    rebootFile: rebootsIfNeeded(rollout) ? rebootFile : undefined,
  };
}

export function deadlineOf({ spec: { strategy, maintenance } }: NodeRollout): number {
  return parseGracePeriod(strategy?.progressDeadline ?? (maintenance ? "1h" : "10m"));
}

/** Throws a RangeError that names the field. `undoTo` takes the place of the spec's template. */
export function settingsOf(rollout: NodeRollout, undoTo?: RolloutTemplate): Settings {
  const { template, strategy = {}, once = false } = rollout.spec;
  const { minSuccessTime = "0" } = strategy;
  const specTemplate = checkTemplate(template);
  const ttlSeconds = (undoTo ?? template).deleteOption?.ttlSecondsAfterFinished;
  return {
    name: rollout.metadata.name,
    template: undoTo ? checkTemplate(undoTo) : specTemplate,
    specTemplate,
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

export function isUndo({ template, specTemplate }: Settings): boolean {
  return template !== specTemplate;
}

/** Percentages round so that a rollout always moves, and tolerates no more failures than was asked. */
export function boundsOf({ spec }: NodeRollout, nodes: number): { concurrency: number; failures: number } {
  const { maxConcurrency = 1, maxFailures = 0 } = spec.strategy ?? {};
  return { concurrency: countOf(maxConcurrency, nodes, Math.ceil), failures: countOf(maxFailures, nodes, Math.floor) };
}

export function skippedNodes({ metadata }: NodeRollout): Set<string> {
  return new Set(metadata.annotations?.[rolloutAnnotations.skipNodes]?.split(/[,\s]+/).filter(Boolean));
}
