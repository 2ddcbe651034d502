import { randomBytes } from "node:crypto";
import type { MovedVolume, VolumeMove } from "../../api/kinds/volume-move.ts";
import { isRunning, moveMarkedOn } from "../../api/move-names.ts";
import { objectKey } from "../../api/object.ts";
import { bytesOrZero } from "../../api/quantity.ts";
import { volumeMoves } from "../../api/resources.ts";
import type { MoveSpec, MoveStatus, MoveTicket } from "../../proto/generated/agent.ts";
import { moveReceiverKind, moveSenderKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { uuidOfVolume } from "../inventory/inventory.ts";
import type { FeedItem } from "../streams/fleet.ts";

export type EndKind = typeof moveSenderKind | typeof moveReceiverKind;

const endKinds: readonly EndKind[] = [moveSenderKind, moveReceiverKind];
const ticketSeconds = 600;
const renewAfterMs = 240_000;

/**
 * Tells the two nodes of each volume what to send and take. The items follow from the objects alone, so a hub that
 * starts sends what the last one did, and only the tickets are new.
 */
export class MoveEnds {
  readonly #context: HubContext;
  readonly #movesOf: (target: string) => VolumeMove[];
  /** By target. They are never stored or logged. */
  readonly #tickets = new Map<string, MoveTicket>();
  /** By kind and target, what was last sent, and to which node. */
  readonly #sent = new Map<string, { node: string; item: string }>();

  constructor(context: HubContext, whenSynced: Promise<unknown>, onAnswer: (move: string) => void) {
    const { scope, informers, inventory, fleet } = context;
    const moves = informers.of(volumeMoves);
    this.#context = context;
    this.#movesOf = moves.index(targetsOf);
    const movesOn = moves.index((move) =>
      isRunning(move) ? [`${move.status?.fromNode}`, `${move.status?.toNode}`] : [],
    );
    const tell = (all: VolumeMove[]): void => all.forEach(({ metadata }) => onAnswer(objectKey(metadata)));
    for (const kind of endKinds) {
      const item = (node: string, name: string): FeedItem<EndKind> | undefined => {
        const end = this.#end(kind, name);
        if (end?.node !== node) return undefined;
        // A snapshot sends items that no change has announced, and their end must be announced all the same.
        this.#sent.set(`${kind}/${name}`, { node, item: JSON.stringify(end.item) });
        return end.item;
      };
      const names = (node: string): string[] =>
        movesOn(node)
          .flatMap(targetsOf)
          .filter((name) => item(node, name));
      fleet.serve({ kind, whenSynced, names, item });
      scope.defer(fleet.reports(kind).onChange((_, name) => tell(this.#movesOf(name))));
      scope.defer(fleet.reports(kind).onComplete((node) => tell(movesOn(node))));
    }
    scope.defer(
      moves.onChange((_, now, before) => [now, before].flatMap(targetsOf).forEach((name) => this.#resend(name))),
    );
    scope.defer(
      inventory.volumes.onChange((name, now, before) => {
        const mark = [now, before].flatMap(
          (each) => moveMarkedOn(each, "source") ?? moveMarkedOn(each, "target") ?? [],
        )[0];
        if (mark) for (const target of [name, ...targetsOf(moves.get(objectKey(mark)))]) this.#resend(target);
      }),
    );
    scope.spawn("move tickets", async () => {
      for (;;) {
        await scope.sleep(renewAfterMs);
        const targets = [...this.#tickets.keys()];
        this.#tickets.clear();
        for (const target of targets) this.#resend(target);
      }
    });
  }

  /** Only an answer to the present item, on a stream that is still open, counts. */
  answerOf(kind: EndKind, target: string): MoveStatus | undefined {
    const end = this.#end(kind, target);
    const reports = this.#context.fleet.reports(kind);
    if (!end || !reports.isComplete(end.node)) return undefined;
    const report = reports.of(end.node).get(target);
    return report?.uid === end.item.uid && report?.revision === end.item.revision ? report?.status : undefined;
  }

  #resend(target: string): void {
    const { fleet } = this.#context;
    if (this.#movesOf(target).length === 0) this.#tickets.delete(target);
    for (const kind of endKinds) {
      const key = `${kind}/${target}`;
      const [before, end] = [this.#sent.get(key), this.#end(kind, target)];
      const now = end && { node: end.node, item: JSON.stringify(end.item) };
      if (now) this.#sent.set(key, now);
      else this.#sent.delete(key);
      if (now?.item === before?.item) continue;
      for (const each of [before, now]) if (each) fleet.changed(kind, each.node, target);
    }
  }

  #ticketFor(target: string): MoveTicket {
    const ticket = this.#tickets.get(target) ?? { key: randomBytes(32).toString("hex"), validSeconds: ticketSeconds };
    this.#tickets.set(target, ticket);
    return ticket;
  }

  /** Both volumes must bear the move's mark, so its status alone opens no volume. */
  #volumesOf(move: VolumeMove, moved: MovedVolume): Record<"source" | "target", MarkedVolume> | undefined {
    const { inventory } = this.#context;
    const [source, target] = (["source", "target"] as const).map((end) => {
      const volume = inventory.volumes.get(moved[end]);
      const [uuid, node] = [volume && uuidOfVolume(volume), inventory.nodeOf(volume)];
      const isOwn = moveMarkedOn(volume, end)?.uid === move.metadata.uid;
      return isOwn && uuid && node ? { name: moved[end], uuid, node } : undefined;
    });
    // Completing a verified target takes nothing of its source, which may have been lost with its node.
    const lost = move.status?.phase === "Switching" ? { name: moved.source, uuid: "", node: "" } : undefined;
    const present = source ?? lost;
    return present && target && { source: present, target };
  }

  #end(kind: EndKind, name: string): { node: string; item: FeedItem<EndKind> } | undefined {
    const [move] = this.#movesOf(name);
    const { volumes: all = [] } = move?.status ?? {};
    const moved = all.find(({ target }) => target === name);
    return move && moved && this.#endOf(kind, move, moved);
  }

  #endOf(kind: EndKind, move: VolumeMove, moved: MovedVolume): { node: string; item: FeedItem<EndKind> } | undefined {
    const volumes = this.#volumesOf(move, moved);
    const duty = volumes && dutyOf(kind, move, moved);
    if (!duty) return undefined;
    const { source, target } = volumes;
    const spec = {
      ...duty,
      source: { name: source.name, uuid: source.uuid },
      target: { name: target.name, uuid: target.uuid },
      ticket: duty.finish ? undefined : this.#ticketFor(moved.target),
    };
    const revision = `${move.status?.attempt} ${duty.last} ${target.uuid}`;
    const { node } = kind === moveSenderKind ? source : target;
    return { node, item: { intent: "Create", uid: move.metadata.uid, revision, spec } };
  }
}

interface MarkedVolume {
  name: string;
  uuid: string;
  node: string;
}

type Duty = Pick<MoveSpec, "address" | "bandwidthLimit" | "last" | "finish">;

/** A sender starts once it has an address, and has done its part at the switch. */
function dutyOf(
  kind: EndKind,
  { spec, status = {} }: VolumeMove,
  { address, contents }: MovedVolume,
): Duty | undefined {
  const { phase, volumes = [] } = status;
  const last = phase !== "Copying";
  if (kind === moveReceiverKind)
    return { address: "", bandwidthLimit: "0", last, finish: phase === "Switching" ? contents : undefined };
  if (!address || phase === "Switching") return undefined;
  return { address, bandwidthLimit: String(bytesOrZero(spec.bandwidthLimit) / BigInt(volumes.length)), last };
}

function targetsOf(move: VolumeMove | undefined): string[] {
  return isRunning(move) ? (move?.status?.volumes ?? []).map(({ target }) => target) : [];
}
