import type { Executor } from "../../../api/kinds/manifest-work.ts";
import { annotations } from "../../../api/names.ts";
import { type AnyObject, isDeleting } from "../../../api/object.ts";
import { ApiError, hasCode } from "../../../kube/api-error.ts";
import type { KubeClient } from "../../../kube/client.ts";
import type { Clock } from "../../../kube/clock.ts";
import type { Evaluator } from "../rules/evaluator.ts";
import { holdsData, resourceAt } from "./address.ts";
import { checkExecutor } from "./executor.ts";
import { fingerprint, matches, type Shape } from "./fields.ts";
import { type Content, contentFor } from "./ignored-fields.ts";
import { isStale, ManifestError } from "./manifest-error.ts";
import {
  appliedDigest,
  type Holder,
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
} from "./marks.ts";
import { afterRepair, type Repairs, repairWaitMs } from "./repair-budget.ts";
import type { Target } from "./targets.ts";
import { deleteToReplace, namedContent, removeDropped, writeContent, writeMarks } from "./writes.ts";

/** What is remembered of an object between passes. Losing it costs a request, and never data. */
export interface ObjectMemory {
  /** The object that was ours, so that it still is if someone strips its marks. */
  ownedUid?: string;
  /** The fingerprint of the object when it last matched, and the other holders at that time. */
  baseline?: string;
  holdersAtBaseline?: string;
  repairs?: Repairs;
}

export interface KeeperInput {
  client: KubeClient;
  clock: Clock;
  evaluator: Evaluator;
  holder: Holder;
  target: Target;
  executor: Executor | undefined;
  /** Every field that the manifest names or has named. */
  named: Shape;
  /** The object has run to its end: its marks are kept right, and nothing else. */
  finished: boolean;
  memory: ObjectMemory;
}

const maxAttempts = 5;

/** Brings one object in line with its manifest, for one pass. */
export class Keeper {
  /** The object as last read or written, also after a failure. */
  live: AnyObject | undefined;
  readonly #input: KeeperInput;

  constructor(input: KeeperInput, cached: AnyObject | undefined) {
    this.#input = input;
    this.live = cached;
  }

  /** Throws if the object is not left as its manifest says. */
  async keep(): Promise<void> {
    const { client, target } = this.#input;
    for (let attempt = 1; ; attempt++) {
      const seen = this.live;
      try {
        return await (seen ? this.#update(seen) : this.#create());
      } catch (error) {
        if (!deservesFreshRead(error, seen) || attempt === maxAttempts) throw error;
        const used = this.live?.metadata.resourceVersion;
        this.live = await client.get(resourceAt(target), target);
        if (this.live?.metadata.resourceVersion === used) throw error;
      }
    }
  }

  async #create(): Promise<void> {
    const { client, evaluator, holder, target, finished } = this.#input;
    if (finished || target.strategy === "ReadOnly") return;
    // Only an object that was there before is being repaired.
    const isRepair = this.#input.memory.baseline !== undefined;
    if (isRepair) await this.#permitRepair(undefined);
    const content = await contentFor(evaluator, target, undefined);
    const held = withHold(holder, { labels: {}, ownerReferences: [] }, this.#ownedAs());
    const marks = withContent(holder, held, target.digest);
    this.live = await writeContent(client, target, { body: content.body, marks, live: undefined });
    this.#input.memory.ownedUid = this.live.metadata.uid;
    await this.#settle(content, this.live, isRepair);
  }

  async #update(seen: AnyObject): Promise<void> {
    const { client, target, finished, named } = this.#input;
    const live = await writeMarks(client, target, seen, this.#marksFor(seen));
    this.live = live;
    if (finished || target.strategy === "ReadOnly") return;
    if (isDeleting(live)) throw terminating(live);
    if (target.strategy === "CreateOnly") return;
    await this.#updateContent(live);
    if (target.strategy === "Update") this.live = await removeDropped(client, target, this.live, named);
  }

  async #updateContent(live: AnyObject): Promise<void> {
    const { evaluator, holder, target } = this.#input;
    const content = await contentFor(evaluator, target, live);
    if (appliedDigest(holder, marksOf(live)) !== target.digest) return this.#change(content, live);
    if (await this.#isInStep(content, live)) return this.#settle(content, live, false);
    return this.#repair(content, live);
  }

  #ownedAs(): Ownership {
    const { target } = this.#input;
    return target.keep || holdsData(target) ? "label" : "reference";
  }

