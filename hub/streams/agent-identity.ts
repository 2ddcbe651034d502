import { status } from "@grpc/grpc-js";
import { tokenAudience } from "../../api/names.ts";
import { type KubeObject, objectKey, type Resource, resourceOf } from "../../api/object.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Informer } from "../../kube/informer.ts";
import { MultiMap } from "../../kube/multi-map.ts";
import { nodes } from "../../kube/nodes.ts";
import { claimsOf, reviewToken } from "../../kube/reviews.ts";
import type { Scope } from "../../kube/scope.ts";
import type { HubContext } from "../context.ts";
import { Refusal } from "../refusal.ts";

export interface AgentIdentity {
  node: string;
  expiresAtMs: number;
  account: { name: string; uid?: string };
  /** The pod that the token is bound to. Without one, it is bound to the Node with `nodeUid`. */
  pod?: { name: string; uid?: string };
  nodeUid?: string;
}

function bindingOf(extra: Record<string, string[]> = {}): Pick<AgentIdentity, "node" | "nodeUid" | "pod"> {
  const claim = (name: string): string | undefined => extra[`authentication.kubernetes.io/${name}`]?.[0];
  const [node, pod] = [claim("node-name"), claim("pod-name")];
  if (!node) throw new Refusal(status.PERMISSION_DENIED, "the token is bound to no pod or Node, so it proves no node");
  return pod ? { node, pod: { name: pod, uid: claim("pod-uid") } } : { node, nodeUid: claim("node-uid") };
}

/** Finds the node that a token proves. `agentUser` is the user name of the agents' service account. */
export async function identifyAgent(client: KubeClient, token: string, agentUser: string): Promise<AgentIdentity> {
  const { authenticated, audiences = [], user = {}, error } = await reviewToken(client, token, [tokenAudience]);
  // An authenticator that knows no audiences accepts the token and leaves ours out of its answer.
  if (!authenticated || !audiences.includes(tokenAudience)) {
    const cause = error ? `: ${error}` : "";
    throw new Refusal(status.UNAUTHENTICATED, `the token is not valid for the audience ${tokenAudience}${cause}`);
  }
  if (user.username !== agentUser) {
    throw new Refusal(status.PERMISSION_DENIED, `the token is for ${user.username}, but agents are ${agentUser}`);
  }
  const account = { name: agentUser.slice(agentUser.lastIndexOf(":") + 1), uid: user.uid };
  return { ...bindingOf(user.extra), account, expiresAtMs: (claimsOf(token).exp ?? 0) * 1000 };
}

const accounts = resourceOf<KubeObject>({ apiVersion: "v1", kind: "ServiceAccount" });
const pods = resourceOf<KubeObject>({ apiVersion: "v1", kind: "Pod" });

/** An object that a token stands or falls with. Without a UID, any of its name will do. */
interface BoundObject {
  informer: Informer<KubeObject>;
  name: string;
  uid?: string;
}

function nameOnly({ metadata: { name, namespace, uid, resourceVersion } }: KubeObject): KubeObject {
  return { metadata: { name, namespace, uid, resourceVersion } };
}

function fits(object: KubeObject | undefined, { uid }: BoundObject): boolean {
  return object !== undefined && (uid ?? object.metadata.uid) === object.metadata.uid;
}

/**
 * A token is revoked by deleting its service account, its pod or its Node. These are watched, as reviewing each token
 * again and again would be polling. A review alone is not enough either: it goes on accepting such a token for a while.
 */
export class TokenRevocations {
  readonly #context: HubContext;
  readonly #informers = new Map<Resource<KubeObject>, Informer<KubeObject>>();
  /** By kind and name, what to call with an object that has gone. */
  readonly #followers = new MultiMap<(gone: KubeObject) => void>();

  constructor(context: HubContext) {
    this.#context = context;
    this.#watch(context.informers.of(nodes));
    this.#inOwnNamespace(accounts);
  }

  /** Throws if the token is revoked already, and calls `revoke` if that happens before the scope ends. */
  async follow(scope: Scope, identity: AgentIdentity, revoke: (refusal: Refusal) => void): Promise<void> {
    const { node, nodeUid, account, pod } = identity;
    const boundTo: BoundObject[] = [
      { informer: this.#context.informers.of(nodes), name: node, uid: nodeUid },
      { informer: this.#inOwnNamespace(accounts), ...account },
      ...(pod ? [{ informer: this.#inOwnNamespace(pods), ...pod }] : []),
    ];
    for (const bound of boundTo) {
      const { informer, name } = bound;
      const { kind, namespaced } = informer.resource;
      const refusal = (): Refusal =>
        new Refusal(status.UNAUTHENTICATED, `the token is revoked: ${kind} ${name} has been deleted`);
      const follower = (gone: KubeObject): void => (fits(gone, bound) ? revoke(refusal()) : undefined);
      this.#followers.add(`${kind}/${name}`, follower);
      scope.defer(() => this.#followers.delete(`${kind}/${name}`, follower));
      const at = { name, namespace: namespaced ? this.#context.namespace : undefined };
      if (fits(informer.get(objectKey(at)), bound)) continue;
      if (!fits(await this.#context.client.within(scope).get(informer.resource, at), bound)) throw refusal();
    }
  }

  #inOwnNamespace(resource: Resource<KubeObject>): Informer<KubeObject> {
    const { scope, client, namespace } = this.#context;
    const options = { selection: { namespace }, trim: nameOnly };
    return this.#informers.get(resource) ?? this.#watch(new Informer(scope, client, resource, options));
  }

  #watch(informer: Informer<KubeObject>): Informer<KubeObject> {
    this.#informers.set(informer.resource, informer);
    this.#context.scope.defer(
      informer.onChange((_, now, gone) => {
        if (now || !gone) return;
        for (const follower of this.#followers.get(`${informer.resource.kind}/${gone.metadata.name}`)) follower(gone);
      }),
    );
    return informer;
  }
}
