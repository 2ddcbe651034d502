import { field, isJsonMap, jsonEqual, mergePatch } from "../../../api/json.ts";
import type { AnyObject } from "../../../api/object.ts";
import { type ApiError, hasCode, ignoring, isFieldConflict, type StatusCause } from "../../../kube/api-error.ts";
import type { KubeClient } from "../../../kube/client.ts";
import type { Path } from "../rules/json-path.ts";
import { type Address, resourceAt } from "./address.ts";
import {
  byName,
  droppedFields,
  jsonPointer,
  namedContent,
  put,
  type Shape,
  translate,
  valueAt,
  without,
} from "./fields.ts";
import { isAgentManager, isPlainWrite, rivalManager, withPlainWritesApplied } from "./managed-fields.ts";
import { isMarkLabel, isRecordReference, type Marks, marksOf } from "./marks.ts";
import type { Target } from "./targets.ts";
import { sizeFieldOf } from "./volume-fields.ts";

/** The requests that change a work's objects. Each fails with 409 unless the object is as it was last read. */

/** No object has this version, so an apply that carries it can create an object and never change one. */
const absentVersion = "1";

export async function writeMarks(
  client: KubeClient,
  address: Address,
  live: AnyObject,
  marks: Marks,
): Promise<AnyObject> {
  if (jsonEqual(marksOf(live), marks)) return live;
  return client.patchSeen(resourceAt(address), live, { metadata: mergePatch(marksOf(live), marks) as object });
}

/** Works share a field manager, so an apply that left out another record's marks would remove them. */
function marked(body: AnyObject, marks: Marks, live: AnyObject | undefined): AnyObject {
  const ownerReferences = [
    ...(body.metadata.ownerReferences ?? []),
    ...marks.ownerReferences.filter(isRecordReference),
  ];
  const labels = Object.fromEntries(Object.entries(marks.labels).filter(([key]) => isMarkLabel(key)));
  const metadata = {
    ...body.metadata,
    labels: { ...body.metadata.labels, ...labels },
    ownerReferences: ownerReferences.length > 0 ? ownerReferences : undefined,
    // With the UID, an object that was deleted meanwhile is not made again under the old one's marks.
    uid: live?.metadata.uid,
    resourceVersion: live?.metadata.resourceVersion ?? absentVersion,
  };
  return { ...body, metadata };
}

export interface ContentWrite {
  body: AnyObject;
  marks: Marks;
  /** Undefined creates the object. */
  live: AnyObject | undefined;
  /** Every field that the manifest names or has named. */
  named: Shape;
  dryRun?: boolean;
  /** No other work holds the object, so whatever an agent has written on it is this work's to change. */
  isSoleHolder?: boolean;
  onWarning?: (text: string) => void;
}

export async function writeContent(client: KubeClient, target: Target, write: ContentWrite): Promise<AnyObject> {
  const { body, marks, live, dryRun, onWarning } = write;
  const options = { fieldManager: target.fieldManager, dryRun, onWarning };
  const send = (force: boolean): Promise<AnyObject> =>
    client.apply(resourceAt(target), marked(body, marks, live), { ...options, force });
  try {
    return await send(target.force);
  } catch (error) {
    if (live && mayOverrule(error, target, write)) return send(true);
    if (!target.force || !hasCode(error, ...(live ? [422, 500] : [500]))) throw error;
    // The apply's refusal is the clearer one, and echoes less of the manifest.
    const written = await ignoring([400, 422], writePlainly(client, target, write, error));
    if (!written) throw error;
    return written;
  }
}

/** For what the server accepts, but not as an apply: see `overlay`. */
function writePlainly(client: KubeClient, target: Target, write: ContentWrite, refusal: ApiError): Promise<AnyObject> {
  const { body, marks, live, named, dryRun, onWarning } = write;
  const options = { fieldManager: target.fieldManager, dryRun, onWarning, strict: true };
  const { metadata, ...content } = marked(body, marks, live);
  if (!live)
    return client.create(
      resourceAt(target),
      { ...content, metadata: { ...metadata, resourceVersion: undefined } },
      options,
    );
  const wanted = overlay(
    live,
    { ...content, metadata: { ...metadata, ownerReferences: undefined } },
    named,
    refusal.causes,
  );
  return client.patchSeen(resourceAt(target), live, mergePatch(live, wanted) as object, options);
}

/** Whether an apply conflicts only over marks, the agent's own writes, or a volume that someone grew by less. */
function mayOverrule(error: unknown, { fieldManager, manifest }: Target, { isSoleHolder }: ContentWrite): boolean {
  const isOwn = (manager?: string): boolean =>
    manager === fieldManager || (isSoleHolder === true && isAgentManager(manager));
  const isFree = (path = ""): boolean =>
    isMarkLabel(path.replace(".metadata.labels.", "")) || path === sizeFieldOf(manifest);
  return isFieldConflict(error) && error.causes.every((cause) => isFree(cause.field) || isOwn(rivalManager(cause)));
}

/** Lets the next apply remove what the agent once set without an apply. It changes no content. */
export async function countPlainWritesAsApplied(
  client: KubeClient,
  target: Target,
  live: AnyObject,
): Promise<AnyObject> {
  if (!live.metadata.managedFields?.some(isPlainWrite)) return live;
  // The cache has only some of the entries.
  const entries = (await client.get(resourceAt(target), target))?.metadata.managedFields ?? [];
  const managedFields = withPlainWritesApplied(entries, target.fieldManager, target.manifest.apiVersion);
  return managedFields ? client.patchSeen(resourceAt(target), live, { metadata: { managedFields } }) : live;
}

/** An apply removes a dropped field only if nobody else has written it. This removes the rest. */
export async function removeDropped(
  client: KubeClient,
  target: Target,
  live: AnyObject,
  named: Shape,
): Promise<AnyObject> {
  const remove = async (whole: boolean): Promise<AnyObject> => {
    const pointers = droppedFields(live, named, namedContent(target), whole).map(jsonPointer);
    if (pointers.length === 0) return live;
    const guard = { op: "replace", path: "/metadata/resourceVersion", value: live.metadata.resourceVersion };
    return client.patch(resourceAt(target), target, [guard, ...pointers.map((path) => ({ op: "remove", path }))]);
  };
  // What is left of a dropped map, such as a probe's defaults, may not be valid by itself.
  return (await ignoring([422], remove(false))) ?? remove(true);
}

/** Whether the server would create the object, were its name free. Validation comes before the look-up of the name. */
export async function couldBeCreated(client: KubeClient, target: Target): Promise<boolean> {
  const trial = client.create(resourceAt(target), target.manifest, { dryRun: true, strict: true });
  return hasCode(await trial.catch((error: unknown) => error), 409);
}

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
function overlay(live: AnyObject, body: AnyObject, named: Shape, causes: readonly StatusCause[]): AnyObject {
  const kept = without(live, droppedFields(live, named, namedContent({ manifest: body }), true));
  const result = merged(kept, structuredClone(body)) as AnyObject;
  for (const place of forbiddenPlaces(causes)) {
    const own = valueAt(body, translate(place, live, body));
    if (own !== undefined) put(result, translate(place, live, result), own);
  }
  return result;
}
