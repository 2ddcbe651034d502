import { truncate } from "../../api/conditions.ts";
import { field, isJsonMap, type JsonMap, jsonEqual, stringifyJson } from "../../api/json.ts";
import { groupKindOf, identityOf } from "../../hub/rollouts/template.ts";

/** A field that is added has no `from`, and one that is removed no `to`. Both are JSON. */
export interface FieldChange {
  path: string;
  from?: string;
  to?: string;
}

export interface ObjectChange {
  object: string;
  change: "Added" | "Changed" | "Removed";
  fields: FieldChange[];
}

export function fieldChanges(from: unknown, to: unknown, path: string): FieldChange[] {
  if (jsonEqual(from, to)) return [];
  const areMaps = [from, to].every((each) => each === undefined || isJsonMap(each));
  const keys = areMaps ? Object.keys(Object.assign({}, from, to)).sort() : [];
  if (keys.length > 0) {
    return keys.flatMap((key) => fieldChanges(field(from, key), field(to, key), path ? `${path}.${key}` : key));
  }
  if (Array.isArray(from) && Array.isArray(to) && from.length === to.length) {
    return from.flatMap((item, at) => fieldChanges(item, to[at], `${path}[${at}]`));
  }
  const [before, after] = [from, to].map((value) => (value === undefined ? undefined : stringifyJson(value)));
  return [{ path, from: before, to: after }];
}

/** Plans end up in reviews and logs, so of a Secret only the names of the fields are shown. */
function changesIn(from: JsonMap, to: JsonMap): FieldChange[] {
  const changes = fieldChanges(from, to, "");
  if (groupKindOf(to) !== "Secret") return changes;
  return changes.map((each) => ({ path: each.path, from: each.from && "(hidden)", to: each.to && "(hidden)" }));
}

export function objectChanges(from: readonly JsonMap[], to: readonly JsonMap[]): ObjectChange[] {
  const byIdentity = (manifests: readonly JsonMap[]): Map<string, JsonMap> =>
    new Map(manifests.map((each) => [identityOf(each), each]));
  const [before, after] = [byIdentity(from), byIdentity(to)];
  return [...new Set([...after.keys(), ...before.keys()])].flatMap((object): ObjectChange[] => {
    const [old, wanted] = [before.get(object), after.get(object)];
    if (!old || !wanted) return [{ object, change: old ? "Removed" : "Added", fields: [] }];
    const fields = changesIn(old, wanted);
    return fields.length > 0 ? [{ object, change: "Changed", fields }] : [];
  });
}

export function fieldLine({ path, from = "(none)", to = "(none)" }: FieldChange): string {
  return `${path}: ${truncate(from, 200)} -> ${truncate(to, 200)}`;
}

const signs = { Added: "+", Changed: "~", Removed: "-" };

export function objectLines({ object, change, fields }: ObjectChange): string[] {
  return [`${signs[change]} ${object}`, ...fields.map((each) => `    ${fieldLine(each)}`)];
}
