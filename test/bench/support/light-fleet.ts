import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { createSecureContext } from "node:tls";
import { finalizers, labels, tokenAudience } from "../../../api/names.ts";
import { lvmLogicalVolumes, lvmVolumeGroups, manifestWorks } from "../../../api/resources.ts";
import { storageAnnotations, storageFinalizer } from "../../../api/storage-names.ts";
import { silentScope } from "../../../cli/client.ts";
import { Daemon } from "../../../cli/sandbox/daemon.ts";
import { freePort } from "../../../cli/sandbox/ports.ts";
import { flags } from "../../../cli/sandbox/run.ts";
import { namespaces } from "../../../kube/built-in.ts";
import { atEnd } from "../../support/clean-up.ts";
import { hubAccount, startControlPlane } from "../../support/control-plane.ts";
import { builtCommand } from "../../support/sandbox.ts";
import { groupSpec, thick } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";
import { followLeader, LightAgent } from "./light-agent.ts";
import { inLanes, newWork } from "./work-load.ts";

export const itemsPerNode = 4;
const patience = { timeoutMs: 900_000 };
/** The chart's tokens last an hour, and a kubelet renews them after 80% of that. */
const tokenRenewalMs = 0.8 * 3_600_000;

/** Objects are made with the finalizer and the UUID that the hub would add, which halves the set-up. */
async function furnish(client, node: string, withWorks: boolean) {
  const stored = (name: string) => ({
    name,
    finalizers: [storageFinalizer],
    annotations: { [storageAnnotations.uuid]: name },
  });
  await client.create(namespaces, { metadata: { name: node, labels: { [labels.workNamespace]: "true" } } });
  const blockDeviceSelector = { matchLabels: { use: "data" } };
  await client.create(lvmVolumeGroups, {
    metadata: stored(node),
    spec: groupSpec(node, "data", { blockDeviceSelector }),
  });
  for (let at = 0; at < itemsPerNode; at++) {
    const metadata = { name: `work-${at}`, namespace: node, finalizers: [finalizers.work] };
    if (withWorks) await client.create(manifestWorks, { ...newWork(node), metadata });
    await client.create(lvmLogicalVolumes, { metadata: stored(`${node}-${at}`), spec: thick(node, `v${at}`, "1Gi") });
  }
}

/** A control plane, the built hub in a process of its own, and as many light agents as `growTo` is asked for. */
export async function startLightFleet({ withWorks = true } = {}) {
  const plane = await startControlPlane();
  // It would follow every object, on the cores that are being measured, and nothing here needs it.
  await plane.daemons["kube-controller-manager"].kill();
  const [address, httpAddress] = [`127.0.0.1:${await freePort()}`, `127.0.0.1:${await freePort()}`];
  const { certFile, keyFile } = await plane.issueCertificate();
  const hubFlags = flags({
    kubeconfig: await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount })),
    listen: address,
    "http-listen": httpAddress,
    "tls-cert-file": certFile,
    "tls-key-file": keyFile,
    "pod-name": "hub",
    // It is only ever written down.
    "advertise-address": "192.0.2.1",
  });
  const launch = { program: process.execPath, args: [await builtCommand(), "hub", "--leader-elect", ...hubFlags] };
  const hub = new Daemon(plane.dir, "hub");
  const ca = await readFile(plane.caFile);
  let secureContext = createSecureContext({ ca });
  const agents = new Map<string, LightAgent>();
  atEnd(() => agents.forEach((agent) => agent.stop()));
  const scope = silentScope();
  atEnd(() => scope.close());
  await followLeader(scope, plane.client, () => agents.values());

  const sumOf = (metrics: string, series: RegExp) =>
    metrics.split("\n").reduce((sum, line) => sum + (series.test(line) ? Number(line.split(" ").at(-1)) : 0), 0);
  const hubMetrics = async () => (await fetch(`http://${httpAddress}/metrics`)).text();

  const streams = () => [...agents.values()].reduce((sum, agent) => sum + agent.streams, 0);

  /** Every agent has its snapshot, every status is written, and no reconcile is queued or has ended in half a second. */
  async function settled() {
    const unsynced = () => [...agents.values()].filter((agent) => !agent.synced).length;
    await eventually(() => assert.equal(unsynced(), 0), patience);
    const series = [/^nodeward_hub_works.*"Applied"/, /^nodeward_hub_volumes.*"Created"/, /^nodeward_queue_depth/];
    let reconciles: number;
    await eventually(
      async () => {
        const [metrics, before] = [await hubMetrics(), reconciles];
        reconciles = sumOf(metrics, /^nodeward_reconciles_total/);
        assert.deepEqual(
          [...series.map((each) => sumOf(metrics, each)), reconciles, unsynced()],
          [withWorks ? agents.size * itemsPerNode : 0, agents.size * itemsPerNode, 0, before, 0],
        );
      },
      { ...patience, pauseMs: 500 },
    );
  }

  let renewals = 0;
  let renewing: NodeJS.Timeout;
  atEnd(() => clearInterval(renewing));
  function renewTokensInTurn() {
    clearInterval(renewing);
    const renewNext = () => agents.get(`node-${1 + (renewals++ % agents.size)}`).showToken();
    renewing = setInterval(renewNext, tokenRenewalMs / agents.size);
  }

  await hub.start(launch);
  return {
    plane,
    hub,
    address,
    agents,
    settled,
    /** How many the agents have opened so far. */
    streams,
    unsentItems: async () => sumOf(await hubMetrics(), /^nodeward_hub_unsent_items/),
    /** Returns once every agent has seen its stream end. */
    async killHub() {
      await hub.kill();
      await eventually(() => assert.ok([...agents.values()].every((agent) => !agent.synced)), patience);
    },
    /** In later handshakes, whatever the host's OpenSSL configuration prefers. */
    offerOnly(ecdhCurve: string) {
      secureContext = createSecureContext({ ca, ecdhCurve });
    },
    startHub: () => hub.start(launch),
    async growTo(size: number, labelsOf = (_node: string): Record<string, string> => ({})) {
      const nodes = Array.from({ length: size - agents.size }, (_, at) => `node-${agents.size + at + 1}`);
      await inLanes(nodes, async (node) => {
        await plane.createNode(node, labelsOf(node));
        await furnish(plane.client, node, withWorks);
        const token = await plane.issueToken({ node, audience: tokenAudience });
        agents.set(node, new LightAgent({ node, token, address, secureContext: () => secureContext }));
      });
      await settled();
      renewTokensInTurn();
    },
    /** As the API server counts them. Reviews store nothing; the Lease and the EndpointSlice follow the leader. */
    async writes() {
      const metrics = await plane.kubectl("get", "--raw", "/metrics");
      const series =
        /^apiserver_request_total(?!.*resource="(\w+reviews|leases|endpointslices)").*verb="(POST|PUT|PATCH|APPLY|DELETE)"/;
      return sumOf(metrics, series);
    },
  };
}
