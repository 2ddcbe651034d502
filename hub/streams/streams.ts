// The hub's end of the agents' streams. This file serves each call: it learns the node from the token
// (agent-identity.ts), paces the agent (rate-limiter.ts), and attaches the stream to the Fleet (fleet.ts), which is all that
// features see. A kind with objects of its own is sent by a Delivery (delivery.ts), which also keeps their finalizer.

import { type Server, type ServerDuplexStream, status } from "@grpc/grpc-js";
import { limits } from "../../api/limits.ts";
import { workNamespaceFor } from "../../api/names.ts";
import { timestamp } from "../../api/object.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { Scope } from "../../kube/scope.ts";
import type { AgentMessage, Hello } from "../../proto/generated/agent.ts";
import { loadAgentService } from "../../proto/load.ts";
import { Outbox } from "../../proto/outbox.ts";
import { type ItemName, protocolVersion } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { bearerToken, Refusal } from "../refusal.ts";
import { type AgentIdentity, identifyAgent, TokenRevocations } from "./agent-identity.ts";
import type { Fleet, Session } from "./fleet.ts";
import { RateLimiter, RecentReports } from "./rate-limiter.ts";

type AgentCall = ServerDuplexStream<AgentMessage, object>;

type Proven = Pick<AgentIdentity, "node" | "expiresAtMs">;

interface AgentStreamOptions {
  client: KubeClient;
  fleet: Fleet;
  revocations: TokenRevocations;
  recentReports: RecentReports;
  hubHash: string;
  agentUser: string;
}

const handshakeTimeoutMs = 30_000;

/** Serves AgentService to the holders of tokens of that service account in the hub's namespace. */
export function serveAgents(context: HubContext, server: Server, serviceAccount: string): void {
  const { scope, client, fleet, namespace, hubHash } = context;
  const agentUser = `system:serviceaccount:${namespace}:${serviceAccount}`;
  const shared = { revocations: new TokenRevocations(context), recentReports: new RecentReports() };
  const options = { client, fleet, hubHash, agentUser, ...shared };
  server.addService(loadAgentService(), { Connect: (call: AgentCall) => new AgentStream(scope, call, options) });
}

/** One call of AgentService.Connect, from its token to its end. */
class AgentStream {
  readonly #scope: Scope;
  readonly #call: AgentCall;
  readonly #options: AgentStreamOptions;
  readonly #limiter: RateLimiter;
  #session: Session | undefined;
  #wasSlowed = false;
  #cancelDeadline = (): void => {};
  /** Lasts as long as the newest token that the agent has shown. */
  #token: Scope | undefined;
  #ended = false;

  constructor(parent: Scope, call: AgentCall, options: AgentStreamOptions) {
    this.#scope = parent.child({ peer: call.getPeer() });
    this.#call = call;
    this.#options = options;
    this.#limiter = new RateLimiter(options.recentReports);
    this.#scope.defer(() => this.#end(new Refusal(status.UNAVAILABLE, "the hub is stopping")));
    call.on("cancelled", () => this.#end());
    this.#setDeadline(handshakeTimeoutMs, () => new Refusal(status.DEADLINE_EXCEEDED, "no hello in time"));
    this.#step(async (step) => {
      await step.until(options.fleet.whenEnrolmentsKnown);
      const { node, expiresAtMs } = await this.#identify(step, bearerToken(call.metadata));
      call.metadata.remove("authorization");
      call.on("data", (message: AgentMessage) => this.#receive({ node, expiresAtMs }, message));
      // A pause does not hold this back, and the last message's token may yet be refused.
      call.on("end", () => (call.isPaused() ? call.once("resume", () => this.#end()) : this.#end()));
    });
  }

  /**
   * Nothing is read until the step is over, and what is not read fills HTTP/2's window, which stops the sender. Between
   * steps no task waits: for thousands of streams, their promises and signals would take tens of MiB.
   */
  #step(action: (step: Scope) => Promise<void>): void {
    const step = this.#scope.child();
    this.#call.pause();
    this.#scope.spawn("agent stream", async () => {
      try {
        await action(step);
        this.#call.resume();
      } catch (err) {
        if (!step.signal.aborted) this.#fail(err);
      } finally {
        await step.close();
      }
    });
  }

