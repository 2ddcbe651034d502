import { annotations, labels as labelNames, nodeLabelFor, nodeLabelPrefix, sha256 } from "../../../api/names.ts";
import { apiVersionOf, type KubeObject, type OwnerReference } from "../../../api/object.ts";
import { appliedManifestWorks } from "../../../api/resources.ts";

/**
 * What a record writes on the objects it holds. Ownership is read from these marks and from nothing else.
 *
 * - `node.nodeward.dev/NODE` selects the object for that node's watch.
 * - `work.nodeward.dev/ID` says that a record holds it. The value is the digest of the manifest last applied.
 * - An owner reference, or `owner.nodeward.dev/ID` where the garbage collector must keep away, says that it owns it.
 * - `work.nodeward.dev/writer` names, on an object with several holders, the one whose content stands.
 * - `nodeward.dev/kept` says that its last owner let it go, and that it stayed for its data. The next holder owns it.
 */

const holderPrefix = "work.nodeward.dev/";
const ownerPrefix = "owner.nodeward.dev/";
const writerLabel = `${holderPrefix}writer`;
const neverApplied = "none";
const wantedPrefix = "wants-";

/** A record, as its marks name it. */
export interface Holder {
  /** A hash of the node's name, a dash, and a hash of the record's name. */
  id: string;
  nodeLabel: string;
  reference: OwnerReference;
}

export type Ownership = "reference" | "label" | "none";

export interface Marks {
  labels: Record<string, string>;
  ownerReferences: OwnerReference[];
  /** Only the one that goes with `nodeward.dev/kept`. */
  annotations?: Record<string, string | undefined>;
}

export function holderFor(node: string, { metadata: { name, uid = "" } }: KubeObject): Holder {
  return {
    id: `${sha256(node).slice(0, 10)}-${sha256(name).slice(0, 16)}`,
    nodeLabel: nodeLabelFor(node),
    reference: { apiVersion: apiVersionOf(appliedManifestWorks), kind: appliedManifestWorks.kind, name, uid },
  };
}

export function isMarkLabel(key: string): boolean {
  return (
    key === labelNames.kept || [nodeLabelPrefix, holderPrefix, ownerPrefix].some((prefix) => key.startsWith(prefix))
  );
}

export function isRecordReference({ apiVersion, kind }: OwnerReference): boolean {
  return kind === appliedManifestWorks.kind && apiVersion.startsWith(`${appliedManifestWorks.group}/`);
}

export function marksOf({ metadata }: KubeObject): Marks {
  const because = metadata.annotations?.[annotations.keptBecause];
  return {
    labels: metadata.labels ?? {},
    ownerReferences: metadata.ownerReferences ?? [],
    annotations: because === undefined ? {} : { [annotations.keptBecause]: because },
  };
}

export function isKept({ labels }: Marks): boolean {
  return labelNames.kept in labels;
}

export function asKept({ nodeLabel }: Holder, marks: Marks, because: string): Marks {
  const labels = { ...marks.labels, [labelNames.kept]: nodeLabel.slice(nodeLabelPrefix.length) };
  return { ...marks, labels, annotations: { [annotations.keptBecause]: because } };
}

/** By name, so that a record that was made again still knows its objects. */
function refersTo(holder: Holder, reference: OwnerReference): boolean {
  return isRecordReference(reference) && reference.name === holder.reference.name;
}

export function isOwnedBy(holder: Holder, { labels, ownerReferences }: Marks): boolean {
  return ownerPrefix + holder.id in labels || ownerReferences.some((reference) => refersTo(holder, reference));
}

export function isOwnedByAnother(holder: Holder, { labels, ownerReferences }: Marks): boolean {
  return (
    Object.keys(labels).some((key) => key.startsWith(ownerPrefix) && key !== ownerPrefix + holder.id) ||
    ownerReferences.some((reference) => isRecordReference(reference) && !refersTo(holder, reference))
  );
}

export function appliedDigest(holder: Holder, { labels }: Marks): string | undefined {
  return labels[holderPrefix + holder.id];
}

/** The holder has yet to apply the manifest with this digest, and can only by replacing the object. */
export function withWantedDigest(holder: Holder, marks: Marks, digest: string): Marks {
  return { ...marks, labels: { ...marks.labels, [holderPrefix + holder.id]: wantedPrefix + digest } };
}

export function allWantDigest({ labels }: Marks, digest: string): boolean {
  const holders = Object.keys(labels).filter((key) => key.startsWith(holderPrefix) && key !== writerLabel);
  return holders.every((key) => labels[key] === wantedPrefix + digest);
}

/** The other holders and what they last applied. Empty if there are none. */
export function otherHolders(holder: Holder, { labels }: Marks): string {
  const isOther = (key: string): boolean =>
    key.startsWith(holderPrefix) && key !== writerLabel && key !== holderPrefix + holder.id;
  return Object.keys(labels)
    .filter(isOther)
    .map((key) => `${key}=${labels[key]}`)
    .join();
}

/** The id of another holder whose content stands, if there is one. */
export function rivalWriter(holder: Holder, { labels }: Marks): string | undefined {
  const writer = labels[writerLabel];
  return writer !== undefined && writer !== holder.id && holderPrefix + writer in labels ? writer : undefined;
}

/** The name of the record behind a holder's id, if it has left its reference. */
export function recordNameOf(id: string, { ownerReferences }: Marks): string | undefined {
  return ownerReferences.find(({ name }) => id.endsWith(sha256(name).slice(0, 16)))?.name;
}

export function withHold(holder: Holder, marks: Marks, ownership: Ownership): Marks {
  const { [ownerPrefix + holder.id]: _, [labelNames.kept]: _kept, ...labels } = marks.labels;
  labels[holder.nodeLabel] = "true";
  labels[holderPrefix + holder.id] ??= neverApplied;
  if (ownership === "label") labels[ownerPrefix + holder.id] = "true";
  const isCurrent = ({ uid }: OwnerReference): boolean => ownership === "reference" && uid === holder.reference.uid;
  const ownerReferences = marks.ownerReferences.filter((each) => !refersTo(holder, each) || isCurrent(each));
  if (ownership === "reference" && !ownerReferences.some(isCurrent)) ownerReferences.push(holder.reference);
  return { labels, ownerReferences, annotations: {} };
}

export function withContent(holder: Holder, marks: Marks, digest: string): Marks {
  const writer = otherHolders(holder, marks) !== "" && { [writerLabel]: holder.id };
  return { ...marks, labels: { ...marks.labels, [holderPrefix + holder.id]: digest, ...writer } };
}

export function withoutHold(holder: Holder, marks: Marks): Marks {
  const labels = { ...marks.labels };
  delete labels[holderPrefix + holder.id];
  delete labels[ownerPrefix + holder.id];
  if (labels[writerLabel] === holder.id || otherHolders(holder, marks) === "") delete labels[writerLabel];
  const sameNode = holderPrefix + holder.id.slice(0, holder.id.indexOf("-") + 1);
  if (!Object.keys(labels).some((key) => key.startsWith(sameNode))) delete labels[holder.nodeLabel];
  return { ...marks, labels, ownerReferences: marks.ownerReferences.filter((each) => !refersTo(holder, each)) };
}
