import assert from "node:assert/strict";
import { status } from "@grpc/grpc-js";
import { maintenanceAnnotations } from "../../api/maintenance.ts";
import { rescanKind } from "../../proto/stream.ts";
import { useRig } from "../hub/maintenance/rig.ts";
import { startNodeward } from "../support/sandbox.ts";
import { scriptedAgent } from "../support/scripted-agent.ts";
import { accountAllowedTo, statusCaller } from "../support/status-caller.ts";
import { eventually } from "../support/wait.ts";

describe("nodeward maintenance", () => {
  const rig = useRig();
  const requestOf = (node) => `${node}.cli.nodeward.dev`;

  function launch(...args) {
    const { kubeconfig, caFile, dir } = rig.plane;
    const hub = { NODEWARD_HUB_ADDRESS: rig.hub.address, NODEWARD_HUB_CA_FILE: caFile };
    const env = { NODEWARD_KUBECONFIG: kubeconfig, NODEWARD_NAMESPACE: rig.namespace, ...hub };
    return startNodeward(["maintenance", ...args], env, { home: dir });
  }

  async function succeeds(...args) {
    const { code, stdout, stderr } = await (await launch(...args)).ended;
    assert.equal(code, 0, stderr);
    return stdout;
  }

  async function fails(args, message) {
    const { code, stdout, stderr } = await (await launch(...args)).ended;
    assert.match(stdout + stderr, message);
    assert.equal(code, 1);
  }

  it("plans without changing anything: what is evicted, pinned, awaited and blocking", async () => {
    const [node, busy] = await rig.nodes(2);
    const spec = await rig.volumeOn(node);
    await Promise.all([
      rig.pod(node, { metadata: { name: "bare", ownerReferences: [] } }),
      rig.pod(node, { metadata: { name: "db" }, labels: { app: "db" }, spec }),
      rig.pod(node, { metadata: { name: "job" }, labels: { app: "job" } }),
      rig.pod(node, { metadata: { name: "web" } }),
    ]);
    const budget = await rig.disruptionBudget({ app: "db" }, 1, 1);
    const writesBefore = rig.proxy.calls.length;
    const plan = await succeeds("plan", node, "--wait-for-pods", "app=job");
    assert.match(plan, /would be admitted at once/);
    assert.match(plan, /\/bare +Block .*no controller/);
    assert.match(plan, new RegExp(`/db +Block +${spec.volumes[0].name} +${budget} +disruption budget .* allows 0`));
    assert.match(plan, /\/job +Wait .*\n.*\/web +Evict/);
    assert.match(plan, /Evicted: 1. Awaited: 1. Staying: 0. Blocking: 2.\nPinned: 1/);
    const writes = rig.proxy.calls
      .slice(writesBefore)
      .filter(({ method, url }) => method !== "GET" && !/reviews$|leases/.test(url.pathname));
    assert.deepEqual(writes, []);
    await rig.request(busy);
    await rig.reaches(busy, "Ready");
    const narrowed = await succeeds("plan", node, "--force", "--pod-selector", "!app");
    assert.match(narrowed, new RegExp(`would wait: .*held by ${busy}.*/bare +Evict.*/db +Stay`, "s"));
  });

  it("starts with live progress, is given --force by a second start, lists, and finishes", async () => {
    const node = await rig.node();
    const pod = await rig.pod(node, { metadata: { ownerReferences: [] }, spec: await rig.volumeOn(node) });
    const waiting = await launch("start", node, "--wait");
    await eventually(() =>
      assert.match(waiting.output(), new RegExp(`Pinned: .*${pod}.*Draining 0%: .*no controller`, "s")),
    );
    assert.match(await succeeds("list"), new RegExp(`${node} +\\S+ +cli.nodeward.dev +Draining .*no controller`));
    await succeeds("start", node, "--force", "--no-expiry");
    await rig.evicted(pod);
    await rig.reap(pod);
    const { code, stdout } = await waiting.ended;
    assert.match(stdout, /\nReady: the node is ready for maintenance\nWhen the work is done/);
    assert.equal(code, 0);
    assert.equal((await rig.read(requestOf(node))).metadata.annotations[maintenanceAnnotations.neverExpire], "true");
    await succeeds("finish", node);
    assert.deepEqual([await rig.read(requestOf(node)), await rig.isCordoned(node)], [undefined, false]);
  });

  it("lets a request expire only when asked to, and then after the time that was given", async () => {
    const node = await rig.node();
    await rig.configure({ maxNodeMaintenanceTimeSeconds: 0 });
    await succeeds("start", node, "--requestor", "ops.example.com", "--wait");
    const name = `${node}.ops.example.com`;
    await rig.caughtUp();
    await rig.reaches(name, "Ready", /^the node is ready for maintenance$/);
    await succeeds("start", node, "--requestor", "ops.example.com", "--expire-after", "50s");
    await rig.reaches(name, "Ready", /expires at 20/);
    rig.skip(50_000);
    await rig.gone(name);
    assert.equal(await rig.isCordoned(node), false);
  });

  it("says why a node is not given back, and gives it back with --force", async () => {
    const node = await rig.node();
    await rig.request(node);
    await rig.reaches(node, "Ready");
    await rig.request(node, { requestorID: "other.example.com" }, { name: "other" });
    await rig.setReady(node, false);
    await fails(["finish", node], /several requests, so give --requestor/);
    await fails(["finish", node, "--requestor", "test.nodeward.dev"], /is not Ready; to override.*not back yet/s);
    assert.equal(await rig.isCordoned(node), true);
    await succeeds("finish", node, "--force");
    await rig.reaches("other", "Ready");
  });

  it("gives a slow agent time to answer, and says what it waits for", async () => {
    const agent = await scriptedAgent(rig.plane, rig.hub, await rig.node());
    agent.freeze();
    await rig.request(agent.node);
    await rig.reaches(agent.node, "Ready");
    const waiting = await launch("finish", agent.node);
    await eventually(() => assert.match(waiting.output(), /has not answered/));
    agent.call.write({ items: agent.items(rescanKind).map(({ kind, name }) => ({ kind, name })) });
    assert.deepEqual([(await waiting.ended).code, await rig.isCordoned(agent.node)], [0, false]);
  });

  it("waits with finish --wait until the node is back", async () => {
    const node = await rig.node();
    await rig.request(node);
    await rig.reaches(node, "Ready");
    await rig.setReady(node, false);
    const waiting = await launch("finish", node, "--wait");
    await eventually(() => assert.match(waiting.output(), /to give the node back: .* is not Ready/));
    await rig.setReady(node, true);
    const { code, stdout } = await waiting.ended;
    assert.match(stdout, /\nFinished /);
    assert.deepEqual([code, await rig.isCordoned(node)], [0, false]);
  });

  it("names what is wrong with a command, and keeps the request when it gives up waiting", async () => {
    const node = await rig.node();
    await rig.pod(node);
    await Promise.all([
      fails(["start", "mistyped"], /node mistyped does not exist/),
      fails(["start", node, "--pod-selector", "app in ("], /must be a label selector/),
      fails(["start", node, "--no-drain", "--force"], /--no-drain does not go with/),
      fails(["start", node, "--expire-after", "soon"], /"soon" is not a duration/),
      fails(["start", node, "--expire-after", "1h", "--no-expiry"], /cannot be used with/),
      fails(["finish", node], /has no maintenance request/),
    ]);
    assert.deepEqual(await rig.phases(), []);
    await fails(["start", node, "--wait", "--timeout", "50ms"], /gave up waiting after 50ms/);
    await rig.reaches(requestOf(node), "Draining");
  });

  it("has the same served by StatusService, to those who may read it", async () => {
    const node = await rig.node();
    const pod = await rig.pod(node);
    const caller = await statusCaller(rig.plane, rig.hub);
    const watch = caller.watch({ kinds: ["Maintenance"], node });
    await rig.request(node, { drainSpec: {} });
    await eventually(() =>
      assert.deepEqual(watch.latest("Maintenance", rig.key(node)).maintenance.waitForEviction, [rig.key(pod)]),
    );
    const reader = await accountAllowedTo(rig.plane, { resources: ["nodemaintenances"], verbs: ["get", "list"] });
    const served = await eventually(() => caller.call("GetMaintenance", { name: rig.key(node) }, reader.token));
    assert.deepEqual([served.node, served.phase], [node, "Draining"]);
    const refuses = (request, token, code, details) =>
      assert.rejects(caller.call("PlanMaintenance", request, token), { code, details });
    await refuses({ node }, reader.token, status.PERMISSION_DENIED, /may not list pods$/);
    await refuses({ node: "mistyped" }, undefined, status.NOT_FOUND, /does not exist/);
    await refuses({}, undefined, status.INVALID_ARGUMENT, /node is required/);
    const drainSpec = { podEvictionFilters: [{ byResourceNameRegex: "(" }] };
    await refuses({ node, drainSpec }, undefined, status.INVALID_ARGUMENT, /byResourceNameRegex is invalid/);
    watch.call.cancel();
    await caller.stop();
  });
});
