import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { Server, ServerCredentials, status } from "@grpc/grpc-js";
import { repositoryPassword } from "../../../api/backup-names.ts";
import { sha256 } from "../../../api/names.ts";
import { createAuthority } from "../../../cli/sandbox/certificates.ts";
import { loopDevicesUnder, releaseLoopDevices } from "../../../cli/sandbox/loop-devices.ts";
import { run } from "../../../cli/sandbox/run.ts";
import { Bucket } from "../../../hub/backups/s3.ts";
import { signFor } from "../../../hub/backups/signing.ts";
import { loadBackupService, lockOwner } from "../../../proto/backup.ts";
import { loadAgentService } from "../../../proto/load.ts";
import { backupKind, protocolVersion, restoreKind, toWire } from "../../../proto/stream.ts";
import { atEnd, scratchDirectory } from "../../support/clean-up.ts";
import { loggedScope } from "../../support/rig.ts";
import { resticProgram, sharedS3 } from "../../support/s3.ts";
import { eventually } from "../../support/wait.ts";
import { startLoopAgent } from "./loop-agent.ts";
import { LoopVolumes } from "./loop-volumes.ts";

export const mebibyte = 2 ** 20;
const backupKey = "the key of a store that only tests use";
const [nodeName, hubHash, token] = ["node-1", "hub", "token"];

/** A hub that sends the items that a test gives it, over real gRPC, and signs as the real one does. */
async function scriptedHub(dir: string, bucket: Bucket) {
  const authority = await createAuthority(join(dir, "ca.crt"));
  const { certFile, keyFile } = await authority.issue(join(dir, "hub"));
  const pair = { cert_chain: await readFile(certFile), private_key: await readFile(keyFile) };
  const items = new Map<string, object>();
  let [server, stream] = [];
  const hub = {
    authority,
    address: "127.0.0.1:0",
    /** Every report, in order. */
    reports: [],
    /** Every request that it was asked to sign. */
    asked: [],
    /** May change what is signed, throw, or take its time. */
    intercept: (signed, _request) => signed,
    send(item) {
      const sent = toWire({ uid: item.name, revision: "1", intent: "Create", ...item }, "spec");
      if (item.gone) items.delete(item.name);
      else items.set(item.name, sent);
      stream?.write({ items: [sent] });
    },
    withdrawAll() {
      for (const item of items.values()) hub.send({ ...item, gone: true });
    },
    latest: (name: string) => hub.reports.findLast((report) => report.name === name),
    kill: () => server.forceShutdown(),
    async start() {
      server = new Server();
      server.addService(loadAgentService(), { Connect: connect });
      server.addService(loadBackupService(), {
        Sign: (call, answer) => sign(call).then((signed) => answer(null, signed), answer),
      });
      const credentials = ServerCredentials.createSsl(null, [pair]);
      const port = await new Promise((resolve, reject) =>
        server.bindAsync(hub.address, credentials, (error, bound) => (error ? reject(error) : resolve(bound))),
      );
      hub.address = `127.0.0.1:${Number(port)}`;
    },
  };
  function connect(call) {
    stream = call;
    call.on("error", () => {}).on("data", (message) => hub.reports.push(...message.items));
    const welcome = { protocolVersion, hubHash };
    call.write({ welcome, items: [...items.values()], completeKinds: [backupKind, restoreKind] });
  }
  async function sign({ request, metadata }) {
    hub.asked.push(request);
    if (metadata.get("authorization")[0] !== `Bearer ${token}` || !items.has(request.name))
      throw { code: status.PERMISSION_DENIED, details: "no such item" };
    const writer = request.kind === backupKind && { owner: lockOwner(hubHash, nodeName), backupUid: request.name };
    return hub.intercept(signFor(bucket, { repository: request.repository, writer }, request), request);
  }
  await hub.start();
  atEnd(hub.kill);
  return hub;
}

/** The processes whose TMPDIR begins like this. */
function processesIn(prefix: string): number[] {
  const tmpdirOf = (pid: string) => {
    try {
      return readFileSync(`/proc/${pid}/environ`, "utf8").split("TMPDIR=")[1] ?? "";
    } catch {
      return "";
    }
  };
  return readdirSync("/proc")
    .filter((pid) => /^\d+$/.test(pid) && tmpdirOf(pid).startsWith(prefix))
    .map(Number);
}

