import { persistentVolumeFinalizer } from "../../api/claim-names.ts";
import { formatDuration } from "../../api/duration.ts";
import { kinds } from "../../api/kinds/index.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { labels } from "../../api/names.ts";
import { type KubeObject, type ObjectMeta, objectKey, type Resource } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import type { ConditionType } from "../../api/reasons/reasons.ts";
import { workConditions } from "../../api/reasons/works.ts";
import { manifestWorks } from "../../api/resources.ts";
import { version } from "../../api/version.ts";
import { counted, someOf } from "../../api/wording.ts";
import { gradeOf } from "../../diagnosis/diagnosis.ts";
import { isRetired } from "../../diagnosis/nodes.ts";
import { giveUp } from "../../diagnosis/rules-nodes.ts";
import { persistentVolumes } from "../../kube/volume-kinds.ts";
import { kindNamed } from "../why/target.ts";
import { type CheckContext, failed, isInUse, ok, reinstall, skipped, unless, type Verdict, warning } from "./check.ts";
import { podVerdict } from "./hub-checks.ts";

const stuckAfterMs = 10 * 60_000;

export function namesOf(objects: readonly KubeObject[]): string {
  return someOf(objects.map(({ metadata }) => metadata.name));
}

export async function activeAgents(context: CheckContext): Promise<NodeAgent[]> {
  return (await context.agents()).filter(({ status }) => !isRetired(status));
}

export async function checkAgentPods(context: CheckContext): Promise<Verdict[]> {
  const daemonSet = await context.daemonSet();
  if (!daemonSet) {
    return [
      (await context.deployment())
        ? failed("the agents have no DaemonSet", reinstall)
        : skipped("the agents have no DaemonSet"),
    ];
  }
  const { desiredNumberScheduled: wanted = 0, numberReady: ready = 0 } = daemonSet.status ?? {};
  if (wanted === 0)
    return [failed("the DaemonSet runs on no node", "mend the values agent.nodeSelector and agent.tolerations")];
  const summary = `${ready} of ${wanted} are ready`;
  return [
    ready >= wanted ? ok(summary) : await podVerdict(context, daemonSet, summary, ready === 0 ? failed : warning),
  ];
}

export async function checkAgents(context: CheckContext): Promise<Verdict[]> {
  const [agents, hub] = await Promise.all([activeAgents(context), context.hub()]);
  if (agents.length === 0)
    return [failed("none has enrolled", "start one, or read its log: it says why it has no stream to the hub")];
  const lacking = (type: ConditionType, what: string, say: typeof failed = failed): Verdict | false => {
    const unwell = agents.filter(({ status }) => {
      const grade = gradeOf("node", type.find(status?.conditions) ?? {});
      return grade !== undefined && (grade === "warning") === (say === warning);
    });
    return unwell.length > 0 && say(`${what}: ${namesOf(unwell)}`, `nodeward why node/${unwell[0]?.metadata.name}`);
  };
  const connected = agents.filter(({ status }) => nodeConditions.connected.isTrue(status?.conditions)).length;
  const unsure: Verdict = {
    result: "unknown",
    message: `${connected} of ${agents.length} were connected when a hub last wrote of them`,
  };
  const findings = [
    hub.state !== "up" && unsure,
    lacking(nodeConditions.connected, "not connected"),
    lacking(nodeConditions.apiAccessible, "cannot follow the API server"),
    lacking(nodeConditions.storageReady, "cannot read LVM"),
    lacking(nodeConditions.storageReady, "cannot read some volume group", warning),
    lacking(nodeConditions.workNamespaceReady, "without a work namespace"),
  ];
  return unless(findings, `${connected} of ${agents.length} are connected`);
}

/** A work that is unhealthy is its author's business. One that its agent cannot see is the installation's. */
export async function checkWorks(context: CheckContext): Promise<Verdict[]> {
  if (!(await context.apis()).includes("works")) return [skipped("works are off")];
  const all = await context.all(manifestWorks, ({ metadata, status }) => {
    const health = workConditions.healthy.find(status?.conditions);
    return health?.reason === "NotObserved" ? [{ key: objectKey(metadata), cause: health.message }] : [];
  });
  const [first, ...more] = all.flat();
  const others = more.length > 0 ? ` (and ${more.length} more)` : "";
  return unless(
    [first && failed(`work ${first.key}${others}: ${first.cause}`, `nodeward why work/${first.key}`)],
    "no agent says that it cannot see a work's objects",
  );
}

function releaseOf(text: string): [major: number, minor: number] | undefined {
  const [, major, minor] = /^v?(\d+)\.(\d+)\.\d+/.exec(text) ?? [];
  return major === undefined ? undefined : [Number(major), Number(minor)];
}

