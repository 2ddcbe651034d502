import type { V1ResourceAttributes, V1SubjectAccessReviewSpec, V1TokenReviewStatus } from "@kubernetes/client-node";
import type { KubeClient } from "./client.ts";

/** Asks the API server whose token this is. With no audiences, it must be a token for the API server itself. */
export async function reviewToken(
  client: KubeClient,
  token: string,
  audiences?: string[],
): Promise<V1TokenReviewStatus> {
  const review = await client.request<{ status?: V1TokenReviewStatus }>({
    method: "POST",
    path: "/apis/authentication.k8s.io/v1/tokenreviews",
    body: { apiVersion: "authentication.k8s.io/v1", kind: "TokenReview", spec: { token, audiences } },
  });
  return review.status ?? {};
}

async function reviewAccess(client: KubeClient, plural: string, spec: object): Promise<boolean> {
  const path = `/apis/authorization.k8s.io/v1/${plural}`;
  const review = await client.request<{ status?: { allowed?: boolean } }>({ method: "POST", path, body: { spec } });
  return review.status?.allowed === true;
}

export function isAllowed(client: KubeClient, spec: V1SubjectAccessReviewSpec): Promise<boolean> {
  return reviewAccess(client, "subjectaccessreviews", spec);
}

/** As `kubectl auth can-i`. */
export function canI(client: KubeClient, resourceAttributes: V1ResourceAttributes): Promise<boolean> {
  return reviewAccess(client, "selfsubjectaccessreviews", { resourceAttributes });
}

/** What a service account's token says of itself, with no check of its signature. Any other text says nothing. */
export function claimsOf(token: string): { exp?: number; "kubernetes.io"?: { namespace?: string } } {
  const [, payload = ""] = token.split(".");
  try {
    return JSON.parse(Buffer.from(payload, "base64url").toString()) ?? {};
  } catch {
    return {};
  }
}
