/**
 * This folder handles a work's single objects. targets.ts turns manifests into targets, `Applier` below brings one
 * object in line with its target through writes.ts, and removal.ts deletes or releases it. marks.ts says whose it is.
 */

import { truncate } from "../../../api/conditions.ts";
import { isDataKind, takesClaimsAlong } from "../../../api/holds-data.ts";
import type { Executor } from "../../../api/kinds/manifest-work.ts";
import { annotations } from "../../../api/names.ts";
import { type AnyObject, isDeleting } from "../../../api/object.ts";
import { ApiError, hasCode, isStale, retryOnConflict } from "../../../kube/api-error.ts";
import type { KubeClient } from "../../../kube/client.ts";
import type { Clock } from "../../../kube/clock.ts";
import type { Evaluator } from "../rules/evaluator.ts";
import { resourceAt } from "./address.ts";
import { checkExecutor } from "./executor.ts";
import { fingerprint, matches, namedContent, type Shape } from "./fields.ts";
import { type Content, contentFor } from "./ignored-fields.ts";
import {
  driftLoopError,
  explain,
  goneUnseenError,
  immutableError,
  type ManifestError,
  rivalWorkError,
  terminatingError,
  withoutSecrets,
} from "./manifest-error.ts";
import {
  allWantDigest,
  appliedDigest,
  type Holder,
  isKept,
  isOwnedBy,
  isOwnedByAnother,
  type Marks,
  marksOf,
  type Ownership,
  otherHolders,
  recordNameOf,
  rivalWriter,
  withContent,
  withHold,
  withoutHold,
  withWantedDigest,
} from "./marks.ts";
import type { Target } from "./targets.ts";
import { withVolumeFields } from "./volume-fields.ts";
import {
  type ContentWrite,
  couldBeCreated,
  countPlainWritesAsApplied,
  removeDropped,
  writeContent,
  writeMarks,
} from "./writes.ts";

/** How often one object has had to be repaired lately. */
interface Repairs {
  count: number;
  lastAtMs: number;
}

/** A person making a few edits in a row sees each repaired at once. Only a controller gets past this. */
const freeRepairs = 10;
const longestWaitMs = 300_000;
const quietMs = 60_000;

function gapMs({ count }: Repairs): number {
  return count < freeRepairs ? 0 : Math.min(longestWaitMs, 1000 * 2 ** (count - freeRepairs));
}

export function repairWaitMs(repairs: Repairs | undefined, nowMs: number): number {
  return repairs ? Math.max(0, repairs.lastAtMs + gapMs(repairs) - nowMs) : 0;
}

export function afterRepair(repairs: Repairs | undefined, nowMs: number): Repairs {
  const wasQuiet = !repairs || nowMs - repairs.lastAtMs > gapMs(repairs) + quietMs;
  return { count: wasQuiet ? 1 : repairs.count + 1, lastAtMs: nowMs };
}

/** What is remembered of an object between passes. Losing it costs a request, and never data. */
export interface ObjectMemory {
  /** The object that was ours, so that it still is if someone strips its marks. */
  ownedUid?: string;
  /** The fingerprint of the object when it last matched, and the other holders at that time. */
  baseline?: string;
  holdersAtBaseline?: string;
  repairs?: Repairs;
  /** A found object is being replaced, and the new one is no more ours than it was. */
  replacesFound?: boolean;
  /** What the API server warned of at the last write, safe to show. */
  warnings?: string;
  /** Where the object rightly differs from its manifest. */
  note?: string;
}

interface ApplierInput {
  client: KubeClient;
  clock: Clock;
  evaluator: Evaluator;
  holder: Holder;
  /** This work's records for earlier hubs. */
  predecessors: readonly Holder[];
  target: Target;
  executor: Executor | undefined;
  /** Every field that the manifest names or has named. */
  named: Shape;
  /** The object has run to its end: its marks are kept right, and nothing else. */
  finished: boolean;
  /** The object is to run once, and nobody saw how its run ended. */
  mayHaveRun: boolean;
  memory: ObjectMemory;
}

const maxWarningsLength = 512;

/** Brings one object in line with its manifest, for one pass. */
export class Applier {
  /** The object as last read or written, also after a failure. */
  live: AnyObject | undefined;
  readonly #input: ApplierInput;

  constructor(input: ApplierInput, cached: AnyObject | undefined) {
    this.#input = input;
    this.live = cached;
  }

