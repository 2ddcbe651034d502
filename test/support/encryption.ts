import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { repositoryPassword } from "../../api/backup-names.ts";
import { resticProgram } from "./s3.ts";

/** The parameters of an encrypted StorageClass. */
export function encryptedBy(name: string, namespace = "${pvc.namespace}") {
  return {
    encrypted: "true",
    "csi.storage.k8s.io/node-stage-secret-name": name,
    "csi.storage.k8s.io/node-stage-secret-namespace": namespace,
  };
}

/** A device's backup as someone sees it who has the bucket and the store's key. */
export async function storedImage({ endpoint, bucket, accessKeyId, secretAccessKey, backupKey }, status) {
  const env = {
    AWS_ACCESS_KEY_ID: accessKeyId,
    AWS_SECRET_ACCESS_KEY: secretAccessKey,
    RESTIC_REPOSITORY: `s3:${endpoint}/${bucket}/${status.repository}`,
    RESTIC_PASSWORD: repositoryPassword(backupKey, status.repository),
  };
  const args = ["--no-lock", "--no-cache", "dump", status.snapshotID, "/volume.img"];
  const options = { env, encoding: "buffer", maxBuffer: 2 ** 27 } as const;
  return (await promisify(execFile)(await resticProgram(), args, options)).stdout;
}
