import { field, isJsonMap } from "../../../api/json.ts";
import type { AnyObject } from "../../../api/object.ts";
import type { StatusCause } from "../../../kube/api-error.ts";
import type { Path } from "../rules/json-path.ts";
import { byName, droppedFields, namedContent, type Shape } from "./fields.ts";
import { put, translate, valueAt, without } from "./paths.ts";

function merged(live: unknown, wanted: unknown): unknown {
  if (wanted === undefined) return live;
  if (isJsonMap(live) && isJsonMap(wanted)) {
    const keys = new Set([...Object.keys(live), ...Object.keys(wanted)]);
    return Object.fromEntries([...keys].map((key) => [key, merged(field(live, key), field(wanted, key))]));
  }
  const [present, named] = [byName(live), byName(wanted)];
  if (!present || !named) return wanted;
  const theirs = [...present].filter(([name]) => !named.has(name)).map(([, { entry }]) => entry);
  return [...[...named].map(([name, { entry }]) => merged(present.get(name)?.entry, entry)), ...theirs];
}

/** The structure around a field that the server forbids. It writes the field like `spec.containers[0].probe.exec`. */
function forbiddenPlaces(causes: readonly StatusCause[]): Path[] {
  return causes
    .filter(({ reason }) => reason === "FieldValueForbidden")
    .map(({ field: path = "" }) => path.split(/[.[\]]+/).map((step) => (/^\d+$/.test(step) ? Number(step) : step)))
    .filter((path) => path.length >= 3)
    .map((path) => path.slice(0, -1));
}

/**
 * The live object as Update wants it, worked out here for the changes that an apply cannot make. An apply leaves what
 * another manager or a default has set, so it adds a second handler to a probe, or a second port of the same name, and
 * keeps the `rollingUpdate` that forbids `Recreate`. It also refuses a list that repeats a key, which is legal for env.
 */
export function overlay(live: AnyObject, body: AnyObject, named: Shape, causes: readonly StatusCause[]): AnyObject {
  const kept = without(live, droppedFields(live, named, namedContent({ manifest: body }), true));
  const result = merged(kept, structuredClone(body)) as AnyObject;
  for (const place of forbiddenPlaces(causes)) {
    const own = valueAt(body, translate(place, live, body));
    if (own !== undefined) put(result, translate(place, live, result), own);
  }
  return result;
}