  /** Throws if the object is not left as its manifest says. */
  async apply(): Promise<void> {
    let hasChanged = false;
    const attempt = async (): Promise<void> => {
      const seen = this.live;
      hasChanged = false;
      try {
        await (seen ? this.#update(seen) : this.#create());
      } catch (error) {
        hasChanged = deservesFreshRead(error, seen) && (await this.#readAgain());
        throw error;
      }
    };
    await retryOnConflict(attempt, { attempts: 5, when: () => hasChanged });
  }

  /** Returns whether the object has changed. */
  async #readAgain(): Promise<boolean> {
    const { client, target } = this.#input;
    const used = this.live?.metadata.resourceVersion;
    this.live = await client.get(resourceAt(target), target);
    return this.live?.metadata.resourceVersion !== used;
  }

  async #create(): Promise<void> {
    const { client, evaluator, holder, target, finished, memory } = this.#input;
    if (finished || target.strategy === "ReadOnly") return;
    // Only an object that was there before is being repaired.
    const isRepair = memory.baseline !== undefined;
    if (this.#input.mayHaveRun || this.#repairWaitMs() > 0) {
      // It may only have lost the label by which we see it.
      this.live = await client.get(resourceAt(target), target);
      if (this.live) return this.#update(this.live);
      if (this.#input.mayHaveRun) throw goneUnseenError();
    }
    if (isRepair) await this.#permitRepair(undefined);
    const content = await contentFor(evaluator, target, undefined);
    const held = withHold(holder, { labels: {}, ownerReferences: [] }, memory.replacesFound ? "none" : this.#ownedAs());
    const marks = withContent(holder, held, target.digest);
    const created = await this.#send({ body: content.body, marks, live: undefined });
    memory.note = undefined;
    memory.ownedUid = memory.replacesFound ? undefined : created.metadata.uid;
    memory.replacesFound = undefined;
    await this.#settle(content, created, isRepair);
  }

  async #update(seen: AnyObject): Promise<void> {
    const { client, holder, target, finished, memory } = this.#input;
    const wasStripped = memory.baseline !== undefined && appliedDigest(holder, marksOf(seen)) === undefined;
    if (wasStripped) await this.#permitRepair(seen);
    const live = await writeMarks(client, target, seen, this.#marksFor(seen));
    this.live = live;
    if (finished || target.strategy === "ReadOnly") return;
    if (isDeleting(live)) throw terminatingError(live);
    if (target.strategy === "CreateOnly") return;
    await this.#updateContent(live);
  }

  async #updateContent(live: AnyObject): Promise<void> {
    const { client, evaluator, holder, target, named, memory } = this.#input;
    const isNew = appliedDigest(holder, marksOf(live)) !== target.digest;
    const asked = await contentFor(evaluator, target, live);
    const { body, note } = withVolumeFields(asked.body, live, isNew);
    const content = { ...asked, body };
    memory.note = note;
    if (isNew) await this.#change(content, live);
    else if (await this.#isInStep(content, live)) await this.#settle(content, live, false);
    else await this.#repair(content, live);
    if (target.strategy !== "Update" || !this.live) return;
    this.live = await removeDropped(client, { ...target, manifest: body }, this.live, named);
  }

  /** The garbage collector must never be able to delete data, so that gets no owner reference. */
  #ownedAs(): Ownership {
    const { target } = this.#input;
    return target.keep || isDataKind(target) || takesClaimsAlong(target.manifest) ? "label" : "reference";
  }

  #marksFor(live: AnyObject): Marks {
    const { holder, target, memory } = this.#input;
    const marks = marksOf(live);
    const owns =
      target.strategy !== "ReadOnly" &&
      (isOwnedBy(holder, marks) ||
        isOwnedByAnother(holder, marks) ||
        isKept(marks) ||
        memory.ownedUid === live.metadata.uid ||
        target.manifest.metadata.annotations?.[annotations.adopt] === "true");
    memory.ownedUid = owns ? live.metadata.uid : undefined;
    if (target.strategy === "ReadOnly") return withoutHold(holder, marks);
    return withHold(holder, marks, owns ? this.#ownedAs() : "none");
  }

  async #fingerprint(content: Content, object: AnyObject): Promise<string> {
    return fingerprint(await content.comparable(object), namedContent(this.#input.target));
  }

  /** The server normalises values, so its own last answer is the measure. Without one, only an exact match is sure. */
  async #isInStep(content: Content, live: AnyObject): Promise<boolean> {
    const { baseline } = this.#input.memory;
    if (baseline === undefined) return matches(live, namedContent({ manifest: content.body }));
    return baseline === (await this.#fingerprint(content, live));
  }

  async #settle(content: Content, live: AnyObject, repaired: boolean): Promise<void> {
    const { holder, memory, clock } = this.#input;
    memory.baseline = await this.#fingerprint(content, live);
    memory.holdersAtBaseline = otherHolders(holder, marksOf(live));
    if (repaired) memory.repairs = afterRepair(memory.repairs, clock.elapsed());
  }

  /** The manifest is new to this object, or its marks were stripped. The latest change stands, whoever else holds it. */
  async #change(content: Content, seen: AnyObject): Promise<void> {
    const { client, holder, target, memory } = this.#input;
    // On an object that was found or is shared, the agent's earlier writes may be another work's.
    const isAllOurs = memory.ownedUid !== undefined && otherHolders(holder, marksOf(seen)) === "";
    const live = isAllOurs ? await countPlainWritesAsApplied(client, target, seen) : seen;
    this.live = live;
    try {
      await this.#settle(content, await this.#write(content.body, live), memory.baseline !== undefined);
    } catch (refusal) {
      if (!hasCode(refusal, 422) || !(await couldBeCreated(client, target))) throw refusal;
      await this.#replace(live, explain(refusal, target.manifest));
    }
  }

