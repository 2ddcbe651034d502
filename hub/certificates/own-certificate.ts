import { createPrivateKey, X509Certificate } from "node:crypto";
import { hubNames } from "../../api/hub-names.ts";
import { ignoring } from "../../kube/api-error.ts";
import { type DataObject, secrets } from "../../kube/built-in.ts";
import type { KubeClient } from "../../kube/client.ts";
import { OneObject } from "../../kube/one-object.ts";
import type { Scope } from "../../kube/scope.ts";
import { issue, type KeyPair, newAuthority, type Validity } from "./issuing.ts";
import {
  authorityLifeMs,
  backdatingMs,
  certificateLifeMs,
  isDue,
  type Lifetime,
  planRotation,
} from "./rotation-plan.ts";
import { ServingCertificate } from "./serving-certificate.ts";

/** `field` is its key in the Secret, whose value is the certificate and then its private key. */
type Authority = KeyPair & Lifetime & { field: string };

/** The wall clock can jump, so no deadline is slept for. A check makes no request. */
const checkMs = 3_600_000;

function authorityOf(field: string, value: string): Authority {
  const pem = Buffer.from(value, "base64").toString();
  try {
    const [certificate, key] = [new X509Certificate(pem), createPrivateKey(pem)];
    if (!certificate.ca || !certificate.checkPrivateKey(key)) throw new Error("they do not match");
    const madeAtMs = Date.parse(certificate.validFrom) + backdatingMs;
    return { field, cert: certificate.toString(), key: pem, madeAtMs, endsAtMs: Date.parse(certificate.validTo) };
  } catch (cause) {
    const problem = `${field} in Secret ${hubNames.authoritySecret} is not a CA and its key`;
    throw new Error(`${problem}: restore it, or delete the Secret for a new CA`, { cause });
  }
}

function authoritiesIn(secret: DataObject | undefined): Authority[] {
  const fields = Object.entries(secret?.data ?? {}).filter(([field]) => /^ca-\d+\.pem$/.test(field));
  return fields.map(([field, value]) => authorityOf(field, value));
}

function validity(nowMs: number, endsAtMs: number): Validity {
  return { notBefore: new Date(nowMs - backdatingMs), notAfter: new Date(endsAtMs) };
}

/** What to change in the Secret's data. */
async function changesTo(secret: DataObject | undefined, nowMs: number): Promise<Record<string, string | null>> {
  const all = authoritiesIn(secret);
  const { trusted, needsSuccessor } = planRotation(all, nowMs);
  const expired = all.filter((each) => !trusted.includes(each)).map(({ field }): [string, null] => [field, null]);
  if (!needsSuccessor) return Object.fromEntries(expired);
  const { cert, key } = await newAuthority(hubNames.authoritySecret, validity(nowMs, nowMs + authorityLifeMs));
  return { ...Object.fromEntries(expired), [`ca-${nowMs}.pem`]: Buffer.from(cert + key).toString("base64") };
}

/**
 * Keeps a CA in a Secret, and a certificate from it in memory. Resolves once there is one.
 *
 * Every replica does this, so that a follower is ready to serve. They agree because each write is conditional on what
 * was read, and nothing is used before it is stored.
 */
export function keepOwnCertificate(
  scope: Scope,
  client: KubeClient,
  { namespace, hosts }: { namespace: string; hosts: readonly string[] },
): Promise<ServingCertificate> {
  const metadata = { name: hubNames.authoritySecret, namespace };
  const watched = new OneObject(scope, client, { resource: secrets, ...metadata });
  let issued: (KeyPair & { signer: string; madeAtMs: number }) | undefined;

  async function store(secret: DataObject | undefined, nowMs: number): Promise<DataObject | undefined> {
    const data = await changesTo(secret, nowMs);
    if (Object.keys(data).length === 0) return secret;
    const change = { metadata, data } as DataObject;
    const write = secret ? client.patchSeen(secrets, secret, change) : client.create(secrets, change);
    const written = await ignoring([409], write);
    if (written) scope.log.info({ fields: Object.keys(data) }, "certificate authorities changed");
    const stored = written ?? (await client.get(secrets, metadata));
    return stored && watched.informer.wrote(stored);
  }

  async function pairFrom(signer: Authority, nowMs: number): Promise<KeyPair> {
    if (issued?.signer !== signer.cert || isDue(issued.madeAtMs, nowMs)) {
      const period = validity(nowMs, Math.min(nowMs + certificateLifeMs, signer.endsAtMs));
      const pair = await issue(signer, { ...period, subject: `CN=${hubNames.service}`, hosts, usages: ["serverAuth"] });
      issued = { ...pair, signer: signer.cert, madeAtMs: nowMs };
    }
    return { cert: issued.cert, key: issued.key };
  }

  const first = new Promise<ServingCertificate>((resolve) => {
    let certificate: ServingCertificate | undefined;
    watched.reconcile(async (secret) => {
      const nowMs = scope.clock.now();
      const { trusted, signer } = planRotation(authoritiesIn(await store(secret, nowMs)), nowMs);
      if (!signer) throw new Error(`Secret ${metadata.name} holds no valid CA yet`);
      const serving = { ...(await pairFrom(signer, nowMs)), ca: trusted.map(({ cert }) => cert).join("") };
      certificate ??= new ServingCertificate(scope, serving);
      certificate.set(serving);
      resolve(certificate);
      return checkMs;
    });
  });
  return scope.until(first);
}
