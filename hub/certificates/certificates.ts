// The hub's TLS. Its certificate comes from an admin's files (certificate-files.ts) or from its own CA
// (own-certificate.ts), and either can change while it serves. client-ca.ts is for callers that show one of their own.

import { hubNames } from "../../api/hub-names.ts";
import { configMaps } from "../../kube/built-in.ts";
import type { KubeClient } from "../../kube/client.ts";
import { OneObject } from "../../kube/one-object.ts";
import type { Scope } from "../../kube/scope.ts";
import { followFiles, type ServingFiles } from "./certificate-files.ts";
import { keepOwnCertificate } from "./own-certificate.ts";
import type { ServingCertificate } from "./serving-certificate.ts";

export interface CertificateOptions extends Partial<ServingFiles> {
  namespace: string;
  /** Further names and addresses for the hub's own certificate. */
  tlsName?: string[];
}

/** From the files if there are any, and else from the hub's own CA. */
export async function startCertificate(
  scope: Scope,
  client: KubeClient,
  options: CertificateOptions,
): Promise<ServingCertificate> {
  const { tlsCertFile, tlsKeyFile, tlsCaFile, namespace, tlsName = [] } = options;
  if (tlsCertFile && tlsKeyFile) return followFiles(scope, { tlsCertFile, tlsKeyFile, tlsCaFile });
  const service = ["", `.${namespace}`, `.${namespace}.svc`, `.${namespace}.svc.cluster.local`];
  const hosts = new Set([...service.map((rest) => hubNames.service + rest), "localhost", "127.0.0.1", ...tlsName]);
  return keepOwnCertificate(scope, client, { namespace, hosts: [...hosts] });
}

/**
 * Keeps the CA in the ConfigMap that agents mount. Only the leader does: replicas get changed files at different times.
 * `address` tells the command line where a hub is that runs in no pod.
 */
export function publishCa(
  { scope, client, namespace }: { scope: Scope; client: KubeClient; namespace: string },
  certificate: ServingCertificate,
  address: string | undefined,
): void {
  if (certificate.current.ca === undefined) return;
  const metadata = { name: hubNames.caConfigMap, namespace };
  const watched = new OneObject(scope, client, { resource: configMaps, ...metadata });
  const publish = watched.reconcile(async (published) => {
    const { ca = "" } = certificate.current;
    if (published?.data?.["ca.crt"] === ca && published.data.address === address) return undefined;
    const data = { "ca.crt": ca, ...(address && { address }) };
    const patch = { metadata, data: { address: null, ...data } };
    const write = published
      ? client.patchSeen(configMaps, published, patch)
      : client.create(configMaps, { metadata, data });
    watched.informer.wrote(await write);
    scope.log.info("CA published");
    return undefined;
  });
  scope.defer(certificate.onChange(publish));
}
