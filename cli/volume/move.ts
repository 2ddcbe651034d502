/**
 * `nodeward volume move`. Begin with `moveVolumes`: it runs the hub's own plan on fresh lists, prints it
 * (`forecast.ts`), makes a VolumeMove for each pod's claims, and follows them (`progress.ts`). The hub does the rest.
 */

import { randomBytes } from "node:crypto";
import type { VolumeMove } from "../../api/kinds/volume-move.ts";
import { retiringLabel } from "../../api/move-names.ts";
import { fitName } from "../../api/names.ts";
import { hasEnded, isDeleting, type ObjectName, objectKey } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { volumeMoves } from "../../api/resources.ts";
import { type Departure, MovePlanner, obstaclesIn, planEvacuation } from "../../diagnosis/forecast-move-target.ts";
import { claimsLyingOn, isMoveOf, type MoveObjects, surveyFleet, unendedMovesOff } from "../../hub/move-survey.ts";
import { hasCode } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { documentOf, type OutputFlags, printNote, printResult } from "../output.ts";
import { waitFor } from "../poll.ts";
import { describeMoves, lackOfRoom, readMoveObjects, risksIn, type ShownMove, shownMoves } from "./forecast.ts";
import { awaitMoves } from "./progress.ts";

export interface MoveFlags extends OutputFlags {
  from?: string;
  to?: string;
  toGroup?: string;
  bandwidthLimit?: string;
  dryRun?: boolean;
  cancel?: boolean;
  wait?: boolean;
  /** In milliseconds. */
  timeout?: number;
}

type ClaimName = Required<ObjectName> | undefined;

function underWay(objects: MoveObjects, claim: ClaimName, { from = "" }: MoveFlags): VolumeMove[] {
  if (!claim) return unendedMovesOff(objects, from);
  return [...objects.moves.values()].filter((move) => !hasEnded(move) && isMoveOf(move, claim));
}

/** Running the command again joins a move, unless it asks for another place. */
function checkSameTarget({ metadata, spec, status }: VolumeMove, { to, toGroup }: MoveFlags): void {
  const isSame = [undefined, status?.toNode ?? spec.toNode].includes(to) && [undefined, spec.toGroup].includes(toGroup);
  if (isSame && !isDeleting({ metadata })) return;
  throw new Error(`VolumeMove ${objectKey(metadata)} has the claim; wait until it has ended, or use --cancel`);
}

async function planOne(
  client: KubeClient,
  objects: MoveObjects,
  claim: Required<ObjectName>,
  flags: MoveFlags,
): Promise<Departure> {
  const request = { namespace: claim.namespace, claimName: claim.name, toNode: flags.to, toGroup: flags.toGroup };
  const forecast = await new MovePlanner(surveyFleet(client, objects)).plan(request);
  if (!("reason" in forecast) || forecast.reason === "AlreadyThere") return { request, forecast };
  throw new Error(obstaclesIn([{ request, forecast }])[0] ?? forecast.message);
}

async function planNode(
  client: KubeClient,
  objects: MoveObjects,
  joined: readonly VolumeMove[],
  flags: MoveFlags,
): Promise<Departure[]> {
  const { from = "", to } = flags;
  if (!objects.nodes.get(from) && !objects.agents.get(from)) throw new Error(`there is no node ${from}`);
  if (to !== undefined && !objects.nodes.get(to)) throw new Error(`there is no node ${to}`);
  const all = await planEvacuation(surveyFleet(client, objects), claimsLyingOn(objects, from), to);
  const departures = all.filter(
    ({ request: { namespace, claimName: name } }) => !joined.some((move) => isMoveOf(move, { namespace, name })),
  );
  const obstacles = obstaclesIn(departures);
  if (obstacles.length > 0) throw lackOfRoom(from, obstacles);
  return departures;
}

export async function createMove(
  client: KubeClient,
  { request }: Departure,
  { bandwidthLimit }: MoveFlags,
): Promise<VolumeMove> {
  const { namespace, ...spec } = request;
  const name = `${fitName(spec.claimName, 200)}-${randomBytes(3).toString("hex")}`;
  try {
    return await client.create(volumeMoves, { metadata: { namespace, name }, spec: { ...spec, bandwidthLimit } });
  } catch (cause) {
    if (!hasCode(cause, 404)) throw cause;
    throw new Error("the cluster serves no VolumeMoves; install this release's CRDs", { cause });
  }
}

function notesOn(departures: readonly Departure[], joined: readonly VolumeMove[], { agents }: MoveObjects): string[] {
  const sources = new Set(departures.flatMap(({ forecast }) => ("reason" in forecast ? [] : forecast.fromNode)));
  const away = [...sources].filter((node) => !nodeConditions.connected.isTrue(agents.get(node)?.status?.conditions));
  return [
    ...departures.flatMap(({ forecast }) => ("reason" in forecast ? `Note: ${forecast.message}.` : [])),
    ...risksIn(departures),
    ...joined.map(({ metadata }) => `VolumeMove ${objectKey(metadata)} is under way already.`),
    ...away.map((node) => `The agent of ${node} is not connected, and nothing can be copied until it is.`),
  ];
}

