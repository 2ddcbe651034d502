import assert from "node:assert/strict";
import { type ProxiedCall, startApiProxy } from "../support/api-proxy.ts";
import { hubAccount, sharedControlPlane } from "../support/control-plane.ts";
import { runAgent, runHub } from "../support/rig.ts";
import { skippingClock } from "../support/skipping-clock.ts";
import { eventually } from "../support/wait.ts";
import { objectsIn, workHandle } from "../support/works.ts";

const subjectOf = ({ url }: ProxiedCall) => `${url.pathname} ${url.searchParams.get("labelSelector") ?? ""}`;

describe("a hub and an agent at rest", () => {
  const clock = skippingClock();
  let hub, agent, hubProxy, agentProxy;

  before(async () => {
    const plane = await sharedControlPlane();
    [hubProxy, agentProxy] = [await startApiProxy(plane), await startApiProxy(plane)];
    const kubeconfig = await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount }), hubProxy.server);
    hub = await runHub(plane, { clock, kubeconfig });
    agent = await runAgent(plane, hub, { clock, apiServer: agentProxy.server });
    const work = await workHandle(plane, agent.workNamespace).create([
      objectsIn(plane, agent.workNamespace).configMap(),
    ]);
    await work.reaches("Available", "True");
    await passMinutes();
  });
  after(async () => {
    for (const each of [agent, hub, agentProxy, hubProxy]) await each?.stop();
  });

  /** Skips past the time for which a watch may be silent, and waits until each has been opened again. */
  async function passMinutes() {
    const openWatches = () =>
      [...hubProxy.calls, ...agentProxy.calls].filter(({ isWatch, response }) => isWatch && !response.destroyed);
    // A skip would also run out the deadline of a request in flight.
    const isIdle = () =>
      [...hubProxy.calls, ...agentProxy.calls].every(({ response }) => response.headersSent || response.destroyed);
    await eventually(() => assert.ok(isIdle()));
    const before = openWatches();
    clock.skip(360_000);
    await eventually(() => {
      const now = openWatches();
      assert.ok(isIdle() && now.length >= before.length && !now.some((call) => before.includes(call)));
    });
  }

  it("ask the API server for nothing but watches and their lists", async () => {
    const marks = [hubProxy, agentProxy].map(({ calls }) => ({ calls, from: calls.length }));
    await passMinutes();
    // The control plane is shared, and the hub also tends what other tests have left there.
    const isOthers = ({ url }) => /-[0-9a-f]{8}\b/.test(url.pathname) && !url.pathname.includes(agent.node);
    for (const { calls, from } of marks) {
      const made = calls.slice(from).filter((call) => !isOthers(call) && !call.url.searchParams.has("continue"));
      assert.deepEqual(
        made.filter(({ method }) => method !== "GET").map((call) => `${call.method} ${subjectOf(call)}`),
        [],
      );
      // An agent tries the watch cache first, and lists once more if that is behind.
      const triesCache = ({ isWatch, url }) => !isWatch && url.searchParams.get("resourceVersion") === "0";
      const consistent = made.filter((call) => !call.isWatch && !triesCache(call)).map(subjectOf);
      const subjects = (watches: boolean) =>
        made
          .filter((call) => call.isWatch === watches && !(triesCache(call) && consistent.includes(subjectOf(call))))
          .map(subjectOf)
          .sort();
      assert.notEqual(subjects(true).length, 0);
      assert.deepEqual(subjects(false), subjects(true));
    }
  });
});
