import { canUndoDeletion, wasBoundHere } from "../../api/claim-names.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import { labelValueFor } from "../../api/names.ts";
import { isDeleting } from "../../api/object.ts";
import { isRetiring } from "../../api/retirement.ts";
import { MultiMap } from "../../kube/multi-map.ts";
import type { PersistentVolume } from "../../kube/volume-kinds.ts";
import { orphanKind, volumeKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { claimKeyOf, holdsDataOf, type Inventory, volumeNameIn } from "../inventory/inventory.ts";
import { nodeLabelOf } from "../inventory/node-claims.ts";
import { isUnused } from "./persistent-volume-plan.ts";

/**
 * Whether the admin has given up what is on the node, so that its claims may start afresh elsewhere. Until the
 * retirement has ended, force may not count: the agent may be connected, or the order meant for another machine.
 */
export function isWrittenOff(agent: NodeAgent | undefined): boolean {
  return isRetiring(agent) && agent?.spec?.force === true && agent.status?.retirement?.ending !== undefined;
}

interface OldData {
  /** What holds it. */
  holder: string;
  /** Set where `nodeward orphans adopt` would refuse it. */
  whyNotAdoptable?: string;
}

interface Report {
  node: string;
  /** Of the report: an orphan's UUID, or the name of an object that has vanished. */
  name: string;
  claim: string;
}

/** What nodes report, by the claim that it was made for. */
class ReportsByClaim {
  readonly #byReport = new Map<string, Report>();
  readonly #byClaim = new MultiMap<Report>();

  of(claim: string): Report[] {
    return [...this.#byClaim.get(claim)];
  }

  set(node: string, name: string, claim: string | undefined): void {
    const key = `${node}/${name}`;
    const former = this.#byReport.get(key);
    if (former) this.#byClaim.delete(former.claim, former);
    this.#byReport.delete(key);
    if (!claim) return;
    const report = { node, name, claim };
    this.#byReport.set(key, report);
    this.#byClaim.add(claim, report);
  }
}

/** Finds the data that an earlier claim of the same namespace and name has left. */
export class OldDataFinder {
  readonly #context: HubContext;
  readonly #inventory: Inventory;
  /** From the reports, which unlike a NodeAgent's status have every orphan. */
  readonly #orphans = new ReportsByClaim();
  /** Volumes whose objects went without their agent's answer. They are orphans, though it may be away and not know. */
  readonly #vanished = new ReportsByClaim();
  readonly #agentsListing: (claim: string) => NodeAgent[];
  readonly #writtenOff: (nodeLabel: string) => NodeAgent[];

  constructor(context: HubContext) {
    const { scope, fleet, inventory } = context;
    const [orphans, volumes] = [fleet.reports(orphanKind), fleet.reports(volumeKind)];
    this.#context = context;
    this.#inventory = inventory;
    this.#agentsListing = inventory.agents.index(({ status }) =>
      (status?.orphans ?? []).flatMap(({ claim }) => claim ?? []),
    );
    this.#writtenOff = inventory.agents.index((agent) =>
      isWrittenOff(agent) ? [labelValueFor(agent.metadata.name)] : [],
    );
    const isReported = (node: string, name: string): boolean => Boolean(volumes.of(node).get(name)?.status?.uuid);
    scope.defer(
      orphans.onChange((node, uuid) => this.#orphans.set(node, uuid, orphans.of(node).get(uuid)?.status.claim)),
    );
    scope.defer(volumes.onChange((node, name) => isReported(node, name) || this.#vanished.set(node, name, undefined)));
    scope.defer(
      inventory.volumes.onChange((name, now, before) => {
        const node = inventory.nodeOf(now ?? before);
        if (node === undefined) return;
        const hasVanished = !now && inventory.nodes.get(node) !== undefined && isReported(node, name);
        this.#vanished.set(node, name, hasVanished ? claimKeyOf(before) : undefined);
      }),
    );
  }

  /** Names one such thing, if there is any. */
  of(claim: string): OldData | undefined {
    const pv = this.#inventory.pvsFor(claim).find((each) => this.#keepsData(each));
    if (pv)
      return { holder: `PersistentVolume ${pv.metadata.name}`, whyNotAdoptable: this.#whyNotAdoptable(pv, claim) };
    const volume = this.#inventory.volumesFor(claim).find((each) => this.#isLeftOver(each));
    const holder = volume ? `LVMLogicalVolume ${volume.metadata.name}` : this.#orphanOf(claim);
    return holder ? { holder } : undefined;
  }

  /** Whether the claim's old data has this name, so that a new volume of that name would turn out to be the old one. */
  hasName(claim: string, volume: string): boolean {
    const reports = this.#context.fleet.reports(orphanKind);
    return (
      this.#inventory.volumes.get(volume) !== undefined ||
      this.#vanished.of(claim).some(({ name }) => name === volume) ||
      this.#orphans.of(claim).some(({ node, name }) => reports.of(node).get(name)?.status.lvName === volume)
    );
  }

  #counts(node: string | undefined): boolean {
    return node === undefined || !isWrittenOff(this.#inventory.agents.get(node));
  }

  #keepsData(pv: PersistentVolume): boolean {
    const name = volumeNameIn(pv);
    if (name === undefined || (wasBoundHere(pv) && pv.spec.persistentVolumeReclaimPolicy === "Delete")) return false;
    // Forced retirement takes the volume's object away, so that cannot name the node.
    const label = nodeLabelOf(pv);
    return label === undefined || this.#writtenOff(label).length === 0;
  }

  #whyNotAdoptable(pv: PersistentVolume, claim: string): string | undefined {
    const name = volumeNameIn(pv);
    const volume = this.#inventory.volumeOf(pv);
    if (volume && isDeleting(volume) && !canUndoDeletion(volume)) return `LVMLogicalVolume ${name} is being deleted`;
    if ((volume && holdsDataOf(volume, pv)) || this.#orphanOf(claim)) return undefined;
    return volume
      ? `it does not have the UUID of LVMLogicalVolume ${name}`
      : "it has no LVMLogicalVolume, and no node reports its volume";
  }

  #isLeftOver(volume: LvmLogicalVolume): boolean {
    if (isDeleting(volume) || this.#inventory.pvsOf(volume.metadata.name).length > 0) return false;
    if (isUnused(volume, this.#inventory.groups.get(volume.spec.lvmVolumeGroupName))) return false;
    return this.#counts(this.#inventory.nodeOf(volume));
  }

  #orphanOf(claim: string): string | undefined {
    const { fleet } = this.#context;
    const recorded = this.#agentsListing(claim)
      .map(({ metadata }) => metadata.name)
      .filter((node) => !fleet.reports(orphanKind).isComplete(node));
    const node = [...this.#orphans.of(claim), ...this.#vanished.of(claim)]
      .map((report) => report.node)
      .filter((each) => fleet.sessions.has(each) || this.#inventory.agents.get(each))
      .concat(recorded)
      .find((each) => this.#counts(each));
    return node && `an orphan on node ${node}`;
  }
}
