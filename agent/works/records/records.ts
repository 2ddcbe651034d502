/**
 * An agent's record of each work, the AppliedManifestWork. Begin with `Records` below, which reads and writes them.
 * ledger.ts is the format of what a record lists, and ledger-plan.ts decides what goes into it and what is pruned.
 */

import { jsonEqual } from "../../../api/json.ts";
import type { AppliedManifestWork, AppliedResource } from "../../../api/kinds/applied-manifest-work.ts";
import { annotations, finalizers, labels, labelValueFor, recordNameFor } from "../../../api/names.ts";
import { hasFinalizer, isDeleting } from "../../../api/object.ts";
import { appliedManifestWorks } from "../../../api/resources.ts";
import { hasCode, ignoring } from "../../../kube/api-error.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { Informer } from "../../../kube/informer.ts";
import type { Welcome } from "../../../proto/generated/agent.ts";
import { type Desired, workKind } from "../../../proto/stream.ts";
import type { AgentContext } from "../../context.ts";
import { encodeLedger, type Ledger } from "./ledger.ts";

export type WorkRecord = AppliedManifestWork;

/** A GitOps tool would take a record with one of these for a stray object of its own, and prune it. */
const trackingLabel =
  /^(app\.kubernetes\.io\/instance$|argocd\.argoproj\.io\/|applyset\.kubernetes\.io\/|\w+\.toolkit\.fluxcd\.io\/)/;

export function recordNameOfWork(hub: Welcome, work: string): string {
  return recordNameFor(hub.workNamespace, hub.hubHash, work);
}

/** The order in which upstream keeps an inventory. */
function byAddress(left: AppliedResource, right: AppliedResource): number {
  const key = ({ group, version, resource, namespace, name }: AppliedResource): string =>
    [group, version, resource, namespace, name].join("\0");
  return key(left) < key(right) ? -1 : 1;
}

/** This node's AppliedManifestWorks. Every write fails with 409 unless the record is as it was seen. */
export class Records {
  readonly informer: Informer<WorkRecord>;
  readonly ofWork: (work: string) => WorkRecord[];
  readonly #client: KubeClient;
  readonly #agentId: string;
  readonly #asWritten = new WeakSet<WorkRecord>();
  readonly #nodeLabel: Record<string, string>;

  constructor({ scope, client, nodeName, agentId }: AgentContext) {
    this.#client = client;
    this.#agentId = agentId;
    this.#nodeLabel = { [labels.node]: labelValueFor(nodeName) };
    const selection = { labelSelector: `${labels.node}=${labelValueFor(nodeName)}`, pageSize: 250 };
    this.informer = new Informer(scope, client, appliedManifestWorks, { selection });
    this.ofWork = this.informer.index((record) => [record.spec.manifestWorkName]);
  }

  isOurs(record: WorkRecord): boolean {
    return record.spec.agentID === this.#agentId;
  }

  /** Whether the last change to a record was our own. */
  isAsWritten(name: string): boolean {
    const record = this.informer.get(name);
    return record !== undefined && this.#asWritten.has(record);
  }

  /** For before something is concluded from a record's absence, or done on its word. */
  readLive(name: string): Promise<WorkRecord | undefined> {
    return this.#client.get(appliedManifestWorks, { name });
  }

