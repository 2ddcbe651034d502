import type { Stamp } from "../../api/conditions.ts";
import { jsonEqual } from "../../api/json.ts";
import type { NodeAgent, Retirement } from "../../api/kinds/node-agent.ts";
import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { isDeleting, type KubeObject } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { appliedManifestWorks, manifestWorks, nodeAgents } from "../../api/resources.ts";
import { enrolledSpec, isRetiring, retirementAnnotations } from "../../api/retirement.ts";
import { tryEach } from "../../kube/each-at-once.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import type { OrphanStatus } from "../../proto/generated/agent.ts";
import { evictionKind, type Observed, orphanKind, type retirementKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import type { DrainRequests } from "./drain-requests.ts";
import type { Evacuations } from "./evacuation.ts";
import {
  copyOf,
  copyOn,
  differsIn,
  type Machine,
  presentMachine,
  type RetirementCopy,
  recordedMachine,
} from "./machine.ts";
import { leftoversOf, objectsOn, withReported } from "./node-objects.ts";
import type { Presence } from "./presence.ts";
import { dataOf, dropDevices, dropObjects, recordsOf, releaseRecords, unmarkWorks, withdrawWorks } from "./removal.ts";
import {
  atStep,
  cancelled,
  doubtAbout,
  endedMessage,
  ending,
  type NodeOutcome,
  planRetirement,
  type RetiredReason,
  type RetirementFacts,
  retiredAs,
  type Wait,
} from "./retirement-plan.ts";

interface RetirerParts {
  requests: DrainRequests;
  evacuations: Evacuations;
  presence: Presence;
  answerOf: (agent: NodeAgent) => Observed<typeof retirementKind> | undefined;
}

/** Takes a node's retirement one step further on each pass. A step is taken only once the status shows it. */
export class Retirer {
  readonly #context: HubContext;
  readonly #parts: RetirerParts;
  /**
   * The nodes whose volumes this hub has been destroying. Only for those does a NodeAgent that is made again go on with
   * it: the copy on a Node can outlive a cancellation that no hub saw, or a whole installation.
   */
  readonly #destroying = new Set<string>();

  constructor(context: HubContext, parts: RetirerParts) {
    this.#context = context;
    this.#parts = parts;
    context.scope.defer(
      context.informers.of(nodeAgents).onChange((name, agent) => {
        if (agent && !isDestroying(agent)) this.#destroying.delete(name);
      }),
    );
  }

  async advance(agent: NodeAgent, { now }: Stamp): Promise<NodeOutcome> {
    if (!isRetiring(agent)) return this.#keepEnrolled(agent);
    // No step is taken until the machine is written down, which this pass does.
    return recordedMachine(agent) ? this.#retire(agent, now) : {};
  }

  async #retire(agent: NodeAgent, now: string): Promise<NodeOutcome> {
    const retirement = agent.status?.retirement;
    const copy = copyOn(this.#nodeOf(agent));
    if (!retirement && copy?.ended) return { status: copy.ended };
    if (retirement?.step === "Done") return this.#stayRetired(agent, now);
    return retirement?.ending ? this.#revoke(agent, now) : this.#begin(agent, copy, now);
  }

  async #begin(agent: NodeAgent, copy: RetirementCopy | undefined, now: string): Promise<NodeOutcome> {
    const { name } = agent.metadata;
    const doubt = doubtAbout(agent, this.#machineOf(agent), copy !== undefined && this.#destroying.has(name));
    if (doubt) return this.#stopInDoubt(agent, doubt);
    if (isDestroying(agent)) this.#destroying.add(name);
    await this.#writeCopy(agent, copyOf(agent));
    return this.#proceed(agent, now);
  }

  #nodeOf({ metadata }: NodeAgent): Node | undefined {
    return this.#context.inventory.nodes.get(metadata.name);
  }

  #machineOf(agent: NodeAgent): Machine {
    return presentMachine(this.#context, agent.metadata.name);
  }

  async #keepEnrolled(agent: NodeAgent): Promise<NodeOutcome> {
    const { retirement, conditions } = agent.status ?? {};
    const wasRetiring = retirement ?? nodeConditions.retired.find(conditions);
    if (!wasRetiring && !copyOn(this.#nodeOf(agent))) return {};
    await this.#undo(agent);
    return cancelled(agent);
  }

  async #stopInDoubt(agent: NodeAgent, doubt: RetiredReason): Promise<NodeOutcome> {
    const { retirement, observedState } = agent.status ?? {};
    if (retirement) await this.#undo(agent);
    return { ...retiredAs(agent, doubt), status: { retirement: undefined, observedState: observedState && "Created" } };
  }

  async #undo(agent: NodeAgent): Promise<void> {
    await unmarkWorks(this.#context, objectsOn(this.#context, agent.metadata.name).works);
    await this.#parts.evacuations.withdraw(agent.metadata.name);
    await this.#parts.requests.withdraw(agent.metadata.name);
    await this.#writeCopy(agent, undefined);
  }

  async #writeCopy(agent: NodeAgent, copy: RetirementCopy | undefined): Promise<void> {
    const node = this.#nodeOf(agent);
    if (!node || jsonEqual(copyOn(node), copy)) return;
    const annotations = { [retirementAnnotations.copy]: copy ? JSON.stringify(copy) : null };
    const patch = { metadata: { uid: node.metadata.uid, annotations } };
    this.#context.informers.of(nodes).wrote(await this.#context.client.patch(nodes, node.metadata, patch));
  }

  #orphansOn(node: string): OrphanStatus[] {
    return [...this.#context.fleet.reports(orphanKind).of(node).values()].map(({ status }) => status);
  }

  /** No agent can connect for a Node that does not exist. */
  #untilForcedMs(agent: NodeAgent): number {
    if (!agent.spec?.force) return Number.POSITIVE_INFINITY;
    const waitMs = this.#parts.presence.untilAwayMs(agent.metadata.name);
    return Number.isFinite(waitMs) && !this.#nodeOf(agent) ? 0 : waitMs;
  }

  async #factsOf(agent: NodeAgent): Promise<RetirementFacts> {
    const { fleet } = this.#context;
    const { name } = agent.metadata;
    const evacuation = agent.spec?.volumePolicy === "Move" ? await this.#parts.evacuations.waitOf(name) : undefined;
    const request = await this.#parts.requests.read(name);
    const hasNode = this.#nodeOf(agent) !== undefined;
    const orphanGroups = new Set(this.#orphansOn(name).map(({ vgName }) => vgName));
    return {
      agent,
      evacuation,
      request,
      hasNode,
      // A stream proves a Node. Until the cache has it, nothing says whether it is drained, or another one.
      hello: hasNode ? fleet.sessions.get(name)?.hello : undefined,
      onNode: objectsOn(this.#context, name),
      strayRecords: [...fleet.reports(evictionKind).of(name).keys()],
      groupsWithOrphans: fleet.reports(orphanKind).isComplete(name) ? orphanGroups : undefined,
      answer: this.#parts.answerOf(agent),
    };
  }

  async #proceed(agent: NodeAgent, now: string): Promise<NodeOutcome> {
    const untilForcedMs = this.#untilForcedMs(agent);
    if (Number.isFinite(untilForcedMs)) return this.#force(agent, untilForcedMs, now);
    if (agent.spec?.volumePolicy !== "Move") await this.#parts.evacuations.withdraw(agent.metadata.name);
    const facts = await this.#factsOf(agent);
    const wait = planRetirement(facts);
    if (!wait) return this.#end(agent, "Acknowledged", now);
    // After a restore, the agent that is about to connect may be another machine's.
    const isKnown = this.#parts.presence.unknownForMs(agent.metadata.name) <= 0;
    if (isKnown && agent.status?.retirement?.step === wait.step) await this.#act(facts, wait);
    return {
      ...retiredAs(agent, [wait.reason ?? wait.step, wait.message]),
      status: { observedState: "Deleting", retirement: atStep(agent, wait.step, now) },
      requeueAfterMs: wait.recheckMs,
    };
  }

  async #force(agent: NodeAgent, inMs: number, now: string): Promise<NodeOutcome> {
    if (inMs <= 0) return this.#end(agent, "Forced", now);
    return {
      ...retiredAs(agent, ["Forcing", "force counts once the agent has had its time to connect, unless it does"]),
      status: agent.status?.observedState === "Deleted" ? {} : { observedState: "Deleting" },
      requeueAfterMs: inMs,
    };
  }

  async #act({ agent, request }: RetirementFacts, { step, deletions, moves }: Wait): Promise<void> {
    if (step === "MovingVolumes") return this.#move(agent, request, moves);
    if (step === "Draining") return this.#parts.requests.ask(agent, request);
    if (agent.spec?.skipDrain && request)
      await this.#parts.requests.finish(agent.metadata.name, this.#machineOf(agent).nodeUid);
    if (deletions?.objects.length && (await this.#isStillWanted(agent))) await this.#delete(agent, deletions);
  }

  /** A drain that began under another policy would stop the pods for the whole copy. */
  async #move(agent: NodeAgent, request: NodeMaintenance | undefined, moves: Wait["moves"]): Promise<void> {
    if (request && !isDeleting(request)) await this.#parts.requests.withdraw(agent.metadata.name);
    if (moves && (await this.#isStillWanted(agent))) await this.#parts.evacuations.start(moves);
  }

  async #delete(agent: NodeAgent, { resource, objects }: NonNullable<Wait["deletions"]>): Promise<void> {
    const { client, scope } = this.#context;
    const targets = resource === appliedManifestWorks ? await this.#ownRecords(agent, objects) : objects;
    scope.log.info({ kind: resource.kind, count: targets.length }, "deleting for a retirement");
    if (resource === manifestWorks) return withdrawWorks(this.#context, targets);
    await tryEach(targets, ({ metadata: { name, namespace, uid } }) =>
      client.delete(resource, { name, namespace, uid }),
    );
  }

  /** The names are the agent's word, and an agent speaks only for its own node. */
  async #ownRecords(agent: NodeAgent, named: readonly KubeObject[]): Promise<KubeObject[]> {
    const names = new Set(named.map(({ metadata }) => metadata.name));
    const records = await recordsOf(this.#context, agent.metadata.name);
    return records.filter(({ metadata }) => names.has(metadata.name));
  }

  /** The cache may not yet show that the retirement was cancelled, and another machine may just have connected. */
  async #isStillWanted(agent: NodeAgent): Promise<boolean> {
    const { name, uid, generation } = agent.metadata;
    const live = await this.#context.client.get(nodeAgents, { name });
    const isSame = live !== undefined && live.metadata.uid === uid && live.metadata.generation === generation;
    return isSame && (endingOf(agent) !== undefined || !doubtAbout(agent, this.#machineOf(agent), true));
  }

  async #end(agent: NodeAgent, how: NonNullable<Retirement["ending"]>, now: string): Promise<NodeOutcome> {
    const { name } = agent.metadata;
    // What an earlier ending listed is still on the disks, whatever has become of its objects.
    if (endingOf(agent)) return ending(agent, how, {}, now);
    const records = await recordsOf(this.#context, name);
    const data = await dataOf(this.#context, records);
    return ending(agent, how, leftoversOf(objectsOn(this.#context, name), { records, data }, agent.status), now);
  }

  async #revoke(agent: NodeAgent, now: string): Promise<NodeOutcome> {
    if (!(await this.#isStillWanted(agent))) return {};
    const { name } = agent.metadata;
    const onNode = objectsOn(this.#context, name);
    if (!this.#isOtherNode(agent)) await this.#writeCopy(agent, copyOf(agent));
    await this.#parts.evacuations.withdraw(name);
    await this.#parts.requests.finish(name, recordedMachine(agent)?.nodeUid);
    if (endingOf(agent) === "Forced") {
      await releaseRecords(this.#context, agent, { works: onNode.works, remove: false });
      await dropObjects(this.#context, onNode);
    } else if (onNode.groups.length === 0) {
      // A group that is kept selects its disks by their objects' labels.
      await dropDevices(this.#context, onNode);
    }
    return { status: { retirement: atStep(agent, "Done", now) } };
  }

  #isOtherNode(agent: NodeAgent): boolean {
    return differsIn("nodeUid", recordedMachine(agent), this.#machineOf(agent));
  }

  /** The kubelet of a machine that was forced out makes a new Node when it returns, so there only its id counts. */
  #isReplaced(agent: NodeAgent): boolean {
    if (differsIn("id", recordedMachine(agent), this.#machineOf(agent))) return true;
    return endingOf(agent) === "Acknowledged" && this.#isOtherNode(agent);
  }

  #holdsStorage({ metadata, status }: NodeAgent): boolean {
    return objectsOn(this.#context, metadata.name).groups.length > 0 || (status?.orphanCount ?? 0) > 0;
  }

  async #stayRetired(agent: NodeAgent, now: string): Promise<NodeOutcome> {
    const how = endingOf(agent) ?? "Acknowledged";
    const isReplaced = this.#isReplaced(agent);
    if (isReplaced && mayStartAfresh(agent)) return this.#enrolAnew(agent);
    const holdsAny = this.#holdsStorage(agent);
    const untilForcedMs =
      how === "Acknowledged" && holdsAny && !isReplaced ? this.#untilForcedMs(agent) : Number.POSITIVE_INFINITY;
    if (Number.isFinite(untilForcedMs)) return this.#force(agent, untilForcedMs, now);
    await this.#writeCopy(agent, copyOf(agent));
    return {
      ...retiredAs(agent, [how, endedMessage(agent, isReplaced)], true),
      status: isReplaced ? {} : this.#reportOfReturned(agent),
    };
  }

  #reportOfReturned(agent: NodeAgent): NodeOutcome["status"] {
    const { name } = agent.metadata;
    const hasListed = this.#context.fleet.reports(orphanKind).isComplete(name);
    return {
      ...(hasListed && withReported(agent.status ?? {}, this.#orphansOn(name))),
      ...(this.#parts.answerOf(agent)?.state === "Deleted" && { observedState: "Deleted" }),
    };
  }

  async #enrolAnew(agent: NodeAgent): Promise<NodeOutcome> {
    const { client, informers, scope } = this.#context;
    informers.of(nodeAgents).wrote(await client.patchSeen(nodeAgents, agent, { spec: enrolledSpec }));
    scope.log.info("another machine has the retired node's name, and is enrolled");
    return {};
  }
}

function endingOf({ status }: NodeAgent): Retirement["ending"] {
  return status?.retirement?.ending;
}

function isDestroying(agent: NodeAgent): boolean {
  return isRetiring(agent) && agent.spec?.volumePolicy === "Delete" && !endingOf(agent);
}

/** A manifest that set volumePolicy: Delete would set it again, and that would count for the new machine. */
function mayStartAfresh({ metadata, spec }: NodeAgent): boolean {
  return spec?.volumePolicy !== "Delete" || metadata.annotations?.[retirementAnnotations.byCommand] === "true";
}
