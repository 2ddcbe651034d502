import { X509Certificate } from "node:crypto";
import { configMaps } from "../../kube/built-in.ts";
import type { KubeClient } from "../../kube/client.ts";
import { OneObject } from "../../kube/one-object.ts";
import type { Scope } from "../../kube/scope.ts";

export interface ClientCa {
  /** In PEM. Undefined while unknown, and in a cluster that takes no client certificates. */
  current(): string | undefined;
  /** Resolves once it has been read, or that has failed. */
  whenTried: Promise<unknown>;
}

/** The CA by which the API server knows its users' certificates. It publishes that for servers such as ours. */
export function followClientCa(scope: Scope, client: KubeClient): ClientCa {
  const named = { resource: configMaps, namespace: "kube-system", name: "extension-apiserver-authentication" };
  let tried = (): void => {};
  const failed = new Promise<void>((resolve) => {
    tried = resolve;
  });
  const onError = (err: unknown): void => {
    scope.log.warn({ err }, "the cluster's client CA is not followed");
    tried();
  };
  const watched = new OneObject(scope, client, named, { onError });
  return {
    current: () => watched.current?.data?.["client-ca-file"] || undefined,
    whenTried: Promise.race([failed, watched.informer.whenSynced]),
  };
}

const clientAuth = "1.3.6.1.5.5.7.3.2";
const anyUsage = "2.5.29.37.0";
/** What `openssl x509 -addtrust clientAuth` appends to a certificate: SEQUENCE { SEQUENCE { clientAuth } }. */
const trustedForClients = Buffer.from("300c300a06082b06010505070302", "hex");

function anchor(pem: string): string {
  const { raw, keyUsage } = new X509Certificate(pem);
  const usages = (keyUsage as string[] | undefined) ?? [anyUsage];
  // OpenSSL does not check the usages of a certificate that is marked as trusted.
  if (!usages.includes(clientAuth) && !usages.includes(anyUsage)) return pem;
  const lines = Buffer.concat([raw, trustedForClients])
    .toString("base64")
    .replace(/.{64}(?=.)/g, "$&\n");
  return `-----BEGIN TRUSTED CERTIFICATE-----\n${lines}\n-----END TRUSTED CERTIFICATE-----`;
}

/**
 * Makes each certificate of a client CA an anchor, root or not, as it is at the API server. Node.js has
 * `allowPartialTrustChain` for that, but its servers do not pass the option on.
 */
export function asClientAnchors(ca: string): string {
  return ca.replace(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g, anchor);
}
