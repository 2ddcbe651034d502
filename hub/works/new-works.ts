import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import { limits } from "../../api/limits.ts";
import { finalizers } from "../../api/names.ts";
import { hasFinalizer, isDeleting } from "../../api/object.ts";

/**
 * Finds the works whose record the agent may write while the hub adds the finalizer. That saves a work one write's
 * time if it comes alone. In a burst nothing is idle, and sending each work twice would only add to the load.
 */
export class NewWorks {
  /** By namespace. A work is new until it has a status. */
  readonly #counts = new Map<string | undefined, { all: number; fresh: number }>();

  changed(after: ManifestWork | undefined, before: ManifestWork | undefined): void {
    if (after) this.#count(after, 1);
    if (before) this.#count(before, -1);
  }

  /** Whether it waits only for the finalizer, provided that its node is enrolled and nothing holds it. */
  isLoneArrival(work: ManifestWork): boolean {
    if (work.status || isDeleting(work) || hasFinalizer(work, finalizers.work)) return false;
    const counts = this.#counts.get(work.metadata.namespace);
    return counts?.fresh === 1 && counts.all <= limits.itemsPerNode;
  }

  #count({ metadata: { namespace }, status }: ManifestWork, change: number): void {
    const { all = 0, fresh = 0 } = this.#counts.get(namespace) ?? {};
    if (all + change === 0) this.#counts.delete(namespace);
    else this.#counts.set(namespace, { all: all + change, fresh: fresh + (status ? 0 : change) });
  }
}
