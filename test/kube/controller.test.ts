import assert from "node:assert/strict";
import { isDeleting } from "../../api/object.ts";
import { manifestWorks } from "../../api/resources.ts";
import { events } from "../../kube/built-in.ts";
import { Controller } from "../../kube/controller.ts";
import { Informer } from "../../kube/informer.ts";
import { sharedControlPlane } from "../support/control-plane.ts";
import { finding } from "../support/findings.ts";
import { proxiedClient } from "../support/proxied-client.ts";
import { configMapWork } from "../support/scripted-agent.ts";
import { eventually } from "../support/wait.ts";

const finalizer = "nodeward.dev/test";
const ready = (status) => finding("Ready", status, "Tested", "");
const note = { type: "Normal", reason: "Tested", message: "seen" };

describe("Controller", () => {
  let plane, rig, name, controller, passes;
  const read = () => plane.client.get(manifestWorks, name);
  const writes = () =>
    rig.proxy.calls.filter(({ method }) => method !== "GET").map(({ url }) => url.pathname.split("/").at(-1));

  async function start(reconcile, metadata = {}) {
    await plane.client.create(manifestWorks, {
      ...configMapWork(name.namespace, name.name),
      metadata: { ...name, ...metadata },
    });
    const informer = new Informer(rig.scope, rig.client, manifestWorks, { selection: { namespace: rig.namespace } });
    const counted = (object) => {
      passes++;
      return reconcile(object);
    };
    controller = new Controller(rig.scope, rig.client, { informer, finalizer, reconcile: counted });
  }

  /** Passes run one at a time, so when the last has begun the others' writes are done. */
  async function morePasses() {
    const wanted = passes + 3;
    await eventually(() => {
      controller.enqueue(`${name.namespace}/${name.name}`);
      assert.ok(passes >= wanted);
    });
  }

  beforeEach(async () => {
    plane = await sharedControlPlane();
    rig = await proxiedClient(plane);
    name = { name: "work", namespace: rig.namespace };
    passes = 0;
  });
  afterEach(() => rig.stop());

  it("adds its finalizer before the status, removes it after, and leaves others' alone", async () => {
    const reconcile = (work) => ({
      finalizer: isDeleting(work) ? "remove" : "add",
      conditions: [ready(!isDeleting(work))],
    });
    await start(reconcile, { finalizers: ["example.com/other"] });
    await morePasses();
    assert.deepEqual((await read()).metadata.finalizers, ["example.com/other", finalizer]);
    await plane.client.delete(manifestWorks, name);
    await eventually(async () => assert.deepEqual((await read()).metadata.finalizers, ["example.com/other"]));
    assert.deepEqual(writes().slice(0, 4), ["work", "status", "status", "work"]);
    assert.equal((await read()).status.conditions[0].status, "False");
  });

  it("writes and records an event once, and nothing on later passes", async () => {
    await start(() => ({ annotations: { kept: "1", absent: null }, conditions: [ready(true)], events: [note] }));
    await morePasses();
    rig.clock.skip(5000);
    await morePasses();
    assert.deepEqual(writes(), ["work", "status", "events"]);
    const [event] = (await plane.client.list(events, { namespace: rig.namespace })).items;
    const { metadata, status } = await read();
    assert.deepEqual([event.involvedObject.uid, event.message], [metadata.uid, "seen"]);
    assert.equal(status.conditions[0].observedGeneration, 1);
  });

  it("records no event for a change that the API server drops", async () => {
    let outcome = { conditions: [ready(true)] };
    await start(() => outcome);
    await morePasses();
    outcome = { status: { notInTheSchema: 1 }, events: [note] };
    await morePasses();
    assert.ok(!writes().includes("events"));
  });

  it("never writes an outcome over a change that it has not seen", async () => {
    await start(async ({ metadata }) => {
      if (metadata.generation === 1) await plane.client.patch(manifestWorks, name, { spec: { deleteOption: {} } });
      return { conditions: [finding(`Generation${metadata.generation}`, true, "Tested", "")] };
    });
    await eventually(async () =>
      assert.deepEqual(
        (await read()).status.conditions.map(({ type }) => type),
        ["Generation2"],
      ),
    );
  });

  it("tries again after a reconciler throws, and when it asks", async () => {
    await start(() => (passes === 1 ? assert.fail("first") : { requeueAfterMs: passes === 2 ? 1 : undefined }));
    await eventually(() => assert.equal(passes, 3));
    assert.deepEqual([rig.logged("reconcile failed").length, writes()], [1, []]);
  });
});
