import assert from "node:assert/strict";
import { once } from "node:events";
import { openApiClient } from "../../agent/api-client.ts";
import { manifestWorks } from "../../api/resources.ts";
import { Informer } from "../../kube/informer.ts";
import { sharedControlPlane, startControlPlane } from "../support/control-plane.ts";
import { configMaps, proxiedClient } from "../support/proxied-client.ts";
import { configMapWork } from "../support/scripted-agent.ts";
import { eventually } from "../support/wait.ts";

describe("Informer", () => {
  let plane, rig, informer, changes;
  const named = (name) => ({ name, namespace: rig.namespace });
  const put = (name, value = "1") =>
    plane.client.apply(
      configMaps,
      { metadata: { ...named(name), labels: { test: "yes" } }, data: { value } },
      { fieldManager: "test" },
    );
  const remove = (name) => plane.client.delete(configMaps, named(name));
  const content = () =>
    Object.fromEntries([...informer.values()].map(({ metadata, data }) => [metadata.name, data.value]));
  const holds = (wanted) => eventually(() => assert.deepEqual(content(), wanted));
  const lists = () => rig.proxy.calls.filter(({ isWatch }) => !isWatch);
  const watches = () => rig.proxy.calls.filter(({ isWatch }) => isWatch);
  const watchNumber = (count) => eventually(() => watches()[count - 1] ?? assert.fail("no watch yet"));
  /** Watches open and then say only what the test writes. */
  const muteWatches = () => {
    rig.proxy.fault = ({ isWatch, response }) => {
      if (isWatch) response.writeHead(200).flushHeaders();
      return isWatch;
    };
  };
  const say = ({ response }, type, object) => response.write(`${JSON.stringify({ type, object })}\n`);

  async function start(options = {}, client = rig.client) {
    const selection = { namespace: rig.namespace, labelSelector: "test=yes", pageSize: 2 };
    informer = new Informer(rig.scope, client, configMaps, { selection, ...options });
    changes = [];
    informer.onChange((_, after, before) =>
      changes.push(`${before?.data.value ?? "none"}>${after?.data.value ?? "none"}`),
    );
    await informer.whenSynced;
  }

  beforeEach(async () => {
    plane = await sharedControlPlane();
    rig = await proxiedClient(plane);
  });
  afterEach(() => rig.stop());

  it("lists in pages, and shows nothing of a list that failed halfway", async () => {
    await Promise.all(["a", "b", "c", "d", "e"].map((name) => put(name)));
    const sizes = [];
    rig.proxy.fault = ({ isWatch, response }) => {
      if (!isWatch) sizes.push([informer.synced, informer.size]);
      if (!isWatch && sizes.length === 2) response.writeHead(410).end("{}");
      return response.writableEnded;
    };
    await start();
    assert.deepEqual(
      sizes,
      Array.from({ length: 5 }, () => [false, 0]),
    );
    assert.equal(informer.size, 5);
    assert.equal([...informer.values()][0].kind, "ConfigMap");
  });

  it("follows changes in its indexes and handlers, until a handler is removed", async () => {
    await put("a");
    await start();
    const withValue = informer.index(({ data }) => [data.value]);
    const heard = [];
    const stop = informer.onChange((_, after) => heard.push(after?.data.value));
    await put("a", "2");
    await holds({ a: "2" });
    assert.deepEqual([withValue("1").length, withValue("2").length], [0, 1]);
    stop();
    await remove("a");
    await holds({});
    assert.deepEqual([heard, changes, withValue("2")], [["1", "2"], ["none>1", "1>2", "2>none"], []]);
  });

  it("carries on past a handler or an index that throws", async () => {
    await start();
    informer.onChange(() => assert.fail("handler"));
    const withValue = informer.index(({ data }) => (data.value === "bad" ? assert.fail("index") : [data.value]));
    await put("a", "bad");
    await put("b");
    await holds({ a: "bad", b: "1" });
    assert.deepEqual([withValue("1").length, lists().length, changes.length], [1, 1, 2]);
  });

  it("resumes a watch that ran its time from the server's last bookmark, without a list", async () => {
    await start({ watchSeconds: 1 });
    const [first, second] = [await watchNumber(1), await watchNumber(2)];
    assert.equal(first.url.searchParams.get("allowWatchBookmarks"), "true");
    assert.ok(Number(second.url.searchParams.get("resourceVersion")) > 0);
    muteWatches();
    const muted = await watchNumber(watches().length + 1);
    say(muted, "BOOKMARK", { metadata: { resourceVersion: "987654321" } });
    rig.clock.skip(2000);
    muted.response.end();
    const resumed = await watchNumber(watches().indexOf(muted) + 2);
    assert.deepEqual([resumed.url.searchParams.get("resourceVersion"), lists().length, changes], ["987654321", 1, []]);
  });

  it("resumes a watch that was throttled, without a list", async () => {
    rig.proxy.fault = ({ isWatch, response }) => isWatch && Boolean(response.writeHead(429).end("{}"));
    await start();
    await watchNumber(3);
    await put("meanwhile");
    rig.proxy.fault = undefined;
    await holds({ meanwhile: "1" });
    assert.equal(lists().length, 1);
  });

  it("backs off in an agent as client-go does, and waits the node's turn on top", async () => {
    const pauses = [];
    const scope = rig.scope.child();
    scope.sleep = async (ms) => (pauses.push(ms - 2100) < 8 ? undefined : scope.abort());
    rig.proxy.fault = ({ response }) => Boolean(response.writeHead(503).end("{}"));
    const client = openApiClient(scope, await plane.kubeconfigFor(plane.token, rig.proxy.server), {
      hub: { turnMs: 300 },
    });
    informer = new Informer(scope, client, configMaps);
    await once(scope.signal, "abort");
    for (const [at, leastMs] of [800, 1600, 3200, 6400, 12_800, 15_000, 15_000, 15_000].entries())
      assert.ok(pauses[at] >= leastMs && pauses[at] <= 2 * leastMs, `pause ${at} is ${pauses[at]} ms`);
  });

  it("lists again from the watch cache in an agent, unless that is behind what it has seen or written", async () => {
    await start({}, rig.client.withRecovery({ pauseMs: () => 0, triesCache: true }));
    const versionsAsked = () => lists().map(({ url }) => url.searchParams.get("resourceVersion"));
    const { metadata } = await put("a");
    await holds({ a: "1" });
    muteWatches();
    (await watchNumber(1)).response.end();
    const muted = await watchNumber(2);
    assert.deepEqual(versionsAsked(), [null, "0"]);

    informer.wrote(await put("ours"));
    const stale = JSON.stringify({ items: [], metadata: { resourceVersion: metadata.resourceVersion } });
    rig.proxy.fault = ({ url, response }) => url.searchParams.get("resourceVersion") === "0" && !!response.end(stale);
    muted.response.end();
    await watchNumber(3);
    assert.deepEqual(versionsAsked(), [null, "0", "0", null]);
    assert.deepEqual([content(), changes], [{ a: "1", ours: "1" }, ["none>1", "none>1"]]);
  });

  it("lists again after a 410, and shows a replaced object as a deletion and an addition", async () => {
    await Promise.all([put("kept"), put("replaced", "old"), put("deleted", "doomed")]);
    muteWatches();
    await start();
    await Promise.all([remove("deleted"), remove("replaced")]);
    await put("replaced", "new");
    changes.length = 0;
    say(await watchNumber(1), "ERROR", { code: 410, reason: "Expired" });
    await holds({ kept: "1", replaced: "new" });
    assert.deepEqual(changes, ["doomed>none", "old>none", "none>new"]);
  });

  it("lists again when a watch falls silent", async () => {
    muteWatches();
    await start();
    const watchMs = Number((await watchNumber(1)).url.searchParams.get("timeoutSeconds")) * 1000;
    assert.ok(watchMs < 330_000, "a healthy watch ends before it could be taken for dead");
    await put("missed");
    rig.clock.skip(330_000);
    await holds({ missed: "1" });
    assert.match(rig.logged("watch interrupted")[0].err.message, /silent/);
  });

  it("takes in our own write, and lets no older event undo it or bring back a deleted object", async () => {
    muteWatches();
    await start();
    const [older, newer, marker] = [await put("a", "1"), await put("a", "2"), await put("marker")];
    informer.wrote(newer);
    assert.deepEqual(content(), { a: "2" });
    const watch = await watchNumber(1);
    say(watch, "ADDED", older);
    say(watch, "MODIFIED", newer);
    say(watch, "DELETED", marker);
    say(watch, "DELETED", { ...newer, metadata: { ...newer.metadata, resourceVersion: "987654321" } });
    await holds({});
    informer.wrote(newer);
    assert.deepEqual(changes, ["none>2", "2>none"]);
  });

  it("keeps one spec for the versions of a generation, unless a restore has given that another", async () => {
    const { metadata } = await plane.client.create(manifestWorks, configMapWork(rig.namespace, "work"));
    const works = new Informer(rig.scope, rig.client, manifestWorks, { selection: { namespace: rig.namespace } });
    const cached = () => works.get(`${rig.namespace}/work`);
    const label = (round) => plane.client.patch(manifestWorks, metadata, { metadata: { labels: { round } } });
    await works.whenSynced;
    const { spec } = cached();
    await label("watched");
    await eventually(() => assert.equal(cached().metadata.labels?.round, "watched"));
    works.wrote(await label("written"));
    assert.equal(cached().spec, spec);
    works.wrote({ metadata: { ...metadata, resourceVersion: "987654321" }, spec: { restored: true } });
    assert.deepEqual(cached().spec, { restored: true });
  });

  it("follows an etcd that is restored to an older snapshot", async () => {
    await rig.stop();
    plane = await startControlPlane();
    rig = await proxiedClient(plane);
    await Promise.all([put("edited"), put("deleted")]);
    await start({}, rig.client.withRecovery({ ...rig.client.recovery, triesCache: true }));
    const snapshot = await plane.snapshotEtcd();
    await remove("deleted");
    for (let round = 2; round <= 30; round++) await put("edited", String(round));
    await put("added");
    await holds({ edited: "30", added: "1" });
    await plane.restoreEtcd(snapshot);
    rig.clock.skip(10_000);
    await holds({ edited: "1", deleted: "1" });
    await put("edited", "after");
    await holds({ edited: "after", deleted: "1" });
    await plane.stop();
  });
});
