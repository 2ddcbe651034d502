import assert from "node:assert/strict";
import { chmod, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { parse } from "yaml";
import { eraseEnds } from "../../../agent/storage/devices/raw.ts";
import { blockDevices, nodeAgents, nodePools } from "../../../api/resources.ts";
import { hasDeviceMapper } from "../../../cli/sandbox/loop-group.ts";
import { findExecutable, pathDirectories } from "../../../cli/sandbox/run.ts";
import { nodes } from "../../../kube/nodes.ts";
import { startApiProxy } from "../../support/api-proxy.ts";
import { hubAccount, sharedControlPlane, uniqueName } from "../../support/control-plane.ts";
import { startLoopGroup } from "../../support/loop-group.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { runAgent, runHub } from "../../support/rig.ts";
import { groupSpec, storageObjects, thick } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";
import { poolObjects } from "./fixtures.ts";

const example = "manifests/examples/pool.yaml";
const entry = (name: string, matchLabels = {}, more = {}) => ({ name, blockDeviceSelector: { matchLabels }, ...more });

describe("a NodePool's disk layout", () => {
  let plane;
  let proxy;
  let hub;
  let pools;
  let groups;
  let volumes;
  const layoutSays = (name, reason, message?) => pools.says(name, "VolumeGroupsReady", reason, message);
  const namesOn = async (node) => (await pools.groupsOn(node)).map(({ metadata }) => metadata.name);
  const made = (name) => eventually(async () => (await groups.get(name)) ?? assert.fail(`${name} is not made`));

  before(async () => {
    plane = await sharedControlPlane();
    proxy = await startApiProxy(plane);
    const kubeconfig = await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount }), proxy.server);
    hub = await runHub(plane, { kubeconfig });
    pools = poolObjects(plane);
    ({ groups, volumes } = storageObjects(plane.client));
  });
  after(async () => {
    await hub.stop();
    await proxy.stop();
    await pools.clear();
  });

  it("is refused at apply where it is wrong, with the field's name", async () => {
    const nodeSelector = {};
    const bad = [
      [{}, /spec.nodeSelector: Required/],
      [{ nodeSelector: { matchLabels: { tier: "d b" } } }, /spec.nodeSelector.matchLabels.tier/],
      [{ nodeSelector: { matchLabels: { "tier=db": "" } } }, /spec.nodeSelector.*no label can have/],
      [{ nodeSelector: { matchExpressions: [{ key: "a b", operator: "Exists" }] } }, /no label can have/],
      [{ nodeSelector: { matchExpressions: [{ key: "a", operator: "In" }] } }, /In and NotIn need values/],
      [{ nodeSelector, maintenance: { maxUnavailable: "110%" } }, /maxUnavailable.*percentage up to 100%/],
      [{ nodeSelector, maintenance: { maxParallelOperations: -1 } }, /maxParallelOperations/],
      [{ nodeSelector, volumeGroups: [entry("a"), entry("a")] }, /volumeGroups\[1\]: Duplicate/],
      [{ nodeSelector, volumeGroups: [entry("a.b")] }, /volumeGroups\[0\].name/],
      [{ nodeSelector, volumeGroups: [{ name: "a" }] }, /blockDeviceSelector: Required/],
      [
        { nodeSelector, volumeGroups: [entry("a", {}, { thinPools: [{ name: "p", size: "0%" }] })] },
        /thinPools\[0\].size/,
      ],
    ];
    for (const [spec, message] of bad) {
      await assert.rejects(
        plane.client.create(nodePools, { metadata: { name: "bad" }, spec }, { dryRun: true }),
        message,
      );
    }
  });

  it("waits while the pool is paused, for a node's enrolment and for a refused write, and skips a retiring node", async () => {
    const name = await pools.add({ paused: true, volumeGroups: [entry("data")] });
    const [member, late] = [await pools.node([name]), await pools.node([name], { enrolled: false })];
    const retiring = await pools.node([], { enrolled: false });
    await plane.client.create(nodeAgents, { metadata: { name: retiring }, spec: { desiredState: "Delete" } });
    await pools.label(retiring, name);
    await pools.until(name, ({ nodes, volumeGroups }) => nodes === 3 && volumeGroups === 2);
    await Promise.all([layoutSays(name, "Paused"), pools.recorded(member, name)]);
    assert.deepEqual(await namesOn(member), []);

    proxy.fault = ({ method, url, response }) =>
      method === "POST" &&
      url.pathname.endsWith("/lvmvolumegroups") &&
      Boolean(response.writeHead(403).end(JSON.stringify({ message: "denied by policy" })));
    await pools.patch(name, { spec: { paused: false } });
    await layoutSays(name, "WriteFailed", new RegExp(`${member}.data: denied by policy`));
    proxy.fault = undefined;
    await layoutSays(name, "NotEnrolled", new RegExp(late));
    await plane.client.create(nodeAgents, { metadata: { name: late }, spec: {} });
    await Promise.all([made(`${member}.data`), made(`${late}.data`)]);
    assert.deepEqual(await namesOn(retiring), []);
    await pools.hasEvent(name, "VolumeGroupCreated");
  });

  it("follows changes, undoes edits, keeps what it drops, and leaves a hand-made group until it is handed over", async () => {
    const name = uniqueName("pool");
    const node = await pools.node([name]);
    await groups.create(node, groupSpec(node, "mine", { blockDeviceSelector: { matchLabels: { bay: "9" } } }));
    const thinPools = [{ name: "thin", size: "50%", allocationLimit: "150%" }];
    await pools.add(
      { volumeGroups: [entry("one", { bay: "1" }, { thinPools }), entry("mine", { bay: "2" })] },
      { name },
    );
    await layoutSays(name, "NameTaken", new RegExp(`kubectl label lvg ${node} nodeward.dev/pool=${name}`));
    assert.equal((await groups.get(node)).metadata.generation, 1);
    const selects = (group, selector) =>
      eventually(async () => assert.deepEqual((await groups.get(group)).spec.blockDeviceSelector, selector));
    await groups.patch(node, { metadata: { labels: { "nodeward.dev/pool": name } } });
    await selects(node, { matchLabels: { bay: "2" } });

    const { uid } = (await made(`${node}.one`)).metadata;
    await groups.patch(`${node}.one`, { spec: { blockDeviceSelector: { matchLabels: { extra: "x" } } } });
    await selects(`${node}.one`, { matchLabels: { bay: "1" } });
    await pools.patch(name, { spec: { volumeGroups: [entry("one", { bay: "3" })] } });
    await selects(`${node}.one`, { matchLabels: { bay: "3" } });

    const next = await pools.add({ volumeGroups: [entry("one", { bay: "4" })] });
    await pools.label(node, name, null);
    await pools.label(node, next);
    await selects(`${node}.one`, { matchLabels: { bay: "4" } });
    const { metadata, spec } = await groups.get(`${node}.one`);
    assert.deepEqual([metadata.uid, metadata.labels["nodeward.dev/pool"], spec.thinPools], [uid, next, undefined]);
    assert.equal((await groups.get(node)).metadata.deletionTimestamp, undefined);
  });

  describe("on real disks", () => {
    needsRoot();

    it("gives a joiner the example's group, shares out disks in order, and keeps all data when the pool goes", async () => {
      assert.deepEqual(parse(await readFile(example, "utf8")).spec, {
        nodeSelector: { matchLabels: { tier: "db" } },
        maintenance: { maxParallelOperations: 2, maxUnavailable: "10%" },
        volumeGroups: [
          entry(
            "fast",
            { "status.blockdevice.storage.deckhouse.io/rota": "false" },
            { thinPools: [{ name: "pool", size: "90%", allocationLimit: "150%" }] },
          ),
        ],
      });
      const disks = await startLoopGroup(uniqueName("group"), { disks: 2, sizeBytes: 2 ** 30 });
      const [solid, spinning] = disks.devices;
      for (const path of disks.devices) await eraseEnds(path);
      // Whether a loop device counts as spinning depends on the machine.
      await writeFile(
        join(disks.dir, "lsblk"),
        `#!/bin/sh\n${findExecutable("lsblk", pathDirectories(process.env))} "$@" | tr -d '\\n' |
        sed -E 's/"rota": *false/"rota":true/g; s#("name": *"${solid}",[^}]*"rota": *)true#\\1false#'\n`,
      );
      await chmod(join(disks.dir, "lsblk"), 0o755);
      const node = await pools.node([], { enrolled: false });
      const storageEnv = { ...disks.env, PATH: `${disks.dir}:${process.env.PATH}` };
      const agent = await runAgent(plane, hub, { nodeName: node, storage: "on", storageEnv, devices: disks.devices });
      const onDisk = async (...args) =>
        (await disks.lvm(...args, "--noheadings", "--separator=:")).trim().split(/\s+/).sort();
      const spare = uniqueName("spare");
      try {
        await plane.kubectl("apply", "-f", example);
        await layoutSays("db", "Ready", /0 of 0/);
        await plane.client.patch(nodes, { name: node }, { metadata: { labels: { tier: "db" } } });
        if (!hasDeviceMapper()) {
          await layoutSays("db", "NotReady", /thinPools\[pool\]: thin pools need device-mapper/);
          const [{ thinPools: _, ...thickOnly }] = (await pools.get("db")).spec.volumeGroups;
          await pools.patch("db", { spec: { volumeGroups: [thickOnly] } });
        }
        await layoutSays("db", "Ready", /1 of 1/);
        const { metadata } = await groups.get(`${node}.fast`);
        assert.deepEqual(metadata.labels, { "nodeward.dev/pool": "db", "nodeward.dev/volume-group": "fast" });
        assert.equal(metadata.ownerReferences, undefined);
        assert.deepEqual(await onDisk("pvs", "-o", "pv_name,vg_name"), [`${solid}:fast`]);
        assert.match(
          await plane.kubectl("get", "nodepool", "db"),
          /RUNNING +REASON +NODES +READY +CONFLICTS +GROUPS +MAINTENANCE.*\ndb +True +Running +1 +1 +0 +Ready +AdmitsNothing/,
        );

        const { spec } = await pools.get("db");
        await pools.patch("db", { spec: { volumeGroups: [...spec.volumeGroups, entry(spare)] } });
        await volumes.create(node, thick(`${node}.fast`, "data", "8Mi"));
        await Promise.all([layoutSays("db", "Ready", /2 of 2/), volumes.phase(node, "Created")]);

        // Its disk is blank for a moment, and must not go to the other group.
        const { uid } = (await groups.get(`${node}.${spare}`)).metadata;
        await groups.delete(`${node}.${spare}`);
        await groups.until(`${node}.${spare}`, ({ phase }, group) => phase === "Ready" && group.metadata.uid !== uid);

        await pools.delete("db");
        await pools.gone("db");
        await pools.recorded(node, undefined);
        const states = (await pools.groupsOn(node)).map(({ metadata, status }) => [
          metadata.deletionTimestamp,
          status.phase,
        ]);
        assert.deepEqual(states, Array(2).fill([undefined, "Ready"]));
        assert.deepEqual(
          await onDisk("pvs", "-o", "pv_name,vg_name"),
          [`${solid}:fast`, `${spinning}:${spare}`].sort(),
        );
        const kept = hasDeviceMapper() ? ["fast:data", "fast:pool"] : ["fast:data"];
        assert.deepEqual(await onDisk("lvs", "-o", "vg_name,lv_name"), kept);
      } finally {
        await agent.stop();
        await hub.stop();
        await Promise.allSettled([pools.vanish("db"), volumes.vanish(node)]);
        const { items } = await plane.client.list(blockDevices, { labelSelector: `kubernetes.io/hostname=${node}` });
        for (const device of items) await plane.client.delete(blockDevices, device.metadata);
        await disks.remove();
      }
    });
  });
});
