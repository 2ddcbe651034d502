import { z } from "zod";
import { ageColumn, conditionColumn, conditions, int32, type KindSchema, keyedBy, time, withRules } from "../kind.ts";
import type { KubeObject } from "../object.ts";
import { policyConditions } from "../reasons/policies.ts";
import { nodeCount } from "./maintenance-operator-config.ts";
import { drainSpec, waitForPodCompletion } from "./node-maintenance.ts";
import { labelKey, selector } from "./node-pool.ts";

// The hub checks all of this again, in ../maintenance-windows.ts: its zones need not be those of the API server.

/** `getHours` fails on a zone that does not exist, and so does the rule. */
const timeZone = withRules(z.string().max(64), [
  "self.matches('^[A-Za-z][A-Za-z0-9_+/-]*$') && self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0",
  "must be a time zone of the IANA database, like Europe/Berlin or UTC",
]);

const day = withRules(z.string().max(16), [
  "self.matches('^(?i)(mo|mon|monday|tu|tues?|tuesday|we|wed|wednesday|th|thu|thurs?|thursday|fr|fri|friday|sa|sat|saturday|su|sun|sunday)$')",
  "must be a day of the week, like Sat or saturday",
]);

const clockTime = "([01]?[0-9]|2[0-3]):[0-5][0-9]";

const window = withRules(
  z.object({
    days: z.array(day).min(1).max(14).optional().describe("The days on which it opens, like Sat. By default, all."),
    start: withRules(z.string().max(16), [
      `self.matches('^${clockTime}$')`,
      "must be a time of day from 00:00 to 23:59",
    ]).describe("When it opens, like 22:00."),
    end: withRules(z.string().max(16), [
      `self.matches('^(${clockTime}|24:00)$')`,
      "must be a time of day from 00:00 to 24:00",
    ]).describe("When it closes. A time before the start is on the next day."),
    timeZone: timeZone.optional().describe("The zone of the days and times. The default is UTC."),
  }),
  [
    "self.start != self.end && '0' + self.start != self.end && self.start != '0' + self.end",
    "start and end must differ; a whole day is from 00:00 to 24:00",
  ],
);

const date = withRules(z.string().max(32), [
  "self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}(T([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9])?(Z|[+-][0-9]{2}:[0-9]{2})?)?$') && " +
    "timestamp(self.substring(0, 10) + 'T00:00:00Z').getFullYear() > 0",
  "must be a date like 2030-12-24, or a time like 2030-12-24T18:00",
]);

const freeze = withRules(
  z.object({
    name: z.string().max(128).optional().describe("What a waiting request calls it."),
    start: date.describe("Its first day, like 2030-12-24, or a time, like 2030-12-24T18:00."),
    end: date.describe("Its last day, which is included, or the time at which it is over."),
    timeZone: timeZone.optional().describe("The zone of dates and times that have no offset. The default is UTC."),
  }),
  [
    "size(self.start) < 10 || size(self.end) < 10 || self.start.substring(0, 10) <= self.end.substring(0, 10)",
    "end must not be before start",
  ],
);

const spread = withRules(
  z.object({
    topologyKey: withRules(z.string().max(317), [`self.matches(${labelKey})`, "must be the key of a label"]).describe(
      "A label of Nodes. Each of its values is a domain, and the nodes without it form one more.",
    ),
    maxUnavailable: nodeCount
      .optional()
      .describe("Nodes of one domain that may be under maintenance, cordoned or not Ready. A share is rounded down."),
    maxDomains: int32.min(1).optional().describe("How many domains may have such nodes at once."),
  }),
  ["has(self.maxUnavailable) || has(self.maxDomains)", "needs maxUnavailable or maxDomains"],
);

const prometheus = z.object({
  url: withRules(z.string().max(2048), [
    "self.matches('^https?://[^/?#@ ]+(/[^?# ]*)?$')",
    "must be like http://prometheus.monitoring:9090, without a user, a password or a query",
  ]).describe("Where Prometheus serves. The hub adds /api/v1/query."),
  query: z.string().min(1).max(4096).describe("PromQL. Any series in its result holds maintenance."),
  secretName: z
    .string()
    .max(253)
    .regex(/^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$/)
    .optional()
    .describe("An Opaque Secret in the hub's namespace, whose key token is sent as a bearer token."),
  caBundle: z
    .string()
    .min(1)
    .max(65536)
    .optional()
    .describe("The authorities to trust, in PEM. By default, the usual."),
});

const hold = z.object({
  name: z.string().min(1).max(63).describe("What a waiting request calls it."),
  prometheus: prometheus.describe("The query, and whom to ask."),
});

export const hostPath = withRules(z.string().max(1024), [
  "self.startsWith('/') && !self.endsWith('/')",
  "must be the absolute path of a file on the node",
]);

const reboot = z.object({
  whenFileExists: hostPath.describe("A node is drained and rebooted when it has this file."),
  waitForPodCompletion: waitForPodCompletion.optional().describe("Pods that may finish before the drain."),
  drainSpec: drainSpec.optional().describe("How to evict the node's pods. Without it, the defaults apply."),
  timeout: withRules(z.string().max(32), [
    "self.matches('^([0-9]{1,6}(s|m|h))+$') && self.matches('[1-9]')",
    "must be a duration above zero, like 90s, 15m or 1h30m",
  ])
    .optional()
    .describe("No other node is rebooted while one has been away for longer than this. The default is 20m."),
});

const spec = z.object({
  nodeSelector: selector.optional().describe("The Nodes that it binds. By default, all."),
  windows: z.array(window).min(1).max(32).optional().describe("Requests are admitted only inside one of these."),
  freezes: z.array(freeze).max(64).optional().describe("No request is admitted during any of these."),
  spread: z.array(spread).max(8).optional().describe("Limits for each zone, rack or other domain."),
  holdWhile: keyedBy("name", z.array(hold).max(8))
    .optional()
    .describe("No request is admitted while one of these queries returns a series, or cannot be answered."),
  reboot: reboot.optional().describe("Reboot the nodes that ask for it."),
});

const status = z.object({
  nodes: int32.optional().describe("How many Nodes it selects."),
  opensAt: time.optional().describe("When its windows and freezes next let a request in. Absent while they do."),
  closesAt: time.optional().describe("When they next stop doing so. Absent while they do not, or if they never will."),
  conditions,
});

export type MaintenancePolicySpec = z.input<typeof spec>;
export type MaintenanceWindow = z.input<typeof window>;
export type Freeze = z.input<typeof freeze>;
export type Spread = z.input<typeof spread>;
export type Hold = z.input<typeof hold>;

export interface MaintenancePolicy extends KubeObject {
  spec: MaintenancePolicySpec;
  status?: z.input<typeof status>;
}

export const maintenancePolicyKind: KindSchema = {
  description: "When nodes may be taken out of service, how many of a zone at once, and whether to reboot them.",
  spec: spec.describe("The nodes and their limits. Any number of policies may select a node, and all must allow it."),
  status: status.describe("Whether it lets requests in now."),
  columns: [
    conditionColumn(policyConditions.ready.type),
    { name: "Nodes", type: "integer", jsonPath: ".status.nodes" },
    conditionColumn("State", policyConditions.open.type, "reason"),
    { name: "Opens", type: "string", jsonPath: ".status.opensAt" },
    { name: "Closes", type: "string", jsonPath: ".status.closesAt" },
    conditionColumn("Reboots", policyConditions.reboots.type, "reason"),
    ageColumn,
    { ...conditionColumn("Message", policyConditions.open.type, "message"), priority: 1 },
  ],
};
