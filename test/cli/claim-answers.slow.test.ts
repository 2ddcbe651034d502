import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { parse } from "yaml";
import { topologyKey } from "../../api/csi-names.ts";
import { manifestWorks, nodeAgents, nodeMaintenances, nodeRollouts } from "../../api/resources.ts";
import { resolveConnection } from "../../cli/connection.ts";
import { installDriver } from "../../cli/sandbox/cluster.ts";
import { startScheduler } from "../../cli/sandbox/control-plane.ts";
import { findPrograms } from "../../cli/sandbox/programs.ts";
import { run } from "../../cli/sandbox/run.ts";
import { readFleet } from "../../cli/status/fleet.ts";
import { withHub } from "../../cli/status/status-client.ts";
import { parseTarget } from "../../cli/why/target.ts";
import { explain } from "../../cli/why/why.ts";
import { workloads } from "../../cli/why/workloads.ts";
import { problemsOf } from "../../diagnosis/problems.ts";
import { nodes } from "../../kube/nodes.ts";
import { PrometheusMeter } from "../../kube/prometheus.ts";
import { pods } from "../../kube/workload-kinds.ts";
import { claimsRig } from "../hub/claims/rig.ts";
import { thinNode } from "../hub/claims/thin-node.ts";
import { startApiProxy } from "../support/api-proxy.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { runAgent, runHub } from "../support/rig.ts";
import { nodeward } from "../support/sandbox.ts";
import { skippingClock } from "../support/skipping-clock.ts";
import { eventually } from "../support/wait.ts";

const blocked = "nodeward.dev/PodBlocked";

