/** Totals over the fleet, counted at each scrape. What is true of one node is for its agent to export. */

import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import type { NodeAgent } from "../../api/kinds/node-agent.ts";
import type { NodeRollout } from "../../api/kinds/node-rollout.ts";
import { phaseOf } from "../../api/maintenance.ts";
import { finalizers } from "../../api/names.ts";
import { hasFinalizer, isDeleting, type KubeObject, type Resource } from "../../api/object.ts";
import { bytesOrZero } from "../../api/quantity.ts";
import { rolloutConditions } from "../../api/reasons/nodes.ts";
import { claimConditions, groupConditions, volumeConditions } from "../../api/reasons/storage.ts";
import { workConditions } from "../../api/reasons/works.ts";
import {
  lvmLogicalVolumes,
  lvmVolumeGroups,
  manifestWorks,
  nodeAgents,
  nodeMaintenances,
  nodeRollouts,
} from "../../api/resources.ts";
import { isRetiring } from "../../api/retirement.ts";
import { gradeOf, type Trouble, troublesOf } from "../../diagnosis/diagnosis.ts";
import { isRetired } from "../../diagnosis/nodes.ts";
import { countBy, type Metric, type Sample } from "../../kube/meter.ts";
import { type Claim, claims } from "../../kube/volume-kinds.ts";
import type { HubContext } from "../context.ts";
import { type Inventory, volumeNameIn } from "../inventory/inventory.ts";
import { isRevoked } from "../streams/fleet.ts";

function metric(name: string, help: string, label: string): Metric {
  return { name: `nodeward_hub_${name}`, help, labelNames: [label] };
}

function sum<T>(items: readonly T[], amountOf: (item: T) => number | bigint | undefined): number {
  return items.reduce((total, item) => total + Number(amountOf(item) ?? 0), 0);
}

function workState(work: ManifestWork): string | undefined {
  // Without our finalizer it may belong to another hub.
  if (!hasFinalizer(work, finalizers.work)) return undefined;
  if (isDeleting(work)) return "Deleting";
  const applied = workConditions.applied.find(work.status?.conditions);
  if (!applied || applied.observedGeneration !== work.metadata.generation) return "Pending";
  return applied.status === "True" ? "Applied" : "NotApplied";
}

function evictionSamples(agents: readonly NodeAgent[]): Sample[] {
  const held = sum(agents, ({ status }) => status?.evictionCounts?.held);
  const pending = sum(agents, ({ status }) => status?.evictionCounts?.pending);
  return [
    [pending - held, { state: "Counting" }],
    [held, { state: "Held" }],
  ];
}

function capacitySamples(groups: readonly LvmVolumeGroup[]): Sample[] {
  const ready = groups.filter(({ status }) => groupConditions.ready.isTrue(status?.conditions));
  return [
    [sum(ready, ({ status }) => bytesOrZero(status?.vgFree)), { state: "Free" }],
    [sum(ready, ({ status }) => bytesOrZero(status?.allocatedSize)), { state: "Allocated" }],
  ];
}

/** What a claim waits for, unless that may rightly take any time, as a restore may. */
function awaitedBy(inventory: Inventory, claim: Claim): string | undefined {
  const { waiting, podBlocked, controllerResizeError } = claimConditions;
  const troubles = troublesOf("claim", claim.status?.conditions).filter(({ grade }) => grade !== "intended");
  const find = (wanted: { type: string }): Trouble | undefined => troubles.find(({ type }) => type === wanted.type);
  if (find(waiting)) return "Volume";
  // A pod that waits for a cordoned node is part of that node's maintenance.
  if (find(podBlocked)?.grade === "error") return "Pod";
  return find(controllerResizeError) && volumeNameIn(inventory.pvBoundTo(claim)) ? "Growth" : undefined;
}

/** As for `status`, what a retired node has left behind does not count. No agent would ever take its word back. */
function isLost(inventory: Inventory, volume: LvmLogicalVolume): boolean {
  if (volumeConditions.ready.find(volume.status?.conditions)?.reason !== "Lost") return false;
  return !isRetired(inventory.agents.get(inventory.nodeOf(volume))?.status);
}

