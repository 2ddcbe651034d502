import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer, HubPort } from "../../hub/server.ts";
import { configMaps, leases } from "../../kube/built-in.ts";
import { KubeClient } from "../../kube/client.ts";
import { systemClock } from "../../kube/clock.ts";
import { loadCredentials } from "../../kube/credentials.ts";
import { Election, Term } from "../../kube/leader-election.ts";
import { observe, released } from "../../kube/leader-plan.ts";
import { loadAgentService } from "../../proto/load.ts";
import { startApiProxy } from "../support/api-proxy.ts";
import { sharedControlPlane, uniqueName } from "../support/control-plane.ts";
import { loggedScope } from "../support/rig.ts";
import { openStream } from "../support/scripted-agent.ts";
import { skippingClock } from "../support/skipping-clock.ts";
import { eventually } from "../support/wait.ts";

describe("when a Lease is free", () => {
  const lease = (spec = {}) => ({
    metadata: { name: "l", uid: "u" },
    spec: { holderIdentity: "a", leaseDurationSeconds: 20, renewTime: "1999", leaseTransitions: 3, ...spec },
  });
  const held = observe(undefined, lease(), 1000, 15_000);
  const freeAt = (next) => observe(held, next, 5000, 15_000).freeAt;

  it("is counted from the last change seen, whatever times it holds", () => {
    assert.deepEqual([held.freeAt, freeAt(lease()), freeAt(lease({ renewTime: "1998" }))], [21_000, 21_000, 25_000]);
  });

  it("is at once if there never was one, or its holder released it", () => {
    assert.equal(observe(undefined, undefined, 7, 15_000).freeAt, 7);
    assert.equal(observe(undefined, lease(released), 7, 15_000).freeAt, 7);
    assert.equal(freeAt(lease(released)), 5000);
  });

  it("is not sooner for being deleted, cleared by hand or restored to an earlier release", () => {
    for (const next of [undefined, lease({ holderIdentity: "" }), lease({ ...released, leaseTransitions: 2 })])
      assert.equal(freeAt(next), 25_000);
  });
});

describe("leadership", () => {
  const leaseMs = 150_000;
  let plane, proxy, lease;
  let running = [];

  before(async () => {
    plane = await sharedControlPlane();
    proxy = await startApiProxy(plane);
  });
  beforeEach(() => {
    lease = { name: uniqueName("lease"), namespace: "default" };
    proxy.fault = undefined;
  });
  afterEach(async () => {
    await Promise.all(running.map(({ stop }) => stop()));
    running = [];
  });
  after(() => proxy.stop());

  async function candidate(identity: string, server = plane.server, duration = leaseMs) {
    const clock = skippingClock();
    const logged = loggedScope(identity, clock);
    const client = KubeClient.open(
      logged.scope,
      loadCredentials(await plane.kubeconfigFor(plane.token, server)),
      "test",
    );
    const terms = [];
    new Election(logged.scope, client, { lease, identity, leaseMs: duration, lead: (term) => terms.push(term) });
    running.push(logged);
    return { ...logged, clock, terms, leads: (count = 1) => eventually(() => terms[count - 1] ?? assert.fail()) };
  }
  const holder = async () => (await plane.client.get(leases, lease))?.spec.holderIdentity;

  it("goes to one of two that race, and is released only after the term's work has ended", async () => {
    const both = await Promise.all([candidate("a"), candidate("b")]);
    const first = await eventually(() => both.find(({ terms }) => terms.length > 0) ?? assert.fail());
    const second = both.find((each) => each !== first);
    const before = await holder();
    let duringCleanUp;
    first.terms[0].scope.defer(async () => {
      duringCleanUp = [await holder(), second.terms.length];
    });
    await first.stop();
    assert.deepEqual(duringCleanUp, [before, 0]);
    await second.leads();
  });

  it("lasts while each renewal takes nearly as long as a request may", async () => {
    const slow = await candidate("a", proxy.server, 75_000);
    const term = await slow.leads();
    let renewals = 0;
    proxy.fault = ({ method }) => {
      if (method === "PATCH" && ++renewals <= 5) slow.clock.skip(21_000);
      return false;
    };
    slow.clock.skip(10_000);
    await eventually(() => assert.ok(renewals > 5));
    assert.ok(term.holds());
  });

  it("ends for a leader cut off from the API server before a rival may begin, and comes back to it later", async () => {
    const cutOff = await candidate("a", proxy.server);
    const term = await cutOff.leads();
    proxy.fault = () => true;
    cutOff.clock.skip((leaseMs * 2) / 3);
    await once(term.scope.signal, "abort");
    const rival = await candidate("b");
    await eventually(() => {
      rival.clock.skip(leaseMs / 10);
      assert.equal(rival.terms.length, 1);
    });
    assert.ok(rival.clock.elapsed() - systemClock.elapsed() >= leaseMs - 1);
    proxy.fault = undefined;
    await rival.stop();
    await eventually(() => {
      if (cutOff.terms.length === 1) cutOff.clock.skip(leaseMs / 10);
      assert.equal(cutOff.terms.length, 2);
    });
  });

  it("outlasts the deletion of the Lease, but not another holder", async () => {
    const term = await (await candidate("a")).leads();
    await plane.client.delete(leases, lease);
    await eventually(async () => assert.equal(await holder(), "a"));
    assert.ok(term.holds());
    await plane.client.patch(leases, lease, { spec: { holderIdentity: "someone" } });
    await eventually(() => assert.ok(!term.holds()));
    await running[0].stop();
    assert.equal(await holder(), "someone");
  });

  /** A process just woken from a pause: its time is up, but no timer has run yet. */
  function pausable() {
    let pausedMs = 0;
    const logged = loggedScope("paused", { ...systemClock, elapsed: () => systemClock.elapsed() + pausedMs });
    running.push(logged);
    const pause = () => {
      pausedMs = leaseMs;
    };
    return { ...logged, pause, term: new Term(logged.scope, systemClock.elapsed() + leaseMs) };
  }

  it("fences a write that was begun in time, on a new connection and on a kept one", async () => {
    for (const kept of [false, true]) {
      const { term, pause } = pausable();
      const client = KubeClient.open(term.scope, loadCredentials(plane.kubeconfig), "test", () => term.holds());
      if (kept) await client.get(configMaps, lease);
      const write = client.create(configMaps, { metadata: lease });
      pause();
      await assert.rejects(write);
      assert.equal(await plane.client.get(configMaps, lease), undefined);
    }
  });

  it("fences a message on an open stream", async () => {
    const { scope, term, pause } = pausable();
    const { certFile, keyFile } = await plane.issueCertificate();
    const tls = { cert: await readFile(certFile, "utf8"), key: await readFile(keyFile, "utf8"), clientCa: undefined };
    const [server, port, calls] = [createServer(term, "a"), new HubPort(), []];
    server.addService(loadAgentService(), { Connect: (call) => calls.push(call) });
    const address = `127.0.0.1:${await port.listen(scope, "127.0.0.1:0")}`;
    port.serve(term, server, () => tls);
    const stream = await openStream(plane, { address }, "token");
    await eventually(() => assert.equal(calls.length, 1));
    calls[0].write({ completeKinds: ["in time"] });
    await stream.completes("in time");
    pause();
    calls[0].write({ completeKinds: ["late"] });
    await stream.ended;
    assert.equal(stream.messages.length, 1);
    assert.equal((await (await openStream(plane, { address }, "token")).ended).code, 14);
  });
});