describe("answers in terms of claims, under the real scheduler", () => {
  const clock = skippingClock();
  const meter = new PrometheusMeter();
  let plane, hub, rig, node, usual, namespace, kubectl;

  const flags = () => ({ kubeconfig: plane.kubeconfig, hubAddress: hub.address, hubCaFile: plane.caFile });
  const environment = () => ({
    KUBECONFIG: plane.kubeconfig,
    NODEWARD_HUB_ADDRESS: hub.address,
    NODEWARD_HUB_CA_FILE: plane.caFile,
    FORCE_COLOR: "0",
  });
  async function command(...args: string[]) {
    const { code, stdout, stderr } = await nodeward(args, environment());
    assert.equal(code, 0, stderr);
    return stdout;
  }
  const why = async (text, more = {}) =>
    explain(await resolveConnection({ ...flags(), ...more }, {}), parseTarget(text));
  const fleetNow = async () =>
    withHub(await (await resolveConnection(flags(), {})).hub(), (client) => readFleet(client, ""));
  const problemsAbout = async (kind: string, name: string) =>
    problemsOf(await fleetNow(), Date.now()).filter(({ object }) => object === `${kind}/${namespace}/${name}`);
  /** Waits until the object has just this problem, and gives it. */
  const problem = (name: string, reason: string, kind = "claim") =>
    eventually(async () => {
      const found = await problemsAbout(kind, name);
      assert.deepEqual(
        found.map((each) => each.reason),
        [reason],
      );
      return found[0];
    });
  const isWell = (name: string, kind = "claim") =>
    eventually(async () => assert.deepEqual(await problemsAbout(kind, name), []));
  const counts = (sample: string) =>
    eventually(async () => assert.ok((await meter.scrape()).split("\n").includes(`nodeward_hub_${sample}`), sample));
  const containers = [{ name: "app", image: "app" }];
  const specWith = (claimName: string, more = {}) => ({
    containers,
    volumes: [{ name: "data", persistentVolumeClaim: { claimName } }],
    ...more,
  });
  // It is refused until the namespace has its service account.
  const addPod = (name: string, spec, labels = {}) =>
    eventually(() => plane.client.create(pods, { metadata: { name, namespace, labels }, spec }));
  const removePod = (name: string) => plane.client.delete(pods, { name, namespace }, { gracePeriodSeconds: 0 });

  before(async () => {
    plane = await startControlPlane();
    await installDriver(plane.client);
    const programs = await findPrograms(["kube-scheduler", "kubectl"], { env: process.env, progress: console.error });
    kubectl = (args: string[]) => run(programs.kubectl, [...args, "--kubeconfig", plane.kubeconfig]);
    await startScheduler(plane.dir, programs["kube-scheduler"], plane);
    [hub, rig] = await Promise.all([runHub(plane, { clock, meter }), claimsRig(plane)]);
    [node, usual, namespace] = [
      await thinNode(plane, hub, rig),
      await rig.addClass({ thinPool: "pool" }),
      rig.namespace,
    ];
    const { name } = node;
    const status = { capacity: { pods: "110", cpu: "8", memory: "32Gi" } };
    await plane.client.patch(nodes, { name }, { status }, { subresource: "status" });
    await plane.client.patch(
      nodes,
      { name },
      { metadata: { labels: { [topologyKey]: name } }, spec: { taints: null } },
    );
    await rig.capacityIs(usual, { [name]: "1Gi" });
    // So no pod is given time to settle.
    clock.skip(5000);
  });

  after(async () => {
    await Promise.all([node?.stop(), hub?.stop()]);
    await plane?.stop();
  });

  it("shows a claim whose pod fits no node, with the figures, until there is room", async () => {
    await rig.create("large", usual, { size: "2Gi" });
    await rig.create("picky", usual);
    await rig.create("idle", usual, { size: "2Gi" });
    await rig.create("mistyped", await rig.addClass({ volumeGroupSelector: "tier=fats" }));
    await addPod("large", specWith("large"));
    await addPod("picky", specWith("picky", { nodeSelector: { no: "such" } }));
    const { severity, message } = await problem("large", "NoRoom");
    assert.equal(severity, "error");
    assert.match(
      message,
      new RegExp(`for 2Gi: the most that is free is 1Gi, in thin pool pool .* ${node.name}; pod large `),
    );
    assert.match(await rig.waits("picky", "PodUnschedulable"), /pod picky fits no node: .*node affinity\/selector/);
    assert.match((await problem("mistyped", "NoRoom")).message, /8Mi.*volumeGroupSelector "tier=fats"/);
    assert.deepEqual(await problemsAbout("claim", "idle"), []);
    await counts('waiting_claims{awaits="Volume"} 3');
    for (const [object, cause] of [
      [`pod/${namespace}/large`, `claim/${namespace}/large`],
      [`pvc/${namespace}/picky`, `pod/${namespace}/picky`],
    ]) {
      assert.deepEqual(
        (await why(object)).causes.map((each) => each.object),
        [cause],
      );
    }
    assert.equal((await command("why", "pvc", "large", "-n", namespace)).match(/the most that is free/g).length, 1);

    node.availableBytes = String(3 * 2 ** 30);
    node.report();
    await removePod("picky");
    await rig.bound("large");
    await Promise.all([isWell("large"), isWell("picky")]);
  });

  it("shows a growth with no room", async () => {
    await rig.resize("large", "100Gi");
    const found = await problem("large", "VolumeResizeFailed");
    assert.match(found.message, /from 2Gi to 100Gi: not enough space for 98Gi: the most that is free is 3Gi/);
    assert.equal(found.node, node.name);
    await counts('waiting_claims{awaits="Growth"} 1');
  });

  it("shows a pod that can never get its claim, with a fix that works", async () => {
    await rig.create("data", usual);
    await addPod("placed", specWith("data", { nodeName: node.name }));
    await addPod("typo", specWith("dtaa"));
    await problem("typo", "ClaimNotFound", "pod");
    await kubectl((await problem("data", "SchedulerBypassed")).message.split("run: kubectl ")[1].split(" "));
    await rig.bound("data");
    await addPod("elsewhere", specWith("data", { nodeSelector: { no: "such" } }));
    assert.match(await rig.waits("data", "WrongNode", blocked), new RegExp(`pod elsewhere .* on node ${node.name}`));
    await problem("data", "WrongNode");
    await counts('waiting_claims{awaits="Pod"} 1');
    await Promise.all(["placed", "elsewhere", "typo"].map(removePod));
    await Promise.all([isWell("data"), isWell("typo", "pod")]);
  });

  it("blames only that claim of a pod which has no room", async () => {
    await rig.create("small", usual);
    const volumes = ["data", "small", "huge"].map((name) => ({ name, persistentVolumeClaim: { claimName: name } }));
    await addPod("many", { containers, volumes });
    await Promise.all([problem("data", "PodUnschedulable"), problem("small", "PodUnschedulable")]);
    await rig.create("huge", usual, { size: "1Ti" });
    await Promise.all([problem("huge", "NoRoom"), isWell("data"), isWell("small")]);
    await removePod("many");
  });

  it("names a lost volume by its claim, and tells the claim", async () => {
    const { name } = (await rig.bound("data")).metadata;
    node.held = (item) => (item.name === name ? ["Lost", "the disk that held it is missing", "Failed"] : undefined);
    node.report();
    assert.match(await rig.waits("data", "Lost", "nodeward.dev/VolumeHealthy"), /disk that held it/);
    assert.equal((await problem("data", "Lost")).volume, name);
    await counts("lost_volumes 1");
    assert.match(
      await kubectl(["get", "llv", name]),
      new RegExp(`^NAME +CLAIM .*\n${name} +${namespace}/data +Failed`),
    );
    assert.match(await command("status", "-o", "wide"), new RegExp(`^${node.name} +${namespace}/data +${name} `, "m"));

    const labels = { app: "db" };
    const template = { metadata: { labels }, spec: specWith("data") };
    const spec = { serviceName: "db", selector: { matchLabels: labels }, template };
    await plane.client.create(workloads.statefulset, { metadata: { name: "db", namespace }, spec });
    await eventually(async () => assert.equal((await why("sts/db")).causes[0].object, `volume/${name}`));
    const text = await command("why", "statefulset.apps/db");
    assert.equal(text.match(/the disk that held it is missing/g).length, 1, text);
    assert.match(text, new RegExp(`Fix: .*nodeward backup restore --latest ${namespace}/data$`, "m"));
    node.held = () => undefined;
    node.report();
    await isWell("data");
  });

  it("no longer names a volume by a claim that has let it go", async () => {
    await rig.create("kept", await rig.addClass({ thinPool: "pool" }, { reclaimPolicy: "Retain" }), {
      node: node.name,
    });
    const { name } = (await rig.bound("kept")).metadata;
    await rig.delete("kept");
    await rig.pvs.until(name, ({ phase }) => phase === "Released");
    await rig.pvs.patch(name, { spec: { claimRef: null } });
    await rig.pvs.until(name, ({ phase }) => phase === "Available");
    await eventually(async () => {
      const { claim, released } = (await fleetNow()).items.Volume.find((each) => each.name === name);
      assert.ok(released || !claim, claim);
    });
    assert.equal((await why(`llv/${name}`)).chain.claim, undefined);
  });

  it("follows a real agent's works to a Job's exit code and last line, and to a Deployment's image", async () => {
    const agent = await runAgent(plane, hub);
    const own = agent.workNamespace;
    const template = (app, more = {}) => ({ metadata: { labels: { app } }, spec: { containers, ...more } });
    /** Makes the workload through a work, and gives its pod the status that a kubelet would. */
    async function start({ apiVersion, kind, name, spec }, phase, state) {
      const metadata = { name, namespace: own };
      const manifests = [{ apiVersion, kind, metadata, spec }];
      await plane.client.create(manifestWorks, { metadata, spec: { workload: { manifests } } });
      const pod = await eventually(async () => {
        const [found] = (await plane.client.list(pods, { namespace: own, labelSelector: `app=${name}` })).items;
        return found?.spec.nodeName ? found : assert.fail(`${name} has no pod on a node`);
      });
      const containerStatuses = [{ ...containers[0], imageID: "", ready: false, restartCount: 0, state }];
      await plane.client.patch(pods, pod.metadata, { status: { phase, containerStatuses } }, { subresource: "status" });
    }
    const job = { backoffLimit: 0, template: template("load", { restartPolicy: "Never" }) };
    await start({ apiVersion: "batch/v1", kind: "Job", name: "load", spec: job }, "Failed", {
      terminated: { exitCode: 3, reason: "Error" },
    });
    const web = { selector: { matchLabels: { app: "web" } }, template: template("web") };
    const waiting = { reason: "ImagePullBackOff", message: 'Back-off pulling image "app"' };
    await start({ apiVersion: "apps/v1", kind: "Deployment", name: "web", spec: web }, "Pending", { waiting });

    // No kubelet is here to serve the log.
    const proxy = await startApiProxy(plane);
    proxy.fault = ({ url, response }) => url.pathname.endsWith("/log") && !!response.end("starting\nno such table\n\n");
    const { token } = parse(await readFile(plane.kubeconfig, "utf8")).users[0].user;
    const kubeconfig = await plane.kubeconfigFor(token, proxy.server);
    await eventually(async () =>
      assert.equal((await why(`work/${own}/load`, { kubeconfig })).chain.troubles[0].reason, "Failed"),
    );
    const text = await command("why", "work", "load", "--kubeconfig", kubeconfig);
    assert.match(
      text,
      /\n\nCause: pod\/.* exited with code 3 \(Error\)\n {2}last line of its log: no such table\n {2}Fix: .*\n$/,
    );
    assert.equal(text.match(/backoff limit/g).length, 1, text);
    for (const kind of ["deploy", "work"]) {
      const { causes } = parse(await command("why", kind, "web", "-n", own, "-o", "yaml"));
      assert.deepEqual(
        causes.map(({ reason }) => reason),
        ["ImagePullBackOff"],
      );
    }
    await Promise.all([proxy.stop(), agent.stop()]);
  });

  it("counts a rollout as halted, and skips its failed node as printed", async () => {
    const manifest = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "${{ node.name }}", namespace } };
    const conditions = [
      { type: "Applied", status: "True", reason: "AppliedManifestWorkComplete", message: "" },
      { type: "nodeward.dev/Healthy", status: "False", reason: "Failed", message: "it is broken beyond repair" },
    ];
    node.answers = { ManifestWork: () => ({ conditions, work: { manifests: [] } }) };
    const spec = {
      nodeSelector: { matchLabels: { [topologyKey]: node.name } },
      template: { workload: { manifests: [manifest] } },
    };
    await plane.client.create(nodeRollouts, { metadata: { name: "settings" }, spec });
    await counts('rollouts{state="Halted"} 1');
    const text = await command("why", "noderollout", "settings");
    assert.equal(text.match(/broken beyond repair/g).length, 1, text);
    await kubectl(/kubectl (annotate .*)/.exec(text)[1].split(" "));
    await counts('rollouts{state="Halted"} 0');
    await plane.client.delete(nodeRollouts, { name: "settings" });
  });

  it("finds a maintenance by its node, and finishes it as printed", async () => {
    const spec = { nodeName: node.name, requestorID: "ops.example.com" };
    await plane.client.create(nodeMaintenances, { metadata: { name: "fan", namespace }, spec });
    const { object, fix } = await eventually(async () => {
      const [cause] = (await why(`maintenance/${node.name}`)).causes;
      return cause.reason === "InMaintenance" ? cause : assert.fail(cause.message);
    });
    assert.equal(object, `maintenance/${namespace}/fan`);
    assert.match(await command(...fix.split("nodeward ")[1].split(" "), "--dry-run"), /fan/);
    await plane.client.delete(nodeMaintenances, { name: "fan", namespace });
    await plane.client
      .patch(nodeMaintenances, { name: "fan", namespace }, { metadata: { finalizers: null } })
      .catch(() => {});
  });

  it("retires a dead node with the fix that it prints, and then says what holds its claims' pods", async () => {
    await node.stop();
    const conditions = [{ type: "Ready", status: "Unknown" }];
    await plane.client.patch(nodes, { name: node.name }, { status: { conditions } }, { subresource: "status" });
    const printed = await eventually(async () => {
      const [{ fix }] = (await why(`node/${node.name}`)).causes;
      return fix?.split("run: nodeward ")[1] ?? assert.fail(fix);
    });
    await command(...printed.split(" "), "--yes");
    await eventually(async () => {
      clock.skip(5000);
      const { status } = await plane.client.get(nodeAgents, { name: node.name });
      assert.equal(status.retirement?.ending, "Forced", JSON.stringify(status.conditions));
    });
    await addPod("stranded", specWith("data"));
    assert.match((await problem("data", "NodeGone")).fix, new RegExp(`retire ${node.name} --force --restore-claims$`));
  });
});
