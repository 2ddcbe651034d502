import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { promisify } from "node:util";
import { tokenAudience } from "../../../api/names.ts";
import { groupConditions, volumeConditions } from "../../../api/reasons/storage.ts";
import { lvmVolumeGroups } from "../../../api/resources.ts";
import { loadBackupService } from "../../../proto/backup.ts";
import { openChannel } from "../../../proto/channel.ts";
import { backupKind, groupKind, restoreKind, volumeKind } from "../../../proto/stream.ts";
import { atEnd, scratchDirectory } from "../../support/clean-up.ts";
import { uniqueName } from "../../support/control-plane.ts";
import { bearing, scriptedAgent } from "../../support/scripted-agent.ts";
import { groupSpec } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";

const volumeBytes = String(8 * 2 ** 20);
const actions = { HEAD: "Stat", GET: "Read", POST: "Write", DELETE: "Remove" };

/**
 * A node for the hub's side alone, since without device-mapper no agent can cut a snapshot. Its volumes are folders, and
 * the real restic backs them up and restores them through requests that the hub signs. While `isPaused`, it begins nothing.
 */
export async function backupNode(plane, hub, restic: string) {
  const name = uniqueName("node");
  const home = await scratchDirectory();
  await plane.createNode(name);
  const token = await plane.issueToken({ node: name, audience: tokenAudience });
  const ca = await readFile(plane.caFile);
  const [items, reports] = [new Map(), new Map()];
  let stream;
  let channel;

  function sign(request) {
    const { path, requestSerialize, responseDeserialize } = loadBackupService().Sign;
    return promisify(channel.makeUnaryRequest.bind(channel))(
      path,
      requestSerialize,
      responseDeserialize,
      request,
      bearing(token),
    );
  }

  /** Makes one signed request on behalf of an item, such as `Read config`. */
  async function ask(item, repository, what: string, { file = "", body, headers = {} } = {}) {
    const [action, type] = what.split(" ");
    const asked = {
      kind: item.kind,
      name: item.name,
      repository: repository.id,
      action,
      type,
      file,
      sizeBytes: body?.length ?? 0,
    };
    const signed = await sign(asked);
    const method = { Stat: "HEAD", Write: "PUT", Remove: "DELETE" }[action] ?? "GET";
    return fetch(signed.url, { method, headers: { ...signed.headers, ...headers }, body });
  }

  async function serve(item, repository, request, response) {
    const [, type, file] = request.url.split("/");
    if (!file && type !== "config") {
      const xml = await (await ask(item, repository, `List ${type}`)).text();
      const files = [...xml.matchAll(/(\w{64})<\/Key>.*?<Size>(\d+)/gs)].map(([, id, size]) => ({
        name: id,
        size: Number(size),
      }));
      return response.writeHead(200, { "content-type": "application/vnd.x.restic.rest.v2" }).end(JSON.stringify(files));
    }
    const body = request.method === "POST" ? await buffer(request) : undefined;
    const headers = request.headers.range ? { range: request.headers.range } : {};
    const answer = await ask(item, repository, `${actions[request.method]} ${type}`, { file, body, headers });
    const length = answer.headers.get("content-length") ?? 0;
    response
      .writeHead(answer.status === 204 ? 200 : answer.status, { "content-length": length })
      .end(Buffer.from(await answer.arrayBuffer()));
  }

  async function runRestic(item, repository, args: string[], cwd = home) {
    const server = createServer(
      (request, response) => void serve(item, repository, request, response).catch(() => response.writeHead(403).end()),
    );
    await once(server.listen(0, "127.0.0.1"), "listening");
    const env = {
      RESTIC_REPOSITORY: `rest:http://127.0.0.1:${server.address().port}/`,
      RESTIC_PASSWORD: repository.password,
    };
    const running = promisify(execFile)(restic, ["--no-cache", "--json", ...args], { cwd, env });
    const end = atEnd(() => {
      running.child.kill("SIGKILL");
      server.close().closeAllConnections();
    });
    return JSON.parse((await running.finally(end)).stdout.trim().split("\n").at(-1));
  }

  async function backUp(item, { name: volume, repository, tags, reread }) {
    const args = ["backup", "--host=nodeward", `--tag=${tags.join()}`, ...(reread ? ["--force"] : []), "volume"];
    const summary = await runRestic(item, repository, args, join(home, volume));
    const bytes = String(summary.total_bytes_processed);
    const progress = { phase: "Succeeded", doneBytes: bytes, totalBytes: bytes };
    return {
      name: volume,
      progress,
      snapshotId: summary.snapshot_id,
      content: "ext4",
      volumeBytes,
      addedBytes: String(summary.data_added_packed),
    };
  }

  function report(item, state: string, status: object) {
    const { kind, uid, revision } = item;
    const observed = {
      kind,
      name: item.name,
      uid,
      revision,
      state,
      [kind === backupKind ? "backup" : "restore"]: status,
    };
    reports.set(`${kind} ${item.name}`, observed);
    stream.call.write({ items: [observed] });
  }

  const failure = (error) => ({ phase: "Failed", reason: "ResticFailed", message: error.stderr ?? error.message });

  async function run(item) {
    if (item.intent === "Delete") return report(item, "Deleted", {});
    if (item.kind === restoreKind) {
      report(item, "Pending", {});
      const args = ["restore", "--no-lock", item.restore.snapshotId, "--target", item.name];
      const succeeded = { phase: "Succeeded", doneBytes: "1", totalBytes: "1" };
      return report(item, "Created", {
        progress: await runRestic(item, item.restore.repository, args).then(() => succeeded, failure),
      });
    }
    const cutAt = new Date().toISOString();
    report(item, "Pending", {});
    const results = item.backup.volumes.map((each) =>
      backUp(item, each).catch((error) => ({ name: each.name, progress: failure(error) })),
    );
    report(item, "Created", { cutAt, volumes: await Promise.all(results) });
  }

  function runWhatWaits() {
    for (const [key, item] of node.isPaused ? [] : items) {
      const answer = reports.get(key);
      const isAnswered = item.intent === "Delete" ? answer?.state === "Deleted" : answer?.revision === item.revision;
      if (item.intent !== "Hold" && !isAnswered) void run(item);
    }
  }

  function storageReport({ kind, name: itemName, uid, revision, intent }) {
    const head = { kind, name: itemName, uid, revision };
    if (intent === "Delete") return { ...head, state: "Deleted" };
    if (kind === volumeKind) {
      const conditions = [volumeConditions.ready.make(true, "Created", "made")];
      return { ...head, state: "Created", conditions, volume: { phase: "Created", uuid: uid, sizeBytes: volumeBytes } };
    }
    const sizes = { sizeBytes: String(2 ** 30), freeBytes: String(2 ** 30), extentBytes: String(2 ** 22) };
    return {
      ...head,
      conditions: [groupConditions.vgReady.make(true, "Updated", "read")],
      group: { uuid: name, vgName: "vg", ...sizes },
    };
  }

  function receive(message) {
    for (const item of message.items) {
      if ([groupKind, volumeKind].includes(item.kind) && !item.gone)
        stream.call.write({ items: [storageReport(item)] });
      if (![backupKind, restoreKind].includes(item.kind)) continue;
      const key = `${item.kind} ${item.name}`;
      if (!item.gone) items.set(key, item);
      else if (items.delete(key) && reports.delete(key))
        stream.call.write({ items: [{ kind: item.kind, name: item.name, gone: true }] });
    }
    runWhatWaits();
  }

  const node = {
    name,
    isPaused: false,
    ask,
    backUp,
    report,
    sign,
    items: () => [...items.values()],
    /** Waits for the item that backs up or fills the volume. */
    itemFor: (volume: string, intent = "Create") =>
      eventually(() => {
        const isFor = (item) => item.name === volume || item.backup?.volumes.some((each) => each.name === volume);
        return (
          node.items().find((item) => isFor(item) && item.intent === intent) ??
          assert.fail(`no ${intent} for ${volume}`)
        );
      }),
    resume() {
      node.isPaused = false;
      runWhatWaits();
    },
    async write(volume: string, files: object) {
      await mkdir(join(home, volume, "volume"), { recursive: true });
      for (const [file, content] of Object.entries(files)) await writeFile(join(home, volume, "volume", file), content);
    },
    read: (volume: string, file = "greeting", encoding = "utf8") =>
      readFile(join(home, volume, "volume", file), encoding),
    /** Also after the hub's restart. It keeps what it has reported, as an agent does. */
    async connect() {
      await node.stop();
      items.clear();
      channel = openChannel(hub.address, ca);
      stream = await scriptedAgent(plane, hub, name);
      stream.call.on("data", receive);
      for (const message of stream.messages) receive(message);
      stream.call.write({ items: [...reports.values()], completeKinds: [backupKind, restoreKind] });
    },
    async stop() {
      await stream?.stop();
      channel?.close();
    },
  };
  await node.connect();
  await plane.client.create(lvmVolumeGroups, {
    metadata: { name },
    spec: groupSpec(name, "vg", { blockDeviceSelector: {} }),
  });
  return node;
}
