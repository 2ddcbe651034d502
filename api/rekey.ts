/**
 * How `nodeward volume rekey` hands passphrases to a node by way of the hub, which cannot read them. The command asks
 * on the LVMLogicalVolume, the agent answers with a public key that it has made for this request and keeps in memory,
 * and the command seals the passphrases to that key.
 */

import {
  createCipheriv,
  createDecipheriv,
  createPublicKey,
  diffieHellman,
  generateKeyPairSync,
  hkdfSync,
  type KeyObject,
} from "node:crypto";
import type { Passphrases } from "./encryption.ts";
import type { KubeObject } from "./object.ts";

/** On an LVMLogicalVolume, while the command runs. */
export const rekeyAnnotations = {
  /** The command's: a new ID for each request. */
  request: "nodeward.dev/rekey",
  /** The command's: the sealed passphrases. */
  sealed: "nodeward.dev/rekey-sealed",
  /** The hub's: a `RekeyAnswer` as JSON. */
  answer: "nodeward.dev/rekey-answer",
} as const;

export interface RekeyAnswer {
  request: string;
  phase: "Waiting" | "Succeeded" | "Failed";
  publicKey: string;
  message: string;
}

/** Undefined until the node has answered this request. */
export function rekeyAnswerOn({ metadata }: KubeObject, request: string): RekeyAnswer | undefined {
  const answer = JSON.parse(metadata.annotations?.[rekeyAnnotations.answer] ?? "null") as RekeyAnswer | null;
  return answer?.request === request ? answer : undefined;
}

export interface SealingKey {
  publicKey: string;
  privateKey: KeyObject;
}

const cipher = "aes-256-gcm";
const authTagLength = 16;

export function newSealingKey(): SealingKey {
  const { publicKey, privateKey } = generateKeyPairSync("x25519");
  return { publicKey: publicKey.export({ type: "spki", format: "der" }).toString("base64"), privateKey };
}

/** The sender's key is used once, so the nonce can be derived with the key. */
function keyAndNonce({ privateKey }: SealingKey, peer: string, volumeUuid: string): [Buffer, Buffer] {
  const publicKey = createPublicKey({ key: Buffer.from(peer, "base64"), type: "spki", format: "der" });
  const shared = diffieHellman({ privateKey, publicKey });
  const derived = Buffer.from(hkdfSync("sha256", shared, "", `${rekeyAnnotations.request} ${volumeUuid}`, 44));
  return [derived.subarray(0, 32), derived.subarray(32)];
}

export function seal(passphrases: Passphrases, publicKey: string, volumeUuid: string): string {
  const own = newSealingKey();
  const sealer = createCipheriv(cipher, ...keyAndNonce(own, publicKey, volumeUuid), { authTagLength });
  const body = Buffer.concat([sealer.update(JSON.stringify(passphrases)), sealer.final()]);
  return [own.publicKey, body.toString("base64"), sealer.getAuthTag().toString("base64")].join(".");
}

/** Undefined if they were sealed to another key or for another volume, or have been altered. */
export function unseal(sealed: string, own: SealingKey, volumeUuid: string): Passphrases | undefined {
  const [peer = "", body = "", tag = ""] = sealed.split(".");
  try {
    const opener = createDecipheriv(cipher, ...keyAndNonce(own, peer, volumeUuid), { authTagLength });
    opener.setAuthTag(Buffer.from(tag, "base64"));
    const values: unknown = JSON.parse(Buffer.concat([opener.update(body, "base64"), opener.final()]).toString());
    const isWhole = Array.isArray(values) && values.length > 0 && values.every((each) => typeof each === "string");
    return isWhole ? (values as Passphrases) : undefined;
  } catch {
    return undefined;
  }
}
