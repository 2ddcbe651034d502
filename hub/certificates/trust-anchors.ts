import { X509Certificate } from "node:crypto";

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
