import { formatDuration } from "../../api/duration.ts";
import type { VolumeMove } from "../../api/kinds/volume-move.ts";
import { hasEnded, objectKey } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { moveConditions } from "../../api/reasons/moves.ts";
import { volumeMoves } from "../../api/resources.ts";
import { hasCode } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Informer } from "../../kube/informer.ts";
import { messageOf } from "../../kube/log.ts";
import { silentScope } from "../client.ts";
import { screenOf } from "../output.ts";
import { bar, roughSize } from "../status/columns.ts";

/** Without a terminal, the bar is a line of its own this often. */
const lineEveryMs = 5000;

/** Over the moves that have begun. Undefined until one has figures. */
function barOf(moves: readonly VolumeMove[]): string | undefined {
  const sum = (field: "totalBytes" | "copiedBytes" | "bytesPerSecond"): number =>
    moves.reduce((total, { status }) => total + (status?.[field] ?? 0), 0);
  const [total, copied, rate] = [sum("totalBytes"), sum("copiedBytes"), sum("bytesPerSecond")];
  if (total === 0) return undefined;
  const size = (bytes: number): string => roughSize(BigInt(bytes));
  return [
    `${bar({ usedBytes: BigInt(copied), sizeBytes: BigInt(total) })}  ${size(copied)} of ${size(total)}`,
    rate > 0 && `${size(rate)}B/s, ${formatDuration(1000 * Math.ceil((total - copied) / rate))} left`,
    moves.length > 1 && `${moves.filter(hasEnded).length} of ${moves.length} moves ended`,
  ]
    .filter(Boolean)
    .join(", ");
}

function stepOf({ metadata, status }: VolumeMove): { key: string; line: string } | undefined {
  const ready = moveConditions.ready.find(status?.conditions);
  if (!ready) return undefined;
  const downtime = status?.downtime ? `, after a stop of ${status.downtime}` : "";
  const line = `${objectKey(metadata)}: ${ready.reason}: ${ready.message}${downtime}`;
  return { key: ready.reason === "Copying" ? ready.reason : line, line };
}

/** Prints each step once, with the bar below. */
class Display {
  readonly #stream: NodeJS.WriteStream;
  readonly #screen: ReturnType<typeof screenOf>;
  readonly #steps = new Map<string | undefined, string>();
  #last = { bar: "", atMs: Number.NEGATIVE_INFINITY, hasRate: false };

  constructor(stream: NodeJS.WriteStream) {
    this.#stream = stream;
    this.#screen = screenOf(stream, process.env);
  }

  show(moves: readonly VolumeMove[]): void {
    this.clear();
    const text = barOf(moves);
    if (text && !this.#screen.isTerminal) this.#printBar(text, moves.every(hasEnded));
    for (const move of moves) {
      const step = stepOf(move);
      if (!step || this.#steps.get(move.metadata.uid) === step.key) continue;
      this.#steps.set(move.metadata.uid, step.key);
      this.#stream.write(`${printable(step.line)}\n`);
    }
    if (text && this.#screen.isTerminal) this.#stream.write(text.slice(0, this.#screen.columns - 1));
  }

  clear(): void {
    if (this.#screen.isTerminal) this.#stream.write("\r\x1b[K");
  }

  #printBar(text: string, isLast: boolean): void {
    const now = { bar: text, atMs: performance.now(), hasRate: text.includes("/s") };
    const isDue = isLast || now.hasRate !== this.#last.hasRate || now.atMs - this.#last.atMs >= lineEveryMs;
    if (!isDue || text === this.#last.bar) return;
    this.#last = now;
    this.#stream.write(`${text}\n`);
  }
}

function failuresAmong(asked: readonly VolumeMove[], seen: readonly VolumeMove[]): string[] {
  return asked.flatMap(({ metadata }, at) => {
    const { phase, failure } = seen[at]?.status ?? {};
    if (phase === "Succeeded") return [];
    return `VolumeMove ${objectKey(metadata)} ${failure ? `failed: ${failure.message}` : "was deleted"}`;
  });
}

/** Watches the moves until each has ended or is gone, and throws unless all have succeeded. */
export async function awaitMoves(
  client: KubeClient,
  asked: readonly VolumeMove[],
  { timeoutMs = Number.POSITIVE_INFINITY, stream }: { timeoutMs?: number; stream: NodeJS.WriteStream },
): Promise<void> {
  const scope = silentScope();
  const display = new Display(stream);
  const seen = [...asked];
  const places = new Map(asked.map(({ metadata }, at) => [metadata.uid, at]));
  await new Promise<void>((resolve, reject) => {
    const [first, ...others] = new Set(asked.map(({ metadata }) => metadata.namespace));
    const informer = new Informer(scope, client, volumeMoves, {
      selection: { namespace: others.length === 0 ? first : undefined },
      onError: (error) => (hasCode(error, 401, 403) ? reject(error) : console.error(printable(messageOf(error)))),
    });
    const isOver = (move: VolumeMove): boolean =>
      hasEnded(move) || informer.get(objectKey(move.metadata))?.metadata.uid !== move.metadata.uid;
    const look = (): void => {
      if (!informer.synced) return;
      display.show(seen);
      if (seen.every(isOver)) resolve();
    };
    informer.onChange((_, now, before) => {
      const move = now ?? before;
      const at = places.get(move?.metadata.uid);
      if (!move || at === undefined) return;
      seen[at] = move;
      look();
    });
    void informer.whenSynced.then(look);
    const timedOut = new Error(`gave up waiting after ${formatDuration(timeoutMs)}; the hub goes on moving`);
    scope.defer(scope.clock.after(timeoutMs, () => reject(timedOut)));
  }).finally(() => {
    display.clear();
    return scope.close();
  });
  const failures = failuresAmong(asked, seen);
  if (failures.length > 0) throw new Error(failures.join("\n"));
  stream.write("The old copy of each claim is removed once a pod has mounted the new one.\n");
}
