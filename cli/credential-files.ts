import {
  parseFile,
  readCertificates,
  readServingFiles,
  type ServingFiles,
} from "../hub/certificates/certificate-files.ts";
import { checkedToken } from "../proto/channel.ts";

/** Checks at start what the hub would report only after reaching the API server, or the agent retry for ever. */

export async function checkServingFiles({ tlsCertFile, tlsKeyFile, tlsCaFile }: Partial<ServingFiles>): Promise<void> {
  if (tlsCertFile && tlsKeyFile) await readServingFiles({ tlsCertFile, tlsKeyFile, tlsCaFile });
  else if (tlsCertFile || tlsKeyFile || tlsCaFile) {
    throw new Error("give both --tls-cert-file and --tls-key-file, or none of the files for the hub's own CA");
  }
}

export async function checkHubAccessFiles(files: { hubCaFile: string; hubTokenFile: string }): Promise<void> {
  const { hubCaFile, hubTokenFile } = files;
  await readCertificates("--hub-ca-file", hubCaFile);
  await parseFile("--hub-token-file", hubTokenFile, "a token", (text) => checkedToken(text, hubTokenFile));
}
