import { fieldAt, isJsonMap, jsonEqual, mergePatch } from "../../../api/json.ts";
import { annotations } from "../../../api/names.ts";
import type { AnyObject } from "../../../api/object.ts";
import { type ApiError, hasCode, ignoring } from "../../../kube/api-error.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { type Address, resourceAt } from "./address.ts";
import { droppedFields, jsonPointer, type Shape } from "./fields.ts";
import { explain, isFieldConflict, ManifestError } from "./manifest-error.ts";
import { isMarkLabel, isRecordReference, type Marks, marksOf } from "./marks.ts";
import type { Target } from "./targets.ts";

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
  dryRun?: boolean;
}

export async function writeContent(client: KubeClient, target: Target, write: ContentWrite): Promise<AnyObject> {
  const { body, marks, live, dryRun } = write;
  const send = (force: boolean): Promise<AnyObject> =>
    client.apply(resourceAt(target), marked(body, marks, live), { fieldManager: target.fieldManager, force, dryRun });
  try {
    return await send(target.force);
  } catch (error) {
    if (live && conflictsOnlyOverMarks(error)) return send(true);
    const cleared =
      live && target.force && !dryRun && hasCode(error, 422) && (await clearForbidden(client, target, live, error));
    if (!cleared) throw error;
    return client.apply(resourceAt(target), marked(body, marks, cleared), {
      fieldManager: target.fieldManager,
      force: true,
    });
  }
}

function conflictsOnlyOverMarks(error: unknown): boolean {
  return (
    isFieldConflict(error) &&
    error.causes.every(({ field = "" }) => isMarkLabel(field.replace(".metadata.labels.", "")))
  );
}

/**
 * A default can forbid the change that would end it, as `rollingUpdate` forbids the strategy `Recreate`. Where the
 * server names such a field, this removes it together with the change beside it.
 */
async function clearForbidden(
  client: KubeClient,
  target: Target,
  live: AnyObject,
  error: ApiError,
): Promise<AnyObject | undefined> {
  const [cause = {}, ...more] = error.causes;
  const path = cause.field?.split(".") ?? [];
  if (more.length > 0 || cause.reason !== "FieldValueForbidden" || path.length < 3) return undefined;
  const parentPath = path.slice(0, -1);
  const parent = fieldAt(target.manifest, ...parentPath);
  if (!isJsonMap(parent) || fieldAt(target.manifest, ...path) !== undefined) return undefined;
  const patch = parentPath.reduceRight((inner: object, key) => ({ [key]: inner }), {
    ...parent,
    [String(path.at(-1))]: null,
  });
  return ignoring([422], client.patchSeen(resourceAt(target), live, patch));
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

/** The part of a manifest that is kept in step. Finalizers are not: their controllers remove them. */
export function namedContent({ manifest }: { manifest: AnyObject }): Record<string, unknown> {
  const { apiVersion: _version, kind: _kind, metadata, ...content } = manifest;
  return { metadata: { labels: metadata.labels ?? {}, annotations: metadata.annotations ?? {} }, ...content };
}

/** Deletes an object that refused a change, if its manifest allows that and a new one would be accepted. */
export async function deleteToReplace(
  client: KubeClient,
  target: Target,
  { live, refusal, shared }: { live: AnyObject; refusal: ApiError; shared: boolean },
): Promise<void> {
  const { message } = explain(refusal, target.manifest);
  // Validation and admission come before the look-up that finds the name taken.
  const trial = await client
    .create(resourceAt(target), target.manifest, { dryRun: true })
    .catch((error: unknown) => error);
  if (!hasCode(trial, 409)) throw refusal;
  if (target.manifest.metadata.annotations?.[annotations.recreate] !== "true") {
    const hint = `to have the object deleted and made again, annotate its manifest ${annotations.recreate}: "true"`;
    throw new ManifestError(`${message}; ${hint}`, { retry: "rarely" });
  }
  if (shared)
    throw new ManifestError(`${message}; it is not replaced while another work holds it`, { retry: "rarely" });
  await client.delete(resourceAt(target), live.metadata);
}
