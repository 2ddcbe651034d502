/**
 * `nodeward retire`. Begin with `retire`, below: it reads what the node holds (`node-contents.ts`), prints what the
 * hub's and the agent's own plans would do to each thing (`forecast.ts`), asks, and sets the NodeAgent's spec. The hub
 * does the rest, except for `--release-claims`. `command.ts` declares the flags.
 */

import type { Condition } from "../../api/conditions.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { objectKey } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { nodeAgents } from "../../api/resources.ts";
import { enrolledSpec, isDoubted, isRetiring, retirementAnnotations } from "../../api/retirement.ts";
import { type Departure, obstaclesIn, planEvacuation } from "../../diagnosis/forecast-move-target.ts";
import type { NodeClaim } from "../../hub/inventory/node-claims.ts";
import { claimsLyingOn, surveyFleet } from "../../hub/move-survey.ts";
import { ignoring } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { claims, persistentVolumes } from "../../kube/volume-kinds.ts";
import { pods, podsOn } from "../../kube/workload-kinds.ts";
import {
  awaitClaimRestores,
  type ClaimRestorePlan,
  describeClaimRestores,
  planClaimRestores,
  startClaimRestores,
} from "../backup/restore-claims.ts";
import { follow } from "../follow.ts";
import { type OutputFlags, printNote, printResult } from "../output.ts";
import { waitFor } from "../poll.ts";
import { confirm } from "../terminal.ts";
import { lackOfRoom, readMoveObjects, risksIn } from "../volume/forecast.ts";
import { countsAsForced, describeForecast, forecast, isConnected, isStuck, type RetireFlags } from "./forecast.ts";
import { type NodeContents, readNodeContents } from "./node-contents.ts";
import { forecastWorkObjects } from "./work-objects.ts";

function checkNotDoubted(agent: NodeAgent): void {
  if (!isDoubted(agent)) return;
  const cause = nodeConditions.retired.find(agent.status?.conditions)?.message;
  throw new Error(printable(`${cause} (nodeward retire ${agent.metadata.name} --cancel sets Create)`));
}

/** Shows a retirement's steps, and gives the NodeAgent once it is over. */
function awaitRetirement(client: KubeClient, asked: NodeAgent, { timeout, output }: RetireFlags): Promise<NodeAgent> {
  const { name, uid, generation = 0 } = asked.metadata;

  /** What the hub said of an earlier spec does not count. */
  function stepOf({ metadata, status }: NodeAgent): Condition | undefined {
    const retired = nodeConditions.retired.find(status?.conditions);
    return metadata.uid === uid && (retired?.observedGeneration ?? 0) < generation ? undefined : retired;
  }

  return follow(client, nodeAgents, asked.metadata, {
    timeoutMs: timeout,
    output,
    afterTimeout: "the retirement goes on",
    linesOf(agent) {
      const step = isRetiring(agent) && stepOf(agent);
      return step && !isDoubted(agent) ? [`${step.reason}: ${step.message}`] : [];
    },
    resultOf(agent) {
      if (!agent) throw new Error(`NodeAgent ${name} was deleted while the command waited`);
      if (!isRetiring(agent)) throw new Error(`the retirement of ${name} was cancelled`);
      const step = stepOf(agent);
      if (step) checkNotDoubted(agent);
      return step?.status === "True" && agent;
    },
  });
}

function checkCanDestroy(found: NodeContents, flags: RetireFlags): void {
  const { name, agent } = found;
  if (hasEnded(found) && flags.volumePolicy === "Delete" && agent?.spec?.volumePolicy !== "Delete") {
    throw new Error(
      `${name} is retired already, and its volumes were kept; to destroy them, use --cancel, and retire it again`,
    );
  }
}

function checkIsDead(found: NodeContents, { releaseClaims, restoreClaims }: RetireFlags): void {
  if (!(releaseClaims || restoreClaims) || !isConnected(found)) return;
  const given = releaseClaims ? "--release-claims" : "--restore-claims";
  throw new Error(`the agent of ${found.name} is connected, and ${given} is for a dead node`);
}

function check(found: NodeContents, flags: RetireFlags): void {
  const { name, node, agent, works, groups, claims } = found;
  if (agent) checkNotDoubted(agent);
  checkIsDead(found, flags);
  checkCanDestroy(found, flags);
  if (agent) return;
  if (!node && works.length + groups.length + claims.length === 0) throw new Error(`there is no node ${name}`);
  if (!flags.force) throw new Error(`node ${name} has no NodeAgent, so no agent can answer for it; use --force`);
}

