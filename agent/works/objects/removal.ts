import { type AnyObject, isDeleting } from "../../../api/object.ts";
import { hasCode, ignoring, retryOnConflict } from "../../../kube/api-error.ts";
import { ClaimOwners } from "../../../kube/claim-owners.ts";
import type { KubeClient } from "../../../kube/client.ts";
import type { Discovery } from "../../../kube/discovery.ts";
import { eachAtOnce } from "../../../kube/each-at-once.ts";
import type { Logger } from "../../../kube/log.ts";
import type { Scope } from "../../../kube/scope.ts";
import type { RecordedObject } from "../records/ledger.ts";
import { type Address, contains, describe, inStages, isClaim, resourceAt } from "./address.ts";
import { explain } from "./manifest-error.ts";
import { asKept, type Holder, isOwnedBy, isOwnedByAnother, marksOf, withHold, withoutHold } from "./marks.ts";
import { writeMarks } from "./writes.ts";

/** An object that has yet to go. */
export interface Pending {
  entry: RecordedObject;
  /** What holds it up. Absent if it only waits its turn. */
  obstacle?: { message: string; failed: boolean };
}

interface RemovalOptions {
  /** Nothing is deleted that would take one of these with it, or an object that is kept. */
  staying: readonly Address[];
  /** Why an orphaning rule may be mistyped. No data is deleted while there is one. */
  ruleProblem?: string;
}

/** An object is Released if it is not ours alone or is orphaned, and Kept if it stays for its data. */
export type RemovalOutcome = "Deleted" | "Released" | "Kept";

/** What a removal must not take with it. */
interface Survivors {
  objects: Address[];
  /** The UIDs of the objects whose deletion would reach one of the claims that stay. */
  claimOwners: ReadonlySet<string | undefined>;
}

interface Removal {
  pending: Pending[];
  toDelete: (RecordedObject & { live: AnyObject })[];
  survivors: Survivors;
}

/** Whether removing an object from a work means deleting it, judged on the object as it is now. */
export function mayDelete(holder: Holder, entry: RecordedObject, live: AnyObject): boolean {
  const marks = marksOf(live);
  if (entry.keep === true || !isOwnedBy(holder, marks) || isOwnedByAnother(holder, marks)) return false;
  if (marks.ownerReferences.some(({ uid }) => uid === holder.reference.uid)) return true;
  // A label survives being copied, and does not say whether the object is to be kept.
  return entry.keep === false && (entry.uid === undefined || entry.uid === live.metadata.uid);
}

function outcomeOf(holder: Holder, entry: RecordedObject, live: AnyObject): RemovalOutcome {
  if (!mayDelete(holder, entry, live)) return "Released";
  return entry.keepData === undefined ? "Deleted" : "Kept";
}

function waitingFor(entry: RecordedObject, { metadata }: AnyObject): Pending {
  const cause = metadata.finalizers?.length
    ? `finalizer ${metadata.finalizers.join(", ")}`
    : "its own shutdown or contents";
  const message = `${describe(entry)} is being deleted (deletionTimestamp ${metadata.deletionTimestamp}) and waits for ${cause}`;
  return { entry, obstacle: { message, failed: false } };
}

function failed(entry: RecordedObject, error: unknown): Pending {
  return { entry, obstacle: { message: `${describe(entry)}: ${explain(error).message}`, failed: true } };
}

async function contentsFirst(
  objects: readonly RecordedObject[],
  handle: (entry: RecordedObject) => Promise<void>,
): Promise<void> {
  for (const stage of inStages(objects).reverse()) await eachAtOnce(stage, handle);
}

/** Removes objects from a work: deletes those that are ours alone, and takes our marks off the rest. Every read is live. */
export class Remover {
  readonly #client: KubeClient;
  readonly #discovery: Discovery;
  readonly #log: Logger;
  readonly #claimOwners: ClaimOwners;

  constructor(client: KubeClient, discovery: Discovery, { log, clock }: Pick<Scope, "log" | "clock">) {
    this.#log = log;
    this.#client = client;
    this.#discovery = discovery;
    this.#claimOwners = new ClaimOwners(client, discovery, clock);
  }

