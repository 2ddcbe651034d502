import assert from "node:assert/strict";
import { stringify } from "yaml";
import { events } from "../../../kube/built-in.ts";
import { claims, storageClasses } from "../../../kube/volume-kinds.ts";
import { eventually } from "../../support/wait.ts";
import { usePolicies } from "../maintenance/policy-handles.ts";
import { windowAround } from "../maintenance/wall-clock.ts";
import { standInMachine } from "../reboots/machine.ts";
import { a, b, c, useRollouts } from "./rig.ts";

describe("a NodeRollout's", () => {
  const rig = useRollouts();
  const policies = usePolicies(rig);
  const version = (number: number, more = {}) => rig.configMap({ version: `${number}`, ...more });
  const versions = async () =>
    (await Promise.all([a, b, c].map(rig.dataOn))).map((data) => data?.version ?? "-").join("");
  const requested = async () => (await rig.requests()).map(({ spec }) => String(spec.nodeName)).sort();

  async function plan(manifests, spec, ...flags) {
    const rollout = {
      apiVersion: "nodeward.dev/v1alpha1",
      kind: "NodeRollout",
      metadata: rig.id,
      spec: { template: { workload: { manifests } }, ...spec },
    };
    return rig.nodeward(0, "rollout", "plan", "-f", await rig.plane.writeFile(stringify(rollout)), ...flags);
  }

  it("steps pause for a time or until a promotion, across a restart, and begin anew for each template", async () => {
    const { name } = rig.id;
    const steps = [
      { nodes: 1, pause: "2m" },
      { nodes: "10%", pause: "manual" },
    ];
    await rig.create([version(1)], { strategy: { maxConcurrency: 3, steps } });
    const { status } = await rig.reaches("StepPaused", /1 of 3 nodes are done; step 1 of 2 is paused until/);
    await rig.hub.restart();
    await rig.caughtUp();
    assert.deepEqual([await versions(), (await rig.read()).status.step], ["1--", status.step]);
    rig.clock.skip(120_000);
    await rig.reaches("AwaitingPromotion", /2 of 3 .* step 2 of 2 .* nodeward rollout promote/);
    const promotion = JSON.parse(await rig.nodeward(0, "rollout", "promote", name, "--dry-run", "-o", "json"));
    assert.deepEqual([promotion.action, promotion.step], ["Promote", 2]);
    assert.match(promotion.messages[0], /Would promote/);
    assert.equal(await versions(), "11-");
    assert.match(await rig.nodeward(0, "rollout", "promote", name, "--wait"), /past step 2 of 2.*Complete: 3 of 3/s);
    assert.match(await rig.nodeward(1, "rollout", "promote", name), /has no step ahead of it/);

    await rig.setManifests(version(2));
    await rig.reaches("StepPaused");
    assert.match(
      await rig.nodeward(0, "rollout", "status", name),
      /node-a +Succeeded +2 .*\nnode-b +Waiting +1 .*\nnode-c +Waiting +1 /,
    );
    const { step, nodes } = JSON.parse(await rig.nodeward(0, "rollout", "status", name, "-o", "json"));
    assert.deepEqual(
      [step, nodes.map(({ name, revision }) => `${name} ${revision}`)],
      [(await rig.read()).status.step, ["node-a 2", "node-b 1", "node-c 1"]],
    );
    await rig.setManifests(version(1));
    await rig.reaches("Complete");
    await rig.setManifests(version(2));
    await rig.reaches("StepPaused");
    await rig.nodeward(0, "rollout", "promote", name, "--full", "--wait");
    assert.equal(await versions(), "222");
  });

  it("Undo puts the last good template back on the nodes that were touched, keeps their data, and says so", async () => {
    const { name } = rig.id;
    await rig.create([version(1, { "not a key": "" })], { strategy: { onFailure: "Undo" } });
    await rig.reaches("Halted", /no revision has been good yet/);
    await rig.client.create(storageClasses, {
      metadata: { name },
      provisioner: "example.com/none",
      volumeBindingMode: "WaitForFirstConsumer",
    });
    const claim = rig.claim();
    claim.spec.storageClassName = name;
    const annotations = { "nodeward.dev/recreate": "true" };
    const replaceable = { ...claim, metadata: { ...claim.metadata, name: "old-${{ node.name }}", annotations } };
    const mayRecreate = async (node) => JSON.stringify((await rig.work(node)).spec).includes("nodeward.dev/recreate");
    await rig.setManifests(version(2), replaceable);
    await rig.reaches("Complete");
    const untouched = (await rig.work(c)).metadata.generation;

    // Only the second node cannot have the next template, since its label is no base64.
    await Promise.all([a, b, c].map((node) => rig.label(node, { rack: node === b ? "b" : "abcd" })));
    const labelled = { ...version(3), binaryData: { rack: "${{ node.labels.rack }}" } };
    await rig.setManifests(labelled, replaceable, claim);
    const { spec, status } = await rig.reaches("Undone", /revision 3 failed \(node-b: .*have revision 2 again/);
    assert.deepEqual([await versions(), (await rig.work(c)).metadata.generation], ["222", untouched]);
    assert.deepEqual([spec.template.workload.manifests.length, status.revision, status.lastGoodRevision], [3, 3, 2]);
    assert.deepEqual(await Promise.all([a, b, c].map(mayRecreate)), [false, false, true]);
    assert.equal((await rig.client.get(claims, rig.on(a))).metadata.deletionTimestamp, undefined);
    const { items } = await rig.client.list(events, {
      namespace: "default",
      fieldSelector: `involvedObject.name=${name}`,
    });
    assert.ok(items.some(({ reason, type }) => reason === "Undone" && type === "Warning"));

    await rig.hub.restart();
    await rig.label(b, { rack: "bbbb" });
    await rig.caughtUp();
    assert.match(await rig.nodeward(1, "rollout", "status", name, "--wait"), /is not rolled out: Undone/);
    await rig.nodeward(0, "rollout", "resume", name);
    await rig.reaches("Complete");
    assert.equal(await versions(), "333");
    await assert.rejects(
      rig.create([version(1)], { once: true, strategy: { onFailure: "Undo" } }),
      /does not go with once/,
    );
  });

  it("Undo runs the good Job again only on the nodes that were touched, though finished works have gone", async () => {
    const end = async (node, phase) => (await rig.setPod(node, phase)).spec.containers[0].image;
    const passAll = (...names) => Promise.all(names.map((node) => end(node, "Succeeded")));
    const expiring = { deleteOption: { ttlSecondsAfterFinished: 0 } };
    await rig.create([rig.job("good")], { strategy: { onFailure: "Undo" } }, expiring);
    await passAll(a, b, c);
    await rig.reaches("Complete");
    await rig.isOn();
    await rig.setManifests(rig.job("bad"));
    assert.deepEqual(await passAll(a), ["bad"]);
    await rig.isOn(b);
    await end(b, "Failed");
    assert.deepEqual(await passAll(a, b), ["good", "good"]);
    await rig.reaches("Undone");
    await rig.isOn();
    assert.deepEqual(rig.runs().map(String).sort(), [a, a, a, b, b, b, c]);
  });

  it("urgency and reason go to its requests, both one that waits and a later one", async () => {
    await policies.create("late", { windows: [windowAround(rig.clock.now(), 60, 120)] });
    await rig.create([version(1)], { nodeSelector: await rig.select("db", a, b), maintenance: {} });
    await rig.nodeIs(a, "Draining", /no window open/);
    await rig.annotate({ "nodeward.dev/urgent": "true", "nodeward.dev/reason": rig.id.name });
    await rig.reaches("Complete");
    const { items } = await rig.client.list(events, { fieldSelector: "reason=Urgent" });
    assert.equal(items.filter(({ message }) => message.endsWith(rig.id.name)).length, 2);
  });

  it("next node is one that the policies would admit, in the order that plan gave, and no deadline runs meanwhile", async () => {
    await rig.create([version(1)]);
    await rig.reaches("Complete");
    await rig.select("late", a);
    await policies.create("late", {
      nodeSelector: { matchLabels: { tier: "late" } },
      windows: [windowAround(rig.clock.now(), 5, 60)],
    });
    const spec = { maintenance: {}, strategy: { progressDeadline: "1m" } };
    const secret = (password) => ({ ...rig.configMap(), kind: "Secret", data: undefined, stringData: { password } });
    const [text, json] = await Promise.all([
      plan([version(2), secret("hunter2")], spec),
      plan([version(2)], spec, "-o", "json"),
    ]);
    assert.match(text, /1 +node-b +1 +now.*\n2 +node-c +1 +now.*\n3 +node-a +1 +20/);
    assert.match(text, /spec.strategy.progressDeadline: \(none\) -> "1m"/);
    assert.match(
      text,
      /On node-b, node-c, node-a:\n {2}~ ConfigMap \S+\/on-NODE\n +data.version: "1" -> "2"\n {2}\+ Secret /,
    );
    assert.doesNotMatch(text, /hunter2/);
    assert.deepEqual(
      [JSON.parse(json).rollouts[0].nodes.map(({ node }) => node), await versions()],
      [[b, c, a], "111"],
    );

    await rig.edit({ ...spec, template: { workload: { manifests: [version(2)] } } });
    await rig.nodeIs(a, "Draining", /late has no window open; the next window opens/);
    assert.equal(await versions(), "122");
    await rig.agents[a].stop();
    rig.clock.skip(150_000);
    await rig.caughtUp();
    await rig.says("Progressing");
    rig.clock.skip(150_000);
    await rig.nodeIs(a, "Progressing", /offline/);
    await rig.agents[a].restart();
    await rig.reaches("Complete");
  });

  it("queued request makes way when its zone is busy and another is not", async () => {
    await Promise.all([rig.select("x", a, b), rig.select("y", c)]);
    await policies.create("zones", { spread: [{ topologyKey: "tier", maxUnavailable: 1 }] });
    await rig.cluster.configure({ maxParallelOperations: 0 });
    await rig.create([version(1)], { maintenance: {} });
    await eventually(async () => assert.deepEqual(await requested(), [a]));
    await rig.annotate({ "nodeward.dev/skip-nodes": b });
    await rig.reaches("Progressing", /1 skipped/);
    await rig.cluster.setCordon(b, true);
    try {
      await eventually(async () => assert.deepEqual(await requested(), [c]));
      await rig.cluster.configure({ maxParallelOperations: 1 });
      await rig.nodeIs(a, "Draining", /among tier=x .* used by node-b \(cordoned\)/);
      assert.equal(await versions(), "--1");
    } finally {
      await rig.cluster.setCordon(b, false);
    }
    await rig.reaches("Complete");
  });

  it("expectReboot: IfNeeded reboots the node whose upgrade asked for it, and the other is done without", async () => {
    const [plain, asking] = await Promise.all([a, b].map((node) => standInMachine(rig.plane, rig.agents[node])));
    try {
      await assert.rejects(rig.create([rig.job()], { maintenance: { expectReboot: "maybe" } }), /expectReboot/);
      await rig.create([rig.job()], {
        nodeSelector: await rig.select("db", a, b),
        maintenance: { expectReboot: "IfNeeded" },
      });
      await rig.setPod(a, "Succeeded");
      await rig.nodeIs(b, "Progressing", /Job to complete$/);
      await asking.touch();
      await rig.setPod(b, "Succeeded");
      await asking.isTold();
      await rig.nodeIs(b, "Progressing", /was told at .* to reboot/);
      assert.equal(await rig.cluster.isCordoned(b), true);
      await asking.boot();
      await rig.reaches("Complete", /2 of 2/);
      assert.deepEqual([await plain.reboots(), await asking.reboots(), rig.runs()], [0, 1, [a, b]]);
    } finally {
      await Promise.all([a, b].map((node) => rig.agents[node].restart()));
    }
  });
});
