import { field, isJsonMap, type JsonMap } from "../../../api/json.ts";
import type { ManagedFieldsEntry } from "../../../api/object.ts";
import type { StatusCause } from "../../../kube/api-error.ts";

/**
 * The API server keeps a manager's applies and its other writes apart, as if two managers had made them. So a field
 * that the agent once had to create or patch conflicts with its own next apply, and outlives one that leaves it out.
 */

export function isAgentManager(manager: string = ""): boolean {
  return manager.startsWith("work-agent");
}

/** A write of the agent's that was no apply, and set more than marks. */
export function isPlainWrite({ manager, operation, subresource, fieldsV1 = {} }: ManagedFieldsEntry): boolean {
  const hasContent = Object.keys(fieldsV1).some((key) => key !== "f:metadata");
  return isAgentManager(manager) && operation === "Update" && !subresource && hasContent;
}

function united(left: JsonMap, right: unknown): JsonMap {
  const own = Object.entries(left).map(([key, part]) => [key, united(part as JsonMap, field(right, key))]);
  return { ...(isJsonMap(right) && right), ...Object.fromEntries(own) };
}

/** The entries with the manager's plain writes counted as applied. Undefined if that changes nothing. */
export function withPlainWritesApplied(
  entries: readonly ManagedFieldsEntry[],
  manager: string,
  apiVersion: string | undefined,
): ManagedFieldsEntry[] | undefined {
  const own = entries.filter((entry) => entry.manager === manager && !entry.subresource);
  const applied = own.find(({ operation }) => operation === "Apply");
  // The fields of two versions cannot be compared.
  const plain = own.find((entry) => isPlainWrite(entry) && entry.apiVersion === (applied?.apiVersion ?? apiVersion));
  if (!plain) return undefined;
  const merged = { ...plain, operation: "Apply", fieldsV1: united(plain.fieldsV1 ?? {}, applied?.fieldsV1) };
  return [...entries.filter((entry) => entry !== plain && entry !== applied), merged];
}

/** A conflict has no field for the other manager. Its name is the first that the message quotes. */
export function rivalManager({ message = "" }: StatusCause): string | undefined {
  return /"([^"]*)"/.exec(message)?.[1];
}
