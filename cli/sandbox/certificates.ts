import "reflect-metadata";
import { KeyObject, webcrypto } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { isIP } from "node:net";
import * as x509 from "@peculiar/x509";

export interface CertificateFiles {
  certFile: string;
  keyFile: string;
}

export interface CertificateOptions {
  /** Names and addresses. Default: 127.0.0.1 and localhost. */
  hosts?: string[];
  /** Default: in a year. */
  notAfter?: Date;
}

export interface Authority {
  caFile: string;
  /** Writes `<stem>.crt` and `<stem>.key`, good for a server or a client. */
  issue(stem: string, options?: CertificateOptions): Promise<CertificateFiles>;
}

const algorithm = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const dayMs = 86_400_000;

function newKeys(): Promise<webcrypto.CryptoKeyPair> {
  return webcrypto.subtle.generateKey(algorithm, true, ["sign", "verify"]);
}

/** Writes a new authority's certificate to `caFile`. Its key stays in memory. */
export async function createAuthority(caFile: string): Promise<Authority> {
  const caKeys = await newKeys();
  const validity = { notBefore: new Date(Date.now() - dayMs), notAfter: new Date(Date.now() + 365 * dayMs) };
  const ca = await x509.X509CertificateGenerator.createSelfSigned({
    ...validity,
    name: "CN=nodeward-sandbox-ca",
    keys: caKeys,
    signingAlgorithm: algorithm,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
      await x509.SubjectKeyIdentifierExtension.create(caKeys.publicKey),
    ],
  });
  await writeFile(caFile, `${ca.toString("pem")}\n`);

  async function issue(stem: string, options: CertificateOptions = {}): Promise<CertificateFiles> {
    const { hosts = ["127.0.0.1", "localhost"], notAfter = validity.notAfter } = options;
    const keys = await newKeys();
    const certificate = await x509.X509CertificateGenerator.create({
      ...validity,
      notAfter,
      subject: "CN=nodeward-sandbox",
      issuer: ca.subject,
      publicKey: keys.publicKey,
      signingKey: caKeys.privateKey,
      signingAlgorithm: algorithm,
      extensions: [
        new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
        new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth, x509.ExtendedKeyUsage.clientAuth]),
        new x509.SubjectAlternativeNameExtension(hosts.map((value) => ({ type: isIP(value) ? "ip" : "dns", value }))),
        await x509.AuthorityKeyIdentifierExtension.create(caKeys.publicKey),
      ],
    });
    const files = { certFile: `${stem}.crt`, keyFile: `${stem}.key` };
    const key = KeyObject.from(keys.privateKey).export({ type: "pkcs8", format: "pem" });
    await writeFile(files.keyFile, key, { mode: 0o600 });
    await writeFile(files.certFile, `${certificate.toString("pem")}\n`);
    return files;
  }

  return { caFile, issue };
}
