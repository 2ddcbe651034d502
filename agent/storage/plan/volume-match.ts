import { annotations } from "../../../api/names.ts";
import { externalSource } from "../../../api/storage-names.ts";
import type { MultiMap } from "../../../kube/multi-map.ts";
import type { VolumeSpec } from "../../../proto/generated/agent.ts";
import { snapshotKind, volumeKind } from "../../../proto/stream.ts";
import type { Group, Volume } from "../lvm/state.ts";
import { type Owner, ownerOf, tagOf } from "../lvm/tags.ts";
import {
  type GroupItem,
  hasExisted,
  knownUuid,
  type PlanInput,
  type VolumeItem,
  type VolumeReason,
  wantsAdoption,
} from "./decision.ts";
import type { PoolSpace } from "./group-report.ts";
import type { FailedPool } from "./repair-plan.ts";

export type VolumeMatch =
  /** "ours" may be removed. "claimable" becomes so by tagging, and is left alone if its object is deleted first. */
  | { is: "ours" | "claimable"; volume: Volume }
  | { is: "new" }
  /** It is another's, and the hub has not yet said whether that other still exists. */
  | { is: "undecided" }
  | { is: "lost"; why: string; uuid?: string }
  | { is: "foreign"; reason: VolumeReason; why: string };

/** An item whose group is on the node. */
export interface VolumeContext {
  item: VolumeItem;
  spec: VolumeSpec;
  group: Group;
  pools: PoolSpace[];
  groupItem: GroupItem;
  wronglyMapped: ReadonlySet<Volume>;
  suspended: ReadonlySet<Volume>;
  /** By the UUID of a volume, the one that holds the extents which it is about to grow onto. */
  growths: ReadonlyMap<string, Volume>;
  /** By the UUID of a volume or snapshot, those that are being copied from it. It is filled once all are matched. */
  copies: MultiMap<Volume>;
  failedPools: ReadonlyMap<string, FailedPool>;
  /** The group is about to change, so what it lacks now it may soon have. */
  groupIsBusy: boolean;
  input: PlanInput;
}

export interface MatchedVolume {
  context: VolumeContext;
  match: VolumeMatch;
}

/** What a new volume starts as. */
export type Origin =
  | { type: "blank" }
  /** A restore or a move fills it. */
  | { type: "external" }
  /** Of another volume or snapshot, which is sound and in the same group. */
  | { type: "copy"; of: Volume }
  | { type: "notReady"; why: string }
  /** A later hub may name a kind of source that this agent does not know. It must not become a blank volume. */
  | { type: "unsupported"; kind: string };

export function itemKey({ kind, name }: { kind: string; name: string }): string {
  return `${kind}/${name}`;
}

/** A hub that has just started holds a deleted item for a moment, so the intent alone does not tell. */
export function isBeingWiped(match: VolumeMatch): boolean {
  return match.is === "ours" && tagOf(match.volume, "wipe") !== undefined;
}

/** `matched` holds the node's volumes by `itemKey`. */
export function originOf({ spec, group }: VolumeContext, matched: ReadonlyMap<string, MatchedVolume>): Origin {
  if (!spec.source) return { type: "blank" };
  const { kind, name } = spec.source;
  if (kind === externalSource) return { type: "external" };
  if (kind !== volumeKind && kind !== snapshotKind) return { type: "unsupported", kind };
  const notReady = (why: string): Origin => ({ type: "notReady", why });
  const source = matched.get(itemKey(spec.source));
  if (source?.context.group !== group)
    return notReady(`waiting for ${kind} ${name} to exist in LVMVolumeGroup ${spec.group}`);
  const found = copyable(source);
  return typeof found === "string" ? notReady(`${kind} ${name} ${found}`) : { type: "copy", of: found };
}

/** Its volume, or what keeps that from being copied. */
function copyable({ context, match }: MatchedVolume): Volume | string {
  if (context.item.intent === "Delete" || isBeingWiped(match)) return "is being deleted";
  if (match.is !== "ours" || tagOf(match.volume, "unfinished") !== undefined) return "has no volume yet";
  const { volume } = match;
  if ((tagOf(volume, "incomplete") ?? tagOf(volume, "zero")) !== undefined) return "does not hold all of its data yet";
  return tagOf(volume, "fence") === undefined ? volume : "is fenced, so its data may be out of date";
}

