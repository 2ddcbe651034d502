import { rescanKind } from "../../proto/stream.ts";
import type { HubLink, Mirror, Reporter } from "./stream.ts";

/** The hub's requests to read the node's groups again. Reports leave in order, so an answer follows what was read. */
export class Rescans {
  readonly #asked: Mirror<typeof rescanKind>;
  readonly #answers: Reporter<typeof rescanKind>;

  constructor(link: HubLink, onAsked: () => void) {
    this.#asked = link.mirror(rescanKind);
    this.#answers = link.reporter(rescanKind);
    this.#asked.onChange((name) => (this.#asked.items.has(name) ? onAsked() : this.#answers.delete(name)));
    this.#answers.markComplete();
  }

  /** To be taken before the read begins, and given to `answer` once that read has been reported. */
  unanswered(): string[] {
    return [...this.#asked.items.keys()].filter((name) => !this.#answers.get(name));
  }

  answer(names: readonly string[]): void {
    for (const name of names) if (this.#asked.items.has(name)) this.#answers.set(name, { state: "Created" });
  }
}
