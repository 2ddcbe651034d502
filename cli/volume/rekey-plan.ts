/** Decides what `nodeward volume rekey` writes into the Secret, which volumes it changes, and what old copies need. */

import { replacedFor } from "../../api/claim-names.ts";
import { formerKeysIn, keySecretAnnotation, keySecretOf, passphraseKeys } from "../../api/encryption.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { LvmLogicalVolumeSnapshot } from "../../api/kinds/lvm-logical-volume-snapshot.ts";
import type { VolumeBackup } from "../../api/kinds/volume-backup.ts";
import { epochMsOf, objectKey } from "../../api/object.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { boundKeyOf, volumeNameIn } from "../../hub/inventory/inventory.ts";
import type { DataObject } from "../../kube/built-in.ts";
import type { PersistentVolume } from "../../kube/volume-kinds.ts";

export interface RekeySurvey {
  secret: DataObject;
  pvs: readonly PersistentVolume[];
  volumes: readonly LvmLogicalVolume[];
  snapshots: readonly LvmLogicalVolumeSnapshot[];
  backups: readonly VolumeBackup[];
}

/** A copy whose header no command changes. */
export interface OldCopy {
  kind: "LVMLogicalVolumeSnapshot" | "VolumeBackup" | "LVMLogicalVolume";
  name: string;
  cutAt?: string;
  /** The entry of the Secret that was current when it was cut. Absent where that time is not known. */
  needs?: string;
}

/** `-o json` prints it, so it holds no passphrase. */
export interface RekeyPlan {
  secret: string;
  /** The entry in which this run keeps the passphrase that it replaces. */
  keptAs?: string;
  /** `failure` says why one still has a former passphrase. */
  volumes: { claim?: string; volume: string; failure?: string }[];
  oldCopies: OldCopy[];
}

const { current, formerPrefix } = passphraseKeys;

function formerKeyAt(epochMs: number): string {
  return formerPrefix + new Date(epochMs).toISOString().replace(/[-:]/g, "");
}

export function valuesOf({ data = {} }: DataObject): Record<string, string> {
  return Object.fromEntries(Object.entries(data).map(([key, value]) => [key, Buffer.from(value, "base64").toString()]));
}

function whyNotWritable(secret: DataObject & { immutable?: boolean }): string | undefined {
  const owner = secret.metadata.ownerReferences?.find(({ controller }) => controller);
  if (owner) return `is kept by ${owner.kind} ${owner.name}, which would put the old passphrase back`;
  return secret.immutable ? "is immutable" : undefined;
}

/** The entry for the passphrase that is replaced, unless the Secret has the new one already. */
function planKeeping(secret: DataObject, passphrase: string | undefined, nowMs: number): string | undefined {
  const name = `Secret ${objectKey(secret.metadata)}`;
  const values = valuesOf(secret);
  if (!values[current]) throw new Error(`${name} has no ${current}; put the volume's present passphrase there first`);
  if ((passphrase ?? values[current]) === values[current]) {
    if (formerKeysIn(values).length > 0) return undefined;
    throw new Error(`${name} has no other passphrase to change from or to; give a new one with --new-key-file`);
  }
  const keptAs = formerKeyAt(nowMs);
  const why = whyNotWritable(secret);
  if (!why) return keptAs;
  throw new Error(
    `${name} ${why}. Have it made with the new passphrase in ${current} and the old one in ${keptAs}, and then run this without --new-key-file`,
  );
}

function oldCopiesIn({ secret, volumes, snapshots, backups }: RekeySurvey, claims: readonly unknown[]): OldCopy[] {
  const key = objectKey(secret.metadata);
  return [
    ...snapshots
      .filter(({ metadata }) => metadata.annotations?.[keySecretAnnotation] === key)
      .map(({ metadata: { name, annotations } }): OldCopy => {
        return { kind: "LVMLogicalVolumeSnapshot", name, cutAt: annotations?.[storageAnnotations.cutAt] };
      }),
    ...backups
      .filter(
        ({ status }) => status?.claim?.keySecret === key && status.phase !== "Failed" && status.content !== "blank",
      )
      .map(
        ({ metadata, status }): OldCopy => ({ kind: "VolumeBackup", name: objectKey(metadata), cutAt: status?.cutAt }),
      ),
    ...volumes
      .filter((volume) => replacedFor(volume) !== undefined && claims.includes(replacedFor(volume)))
      .map(({ metadata: { name } }): OldCopy => ({ kind: "LVMLogicalVolume", name })),
  ];
}

/** Every volume that the Secret opens is changed. Throws where the Secret cannot be. */
export function planRekey(survey: RekeySurvey, passphrase: string | undefined, nowMs: number): RekeyPlan {
  const { secret, pvs } = survey;
  const keptAs = planKeeping(secret, passphrase, nowMs);
  const formerKeys = [...formerKeysIn(secret.data ?? {}), ...(keptAs ? [keptAs] : [])].sort();
  const opened = pvs.filter((pv) => volumeNameIn(pv) && keySecretOf(pv) === objectKey(secret.metadata));
  const oldCopies = oldCopiesIn(survey, opened.map(boundKeyOf)).flatMap((copy) => {
    const cutMs = epochMsOf(copy.cutAt);
    const needs = cutMs === undefined ? undefined : formerKeys.find((key) => key >= formerKeyAt(cutMs));
    return cutMs === undefined || needs ? [{ ...copy, needs }] : [];
  });
  const volumes = opened.map((pv) => ({ claim: boundKeyOf(pv), volume: volumeNameIn(pv) ?? "" }));
  return { secret: objectKey(secret.metadata), keptAs, volumes, oldCopies };
}