function rolloutState({ status }: NodeRollout): string {
  const found = rolloutConditions.rolledOut.find(status?.conditions);
  if (!found) return "UnderWay";
  if (found.status === "True") return "Complete";
  if (found.reason === "Halted" || found.reason === "NodesFailed" || found.reason === "Undone") return "Halted";
  return gradeOf("rollout", found) === "error" ? "Blocked" : "UnderWay";
}

export function startMetrics({ scope, informers, inventory, fleet, switches }: HubContext): void {
  /** An unsynced cache gives no sample, since a count of 0 would be a claim. */
  function gaugeOf<T extends KubeObject>(resource: Resource<T>, what: Metric, read: (all: T[]) => Sample[]): void {
    const informer = informers.of(resource);
    scope.gauge(what, () => (informer.synced ? read([...informer.values()]) : []));
  }

  scope.gauge({ name: "nodeward_hub_streams", help: "Open streams of agents." }, () => [[fleet.sessions.size]]);
  scope.gauge({ name: "nodeward_hub_unsent_items", help: "Changes that wait for an agent to read them." }, () => [
    [sum([...fleet.sessions.values()], ({ outbox }) => outbox.size)],
  ]);
  gaugeOf(nodeAgents, metric("nodes", "Enrolled nodes.", "state"), (agents) =>
    countBy("state", ["Connected", "Disconnected", "Retiring"], agents, (agent) => {
      if (isRetiring(agent)) return "Retiring";
      return fleet.sessions.has(agent.metadata.name) ? "Connected" : "Disconnected";
    }),
  );
  gaugeOf(nodeRollouts, metric("rollouts", "NodeRollouts.", "state"), (rollouts) =>
    countBy("state", ["UnderWay", "Complete", "Halted", "Blocked"], rollouts, rolloutState),
  );

  if (switches.works) {
    gaugeOf(nodeAgents, metric("evictions", "Records whose eviction clock runs.", "state"), evictionSamples);
    gaugeOf(manifestWorks, metric("works", "ManifestWorks of enrolled nodes.", "state"), (works) =>
      countBy("state", ["Pending", "Applied", "NotApplied", "Deleting"], works, workState),
    );
  }
  if (switches.storage) {
    gaugeOf(lvmVolumeGroups, metric("capacity_bytes", "Space in Ready volume groups.", "state"), (groups) =>
      capacitySamples(groups.filter(({ spec }) => !isRevoked(fleet.enrolmentOf(spec?.local?.nodeName)))),
    );
    gaugeOf(lvmVolumeGroups, metric("volume_groups", "LVMVolumeGroups.", "phase"), (groups) =>
      countBy(
        "phase",
        ["Pending", "Ready", "NotReady", "Terminating"],
        groups,
        ({ status }) => status?.phase ?? "Pending",
      ),
    );
    gaugeOf(claims, metric("waiting_claims", "Claims that are held up.", "awaits"), (all) =>
      countBy("awaits", ["Volume", "Growth", "Pod"], all, (claim) => awaitedBy(inventory, claim)),
    );
    const lost = { name: "nodeward_hub_lost_volumes", help: "LVMLogicalVolumes whose data is not on their node." };
    gaugeOf(lvmLogicalVolumes, lost, (volumes) => [[volumes.filter((volume) => isLost(inventory, volume)).length]]);
    const phases = ["Pending", "Created", "Resizing", "Cleaning", "Failed"];
    gaugeOf(lvmLogicalVolumes, metric("volumes", "LVMLogicalVolumes.", "phase"), (volumes) =>
      countBy("phase", phases, volumes, ({ status }) => status?.phase ?? "Pending"),
    );
  }
  if (switches.maintenance) {
    const phases = ["Pending", "Scheduled", "Cordon", "WaitForPodCompletion", "Draining", "Ready", "RequestorFailed"];
    gaugeOf(nodeMaintenances, metric("maintenances", "NodeMaintenances.", "phase"), (requests) =>
      countBy("phase", phases, requests, phaseOf),
    );
  }
}