  /** What `remove` would do to each object that exists, were it the last of `all` to let go. */
  async forecast(
    holder: Holder,
    leaving: readonly RecordedObject[],
    all: readonly Holder[],
  ): Promise<[RecordedObject, RemovalOutcome][]> {
    const outcomes: [RecordedObject, RemovalOutcome][] = [];
    const survivors = await this.#survivors([], leaving);
    await contentsFirst(leaving, async (given) => {
      const { entry, live } = await this.#assess(given, survivors);
      if (!live) return;
      const others = all.filter((other) => other.id !== holder.id && isOwnedBy(other, marksOf(live)));
      const { labels, ownerReferences } = others.reduce((left, other) => withoutHold(other, left), marksOf(live));
      const outcome = outcomeOf(holder, entry, { ...live, metadata: { ...live.metadata, labels, ownerReferences } });
      outcomes.push([{ ...entry, kind: live.kind ?? entry.kind, uid: live.metadata.uid }, outcome]);
      if (outcome !== "Deleted") survivors.objects.push(entry);
    });
    return outcomes;
  }

  /** Returns what is not gone yet. */
  async remove(holder: Holder, leaving: readonly RecordedObject[], options: RemovalOptions): Promise<Pending[]> {
    if (leaving.length === 0) return [];
    const removal: Removal = { pending: [], toDelete: [], survivors: await this.#survivors(options.staying, leaving) };
    await contentsFirst(leaving, (entry) => this.#judge(holder, entry, removal));
    const { pending, toDelete } = removal;
    const held = await this.#heldByRule(toDelete, options);
    if (held.length > 0) return [...pending, ...held];
    for (const stage of inStages(toDelete).reverse()) {
      if (pending.length > 0) pending.push(...stage.map((entry) => ({ entry })));
      else
        await eachAtOnce(stage, async (entry) => void pending.push(...(await this.#delete(holder, entry, entry.live))));
    }
    return pending;
  }

  async #survivors(staying: readonly Address[], leaving: readonly RecordedObject[]): Promise<Survivors> {
    const kept = leaving.filter((entry) => entry.keep || entry.found || (entry.keepData && !entry.disposable));
    const claimOwners = new Set<string | undefined>();
    await eachAtOnce([...staying, ...kept].filter(isClaim), async (claim) => {
      for (const uid of await this.#claimOwners.ownersOf(claim)) claimOwners.add(uid);
    });
    return { objects: [...staying], claimOwners };
  }

  /** All that is to be deleted, if one of them holds data that must wait. */
  async #heldByRule(toDelete: Removal["toDelete"], { ruleProblem }: RemovalOptions): Promise<Pending[]> {
    for (const data of ruleProblem === undefined ? [] : toDelete) {
      if (!(await this.#holdsData(data, data.live))) continue;
      const message = `${describe(data)} holds data, and nothing is deleted until this is mended: ${ruleProblem}`;
      return toDelete.map((entry) => (entry === data ? { entry, obstacle: { message, failed: true } } : { entry }));
    }
    return [];
  }

  async #holdsData(entry: RecordedObject, { metadata }: AnyObject): Promise<boolean> {
    return !entry.disposable && this.#claimOwners.holdsData({ ...entry, uid: metadata.uid });
  }

  /** The entry that it gives has `keep` and `keepData` as they count for this object. */
  async #assess(given: RecordedObject, survivors: Survivors): Promise<{ entry: RecordedObject; live?: AnyObject }> {
    const { entry, live } = await this.#find(given);
    return { entry: live && !entry.keep ? await this.#spared(entry, live, survivors) : entry, live };
  }

  async #spared(entry: RecordedObject, live: AnyObject, { objects, claimOwners }: Survivors): Promise<RecordedObject> {
    if (claimOwners.has(live.metadata.uid))
      return { ...entry, keepData: entry.keepData ?? "it owns a claim that stays" };
    const shelters = entry.shelters === true || objects.some((object) => contains(entry, object));
    if (entry.keepData !== undefined && (shelters || (await this.#holdsData(entry, live)))) return entry;
    if (shelters)
      this.#log.warn({ kind: entry.kind, name: entry.name }, "not deleted, because it holds an object that stays");
    return { ...entry, keep: shelters || entry.keep, keepData: undefined };
  }

  /** Releases the object if it stays. A failure leaves it pending, which holds up every deletion. */
  async #judge(holder: Holder, given: RecordedObject, { pending, toDelete, survivors }: Removal): Promise<void> {
    try {
      const { entry, live } = await this.#assess(given, survivors);
      const left = await this.#releaseIfKept(holder, entry, live);
      if (left) toDelete.push({ ...entry, live: left });
      else if (live) survivors.objects.push(entry);
    } catch (error) {
      pending.push(failed(given, error));
    }
  }

  /** Turns references into labels, so that the record can go while its objects stay and are still known as ours. */
  async detach(holder: Holder, objects: readonly RecordedObject[]): Promise<void> {
    await eachAtOnce(objects, async (given) => {
      const { entry, live } = await this.#find(given);
      if (live && isOwnedBy(holder, marksOf(live))) {
        await writeMarks(this.#client, entry, live, withHold(holder, marksOf(live), "label"));
      }
    });
  }

  async #find(entry: RecordedObject): Promise<{ entry: RecordedObject; live?: AnyObject }> {
    try {
      const live = await this.#read(entry);
      // A version that is no longer served answers 404 too.
      const moved = live ? undefined : await this.#discovery.moved(resourceAt(entry));
      if (!moved) return { entry, live };
      return { entry: { ...entry, version: moved.version }, live: await this.#client.get(moved, entry) };
    } catch (error) {
      // An object that we may not read and have never seen is one that we were not allowed to make.
      if (entry.uid === undefined && (hasCode(error, 400, 403) || error instanceof RangeError)) return { entry };
      throw error;
    }
  }

  #read(address: Address): Promise<AnyObject | undefined> {
    return this.#client.get(resourceAt(address), address);
  }

  /** Returns the object if it is to be deleted instead. */
  async #releaseIfKept(
    holder: Holder,
    entry: RecordedObject,
    seen: AnyObject | undefined,
  ): Promise<AnyObject | undefined> {
    return this.#retrying(entry, seen, async (live) => {
      const outcome = outcomeOf(holder, entry, live);
      if (outcome === "Deleted") return live;
      const { kind, namespace, name, keepData: because = "" } = entry;
      const marks = withoutHold(holder, marksOf(live));
      await ignoring(
        [404],
        writeMarks(this.#client, entry, live, outcome === "Kept" ? asKept(holder, marks, because) : marks),
      );
      if (outcome === "Kept") this.#log.warn({ kind, namespace, name, because }, "kept, because it holds data");
      return undefined;
    });
  }

  async #delete(holder: Holder, entry: RecordedObject, seen: AnyObject): Promise<Pending[]> {
    try {
      const left = await this.#retrying(entry, seen, async (live) => {
        if (!(await this.#releaseIfKept(holder, entry, live))) return undefined;
        if (isDeleting(live)) return live;
        // The version is a precondition: another node's work may have come to share the object since it was read.
        await this.#client.delete(resourceAt(entry), live.metadata);
        const after = await this.#read(entry);
        return after?.metadata.uid === live.metadata.uid ? after : undefined;
      });
      return left ? [waitingFor(entry, left)] : [];
    } catch (error) {
      return [failed(entry, error)];
    }
  }

  async #retrying<T>(
    address: Address,
    seen: AnyObject | undefined,
    act: (live: AnyObject) => Promise<T>,
  ): Promise<T | undefined> {
    return retryOnConflict(async (isRetry) => {
      const live = isRetry ? await this.#read(address) : seen;
      return live && act(live);
    });
  }
}

export function describePending(pending: readonly Pending[]): string {
  const obstacles = pending.flatMap(({ obstacle }) => obstacle?.message ?? []).sort();
  const others = pending.length - Math.min(3, obstacles.length);
  return obstacles.slice(0, 3).join("; ") + (others > 0 ? `; ${others} more to go` : "");
}
