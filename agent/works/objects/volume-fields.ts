import { fieldAt, integerOf, isJsonMap, type JsonMap } from "../../../api/json.ts";
import type { AnyObject } from "../../../api/object.ts";
import { bytesOrZero, percentOf } from "../../../api/quantity.ts";
import { lvmLogicalVolumes } from "../../../api/resources.ts";
import { groupKindOf, textAt } from "../rules/object-status.ts";
import { put } from "./fields.ts";

/** A volume's object moves on from its manifest: it is bound, and it grows. Neither is drift, and neither can be undone. */

interface VolumeKind {
  size: string[];
  /** Whether a new manifest may still ask for less than the object does, as the volume does not have that yet. */
  mayLower(live: AnyObject, wanted: string): boolean;
  /** Fields of the spec that are set once, often by the cluster. They keep their values where a manifest gives none. */
  filledIn: string[];
}

const isBound = (live: AnyObject): boolean => textAt(live, "status", "phase") === "Bound";

function sizeAt(object: AnyObject, ...path: string[]): string {
  const size = fieldAt(object, ...path);
  return String(integerOf(size) ?? textAt(size));
}

const volumeKinds = new Map<string, VolumeKind>([
  [
    "PersistentVolumeClaim",
    {
      size: ["spec", "resources", "requests", "storage"],
      // This is how Kubernetes takes back a growth that has failed.
      mayLower: (live, wanted) =>
        !isBound(live) || bytesOrZero(wanted) > bytesOrZero(sizeAt(live, "status", "capacity", "storage")),
      filledIn: [
        "volumeName",
        "storageClassName",
        "volumeAttributesClassName",
        "volumeMode",
        "dataSource",
        "dataSourceRef",
        "selector",
      ],
    },
  ],
  [
    "PersistentVolume",
    {
      size: ["spec", "capacity", "storage"],
      mayLower: (live) => !isBound(live),
      filledIn: ["claimRef", "nodeAffinity", "volumeAttributesClassName", "volumeMode"],
    },
  ],
  [
    `${lvmLogicalVolumes.kind}.${lvmLogicalVolumes.group}`,
    {
      size: ["spec", "size"],
      mayLower(live, wanted) {
        const actual = bytesOrZero(sizeAt(live, "status", "actualSize"));
        const isGrowing = bytesOrZero(sizeAt(live, "spec", "size")) > actual;
        return isGrowing || percentOf(wanted) !== undefined || bytesOrZero(wanted) >= actual;
      },
      filledIn: [],
    },
  ],
]);

/** As Go clients and templates write a field that is not set. An empty class is a choice: that of none. */
function isBlank(spec: JsonMap, name: string): boolean {
  const value = spec[name] ?? undefined;
  if (isJsonMap(value)) return Object.values(value).every((part) => !part);
  return value === undefined || (value === "" && name !== "storageClassName");
}

/** A percentage and a quantity cannot be compared here, so either may be the smaller. What is no size is not. */
function mayBeSmaller(wanted: string, present: string): boolean {
  const [wantedPercent, presentPercent] = [percentOf(wanted), percentOf(present)];
  if (wantedPercent !== undefined) return presentPercent === undefined || wantedPercent < presentPercent;
  const bytes = bytesOrZero(wanted);
  return bytes > 0n && (presentPercent !== undefined || bytes < bytesOrZero(present));
}

/** Given the UID of an earlier claim, a PersistentVolume would be released, and then reclaimed. */
function keepBinding({ claimRef }: JsonMap, live: AnyObject): void {
  const uid = textAt(live, "spec", "claimRef", "uid");
  if (!isJsonMap(claimRef) || !("uid" in claimRef) || uid === "") return;
  Object.assign(claimRef, { uid, resourceVersion: fieldAt(live, "spec", "claimRef", "resourceVersion") });
}

/** The size's path, as the API server names it in a conflict. */
export function sizeFieldOf(manifest: AnyObject): string | undefined {
  const path = volumeKinds.get(groupKindOf(manifest))?.size;
  return path && `.${path.join(".")}`;
}

/**
 * The manifest as it is to be sent to a live claim, PersistentVolume or LVMLogicalVolume, with a note if the object
 * keeps another size. `isNew` says that the object has not had this manifest yet.
 */
export function withVolumeFields(
  manifest: AnyObject,
  live: AnyObject,
  isNew: boolean,
): { body: AnyObject; note?: string } {
  const kind = volumeKinds.get(groupKindOf(manifest));
  if (!kind || !isJsonMap(manifest.spec)) return { body: manifest };
  const spec = structuredClone(manifest.spec);
  const body = { ...manifest, spec };
  keepBinding(spec, live);
  for (const name of kind.filledIn.filter((each) => isBlank(spec, each))) spec[name] = fieldAt(live, "spec", name);
  const [wanted, present] = [sizeAt(body, ...kind.size), sizeAt(live, ...kind.size)];
  if (!mayBeSmaller(wanted, present) || (isNew && kind.mayLower(live, wanted))) return { body };
  put(body, kind.size, fieldAt(live, ...kind.size));
  return { body, note: `its size stays ${present} and not ${wanted}, as a volume never shrinks` };
}
