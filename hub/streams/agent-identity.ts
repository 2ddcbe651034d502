import { status } from "@grpc/grpc-js";
import { tokenAudience } from "../../api/names.ts";
import type { KubeClient } from "../../kube/client.ts";
import { reviewToken } from "../../kube/reviews.ts";
import { Refusal } from "../refusal.ts";

export interface AgentIdentity {
  node: string;
  expiresAtMs: number;
}

/** Only for a token that the API server has just vouched for: the signature is not checked here. */
function expiryOf(token: string): number {
  const claims = JSON.parse(Buffer.from(token.split(".")[1] ?? "", "base64url").toString()) as { exp?: number };
  return (claims.exp ?? 0) * 1000;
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
  const node = user.extra?.["authentication.kubernetes.io/node-name"]?.[0];
  if (!node) throw new Refusal(status.PERMISSION_DENIED, "the token is bound to no pod or Node, so it proves no node");
  return { node, expiresAtMs: expiryOf(token) };
}
