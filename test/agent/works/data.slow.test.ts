import assert from "node:assert/strict";
import { annotations, labels } from "../../../api/names.ts";
import { appliedManifestWorks, manifestWorks } from "../../../api/resources.ts";
import { namespaces } from "../../../kube/built-in.ts";
import { uniqueName } from "../../support/control-plane.ts";
import { runAgent } from "../../support/rig.ts";
import { nodeward } from "../../support/sandbox.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";
import { identifierOf, objectsIn, worksLab } from "../../support/works.ts";

const disposable = { annotations: { [annotations.disposable]: "true" } };

describe("a work's data", () => {
  const clock = skippingClock();
  const lab = worksLab({ agent: async () => ({ clock }), hub: { evictionBrakeWorks: 1000 } });

  /** The clock is skipped only once, as a skip also runs out the deadline of every request in flight. */
  async function evicted(...works) {
    for (const work of works) await eventually(async () => assert.ok((await work.record()).status.evictionStartTime));
    clock.skip(2 * 3_600_000);
    for (const work of works) await eventually(async () => assert.equal((await work.records()).length, 0));
  }
  const clusterScoped = (apiVersion, kind, content = {}, metadata = {}) =>
    lab.objects.manifest(apiVersion, kind, content, { namespace: undefined, ...metadata });
  const volume = () =>
    clusterScoped("storage.deckhouse.io/v1alpha1", "LVMLogicalVolume", {
      spec: { type: "Thick", size: "8Mi", lvmVolumeGroupName: "absent", actualLVNameOnTheNode: "data" },
    });
  /** Gives a check that the objects are still the same ones, once the agent and the garbage collector have caught up. */
  async function noted(manifests) {
    const uids = await lab.objects.uids(manifests);
    assert.ok(uids.every(Boolean));
    return async () => {
      await lab.roundTrip();
      assert.deepEqual(await lab.objects.uids(manifests), uids);
    };
  }
  async function ownedBy(owner) {
    const { apiVersion, kind, metadata } = await lab.objects.read(owner);
    return { ownerReferences: [{ apiVersion, kind, name: metadata.name, uid: metadata.uid }] };
  }
  const keeping = (...orphaningRules) => ({
    deleteOption: { propagationPolicy: "SelectivelyOrphan", selectivelyOrphans: { orphaningRules } },
  });
  async function kept(...args) {
    const { stdout, stderr, code } = await nodeward(["kept", "--kubeconfig", lab.plane.kubeconfig, ...args]);
    assert.equal(code, 0, stderr);
    return stdout;
  }

  it("outlives its work namespace, also from a paused work, is listed, and is taken back by another node's work", async () => {
    const agent = await runAgent(lab.plane, lab.hub, { clock });
    const [claim, llv, config, paused] = [lab.objects.claim(), volume(), lab.objects.configMap(), lab.objects.claim()];
    const works = [
      await lab.work("db", agent).create([claim, llv, config]),
      await lab.work("paused", agent).create([paused]),
    ];
    for (const work of works) await work.applied();
    await works[1].annotate({ [annotations.paused]: "true" });
    const areIntact = await noted([claim, llv, paused]);
    await lab.plane.client.delete(namespaces, { name: agent.workNamespace });
    await evicted(...works);
    await areIntact();
    assert.equal(await lab.objects.read(config), undefined);

    const listed = JSON.parse(await kept("--node", agent.node, "-o", "json")).objects;
    const claimRow = { node: agent.node, resource: "persistentvolumeclaims" };
    assert.deepEqual(
      new Set(listed),
      new Set([
        { ...claimRow, name: `${lab.objects.namespace}/${claim.metadata.name}`, because: "work db: it was evicted" },
        {
          ...claimRow,
          name: `${lab.objects.namespace}/${paused.metadata.name}`,
          because: "work paused: it was evicted",
        },
        {
          node: agent.node,
          resource: "lvmlogicalvolumes.storage.deckhouse.io",
          name: llv.metadata.name,
          because: "work db: it was evicted",
        },
      ]),
    );
    assert.match(
      await kept(),
      new RegExp(`${agent.node} +persistentvolumeclaims +\\S+/${claim.metadata.name} +work db`),
    );

    const warnings = async () => {
      const hub = ["--hub-address", lab.hub.address, "--hub-ca-file", lab.plane.caFile];
      const { stdout } = await nodeward([
        "status",
        "--kubeconfig",
        lab.plane.kubeconfig,
        ...hub,
        "--node",
        agent.node,
        "-o",
        "json",
      ]);
      return JSON.parse(stdout).problems.filter(({ reason }) => reason === "OutlivedWork");
    };
    await eventually(async () =>
      assert.match((await warnings())[0].message, /PersistentVolumeClaim .*LVMLogicalVolume/),
    );

    const taker = await lab.apply([claim, llv, paused]);
    await areIntact();
    const { metadata } = await lab.objects.read(claim);
    assert.deepEqual(
      [metadata.labels[labels.kept], metadata.annotations?.[annotations.keptBecause]],
      [undefined, undefined],
    );
    assert.match(await kept("--node", agent.node), /^No object/);
    await eventually(async () => assert.deepEqual(await warnings(), []));
    await taker.remove();
    assert.deepEqual(await lab.objects.uids([claim, llv, paused]), [undefined, undefined, undefined]);
    await agent.stop();
  });

  it("includes a Namespace with other people's claims, a CRD, and whatever owns a claim, but no Pod", async () => {
    const namespace = clusterScoped("v1", "Namespace");
    const group = `${uniqueName("g")}.example.com`;
    const schema = { openAPIV3Schema: { type: "object" } };
    const crd = clusterScoped(
      "apiextensions.k8s.io/v1",
      "CustomResourceDefinition",
      {
        spec: {
          group,
          scope: "Namespaced",
          names: { kind: "Database", plural: "databases" },
          versions: [{ name: "v1", served: true, storage: true, schema }],
        },
      },
      { name: `databases.${group}` },
    );
    const [database, idle] = [1, 2].map(() => lab.objects.manifest(`${group}/v1`, "Database"));
    const set = lab.objects.claimOwner();
    const pod = lab.objects.manifest("v1", "Pod", { spec: { containers: [{ name: "main", image: "demo:1" }] } });
    const work = await lab.apply([namespace, crd, database, idle, set, pod]);
    const theirs = await lab.objects.create(objectsIn(lab.plane, namespace.metadata.name).claim());
    const between = await lab.objects.create(lab.objects.configMap({}, await ownedBy(database)));
    const below = await lab.objects.create(lab.objects.claim(await ownedBy(between)));
    await lab.objects.create(lab.objects.claim(await ownedBy(pod)));
    const areIntact = await noted([namespace, theirs, crd, database, below, set, await lab.objects.ownedClaim(set)]);
    await work.vanish();
    await evicted(work);
    await areIntact();
    assert.deepEqual(await lab.objects.uids([idle, pod]), [undefined, undefined]);
  });

  it("includes the owner of a Namespace or of a volume", async () => {
    const [tenant, provider, idle] = [1, 2, 3].map(() => clusterScoped("rbac.authorization.k8s.io/v1", "ClusterRole"));
    const work = await lab.apply([tenant, provider, idle]);
    const [namespace, llv] = [clusterScoped("v1", "Namespace", {}, await ownedBy(tenant)), volume()];
    Object.assign(llv.metadata, await ownedBy(provider));
    for (const owned of [namespace, llv]) await lab.objects.create(owned);
    const areIntact = await noted([tenant, provider, namespace, llv]);
    await work.vanish();
    await evicted(work);
    await areIntact();
    assert.equal(await lab.objects.read(idle), undefined);
  });

  it("is out of the garbage collector's reach when a record's finalizer is removed by hand", async () => {
    const agent = await runAgent(lab.plane, lab.hub, { clock });
    const [set, config] = [lab.objects.claimOwner(), lab.objects.configMap()];
    const work = await lab.work(undefined, agent).create([set, config]);
    await work.applied();
    const areIntact = await noted([set, await lab.objects.ownedClaim(set)]);
    await agent.stop();
    const { name } = (await work.record()).metadata;
    await lab.plane.client.patch(appliedManifestWorks, { name }, { metadata: { finalizers: null } });
    await lab.plane.client.delete(appliedManifestWorks, { name });
    await lab.objects.gone(config);
    await areIntact();
  });

  it("stays if an orphaning rule names it, though the work has only its Namespace or its owner", async () => {
    const [namespace, set, config] = [
      clusterScoped("v1", "Namespace"),
      lab.objects.claimOwner(),
      lab.objects.configMap(),
    ];
    const work = await lab.apply([namespace, set, config]);
    const inside = await lab.objects.create(objectsIn(lab.plane, namespace.metadata.name).claim());
    const claims = [inside, await lab.objects.ownedClaim(set)];
    const areIntact = await noted([namespace, set, ...claims]);
    await work.patch({ spec: keeping(...claims.map(identifierOf)) });
    await work.remove();
    await areIntact();
    assert.equal(await lab.objects.read(config), undefined);
    assert.equal(
      (await lab.objects.read(set)).metadata.annotations[annotations.keptBecause],
      "it owns a claim that stays",
    );
  });

  it("stays while the spec names it, though its owner has left the spec", async () => {
    const [owner, claim] = [lab.objects.configMap(), lab.objects.claim()];
    const work = await lab.apply([owner, claim]);
    const { ownerReferences } = await ownedBy(owner);
    await lab.objects.edit(claim, { metadata: { ownerReferences } });
    const isIntact = await noted([claim]);
    await work.setManifests([claim]);
    await work.applied();
    await isIntact();
  });

  it("does not include what is disposable, and stays when an admin deletes the record", async () => {
    const [scratch, claim] = [lab.objects.claim(disposable), lab.objects.claim()];
    const work = await lab.apply([scratch, claim]);
    const isIntact = await noted([claim]);
    await work.vanish();
    await eventually(async () => assert.ok((await work.record()).status.evictionStartTime));
    await lab.plane.kubectl("delete", "appliedmanifestwork", (await work.record()).metadata.name);
    await isIntact();
    assert.equal(await lab.objects.read(scratch), undefined);
  });

  it("goes when a person takes it out of the spec or deletes the work, unless the work says to keep it", async () => {
    const [pruned, deleted, claim, config] = [
      lab.objects.claim(),
      lab.objects.claim(),
      lab.objects.claim(),
      lab.objects.configMap(),
    ];
    const work = await lab.apply([pruned, deleted]);
    await work.setManifests([deleted]);
    await lab.objects.gone(pruned);
    await work.remove();
    assert.equal(await lab.objects.read(deleted), undefined);

    const moving = await lab.apply([claim, config], {}, { annotations: { [annotations.keepData]: "moving house" } });
    const isIntact = await noted([claim]);
    await moving.remove();
    await isIntact();
    assert.equal(await lab.objects.read(config), undefined);
    const { metadata } = await lab.objects.read(claim);
    assert.equal(metadata.annotations[annotations.keptBecause], `work ${moving.name}: moving house`);
  });

  it("stays when another work takes a missing one's name without naming it", async () => {
    const [claim, config] = [lab.objects.claim(), lab.objects.configMap()];
    const work = await lab.apply([claim, config]);
    const isIntact = await noted([claim]);
    await work.vanish();
    await work.create([lab.objects.configMap()]);
    await lab.objects.gone(config);
    await work.remove();
    await isIntact();
  });

  it("is not deleted with --cascade=orphan, whose refusal says what does keep it", async () => {
    const objects = [lab.objects.claim(), lab.objects.configMap()];
    const work = await lab.apply(objects);
    const areIntact = await noted(objects);
    const target = ["manifestwork", work.name, "-n", work.namespace];
    const refusal = await lab.plane.kubectl("delete", ...target, "--cascade=orphan").catch(({ message }) => message);
    const path = `/apis/${manifestWorks.group}/v1/namespaces/${work.namespace}/manifestworks`;
    for (const body of [{ orphanDependents: true }, { propagationPolicy: "Orphan" }]) {
      const query = { fieldSelector: `metadata.name=${work.name}` };
      await assert.rejects(lab.plane.client.request({ method: "DELETE", path, query, body }), /--cascade=orphan/);
    }
    await lab.plane.kubectl("patch", ...target, "--type", "merge", "-p", /-p '(.*)'/.exec(refusal)[1]);
    await lab.plane.kubectl("delete", ...target, "--cascade=orphan");
    await areIntact();
  });

  for (const [mistake, change] of Object.entries({
    "a singular resource": { resource: "persistentvolumeclaim" },
    "a mistyped name": { name: "typo" },
    "no namespace": { namespace: "" },
    "another group": { group: "apps" },
  })) {
    it(`waits, with all else, until an orphaning rule with ${mistake} is mended`, async () => {
      const [claim, other, config] = [lab.objects.claim(), lab.objects.claim(), lab.objects.configMap()];
      const work = await lab.apply([claim, other, config], keeping({ ...identifierOf(claim), ...change }));
      const [areIntact, isIntact] = [await noted([claim, other, config]), await noted([claim])];
      await work.setManifests([other, config]);
      await work.reaches("nodeward.dev/Pruned", "False", /holds data.*orphaningRules\[0\] matches no object/);
      await work.delete();
      await work.reaches("Deleting", "True", /holds data.*orphaningRules\[0\] matches no object/);
      await areIntact();
      await work.patch({ spec: keeping(identifierOf(claim)) });
      await work.gone();
      await isIntact();
      assert.deepEqual(await lab.objects.uids([other, config]), [undefined, undefined]);
    });
  }

  it("goes despite a rule whose object the work has handed over", async () => {
    const [claim, config] = [lab.objects.claim(), lab.objects.configMap()];
    const work = await lab.apply([claim, config], keeping(identifierOf(config)));
    await work.setManifests([claim]);
    await work.applied();
    await work.remove();
    assert.deepEqual((await lab.objects.uids([claim, config])).map(Boolean), [false, true]);
  });
});
