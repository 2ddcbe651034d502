import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { constants, createServer as createHttp2Server, createSecureServer } from "node:http2";
import { connect, createServer } from "node:net";
import { text } from "node:stream/consumers";
import { createSecureContext, createServer as createTlsServer } from "node:tls";
import { configMaps, namespaces } from "../../kube/built-in.ts";
import { KubeClient } from "../../kube/client.ts";
import { loadCredentials } from "../../kube/credentials.ts";
import { Http2Pool } from "../../kube/http2-pool.ts";
import { Informer } from "../../kube/informer.ts";
import { maxInFlight } from "../../kube/pool.ts";
import { sharedControlPlane, uniqueName } from "../support/control-plane.ts";
import { loggedScope } from "../support/rig.ts";
import { skippingClock } from "../support/skipping-clock.ts";
import { eventually } from "../support/wait.ts";

describe("connections to the API server", () => {
  let plane, scope, stop, clock;

  before(async () => {
    plane = await sharedControlPlane();
  });
  beforeEach(() => {
    clock = skippingClock();
    ({ scope, stop } = loggedScope("connections", clock));
  });
  afterEach(() => stop());

  async function listen(server) {
    const sockets = [];
    server.on("connection", (socket) => sockets.push(socket.on("error", () => {})));
    await once(server.listen(0, "127.0.0.1"), "listening");
    const cut = () => sockets.forEach((socket) => socket.destroy());
    scope.defer(() => server.close() && cut());
    return { url: `https://127.0.0.1:${server.address().port}`, sockets, cut };
  }

  /** Before the real API server. `silence` makes the open connections lose all, as when its machine loses power. */
  async function startRelay() {
    const relay = await listen(
      createServer({ noDelay: true }, (near) => {
        const far = connect({ host: "127.0.0.1", port: Number(new URL(plane.server).port), noDelay: true });
        near.once("close", () => far.destroy()).pipe(far.on("error", () => {}));
        far.pipe(near);
      }),
    );
    return { ...relay, silence: () => relay.sockets.forEach((socket) => socket.unpipe().resume()) };
  }

  /** For what the real one cannot be made to do at will. */
  async function startServer(onStream, settings = {}) {
    const { certFile, keyFile } = await plane.issueCertificate();
    const tls = { cert: await readFile(certFile), key: await readFile(keyFile), requestCert: true };
    const server = createSecureServer({ ...tls, rejectUnauthorized: false, settings });
    return listen(
      server.on("stream", (stream, headers) =>
        onStream(
          stream.on("error", () => {}),
          headers,
        ),
      ),
    );
  }
  const answer = (stream) => {
    stream.respond();
    stream.end("{}");
  };

  const clientOf = async ({ url }, maySend?) =>
    KubeClient.open(scope, loadCredentials(await plane.kubeconfigFor(plane.token, url)), "test", maySend);
  const ping = (client) => client.get(namespaces, { name: "default" });

  async function poolOf({ url }, patience?) {
    const secureContext = createSecureContext({ ca: await readFile(plane.caFile) });
    const server = new URL(url);
    const pool = new Http2Pool(server, { host: "127.0.0.1", port: Number(server.port), secureContext }, patience);
    scope.defer(() => pool.close());
    const headers = { authorization: `Bearer ${plane.token}` };
    return (path, given = {}) =>
      pool.send({ method: "GET", path, headers, isLong: false, signal: scope.signal, veto() {}, ...given });
  }

  it("are one for all watches and requests, and one again after a cut", async () => {
    const relay = await startRelay();
    const client = await clientOf(relay);
    const selection = { namespace: "default", fieldSelector: `metadata.name=${uniqueName("shared")}` };
    const informers = Array.from({ length: 20 }, () => new Informer(scope, client, configMaps, { selection }));
    await Promise.all([...informers.map(({ whenSynced }) => whenSynced), ...informers.map(() => ping(client))]);
    const metadata = { namespace: "default", name: selection.fieldSelector.split("=")[1] };
    const allHold = (size) =>
      eventually(() => assert.deepEqual(new Set(informers.map((each) => each.size)), new Set([size])));
    await client.create(configMaps, { metadata, data: { large: "x".repeat(1_000_000) } });
    await allHold(1);
    assert.equal(relay.sockets.length, 1);
    relay.cut();
    await client.delete(configMaps, metadata);
    await allHold(0);
    assert.equal(relay.sockets.length, 2);
  });

  it("are kept while they answer pings, and given up when they do not", async () => {
    const relay = await startRelay();
    const patience = { quietMs: 50, pingMs: 30_000, doubtMs: 0 };
    const send = await poolOf(relay, patience);
    // With no version, a watch waits for its cache to reach etcd's revision, and ends if the last write was to another kind.
    await plane.client.create(namespaces, { metadata: { name: uniqueName("later") } });
    const watch = "/api/v1/configmaps?watch=true&resourceVersion=0&fieldSelector=metadata.name=none";
    const ended = text((await send(watch, { isLong: true })).body);
    for (let pings = 0; pings < 4; pings++) {
      await Promise.race([once(relay.sockets[0], "data"), ended.then(assert.fail)]);
    }
    relay.silence();
    patience.pingMs = 50;
    await assert.rejects(ended, /answered no ping within/);
    patience.pingMs = 30_000;
    assert.equal((await send("/version")).code, 200);
  });

  it("are not closed as unused while the server is slow to send its settings", async () => {
    const { certFile, keyFile } = await plane.issueCertificate();
    const tls = { cert: await readFile(certFile), key: await readFile(keyFile), ALPNProtocols: ["h2"] };
    const late = createHttp2Server().on("stream", answer);
    const server = await listen(
      createTlsServer(tls, (socket) => setTimeout(() => late.emit("connection", socket), 50)),
    );
    const send = await poolOf(server, { quietMs: 10, pingMs: 30_000, doubtMs: 0 });
    assert.equal(await text((await send("/version")).body), "{}");
  });

  it("get no further request after one was given up on them, long before a ping would tell", async () => {
    const relay = await startRelay();
    const send = await poolOf(relay, { quietMs: 3_600_000, pingMs: 3_600_000, doubtMs: 0 });
    await text((await send("/version")).body);
    relay.silence();
    await assert.rejects(send("/version", { signal: AbortSignal.timeout(50) }), { name: "AbortError" });
    assert.deepEqual([(await send("/version")).code, relay.sockets.length], [200, 2]);
  });

  it("are dialled anew after a handshake was given up, and closed when nothing uses them", async () => {
    const relay = await startRelay();
    const send = await poolOf(relay, { quietMs: 200, pingMs: 3_600_000, doubtMs: 0 });
    const giveUp = new AbortController();
    const { push } = relay.sockets;
    relay.sockets.push = (socket) => {
      if (relay.sockets.length === 0) giveUp.abort(void socket.unpipe());
      return push.call(relay.sockets, socket);
    };
    await assert.rejects(send("/version", { signal: giveUp.signal }), { name: "AbortError" });
    await text((await send("/version")).body);
    await eventually(() => assert.equal(relay.sockets[1].destroyed, true));
  });

  it("grow in number at the server's limit on streams", async () => {
    const server = await startServer((stream) => stream.respond(), { maxConcurrentStreams: 3 });
    const send = await poolOf(server);
    await Promise.all(Array.from({ length: 7 }, () => send("/watch", { isLong: true })));
    assert.equal(server.sockets.length, 3);
  });

  it("keep their watches after a GOAWAY, while new and refused requests go elsewhere", async () => {
    const streams = [];
    const server = await startServer((stream) => {
      const count = streams.push(stream);
      if (count === 1) stream.respond();
      else if (count === 2) stream.session.goaway(constants.NGHTTP2_NO_ERROR, streams[0].id);
      else answer(stream);
    });
    const send = await poolOf(server);
    const watch = await send("/watch", { isLong: true });
    assert.equal(await text((await send("/write", { method: "POST", body: "{}" })).body), "{}");
    streams[0].end("still here");
    assert.deepEqual([await text(watch.body), server.sockets.length], ["still here", 2]);
  });

  it("let a watch that nobody reads hold up nothing, and take in no more of it than its window", async () => {
    let [sentBytes, isFull] = [0, false];
    const chunk = Buffer.alloc(2 ** 16);
    const server = await startServer((stream, headers) => {
      if (headers[":path"] !== "/watch") return answer(stream);
      stream.respond();
      const write = () => {
        sentBytes += chunk.length;
        isFull = sentBytes >= 4 * 2 ** 20;
        stream.write(chunk, (error) => error || write());
      };
      return write();
    });
    const send = await poolOf(server);
    await send("/watch", { isLong: true });
    await eventually(() => assert.equal(isFull, true));
    for (let count = 0; count < 50; count++) assert.equal(await text((await send("/other")).body), "{}");
    assert.ok(sentBytes < 5 * 2 ** 20, `${sentBytes} bytes`);
    assert.equal(server.sockets.length, 1);
  });

  it("never pass off an answer that was cut short as whole", async () => {
    for (const cut of [(server) => server.cut(), (_, stream) => stream.destroy(new Error("reset"))]) {
      let open;
      const server = await startServer((stream) => {
        open = stream;
        stream.respond();
        stream.write("1");
      });
      const { body } = await (await poolOf(server))("/list");
      await once(body, "readable");
      cut(server, open);
      await assert.rejects(text(body));
    }
  });

  it("never take a whole answer for one that was cut, though its head, body and end come at once", async () => {
    const send = await poolOf({ url: plane.server });
    const ask = async () =>
      (await send("/apis/none.example.com/v1/things", { method: "POST", body: "x".repeat(1000) })).body;
    const bodies = await Promise.all(Array.from({ length: 2000 }, async () => text(await ask())));
    assert.deepEqual(new Set(bodies), new Set(["404 page not found\n"]));
  });

  it("are not clogged by large requests that were refused unread", async () => {
    const send = await poolOf({ url: plane.server });
    const large = { method: "POST", body: "x".repeat(2 ** 20) };
    for (let count = 0; count <= maxInFlight; count++) {
      const { code, body } = await send("/apis/none.example.com/v1/things", large);
      await text(body);
      assert.equal(code, 404);
    }
  });

  it("carry so many requests at once, and none that waited past the end of a term", async () => {
    const streams = [];
    let leads = true;
    const client = await clientOf(await startServer((stream) => streams.push(stream)), () => leads);
    const outcomes = Promise.allSettled(Array.from({ length: maxInFlight + 5 }, () => ping(client)));
    await eventually(() => assert.equal(streams.length, maxInFlight));
    leads = false;
    streams.forEach(answer);
    const refused = (await outcomes).filter(({ reason }) => /no longer leads/.test(reason?.message));
    assert.deepEqual([refused.length, streams.length], [5, maxInFlight]);
  });

  it("stay when the token changes, and are replaced when the client's certificate does", async () => {
    const seen = [];
    const server = await startServer((stream, { authorization }) => {
      seen.push([stream.session.socket.getPeerCertificate().subject.CN, authorization, server.sockets.length]);
      answer(stream);
    });
    const identity = async (name) => {
      const { certFile, keyFile } = await plane.issueCertificate({ subject: `CN=${name}` });
      return { ca: await readFile(plane.caFile), cert: await readFile(certFile), key: await readFile(keyFile) };
    };
    const [first, second] = [await identity("first"), await identity("second")];
    const bearing = (token) => ({ headers: { Authorization: `Bearer ${token}` } });
    const loads = [
      { ...first, ...bearing("a") },
      { ...first, ...bearing("b") },
      { ...second, auth: "user:word" },
    ];
    const client = KubeClient.open(scope, { server: server.url, load: async () => loads.shift() }, "test");
    while (loads.length > 0) await ping(client).then(() => clock.skip(60_000));
    assert.deepEqual(seen, [
      ["first", "Bearer a", 1],
      ["first", "Bearer b", 1],
      ["second", `Basic ${btoa("user:word")}`, 2],
    ]);
  });

  it("carry no header that holds a control character", async () => {
    const headers = { "impersonate-user": "a\0b" };
    await assert.rejects(plane.client.request({ method: "GET", path: "/version", headers }), /Invalid character/);
  });
});
