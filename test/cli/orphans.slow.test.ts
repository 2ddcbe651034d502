import assert from "node:assert/strict";
import { lvmLogicalVolumes, lvmVolumeGroups, nodeAgents } from "../../api/resources.ts";
import { adoptOrphans } from "../../cli/orphans/adopt.ts";
import { claims, persistentVolumes } from "../../kube/volume-kinds.ts";
import { sharedControlPlane, uniqueName } from "../support/control-plane.ts";
import { proxiedClient } from "../support/proxied-client.ts";
import { nodeward } from "../support/sandbox.ts";
import { groupSpec } from "../support/storage-rig.ts";
import { eventually } from "../support/wait.ts";

// No hub runs here, so the statuses are the tests' own. Adoption with a hub and LVM is in test/hub/claims.
describe("the command line, with a node that reports orphans", () => {
  const node = uniqueName("node");
  const condition = (type, status, reason) => ({
    type,
    status,
    reason,
    message: "",
    lastTransitionTime: "2026-01-01T00:00:00Z",
  });
  const orphan = (uuid, more) => ({
    uuid,
    name: uuid,
    volumeGroup: "data",
    size: "4Mi",
    ownerKind: "LVMLogicalVolume",
    ownerName: uuid,
    ...more,
  });
  const made = [];
  let plane, lab;
  const setStatus = (resource, id, status) => plane.client.patch(resource, id, { status }, { subresource: "status" });
  const report = (orphans) =>
    setStatus(nodeAgents, { name: node }, { orphans, conditions: [condition("Connected", "True", "Up")] });
  const create = (resource, metadata, spec) => {
    made.push([resource, metadata]);
    return plane.client.create(resource, { metadata, spec });
  };

  before(async () => {
    plane = await sharedControlPlane();
    lab = await proxiedClient(plane);
    await create(nodeAgents, { name: node }, {});
    await create(lvmVolumeGroups, { name: node }, groupSpec(node, "data", { blockDeviceSelector: {} }));
  });
  afterEach(() => {
    lab.proxy.fault = undefined;
  });
  after(async () => {
    await lab.stop();
    for (const [resource, id] of made) {
      await plane.client.patch(resource, id, { metadata: { finalizers: null } });
      await plane.client.delete(resource, id);
    }
  });

  it("lists the cluster once, however many claims it is to adopt", async () => {
    const names = Array.from({ length: 500 }, (_, at) => `absent/claim-${at}`);
    const { message } = await adoptOrphans(lab.client, names, { timeout: 1000 }).catch((error) => error);
    assert.equal(message.match(/no node has reported a volume/g).length, 500);
    const lists = lab.proxy.calls.filter(({ isWatch, url }) => !isWatch && !url.searchParams.has("continue"));
    assert.equal(lists.length, 5);
  });

  it("adopts nothing on a survey that it could not make", async () => {
    lab.proxy.fault = ({ url, response }) =>
      url.pathname.endsWith("/persistentvolumes") && Boolean(response.writeHead(403).end("{}"));
    await assert.rejects(adoptOrphans(lab.client, [], { all: true, timeout: 1000 }), { code: 403 });
  });

  it("comes back for a claim whose orphan is listed only once another is adopted", async () => {
    const { namespace } = lab;
    const spec = { storageClassName: "", accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "4Mi" } } };
    const [late, early] = await Promise.all(["late", "early"].map((name) => create(claims, { name, namespace }, spec)));
    const orphanOf = ({ metadata: { name } }) => orphan(name, { claim: `${namespace}/${name}` });
    await report([orphanOf(early)]);
    const adopting = adoptOrphans(lab.client, [`${namespace}/late`, `${namespace}/early`], { timeout: 30_000 });
    for (const [claim, stillOrphans] of [
      [early, [orphanOf(late)]],
      [late, []],
    ]) {
      const id = { name: `pvc-${claim.metadata.uid}` };
      const { metadata } = await eventually(
        async () => (await plane.client.get(lvmLogicalVolumes, id)) ?? assert.fail(),
      );
      made.push([lvmLogicalVolumes, id]);
      assert.equal(metadata.annotations["nodeward.dev/uuid"], claim.metadata.name);
      await report(stillOrphans);
      await create(persistentVolumes, id, {
        accessModes: spec.accessModes,
        capacity: spec.resources.requests,
        claimRef: { namespace, name: claim.metadata.name, uid: claim.metadata.uid },
        csi: { driver: "example.com", volumeHandle: id.name },
      });
      await setStatus(lvmLogicalVolumes, id, { conditions: [condition("Ready", "True", "Created")] });
    }
    await adopting;
  });

  it("lets nothing that the node reported steer the terminal, in tables, questions or errors", async () => {
    const hostile = "\x1b[2J\r\x9b\u202e";
    const orphans = [orphan("grouped", { name: hostile }), orphan("homeless", { volumeGroup: hostile })];
    await report(orphans);
    const commands = [
      [0, "orphans", "list", "--node", node],
      [1, "orphans", "remove", "grouped"],
      [1, "orphans", "remove", "homeless"],
      [0, "retire", node, "--dry-run"],
    ];
    const checks = commands.map(async ([expected, ...args]) => {
      const { code, stdout, stderr } = await nodeward([...args, "--kubeconfig", plane.kubeconfig]);
      assert.equal(code, expected, stderr);
      assert.match(stdout + stderr, /^[\n -~]*\\u\{1b\}\[2J\\u\{d\}\\u\{9b\}\\u\{202e\}[\n -~]*$/);
    });
    await Promise.all(checks);
  });
});
