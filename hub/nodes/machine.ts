import { field } from "../../api/json.ts";
import type { NodeAgent, NodeAgentSpec, NodeAgentStatus } from "../../api/kinds/node-agent.ts";
import { isRetiring, retirementAnnotations } from "../../api/retirement.ts";
import { type Node, nodes } from "../../kube/nodes.ts";
import type { HubContext } from "../context.ts";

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

/**
 * A retirement, as it is noted on the Node. Deleting the NodeAgent does not undo it, and a finalizer there would only
 * keep that deletion hanging. The copy goes with the Node, and so never meets the next one of that name.
 */
export interface RetirementCopy {
  annotations: Record<string, string>;
  spec: NodeAgentSpec;
  ended?: Pick<NodeAgentStatus, "observedState" | "retirement" | "leftovers" | "leftoverCount">;
}

export function copyOf({ metadata, spec = {}, status = {} }: NodeAgent): RetirementCopy {
  const kept: string[] = [retirementAnnotations.machine, retirementAnnotations.byCommand];
  const annotations = Object.fromEntries(
    Object.entries(metadata.annotations ?? {}).filter(([key]) => kept.includes(key)),
  );
  const { observedState, retirement, leftovers, leftoverCount } = status;
  return { annotations, spec, ended: retirement?.ending && { observedState, retirement, leftovers, leftoverCount } };
}

/** One that cannot be read counts as none. */
export function copyOn(node: Node | undefined): RetirementCopy | undefined {
  const text = node?.metadata.annotations?.[retirementAnnotations.copy];
  try {
    const copy: unknown = text === undefined ? undefined : JSON.parse(text);
    return field(field(copy, "spec"), "desiredState") === "Delete" ? (copy as RetirementCopy) : undefined;
  } catch {
    return undefined;
  }
}
