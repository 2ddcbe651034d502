import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { VolumeMove, VolumeMoveStatus } from "../../api/kinds/volume-move.ts";
import { moveConditions } from "../../api/reasons/moves.ts";
import { lvmLogicalVolumes } from "../../api/resources.ts";
import { isRetiring } from "../../api/retirement.ts";
import { eventsOf } from "../../diagnosis/events.ts";
import type { MoveRequest } from "../../diagnosis/forecast-move.ts";
import type { Outcome } from "../../kube/controller.ts";
import type { HubContext } from "../context.ts";
import { isRevoked } from "../streams/fleet.ts";
import { type Failure, failureOf, type Leg, type Note } from "./move-plan.ts";

export type MoveOutcome = Outcome<VolumeMove>;

/** For what is not followed, such as pods and budgets. */
export const retryMs = 3000;

const { ready } = moveConditions;
/** These pass in a moment in each move. */
const unremarkable: readonly string[] = ["VolumeNotReady", "Connecting", "SendingLastChanges"];

export function requestOf({ metadata, spec }: VolumeMove): MoveRequest {
  return { ...spec, namespace: String(metadata.namespace) };
}

/** Sets the condition Ready, with an event if its reason is new. */
export function saying(
  move: VolumeMove,
  { reason, message }: Note,
  status: VolumeMoveStatus = {},
  requeueAfterMs?: number,
): MoveOutcome {
  const conditions = [ready.make(status.phase === "Succeeded", reason, message)];
  const events = eventsOf("move", move.status?.conditions, conditions, () => !unremarkable.includes(reason) && reason);
  return { status, conditions, events, requeueAfterMs };
}

/** From this write on the ends are told nothing, and `Leftovers` undoes the rest. */
export function cancelling(move: VolumeMove, failure?: Failure): MoveOutcome {
  const message = `undoing the move, since ${failure?.message ?? "it was deleted"}`;
  return saying(move, { reason: "Cancelling", message }, { phase: "Cancelling", failure, bytesPerSecond: undefined });
}

export function absenceOf({ fleet }: HubContext, node = ""): Note | undefined {
  if (fleet.sessions.has(node)) return undefined;
  const fix = isRevoked(fleet.enrolmentOf(node)) ? `; it is retired, so run: nodeward retire ${node} --cancel` : "";
  return { reason: "AgentDisconnected", message: `waiting for the agent of node ${node} to connect${fix}` };
}

/** `failureOf` the claim, or else the loss of its target's node or group. */
export function failureIn({ inventory }: HubContext, { status = {} }: VolumeMove, leg: Leg): Failure | undefined {
  const { phase, toNode = "" } = status;
  const failure = failureOf(leg, phase);
  const isThere = inventory.nodeOfGroup(leg.moved.toGroup) === toNode && inventory.nodes.get(toNode);
  if (failure || (isThere && !isRetiring(inventory.agents.get(toNode)))) return failure;
  const message = `node ${toNode} is being retired, or it or its LVMVolumeGroup ${leg.moved.toGroup} is gone`;
  return { reason: "TargetFailed", message };
}

/** Fails with 409 unless the volume is as it was seen. */
export async function annotate(
  { client, inventory }: HubContext,
  volume: LvmLogicalVolume,
  annotations: Record<string, string | null>,
): Promise<void> {
  inventory.volumes.wrote(await client.patchSeen(lvmLogicalVolumes, volume, { metadata: { annotations } }));
}
