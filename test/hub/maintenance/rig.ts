import assert from "node:assert/strict";
import { startHub } from "../../../hub/main.ts";
import { createLogger } from "../../../kube/log.ts";
import { PrometheusMeter } from "../../../kube/prometheus.ts";
import { Scope } from "../../../kube/scope.ts";
import { startApiProxy } from "../../support/api-proxy.ts";
import { agentAccount, hubAccount, startControlPlane, systemNamespace } from "../../support/control-plane.ts";
import { runHub } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";
import { maintenanceCluster } from "./cluster.ts";

export const hubPodName = "the-hub";

/** The control plane is not the shared one: percentages and budgets count every Node there is. */
async function startRig() {
  const plane = await startControlPlane();
  const proxy = await startApiProxy(plane);
  const kubeconfig = await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount }), proxy.server);
  const clock = skippingClock();
  const hub = await runHub(plane, { kubeconfig, clock, podName: hubPodName });
  const skip = (ms: number) => clock.skip(ms);
  const callsTo = (path: RegExp) => proxy.calls.filter(({ url }) => path.test(url.pathname));
  return {
    plane,
    client: plane.client,
    proxy,
    hub,
    clock,
    callsTo,
    /** Moves the hub's time on. Its watches are taken for stalled after more than a minute or two, and made again. */
    skip,
    /** Skips again and again until the assertion passes, for a timer that may not have been set yet. */
    skipUntil: <T>(ms: number, assertion: () => Promise<T>) =>
      eventually(() => {
        skip(ms);
        return assertion();
      }),
    /** Runs `test` while a hub that keeps metrics stands in for the usual one. */
    async withMetrics(test: (scrape: () => Promise<string>) => Promise<void>) {
      const { certFile: tlsCertFile, keyFile: tlsKeyFile } = await plane.issueCertificate();
      const meter = new PrometheusMeter();
      const scope = new Scope(createLogger("silent"), clock, meter);
      const place = { listen: hub.address, namespace: systemNamespace, agentServiceAccount: agentAccount };
      await hub.stop();
      try {
        await startHub(scope, { kubeconfig, tlsCertFile, tlsKeyFile, ...place });
        await test(() => meter.scrape());
      } finally {
        await scope.close();
        await hub.restart();
      }
    },
    /** Holds back what the API server sends on the hub's watches of a kind, until the result is called. */
    async freezeWatches(plural: string) {
      const open = await eventually(() => {
        const found = callsTo(new RegExp(`/${plural}$`)).filter(({ isWatch, response }) => isWatch && !response.closed);
        assert.notEqual(found.length, 0, `the hub does not watch ${plural}`);
        return found;
      });
      const thaws = open.map(({ response }) => {
        const held = [];
        const write = response.write.bind(response);
        response.write = (chunk) => held.push(chunk) > 0;
        return () => {
          response.write = write;
          for (const chunk of held) write(chunk);
        };
      });
      return () => {
        for (const thaw of thaws) thaw();
      };
    },
  };
}

let started: ReturnType<typeof startRig> | undefined;

/** For a `describe`: the one control plane and hub of these tests, with a fresh namespace for each test. */
export function useRig() {
  const rig = {} as Awaited<ReturnType<typeof startRig>> & Awaited<ReturnType<typeof maintenanceCluster>>;
  before(async () => {
    started ??= startRig();
    Object.assign(rig, await started);
  });
  beforeEach(async () => {
    Object.assign(rig, await maintenanceCluster(rig.plane));
    if (rig.hub.scope.signal.aborted) await rig.hub.restart();
    // Earlier skips would make every time that the API server stamps look long past.
    rig.clock.jump(Date.now() - rig.clock.now());
    rig.proxy.calls.splice(0, Infinity, ...rig.proxy.calls.filter(({ isWatch }) => isWatch));
  });
  afterEach(async () => {
    rig.proxy.fault = undefined;
    await rig.clear();
  });
  after(() => rig.hub.stop());
  return rig;
}

/** Has the hub grant the node's request a slot, which it cannot write until `rig.proxy.fault` is cleared. */
export async function grantUnwritten(rig: ReturnType<typeof useRig>, node: string) {
  await rig.configure({ maxParallelOperations: 0 });
  await rig.request(node);
  await rig.reaches(node, "Pending", /admits nothing/);
  const admissions = rig.hub.logged("maintenance admitted").length;
  rig.proxy.fault = ({ method, url, response }) => {
    if (method !== "PATCH" || !url.pathname.includes("/nodemaintenances/")) return false;
    response.writeHead(500).end("{}");
    return true;
  };
  await rig.configure({ maxParallelOperations: 1 });
  await eventually(() => assert.ok(rig.hub.logged("maintenance admitted").length > admissions));
}
