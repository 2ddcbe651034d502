import { type Server, type ServerUnaryCall, type sendUnaryData, status } from "@grpc/grpc-js";
import { isResticId } from "../../api/backup-names.ts";
import { sha256 } from "../../api/names.ts";
import { loadBackupService, lockOwnerHeader } from "../../proto/backup.ts";
import type { SignedRequest, SignRequest } from "../../proto/generated/backup.ts";
import type { HubContext } from "../context.ts";
import { bearerToken, Refusal } from "../refusal.ts";
import { identifyAgent } from "../streams/agent-identity.ts";
import { fileKey } from "./open-store.ts";
import { type Bucket, listRequest, type S3Request, StoreError } from "./s3.ts";

/** On each lock and snapshot that a node writes: the UID of its VolumeBackup. By it the hub finds what a run left. */
export const backupUidHeader = "x-amz-meta-nodeward-backup";

/** What one item of a node lets it do. */
export interface Grant {
  repository: string;
  /** Absent for a restore, which only reads. */
  writer?: { owner: string; backupUid: string };
}

const types = ["config", "keys", "locks", "snapshots", "index", "data"];
const writableTypes = ["locks", "snapshots", "index", "data"];

/** The one S3 request that a node is allowed for what it asks, or a `Refusal`. */
function requestFor({ repository, writer }: Grant, asked: SignRequest): S3Request {
  const { action, type, file } = asked;
  const hasName = action !== "List" && type !== "config";
  if (!types.includes(type) || (hasName ? !isResticId(file) : file !== "")) {
    throw new Refusal(status.INVALID_ARGUMENT, "that is no file of a restic repository");
  }
  const key = fileKey(repository, type, file);
  if (action === "Stat") return { method: "HEAD", key };
  if (action === "Read") return { method: "GET", key };
  if (action === "List") return listRequest(key, asked.continuationToken);
  if (!writer) throw new Refusal(status.PERMISSION_DENIED, "a restore may only read");
  return changeFor(key, writer, asked);
}

function changeFor(
  key: string,
  writer: NonNullable<Grant["writer"]>,
  { action, type, file, sizeBytes }: SignRequest,
): S3Request {
  if (action === "Remove" && type === "locks") return { method: "DELETE", key };
  if (action !== "Write" || !writableTypes.includes(type)) {
    throw new Refusal(status.PERMISSION_DENIED, "a backup may add data and remove only locks");
  }
  const marks = { [lockOwnerHeader]: writer.owner, [backupUidHeader]: writer.backupUid };
  const headers = { ...(["locks", "snapshots"].includes(type) && marks), "content-length": String(sizeBytes) };
  return { method: "PUT", key, headers, sha256: file };
}

export function signFor(bucket: Bucket, grant: Grant, asked: SignRequest): SignedRequest {
  const request = requestFor(grant, asked);
  // A write must replace nothing. Some servers heed this condition, and others the digest, which is the file's name.
  if (request.method === "PUT") request.headers = { ...request.headers, ...bucket.ifAbsent };
  return { ...bucket.sign(request), caBundle: bucket.caBundle ?? "" };
}

/** A backup makes thousands of calls, so a token's review stands for this long. The node's stream must be open too. */
const reviewLastsMs = 30_000;

/** Serves BackupService. `grantOf` gives undefined where the node has no such item, or that no such repository. */
export function serveSigning(
  context: HubContext,
  server: Server,
  options: {
    agentServiceAccount: string;
    grantOf(node: string, asked: SignRequest): Promise<{ bucket: Bucket; grant: Grant } | undefined>;
  },
): void {
  const { scope, client, fleet, namespace } = context;
  const agentUser = `system:serviceaccount:${namespace}:${options.agentServiceAccount}`;
  const reviewed = new Map<string, { node: string; untilMs: number }>();

  async function nodeOf(token: string): Promise<string> {
    const [digest, nowMs] = [sha256(token), scope.clock.now()];
    const known = reviewed.get(digest);
    if (known && known.untilMs > nowMs) return known.node;
    const { node, expiresAtMs } = await identifyAgent(client, token, agentUser);
    for (const [each, { untilMs }] of reviewed) if (untilMs <= nowMs) reviewed.delete(each);
    reviewed.set(digest, { node, untilMs: Math.min(expiresAtMs, nowMs + reviewLastsMs) });
    return node;
  }

  async function sign({ metadata, request }: ServerUnaryCall<SignRequest, SignedRequest>): Promise<SignedRequest> {
    const node = await nodeOf(bearerToken(metadata));
    const granted = await options.grantOf(node, request);
    if (!granted)
      throw new Refusal(status.PERMISSION_DENIED, `node ${node} runs no backup or restore in that repository`);
    if (!fleet.sessions.has(node)) throw new Refusal(status.UNAVAILABLE, `the agent of node ${node} is not connected`);
    return signFor(granted.bucket, granted.grant, request);
  }

  function refusalFor(err: unknown): Refusal {
    if (err instanceof Refusal) return err;
    if (err instanceof StoreError) return new Refusal(status.UNAVAILABLE, err.message);
    if (!scope.signal.aborted) scope.log.warn({ err }, "request not signed");
    return new Refusal(status.UNAVAILABLE, "the hub could not sign the request; its log says why");
  }

  server.addService(loadBackupService(), {
    Sign(call: ServerUnaryCall<SignRequest, SignedRequest>, answer: sendUnaryData<SignedRequest>): void {
      sign(call).then(
        (signed) => answer(null, signed),
        (err: unknown) => {
          const { code, message } = refusalFor(err);
          answer({ code, details: message });
        },
      );
    },
  });
}