  async create(hub: Welcome, work: Desired<typeof workKind>, ledger: Ledger): Promise<WorkRecord> {
    const name = recordNameOfWork(hub, work.name);
    const metadata = {
      name,
      labels: {
        ...Object.fromEntries(Object.entries(work.labels).filter(([key]) => !trackingLabel.test(key))),
        ...this.#nodeLabel,
      },
      annotations: notes(work, ledger),
      finalizers: [finalizers.record],
    };
    const spec = { hubHash: hub.hubHash, agentID: this.#agentId, manifestWorkName: work.name };
    try {
      return this.#wrote(await this.#client.create(appliedManifestWorks, { metadata, spec }));
    } catch (error) {
      // It may have lost the label by which we watch it. The next pass then starts from its ledger.
      const existing = hasCode(error, 409) ? await this.readLive(name) : undefined;
      if (existing) this.informer.wrote(await this.claim(existing));
      throw error;
    }
  }

  /** Makes a record ours, labelled and guarded by the finalizer. */
  async claim(record: WorkRecord): Promise<WorkRecord> {
    const { labels: present, finalizers: others = [] } = record.metadata;
    const isGuarded = hasFinalizer(record, finalizers.record) || isDeleting(record);
    if (isGuarded && this.isOurs(record) && present?.[labels.node] === this.#nodeLabel[labels.node]) return record;
    const metadata = { labels: this.#nodeLabel, finalizers: isGuarded ? others : [...others, finalizers.record] };
    return this.#patch(record, { metadata, spec: { agentID: this.#agentId } });
  }

  async writeLedger(record: WorkRecord, work: Desired<typeof workKind>, ledger: Ledger): Promise<WorkRecord> {
    const wanted = { [annotations.evictionGracePeriod]: null, ...notes(work, ledger) };
    const same = Object.entries(wanted).every(([key, value]) => (record.metadata.annotations?.[key] ?? null) === value);
    return same ? record : this.#patch(record, { metadata: { annotations: wanted } });
  }

  /** Lists those of the objects that are known to exist. */
  async writeInventory(record: WorkRecord, objects: AppliedResource[]): Promise<WorkRecord> {
    const appliedResources = objects
      .filter(({ uid }) => uid !== undefined)
      .map(({ group, version, resource, namespace, name, uid }) => ({ group, version, resource, namespace, name, uid }))
      .sort(byAddress);
    if (jsonEqual(record.status?.appliedResources ?? [], appliedResources)) return record;
    return this.#patch(record, { status: { appliedResources } }, "status");
  }

  /** Null stops the clock. */
  async writeEvictionStart(record: WorkRecord, evictionStartTime: string | null): Promise<WorkRecord> {
    if ((record.status?.evictionStartTime ?? null) === evictionStartTime) return record;
    return this.#patch(record, { status: { evictionStartTime } }, "status");
  }

  /** Starts the record's deletion. The finalizer holds it until its objects are dealt with. */
  async delete(record: WorkRecord): Promise<void> {
    await this.#client.delete(appliedManifestWorks, (await this.claim(record)).metadata);
  }

  /** Lets a record go. The garbage collector then deletes whatever still refers to it. */
  async release(record: WorkRecord): Promise<void> {
    const rest = record.metadata.finalizers?.filter((name) => name !== finalizers.record) ?? [];
    if (isDeleting(record)) {
      await ignoring([404], this.#client.patchSeen(appliedManifestWorks, record, { metadata: { finalizers: rest } }));
    } else {
      await this.#client.delete(
        appliedManifestWorks,
        (await this.#patch(record, { metadata: { finalizers: rest } })).metadata,
      );
    }
  }

  #wrote(written: WorkRecord): WorkRecord {
    const record = this.informer.wrote(written);
    const cached = this.informer.get(record.metadata.name);
    if (cached && cached.metadata.resourceVersion === record.metadata.resourceVersion) this.#asWritten.add(cached);
    return record;
  }

  async #patch(record: WorkRecord, patch: object, subresource?: string): Promise<WorkRecord> {
    return this.#wrote(await this.#client.patchSeen(appliedManifestWorks, record, patch, { subresource }));
  }
}

/** The grace period is copied, since it is needed when the work is gone. */
function notes(work: Desired<typeof workKind>, ledger: Ledger): Record<string, string> {
  const gracePeriod = work.annotations[annotations.evictionGracePeriod];
  return {
    [annotations.ledger]: encodeLedger(ledger),
    ...(gracePeriod !== undefined && { [annotations.evictionGracePeriod]: gracePeriod }),
  };
}
