import { storageAnnotations } from "../../../api/storage-names.ts";
import { snapshotKind, volumeKind } from "../../../proto/stream.ts";
import type { Group, Volume } from "./state.ts";

/** Ownership is written on the thing itself, as LVM tags of the form key=value. */

const tagKeys = {
  managed: "storage.deckhouse.io/enabled",
  group: "storage.deckhouse.io/lvmVolumeGroupName",
  /** On a group: the one node that may use it, however many see its disks. */
  node: "nodeward.dev/node",
  /** On a group while a thin pool is made: `bytes:name:name` of the plain volumes that LVM makes on the way. */
  newPool: "nodeward.dev/new-pool",
  /** On a group: the UUIDs of the missing disks that its mirrors are rebuilt from, with colons between them. */
  replacing: "nodeward.dev/replacing",
  /** On a mirror while it is scrubbed: `boot:bytes`, as they were at the start. */
  scrubbing: "nodeward.dev/scrubbing",
  /** On a mirror: `seconds:mismatches` as its last scrub ended, and `:cut` if that was cut short. */
  scrubbed: "nodeward.dev/scrubbed",
  volume: "nodeward.dev/volume",
  snapshot: "nodeward.dev/snapshot",
  uid: "nodeward.dev/uid",
  claim: "nodeward.dev/claim",
  /** What the CSI driver has used the volume for. One that was ever handed out is never formatted. */
  content: "nodeward.dev/content",
  /** The CSI driver's: whether a check of its filesystem is due, or has failed. */
  check: "nodeward.dev/check",
  /** The CSI driver's: why an encrypted volume did not open. */
  key: "nodeward.dev/key",
  /** `method:percent`. From the moment it is set, the data counts as gone. */
  wipe: "nodeward.dev/wipe",
  /** The percent of a new volume that is zeroed. Only lvcreate adds it, and the volume is not used until it is gone. */
  zero: "nodeward.dev/zero",
  /** On a new volume or snapshot, until its lvcreate is known to have ended. */
  unfinished: "nodeward.dev/unfinished",
  /** On a volume that holds extents while they are zeroed: the UUID of the volume that will grow onto them. */
  growthOf: "nodeward.dev/growth-of",
  /** On a snapshot that no object asks for. Unless it serves a copy, it is removed once no job of the agent has it. */
  temporary: "nodeward.dev/temporary",
  /** On a thin volume or snapshot that does not count against its pool's allocationLimit. */
  uncounted: "nodeward.dev/uncounted",
  /**
   * On a volume that does not hold its data yet, and is not used until it does. Only lvcreate adds it. It is `fill` for
   * one that is filled from outside. For a copy it is `copy:percent`, or else `overflowed` or `lost` with its cut.
   */
  incomplete: "nodeward.dev/incomplete",
  /** On a thick copy: the UUID of its source. */
  copyOf: "nodeward.dev/copy-of",
  /** On a temporary snapshot: the UUID of the volume that it is copied to. */
  copyFor: "nodeward.dev/copy-for",
  /** On a thick copy: when its source was cut, in seconds since 1970. */
  cutAt: "nodeward.dev/cut-at",
  /** On a volume that was filled from outside, until a pod has had it. */
  unpublished: "nodeward.dev/unpublished",
  /** The UID of what keeps the volume from being staged and published. */
  fence: "nodeward.dev/fence",
} as const;

export type Tags = Partial<Record<keyof typeof tagKeys, string>>;

export interface Owner {
  kind: string;
  name: string;
  uid: string;
}

export function tagOf({ tags }: { tags: readonly string[] }, key: keyof Tags): string | undefined {
  const prefix = `${tagKeys[key]}=`;
  return tags.find((tag) => tag.startsWith(prefix))?.slice(prefix.length);
}

export function isManaged(group: Group): boolean {
  return tagOf(group, "managed") === "true";
}

/** Who this node is to a group. */
export interface Host {
  nodeName: string;
  /** As the node's own LVM has it. Empty if it uses none. */
  systemId: string;
}

/** The node that the group belongs to, if that is not this one. */
export function otherNodeOf(group: Group, { nodeName }: Pick<Host, "nodeName">): string | undefined {
  const node = tagOf(group, "node");
  return node === nodeName ? undefined : node;
}

/** For a message about a group that `otherNodeOf` says is another's. */
export function describeOtherNode(other: string, { nodeName }: Pick<Host, "nodeName">): string {
  const command = `kubectl annotate nodeagent ${nodeName} --overwrite ${storageAnnotations.replaces}=${other}`;
  return `node ${other}; if its disks were moved here, delete that Node, or if this cluster has none, run: ${command}`;
}

/** A group that no node has tagged yet may still be marked as another host's by LVM's own means. */
export function hasOtherSystemId(group: Group, { systemId }: Host): boolean {
  return Boolean(group.systemId) && group.systemId !== systemId && tagOf(group, "node") === undefined;
}

export function ownerOf(volume: Volume): Owner | undefined {
  const snapshot = tagOf(volume, "snapshot");
  const name = snapshot ?? tagOf(volume, "volume");
  if (name === undefined) return undefined;
  return { kind: snapshot === undefined ? volumeKind : snapshotKind, name, uid: tagOf(volume, "uid") ?? "" };
}

/** The other kind's key is named with no value, so that retagging takes it off. */
export function ownerTags({ kind, name, uid }: Owner, claim: string | undefined): Tags {
  const names = kind === snapshotKind ? { snapshot: name, volume: undefined } : { volume: name, snapshot: undefined };
  if (claim === "") return { ...names, uid, claim: undefined };
  return { ...names, uid, ...(claim && /^[a-z0-9.-]{1,63}\/[a-z0-9.-]{1,253}$/.test(claim) && { claim }) };
}

/** Whether the text can be the value of a fence's tag. */
export function isFenceId(text: string): boolean {
  return /^[\w.:/-]{1,253}$/.test(text);
}

/** These say that a volume's data is not whole or not current, whoever owns it. */
const warningKeys: readonly string[] = ["wipe", "zero", "unfinished", "incomplete", "fence"] satisfies (keyof Tags)[];

/** Names every other key with no value, so that retagging takes it off. */
export const noTags: Tags = Object.fromEntries(
  Object.keys(tagKeys).flatMap((key) => (warningKeys.includes(key) ? [] : [[key, undefined]])),
);

export function tagsOf(tags: Tags): string[] {
  return Object.entries(tags).flatMap(([key, value]) => (value ? [`${tagKeys[key as keyof Tags]}=${value}`] : []));
}

/** The options that turn the `present` tags into the `wanted` ones. Keys that `wanted` does not name are kept. */
export function tagOptions(wanted: Tags, present: readonly string[] = []): string[] {
  return Object.entries(wanted).flatMap(([key, value]) => {
    const prefix = `${tagKeys[key as keyof Tags]}=`;
    const tag = value === undefined ? undefined : `${prefix}${value}`;
    const stale = present.filter((each) => each.startsWith(prefix) && each !== tag);
    return [...stale.map((each) => `--deltag=${each}`), ...(tag && !present.includes(tag) ? [`--addtag=${tag}`] : [])];
  });
}
