import { createPrivateKey, X509Certificate } from "node:crypto";
import { readFile } from "node:fs/promises";
import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import { expiryMs, type Serving, ServingCertificate } from "./serving-certificate.ts";

/** Checks what TLS would later refuse with a bare OpenSSL code. */

export interface ServingFiles {
  tlsCertFile: string;
  tlsKeyFile: string;
  tlsCaFile?: string;
}

export async function parseFile<T>(flag: string, file: string, what: string, parse: (text: string) => T): Promise<T> {
  const text = await readFile(file, "utf8").catch((cause: unknown) => {
    throw new Error(`${flag} ${file} cannot be read: ${messageOf(cause)}`, { cause });
  });
  try {
    return parse(text);
  } catch (cause) {
    throw new Error(`${flag} ${file} does not hold ${what}`, { cause });
  }
}

function certificatesIn(pem: string): X509Certificate[] {
  const blocks = pem.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [pem];
  return blocks.map((block) => new X509Certificate(block));
}

/** Gives the certificates alone: a key that shares their file must not be published with them. */
export function readCertificates(flag: string, file: string): Promise<string> {
  return parseFile(flag, file, "a certificate in PEM", (text) => certificatesIn(text).join(""));
}

export function isTrustedBy(chain: string, ca: string): boolean {
  const authorities = certificatesIn(ca);
  return certificatesIn(chain).some((link) => authorities.some(({ publicKey }) => link.verify(publicKey)));
}

export async function readServingFiles({ tlsCertFile, tlsKeyFile, tlsCaFile }: ServingFiles): Promise<Serving> {
  const cert = await readCertificates("--tls-cert-file", tlsCertFile);
  const key = await parseFile("--tls-key-file", tlsKeyFile, "an unencrypted private key in PEM", createPrivateKey);
  if (!new X509Certificate(cert).checkPrivateKey(key)) {
    throw new Error(`--tls-key-file ${tlsKeyFile} is not the key of --tls-cert-file ${tlsCertFile}`);
  }
  const ca = tlsCaFile === undefined ? undefined : await readCertificates("--tls-ca-file", tlsCaFile);
  if (ca !== undefined && !isTrustedBy(cert, ca)) {
    throw new Error(`--tls-ca-file ${tlsCaFile} is not the CA of --tls-cert-file ${tlsCertFile}`);
  }
  return { cert, key: key.export({ type: "pkcs8", format: "pem" }).toString(), ca };
}

/** The kubelet swaps a link above the files, which a watch on them would miss. */
const checkMs = 2000;
/** Ample for every kubelet to hand the ConfigMap's new content to its agent. */
const overlapMs = 5 * 60_000;

/** Serves the admin's files, and follows them. Files that do not fit together leave the last good ones in use. */
export async function followFiles(scope: Scope, files: ServingFiles): Promise<ServingCertificate> {
  const { clock } = scope;
  let settled = await readServingFiles(files);
  let overlap: { ca: string; endsAt: number } | undefined;
  const certificate = new ServingCertificate(scope, settled);

  /** A certificate that agents could not verify yet waits, while its CA is published beside the old one. */
  function toServe(read: Serving): Serving {
    if (settled.ca && read.ca && !isTrustedBy(read.cert, settled.ca)) {
      if (overlap?.ca !== read.ca) overlap = { ca: read.ca, endsAt: clock.elapsed() + overlapMs };
      const mayWait = clock.elapsed() < overlap.endsAt && clock.now() + checkMs < expiryMs(settled.cert);
      if (mayWait) return { ...settled, ca: settled.ca + read.ca };
    }
    overlap = undefined;
    settled = read;
    return read;
  }

  scope.spawn("certificate files", async () => {
    for (let complaint = ""; ; ) {
      await scope.sleep(checkMs);
      try {
        certificate.set(toServe(await readServingFiles(files)));
        complaint = "";
      } catch (error) {
        if (messageOf(error) !== complaint) scope.log.warn({ problem: messageOf(error) }, "certificate not reloaded");
        complaint = messageOf(error);
      }
    }
  });
  return certificate;
}
