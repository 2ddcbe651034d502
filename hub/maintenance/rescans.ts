import { randomUUID } from "node:crypto";
import { timestamp } from "../../api/object.ts";
import { rescanKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";

/** An answer that could not be acted on within this is asked for again. */
const answerLastsMs = 30_000;

interface RescanRequest {
  /** New each time, so that no earlier answer can pass for this one's. */
  name: string;
  /** The key of the request that it was asked for. */
  request: string;
  since: string;
  askedAt: number;
  answeredAt?: number;
}

export interface Unanswered {
  since: string;
  forMs: number;
}

/** Asks agents to read their groups again. A stream stays open long after its agent has frozen, and reports grow old. */
export class Rescans {
  readonly #context: HubContext;
  readonly #byNode = new Map<string, RescanRequest>();

  constructor(context: HubContext, onAnswer: (node: string) => void) {
    const { scope, fleet } = context;
    this.#context = context;
    fleet.serve({
      kind: rescanKind,
      whenSynced: Promise.resolve(),
      names: () => [],
      item: (node, name) => (this.#byNode.get(node)?.name === name ? { intent: "Create" } : undefined),
    });
    // A question does not outlast its stream.
    scope.defer(fleet.onSession((node) => void this.#byNode.delete(node)));
    scope.defer(
      fleet.reports(rescanKind).onChange((node, name) => {
        const question = this.#byNode.get(node);
        if (question?.name !== name) return;
        question.answeredAt ??= scope.clock.elapsed();
        onAnswer(node);
      }),
    );
  }

  /** Asks the node's agent, unless it has been asked. Undefined once it has answered. */
  ask(node: string, request: string): Unanswered | undefined {
    const now = this.#context.scope.clock.elapsed();
    const earlier = this.#byNode.get(node);
    const stands = earlier?.request === request && now - (earlier.answeredAt ?? now) < answerLastsMs;
    const { since, askedAt, answeredAt } = stands ? earlier : this.#askAnew(node, request);
    return answeredAt === undefined ? { since, forMs: now - askedAt } : undefined;
  }

  /** For a request that has gone, or that waits for something else, after which the answer would be old. */
  withdraw(node: string, request: string): void {
    if (this.#byNode.get(node)?.request === request) this.#drop(node);
  }

  #askAnew(node: string, request: string): RescanRequest {
    const { scope, fleet } = this.#context;
    this.#drop(node);
    const question = {
      name: randomUUID(),
      request,
      since: timestamp(scope.clock.now()),
      askedAt: scope.clock.elapsed(),
    };
    this.#byNode.set(node, question);
    fleet.changed(rescanKind, node, question.name);
    return question;
  }

  #drop(node: string): void {
    const question = this.#byNode.get(node);
    this.#byNode.delete(node);
    if (question) this.#context.fleet.changed(rescanKind, node, question.name);
  }
}
