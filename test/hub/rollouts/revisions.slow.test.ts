import assert from "node:assert/strict";
import { basename } from "node:path";
import { rolloutRevisions } from "../../../api/resources.ts";
import { nameWithin, rolloutAnnotations, rolloutLabel } from "../../../api/rollout.ts";
import { controllerRevisions } from "../../../hub/rollouts/history.ts";
import { pods } from "../../../kube/workload-kinds.ts";
import { peekBody } from "../../support/api-proxy.ts";
import { systemNamespace } from "../../support/control-plane.ts";
import { eventually } from "../../support/wait.ts";
import { a, b, c, useRollouts } from "./rig.ts";

describe("a NodeRollout's revisions", () => {
  const rig = useRollouts();
  const podOf = (image: string, restartPolicy = "Always") => ({
    ...rig.pod(),
    spec: { restartPolicy, containers: [{ name: "main", image }] },
  });

  for (const [restartPolicy, phase] of [
    ["Never", "Succeeded"],
    ["Always", "Running"],
  ]) {
    it(`replace a bare Pod that is ${phase} for a new image, and wait for the new one`, async () => {
      const nodeSelector = await rig.select("db", a);
      await rig.create([podOf("old", restartPolicy), rig.configMap({ version: "1" })], { nodeSelector });
      const old = await rig.setPod(a, phase);
      await rig.reaches("Complete");
      await rig.setManifests(podOf("new", restartPolicy), rig.configMap({ version: "1" }));
      await rig.nodeIs(a, "Progressing", /Pod to be ready/);
      const { metadata, spec } = await rig.setPod(a, phase);
      assert.deepEqual([metadata.uid === old.metadata.uid, spec.containers[0].image], [false, "new"]);
      await rig.reaches("Complete");

      // As a Job, a Pod that runs to an end runs again for any revision. One that serves is left alone.
      await rig.setManifests(podOf("new", restartPolicy), rig.configMap({ version: "2" }));
      if (restartPolicy === "Never") await rig.setPod(a, phase);
      await rig.reaches("Complete");
      assert.equal((await rig.client.get(pods, metadata)).metadata.uid === metadata.uid, restartPolicy === "Always");
    });
  }

  it("under once, count no node as done that keeps an undone one, even when its work has gone", async () => {
    const spec = { once: true, nodeSelector: await rig.select("db", a, b, c) };
    await rig.create([rig.job("good")], spec, { deleteOption: { ttlSecondsAfterFinished: 0 } });
    const finishWith = async (node: string, image: string) => {
      await eventually(async () => assert.match(JSON.stringify((await rig.work(node)).spec), new RegExp(image)));
      await rig.nodeIs(node, "Progressing", /Job to complete/);
      await eventually(async () => {
        const { items } = await rig.client.list(pods, { namespace: rig.cluster.namespace });
        const own = items.filter(({ metadata }) => metadata.name.includes(node));
        assert.deepEqual(
          own.map(({ spec }) => spec.containers[0].image),
          [image],
        );
      });
      await rig.setPod(node, "Succeeded");
    };
    await finishWith(a, "good");
    await rig.nodeIs(b, "Progressing");
    await rig.setManifests(rig.job("bad"));
    await finishWith(b, "bad");
    await rig.reaches("Progressing", /^2 of 3 nodes are done \(1 with another revision than this: node-a\)/);
    await rig.nodeward(0, "rollout", "undo", rig.id.name);
    await finishWith(c, "good");
    await rig.isOn();
    await rig.hub.restart();
    await rig.edit({ strategy: { maxFailures: 1 } });
    await rig.reaches("NodesBlocked", /^2 of 3 .*node-b: it finished with revision 2, which was undone/);
    await rig.annotate({ [rolloutAnnotations.skipNodes]: b });
    await rig.reaches("Complete", /^2 of 2 nodes are done \(and 1 skipped\)/);
  });

  it("move out of ControllerRevisions, though the hub dies at each write, and out of the role view's sight", async () => {
    const { client, hub, plane, proxy } = rig;
    const secretOf = (password: string) => ({ ...rig.configMap(), kind: "Secret", data: { password: btoa(password) } });
    await hub.stop();
    const nodeSelector = await rig.select("db", a);
    const first = (await rig.create([secretOf("first")], { nodeSelector })).spec.template;
    const second = (await rig.setManifests(secretOf("second"))).spec.template;
    const storeAsReleased = (rollout: string, revision: number, data) => {
      const name = nameWithin(rollout, String(revision));
      const metadata = { name, namespace: systemNamespace, labels: { [rolloutLabel]: rollout } };
      return client.create(controllerRevisions, { metadata, revision, data });
    };
    const oldest = await storeAsReleased(rig.id.name, 4, first);
    const newest = await storeAsReleased(rig.id.name, 5, second);
    const ofNoRollout = await storeAsReleased("gone-with-its-crd", 1, first);
    const metadata = { name: "of-a-daemon-set", namespace: systemNamespace };
    await client.create(controllerRevisions, { metadata, revision: 1, data: {} });
    const namesOf = async (kind) => (await client.list(kind)).items.map((each) => each.metadata.name);

    const seen = new Set();
    proxy.fault = async (call, forward) => {
      const { method, url } = call;
      if (method === "GET" || !url.pathname.includes("revisions")) return false;
      const body = await peekBody(call);
      if (body === undefined) return true;
      // A write that is repeated goes through, or the hub would die at the same one for ever.
      const write = `${method} ${method === "POST" ? JSON.parse(body).metadata.name : basename(url.pathname)}`;
      if (seen.has(write)) return false;
      seen.add(write);
      forward(() => {
        hub.scope.abort();
        return false;
      });
      return true;
    };
    const hasMigrated = async () => {
      if (hub.scope.signal.aborted) await hub.restart().catch(() => {});
      assert.deepEqual(await namesOf(controllerRevisions), [metadata.name]);
    };
    // One wait spans all the hub's lives.
    await eventually(hasMigrated, { timeoutMs: 140_000 });
    proxy.fault = undefined;
    await hub.restart();
    rig.agentClock.skip(60_000);
    const moved = [oldest, newest, ofNoRollout].map((each) => each.metadata.name);
    assert.deepEqual(seen, new Set(moved.flatMap((name) => [`POST ${name}`, `DELETE ${name}`])));
    const { revisions } = (await rig.reaches("Complete")).status;
    assert.deepEqual(
      revisions.map(({ revision }) => revision),
      [4, 5],
    );
    assert.equal(revisions[0].creationTime, oldest.metadata.creationTimestamp);
    assert.ok((await namesOf(rolloutRevisions)).includes(ofNoRollout.metadata.name));
    await rig.nodeward(0, "rollout", "undo", rig.id.name);
    assert.deepEqual((await rig.reaches("Complete")).spec.template, first);
    assert.deepEqual(await namesOf(controllerRevisions), [metadata.name]);

    await plane.kubectl("create", "clusterrolebinding", "viewer", "--clusterrole=view", "--user=viewer");
    await plane.kubectl("create", "clusterrolebinding", "editor", "--clusterrole=admin", "--user=editor");
    for (const kind of ["noderolloutrevisions", "noderollouts", "manifestworks"]) {
      for (const user of ["viewer", "editor"])
        await assert.rejects(plane.kubectl("get", kind, "-A", "--as", user), /forbidden/);
    }
    await client.delete(rolloutRevisions, { name: ofNoRollout.metadata.name, namespace: systemNamespace });
    await client.delete(controllerRevisions, metadata);
  });
});