  #marksFor(live: AnyObject): Marks {
    const { holder, target, memory } = this.#input;
    const marks = marksOf(live);
    const owns =
      target.strategy !== "ReadOnly" &&
      (isOwnedBy(holder, marks) ||
        isOwnedByAnother(holder, marks) ||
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

  /** The manifest is new to this object. The latest change stands, whoever else holds it. */
  async #change(content: Content, live: AnyObject): Promise<void> {
    const { client, holder, target } = this.#input;
    try {
      await this.#settle(content, await this.#write(content.body, live), false);
    } catch (refusal) {
      if (!hasCode(refusal, 422)) throw refusal;
      const shared = otherHolders(holder, marksOf(live)) !== "" || isOwnedByAnother(holder, marksOf(live));
      await deleteToReplace(client, target, { live, refusal, shared });
      this.#input.memory.baseline = undefined;
      this.live = await client.get(resourceAt(target), target);
      if (this.live) throw terminating(this.live);
      await this.#create();
    }
  }

  /** The object has moved away from a manifest that it once had. */
  async #repair(content: Content, live: AnyObject): Promise<void> {
    const { client, holder, target, memory } = this.#input;
    const before = await this.#fingerprint(content, live);
    const finalizers = content.body.metadata.finalizers?.filter((name) => live.metadata.finalizers?.includes(name));
    const body = { ...content.body, metadata: { ...content.body.metadata, finalizers } };
    const marks = marksOf(live);
    const rival = rivalWriter(holder, marks);
    // If no other work has changed its manifest since we last matched, this drift is not a work's doing.
    if (rival !== undefined && memory.holdersAtBaseline !== otherHolders(holder, marks)) {
      const trial = await writeContent(client, { ...target, force: true }, { body, marks, live, dryRun: true });
      if (before === (await this.#fingerprint(content, trial))) return this.#settle(content, live, false);
      throw lostTo(recordNameOf(rival, marks));
    }
    await this.#permitRepair(live);
    const written = await this.#write(body, live);
    await this.#settle(content, written, before !== (await this.#fingerprint(content, written)));
  }

  async #permitRepair(live: AnyObject | undefined): Promise<void> {
    const { client, clock, executor, target, memory } = this.#input;
    const waitMs = repairWaitMs(memory.repairs, clock.elapsed());
    if (waitMs > 0) throw fighting(live, waitMs);
    await checkExecutor(client, executor, target);
  }

  async #write(body: AnyObject, live: AnyObject): Promise<AnyObject> {
    const { client, holder, target } = this.#input;
    this.live = await writeContent(client, target, {
      body,
      marks: withContent(holder, marksOf(live), target.digest),
      live,
    });
    return this.live;
  }
}

/** A create can fail in any way because the object exists, without the label by which we would have seen it. */
function deservesFreshRead(error: unknown, seen: AnyObject | undefined): boolean {
  return seen ? isStale(error) || hasCode(error, 404, 422) : error instanceof ApiError;
}

function terminating({ metadata }: AnyObject): ManifestError {
  const finalizers = metadata.finalizers?.length ? `; it waits for finalizer ${metadata.finalizers.join(", ")}` : "";
  return new ManifestError(`the object is being deleted, and is made again once it is gone${finalizers}`, {
    retry: "onChange",
  });
}

function lostTo(record: string | undefined): ManifestError {
  const rival = record ? `the work of AppliedManifestWork ${record}` : "another work";
  const message = `conflict: ${rival} changed this object later, and its content stands until one of the two works changes`;
  return new ManifestError(message, { reason: "ApplyConflict", retry: "onChange" });
}

function fighting(live: AnyObject | undefined, waitMs: number): ManifestError {
  const newestFirst = live?.metadata.managedFields?.toSorted((a, b) => (b.time ?? "").localeCompare(a.time ?? ""));
  const manager = newestFirst?.find(
    (entry) => !entry.manager?.startsWith("work-agent") && entry.subresource !== "status",
  )?.manager;
  const deed = live
    ? `${manager ? `field manager ${manager}` : "something"} keeps changing`
    : "something keeps deleting";
  const message = `conflict: ${deed} this object, so repair is backing off; stop it, or leave its fields out of the manifest`;
  return new ManifestError(message, { reason: "ApplyConflict", retry: waitMs });
}
