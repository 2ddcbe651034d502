import { truncate } from "../../../api/conditions.ts";
import { formatDuration } from "../../../api/duration.ts";
import { jsonEqual } from "../../../api/json.ts";
import type { Hold } from "../../../api/kinds/maintenance-policy.ts";
import { someOf } from "../../../api/wording.ts";
import { secrets } from "../../../kube/built-in.ts";
import { messageOf } from "../../../kube/log.ts";
import { WorkQueue } from "../../../kube/work-queue.ts";
import type { HubContext } from "../../context.ts";
import type { Closure, Policy } from "./policy-index.ts";
import { querySeries } from "./prometheus.ts";

const timeoutMs = 5000;
const askEveryMs = 5000;
/** An answer that nobody has had renewed for this long is no longer given as the reason for a wait. */
const answerLastsMs = 30_000;

interface Answer {
  /** The `versionOf` the policy. */
  version: string;
  askedAt: number;
  closure: Closure | undefined;
}

function versionOf({ source: { metadata } }: Policy): string {
  return `${metadata.uid}/${metadata.generation}`;
}

/** Asks the queries of `holdWhile`. An old answer can keep a request out, but only a fresh one lets it in. */
export class Holds {
  readonly #context: HubContext;
  readonly #onChange: () => void;
  readonly #answers = new Map<string, Answer>();
  readonly #renewals: WorkQueue;
  #awaited: ReadonlyMap<string, Policy> = new Map();

  constructor(context: HubContext, onChange: () => void) {
    this.#context = context;
    this.#onChange = onChange;
    this.#renewals = new WorkQueue(context.scope, { name: "holds", workers: 16, handle: (name) => this.#renew(name) });
  }

  /** However old it is. */
  lastOn(policy: Policy): Closure | undefined {
    return this.#answerTo(policy)?.closure;
  }

  recentOn(policy: Policy): Closure | undefined {
    return this.#ageOf(policy) < answerLastsMs ? this.lastOn(policy) : undefined;
  }

  /** Only while a request waits for it, since nothing is asked otherwise. */
  awaitedOn(policy: Policy): Closure | undefined {
    return this.#awaited.has(policy.name) ? this.lastOn(policy) : undefined;
  }

  /** Has these policies, and no others, asked again and again. */
  keepAsking(policies: readonly Policy[]): void {
    const before = this.#awaited;
    this.#awaited = new Map(policies.map((policy) => [policy.name, policy]));
    for (const name of new Set([...before.keys(), ...this.#awaited.keys()])) {
      if (before.has(name) === this.#awaited.has(name)) continue;
      this.#renewals.add(name);
      this.#onChange();
    }
  }

  forget(policy: string): void {
    this.#answers.delete(policy);
  }

  async ask(policy: Policy): Promise<void> {
    const { name, source } = policy;
    const askedAt = this.#context.scope.clock.elapsed();
    const closures = await Promise.all((source.spec.holdWhile ?? []).map((hold) => this.#closureBy(name, hold)));
    const [before, said] = [this.#answerTo(policy), this.recentOn(policy)];
    if (before && before.askedAt > askedAt) return;
    const closure = closures.find(Boolean);
    this.#answers.set(name, { version: versionOf(policy), askedAt, closure });
    if (!jsonEqual(said, closure) || !jsonEqual(before?.closure, closure)) this.#onChange();
  }

  #answerTo(policy: Policy): Answer | undefined {
    const answer = this.#answers.get(policy.name);
    return answer?.version === versionOf(policy) ? answer : undefined;
  }

  #ageOf(policy: Policy): number {
    return this.#context.scope.clock.elapsed() - (this.#answerTo(policy)?.askedAt ?? Number.NEGATIVE_INFINITY);
  }

  async #renew(name: string): Promise<number | undefined> {
    const policy = this.#awaited.get(name);
    if (!policy) return undefined;
    if (this.#ageOf(policy) < askEveryMs) return askEveryMs - this.#ageOf(policy);
    await this.ask(policy);
    return askEveryMs;
  }

  async #closureBy(policy: string, { name, prometheus }: Hold): Promise<Closure | undefined> {
    const { scope } = this.#context;
    const held = `MaintenancePolicy ${policy} holds maintenance (${name})`;
    const attempt = scope.child();
    attempt.defer(scope.clock.after(timeoutMs, () => attempt.abort()));
    let token: string | undefined;
    try {
      if (prometheus.secretName) token = await attempt.until(this.#tokenIn(prometheus.secretName));
      const names = await querySeries({ ...prometheus, token }, attempt.signal);
      if (names.length === 0) return undefined;
      return { reason: "Held", policy, message: `${held} while Prometheus returns ${someOf(names, 5)}` };
    } catch (error) {
      scope.signal.throwIfAborted();
      const said = attempt.signal.aborted ? `no answer within ${formatDuration(timeoutMs)}` : causeOf(error);
      const cause = truncate(token ? said.replaceAll(token, "[token]") : said, 400);
      return { reason: "QueryFailed", policy, message: `${held}, as ${prometheus.url} cannot be asked: ${cause}` };
    } finally {
      await attempt.close();
    }
  }

  /** The key and the type are fixed, so that a policy's author can have no other Secret's content sent to a URL. */
  async #tokenIn(name: string): Promise<string> {
    const { client, namespace } = this.#context;
    const secret = await client.get(secrets, { namespace, name });
    if (!secret) throw new Error(`there is no Secret ${namespace}/${name}`);
    const token = Buffer.from(secret.data?.token ?? "", "base64")
      .toString()
      .trim();
    if (token && "type" in secret && secret.type === "Opaque") return token;
    throw new Error(`Secret ${namespace}/${name} must be of the type Opaque, and have the key token`);
  }
}

/** A name with several addresses fails with one error for each, and no message of its own. */
function causeOf(error: unknown): string {
  return messageOf(error instanceof AggregateError ? error.errors[0] : error);
}
