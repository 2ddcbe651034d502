import assert from "node:assert/strict";
import { appliedManifestWorks } from "../../../api/resources.ts";
import { startApiProxy } from "../../support/api-proxy.ts";
import { hubAccount } from "../../support/control-plane.ts";
import { eventually } from "../../support/wait.ts";
import { identifierOf, worksLab } from "../../support/works.ts";

describe("a work's requests", () => {
  let proxy;
  const lab = worksLab({
    async agent(plane) {
      proxy = await startApiProxy(plane);
      return { apiServer: proxy.server };
    },
  });
  const isWrite = ({ method, url }) => method !== "GET" && !url.pathname.endsWith("reviews");
  let hubOptions;

  before(async () => {
    hubOptions = {
      kubeconfig: await lab.plane.kubeconfigFor(await lab.plane.issueToken({ account: hubAccount }), proxy.server),
    };
    await lab.hub.restart(hubOptions);
    await lab.roundTrip();
  });
  after(() => proxy.stop());

  /** Lets `count` writes for the work land. The last is never answered, and hub and agent both end there. */
  async function dieAfter(count, act, isDone) {
    let writes = 0;
    let died = false;
    proxy.fault = (call, forward) => {
      if (!isWrite(call)) return false;
      writes++;
      if (writes === count) forward(() => !(died = true));
      return writes >= count;
    };
    await act();
    await eventually(async () => died || (await isDone()));
    await Promise.all([lab.agent.stop(), lab.hub.stop()]);
    proxy.fault = undefined;
    return died;
  }

  async function revive() {
    await lab.hub.restart(hubOptions);
    await lab.agent.restart();
  }

  it("leak nothing when they are cut off at any point of an apply, and the spec changes meanwhile", async () => {
    let cuts = 0;
    for (let died = true; died; cuts++) {
      const [dropped, kept] = [lab.objects.configMap(), lab.objects.configMap()];
      const work = lab.work();
      const isDone = async () => assert.ok((await work.get()).status && (await work.record()).status);
      died = await dieAfter(cuts + 1, () => work.create([dropped, kept]), isDone);
      await work.setManifests([kept]);
      await revive();
      await work.applied();
      assert.equal(await lab.objects.read(dropped), undefined, `after write ${cuts + 1}`);
      await work.remove();
      assert.equal(await lab.objects.read(kept), undefined, `after write ${cuts + 1}`);
    }
    assert.ok(cuts > 6);
  });

  it("lose nothing when they are cut off at any point of a deletion", async () => {
    const survivors = [];
    for (let died = true; died; ) {
      const [deleted, orphaned] = [lab.objects.configMap(), lab.objects.configMap()];
      const work = await lab.apply([deleted, orphaned]);
      const selectivelyOrphans = { orphaningRules: [identifierOf(orphaned)] };
      await lab.agent.stop();
      await work.patch({ spec: { deleteOption: { propagationPolicy: "SelectivelyOrphan", selectivelyOrphans } } });
      await work.delete();
      const restart = () => lab.agent.restart();
      died = await dieAfter(survivors.push(orphaned), restart, async () => assert.equal(await work.get(), undefined));
      await revive();
      await work.gone();
      assert.deepEqual([await lab.objects.read(deleted), await work.records()], [undefined, []]);
    }
    await lab.roundTrip();
    assert.ok(survivors.length > 5);
    for (const orphaned of survivors) assert.ok(await lab.objects.read(orphaned));
  });

  describe("while the finalizer is not in", () => {
    afterEach(() => (proxy.fault = undefined));

    /** Gives a work that has its record, and the function that lets its finalizer's write through. */
    async function recordedAhead(manifest, metadata?) {
      const work = lab.work();
      let release;
      const released = new Promise((resolve) => (release = resolve));
      proxy.fault = ({ method, url }) =>
        method === "PATCH" && url.pathname.endsWith(`/manifestworks/${work.name}`) ? released.then(() => false) : false;
      await work.create([manifest], {}, metadata);
      await eventually(async () => assert.ok(await work.record()));
      return { work, release };
    }
    const recordGone = (work) => eventually(async () => assert.deepEqual(await work.records(), []));

    it("write the record, and apply nothing", async () => {
      const manifest = lab.objects.configMap();
      const { work, release } = await recordedAhead(manifest);
      const { uid } = (await work.record()).metadata;
      await lab.roundTrip();
      assert.equal(await lab.objects.read(manifest), undefined);
      release();
      await work.applied();
      assert.equal((await lab.objects.read(manifest)).metadata.ownerReferences[0].uid, uid);
    });

    it("leave no record of a work that is deleted, and leave alone an object that it named", async () => {
      const theirs = await lab.objects.create(lab.objects.configMap());
      const { work, release } = await recordedAhead({ ...theirs, data: { key: "ours" } });
      await work.remove();
      release();
      await recordGone(work);
      assert.deepEqual(await lab.objects.read(theirs), theirs);
    });

    it("leave no record of a work that is deleted after the hub has died", async () => {
      const { work } = await recordedAhead(lab.objects.claim());
      await lab.hub.stop();
      await work.remove();
      await lab.hub.restart(hubOptions);
      await recordGone(work);
    });

    it("leave the record to its grace period if the agent has died too, and then nothing", async () => {
      const annotations = { "nodeward.dev/eviction-grace-period": "1s" };
      const { work } = await recordedAhead(lab.objects.claim(), { annotations });
      await Promise.all([lab.agent.stop(), lab.hub.stop()]);
      await work.remove();
      await revive();
      await recordGone(work);
    });
  });

  it("keep a record that is restored without its status, before its objects and its work", async () => {
    const work = await lab.apply([lab.objects.configMap()]);
    const { metadata, spec } = await work.record();
    await work.remove();
    await lab.roundTrip();
    const { name, labels, annotations, finalizers } = metadata;
    await lab.plane.client.create(appliedManifestWorks, { metadata: { name, labels, annotations, finalizers }, spec });
    await eventually(async () => assert.deepEqual(Object.keys((await work.record()).status), ["evictionStartTime"]));
  });

  it("keep the objects of a work that goes missing before its inventory is written", async () => {
    const manifest = lab.objects.configMap();
    proxy.fault = ({ method, url }) => method === "PATCH" && /appliedmanifestworks.*\/status$/.test(url.pathname);
    const work = await lab.apply([manifest]);
    await lab.agent.stop();
    proxy.fault = undefined;
    await work.vanish();
    await lab.agent.restart();
    await eventually(async () => assert.deepEqual(Object.keys((await work.record()).status), ["evictionStartTime"]));
    assert.ok(await lab.objects.read(manifest));
  });

  it("record the intent before the first apply, number seven, and stop; a restart writes nothing", async () => {
    const first = await lab.apply([lab.objects.configMap()]);
    await eventually(async () => assert.ok((await first.record()).status));
    const mine = (work, manifests) => {
      const names = [work.name, ...manifests.map(({ metadata }) => metadata.name)];
      return proxy.calls.filter(
        ({ url }) =>
          url.pathname.endsWith("/appliedmanifestworks") || names.some((name) => url.pathname.includes(name)),
      );
    };
    proxy.calls.length = 0;
    const manifests = [lab.objects.configMap(), lab.objects.configMap(), lab.objects.configMap()];
    const work = await lab.apply(manifests);
    await eventually(async () => assert.ok((await work.record()).status));
    const selectors = mine(work, manifests).map(
      ({ method, url }) => `${method} ${/\w*works|configmaps/.exec(url.pathname)[0]}`,
    );
    assert.deepEqual(selectors.slice(0, 2).sort(), ["PATCH manifestworks", "POST appliedmanifestworks"]);
    assert.deepEqual(selectors.slice(2, 5), Array(3).fill("PATCH configmaps"));
    assert.equal(selectors.length, 7);

    proxy.calls.length = 0;
    await revive();
    await lab.roundTrip();
    assert.deepEqual(
      mine(work, manifests).filter(({ url }) => !url.pathname.endsWith("/appliedmanifestworks")),
      [],
    );
    // The one in kube-system is the hub's, for the cluster's client CA.
    const watches = proxy.calls.filter(
      ({ isWatch, url }) => isWatch && /(?<!kube-system)\/configmaps$/.test(url.pathname),
    );
    assert.deepEqual(
      watches.map(({ url }) => url.searchParams.get("labelSelector")),
      [`node.nodeward.dev/${lab.agent.node}`],
    );
  });
});
