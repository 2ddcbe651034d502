import type { Finding } from "../../api/conditions.ts";
import { jsonEqual } from "../../api/json.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { groupConditions, volumeConditions } from "../../api/reasons/storage.ts";
import type { ForeignGroup, OrphanStatus } from "../../proto/generated/agent.ts";
import {
  type Desired,
  deviceKind,
  foreignGroupKind,
  groupKind,
  type Kind,
  orphanKind,
  type Report,
  snapshotKind,
  storageHealthKind,
  taggedGroupKind,
  volumeKind,
} from "../../proto/stream.ts";
import type { AgentContext } from "../context.ts";
import { Rescans } from "../stream/rescans.ts";
import type { HubLink } from "../stream/stream.ts";
import type { Group } from "./lvm/state.ts";
import { hasOtherSystemId, isManaged, otherNodeOf, ownerOf, tagOf } from "./lvm/tags.ts";
import type { DesiredState, ItemKind } from "./plan/decision.ts";
import { groupStatus, poolSpaces } from "./plan/group-report.ts";
import type { Scan } from "./scanner.ts";

const itemKinds = [groupKind, volumeKind, snapshotKind];

function healthOf({ canActivate, devicesProblem, unread }: Scan): Finding {
  const { storageReady: ready } = nodeConditions;
  if (devicesProblem) return ready.make(false, "ScanFailed", `the node's devices are unknown: ${devicesProblem}`);
  if (unread) return ready.make(true, "PartlyRead", `LVM cannot read all of the node's groups: ${unread}`);
  if (canActivate) return ready.make(true, "Ready", "LVM and device-mapper work");
  const message = "the node has no device-mapper: volumes are allocated but not active, and there are no thin pools";
  return ready.make(true, "NoDeviceMapper", message);
}

function foreignPartOf({ name, uuid, volumes }: Group): ForeignGroup {
  const foreign = volumes.filter((each) => !ownerOf(each) && !tagOf(each, "temporary") && !tagOf(each, "growthOf"));
  return {
    name,
    uuid,
    volumes: foreign.flatMap(({ name, uuid, type, sizeBytes, pool, origin }) =>
      type === "part"
        ? []
        : { name, uuid, type: type === "classic" ? "other" : type, sizeBytes: `${sizeBytes}`, pool, origin },
    ),
  };
}

/** Storage's end of the stream: the desired state that come down it, and the reports that go up. */
export class StorageStream {
  readonly rescans: Rescans;
  readonly #link: HubLink;
  readonly #nodeName: string;
  readonly #seen = new Map<string, string>();

  constructor({ scope, link, nodeName }: AgentContext, onChange: () => void) {
    this.#link = link;
    this.#nodeName = nodeName;
    this.rescans = new Rescans(link, onChange);
    for (const kind of [...itemKinds, deviceKind, taggedGroupKind, foreignGroupKind, orphanKind, storageHealthKind])
      link.reporter(kind);
    for (const kind of itemKinds) {
      scope.defer(link.mirror(kind).onChange(onChange));
      scope.defer(link.mirror(kind).onSync(onChange));
    }
  }

  /** By UID, the UUID that was reported for an item. */
  get seen(): ReadonlyMap<string, string> {
    return this.#seen;
  }

  desired(): DesiredState {
    const itemsOf = <K extends Kind>(kind: K): Desired<K>[] => [...this.#link.mirror(kind).items.values()];
    const complete = itemKinds.every((kind) => this.#link.mirror(kind).synced);
    return { groups: itemsOf(groupKind), volumes: [...itemsOf(volumeKind), ...itemsOf(snapshotKind)], complete };
  }

  /** Whether the hub has said nothing new about the item. */
  stillWants(item: Desired<ItemKind>): boolean {
    return this.#link.mirror(item.kind).items.get(item.name) === item;
  }

  isNews({ kind, name, uid, revision }: Desired<ItemKind>, report: Report<ItemKind>): boolean {
    const whole = { kind, name, uid, revision, state: "Pending", conditions: [], ...report };
    return !jsonEqual(this.#link.reporter(kind).get(name), whole);
  }

  answer({ kind, name, uid, revision }: Desired<ItemKind>, report: Report<ItemKind>): void {
    const uuid = report.status?.uuid;
    if (uuid) this.#seen.set(uid, uuid);
    this.#link.reporter(kind).set(name, { ...report, uid, revision });
  }

  /** Drops what was said about items that are gone. */
  prune({ groups, volumes, complete }: DesiredState): void {
    if (!complete) return;
    const uids = new Set([...groups, ...volumes].map(({ uid }) => uid));
    for (const uid of this.#seen.keys()) if (!uids.has(uid)) this.#seen.delete(uid);
    for (const reporter of itemKinds.map((kind) => this.#link.reporter(kind))) {
      for (const { name, uid } of reporter.all()) if (!uids.has(uid)) reporter.delete(name);
      reporter.markComplete();
    }
  }

  reportNode(scan: Scan, orphans: ReadonlyMap<string, OrphanStatus> | undefined): void {
    const { devices, groups } = scan;
    this.reportHealth(healthOf(scan));
    if (orphans) this.#replace(orphanKind, [...orphans], ([uuid, status]) => [uuid, { status }]);
    const usable = groups.filter(
      (group) => !group.ambiguous && !otherNodeOf(group, scan) && !hasOtherSystemId(group, scan),
    );
    this.#replace(foreignGroupKind, usable, (group) => [group.uuid, { status: foreignPartOf(group) }]);
    // An import needs the devices' names, and the last report may hold a group that has since been removed.
    const tagged = groups.filter((group) => isManaged(group) && !group.ambiguous && !hasOtherSystemId(group, scan));
    if (devices)
      this.#replace(deviceKind, devices, ({ name, status, consumable }) => [
        name,
        { status, conditions: [consumable] },
      ]);
    this.#replace(taggedGroupKind, devices ? tagged : [], (group) => [
      group.uuid,
      { status: groupStatus(group, poolSpaces(group, []), scan) },
    ]);
  }

  /** Undefined says that the node has no storage to speak of. */
  reportHealth(health: Finding | undefined): void {
    this.#replace(storageHealthKind, health ? [health] : [], (each) => [this.#nodeName, { conditions: [each] }]);
  }

  /** Says of every item that its state is unknown. The hub keeps the phases and sizes it has. */
  reportUnknown(reason: "ScanFailed" | "LVMNotFound" | "StorageOff", message: string): void {
    const desired = this.desired();
    for (const item of [...desired.groups, ...desired.volumes]) {
      const unknown =
        item.kind === groupKind
          ? groupConditions.vgReady.make("Unknown", reason, message)
          : volumeConditions.ready.make("Unknown", reason, message);
      this.answer(item, { conditions: [unknown] });
    }
    this.prune(desired);
    this.rescans.answer(this.rescans.unanswered());
  }

  #replace<K extends Kind, T>(kind: K, things: readonly T[], entryOf: (thing: T) => [string, Report<K>]): void {
    const reporter = this.#link.reporter(kind);
    const reports = new Map(things.map(entryOf));
    for (const name of reporter.names()) if (!reports.has(name)) reporter.delete(name);
    for (const [name, report] of reports) reporter.set(name, report);
    reporter.markComplete();
  }
}
