import { truncate } from "../../../api/conditions.ts";
import { isDataKind } from "../../../api/holds-data.ts";
import { field, isJsonMap } from "../../../api/json.ts";
import { annotations } from "../../../api/names.ts";
import type { AnyObject } from "../../../api/object.ts";
import type { ReasonOf } from "../../../api/reasons/reasons.ts";
import { manifestConditions } from "../../../api/reasons/works.ts";
import { ApiError, hasCode, isFieldConflict, type StatusCause } from "../../../kube/api-error.ts";
import { messageOf } from "../../../kube/log.ts";
import type { Address } from "./address.ts";
import { isAgentManager } from "./managed-fields.ts";

/** When to try again, if neither the manifest nor the object changes first. A number is a delay in milliseconds. */
type Retry = "soon" | "rarely" | "onChange" | number;

type Reason = ReasonOf<typeof manifestConditions.applied>;

/** Why a manifest is not applied, in words that are safe to show. */
export class ManifestError extends Error {
  override readonly name = "ManifestError";
  readonly reason: Reason;
  readonly retry: Retry;

  constructor(
    message: string,
    { reason = "AppliedManifestFailed", retry = "soon" }: { reason?: Reason; retry?: Retry } = {},
  ) {
    super(message);
    this.reason = reason;
    this.retry = retry;
  }
}

function envValues(value: unknown): string[] {
  if (Array.isArray(value)) return value.flatMap(envValues);
  if (!isJsonMap(value)) return [];
  const own = Array.isArray(value.env) ? value.env.map((entry) => field(entry, "value")) : [];
  return [...own.filter((each) => typeof each === "string"), ...Object.values(value).flatMap(envValues)];
}

function secretValues(secret: AnyObject): string[] {
  const encoded = Object.values(secret.data ?? {}).map(String);
  return encoded.flatMap((value) => [value, Buffer.from(value, "base64").toString()]);
}

function redact(message: string, values: readonly string[]): string {
  // Replacing a shorter value would garble the message, and hide nothing.
  const spellings = values
    .filter((value) => value.length >= 4)
    .flatMap((value) => [value, JSON.stringify(value).slice(1, -1)]);
  return spellings
    .sort((a, b) => b.length - a.length)
    .reduce((text, value) => text.replaceAll(value, "[redacted]"), message);
}

/** Takes a Secret's data, or any other manifest's env values, out of what the API server said of it. */
export function withoutSecrets(text: string, manifest: AnyObject | undefined): string {
  return redact(text, manifest?.kind === "Secret" ? secretValues(manifest) : envValues(manifest));
}

/** The server prints whole structures and diffs, with the live object's values in them. */
function withoutPrintedValues({ field: path, message = "" }: StatusCause): string {
  const [firstLine = ""] = message.split("\n");
  return `${path}: ${firstLine.replace(/^Invalid value: (?:[\w.*&[\]]*[{[]|"[{[]).*: /, "Invalid value: ")}`;
}

function apiMessage(error: ApiError, manifest: AnyObject | undefined): string {
  const text =
    error.causes.length > 0 && hasCode(error, 409, 422)
      ? `${error.reason}: ${error.causes.map(withoutPrintedValues).join("; ")}`
      : error.message.replace(/, got .*/g, "").replace(/Invalid value: "(?:map\[|\{).*": /s, "Invalid value: ");
  return withoutSecrets(text, manifest);
}

/** Turns whatever an apply threw into an error that holds no Secret's data and no env value. */
export function explain(error: unknown, manifest?: AnyObject): ManifestError {
  if (error instanceof ManifestError) return error;
  if (!(error instanceof ApiError)) return new ManifestError(messageOf(error));
  // A manifest that does not fit its schema gets a 500 with no reason.
  const misfits = error.code === 500 && error.reason === "";
  const lasting = misfits || [400, 413, 422].includes(error.code) || isFieldConflict(error);
  return new ManifestError(apiMessage(error, manifest), { retry: lasting ? "rarely" : "soon" });
}

// The reasons for which the agent itself does not apply a manifest.

export function terminatingError({ metadata }: AnyObject): ManifestError {
  const finalizers = metadata.finalizers?.length ? `; it waits for finalizer ${metadata.finalizers.join(", ")}` : "";
  return new ManifestError(`the object is being deleted, and is made again once it is gone${finalizers}`, {
    retry: "onChange",
  });
}

export function rivalWorkError(record: string | undefined): ManifestError {
  const rival = record ? `the work of AppliedManifestWork ${record}` : "another work";
  const message = `conflict: ${rival} changed this object later, and its content stands until one of the two works changes`;
  return new ManifestError(message, { reason: "ApplyConflict", retry: "onChange" });
}

export function driftLoopError(live: AnyObject | undefined, waitMs: number): ManifestError {
  const newestFirst = live?.metadata.managedFields?.toSorted((a, b) => (b.time ?? "").localeCompare(a.time ?? ""));
  const manager = newestFirst?.find(
    (entry) => !isAgentManager(entry.manager) && entry.subresource !== "status",
  )?.manager;
  const deed = live
    ? `${manager ? `field manager ${manager}` : "something"} keeps changing`
    : "something keeps deleting";
  const message = `conflict: ${deed} this object, so repair is backing off; stop it, or leave its fields out of the manifest`;
  return new ManifestError(message, { reason: "ApplyConflict", retry: waitMs });
}

export function immutableError(address: Address, refusal: ManifestError, isShared: boolean): ManifestError {
  const loss = isDataKind(address) ? "which destroys its data" : "which destroys what it owns, a claim's data included";
  const advice = isShared
    ? `it is replaced, ${loss}, only when every work that holds it has this same manifest`
    : `take the change back or, to have the object deleted and made again, ${loss}, annotate its manifest ${annotations.recreate}: "true"`;
  return new ManifestError(`${truncate(refusal.message, 400)}; ${advice}`, { retry: "rarely" });
}

export function goneUnseenError(): ManifestError {
  const message =
    "the object went while the agent was not watching, and may have finished; change its manifest to run it again";
  return new ManifestError(message, { retry: "onChange" });
}
