/**
 * The node's half of a VolumeMove; proto/move.proto says how the hub drives it. Each item from the hub is an End
 * (end.ts), which runs sender.ts or receiver.ts. They meet over channel.ts and speak wire.ts. Begin with round.ts, which
 * is what brings a copy level with its source.
 *
 * Nothing is stored. A connection's first round compares all that either volume holds, so whatever was killed, the next
 * connection mends the copy, and storage removes the snapshots.
 */
import type { Scope } from "../../kube/scope.ts";
import { type Desired, moveReceiverKind, moveSenderKind } from "../../proto/stream.ts";
import type { AgentContext } from "../context.ts";
import { Programs } from "../programs.ts";
import type { VolumeData } from "../volume-data.ts";
import { Port } from "./channel.ts";
import { End, type Order, type Tools } from "./end.ts";
import { startReceiver } from "./receiver.ts";
import { startSender } from "./sender.ts";

export interface MoveOptions {
  /** Default: all of the node's addresses. */
  moveHost?: string;
  /** Default: any that is free. */
  movePort?: number;
}

interface ProgramOptions {
  storageEnv: NodeJS.ProcessEnv;
  lvmTimeoutMs?: number;
}

type EndKind = typeof moveSenderKind | typeof moveReceiverKind;
type Context = Pick<AgentContext, "scope" | "link">;

function orderOf(item: Desired<EndKind> | undefined): Order | undefined {
  if (item?.intent !== "Create" || !item.spec) return undefined;
  const { name, uid, revision, spec } = item;
  return { name, uid, revision, spec };
}

function isSameWork(left: Order, right: Order): boolean {
  const keyOf = ({ uid, spec }: Order): string => `${uid} ${spec.source?.uuid} ${spec.target?.uuid}`;
  return keyOf(left) === keyOf(right);
}

/** Keeps an End running for each item of the kind that is wanted. */
function runEnds({ scope, link }: Context, kind: EndKind, start: (end: End) => void): void {
  const mirror = link.mirror(kind);
  const reporter = link.reporter(kind);
  const ends = new Map<string, End>();

  function begin(order: Order, endScope: Scope): void {
    const end = new End(endScope, order, ({ name, uid, revision }, status) =>
      reporter.set(name, { uid, revision, status }),
    );
    ends.set(order.name, end);
    start(end);
  }

  /** Whatever comes next waits until the volume has been let go. */
  function stop(name: string, end: End): void {
    reporter.delete(name);
    if (end.scope.signal.aborted) return;
    scope.spawn("end of a move", async () => {
      await end.scope.close();
      ends.delete(name);
      follow(name);
    });
  }

  function follow(name: string): void {
    const item = mirror.items.get(name);
    const [order, end] = [orderOf(item), ends.get(name)];
    if (end)
      return order && isSameWork(order, end.order) && !end.scope.signal.aborted ? end.update(order) : stop(name, end);
    if (order) return begin(order, scope.child({ kind, name }));
    if (item?.intent === "Delete") reporter.set(name, { uid: item.uid, revision: item.revision, state: "Deleted" });
    else reporter.delete(name);
  }

  scope.defer(mirror.onChange(follow));
  reporter.markComplete();
}

export function startMoves(
  context: Context,
  volumes: VolumeData,
  { moveHost, movePort = 0, storageEnv, lvmTimeoutMs = 60_000 }: MoveOptions & ProgramOptions,
): void {
  // The unspecified address is none that a sender could use.
  const port = new Port({ host: /^[0.:]+$/.test(moveHost ?? "") ? undefined : moveHost, port: movePort });
  const tools: Tools = { volumes, programsIn: (scope) => new Programs(scope, storageEnv, lvmTimeoutMs) };
  runEnds(context, moveSenderKind, (end) => startSender(end, tools));
  runEnds(context, moveReceiverKind, (end) => startReceiver(end, tools, port));
}