  #receive(proven: Proven, message: AgentMessage): void {
    // The status waits behind what the agent has not read, and until then the call goes on.
    if (this.#ended) return void this.#call.pause();
    try {
      this.#session ??= this.#greet(proven, message);
      this.#options.fleet.receive(this.#session, message);
    } catch (err) {
      return this.#fail(err);
    }
    const { token } = message;
    const pauseMs = this.#limiter.spend(message, this.#scope.clock.elapsed());
    if (token === undefined && pauseMs === 0) return;
    this.#step(async (step) => {
      if (token !== undefined) await this.#renew(step, proven.node, token);
      if (pauseMs > 0) await this.#slowDown(step, pauseMs);
    });
  }

  #fail(err: unknown): void {
    if (err instanceof Refusal) return this.#refuse(err);
    this.#scope.log.warn({ err }, "agent stream failed");
    this.#end(new Refusal(status.UNAVAILABLE, "the hub could not serve the stream; its log says why"));
  }

  async #slowDown(step: Scope, pauseMs: number): Promise<void> {
    if (!this.#wasSlowed) this.#session?.log.warn("agent reports too fast, and is slowed");
    this.#wasSlowed = true;
    await step.sleep(pauseMs);
  }

  async #identify(step: Scope, token: string): Promise<AgentIdentity> {
    const identity = await identifyAgent(this.#options.client.within(step), token, this.#options.agentUser);
    // The API server allows a minute of leeway.
    if (identity.expiresAtMs <= this.#scope.clock.now()) throw expired();
    const [earlier, latest] = [this.#token, this.#scope.child()];
    this.#token = latest;
    await this.#options.revocations.follow(latest, identity, (refusal) => this.#refuse(refusal));
    await earlier?.close();
    return identity;
  }

  async #renew(step: Scope, node: string, token: string): Promise<void> {
    const identity = await this.#identify(step, token);
    if (identity.node !== node) throw new Refusal(status.PERMISSION_DENIED, "the fresh token is for another node");
    this.#setDeadline(identity.expiresAtMs - this.#scope.clock.now(), expired);
    this.#session?.log.debug("agent token renewed");
  }

  #greet({ node, expiresAtMs }: Proven, { hello: offered, digests }: AgentMessage): Session {
    const { fleet, hubHash } = this.#options;
    const hello = checkHello(node, offered);
    if (fleet.sessions.size >= limits.nodesPerHub && !fleet.sessions.has(node)) {
      throw new Refusal(status.RESOURCE_EXHAUSTED, `past the limit of ${limits.nodesPerHub} nodes per hub`);
    }
    this.#setDeadline(expiresAtMs - this.#scope.clock.now(), expired);
    const welcome = { protocolVersion, hubHash, workNamespace: workNamespaceFor(node), turnMs: fleet.turnMsOf(node) };
    this.#call.write({ welcome });
    const session: Session = {
      node,
      hello,
      held: { hubHash, digests },
      connectedAt: timestamp(this.#scope.clock.now()),
      log: this.#scope.log.child({ node }),
      outbox: new Outbox<ItemName>({
        read: (kind, name) => fleet.read(kind, node, name),
        write: (batch, done) => this.#call.write(batch, done),
      }),
      end: (reason, code = status.ABORTED) => this.#end(new Refusal(code, reason)),
    };
    session.log.info({ version: hello.version }, "agent connected");
    fleet.attach(session);
    return session;
  }

  #setDeadline(delayMs: number, refusal: () => Refusal): void {
    // A token's review can come back after the end, and its timer would keep a stopped hub alive.
    if (this.#ended) return;
    this.#cancelDeadline();
    this.#cancelDeadline = this.#scope.clock.after(delayMs, () => this.#refuse(refusal()));
  }

  #refuse(refusal: Refusal): void {
    (this.#session ?? this.#scope).log.warn({ refusal: refusal.message }, "agent refused");
    this.#end(refusal);
  }

  #end(refusal?: Refusal): void {
    if (this.#ended) return;
    this.#ended = true;
    this.#options.fleet.countEnded(refusal?.code ?? (this.#call.cancelled ? status.CANCELLED : status.OK));
    this.#cancelDeadline();
    if (this.#session) {
      this.#session.outbox.close();
      this.#session.log.info("agent disconnected");
      this.#options.fleet.detach(this.#session);
    }
    if (refusal) this.#call.emit("error", { code: refusal.code, details: refusal.message });
    else this.#call.end();
    void this.#scope.close();
  }
}

function expired(): Refusal {
  return new Refusal(status.UNAUTHENTICATED, "the token has expired");
}

function checkHello(node: string, hello: Hello | undefined): Hello {
  if (!hello) throw new Refusal(status.INVALID_ARGUMENT, "the first message must be a hello");
  if (hello.node !== node) {
    throw new Refusal(status.PERMISSION_DENIED, `the token is for node ${node}, but the agent was given another name`);
  }
  if (hello.protocolVersion !== protocolVersion) {
    const versions = `the agent speaks protocol ${hello.protocolVersion}, and the hub ${protocolVersion}`;
    throw new Refusal(status.FAILED_PRECONDITION, `${versions}: run the same release of both`);
  }
  if (hello.agentId.length > 253 || hello.version.length > 253) {
    throw new Refusal(status.INVALID_ARGUMENT, "the agent's id and version may have 253 characters each");
  }
  if (!/^[0-9a-f]{0,64}$/.test(hello.machineId) || hello.gracePeriod.length > 64) {
    throw new Refusal(
      status.INVALID_ARGUMENT,
      "the machine's id must be hex; it and the grace period may have 64 characters",
    );
  }
  return hello;
}
