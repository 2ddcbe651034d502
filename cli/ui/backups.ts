/** The tables of the kinds by which a volume outlives its node. */

import { objectKey } from "../../api/object.ts";
import { backupConditions } from "../../api/reasons/backups.ts";
import type { Rows } from "../../proto/page.ts";
import { type Listing, type Model, perModel } from "./model.ts";

export const backupsOf = perModel((model): Listing<Rows["backups"]> => {
  const rows = model.fleet.items.Backup.map((backup) => {
    const { namespace, conditions, phase, progress, store } = backup;
    const key = objectKey(backup);
    const standing = model.standings.of("backup", key, conditions, phase || "Pending");
    return {
      key,
      ...standing,
      state: phase === "Running" ? `Running ${progress}` : standing.state,
      claim: `${namespace}/${backup.claim}`,
      store,
      at: backup.cutAt || backup.createdAt,
      sizeBytes: Number(backup.sizeBytes),
      addedBytes: Number(backup.addedBytes),
      isRestorable: !backup.deleting && backupConditions.ready.isTrue(conditions),
    };
  });
  return { rows, unknown: model.gapsIn("Backup") };
});

export function backupPoliciesOf(model: Model): Listing<Rows["backupPolicies"]> {
  const rows = model.fleet.items.BackupPolicy.map((policy) => {
    const { conditions, store, schedule, claims, succeededAt, nextAt } = policy;
    const key = objectKey(policy);
    return {
      key,
      ...model.standings.of("backuppolicy", key, conditions, "Scheduled"),
      store,
      schedule,
      claims,
      succeededAt,
      nextAt,
    };
  });
  return { rows, unknown: model.gapsIn("BackupPolicy") };
}

export function storesOf(model: Model): Listing<Rows["stores"]> {
  const rows = model.fleet.items.BackupStore.map(
    ({ name: key, conditions, endpoint, bucket, prefix, readOnly, checkedAt }) => {
      const address = [endpoint, bucket, prefix].filter(Boolean).join("/");
      return {
        key,
        ...model.standings.of("store", key, conditions, readOnly ? "Read-only" : "Reachable"),
        address,
        checkedAt,
      };
    },
  );
  return { rows, unknown: model.gapsIn("BackupStore") };
}

export function movesOf(model: Model): Listing<Rows["moves"]> {
  const rows = model.fleet.items.Move.map((move) => {
    const { namespace, conditions, phase, node, toNode, progress, createdAt: since } = move;
    const key = objectKey(move);
    const claim = `${namespace}/${move.claim}`;
    return {
      key,
      ...model.standings.of("move", key, conditions, phase || "Pending"),
      claim,
      node,
      toNode,
      progress,
      since,
    };
  });
  return { rows, unknown: model.gapsIn("Move") };
}
