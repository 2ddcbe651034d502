import { ApiError } from "./api-error.ts";
import { messageOf } from "./log.ts";

/** Why a cache has stopped following the API server. */
export interface Outage {
  reason: "Unauthorized" | "Forbidden" | "Unreachable";
  message: string;
}

/** For the failure of a list or a watch, whose answer holds no object's content. */
export function outageOf(error: unknown): Outage {
  if (!(error instanceof ApiError)) {
    return { reason: "Unreachable", message: `the API server cannot be reached: ${messageOf(error)}` };
  }
  const reason = ({ 401: "Unauthorized", 403: "Forbidden" } as const)[error.code] ?? "Unreachable";
  return { reason, message: `the API server answers ${error.code}: ${error.message}` };
}