/** The node's half of backups with real restic, S3, gRPC and filesystems. Guard its tests with `needsRoot`. */
export async function startBackupRig(given: { s3?; caBundle?: string; timeoutMs?: number } = {}) {
  const [dir, s3, program] = await Promise.all([scratchDirectory(), given.s3 ?? sharedS3(), resticProgram()]);
  atEnd(() => releaseLoopDevices(dir));
  const bucket = new Bucket({ endpoint: s3.endpoint, bucket: s3.bucket, caBundle: given.caBundle }, s3);
  const hub = await scriptedHub(dir, bucket);
  const volumes = new LoopVolumes(dir);
  const hubTokenFile = join(dir, "token");
  await writeFile(hubTokenFile, token);
  const searchPath = `${dirname(program)}:${process.env.PATH}`;
  const options = { nodeName, hubAddress: hub.address, hubCaFile: hub.authority.caFile, hubTokenFile, searchPath };
  const jobPrefix = `nodeward-job-${sha256(`${nodeName} ${hubTokenFile}`).slice(0, 8)}-`;
  const patiently = { timeoutMs: given.timeoutMs ?? 150_000, pauseMs: 100 };
  let [count, stopAgent] = [0, async () => {}];

  const rig = {
    dir,
    s3,
    bucket,
    hub,
    volumes,
    program,
    options,
    logs: [],
    until: (assertion) => eventually(assertion, patiently),
    /** In this process, in place of the last one. */
    async startAgent(changes = {}) {
      await stopAgent();
      const { scope, logs, logged, stop } = loggedScope("agent");
      [stopAgent, rig.logs] = [stop, logs];
      await startLoopAgent(scope, volumes, { ...options, ...changes });
      await rig.until(() => assert.equal(logged("connected to hub").length, 1));
    },
    /** In a process of its own. The last one is killed with SIGKILL. */
    async forkAgent(changes = {}) {
      await stopAgent();
      const entry = fileURLToPath(new URL("./loop-agent.ts", import.meta.url));
      const child = fork(entry, [dir, JSON.stringify({ ...options, ...changes })], { execArgv: ["--import=tsx"] });
      const ended = once(child, "exit");
      stopAgent = atEnd(() => child.kill("SIGKILL") && ended);
      const name = `greeting-${++count}`;
      hub.send({ kind: restoreKind, name, intent: "Hold" });
      await rig.until(() => assert.ok(hub.latest(name), "the agent has not answered"));
      return child;
    },
    stopAgent: () => stopAgent(),
    envFor: (repository) => ({
      PATH: searchPath,
      RESTIC_REPOSITORY: `s3:${s3.endpoint}/${s3.bucket}/${repository.id}`,
      RESTIC_PASSWORD: repository.password,
      AWS_ACCESS_KEY_ID: s3.accessKeyId,
      AWS_SECRET_ACCESS_KEY: s3.secretAccessKey,
    }),
    /** Stock restic, straight to the store. */
    restic: (repository, ...args: string[]) => run(program, ["--no-cache", ...args], { env: rig.envFor(repository) }),
    /** A new one. Its key and config are copied from the first, as `restic init` takes seconds. */
    async repository(id = `${randomUUID()}/shop/data/${randomUUID()}`, { isFresh = false } = {}) {
      if (isFresh) {
        const repository = { id, password: repositoryPassword(backupKey, id) };
        await rig.restic(repository, "init");
        return repository;
      }
      template ??= rig.repository(undefined, { isFresh: true });
      const model = await template;
      for (const { key } of await bucket.list(`${model.id}/`))
        await bucket.put(key.replace(model.id, id), await bucket.get(key));
      return { id, password: model.password };
    },
    keysIn: async (repository, type: string) => (await bucket.list(`${repository.id}/${type}/`)).map(({ key }) => key),
    /** Sends a backup item. Each volume is `{ name, repository }`, with any other fields. */
    startBackup(members, spec = {}) {
      const name = `backup-${++count}`;
      const listed = members.map((each) => ({ tags: [`backup=${name}`], ...each }));
      return itemOf({ kind: backupKind, name, spec: { volumes: listed, ...spec } }, "backup");
    },
    /** Gives the volume's status, which must be Succeeded, with its repository. */
    async backUp(name: string, repository, more = {}) {
      const [volume] = (await rig.startBackup([{ name, repository, ...more }]).ended()).volumes;
      assert.equal(volume.progress.phase, "Succeeded", volume.progress.message);
      return { ...volume, repository };
    },
    startRestore(name: string, { repository, snapshotId, content, volumeBytes }, more = {}) {
      const spec = { repository, snapshotId, content, volumeBytes, ...more };
      return itemOf({ kind: restoreKind, name, revision: String(++count), spec }, "restore");
    },
    async restore(name: string, backup, more = {}) {
      const restored = await rig.startRestore(name, backup, more).ended();
      assert.equal(restored.progress.phase, "Succeeded", restored.progress.message);
      return restored;
    },
    restics: () => processesIn(join(tmpdir(), jobPrefix)),
    async assertNothingLeft(...repositories) {
      await rig.until(async () => {
        assert.deepEqual(rig.restics(), []);
        assert.deepEqual(await loopDevicesUnder(join(dir, "lent")), []);
        assert.ok(!readFileSync("/proc/self/mounts", "utf8").includes(jobPrefix), "a mount is left");
        assert.ok(!readdirSync(tmpdir()).some((name) => name.startsWith(jobPrefix)), "a directory is left");
      });
      for (const repository of repositories) assert.deepEqual(await rig.keysIn(repository, "locks"), []);
    },
  };
  let template;

  function itemOf(item, field: string) {
    hub.send(item);
    const latest = () => {
      const report = hub.latest(item.name);
      assert.equal(report?.revision, item.revision ?? "1");
      return report;
    };
    const reaches = (state: string) =>
      rig.until(() => {
        assert.equal(latest().state, state, JSON.stringify(latest()));
        return latest()[field];
      });
    return {
      name: item.name,
      /** Waits until the progress, of a backup's first volume, has these fields. */
      shows: (fields: object) =>
        rig.until(() => {
          const { progress } = latest()[field].volumes?.[0] ?? latest()[field];
          assert.deepEqual({ ...progress, ...fields }, progress);
          return progress;
        }),
      ended: () => reaches("Created"),
      remove() {
        hub.send({ ...item, intent: "Delete" });
        return reaches("Deleted");
      },
      withdraw: () => hub.send({ ...item, gone: true }),
    };
  }
  return rig;
}

