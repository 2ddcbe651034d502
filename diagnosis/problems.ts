import { objectKey } from "../api/object.ts";
import { nodeConditions } from "../api/reasons/nodes.ts";
import { counted, someOf } from "../api/wording.ts";
import type { Agent, Backup, Claim, Maintenance, Node, Volume } from "../proto/generated/status.ts";
import type { ServedObject, StatusItems, StatusKind } from "../proto/status-service.ts";
import { aspects, awaitsAgent, isAllWell, noStatus, severityOf, type Trouble, troublesOf } from "./diagnosis.ts";
import { agentTroubles, isRetired, kubeletTroubles, nodeNotFound } from "./nodes.ts";
import type { Subject } from "./rule.ts";
import { type JudgedKind, judgedKinds } from "./rules.ts";

/** Why a kind is unknown. */
export interface Gap {
  message: string;
  isSwitchedOff: boolean;
}

/** A kind that is in `gaps` has no items here, which says nothing of the cluster. */
export interface Fleet {
  items: { [Kind in StatusKind]: StatusItems[Kind][] };
  gaps: Partial<Record<StatusKind, Gap>>;
}

export interface Problem {
  severity: "error" | "warning";
  kind: JudgedKind;
  /** As `nodeward why` takes it. A volume goes by the claim that has it, and a claim that does not exist by its pod. */
  object: string;
  /** The LVMLogicalVolume, where `object` is its claim. */
  volume?: string;
  /** Empty for what is on no one node. */
  node: string;
  reason: string;
  message: string;
  /** Empty if it is not known. */
  since: string;
  /** Given where the message does not say what to do. */
  fix?: string;
}

interface Candidate extends Pick<Problem, "kind" | "object" | "volume" | "node"> {
  troubles: Trouble[];
}

type Judged = Omit<ServedObject, "node"> & { node?: string; namespace?: string };

/** What a kind adds to the names in its fixes, and what its item goes by if not by its own name. */
type Naming = Partial<Subject> & Partial<Pick<Problem, "object" | "volume">>;

function volumeNaming({ name, volumeGroup: group, claim, released }: Volume): Naming {
  return claim && !released ? { group, claim, object: `claim/${claim}`, volume: name } : { group };
}

function claimNaming(claim: Claim): Naming {
  return { claim: objectKey(claim), ...(claim.pod && { object: `pod/${claim.namespace}/${claim.pod}` }) };
}

const { connected, nodeDeleted } = nodeConditions;

/** One trouble at most. Whether the agent is there is taken from its stream, which the condition can lag behind. */
function absenceOf(agent: Agent, node: Node | undefined): Trouble[] {
  if (nodeDeleted.isTrue(agent.conditions)) return [];
  const notReady = node && kubeletTroubles(node, !agent.connected).find(({ type }) => type === aspects.kubelet);
  if (notReady) return [notReady];
  if (agent.connected) return [];
  const said = connected.find(agent.conditions);
  const lastTransitionTime = said?.status === "False" ? said.lastTransitionTime : undefined;
  const seen = connected.make(false, "Disconnected", "the agent has no stream to the hub");
  return troublesOf("node", [{ ...seen, lastTransitionTime }], agent);
}

/** A node that is away is one problem, so that one names the claims which are away with it. */
function withClaims(trouble: Trouble, claims: readonly string[]): Trouble {
  if (claims.length === 0) return trouble;
  return { ...trouble, message: `${trouble.message}; it holds ${counted(claims.length, "claim")}: ${someOf(claims)}` };
}

function byNode<Item extends { node: string }>(all: readonly Item[]): Map<string, Item[]> {
  const grouped = new Map<string, Item[]>();
  for (const each of all) {
    if (!grouped.has(each.node)) grouped.set(each.node, []);
    grouped.get(each.node)?.push(each);
  }
  return grouped;
}

function excused(trouble: Trouble): Trouble {
  return { ...trouble, grade: "warning", message: `under maintenance: ${trouble.message}`, fix: undefined };
}

/** A node's troubles have little to do with one another, so each may be a problem of its own. */
function nodeCandidates({ items }: Fleet): Candidate[] {
  const nodes = new Map(items.Node.map((node) => [node.name, node]));
  const inMaintenance = new Set(items.Maintenance.filter(({ phase }) => phase === "Ready").map(({ node }) => node));
  const evictions = byNode(items.Eviction);
  const claimed = byNode(items.Volume.filter(({ claim, released }) => claim && !released));
  return items.Agent.filter((agent) => !isRetired(agent)).flatMap((agent) => {
    const { name } = agent;
    const away = absenceOf(agent, nodes.get(name)).map((trouble) =>
      withClaims(
        trouble,
        claimed
          .get(name)
          ?.map(({ claim }) => claim)
          .sort() ?? [],
      ),
    );
    return [
      ...(inMaintenance.has(name) ? away.map(excused) : away),
      ...agentTroubles(name, { ...agent, evictions: evictions.get(name) }).filter(
        ({ type }) => type !== connected.type,
      ),
    ].map((trouble): Candidate => ({ kind: "node", object: `node/${name}`, node: name, troubles: [trouble] }));
  });
}

function isForNoNode({ items, gaps }: Fleet): (request: Maintenance) => boolean {
  const nodes = new Set(items.Node.map(({ name }) => name));
  return ({ phase, node }) => phase === "Pending" && !gaps.Node && !nodes.has(node);
}

