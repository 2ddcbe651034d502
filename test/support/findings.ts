import { openCondition } from "../../api/reasons/reasons.ts";

/** A condition of any type and reason. */
export function finding(type: string, status, reason: string, message: string) {
  return openCondition<string>(type).make(status, reason, message);
}