/** Files with everything that a restore must keep. */
export const awkwardFiles = `
  chown 1000:2000 .; chmod 2750 .
  mkdir -p deep/er empty; echo secret > deep/er/private; chown 999:998 deep/er/private; chmod 600 deep/er/private
  echo tool > setuid; chmod 4755 setuid; ln setuid deep/hard; ln -s /nowhere dangling; chown -h 7:8 dangling
  mkfifo pipe; : > nothing; echo odd > "$(printf 'new\\nline \\377')"; echo dash > ./--help
  echo head > holes; truncate -s 40M holes; echo tail >> holes
  python3 -c '
import os, struct
os.setxattr("setuid", "user.note", b"\\x00\\xffkept"); os.setxattr(".", "user.root", b"too")
entries = [(1, 7, -1), (2, 5, 1234), (4, 5, -1), (16, 5, -1), (32, 0, -1)]
os.setxattr("deep", "system.posix_acl_access", struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *e) for e in entries))'
  touch -d '2001-02-03 04:05:06.789 UTC' nothing deep`;

/** Prints all of that, so that two filesystems can be compared. */
export const describeFiles = `
  export LC_ALL=C
  find . -path ./lost+found -prune -o -printf '%p %y %m %U:%G %T@ %l' \\( -type d -o -printf ' %s %n' \\) -printf '\\n' | sort
  find . -type f -print0 | sort -z | xargs -0 sha256sum
  python3 -c '
import os
for path in [".", "setuid", "deep"]: print(path, [(name, os.getxattr(path, name)) for name in sorted(os.listxattr(path))])'
  [ setuid -ef deep/hard ] && echo linked
  [ "$(du -k holes | cut -f1)" -lt 2048 ] && echo sparse`;
