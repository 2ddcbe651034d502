import { randomBytes } from "node:crypto";
import { symlink } from "node:fs/promises";
import { join } from "node:path";
import { secretKeys } from "../../api/backup-names.ts";
import { resourceOf } from "../../api/object.ts";
import { backupStores } from "../../api/resources.ts";
import type { KubeClient } from "../../kube/client.ts";
import { systemNamespace } from "./cluster.ts";
import type { SandboxStore } from "./directory.ts";
import type { SandboxContext } from "./members.ts";
import { findPrograms } from "./programs.ts";
import { startS3Server } from "./s3-server.ts";

/** Makes a BackupStore for the bucket, and its Secret. */
export async function createStore(client: KubeClient, store: SandboxStore, prefix?: string): Promise<void> {
  const { name, endpoint, bucket } = store;
  const stringData = {
    [secretKeys.accessKeyId]: store.accessKeyId,
    [secretKeys.secretAccessKey]: store.secretAccessKey,
    [secretKeys.backupKey]: store.backupKey,
  };
  const secret = { apiVersion: "v1", kind: "Secret", metadata: { name, namespace: systemNamespace }, stringData };
  await client.create(resourceOf(secret), secret);
  const spec = { s3: { endpoint, bucket, prefix }, secretName: name };
  await client.create(backupStores, { metadata: { name }, spec });
}

/** Starts an S3 server, makes it the sandbox's BackupStore, and puts restic where the hub and the agents look first. */
export async function addBackupStore(context: SandboxContext, client: KubeClient): Promise<SandboxStore> {
  const { dir, signal, progress } = context;
  const { restic, weed } = await findPrograms(["restic", "weed"], context);
  await symlink(restic, join(dir, "bin", "restic"));
  progress("Starting the S3 server");
  const { access } = await startS3Server({ dir, program: weed, signal });
  const store = { ...access, name: "sandbox", backupKey: randomBytes(32).toString("hex") };
  await createStore(client, store);
  return store;
}
