// The stream between the hub and an agent carries items of several kinds: a Desired goes down, and an Observed comes
// back. This file says which kinds there are, and what each carries. To add one, declare it here, serve it in the hub
// (`Delivery`, or `Fleet.serve` and `Fleet.reports`) and handle it in the agent (`HubLink.mirror` and `reporter`).
// A spec or status of a new shape is a message in a .proto file, and a field of `Desired` or `Observed` in agent.proto.

import type * as wire from "./generated/agent.ts";

export const protocolVersion = 1;

/** How far apart the agents' turns are: about what it takes a hub to greet one. */
export const turnSpacingMs = 3;

export const workKind = "ManifestWork" as const;
/** Named as a record whose eviction clock runs. The hub permits the eviction with an item whose intent is Delete. */
export const evictionKind = "Eviction" as const;
/** One report, named as the kind, while the agent cannot follow the API server. */
export const apiAccessKind = "ApiAccess" as const;
export const groupKind = "LVMVolumeGroup" as const;
export const volumeKind = "LVMLogicalVolume" as const;
export const snapshotKind = "LVMLogicalVolumeSnapshot" as const;
export const deviceKind = "BlockDevice" as const;
/** Named as a BlockDevice. Its revision is the value of that object's wipe annotation. */
export const diskWipeKind = "DiskWipe" as const;
/** Every group that is tagged as managed, by UUID, whether or not it has an object. */
export const taggedGroupKind = "TaggedVolumeGroup" as const;
/** Every group that the node may use, by UUID, with the volumes in it that are not ours. */
export const foreignGroupKind = "ForeignGroup" as const;
export const orphanKind = "OrphanVolume" as const;
/** One report, named as the node, whose conditions go on the NodeAgent. */
export const storageHealthKind = "StorageHealth" as const;
/** One report, named `filesystemsName`, of at most `maxFilesystems`. */
export const filesystemsKind = "Filesystems" as const;
/** One item, named as the node. The answer Deleted acknowledges the retirement. */
export const retirementKind = "Retirement" as const;
/**
 * The hub's question whether an agent still runs, and how its groups are now. Each question is an item with a new name.
 * The agent reports an item of that name once it has reported its groups from a read that began later.
 */
export const rescanKind = "Rescan" as const;
/** backup.proto says how these two run. */
export const backupKind = "Backup" as const;
export const restoreKind = "Restore" as const;
/** The two ends of a move, both named as its target volume. move.proto says how they are used. */
export const moveSenderKind = "MoveSender" as const;
export const moveReceiverKind = "MoveReceiver" as const;
/** One item and one report, named as the node: the files that ask for a reboot, and the order for one. */
export const rebootKind = "Reboot" as const;
/** rekey.proto says how it runs. */
export const rekeyKind = "Rekey" as const;
/** Named as a PersistentVolume: its claim, and the limits on its I/O. */
export const claimIoKind = "ClaimIO" as const;

export const filesystemsName = "mounted";
export const maxFilesystems = 64;

interface Declaration {
  /** The field of the message `Desired` that holds the kind's spec. */
  spec?: Exclude<keyof wire.Desired, keyof DesiredHead | "gone" | "digest">;
  /** The field of the message `Observed` that holds its status. */
  status?: Exclude<keyof wire.Observed, keyof ObservedHead | "gone">;
  /** Every report has a status, and the hub refuses one that has not. */
  statusRequired?: true;
}

