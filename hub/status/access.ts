import { type Metadata, type ServerUnaryCall, status } from "@grpc/grpc-js";
import type { V1ResourceAttributes, V1TokenReviewStatus, V1UserInfo } from "@kubernetes/client-node";
import { sha256 } from "../../api/names.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { Clock } from "../../kube/clock.ts";
import { isAllowed, reviewToken } from "../../kube/reviews.ts";
import type { Scope } from "../../kube/scope.ts";
import { bearerToken, Refusal } from "../refusal.ts";
import type { CatalogOptions } from "./catalog.ts";
import { RecentAnswers } from "./recent-answers.ts";

/** What a status caller has shown. */
export type Caller = { token: string } | { user: V1UserInfo; expiresAtMs: number };

type Call = { metadata: Metadata } & Pick<ServerUnaryCall<unknown, unknown>, "getAuthContext">;

/** As at the API server, a certificate from the cluster's client CA comes first: its CN is the user, and each O a group. */
export function callerOf(call: Call): Caller {
  // Given only if TLS has verified it.
  const certificate = call.getAuthContext().sslPeerCertificate;
  const username = [certificate?.subject?.CN].flat().at(-1);
  if (certificate && username) {
    const groups = [...[certificate.subject.O ?? []].flat(), "system:authenticated"];
    return { user: { username, groups }, expiresAtMs: Date.parse(certificate.valid_to) };
  }
  if (call.metadata.get("authorization").length > 0) return { token: bearerToken(call.metadata) };
  const ways =
    "send `authorization: Bearer TOKEN` (--token-file), or show a valid certificate from the cluster's client CA";
  throw new Refusal(status.UNAUTHENTICATED, `no token: ${ways}`);
}

/** Something that takes a right to read, such as a catalog. */
export interface Guarded {
  options: Pick<CatalogOptions<object>, "resource" | "confine">;
}

export interface ReadRequest {
  verb: "get" | "list" | "watch";
  catalogs: readonly Guarded[];
  /** Empty for all. */
  node: string;
  name?: string;
}

/** A token or a right that has gone is honoured for this much longer. No refusal ever comes from memory. */
export const rememberedForMs = 5000;
const memory = { lifetimeMs: rememberedForMs, maxEntries: 10_000 };

const nodeName = /^([a-z0-9][a-z0-9.-]{0,252})?$/;

function described({ namespace, name }: { namespace?: string; name?: string }): string {
  return `${name ? ` named ${JSON.stringify(name.slice(0, 253))}` : ""}${namespace ? ` in namespace ${namespace}` : ""}`;
}

/** Decides what status callers may read, by asking the API server. */
export class Access {
  readonly #client: KubeClient;
  readonly #clock: Clock;
  readonly #reviews: RecentAnswers<V1TokenReviewStatus>;
  readonly #rights: RecentAnswers<boolean>;

  /** The client must outlast any one call, since callers share its answers. */
  constructor(client: KubeClient, clock: Clock) {
    this.#client = client;
    this.#clock = clock;
    this.#reviews = new RecentAnswers(clock, memory);
    this.#rights = new RecentAnswers(clock, memory);
  }

  /** Throws a Refusal unless the API server would let the caller read the same objects. */
  async authorize(caller: Caller, { verb, catalogs, node, name }: ReadRequest): Promise<void> {
    const user = "token" in caller ? await this.#identify(caller.token) : this.#holderOf(caller);
    if (!nodeName.test(node)) throw new Refusal(status.INVALID_ARGUMENT, "node is not a valid name for a node");
    for (const { options } of catalogs) {
      const { group, version, plural } = options.resource;
      const all = { verb, group, version, resource: plural };
      const part = options.confine(node || undefined, name);
      // A right to all covers each part, so a caller who asks about one node after another costs one review.
      if (await this.#allows(user, all, { keepsNo: true })) continue;
      if (await this.#allows(user, { ...all, ...part }, { keepsNo: false })) continue;
      throw new Refusal(
        status.PERMISSION_DENIED,
        `${user.username} may not ${verb} ${plural}${group && `.${group}`}${described(part)}`,
      );
    }
  }

  /** A connection outlives the certificate that opened it. */
  #holderOf({ user, expiresAtMs }: Exclude<Caller, { token: string }>): V1UserInfo {
    if (expiresAtMs > this.#clock.now()) return user;
    throw new Refusal(status.UNAUTHENTICATED, "the client certificate has expired");
  }

  async #identify(token: string): Promise<V1UserInfo> {
    const { authenticated, user = {} } = await this.#reviews.get(
      sha256(token),
      () => reviewToken(this.#client, token),
      (review) => review.authenticated === true,
    );
    if (!authenticated) throw new Refusal(status.UNAUTHENTICATED, "the API server does not accept the token");
    return user;
  }

  #allows(user: V1UserInfo, resourceAttributes: V1ResourceAttributes, { keepsNo = false }): Promise<boolean> {
    const spec = { user: user.username, uid: user.uid, groups: user.groups, extra: user.extra, resourceAttributes };
    return this.#rights.get(
      sha256(JSON.stringify([spec, keepsNo])),
      () => isAllowed(this.#client, spec),
      (allowed) => allowed || keepsNo,
    );
  }
}

/** Logs why a call ends, and gives the status for its caller. */
export function failureOf(scope: Pick<Scope, "log" | "signal">, err: unknown): { code: status; details: string } {
  if (err instanceof Refusal) {
    const level = err.code === status.NOT_FOUND ? "debug" : "warn";
    scope.log[level]({ refusal: err.message }, "status call refused");
    return { code: err.code, details: err.message };
  }
  if (scope.signal.aborted) return { code: status.UNAVAILABLE, details: "the hub is stopping" };
  scope.log.warn({ err }, "status call failed");
  return { code: status.UNAVAILABLE, details: "the hub could not check the caller's rights; its log says why" };
}
