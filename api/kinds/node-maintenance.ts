import { z } from "zod";
import { ageColumn, conditionColumn, conditions, immutable, int32, type KindSchema, withRules } from "../kind.ts";
import type { KubeObject } from "../object.ts";

const word = "[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?";
const key = `([a-z0-9][a-z0-9.-]*/)?${word}`;
const value = ` *(${word})? *`;
const term = ` *(! *${key}|${key}( *(==?|!=)${value}| +(in|notin) *[(]${value}(,${value})*[)])?) *`;

const podSelector = withRules(z.string().max(1024), [
  `self.matches('^( *|${term}(,${term})*)$')`,
  "must be a label selector, like app=db,tier in (a,b),!canary",
]);

/** `matches` fails on a pattern that does not compile, and so does the rule. */
const goRegex = withRules(z.string().min(1).max(1024), [
  "''.matches(self) in [true, false]",
  "must be a regular expression in Go's syntax",
]);

export const waitForPodCompletion = z.object({
  podSelector: podSelector.optional().describe("The pods to wait for, as kubectl -l takes it. By default, all."),
  timeoutSeconds: int32.min(0).default(0).describe("Go on to the drain after this long. 0 waits for ever."),
});

export const drainSpec = z.object({
  force: z.boolean().default(false).describe("Also evict pods that no controller will make again."),
  deleteEmptyDir: z.boolean().default(false).describe("Also evict pods with an emptyDir volume, whose data is lost."),
  podSelector: podSelector.optional().describe("Evict only these pods, as kubectl -l takes it."),
  timeoutSeconds: int32.min(0).default(300).describe("Warn and begin a new attempt after this long. 0 never does."),
  podEvictionFilters: z
    .array(z.object({ byResourceNameRegex: goRegex.describe("Matches the name of a resource that the pod requests.") }))
    .max(64)
    .optional()
    .describe("Evict only pods that match one of these."),
});

const requestorLabel = "[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?";

const spec = z.object({
  requestorID: immutable(
    z
      .string()
      .min(2)
      .max(63)
      .regex(new RegExp(`^${requestorLabel}([.]${requestorLabel})*$`)),
  ).describe("Who asks, written like a domain name."),
  nodeName: immutable(z.string().min(1).max(253)).describe("The node to take out of service."),
  additionalRequestors: z
    .array(z.string())
    .meta({ "x-kubernetes-list-type": "set" })
    .optional()
    .describe("Others who share the maintenance. A deleted request goes on until each has removed itself."),
  cordon: z.boolean().default(true).describe("Mark the node unschedulable."),
  waitForPodCompletion: waitForPodCompletion.optional().describe("Pods that may finish before the drain."),
  drainSpec: drainSpec.optional().describe("How to evict the node's pods. Without it, none is evicted."),
});

const drain = z.object({
  totalPods: int32.describe("Pods on the node when the attempt began."),
  evictionPods: int32.describe("Those of them that were to be evicted."),
  drainProgress: int32.describe("The percentage of those that have gone."),
  waitForEviction: z.array(z.string()).optional().describe("The namespace/name of each pod that has yet to go."),
});

const status = z.object({
  waitForCompletion: z.array(z.string()).optional().describe("The namespace/name of each pod that has yet to finish."),
  drain: drain.optional().describe("How far the drain has come."),
  conditions,
});

export type NodeMaintenanceSpec = z.input<typeof spec>;
export type DrainSpec = z.input<typeof drainSpec>;
export type DrainStatus = z.input<typeof drain>;

export interface NodeMaintenance extends KubeObject {
  spec: NodeMaintenanceSpec;
  status?: z.input<typeof status>;
}

export const nodeMaintenanceKind: KindSchema = {
  description: "A request to take a node out of service. Wait for Ready, do the work, and delete it.",
  spec: spec.describe("The node, and how to prepare it."),
  status: status.describe("How far the node is prepared."),
  selectableFields: [".spec.nodeName", ".spec.requestorID"],
  columns: [
    { name: "Node", type: "string", jsonPath: ".spec.nodeName" },
    { name: "Requestor", type: "string", jsonPath: ".spec.requestorID" },
    conditionColumn("Ready"),
    conditionColumn("Phase", "Ready", "reason"),
    conditionColumn("Failed", "RequestorFailed"),
    ageColumn,
    { name: "Reason", type: "string", jsonPath: ".metadata.annotations.nodeward\\.dev/reason" },
    { ...conditionColumn("Message", "Ready", "message"), priority: 1 },
  ],
};