function fits(volume: Volume, item: VolumeItem, spec: VolumeSpec): boolean {
  if (item.kind === snapshotKind) return volume.type === "thin" || ownerOf(volume)?.kind === snapshotKind;
  return spec.thinPool ? volume.type === "thin" && volume.pool === spec.thinPool : volume.type === "thick";
}

function wiped(volume: Volume): VolumeMatch | undefined {
  if (tagOf(volume, "wipe") === undefined) return undefined;
  return { is: "lost", why: `volume ${volume.name} was deleted, and its wipe has begun` };
}

function mismatch({ name }: Volume, difference: string): VolumeMatch {
  return { is: "foreign", reason: "Mismatch", why: `volume ${name} exists, ${difference}` };
}

/**
 * Finds each item's volume in one group. A restore from backup changes an object's UID and may drop its annotation and
 * status, so none of them alone says that data is new or unwanted.
 */
export class VolumeMatcher {
  readonly #input: PlanInput;
  readonly #itemKeys: ReadonlySet<string>;
  readonly #byUuid = new Map<string, Volume>();
  readonly #byName = new Map<string, Volume>();
  readonly #byOwnerUid = new Map<string | undefined, Volume>();

  constructor(group: Group, input: PlanInput, itemKeys: ReadonlySet<string>) {
    this.#input = input;
    this.#itemKeys = itemKeys;
    for (const volume of group.volumes) {
      this.#byUuid.set(volume.uuid, volume);
      this.#byName.set(volume.name, volume);
      this.#byOwnerUid.set(ownerOf(volume)?.uid, volume);
    }
  }

  match(item: VolumeItem, spec: VolumeSpec): VolumeMatch {
    const uuid = knownUuid(item, this.#input);
    const volume = uuid ? this.#byUuid.get(uuid) : (this.#byOwnerUid.get(item.uid) ?? this.#byName.get(spec.lvName));
    if (volume) return this.#ownership(volume, item, spec);
    if (!hasExisted(item, this.#input)) return { is: "new" };
    return { is: "lost", why: `volume ${uuid ?? spec.lvName} is no longer in LVM`, uuid };
  }

  #ownership(volume: Volume, item: VolumeItem, spec: VolumeSpec): VolumeMatch {
    const owner = ownerOf(volume);
    if (!owner || itemKey(owner) !== itemKey(item))
      return this.#refusal(volume, owner, item) ?? this.#claim(volume, item, spec);
    const proven = owner.uid === item.uid || knownUuid(item, this.#input) === volume.uuid;
    if (!proven) return this.#claim(volume, item, spec);
    return (item.intent === "Create" && wiped(volume)) || { is: "ours", volume };
  }

  #claim(volume: Volume, item: VolumeItem, spec: VolumeSpec): VolumeMatch {
    if (!fits(volume, item, spec)) return mismatch(volume, "with another type or thin pool");
    if (item.kind === snapshotKind && this.#hasOtherOrigin(volume, spec))
      return mismatch(volume, `as a snapshot of ${volume.origin}`);
    return wiped(volume) ?? { is: "claimable", volume };
  }

  /** LVM forgets an origin that was removed, and then nothing speaks against the snapshot. */
  #hasOtherOrigin({ origin }: Volume, { source }: VolumeSpec): boolean {
    const inLvm = this.#byName.get(origin);
    const owner = inLvm && ownerOf(inLvm);
    return owner !== undefined && source !== undefined && itemKey(owner) !== itemKey(source);
  }

  #refusal(volume: Volume, owner: Owner | undefined, item: VolumeItem): VolumeMatch | undefined {
    if (owner && this.#itemKeys.has(itemKey(owner))) {
      return {
        is: "foreign",
        reason: "NameTaken",
        why: `volume ${volume.name} belongs to ${owner.kind} ${owner.name}`,
      };
    }
    if (owner && !this.#input.desired.complete) return { is: "undecided" };
    if (wantsAdoption(item)) return undefined;
    const whose = owner ? `is an orphan of ${owner.kind} ${owner.name}` : "exists and lacks our tag";
    const why = `volume ${volume.name} ${whose}; to take it over with its data, annotate this object ${annotations.adopt}=true`;
    return { is: "foreign", reason: "NotOurs", why };
  }
}
