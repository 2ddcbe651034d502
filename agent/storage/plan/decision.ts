import { isLuks } from "../../../api/encryption.ts";
import { annotations } from "../../../api/names.ts";
import type { ReasonOf } from "../../../api/reasons/reasons.ts";
import type { groupConditions, volumeConditions } from "../../../api/reasons/storage.ts";
import { storageAnnotations } from "../../../api/storage-names.ts";
import { someOf } from "../../../api/wording.ts";
import type { Desired, groupKind, Report, snapshotKind, volumeKind } from "../../../proto/stream.ts";
import type { DeviceFile } from "../devices/files.ts";
import type { CopyJob } from "../jobs/copy.ts";
import type { JobProgress } from "../jobs/jobs.ts";
import type { WipeJob } from "../jobs/wipe.ts";
import type { LvmCommand } from "../lvm/commands.ts";
import type { Group, Located, Volume } from "../lvm/state.ts";
import { tagOf } from "../lvm/tags.ts";
import type { Scan } from "../scanner.ts";

export type VolumeKind = typeof volumeKind | typeof snapshotKind;
export type ItemKind = typeof groupKind | VolumeKind;
export type GroupItem = Desired<typeof groupKind>;
export type VolumeItem = Desired<VolumeKind>;
export type AppliedReason = ReasonOf<typeof groupConditions.applied>;
export type VolumeReason = ReasonOf<typeof volumeConditions.ready>;

/** What the hub wants of the node. */
export interface DesiredState {
  groups: GroupItem[];
  /** Snapshots too. */
  volumes: VolumeItem[];
  /** Whether an item that is not here has no object. */
  complete: boolean;
}

/** All that the planners may look at. They are pure functions of it. */
export interface PlanInput {
  scan: Scan;
  desired: DesiredState;
  /** By an item's UID, the UUID that this process saw for it. It stands in until the annotation arrives. */
  seen: ReadonlyMap<string, string>;
  /** By ID, of those that have started. */
  jobs: ReadonlyMap<string, JobProgress>;
  /** The UUIDs of the volumes and temporary snapshots that backups and moves have. */
  lent: ReadonlySet<string>;
  fileDeviceDirectory: string | undefined;
  nowMs: number;
}

export type Action =
  | { type: "lvm"; command: LvmCommand; mayFail?: boolean }
  | { type: "assertBlank"; path: string }
  | { type: "assertNoSignature"; path: string }
  | { type: "releaseDisks"; pvUuids: readonly string[] }
  | { type: "unmap"; names: readonly string[] }
  | { type: "unmount"; found: Located }
  | { type: "flush"; volume: Volume }
  | { type: "releasePoolMetadata"; pool: Volume }
  | { type: "unmapPoolParts"; groupUuid: string }
  | { type: "clearInactiveTables"; groupUuid: string }
  | { type: "unmapGroup"; uuid: string; name: string }
  | { type: "allocateFile"; path: string; sizeBytes: bigint }
  | { type: "attachFile"; file: DeviceFile }
  | { type: "removeFile"; path: string };

/** A share of something that the operations of one pass must not overdraw: a group's space, a name, a disk. */
export interface Reservation {
  on: string;
  amount: bigint;
  available: bigint;
}

/** The writes for one decision. What they did is known only from the next scan. */
export interface Operation<Reason = AppliedReason | VolumeReason> {
  /** In order, up to the first that fails. */
  actions: Action[];
  /** Follows them however they went, unless one was cut off. */
  afterwards?: Action;
  /** The reason in status if it fails. */
  failure: Reason;
  reservations?: Reservation[];
  /** It makes a new volume, which LVM itself refuses if the scan it was planned from is out of date. */
  creates?: boolean;
}

/** Takes a lent device back, once every pass has asked for that for `afterMs`. */
export interface Recall {
  uuid: string;
  reason: "Overflowed" | "PoolFull" | "Recalled";
  message: string;
  afterMs: number;
}

/** What to report of one thing, and what to do about it. */
export interface Decision<Kind extends ItemKind = ItemKind, Reason = AppliedReason | VolumeReason> {
  /** What was seen. With an operation, it is what to say while the operation waits; its first condition then shows a failure. */
  report?: Report<Kind>;
  operation?: Operation<Reason>;
  /** Runs beside the loop for as long as each pass names it. */
  job?: WipeJob | CopyJob;
  recalls?: Recall[];
  /** Of a repair: the volumes that cannot be used until its operation has worked. */
  neededBy?: readonly Volume[];
  /** Of such a volume's item: that repair, whose failure the report then shows. */
  awaitedRepair?: KeyedDecision;
  /** Its operation undoes something so that it can be done again. Even when that works, the need may come straight back. */
  mayRecur?: boolean;
  /** It waits for something that the change detector does not show. */
  polls?: boolean;
  /** Until its operation has been tried, the scan lacks things that are there, and nothing may be concluded from it. */
  scanIsPartial?: boolean;
}

export type GroupDecision = Decision<typeof groupKind, AppliedReason>;
export type VolumeDecision = Decision<VolumeKind, VolumeReason>;

export interface KeyedDecision extends Decision {
  /** Undefined for a repair, which no object asks for. */
  item?: Desired<ItemKind>;
  /** Tells this decision's failures from others'. */
  key: string;
}

/** For a message: the first few of them. */
export function namesOf(things: readonly { name: string }[]): string {
  const names = things.map(({ name }) => name);
  return someOf(names, 5);
}

export function uuidsOf(disks: readonly { uuid: string }[]): string {
  return namesOf(disks.map(({ uuid }) => ({ name: uuid })));
}

export function wantsAdoption(item: Desired): boolean {
  return item.annotations[annotations.adopt] === "true";
}

export function knownUuid(item: Desired, { seen }: PlanInput): string | undefined {
  return item.annotations[storageAnnotations.uuid] || seen.get(item.uid);
}

export function hasExisted(item: VolumeItem, input: PlanInput): boolean {
  return item.spec?.existed === true || knownUuid(item, input) !== undefined;
}

export function operationOf<const Reason>(failure: Reason, ...writes: (LvmCommand | Action)[]): Operation<Reason> {
  return { failure, actions: writes.map((each) => ("type" in each ? each : { type: "lvm", command: each })) };
}

/** What comes before a cut. LVM freezes a filesystem only if it lies on the volume itself, with no dm-crypt between. */
export function flushOf(origin: Volume): Action[] {
  return origin.active && isLuks(tagOf(origin, "content")) ? [{ type: "flush", volume: origin }] : [];
}

export function exclusive(on: string): Reservation {
  return { on, amount: 1n, available: 1n };
}

/** Of the operations that change a group's layout, only one runs before the next scan. */
export function exclusiveIn<Reason>(group: Group, operation: Operation<Reason>): Operation<Reason> {
  return { ...operation, reservations: [...(operation.reservations ?? []), exclusive(`layout ${group.uuid}`)] };
}
