import type * as wire from "./generated/status.ts";

export const statusServiceName = "nodeward.v1.StatusService";

type ItemField = Exclude<keyof wire.Change, "kind" | "name" | "gone">;

/** A kind K has the methods `ListKs` and `GetK`, and the field of `Change` that is named as it with a small letter. */
export type StatusItems = { [Field in ItemField as Capitalize<Field>]: NonNullable<wire.Change[Field]> };
export type StatusKind = keyof StatusItems;

export function listMethodOf(kind: StatusKind): string {
  return `List${kind.replace(/y$/, "ie")}s`;
}

/** What a watch that names no kinds gets. A further kind here would refuse callers who have no right to it. */
export const defaultKinds: readonly StatusKind[] = ["Agent", "Work", "Volume", "Eviction", "Maintenance"];

export type Change = wire.Change & { kind: StatusKind };

export interface WatchResponse {
  items: Change[];
  completeKinds: StatusKind[];
}

/** The answer of any `ListKs`. */
export interface Page<Item> {
  items: Item[];
  nextPageToken: string;
}

/** The fields that all kinds have which stand for an object on a node. */
export type ServedObject = Pick<wire.Work, "name" | "node" | "uid" | "createdAt" | "deleting" | "conditions">;
