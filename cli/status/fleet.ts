import { type LabelSelector, matchesSelector } from "../../api/label-selector.ts";
import { labelValueFor } from "../../api/names.ts";
import type { Fleet, Gap } from "../../diagnosis/problems.ts";
import { messageOf } from "../../kube/log.ts";
import type { StatusKind } from "../../proto/status-service.ts";
import { type StatusClient, SwitchedOff } from "./status-client.ts";

/** Each kind's name in `-o json`. */
export const listNames = {
  Agent: "agents",
  Node: "nodes",
  Group: "groups",
  Work: "works",
  Volume: "volumes",
  Snapshot: "snapshots",
  Claim: "waitingClaims",
  Pool: "pools",
  Rollout: "rollouts",
  Maintenance: "maintenances",
  Eviction: "evictions",
  BackupStore: "backupStores",
  BackupPolicy: "backupPolicies",
  Backup: "backups",
  Move: "moves",
  MaintenancePolicy: "maintenancePolicies",
} as const satisfies Record<StatusKind, string>;

export const allKinds = Object.keys(listNames) as StatusKind[];

/** Without one of these the command fails. The others need rights that its callers may not have. */
export const essentialKinds: readonly StatusKind[] = ["Agent", "Work", "Volume", "Eviction"];

export interface Filter {
  node?: string;
  /** For the labels of Nodes. */
  selector?: LabelSelector;
  pool?: string;
}

export function fleetOf(itemsOf: (kind: StatusKind) => object[], gaps: Fleet["gaps"]): Fleet {
  return { items: Object.fromEntries(allKinds.map((kind) => [kind, itemsOf(kind)])) as Fleet["items"], gaps };
}

function gapOf(error: unknown): Gap {
  return { message: messageOf(error), isSwitchedOff: error instanceof SwitchedOff };
}

/** Asks about every kind at once, and gives those for which it failed. It throws if none could be had. */
export async function gapsIn(ask: (kind: StatusKind) => Promise<unknown>): Promise<Fleet["gaps"]> {
  const results = await Promise.allSettled(allKinds.map(ask));
  const [first] = results;
  if (first?.status === "rejected" && results.every((each) => each.status === "rejected")) throw first.reason;
  return Object.fromEntries(
    results.flatMap((each, at) => (each.status === "rejected" ? [[allKinds[at], gapOf(each.reason)]] : [])),
  );
}

export async function readFleet(hub: StatusClient, node: string | undefined): Promise<Fleet> {
  const lists = new Map<StatusKind, object[]>();
  const gaps = await gapsIn(async (kind) => lists.set(kind, await hub.list(kind, node)));
  return fleetOf((kind) => lists.get(kind) ?? [], gaps);
}

/** What went wrong in reading these kinds. A feature that is switched off is no failure. */
export function failuresOf({ gaps }: Fleet, kinds: readonly StatusKind[]): string[] {
  const failed = kinds.flatMap((kind) => gaps[kind] ?? []).filter(({ isSwitchedOff }) => !isSwitchedOff);
  return [...new Set(failed.map(({ message }) => message))];
}

function chooser({ items, gaps }: Fleet, { node, selector, pool }: Filter): (node: string) => boolean {
  if (selector && gaps.Node) throw new Error(`--selector needs the Nodes' labels, but ${gaps.Node.message}`);
  if (pool && gaps.Agent) throw new Error(`--pool needs the agents, but ${gaps.Agent.message}`);
  const labelled = new Set(
    items.Node.filter(({ labels }) => matchesSelector(selector, labels)).map(({ name }) => name),
  );
  const members = new Set(items.Agent.filter((agent) => agent.pool === pool).map(({ name }) => name));
  return (name) => (!node || name === node) && (!selector || labelled.has(name)) && (!pool || members.has(name));
}

/** The chosen nodes' items, with the pools that they are in and the rollouts that have reached them. */
export function filtered(fleet: Fleet, filter: Filter): Fleet {
  if (!filter.node && !filter.selector && !filter.pool) return fleet;
  const { items, gaps } = fleet;
  const isChosen = chooser(fleet, filter);
  const on = <Item extends { node: string }>(all: Item[]): Item[] => all.filter(({ node }) => isChosen(node));
  const [agents, works] = [items.Agent.filter(({ name }) => isChosen(name)), on(items.Work)];
  const pools = new Set([filter.pool, ...agents.map(({ pool }) => pool)]);
  const rollouts = new Set(works.map(({ rollout }) => rollout));
  const backedUp = new Set(on(items.Backup).map(({ namespace }) => namespace));
  return {
    gaps,
    items: {
      Agent: agents,
      Node: items.Node.filter(({ name }) => isChosen(name)),
      Group: on(items.Group),
      Work: works,
      Volume: on(items.Volume),
      Snapshot: on(items.Snapshot),
      Claim: on(items.Claim),
      Maintenance: on(items.Maintenance),
      Eviction: on(items.Eviction),
      Backup: on(items.Backup),
      Move: on(items.Move),
      BackupStore: items.BackupStore,
      BackupPolicy: items.BackupPolicy.filter(({ namespace }) => backedUp.has(namespace)),
      MaintenancePolicy: items.MaintenancePolicy,
      Pool: items.Pool.filter(({ name }) => pools.has(name)),
      Rollout: items.Rollout.filter(
        ({ name, pool, activeNodes }) =>
          pool === filter.pool || rollouts.has(labelValueFor(name)) || activeNodes.some(isChosen),
      ),
    },
  };
}

/** Empty tables for a mistyped name would read as healthy, idle nodes. */
export function checkFilter({ items, gaps }: Fleet, { node, selector, pool }: Filter): void {
  if (pool && !gaps.Pool && !items.Pool.some(({ name }) => name === pool)) {
    throw new Error(`there is no NodePool named ${JSON.stringify(pool)}`);
  }
  if (gaps.Agent || items.Agent.length > 0) return;
  if (selector || (node && pool)) throw new Error("no node that has enrolled with the hub matches the filters");
  if (node) throw new Error(`no node named ${JSON.stringify(node)} has enrolled with the hub`);
}
