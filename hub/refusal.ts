import { type Metadata, status } from "@grpc/grpc-js";

/** A call that the hub turns down. The message goes to the caller and to the log. */
export class Refusal extends Error {
  override readonly name = "Refusal";
  readonly code: status;

  constructor(code: status, message: string) {
    super(message);
    this.code = code;
  }
}

export function bearerToken(metadata: Metadata): string {
  const token = /^Bearer (\S+)$/i.exec(String(metadata.get("authorization")[0] ?? ""))?.[1];
  if (token === undefined) throw new Refusal(status.UNAUTHENTICATED, "no token: send `authorization: Bearer TOKEN`");
  return token;
}
