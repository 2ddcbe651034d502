/** The names and sizes of encrypted volumes. All of it is stored in clusters or on disks. */

import { volumeAttributes } from "./csi-names.ts";
import { objectKey } from "./object.ts";

/** An encrypted volume is this much larger than its claim. */
export const luksHeaderBytes = 16n * 2n ** 20n;

export const passphraseKeys = {
  /** The entry of a Secret that has the passphrase. Longhorn's has the same name. */
  current: "CRYPTO_KEY_VALUE",
  /** What the entries of earlier passphrases begin with. The time at which each was replaced follows. */
  formerPrefix: "CRYPTO_KEY_UNTIL_",
} as const;

/** On a snapshot of an encrypted volume: the namespace and name of that volume's Secret. */
export const keySecretAnnotation = "nodeward.dev/key-secret";

export interface SecretReference {
  namespace: string;
  name: string;
}

/** The current one, and then the former ones from the newest on. */
export type Passphrases = [current: string, ...former: string[]];

/** The entries of a Secret that have former passphrases, oldest first. */
export function formerKeysIn(data: Record<string, string>): string[] {
  return Object.keys(data)
    .filter((key) => key.startsWith(passphraseKeys.formerPrefix))
    .sort();
}

/** Undefined if the Secret's values include no current one. */
export function passphrasesIn(data: Record<string, string>): Passphrases | undefined {
  const current = data[passphraseKeys.current];
  if (!current) return undefined;
  const former = formerKeysIn(data).flatMap((key) => data[key] || []);
  return [current, ...new Set(former.reverse().filter((each) => each !== current))];
}

/** Whether a volume's content tag, or a backup's content, is that of a LUKS device. */
export function isLuks(content: string | undefined): boolean {
  return content?.split(":")[0] === "luks";
}

/** The part of a PersistentVolume that says how it is encrypted. */
interface CsiVolume {
  spec: { csi?: { volumeAttributes?: Record<string, string>; nodeStageSecretRef?: SecretReference } };
}

export function isEncrypted({ spec }: CsiVolume): boolean {
  return spec.csi?.volumeAttributes?.[volumeAttributes.encrypted] === "true";
}

/** By how much its volume is larger than its capacity. */
export function headerBytesOf(pv: CsiVolume): bigint {
  return isEncrypted(pv) ? luksHeaderBytes : 0n;
}

/** The namespace and name of the Secret that opens it. */
export function keySecretOf(pv: CsiVolume): string | undefined {
  const secret = pv.spec.csi?.nodeStageSecretRef;
  return secret && isEncrypted(pv) ? objectKey(secret) : undefined;
}
