import { type ClientHttp2Stream, connect } from "node:http2";
import type { SecureContext } from "node:tls";
import { workConditions } from "../../../api/reasons/works.ts";
import { backoffMs } from "../../../kube/clock.ts";
import type { Desired } from "../../../proto/generated/agent.ts";
import { keepalive, loadAgentService } from "../../../proto/load.ts";
import {
  deviceKind,
  evictionKind,
  filesystemsKind,
  groupKind,
  orphanKind,
  protocolVersion,
  snapshotKind,
  storageHealthKind,
  taggedGroupKind,
  volumeKind,
  workKind,
} from "../../../proto/stream.ts";
import { finding } from "../../support/findings.ts";

const { path, requestSerialize, responseDeserialize } = loadAgentService().Connect;
const itemKinds = [workKind, groupKind, volumeKind, snapshotKind];
const reportedKinds = [evictionKind, filesystemsKind, deviceKind, taggedGroupKind, orphanKind, storageHealthKind];

const holding = (...types: string[]) => types.map((type) => finding(type, true, "Done", "as the spec says"));

function reportOf({ kind, name, uid, revision, work, group }: Desired) {
  const answer = { kind, name, uid, revision, state: "Created" };
  if (work) {
    const manifests = work.manifests.map((bytes, ordinal) => ({
      resourceMeta: {
        ordinal,
        version: "v1",
        kind: "ConfigMap",
        ...JSON.parse(Buffer.from(bytes).toString()).metadata,
      },
      conditions: holding("Applied", "Available"),
    }));
    return { ...answer, conditions: holding("Applied", "Available", workConditions.healthy.type), work: { manifests } };
  }
  if (!group) {
    return { ...answer, conditions: holding("Ready"), volume: { phase: "Created", uuid: name, sizeBytes: 2 ** 30 } };
  }
  const sizes = { sizeBytes: 2 ** 40, freeBytes: 2 ** 39, extentBytes: 2 ** 22 };
  const conditions = holding("VGReady", "VGConfigurationApplied");
  return { ...answer, conditions, group: { uuid: name, vgName: group.vgName, ...sizes } };
}

function framed(message: object): Buffer {
  const body = requestSerialize(message);
  const head = Buffer.alloc(5);
  head.writeUInt32BE(body.length, 1);
  return Buffer.concat([head, body]);
}

/**
 * The agent's side of the stream and nothing behind it: it answers Created to all it is sent. It pings, backs off and
 * reports in full on each stream as the real one does. It is on bare HTTP/2, so that thousands fit beside the hub.
 */
export class LightAgent {
  /** Told of each item as it arrives. */
  onItem: (item: Desired) => unknown = () => {};
  streams = 0;
  readonly #options: { node: string; token: string; address: string; secureContext: SecureContext };
  readonly #reports = new Map<string, object>();
  readonly #complete = new Set<string>();
  #call: ClientHttp2Stream | undefined;
  #failures = 0;
  #stopped = false;

  constructor(options: { node: string; token: string; address: string; secureContext: SecureContext }) {
    this.#options = options;
    this.#connect();
  }

  /** Whether the present stream has brought every kind's end marker. */
  get synced(): boolean {
    return itemKinds.every((kind) => this.#complete.has(kind));
  }

  stall(): void {
    this.#call.pause();
  }

  /** The hub reviews it as it would a fresh one. */
  showToken(): void {
    if (this.synced) this.#call.write(framed({ token: this.#options.token }));
  }

  /** Sends the report of one work again and again, each time changed, as fast as the hub takes it. Gives the count. */
  flood(signal: AbortSignal): () => number {
    const call = this.#call;
    const report = [...this.#reports].find(([key]) => key.startsWith(workKind))[1];
    let sent = 0;
    const send = () => {
      if (signal.aborted || call.destroyed) return;
      const conditions = [finding("Applied", true, "Done", `said ${++sent} times`)];
      call.write(framed({ items: [{ ...report, conditions }] }), send);
    };
    send();
    return () => sent;
  }

  stop(): void {
    this.#stopped = true;
    this.#call?.session?.destroy();
  }

  #connect(): void {
    if (this.#stopped) return;
    const { node, token, address, secureContext } = this.#options;
    const session = connect(`https://${address}`, { secureContext }).on("error", () => {});
    const headers = { "content-type": "application/grpc", te: "trailers", authorization: `Bearer ${token}` };
    const call = session.request({ ":method": "POST", ":path": path, ...headers }).on("error", () => {});
    const ping = () => session.connecting || session.destroyed || session.ping(() => {});
    const pings = setInterval(ping, keepalive["grpc.keepalive_time_ms"]);
    this.#call = call;
    call.write(framed({ hello: { protocolVersion, node, agentId: node, version: "light", keepsData: true } }));
    let unread = Buffer.alloc(0);
    call.on("data", (chunk: Buffer) => {
      unread = Buffer.concat([unread, chunk]);
      while (unread.length >= 5 && unread.length >= 5 + unread.readUInt32BE(1)) {
        const end = 5 + unread.readUInt32BE(1);
        this.#receive(responseDeserialize(unread.subarray(5, end)));
        unread = unread.subarray(end);
      }
    });
    call.once("end", () => session.destroy());
    session.once("close", () => {
      clearInterval(pings);
      this.#complete.clear();
      setTimeout(() => this.#connect(), backoffMs({ baseMs: 100, maxMs: 2500 }, ++this.#failures));
    });
  }

  #receive({ welcome, items, completeKinds }): void {
    if (welcome) {
      this.#failures = 0;
      this.streams++;
      this.#call.write(framed({ items: [...this.#reports.values()], completeKinds: [...itemKinds, ...reportedKinds] }));
    }
    for (const kind of completeKinds) this.#complete.add(kind);
    const news = [];
    for (const item of items) {
      this.onItem(item);
      const key = `${item.kind}/${item.name}`;
      if (item.intent !== "Create" || this.#reports.get(key)?.revision === item.revision) continue;
      this.#reports.set(key, reportOf(item));
      news.push(this.#reports.get(key));
    }
    if (news.length > 0) this.#call.write(framed({ items: news }));
  }
}