function questionFor(found: NodeContents, flags: RetireFlags): string {
  const { name } = found;
  const { volumePolicy, releaseClaims, restoreClaims } = flags;
  if (restoreClaims) return `Force ${name} out, and put its claims back to their last backups?`;
  if (isMovedLate(found, flags)) return `Enrol ${name} anew, move its claims, and retire it again?`;
  if (volumePolicy === "Move") return `Move the claims of ${name}, and retire it?`;
  if (releaseClaims) return `Force ${name} out, and delete its claims and stuck pods?`;
  return volumePolicy === "Delete" ? `Retire ${name}, and destroy its volumes for good?` : `Retire ${name}?`;
}

/** Every field is set, so that nothing is inherited from an earlier retirement, and what was shown is what is done. */
async function ask(client: KubeClient, { name, agent }: NodeContents, flags: RetireFlags): Promise<NodeAgent> {
  const { machine, byCommand } = retirementAnnotations;
  const annotations = { [byCommand]: "true" };
  const spec = { desiredState: "Delete" as const, force: flags.force === true, skipDrain: !flags.drain };
  if (!agent) return client.create(nodeAgents, { metadata: { name, annotations }, spec });
  const live = await client.get(nodeAgents, { name });
  const { uid, generation, annotations: before } = agent.metadata;
  const isSame =
    live && live.metadata.generation === generation && live.metadata.annotations?.[machine] === before?.[machine];
  if (!isSame) throw new Error(`NodeAgent ${name} changed in the meantime; nothing was done`);
  const patch = {
    metadata: { uid, annotations },
    spec: { ...spec, volumePolicy: flags.volumePolicy, drainSpec: null },
  };
  return client.patch(nodeAgents, { name }, patch);
}

function hasEnded({ agent }: NodeContents): boolean {
  return isRetiring(agent) && agent?.status?.retirement?.ending !== undefined;
}

async function awaitAndRelease(
  client: KubeClient,
  found: NodeContents,
  asked: NodeAgent,
  flags: RetireFlags,
): Promise<void> {
  const { name, claims } = found;
  const { status } = await awaitRetirement(client, asked, flags);
  if (!flags.releaseClaims && !flags.restoreClaims) return;
  // Only the hub knows whether the agent stayed away.
  if (status?.retirement?.ending !== "Forced" && !hasEnded(found)) {
    throw new Error(
      `the agent of ${name} answered, so no claim was ${flags.releaseClaims ? "released" : "restored"}; stop it and run this again`,
    );
  }
  if (flags.releaseClaims) await releaseShownClaims(client, name, claims, flags);
}

/** Whether it asks to move the claims that a retirement has already stranded. */
function isMovedLate(found: NodeContents, { volumePolicy, force }: RetireFlags): boolean {
  return hasEnded(found) && volumePolicy === "Move" && !force && found.claims.some(({ claim }) => claim);
}

/** A retired agent is sent nothing, and so can send no volume. */
async function enrolAgain(client: KubeClient, found: NodeContents, flags: RetireFlags): Promise<NodeContents> {
  const { name } = found;
  printNote(flags, (await enrol(client, name)).message);
  const agent = await follow(
    client,
    nodeAgents,
    { name },
    {
      timeoutMs: flags.timeout,
      output: flags.output,
      afterTimeout: `run this again once the agent of ${name} is connected`,
      linesOf: () => ["Waiting for its agent to connect."],
      resultOf: (each) => (each && !each.status?.retirement && isConnected({ agent: each }) ? each : false),
    },
  );
  return { ...found, agent };
}

async function planMoves(client: KubeClient, found: NodeContents, flags: RetireFlags): Promise<Departure[]> {
  if (flags.volumePolicy !== "Move" || countsAsForced(found, flags)) return [];
  const objects = await readMoveObjects(client);
  const departures = await planEvacuation(surveyFleet(client, objects), claimsLyingOn(objects, found.name));
  const obstacles = obstaclesIn(departures);
  if (obstacles.length > 0) throw lackOfRoom(found.name, obstacles);
  return departures;
}

async function carryOut(
  client: KubeClient,
  shown: NodeContents,
  flags: RetireFlags,
  restores: ClaimRestorePlan | undefined,
): Promise<void> {
  const found = isMovedLate(shown, flags) ? await enrolAgain(client, shown, flags) : shown;
  const { name } = found;
  // First, as the hub gives the claims their new volumes only once the node is forced out.
  if (restores) await startClaimRestores(client, restores);
  const asked = await ask(client, found, flags);
  if (!flags.wait && flags.timeout === undefined && !flags.releaseClaims)
    return printNote(
      flags,
      `Node ${name} is being retired. To follow it, run: kubectl get nodeagent ${name} -o wide --watch`,
    );
  await awaitAndRelease(client, found, asked, flags);
  if (restores) await awaitClaimRestores(client, restores, { timeoutMs: flags.timeout, output: flags.output });
}

