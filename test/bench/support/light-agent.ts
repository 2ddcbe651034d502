import { type ClientHttp2Session, type ClientHttp2Stream, connect } from "node:http2";
import { connect as connectTcp, type Socket } from "node:net";
import { connect as connectTls, type SecureContext } from "node:tls";
import { Pace } from "../../../agent/stream/pace.ts";
import { HubLink } from "../../../agent/stream/stream.ts";
import { hubNames, leaderAnnotation, leaderHeader } from "../../../api/hub-names.ts";
import { workConditions } from "../../../api/reasons/works.ts";
import { silentScope } from "../../../cli/client.ts";
import { endpointSlices } from "../../../kube/built-in.ts";
import { splitAddress } from "../../../kube/listen.ts";
import { OneObject } from "../../../kube/one-object.ts";
import { keepalive, loadAgentService } from "../../../proto/load.ts";
import {
  type Desired,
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
import { systemNamespace } from "../../support/control-plane.ts";
import { finding } from "../../support/findings.ts";

const { path, requestSerialize, responseDeserialize } = loadAgentService().Connect;
const itemKinds = [workKind, groupKind, volumeKind, snapshotKind];
const reportedKinds = [evictionKind, filesystemsKind, deviceKind, taggedGroupKind, orphanKind, storageHealthKind];

const linkScope = silentScope();

const holding = (...types: string[]) => types.map((type) => finding(type, true, "Done", "as the spec says"));

function reportOf({ kind, name, uid, revision, spec }: Desired) {
  const answer = { uid, revision, state: "Created" };
  if (kind === workKind) {
    const manifests = spec.manifests.map((bytes, ordinal) => ({
      resourceMeta: {
        ordinal,
        version: "v1",
        kind: "ConfigMap",
        ...JSON.parse(Buffer.from(bytes).toString()).metadata,
      },
      conditions: holding("Applied", "Available"),
    }));
    return {
      ...answer,
      conditions: holding("Applied", "Available", workConditions.healthy.type),
      status: { manifests },
    };
  }
  if (kind !== groupKind) {
    return { ...answer, conditions: holding("Ready"), status: { phase: "Created", uuid: name, sizeBytes: 2 ** 30 } };
  }
  const sizes = { sizeBytes: 2 ** 40, freeBytes: 2 ** 39, extentBytes: 2 ** 22 };
  const conditions = holding("VGReady", "VGConfigurationApplied");
  return { ...answer, conditions, status: { uuid: name, vgName: spec.vgName, ...sizes } };
}

function framed(message: object): Buffer {
  const body = requestSerialize(message);
  const head = Buffer.alloc(5);
  head.writeUInt32BE(body.length, 1);
  return Buffer.concat([head, body]);
}

interface Options {
  node: string;
  token: string;
  address: string;
  secureContext: () => SecureContext;
}

/**
 * The agent's side of the stream and nothing behind it: it answers Created to all it is sent. What it says comes from
 * the real one's HubLink, and when it dials from its Pace. It is on bare HTTP/2, so that thousands fit beside the hub.
 */
export class LightAgent {
  /** Told of each item as it arrives. */
  onItem: (item: Desired) => unknown = () => {};
  streams = 0;
  /** The group of its last handshake, which the host's OpenSSL configuration may have chosen. */
  keyExchange = "";
  readonly #options: Options;
  readonly #link = new HubLink(linkScope);
  #call: ClientHttp2Stream | undefined;
  readonly #pace = new Pace(() => performance.now());
  #socket: Socket | undefined;
  #stream: { leader: string; welcomedAt: number } | undefined;
  #pause: NodeJS.Timeout | undefined;
  #stopped = false;

  constructor(options: Options) {
    this.#options = options;
    for (const kind of itemKinds) this.#link.mirror(kind).onChange((name) => this.#answer(kind, name));
    for (const kind of [...itemKinds, ...reportedKinds]) this.#link.reporter(kind).markComplete();
    this.#connect();
  }

  /** Whether the present stream has brought every kind's end marker. */
  get synced(): boolean {
    return itemKinds.every((kind) => this.#link.mirror(kind).synced);
  }

  leaderIs(leader: string): void {
    if (leader === this.#stream?.leader) return;
    this.#pace.leaderMoved(this.#link.hub?.turnMs);
    if (this.#socket) this.#socket.destroy();
    else this.#connectAfter(0);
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
    const report = this.#link.read(workKind, this.#link.reporter(workKind).names()[0]);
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
    this.#socket?.destroy();
  }

  #connectAfter(pauseMs: number): void {
    clearTimeout(this.#pause);
    this.#pause = setTimeout(() => this.#connect(), Math.max(pauseMs, this.#pace.untilTurnMs())).unref();
  }

  /** As gRPC does, it begins each layer only when the one below is up. */
  #connect(): void {
    if (this.#stopped) return;
    const { address, secureContext } = this.#options;
    const startedAt = performance.now();
    const socket = connectTcp({ ...splitAddress(address), noDelay: true }).on("error", () => {});
    const hangUp = () => void socket.destroy();
    const deadline = setTimeout(hangUp, this.#pace.connectMs());
    this.#socket = socket;
    socket.once("connect", () => {
      const tls = { socket, host: socket.remoteAddress, secureContext: secureContext(), ALPNProtocols: ["h2"] };
      const secured = connectTls(tls).on("error", hangUp);
      secured.once("secureConnect", () => {
        this.keyExchange = secured.getEphemeralKeyInfo().name;
        const session = connect(`https://${address}`, { createConnection: () => secured });
        session.on("error", hangUp).once("close", hangUp);
        session.once("remoteSettings", () => {
          clearTimeout(deadline);
          this.#converse(session, socket);
        });
      });
    });
    socket.once("close", () => {
      clearTimeout(deadline);
      const now = performance.now();
      const ending = { lastedMs: now - startedAt, cutAfterMs: this.#stream && now - this.#stream.welcomedAt };
      [this.#socket, this.#stream] = [undefined, undefined];
      this.#link.disconnected();
      this.#connectAfter(this.#pace.pauseAfter(ending, this.#link.hub?.turnMs));
    });
  }

  #converse(session: ClientHttp2Session, socket: Socket): void {
    const { node, token } = this.#options;
    const headers = { "content-type": "application/grpc", te: "trailers", authorization: `Bearer ${token}` };
    const call = session.request({ ":method": "POST", ":path": path, ...headers }).on("error", () => {});
    const pings = setInterval(() => session.destroyed || session.ping(() => {}), keepalive["grpc.keepalive_time_ms"]);
    const outbox = this.#link.newOutbox((batch, done) => call.write(framed(batch), done));
    this.#call = call;
    const hello = { protocolVersion, node, agentId: node, version: "light", keepsData: true };
    call.write(framed({ hello, digests: this.#link.digests() }));
    call.once("response", (answered) => {
      this.#stream = { leader: answered[leaderHeader] as string, welcomedAt: performance.now() };
    });
    let unread = Buffer.alloc(0);
    call.on("data", (chunk: Buffer) => {
      unread = Buffer.concat([unread, chunk]);
      while (unread.length >= 5 && unread.length >= 5 + unread.readUInt32BE(1)) {
        const end = 5 + unread.readUInt32BE(1);
        this.#receive(responseDeserialize(unread.subarray(5, end)), outbox);
        unread = unread.subarray(end);
      }
    });
    call.once("end", () => socket.destroy());
    socket.once("close", () => {
      clearInterval(pings);
      outbox.close();
    });
  }

  #receive(message, outbox): void {
    if (message.welcome) {
      this.streams++;
      this.#link.connected(message.welcome, outbox);
    }
    this.#link.receive(message);
  }

  #answer(kind, name: string): void {
    const [item, reporter] = [this.#link.mirror(kind).items.get(name), this.#link.reporter(kind)];
    if (!item) return;
    this.onItem(item);
    if (item.intent === "Create" && reporter.get(name)?.revision !== item.revision) reporter.set(name, reportOf(item));
  }
}

/** One watch stands for those that each real agent has of the hub's EndpointSlice. */
export async function followLeader(scope, client, agents: () => Iterable<LightAgent>) {
  const named = { resource: endpointSlices, name: hubNames.service, namespace: systemNamespace };
  const slice = new OneObject(scope, client, named);
  const leaderIn = (object) => object?.metadata.annotations?.[leaderAnnotation];
  await slice.informer.whenSynced;
  slice.informer.onChange((_, now, before) => {
    if (before && now && leaderIn(now) !== leaderIn(before))
      for (const agent of agents()) agent.leaderIs(leaderIn(now));
  });
}
