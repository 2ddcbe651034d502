import assert from "node:assert/strict";
import { version } from "../../api/version.ts";
import { renderChart } from "../../scripts/chart.ts";

const named = (objects, kind: string, name: string) =>
  objects.find((each) => each.kind === kind && each.metadata.name === name);
const podsOf = (objects) => ({
  hub: named(objects, "Deployment", "nodeward-hub").spec.template,
  agent: named(objects, "DaemonSet", "nodeward-agent").spec.template,
});
const constraintsOf = (objects) => named(objects, "SecurityContextConstraints", "nodeward-agent");
const selectorOf = (component: string) => ({
  matchLabels: { "app.kubernetes.io/name": "nodeward", "app.kubernetes.io/component": component },
});

describe("the chart's further values", () => {
  let plain, full, hub, agent;
  before(async () => {
    const monitored = "monitoring.podMonitors=true,monitoring.alerts=true,monitoring.dashboard=true";
    [plain, full] = await Promise.all([
      renderChart(),
      renderChart("--values", "test/install/full-values.yaml", "--set", monitored),
    ]);
    ({ hub, agent } = podsOf(full));
  });

  it("puts commonLabels on every object and pod, in no selector, and over none of our own", () => {
    assert.deepEqual(
      [...full, hub, agent].filter(({ metadata }) => metadata.labels?.team !== "storage"),
      [],
    );
    const renamed = full.filter(({ metadata }) => metadata.labels["app.kubernetes.io/name"] !== "nodeward");
    assert.deepEqual(renamed.map(({ metadata }) => metadata.name).sort(), ["operator", "plain", "viewer"]);
    assert.deepEqual(named(full, "Deployment", "nodeward-hub").spec.selector, selectorOf("hub"));
    assert.deepEqual(named(full, "DaemonSet", "nodeward-agent").spec.selector, selectorOf("agent"));
  });

  it("takes both images from global.imageRegistry", () => {
    assert.deepEqual(
      [hub, agent].map(({ spec }) => spec.containers[0].image),
      [`mirror.example.com:5000/team/infra/hub:${version}`, `mirror.example.com:5000/team/nodeward-agent:${version}`],
    );
  });

  it("spreads the hub's own pods, unless a constraint selects others", () => {
    assert.deepEqual(
      hub.spec.topologySpreadConstraints.map(({ labelSelector }) => labelSelector),
      [selectorOf("hub"), { matchLabels: { a: "b" } }],
    );
  });

  it("adds volumes and mounts to the chart's own", () => {
    const namesIn = ({ spec }) => [spec.volumes, spec.containers[0].volumeMounts].map((all) => all.map((v) => v.name));
    assert.deepEqual(namesIn(hub), [
      ["tls", "trust"],
      ["tls", "trust"],
    ]);
    assert.deepEqual(
      namesIn(agent),
      namesIn(podsOf(plain).agent).map((own) => [...own, "keys"]),
    );
  });

  it("renders an extra string as a template, and leaves an extra object as it is", () => {
    assert.equal(named(full, "ConfigMap", "plain").data.text, `\${{ node.name }}`);
    assert.equal(named(full, "ServiceAccount", "operator").metadata.namespace, "nodeward-system");
  });

  it("makes StorageClasses that wait for a pod and can grow, with parameters as text", () => {
    const [fast, kept] = ["fast", "kept"].map((name) => named(full, "StorageClass", name));
    assert.deepEqual(fast.parameters, { thinPool: "pool", zeroNewVolumes: "false", readIops: "1000000" });
    assert.deepEqual(fast.metadata.annotations, { "storageclass.kubernetes.io/is-default-class": "true" });
    assert.deepEqual(
      [fast, kept].map((each) => [each.volumeBindingMode, each.allowVolumeExpansion, each.reclaimPolicy]),
      [
        ["WaitForFirstConsumer", true, "Delete"],
        ["WaitForFirstConsumer", false, "Retain"],
      ],
    );
    assert.deepEqual([kept.mountOptions, kept.metadata.annotations], [["noatime"], undefined]);
  });

  it("opens each pod's ports and no others, and always to the agents", async () => {
    const fromOf = (objects, name: string) => named(objects, "NetworkPolicy", name)?.spec.ingress[0].from;
    for (const [name, pod] of Object.entries({ hub, agent })) {
      const { ingress, podSelector } = named(full, "NetworkPolicy", `nodeward-${name}`).spec;
      assert.deepEqual(podSelector, selectorOf(name));
      assert.deepEqual(
        new Set(ingress.map(({ ports }) => ports[0].port)),
        new Set(pod.spec.containers[0].ports.map(({ containerPort }) => containerPort)),
      );
    }
    const agents = { podSelector: selectorOf("agent") };
    assert.deepEqual(fromOf(full, "nodeward-hub"), [{ ipBlock: { cidr: "192.0.2.0/24" } }, agents]);
    assert.deepEqual(fromOf(full, "nodeward-agent"), [agents]);

    // Agents on the nodes' network come from addresses that the chart cannot know.
    const [only, ...others] = (await renderChart("--set", "networkPolicy.enabled=true")).filter(
      ({ kind }) => kind === "NetworkPolicy",
    );
    assert.deepEqual([only.spec.ingress[0].from, only.spec.egress, others], [undefined, [{}], []]);
  });

  it("has flow control unless it is turned off, with the agents' shares as given", async () => {
    const ofFlows = (objects) => objects.filter(({ apiVersion }) => apiVersion.startsWith("flowcontrol."));
    assert.deepEqual(
      [ofFlows(plain).length, ofFlows(await renderChart("--set", "flowControl.enabled=false"))],
      [3, []],
    );
    assert.equal(named(full, "PriorityLevelConfiguration", "nodeward-agent").spec.limited.nominalConcurrencyShares, 75);
  });

  it("names no user for the hub, and gives the agent an SCC for what its pod asks, where there is that API", async () => {
    const found = ["--api-versions", "security.openshift.io/v1"];
    const [usual, modest] = await Promise.all([
      renderChart(...found),
      renderChart(...found, "--set", "storage.controllers=false,agent.hostNetwork=false"),
    ]);
    assert.doesNotMatch(JSON.stringify(podsOf(plain).hub), /runAsUser|runAsGroup|fsGroup/);
    assert.equal(constraintsOf(plain), undefined);
    const allowed = (objects) =>
      ["PrivilegedContainer", "HostNetwork", "HostPorts", "HostIPC", "HostPID"].filter(
        (each) => constraintsOf(objects)[`allow${each}`],
      );
    assert.deepEqual([allowed(usual).length, allowed(modest)], [5, []]);
    assert.deepEqual(constraintsOf(full).volumes, ["configMap", "emptyDir", "hostPath", "projected", "secret"]);
  });

  it("refuses what could not work, by name", async () => {
    const bad = [
      ['storageClasses=[{"name":"a"},{"name":"a"}]', /has a twice/],
      ['storageClasses=[{"name":"a","default":true},{"name":"b","default":true}]', /one default, but has a and b/],
      ['storageClasses=[{"name":"a"}],storage.controllers=false', /needs storage.controllers/],
      ['extraObjects=["data: {}"]', /extraObjects\[0\] is no object/],
      ['global.imageRegistry="https://example.com"', /schema.*imageRegistry/s],
    ];
    for (const [value, message] of bad) await assert.rejects(renderChart("--set-json", value), message);
  });
});
