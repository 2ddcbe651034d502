import { z } from "zod";
import { ageColumn, conditionColumn, conditions, int32, int64, type KindSchema, time, withRules } from "../kind.ts";
import { labelSelector } from "../label-selector-schema.ts";
import { limits } from "../limits.ts";
import type { KubeObject } from "../object.ts";
import { rolloutConditions } from "../reasons/nodes.ts";
import { hostPath } from "./maintenance-policy.ts";
import { workSpec } from "./manifest-work.ts";
import { drainSpec, waitForPodCompletion } from "./node-maintenance.ts";

const duration = "([0-9]{1,6}([.][0-9]+)?(ms|s|m|h))+";

function nodeCount(least: 0 | 1): z.ZodUnion<[z.ZodInt, z.ZodString]> {
  return withRules(z.union([z.int(), z.string().max(4)]), [
    `type(self) == int ? self >= ${least} : self.matches('^(100|[1-9][0-9]|[${least}-9])%$')`,
    `must be a number of nodes, at least ${least}, or a percentage from ${least}% to 100%`,
  ]);
}

const step = z.object({
  nodes: nodeCount(1).describe(
    "How many nodes have the revision by the end of this step, those of earlier steps included. A share is rounded up.",
  ),
  pause: withRules(z.string().max(32), [
    `self.matches('^(manual|0|${duration})$')`,
    "must be manual, or a duration like 90s, 15m or 1h30m",
  ])
    .optional()
    .describe("How long to wait once they are done, or manual to wait for nodeward rollout promote. The default is 0."),
});

const strategy = z.object({
  steps: z.array(step).max(32).optional().describe("Canaries. After the last step the remaining nodes follow."),
  onFailure: z
    .enum(["Halt", "Undo"])
    .optional()
    .describe("Past maxFailures, Undo puts the last good template back on the nodes. The default is Halt."),
  maxConcurrency: nodeCount(1)
    .optional()
    .describe(
      "Nodes in flight at once, and nodes that give up the work at once. A percentage is rounded up. The default is 1.",
    ),
  maxFailures: nodeCount(0)
    .optional()
    .describe("No further node begins while more than this have failed. A percentage is rounded down. Default 0."),
  minSuccessTime: withRules(z.string().max(32), [`self.matches('^(0|${duration})$')`, "must be like 90s, 15m or 1h30m"])
    .optional()
    .describe("How long a node must stay healthy before it makes room for the next. The default is 0."),
  progressDeadline: withRules(z.string().max(32), [
    `self == 'off' || (self.matches('^${duration}$') && self.matches('[1-9]'))`,
    "must be off, or a duration above zero like 90s, 15m or 1h30m",
  ])
    .optional()
    .describe("A node that is not healthy after this long has failed. Default 10m, or 1h with maintenance; or off."),
});

const maintenance = z.object({
  waitForPodCompletion: waitForPodCompletion.optional().describe("Pods that may finish before the drain."),
  drainSpec: drainSpec.optional().describe("How to evict the node's pods. Without it, the defaults apply."),
  // A schema has no type for a boolean or a string.
  expectReboot: z
    .literal([true, false, "IfNeeded", "if needed"])
    .meta({ "x-kubernetes-preserve-unknown-fields": true })
    .optional()
    .describe("With true, a node is done only once its bootID has changed. IfNeeded reboots it if it has rebootFile."),
  rebootFile: hostPath
    .optional()
    .describe("With IfNeeded, the file by which an upgrade asks for a reboot. Default /var/run/reboot-required."),
});

// Not embedded resources: the API server would refuse a placeholder in a name or a label.
const manifests = z.array(z.looseObject({})).max(limits.manifestsPerWork);

const template = workSpec.extend({
  workload: z
    .object({ manifests: manifests.describe("Whole objects, whose strings may hold placeholders.") })
    .describe("The objects to apply for each node."),
});

