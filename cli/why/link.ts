import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import type { KubeObject } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { lvmVolumeGroups } from "../../api/resources.ts";
import { aspects, objectTroubles, type Reported, type Trouble } from "../../diagnosis/diagnosis.ts";
import type { JudgedKind } from "../../diagnosis/rules.ts";
import type { Reader } from "./reader.ts";
import type { WhyKind } from "./target.ts";

/** Something to look at. */
export interface Ref {
  kind: WhyKind;
  name: string;
  namespace?: string;
  /** The `type`s of trouble that bear on whoever refers to it. By default, all do. */
  only?: readonly string[];
  /** The kind that refers to it. Absent for what the user asked about. */
  from?: WhyKind;
}

/** What one object says of itself, and where its trouble could come from. */
export interface Inspection {
  /** Of a volume, as NAMESPACE/NAME. */
  claim?: string;
  /** In a few words, such as its phase. */
  state: string;
  troubles: Trouble[];
  details?: string[];
  next?: Ref[];
}

/** Gives undefined if there is no such object. */
export type Explainer = (reader: Reader, ref: Ref) => Promise<Inspection | undefined>;

/** What keeps an agent from doing anything at all. */
const reachability = [aspects.kubelet, aspects.enrolled, nodeConditions.connected.type];

/** No link is followed to more objects of one kind than this. */
export const fanOut = 3;

export function refTo(kind: WhyKind, { metadata: { name, namespace } }: KubeObject): Ref {
  return { kind, name, namespace };
}

/** `key` is a namespace and a name. */
export function refAt(kind: WhyKind, key: string): Ref {
  const [namespace, name = ""] = key.split("/");
  return { kind, namespace, name };
}

export function nodeRef(name: string | undefined, ...more: string[]): Ref[] {
  return name ? [{ kind: "node", name, only: [...reachability, ...more] }] : [];
}

/** The first few of the objects that are in trouble, those with an error first. */
export function troubledAmong(kind: JudgedKind & WhyKind, objects: readonly Reported[]): Ref[] {
  const judged = objects.map((object) => ({ object, troubles: objectTroubles(kind, object) }));
  const hasError = ({ troubles }: (typeof judged)[number]): number =>
    Number(troubles.some(({ grade }) => grade === "error"));
  return judged
    .filter(({ troubles }) => troubles.length > 0)
    .sort((left, right) => hasError(right) - hasError(left))
    .slice(0, fanOut)
    .map(({ object }) => refTo(kind, object));
}

export async function troubledGroupsOn(reader: Reader, node: string): Promise<Ref[]> {
  return troubledAmong("group", await groupsOn(reader, node));
}

export async function groupsOn(reader: Reader, node: string): Promise<LvmVolumeGroup[]> {
  return (await reader.lookFor(lvmVolumeGroups)).filter(({ spec }) => spec.local.nodeName === node);
}