/** Without what retired nodes have left behind, which is neither a problem nor capacity. */
export function inService<Item extends { node: string }>({ items }: Fleet, all: readonly Item[]): Item[] {
  const retired = new Set(items.Agent.filter(isRetired).map(({ name }) => name));
  return all.filter(({ node }) => !retired.has(node));
}

/** A failed backup stays as a record. It is a problem only while it is its claim's last word in that store. */
function notMadeGood(backups: readonly Backup[]): Backup[] {
  const keyOf = ({ namespace, claim, store }: Backup): string => `${namespace}/${claim}/${store}`;
  const ended = backups.filter(({ phase }) => phase === "Succeeded" || phase === "Failed");
  const timeOf = ({ cutAt, createdAt }: Backup): string => cutAt || createdAt;
  const byAge = ended.sort((left, right) => timeOf(left).localeCompare(timeOf(right)));
  const last = new Map(byAge.map((backup) => [keyOf(backup), backup]));
  return backups.filter((backup) => backup.phase !== "Failed" || last.get(keyOf(backup)) === backup);
}

function objectCandidates(fleet: Fleet): Candidate[] {
  const { items } = fleet;
  const isStray = isForNoNode(fleet);
  const away = new Set(items.Agent.filter(({ connected }) => !connected).map(({ name }) => name));
  const judgeEach = <Item extends Judged>(
    kind: JudgedKind,
    all: readonly Item[],
    naming?: (item: Item) => Naming,
  ): Candidate[] =>
    all.map((item) => {
      const { name, namespace, node = "", conditions } = item;
      const { object = `${kind}/${objectKey(item)}`, volume, ...names } = naming?.(item) ?? {};
      const isSilent = conditions.length === 0 && !away.has(node);
      // The node's own problem stands for all that waits for its agent.
      const own = troublesOf(kind, conditions, { name, namespace, node, ...names }).filter(
        (trouble) => !awaitsAgent(trouble) || !away.has(node),
      );
      return { kind, object, volume, node, troubles: isSilent ? [noStatus(item.createdAt)] : own };
    });
  const judge: typeof judgeEach = (kind, all, naming) =>
    judgeEach(
      kind,
      all.filter(({ conditions }) => conditions.length === 0 || !isAllWell(kind, conditions)),
      naming,
    );
  return [
    judge("group", inService(fleet, items.Group)),
    judge("volume", inService(fleet, items.Volume), volumeNaming),
    judge("snapshot", inService(fleet, items.Snapshot)),
    judge("claim", items.Claim, claimNaming),
    judge("store", items.BackupStore, (location) => ({ location })),
    judge("backuppolicy", items.BackupPolicy),
    judge("backup", notMadeGood(items.Backup)),
    judge("move", items.Move),
    judge("work", items.Work),
    judge("maintenancepolicy", items.MaintenancePolicy),
    items.Maintenance.flatMap((request) =>
      judgeEach("maintenance", [request]).map((candidate) =>
        isStray(request) ? { ...candidate, troubles: [nodeNotFound(request.node, request.createdAt)] } : candidate,
      ),
    ),
    judge("pool", items.Pool),
    judge("rollout", items.Rollout),
  ].flat();
}

function problemOf({ kind, object, volume, node, troubles }: Candidate, nowMs: number): Problem[] {
  for (const severity of ["error", "warning"] as const) {
    const found = troubles.find((trouble) => severityOf(trouble, nowMs) === severity);
    if (!found) continue;
    const { reason, message, since = "", fix } = found;
    return [{ severity, kind, object, ...(volume && { volume }), node, reason, message, since, ...(fix && { fix }) }];
  }
  return [];
}

/** A claim repeats what is wrong with its volume, and the two go by one name. */
function withoutRepeats(candidates: readonly Candidate[]): Candidate[] {
  const said = new Set(
    candidates.flatMap(({ object, volume, troubles }) =>
      volume ? troubles.map(({ reason }) => `${object} ${reason}`) : [],
    ),
  );
  return candidates.map((each) =>
    each.kind === "claim"
      ? { ...each, troubles: each.troubles.filter(({ reason }) => !said.has(`${each.object} ${reason}`)) }
      : each,
  );
}

/** Errors before warnings, and within each, causes before their effects. */
export function problemsOf(fleet: Fleet, nowMs: number): Problem[] {
  const rank = ({ severity, kind }: Problem): number =>
    (severity === "error" ? 0 : judgedKinds.length) + judgedKinds.indexOf(kind);
  return [...nodeCandidates(fleet), ...withoutRepeats(objectCandidates(fleet))]
    .flatMap((candidate) => problemOf(candidate, nowMs))
    .sort((left, right) => rank(left) - rank(right));
}

/** Problems of one kind and reason share a row, so that a thousand alike cannot hide the one that differs. */
export function folded(problems: readonly Problem[]): (Problem & { alike: number })[] {
  const rows = new Map<string, Problem & { alike: number }>();
  for (const problem of problems) {
    const key = `${problem.severity} ${problem.kind} ${problem.reason}`;
    const row = rows.get(key);
    if (row) row.alike++;
    else rows.set(key, { ...problem, alike: 0 });
  }
  return [...rows.values()];
}