const spec = withRules(
  z.object({
    poolName: z.string().min(1).max(253).optional().describe("Cover only the members of this NodePool."),
    nodeSelector: labelSelector.optional().describe("Cover only nodes with these labels. By default, all."),
    template: template.describe("A ManifestWork's spec. ${{ node.name }}, labels and annotations are substituted."),
    strategy: strategy.optional().describe("How fast to go, and when to halt."),
    maintenance: maintenance.optional().describe("Drain each node first, and give it back afterwards."),
    once: z.boolean().optional().describe("Only the nodes present at the start, and each of them only once."),
    paused: z.boolean().optional().describe("Give no further node the work, and withdraw it from none."),
  }),
  [
    "(has(self.once) && self.once) == (has(oldSelf.once) && oldSelf.once)",
    "once cannot be changed: make a new rollout",
  ],
  [
    "!(has(self.once) && self.once && has(self.strategy) && has(self.strategy.onFailure) && self.strategy.onFailure == 'Undo')",
    "onFailure: Undo does not go with once, under which no node is given a second template",
  ],
);

const counts = z.object({
  total: int32.describe("The nodes that the rollout covers."),
  succeeded: int32.describe("Those that are done."),
  inFlight: int32.describe("Those that are being drained, given the work, released or soaked."),
  waiting: int32.describe("Those that have yet to begin."),
  failed: int32.describe("Those that count against maxFailures."),
  blocked: int32.describe("Those for which no work can be made."),
  outdated: int32.optional().describe("Under once, those that finished with another template, and keep it."),
  skipped: int32.describe("Further nodes that the annotation nodeward.dev/skip-nodes leaves out."),
  leaving: int32.describe("Further nodes that are giving up the work."),
});

const node = z.object({
  name: z.string().describe("The node."),
  phase: z
    .enum(["Failed", "Draining", "Progressing", "Releasing", "Soaking", "Blocked", "Leaving"])
    .describe("Where it stands."),
  since: time.optional().describe("When that began."),
  message: z.string().describe("What is awaited, or what went wrong."),
});

const revision = z.object({
  revision: int64.describe("Its number."),
  name: z.string().describe("The NodeRolloutRevision that holds its template."),
  digest: z.string().describe("A digest of its template."),
  creationTime: time.describe("When it became the present one."),
  undone: z.boolean().optional().describe("A template from before it has come back since."),
});

const stepStatus = z.object({
  number: int32.describe("Its place in strategy.steps, counted from 1."),
  nodes: int32.describe("How many nodes have the revision by its end."),
  pausedAt: time.optional().describe("When its pause began."),
  resumesAt: time.optional().describe("When its pause ends, unless that is manual."),
});

const status = z.object({
  step: stepStatus.optional().describe("The canary step that the present template is at."),
  lastGoodRevision: int64.optional().describe("The last revision with which every node was done and healthy."),
  counts: counts.optional().describe("The nodes, by where they stand."),
  nodes: z.array(node).optional().describe("The first 50 nodes that have failed, are in flight, blocked or leaving."),
  hadNodes: z.boolean().optional().describe("It has covered a node, so that covering none is a problem."),
  warnings: z.array(z.string()).optional().describe("The first 10 warnings from the dry runs of the present template."),
  revision: int64.optional().describe("The number of the present template."),
  revisions: z.array(revision).optional().describe("The last 10 templates, oldest first."),
  revisionNamespace: z.string().optional().describe("Where their NodeRolloutRevisions are."),
  conditions,
});

export type RolloutTemplate = z.input<typeof template>;
export type RolloutCounts = z.input<typeof counts>;
export type RolloutNode = z.input<typeof node>;
export type StepStatus = z.input<typeof stepStatus>;
export type RolloutRevision = z.input<typeof revision>;

export interface NodeRollout extends KubeObject {
  spec: z.input<typeof spec>;
  status?: z.input<typeof status>;
}

export const nodeRolloutKind: KindSchema = {
  description: "One work template, rolled across many nodes as each turns healthy.",
  spec: spec.describe("What to roll out, where, and how fast."),
  status: status.describe("How far it has come."),
  columns: [
    { name: "Pool", type: "string", jsonPath: ".spec.poolName" },
    { name: "Nodes", type: "integer", jsonPath: ".status.counts.total" },
    { name: "Succeeded", type: "integer", jsonPath: ".status.counts.succeeded" },
    { name: "Failed", type: "integer", jsonPath: ".status.counts.failed" },
    { name: "Revision", type: "integer", jsonPath: ".status.revision" },
    conditionColumn("State", rolloutConditions.rolledOut.type, "reason"),
    ageColumn,
    { ...conditionColumn("Message", rolloutConditions.rolledOut.type, "message"), priority: 1 },
  ],
};
