import { truncate } from "../../../api/conditions.ts";
import { isDataKind } from "../../../api/holds-data.ts";
import { annotations } from "../../../api/names.ts";
import type { AnyObject } from "../../../api/object.ts";
import type { Address } from "./address.ts";
import { isAgentManager } from "./managed-fields.ts";
import { ManifestError } from "./manifest-error.ts";

/** The reasons for which the agent itself does not apply a manifest. */

export function terminating({ metadata }: AnyObject): ManifestError {
  const finalizers = metadata.finalizers?.length ? `; it waits for finalizer ${metadata.finalizers.join(", ")}` : "";
  return new ManifestError(`the object is being deleted, and is made again once it is gone${finalizers}`, {
    retry: "onChange",
  });
}

export function lostTo(record: string | undefined): ManifestError {
  const rival = record ? `the work of AppliedManifestWork ${record}` : "another work";
  const message = `conflict: ${rival} changed this object later, and its content stands until one of the two works changes`;
  return new ManifestError(message, { reason: "ApplyConflict", retry: "onChange" });
}

export function fighting(live: AnyObject | undefined, waitMs: number): ManifestError {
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

export function unchangeable(address: Address, refusal: ManifestError, isShared: boolean): ManifestError {
  const loss = isDataKind(address) ? "which destroys its data" : "which destroys what it owns, a claim's data included";
  const advice = isShared
    ? `it is replaced, ${loss}, only when every work that holds it has this same manifest`
    : `take the change back or, to have the object deleted and made again, ${loss}, annotate its manifest ${annotations.recreate}: "true"`;
  return new ManifestError(`${truncate(refusal.message, 400)}; ${advice}`, { retry: "rarely" });
}

export function vanishedUnseen(): ManifestError {
  const message =
    "the object went while the agent was not watching, and may have finished; change its manifest to run it again";
  return new ManifestError(message, { retry: "onChange" });
}