export async function retire(client: KubeClient, name: string, flags: RetireFlags): Promise<void> {
  const found = await readNodeContents(client, name);
  check(found, flags);
  if (hasEnded(found) && !flags.force && !isMovedLate(found, flags)) {
    const nothing = { node: name, objects: [], notes: [`Node ${name} is retired already.`], strandedClaims: [] };
    return printResult(flags, { ...nothing, risks: [] }, ({ notes }) => notes.join("\n"));
  }
  const departures = await planMoves(client, found, flags);
  const foreseen = forecast(found, await forecastWorkObjects(client, found), flags, departures);
  const { warning } = foreseen;
  const restores = flags.restoreClaims ? await planClaimRestores(client, name) : undefined;
  printResult(flags, { ...foreseen, risks: risksIn(departures), restores: restores?.claims }, ({ risks }) => {
    const ofRestores = restores ? [...describeClaimRestores(restores, Date.now()), ""] : [];
    return [describeForecast(foreseen), ...risks.map(printable), "", ...ofRestores].join("\n");
  });
  if (flags.dryRun) printNote(flags, "This was a dry run, and nothing was changed.");
  else {
    await confirm([warning, questionFor(found, flags)].filter(Boolean).join("\n\n"), flags);
    await carryOut(client, found, flags, restores);
  }
  // Last, where neither a long table nor the steps can bury it.
  if (warning) printNote(flags, warning);
}

async function enrol(client: KubeClient, name: string): Promise<{ cancelled: boolean; message: string }> {
  const agent = await client.get(nodeAgents, { name });
  if (!agent) throw new Error(`there is no NodeAgent ${name}`);
  if (!isRetiring(agent)) return { cancelled: false, message: `Node ${name} is not being retired.` };
  await client.patch(nodeAgents, { name }, { metadata: { uid: agent.metadata.uid }, spec: enrolledSpec });
  return { cancelled: true, message: `Node ${name} is to be enrolled. What was already deleted does not come back.` };
}

export async function cancel(client: KubeClient, name: string, flags: OutputFlags): Promise<void> {
  printResult(flags, { node: name, ...(await enrol(client, name)) }, ({ message }) => message);
}

/** Undefined once the claim that the volume was bound to is gone. A namesake is another claim. */
async function boundClaim(
  client: KubeClient,
  { volume }: NodeClaim,
): Promise<{ name: string; namespace?: string; uid?: string } | undefined> {
  const { name, namespace, uid } = volume.spec.claimRef ?? {};
  if (name === undefined || uid === undefined) return undefined;
  return (await client.get(claims, { name, namespace }))?.metadata.uid === uid ? { name, namespace, uid } : undefined;
}

/**
 * Frees the claims that the admin was shown. Claims go before their pods, or a StatefulSet would give the next pod the
 * old claim. The volumes go last, as a second run finds what is left to do by them.
 */
async function releaseShownClaims(
  client: KubeClient,
  node: string,
  shown: readonly NodeClaim[],
  flags: RetireFlags,
): Promise<void> {
  for (const each of shown) {
    const { name, uid } = each.volume.metadata;
    // With the policy Delete, the claim's end would be an order to destroy the data if the node ever came back.
    const retain = { metadata: { uid }, spec: { persistentVolumeReclaimPolicy: "Retain" } };
    await ignoring([404], client.patch(persistentVolumes, { name }, retain));
    const claim = await boundClaim(client, each);
    if (claim) await client.delete(claims, claim);
  }
  for (const { metadata } of (await client.list(pods, podsOn(node))).items.filter((pod) => isStuck(pod, shown))) {
    const { name, namespace, uid } = metadata;
    await ignoring([409], client.delete(pods, { name, namespace, uid }, { gracePeriodSeconds: 0 }));
    printNote(flags, `Pod ${objectKey(metadata)} is deleted.`);
  }
  for (const each of shown) {
    const { name, uid } = each.volume.metadata;
    const isGone = async (): Promise<boolean> => (await boundClaim(client, each)) === undefined;
    await waitFor(`claim ${each.claim} to go; look at its finalizers, and run this again`, isGone, {
      timeoutMs: flags.timeout,
    });
    await client.delete(persistentVolumes, { name, uid });
    printNote(flags, each.claim ? `Claim ${each.claim} is released.` : `PersistentVolume ${name} is deleted.`);
  }
}