function printPlan(shown: readonly ShownMove[], notes: readonly string[], { from, dryRun }: MoveFlags): void {
  if (shown.length > 0) console.log(describeMoves(shown));
  for (const note of notes) console.log(printable(note));
  if (shown.length + notes.length === 0) console.log(`Node ${from} has no claims to move.`);
  if (dryRun) console.log("\nThis was a dry run, and nothing was changed.");
}

function waits({ wait, timeout }: MoveFlags): boolean {
  return wait === true || timeout !== undefined;
}

async function start(client: KubeClient, departures: readonly Departure[], flags: MoveFlags): Promise<VolumeMove[]> {
  const made: VolumeMove[] = [];
  // In the plan's order, which the hub then keeps.
  for (const each of departures.filter(({ forecast }) => !("reason" in forecast) || forecast.reason === "ClaimBusy")) {
    const move = await createMove(client, each, flags);
    if (!flags.output) console.log(`VolumeMove ${objectKey(move.metadata)} is made.`);
    made.push(move);
  }
  if (made.length > 0 && !flags.output && !waits(flags))
    console.log("To follow, run this again with --wait, or: kubectl get volumemoves --all-namespaces --watch");
  return made;
}

interface MovesPlan {
  departures: Departure[];
  /** The moves that are under way already. */
  joined: VolumeMove[];
  shown: ShownMove[];
  notes: string[];
}

/** Reads only. */
export async function planMoves(client: KubeClient, claim: ClaimName, flags: MoveFlags): Promise<MovesPlan> {
  const objects = await readMoveObjects(client);
  const joined = underWay(objects, claim, flags);
  for (const move of joined) checkSameTarget(move, flags);
  const departures = claim
    ? await Promise.all(joined.length > 0 ? [] : [planOne(client, objects, claim, flags)])
    : await planNode(client, objects, joined, flags);
  return { departures, joined, shown: shownMoves(departures), notes: notesOn(departures, joined, objects) };
}

export async function moveVolumes(client: KubeClient, claim: ClaimName, flags: MoveFlags): Promise<void> {
  const { departures, joined, shown, notes } = await planMoves(client, claim, flags);
  if (!flags.output) printPlan(shown, notes, flags);
  const moves = flags.dryRun ? [] : [...joined, ...(await start(client, departures, flags))];
  if (flags.output) console.log(documentOf({ moves: shown.map((each) => named(each, moves)), notes }, flags.output));
  if (waits(flags) && moves.length > 0)
    await awaitMoves(client, moves, {
      timeoutMs: flags.timeout,
      stream: flags.output ? process.stderr : process.stdout,
    });
}

function named(shown: ShownMove, moves: readonly VolumeMove[]): ShownMove {
  const move = moves.find((each) => isMoveOf(each, { namespace: shown.namespace, name: shown.claimName }));
  return { ...shown, name: move?.metadata.name };
}

export async function cancelMoves(client: KubeClient, claim: ClaimName, flags: MoveFlags): Promise<void> {
  const moves = underWay(await readMoveObjects(client), claim, flags);
  const retiring = moves.find(({ metadata }) => metadata.labels?.[retiringLabel] && !isDeleting({ metadata }));
  if (retiring)
    throw new Error(
      `a retirement would make the move again; run: nodeward retire ${retiring.status?.fromNode ?? retiring.metadata.labels?.[retiringLabel]} --cancel`,
    );
  printResult(flags, { cancels: moves.map(({ metadata }) => objectKey(metadata)) }, ({ cancels }) => {
    if (cancels.length === 0) return "No such move is under way.";
    return flags.dryRun ? `This would delete ${cancels.map((key) => `VolumeMove ${key}`).join(", ")}.` : "";
  });
  if (flags.dryRun) return;
  for (const { metadata } of moves) {
    const { namespace, name, uid } = metadata;
    await client.delete(volumeMoves, { namespace, name, uid });
    printNote(flags, `VolumeMove ${objectKey(metadata)} is deleted, which undoes it unless it has switched.`);
  }
  if (waits(flags)) await awaitGone(client, moves, flags);
}

async function awaitGone(client: KubeClient, moves: readonly VolumeMove[], flags: MoveFlags): Promise<void> {
  for (const { metadata } of moves) {
    const isGone = async (): Promise<boolean> =>
      (await client.get(volumeMoves, metadata))?.metadata.uid !== metadata.uid;
    await waitFor(`VolumeMove ${objectKey(metadata)} to go`, isGone, {
      timeoutMs: flags.timeout ?? Number.POSITIVE_INFINITY,
    });
  }
}
