import type { MaintenanceOperatorConfig } from "../api/kinds/maintenance-operator-config.ts";
import type { NodePool } from "../api/kinds/node-pool.ts";
import { objectKey } from "../api/object.ts";
import { Listeners } from "../kube/listeners.ts";
import type { Logger } from "../kube/log.ts";

/** A bound on maintenance. A request is admitted only if every limit that covers its node has room. */
export interface MaintenanceLimit {
  /** As a waiting request's message names it, like "NodePool db". */
  name: string;
  /** The nodes it covers. Percentages are of those among them that exist. */
  nodes: ReadonlySet<string>;
  /** A number, or a percentage that is rounded up. Default: no bound. */
  maxParallelOperations?: number | string;
  /** A number, or a percentage that is rounded down. Default: no bound. */
  maxUnavailable?: number | string;
  /** Nothing more is admitted. What has been goes on. */
  paused?: boolean;
}

export type Bounds = Pick<MaintenanceLimit, "maxParallelOperations" | "maxUnavailable">;

/** The key of the one MaintenanceOperatorConfig that counts. */
export function configKeyIn(hubNamespace: string): string {
  return objectKey({ namespace: hubNamespace, name: "default" });
}

/** The cluster's budget, which caps every other limit. Without a config it is one node at a time. */
export function clusterBoundsOf(config: MaintenanceOperatorConfig | undefined): Bounds {
  const { maxParallelOperations = 1, maxUnavailable } = config?.spec ?? {};
  return { maxParallelOperations, maxUnavailable };
}

export function clusterLimitOf(
  key: string,
  config: MaintenanceOperatorConfig | undefined,
): Omit<MaintenanceLimit, "nodes"> {
  return { name: `the cluster's budget (MaintenanceOperatorConfig ${key})`, ...clusterBoundsOf(config) };
}

/** None for a pool that sets no bound and is not paused. */
export function poolLimitOf({ metadata: { name }, spec }: NodePool, nodes: ReadonlySet<string>): MaintenanceLimit[] {
  return spec.maintenance || spec.paused
    ? [{ ...spec.maintenance, name: `NodePool ${name}`, nodes, paused: spec.paused }]
    : [];
}

/** Upstream's CRD lets any string through. */
export function boundsProblem({ maxParallelOperations, maxUnavailable }: Bounds): string | undefined {
  const isValid = (bound: number | string): boolean => (typeof bound === "number" ? bound >= 0 : /^\d+%$/.test(bound));
  const [name, bound] =
    Object.entries({ maxParallelOperations, maxUnavailable }).find(([, each]) => !isValid(each ?? 0)) ?? [];
  return name && `${name} is ${JSON.stringify(bound)}, which is neither a number of nodes nor a percentage`;
}

/** A bound as a number of nodes, out of `total`. */
export function countOf(bound: number | string | undefined, total: number, round: (share: number) => number): number {
  if (typeof bound === "string") return round((Number.parseInt(bound, 10) * total) / 100);
  return bound ?? Number.POSITIVE_INFINITY;
}

/** Of the candidates, in their order, the first `count` that the MaintenancePolicies would admit together now. */
export type NodeChooser = (candidates: readonly string[], count: number, terms: { isUrgent: boolean }) => string[];

/** How the admitter helps a requestor that has a choice of nodes. */
interface Adviser {
  /** Undefined while there is no policy. */
  chooser(): NodeChooser | undefined;
}

interface LimitSource {
  /** Nothing is admitted anywhere before this resolves. */
  whenSynced: Promise<unknown>;
  /** Read afresh for each decision, so it should be cheap. Call `changed` when its answer changes. */
  limits(): Iterable<MaintenanceLimit>;
}

/** Features hand their limits in here, so that one admitter decides against all of them. */
export class MaintenanceLimits {
  readonly #sources: LimitSource[] = [];
  readonly #unsynced = new Set<LimitSource>();
  readonly #listeners: Listeners;
  /** Set by the admitter, where this hub runs one. */
  adviser: Adviser | undefined;
  /** Called when its advice may have changed. */
  readonly adviceChanges: Listeners;

  constructor(log: Logger) {
    this.adviceChanges = new Listeners(log);
    this.#listeners = new Listeners(log);
  }

  /** Must be called while the hub starts, before its first `await`: the admitter cannot wait for what it never saw. */
  add(source: LimitSource): void {
    this.#sources.push(source);
    this.#unsynced.add(source);
    const synced = (): void => {
      this.#unsynced.delete(source);
      this.changed();
    };
    // A source that fails stays unsynced, and reports that itself.
    source.whenSynced.then(synced, () => {});
  }

  changed(): void {
    this.#listeners.emit();
  }

  onChange(listener: () => void): () => void {
    return this.#listeners.add(listener);
  }

  /** Undefined until every source has synced. */
  all(): MaintenanceLimit[] | undefined {
    return this.#unsynced.size > 0 ? undefined : this.#sources.flatMap((source) => [...source.limits()]);
  }
}