const kinds = {
  [workKind]: { spec: "work", status: "work" },
  [evictionKind]: { status: "eviction", statusRequired: true },
  [apiAccessKind]: {},
  [groupKind]: { spec: "group", status: "group" },
  [volumeKind]: { spec: "volume", status: "volume" },
  [snapshotKind]: { spec: "volume", status: "volume" },
  [deviceKind]: { status: "device", statusRequired: true },
  [diskWipeKind]: {},
  [taggedGroupKind]: { status: "group", statusRequired: true },
  [foreignGroupKind]: { status: "foreignGroup", statusRequired: true },
  [orphanKind]: { status: "orphan", statusRequired: true },
  [storageHealthKind]: {},
  [filesystemsKind]: { status: "filesystems", statusRequired: true },
  [retirementKind]: { spec: "retirement" },
  [rescanKind]: {},
  [rebootKind]: { spec: "reboot", status: "reboot", statusRequired: true },
  [rekeyKind]: { spec: "rekey", status: "rekey", statusRequired: true },
  [claimIoKind]: { spec: "claimIo" },
  [backupKind]: { spec: "backup", status: "backup" },
  [restoreKind]: { spec: "restore", status: "restore" },
  [moveSenderKind]: { spec: "move", status: "move" },
  [moveReceiverKind]: { spec: "move", status: "move" },
} as const satisfies Record<string, Declaration>;

type Kinds = typeof kinds;
export type Kind = keyof Kinds;

type Carried<Declared, Part extends string, Message> =
  Declared extends Record<Part, infer Field extends keyof Message> ? NonNullable<Message[Field]> : never;
type Specs = { [K in Kind]: Carried<Kinds[K], "spec", wire.Desired> };
type Statuses = { [K in Kind]: Carried<Kinds[K], "status", wire.Observed> };
type RequiredStatus = { [K in Kind]: Kinds[K] extends { statusRequired: true } ? { status: Statuses[K] } : unknown };
type WithStatus<K extends Kind> = { status?: Statuses[K] } & RequiredStatus[K];
type DesiredHead = Pick<wire.Desired, "kind" | "name" | "uid" | "revision" | "intent" | "labels" | "annotations">;
type ObservedHead = Pick<wire.Observed, "kind" | "name" | "uid" | "revision" | "state" | "conditions">;

export type SpecOf<K extends Kind> = Specs[K];

/** What the hub wants of one item. One that is held may come without its spec. */
export type Desired<K extends Kind = Kind> = DesiredHead & { kind: K; spec?: SpecOf<K> };

/** What the agent saw of one item. */
export type Observed<K extends Kind = Kind> = ObservedHead & { kind: K } & WithStatus<K>;

/** What an agent's feature says of an item. By default its state is Pending, and it has no conditions. */
export type Report<K extends Kind = Kind> = Partial<Omit<ObservedHead, "kind" | "name">> & WithStatus<K>;

export interface ItemName {
  kind: string;
  name: string;
  gone?: boolean;
}

export interface Batch<Item> {
  items: Item[];
  completeKinds: string[];
  unchangedKinds?: string[];
}

const declarations: ReadonlyMap<string, Declaration> = new Map(Object.entries(kinds));

export function lacksStatus({ kind, status }: Observed): boolean {
  return status === undefined && declarations.get(kind)?.statusRequired === true;
}

/** Puts an item's spec or status in the field that its kind has on the wire. */
export function toWire<Item extends ItemName>(item: Item, part: "spec" | "status"): ItemName {
  const field = declarations.get(item.kind)?.[part];
  const { [part]: carried, ...head } = item as Record<string, unknown> & ItemName;
  return (field && carried ? { ...head, [field]: carried } : head) as unknown as ItemName;
}

export function desiredFrom(message: wire.Desired): Desired {
  const { kind, name, uid, revision, labels, annotations } = message;
  const field = declarations.get(kind)?.spec;
  // An intent that a newer hub has added is decoded as its number.
  const intent = typeof message.intent === "string" ? message.intent : "Hold";
  const spec = field && message[field];
  return { kind, name, uid, revision, intent, labels, annotations, ...(spec && { spec }) } as Desired;
}

export function observedFrom(message: wire.Observed): Observed {
  const { kind, name, uid, revision, state, conditions } = message;
  const field = declarations.get(kind)?.status;
  const status = field && message[field];
  return { kind, name, uid, revision, state, conditions, ...(status && { status }) } as Observed;
}
