import { status } from "@grpc/grpc-js";
import type { KubeClient } from "../../kube/client.ts";
import { isAllowed, reviewToken } from "../../kube/reviews.ts";
import type { Scope } from "../../kube/scope.ts";
import { Refusal } from "../refusal.ts";
import type { CatalogOptions } from "./catalog.ts";

/** Something that takes a right to read, such as a catalog. */
export interface Guarded {
  options: Pick<CatalogOptions<object>, "resource" | "confine">;
}

export interface Wish {
  verb: "get" | "list" | "watch";
  catalogs: readonly Guarded[];
  /** Empty for all. */
  node: string;
  name?: string;
}

const nodeName = /^([a-z0-9][a-z0-9.-]{0,252})?$/;

function described({ namespace, name }: { namespace?: string; name?: string }): string {
  return `${name ? ` named ${JSON.stringify(name.slice(0, 253))}` : ""}${namespace ? ` in namespace ${namespace}` : ""}`;
}

/** Throws a Refusal unless the API server would let the token's owner read the same objects. */
export async function authorize(client: KubeClient, token: string, wish: Wish): Promise<void> {
  const { verb, node, name } = wish;
  const { authenticated, user = {} } = await reviewToken(client, token);
  if (!authenticated) throw new Refusal(status.UNAUTHENTICATED, "the API server does not accept the token");
  if (!nodeName.test(node)) throw new Refusal(status.INVALID_ARGUMENT, "node is not a valid name for a node");
  const subject = { user: user.username, uid: user.uid, groups: user.groups, extra: user.extra };
  for (const { options } of wish.catalogs) {
    const { group, version, plural } = options.resource;
    const part = options.confine(node || undefined, name);
    const resourceAttributes = { verb, group, version, resource: plural, ...part };
    if (!(await isAllowed(client, { ...subject, resourceAttributes }))) {
      throw new Refusal(
        status.PERMISSION_DENIED,
        `${user.username} may not ${verb} ${plural}${group && `.${group}`}${described(part)}`,
      );
    }
  }
}

/** Logs why a call ends, and gives the status for its caller. */
export function failureOf(scope: Scope, err: unknown): { code: status; details: string } {
  if (err instanceof Refusal) {
    const level = err.code === status.NOT_FOUND ? "debug" : "warn";
    scope.log[level]({ refusal: err.message }, "status call refused");
    return { code: err.code, details: err.message };
  }
  if (scope.signal.aborted) return { code: status.UNAVAILABLE, details: "the hub is stopping" };
  scope.log.warn({ err }, "status call failed");
  return { code: status.UNAVAILABLE, details: "the hub could not check the caller's rights; its log says why" };
}
