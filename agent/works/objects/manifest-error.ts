import { field, isJsonMap } from "../../../api/json.ts";
import type { AnyObject } from "../../../api/object.ts";
import { ApiError, hasCode, type StatusCause } from "../../../kube/api-error.ts";
import { messageOf } from "../../../kube/log.ts";

/** When to try again, if neither the manifest nor the object changes first. A number is a delay in milliseconds. */
export type Retry = "soon" | "rarely" | "onChange" | number;

/** Why a manifest is not applied, in words that are safe to show. */
export class ManifestError extends Error {
  override readonly name = "ManifestError";
  readonly reason: string;
  readonly retry: Retry;

  constructor(
    message: string,
    { reason = "AppliedManifestFailed", retry = "soon" }: { reason?: string; retry?: Retry } = {},
  ) {
    super(message);
    this.reason = reason;
    this.retry = retry;
  }
}

export function isFieldConflict(error: unknown): error is ApiError {
  return hasCode(error, 409) && error.causes.some(({ reason }) => reason === "FieldManagerConflict");
}

/** The object changed since it was read. */
export function isStale(error: unknown): boolean {
  return hasCode(error, 409) && !isFieldConflict(error);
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