  /** The object refused a change that a new one could have. */
  async #replace(seen: AnyObject, refusal: ManifestError): Promise<void> {
    const { client, holder, predecessors, target, executor, memory } = this.#input;
    if (target.manifest.metadata.annotations?.[annotations.recreate] !== "true")
      throw immutableError(target, refusal, false);
    await checkExecutor(client, executor, { ...target, keep: false });
    const live = await writeMarks(client, target, seen, withWantedDigest(holder, marksOf(seen), target.digest));
    this.live = live;
    // The records of earlier hubs go only once this work has applied, so they cannot be waited for.
    const present = predecessors.reduce((marks, earlier) => withoutHold(earlier, marks), marksOf(live));
    if (!allWantDigest(present, target.digest)) throw immutableError(target, refusal, true);
    memory.replacesFound = memory.ownedUid === undefined;
    await client.delete(resourceAt(target), live.metadata);
    const after = await client.get(resourceAt(target), target);
    this.live = after;
    if (after && after.metadata.uid === live.metadata.uid) throw terminatingError(after);
    await (after ? this.#update(after) : this.#create());
  }

  /** The object has moved away from a manifest that it once had. */
  async #repair(content: Content, live: AnyObject): Promise<void> {
    const { client, holder, target, named, memory } = this.#input;
    const before = await this.#fingerprint(content, live);
    const finalizers = content.body.metadata.finalizers?.filter((name) => live.metadata.finalizers?.includes(name));
    const body = { ...content.body, metadata: { ...content.body.metadata, finalizers } };
    const marks = marksOf(live);
    const rival = rivalWriter(holder, marks);
    // If no other work has changed its manifest since we last matched, this drift is not a work's doing.
    if (rival !== undefined && memory.holdersAtBaseline !== otherHolders(holder, marks)) {
      const trial = await writeContent(client, { ...target, force: true }, { body, marks, live, named, dryRun: true });
      if (before === (await this.#fingerprint(content, trial))) return this.#settle(content, live, false);
      throw rivalWorkError(recordNameOf(rival, marks));
    }
    await this.#permitRepair(live);
    const written = await this.#write(body, live);
    await this.#settle(content, written, before !== (await this.#fingerprint(content, written)));
  }

  #repairWaitMs(): number {
    return repairWaitMs(this.#input.memory.repairs, this.#input.clock.elapsed());
  }

  async #permitRepair(live: AnyObject | undefined): Promise<void> {
    const { client, executor, target } = this.#input;
    const waitMs = this.#repairWaitMs();
    if (waitMs > 0) throw driftLoopError(live, waitMs);
    await checkExecutor(client, executor, target);
  }

  #write(body: AnyObject, live: AnyObject): Promise<AnyObject> {
    const { holder, target } = this.#input;
    return this.#send({ body, live, marks: withContent(holder, marksOf(live), target.digest) });
  }

  async #send(write: Pick<ContentWrite, "body" | "marks" | "live">): Promise<AnyObject> {
    const { client, holder, target, named, memory } = this.#input;
    const warnings = new Set<string>();
    const isSoleHolder = otherHolders(holder, write.marks) === "";
    const onWarning = (text: string): void => void warnings.add(text);
    this.live = await writeContent(client, target, { ...write, named, isSoleHolder, onWarning });
    const text = [...warnings].join("; ");
    memory.warnings = text === "" ? undefined : truncate(withoutSecrets(text, target.manifest), maxWarningsLength);
    return this.live;
  }
}

/** A create can fail in any way because the object exists, without the label by which we would have seen it. */
function deservesFreshRead(error: unknown, seen: AnyObject | undefined): boolean {
  return seen ? isStale(error) || hasCode(error, 404, 422) : error instanceof ApiError;
}
