import { status } from "@grpc/grpc-js";
import { VolumeError } from "../node-volumes.ts";

type Code = keyof typeof status;

/** A refusal, with the code that the CSI specification gives it. */
export class CsiError extends Error {
  override readonly name = "CsiError";
  readonly reason: Code;

  constructor(reason: Code, message: string) {
    super(message);
    this.reason = reason;
  }
}

const codeByVolumeReason: Partial<Record<VolumeError["reason"], CsiError["reason"]>> = {
  NotFound: "NOT_FOUND",
  Unknown: "UNAVAILABLE",
};

export function codeOf(error: unknown): status {
  if (error instanceof CsiError) return status[error.reason];
  return error instanceof VolumeError
    ? status[codeByVolumeReason[error.reason] ?? "FAILED_PRECONDITION"]
    : status.INTERNAL;
}

export function required<T>(value: T | null, field: string): T {
  if (!value) throw new CsiError("INVALID_ARGUMENT", `${field} is required`);
  return value;
}
