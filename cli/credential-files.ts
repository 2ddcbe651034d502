import { createPrivateKey, X509Certificate } from "node:crypto";
import { readFile } from "node:fs/promises";
import { messageOf } from "../kube/log.ts";
import { checkedToken } from "../proto/channel.ts";

/** Checks at start what TLS would later refuse with a bare OpenSSL code, or the agent retry for ever. */

async function parseFile<T>(flag: string, file: string, what: string, parse: (text: string) => T): Promise<T> {
  const text = await readFile(file, "utf8").catch((cause: unknown) => {
    throw new Error(`${flag} ${file} cannot be read: ${messageOf(cause)}`, { cause });
  });
  try {
    return parse(text);
  } catch (cause) {
    throw new Error(`${flag} ${file} does not hold ${what}`, { cause });
  }
}

function readCertificate(flag: string, file: string): Promise<X509Certificate> {
  return parseFile(flag, file, "a certificate in PEM", (text) => new X509Certificate(text));
}

export async function checkServingFiles(files: { tlsCertFile: string; tlsKeyFile: string }): Promise<void> {
  const { tlsCertFile, tlsKeyFile } = files;
  const certificate = await readCertificate("--tls-cert-file", tlsCertFile);
  const key = await parseFile("--tls-key-file", tlsKeyFile, "an unencrypted private key in PEM", createPrivateKey);
  if (!certificate.checkPrivateKey(key)) {
    throw new Error(`--tls-key-file ${tlsKeyFile} is not the key of --tls-cert-file ${tlsCertFile}`);
  }
}

export async function checkHubAccessFiles(files: { hubCaFile: string; hubTokenFile: string }): Promise<void> {
  const { hubCaFile, hubTokenFile } = files;
  await readCertificate("--hub-ca-file", hubCaFile);
  await parseFile("--hub-token-file", hubTokenFile, "a token", (text) => checkedToken(text, hubTokenFile));
}
