import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { isRetiring, retirementAnnotations } from "../../api/retirement.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import type { HubContext } from "../context.ts";
import { copyOn } from "./retirement-copy.ts";

/** What tells one bearer of a node's name from the next. A part that is not known proves nothing. */
export interface Machine {
  nodeUid?: string;
  id?: string;
}

export function presentMachine({ informers, fleet }: HubContext, name: string): Machine {
  const hello = (fleet.sessions.get(name) ?? fleet.parked.get(name))?.hello;
  return { nodeUid: informers.of(nodes).get(name)?.metadata.uid, id: hello?.machineId };
}

function parseMachine(text: string): Machine {
  const [nodeUid, id] = text.split("/");
  return { nodeUid, id };
}

export function formatMachine({ nodeUid, id }: Machine): string {
  return [nodeUid, id].join("/");
}

export function recordedMachine({ metadata }: NodeAgent): Machine | undefined {
  const text = metadata.annotations?.[retirementAnnotations.machine];
  return text === undefined ? undefined : parseMachine(text);
}

export function differsIn(part: keyof Machine, recorded: Machine | undefined, present: Machine): boolean {
  return Boolean(recorded?.[part] && present[part]) && recorded?.[part] !== present[part];
}

/** A retirement keeps its machine. Otherwise it is the present one, with what was last known of the unknown parts. */
export function machineToRecord(agent: NodeAgent, node: Node | undefined, present: Machine): string {
  const { machine } = retirementAnnotations;
  const noted = agent.metadata.annotations?.[machine] ?? agent.status?.machine ?? copyOn(node)?.annotations[machine];
  if (noted === undefined) return formatMachine(present);
  if (isRetiring(agent)) return noted;
  const { nodeUid, id } = parseMachine(noted);
  return formatMachine({ nodeUid: present.nodeUid || nodeUid, id: present.id || id });
}