/** A hub and an agent work together if they are at most one release apart. */
export function skewVerdicts(reference: { name: string; version: string }, agents: readonly NodeAgent[]): Verdict[] {
  const [major, minor = 0] = releaseOf(reference.version) ?? [];
  const versions = new Set(agents.flatMap(({ status }) => status?.version ?? []));
  const findings = [...versions]
    .filter((each) => each !== reference.version.replace(/^v/, ""))
    .map((each) => {
      const theirs = releaseOf(each);
      const isNear = !theirs || (theirs[0] === major && Math.abs(theirs[1] - minor) <= 1);
      const nodes = namesOf(agents.filter(({ status }) => status?.version === each));
      const message = `${reference.name} is ${reference.version}, and the agent is ${each} on ${nodes}`;
      return isNear
        ? warning(message, "finish the upgrade before you begin another")
        : failed(`${message}: more than one release apart`, "upgrade the older of the two, one release at a time");
    });
  return unless(findings, `${reference.name} and the agents are ${reference.version}`);
}

export async function checkVersions(context: CheckContext): Promise<Verdict[]> {
  const image = (await context.deployment())?.spec.template.spec.containers[0]?.image ?? "";
  const tag = /:(v?\d+\.\d+\.\d+[\w.-]*)(@|$)/.exec(image)?.[1];
  const agents = await activeAgents(context);
  if (agents.length === 0) return [skipped("no agent has enrolled")];
  return skewVerdicts(tag ? { name: "the hub's image", version: tag } : { name: "this command", version }, agents);
}

async function stuckOf(context: CheckContext, resource: Resource<KubeObject>): Promise<Verdict | false> {
  const waitedMs = ({ deletionTimestamp = "" }: ObjectMeta): number => context.nowMs - Date.parse(deletionTimestamp);
  const isOurs = ({ finalizers = [] }: ObjectMeta): boolean =>
    resource.kind === persistentVolumes.kind ? finalizers.includes(persistentVolumeFinalizer) : finalizers.length > 0;
  const kept = await context.all(resource, ({ metadata }) =>
    waitedMs(metadata) > stuckAfterMs && isOurs(metadata) ? [metadata] : [],
  );
  const [oldest, ...more] = kept.flat().sort((left, right) => waitedMs(right) - waitedMs(left));
  if (!oldest) return false;
  const [key, kind] = [objectKey(oldest), kindNamed(resource.kind)];
  const others = more.length > 0 ? `, and ${more.length} more wait likewise` : "";
  const node = oldest.labels?.[labels.node];
  const byHand = "taking a finalizer off by hand leaves behind what it guards";
  const otherwise = node ? `start the agent of node ${node}; ${giveUp(node)}` : `read the hub's log; ${byHand}`;
  const fix = kind ? `nodeward why ${kind}/${key}; ${byHand}` : otherwise;
  return failed(
    `${resource.kind} ${key} has waited ${formatDuration(waitedMs(oldest))} for ${oldest.finalizers?.join(", ")}${others}`,
    fix,
  );
}

export async function checkFinalizers(context: CheckContext): Promise<Verdict[]> {
  const resources = [...kinds.map(({ resource }) => resource).filter(await isInUse(context)), persistentVolumes];
  const findings = await Promise.all(resources.map((resource) => stuckOf(context, resource)));
  return unless(findings, `no deletion has waited more than ${formatDuration(stuckAfterMs)}`);
}

export async function checkEvictions(context: CheckContext): Promise<Verdict[]> {
  const agents = await context.agents();
  const having = (part: "held" | "deletingObjects"): [number, string] => {
    const some = agents.filter(({ status }) => status?.evictionCounts?.[part]);
    return [some.reduce((sum, { status }) => sum + (status?.evictionCounts?.[part] ?? 0), 0), namesOf(some)];
  };
  const [[held, holding], [pending, evicting]] = [having("held"), having("deletingObjects")];
  if (held > 0) {
    const fix =
      "if the hub id is wrong or works were lost, mend that; if they are to go, run: nodeward evictions confirm";
    return [failed(`the brake holds ${counted(held, "eviction")}, on ${holding}`, fix)];
  }
  const fix = "bring the works back to keep their objects; nodeward evictions list shows them";
  if (pending === 0 && (await context.hub()).state !== "up") {
    return [{ result: "unknown", message: "none was held or pending when a hub last wrote of them" }];
  }
  return unless(
    [pending > 0 && warning(`${counted(pending, "eviction")} will delete objects, on ${evicting}`, fix)],
    "none is held or pending",
  );
}
