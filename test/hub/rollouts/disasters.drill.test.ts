import assert from "node:assert/strict";
import {
  appliedManifestWorks,
  manifestWorks,
  nodeMaintenances,
  nodeRollouts,
  rolloutRevisions,
} from "../../../api/resources.ts";
import { installApi } from "../../../cli/sandbox/cluster.ts";
import { ignoring } from "../../../kube/api-error.ts";
import { customResourceDefinitions } from "../../../kube/built-in.ts";
import { eventually } from "../../support/wait.ts";
import { a, b, c, jobs, useRollouts } from "./rig.ts";

describe("a kernel upgrade under once", () => {
  const rig = useRollouts();
  const upgrade = { once: true, maintenance: { expectReboot: true } };
  const cordons = () => Promise.all([a, b, c].map(rig.cluster.isCordoned));

  async function runJobOn(node: string) {
    await rig.setPod(node, "Succeeded");
    await rig.nodeIs(node, "Progressing", /^waiting for the node to reboot$/);
    assert.deepEqual(
      await cordons(),
      [a, b, c].map((each) => each === node),
    );
  }

  it("runs once although the hub dies at each of the rollout's writes, before it hears the answer", async () => {
    const crashes = [];
    let restarted = Promise.resolve();
    // Status holds nothing that a rollout acts on. Admission and the finalizers of works are other features' writes.
    const isStep = ({ method, url: { pathname, search } }, contentType: string) =>
      !search.includes("dryRun") &&
      (method === "PATCH"
        ? /noderollouts\/[^/]+$/.test(pathname) || contentType.includes("json-patch")
        : method !== "GET" && /manifestworks|nodemaintenances|noderolloutrevisions/.test(pathname));
    rig.proxy.fault = (call, forward) => {
      if (!isStep(call, call.incoming.headers["content-type"] ?? "")) return false;
      forward(() => {
        crashes.push(
          `${call.method} ${/manifestworks|nodemaintenances|noderolloutrevisions|noderollouts/.exec(call.url.pathname)[0]}`,
        );
        rig.hub.scope.abort();
        // The skip spares the agents' back-off.
        restarted = restarted.then(() => rig.hub.restart()).then(() => rig.agentClock.skip(10_000));
        return false;
      });
      return true;
    };
    async function untilCrash(last: number) {
      for (let next = crashes.length + 1; next <= last; next++) {
        await eventually(() => assert.ok(crashes.length >= next, crashes.join()));
      }
    }
    await rig.create([rig.job()], { ...upgrade, nodeSelector: await rig.select("db", a) });
    await untilCrash(5);
    await runJobOn(a);
    await rig.reboot(a);
    await untilCrash(11);
    await rig.reaches("Complete", /1 of 1/);
    rig.proxy.fault = undefined;
    await restarted;
    assert.deepEqual([rig.runs(), await rig.requests(), await cordons()], [[a], [], [false, false, false]]);
    const count = (write) => crashes.filter((each) => each === write).length;
    const writes = ["POST nodemaintenances", "POST manifestworks", "PATCH manifestworks", "PATCH noderollouts"];
    assert.deepEqual(writes.map(count), [1, 1, 4, 3], crashes.join());
  });

  it("waits for the works in a restore that has new UIDs, no status, no Jobs and none of the agents' records", async () => {
    const { client, hub, agents } = rig;
    await rig.create([rig.job()], { ...upgrade, nodeSelector: await rig.select("db", a, b) });
    await runJobOn(a);
    await rig.reboot(a);
    await runJobOn(b);
    await Promise.all([hub, ...Object.values(agents)].map((program) => program.stop()));

    const late = [];
    const kept = [rolloutRevisions, manifestWorks, nodeMaintenances, nodeRollouts];
    for (const kind of [...kept, appliedManifestWorks, jobs]) {
      for (const { status: _, ...object } of (await client.list(kind)).items) {
        const { name, namespace, labels, annotations, finalizers } = object.metadata;
        await ignoring([404], client.patch(kind, object.metadata, { metadata: { finalizers: null } }));
        await client.delete(kind, { name, namespace });
        const copy = { ...object, metadata: { name, namespace, labels, annotations, finalizers } };
        if (kind === manifestWorks) late.push(copy);
        else if (kept.includes(kind)) await client.create(kind, copy);
      }
    }
    await rig.select("db", c);
    await hub.restart();
    await Promise.all(Object.values(agents).map((agent) => agent.restart()));

    await rig.reaches("Restored", /1 of 2.*nodeward rollout resume/);
    await rig.nodeIs(b, "Draining", /is Ready/);
    await rig.caughtUp();
    assert.deepEqual([await rig.holders(), await cordons()], [[], [false, true, false]]);
    for (const work of late) await client.create(manifestWorks, work);
    await rig.nodeIs(b, "Progressing", /^waiting for the node to reboot$/);
    assert.deepEqual(await cordons(), [false, true, false]);
    await rig.reboot(b);
    assert.equal((await rig.reaches("Complete", /2 of 2/)).status.revision, 1);
    await eventually(async () => assert.deepEqual(await cordons(), [false, false, false]));
    assert.deepEqual(
      [rig.runs(), await rig.holders()],
      [
        [a, b],
        [a, b],
      ],
    );
  });

  it("is still held after a restore when kubectl replace has dropped its annotations", async () => {
    const { client } = rig;
    await rig.create([rig.job()], { once: true, paused: true, nodeSelector: await rig.select("db", a) });
    const { metadata } = await rig.reaches("Paused");
    await client.patch(nodeRollouts, metadata, { metadata: { annotations: { "nodeward.dev/restored": "true" } } });
    await rig.reaches("Restored");
    await client.patch(nodeRollouts, metadata, { metadata: { annotations: null }, spec: { paused: false } });
    await rig.reaches("Restored");
    assert.deepEqual(await rig.holders(), []);
  });

  it("keeps its works when the CRD is deleted, and knows from them who has finished when it is made again", async () => {
    const { client } = rig;
    const spec = { once: true, nodeSelector: await rig.select("db", a) };
    await rig.create([rig.job()], spec);
    await rig.setPod(a, "Succeeded");
    await rig.reaches("Complete");
    const { uid } = (await rig.work(a)).metadata;
    const crd = { name: "noderollouts.nodeward.dev" };
    await client.delete(customResourceDefinitions, crd);
    await eventually(async () => assert.equal(await client.get(customResourceDefinitions, crd), undefined));
    await installApi(client);
    await rig.create([rig.job("newer")], spec);
    await rig.reaches("Complete", /1 of 1/);
    assert.deepEqual([rig.runs(), (await rig.work(a)).metadata.uid], [[a], uid]);
  });
});
